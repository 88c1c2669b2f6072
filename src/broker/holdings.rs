//! The memory that a shard's connections hold: unfinished messages, open transactions, and what they have not read.
//!
//! Within the budget nobody notices. Beyond it, those that hold much are read one at a time, so that each can finish
//! what it has begun, and those that finish nothing are closed. Those that hold little are always served.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::connection::Hold;
use crate::id::Millis;
use crate::limits;

const REVIEW_MILLIS: u64 = 100;
/// What a connection may hold beside the one body that it is finishing.
const MARGIN_BYTES: usize = 2 << 20;

#[derive(Debug)]
struct Holder {
    hold: Hold,
    /// When it last let go of something, and the most that it has held since.
    since: Millis,
    peak_bytes: usize,
}

impl Holder {
    /// Returns whether it has let go of a good part. The time for which it was told to wait is not held against it.
    fn follow(&mut self, hold: Hold, now: Millis) -> bool {
        let has_let_go = hold.bytes < self.peak_bytes - self.peak_bytes / 8;
        if has_let_go || self.hold.is_throttled {
            (self.since, self.peak_bytes) = (now, 0);
        }
        (self.hold, self.peak_bytes) = (hold, self.peak_bytes.max(hold.bytes));
        has_let_go
    }
}

/// The one holder that is read while memory is short.
#[derive(Clone, Copy, Debug)]
struct Turn {
    slot: u32,
    /// Beyond this it is not finishing one message, but beginning more.
    most_bytes: usize,
}

#[derive(Debug)]
pub struct Holdings {
    budget_bytes: usize,
    turn_bytes: usize,
    total_bytes: usize,
    /// By slot, those that hold more than [`limits::UNCOUNTED_BYTES`].
    holders: BTreeMap<u32, Holder>,
    turn: Option<Turn>,
    /// When a turn last ended with memory given back. For as long as that goes on, waiting is nobody's fault.
    eased_at: Millis,
    next_review: Millis,
    has_news: bool,
}

impl Holdings {
    /// The budget has room for at least one body of the largest size.
    pub fn new(budget_bytes: usize, body_bytes: usize) -> Self {
        let turn_bytes = body_bytes + MARGIN_BYTES;
        let (total_bytes, holders, turn, eased_at, next_review, has_news) = Default::default();
        let budget_bytes = budget_bytes.max(turn_bytes);
        Self { budget_bytes, turn_bytes, total_bytes, holders, turn, eased_at, next_review, has_news }
    }

    pub fn budget_bytes(&self) -> usize {
        self.budget_bytes
    }

    pub fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    #[inline]
    pub fn is_short(&self) -> bool {
        self.total_bytes > self.budget_bytes
    }

    /// Takes note of what a connection holds now. Returns whether it must wait.
    #[inline]
    pub fn note(&mut self, slot: u32, hold: Hold, now: Millis) -> bool {
        let is_holder = hold.bytes > limits::UNCOUNTED_BYTES;
        if is_holder || self.holders.contains_key(&slot) {
            self.update(slot, is_holder.then_some(hold), now);
        }
        is_holder && self.is_short() && !self.has_turn(slot)
    }

    fn has_turn(&self, slot: u32) -> bool {
        self.turn.is_some_and(|turn| turn.slot == slot)
    }

    /// `None` for one that holds next to nothing.
    fn update(&mut self, slot: u32, hold: Option<Hold>, now: Millis) {
        let (was_short, had_turn, new) = (self.is_short(), self.has_turn(slot), hold.unwrap_or_default());
        let holder = self.holders.entry(slot).or_insert(Holder { hold: Hold::default(), since: now, peak_bytes: 0 });
        self.total_bytes = self.total_bytes - holder.hold.all_bytes() + new.all_bytes();
        let has_let_go = holder.follow(new, now);
        if hold.is_none() {
            self.holders.remove(&slot);
        }
        if had_turn && has_let_go {
            self.eased_at = now;
        }
        let is_turn_over = had_turn && (has_let_go || new.is_throttled);
        if was_short != self.is_short() || is_turn_over || self.turn.is_none() && self.is_short() && new.needs_input() {
            self.pass_turn(slot);
            self.has_news |= was_short;
        }
    }

