//! From a [`Message`] of either encoding to what a consumer of the other or the same protocol gets.

use bytes::Bytes;
use wire::amqp10::{
    self, BodyKind, Encode, Header, Map, MessageProperties, Sections, Symbol, put_binary_head, put_descriptor, put_map,
    section,
};
use wire::amqp091::Properties;
use wire::mqtt::Property;
use wire::value::Value;

use super::annotations::{put_address, put_others, split_annotations};
use super::incoming::ANNOTATIONS_DESCRIPTOR;
use super::values::{ConvertedField, distinct_fields, seconds_to_millis, text_of, urn_to_uuid};
use super::{ENCODED_TYPE, QUEUES_PREFIX, quote};
use crate::message::mqtt::{Envelope, routing_key_of};
use crate::message::{Encoding, Message};

const FIRST_DEATH_EXCHANGE_HEADER: &str = "x-first-death-exchange";
/// The size of the map of `x-exchange` and `x-routing-key` if both are empty.
const BARE_ADDRESS_MAP_BYTES: usize = 32;

/// The body for a consumer of AMQP 0-9-1: the data sections joined, or any other sections as they are encoded.
#[inline(never)]
pub fn payload_of(message: &Message) -> Bytes {
    let stored = message.shared_body();
    let Ok(sections) = Sections::split(&stored) else { return stored };
    if sections.body_kind != BodyKind::Data {
        return stored.slice_ref(sections.body);
    }
    match (sections.data().next(), sections.data().nth(1)) {
        (Some(only), None) => stored.slice_ref(only),
        _ => sections
            .data()
            .fold(Vec::new(), |mut joined, data| {
                joined.extend_from_slice(data);
                joined
            })
            .into(),
    }
}

/// Writes the start of the message for a consumer of AMQP 1.0. The rest is the message's body from the returned offset
/// on, which is not copied here.
#[inline(always)]
pub fn put_sections_before_body(out: &mut Vec<u8>, message: &Message, redelivered: bool) -> usize {
    let durable = match message.property_bytes() {
        [0, 0] => Some(0x42),
        [0x10, 0, 2] => Some(0x41),
        _ => None,
    };
    if !redelivered
        && let Some(durable) = durable
        && message.encoding() == Encoding::Amqp10
        && !message.body().starts_with(ANNOTATIONS_DESCRIPTOR)
        && let (exchange, routing_key) = message.address()
        && let Ok(map_bytes) = u8::try_from(BARE_ADDRESS_MAP_BYTES + exchange.len() + routing_key.len())
        && exchange.is_ascii()
        && routing_key.is_ascii()
    {
        // A header with `durable` and `first-acquirer`, and annotations of the two names. This is what
        // `put_any_sections` would write, at a fraction of the cost.
        let at = out.len();
        put_name(out, b"\0\x53\x70\xc0\x05\x04d\x40\x40\x41\0\x53\x72\xc1s\x04\xa3\x0ax-exchange\xa1n", exchange);
        put_name(out, b"\xa3\x0dx-routing-key\xa1n", routing_key);
        (out[at + 6], out[at + 14]) = (durable, map_bytes);
        return 0;
    }
    put_any_sections(out, message, redelivered)
}

/// The last byte of `before` is replaced by the name's length.
#[inline(always)]
fn put_name<const BYTES: usize>(out: &mut Vec<u8>, before: &[u8; BYTES], name: &[u8]) {
    let at = out.len();
    out.extend_from_slice(before);
    out[at + BYTES - 1] = name.len() as u8;
    if !name.is_empty() {
        out.extend_from_slice(name);
    }
}

