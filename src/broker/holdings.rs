//! The memory that a shard's connections hold: unfinished messages, open transactions, and what they have not read.
//!
//! Within the budget nobody notices. Beyond it, those that hold much are rationed: they are parsed one at a time, so
//! that each can finish what it has begun, and those that finish nothing are closed. All others are served as usual.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::client::ConnectionMemory;
use crate::id::Millis;
use crate::limits::{HOLDING_MILLIS, UNCOUNTED_BYTES};

/// How often holders are reviewed, and how long one keeps its turn without using it.
const REVIEW_MILLIS: u64 = 100;
/// What a connection may hold beside the one body that it is finishing.
const MARGIN_BYTES: usize = 2 << 20;

#[derive(Debug)]
struct Holder {
    hold: ConnectionMemory,
    /// The most that it has held since it last let go of a good part.
    peak_bytes: usize,
    /// When it last let go or grew by much.
    moved_at: Millis,
    /// When it last let go, or last had to wait for the broker.
    excused_at: Millis,
}

impl Holder {
    fn new(now: Millis) -> Self {
        Self { hold: ConnectionMemory::default(), peak_bytes: 0, moved_at: now, excused_at: now }
    }

    /// Whether it is the broker that keeps it from letting go.
    fn is_excused(&self, has_turn: bool) -> bool {
        self.hold.is_throttled || self.hold.needs_turn() && !has_turn
    }

    /// Returns whether it has let go.
    fn follow(&mut self, hold: ConnectionMemory, now: Millis) -> bool {
        let has_let_go = hold.bytes < self.peak_bytes - self.peak_bytes / 8;
        if has_let_go {
            (self.excused_at, self.peak_bytes) = (now, 0);
        }
        if has_let_go || hold.bytes > self.hold.bytes + UNCOUNTED_BYTES {
            self.moved_at = now;
        }
        (self.hold, self.peak_bytes) = (hold, self.peak_bytes.max(hold.bytes));
        has_let_go
    }
}

/// The one holder that is not rationed.
#[derive(Clone, Copy, Debug)]
struct Turn {
    slot: u32,
    /// What it held at the beginning, and at the last review.
    first_bytes: usize,
    reviewed_bytes: Option<usize>,
}

#[derive(Debug)]
pub struct Holdings {
    budget_bytes: usize,
    /// One that grows by more in its turn is not finishing a message, but beginning others.
    turn_bytes: usize,
    total_bytes: usize,
    /// By slot, those that hold more than [`UNCOUNTED_BYTES`].
    holders: BTreeMap<u32, Holder>,
    /// By slot, when a holder last finished all that it had begun.
    finished_at: BTreeMap<u32, Millis>,
    turn: Option<Turn>,
    next_review: Millis,
    /// Those that were rationed and may not be any more.
    released: Vec<u32>,
}

