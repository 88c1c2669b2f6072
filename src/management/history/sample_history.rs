//! The samples of all objects of one kind. The last two give the current rates, and the changes before them give past
//! values.

use std::hash::{BuildHasher, Hash};
use std::time::Instant;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::change_interval::ObjectHash;
use super::change_log::ChangeLog;
use super::difference::{Difference, Sampled};
use super::range::{SampleRange, wall_clock_millis};
use crate::limits::HISTORY_BYTES;
use crate::management::trend::{PastSample, Trend};

/// A rate is computed from a sample that is at least this old.
const MIN_SAMPLE_MILLIS: i64 = 1000;
/// A sample is taken at least this often, even if no request causes one.
const MAX_SAMPLE_MILLIS: i64 = 5000;

/// The figures of all objects of one kind at one moment. An object that is absent counts as all zeros.
struct Sample<K, T> {
    at: i64,
    figures: HashMap<K, T>,
}

impl<K: Hash + Eq, T: Sampled> Sample<K, T> {
    fn of(&self, key: &K) -> T {
        self.figures.get(key).copied().unwrap_or_default()
    }
}

/// The last two samples of one kind of object, and an hour of changes. Its times are milliseconds since its creation,
/// so a step of the wall clock does not disturb them.
pub struct SampleHistory<K, T> {
    created: Instant,
    /// This has only the objects that differ from `newer`, so that an idle object is not kept twice.
    older: Sample<ObjectHash, T>,
    newer: Sample<K, T>,
    changes: ChangeLog,
    hasher: RandomState,
}

impl<K, T> Default for SampleHistory<K, T> {
    fn default() -> Self {
        Self {
            created: Instant::now(),
            older: Sample { at: 0, figures: HashMap::default() },
            newer: Sample { at: 0, figures: HashMap::default() },
            changes: ChangeLog::new(HISTORY_BYTES),
            hasher: RandomState::default(),
        }
    }
}

impl<K: Hash + Eq, T: Sampled> SampleHistory<K, T> {
    fn now(&self) -> i64 {
        self.created.elapsed().as_millis() as i64
    }

    /// Tells the last sample from the others.
    pub fn latest_at(&self) -> i64 {
        self.newer.at
    }

    /// Whether a new sample must be taken, although no request needs one.
    pub fn is_stale(&self) -> bool {
        self.now() - self.newer.at >= MAX_SAMPLE_MILLIS
    }

    /// Whether the last sample is old enough to be followed by another.
    pub fn takes_sample(&self) -> bool {
        self.now() - self.newer.at >= MIN_SAMPLE_MILLIS
    }

    /// Offers the figures of all objects as a sample. They are read only if the history [takes](Self::takes_sample) one.
    pub fn record(&mut self, figures: impl IntoIterator<Item = (K, T)>) {
        if self.takes_sample() {
            self.push(figures.into_iter().filter(|(_, figure)| *figure != T::default()).collect());
        }
    }

    /// Adds a sample, however recent the last one is.
    pub fn push(&mut self, figures: HashMap<K, T>) {
        self.push_sample(Sample { at: self.now(), figures });
    }

    fn push_sample(&mut self, sample: Sample<K, T>) {
        let present = sample.figures.iter().map(|(key, after)| (key, self.newer.of(key), *after));
        let gone = self.newer.figures.iter().filter(|(key, _)| !sample.figures.contains_key(key));
        let mut older = Sample { at: self.newer.at, figures: HashMap::default() };
        let mut changes = Vec::new();
        for (key, before, after) in present.chain(gone.map(|(key, before)| (key, *before, T::default()))) {
            if before != after {
                let object = self.hasher.hash_one(key);
                older.figures.insert(object, before);
                changes.push((object, Difference::between(before, after)));
            }
        }
        self.changes.push(self.newer.at..sample.at, changes);
        self.older = older;
        self.newer = sample;
    }

    /// The figures in the last sample.
    pub fn latest(&self) -> &HashMap<K, T> {
        &self.newer.figures
    }

