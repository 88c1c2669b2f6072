//! From the sections that a client has sent to a [`Message`].

use std::borrow::Cow;

use wire::amqp10::{self, BodyKind, Header, Malformed, Sections, section};
use wire::amqp091::Properties;
use wire::value::{TableBuf, Value};

use super::annotations::{is_reserved_header, push_annotation};
use super::values::{push_field, uuid_to_urn};
use super::{ENCODED_TYPE, QUEUES_PREFIX, unquote};
use crate::limits;
use crate::message::{Encoding, Message, MessageBatch, MessageBuilder, PropertySummary};
use crate::refusal::{Refusal, RefusalKind};

/// The stored message annotations always have this form of their descriptor.
pub(super) const ANNOTATIONS_DESCRIPTOR: &[u8] = &[0x00, 0x53, section::MESSAGE_ANNOTATIONS];

impl From<Malformed> for Refusal {
    fn from(error: Malformed) -> Self {
        RefusalKind::Malformed.because(error.to_string())
    }
}

/// A message that has been checked and converted, and that still needs an exchange and a routing key.
pub struct IncomingMessage<'a> {
    properties: Cow<'static, [u8]>,
    summary: PropertySummary,
    /// The pieces of the stored body.
    body: [&'a [u8]; 3],
}

impl<'a> IncomingMessage<'a> {
    /// The error is boxed to keep the result small.
    #[inline(always)]
    pub fn new(sections: &Sections<'a>) -> Result<Self, Box<Refusal>> {
        let is_plain = sections.metadata_bytes() == 0 && sections.body_kind == BodyKind::Data;
        let properties: Cow<'static, [u8]> = match sections.header {
            Header { durable: false, priority: None, ttl: None, .. } if is_plain => Cow::Borrowed(&[0, 0]),
            Header { durable: true, priority: None, ttl: None, .. } if is_plain => Cow::Borrowed(&[0x10, 0, 2]),
            _ => convert(sections)?.into(),
        };
        let annotations = sections.encoded_annotations();
        let descriptor = if annotations.is_empty() { &[] } else { ANNOTATIONS_DESCRIPTOR };
        let summary = PropertySummary::of(&properties)?;
        Ok(Self { properties, summary, body: [descriptor, annotations, sections.bare_and_footer] })
    }

    /// `change` must keep the properties that a [`PropertySummary`] reflects.
    pub(super) fn with_properties(self, change: impl FnOnce(Properties<'_>) -> Vec<u8>) -> Self {
        Self { properties: change(Properties::decode(&self.properties).unwrap_or_default()).into(), ..self }
    }

    pub fn into_message(self, exchange: &[u8], routing_key: &[u8]) -> Result<Message, Refusal> {
        let body_bytes = self.body.iter().map(|piece| piece.len()).sum();
        let mut builder = MessageBuilder::with_room(exchange, routing_key, self.properties.len() + body_bytes);
        builder.set_properties(&self.properties, body_bytes);
        for piece in self.body {
            builder.extend_body(piece);
        }
        Ok(builder.finish()?.in_encoding(Encoding::Amqp10))
    }

    /// `address` has the form of [`Message::address_bytes`].
    #[inline(always)]
    pub fn add_to<T>(&self, batch: &mut MessageBatch<T>, address: &[u8], note: T) {
        batch.push(address, &self.properties, self.summary.in_encoding(Encoding::Amqp10), self.body, note);
    }
}

/// The properties of AMQP 0-9-1 for these sections.
#[inline(never)]
fn convert(sections: &Sections<'_>) -> Result<Vec<u8>, Refusal> {
    check_size(sections.metadata_bytes())?;
    let (header, given, annotations) = (sections.header, sections.properties()?, sections.annotations()?);
    let mut headers = TableBuf::default();
    for (name, value) in annotations.named() {
        push_annotation(&mut headers, name, value);
    }
    for (name, value) in sections.application_properties()?.named().filter(|(name, _)| !is_reserved_header(name)) {
        push_field(&mut headers, name, value);
    }
    let message_id = convert_id(given.message_id, "x-message-id", &mut headers);
    let correlation_id = convert_id(given.correlation_id, "x-correlation-id", &mut headers);
    let reply_to = given.reply_to.and_then(|to| to.strip_prefix(QUEUES_PREFIX).map_or(Some(to.into()), unquote));
    let expiration = header.ttl.map(|millis| millis.to_string());
    let own_type = || short(annotations.get("x-basic-type")?.as_text());
    // A `user-id` that was left out here would reach consumers of AMQP 1.0 unchecked.
    if given.user_id.is_some_and(|user| user.len() > limits::NAME_BYTES) {
        return Err(RefusalKind::AccessRefused.because("the user-id is longer than any user's name"));
    }
    let properties = Properties {
        content_type: short(given.content_type.map(Into::into)),
        content_encoding: short(given.content_encoding.map(Into::into)),
        headers: Some(headers.as_table()).filter(|table| !table.is_empty()),
        delivery_mode: header.durable.then_some(2),
        priority: header.priority,
        correlation_id: short(correlation_id.as_deref()),
        reply_to: short(reply_to.as_deref()),
        expiration: short(expiration.as_deref()),
        message_id: short(message_id.as_deref()),
        timestamp: given.creation_time.and_then(|millis| u64::try_from(millis).ok()).map(|millis| millis / 1000),
        kind: if sections.body_kind == BodyKind::Data { own_type() } else { Some(ENCODED_TYPE) },
        // Some libraries send an empty binary in place of null.
        user_id: given.user_id.filter(|user| !user.is_empty()),
        app_id: short(given.group_id),
        cluster_id: None,
    };
    let bytes = properties.to_bytes();
    check_size(bytes.len()).map(|()| bytes)
}

fn check_size(bytes: usize) -> Result<(), Refusal> {
    if bytes > limits::PROPERTY_BYTES {
        let most = limits::PROPERTY_BYTES;
        return Err(RefusalKind::OverLimit.because(format!("the annotations and properties exceed {most} bytes")));
    }
    Ok(())
}

fn short(text: Option<&str>) -> Option<&[u8]> {
    text.map(str::as_bytes).filter(|bytes| bytes.len() <= limits::NAME_BYTES)
}

/// The id as a short string. One that has no such form is added to `headers` instead.
fn convert_id<'a>(id: amqp10::Value<'a>, header: &str, headers: &mut TableBuf) -> Option<Cow<'a, str>> {
    match id {
        amqp10::Value::String(text) if text.len() <= limits::NAME_BYTES => return Some(text.into()),
        amqp10::Value::Ulong(number) => return Some(number.to_string().into()),
        amqp10::Value::Uuid(bytes) => return Some(uuid_to_urn(bytes).into()),
        amqp10::Value::Null => {}
        amqp10::Value::Binary(bytes) => headers.push(header, Value::Bytes(bytes)),
        other => push_field(headers, header, other),
    }
    None
}
