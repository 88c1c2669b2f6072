// Columns that several lists have.

import { count, rate, rateOf } from "../format.js";

/** @import { Column } from "./table.js" */

/** @type {Column<{ vhost: string }>} */
export const VHOST = { title: "Vhost", sort: "vhost", cell: ({ vhost }) => vhost };

/** @type {<Field extends string>(title: string, field: Field) => Column<Partial<Record<Field, number>>>} */
export const countColumn = (title, field) => ({ title, sort: field, numeric: true, cell: (row) => count(row[field]) });

/** @type {(title: string, event: string) => Column<{ message_stats?: Rates }>} */
export const rateColumn = (title, event) => ({
  title,
  sort: `message_stats.${event}_details.rate`,
  numeric: true,
  cell: (row) => rate(rateOf(row, event)),
});

export const READY = countColumn("Ready", "messages_ready");
export const UNACKED = countColumn("Unacked", "messages_unacknowledged");
