//! Notices when a shard falls quiet. The allocator returns freed memory to the kernel only in the course of further
//! work, so a shard that has none must ask it to.

use crate::id::Millis;

const PERIOD_MILLIS: u64 = 2000;
/// A period with fewer turns is a quiet one.
const BUSY_TURNS: u64 = 64;

#[derive(Debug, Default)]
pub struct Lull {
    period_ends: Millis,
    turns: u64,
    was_busy: bool,
}

impl Lull {
    /// When the shard must take a turn, to find out that it had nothing to do.
    pub fn deadline(&self) -> Option<Millis> {
        (self.was_busy || self.turns >= BUSY_TURNS).then_some(self.period_ends)
    }

    /// Counts a turn. Returns whether a quiet period has just followed a busy one.
    pub fn begins(&mut self, now: Millis) -> bool {
        self.turns += 1;
        if now < self.period_ends {
            return false;
        }
        self.period_ends = now + PERIOD_MILLIS;
        let is_busy = std::mem::take(&mut self.turns) > BUSY_TURNS;
        std::mem::replace(&mut self.was_busy, is_busy) && !is_busy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lull_begins_once_after_work_and_then_needs_no_timer() {
        let mut lull = Lull::default();
        assert!((0..10_000).all(|now| !lull.begins(now)));
        let turns = std::iter::from_fn(|| lull.deadline().map(|now| lull.begins(now)));
        assert_eq!(Vec::from_iter(turns), [false, true]);
    }
}
