// The list of exchanges, and the dialog that declares one.

import { exchangeLink, go } from "../address.js";
import { get, put } from "../api.js";
import { rateColumn, VHOST } from "../parts/columns.js";
import { openDialog } from "../parts/dialog.js";
import { check, choice, row, text, vhostField } from "../parts/fields.js";
import { EXCHANGE_ARGUMENTS } from "../parts/known-keys.js";
import { badges, button, heading } from "../parts/layout.js";
import { pagedList } from "../parts/paged-list.js";
import { tableField } from "../parts/table-field.js";

const typeNames = async () => /** @type {Overview} */ (await get(["overview"])).exchange_types.map(({ name }) => name);

function declare() {
  const name = text("Name", { required: true });
  const vhost = vhostField();
  const type = choice("Type", typeNames(), "direct");
  const [durable, autoDelete, internal] = [check("Durable", true), check("Auto-delete"), check("Internal")];
  const table = tableField("Arguments", EXCHANGE_ARGUMENTS);
  openDialog({
    title: "New exchange",
    fields: [name, row(vhost, type), row(durable, autoDelete, internal), table],
    verb: "Declare",
    async act() {
      const { status } = await put(["exchanges", vhost.value(), name.value()], {
        type: type.value(),
        durable: durable.value(),
        auto_delete: autoDelete.value(),
        internal: internal.value(),
        arguments: table.value(),
      });
      go("exchanges", vhost.value(), name.value());
      return status === 201 ? "Declared." : "This exchange was there already.";
    },
  });
}

/** @type {import("../parts/table.js").Column<Exchange>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", cell: exchangeLink },
  VHOST,
  { title: "Type", sort: "type", cell: ({ type }) => type },
  {
    title: "Traits",
    cell: ({ durable, auto_delete, internal, policy }) =>
      badges([
        !durable && "transient",
        auto_delete && "auto-delete",
        internal && "internal",
        policy && `policy: ${policy}`,
      ]),
  },
  rateColumn("In", "publish_in"),
  rateColumn("Out", "publish_out"),
];

/** @type {import("../refresher.js").View} */
export const exchanges = (refresher) => [
  heading("Exchanges", { buttons: button("New exchange", declare, "primary") }),
  pagedList(refresher, {
    path: (vhost) => (vhost ? ["exchanges", vhost] : ["exchanges"]),
    byVhost: true,
    columns: COLUMNS,
    fields: ["durable", "auto_delete", "internal", "policy"],
    key: ({ vhost, name }) => [vhost, name],
    none: "No exchanges.",
  }),
];
