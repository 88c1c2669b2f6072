//! The reading side of a connection: what it has not parsed yet, and whether the shard is to read its socket.

use bytes::Bytes;

use super::SocketOutput;
use super::frame_input::FrameInput;
use crate::client::{Client, ConnectionMemory};

#[derive(Debug, Default)]
pub struct SocketInput {
    pub(super) frames: FrameInput,
    /// A whole frame that could not be carried out yet. It comes before everything in `frames`.
    stalled_frame: Option<Box<Bytes>>,
    pub(super) has_peer_hung_up: bool,
    /// See [`SocketConnection::set_rationed`](super::SocketConnection::set_rationed).
    pub(super) is_rationed: bool,
    received_bytes: u64,
    reads: u64,
}

impl SocketInput {
    /// Goes on with the input of another front end, which has read the connection's first bytes.
    pub fn taken_over(frames: FrameInput, received_bytes: u64, reads: u64) -> Self {
        Self { frames, received_bytes, reads, ..Self::default() }
    }

    pub fn received_bytes(&self) -> u64 {
        self.received_bytes
    }

    pub fn reads(&self) -> u64 {
        self.reads
    }

    #[inline]
    pub fn wants_more(&self) -> bool {
        self.frames.is_used_up() && self.stalled_frame.is_none() && !self.has_peer_hung_up
    }

    #[inline]
    pub fn receive(&mut self, bytes: Bytes) {
        self.received_bytes += bytes.len() as u64;
        self.reads += 1;
        self.frames.receive(bytes);
    }

    pub fn stall(&mut self, frame: Bytes) {
        self.stalled_frame = Some(frame.into());
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled_frame.is_some()
    }

    #[inline]
    pub fn take_stalled(&mut self) -> Option<Bytes> {
        self.stalled_frame.take().map(|frame| *frame)
    }

    /// Whether there is something to parse. A stalled frame counts only if `may_retry` says so, and hides what follows.
    #[inline]
    pub fn has_frames(&self, may_retry: bool) -> bool {
        if self.stalled_frame.is_some() { may_retry } else { !self.frames.is_used_up() }
    }

    /// Whether the connection is rationed, and its last read is too large to be parsed before its turn.
    #[inline]
    pub fn awaits_turn(&self) -> bool {
        self.is_rationed && !ConnectionMemory::is_little(self.frames.unread_bytes())
    }

    /// Whether the connection is rationed, and its client must read some output before more input is parsed.
    #[inline]
    pub fn awaits_reader(&self, output: &SocketOutput) -> bool {
        self.is_rationed && !ConnectionMemory::is_little(output.len())
    }

    /// Drops everything that has not been parsed.
    pub fn discard(&mut self) {
        (self.frames, self.stalled_frame) = (FrameInput::default(), None);
    }

    /// The figures of the whole connection. `kept_bytes` is what it holds besides its input and its output.
    #[inline]
    pub fn memory(&self, output: &SocketOutput, client: &Client, kept_bytes: usize) -> ConnectionMemory {
        let held_input = self.frames.partial_bytes() + self.stalled_frame.as_deref().map_or(0, Bytes::len);
        ConnectionMemory {
            bytes: output.len() + held_input + kept_bytes,
            unsent_bytes: output.len(),
            unparsed_bytes: self.frames.unread_bytes(),
            is_throttled: client.is_throttled(),
        }
    }
}
