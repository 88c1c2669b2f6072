//! Reads and writes AMQP's primitive types: big-endian integers, and strings that are prefixed with their length.

use crate::value::TABLE_DEPTH;

/// Why bytes are not valid in AMQP 0-9-1 or in the stream protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a field runs past the end of its frame")]
    Truncated,
    #[error("bytes follow the last field")]
    TrailingBytes,
    #[error("a name is not valid UTF-8")]
    NotUtf8,
    #[error("unknown field type {0:#04x}")]
    UnknownFieldType(u8),
    #[error("tables are nested more than {} deep", TABLE_DEPTH)]
    TooDeep,
    #[error("unknown method {0}/{1}")]
    UnknownMethod(u16, u16),
    #[error("unknown property flags")]
    UnknownProperty,
    #[error("unknown frame type {0}")]
    UnknownFrameType(u8),
    #[error("invalid frame end marker {0:#04x}")]
    BadFrameEnd(u8),
    #[error("frame of {size} bytes is larger than frame_max {max}")]
    FrameTooLarge { size: u64, max: u32 },
    #[error("unknown command {key:#06x} of version {version}")]
    UnknownCommand { key: u16, version: u16 },
    #[error("unknown offset type {0}")]
    UnknownOffsetType(u16),
    #[error("the number of entries is not the one that was announced")]
    WrongCount,
}

/// A cursor over bytes that never reads past their end.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// Fails unless everything was read.
    pub fn finish(self) -> Result<(), DecodeError> {
        if self.0.is_empty() { Ok(()) } else { Err(DecodeError::TrailingBytes) }
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], DecodeError> {
        self.0.split_off(..count).ok_or(DecodeError::Truncated)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.0.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, DecodeError> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, DecodeError> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, DecodeError> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, DecodeError> {
        self.array().map(u64::from_be_bytes)
    }

    /// Reads a short string, which has a one-byte length.
    #[inline]
    pub fn short(&mut self) -> Result<&'a [u8], DecodeError> {
        let length = self.u8()?;
        self.take(length.into())
    }

    /// Reads a short string that must be UTF-8.
    pub fn text(&mut self) -> Result<&'a str, DecodeError> {
        str::from_utf8(self.short()?).map_err(|_| DecodeError::NotUtf8)
    }

    /// Reads a long string, which has a four-byte length.
    #[inline]
    pub fn long(&mut self) -> Result<&'a [u8], DecodeError> {
        let length = self.u32()?;
        self.take(length as usize)
    }
}

/// Appends the types that [`Reader`] reads.
pub trait Writer {
    fn u8(&mut self, value: u8);
    fn u16(&mut self, value: u16);
    fn u32(&mut self, value: u32);
    fn u64(&mut self, value: u64);
    /// Cuts `bytes` at 255.
    fn short(&mut self, bytes: &[u8]);
    /// Cuts `text` at the last character that fits into 255 bytes.
    fn text(&mut self, text: &str);
    fn long(&mut self, bytes: &[u8]);
}

impl Writer for Vec<u8> {
    #[inline]
    fn u8(&mut self, value: u8) {
        self.push(value);
    }

    #[inline]
    fn u16(&mut self, value: u16) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    fn u32(&mut self, value: u32) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    fn u64(&mut self, value: u64) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    fn short(&mut self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(255)];
        self.push(bytes.len() as u8);
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn text(&mut self, text: &str) {
        self.short(&text.as_bytes()[..text.floor_char_boundary(255)]);
    }

    #[inline]
    fn long(&mut self, bytes: &[u8]) {
        self.u32(bytes.len() as u32);
        self.extend_from_slice(bytes);
    }
}
