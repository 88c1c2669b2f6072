//! The sections of a workload's messages before the body. They are the workload's AMQP 0-9-1 properties, converted as
//! RabbitMQ converts them.

use wire::amqp10::{Encode, Header, MessageProperties, Symbol, Value, put_descriptor, put_map, section};
use wire::amqp091::Properties;

use super::address;
use crate::amqp091::encode_properties;
use crate::{Error, Flag, Workload};

pub struct MessageHead {
    /// In the encoding of AMQP 0-9-1.
    properties: Vec<u8>,
    ttl_ms: Option<u32>,
}

impl MessageHead {
    /// Refuses the flags that have no meaning in AMQP 1.0.
    pub fn new(workload: &Workload) -> Result<Self, Error> {
        let properties = encode_properties(workload)?;
        let Properties { cluster_id, expiration, .. } = Properties::decode(&properties)?;
        let ttl_ms = expiration.map(|digits| text(digits).parse()).transpose();
        let problem = if workload.producer_tx_size > 0 || workload.consumer_tx_size > 0 {
            "--ptxsize and --ctxsize need amqp://, because RabbitMQ has no transactions in AMQP 1.0"
        } else if workload.flags.contains(&Flag::Mandatory) && workload.confirm.is_none() {
            "in AMQP 1.0, -f mandatory needs --confirm, because only an outcome says that a message was not routed"
        } else if cluster_id.is_some() {
            "AMQP 1.0 has no message property clusterId"
        } else if let Ok(ttl_ms) = ttl_ms {
            return Ok(Self { properties, ttl_ms });
        } else {
            "in AMQP 1.0, the message property expiration must be from 0 to 4294967295"
        };
        Err(Error::Usage(problem))
    }

    /// Leaves out the sections that would be empty. `reply_address` takes the place of the property `replyTo`.
    pub fn encode(&self, to: Option<&str>, reply_address: Option<&str>) -> Vec<u8> {
        let given = Properties::decode(&self.properties).expect("they were decoded before");
        let mut out = Vec::new();
        let durable = given.delivery_mode == Some(2);
        let header = Header { durable, priority: given.priority, ttl: self.ttl_ms, ..Header::default() };
        if header != Header::default() {
            header.encode(&mut out);
        }

        let headers = given.headers.into_iter().flat_map(|table| table.iter());
        let (annotations, application_properties): (Vec<_>, Vec<_>) =
            headers.map(|(key, value)| (text(key), convert(value))).partition(|(key, _)| key.starts_with("x-"));
        let kind = given.kind.map(|kind| ("x-basic-type", Value::String(text(kind))));
        let annotations = annotations.into_iter().chain(kind).map(|(key, value)| (Value::Symbol(key), value));
        put_map_section(&mut out, section::MESSAGE_ANNOTATIONS, annotations.collect());

        let reply_queue = given.reply_to.map(|queue| address::of_queue(text(queue)));
        let properties = MessageProperties {
            message_id: given.message_id.map(text).map_or(Value::Null, Value::String),
            user_id: given.user_id,
            to,
            reply_to: reply_address.or(reply_queue.as_deref()),
            correlation_id: given.correlation_id.map(text).map_or(Value::Null, Value::String),
            content_type: given.content_type.map(text).map(Symbol),
            content_encoding: given.content_encoding.map(text).map(Symbol),
            creation_time: given.timestamp.map(|seconds| seconds.cast_signed() * 1000),
            group_id: given.app_id.map(text),
            ..MessageProperties::default()
        };
        if properties != MessageProperties::default() {
            properties.encode(&mut out);
        }

        let entries = application_properties.into_iter().map(|(key, value)| (Value::String(key), value));
        put_map_section(&mut out, section::APPLICATION_PROPERTIES, entries.collect());
        out
    }
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("the properties come from flags, which are UTF-8")
}

/// A header from the flags is an integer, a boolean or text.
fn convert(value: wire::value::Value<'_>) -> Value<'_> {
    match value {
        wire::value::Value::I64(number) => Value::Long(number),
        wire::value::Value::Bool(flag) => Value::Bool(flag),
        other => other.as_text().map_or(Value::Null, Value::String),
    }
}

fn put_map_section(out: &mut Vec<u8>, descriptor: u8, entries: Vec<(Value<'_>, Value<'_>)>) {
    if !entries.is_empty() {
        put_descriptor(out, descriptor);
        put_map(out, |map| entries.into_iter().for_each(|(key, value)| map.entry(key, value)));
    }
}

#[cfg(test)]
mod tests {
    use wire::amqp10::Sections;

    use super::*;

    fn encoded(flags: &str) -> Vec<u8> {
        MessageHead::new(&Workload::from_flags(flags).unwrap()).unwrap().encode(None, None)
    }

    #[test]
    fn a_plain_message_has_only_its_body() {
        assert_eq!(encoded(""), [0u8; 0]);
    }

    #[test]
    fn each_property_goes_to_its_section() {
        let bytes = encoded(
            "-f persistent -mp priority=5,expiration=900,type=order,x-zone=eu,replyTo=a/b,appId=shop,messageId=m,\
             timestamp=1970-01-01T00:01:00Z,tenant=7",
        );
        let sections = Sections::split(&bytes).unwrap();
        assert_eq!(sections.header, Header { durable: true, priority: Some(5), ttl: Some(900), ..Header::default() });
        let annotations: Vec<_> = sections.annotations().unwrap().named().collect();
        assert_eq!(annotations, [("x-zone", Value::String("eu")), ("x-basic-type", Value::String("order"))]);
        let expected = MessageProperties {
            message_id: Value::String("m"),
            reply_to: Some("/queues/a%2Fb"),
            creation_time: Some(60_000),
            group_id: Some("shop"),
            ..MessageProperties::default()
        };
        assert_eq!(sections.properties().unwrap(), expected);
        assert_eq!(sections.application_properties().unwrap().get("tenant"), Some(Value::Long(7)));
    }
}
