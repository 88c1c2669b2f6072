//! How much memory the messages of a shard's queues take, and may take.
//!
//! A message that several queues share is counted by each, so the figures err on the high side.

use crate::limits;

/// About what an unacked or requeued message takes in its queue and its session, even when it has been paged out.
const TRACKED_BYTES: usize = 160;
/// The most that is kept in memory although it is also in the log, if the budget is generous.
const CACHE_BYTES: usize = 16 << 20;
const FETCH_BYTES: std::ops::RangeInclusive<usize> = 2 << 10..=512 << 10;

/// Whether a message is likely to be read soon, which decides how much of the cache it may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadDemand {
    Soon,
    Later,
}

/// A shard's memory budget for messages. Everything that a queue adds here, it must remove again.
#[derive(Debug)]
pub struct MessageMemory {
    budget_bytes: usize,
    /// The part of the budget that connections and tracked messages use.
    lent_bytes: usize,
    /// All messages that queues hold in memory.
    resident_bytes: usize,
    /// The resident messages that are ready and also in the log, plus the room reserved for fetches.
    cached_bytes: usize,
    /// The messages of all queues that have an entry in memory wherever their bodies are: the unacked ones, and those
    /// that have come back from consumers.
    tracked: usize,
    /// Whether consumers without a prefetch are held to [`limits::UNACKED_CAP`].
    pub(crate) is_capping: bool,
}

impl MessageMemory {
    pub fn new(budget_bytes: usize) -> Self {
        Self { budget_bytes, lent_bytes: 0, resident_bytes: 0, cached_bytes: 0, tracked: 0, is_capping: false }
    }

    pub fn set_budget(&mut self, budget_bytes: usize) {
        self.budget_bytes = budget_bytes;
    }

    pub fn resident_bytes(&self) -> usize {
        self.resident_bytes
    }

    #[inline]
    pub(in crate::queue) fn add_resident(&mut self, bytes: usize) {
        self.resident_bytes += bytes;
    }

    #[inline]
    pub(in crate::queue) fn remove_resident(&mut self, bytes: usize) {
        debug_assert!(bytes <= self.resident_bytes, "only memory that was charged is given back");
        self.resident_bytes -= bytes;
    }

    #[inline]
    pub(in crate::queue) fn add_cached(&mut self, bytes: usize) {
        self.cached_bytes += bytes;
    }

    #[inline]
    pub(in crate::queue) fn remove_cached(&mut self, bytes: usize) {
        debug_assert!(bytes <= self.cached_bytes, "only cache that was charged is given back");
        self.cached_bytes -= bytes;
    }

    #[inline]
    pub(in crate::queue) fn add_tracked(&mut self, messages: usize) {
        self.tracked += messages;
    }

    #[inline]
    pub(in crate::queue) fn remove_tracked(&mut self, messages: usize) {
        debug_assert!(messages <= self.tracked, "only a tracked message stops being tracked");
        self.tracked -= messages;
    }

    /// The part of the budget that connections may use.
    pub(crate) fn lendable_bytes(&self) -> usize {
        self.budget_bytes / 4 * 3
    }

    /// Sets aside `bytes` for connections, and room for the entries of tracked messages. Messages are paged out to make
    /// up for it.
    pub fn lend(&mut self, bytes: usize) {
        self.lent_bytes = (bytes + self.tracked * TRACKED_BYTES).min(self.lendable_bytes());
    }

    pub fn is_empty(&self) -> bool {
        self.resident_bytes == 0 && self.cached_bytes == 0 && self.tracked == 0
    }

    /// Whether messages should be paged out.
    #[inline]
    pub fn is_short(&self) -> bool {
        self.resident_bytes + self.lent_bytes > self.budget_bytes + self.cached_bytes
    }

    /// Whether paging has fallen so far behind that publishers must wait.
    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.resident_bytes > self.budget_bytes + self.budget_bytes / 4 + self.cached_bytes
    }

    /// Whether the shard has too many unacked messages. Capping ends only once an eighth has been settled, so that it
    /// does not come and go with each ack.
    pub(crate) fn should_cap(&self) -> bool {
        let most = limits::UNACKED_MESSAGES.max(self.budget_bytes / TRACKED_BYTES);
        self.tracked > if self.is_capping { most - most / 8 } else { most }
    }

    fn cache_bytes(&self) -> usize {
        CACHE_BYTES.min(self.budget_bytes / 4)
    }

    /// Whether a queue that has `own_bytes` in the cache may keep one more stored message there. Queues without
    /// consumers, and any single one, leave room for the others.
    #[inline]
    pub(in crate::queue) fn may_cache(&self, own_bytes: usize, demand: ReadDemand) -> bool {
        let share = if demand == ReadDemand::Soon { self.cache_bytes() } else { self.cache_bytes() / 8 };
        self.cached_bytes < share && own_bytes < self.cache_bytes() * 2 / 3
    }

    /// Whether an unacked message that is in the log stays in memory too, in case it is requeued.
    #[inline]
    pub(in crate::queue) fn may_keep_unacked(&self) -> bool {
        self.resident_bytes < self.cache_bytes()
    }

    /// Whether a queue that has `own_bytes` left in the cache should fetch more before it runs out.
    #[inline]
    pub(in crate::queue) fn should_read_ahead(&self, own_bytes: usize, last_bytes: usize) -> bool {
        self.cached_bytes < self.cache_bytes() && own_bytes < last_bytes
    }

    /// How much to read ahead for a queue that read `last_bytes` the last time. That doubles while the cache has room
    /// and shrinks as it fills, so that the first to ask do not take it all and any number of queues fit.
    pub(in crate::queue) fn fetch_bytes(&self, last_bytes: usize) -> usize {
        (self.cache_bytes().saturating_sub(self.cached_bytes) / 32)
            .min(last_bytes.saturating_mul(2))
            .clamp(*FETCH_BYTES.start(), *FETCH_BYTES.end())
    }
}
