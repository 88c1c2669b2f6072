//! Publishing and getting messages, showing them where they lie, and cancelling delayed ones.

use base64::prelude::*;
use serde_json::{Value, json};

use super::exchanges;
use crate::catalog::Right;
use crate::id::{NEVER, QueueHandle};
use crate::limits;
use crate::management::agent::Agent;
use crate::management::call::{Call, Reply, done, reply};
use crate::management::error::{Error, Result};
use crate::management::export::merged;
use crate::management::fields::missing;
use crate::management::json::Encoding;
use crate::management::reader::Reader;
use crate::protocol::{self, Method, Properties, TableBuf};
use crate::queue::Entry;

const SHOWN_BY_DEFAULT: usize = 20;
const MOST_SHOWN: usize = 1000;
/// How many a shard cancels in one step.
const CANCELLED_AT_ONCE: usize = 256;

pub async fn publish(call: Call) -> Reply {
    exchanges::check_exists(&call).map_err(|error| match error {
        Error::NotFound => Error::Missing("exchange_not_found".into()),
        other => other,
    })?;
    let fields = call.fields()?;
    let (key, payload, table) = (fields.name("routing_key")?, fields.required("payload")?, fields.table("properties")?);
    let body = match fields.required("payload_encoding")? {
        "string" => payload.into(),
        "base64" => BASE64_STANDARD.decode(payload).map_err(|_| Error::bad("'payload' is not base64"))?,
        _ => return Err(Error::bad("'payload_encoding' must be string or base64")),
    };
    // An empty object may come as `[]`.
    let is_empty_list = |value: &protocol::Value<'_>| *value == protocol::Value::Array(Default::default());
    let table: TableBuf = table.as_table().iter().filter(|(_, value)| !is_empty_list(value)).collect();
    let properties = Properties::from_table(table.as_table())
        .map_err(|name| Error::bad(format!("the property '{name}' has an invalid value")))?;
    let exchange = call.exchange_name("exchange");
    let routed =
        Agent::open(&call).await?.publish(exchange.as_bytes(), key.as_bytes(), &properties.to_bytes(), &body).await?;
    reply(json!({ "routed": routed }))
}

pub async fn get(call: Call) -> Reply {
    let (queue, fields) = (call.queue()?.definition, call.fields()?);
    let count = fields.count("count")?.ok_or_else(|| missing("count"))?;
    let encoding = Encoding::parse(fields.required("encoding")?, fields.count("truncate")?)?;
    let (delivery_tag, multiple) = (0, true);
    let settlement = match fields.required("ackmode")? {
        "ack_requeue_false" => Method::BasicAck { delivery_tag, multiple },
        "reject_requeue_false" => Method::BasicNack { delivery_tag, multiple, requeue: false },
        "ack_requeue_true" | "reject_requeue_true" => Method::BasicNack { delivery_tag, multiple, requeue: true },
        _ => {
            return Err(Error::bad(
                "'ackmode' must be ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false",
            ));
        }
    };
    let (mut agent, mut shown, mut bytes) = (Agent::open(&call).await?, Vec::new(), 0);
    while (shown.len() as u64) < count
        && bytes < limits::SHOWN_BODY_BYTES
        && let Some(got) = agent.get(&queue.name).await?
    {
        // Its JSON takes more than a small message does.
        bytes += got.message.weight() + 1024;
        shown.push(encoding.show(&got.message, got.redelivered, got.messages_left));
    }
    agent.send(&settlement);
    agent.close().await?;
    reply(shown)
}

pub async fn show(call: Call) -> Reply {
    let queue = call.queue()?;
    call.caller.check_right(Right::Read, "queue", &queue.definition.name, call.vhost(&call.node.catalog())?)?;
    match call.option::<String>("state")?.as_deref() {
        None | Some("ready") => show_page(&call, queue.handle, false).await,
        Some("delayed") => show_page(&call, queue.handle, true).await,
        Some(_) => Err(Error::bad("state must be ready or delayed")),
    }
}

pub async fn show_delayed(call: Call) -> Reply {
    show_page(&call, delay_queue(&call, Right::Read)?, true).await
}

