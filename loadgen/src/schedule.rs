//! When messages are due. Times are nanoseconds since the start of the run.

use std::time::Instant;

use crate::Step;
use crate::turn::Wake;
use crate::variable_value::VariableValue;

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
pub struct Schedule {
    /// The parts of a cycle in which messages are sent. There is at least one.
    stretches: Vec<Stretch>,
    /// `None` for a constant rate, which is one stretch without an end.
    cycle: Option<Cycle>,
    phase: f64,
}

/// A time with one rate. It begins `start_ns` and `messages_before` into its cycle.
struct Stretch {
    start_ns: f64,
    messages_before: f64,
    messages: f64,
    period_ns: f64,
}

#[derive(Clone, Copy, Default)]
struct Cycle {
    duration_ns: f64,
    messages: f64,
}

impl Schedule {
    pub fn constant(rate: f64) -> Self {
        let stretch = Stretch { start_ns: 0.0, messages_before: 0.0, messages: f64::INFINITY, period_ns: 1e9 / rate };
        Self { stretches: vec![stretch], cycle: None, phase: 0.0 }
    }

    /// Repeats the rates of `steps`. Returns `None` if no step has a rate above zero.
    pub fn variable(steps: &[Step]) -> Option<Self> {
        let mut stretches = Vec::new();
        let mut cycle = Cycle::default();
        for step in steps {
            let rate = f64::from(step.value);
            let messages = rate * step.duration.as_secs_f64();
            if step.value > 0 {
                let Cycle { duration_ns: start_ns, messages: messages_before } = cycle;
                stretches.push(Stretch { start_ns, messages_before, messages, period_ns: 1e9 / rate });
            }
            cycle.duration_ns += step.duration.as_nanos() as f64;
            cycle.messages += messages;
        }
        (!stretches.is_empty()).then_some(Self { stretches, cycle: Some(cycle), phase: 0.0 })
    }

    /// Producers are staggered over the period, so that together they send evenly and not in bursts.
    pub fn staggered(self, producer: u16, producers: u16) -> Self {
        Self { phase: f64::from(producer) / f64::from(producers), ..self }
    }

    #[inline]
    pub fn intended_ns(&self, sequence: u64) -> u64 {
        let position = sequence as f64 + self.phase;
        let Some(cycle) = self.cycle else { return (position * self.stretches[0].period_ns) as u64 };
        let cycles = (position / cycle.messages).floor();
        let position = position - cycles * cycle.messages;
        let later = self.stretches[1..].partition_point(|stretch| stretch.messages_before <= position);
        let Stretch { start_ns, messages_before, period_ns, .. } = self.stretches[later];
        (cycles * cycle.duration_ns + start_ns + (position - messages_before) * period_ns) as u64
    }

    /// How many messages are due up to a time, to within one.
    pub fn messages_due(&self, time_ns: f64) -> f64 {
        let (earlier, offset_ns) = self.cycle.map_or((0.0, time_ns), |cycle| {
            ((time_ns / cycle.duration_ns).floor() * cycle.messages, time_ns % cycle.duration_ns)
        });
        let due = |stretch: &Stretch| ((offset_ns - stretch.start_ns) / stretch.period_ns).clamp(0.0, stretch.messages);
        earlier + self.stretches.iter().map(due).sum::<f64>()
    }
}

/// What slows a consumer down: a limit on its rate, and the time that it works on each message before it settles it.
pub struct ConsumerPace {
    rate_limiter: Option<RateLimiter>,
    latencies_us: VariableValue,
    working_until_ns: u64,
}

impl ConsumerPace {
    /// Returns `None` for a consumer at full speed.
    pub fn new(rate: Option<f64>, latencies_us: VariableValue) -> Option<Self> {
        let is_slowed = rate.is_some() || latencies_us.most() > 0;
        is_slowed.then(|| Self { rate_limiter: rate.map(RateLimiter::new), latencies_us, working_until_ns: 0 })
    }

    pub fn take(&mut self, now_ns: u64) {
        if let Some(rate_limiter) = &mut self.rate_limiter {
            rate_limiter.take(now_ns);
        }
        self.working_until_ns = now_ns + self.latencies_us.at(now_ns) * 1000;
    }

    pub fn is_working(&self, now_ns: u64) -> bool {
        now_ns < self.working_until_ns
    }

    /// Whether the consumer may take the next message.
    pub fn is_ready(&self, now_ns: u64) -> bool {
        !self.is_working(now_ns) && self.limited_until_ns(now_ns).is_none()
    }

    pub fn wake(&self, now_ns: u64) -> Wake {
        let exactly_at = self.is_working(now_ns).then_some(self.working_until_ns);
        Wake { exactly_at, roughly_at: self.limited_until_ns(now_ns), ..Wake::default() }
    }

    fn limited_until_ns(&self, now_ns: u64) -> Option<u64> {
        self.rate_limiter.as_ref().map(RateLimiter::next_ns).filter(|next_ns| *next_ns > now_ns)
    }
}

/// A consumer's rate limit. Unlike a [`Schedule`], it does not catch up after a time without messages.
struct RateLimiter {
    period_ns: f64,
    next_ns: f64,
}

impl RateLimiter {
    /// How late a consumer may wake up and still keep its rate.
    const SLACK_NS: u64 = 10_000_000;

    fn new(rate: f64) -> Self {
        Self { period_ns: 1e9 / rate, next_ns: 0.0 }
    }

    fn next_ns(&self) -> u64 {
        self.next_ns as u64
    }

    fn take(&mut self, now_ns: u64) {
        self.next_ns = self.next_ns.max(now_ns.saturating_sub(Self::SLACK_NS) as f64) + self.period_ns;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_does_not_drift() {
        let after_a_day = Schedule::constant(3.0).intended_ns(3 * 86_400);
        assert!(after_a_day.abs_diff(86_400_000_000_000) <= 1);
    }

    #[test]
    fn producers_are_staggered() {
        let second_message = |producer| Schedule::constant(1000.0).staggered(producer, 4).intended_ns(1);
        assert_eq!([0, 1, 2, 3].map(second_message), [1_000_000, 1_250_000, 1_500_000, 1_750_000]);
    }

    #[test]
    fn variable_rates_repeat_and_a_rate_of_zero_is_a_pause() {
        let step = |value| Step { value, duration: std::time::Duration::from_secs(1) };
        let schedule = Schedule::variable(&[step(0), step(2), step(0), step(1)]).unwrap();
        let times_ms = [0, 1, 2, 3, 4].map(|sequence| schedule.intended_ns(sequence) / 1_000_000);
        assert_eq!(times_ms, [1000, 1500, 3000, 5000, 5500]);
        assert_eq!([0.5, 2.5, 5.5].map(|second| schedule.messages_due(second * 1e9)), [0.0, 2.0, 4.0]);
        assert!(Schedule::variable(&[step(0)]).is_none());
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
