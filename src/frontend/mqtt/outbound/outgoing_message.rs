//! Turns a message into a PUBLISH.

use smallvec::SmallVec;
use wire::mqtt::{Properties, Property, PublishHead, Qos, Version};

use crate::frontend::mqtt::packet_output::PacketOutput;
use crate::frontend::mqtt::subscriptions::DeliveryTerms;
use crate::id::Millis;
use crate::message::Message;
use crate::message::mqtt::{Envelope, put_properties};

/// What a PUBLISH says beside its message.
#[derive(Clone, Debug)]
pub struct OutgoingFlags {
    pub qos: Qos,
    pub retain: bool,
    pub dup: bool,
    pub packet_id: u16,
    identifiers: SmallVec<[u32; 4]>,
}

impl OutgoingFlags {
    #[inline(always)]
    pub fn new(message: &Message, envelope: &Envelope<'_>, terms: DeliveryTerms, is_redelivered: bool) -> Self {
        let qos = envelope.qos_of(message).min(terms.qos);
        Self {
            qos,
            retain: envelope.retain && terms.retain_as_published,
            dup: is_redelivered && qos != Qos::AtMostOnce,
            packet_id: 0,
            identifiers: terms.identifiers,
        }
    }
}

/// Returns `false` if the packet is larger than the client takes. `now` is the time of the wall clock.
#[inline(always)]
pub fn write_publish(
    (message, envelope, topic): (&Message, &Envelope<'_>, &str),
    flags: &OutgoingFlags,
    output: &mut PacketOutput,
    now: Millis,
) -> bool {
    let mut properties = Vec::new();
    if output.version == Version::V5 {
        put_properties(&mut properties, message, envelope, &output.settings.exchange, now);
        for identifier in &flags.identifiers {
            Property::SubscriptionIdentifier(*identifier).put(&mut properties);
        }
    }
    let (&OutgoingFlags { qos, retain, dup, packet_id, .. }, topic) = (flags, output.give_topic(topic));
    let head = PublishHead { topic: &topic, qos, retain, dup, packet_id, properties: Properties::new(&properties) };
    output.publish(&head, message)
}
