// The MQTT sessions, also those whose clients are away, and the retained messages.

import { link } from "../address.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { VHOST } from "../parts/columns.js";
import { heading } from "../parts/layout.js";
import { pagedList } from "../parts/paged-list.js";
import { retainedMessages } from "../parts/retained-messages.js";
import { endOf, presenceOf } from "./mqtt-session.js";

/** @type {import("../parts/table.js").Column<MqttSession>[]} */
const COLUMNS = [
  { title: "Client id", sort: "client_id", cell: ({ vhost, client_id }) => link(client_id, "mqtt", vhost, client_id) },
  VHOST,
  { title: "State", sort: "connected", cell: presenceOf },
  { title: "Subscriptions", numeric: true, cell: ({ subscriptions }) => count(subscriptions.length) },
  { title: "Ends", sort: "expires_at", cell: endOf },
];

/** @type {import("../refresher.js").View} */
export const mqtt = (refresher) => [
  heading("MQTT"),
  h("h2", {}, "Sessions"),
  pagedList(refresher, {
    path: (vhost) => (vhost ? ["mqtt", "sessions", vhost] : ["mqtt", "sessions"]),
    byVhost: true,
    sortedBy: "client_id",
    columns: COLUMNS,
    fields: ["session_expiry_interval", "subscriptions.qos"],
    key: ({ vhost, client_id }) => [vhost, client_id],
    none: "No sessions.",
  }),
  retainedMessages(refresher),
];
