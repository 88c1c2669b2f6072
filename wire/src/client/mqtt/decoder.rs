//! Splits the bytes from a broker into packets, which are read in place.

use crate::client::InputBuffer;
use crate::mqtt::{MAX_PACKET_SIZE, PacketError, RawPacket};

/// Buffers the input of one connection, and hands it out packet by packet.
#[derive(Debug, Default)]
pub struct Decoder {
    pub input: InputBuffer,
}

impl Decoder {
    /// Whether a whole packet waits to be decoded.
    #[inline]
    pub fn has_packet(&self) -> Result<bool, PacketError> {
        Ok(RawPacket::parse(self.input.unparsed(), MAX_PACKET_SIZE)?.is_some())
    }

    /// Returns the next packet, or `None` while a part of it is missing.
    #[inline]
    pub fn next_packet(&mut self) -> Result<Option<RawPacket<'_>>, PacketError> {
        let InputBuffer { bytes, start, end } = &mut self.input;
        Ok(RawPacket::parse(&bytes[*start..*end], MAX_PACKET_SIZE)?.inspect(|raw| *start += raw.size()))
    }
}
