//! The publishes that wait for the answers of their queues. They are confirmed in the order in which they were sent.

use std::collections::VecDeque;
use std::num::NonZeroU64;

/// The outcome of one or more publishes in a row. A session numbers its publishes from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confirm {
    pub last_number: u64,
    pub count: u64,
    /// False if a queue has refused the messages.
    pub is_accepted: bool,
}

#[derive(Debug)]
struct UnconfirmedPublish {
    open_answers: u32,
    is_refused: bool,
}

#[derive(Debug, Default)]
pub struct Confirms {
    /// The number of the last publish that has been confirmed.
    confirmed: u64,
    unconfirmed: VecDeque<UnconfirmedPublish>,
}

impl Confirms {
    #[inline]
    pub fn next_number(&self) -> NonZeroU64 {
        NonZeroU64::MIN.saturating_add(self.confirmed + self.unconfirmed.len() as u64)
    }

    pub fn unconfirmed_count(&self) -> usize {
        self.unconfirmed.len()
    }

    /// Adds a publish that has been sent to this many shards.
    #[inline]
    pub fn add(&mut self, open_answers: u32) {
        self.unconfirmed.push_back(UnconfirmedPublish { open_answers, is_refused: false });
    }

    #[inline]
    fn publish(&mut self, number: u64) -> &mut UnconfirmedPublish {
        &mut self.unconfirmed[(number - self.confirmed - 1) as usize]
    }

    pub fn expect_more(&mut self, number: u64, answers: u32) {
        self.publish(number).open_answers += answers;
    }

    #[inline]
    pub fn answer(&mut self, number: u64, is_taken: bool) {
        let publish = self.publish(number);
        debug_assert!(publish.open_answers > 0, "each shard answers a publish once");
        publish.open_answers -= 1;
        publish.is_refused |= !is_taken;
    }

    /// Takes the next publishes that are fully answered and have the same outcome.
    pub fn next_confirm(&mut self) -> Option<Confirm> {
        let is_refused = self.unconfirmed.front()?.is_refused;
        let is_alike = |publish: &&UnconfirmedPublish| publish.open_answers == 0 && publish.is_refused == is_refused;
        let count = self.unconfirmed.iter().take_while(is_alike).count();
        if count == 0 {
            return None;
        }
        self.unconfirmed.drain(..count);
        self.confirmed += count as u64;
        Some(Confirm { last_number: self.confirmed, count: count as u64, is_accepted: !is_refused })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_confirm_never_covers_a_publish_that_is_still_open() {
        let mut confirms = Confirms::default();
        for shards in [1, 2, 0, 1] {
            confirms.add(shards);
        }
        for number in [1, 2, 4] {
            confirms.answer(number, true);
        }
        assert_eq!(confirms.next_confirm(), Some(Confirm { last_number: 1, count: 1, is_accepted: true }));
        assert_eq!(confirms.next_confirm(), None);
        confirms.answer(2, true);
        assert_eq!(confirms.next_confirm(), Some(Confirm { last_number: 4, count: 3, is_accepted: true }));
    }

    #[test]
    fn one_refusal_nacks_a_publish_that_other_shards_took() {
        let mut confirms = Confirms::default();
        confirms.add(2);
        confirms.answer(1, false);
        confirms.answer(1, true);
        assert_eq!(confirms.next_confirm(), Some(Confirm { last_number: 1, count: 1, is_accepted: false }));
    }
}
