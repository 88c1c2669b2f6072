// The list of connections.

import { link } from "../address.js";
import { h } from "../dom.js";
import { asText, byteRate, moment } from "../format.js";
import { countColumn, VHOST } from "../parts/columns.js";
import { badge, badges, heading } from "../parts/layout.js";
import { pagedList } from "../parts/paged-list.js";

/** A client may give any value as its name. @param {Connection} connection */
export const clientName = ({ user_provided_name: name }) => (name === undefined ? undefined : asText(name));

/** @param {Connection} connection */
export const stateOf = ({ state, ssl }) =>
  [badge(state, state === "running" ? "good" : "warning"), badges([ssl && "TLS"])].flat(2);

/** @type {import("../parts/table.js").Column<Connection>[]} */
const COLUMNS = [
  {
    title: "Name",
    sort: "name",
    cell: (row) => [
      link(row.name, "connections", row.name),
      h("div", { class: "quiet" }, clientName(row) ?? row.container_id ?? row.client_id),
    ],
  },
  VHOST,
  { title: "User", sort: "user", cell: ({ user }) => user },
  { title: "Protocol", sort: "protocol", cell: ({ protocol }) => protocol },
  { title: "State", sort: "state", cell: stateOf },
  countColumn("Channels", "channels"),
  {
    title: "From client",
    sort: "recv_oct_details.rate",
    numeric: true,
    cell: (row) => byteRate(row.recv_oct_details?.rate),
  },
  {
    title: "To client",
    sort: "send_oct_details.rate",
    numeric: true,
    cell: (row) => byteRate(row.send_oct_details?.rate),
  },
  { title: "Since", sort: "connected_at", numeric: true, cell: (row) => moment(row.connected_at) },
];

/** @type {import("../refresher.js").View} */
export const connections = (refresher) => [
  heading("Connections"),
  pagedList(refresher, {
    path: (vhost) => (vhost ? ["vhosts", vhost, "connections"] : ["connections"]),
    byVhost: true,
    alsoSearched: ["user_provided_name", "container_id", "client_id", "user"],
    columns: COLUMNS,
    fields: ["user_provided_name", "container_id", "client_id", "ssl"],
    key: ({ name }) => [name],
    none: "No connections.",
  }),
];
