// The overview of the broker. Latency, the shards and the machine are shown to monitoring users.

import { link, queueLink } from "../address.js";
import { get } from "../api.js";
import { h, update } from "../dom.js";
import { bytes, count, duration, percent } from "../format.js";
import { chart } from "../parts/chart.js";
import { nodeTable } from "../parts/cluster.js";
import { countColumn, READY, UNACKED, VHOST } from "../parts/columns.js";
import { pastValues, loaderWithHistory } from "../parts/history.js";
import { card, facts, figures, heading, sideBySide } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { traffic } from "../parts/traffic.js";
import { hasRole } from "../session.js";

/** @import { View, Refresher } from "../refresher.js" */

/** Time in a queue is measured in whole milliseconds. @type {import("../format.js").Format} */
const latencyText = (ms) => (ms === 0 ? "<1 ms" : duration(ms));

const newCharts = () => ({
  traffic: traffic(),
  latency: chart("Latency", latencyText, { axis: duration, least: 0.1 }),
  load: chart("Load per shard", percent, { axis: percent, least: 1 }),
});

/** @type {import("../parts/table.js").Layout<Queue>} */
const LONGEST = {
  columns: [{ title: "Queue", cell: queueLink }, VHOST, READY, UNACKED, countColumn("Consumers", "consumers")],
  key: ({ vhost, name }) => [vhost, name],
  none: "No queue holds a message.",
};

/** @param {Refresher} refresher */
function longestQueues(refresher) {
  const rows = h("div", { class: "list" });
  const columns = "vhost,name,messages,messages_ready,messages_unacknowledged,consumers";
  refresher.poll(async () => {
    /** @type {Page<Queue>} */
    const { items } = await get(["queues"], { columns, page: 1, page_size: 5, sort: "messages", sort_reverse: true });
    update(
      rows,
      table(
        LONGEST,
        items.filter(({ messages }) => messages),
      ),
    );
  }, 5000);
  return card("Longest queues", rows);
}

/** @type {(overview: Overview, node?: BrokerNode) => HTMLElement} */
const brokerFacts = (overview, node) =>
  facts({
    Version: `${overview.springhare_version}, behaving as RabbitMQ ${overview.rabbitmq_version}`,
    "Up for": node && duration(node.uptime),
    Memory: node && `${bytes(node.mem_used)} of ${bytes(node.mem_limit)}`,
    "Free disk": node && bytes(node.disk_free),
    Listeners: overview.listeners?.length
      ? overview.listeners
          .filter((listener) => listener.node === overview.node)
          .map(({ protocol, ip_address, port }) => h("div", {}, `${protocol} on ${ip_address}, port ${port}`))
      : undefined,
  });

/** @type {(node?: BrokerNode) => import("../dom.js").Content} */
const alarms = (node) =>
  [node?.mem_alarm && "memory", node?.disk_free_alarm && "disk space"].map(
    (resource) =>
      resource && h("p", { class: "problem" }, `The broker is short of ${resource}, and holds publishers back.`),
  );

/** @type {(of: Quantiles | undefined, quantile: "p50" | "p99") => PastSample<number | null>[] | undefined} */
const pastOf = (of, quantile) => of?.samples?.map(({ timestamp, sample }) => ({ timestamp, sample: sample[quantile] }));

/**
 * @param {ReturnType<typeof newCharts>} charts
 * @param {Overview} overview
 */
function addSamples(charts, { queue_totals, message_stats, latency, shards = [] }) {
  charts.traffic.add({ ...queue_totals, message_stats });
  const [queue, sync] = [latency?.queue_ms, latency?.sync_ms];
  charts.latency.add(
    { "Queue p50": queue?.p50, "Queue p99": queue?.p99, "Sync p50": sync?.p50, "Sync p99": sync?.p99 },
    pastValues({
      "Queue p50": pastOf(queue, "p50"),
      "Queue p99": pastOf(queue, "p99"),
      "Sync p50": pastOf(sync, "p50"),
      "Sync p99": pastOf(sync, "p99"),
    }),
  );
  charts.load.add(
    Object.fromEntries(shards.map(({ id, load }) => [`Shard ${id}`, load])),
    pastValues(Object.fromEntries(shards.map(({ id, load_samples }) => [`Shard ${id}`, load_samples]))),
  );
}

/** @type {View} */
export function overview(refresher) {
  const monitoring = hasRole("monitoring");
  const [name, totals, cluster, broker] = [h("span"), h("div"), h("div", { hidden: true }), h("div")];
  const charts = newCharts();
  const load = loaderWithHistory(["overview"], ["lengths", "msg_rates", "node_stats"]);
  refresher.poll(async () => {
    /** @type {[Overview, BrokerNode[]]} */
    const [overview, nodes] = await Promise.all([load(), monitoring ? get(["nodes"]) : []]);
    const node = nodes.find(({ name }) => name === overview.node);
    cluster.hidden = nodes.length < 2;
    update(cluster, !cluster.hidden && card("Nodes", nodeTable(nodes)));
    const objects = overview.object_totals;
    update(name, overview.cluster_name);
    update(
      totals,
      alarms(node),
      figures({
        Messages: count(overview.queue_totals.messages ?? 0),
        Queues: link(count(objects.queues), "queues"),
        Exchanges: link(count(objects.exchanges), "exchanges"),
        Connections: link(count(objects.connections), "connections"),
        Channels: count(objects.channels),
        Consumers: count(objects.consumers),
      }),
    );
    update(broker, brokerFacts(overview, node));
    addSamples(charts, overview);
  });
  return [
    heading("Overview", { above: name }),
    totals,
    cluster,
    sideBySide(
      charts.traffic.nodes,
      monitoring && [charts.latency.node, charts.load.node],
      longestQueues(refresher),
      card("Broker", broker),
    ),
  ];
}
