//! From a PUBLISH or a will to a [`Message`].

use std::collections::BTreeMap;

use wire::amqp091;
use wire::codec::Writer;
use wire::mqtt::{Properties, Property, Qos};
use wire::value::{TableBuf, Value};

use super::{CORRELATION_HEADER, ENVELOPE_HEADER, Envelope, RESPONSE_TOPIC_HEADER, routing_key_of, start_of};
use crate::id::Millis;
use crate::limits;
use crate::message::amqp10::is_reserved_header;
use crate::message::{Encoding, Message, MessageBatch, PropertySummary};
use crate::refusal::{Refusal, RefusalKind};

const CLIENT_ID_HEADER: &str = "x-opt-mqtt-client-id";
/// A larger message gets an allocation of its own.
const BATCHED_PAYLOAD_BYTES: usize = 4096;

/// A message with a valid topic, as a client has published it.
#[derive(Clone, Copy, Debug, Default)]
pub struct PublishedMessage<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub qos: Qos,
    pub properties: Properties<'a>,
    /// What the broker knows of the message. Its topic, expiry and properties are filled in from the fields above.
    pub envelope: Envelope<'a>,
    /// Present if the message is to name its publisher.
    pub client_id: Option<&'a str>,
}

impl<'a> PublishedMessage<'a> {
    pub fn plain(topic: &'a str, payload: &'a [u8]) -> Self {
        Self { topic, payload, ..Self::default() }
    }

    /// Whether the routing key would be cut short, or would not tell a dot from a slash, or would let `#` match `$SYS`.
    #[inline]
    fn needs_own_topic(&self) -> bool {
        let has_dot = self.topic.bytes().fold(false, |found, byte| found | (byte == b'.'));
        has_dot || self.topic.len() > limits::NAME_BYTES || self.topic.starts_with('$')
    }

    #[inline]
    fn delivery_mode(&self) -> u8 {
        if self.qos == Qos::AtMostOnce { 1 } else { 2 }
    }

    /// Whether the message is small, and has nothing but a routing key, a delivery mode and a payload.
    #[inline]
    pub fn fits_batch(&self) -> bool {
        let Envelope { retain, exactly_once, sender, .. } = &self.envelope;
        let has_more = *retain | exactly_once.is_some() | sender.is_some() | self.client_id.is_some();
        !has_more && self.properties.is_empty() && self.payload.len() < BATCHED_PAYLOAD_BYTES && !self.needs_own_topic()
    }

    /// The message must [fit a batch](PublishedMessage::fits_batch).
    #[inline]
    pub fn add_to<T>(&self, batch: &mut MessageBatch<T>, exchange: &[u8], note: T) {
        let properties = [0x10, 0, self.delivery_mode()];
        let summary = PropertySummary::of(&properties).expect("a delivery mode is valid").in_encoding(Encoding::Mqtt);
        let put_address = |out: &mut Vec<u8>| {
            out.short(exchange);
            out.push(self.topic.len() as u8);
            out.extend(self.topic.bytes().map(|byte| if byte == b'/' { b'.' } else { byte }));
        };
        batch.push_with_address(put_address, &properties, summary, self.payload, note);
    }

    /// `now` is the time of the wall clock.
    pub fn to_message(&self, exchange: &[u8], now: Millis) -> Result<Message, Refusal> {
        check_size(self.properties.bytes().len())?;
        let mut properties = amqp091::Properties { delivery_mode: Some(self.delivery_mode()), ..Default::default() };
        let (mut headers, mut forwarded) = (BTreeMap::new(), Vec::new());
        let (mut lifetime_millis, mut response_key) = (None, None);
        for property in self.properties.iter() {
            match property {
                Property::TopicAlias(_) | Property::WillDelayInterval(_) => continue,
                Property::MessageExpiryInterval(seconds) => {
                    lifetime_millis = Some((u64::from(seconds) * 1000).min(limits::EXPIRY_MILLIS));
                    continue;
                }
                Property::ContentType(text) => {
                    properties.content_type = short(text.as_bytes()).filter(|it| it.is_ascii())
                }
                Property::ResponseTopic(topic) => response_key = Some(routing_key_of(topic)),
                Property::CorrelationData(data) => match short(data) {
                    Some(id) => properties.correlation_id = Some(id),
                    None => _ = headers.insert(CORRELATION_HEADER, Value::String(data)),
                },
                Property::User(name, value) if name.len() <= limits::NAME_BYTES && !is_reserved_header(name) => {
                    headers.entry(name).or_insert(Value::text(value));
                }
                _ => {}
            }
            property.put(&mut forwarded);
        }
        let envelope = Envelope {
            topic: self.needs_own_topic().then_some(self.topic),
            expires_at: lifetime_millis.map(|millis| now + millis),
            properties: Properties::new(&forwarded),
            ..self.envelope
        };
        let envelope = (envelope != Envelope::default()).then(|| envelope.encode());
        let own_headers = [
            (RESPONSE_TOPIC_HEADER, response_key.as_deref().map(Value::text)),
            (CLIENT_ID_HEADER, self.client_id.map(Value::text)),
            (ENVELOPE_HEADER, envelope.as_deref().map(Value::Bytes)),
        ];
        headers.extend(own_headers.into_iter().filter_map(|(name, value)| Some((name, value?))));
        let (headers, expiration) = (TableBuf::from_iter(headers), lifetime_millis.map(|millis| millis.to_string()));
        let properties = amqp091::Properties {
            headers: Some(headers.as_table()).filter(|table| !table.is_empty()),
            expiration: expiration.as_deref().map(str::as_bytes),
            timestamp: lifetime_millis.map(|_| now / 1000),
            ..properties
        }
        .to_bytes();
        check_size(properties.len())?;
        let key = routing_key_of(self.topic);
        Ok(Message::new(exchange, start_of(&key).as_bytes(), &properties, self.payload)?.in_encoding(Encoding::Mqtt))
    }
}

/// The same message, as if it had been published at this time of the wall clock.
pub fn with_expiry_from(message: Message, now: Millis) -> Message {
    let Some((envelope, lifetime_millis)) = Envelope::of(&message).zip(message.expiration()) else { return message };
    let envelope = Envelope { expires_at: Some(now + lifetime_millis), ..envelope }.encode();
    let headers = message.headers().with_replaced(ENVELOPE_HEADER, Value::Bytes(&envelope));
    let (headers, timestamp) = (Some(headers.as_table()), Some(now / 1000));
    message.rewritten(message.address(), &amqp091::Properties { headers, timestamp, ..message.properties() })
}

fn short(bytes: &[u8]) -> Option<&[u8]> {
    (bytes.len() <= limits::NAME_BYTES && str::from_utf8(bytes).is_ok() && !bytes.contains(&0)).then_some(bytes)
}

fn check_size(bytes: usize) -> Result<(), Refusal> {
    if bytes > limits::PROPERTY_BYTES {
        let most = limits::PROPERTY_BYTES;
        let reason = format!("the topic and the properties, also as headers of AMQP, exceed {most} bytes");
        return Err(RefusalKind::OverLimit.because(reason));
    }
    Ok(())
}
