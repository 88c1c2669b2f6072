//! The prefetch window that all consumers of a session share.
//!
//! The session owns the window, and a queue borrows from it one delivery at a time, only for a message that is ready.
//! Queues that were denied are served first and in order, so a busy queue cannot starve a quiet one.

use std::collections::BTreeMap;

use crate::collections::LazyBox;
use crate::command::SubscriptionKey;

#[derive(Debug, Default)]
pub struct GlobalPrefetch {
    /// 0 for no limit.
    limit: u16,
    /// Unacked deliveries to consumers, and loans that are neither used nor repaid yet.
    used: usize,
    /// By their place in line.
    denied: LazyBox<BTreeMap<u64, SubscriptionKey>>,
}

impl GlobalPrefetch {
    pub fn is_on(&self) -> bool {
        self.limit > 0
    }

    pub fn limit(&self) -> u16 {
        self.limit
    }

    pub fn set_limit(&mut self, limit: u16) {
        self.limit = limit;
    }

    #[inline]
    pub fn occupy(&mut self) {
        self.used += 1;
    }

    #[inline]
    pub fn release(&mut self) {
        self.used -= 1;
    }

    /// Grants a loan if the window has room. No consumer is waiting then, since waiting consumers get any room first.
    pub fn try_lend(&mut self) -> bool {
        let has_room = self.limit == 0 || self.used < self.limit.into();
        self.used += usize::from(has_room);
        has_room
    }

    /// Returns the consumer's place.
    pub fn join_line(&mut self, consumer: SubscriptionKey) -> u64 {
        let place = self.denied.get().last_key_value().map_or(0, |(last, _)| last + 1);
        self.denied.get().insert(place, consumer);
        place
    }

    pub fn leave_line(&mut self, place: Option<u64>) {
        if let Some(place) = place {
            self.denied.get().remove(&place);
        }
    }

    /// The next waiting consumer that can have a loan, which is thereby granted. With no limit, none needs one.
    #[inline]
    pub fn next_borrower(&mut self) -> Option<SubscriptionKey> {
        if self.denied.existing().is_none_or(BTreeMap::is_empty) || !self.is_on() || !self.try_lend() {
            None
        } else {
            self.denied.get().pop_first().map(|(_, consumer)| consumer)
        }
    }
}
