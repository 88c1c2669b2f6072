// The lists of the publishers and consumers of streams.

import { link, queueLink } from "../address.js";
import { count, digits } from "../format.js";
import { countColumn } from "./columns.js";
import { badges, pairs } from "./layout.js";
import { shortList } from "./short-list.js";

/** @import { Column } from "./table.js" */

/** @type {Record<"stream" | "connection", Column<StreamClient>>} */
const OWNERS = {
  stream: { title: "Stream", cell: ({ queue }) => queueLink(queue) },
  connection: { title: "Connection", cell: ({ connection_details: { name } }) => link(name, "connections", name) },
};

/** @type {Column<ReaderPosition>[]} */
export const POSITION = [
  { title: "Offset", numeric: true, cell: ({ offset }) => digits(offset) },
  { title: "Lag", numeric: true, cell: ({ offset_lag }) => count(offset_lag) },
];

/** @param {"stream" | "connection"} firstColumn */
export function publisherList(firstColumn) {
  /** @type {Column<StreamPublisher>[]} */
  const columns = [
    OWNERS[firstColumn],
    { title: "Name", cell: ({ reference }) => reference },
    countColumn("Id", "publisher_id"),
    countColumn("Published", "published"),
    countColumn("Confirmed", "confirmed"),
    countColumn("Refused", "errored"),
  ];
  return shortList({
    columns,
    key: ({ connection_details, publisher_id }) => [connection_details.name, publisher_id],
    none: "No publishers of the stream protocol.",
  });
}

/** The consumers of one connection of the stream protocol. */
export function subscriptionList() {
  /** @type {Column<StreamSubscription>[]} */
  const columns = [
    OWNERS.stream,
    { title: "Traits", cell: ({ activity_status }) => badges([activity_status === "waiting" && "waiting"]) },
    { title: "Properties", cell: ({ properties }) => pairs(properties) },
    countColumn("Id", "subscription_id"),
    countColumn("Credits", "credits"),
    countColumn("Consumed", "consumed"),
    ...POSITION,
  ];
  return shortList({ columns, key: ({ subscription_id }) => [subscription_id], none: "No consumers." });
}
