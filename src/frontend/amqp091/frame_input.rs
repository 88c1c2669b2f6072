//! Buffers a connection's input until it is parsed. A frame is copied only if it spans more than one read. A large body
//! frame that does so is split into smaller body frames instead, which avoids the copy.

use bytes::Bytes;
use wire::DecodeError;
use wire::amqp091::{Frame, FrameKind, frame};

/// An incomplete body frame is split once this many bytes of its payload have arrived.
const MIN_SPLIT_BYTES: usize = 4096;

/// The bytes that a connection has received and not parsed yet.
#[derive(Debug, Default)]
pub struct FrameInput {
    /// The start of a frame from an earlier read.
    partial: Vec<u8>,
    /// The unparsed rest of the latest read.
    unread: Bytes,
}

impl FrameInput {
    /// Whether nothing more can be done without another read.
    pub fn is_used_up(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn partial_bytes(&self) -> usize {
        self.partial.len()
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread.len()
    }

    pub fn receive(&mut self, bytes: Bytes) {
        debug_assert!(self.is_used_up(), "a connection is read only when it wants input");
        self.unread = bytes;
    }

    /// The protocol header, once all of it has arrived.
    pub fn take_header(&mut self) -> Option<Vec<u8>> {
        self.fill_to(8).then(|| std::mem::take(&mut self.partial))
    }

    /// Takes the next bytes, which start at a frame boundary. The caller parses at least one whole frame if there is
    /// one, and passes the rest to [`FrameInput::give_back`] or [`FrameInput::keep_partial`].
    pub fn take_frame_bytes(&mut self, frame_max: u32) -> Result<Option<Bytes>, DecodeError> {
        if self.partial.is_empty() {
            return Ok(Some(std::mem::take(&mut self.unread)).filter(|bytes| !bytes.is_empty()));
        }
        self.fill_to(frame::HEAD_BYTES);
        let size = Frame::announced_size(&self.partial, frame_max)?;
        Ok(size.filter(|size| self.fill_to(*size)).map(|_| std::mem::take(&mut self.partial).into()))
    }

    /// Puts back bytes that are to be parsed later.
    pub fn give_back(&mut self, rest: Bytes) {
        if !rest.is_empty() {
            self.unread = rest;
        }
    }

    pub fn keep_partial(&mut self, start_of_frame: &[u8]) {
        self.partial.extend_from_slice(start_of_frame);
    }

    /// Returns the received part of a large, incomplete body frame as a frame of its own. Keeps a new frame header that
    /// announces the rest of the payload.
    pub fn split_body_frame<'a>(&mut self, start_of_frame: &'a [u8]) -> Option<Frame<'a>> {
        let (channel, size, payload) = body_head(start_of_frame)?;
        if payload.len() < MIN_SPLIT_BYTES || payload.len() >= size {
            return None;
        }
        frame::put_head(&mut self.partial, FrameKind::Body, channel, size - payload.len());
        Some(Frame { kind: FrameKind::Body, channel, payload })
    }

    /// Takes a body frame's channel and payload without copying, if `partial` holds just the frame's header and the
    /// latest read holds all the rest.
    pub fn take_body(&mut self, frame_max: u32) -> Option<(u16, Bytes)> {
        let (channel, size, []) = body_head(&self.partial)? else { return None };
        if self.unread.get(size) != Some(&frame::END) || size > frame_max as usize {
            return None;
        }
        self.partial = Vec::new();
        let bytes = std::mem::take(&mut self.unread);
        let payload = bytes.slice(..size);
        self.give_back(bytes.slice(size + 1..));
        Some((channel, payload))
    }

    /// Moves unread bytes to `partial` until it has `size` bytes. Returns whether it has that many.
    fn fill_to(&mut self, size: usize) -> bool {
        let count = size.saturating_sub(self.partial.len()).min(self.unread.len());
        self.partial.extend_from_slice(&self.unread[..count]);
        let rest = std::mem::take(&mut self.unread);
        self.give_back(rest.slice(count..));
        self.partial.len() >= size
    }
}

/// Parses the header of a body frame. Returns the channel, the payload size and the bytes after the header.
fn body_head(bytes: &[u8]) -> Option<(u16, usize, &[u8])> {
    let (&[kind, high, low, a, b, c, d], rest) = bytes.split_first_chunk()?;
    (kind == FrameKind::Body as u8)
        .then(|| (u16::from_be_bytes([high, low]), u32::from_be_bytes([a, b, c, d]) as usize, rest))
}
