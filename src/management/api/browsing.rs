//! The routes that show a queue's messages without taking them, and that cancel delayed messages.

use axum::http::Method;
use serde_json::{Value, json};

use super::stream_browsing;
use crate::catalog::{QueueKind, Right};
use crate::id::{Millis, NEVER, QueueHandle};
use crate::limits;
use crate::management::body_encoding::BodyEncoding;
use crate::management::call::{ApiCall, ApiReply, done, reply};
use crate::management::error::{ApiError, Result};
use crate::management::export::merged;
use crate::management::queue_browser::QueueBrowser;
use crate::queue::{MessageSequence, QueueEntry};

const SHOWN_BY_DEFAULT: usize = 20;
const MAX_SHOWN: usize = 1000;
/// How many delayed messages a shard cancels in one step.
const CANCELLED_AT_ONCE: usize = 256;

pub async fn show(call: ApiCall) -> ApiReply {
    let queue = call.queue()?;
    call.check_permission(|it| it.check_queue(Right::Read, &queue.definition.name)).await?;
    let is_stream = queue.definition.kind() == QueueKind::Stream;
    match call.option::<String>("state")?.as_deref() {
        None | Some("ready") if is_stream => {
            let (count, encoding) = page_options(&call)?;
            stream_browsing::show_page(&call, queue.definition.name.clone(), count, encoding).await
        }
        Some("delayed") if is_stream => {
            Err(ApiError::bad(format!("{} is a stream, which delays no messages", queue.definition.resource())))
        }
        _ if call.query.contains_key("timestamp") => Err(ApiError::bad("only a stream can be read from a timestamp")),
        None | Some("ready") => show_page(&call, queue.handle, false).await,
        Some("delayed") => show_page(&call, queue.handle, true).await,
        Some(_) => Err(ApiError::bad("state must be ready or delayed")),
    }
}

pub async fn show_delayed(call: ApiCall) -> ApiReply {
    show_page(&call, delay_queue(&call, Right::Read).await?, true).await
}

/// How many messages to show, and how to show their bodies.
pub(super) fn page_options(call: &ApiCall) -> Result<(usize, BodyEncoding)> {
    let count = call.option("count")?.unwrap_or(SHOWN_BY_DEFAULT);
    if count > MAX_SHOWN {
        return Err(ApiError::bad(format!("count must be at most {MAX_SHOWN}")));
    }
    let encoding =
        BodyEncoding::parse(&call.option("encoding")?.unwrap_or("auto".to_string()), call.option("truncate")?)?;
    Ok((count, encoding))
}

async fn show_page(call: &ApiCall, queue: QueueHandle, waiting: bool) -> ApiReply {
    let offset = call.option("offset")?.unwrap_or(0u64);
    let (count, encoding) = page_options(call)?;
    let mut reader = match QueueBrowser::open(&call.node, queue, waiting, offset).await {
        Err(ApiError::NotFound) if call.node.others().is_some() && !call.is_forwarded() => {
            let is_down = || ApiError::Unavailable("the messages are on a node that is down, or have no leader".into());
            return call.forward(&Method::GET).await.ok_or_else(is_down);
        }
        reader => reader?,
    };
    let facts = call.node.ask(queue.shard, move |shard| shard.queue(queue.id)).await?.ok_or(ApiError::NotFound)?;
    let by_wall_clock = |time: Millis| time.saturating_add_signed(facts.clock_offset);
    let mut shown = Vec::<Value>::new();
    let mut bytes = 0;
    while shown.len() < count
        && bytes < limits::SHOWN_BODY_BYTES
        && let Some((_, entry)) = reader.next().await?
        && let Some(message) = &entry.message
    {
        let offset = offset + shown.len() as u64;
        let contents = encoding.show(message, entry.redelivered, reader.total.saturating_sub(offset + 1));
        bytes += message.weight().min(encoding.max_bytes) + contents.extra_bytes;
        let place = json!({
            // JavaScript would round a number this large.
            "id": entry.id().to_string(),
            "offset": offset,
            "delivery_count": entry.delivery_count,
            "arrived_at": by_wall_clock(entry.arrived_at()),
            "expires_at": (entry.deadline != NEVER).then(|| by_wall_clock(entry.deadline)),
            "due_at": waiting.then(|| by_wall_clock(entry.due)),
        });
        shown.push(merged(contents.json, place));
    }
    reply(json!({ "total": reader.total, "offset": offset, "messages": shown }))
}

