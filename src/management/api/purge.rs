//! Purging a queue. Unlike `queue.purge`, this takes only the ready messages unless it is asked for more.

use std::time::Duration;

use axum::http::{Method, StatusCode};
use serde_json::json;

use crate::catalog::Right;
use crate::id::QueueHandle;
use crate::management::agent::Agent;
use crate::management::call::{Call, Reply, done, reply};
use crate::management::error::Error;
use crate::protocol::{self, Table};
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
        Some(_) => return Err(Error::bad("state must be ready, delayed or all")),
    };
    purge(&call, scope).await
}

async fn purge(call: &Call, scope: PurgeScope) -> Reply {
    let (queue, no_leader) = (call.queue()?, || Error::Unavailable("the queue has lost its leader; try again".into()));
    call.caller.check_right(Right::Read, "queue", &queue.definition.name, call.vhost(&call.node.catalog())?)?;
    if !call.is_passed_on() {
        // This is refused for another connection's exclusive queue, and waits for a quorum queue to have a leader.
        Agent::run(call, &passive_declare(&queue.definition.name)).await?;
    }
    let (node, QueueHandle { shard, id }) = (&call.node, queue.handle);
    let purged = match node.ask(shard, move |mut shard| shard.purge(id, scope)).await? {
        Some(purged) => purged,
        None if call.is_passed_on() || node.others().is_none() => return Err(Error::NotFound),
        None => return call.pass_on(&Method::DELETE).await.ok_or_else(no_leader),
    };
    while node.ask(shard, |shard| shard.is_purging()).await? {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    node.request(shard, move |mut shard, done| shard.sync_queue(id, done)).await.ok_or_else(no_leader)?;
    reply(json!({ "purged": purged }))
}

fn passive_declare(queue: &str) -> protocol::Method<'_> {
    let (durable, exclusive, auto_delete, nowait) = Default::default();
    let arguments = Table::EMPTY;
    protocol::Method::QueueDeclare { queue, passive: true, durable, exclusive, auto_delete, nowait, arguments }
}
