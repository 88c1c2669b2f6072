// The sessions and links of an AMQP 1.0 connection. Incoming and outgoing are meant as the broker sees them.

import { link } from "../address.js";
import { count } from "../format.js";
import { countColumn } from "./columns.js";
import { badge, card } from "./layout.js";
import { shortList } from "./short-list.js";

/** @import { Column, Layout } from "./table.js" */
/** @typedef {{ vhost: string, session: number }} Place */

/** @type {Layout<Amqp10Session>} */
const SESSIONS = {
  columns: [
    { title: "Session", cell: (session) => session.channel_number },
    { title: "Incoming links", numeric: true, cell: (session) => count(session.incoming_links.length) },
    { title: "Outgoing links", numeric: true, cell: (session) => count(session.outgoing_links.length) },
    countColumn("Broker's window", "incoming_window"),
    countColumn("Client's window", "remote_incoming_window"),
    countColumn("Unsettled", "outgoing_unsettled_deliveries"),
  ],
  key: (session) => [session.channel_number],
  none: "No sessions.",
};

/**
 * @template {Link & Place} Row
 * @param {Column<Row>[]} ownColumns
 * @param {string} none
 * @returns {Layout<Row>}
 */
const linkLayout = (ownColumns, none) => ({
  columns: [
    { title: "Session", cell: (row) => row.session },
    { title: "Handle", cell: (row) => row.handle },
    { title: "Name", cell: (row) => row.link_name },
    ...ownColumns,
    countColumn("Credit", "credit"),
    countColumn("Delivery count", "delivery_count"),
  ],
  key: (row) => [row.session, row.handle],
  none,
});

/** @type {Column<IncomingLink & Place>[]} */
const OF_INCOMING = [
  { title: "Target", cell: (row) => row.target_address ?? badge("anonymous") },
  { title: "Sends", cell: (row) => badge(row.snd_settle_mode) },
  countColumn("Unconfirmed", "unconfirmed_messages"),
];

/** @type {Column<OutgoingLink & Place>[]} */
const OF_OUTGOING = [
  { title: "Source", cell: (row) => row.source_address },
  {
    title: "Queue",
    // A queue for direct reply-to has no page.
    cell: ({ vhost, queue_name: name }) =>
      name === "" || name.startsWith("amq.rabbitmq.reply-to") ? name : link(name, "queues", vhost, name),
  },
  { title: "Sends", cell: (row) => badge(row.send_settled ? "settled" : "unsettled") },
  countColumn("Unsettled", "unsettled_deliveries"),
];

/** Returns the three `cards`, and `show`, which sets their rows. */
export function sessions() {
  const all = shortList(SESSIONS);
  const incoming = shortList(linkLayout(OF_INCOMING, "The client has no link to publish on."));
  const outgoing = shortList(linkLayout(OF_OUTGOING, "The client has no link to consume from."));
  return {
    cards: [card("Sessions", all.node), card("Incoming links", incoming.node), card("Outgoing links", outgoing.node)],
    /** @type {(vhost: string, rows: Amqp10Session[]) => void} */
    show(vhost, rows) {
      /** @type {<Row>(linksOf: (session: Amqp10Session) => Row[]) => (Row & Place)[]} */
      const placed = (linksOf) =>
        rows.flatMap((session) => linksOf(session).map((row) => ({ ...row, vhost, session: session.channel_number })));
      all.show(rows);
      incoming.show(placed((session) => session.incoming_links));
      outgoing.show(placed((session) => session.outgoing_links));
    },
  };
}
