//! The memory budget for what a shard's connections hold: unfinished messages, open transactions and unsent output.
//!
//! While the total is within the budget, nothing is restricted. Beyond it, the connections that hold much are rationed:
//! only the one with the permit may parse input, so that each in turn can finish what it has begun. Connections that
//! finish nothing are closed. Connections that hold little are served as usual.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::client::ConnectionMemory;
use crate::id::Millis;
use crate::limits::{HOLDING_MILLIS, UNCOUNTED_BYTES};

/// How often the connections are reviewed while memory is short, and how long one may keep the permit without using it.
const REVIEW_MILLIS: u64 = 100;
/// What the connection with the permit may take besides the one body that it is finishing.
const MARGIN_BYTES: usize = 2 << 20;

/// A connection that holds more than [`UNCOUNTED_BYTES`], with its recent history.
#[derive(Debug)]
struct LargeConnection {
    memory: ConnectionMemory,
    /// The most that the connection has held since it last released memory, which means an eighth of its peak or more.
    peak_bytes: usize,
    /// When the connection last released memory or grew by much.
    changed_at: Millis,
    /// When the connection last released memory or had to wait for the broker. Its timeout counts from then.
    excused_at: Millis,
}

impl LargeConnection {
    fn new(now: Millis) -> Self {
        Self { memory: ConnectionMemory::default(), peak_bytes: 0, changed_at: now, excused_at: now }
    }

    /// Whether the broker itself keeps the connection from releasing memory.
    fn is_excused(&self, has_permit: bool) -> bool {
        self.memory.is_throttled || self.memory.needs_turn() && !has_permit
    }

    /// Records what the connection holds now. Returns whether it has released memory.
    fn update(&mut self, memory: ConnectionMemory, now: Millis) -> bool {
        let has_released = memory.bytes < self.peak_bytes - self.peak_bytes / 8;
        if has_released {
            self.excused_at = now;
            self.peak_bytes = 0;
        }
        if has_released || memory.bytes > self.memory.bytes + UNCOUNTED_BYTES {
            self.changed_at = now;
        }
        self.memory = memory;
        self.peak_bytes = self.peak_bytes.max(memory.bytes);
        has_released
    }
}

/// The permission to parse input while memory is short. One connection has it at a time.
#[derive(Clone, Copy, Debug)]
struct ParsePermit {
    slot: u32,
    /// What the connection held when it got the permit.
    initial_bytes: usize,
    /// What the connection held at the last review, if there has been one since.
    reviewed_bytes: Option<usize>,
}

/// Counts what each connection of a shard holds, and decides which connections to ration and which to close.
#[derive(Debug)]
pub struct ConnectionBudget {
    budget_bytes: usize,
    /// How much the connection with the permit may grow. One that grows by more is beginning new messages instead of
    /// finishing one.
    permit_bytes: usize,
    total_bytes: usize,
    /// The connections that hold more than [`UNCOUNTED_BYTES`], by slot.
    large_connections: BTreeMap<u32, LargeConnection>,
    /// When each slot's connection last finished all that it had begun.
    finished_at: BTreeMap<u32, Millis>,
    permit: Option<ParsePermit>,
    next_review: Millis,
    /// The slots of connections whose rationing may have ended, and that must be told.
    released: Vec<u32>,
}

impl ConnectionBudget {
    /// The budget is raised if necessary, so that it has room for one body of `body_bytes`.
    pub fn new(budget_bytes: usize, body_bytes: usize) -> Self {
        let permit_bytes = body_bytes + MARGIN_BYTES;

        Self {
            budget_bytes: budget_bytes.max(permit_bytes),
            permit_bytes,
            total_bytes: 0,
            large_connections: BTreeMap::new(),
            finished_at: BTreeMap::new(),
            permit: None,
            next_review: 0,
            released: Vec::new(),
        }
    }

    pub fn resize(&mut self, budget_bytes: usize, now: Millis) {
        let was_short = self.is_short();
        self.budget_bytes = budget_bytes.max(self.permit_bytes);
        self.after_change(0, was_short, self.permit.is_none(), now);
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
        self.is_short() && self.large_connections.contains_key(&slot) && !self.has_permit(slot)
    }

    fn has_permit(&self, slot: u32) -> bool {
        self.permit.is_some_and(|permit| permit.slot == slot)
    }

    /// Whether the connection has finished something lately. It is likely to do so again, so it gets the permit first
    /// and is closed last.
    fn has_finished_lately(&self, slot: u32, now: Millis) -> bool {
        self.finished_at.get(&slot).is_some_and(|then| now <= then + HOLDING_MILLIS)
    }

