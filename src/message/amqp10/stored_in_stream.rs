//! From a message as a stream stores it to one that a consumer of AMQP can be sent.

use wire::amqp10::{self, Sections, section};
use wire::amqp091::Properties;
use wire::value::Value;

use super::annotations::{EXCHANGE, ROUTING_KEY, STREAM_OFFSET};
use super::incoming::IncomingMessage;
use crate::limits;
use crate::message::Message;

/// `sections` are those of `bytes`. The stream protocol takes any bytes, and those that are no message of AMQP 1.0 become
/// the body. A message that no exchange has routed gets the stream's name as its routing key.
pub fn from_stream(bytes: &[u8], sections: Option<Sections<'_>>, stream: &str, offset: u64) -> Message {
    let with_offset = |properties: Properties<'_>| {
        let headers = properties.headers.unwrap_or_default().with_replaced(STREAM_OFFSET, Value::I64(offset as i64));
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
        incoming.into_message(name(EXCHANGE).unwrap_or_default(), name(ROUTING_KEY).unwrap_or(stream.as_bytes())).ok()
    });
    converted.unwrap_or_else(|| {
        Message::new(b"", stream.as_bytes(), &with_offset(Properties::default()), bytes).expect("one header is valid")
    })
}
