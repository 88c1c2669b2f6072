//! Message annotations, which are the headers that begin with `x-` in AMQP 0-9-1.

use foldhash::HashSet;
use wire::amqp10::{self, Compound, Map, Sections, ValueBuf, put_array, put_map};
use wire::amqp091::Properties;
use wire::value::{Array, ArrayBuf, Table, TableBuf, Value};

use super::incoming::ANNOTATIONS_DESCRIPTOR;
use super::values::{ConvertedField, distinct_fields, push_field, seconds_to_millis, text_of};
use crate::limits;
use crate::message::mqtt::{CORRELATION_HEADER, ENVELOPE_HEADER, RESPONSE_TOPIC_HEADER};
use crate::message::{
    DEATHS_HEADER, DELIVERY_COUNT_HEADER, Encoding, FAILED_COUNT_HEADER, Message, RELEASE_COUNT_HEADER,
};

pub(super) const EXCHANGE: &str = "x-exchange";
pub(super) const ROUTING_KEY: &str = "x-routing-key";
pub(super) const STREAM_OFFSET: &str = "x-stream-offset";
const BASIC_TYPE: &str = "x-basic-type";
pub(super) const DEATHS: &str = "x-opt-deaths";
const RECEIVED_TIME: &str = "x-opt-rabbitmq-received-time";
const RECEIVED_TIME_HEADER: &str = "timestamp_in_ms";
const SENT_TIME: &str = "x-opt-rabbitmq-sent-time";

/// Adds the header that stands for an annotation, if there is one.
pub fn push_annotation(headers: &mut TableBuf, name: &str, value: amqp10::Value<'_>) {
    match (name, value) {
        ("x-cc", _) => push_field(headers, "CC", value),
        (RECEIVED_TIME, amqp10::Value::Timestamp(millis)) => headers.push(RECEIVED_TIME_HEADER, Value::I64(millis)),
        (DEATHS_HEADER, _) => {}
        _ if is_set_at_delivery(name) || name.starts_with("x-basic-") || !name.starts_with("x-") => {}
        _ => push_field(headers, name, value),
    }
}

/// Whether an annotation describes one delivery, so that a message which is published again must not bring it along.
pub fn is_set_at_delivery(name: &str) -> bool {
    matches!(name, EXCHANGE | ROUTING_KEY | DELIVERY_COUNT_HEADER | RELEASE_COUNT_HEADER | FAILED_COUNT_HEADER)
}

/// Whether a header has a meaning that an application's property must not get. Only the annotation `x-cc` adds routing
/// keys, and only the broker counts deliveries and deaths.
pub(in crate::message) fn is_reserved_header(name: &str) -> bool {
    matches!(name, "CC" | "BCC" | DEATHS_HEADER | ENVELOPE_HEADER) || is_set_at_delivery(name)
}

/// Whether the broker may have set this header after the message's arrival.
fn is_set_by_broker(name: &str) -> bool {
    let is_of_a_death = name.starts_with("x-first-death-") || name.starts_with("x-last-death-");
    is_of_a_death
        || matches!(name, DEATHS_HEADER | DELIVERY_COUNT_HEADER | RECEIVED_TIME_HEADER | SENT_TIME)
        || matches!(name, "x-delay" | "x-routed-by" | STREAM_OFFSET)
}

/// The annotations that a message of AMQP 1.0 has brought along, and the sections after them.
pub fn split_annotations(message: &Message) -> (Map<'_>, &[u8]) {
    match Sections::split(message.body()) {
        Ok(sections) => (sections.annotations().unwrap_or_default(), sections.bare_and_footer),
        Err(_) => (Map::default(), message.body()),
    }
}

/// Writes the two annotations that every delivery has.
pub fn put_address(map: &mut Compound<'_>, message: &Message) {
    let (exchange, routing_key) = message.address();
    map.entry(amqp10::Value::Symbol(EXCHANGE), text_of(exchange));
    map.entry(amqp10::Value::Symbol(ROUTING_KEY), text_of(routing_key));
}

/// Writes all other annotations of a delivery. `own` are those that a message of AMQP 1.0 has brought along.
pub fn put_others(map: &mut Compound<'_>, message: &Message, properties: &Properties<'_>, own: Map<'_>) {
    let is_converted = message.encoding() != Encoding::Amqp10;
    let mut written = HashSet::default();
    if let Some(kind) = properties.kind.filter(|kind| is_converted && *kind != super::ENCODED_TYPE) {
        written.insert(BASIC_TYPE);
        map.entry(amqp10::Value::Symbol(BASIC_TYPE), text_of(kind));
    }
    let headers = distinct_fields(properties.headers.unwrap_or_default());
    for (header, value) in headers.filter(|(name, _)| is_converted || is_set_by_broker(name)) {
        let name = match (header, value) {
            (DEATHS_HEADER, _) if message.has_died() => DEATHS,
            (ENVELOPE_HEADER, _) => continue,
            (RESPONSE_TOPIC_HEADER | CORRELATION_HEADER, _) if message.encoding() == Encoding::Mqtt => continue,
            ("CC", _) => "x-cc",
            (RECEIVED_TIME_HEADER, Value::I64(_)) => RECEIVED_TIME,
            (DEATHS, _) if message.has_died() => continue,
            (DELIVERY_COUNT_HEADER, _) => header,
            _ if header.starts_with("x-") && !is_set_at_delivery(header) => header,
            _ => continue,
        };
        if !written.insert(name) {
            continue;
        }
        map.push(&amqp10::Value::Symbol(name));
        match (name, value) {
            (DEATHS, _) if message.has_died() => put_deaths(map.element(), message),
            (RECEIVED_TIME | SENT_TIME, Value::I64(millis)) => map.push(&amqp10::Value::Timestamp(millis)),
            _ => map.push(&ConvertedField(value)),
        }
    }
    for (key, value) in own.iter() {
        if key.as_text().is_none_or(|name| !is_set_at_delivery(name) && !written.contains(name)) {
            map.entry(key, value);
        }
    }
}

