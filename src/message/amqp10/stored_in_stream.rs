//! From a message as a stream stores it to one that a consumer of AMQP can be sent.

use wire::amqp10::{self, Sections, section};
use wire::amqp091::Properties;
use wire::value::{Table, TableBuf, Value};

use super::annotations::{DEATHS, EXCHANGE, ROUTING_KEY, STREAM_OFFSET, deaths_as_history};
use super::incoming::IncomingMessage;
use crate::limits;
use crate::message::{DEATHS_HEADER, Message};

/// `sections` are those of `bytes`. The stream protocol takes any bytes, and those that are no message of AMQP 1.0 become
/// the body. A message that no exchange has routed gets the stream's name as its routing key.
pub fn from_stream(bytes: &[u8], sections: Option<Sections<'_>>, stream: &str, offset: u64) -> Message {
    let with_offset = |properties: Properties<'_>| {
        let headers = headers_for_delivery(properties.headers.unwrap_or_default(), offset);
        Properties { headers: Some(headers.as_table()), ..properties }.to_bytes()
    };
    let converted = sections.and_then(|sections| {
        let annotations = sections.annotations().ok()?;
        let name = |annotation| match annotations.get(annotation)? {
            amqp10::Value::Binary(name) => Some(name).filter(|name| name.len() <= limits::NAME_BYTES),
            other => other.as_text().map(str::as_bytes).filter(|name| name.len() <= limits::NAME_BYTES),
        };
        // As in RabbitMQ, a message with a header section always has a delivery mode.
        let default_mode = bytes.starts_with(&[0x00, 0x53, section::HEADER]).then_some(1);
        let incoming = IncomingMessage::new(&sections).ok()?.with_properties(|properties| {
            with_offset(Properties { delivery_mode: properties.delivery_mode.or(default_mode), ..properties })
        });
        let (exchange, routing_key) =
            (name(EXCHANGE).unwrap_or_default(), name(ROUTING_KEY).unwrap_or(stream.as_bytes()));
        let message = incoming.into_message(exchange, routing_key).ok()?;
        Some(if annotations.get(DEATHS).is_some() { message.into_dead(false) } else { message })
    });
    converted.unwrap_or_else(|| {
        Message::new(b"", stream.as_bytes(), &with_offset(Properties::default()), bytes).expect("one header is valid")
    })
}

/// Adds the offset, and gives a dead letter its history back.
fn headers_for_delivery(stored: Table<'_>, offset: u64) -> TableBuf {
    let mut headers = TableBuf::default();
    for (name, value) in stored.iter().filter(|(name, _)| *name != STREAM_OFFSET.as_bytes()) {
        match value {
            Value::Array(deaths) if name == DEATHS.as_bytes() => {
                headers.push(DEATHS_HEADER, Value::Array(deaths_as_history(deaths).as_array()))
            }
            _ => headers.push(name, value),
        }
    }
    headers.with(STREAM_OFFSET, Value::I64(offset as i64))
}
