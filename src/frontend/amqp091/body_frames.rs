//! Splits a large body frame that spans several reads into smaller body frames, so that it need not be copied together.

use bytes::Bytes;
use wire::amqp091::{Frame, FrameKind, frame};

use crate::frontend::frame_input::FrameInput;

/// An incomplete body frame is split once this many bytes of its payload have arrived.
const MIN_SPLIT_BYTES: usize = 4096;

impl FrameInput {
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
}

/// Parses the header of a body frame. Returns the channel, the payload size and the bytes after the header.
fn body_head(bytes: &[u8]) -> Option<(u16, usize, &[u8])> {
    let (&[kind, high, low, a, b, c, d], rest) = bytes.split_first_chunk()?;
    (kind == FrameKind::Body as u8)
        .then(|| (u16::from_be_bytes([high, low]), u32::from_be_bytes([a, b, c, d]) as usize, rest))
}
