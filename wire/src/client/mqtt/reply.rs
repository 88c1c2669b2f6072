//! A packet from the broker that owns its bytes.

use std::fmt;

use crate::mqtt::{FixedHeader, Packet, PacketError, PacketKind, RawPacket, Version};

#[derive(Clone, PartialEq, Eq)]
pub struct Reply {
    version: Version,
    header: FixedHeader,
    body: Vec<u8>,
}

impl Reply {
    pub fn new(raw: RawPacket<'_>, version: Version) -> Result<Self, PacketError> {
        Packet::decode(raw, version)?;
        Ok(Self { version, header: raw.header, body: raw.body.to_vec() })
    }

    pub fn kind(&self) -> PacketKind {
        self.header.kind
    }

    /// The bytes that the packet took on the wire.
    pub fn size(&self) -> usize {
        self.header.packet_size()
    }

    pub fn packet(&self) -> Packet<'_> {
        let raw = RawPacket { header: self.header, body: &self.body };
        Packet::decode(raw, self.version).expect("`new` has decoded the same bytes")
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.packet().fmt(f)
    }
}
