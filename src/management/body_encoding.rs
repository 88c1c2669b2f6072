//! Shows a message as JSON, with its body as text or in Base64.

use base64::prelude::*;
use serde_json::{Value as Json, json};
use wire::amqp091::Properties;
use wire::value::Value;

use super::amqp10_sections::SectionsAsJson;
use super::error::{ApiError, Result};
use super::export::merged;
use super::json::ValueAsJson;
use crate::message::{Encoding, Message};

/// How a request wants message bodies to be shown: RabbitMQ's `encoding` and `truncate`.
#[derive(Clone, Copy)]
pub struct BodyEncoding {
    always_base64: bool,
    /// A body is truncated to this length.
    pub max_bytes: usize,
}

/// A message as the API shows it.
pub struct ShownMessage {
    pub json: Json,
    /// About how many bytes it took to show the sections of AMQP 1.0. They count towards the limit of an answer.
    pub extra_bytes: usize,
}

impl BodyEncoding {
    pub fn parse(name: &str, truncate: Option<u64>) -> Result<Self> {
        let max_bytes = truncate.map_or(usize::MAX, |bytes| bytes as usize);
        match name {
            "auto" | "base64" => Ok(Self { always_base64: name == "base64", max_bytes }),
            _ => Err(ApiError::bad("'encoding' must be auto or base64")),
        }
    }

    /// The fields that show a message's body.
    pub fn show_payload(self, message: &Message) -> Json {
        let body = &message.payload()[..];
        let shown = &body[..body.len().min(self.max_bytes)];
        let (payload, encoding) = match str::from_utf8(body).ok().filter(|_| !self.always_base64) {
            Some(text) => (text[..text.floor_char_boundary(shown.len())].into(), "string"),
            None => (BASE64_STANDARD.encode(shown), "base64"),
        };
        json!({ "payload": payload, "payload_bytes": body.len(), "payload_encoding": encoding })
    }

    pub fn show(self, message: &Message, redelivered: bool, messages_left: u64) -> ShownMessage {
        let (exchange, routing_key) = message.address();
        let without_bcc = message.properties_for_consumer();
        let properties =
            without_bcc.as_ref().and_then(|it| Properties::decode(it).ok()).unwrap_or(message.properties());
        let about = json!({
            "exchange": ValueAsJson(Value::String(exchange)),
            "routing_key": ValueAsJson(Value::String(routing_key)),
            "redelivered": redelivered,
            "message_count": messages_left,
            "properties": ValueAsJson::table(&properties.to_table()),
        });
        let mut json = merged(about, self.show_payload(message));
        let mut extra_bytes = 0;
        if message.encoding() == Encoding::Amqp10
            && let Some(sections) = SectionsAsJson::of(message.body(), self.max_bytes)
        {
            json["amqp10"] = sections.json;
            extra_bytes = sections.cost;
        }
        ShownMessage { json, extra_bytes }
    }
}
