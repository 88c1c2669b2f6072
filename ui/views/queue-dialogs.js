// The dialogs that take messages out of a queue, or remove it.

import { go } from "../address.js";
import { call, send } from "../api.js";
import { count, plural } from "../format.js";
import { ask } from "../parts/dialog.js";
import { number, text } from "../parts/fields.js";

const howMany = () => number("How many", { min: 1, placeholder: "All that are ready" });

/**
 * @param {string[]} path
 * @param {{ count?: number, destination?: string }} body
 */
async function transfer(path, body) {
  /** @type {{ moved: number, left: number }} */
  const { moved, left } = await call("POST", path, { body });
  return `Moved ${plural(moved, "message")}.${left ? ` ${count(left)} could not be moved.` : ""}`;
}

/** @param {Named} queue */
export function move({ vhost, name }) {
  const destination = text("To queue", { required: true });
  const amount = howMany();
  ask({
    title: `Move messages from ${name}`,
    text: "A message leaves this queue only once the other has it.",
    fields: [destination, amount],
    verb: "Move",
    act: () => transfer(["queues", vhost, name, "move"], { destination: destination.value(), count: amount.value() }),
  });
}

/** @param {Named} queue */
export function replay({ vhost, name }) {
  const amount = howMany();
  ask({
    title: `Replay dead letters from ${name}`,
    text: "Each goes back to the queue in which it last died. Other messages stay where they are.",
    fields: [amount],
    verb: "Replay",
    act: () => transfer(["queues", vhost, name, "replay"], { count: amount.value() }),
  });
}

/** @param {Named} queue */
export function purge({ vhost, name }) {
  ask({
    title: `Purge ${name}?`,
    text: "All its ready messages are lost for good.",
    verb: "Purge",
    danger: true,
    act: () => send("DELETE", ["queues", vhost, name, "contents"]).then(() => "Purged."),
  });
}

/** @param {Named} queue */
export function remove({ vhost, name }) {
  ask({
    title: `Delete ${name}?`,
    text: "Its messages and bindings are lost for good, and its consumers are cancelled.",
    verb: "Delete",
    danger: true,
    async act() {
      await send("DELETE", ["queues", vhost, name]);
      go("queues");
      return `Deleted ${name}.`;
    },
  });
}
