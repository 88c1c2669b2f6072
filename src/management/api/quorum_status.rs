//! The route that shows the state of each replica of a quorum queue or a stream.

use serde_json::{Value, json};

use super::replicas;
use crate::catalog::{Members, PlacedQueue};
use crate::cluster::GroupFacts;
use crate::management::call::{ApiCall, ApiReply, reply};
use crate::management::error::{ApiError, Result};
use crate::management::export::merged;

/// What a node knows of its own replica. Only the leader's report has the rows of all `replicas`.
fn report(group: &GroupFacts, node: &str, members: &Members) -> Value {
    let log = json!({
        "Last Log Index": group.last_index,
        "Last Written": group.last_written_index,
        "Last Applied": group.applied_index,
        "Commit Index": group.commit_index,
        "Snapshot Index": group.snapshot_index,
        "Term": group.term,
    });
    let rows = (group.leader == members.find(node)).then(|| replicas::rows(group, members));
    json!({ "node": node, "log": log, "replicas": rows })
}

async fn rows_without_leader(call: &ApiCall, queue: &PlacedQueue, members: &Members) -> Result<Vec<Value>> {
    let reachable = replicas::reachable(&call.node).await;
    let catalog = call.node.catalog();
    let placement = catalog.membership().and_then(|it| it.placement(queue.handle.id)).ok_or(ApiError::NotFound)?;
    let rows = replicas::hosts(placement).into_iter().map(|node| {
        let state = if reachable.contains(&node) { "candidate" } else { "down" };
        json!({ "node": members.name(node), "state": state })
    });
    Ok(rows.collect())
}

fn with_rabbitmq_columns(row: Value, reports: &[Value]) -> Value {
    let log = reports.iter().find(|it| it["node"] == row["node"]).map_or(json!({}), |it| it["log"].clone());
    let names = json!({ "Node Name": row["node"], "Raft State": row["state"], "Membership": row["membership"] });
    merged(merged(row, names), log)
}

/// Lists a queue's replicas. Another node that forwards this request gets this node's [`report`].
pub async fn get(call: ApiCall) -> ApiReply {
    let queue = call.queue()?;
    let members = call.node.members();
    if !queue.definition.is_replicated() {
        return Err(ApiError::bad(format!("{} is not replicated", queue.definition.resource())));
    }
    if members.nodes.is_empty() {
        let only = json!({ "node": call.node.name(), "state": "leader", "membership": "voter", "lag": 0 });
        return reply([with_rabbitmq_columns(only, &[])]);
    }
    let handle = queue.handle;
    let group = call.node.ask(handle.shard, move |shard| shard.group(handle.id)).await?;
    let mut reports = Vec::from_iter(group.map(|group| report(&group, call.node.name(), &members)));
    if call.is_forwarded() {
        return reply(reports);
    }
    reports.extend(call.remote_rows().await);
    let leaders = reports.iter().filter(|report| report["replicas"].is_array());
    let rows = match leaders.max_by_key(|report| report["log"]["Term"].as_u64()) {
        Some(leader) => leader["replicas"].as_array().cloned().unwrap_or_default(),
        None => rows_without_leader(&call, &queue, &members).await?,
    };
    reply(Vec::from_iter(rows.into_iter().map(|row| with_rabbitmq_columns(row, &reports))))
}