    pub fn next_released(&mut self) -> Option<u32> {
        self.released.pop()
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.is_short().then_some(self.next_review)
    }

    /// Records what a connection holds now.
    #[inline]
    pub fn record(&mut self, slot: u32, memory: ConnectionMemory, now: Millis) {
        if memory.bytes > UNCOUNTED_BYTES {
            self.update(slot, memory, now);
        } else if self.large_connections.contains_key(&slot) {
            self.forget(slot, now);
            self.finished_at.insert(slot, now);
        }
    }

    fn update(&mut self, slot: u32, memory: ConnectionMemory, now: Millis) {
        let was_short = self.is_short();
        let has_permit = self.has_permit(slot);
        let connection = self.large_connections.entry(slot).or_insert_with(|| LargeConnection::new(now));
        self.total_bytes = self.total_bytes - connection.memory.all_bytes() + memory.all_bytes();
        if connection.is_excused(has_permit) {
            connection.excused_at = now;
        }
        let has_released = connection.update(memory, now);
        let passes =
            if has_permit { has_released || memory.is_throttled } else { self.permit.is_none() && memory.needs_turn() };
        self.after_change(slot, was_short, passes, now);
    }

    #[inline]
    pub fn forget(&mut self, slot: u32, now: Millis) {
        if let Some(connection) = self.large_connections.remove(&slot) {
            let was_short = self.is_short();
            self.total_bytes -= connection.memory.all_bytes();
            self.after_change(slot, was_short, self.has_permit(slot), now);
        }
    }

    fn after_change(&mut self, slot: u32, was_short: bool, passes_permit: bool, now: Millis) {
        if was_short && !self.is_short() {
            self.permit = None;
            self.released.extend(self.large_connections.keys());
        } else if passes_permit && self.is_short() {
            self.pass_permit(slot, now);
        }
    }

    /// Gives the permit to the next connection after the slot `from` that is waiting for it.
    fn pass_permit(&mut self, from: u32, now: Millis) {
        let round = self.large_connections.range(from + 1..).chain(self.large_connections.range(..=from));
        let waiting = round.filter(|(_, connection)| connection.memory.needs_turn());
        let next = waiting.min_by_key(|(slot, _)| !self.has_finished_lately(**slot, now));
        self.permit = next.map(|(&slot, connection)| ParsePermit {
            slot,
            initial_bytes: connection.memory.bytes,
            reviewed_bytes: None,
        });
        if let Some(ParsePermit { slot, .. }) = self.permit {
            self.large_connections.entry(slot).and_modify(|connection| connection.excused_at = now);
            self.released.push(slot);
        }
    }

    /// Call this while memory is short. Returns the slots of the connections that must be closed, and stops counting
    /// them.
    pub fn review(&mut self, now: Millis) -> Vec<u32> {
        debug_assert_eq!(
            self.total_bytes,
            self.large_connections.values().map(|connection| connection.memory.all_bytes()).sum::<usize>()
        );
        let is_due = now >= self.next_review;
        let mut victims = Vec::new();
        if let Some(permit) = &mut self.permit {
            let slot = permit.slot;
            let bytes = self.large_connections[&slot].memory.bytes;
            if bytes > permit.initial_bytes + self.permit_bytes {
                self.forget(slot, now);
                victims.push(slot);
            } else if is_due
                && permit.reviewed_bytes.replace(bytes).is_some_and(|before| bytes < before + UNCOUNTED_BYTES)
            {
                self.pass_permit(slot, now);
            }
        } else if is_due {
            self.pass_permit(0, now);
        }
        if is_due || self.is_far_over_budget() {
            if is_due {
                self.next_review = now + REVIEW_MILLIS;
            }
            self.choose_victims(&mut victims, now);
        }
        victims
    }

    /// Whether the total is so far over the budget that connections are closed without waiting for their timeouts.
    fn is_far_over_budget(&self) -> bool {
        self.total_bytes > self.budget_bytes + self.budget_bytes / 2 + self.permit_bytes
    }

