//! The routes that purge a queue. Unlike `queue.purge`, they remove only ready messages unless asked for more.

use std::time::Duration;

use axum::http::{Method, StatusCode};
use serde_json::json;

use crate::catalog::Right;
use crate::client::Operation;
use crate::id::QueueHandle;
use crate::management::call::{ApiCall, ApiReply, done, reply};
use crate::management::error::ApiError;
use crate::management::internal_client::InternalClient;
use crate::queue::PurgeScope;

const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// RabbitMQ's route for purging, which answers without a body.
pub async fn contents(call: ApiCall) -> ApiReply {
    let response = purge(&call, PurgeScope::Ready).await?;
    if response.status() == StatusCode::OK { done() } else { Ok(response) }
}

pub async fn messages(call: ApiCall) -> ApiReply {
    let scope = match call.query.get("state").map(String::as_str) {
        None | Some("ready") => PurgeScope::Ready,
        Some("delayed") => PurgeScope::Waiting,
        Some("all") => PurgeScope::All,
        Some(_) => return Err(ApiError::bad("state must be ready, delayed or all")),
    };
    purge(&call, scope).await
}

async fn purge(call: &ApiCall, scope: PurgeScope) -> ApiReply {
    let (queue, no_leader) =
        (call.queue_to_take_from()?, || ApiError::Unavailable("the queue has lost its leader; try again".into()));
    call.check_permission(|it| it.check_queue(Right::Read, &queue.definition.name)).await?;
    if !call.is_forwarded() {
        // The check refuses another connection's exclusive queue, and waits until a quorum queue has a leader.
        InternalClient::run(call, Operation::CheckQueue(queue.definition.name.clone())).await?;
    }
    let node = &call.node;
    let QueueHandle { shard, id } = queue.handle;
    let purged = match node.ask(shard, move |mut shard| shard.purge(id, scope)).await? {
        Some(purged) => purged,
        None if call.is_forwarded() || node.others().is_none() => return Err(ApiError::NotFound),
        None => return call.forward(&Method::DELETE).await.ok_or_else(no_leader),
    };
    while node.ask(shard, |shard| shard.is_purging()).await? {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    node.request(shard, move |mut shard, done| shard.sync_queue(id, done)).await.ok_or_else(no_leader)?;
    reply(json!({ "purged": purged }))
}
