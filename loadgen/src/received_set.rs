//! Records which of one producer's messages have come out of one queue. Only the gaps take memory, up to a bound.

use std::collections::VecDeque;
use std::ops::Range;

/// This many gaps take 1 MiB. Beyond that the oldest are forgotten: their messages stay lost, and count as duplicates
/// if they do arrive.
const MAX_GAPS: usize = 1 << 16;

/// A set of sequence numbers, stored as the highest number and the gaps below it.
#[derive(Default)]
pub struct ReceivedSet {
    /// One past the highest sequence number so far.
    end: u64,
    /// Sorted by block, and none is empty.
    gaps: VecDeque<Gap>,
    distinct: u64,
}

/// A bit mask of the sequence numbers that are missing from a block of 64.
struct Gap {
    block: u64,
    missing: u64,
}

impl ReceivedSet {
    /// Returns whether the message is new.
    #[inline]
    pub fn record(&mut self, sequence: u64) -> bool {
        if sequence >= self.end {
            self.skip_to(sequence);
            self.end += 1;
        } else if !self.fill(sequence) {
            return false;
        }
        self.distinct += 1;
        true
    }

    /// Records a whole range at once, if it lies above all that has been recorded. Returns whether it did.
    #[inline]
    pub fn append(&mut self, sequences: Range<u64>) -> bool {
        if sequences.start < self.end {
            return false;
        }
        self.skip_to(sequences.start);
        self.end = sequences.end;
        self.distinct += sequences.end - sequences.start;
        true
    }

    /// One past the highest sequence number so far.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// How many of these have not arrived.
    pub fn missing_in(&self, sequences: Range<u64>) -> u64 {
        let first = self.gaps.partition_point(|gap| gap.block < sequences.start / 64);
        let gaps = self.gaps.range(first..).take_while(|gap| gap.block * 64 < sequences.end);
        let missing = |gap: &Gap| {
            let is_counted = |bit: &u64| gap.missing >> bit & 1 == 1 && sequences.contains(&(gap.block * 64 + bit));
            (0..64).filter(is_counted).count() as u64
        };
        gaps.map(missing).sum::<u64>() + sequences.end.saturating_sub(self.end.max(sequences.start))
    }

    pub fn distinct(&self) -> u64 {
        self.distinct
    }

    /// How many have not arrived although a later one has.
    pub fn skipped(&self) -> u64 {
        self.end - self.distinct
    }

    #[inline]
    fn skip_to(&mut self, sequence: u64) {
        while self.end < sequence {
            let block = self.end / 64;
            let offset = self.end % 64;
            let count = (sequence - self.end).min(64 - offset);
            let missing = u64::MAX >> (64 - count) << offset;
            match self.gaps.back_mut() {
                Some(last) if last.block == block => last.missing |= missing,
                _ => {
                    if self.gaps.len() == MAX_GAPS {
                        self.gaps.pop_front();
                    }
                    self.gaps.push_back(Gap { block, missing });
                }
            }
            self.end += count;
        }
    }

    fn fill(&mut self, sequence: u64) -> bool {
        let Ok(index) = self.gaps.binary_search_by_key(&(sequence / 64), |gap| gap.block) else { return false };
        let gap = &mut self.gaps[index];
        let bit = 1 << (sequence % 64);
        let was_missing = gap.missing & bit != 0;
        gap.missing &= !bit;
        if gap.missing == 0 {
            self.gaps.remove(index);
        }
        was_missing
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn arrivals_in_any_order_agree_with_a_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut received = ReceivedSet::default();
        let mut set = BTreeSet::new();
        for front in 0..20_000 {
            let sequence = front / 4 + random.u64(..300);
            assert_eq!(received.record(sequence), set.insert(sequence));
            assert_eq!(received.skipped(), set.last().unwrap() + 1 - set.len() as u64);
            if front % 50 == 0 {
                let range = sequence.saturating_sub(random.u64(..200))..sequence + random.u64(..200);
                assert_eq!(received.missing_in(range.clone()), range.filter(|it| !set.contains(it)).count() as u64);
            }
        }
    }

    #[test]
    fn gaps_that_close_leave_nothing_behind() {
        let mut received = ReceivedSet::default();
        let even = (0..1000).step_by(2);
        let odd = (1..1000).step_by(2);
        assert!(even.chain(odd).all(|sequence| received.record(sequence)));
        assert_eq!((received.distinct(), received.gaps.len()), (1000, 0));
    }

    #[test]
    fn endless_loss_is_counted_in_bounded_memory() {
        let mut received = ReceivedSet::default();
        for sequence in (1..=100_000).map(|count| count * 100 - 1) {
            received.record(sequence);
        }
        assert_eq!((received.skipped(), received.gaps.len()), (9_900_000, MAX_GAPS));
    }
}
