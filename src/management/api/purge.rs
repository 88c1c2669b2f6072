//! Purging a queue. Unlike `queue.purge`, this takes only the ready messages unless it is asked for more.

use std::time::Duration;

use axum::http::{Method, StatusCode};
use serde_json::json;

use crate::catalog::Right;
use crate::client::Operation;
use crate::id::QueueHandle;
use crate::management::call::{Call, Reply, done, reply};
use crate::management::error::ApiError;
use crate::management::internal_client::InternalClient;
use crate::queue::PurgeScope;

const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// RabbitMQ's route, whose answer has no body.
pub async fn contents(call: Call) -> Reply {
    let response = purge(&call, PurgeScope::Ready).await?;
    if response.status() == StatusCode::OK { done() } else { Ok(response) }
}

pub async fn messages(call: Call) -> Reply {
    let scope = match call.query.get("state").map(String::as_str) {
        None | Some("ready") => PurgeScope::Ready,
        Some("delayed") => PurgeScope::Waiting,
        Some("all") => PurgeScope::All,
        Some(_) => return Err(ApiError::bad("state must be ready, delayed or all")),
    };
    purge(&call, scope).await
}

async fn purge(call: &Call, scope: PurgeScope) -> Reply {
    let (queue, no_leader) =
        (call.queue()?, || ApiError::Unavailable("the queue has lost its leader; try again".into()));
    call.permissions()?.check_queue(Right::Read, &queue.definition.name)?;
    if !call.is_passed_on() {
        // This is refused for another connection's exclusive queue, and waits for a quorum queue to have a leader.
        InternalClient::run(call, Operation::CheckQueue(queue.definition.name.clone())).await?;
    }
    let (node, QueueHandle { shard, id }) = (&call.node, queue.handle);
    let purged = match node.ask(shard, move |mut shard| shard.purge(id, scope)).await? {
        Some(purged) => purged,
        None if call.is_passed_on() || node.others().is_none() => return Err(ApiError::NotFound),
        None => return call.pass_on(&Method::DELETE).await.ok_or_else(no_leader),
    };
    while node.ask(shard, |shard| shard.is_purging()).await? {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    node.request(shard, move |mut shard, done| shard.sync_queue(id, done)).await.ok_or_else(no_leader)?;
    reply(json!({ "purged": purged }))
}
