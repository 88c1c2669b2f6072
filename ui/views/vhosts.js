// The list of vhosts, and the dialog that adds or changes one.

import { go, link } from "../address.js";
import { create, put } from "../api.js";
import { READY, UNACKED } from "../parts/columns.js";
import { openDialog } from "../parts/dialog.js";
import { check, choice, text } from "../parts/fields.js";
import { badges, button, heading } from "../parts/layout.js";
import { pagedList } from "../parts/paged-list.js";

/** @param {Vhost} [vhost] */
export function editVhost(vhost) {
  const name = text("Name", { required: true, value: vhost?.name, disabled: Boolean(vhost) });
  const description = text("Description", { value: vhost?.description });
  const type = choice("Default queue type", ["classic", "quorum", "stream"], vhost?.default_queue_type);
  const tracing = check("Copy all messages to amq.rabbitmq.trace", vhost?.tracing);
  openDialog({
    title: vhost ? "Edit vhost" : "New vhost",
    fields: [name, description, type, tracing],
    verb: "Save",
    async act() {
      const body = {
        description: description.value(),
        default_queue_type: type.value(),
        tracing: tracing.value(),
      };
      await (vhost ? put : create)(["vhosts", name.value()], body);
      go("vhosts", name.value());
      return "Saved.";
    },
  });
}

/** @type {import("../parts/table.js").Column<Vhost>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", cell: ({ name }) => link(name, "vhosts", name) },
  { title: "Description", cell: ({ description }) => description },
  { title: "Tags", cell: ({ tags, tracing }) => badges([...tags, tracing && "tracing"]) },
  READY,
  UNACKED,
];

/** @type {import("../refresher.js").View} */
export const vhosts = (refresher) => [
  heading("Vhosts", { buttons: button("New vhost", () => editVhost(), "primary") }),
  pagedList(refresher, {
    path: () => ["vhosts"],
    columns: COLUMNS,
    fields: ["description", "tags", "tracing"],
    key: ({ name }) => [name],
    none: "No vhosts.",
  }),
];
