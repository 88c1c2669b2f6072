//! Writes the packets for a client, within the limits that its CONNECT has set.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use wire::mqtt::{
    Ack, AckKind, ConnAck, MAX_PACKET_SIZE, MAX_STRING_SIZE, Packet, PacketKind, Properties, Property, PublishHead,
    Reason, ReasonCode, Version,
};

use super::{MqttSettings, sparkplug};
use crate::client::Congestion;
use crate::collections::LazyBox;
use crate::frontend::SocketOutput;
use crate::frontend::output::UNCOPIED_BODY_BYTES;
use crate::limits;
use crate::message::{Encoding, Message};

/// The most that a topic alias adds to a packet, with the two lengths that it may make longer.
const ALIAS_BYTES: usize = 5;
/// A longer topic gets no alias, so that the aliases take little memory.
const ALIASED_TOPIC_BYTES: usize = 1024;

#[derive(Debug)]
pub struct PacketOutput {
    pub socket: SocketOutput,
    pub version: Version,
    pub settings: Arc<MqttSettings>,
    largest_packet_bytes: u32,
    most_aliases: u16,
    aliases: LazyBox<HashMap<Box<str>, u16>>,
    /// The packets other than PUBLISH that have been written since the output was last not congested.
    unread_reply_bytes: u32,
}

impl PacketOutput {
    /// A client whose version is not known is refused as in MQTT 3.1.1.
    pub fn new(settings: Arc<MqttSettings>) -> Self {
        Self {
            socket: SocketOutput::default(),
            version: Version::V311,
            settings,
            largest_packet_bytes: MAX_PACKET_SIZE as u32,
            most_aliases: 0,
            aliases: LazyBox::default(),
            unread_reply_bytes: 0,
        }
    }

    /// Follows the properties of a CONNECT.
    pub fn follow_limits(&mut self, of_client: Properties<'_>) {
        for property in of_client.iter() {
            match property {
                Property::MaximumPacketSize(bytes) => self.largest_packet_bytes = self.largest_packet_bytes.min(bytes),
                Property::TopicAliasMaximum(count) => self.most_aliases = count.min(self.settings.topic_alias_maximum),
                _ => {}
            }
        }
    }

    /// A topic or filter of the broker as the client knows it.
    #[inline]
    pub fn give_topic<'a>(&self, topic: &'a str) -> Cow<'a, str> {
        if self.settings.translates_sparkplug { sparkplug::for_client(topic) } else { topic.into() }
    }

    #[inline]
    pub fn is_congested(&self) -> bool {
        self.socket.congestion() == Congestion::Congested
    }

    /// Whether the client must read before more of its packets are parsed. Deliveries have bounds of their own.
    #[inline]
    pub fn has_too_many_unread_replies(&self) -> bool {
        self.unread_reply_bytes as usize > limits::UNSENT_REPLY_BYTES && self.is_congested()
    }

    pub fn send(&mut self, packet: Packet<'_>) {
        self.reply(|version, out| packet.encode(version, out));
    }

    #[inline]
    pub fn ack(&mut self, kind: AckKind, packet_id: u16, code: ReasonCode) {
        self.reply(|version, out| Ack::new(kind, packet_id, code).encode(version, out));
    }

    /// A packet that is larger than the client takes is left out, as the specification asks.
    #[inline(always)]
    fn reply(&mut self, encode: impl FnOnce(Version, &mut Vec<u8>)) {
        let earlier = if self.is_congested() { self.unread_reply_bytes } else { 0 };
        let out = self.socket.buffer();
        let start = out.len();
        encode(self.version, out);
        if out.len() - start > self.largest_packet_bytes as usize {
            out.truncate(start);
        }
        self.unread_reply_bytes = earlier.saturating_add((out.len() - start) as u32);
    }

    /// Answers a CONNECT with an error.
    pub fn refuse(&mut self, code: ReasonCode, reason: &str) {
        let code = match code {
            ReasonCode::ImplementationSpecificError => ReasonCode::ServerUnavailable,
            _ if code.is_allowed_in(PacketKind::ConnAck) => code,
            _ => ReasonCode::ServerUnavailable,
        };
        let mut buffer = Vec::new();
        let properties = self.reason_string(reason, &mut buffer);
        self.send(Packet::ConnAck(ConnAck { session_present: false, code, properties }));
    }

    /// Before MQTT 5.0, only a client may send DISCONNECT.
    pub fn disconnect(&mut self, code: ReasonCode, reason: &str) {
        if self.version == Version::V5 {
            let code = match code {
                ReasonCode::UnsupportedProtocolVersion => ReasonCode::ProtocolError,
                _ if code.is_allowed_in(PacketKind::Disconnect) => code,
                _ => ReasonCode::UnspecifiedError,
            };
            let mut buffer = Vec::new();
            let properties = self.reason_string(reason, &mut buffer);
            self.send(Packet::Disconnect(Reason { code, properties }));
        }
    }

    /// Leaves out a reason that would make the packet too large for the client.
    fn reason_string<'a>(&self, reason: &str, buffer: &'a mut Vec<u8>) -> Properties<'a> {
        const OTHER_BYTES: usize = 12;
        let fits = reason.len() <= MAX_STRING_SIZE && reason.len() + OTHER_BYTES <= self.largest_packet_bytes as usize;
        Properties::write(buffer, (fits && !reason.contains('\0')).then_some(Property::ReasonString(reason)))
    }

    /// Returns `false`, and writes nothing, if the packet is larger than the client takes.
    #[inline(always)]
    pub fn publish(&mut self, head: &PublishHead<'_>, message: &Message) -> bool {
        let is_copied = message.body().len() < UNCOPIED_BODY_BYTES && message.encoding() != Encoding::Amqp10;
        let shared = (!is_copied).then(|| message.payload());
        let payload_bytes = shared.as_ref().map_or(message.body().len(), |payload| payload.len());
        let packet_bytes = head.packet_size(self.version, payload_bytes);
        if packet_bytes > self.largest_packet_bytes as usize {
            return false;
        }
        if self.most_aliases > 0 && packet_bytes + ALIAS_BYTES <= self.largest_packet_bytes as usize {
            self.put_head_with_alias(head, payload_bytes);
        } else {
            head.encode(self.version, payload_bytes, self.socket.buffer());
        }
        match shared {
            Some(payload) if payload.len() >= UNCOPIED_BODY_BYTES => self.socket.push_shared(payload),
            _ => self.socket.buffer().extend_from_slice(shared.as_deref().unwrap_or(message.body())),
        }
        true
    }

    /// As in RabbitMQ, the first topics get the aliases, and keep them.
    #[inline(never)]
    fn put_head_with_alias(&mut self, head: &PublishHead<'_>, payload_bytes: usize) {
        let aliases = self.aliases.get();
        let (topic, alias) = match aliases.get(head.topic) {
            Some(alias) => ("", *alias),
            None if aliases.len() < self.most_aliases.into() && head.topic.len() <= ALIASED_TOPIC_BYTES => {
                let alias = aliases.len() as u16 + 1;
                aliases.insert(head.topic.into(), alias);
                (head.topic, alias)
            }
            None => return head.encode(self.version, payload_bytes, self.socket.buffer()),
        };
        let mut properties = head.properties.bytes().to_vec();
        Property::TopicAlias(alias).put(&mut properties);
        let head = PublishHead { topic, properties: Properties::new(&properties), ..*head };
        head.encode(self.version, payload_bytes, self.socket.buffer());
    }
}
