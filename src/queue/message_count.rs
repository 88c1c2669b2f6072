//! The number and the size of a set of messages.

use std::ops;

use super::queue_entry::QueueEntry;

/// How many messages there are, and the size of their bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MessageCount {
    pub count: u64,
    pub body_bytes: u64,
}

impl MessageCount {
    #[inline]
    pub fn add(&mut self, entry: &QueueEntry) {
        self.count += 1;
        self.body_bytes += u64::from(entry.body_bytes);
    }

    #[inline]
    pub fn remove(&mut self, entry: &QueueEntry) {
        self.subtract(Self { count: 1, body_bytes: entry.body_bytes.into() });
    }

    #[inline]
    pub fn subtract(&mut self, other: Self) {
        self.count = self.count.saturating_sub(other.count);
        self.body_bytes = self.body_bytes.saturating_sub(other.body_bytes);
    }

    pub fn is_below(self, limit: Self) -> bool {
        self.count < limit.count && self.body_bytes < limit.body_bytes
    }

    /// Accounts for a part of the set that has changed from `before` to `after`.
    #[inline]
    pub fn replace(&mut self, before: Self, after: Self) {
        *self = *self + after;
        self.subtract(before);
    }
}

impl ops::Add for MessageCount {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { count: self.count + other.count, body_bytes: self.body_bytes + other.body_bytes }
    }
}
