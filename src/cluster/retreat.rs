//! A replica that meets damage keeps from running its queue for a while, so that the messages come from another copy.

use crate::id::Millis;

const RETREAT_MILLIS: u64 = 10_000;
/// After a retreat that was in vain, it serves what it has for this long.
const STAND_MILLIS: u64 = 60_000;

#[derive(Clone, Copy, Default)]
pub struct Retreat {
    pub until: Millis,
    /// It still led, or led again, near the end. So no better copy is to be had.
    was_in_vain: bool,
}

impl Retreat {
    /// Returns false if the damage must be accepted.
    pub fn begin(&mut self, now: Millis) -> bool {
        if now >= self.until + if self.was_in_vain { STAND_MILLIS } else { 0 } {
            *self = Self { until: now + RETREAT_MILLIS, was_in_vain: false };
        }
        now < self.until
    }

    /// For a replica that leads. Returns whether it must wait.
    pub fn holds_back(&mut self, now: Millis) -> bool {
        self.was_in_vain |= now.abs_diff(self.until) < RETREAT_MILLIS / 2;
        now < self.until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_is_accepted_only_after_nobody_has_taken_over() {
        let mut retreat = Retreat::default();
        assert!(retreat.begin(100_000) && retreat.holds_back(100_001));
        assert!(!retreat.holds_back(120_000), "another has led meanwhile");
        assert!(retreat.begin(120_000));
        assert!(!retreat.holds_back(120_000 + RETREAT_MILLIS));
        assert!(!retreat.begin(120_001 + RETREAT_MILLIS));
    }
}