#[inline(never)]
fn put_any_sections(out: &mut Vec<u8>, message: &Message, redelivered: bool) -> usize {
    let properties = message.properties();
    let header = Header {
        durable: message.is_persistent(),
        priority: properties.priority,
        ttl: message.expiration().map(|millis| millis.try_into().unwrap_or(u32::MAX)),
        first_acquirer: !redelivered && !message.has_died(),
        delivery_count: Some(message.failed_deliveries(redelivered)).filter(|count| *count > 0),
    };
    header.encode(out);
    let is_converted = message.encoding() != Encoding::Amqp10;
    let has_own = !is_converted && message.body().starts_with(ANNOTATIONS_DESCRIPTOR);
    let (own, rest) = if has_own { split_annotations(message) } else { (Map::default(), message.body()) };
    put_descriptor(out, section::MESSAGE_ANNOTATIONS);
    put_map(out, |map| {
        put_address(map, message);
        put_others(map, message, &properties, own);
    });
    if is_converted {
        put_properties(out, message, &properties);
        put_application_properties(out, &properties);
        let is_only_body = |sections: Sections<'_>| !rest.is_empty() && sections.body.len() == rest.len();
        if properties.kind != Some(ENCODED_TYPE) || !Sections::split(rest).is_ok_and(is_only_body) {
            put_descriptor(out, section::DATA);
            put_binary_head(out, rest.len());
        }
    }
    message.body().len() - rest.len()
}

/// The exchange to which a message was published, even if the message has since been dead-lettered to another.
fn first_exchange_of(message: &Message) -> &[u8] {
    let recorded = message.headers().get(FIRST_DEATH_EXCHANGE_HEADER).filter(|_| message.has_died());
    recorded.and_then(Value::as_string).unwrap_or(message.address().0)
}

fn put_properties<'a>(out: &mut Vec<u8>, message: &'a Message, given: &Properties<'a>) {
    let text = |bytes: Option<&'a [u8]>| str::from_utf8(bytes?).ok();
    let id = |bytes| urn_to_uuid(bytes).map_or(text_of(bytes), amqp10::Value::Uuid);
    let mut reply_to = given.reply_to.map(|queue| format!("{QUEUES_PREFIX}{}", quote(queue)));
    let mut correlation_id = given.correlation_id.map(id).unwrap_or_default();
    for property in Envelope::of(message).unwrap_or_default().properties.iter() {
        match property {
            Property::ResponseTopic(topic) => {
                let (exchange, key) = (first_exchange_of(message), routing_key_of(topic));
                reply_to = Some(format!("/exchanges/{}/{}", quote(exchange), quote(key.as_bytes())));
            }
            Property::CorrelationData(data) => {
                correlation_id = urn_to_uuid(data).map_or(amqp10::Value::Binary(data), amqp10::Value::Uuid);
            }
            _ => {}
        }
    }
    let properties = MessageProperties {
        message_id: given.message_id.map(id).unwrap_or_default(),
        user_id: given.user_id,
        reply_to: reply_to.as_deref(),
        correlation_id,
        content_type: text(given.content_type).map(Symbol),
        content_encoding: text(given.content_encoding).map(Symbol),
        creation_time: given.timestamp.map(seconds_to_millis),
        group_id: text(given.app_id),
        ..MessageProperties::default()
    };
    if properties != MessageProperties::default() {
        properties.encode(out);
    }
}

/// Application properties may only have simple values.
fn put_application_properties(out: &mut Vec<u8>, given: &Properties<'_>) {
    let mut fields = distinct_fields(given.headers.unwrap_or_default())
        .filter(|(name, value)| !name.starts_with("x-") && !matches!(value, Value::Array(_) | Value::Table(_)))
        .peekable();
    if fields.peek().is_some() {
        put_descriptor(out, section::APPLICATION_PROPERTIES);
        put_map(out, |map| {
            for (name, value) in fields {
                map.push(&name);
                map.push(&ConvertedField(value));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_way_writes_the_same_sections() {
        for properties in [&[0, 0][..], &[0x10, 0, 2]] {
            for (exchange, key) in [("", "q"), ("events", ""), ("e", &"k".repeat(222)), ("e", &"k".repeat(223))] {
                let message = Message::new(exchange.as_bytes(), key.as_bytes(), properties, b"\0\x53\x75\xa0\0");
                let message = message.unwrap().in_encoding(Encoding::Amqp10);
                let (mut short, mut general) = (Vec::new(), Vec::new());
                let offset = put_sections_before_body(&mut short, &message, false);
                assert_eq!((offset, short), (put_any_sections(&mut general, &message, false), general));
            }
        }
    }
}
