//! What has become of one producer's messages in one queue. Messages are numbered by their position in that flow.
//!
//! A message is **in doubt** if a connection was lost while the broker had not promised to keep it. It may arrive, even
//! late, or never. Doubt is recorded for each message, so that it cannot hide the loss of another.

use std::collections::HashSet;
use std::ops::Range;

use crate::received_set::ReceivedSet;

#[derive(Default)]
pub struct FlowRecord {
    received: ReceivedSet,
    /// Sorted, and no two touch.
    doubtful: Vec<Range<u64>>,
    /// How many messages within `doubtful` have not arrived.
    in_doubt: u64,
    /// The messages that have only been seen flagged as redelivered. A slower consumer may yet report the original.
    /// The set has no bound: an entry stays for the whole run if its original went with a connection.
    seen_only_flagged: HashSet<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Arrival {
    First,
    /// The first arrival of a message that was in doubt.
    OutOfDoubt,
    /// The message has come more than once, and the broker has said so.
    Redelivery,
    Duplicate,
}

impl FlowRecord {
    /// Records unflagged messages at once, if all of them are new and none is in doubt. Returns whether it did.
    #[inline]
    pub fn append(&mut self, positions: Range<u64>) -> bool {
        self.doubtful.last().is_none_or(|last| last.end <= positions.start) && self.received.append(positions)
    }

    #[inline]
    pub fn record(&mut self, position: u64, redelivered: bool) -> Arrival {
        if !self.received.record(position) {
            let is_announced = redelivered || self.seen_only_flagged.remove(&position);
            return if is_announced { Arrival::Redelivery } else { Arrival::Duplicate };
        }
        if redelivered {
            self.seen_only_flagged.insert(position);
        }
        let index = self.doubtful.partition_point(|range| range.end <= position);
        if self.doubtful.get(index).is_some_and(|range| range.contains(&position)) {
            self.in_doubt -= 1;
            return Arrival::OutOfDoubt;
        }
        Arrival::First
    }

    pub fn add_doubt(&mut self, positions: impl IntoIterator<Item = Range<u64>>) {
        self.doubtful.extend(positions.into_iter().filter(|range| !range.is_empty()));
        self.doubtful.sort_by_key(|range| range.start);
        self.doubtful.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
        self.in_doubt = self.in_doubt_below(u64::MAX);
    }

    pub fn in_doubt(&self) -> u64 {
        self.in_doubt
    }

    /// How many messages have arrived or are in doubt.
    pub fn accounted_for(&self) -> u64 {
        self.received.distinct() + self.in_doubt
    }

    /// How many have not arrived although a later one has, and are not in doubt.
    pub fn skipped(&self) -> u64 {
        self.received.skipped() - self.in_doubt_below(self.received.end())
    }

    fn in_doubt_below(&self, end: u64) -> u64 {
        self.doubtful.iter().map(|range| self.received.missing_in(range.start..range.end.min(end))).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::Arrival::*;
    use super::*;

    #[test]
    fn a_message_may_come_any_number_of_times_with_the_flag_but_only_once_without() {
        let mut record = FlowRecord::default();
        assert_eq!(
            [false, true, true, false].map(|flag| record.record(0, flag)),
            [First, Redelivery, Redelivery, Duplicate]
        );
        assert_eq!([true, false, false].map(|flag| record.record(1, flag)), [First, Redelivery, Duplicate]);
    }

    #[test]
    fn a_message_in_doubt_that_arrives_does_not_hide_a_loss() {
        let mut record = FlowRecord::default();
        assert!(record.append(0..2));
        record.add_doubt([4..6, 3..5]);
        assert!(!record.append(3..7));
        assert_eq!([6, 3].map(|position| record.record(position, false)), [First, OutOfDoubt]);
        assert_eq!((record.accounted_for(), record.in_doubt(), record.skipped()), (6, 2, 1));
    }
}
