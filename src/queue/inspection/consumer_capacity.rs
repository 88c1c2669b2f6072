//! Measures the share of the time in which a queue's consumers take each message at once.

use crate::id::Millis;

/// The weight of a moment in the average falls by a factor of e in this time.
const DECAY_MILLIS: f32 = 5000.0;

/// A moving average of the time in which no ready message waited for a consumer. It is updated only when the consumers
/// fall behind or catch up.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConsumerCapacity {
    is_behind: bool,
    changed_at: Millis,
    /// The share of the time in which the consumers were behind, as of `changed_at`.
    share_behind: f32,
}

impl ConsumerCapacity {
    /// Records whether ready messages now wait for consumers that cannot take them.
    #[inline]
    pub fn follow(&mut self, is_behind: bool, now: Millis) {
        if is_behind != self.is_behind {
            *self = Self { is_behind, changed_at: now, share_behind: self.share_behind_at(now) };
        }
    }

    fn share_behind_at(&self, now: Millis) -> f32 {
        if now <= self.changed_at {
            return self.share_behind;
        }
        let current = f32::from(u8::from(self.is_behind));
        current + (self.share_behind - current) * (-((now - self.changed_at) as f32) / DECAY_MILLIS).exp()
    }

    /// From 0 for consumers that are always behind to 1 for those that never are, to three decimal places.
    pub fn at(&self, now: Millis) -> f64 {
        (f64::from(1.0 - self.share_behind_at(now)) * 1000.0).round() / 1000.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_capacity_falls_while_messages_wait_and_recovers_afterwards() {
        let mut capacity = ConsumerCapacity::default();
        assert_eq!(capacity.at(1000), 1.0);
        capacity.follow(true, 1000);
        assert_eq!((capacity.at(6000), capacity.at(61_000)), (0.368, 0.0));
        capacity.follow(false, 61_000);
        assert_eq!(capacity.at(121_000), 1.0);
    }

    #[test]
    fn consumers_that_are_behind_for_a_quarter_of_the_time_have_three_quarters() {
        let mut capacity = ConsumerCapacity::default();
        for now in 0..60_000 {
            capacity.follow(now % 4 == 0, now);
        }
        assert!((capacity.at(60_000) - 0.75).abs() < 0.01);
    }
}
