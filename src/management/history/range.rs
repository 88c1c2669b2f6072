//! The query parameters with which a request asks for past samples, such as `lengths_age` and `lengths_incr`.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use super::change_log::KEPT_MILLIS;
use crate::limits::{SAMPLE_STEPS, SAMPLES_PER_LIST};
use crate::management::call::ApiCall;
use crate::management::error::{ApiError, Result};

/// With this parameter, a node that forwards a request makes the others use the same timestamps as it does.
const UNTIL: &str = "samples_until";

/// The milliseconds since 1970.
pub fn wall_clock_millis() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

/// Evenly spaced times in the last hour, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleRange {
    latest: i64,
    step: i64,
    steps: i64,
}

impl SampleRange {
    /// As in RabbitMQ, the times are multiples of the increment.
    fn new(age_seconds: u32, increment_seconds: u32, now: i64) -> Self {
        let step = i64::from(increment_seconds) * 1000;
        let latest = if step <= KEPT_MILLIS { now - now % step } else { now };
        let kept_steps = (KEPT_MILLIS - (now - latest)) / step;
        Self { latest, step, steps: kept_steps.min((age_seconds / increment_seconds).into()) }
    }

    /// The times, the latest first.
    pub fn timestamps(self) -> impl DoubleEndedIterator<Item = i64> + Clone {
        (0..=self.steps).map(move |step| self.latest - step * self.step)
    }

    fn with_at_most(self, steps: i64) -> Self {
        let factor = ((self.steps + steps - 1) / steps).max(1);
        Self { step: self.step * factor, steps: self.steps / factor, ..self }
    }
}

/// The ranges that a request asks for, one for each of RabbitMQ's groups of figures.
#[derive(Clone, Debug, Default)]
pub struct SampleRanges {
    pub lengths: Option<SampleRange>,
    pub message_rates: Option<SampleRange>,
    pub data_rates: Option<SampleRange>,
    pub node_statistics: Option<SampleRange>,
    query: String,
}

impl SampleRanges {
    pub fn of(call: &ApiCall) -> Result<Self> {
        let given = if call.is_forwarded() { call.option(UNTIL)? } else { None };
        let now = given.unwrap_or_else(wall_clock_millis);
        let mut query = format!("{UNTIL}={now}");
        let mut range = |group: &str| {
            let age = call.option::<u32>(&format!("{group}_age"))?;
            let Some((age, increment)) = age.zip(call.option::<u32>(&format!("{group}_incr"))?) else {
                return Ok(None);
            };
            if age == 0 || increment == 0 || age / increment > SAMPLE_STEPS {
                return Err(ApiError::bad(format!("Invalid range parameters: age {age}, incr {increment}")));
            }
            write!(query, "&{group}_age={age}&{group}_incr={increment}").expect("a string takes any text");
            Ok(Some(SampleRange::new(age, increment, now)))
        };
        Ok(Self {
            lengths: range("lengths")?,
            message_rates: range("msg_rates")?,
            data_rates: range("data_rates")?,
            node_statistics: range("node_stats")?,
            query,
        })
    }

    /// The same ranges with longer steps, if this many objects would otherwise have too many samples together.
    pub fn for_objects(&self, count: usize) -> Self {
        let steps = (SAMPLES_PER_LIST / count.max(1)).max(1) as i64;
        let thinned = |range: Option<SampleRange>| range.map(|range| range.with_at_most(steps));
        Self {
            lengths: thinned(self.lengths),
            message_rates: thinned(self.message_rates),
            data_rates: thinned(self.data_rates),
            node_statistics: thinned(self.node_statistics),
            query: self.query.clone(),
        }
    }

    /// The query that asks another node for the same ranges.
    pub fn query(&self) -> &str {
        &self.query
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 36_007_000;

    fn timestamps(range: SampleRange) -> Vec<i64> {
        range.timestamps().collect()
    }

    #[test]
    fn the_times_are_multiples_of_the_increment_and_lie_in_the_last_hour() {
        assert_eq!(timestamps(SampleRange::new(10, 5, NOW)), [36_005_000, 36_000_000, 35_995_000]);
        assert_eq!(timestamps(SampleRange::new(86_400, 1800, NOW)), [36_000_000, 34_200_000, 32_400_000]);
        assert_eq!(timestamps(SampleRange::new(u32::MAX, u32::MAX, NOW)), [NOW]);
    }

    #[test]
    fn a_long_list_gets_fewer_samples_over_the_same_time() {
        let ranges = SampleRanges { lengths: Some(SampleRange::new(60, 5, NOW)), ..SampleRanges::default() };
        assert_eq!(ranges.for_objects(10).lengths, ranges.lengths);
        let thinned = ranges.for_objects(SAMPLES_PER_LIST / 2).lengths.unwrap();
        assert_eq!(timestamps(thinned), [36_005_000, 35_975_000, 35_945_000]);
    }
}
