//! Replaces receive buffers that are nearly full, and uses them again once no message points into them.

use std::collections::VecDeque;

use bytes::BytesMut;

/// The most reads in one turn. io_uring has a buffer for each, and requires a power of two.
pub const READS_PER_TURN: u16 = 32;
/// The size of a buffer, and so the most that is read from one connection in one turn.
pub const BUFFER_BYTES: usize = 256 << 10;
/// A buffer with less room left than this is replaced.
const MIN_BYTES: usize = 64 << 10;

/// The buffers that were replaced most recently, with the latest first.
pub struct BufferRecycler {
    retired: VecDeque<BytesMut>,
    most_retired: usize,
}

impl BufferRecycler {
    pub fn new(most_retired: usize) -> Self {
        Self { retired: VecDeque::new(), most_retired }
    }

    /// Prepares a buffer, whose filled part has been split off, for another read.
    #[inline]
    pub fn make_room(&mut self, buffer: &mut BytesMut) {
        if !buffer.try_reclaim(BUFFER_BYTES) && buffer.capacity() < MIN_BYTES {
            let free = self.retired.iter_mut().position(|retired| retired.try_reclaim(BUFFER_BYTES));
            let fresh = free.and_then(|index| self.retired.remove(index));
            let fresh = fresh.unwrap_or_else(|| BytesMut::with_capacity(BUFFER_BYTES));
            self.retired.push_front(std::mem::replace(buffer, fresh));
            self.retired.truncate(self.most_retired);
        }
    }
}
