//! Reads and writes MQTT's data types.

use super::PacketError;
use crate::codec::{Reader, Writer};

/// The most bytes that a string or binary data can have.
pub const MAX_STRING_SIZE: usize = u16::MAX as usize;

/// The largest variable byte integer.
pub const MAX_VARINT: u32 = (1 << 28) - 1;

pub(super) trait ReadField<'a> {
    fn binary(&mut self) -> Result<&'a [u8], PacketError>;
    fn string(&mut self) -> Result<&'a str, PacketError>;
    /// Refuses an integer that has more bytes than its value needs.
    fn varint(&mut self) -> Result<u32, PacketError>;
    fn packet_id(&mut self) -> Result<u16, PacketError>;
}

impl<'a> ReadField<'a> for Reader<'a> {
    #[inline]
    fn binary(&mut self) -> Result<&'a [u8], PacketError> {
        let size = self.u16()?;
        Ok(self.take(size.into())?)
    }

    #[inline]
    fn string(&mut self) -> Result<&'a str, PacketError> {
        let bytes = self.binary()?;
        if bytes.contains(&0) {
            return Err(PacketError::NullCharacter);
        }
        str::from_utf8(bytes).map_err(|_| PacketError::NotUtf8)
    }

    #[inline]
    fn varint(&mut self) -> Result<u32, PacketError> {
        let (value, size) = parse_varint(self.rest())?.ok_or(PacketError::Truncated)?;
        self.take(size)?;
        if size == varint_size(value as usize) { Ok(value) } else { Err(PacketError::BadVarint) }
    }

    #[inline]
    fn packet_id(&mut self) -> Result<u16, PacketError> {
        match self.u16()? {
            0 => Err(PacketError::ZeroPacketId),
            id => Ok(id),
        }
    }
}

/// Returns the variable byte integer at the start of `bytes` and its size, or `None` if it is incomplete.
#[inline]
pub(super) fn parse_varint(bytes: &[u8]) -> Result<Option<(u32, usize)>, PacketError> {
    let mut value = 0;
    for index in 0..4 {
        let Some(byte) = bytes.get(index) else { return Ok(None) };
        value |= u32::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return Ok(Some((value, index + 1)));
        }
    }
    Err(PacketError::BadVarint)
}

#[inline]
pub(super) fn varint_size(value: usize) -> usize {
    match value {
        0..0x80 => 1,
        0x80..0x4000 => 2,
        0x4000..0x20_0000 => 3,
        _ => 4,
    }
}

pub(super) trait PutField {
    /// Cuts `bytes` at [`MAX_STRING_SIZE`].
    fn binary(&mut self, bytes: &[u8]);
    /// Cuts `text` at the last character that fits into [`MAX_STRING_SIZE`].
    fn string(&mut self, text: &str);
    fn varint(&mut self, value: usize);
}

impl PutField for Vec<u8> {
    #[inline]
    fn binary(&mut self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(MAX_STRING_SIZE)];
        self.u16(bytes.len() as u16);
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn string(&mut self, text: &str) {
        self.binary(&text.as_bytes()[..string_size(text) - 2]);
    }

    #[inline]
    fn varint(&mut self, mut value: usize) {
        debug_assert!(value <= MAX_VARINT as usize);
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }
}

/// The bytes that [`PutField::string`] writes.
#[inline]
pub(super) fn string_size(text: &str) -> usize {
    2 + text.floor_char_boundary(MAX_STRING_SIZE)
}
