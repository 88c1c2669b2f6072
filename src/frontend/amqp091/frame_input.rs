//! Received bytes that are not parsed yet. Only a frame that straddles two reads is ever copied here, and a large
//! body frame not even then: it is passed on as two.

use bytes::{Buf, Bytes};
use wire::DecodeError;
use wire::amqp091::{Frame, FrameKind, frame};

/// From this size on, a body frame is worth cutting in two.
const CUT_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub struct FrameInput {
    /// The start of a frame from an earlier read.
    partial: Vec<u8>,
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

    /// The next bytes that start at a frame. The caller takes at least one whole frame if there is one, and hands the
    /// rest to [`FrameInput::give_back`] or [`FrameInput::keep_partial`].
    pub fn take_run(&mut self, frame_max: u32) -> Result<Option<Bytes>, DecodeError> {
        if self.partial.is_empty() {
            return Ok(Some(std::mem::take(&mut self.unread)).filter(|run| !run.is_empty()));
        }
        self.fill_to(frame::HEAD_BYTES);
        let size = Frame::announced_size(&self.partial, frame_max)?;
        Ok(size.filter(|size| self.fill_to(*size)).map(|_| std::mem::take(&mut self.partial).into()))
    }

    pub fn give_back(&mut self, mut run: Bytes, used: usize) {
        if used < run.len() {
            run.advance(used);
            self.unread = run;
        }
    }

    pub fn keep_partial(&mut self, start_of_frame: &[u8]) {
        self.partial.extend_from_slice(start_of_frame);
    }

    /// The part of a large body frame that has arrived. What is kept is the head of a frame with the rest.
    pub fn cut_body<'a>(&mut self, start_of_frame: &'a [u8]) -> Option<Frame<'a>> {
        let (channel, size, payload) =
            body_head(start_of_frame).filter(|(_, size, it)| (CUT_BYTES..*size).contains(&it.len()))?;
        frame::put_head(&mut self.partial, FrameKind::Body, channel, size - payload.len());
        Some(Frame { kind: FrameKind::Body, channel, payload })
    }

    /// The channel and payload of a body frame of which only the head is kept, if the rest has arrived whole.
    pub fn take_body(&mut self, frame_max: u32) -> Option<(u16, Bytes)> {
        let (channel, size, []) = body_head(&self.partial)? else { return None };
        self.unread.get(size).filter(|end| **end == frame::END && size <= frame_max as usize)?;
        self.partial = Vec::new();
        let run = std::mem::take(&mut self.unread);
        let payload = run.slice(..size);
        self.give_back(run, size + 1);
        Some((channel, payload))
    }

    fn fill_to(&mut self, size: usize) -> bool {
        let count = size.saturating_sub(self.partial.len()).min(self.unread.len());
        self.partial.extend_from_slice(&self.unread[..count]);
        let rest = std::mem::take(&mut self.unread);
        self.give_back(rest, count);
        self.partial.len() >= size
    }
}

/// The channel, the announced size, and what follows the head.
fn body_head(bytes: &[u8]) -> Option<(u16, usize, &[u8])> {
    let (&[kind, high, low, a, b, c, d], rest) = bytes.split_first_chunk()?;
    (kind == FrameKind::Body as u8)
        .then(|| (u16::from_be_bytes([high, low]), u32::from_be_bytes([a, b, c, d]) as usize, rest))
}
