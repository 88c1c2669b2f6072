//! The bytes that wait for a connection's socket. Small pieces are copied together, and large bodies are not copied.

use std::collections::VecDeque;
use std::io::IoSlice;

use arrayvec::ArrayVec;
use bytes::{Buf, Bytes};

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
    share_bytes: usize,
    is_broken: bool,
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
            share_bytes: limits::CONGESTED_BYTES,
            is_broken: false,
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
        let mut at = self.sent;
        let ends = self.bodies.iter().map(|(offset, body)| (*offset, &body[..])).chain([(self.buffer.len(), &[][..])]);
        let pieces = ends.flat_map(|(offset, body)| [&self.buffer[std::mem::replace(&mut at, offset)..offset], body]);
        pieces.filter(|piece| !piece.is_empty()).take(SLICES_PER_WRITE).map(IoSlice::new).collect()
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
        *self = Self { is_broken: true, total_sent: self.total_sent, writes: self.writes, ..Self::default() };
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
        if self.len() >= self.share_bytes || self.is_broken { Congestion::Congested } else { Congestion::Clear }
    }

    pub(super) fn set_share(&mut self, bytes: usize) {
        self.share_bytes = bytes.min(limits::CONGESTED_BYTES);
    }

    pub(super) fn total_sent(&self) -> u64 {
        self.total_sent
    }

    /// Frees the buffers if they hold nothing.
    pub(super) fn shrink(&mut self) {
        if self.is_empty() {
            (self.buffer, self.bodies) = Default::default();
        }
    }
}
