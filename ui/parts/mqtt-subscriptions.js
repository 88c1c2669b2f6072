// The list of an MQTT session's subscriptions.

import { queueLink } from "../address.js";
import { countColumn } from "./columns.js";
import { badges, card } from "./layout.js";
import { shortList } from "./short-list.js";

/** @type {import("./table.js").Column<MqttSubscription & { vhost: string }>[]} */
const COLUMNS = [
  { title: "Filter", cell: ({ filter }) => filter },
  countColumn("QoS", "qos"),
  {
    title: "Options",
    cell: ({ no_local, retain_as_published, subscription_identifier: id }) =>
      badges([no_local && "no local", retain_as_published && "retain as published", id !== null && `identifier ${id}`]),
  },
  { title: "Queue", cell: ({ vhost, queue }) => queueLink({ vhost, name: queue }) },
];

export function mqttSubscriptions() {
  const list = shortList({ columns: COLUMNS, key: ({ queue, filter }) => [queue, filter], none: "No subscriptions." });
  return {
    card: card("Subscriptions", list.node),
    /** @type {(vhost: string, subscriptions: MqttSubscription[]) => void} */
    show: (vhost, subscriptions) => list.show(subscriptions.map((subscription) => ({ ...subscription, vhost }))),
  };
}
