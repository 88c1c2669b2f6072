// One queue or stream: its figures, messages, consumers, bindings and settings.

import { link } from "../address.js";
import { h, update } from "../dom.js";
import { bytes, count } from "../format.js";
import { bindingsTo } from "../parts/bindings.js";
import { replicaTable } from "../parts/cluster.js";
import { loadThenOpen } from "../parts/dialog.js";
import { loaderWithHistory } from "../parts/history.js";
import { badges, button, card, facts, figures, heading, pairs, sideBySide } from "../parts/layout.js";
import { messages } from "../parts/messages.js";
import { publish } from "../parts/publish.js";
import { shortList } from "../parts/short-list.js";
import { traffic } from "../parts/traffic.js";
import { move, purge, remove, replay } from "./queue-dialogs.js";
import { streamContents } from "./stream.js";

/**
 * Creates the part of the page that differs between a queue and a stream.
 * @callback QueueContents
 * @param {import("../refresher.js").Refresher} refresher
 * @param {Named} queue
 * @returns {{ buttons: HTMLElement[], nodes: HTMLElement[], show: (queue: Queue) => void }}
 */

/** @type {import("../parts/table.js").Layout<Consumer>} */
const CONSUMERS = {
  columns: [
    {
      title: "Connection",
      cell: ({ channel_details: { connection_name } }) => link(connection_name, "connections", connection_name),
    },
    { title: "Tag", cell: (consumer) => consumer.consumer_tag },
    { title: "User", cell: (consumer) => consumer.channel_details.user },
    {
      title: "Traits",
      cell: ({ active, ack_required, exclusive }) =>
        badges([!active && "waiting", !ack_required && "no acks", exclusive && "exclusive"]),
    },
    { title: "Channel", numeric: true, cell: (consumer) => consumer.channel_details.number },
    {
      title: "Prefetch",
      numeric: true,
      cell: ({ prefetch_count }) => (prefetch_count ? count(prefetch_count) : "no limit"),
    },
  ],
  key: ({ channel_details, consumer_tag }) => [channel_details, consumer_tag],
  none: "No consumers.",
};

/** @param {Queue} queue */
const figuresOf = (queue) =>
  figures({
    Ready: count(queue.messages_ready),
    Unacked: count(queue.messages_unacknowledged),
    "Awaiting a retry": queue.messages_delayed ? count(queue.messages_delayed) : undefined,
    Size: bytes(queue.message_bytes),
    Consumers: count(queue.consumers),
  });

/** @type {QueueContents} */
function queueContents(refresher, { vhost, name }) {
  const path = ["queues", vhost, name];
  const [totals, retries] = [h("div"), h("div", { hidden: true })];
  const charts = traffic();
  const consumers = shortList(CONSUMERS);
  return {
    buttons: [
      button("Move", () => move({ vhost, name })),
      button("Replay", () => replay({ vhost, name })),
      button("Purge", () => loadThenOpen(path, purge), "danger"),
    ],
    nodes: [
      totals,
      sideBySide(charts.nodes),
      messages(refresher, { title: "Ready messages", path: [...path, "messages"] }),
      retries,
      card("Consumers", consumers.node),
    ],
    show(queue) {
      update(totals, figuresOf(queue));
      charts.add(queue);
      consumers.show(queue.consumer_details ?? []);
      if (queue.messages_delayed && retries.hidden) {
        retries.append(
          messages(refresher, { title: "Awaiting a retry", path: [...path, "messages"], query: { state: "delayed" } }),
        );
        retries.hidden = false;
      }
    },
  };
}

/** @param {Queue} queue */
const settingsOf = (queue) =>
  facts({
    Traits: badges([
      queue.state !== "running" && queue.state,
      queue.type,
      queue.durable ? "durable" : "transient",
      queue.exclusive && "exclusive",
      queue.auto_delete && "auto-delete",
    ]),
    Arguments: pairs(queue.arguments),
    Policy: queue.policy ?? "None",
    "Operator policy": queue.operator_policy ?? undefined,
    "Effective policy": pairs(queue.effective_policy_definition),
    Node: queue.node,
    Shard: queue.shard,
  });

/** @type {import("../refresher.js").View} */
export function queue(refresher, vhost, name) {
  const path = ["queues", vhost, name];
  const [settings, replicas] = [h("div"), h("div", { hidden: true })];
  const publishing = button("Publish", () => publish({ vhost, name: "" }, name), "primary");
  const load = loaderWithHistory(path, ["lengths", "msg_rates"]);
  /** What the page offers depends on the type, which the first answer tells. @type {ReturnType<QueueContents>} */
  let contents;
  refresher.poll(async () => {
    /** @type {Queue} */
    const queue = await load();
    if (!contents) {
      contents = (queue.type === "stream" ? streamContents : queueContents)(refresher, queue);
      publishing.after(...contents.buttons);
      replicas.before(...contents.nodes);
    }
    contents.show(queue);
    update(settings, settingsOf(queue));
    replicas.hidden = !queue.replicas;
    update(replicas, queue.replicas && card("Replicas", replicaTable(queue.replicas)));
  });
  const buttons = [publishing, button("Delete", () => loadThenOpen(path, remove), "danger")];
  return [
    heading(name, { above: [link("Queues", "queues"), ` in vhost ${vhost}`], buttons }),
    replicas,
    sideBySide(bindingsTo(refresher, "queue", { vhost, name }), card("Settings", settings)),
  ];
}
