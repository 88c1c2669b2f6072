//! The header in which a message from MQTT keeps what AMQP has no place for. No consumer gets this header.

use wire::codec::{Reader, Writer};
use wire::mqtt::{Properties, Qos};
use wire::value::Value;

use super::{routing_key_of, start_of};
use crate::id::Millis;
use crate::limits;
use crate::message::contents::{HAS_ENVELOPE, HAS_OWN_TOPIC, MAY_BE_REPEATED};
use crate::message::{Encoding, Message};

pub(crate) const ENVELOPE_HEADER: &str = "x-mqtt-envelope";

// The bits of an envelope's first byte. The last four each announce a field, in this order.
const RETAIN: u8 = 1;
const REPEATABLE: u8 = 1 << 1;
const TOPIC: u8 = 1 << 2;
const EXACTLY_ONCE: u8 = 1 << 3;
const SENDER: u8 = 1 << 4;
const EXPIRY: u8 = 1 << 5;

/// Tells a QoS 2 message from all others. It is the same when the client sends the message again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExactlyOnceId {
    /// The id of the publisher's session.
    pub publisher: u64,
    /// Rises with each new message of that session.
    pub sequence: u64,
}

impl ExactlyOnceId {
    pub fn encode(self, out: &mut Vec<u8>) {
        out.u64(self.publisher);
        out.u64(self.sequence);
    }

    pub fn decode(bytes: &mut Reader<'_>) -> Option<Self> {
        Some(Self { publisher: bytes.u64().ok()?, sequence: bytes.u64().ok()? })
    }
}

/// Room for a topic that is made from a routing key.
pub struct TopicBuffer([u8; limits::NAME_BYTES]);

impl Default for TopicBuffer {
    fn default() -> Self {
        Self([0; limits::NAME_BYTES])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope<'a> {
    pub retain: bool,
    /// Present if the routing key does not tell the topic, or does not tell how to match it.
    pub topic: Option<&'a str>,
    /// Present at QoS 2.
    pub exactly_once: Option<ExactlyOnceId>,
    /// Whether the publisher's session outlives its connection, so that a queue may be offered the message again.
    pub may_be_repeated: bool,
    /// The id of the publisher's session, if that has a subscription with No Local.
    pub sender: Option<u64>,
    /// A time of the wall clock.
    pub expires_at: Option<Millis>,
    /// The properties that subscribers get unchanged.
    pub properties: Properties<'a>,
}

impl<'a> Envelope<'a> {
    /// `None` if the message needs none, or has come by another protocol.
    #[inline]
    pub fn of(message: &'a Message) -> Option<Self> {
        if message.flags & HAS_ENVELOPE == 0 { None } else { Self::read(message) }
    }

    #[inline(never)]
    fn read(message: &'a Message) -> Option<Self> {
        let (Encoding::Mqtt, Value::Bytes(bytes)) = (message.encoding(), message.headers().get(ENVELOPE_HEADER)?)
        else {
            return None;
        };
        let mut envelope = Self::decode(&mut Reader::new(bytes))?;
        // Dead-lettering or an operator may have given the message another routing key.
        envelope.topic.take_if(|topic| start_of(&routing_key_of(topic)).as_bytes() != message.address().1);
        Some(envelope)
    }

    /// See [`Envelope::topic`].
    pub fn own_topic_of(message: &'a Message) -> Option<&'a str> {
        if message.flags & HAS_OWN_TOPIC == 0 { None } else { Self::read(message)?.topic }
    }

    /// The id of a message that its publisher may send again.
    #[inline]
    pub fn repeatable_id_of(message: &'a Message) -> Option<ExactlyOnceId> {
        if message.flags & MAY_BE_REPEATED == 0 { None } else { Self::read(message)?.exactly_once }
    }

    /// The QoS with which the message was published.
    #[inline(always)]
    pub fn qos_of(&self, message: &Message) -> Qos {
        match () {
            () if self.exactly_once.is_some() => Qos::ExactlyOnce,
            () if message.is_persistent() => Qos::AtLeastOnce,
            () => Qos::AtMostOnce,
        }
    }

    /// The topic under which MQTT clients get the message. `None` if the routing key is nothing that a topic could be.
    #[inline]
    pub fn topic_in<'b>(&self, message: &Message, buffer: &'b mut TopicBuffer) -> Option<&'b str>
    where
        'a: 'b,
    {
        if self.topic.is_some() {
            return self.topic;
        }
        let key = message.address().1;
        let topic = &mut buffer.0[..key.len()];
        let mut has_null = false;
        for (converted, byte) in topic.iter_mut().zip(key) {
            *converted = if *byte == b'.' { b'/' } else { *byte };
            has_null |= *byte == 0;
        }
        str::from_utf8(topic).ok().filter(|topic| !has_null && !topic.is_empty())
    }

    /// Like [`Envelope::topic_in`], but empty in place of `None`.
    pub fn topic_of(&self, message: &Message) -> String {
        self.topic_in(message, &mut TopicBuffer::default()).unwrap_or_default().into()
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let bits = [
            (RETAIN, self.retain),
            (REPEATABLE, self.may_be_repeated),
            (TOPIC, self.topic.is_some()),
            (EXACTLY_ONCE, self.exactly_once.is_some()),
            (SENDER, self.sender.is_some()),
            (EXPIRY, self.expires_at.is_some()),
        ];
        let mut out = vec![bits.into_iter().map(|(bit, is_set)| bit * u8::from(is_set)).sum()];
        if let Some(topic) = self.topic {
            out.long(topic.as_bytes());
        }
        if let Some(id) = self.exactly_once {
            id.encode(&mut out);
        }
        for number in [self.sender, self.expires_at].into_iter().flatten() {
            out.u64(number);
        }
        out.extend_from_slice(self.properties.bytes());
        out
    }

    fn decode(bytes: &mut Reader<'a>) -> Option<Self> {
        let bits = bytes.u8().ok()?;
        let has = |bit| bits & bit != 0;
        Some(Self {
            retain: has(RETAIN),
            may_be_repeated: has(REPEATABLE),
            topic: if has(TOPIC) { Some(str::from_utf8(bytes.long().ok()?).ok()?) } else { None },
            exactly_once: if has(EXACTLY_ONCE) { Some(ExactlyOnceId::decode(bytes)?) } else { None },
            sender: has(SENDER).then(|| bytes.u64()).transpose().ok()?,
            expires_at: has(EXPIRY).then(|| bytes.u64()).transpose().ok()?,
            properties: Properties::new(bytes.rest()),
        })
    }
}

/// The flags of a message that has these bytes in [`ENVELOPE_HEADER`].
pub(in crate::message) fn envelope_flags(envelope: &[u8]) -> u16 {
    let has = |bit| u16::from(envelope.first().is_some_and(|bits| bits & bit != 0));
    HAS_ENVELOPE | (has(TOPIC) * HAS_OWN_TOPIC) | (has(REPEATABLE) * MAY_BE_REPEATED)
}