fn put_deaths(out: &mut Vec<u8>, message: &Message) {
    let deaths = Vec::from_iter(message.deaths().map(describe_death));
    put_array(out, amqp10::Value::Map(Map::default()), deaths.iter().map(ValueBuf::as_value));
}

/// The history keeps only the time of the first death of each kind, so that is also given as the last.
fn describe_death(death: Table<'_>) -> ValueBuf {
    use amqp10::Value::*;
    let text = |name| death.get(name)?.as_string().map(text_of);
    let time = death.get("time").and_then(|time| match time {
        Value::Timestamp(seconds) => Some(Timestamp(seconds_to_millis(seconds))),
        _ => None,
    });
    let keys = if let Some(Value::Array(keys)) = death.get("routing-keys") { keys } else { Default::default() };
    let keys = ValueBuf::with(|out| put_array(out, String(""), keys.iter().filter_map(Value::as_string).map(text_of)));
    let ttl = death.get("original-expiration").and_then(|ttl| ttl.as_text()?.parse().ok());
    let fields = [
        ("queue", text("queue")),
        ("reason", death.get("reason").and_then(Value::as_text).map(Symbol)),
        ("count", death.get("count").and_then(Value::as_integer).map(|count| Ulong(count.unsigned_abs()))),
        ("first-time", time),
        ("last-time", time),
        ("exchange", text("exchange")),
        ("routing-keys", Some(keys.as_value())),
        ("ttl", ttl.map(Uint)),
    ];
    ValueBuf::fields(fields.into_iter().filter_map(|(name, value)| Some((name, value?))))
}

/// The reverse of [`describe_death`], for an annotation that has been converted to a header.
pub fn deaths_as_history(deaths: Array<'_>) -> ArrayBuf {
    let mut history = ArrayBuf::default();
    for death in deaths.iter() {
        let Value::Table(death) = death else { continue };
        let mut entry = TableBuf::default();
        for (name, value) in death.iter() {
            match (name, value.as_integer()) {
                (b"first-time", _) => entry.push("time", value),
                (b"last-time", _) => {}
                (b"ttl", Some(millis)) => entry.push("original-expiration", Value::text(&millis.to_string())),
                _ => entry.push(name, value),
            }
        }
        history.push(Value::Table(entry.as_table()));
    }
    history
}

/// The message with these annotations, which replace those of the same names. `encoded` is a map.
/// Returns `None` if the annotations would become too large.
pub fn with_annotations(message: &Message, encoded: &[u8]) -> Option<Message> {
    let Ok(amqp10::Value::Map(added)) = amqp10::Value::decode(encoded) else { return None };
    // A consumer may not add routing keys, which its user might have no permission for.
    let added = || added.named().filter(|(name, _)| *name != "x-cc");
    let names = HashSet::from_iter(added().map(|(name, _)| name.as_bytes()));
    let is_kept = |name: &[u8]| !names.contains(name) || !name.starts_with(b"x-") || name == DEATHS_HEADER.as_bytes();
    let mut headers: TableBuf = message.headers().iter().filter(|(name, _)| is_kept(name)).collect();
    for (name, value) in added() {
        push_annotation(&mut headers, name, value);
    }
    let (mut annotations, mut rest) = (Vec::new(), message.body());
    if message.encoding() == Encoding::Amqp10 {
        let own;
        (own, rest) = split_annotations(message);
        annotations.extend_from_slice(ANNOTATIONS_DESCRIPTOR);
        put_map(&mut annotations, |map| {
            let kept = own.iter().filter(|(key, _)| key.as_text().is_none_or(|name| !names.contains(name.as_bytes())));
            for (key, value) in kept.chain(added().map(|(name, value)| (amqp10::Value::Symbol(name), value))) {
                map.entry(key, value);
            }
        });
    }
    let properties = Properties { headers: Some(headers.as_table()), ..message.properties() };
    let fits = properties.to_bytes().len().max(annotations.len()) <= limits::PROPERTY_BYTES;
    fits.then(|| message.with_parts(message.address(), &properties, &[&annotations, rest]))
}
