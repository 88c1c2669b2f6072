//! The nodes of a cluster, and the replicas of its quorum queues and streams.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};
use ureq::http::Method;

use super::listing::TableListing;
use super::probes::check;
use super::status::{alarm_line, alarms, lines, listener_line, listeners_of};
use super::verb::{Verb, VerbAction::*, VerbResult};
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::cell::{plain, printable};
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;

const PAUSE: Duration = Duration::from_millis(200);

pub const VERBS: &[Verb] = &[
    Verb {
        usage: "cluster_status",
        about: "Show the cluster's nodes, with their versions, leaders, lag, alarms and listeners",
        banner: "Cluster status of node {node} ...",
        action: Run(cluster_status),
    },
    Verb {
        usage: "await_online_nodes <count>",
        about: "Wait until so many nodes run",
        banner: "Will wait for at least {count} nodes to join the cluster of {node}.",
        action: Run(|call| {
            let count: usize =
                call.word("count").parse().map_err(|_| CtlFailure::new(Exit::Usage, "The count must be a number"))?;
            wait(call, || {
                let running = call.list("nodes")?.iter().filter(|node| node["running"] == true).count();
                Ok((running < count).then(|| format!("Only {running} of {count} nodes run")))
            })
        }),
    },
    Verb {
        usage: "forget_cluster_node <member>",
        about: "Remove a node from the cluster for good",
        banner: "Removing node {member} from the cluster",
        action: Run(|call| send(call, Method::DELETE, "nodes/{member}", json!({}))),
    },
    Verb {
        usage: "replace_cluster_node <member>",
        about: "Let a node whose data is lost come back with an empty directory, and take over its replicas",
        banner: "Allowing node {member} to rejoin the cluster with an empty data directory",
        action: Run(|call| send(call, Method::POST, "nodes/{member}/replace", json!({}))),
    },
    Verb {
        usage: "drain",
        about: "Close the node's connections, take no more, and hand over the queues that it leads",
        banner: "Will put node {node} into maintenance mode. The node will no longer serve any client traffic!",
        action: Run(|call| send(call, Method::PUT, "nodes/{node}/drain", json!({}))),
    },
    Verb {
        usage: "revive",
        about: "Let a drained node serve again, as a restart also does",
        banner: "Will put node {node} back into regular operating mode.",
        action: Run(|call| send(call, Method::DELETE, "nodes/{node}/drain", json!({}))),
    },
    Verb {
        usage: "check_if_node_is_quorum_critical",
        about: "Check that the catalog and every quorum queue keep a majority without this node",
        banner: "Checking if node {node} is critical for quorum of any queues ...",
        action: Run(|call| {
            check(call, "node-is-quorum-critical", "Node {node} reported no queues with minimum quorum")
        }),
    },
    Verb {
        usage: "await_online_quorum_plus_one",
        about: "Wait until that is so",
        banner: "Will wait for a quorum + 1 of nodes to be online for all quorum queues ...",
        action: Run(|call| {
            wait(call, || {
                let answer = call.ask(Method::GET, "health/checks/node-is-quorum-critical", None, &[])?;
                Ok((!answer.status.is_success()).then(|| answer.reason()))
            })
        }),
    },
    Verb {
        usage: "quorum_status <queue>",
        about: "Show a quorum queue's replicas",
        banner: "Status of quorum queue {queue} on node {node} ...",
        action: List(TableListing::fixed("queues/quorum/{vhost}/{queue}/status", "node state membership term lag")),
    },
    Verb {
        usage: "add_member <queue> <member>",
        about: "Give a quorum queue a replica on a node",
        banner: "Adding a replica for queue {queue} on node {member}...",
        action: Run(|call| {
            send(call, Method::POST, "queues/quorum/{vhost}/{queue}/replicas/add", json!({"node": call.word("member")}))
        }),
    },
    Verb {
        usage: "delete_member <queue> <member>",
        about: "Remove a quorum queue's replica from a node",
        banner: "Removing a replica of queue {queue} on node {member}...",
        action: Run(|call| {
            send(
                call,
                Method::DELETE,
                "queues/quorum/{vhost}/{queue}/replicas/delete",
                json!({"node": call.word("member")}),
            )
        }),
    },
    Verb {
        usage: "force_quorum_queue <queue>",
        about: "Let a quorum queue whose majority is lost for good go on with the replica on this node",
        banner: "Queue {queue} will go on with its replica on node {node}, and may lack the last confirmed messages",
        action: Run(|call| send(call, Method::POST, "queues/quorum/{vhost}/{queue}/replicas/force", json!({}))),
    },
    Verb {
        usage: "grow <member> <strategy> --vhost-pattern --queue-pattern --streams",
        about: "Give `all` quorum queues or streams a replica on a node, or those with an `even` number of them",
        banner: "",
        action: Run(|call| {
            let (plural, routes) = replicated_kind(call);
            call.announce(&format!("Growing {{strategy}} {plural} on {{member}}..."))?;
            let [strategy, vhosts, queues] = ["strategy", "vhost-pattern", "queue-pattern"].map(|name| call.word(name));
            let body = json!({"strategy": strategy, "vhost_pattern": vhosts, "queue_pattern": queues});
            send(call, Method::POST, &format!("{routes}/replicas/on/{{member}}/grow"), body)
        }),
    },
    Verb {
        usage: "shrink <member> --streams",
        about: "Remove the replicas of quorum queues or streams from a node, except any that is its queue's last",
        banner: "",
        action: Run(|call| {
            let (plural, routes) = replicated_kind(call);
            call.announce(&format!("Shrinking {plural} on {{member}}..."))?;
            send(call, Method::DELETE, &format!("{routes}/replicas/on/{{member}}/shrink"), json!({}))
        }),
    },
    Verb {
        usage: "post_upgrade",
        about: "Spread the leaders of quorum queues and streams evenly over the nodes, after an upgrade",
        banner: "Executing post upgrade tasks...",
        action: Run(|call| send(call, Method::POST, "rebalance/queues", json!({}))),
    },
    Verb {
        usage: "rebalance [type]",
        about: "Spread the leaders of quorum queues and streams evenly over the nodes",
        banner: "Re-balancing leaders of all replicated queues ...",
        action: Run(|call| match call.optional("type") {
            None | Some("all") => send(call, Method::POST, "rebalance/queues", json!({})),
            Some(kind @ ("quorum" | "stream")) => send(call, Method::POST, "rebalance/queues", json!({"type": kind})),
            Some(_) => Err(CtlFailure::new(Exit::Usage, "The types are all, quorum and stream")),
        }),
    },
];