async fn show_page(call: &Call, queue: QueueHandle, waiting: bool) -> Reply {
    let (offset, count) = (call.option("offset")?.unwrap_or(0u64), call.option("count")?.unwrap_or(SHOWN_BY_DEFAULT));
    if count > MOST_SHOWN {
        return Err(Error::bad(format!("count must be at most {MOST_SHOWN}")));
    }
    let encoding = Encoding::parse(&call.option("encoding")?.unwrap_or("auto".to_string()), call.option("truncate")?)?;
    let (mut reader, mut shown, mut bytes) =
        (Reader::open(&call.node, queue, waiting, offset).await?, Vec::<Value>::new(), 0);
    while shown.len() < count
        && bytes < limits::SHOWN_BODY_BYTES
        && let Some((_, entry)) = reader.next().await?
        && let Some(message) = &entry.message
    {
        let offset = offset + shown.len() as u64;
        bytes += message.weight().min(encoding.truncate.map_or(usize::MAX, |bytes| bytes as usize));
        let place = json!({
            // JavaScript would round a number this large.
            "id": entry.id().to_string(),
            "offset": offset,
            "delivery_count": entry.delivery_count,
            "arrived_at": entry.arrived_at(),
            "expires_at": (entry.deadline != NEVER).then_some(entry.deadline),
            "due_at": waiting.then_some(entry.due),
        });
        shown.push(merged(encoding.show(message, entry.redelivered, reader.total.saturating_sub(offset + 1)), place));
    }
    reply(json!({ "total": reader.total, "offset": offset, "messages": shown }))
}

fn delay_queue(call: &Call, right: Right) -> Result<QueueHandle> {
    let (catalog, name) = (call.node.catalog(), call.name("exchange"));
    let vhost = call.vhost(&catalog)?;
    let exchange = vhost.topology.find_exchange(name.as_bytes()).ok_or(Error::NotFound)?;
    call.caller.check_right(right, "exchange", &name, vhost)?;
    let not_delayed = || Error::bad(format!("{} is not of type x-delayed-message", exchange.definition.resource()));
    Ok(exchange.delay_queue.as_ref().ok_or_else(not_delayed)?.handle)
}

pub async fn cancel_delayed(call: Call) -> Reply {
    let queue = delay_queue(&call, Right::Configure)?;
    if let Some(id) = call.part("id") {
        let id: u64 = id.parse().map_err(|_| Error::NotFound)?;
        return if cancel_where(&call, queue, id, |entry| entry.id() == id).await? > 0 {
            done()
        } else {
            Err(Error::NotFound)
        };
    }
    let cancelled = match call.query.get("message_id") {
        None => call
            .node
            .request(queue.shard, move |mut shard, tell| shard.cancel(queue.id, None, tell))
            .await
            .ok_or_else(Error::stopping)?,
        Some(id) => {
            let has_id = |entry: &Entry| {
                entry.message.as_ref().is_some_and(|it| it.properties().message_id == Some(id.as_bytes()))
            };
            cancel_where(&call, queue, u64::MAX, has_id).await?
        }
    };
    reply(json!({ "cancelled": cancelled }))
}

/// Looks no further than `last_id`. A message may move within its timetable meanwhile, and is then looked for again.
async fn cancel_where(call: &Call, queue: QueueHandle, last_id: u64, is_meant: impl Fn(&Entry) -> bool) -> Result<u64> {
    let mut total = 0;
    for _ in 0..3 {
        let (mut reader, mut found) = (Reader::open(&call.node, queue, true, 0).await?, Vec::new());
        while let Some((strand, entry)) = reader.next().await?.filter(|(_, entry)| entry.id() <= last_id) {
            found.extend(is_meant(&entry).then_some((strand, Entry { message: None, ..entry })));
        }
        let before = total;
        for which in found.chunks(CANCELLED_AT_ONCE).map(Vec::from) {
            let cancel =
                call.node.request(queue.shard, move |mut shard, tell| shard.cancel(queue.id, Some(which), tell));
            total += cancel.await.ok_or_else(Error::stopping)?;
        }
        if total - before == found.len() as u64 {
            break;
        }
    }
    Ok(total)
}
