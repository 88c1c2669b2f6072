//! A set of seqs that grows at its end and shrinks anywhere. A single run needs no allocation.

use std::collections::BTreeMap;
use std::ops::Range;

/// A set of seqs, kept as runs of consecutive ones.
#[derive(Clone, Debug, Default)]
pub struct SeqSet {
    /// The start of each run but the last, by its end.
    earlier: BTreeMap<u64, u64>,
    /// Empty only if the set is.
    last: Range<u64>,
    count: u64,
}

impl SeqSet {
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Adds seqs above all that the set has.
    pub fn push(&mut self, seqs: Range<u64>) {
        self.count += seqs.end - seqs.start;
        if self.last.is_empty() {
            self.last = seqs;
        } else if self.last.end == seqs.start {
            self.last.end = seqs.end;
        } else {
            self.earlier.insert(self.last.end, self.last.start);
            self.last = seqs;
        }
    }

    /// The runs of the set, clipped to `seqs`.
    pub fn within(&self, seqs: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let earlier = self.earlier.range(seqs.start.saturating_add(1)..).map(|(&end, &start)| start..end);
        let runs = earlier.chain([self.last.clone()]);
        runs.map(move |run| run.start.max(seqs.start)..run.end.min(seqs.end)).take_while(|run| !run.is_empty())
    }

    pub fn all(&self) -> impl Iterator<Item = Range<u64>> {
        self.within(0..u64::MAX)
    }

    pub fn first_in(&self, seqs: Range<u64>) -> Option<u64> {
        self.within(seqs).next().map(|run| run.start)
    }

    pub fn nth_in(&self, seqs: Range<u64>, mut skip: u64) -> Option<u64> {
        self.within(seqs).find_map(|run| {
            let found = (skip < run.end - run.start).then(|| run.start + skip);
            skip = skip.saturating_sub(run.end - run.start);
            found
        })
    }

    pub fn count_in(&self, seqs: Range<u64>) -> u64 {
        self.within(seqs).map(|run| run.end - run.start).sum()
    }

    pub fn contains(&self, seq: u64) -> bool {
        self.last.contains(&seq) || self.first_in(seq..seq.saturating_add(1)).is_some()
    }

    /// Removes the first run of `seqs` that the set has, and returns it.
    pub fn remove_first(&mut self, seqs: Range<u64>) -> Option<Range<u64>> {
        let earlier = self.earlier.range_mut(seqs.start.saturating_add(1)..).next();
        let (end, start) = earlier.map_or((self.last.end, &mut self.last.start), |(end, start)| (*end, start));
        let removed = seqs.start.max(*start)..seqs.end.min(end);
        if removed.is_empty() {
            return None;
        }
        let old_start = std::mem::replace(start, removed.end);
        if old_start < removed.start {
            self.earlier.insert(removed.start, old_start);
        }
        if self.last.is_empty() {
            self.last = self.earlier.pop_last().map_or(0..0, |(end, start)| start..end);
        } else if removed.end == end {
            self.earlier.remove(&end);
        }
        self.count -= removed.end - removed.start;
        Some(removed)
    }

    pub fn remove(&mut self, seqs: Range<u64>) {
        while self.remove_first(seqs.clone()).is_some() {}
    }
}
