//! The health checks that need an answer from other nodes than the one that is asked.

use axum::http::Method;
use foldhash::HashSet;
use serde_json::{Value, json};

use super::health::{self, failed, passed};
use super::replicas;
use crate::catalog::Pattern;
use crate::management::call::{ApiCall, ApiReply, reply};
use crate::management::error::ApiError;

/// Passes if the node in the path answers and has no alarm.
pub async fn node(call: ApiCall) -> ApiReply {
    let name = call.name("node");
    if name.as_str() == call.node.name() {
        return health::alarms::<false>(call).await;
    }
    call.node.members().find(&name).filter(|_| !call.is_forwarded()).ok_or(ApiError::NotFound)?;
    match call.forward(&Method::GET).await {
        Some(answer) => Ok(answer),
        None => failed("the node does not answer", json!({})),
    }
}

/// Fails if no node that answers leads one of the quorum queues or streams that the path selects. Another node that
/// forwards this request gets the ids of the queues that this node leads.
pub async fn elected_leaders(call: ApiCall) -> ApiReply {
    let vhosts = call.vhost_names()?;
    let pattern = Pattern::new(call.path_parameter("pattern").unwrap_or_default())?;
    let me = call.node.members().find(call.node.name());
    let groups = call.node.groups().await?;
    let mut led = HashSet::from_iter(groups.iter().filter(|group| group.leader == me).map(|group| group.queue.0));
    if call.is_forwarded() {
        return reply(led);
    }
    led.extend(call.remote_rows().await.iter().filter_map(Value::as_u64));
    let catalog = call.node.catalog();
    let leaderless = replicas::replicated(&catalog)
        .filter(|placement| !led.contains(&placement.queue.handle.id.0))
        .map(|placement| &placement.queue.definition)
        .filter(|queue| {
            queue.is_listed() && vhosts.binary_search(&queue.vhost).is_ok() && pattern.matches(&queue.name)
        });
    let rows = Vec::from_iter(leaderless.map(|queue| {
        let readable_name = queue.resource().to_string();
        let kind = queue.kind().name();
        json!({ "name": queue.name, "virtual_host": queue.vhost, "readable_name": readable_name, "type": kind })
    }));
    if rows.is_empty() {
        return passed(json!({}));
    }
    failed("Detected quorum queues without an elected leader", json!({ "queues": rows }))
}
