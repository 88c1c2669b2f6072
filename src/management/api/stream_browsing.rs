//! Shows the messages of a stream. They are read by a consumer, so this works through any node of a cluster.

use serde_json::json;

use crate::client::{Completion, ConsumerOptions, Operation};
use crate::command::{ReadFrom, ReadOptions, StreamQuery};
use crate::id::Name;
use crate::limits;
use crate::management::body_encoding::BodyEncoding;
use crate::management::call::{ApiCall, ApiReply, reply};
use crate::management::error::{ApiError, Result};
use crate::management::export::merged;
use crate::management::internal_client::InternalClient;
use crate::message::Message;

/// How many messages are asked for at a time. Their sizes are not known beforehand, so this bounds the memory.
const READ_AT_ONCE: usize = 8;

fn start(call: &ApiCall) -> Result<ReadFrom> {
    Ok(match (call.option::<String>("offset")?.as_deref(), call.option("timestamp")?) {
        (Some(_), Some(_)) => return Err(ApiError::bad("give either offset or timestamp")),
        (None, Some(time)) => ReadFrom::Time(time),
        (None | Some("first"), None) => ReadFrom::First,
        (Some("last"), None) => ReadFrom::Last,
        (Some(offset), None) => {
            ReadFrom::Offset(offset.parse().map_err(|_| ApiError::bad("offset must be first, last or a number"))?)
        }
    })
}

fn offset_of(message: &Message) -> Option<u64> {
    message.properties().headers?.get("x-stream-offset")?.as_integer()?.try_into().ok()
}

pub async fn show_page(call: &ApiCall, stream: Name, count: usize, encoding: BodyEncoding) -> ApiReply {
    let read = Some(ReadOptions { from: start(call)?, ..ReadOptions::default() }.into());
    let tag = Name::from("browser");
    let mut client = InternalClient::open(call).await?;
    let (queue, credit) = (stream.clone(), Some(0));
    let consumer = ConsumerOptions { tag: tag.clone(), queue, no_ack: true, credit, read, ..Default::default() };
    client.call(Operation::Consume(consumer)).await?;
    let (mut shown, mut bytes) = (Vec::new(), 0);
    while shown.len() < count && bytes < limits::SHOWN_BODY_BYTES {
        let wanted = READ_AT_ONCE.min(count - shown.len());
        let messages = client.drain(&tag, wanted as u32).await?;
        for message in &messages {
            let contents = encoding.show(message, false, 0);
            bytes += message.weight().min(encoding.max_bytes.saturating_add(message.property_bytes().len()));
            bytes += contents.extra_bytes;
            shown.push((offset_of(message).unwrap_or_default(), contents.json));
        }
        if messages.len() < wanted {
            break;
        }
    }
    let Completion::StreamBounds(bounds) =
        client.call(Operation::QueryStream { name: stream, query: StreamQuery::Bounds }).await?
    else {
        return Err(ApiError::NotFound);
    };
    client.close().await?;
    let offset = shown.first().map_or(bounds.end_offset, |(offset, _)| *offset);
    let messages = shown.into_iter().map(|(offset, contents)| {
        merged(contents, json!({ "offset": offset, "message_count": bounds.end_offset.saturating_sub(offset + 1) }))
    });
    reply(json!({
        "total": bounds.message_count(),
        "first_offset": bounds.first_offset,
        "next_offset": bounds.end_offset,
        "offset": offset,
        "messages": Vec::from_iter(messages),
    }))
}
