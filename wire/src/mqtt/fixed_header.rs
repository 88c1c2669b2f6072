//! The fixed header, which gives the kind and the size of a packet.

use std::fmt;

use super::field::{PutField, parse_varint, varint_size};
use super::{MAX_VARINT, PacketError, Version};
use crate::codec::Reader;

/// The size of the largest packet that MQTT can express, with its fixed header.
pub const MAX_PACKET_SIZE: usize = MAX_VARINT as usize + 5;

macro_rules! packet_kinds {
    ($($number:literal $variant:ident $flags:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum PacketKind {
            $($variant = $number,)*
        }

        impl PacketKind {
            #[inline]
            fn from_number(number: u8) -> Option<Self> {
                match number {
                    $($number => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The first byte of such a packet. Only a PUBLISH has flags of its own to add.
            #[inline]
            pub(super) fn first_byte(self) -> u8 {
                match self {
                    $(Self::$variant => $number << 4 | $flags,)*
                }
            }
        }
    };
}

packet_kinds! {
    1 Connect 0,
    2 ConnAck 0,
    3 Publish 0,
    4 PubAck 0,
    5 PubRec 0,
    6 PubRel 2,
    7 PubComp 0,
    8 Subscribe 2,
    9 SubAck 0,
    10 Unsubscribe 2,
    11 UnsubAck 0,
    12 PingReq 0,
    13 PingResp 0,
    14 Disconnect 0,
    15 Auth 0,
}

impl fmt::Display for PacketKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FixedHeader {
    pub kind: PacketKind,
    first_byte: u8,
    size: u8,
    body_size: u32,
}

impl FixedHeader {
    /// The most bytes that a fixed header has.
    pub const MAX_SIZE: usize = 5;

    /// Reads the header at the start of `input`, or returns `None` if it is incomplete. Refuses a packet that announces
    /// more than `limit` bytes, its header included.
    #[inline]
    pub fn parse(input: &[u8], limit: usize) -> Result<Option<Self>, PacketError> {
        let Some((&first_byte, rest)) = input.split_first() else { return Ok(None) };
        let kind = PacketKind::from_number(first_byte >> 4).ok_or(PacketError::ReservedType(0))?;
        let Some((body_size, length_size)) = parse_varint(rest)? else { return Ok(None) };
        let header = Self { kind, first_byte, size: 1 + length_size as u8, body_size };
        if header.packet_size() > limit {
            return Err(PacketError::TooLarge { size: header.packet_size() as u32, limit: limit as u32 });
        }
        Ok(Some(header))
    }

    /// The size of the header alone.
    #[inline]
    pub fn size(self) -> usize {
        self.size.into()
    }

    /// The size of the whole packet.
    #[inline]
    pub fn packet_size(self) -> usize {
        self.size() + self.body_size as usize
    }

    #[inline]
    pub(super) fn flags(self) -> u8 {
        self.first_byte & 0x0f
    }
}

/// A whole packet whose body has not been looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawPacket<'a> {
    pub header: FixedHeader,
    pub body: &'a [u8],
}

impl<'a> RawPacket<'a> {
    /// Returns the packet at the start of `input`, or `None` if it is incomplete. A packet that announces more than
    /// `limit` bytes is refused as soon as its header is there.
    #[inline]
    pub fn parse(input: &'a [u8], limit: usize) -> Result<Option<Self>, PacketError> {
        let Some(header) = FixedHeader::parse(input, limit)? else { return Ok(None) };
        Ok(input.get(header.size()..header.packet_size()).map(|body| Self { header, body }))
    }

    #[inline]
    pub fn kind(&self) -> PacketKind {
        self.header.kind
    }

    /// The bytes that the packet takes in the input.
    #[inline]
    pub fn size(&self) -> usize {
        self.header.packet_size()
    }

    /// Checks the rules on the header that depend on the version, and returns a reader of the body.
    #[inline]
    pub(super) fn open(&self, version: Version) -> Result<Reader<'a>, PacketError> {
        let FixedHeader { kind, first_byte, body_size, .. } = self.header;
        // MQTT 3.1 reserves no flags, and its clients mark a repeated PUBREL or SUBSCRIBE as a duplicate.
        if kind != PacketKind::Publish && first_byte != kind.first_byte() && version != Version::V31 {
            return Err(PacketError::BadFlags(kind));
        }
        if version == Version::V5 && self.header.size() != 1 + varint_size(body_size as usize) {
            return Err(PacketError::BadVarint);
        }
        Ok(Reader::new(self.body))
    }
}

/// Appends a packet whose body `put_body` writes.
pub(super) fn put_packet(out: &mut Vec<u8>, kind: PacketKind, put_body: impl FnOnce(&mut Vec<u8>)) {
    out.push(kind.first_byte());
    let start = out.len();
    put_body(out);
    let body_size = out.len() - start;
    out.varint(body_size);
    out[start..].rotate_left(body_size);
}
