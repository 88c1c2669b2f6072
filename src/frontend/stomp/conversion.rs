//! Between the headers of SEND and MESSAGE, and the properties of a message.

use wire::amqp091::Properties;
use wire::stomp::{put_escaped, put_header, put_number_header};
use wire::value::{TableBuf, Value};

use super::destination::{put_destination, reply_prefix};
use super::error::{Result, StompError, excerpt};
use super::headers::{RequestHeaders, parse_flag, parse_number};
use crate::limits;
use crate::message::Message;

const PERSISTENT_MODE: u8 = 2;

/// The encoded properties for the headers of a SEND. `reply_queue` replaces the header `reply-to`.
pub fn properties_of(headers: &RequestHeaders<'_>, reply_queue: Option<&str>) -> Result<Vec<u8>> {
    let (mut properties, mut others) = (Properties::default(), TableBuf::default());
    for (name, value) in headers.iter() {
        let short = || if value.len() <= limits::NAME_BYTES { Ok(Some(value)) } else { Err(too_long("value", name)) };
        match name {
            b"destination" => {}
            b"message-id" => return Err(StompError::invalid_header("message-id", "left out of a SEND")),
            b"persistent" => properties.delivery_mode = (parse_flag(value) == Some(true)).then_some(PERSISTENT_MODE),
            b"priority" => properties.priority = Some(parse_number("priority", value)?),
            b"timestamp" => properties.timestamp = Some(parse_number("timestamp", value)?),
            b"content-type" => properties.content_type = short()?,
            b"content-encoding" => properties.content_encoding = short()?,
            b"correlation-id" => properties.correlation_id = short()?,
            b"reply-to" => properties.reply_to = reply_queue.map(str::as_bytes).or(short()?),
            b"expiration" => properties.expiration = short()?,
            b"amqp-message-id" => properties.message_id = short()?,
            b"type" => properties.kind = short()?,
            b"user-id" => properties.user_id = short()?,
            b"app-id" => properties.app_id = short()?,
            _ if name.len() > limits::NAME_BYTES => return Err(too_long("name", name)),
            _ => others.push(name, Value::String(value)),
        }
    }
    Ok(Properties { headers: Some(others.as_table()), ..properties }.to_bytes())
}

#[cold]
fn too_long(part: &str, header: &[u8]) -> Box<StompError> {
    let detail =
        format!("the {part} of the header '{}' may have at most {} bytes", excerpt(header), limits::NAME_BYTES);
    StompError::bad_request("Invalid header", detail)
}

/// Appends the headers of a MESSAGE that are the same for every subscriber. A header that has a NUL is left out, because
/// STOMP cannot escape that byte.
pub fn put_message_headers(out: &mut Vec<u8>, message: &Message) {
    out.extend_from_slice(b"destination:");
    put_destination(out, message.address());
    out.push(b'\n');
    let properties = message.properties();
    let texts: [(&[u8], _); 8] = [
        (b"content-type", properties.content_type),
        (b"content-encoding", properties.content_encoding),
        (b"correlation-id", properties.correlation_id),
        (b"expiration", properties.expiration),
        (b"amqp-message-id", properties.message_id),
        (b"type", properties.kind),
        (b"user-id", properties.user_id),
        (b"app-id", properties.app_id),
    ];
    for (name, text) in texts {
        if let Some(text) = text.filter(|text| !text.contains(&0)) {
            put_header(out, name, text);
        }
    }
    if let Some(reply_to) = properties.reply_to.filter(|text| !text.contains(&0)) {
        for piece in [b"reply-to:", reply_prefix(reply_to).as_bytes()] {
            out.extend_from_slice(piece);
        }
        put_escaped(out, reply_to);
        out.push(b'\n');
    }
    match properties.delivery_mode {
        Some(PERSISTENT_MODE) => put_header(out, b"persistent", b"true"),
        // RabbitMQ shows any other mode as its number.
        Some(mode) => put_number_header(out, b"persistent", mode),
        None => {}
    }
    if let Some(priority) = properties.priority {
        put_number_header(out, b"priority", priority);
    }
    if let Some(timestamp) = properties.timestamp {
        put_number_header(out, b"timestamp", timestamp);
    }
    for (name, value) in properties.headers.unwrap_or_default().iter() {
        match value {
            _ if is_set_by_broker(name) || name.contains(&0) => {}
            Value::String(text) if !text.contains(&0) => put_header(out, name, text),
            Value::I32(number) => put_number_header(out, name, number),
            Value::I64(number) => put_number_header(out, name, number),
            // RabbitMQ passes on no other type.
            _ => {}
        }
    }
}

/// Subscribers rely on these headers, and some take the last of repeated ones, so a publisher cannot add its own.
fn is_set_by_broker(header: &[u8]) -> bool {
    matches!(
        header,
        b"content-length" | b"destination" | b"subscription" | b"message-id" | b"ack" | b"redelivered" | b"user-id"
    )
}