    /// Picks the connections to close. Those that have held the most for the longest go first. Those that only wait for
    /// the permit go later, and those that have finished something lately go last.
    fn choose_victims(&mut self, victims: &mut Vec<u32>, now: Millis) {
        let candidates = self.large_connections.iter().filter(|(_, connection)| !connection.memory.is_throttled).map(
            |(&slot, connection)| {
                let is_overdue =
                    !connection.is_excused(self.has_permit(slot)) && now > connection.excused_at + HOLDING_MILLIS;
                let byte_millis = connection.memory.bytes as u64 * (now - connection.changed_at + 1);
                (
                    (self.has_finished_lately(slot, now), connection.memory.needs_turn(), Reverse(byte_millis)),
                    slot,
                    is_overdue,
                )
            },
        );
        let mut candidates = Vec::from_iter(candidates);
        candidates.sort_unstable();
        for (_, slot, is_overdue) in candidates {
            if is_overdue && self.is_short() || self.is_far_over_budget() && !self.has_permit(slot) {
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

    /// A connection that has no further input to parse.
    fn stalled(mebibytes: usize) -> ConnectionMemory {
        ConnectionMemory { bytes: mebibytes * MIB, ..ConnectionMemory::default() }
    }

    fn sending(mebibytes: usize) -> ConnectionMemory {
        ConnectionMemory { unparsed_bytes: 100_000, ..stalled(mebibytes) }
    }

    /// With a budget of 10 MiB.
    fn budget_with<const N: usize>(memories: [ConnectionMemory; N]) -> ConnectionBudget {
        let mut budget = ConnectionBudget::new(10 * MIB, 8 * MIB);
        (0..).zip(memories).for_each(|(slot, memory)| budget.record(slot, memory, 0));
        budget
    }

    #[test]
    fn large_connections_take_turns_while_memory_is_short_and_others_are_not_rationed() {
        let mut budget = budget_with([
            sending(4),
            sending(4),
            sending(4),
            ConnectionMemory { bytes: 100, ..ConnectionMemory::default() },
        ]);
        let rationed = |budget: &ConnectionBudget| [0, 1, 2, 3].map(|slot| budget.is_rationed(slot));
        assert_eq!(rationed(&budget), [false, true, true, false]);
        budget.record(0, sending(3), 0);
        assert_eq!((budget.next_released(), rationed(&budget)), (Some(1), [true, false, true, false]));
        budget.record(1, sending(0), 0);
        assert_eq!(rationed(&budget), [false; 4]);
    }

    #[test]
    fn only_as_many_are_closed_as_it_takes_and_only_after_their_time() {
        let mut budget = budget_with([stalled(4), stalled(5), stalled(4)]);
        assert_eq!(budget.review(HOLDING_MILLIS), NOBODY);
        assert_eq!(budget.review(HOLDING_MILLIS + REVIEW_MILLIS), [1]);
    }

    #[test]
    fn one_who_waits_for_the_permit_outlives_smaller_ones_that_have_stalled() {
        let mut budget = budget_with([stalled(2), stalled(2), sending(1), stalled(1), sending(6)]);
        assert!(budget.is_rationed(4));
        let victims = budget.review(2 * HOLDING_MILLIS);
        assert!(!victims.contains(&4) && !budget.is_short(), "{victims:?}");
    }

    #[test]
    fn a_sudden_crowd_is_thinned_at_once_and_not_at_the_cost_of_those_who_wait() {
        let mut budget = budget_with([stalled(1); 20]);
        [20, 21].into_iter().for_each(|slot| budget.record(slot, sending(4), 0));
        assert_eq!(budget.review(0), [0, 1, 2, 3]);
    }

    #[test]
    fn one_who_is_between_two_reads_outlives_a_crowd_that_has_stalled() {
        let mut budget = budget_with([stalled(1); 22]);
        budget.record(21, stalled(5), 50);
        assert_eq!(budget.review(50), [0]);
    }

    #[test]
    fn one_who_has_just_finished_a_message_outlives_a_crowd_that_waits_and_goes_before_it() {
        let mut budget = budget_with([sending(1); 22]);
        [stalled(0), stalled(5)].into_iter().for_each(|memory| budget.record(21, memory, 0));
        let victims = budget.review(0);
        assert!(!victims.is_empty() && !victims.contains(&21), "{victims:?}");
        budget.record(21, sending(5), 0);
        budget.review(REVIEW_MILLIS);
        assert!(!budget.is_rationed(21));
    }

    #[test]
    fn a_permit_that_is_not_used_passes_on() {
        let mut budget = budget_with([sending(4), sending(4), sending(4)]);
        budget.record(0, stalled(4), 0);
        assert_eq!([0, REVIEW_MILLIS].map(|now| budget.review(now)), [NOBODY; 2]);
        assert!(budget.is_rationed(0) && !budget.is_rationed(1));
    }

    #[test]
    fn one_who_uses_its_permit_to_begin_more_is_closed_at_once() {
        let mut budget = budget_with([sending(4), sending(4), sending(4)]);
        budget.record(0, sending(15), 0);
        assert_eq!(budget.review(0), [0]);
    }

    #[test]
    fn a_blocked_publisher_is_not_closed() {
        let mut budget = budget_with([ConnectionMemory { is_throttled: true, ..stalled(100) }]);
        assert_eq!(budget.review(3_600_000), NOBODY);
    }
}
