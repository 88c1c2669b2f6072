//! A leader that finds damaged records steps down for a while, so that the messages come from another replica's copy.

use crate::id::Millis;

const BACKOFF_MILLIS: u64 = 10_000;
/// If no other replica took over during a backoff, the leader serves what it has for this long.
const SERVE_DAMAGED_MILLIS: u64 = 60_000;

/// The time for which a replica that has met damage does not run its queue.
#[derive(Clone, Copy, Default)]
pub struct StepDownBackoff {
    until: Millis,
    /// Whether the replica still led, or led again, near the end of the backoff. Then no better copy is to be had.
    was_in_vain: bool,
}

impl StepDownBackoff {
    pub fn until(&self) -> Millis {
        self.until
    }

    /// Begins a backoff, unless one is under way. Returns false if the replica must accept the damage instead.
    pub fn begin(&mut self, now: Millis) -> bool {
        if now >= self.until + if self.was_in_vain { SERVE_DAMAGED_MILLIS } else { 0 } {
            *self = Self { until: now + BACKOFF_MILLIS, was_in_vain: false };
        }
        now < self.until
    }

    /// Records that the replica leads at `now`. Returns whether it must still wait before it runs the queue.
    pub fn must_wait(&mut self, now: Millis) -> bool {
        self.was_in_vain |= now.abs_diff(self.until) < BACKOFF_MILLIS / 2;
        now < self.until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_is_accepted_only_after_nobody_has_taken_over() {
        let mut backoff = StepDownBackoff::default();
        assert!(backoff.begin(100_000) && backoff.must_wait(100_001));
        assert!(!backoff.must_wait(120_000), "another has led meanwhile");
        assert!(backoff.begin(120_000));
        assert!(!backoff.must_wait(120_000 + BACKOFF_MILLIS));
        assert!(!backoff.begin(120_001 + BACKOFF_MILLIS));
    }
}