/// The hidden queue in which the delayed exchange of the path keeps its messages.
async fn delay_queue(call: &ApiCall, right: Right) -> Result<QueueHandle> {
    let name = call.name("exchange");
    call.vhost(&call.node.catalog())?.topology.find_exchange(name.as_bytes()).ok_or(ApiError::NotFound)?;
    call.check_permission(|it| it.check_exchange(right, name.as_bytes())).await?;
    let catalog = call.node.catalog();
    let exchange = call.vhost(&catalog)?.topology.find_exchange(name.as_bytes()).ok_or(ApiError::NotFound)?;
    let not_delayed = || ApiError::bad(format!("{} is not of type x-delayed-message", exchange.definition.resource()));
    Ok(exchange.delay_queue.as_ref().ok_or_else(not_delayed)?.handle)
}

pub async fn cancel_delayed(call: ApiCall) -> ApiReply {
    let queue = delay_queue(&call, Right::Configure).await?;
    call.node.ask(queue.shard, move |shard| shard.queue(queue.id)).await?.ok_or(ApiError::NotFound)?;
    if let Some(id) = call.path_parameter("id") {
        let id: u64 = id.parse().map_err(|_| ApiError::NotFound)?;
        let cancelled = cancel_where(&call, queue, id, |entry| entry.id() == id).await?;
        return if cancelled > 0 { done() } else { Err(ApiError::NotFound) };
    }
    let cancelled = match call.query.get("message_id") {
        None => cancel(&call, queue, None).await?,
        Some(id) => {
            let has_id = |entry: &QueueEntry| {
                entry.message.as_ref().is_some_and(|it| it.properties().message_id == Some(id.as_bytes()))
            };
            cancel_where(&call, queue, u64::MAX, has_id).await?
        }
    };
    reply(json!({ "cancelled": cancelled }))
}

/// Cancels the delayed messages that match, up to the id `last_id`, and returns their number. The queue may move a
/// message between the search and the cancellation, so the search is repeated if any was missed.
async fn cancel_where(
    call: &ApiCall,
    queue: QueueHandle,
    last_id: u64,
    matches: impl Fn(&QueueEntry) -> bool,
) -> Result<u64> {
    let mut total = 0;
    for _ in 0..3 {
        let mut reader = QueueBrowser::open(&call.node, queue, true, 0).await?;
        let mut found = Vec::new();
        while let Some((sequence, entry)) = reader.next().await?.filter(|(_, entry)| entry.id() <= last_id) {
            if matches(&entry) {
                found.push((sequence, QueueEntry { message: None, ..entry }));
            }
        }
        let before = total;
        for which in found.chunks(CANCELLED_AT_ONCE).map(Vec::from) {
            total += cancel(call, queue, Some(which)).await?;
        }
        if total - before == found.len() as u64 {
            break;
        }
    }
    Ok(total)
}

/// Cancels the given messages, or all if there is no list. Returns how many were cancelled.
async fn cancel(call: &ApiCall, queue: QueueHandle, which: Option<Vec<(MessageSequence, QueueEntry)>>) -> Result<u64> {
    let cancelled = call.node.request(queue.shard, move |mut shard, tell| shard.cancel(queue.id, which, tell));
    cancelled
        .await
        .ok_or_else(|| ApiError::Unavailable("the broker is stopping, or the exchange has a new leader".into()))
}
