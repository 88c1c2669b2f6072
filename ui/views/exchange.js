// One exchange: its rates, bindings and settings, and the messages that it holds if it delays them.

import { go, link } from "../address.js";
import { call, send } from "../api.js";
import { h, update } from "../dom.js";
import { count, plural, rate } from "../format.js";
import { bindingsFrom, bindingsTo } from "../parts/bindings.js";
import { chart } from "../parts/chart.js";
import { loadThenOpen, openDialog } from "../parts/dialog.js";
import { check, text } from "../parts/fields.js";
import { loaderWithHistory } from "../parts/history.js";
import { badges, button, card, empty, facts, heading, pairs, sideBySide } from "../parts/layout.js";
import { messages } from "../parts/messages.js";
import { publish } from "../parts/publish.js";
import { addMessageRates } from "../parts/traffic.js";

/** @param {Exchange} exchange */
function remove({ vhost, name, messages_delayed }) {
  const delayed = messages_delayed ? ` and ${plural(messages_delayed, "delayed message")}` : "";
  openDialog({
    title: `Delete ${name}?`,
    text: `Its bindings${delayed} are lost for good.`,
    verb: "Delete",
    danger: true,
    async act() {
      await send("DELETE", ["exchanges", vhost, name]);
      go("exchanges");
      return `Deleted ${name}.`;
    },
  });
}

/** @param {string[]} path */
function cancelOne(path) {
  openDialog({
    title: "Drop this message?",
    text: "It will never be routed.",
    verb: "Drop",
    danger: true,
    act: () => send("DELETE", path).then(() => "Dropped."),
  });
}

/** @param {string[]} path */
function cancelMany(path) {
  const id = text("Those with this message id");
  const all = check("All messages");
  openDialog({
    title: "Drop delayed messages?",
    text: "They will never be routed.",
    fields: [id, all],
    verb: "Drop",
    danger: true,
    async act() {
      if (all.value() === (id.value() !== "")) throw new Error("Either give a message id or choose all messages.");
      /** @type {{ cancelled: number }} */
      const { cancelled } = await call("DELETE", path, { query: id.value() ? { message_id: id.value() } : {} });
      return `Dropped ${plural(cancelled, "message")}.`;
    },
  });
}

/** @type {(refresher: import("../refresher.js").Refresher, path: string[]) => HTMLElement} */
const delayedMessages = (refresher, path) =>
  messages(refresher, {
    title: "Delayed messages",
    path,
    buttons: button("Drop many", () => cancelMany(path), "danger"),
    buttonsOf: ({ id }) => button("Drop this message", () => cancelOne([...path, String(id)]), "danger"),
  });

/** @param {Exchange} exchange */
const settingsOf = (exchange) =>
  facts({
    Type: exchange.type,
    Traits: badges([
      exchange.durable ? "durable" : "transient",
      exchange.auto_delete && "auto-delete",
      exchange.internal && "internal",
    ]),
    Arguments: pairs(exchange.arguments),
    Policy: exchange.policy ?? "None",
    "Messages held": exchange.type === "x-delayed-message" ? count(exchange.messages_delayed) : undefined,
  });

/** @type {import("../refresher.js").View} */
export function exchange(refresher, vhost, name) {
  const path = ["exchanges", vhost, name];
  const [settings, delayed] = [h("div"), h("div", { hidden: true })];
  const rates = chart("Message rates", rate);
  const load = loaderWithHistory(path, ["msg_rates"]);
  refresher.poll(async () => {
    /** @type {Exchange} */
    const exchange = await load();
    update(settings, settingsOf(exchange));
    addMessageRates(rates, exchange, { In: "publish_in", Out: "publish_out" });
    if (exchange.type === "x-delayed-message" && delayed.hidden) {
      delayed.append(delayedMessages(refresher, [...path, "delayed"]));
      delayed.hidden = false;
    }
  });
  const buttons = [
    button("Publish", () => publish({ vhost, name }), "primary"),
    !name.startsWith("amq.") && button("Delete", () => loadThenOpen(path, remove), "danger"),
  ];
  return [
    heading(name, { above: [link("Exchanges", "exchanges"), ` in vhost ${vhost}`], buttons }),
    sideBySide(rates.node, card("Settings", settings)),
    delayed,
    name === "amq.default"
      ? card("Bindings", empty("The default exchange routes to the queue that the routing key names."))
      : [bindingsFrom(refresher, { vhost, name }), bindingsTo(refresher, "exchange", { vhost, name })],
  ];
}
