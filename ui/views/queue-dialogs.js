// The dialogs that move, replay or purge the messages of a queue, or delete the queue.

import { go } from "../address.js";
import { call, send } from "../api.js";
import { count, plural } from "../format.js";
import { openDialog } from "../parts/dialog.js";
import { check, number, text } from "../parts/fields.js";
import { announceChange } from "../refresher.js";

const howMany = () => number("How many", { min: 1, placeholder: "All that are ready" });

/**
 * If messages are left, the dialog stays open and says why.
 * @param {string[]} path
 * @param {{ count?: number, destination?: string }} body
 */
async function transfer(path, body) {
  /** @type {{ moved: number, left: number, reason?: string }} */
  const { moved, left, reason } = await call("POST", path, { body });
  if (reason === undefined) return `Moved ${plural(moved, "message")}.`;
  announceChange();
  throw new Error(`Moved ${plural(moved, "message")} and left ${count(left)} here: ${reason}.`);
}

/** @param {Named} queue */
export function move({ vhost, name }) {
  const destination = text("To queue", { required: true });
  const amount = howMany();
  openDialog({
    title: `Move messages from ${name}`,
    text: "A message leaves this queue only once the other has it. The move stops at the other queue’s length limit.",
    fields: [destination, amount],
    verb: "Move",
    act: () => transfer(["queues", vhost, name, "move"], { destination: destination.value(), count: amount.value() }),
  });
}

/** @param {Named} queue */
export function replay({ vhost, name }) {
  const amount = howMany();
  openDialog({
    title: `Replay dead letters from ${name}`,
    text: "Each goes back to the queue in which it last died. Other messages stay where they are.",
    fields: [amount],
    verb: "Replay",
    act: () => transfer(["queues", vhost, name, "replay"], { count: amount.value() }),
  });
}

/** @param {Queue} queue */
export function purge({ vhost, name, messages_ready = 0, messages_delayed = 0, messages_dlx = 0 }) {
  const others = [
    messages_delayed > 0 && `${plural(messages_delayed, "message")} awaiting a retry`,
    messages_dlx > 0 && `${plural(messages_dlx, "dead letter")} that it holds`,
  ].filter(Boolean);
  const all = check(`Also purge ${others.join(" and ")}`);
  openDialog({
    title: `Purge ${name}?`,
    text: `It has ${plural(messages_ready, "ready message")}. What is purged is lost for good.`,
    fields: others.length > 0 ? [all] : [],
    verb: "Purge",
    danger: true,
    async act() {
      const query = { state: all.value() ? "all" : "ready" };
      /** @type {{ purged: number }} */
      const { purged } = await call("DELETE", ["queues", vhost, name, "messages"], { query });
      return `Purged ${plural(purged, "message")}.`;
    },
  });
}

/** @param {Queue} queue */
export function remove({ vhost, name, messages, messages_delayed = 0, messages_dlx = 0 }) {
  // A queue that is down has no figures.
  const held = messages === undefined ? "messages" : plural(messages + messages_delayed + messages_dlx, "message");
  openDialog({
    title: `Delete ${name}?`,
    text: `Its bindings and its ${held} are lost for good, and its consumers are cancelled.`,
    verb: "Delete",
    danger: true,
    async act() {
      await send("DELETE", ["queues", vhost, name]);
      go("queues");
      return `Deleted ${name}.`;
    },
  });
}
