//! The properties that a client of MQTT 5.0 gets with a message of any protocol.

use wire::mqtt::{MAX_STRING_SIZE, Property, topic};
use wire::value::Value;

use super::{CORRELATION_HEADER, Envelope, RESPONSE_TOPIC_HEADER};
use crate::id::Millis;
use crate::message::amqp10::{ENCODED_TYPE, unquote};
use crate::message::{Encoding, Message};

/// The content type of a payload that is encoded sections of AMQP 1.0.
const ENCODED_CONTENT_TYPE: &str = "message/vnd.rabbitmq.amqp";

/// `exchange` is that of MQTT, and `now` is the time of the wall clock.
#[inline]
pub fn put_properties(out: &mut Vec<u8>, message: &Message, envelope: &Envelope<'_>, exchange: &str, now: Millis) {
    if message.encoding() != Encoding::Mqtt {
        return put_converted(out, message, exchange);
    }
    // Dead-lettering takes a message's expiration away, and leaves its envelope as it is.
    if let Some(expires_at) = envelope.expires_at.filter(|_| message.expires()) {
        Property::MessageExpiryInterval(expires_at.saturating_sub(now).div_ceil(1000) as u32).put(out);
    }
    out.extend_from_slice(envelope.properties.bytes());
}

#[inline(never)]
fn put_converted(out: &mut Vec<u8>, message: &Message, exchange: &str) {
    let (given, is_amqp10) = (message.properties(), message.encoding() == Encoding::Amqp10);
    let headers = given.headers.unwrap_or_default();
    let is_encoded = is_amqp10 && given.kind == Some(ENCODED_TYPE);
    if let Some(kind) = if is_encoded { Some(ENCODED_CONTENT_TYPE) } else { given.content_type.and_then(string) } {
        Property::ContentType(kind).put(out);
    }
    let response_key = if is_amqp10 {
        let address = given.reply_to.and_then(string);
        address.and_then(|it| unquote(it.strip_prefix("/exchanges/")?.strip_prefix(exchange)?.strip_prefix('/')?))
    } else {
        headers.get(RESPONSE_TOPIC_HEADER).and_then(Value::as_text).map(Into::into)
    };
    if let Some(key) = response_key.filter(|key| string(key.as_bytes()).is_some() && topic::check_name(key).is_ok()) {
        Property::ResponseTopic(&key.replace('.', "/")).put(out);
    }
    let correlation = given.correlation_id.or_else(|| match headers.get(CORRELATION_HEADER)? {
        Value::String(data) | Value::Bytes(data) => Some(data),
        _ => None,
    });
    if let Some(data) = correlation.filter(|data| data.len() <= MAX_STRING_SIZE) {
        Property::CorrelationData(data).put(out);
    }
    for (name, value) in headers.iter() {
        // Of the headers that begin with `x-`, RabbitMQ passes on only the annotations of AMQP 1.0.
        let is_passed_on = |name: &&str| !name.starts_with("x-") || is_amqp10 && *name != CORRELATION_HEADER;
        if let Some((name, text)) = string(name).filter(is_passed_on).zip(text_of(value)) {
            Property::User(name, &text).put(out);
        }
    }
}

/// The bytes as a string of MQTT, if they can be one.
fn string(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_STRING_SIZE && !text.contains('\0'))
}

fn text_of(value: Value<'_>) -> Option<String> {
    match value {
        Value::String(bytes) => string(bytes).map(Into::into),
        Value::Bool(flag) => Some(flag.to_string()),
        Value::Void => Some(String::new()),
        Value::F32(number) => Some(float_text(number.into())),
        Value::F64(number) => Some(float_text(number)),
        Value::Timestamp(seconds) => Some(seconds.to_string()),
        _ => value.as_integer().map(|number| number.to_string()),
    }
}

/// RabbitMQ writes 20 decimals, and an exponent with a sign and at least two digits.
fn float_text(number: f64) -> String {
    let text = format!("{number:.20e}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i16>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}
