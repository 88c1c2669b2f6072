//! PUBLISH and its four acknowledgements, which are the packets of the hot path.

use super::field::{PutField, ReadField, string_size, varint_size};
use super::fixed_header::put_packet;
use super::{PacketError, PacketKind, Properties, Property, PropertyHolder, RawPacket, Reason, ReasonCode, Version};
use crate::codec::Writer;

const RETAIN: u8 = 0b0001;
const DUP: u8 = 0b1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Qos {
    #[default]
    AtMostOnce = 0,
    AtLeastOnce = 1,
    ExactlyOnce = 2,
}

impl Qos {
    pub const ALL: [Self; 3] = [Self::AtMostOnce, Self::AtLeastOnce, Self::ExactlyOnce];

    #[inline]
    pub fn from_number(number: u8) -> Option<Self> {
        Self::ALL.get(usize::from(number)).copied()
    }

    #[inline]
    pub fn number(self) -> u8 {
        self as u8
    }
}

/// All of a PUBLISH but its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PublishHead<'a> {
    /// Is empty only if the properties have a topic alias.
    pub topic: &'a str,
    pub qos: Qos,
    pub retain: bool,
    pub dup: bool,
    /// A PUBLISH with QoS 0 has none. It is then read as 0, and not written.
    pub packet_id: u16,
    pub properties: Properties<'a>,
}

impl PublishHead<'_> {
    #[inline]
    fn body_size(&self, version: Version, payload_size: usize) -> usize {
        let id_size = if self.qos == Qos::AtMostOnce { 0 } else { 2 };
        string_size(self.topic) + id_size + self.properties.size(version) + payload_size
    }

    /// The size of the whole packet, to compare with the peer's Maximum Packet Size and with
    /// [`MAX_PACKET_SIZE`](super::MAX_PACKET_SIZE).
    #[inline]
    pub fn packet_size(&self, version: Version, payload_size: usize) -> usize {
        let body_size = self.body_size(version, payload_size);
        1 + varint_size(body_size) + body_size
    }

    /// Appends the packet up to its payload, which the caller must send next.
    #[inline]
    pub fn encode(&self, version: Version, payload_size: usize, out: &mut Vec<u8>) {
        let flags = (u8::from(self.dup) * DUP) | (self.qos.number() << 1) | (u8::from(self.retain) * RETAIN);
        out.push(PacketKind::Publish.first_byte() | flags);
        out.varint(self.body_size(version, payload_size));
        out.string(self.topic);
        if self.qos != Qos::AtMostOnce {
            out.u16(self.packet_id);
        }
        self.properties.put(version, out);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Publish<'a> {
    pub head: PublishHead<'a>,
    pub payload: &'a [u8],
}

impl<'a> Publish<'a> {
    /// Decodes a packet whose kind is [`PacketKind::Publish`].
    #[inline]
    pub fn decode(raw: RawPacket<'a>, version: Version) -> Result<Self, PacketError> {
        debug_assert_eq!(raw.kind(), PacketKind::Publish);
        let (mut reader, flags) = (raw.open(version)?, raw.header.flags());
        let qos = Qos::from_number(flags >> 1 & 3).ok_or(PacketError::BadQos)?;
        let dup = flags & DUP != 0;
        if dup && qos == Qos::AtMostOnce && version != Version::V31 {
            return Err(PacketError::DuplicateAtQos0);
        }
        let topic = reader.string()?;
        let packet_id = if qos == Qos::AtMostOnce { 0 } else { reader.packet_id()? };
        let properties = Properties::read(&mut reader, version, PropertyHolder::Publish)?;
        if topic.is_empty() && !properties.iter().any(|property| matches!(property, Property::TopicAlias(_))) {
            return Err(PacketError::NoTopic);
        }
        let head = PublishHead { topic, qos, retain: flags & RETAIN != 0, dup, packet_id, properties };
        Ok(Self { head, payload: reader.rest() })
    }

    #[inline]
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) {
        self.head.encode(version, self.payload.len(), out);
        out.extend_from_slice(self.payload);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckKind {
    PubAck,
    PubRec,
    PubRel,
    PubComp,
}

impl AckKind {
    #[inline]
    pub fn of(kind: PacketKind) -> Option<Self> {
        [Self::PubAck, Self::PubRec, Self::PubRel, Self::PubComp].into_iter().find(|ack| ack.packet_kind() == kind)
    }

    #[inline]
    pub fn packet_kind(self) -> PacketKind {
        match self {
            Self::PubAck => PacketKind::PubAck,
            Self::PubRec => PacketKind::PubRec,
            Self::PubRel => PacketKind::PubRel,
            Self::PubComp => PacketKind::PubComp,
        }
    }
}

/// A PUBACK, PUBREC, PUBREL or PUBCOMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack<'a> {
    pub kind: AckKind,
    pub packet_id: u16,
    pub reason: Reason<'a>,
}

impl<'a> Ack<'a> {
    #[inline]
    pub fn new(kind: AckKind, packet_id: u16, code: ReasonCode) -> Self {
        Self { kind, packet_id, reason: code.into() }
    }

    /// Decodes a packet for which [`AckKind::of`] returned `kind`.
    #[inline]
    pub fn decode(kind: AckKind, raw: RawPacket<'a>, version: Version) -> Result<Self, PacketError> {
        debug_assert_eq!(raw.kind(), kind.packet_kind());
        let mut reader = raw.open(version)?;
        let packet_id = reader.packet_id()?;
        Ok(Self { kind, packet_id, reason: Reason::read(reader, version, raw.kind(), PropertyHolder::Ack)? })
    }

    #[inline]
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let kind = self.kind.packet_kind();
        if self.reason.is_implied(version) {
            let [high, low] = self.packet_id.to_be_bytes();
            out.extend_from_slice(&[kind.first_byte(), 2, high, low]);
        } else {
            put_packet(out, kind, |out| {
                out.u16(self.packet_id);
                self.reason.put(version, out);
            });
        }
    }
}
