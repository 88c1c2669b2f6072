//! Notices when a busy shard becomes idle. The allocator returns freed memory to the kernel only in the course of
//! further work, so an idle shard must ask it to.

use crate::id::Millis;

const PERIOD_MILLIS: u64 = 2000;
/// A period with more turns than this is a busy one.
const BUSY_TURNS: u64 = 64;

/// Counts a shard's turns in fixed periods, to find the first idle period after a busy one.
#[derive(Debug, Default)]
pub struct IdleDetector {
    period_ends: Millis,
    turns: u64,
    was_busy: bool,
}

impl IdleDetector {
    /// When the shard must wake up to find out whether it has become idle. `None` once it is idle.
    pub fn deadline(&self) -> Option<Millis> {
        (self.was_busy || self.turns >= BUSY_TURNS).then_some(self.period_ends)
    }

    /// Counts a turn. Returns whether an idle period has just followed a busy one.
    pub fn count_turn(&mut self, now: Millis) -> bool {
        self.turns += 1;
        if now < self.period_ends {
            return false;
        }
        self.period_ends = now + PERIOD_MILLIS;
        let is_busy = self.turns > BUSY_TURNS;
        let has_become_idle = self.was_busy && !is_busy;
        self.turns = 0;
        self.was_busy = is_busy;
        has_become_idle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idleness_is_reported_once_after_work_and_then_needs_no_timer() {
        let mut idle_detector = IdleDetector::default();
        assert!((0..10_000).all(|now| !idle_detector.count_turn(now)));
        let turns = std::iter::from_fn(|| idle_detector.deadline().map(|now| idle_detector.count_turn(now)));
        assert_eq!(Vec::from_iter(turns), [false, true]);
    }
}
