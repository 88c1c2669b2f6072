//! When messages are due. Times are nanoseconds since the start of the run.

use std::time::Instant;

/// The time since the start of the run.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now_ns(self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }
}

/// When each of a producer's messages is due. The schedule never slips, so if the broker holds the producer up, the
/// whole wait counts as latency.
#[derive(Clone, Copy)]
pub struct Schedule {
    period_ns: f64,
    phase: f64,
}

impl Schedule {
    /// Producers are staggered over the period, so that together they send evenly and not in bursts.
    pub fn new(rate: f64, producer: u16, producers: u16) -> Self {
        Self { period_ns: 1e9 / rate, phase: f64::from(producer) / f64::from(producers) }
    }

    #[inline]
    pub fn intended_ns(self, sequence: u64) -> u64 {
        ((sequence as f64 + self.phase) * self.period_ns) as u64
    }
}

/// A consumer's rate limit. Unlike a [`Schedule`], it does not catch up after a time without messages.
pub struct RateLimiter {
    period_ns: f64,
    next_ns: f64,
}

impl RateLimiter {
    /// How late a consumer may wake up and still keep its rate.
    const SLACK_NS: u64 = 10_000_000;

    pub fn new(rate: f64) -> Self {
        Self { period_ns: 1e9 / rate, next_ns: 0.0 }
    }

    pub fn next_ns(&self) -> u64 {
        self.next_ns as u64
    }

    pub fn take(&mut self, now_ns: u64) {
        self.next_ns = self.next_ns.max(now_ns.saturating_sub(Self::SLACK_NS) as f64) + self.period_ns;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_does_not_drift() {
        let after_a_day = Schedule::new(3.0, 0, 1).intended_ns(3 * 86_400);
        assert!(after_a_day.abs_diff(86_400_000_000_000) <= 1);
    }

    #[test]
    fn producers_are_staggered() {
        let second_message = |producer| Schedule::new(1000.0, producer, 4).intended_ns(1);
        assert_eq!([0, 1, 2, 3].map(second_message), [1_000_000, 1_250_000, 1_500_000, 1_750_000]);
    }

    #[test]
    fn an_idle_consumer_saves_up_no_burst() {
        let mut rate_limiter = RateLimiter::new(1000.0);
        let a_minute_later_ns = 60_000_000_000;
        let mut taken = 0;
        while rate_limiter.next_ns() <= a_minute_later_ns {
            rate_limiter.take(a_minute_later_ns);
            taken += 1;
        }
        assert_eq!(taken, 11);
    }
}
