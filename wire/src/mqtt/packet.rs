//! Any packet, in either direction.

use super::fixed_header::put_packet;
use super::{
    Ack, AckKind, ConnAck, Connect, PacketError, PacketKind, Properties, PropertyHolder, Publish, RawPacket,
    ReasonCode, SubAck, Subscribe, Unsubscribe, Version,
};
use crate::codec::Reader;

/// The reason code and the properties with which an acknowledgement, a DISCONNECT or an AUTH ends in MQTT 5.0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reason<'a> {
    pub code: ReasonCode,
    pub properties: Properties<'a>,
}

impl From<ReasonCode> for Reason<'_> {
    #[inline]
    fn from(code: ReasonCode) -> Self {
        Self { code, properties: Properties::NONE }
    }
}

impl<'a> Reason<'a> {
    /// Reads the rest of a packet, which may end before the code or before the properties.
    #[inline]
    pub(super) fn read(
        mut reader: Reader<'a>,
        version: Version,
        kind: PacketKind,
        holder: PropertyHolder,
    ) -> Result<Self, PacketError> {
        let mut reason = Self::default();
        if version == Version::V5 && !reader.rest().is_empty() {
            reason.code = ReasonCode::in_packet(kind, reader.u8()?)?;
            if !reader.rest().is_empty() {
                reason.properties = Properties::read(&mut reader, version, holder)?;
            }
        }
        reader.finish()?;
        Ok(reason)
    }

    /// Whether a packet with this reason ends before the code.
    #[inline]
    pub(super) fn is_implied(&self, version: Version) -> bool {
        version != Version::V5 || (self.code == ReasonCode::Success && self.properties.is_empty())
    }

    pub(super) fn put(&self, version: Version, out: &mut Vec<u8>) {
        if !self.is_implied(version) {
            out.push(self.code.number());
            self.properties.put(version, out);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    Connect(Connect<'a>),
    ConnAck(ConnAck<'a>),
    Publish(Publish<'a>),
    Ack(Ack<'a>),
    Subscribe(Subscribe<'a>),
    SubAck(SubAck<'a>),
    Unsubscribe(Unsubscribe<'a>),
    UnsubAck(SubAck<'a>),
    PingReq,
    PingResp,
    /// Before 5.0, only a client may send it.
    Disconnect(Reason<'a>),
    /// Exists only in 5.0.
    Auth(Reason<'a>),
}

impl<'a> Packet<'a> {
    /// Decodes a packet of a connection that speaks `version`. A CONNECT is read in the version that it names.
    pub fn decode(raw: RawPacket<'a>, version: Version) -> Result<Self, PacketError> {
        let (kind, body) = (raw.kind(), raw.open(version));
        Ok(match kind {
            PacketKind::Connect => Self::Connect(Connect::decode(raw)?),
            PacketKind::ConnAck => Self::ConnAck(ConnAck::read(body?, version)?),
            PacketKind::Publish => Self::Publish(Publish::decode(raw, version)?),
            PacketKind::PubAck => Self::Ack(Ack::decode(AckKind::PubAck, raw, version)?),
            PacketKind::PubRec => Self::Ack(Ack::decode(AckKind::PubRec, raw, version)?),
            PacketKind::PubRel => Self::Ack(Ack::decode(AckKind::PubRel, raw, version)?),
            PacketKind::PubComp => Self::Ack(Ack::decode(AckKind::PubComp, raw, version)?),
            PacketKind::Subscribe => Self::Subscribe(Subscribe::read(body?, version)?),
            PacketKind::SubAck => Self::SubAck(SubAck::read(body?, version, kind)?),
            PacketKind::Unsubscribe => Self::Unsubscribe(Unsubscribe::read(body?, version)?),
            PacketKind::UnsubAck => Self::UnsubAck(SubAck::read(body?, version, kind)?),
            PacketKind::PingReq => body?.finish().map(|()| Self::PingReq)?,
            PacketKind::PingResp => body?.finish().map(|()| Self::PingResp)?,
            PacketKind::Disconnect => Self::Disconnect(Reason::read(body?, version, kind, PropertyHolder::Disconnect)?),
            PacketKind::Auth if version != Version::V5 => return Err(PacketError::ReservedType(kind as u8)),
            PacketKind::Auth => Self::Auth(Reason::read(body?, version, kind, PropertyHolder::Auth)?),
        })
    }

    pub fn kind(&self) -> PacketKind {
        match self {
            Self::Connect(_) => PacketKind::Connect,
            Self::ConnAck(_) => PacketKind::ConnAck,
            Self::Publish(_) => PacketKind::Publish,
            Self::Ack(ack) => ack.kind.packet_kind(),
            Self::Subscribe(_) => PacketKind::Subscribe,
            Self::SubAck(_) => PacketKind::SubAck,
            Self::Unsubscribe(_) => PacketKind::Unsubscribe,
            Self::UnsubAck(_) => PacketKind::UnsubAck,
            Self::PingReq => PacketKind::PingReq,
            Self::PingResp => PacketKind::PingResp,
            Self::Disconnect(_) => PacketKind::Disconnect,
            Self::Auth(_) => PacketKind::Auth,
        }
    }

    /// Appends the packet as `version` has it. A CONNECT is written in the version that it names.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let kind = self.kind();
        match self {
            Self::Connect(connect) => connect.encode(out),
            Self::Publish(publish) => publish.encode(version, out),
            Self::Ack(ack) => ack.encode(version, out),
            Self::ConnAck(ack) => put_packet(out, kind, |out| ack.put(version, out)),
            Self::Subscribe(subscribe) => put_packet(out, kind, |out| subscribe.put(version, out)),
            Self::Unsubscribe(unsubscribe) => put_packet(out, kind, |out| unsubscribe.put(version, out)),
            Self::SubAck(ack) | Self::UnsubAck(ack) => put_packet(out, kind, |out| ack.put(version, kind, out)),
            Self::PingReq | Self::PingResp => put_packet(out, kind, |_| {}),
            Self::Disconnect(reason) | Self::Auth(reason) => put_packet(out, kind, |out| reason.put(version, out)),
        }
    }
}