    pub fn forget_past(&mut self) {
        self.changes.clear();
    }

    /// About how much memory the history takes.
    pub fn bytes(&self) -> usize {
        let older = self.older.figures.capacity() * size_of::<(ObjectHash, T)>();
        older + self.newer.figures.capacity() * size_of::<(K, T)>() + self.changes.bytes()
    }

    /// Returns a function that pairs an object's current figures with those of the earlier sample, and with those at
    /// the times of `range`.
    pub fn trends(&self, range: Option<SampleRange>) -> impl Fn(&K, T) -> Trend<T> {
        let time = self.now();
        let wall_clock_offset = wall_clock_millis() - time;
        let older = (!self.takes_sample()).then_some(&self.older);
        let seconds = (time - older.map_or(self.newer.at, |older| older.at)).max(MIN_SAMPLE_MILLIS) as f64 / 1000.0;
        move |key, now| {
            let samples = range.map_or_else(Vec::new, |range| {
                let times = range.timestamps().map(|timestamp| timestamp - wall_clock_offset);
                let values = self.values_at(times, key, now, time);
                range.timestamps().zip(values).map(|(timestamp, sample)| PastSample { timestamp, sample }).collect()
            });
            let before = older.and_then(|older| older.figures.get(&self.hasher.hash_one(key)).copied());
            Trend { now, before: before.unwrap_or_else(|| self.newer.of(key)), seconds, samples }
        }
    }

    /// An object's figures at each of the `times`, which descend. At the time `now` it has the figures `current`.
    fn values_at(&self, times: impl DoubleEndedIterator<Item = i64> + Clone, key: &K, current: T, now: i64) -> Vec<T> {
        let since_last_sample = (self.newer.at..now, Difference::between(self.newer.of(key), current));
        let earlier = self.changes.changes_of(self.hasher.hash_one(key), times.clone().next_back().unwrap_or(now));
        let mut changes = std::iter::once(since_last_sample).chain(earlier).peekable();
        let mut figures = current;
        let value_at = |time: i64| {
            while let Some((_, difference)) = changes.next_if(|(interval, _)| interval.start >= time) {
                figures = difference.undo(figures, 1.0);
            }
            match changes.peek() {
                Some((interval, difference)) if interval.end > time => {
                    difference.undo(figures, (interval.end - time) as f64 / (interval.end - interval.start) as f64)
                }
                _ => figures,
            }
        };
        times.map(value_at).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::management::figures::QueueDepth;

    type LengthAndCount = (QueueDepth, [u64; 1]);

    fn figures(ready: u64, count: u64) -> LengthAndCount {
        (QueueDepth { ready, unacked: 0 }, [count])
    }

    fn history(samples: &[(i64, Option<LengthAndCount>)]) -> SampleHistory<&'static str, LengthAndCount> {
        let mut history = SampleHistory::default();
        for (at, sample) in samples {
            history.push_sample(Sample { at: *at, figures: sample.iter().map(|it| ("q", *it)).collect() });
        }
        history
    }

    #[test]
    fn between_two_samples_a_counter_rises_evenly_and_a_length_keeps_its_value() {
        let history = history(&[(5000, None), (10_000, Some(figures(7, 100))), (15_000, Some(figures(2, 100)))]);
        let values =
            history.values_at([17_000, 16_000, 14_000, 10_000, 6000, 0].into_iter(), &"q", figures(3, 110), 17_000);
        assert_eq!(values, [(3, 110), (2, 105), (7, 100), (7, 100), (0, 20), (0, 0)].map(|it| figures(it.0, it.1)));
    }

    #[test]
    fn an_object_that_has_dropped_out_of_the_samples_keeps_its_past() {
        let history = history(&[(5000, Some(figures(9, 0))), (10_000, None), (15_000, None)]);
        let past = |key| history.values_at([12_000, 7000].into_iter(), &key, figures(0, 0), 16_000);
        assert_eq!(past("q"), [figures(0, 0), figures(9, 0)]);
        assert_eq!(past("other"), [figures(0, 0); 2]);
    }
}
