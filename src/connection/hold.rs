//! What a connection keeps in memory for its client, and what it would take to let go of that.

use crate::limits::UNCOUNTED_BYTES;

#[derive(Clone, Copy, Debug, Default)]
pub struct Hold {
    /// Unfinished frames and messages, frames set aside, open transactions, and unsent output.
    pub bytes: usize,
    /// The part of that which the client has yet to read.
    pub unsent_bytes: usize,
    /// What is left of the last read. It is no part of `bytes`, since a busy connection always has some.
    pub unparsed_bytes: usize,
    /// The broker has told it to wait.
    pub is_throttled: bool,
}

impl Hold {
    pub fn all_bytes(&self) -> usize {
        self.bytes + self.unparsed_bytes
    }

    /// Whether a rationed connection has more to parse than it may, and nothing else holds it up.
    pub fn needs_turn(&self) -> bool {
        self.unparsed_bytes > UNCOUNTED_BYTES && self.unsent_bytes <= UNCOUNTED_BYTES && !self.is_throttled
    }
}