impl Holdings {
    /// The budget has room for at least one body of the largest size.
    pub fn new(budget_bytes: usize, body_bytes: usize) -> Self {
        let turn_bytes = body_bytes + MARGIN_BYTES;
        let (total_bytes, holders, finished_at, turn, next_review, released) = Default::default();
        Self {
            budget_bytes: budget_bytes.max(turn_bytes),
            turn_bytes,
            total_bytes,
            holders,
            finished_at,
            turn,
            next_review,
            released,
        }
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

    #[inline]
    pub fn is_rationed(&self, slot: u32) -> bool {
        self.is_short() && self.holders.contains_key(&slot) && !self.has_turn(slot)
    }

    fn has_turn(&self, slot: u32) -> bool {
        self.turn.is_some_and(|turn| turn.slot == slot)
    }

    /// One that has lately finished something is likely to do so again. It is served first, and closed last.
    fn is_proven(&self, slot: u32, now: Millis) -> bool {
        self.finished_at.get(&slot).is_some_and(|then| now <= then + HOLDING_MILLIS)
    }

    pub fn next_released(&mut self) -> Option<u32> {
        self.released.pop()
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.is_short().then_some(self.next_review)
    }

    /// Takes note of what a connection holds now.
    #[inline]
    pub fn note(&mut self, slot: u32, hold: ConnectionMemory, now: Millis) {
        if hold.bytes > UNCOUNTED_BYTES {
            self.update(slot, hold, now);
        } else if self.holders.contains_key(&slot) {
            self.forget(slot, now);
            self.finished_at.insert(slot, now);
        }
    }

    fn update(&mut self, slot: u32, hold: ConnectionMemory, now: Millis) {
        let (was_short, has_turn) = (self.is_short(), self.has_turn(slot));
        let holder = self.holders.entry(slot).or_insert_with(|| Holder::new(now));
        self.total_bytes = self.total_bytes - holder.hold.all_bytes() + hold.all_bytes();
        if holder.is_excused(has_turn) {
            holder.excused_at = now;
        }
        let has_let_go = holder.follow(hold, now);
        let passes = if has_turn { has_let_go || hold.is_throttled } else { self.turn.is_none() && hold.needs_turn() };
        self.after_change(slot, was_short, passes, now);
    }

    #[inline]
    pub fn forget(&mut self, slot: u32, now: Millis) {
        if let Some(holder) = self.holders.remove(&slot) {
            let was_short = self.is_short();
            self.total_bytes -= holder.hold.all_bytes();
            self.after_change(slot, was_short, self.has_turn(slot), now);
        }
    }

    fn after_change(&mut self, slot: u32, was_short: bool, passes_turn: bool, now: Millis) {
        if was_short && !self.is_short() {
            self.turn = None;
            self.released.extend(self.holders.keys());
        } else if passes_turn && self.is_short() {
            self.pass_turn(slot, now);
        }
    }

    /// It goes round in the order of the slots.
    fn pass_turn(&mut self, from: u32, now: Millis) {
        let round = self.holders.range(from + 1..).chain(self.holders.range(..=from));
        let waiting = round.filter(|(_, holder)| holder.hold.needs_turn());
        let next = waiting.min_by_key(|(slot, _)| !self.is_proven(**slot, now));
        self.turn = next.map(|(&slot, holder)| Turn { slot, first_bytes: holder.hold.bytes, reviewed_bytes: None });
        if let Some(Turn { slot, .. }) = self.turn {
            self.holders.entry(slot).and_modify(|holder| holder.excused_at = now);
            self.released.push(slot);
        }
    }

    /// While memory is short: the connections that must be closed. They are forgotten.
    pub fn review(&mut self, now: Millis) -> Vec<u32> {
        let (is_due, mut victims) = (now >= self.next_review, Vec::new());
        if let Some(turn) = &mut self.turn {
            let (slot, bytes) = (turn.slot, self.holders[&turn.slot].hold.bytes);
            if bytes > turn.first_bytes + self.turn_bytes {
                self.forget(slot, now);
                victims.push(slot);
            } else if is_due && turn.reviewed_bytes.replace(bytes).is_some_and(|it| bytes < it + UNCOUNTED_BYTES) {
                self.pass_turn(slot, now);
            }
        } else if is_due {
            self.pass_turn(0, now);
        }
        if is_due || self.is_desperate() {
            self.next_review = if is_due { now + REVIEW_MILLIS } else { self.next_review };
            self.choose_victims(&mut victims, now);
        }
        victims
    }

    /// Whether there is no time left to give anyone.
    fn is_desperate(&self) -> bool {
        self.total_bytes > self.budget_bytes + self.budget_bytes / 2 + self.turn_bytes
    }

    /// Those go first that have sat on the most for the longest, and those last that only wait for their turn.
    fn choose_victims(&mut self, victims: &mut Vec<u32>, now: Millis) {
        let suspects = self.holders.iter().filter(|(_, holder)| !holder.hold.is_throttled).map(|(&slot, holder)| {
            let is_overdue = !holder.is_excused(self.has_turn(slot)) && now > holder.excused_at + HOLDING_MILLIS;
            let burden = holder.hold.bytes as u64 * (now - holder.moved_at + 1);
            ((self.is_proven(slot, now), holder.hold.needs_turn(), Reverse(burden)), slot, is_overdue)
        });
        let mut suspects = Vec::from_iter(suspects);
        suspects.sort_unstable();
        for (_, slot, is_overdue) in suspects {
            if is_overdue && self.is_short() || self.is_desperate() && !self.has_turn(slot) {
                self.forget(slot, now);
                victims.push(slot);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;
    const NOBODY: [u32; 0] = [];

    /// It has sent nothing further.
    fn stalled(mebibytes: usize) -> ConnectionMemory {
        ConnectionMemory { bytes: mebibytes * MIB, ..ConnectionMemory::default() }
    }

    fn sending(mebibytes: usize) -> ConnectionMemory {
        ConnectionMemory { unparsed_bytes: 100_000, ..stalled(mebibytes) }
    }

    /// With a budget of 10 MiB.
    fn holdings_of<const N: usize>(holds: [ConnectionMemory; N]) -> Holdings {
        let mut holdings = Holdings::new(10 * MIB, 8 * MIB);
        (0..).zip(holds).for_each(|(slot, hold)| holdings.note(slot, hold, 0));
        holdings
    }

    #[test]
    fn holders_take_turns_while_memory_is_short_and_others_are_not_rationed() {
        let mut holdings = holdings_of([
            sending(4),
            sending(4),
            sending(4),
            ConnectionMemory { bytes: 100, ..ConnectionMemory::default() },
        ]);
        let rationed = |holdings: &Holdings| [0, 1, 2, 3].map(|slot| holdings.is_rationed(slot));
        assert_eq!(rationed(&holdings), [false, true, true, false]);
        holdings.note(0, sending(3), 0);
        assert_eq!((holdings.next_released(), rationed(&holdings)), (Some(1), [true, false, true, false]));
        holdings.note(1, sending(0), 0);
        assert_eq!(rationed(&holdings), [false; 4]);
    }

    #[test]
    fn only_as_many_are_closed_as_it_takes_and_only_after_their_time() {
        let mut holdings = holdings_of([stalled(4), stalled(5), stalled(4)]);
        assert_eq!(holdings.review(HOLDING_MILLIS), NOBODY);
        assert_eq!(holdings.review(HOLDING_MILLIS + REVIEW_MILLIS), [1]);
    }

    #[test]
    fn one_who_waits_for_its_turn_outlives_smaller_ones_that_have_stalled() {
        let mut holdings = holdings_of([stalled(2), stalled(2), sending(1), stalled(1), sending(6)]);
        assert!(holdings.is_rationed(4));
        let victims = holdings.review(2 * HOLDING_MILLIS);
        assert!(!victims.contains(&4) && !holdings.is_short(), "{victims:?}");
    }

    #[test]
    fn a_sudden_crowd_is_thinned_at_once_and_not_at_the_cost_of_those_who_wait() {
        let mut holdings = holdings_of([stalled(1); 20]);
        [20, 21].into_iter().for_each(|slot| holdings.note(slot, sending(4), 0));
        assert_eq!(holdings.review(0), [0, 1, 2, 3]);
    }

    #[test]
    fn one_who_is_between_two_reads_outlives_a_crowd_that_has_stalled() {
        let mut holdings = holdings_of([stalled(1); 22]);
        holdings.note(21, stalled(5), 50);
        assert_eq!(holdings.review(50), [0]);
    }

    #[test]
    fn one_who_has_just_finished_a_message_outlives_a_crowd_that_waits_and_goes_before_it() {
        let mut holdings = holdings_of([sending(1); 22]);
        [stalled(0), stalled(5)].into_iter().for_each(|hold| holdings.note(21, hold, 0));
        let victims = holdings.review(0);
        assert!(!victims.is_empty() && !victims.contains(&21), "{victims:?}");
        holdings.note(21, sending(5), 0);
        holdings.review(REVIEW_MILLIS);
        assert!(!holdings.is_rationed(21));
    }

    #[test]
    fn a_turn_that_is_not_used_passes_on() {
        let mut holdings = holdings_of([sending(4), sending(4), sending(4)]);
        holdings.note(0, stalled(4), 0);
        assert_eq!([0, REVIEW_MILLIS].map(|now| holdings.review(now)), [NOBODY; 2]);
        assert!(holdings.is_rationed(0) && !holdings.is_rationed(1));
    }

    #[test]
    fn one_who_uses_its_turn_to_begin_more_is_closed_at_once() {
        let mut holdings = holdings_of([sending(4), sending(4), sending(4)]);
        holdings.note(0, sending(15), 0);
        assert_eq!(holdings.review(0), [0]);
    }

    #[test]
    fn a_blocked_publisher_is_not_closed() {
        let mut holdings = holdings_of([ConnectionMemory { is_throttled: true, ..stalled(100) }]);
        assert_eq!(holdings.review(3_600_000), NOBODY);
    }
}
