//! Parses and writes frames. A frame has a size, a key, a version, and the fields of one command.

use super::Entry;
use crate::codec::{DecodeError, Reader, Writer};

/// The bit of a key that marks a response.
pub const RESPONSE: u16 = 0x8000;
/// The size of the number that a frame starts with, which does not count itself.
const SIZE_BYTES: usize = 4;
pub(super) const PUBLISH: u16 = 2;
pub(super) const DELIVER: u16 = 8;

/// One frame. Its content borrows from the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub key: u16,
    pub version: u16,
    pub content: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The size of what precedes the content.
    pub const HEAD_BYTES: usize = 8;

    /// The size on the wire of the frame that `input` starts with, once its first four bytes have arrived. `frame_max`
    /// does not count those four. For no limit, pass `u32::MAX`.
    #[inline]
    pub fn announced_size(input: &[u8], frame_max: u32) -> Result<Option<usize>, DecodeError> {
        match input.first_chunk().copied().map(u32::from_be_bytes) {
            Some(size) if size > frame_max => Err(DecodeError::FrameTooLarge { size: size.into(), max: frame_max }),
            size => Ok(size.map(|size| size as usize + SIZE_BYTES)),
        }
    }

    /// The frame that `input` starts with, or `None` while a part of it is missing.
    #[inline]
    pub fn parse(input: &'a [u8], frame_max: u32) -> Result<Option<Self>, DecodeError> {
        let Some(size) = Self::announced_size(input, frame_max)? else { return Ok(None) };
        let Some(mut reader) = input.get(SIZE_BYTES..size).map(Reader::new) else { return Ok(None) };
        Ok(Some(Self { key: reader.u16()?, version: reader.u16()?, content: reader.rest() }))
    }

    /// The frame's size on the wire.
    #[inline]
    pub fn size(&self) -> usize {
        Self::HEAD_BYTES + self.content.len()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        put_frame(out, self.key, self.version, |out| out.extend_from_slice(self.content));
    }

    pub(super) fn unknown(&self) -> DecodeError {
        DecodeError::UnknownCommand { key: self.key, version: self.version }
    }
}

#[inline]
pub(super) fn put_frame(out: &mut Vec<u8>, key: u16, version: u16, put_content: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.u32(0);
    out.u16(key);
    out.u16(version);
    put_content(out);
    let size = out.len() - start - SIZE_BYTES;
    set_u32(out, start, size);
}

#[inline]
fn set_u32(out: &mut [u8], at: usize, value: usize) {
    out[at..at + 4].copy_from_slice(&(value as u32).to_be_bytes());
}

/// Writes the start of a Deliver frame. A chunk of `chunk_bytes`, which counts its header, must follow. The frame has
/// version 2 if there is a `committed_chunk_id`.
#[inline]
pub fn put_deliver_head(out: &mut Vec<u8>, subscription_id: u8, committed_chunk_id: Option<u64>, chunk_bytes: usize) {
    let start = out.len();
    put_frame(out, DELIVER, 1 + u16::from(committed_chunk_id.is_some()), |out| {
        out.u8(subscription_id);
        if let Some(id) = committed_chunk_id {
            out.u64(id);
        }
    });
    let size = out.len() - start - SIZE_BYTES + chunk_bytes;
    set_u32(out, start, size);
}

/// Writes a Publish frame entry by entry. The frame is whole after each call, and must stay at the end of its buffer.
#[derive(Debug)]
pub struct PublishWriter {
    start: usize,
    count: usize,
    has_filter_values: bool,
}

impl PublishWriter {
    /// Starts a frame of version 1, whose entries have no filter values.
    pub fn new(out: &mut Vec<u8>, publisher_id: u8) -> Self {
        Self::start(out, publisher_id, 1)
    }

    /// Starts a frame of version 2.
    pub fn with_filter_values(out: &mut Vec<u8>, publisher_id: u8) -> Self {
        Self::start(out, publisher_id, 2)
    }

    fn start(out: &mut Vec<u8>, publisher_id: u8, version: u16) -> Self {
        let start = out.len();
        put_frame(out, PUBLISH, version, |out| out.extend_from_slice(&[publisher_id, 0, 0, 0, 0]));
        Self { start, count: 0, has_filter_values: version == 2 }
    }

    /// Panics if there is a `filter_value` and the frame has version 1.
    #[inline]
    pub fn add(&mut self, out: &mut Vec<u8>, publishing_id: u64, filter_value: Option<&str>, entry: Entry<'_>) {
        out.u64(publishing_id);
        match filter_value {
            Some(value) => {
                assert!(self.has_filter_values, "version 1 of Publish has no filter values");
                super::Field::put(&value, out);
            }
            None if self.has_filter_values => out.u16(u16::MAX),
            None => {}
        }
        entry.put(out);
        self.count += 1;
        let size = self.size(out) - SIZE_BYTES;
        set_u32(out, self.start, size);
        set_u32(out, self.start + Frame::HEAD_BYTES + 1, self.count);
    }

    /// The number of entries so far.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The frame's size on the wire so far.
    #[inline]
    pub fn size(&self, out: &[u8]) -> usize {
        out.len() - self.start
    }
}
