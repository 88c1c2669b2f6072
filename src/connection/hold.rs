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
    /// Whether a rationed connection may have this much unparsed, or unsent, and still go on.
    #[inline]
    pub(super) fn is_little(bytes: usize) -> bool {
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
