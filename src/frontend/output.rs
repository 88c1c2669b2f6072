//! The bytes that wait for a connection's socket. Small pieces are copied together, and large bodies are not copied.

use std::collections::VecDeque;
use std::io::IoSlice;

use arrayvec::ArrayVec;
use bytes::{Buf, Bytes};
use tungstenite::protocol::frame::coding::{Control, OpCode};

use super::web_socket_output::{OpenMessage, WebSocketPayload, header};
use crate::client::Congestion;
use crate::limits;

const SLICES_PER_WRITE: usize = 256;
/// From this size on, a slice of its own in a vectored write is cheaper than a copy.
pub(super) const UNCOPIED_BODY_BYTES: usize = 4096;

#[derive(Debug)]
pub struct SocketOutput {
    buffer: Vec<u8>,
    /// How much of `buffer` the socket has taken.
    sent: usize,
    /// Pieces of large bodies, each with the offset in `buffer` at which it belongs.
    bodies: VecDeque<(usize, Bytes)>,
    body_bytes: usize,
    total_sent: u64,
    writes: u64,
    /// From this length on, the output is congested.
    share_bytes: u32,
    is_broken: bool,
    /// Present on a WebSocket.
    open_message: Option<Box<OpenMessage>>,
}

impl Default for SocketOutput {
    fn default() -> Self {
        Self {
            buffer: Vec::new(),
            sent: 0,
            bodies: VecDeque::new(),
            body_bytes: 0,
            total_sent: 0,
            writes: 0,
            share_bytes: limits::CONGESTED_BYTES as u32,
            is_broken: false,
            open_message: None,
        }
    }
}

impl SocketOutput {
    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len() - self.sent + self.body_bytes
    }

    /// How often the socket has taken bytes.
    pub fn writes(&self) -> u64 {
        self.writes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The unsent bytes, or `None` if they include a shared body.
    #[inline]
    pub fn as_one_slice(&self) -> Option<&[u8]> {
        self.bodies.is_empty().then(|| &self.buffer[self.sent..])
    }

    /// The first part of what waits, for one vectored write.
    pub fn slices(&self) -> ArrayVec<IoSlice<'_>, SLICES_PER_WRITE> {
        pieces(&self.buffer, self.sent, self.bodies.iter()).take(SLICES_PER_WRITE).map(IoSlice::new).collect()
    }

    /// The socket has taken `count` bytes.
    pub fn advance(&mut self, mut count: usize) {
        debug_assert!(count <= self.len());
        self.total_sent += count as u64;
        self.writes += 1;
        while let Some((offset, body)) = self.bodies.front_mut()
            && count > *offset - self.sent
        {
            count -= *offset - self.sent;
            self.sent = *offset;
            let taken = count.min(body.len());
            body.advance(taken);
            count -= taken;
            self.body_bytes -= taken;
            if body.is_empty() {
                self.bodies.pop_front();
            }
        }
        self.sent += count;
        if 2 * self.sent >= self.buffer.len() {
            self.buffer.drain(..self.sent);
            for (offset, _) in &mut self.bodies {
                *offset -= self.sent;
            }
            self.sent = 0;
        }
    }

    /// The socket takes nothing more. What waits is dropped, and the output stays congested for good.
    pub fn discard(&mut self) {
        // A WebSocket can still be closed in order, unless that would be in the middle of a message.
        let open_message = self.open_message.take().filter(|_| self.is_empty());
        *self =
            Self { is_broken: true, total_sent: self.total_sent, writes: self.writes, open_message, ..Self::default() };
    }

    /// From now on, the output is sent in WebSocket messages.
    pub fn use_web_socket(&mut self, payload: WebSocketPayload) {
        self.open_message = Some(OpenMessage { payload, start: self.total_sent }.into());
    }

    /// On a WebSocket, makes one message of what has been appended since the last call. The shard calls this before it
    /// writes, so a front end needs it only to keep its frames apart.
    #[inline]
    pub fn end_message(&mut self) {
        if self.open_message.is_some() {
            self.insert_header();
        }
    }

    #[inline(never)]
    fn insert_header(&mut self) {
        let end = self.total_appended();
        let Some(open) = self.open_message.as_deref_mut().filter(|open| open.start < end) else { return };
        let message_bytes = (end - open.start) as usize;
        // Going back from the end finds the message's first shared body, and its start in the buffer.
        let (mut first_body, mut buffered_bytes) = (self.bodies.len(), message_bytes);
        for (offset, body) in self.bodies.iter().rev() {
            if self.buffer.len() - offset >= buffered_bytes {
                break;
            }
            first_body -= 1;
            buffered_bytes -= body.len();
        }
        let start = self.buffer.len() - buffered_bytes;
        let header = header(
            open.payload.opcode_for(pieces(&self.buffer, start, self.bodies.range(first_body..))),
            message_bytes,
        );
        open.start = end + header.len() as u64;
        for (offset, _) in self.bodies.range_mut(first_body..) {
            *offset += header.len();
        }
        self.buffer.splice(start..start, header);
    }

    /// Appends a control frame, if this is the output of a WebSocket.
    pub fn push_control_frame(&mut self, kind: Control, payload: &[u8]) {
        self.end_message();
        let Some(open) = &mut self.open_message else { return };
        let header = header(OpCode::Control(kind), payload.len());
        open.start += (header.len() + payload.len()) as u64;
        self.buffer.extend(header.iter().chain(payload));
    }

    /// What the socket has taken, and what waits.
    pub fn total_appended(&self) -> u64 {
        self.total_sent + self.len() as u64
    }

    /// For appending small pieces.
    #[inline(always)]
    pub(super) fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Appends a piece without copying it.
    pub(super) fn push_shared(&mut self, piece: Bytes) {
        self.body_bytes += piece.len();
        self.bodies.push_back((self.buffer.len(), piece));
    }

    #[inline]
    pub(super) fn congestion(&self) -> Congestion {
        if self.len() >= self.share_bytes as usize || self.is_broken {
            Congestion::Congested
        } else {
            Congestion::Clear
        }
    }

    pub(super) fn set_share(&mut self, bytes: usize) {
        self.share_bytes = bytes.min(limits::CONGESTED_BYTES) as u32;
    }

    pub fn total_sent(&self) -> u64 {
        self.total_sent
    }

    /// Frees the buffers if they hold nothing.
    pub(super) fn shrink(&mut self) {
        if self.is_empty() {
            (self.buffer, self.bodies) = Default::default();
        }
    }
}

/// The bytes of `buffer` from `start` on, with each body in its place.
fn pieces<'a>(
    buffer: &'a [u8],
    mut start: usize,
    bodies: impl Iterator<Item = &'a (usize, Bytes)> + Clone,
) -> impl Iterator<Item = &'a [u8]> + Clone {
    let ends = bodies.map(|(offset, body)| (*offset, &body[..])).chain([(buffer.len(), &[][..])]);
    let pieces = ends.flat_map(move |(offset, body)| [&buffer[std::mem::replace(&mut start, offset)..offset], body]);
    pieces.filter(|piece| !piece.is_empty())
}
