//! The frames that wait for a connection's socket. Small things are copied together, and large bodies are not copied.

use std::collections::VecDeque;
use std::io::IoSlice;

use arrayvec::ArrayVec;
use bytes::{Buf, Bytes};

use crate::limits;
use crate::message::Message;
use crate::protocol::{FrameKind, Method, frame};

/// From this size on, a slice of its own in a vectored write is cheaper than a copy.
const UNCOPIED_BODY_BYTES: usize = 4096;
const SURELY_ONE_FRAME_BYTES: usize = limits::FRAME_MIN_BYTES as usize - frame::OVERHEAD_BYTES;

#[derive(Debug)]
pub struct Output {
    buffer: Vec<u8>,
    /// How much of `buffer` the socket has taken.
    sent: usize,
    /// Pieces of large bodies, each with the offset in `buffer` at which it belongs.
    bodies: VecDeque<(usize, Bytes)>,
    body_bytes: usize,
    frame_max: u32,
    total_sent: u64,
    /// From this length on it is congested.
    share_bytes: usize,
    broken: bool,
}

impl Default for Output {
    fn default() -> Self {
        let (buffer, bodies) = Default::default();
        Self {
            buffer,
            sent: 0,
            bodies,
            body_bytes: 0,
            frame_max: limits::FRAME_MAX_BYTES,
            total_sent: 0,
            share_bytes: limits::CONGESTED_BYTES,
            broken: false,
        }
    }
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len() - self.sent + self.body_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The first part of what waits, for one vectored write.
    pub fn slices(&self) -> ArrayVec<IoSlice<'_>, 256> {
        let mut at = self.sent;
        let ends = self.bodies.iter().map(|(offset, body)| (*offset, &body[..])).chain([(self.buffer.len(), &[][..])]);
        let pieces = ends.flat_map(|(offset, body)| [&self.buffer[std::mem::replace(&mut at, offset)..offset], body]);
        pieces.filter(|piece| !piece.is_empty()).take(256).map(IoSlice::new).collect()
    }

    /// The socket has taken `count` bytes.
    pub fn advance(&mut self, mut count: usize) {
        self.total_sent += count as u64;
        while let Some((offset, body)) = self.bodies.front_mut()
            && count > *offset - self.sent
        {
            count -= *offset - std::mem::replace(&mut self.sent, *offset);
            let taken = count.min(body.len());
            body.advance(taken);
            (count, self.body_bytes) = (count - taken, self.body_bytes - taken);
            if body.is_empty() {
                self.bodies.pop_front();
            }
        }
        self.sent += count;
        if 2 * self.sent >= self.buffer.len() {
            self.buffer.drain(..self.sent);
            self.bodies.iter_mut().for_each(|(offset, _)| *offset -= self.sent);
            self.sent = 0;
        }
    }

    /// The socket takes nothing more. What waits is dropped, and the output stays congested for good.
    pub fn discard(&mut self) {
        *self = Self { broken: true, frame_max: self.frame_max, total_sent: self.total_sent, ..Self::default() };
    }

    #[inline]
    pub(super) fn is_congested(&self) -> bool {
        self.len() >= self.share_bytes || self.broken
    }

    pub(super) fn share_bytes(&self) -> usize {
        self.share_bytes
    }

    pub(super) fn set_share(&mut self, bytes: usize) {
        self.share_bytes = bytes.min(limits::CONGESTED_BYTES);
    }

    pub(super) fn total_sent(&self) -> u64 {
        self.total_sent
    }

    pub(super) fn frame_max(&self) -> u32 {
        self.frame_max
    }

    pub(super) fn set_frame_max(&mut self, frame_max: u32) {
        self.frame_max = frame_max;
    }

    /// Frees the buffers if they hold nothing.
    pub(super) fn shrink(&mut self) {
        if self.is_empty() {
            (self.buffer, self.bodies) = Default::default();
        }
    }

    pub(super) fn raw(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    pub(super) fn heartbeat(&mut self) {
        frame::put_heartbeat(&mut self.buffer);
    }

    pub(super) fn method(&mut self, channel: u16, method: &Method<'_>) {
        frame::put_method(&mut self.buffer, channel, method);
    }

    /// A method that carries a message.
    #[inline(always)]
    pub(super) fn message(&mut self, channel: u16, method: &Method<'_>, message: &Message) {
        frame::put_method(&mut self.buffer, channel, method);
        match (message.framed_content(), message.body().len()) {
            (Some(framed), size @ ..=SURELY_ONE_FRAME_BYTES) => {
                frame::put_framed_content(&mut self.buffer, channel, size, framed)
            }
            _ => self.content(channel, message),
        }
    }

    fn content(&mut self, channel: u16, message: &Message) {
        let (body, changed) = (message.body(), message.properties_without_bcc());
        frame::put_header(
            &mut self.buffer,
            channel,
            body.len(),
            changed.as_deref().unwrap_or(message.property_bytes()),
        );
        if body.len() < UNCOPIED_BODY_BYTES {
            return frame::put_body(&mut self.buffer, channel, body, self.frame_max);
        }
        let mut body = message.shared_body();
        self.body_bytes += body.len();
        while !body.is_empty() {
            let piece = body.split_to(body.len().min(self.frame_max as usize - frame::OVERHEAD_BYTES));
            frame::put_head(&mut self.buffer, FrameKind::Body, channel, piece.len());
            self.bodies.push_back((self.buffer.len(), piece));
            self.buffer.push(frame::END);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_writes_of_any_size_send_the_same_bytes() {
        for write_size in [1, 7, 4088, 5000, usize::MAX] {
            let (mut output, mut expected, mut written) = (Output::default(), Vec::new(), Vec::<u8>::new());
            output.set_frame_max(4096);
            for size in [0, 10, 4096, 9000, 3] {
                let body: Vec<u8> = (0..size).map(|number| number as u8).collect();
                output.message(1, &Method::BasicGetEmpty {}, &Message::new(b"", b"", &[0, 0], &body).unwrap());
                frame::put_method(&mut expected, 1, &Method::BasicGetEmpty {});
                frame::put_header(&mut expected, 1, size, &[0, 0]);
                frame::put_body(&mut expected, 1, &body, 4096);
            }
            while !output.is_empty() {
                let before = written.len();
                written.extend(output.slices().iter().flat_map(|slice| slice.iter()).take(write_size));
                output.advance(written.len() - before);
            }
            assert_eq!(written, expected);
        }
    }
}
