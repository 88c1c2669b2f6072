//! The memory that a connection keeps for its client.

use crate::limits::UNCOUNTED_BYTES;
use crate::refusal::{Refusal, RefusalKind};

/// What one connection holds at present. Its shard uses this to share out memory among its connections.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConnectionMemory {
    /// Unfinished messages, deferred input, open transactions and unsent output.
    pub bytes: usize,
    /// The part of `bytes` that the client has yet to read.
    pub unsent_bytes: usize,
    /// What is left of the last read. It is not counted in `bytes`, since a busy connection always has some.
    pub unparsed_bytes: usize,
    /// A shard has told the connection to stop publishing.
    pub is_throttled: bool,
}

impl ConnectionMemory {
    /// Whether a rationed connection may have this many bytes unparsed, or unsent, and still go on.
    #[inline]
    pub fn is_little(bytes: usize) -> bool {
        bytes <= UNCOUNTED_BYTES
    }

    pub fn all_bytes(&self) -> usize {
        self.bytes + self.unparsed_bytes
    }

    /// Whether a rationed connection has more to parse than it may, and nothing else holds it up.
    pub fn needs_turn(&self) -> bool {
        !Self::is_little(self.unparsed_bytes) && Self::is_little(self.unsent_bytes) && !self.is_throttled
    }
}

/// A limit on the memory that all sessions of a connection use for one purpose.
#[derive(Debug)]
pub struct MemoryAllowance {
    used_bytes: usize,
    limit_bytes: usize,
    /// Names the purpose in the refusal.
    purpose: &'static str,
}

impl MemoryAllowance {
    pub fn new(limit_bytes: usize, purpose: &'static str) -> Self {
        Self { used_bytes: 0, limit_bytes, purpose }
    }

    /// Raises the limit if two bodies of this size would exceed it.
    pub fn make_room_for(&mut self, body_bytes: u64) {
        self.limit_bytes = self.limit_bytes.max(2 * body_bytes as usize);
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    pub fn take(&mut self, bytes: usize) -> Result<(), Refusal> {
        if self.used_bytes + bytes > self.limit_bytes {
            let reason = format!("the {} of one connection may hold {} bytes", self.purpose, self.limit_bytes);
            return Err(RefusalKind::OverLimit.because(reason));
        }
        self.used_bytes += bytes;
        Ok(())
    }

    pub fn give_back(&mut self, bytes: usize) {
        debug_assert!(bytes <= self.used_bytes, "only what was taken is given back");
        self.used_bytes -= bytes;
    }
}
