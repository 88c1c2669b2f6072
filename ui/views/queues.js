// The list of queues, and the dialogs that declare a queue or a stream.

import { go, queueLink } from "../address.js";
import { put } from "../api.js";
import { countColumn, rateColumn, READY, UNACKED, VHOST } from "../parts/columns.js";
import { openDialog } from "../parts/dialog.js";
import { check, choice, number, row, text, vhostField } from "../parts/fields.js";
import { QUEUE_ARGUMENTS, STREAM_ARGUMENTS } from "../parts/known-keys.js";
import { badges, button, heading } from "../parts/layout.js";
import { pagedList } from "../parts/paged-list.js";
import { tableField } from "../parts/table-field.js";

const VHOST_DEFAULT = "the vhost's default";

/** What sets a queue apart from a durable classic one. @param {Queue} queue */
const features = (queue) =>
  badges([
    queue.state !== "running" && queue.state,
    queue.type !== "classic" && queue.type,
    queue.replicas && `led by ${queue.node}`,
    !queue.durable && "transient",
    queue.exclusive && "exclusive",
    queue.auto_delete && "auto-delete",
    queue.policy && `policy: ${queue.policy}`,
  ]);

function declare() {
  const name = text("Name", { required: true });
  const vhost = vhostField();
  const type = choice("Type", [VHOST_DEFAULT, "classic", "quorum"]);
  const durable = check("Durable", true);
  const autoDelete = check("Auto-delete");
  const table = tableField("Arguments", QUEUE_ARGUMENTS);
  openDialog({
    title: "New queue",
    fields: [name, row(vhost, type), row(durable, autoDelete), table],
    verb: "Declare",
    async act() {
      const { status } = await put(["queues", vhost.value(), name.value()], {
        durable: durable.value(),
        auto_delete: autoDelete.value(),
        arguments: { ...(type.value() !== VHOST_DEFAULT && { "x-queue-type": type.value() }), ...table.value() },
      });
      go("queues", vhost.value(), name.value());
      return status === 201 ? "Declared." : "This queue was there already.";
    },
  });
}

function declareStream() {
  const name = text("Name", { required: true });
  const vhost = vhostField();
  const partitions = number("Partitions", { min: 1, placeholder: "Only for a super stream" });
  const table = tableField("Arguments", STREAM_ARGUMENTS);
  openDialog({
    title: "New stream",
    text: "Without a limit on its age or size, a stream keeps every message.",
    fields: [name, row(vhost, partitions), table],
    verb: "Declare",
    async act() {
      const place = [vhost.value(), name.value()];
      if (partitions.value() !== undefined) {
        await put(["stream", "super-streams", ...place], { partitions: partitions.value(), arguments: table.value() });
        go("exchanges", ...place);
        return "Declared.";
      }
      const body = { durable: true, arguments: { ...table.value(), "x-queue-type": "stream" } };
      const { status } = await put(["queues", ...place], body);
      go("queues", ...place);
      return status === 201 ? "Declared." : "This stream was there already.";
    },
  });
}

/** @type {import("../parts/table.js").Column<Queue>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", cell: queueLink },
  VHOST,
  { title: "Traits", cell: features },
  READY,
  UNACKED,
  countColumn("Consumers", "consumers"),
  rateColumn("Published", "publish"),
  rateColumn("Delivered", "deliver_get"),
];

/** @type {import("../refresher.js").View} */
export const queues = (refresher) => [
  heading("Queues", { buttons: [button("New queue", declare, "primary"), button("New stream", declareStream)] }),
  pagedList(refresher, {
    path: (vhost) => (vhost ? ["queues", vhost] : ["queues"]),
    byVhost: true,
    columns: COLUMNS,
    fields: ["type", "durable", "exclusive", "auto_delete", "policy", "state", "node", "replicas"],
    key: ({ vhost, name }) => [vhost, name],
    none: "No queues.",
  }),
];
