//! The intervals of the last hour in which any object of one kind has changed.
//!
//! Intervals are joined as they grow old, and also whenever they take more memory than their budget. So very many busy
//! objects make the history coarser before they make it shorter.

use std::collections::VecDeque;
use std::ops::Range;

use super::change_interval::{ChangeInterval, ObjectHash};
use super::difference::Difference;

/// How long changes are kept. The extra minute lets a whole hour of samples begin at a round time.
pub const KEPT_MILLIS: i64 = 3_660_000;
/// For this long, changes are kept in short intervals.
pub const FINE_MILLIS: i64 = 600_000;
/// Recent and old intervals are joined up to these lengths.
const SHORT_INTERVAL_MILLIS: i64 = 6000;
const LONG_INTERVAL_MILLIS: i64 = 60_000;

/// The recent [`ChangeInterval`]s, the oldest first.
pub struct ChangeLog {
    intervals: VecDeque<ChangeInterval>,
    budget_bytes: usize,
}

impl ChangeLog {
    pub fn new(budget_bytes: usize) -> Self {
        Self { intervals: VecDeque::new(), budget_bytes }
    }

    pub fn bytes(&self) -> usize {
        self.intervals.iter().map(ChangeInterval::bytes).sum()
    }

    pub fn clear(&mut self) {
        self.intervals.clear();
    }

    /// Adds the changes between two samples, and drops those that have become too old.
    pub fn push(&mut self, time: Range<i64>, changes: Vec<(ObjectHash, Difference)>) {
        let now = time.end;
        if !changes.is_empty() {
            self.intervals.push_back(ChangeInterval::new(time, changes));
        }
        self.intervals.retain(|interval| interval.time.end > now - KEPT_MILLIS);
        let mut later = 1;
        while later < self.intervals.len() {
            let is_recent = self.intervals[later].time.end > now - FINE_MILLIS;
            if self.joined_millis(later) <= if is_recent { SHORT_INTERVAL_MILLIS } else { LONG_INTERVAL_MILLIS } {
                self.join(later);
            } else {
                later += 1;
            }
        }
        while self.bytes() > self.budget_bytes {
            self.make_room();
        }
    }

    /// Joins the two neighbours that are closest in time. That saves little if they are about different objects, and
    /// then the oldest interval is dropped too.
    fn make_room(&mut self) {
        let closest = (1..self.intervals.len()).min_by_key(|later| self.joined_millis(*later));
        let has_saved_much = closest.is_some_and(|later| {
            let [one, other] = [later - 1, later].map(|place| self.intervals[place].bytes());
            self.join(later);
            self.intervals[later - 1].bytes() + one.min(other) / 2 <= one + other
        });
        if !has_saved_much {
            self.intervals.pop_front();
        }
    }

    /// The length that the interval at `later` and the one before it would have together.
    fn joined_millis(&self, later: usize) -> i64 {
        self.intervals[later].time.end - self.intervals[later - 1].time.start
    }

    fn join(&mut self, later: usize) {
        self.intervals[later - 1] = self.intervals[later - 1].joined_with(&self.intervals[later]);
        self.intervals.remove(later);
    }

    /// The changes of one object that ended after `since`, the latest first.
    pub fn changes_of(&self, object: ObjectHash, since: i64) -> impl Iterator<Item = (Range<i64>, Difference)> {
        let intervals = self.intervals.iter().rev().take_while(move |interval| interval.time.end > since);
        intervals.filter_map(move |interval| Some((interval.time.clone(), interval.difference_of(object)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;

    /// Samples every five seconds for two hours. Each time, the objects that `busy` returns have counted to 5.
    fn run(budget_bytes: usize, busy: impl Fn(u64) -> Range<u64>) -> ChangeLog {
        let mut log = ChangeLog::new(budget_bytes);
        for sample in 0..2 * HOUR / 5000 {
            let changes = busy(sample as u64).map(|object| (object, Difference::between([0], [5])));
            log.push(sample * 5000..(sample + 1) * 5000, changes.collect());
            assert!(log.bytes() <= budget_bytes);
        }
        log
    }

    fn lengths(log: &ChangeLog) -> Vec<i64> {
        log.changes_of(0, 0).map(|(time, _)| time.end - time.start).collect()
    }

    #[test]
    fn idle_objects_take_no_memory() {
        assert_eq!(run(1 << 20, |_| 0..0).bytes(), 0);
        assert_eq!(run(1 << 20, |sample| if sample == 0 { 0..1000 } else { 0..0 }).bytes(), 0);
    }

    #[test]
    fn ten_minutes_are_kept_in_short_intervals_and_the_rest_of_the_hour_in_minutes() {
        assert_eq!(lengths(&run(1 << 20, |_| 0..1)), [vec![5000; 120], vec![60_000; 51]].concat());
    }

    #[test]
    fn many_busy_objects_make_the_hour_coarser_and_lose_no_count() {
        let log = run(20_000, |_| 0..100);
        let lengths = lengths(&log);
        assert!(lengths.len() < 20 && lengths.iter().sum::<i64>() >= HOUR, "{lengths:?}");
        for (time, difference) in log.changes_of(0, 0) {
            assert_eq!(difference, Difference::between([0], [(time.end - time.start) as u64 / 1000]));
        }
    }

    #[test]
    fn objects_that_never_change_twice_push_out_the_oldest_changes() {
        let log = run(20_000, |sample| sample * 100..(sample + 1) * 100);
        let has = |object| log.changes_of(object, 0).count() == 1;
        assert!(has(1439 * 100) && !has(1000 * 100));
    }
}
