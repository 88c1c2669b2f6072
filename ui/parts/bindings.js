// The bindings that lead to or from a queue or exchange, with the dialogs that add and remove them.

import { exchangeLink, queueLink } from "../address.js";
import { get, send } from "../api.js";
import { openDialog } from "./dialog.js";
import { choice, row, text } from "./fields.js";
import { BINDING_ARGUMENTS } from "./known-keys.js";
import { badge, button, card, pairs } from "./layout.js";
import { shortList } from "./short-list.js";
import { tableField } from "./table-field.js";

/** @typedef {Pick<Binding, "vhost" | "source" | "destination" | "destination_type">} Ends */

const POLL_MS = 15_000;

/** @type {(ends: Ends) => string[]} */
const pathOf = ({ vhost, source, destination, destination_type }) => [
  "bindings",
  vhost,
  "e",
  source,
  destination_type[0],
  destination,
];

/** @param {Binding} binding */
function unbind(binding) {
  openDialog({
    title: "Unbind?",
    text: `${binding.source} stops routing “${binding.routing_key}” to ${binding.destination}.`,
    verb: "Unbind",
    danger: true,
    act: () => send("DELETE", [...pathOf(binding), binding.properties_key]).then(() => "Unbound."),
  });
}

/**
 * @param {{ node: HTMLElement }} otherEnd
 * @param {() => Ends} ends
 */
function bind(otherEnd, ends) {
  const key = text("Routing key");
  const table = tableField("Arguments", BINDING_ARGUMENTS);
  openDialog({
    title: "Add a binding",
    fields: [otherEnd, key, table],
    verb: "Bind",
    act: () =>
      send("POST", pathOf(ends()), { body: { routing_key: key.value(), arguments: table.value() } }).then(
        () => "Bound.",
      ),
  });
}

/**
 * @param {import("../refresher.js").Refresher} refresher
 * @param {string[]} path
 * @param {import("./table.js").Column<Binding>} otherEnd
 */
function list(refresher, path, otherEnd) {
  const { node, show } = shortList({
    columns: [
      otherEnd,
      { title: "Routing key", cell: (binding) => binding.routing_key },
      { title: "Arguments", cell: (binding) => pairs(binding.arguments) },
      { title: "", numeric: true, cell: (binding) => binding.source !== "" && button("Unbind", () => unbind(binding)) },
    ],
    key: (binding) => [...pathOf(binding), binding.properties_key],
    none: "No bindings.",
  });
  refresher.poll(async () => show(await get(path)), POLL_MS);
  return node;
}

/**
 * @param {import("../refresher.js").Refresher} refresher
 * @param {Binding["destination_type"]} type
 * @param {Named} destination
 */
export function bindingsTo(refresher, type, { vhost, name }) {
  const path =
    type === "queue" ? ["queues", vhost, name, "bindings"] : ["exchanges", vhost, name, "bindings", "destination"];
  const add = () => {
    const source = text("From exchange", { required: true });
    bind(source, () => ({ vhost, source: source.value(), destination: name, destination_type: type }));
  };
  const rows = list(refresher, path, { title: "From", cell: ({ source }) => exchangeLink({ vhost, name: source }) });
  return card("Incoming bindings", rows, button("Bind", add));
}

/**
 * @param {import("../refresher.js").Refresher} refresher
 * @param {Named} source
 */
export function bindingsFrom(refresher, { vhost, name }) {
  const add = () => {
    const type = choice("To", ["queue", "exchange"]);
    const destination = text("Name", { required: true });
    bind(row(type, destination), () => ({
      vhost,
      source: name,
      destination: destination.value(),
      destination_type: /** @type {Binding["destination_type"]} */ (type.value()),
    }));
  };
  const rows = list(refresher, ["exchanges", vhost, name, "bindings", "source"], {
    title: "To",
    cell: ({ destination, destination_type }) =>
      destination_type === "queue"
        ? queueLink({ vhost, name: destination })
        : [exchangeLink({ vhost, name: destination }), " ", badge("exchange")],
  });
  return card("Outgoing bindings", rows, button("Bind", add));
}