/// What `grow` or `shrink` acts on, and how its routes begin.
fn replicated_kind(call: &VerbCall<'_>) -> (&'static str, &'static str) {
    if call.has("streams") { ("streams", "stream") } else { ("quorum queues", "queues/quorum") }
}

pub fn send(call: &VerbCall<'_>, method: Method, path: &str, body: Value) -> VerbResult {
    let answer = call.ask(method, path, None, body.to_string().as_bytes())?;
    if answer.status.is_success() { Ok(Report::Done) } else { Err(CtlFailure::new(Exit::Unavailable, answer.reason())) }
}

fn wait(call: &VerbCall<'_>, reason_to_wait: impl Fn() -> Result<Option<String>, CtlFailure>) -> VerbResult {
    let deadline = Instant::now() + call.timeout_or_default();
    while let Some(reason) = reason_to_wait()? {
        if Instant::now() > deadline {
            return Err(CtlFailure::new(Exit::TimedOut, reason));
        }
        thread::sleep(PAUSE);
    }
    Ok(Report::Done)
}

fn cluster_status(call: &VerbCall<'_>) -> VerbResult {
    let overview = call.overview()?;
    let nodes = call.list("nodes")?;
    let running = Vec::from_iter(nodes.iter().filter(|node| node["running"] == true).cloned());
    let split = Vec::from_iter(running.iter().filter(|node| !node["partitions"][0].is_null()).cloned());
    let alarms = Vec::from_iter(running.iter().flat_map(alarms));
    let mut listeners = Map::new();
    for name in running.iter().map(name) {
        listeners.insert(name.clone(), listeners_of(call, &name)?.into());
    }
    let by_node =
        |nodes: &[Value], of: &dyn Fn(&Value) -> Value| Map::from_iter(nodes.iter().map(|node| (name(node), of(node))));
    let [cluster, product] = ["cluster_name", "product_name"].map(|key| plain(&overview[key]));
    let json = json!({
        "cluster_name": cluster,
        "disk_nodes": Vec::from_iter(nodes.iter().map(name)),
        "running_nodes": Vec::from_iter(running.iter().map(name)),
        "versions": by_node(&running, &|node| json!({"rabbitmq_name": product, "rabbitmq_version": node["rabbitmq_version"],
            "springhare_version": node["springhare_version"]})),
        "nodes_without_majority": Vec::from_iter(running.iter().filter(|node| node["has_lease"] == false).map(name)),
        "maintenance_status": by_node(&running, &|node| maintenance(node).into()),
        "replication": by_node(&nodes, &|node| {
            json!({"leaders": node["queue_leaders"], "replicas": node["queue_replicas"], "lag": node["replication_lag"]})
        }),
        "alarms": alarms,
        "partitions": by_node(&split, &|node| node["partitions"].clone()),
        "listeners": listeners,
    });
    let versions = running.iter().map(|node| {
        let [behaves_as, own] = ["rabbitmq_version", "springhare_version"].map(|key| plain(&node[key]));
        format!("{}: {product} {behaves_as}, springhare {own}", name(node))
    });
    let listeners = Vec::from_iter(listeners.values().filter_map(Value::as_array).flatten().cloned());
    let in_cluster = Vec::from_iter(nodes.iter().filter(|node| !node["replication_lag"].is_null()).cloned());
    let text = [
        format!("Basics\n\nCluster name: {}", printable(&cluster)),
        format!("Disk Nodes\n\n{}", lines(&nodes, name)),
        format!("Running Nodes\n\n{}", lines(&running, name)),
        format!("Versions\n\n{}", Vec::from_iter(versions).join("\n")),
        format!(
            "Maintenance status\n\n{}",
            lines(&running, |node| format!("Node: {}, status: {}", name(node), maintenance(node)))
        ),
        format!("Replication\n\n{}", lines(&in_cluster, replication_line)),
        format!("Alarms\n\n{}", lines(&alarms, alarm_line)),
        format!(
            "Network Partitions\n\n{}",
            lines(&split, |node| format!("Node {} cannot communicate with {}", name(node), node["partitions"]))
        ),
        format!(
            "Listeners\n\n{}",
            lines(&listeners, if nodes.len() == 1 { listener_line } else { listener_line_with_node })
        ),
    ];
    Ok(Report::Either { text: text.join("\n\n"), json })
}

fn name(node: &Value) -> String {
    plain(&node["name"])
}

fn maintenance(node: &Value) -> &'static str {
    if node["being_drained"] == true { "marked for maintenance" } else { "not under maintenance" }
}

fn replication_line(node: &Value) -> String {
    let state = match (node["running"] == true, node["leads_catalog"] == true) {
        (false, _) => "down".into(),
        (true, _) if node["has_lease"] == false => "no majority".into(),
        (true, leads) => format!(
            "leads {} of its {} queues{}",
            node["queue_leaders"],
            node["queue_replicas"],
            if leads { " and the catalog" } else { "" }
        ),
    };
    format!("Node: {}, {state}, lag: {} entries", name(node), node["replication_lag"])
}

fn listener_line_with_node(listener: &Value) -> String {
    format!("Node: {}, {}", plain(&listener["node"]), listener_line(listener))
}
