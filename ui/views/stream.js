// The parts of a queue's page that a stream has in place of a queue's: offsets, retention, readers and writers.

import { link } from "../address.js";
import { getExact } from "../api.js";
import { h, update } from "../dom.js";
import { bytes, count, digits, duration, moment, rate } from "../format.js";
import { chart } from "../parts/chart.js";
import { badges, card, facts, figures, sideBySide } from "../parts/layout.js";
import { shortList } from "../parts/short-list.js";
import { POSITION, publisherList } from "../parts/stream-clients.js";
import { streamMessages } from "../parts/stream-messages.js";
import { addMessageRates } from "../parts/traffic.js";

/** @import { Layout } from "../parts/table.js" */

/** @type {Layout<Consumer>} */
const CONSUMERS = {
  columns: [
    {
      title: "Connection",
      cell: ({ channel_details: { connection_name } }) => link(connection_name, "connections", connection_name),
    },
    { title: "Tag", cell: (consumer) => consumer.consumer_tag },
    { title: "User", cell: (consumer) => consumer.channel_details.user },
    { title: "Traits", cell: ({ active }) => badges([!active && "waiting"]) },
    ...POSITION,
  ],
  key: ({ channel_details, consumer_tag }) => [channel_details, consumer_tag],
  none: "No consumers.",
};

/** @type {(title: string, none: string) => Layout<[string, Exact]>} */
const byName = (title, none) => ({
  columns: [
    { title: "Name", cell: ([name]) => name },
    { title, numeric: true, cell: ([, value]) => digits(value) },
  ],
  key: ([name]) => [name],
  none,
});

/** @param {Queue} stream */
const figuresOf = (stream) =>
  figures({
    Messages: count(stream.messages),
    Size: bytes(stream.message_bytes),
    "First offset": digits(stream.first_offset),
    "Next offset": digits(stream.next_offset),
    Consumers: count(stream.consumers),
  });

/** A stream that is down has no figures. @param {Queue} stream */
const retentionOf = ({ retention, segments, first_timestamp, last_timestamp }) =>
  facts({
    "Oldest message": moment(first_timestamp),
    "Newest message": moment(last_timestamp),
    "Greatest age": retention?.max_age_ms === null ? "No limit" : duration(retention?.max_age_ms),
    "Greatest size": retention?.max_bytes === null ? "No limit" : bytes(retention?.max_bytes),
    Segments: count(segments),
    "Segment size": bytes(retention?.segment_bytes),
  });

/** @type {import("./queue.js").QueueContents} */
export function streamContents(refresher, { vhost, name }) {
  const [totals, retention] = [h("div"), h("div")];
  const rates = chart("Message rates", rate);
  const [consumers, publishers] = [shortList(CONSUMERS), publisherList("connection")];
  const offsets = shortList(byName("Offset", "No stored offsets."));
  const sequences = shortList(byName("Last publishing id", "No named publishers."));
  refresher.poll(async () => {
    publishers.show(await getExact(["stream", "publishers", vhost, name]));
    /** @type {StreamTracking} */
    const tracking = await getExact(["stream", vhost, name, "tracking"]);
    offsets.show(Object.entries(tracking.offsets));
    sequences.show(Object.entries(tracking.writers));
  });
  return {
    buttons: [],
    nodes: [
      totals,
      sideBySide(rates.node, card("Retention", retention)),
      streamMessages(refresher, { vhost, name }),
      card("Consumers", consumers.node),
      card("Publishers", publishers.node),
      sideBySide(card("Stored offsets", offsets.node), card("Sequences", sequences.node)),
    ],
    show(stream) {
      update(totals, figuresOf(stream));
      update(retention, retentionOf(stream));
      addMessageRates(rates, stream, { Published: "publish", Delivered: "deliver_get" });
      consumers.show(stream.consumer_details ?? []);
    },
  };
}
