// The nodes of a cluster, and the replicas of a quorum queue.

import { bytes, count } from "../format.js";
import { badge, badges } from "./layout.js";
import { table } from "./table.js";

/** @param {BrokerNode} node */
const problemsOf = (node) =>
  [
    !node.running && "down",
    node.has_lease === false && "cut off",
    node.being_drained && "drained",
    node.mem_alarm && "short of memory",
    node.disk_free_alarm && "short of disk space",
  ].flatMap((trouble) => (trouble ? [badge(trouble, "warning")] : []));

/** @type {import("./table.js").Layout<BrokerNode>} */
const NODES = {
  columns: [
    { title: "Node", cell: (node) => node.name },
    {
      title: "State",
      cell: (node) => [
        problemsOf(node).length ? problemsOf(node) : badge("running", "good"),
        badges([node.leads_catalog && "leads the catalog"]),
      ],
    },
    { title: "Leaders", numeric: true, cell: (node) => count(node.queue_leaders) },
    { title: "Replicas", numeric: true, cell: (node) => count(node.queue_replicas) },
    { title: "Lag", numeric: true, cell: (node) => count(node.replication_lag) },
    { title: "Memory", numeric: true, cell: (node) => bytes(node.mem_used) },
  ],
  key: ({ name }) => [name],
  none: "No nodes.",
};

/** @type {import("./table.js").Layout<Replica>} */
const REPLICAS = {
  columns: [
    { title: "Node", cell: (replica) => replica.node },
    {
      title: "State",
      cell: ({ state, membership }) => [
        badge(state, state === "down" ? "warning" : undefined),
        badges([membership !== "voter" && "catching up"]),
      ],
    },
    { title: "Lag", numeric: true, cell: (replica) => count(replica.lag) },
  ],
  key: ({ node }) => [node],
  none: "No replicas.",
};

/** @param {BrokerNode[]} nodes */
export const nodeTable = (nodes) => table(NODES, nodes);

/** @param {Replica[]} replicas */
export const replicaTable = (replicas) => table(REPLICAS, replicas);
