//! Showing messages where they lie, and cancelling delayed ones there.

use axum::http::Method;
use serde_json::{Value, json};

use crate::auth::Permissions;
use crate::catalog::Right;
use crate::id::{Millis, NEVER, QueueHandle};
use crate::limits;
use crate::management::call::{Call, Reply, done, reply};
use crate::management::encoding::Encoding;
use crate::management::error::{ApiError, Result};
use crate::management::export::merged;
use crate::management::reader::Reader;
use crate::queue::{QueueEntry, Strand};

const SHOWN_BY_DEFAULT: usize = 20;
const MOST_SHOWN: usize = 1000;
/// How many a shard cancels in one step.
const CANCELLED_AT_ONCE: usize = 256;

pub async fn show(call: Call) -> Reply {
    let queue = call.queue()?;
    call.permissions()?.check_queue(Right::Read, &queue.definition.name)?;
    match call.option::<String>("state")?.as_deref() {
        None | Some("ready") => show_page(&call, queue.handle, false).await,
        Some("delayed") => show_page(&call, queue.handle, true).await,
        Some(_) => Err(ApiError::bad("state must be ready or delayed")),
    }
}

pub async fn show_delayed(call: Call) -> Reply {
    show_page(&call, delay_queue(&call, Right::Read)?, true).await
}

async fn show_page(call: &Call, queue: QueueHandle, waiting: bool) -> Reply {
    let (offset, count) = (call.option("offset")?.unwrap_or(0u64), call.option("count")?.unwrap_or(SHOWN_BY_DEFAULT));
    if count > MOST_SHOWN {
        return Err(ApiError::bad(format!("count must be at most {MOST_SHOWN}")));
    }
    let encoding = Encoding::parse(&call.option("encoding")?.unwrap_or("auto".to_string()), call.option("truncate")?)?;
    let mut reader = match Reader::open(&call.node, queue, waiting, offset).await {
        Err(ApiError::NotFound) if call.node.others().is_some() && !call.is_passed_on() => {
            let is_down = || ApiError::Unavailable("the messages are on a node that is down, or have no leader".into());
            return call.pass_on(&Method::GET).await.ok_or_else(is_down);
        }
        reader => reader?,
    };
    let facts = call.node.ask(queue.shard, move |shard| shard.queue(queue.id)).await?.ok_or(ApiError::NotFound)?;
    let by_wall_clock = |time: Millis| time.saturating_add_signed(facts.clock_offset);
    let (mut shown, mut bytes) = (Vec::<Value>::new(), 0);
    while shown.len() < count
        && bytes < limits::SHOWN_BODY_BYTES
        && let Some((_, entry)) = reader.next().await?
        && let Some(message) = &entry.message
    {
        let offset = offset + shown.len() as u64;
        bytes += message.weight().min(encoding.most_bytes);
        let place = json!({
            // JavaScript would round a number this large.
            "id": entry.id().to_string(),
            "offset": offset,
            "delivery_count": entry.delivery_count,
            "arrived_at": by_wall_clock(entry.arrived_at()),
            "expires_at": (entry.deadline != NEVER).then(|| by_wall_clock(entry.deadline)),
            "due_at": waiting.then(|| by_wall_clock(entry.due)),
        });
        shown.push(merged(encoding.show(message, entry.redelivered, reader.total.saturating_sub(offset + 1)), place));
    }
    reply(json!({ "total": reader.total, "offset": offset, "messages": shown }))
}

fn delay_queue(call: &Call, right: Right) -> Result<QueueHandle> {
    let (catalog, name) = (call.node.catalog(), call.name("exchange"));
    let vhost = call.vhost(&catalog)?;
    let exchange = vhost.topology.find_exchange(name.as_bytes()).ok_or(ApiError::NotFound)?;
    Permissions::of(&call.caller.principal(), vhost, &catalog)?.check_exchange(right, name.as_bytes())?;
    let not_delayed = || ApiError::bad(format!("{} is not of type x-delayed-message", exchange.definition.resource()));
    Ok(exchange.delay_queue.as_ref().ok_or_else(not_delayed)?.handle)
}

pub async fn cancel_delayed(call: Call) -> Reply {
    let queue = delay_queue(&call, Right::Configure)?;
    call.node.ask(queue.shard, move |shard| shard.queue(queue.id)).await?.ok_or(ApiError::NotFound)?;
    if let Some(id) = call.part("id") {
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

/// Looks no further than `last_id`. A message may move within its timetable meanwhile, and is then looked for again.
async fn cancel_where(
    call: &Call,
    queue: QueueHandle,
    last_id: u64,
    is_meant: impl Fn(&QueueEntry) -> bool,
) -> Result<u64> {
    let mut total = 0;
    for _ in 0..3 {
        let (mut reader, mut found) = (Reader::open(&call.node, queue, true, 0).await?, Vec::new());
        while let Some((strand, entry)) = reader.next().await?.filter(|(_, entry)| entry.id() <= last_id) {
            found.extend(is_meant(&entry).then_some((strand, QueueEntry { message: None, ..entry })));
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

/// Cancels these, or all, and returns how many that were.
async fn cancel(call: &Call, queue: QueueHandle, which: Option<Vec<(Strand, QueueEntry)>>) -> Result<u64> {
    let cancelled = call.node.request(queue.shard, move |mut shard, tell| shard.cancel(queue.id, which, tell));
    cancelled
        .await
        .ok_or_else(|| ApiError::Unavailable("the broker is stopping, or the exchange has a new leader".into()))
}