    /// It goes round in the order of the slots, to those who need only to be read.
    fn pass_turn(&mut self, from: u32) {
        let round = self.holders.range(from + 1..).chain(self.holders.range(..=from));
        let next = round.take_while(|_| self.is_short()).find(|(_, holder)| holder.hold.needs_input());
        self.turn = next.map(|(&slot, holder)| Turn { slot, most_bytes: holder.hold.bytes + self.turn_bytes });
    }

    /// The holders, if some of them may no longer have to wait.
    pub fn take_news(&mut self) -> Vec<u32> {
        if std::mem::take(&mut self.has_news) { self.holders.keys().copied().collect() } else { Vec::new() }
    }

    /// The connections that must be closed: first those that have held the most for the longest.
    pub fn take_victims(&mut self, now: Millis) -> Vec<u32> {
        let ceiling_bytes = self.budget_bytes + self.budget_bytes / 2 + self.turn_bytes;
        let overstepper = self.turn.filter(|turn| self.holders[&turn.slot].hold.bytes > turn.most_bytes);
        let mut victims = Vec::from_iter(overstepper.map(|turn| turn.slot));
        victims.iter().for_each(|slot| self.update(*slot, None, now));
        if self.total_bytes <= if now < self.next_review { ceiling_bytes } else { self.budget_bytes } {
            return victims;
        }
        self.next_review = now + REVIEW_MILLIS;
        let suspects = self.holders.iter().filter(|(_, holder)| !holder.hold.is_throttled).map(|(&slot, holder)| {
            let idle_millis = now - holder.since.max(if holder.hold.needs_input() { self.eased_at } else { 0 });
            (Reverse(holder.hold.bytes as u64 * (now - holder.since + 1)), slot, idle_millis)
        });
        let mut suspects = Vec::from_iter(suspects);
        suspects.sort_unstable();
        for (_, slot, idle_millis) in suspects {
            let is_urgent = self.total_bytes > ceiling_bytes && !self.has_turn(slot);
            if is_urgent || self.is_short() && idle_millis > limits::HOLDING_MILLIS {
                self.update(slot, None, now);
                victims.push(slot);
            }
        }
        victims
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;
    const NOBODY: [u32; 0] = [];

    fn holding(mebibytes: usize) -> Hold {
        Hold { bytes: mebibytes * MIB, ..Hold::default() }
    }

    /// Three connections hold 4 MiB each of a budget of 10, and the first has the turn.
    fn short() -> Holdings {
        let mut holdings = Holdings::new(10 * MIB, 8 * MIB);
        (0..3).for_each(|slot| _ = holdings.note(slot, holding(4), 0));
        holdings
    }

    #[test]
    fn holders_take_turns_while_memory_is_short_and_others_never_wait() {
        let mut holdings = short();
        assert_eq!([0, 1, 2].map(|slot| holdings.note(slot, holding(4), 0)), [false, true, true]);
        assert!(!holdings.note(3, Hold { bytes: 100, ..Hold::default() }, 0));
        assert!(holdings.note(0, holding(3), 0));
        assert_eq!(holdings.take_news(), [0, 1, 2]);
        assert_eq!([1, 2].map(|slot| holdings.note(slot, holding(4), 0)), [false, true]);
        holdings.note(1, holding(0), 0);
        assert!(!holdings.note(2, holding(4), 0));
    }

    #[test]
    fn only_as_many_are_closed_as_it_takes_and_only_after_their_time() {
        let mut holdings = short();
        holdings.note(1, holding(5), 0);
        assert_eq!(holdings.take_victims(limits::HOLDING_MILLIS), NOBODY);
        assert_eq!(holdings.take_victims(limits::HOLDING_MILLIS + REVIEW_MILLIS), [1]);
        assert_eq!(holdings.take_victims(3_600_000), NOBODY);
    }

    #[test]
    fn those_who_wait_their_turn_are_spared_while_others_finish() {
        let mut holdings = short();
        holdings.note(0, holding(3), 3000);
        assert_eq!(holdings.take_victims(4000), NOBODY);
    }

    #[test]
    fn one_who_uses_its_turn_to_begin_more_is_closed_at_once() {
        let mut holdings = short();
        holdings.note(0, holding(15), 0);
        assert_eq!(holdings.take_victims(0), [0]);
    }

    #[test]
    fn a_blocked_publisher_is_not_closed() {
        let mut holdings = Holdings::new(10 * MIB, MIB);
        holdings.note(0, Hold { is_throttled: true, ..holding(100) }, 0);
        assert_eq!(holdings.take_victims(3_600_000), NOBODY);
    }
}
