//! One lane: which of its records are live, and where to look for them.
//!
//! Every live seq is in the last index page that begins at or before it, or else among the entries of the open segment.
//! Nothing is kept in memory per record of a sealed segment.

use std::collections::VecDeque;
use std::ops::Range;

use super::checkpoint::Liveness;
use super::footer::{IndexEntry, PageListing};
use super::format::Extent;

/// A number of live lane entries, and their share of a segment's bytes. The count is exact. The bytes assume that
/// settled records were of average size.
#[derive(Clone, Copy, Debug, Default)]
pub struct LiveShare {
    pub lane_entries: u32,
    pub bytes: u32,
}

impl LiveShare {
    fn part(self, lane_entries: u64) -> Self {
        let lane_entries = lane_entries.min(self.lane_entries.into());
        Self {
            lane_entries: lane_entries as u32,
            bytes: (u64::from(self.bytes) * lane_entries / u64::from(self.lane_entries.max(1))) as u32,
        }
    }

    pub fn add(&mut self, other: Self) {
        *self = Self {
            lane_entries: self.lane_entries.saturating_add(other.lane_entries),
            bytes: self.bytes.saturating_add(other.bytes),
        };
    }

    pub fn subtract(&mut self, other: Self) {
        *self = Self {
            lane_entries: self.lane_entries.saturating_sub(other.lane_entries),
            bytes: self.bytes.saturating_sub(other.bytes),
        };
    }
}

/// A page in a sealed segment's footer that still has live records.
#[derive(Clone, Copy, Debug)]
pub struct IndexPage {
    pub first_seq: u64,
    pub segment: u64,
    pub extent: Extent,
    pub live: LiveShare,
}

/// The live records of one lane, with the index that locates them.
#[derive(Debug, Default)]
pub struct Lane {
    liveness: Liveness,
    /// The seqs from the end of `liveness` up to here are reserved.
    next_seq: u64,
    /// Settlements, with their weights, that wait for the reserved seqs to be appended.
    deferred_settlements: Vec<(Range<u64>, u64)>,
    pages: VecDeque<IndexPage>,
    /// The lane's entries in the open segment, settled ones included.
    open: Vec<IndexEntry>,
    open_live: LiveShare,
}

impl Lane {
    /// Initialises a new or reused lane.
    pub fn begin(&mut self, liveness: Liveness) {
        self.next_seq = liveness.end;
        self.liveness = liveness;
    }

    pub fn liveness(&self) -> &Liveness {
        &self.liveness
    }

    pub fn next_seq(&self) -> u64 {
        self.next_seq
    }

    pub fn is_empty(&self) -> bool {
        self.liveness.seqs.count() == 0 && self.liveness.end == self.next_seq
    }

    /// Whether an empty lane holds little enough memory to be kept for reuse.
    pub fn is_small(&self) -> bool {
        self.open.capacity() <= 1024 && self.pages.capacity() <= 16
    }

    pub fn reserve(&mut self) -> u64 {
        self.next_seq += 1;
        self.next_seq - 1
    }

    pub fn add(&mut self, entry: IndexEntry, weight: u32) -> LiveShare {
        self.liveness.push(entry.seq, weight);
        self.next_seq = self.next_seq.max(self.liveness.end);
        self.open.push(entry);
        let added = LiveShare { lane_entries: 1, bytes: entry.share_bytes };
        self.open_live.add(added);
        debug_assert!(self.open_live.lane_entries as usize <= self.open.len(), "every live record has an index entry");
        added
    }

    /// Does nothing if the record has been settled and forgotten.
    pub fn relocate(&mut self, seq: u64, extent: Extent) {
        if let Ok(index) = self.open.binary_search_by_key(&seq, |entry| entry.seq) {
            self.open[index].extent = extent;
        }
    }

    /// The settlements that can be carried out now that nothing is reserved.
    pub fn take_deferred_settlements(&mut self) -> Vec<(Range<u64>, u64)> {
        if self.liveness.end == self.next_seq { std::mem::take(&mut self.deferred_settlements) } else { Vec::new() }
    }

    /// Returns the span of the seqs that were live. `release` is told what each segment has lost, with `None` for the
    /// open segment.
    pub fn settle(
        &mut self,
        seqs: Range<u64>,
        weight: u64,
        mut release: impl FnMut(Option<u64>, LiveShare),
    ) -> Option<Range<u64>> {
        let reserved = seqs.start.max(self.liveness.end)..seqs.end.min(self.next_seq);
        let mut settled: Option<Range<u64>> = None;
        while let Some(run) = self.liveness.seqs.remove_first(seqs.clone()) {
            debug_assert!(run.end <= self.liveness.end, "only appended records are live");
            settled = Some(settled.map_or(run.start, |settled| settled.start)..run.end);
            self.release(run, &mut release);
        }
        if !reserved.is_empty() {
            self.deferred_settlements.push((reserved, weight));
        } else if settled.is_some() {
            self.liveness.weight = self.liveness.weight.saturating_sub(weight);
        }
        settled
    }

    pub fn set_weight(&mut self, weight: u64) {
        self.liveness.weight = weight;
    }

    fn release(&mut self, mut run: Range<u64>, release: &mut impl FnMut(Option<u64>, LiveShare)) {
        let open_start = self.open_start();
        if run.end > open_start {
            let freed = self.open_live.part(run.end - run.start.max(open_start));
            self.open_live.subtract(freed);
            release(None, freed);
            if self.open_live.lane_entries == 0 {
                self.open.clear();
            }
            run.end = open_start;
        }
        while !run.is_empty()
            && let Some((index, page_end)) = self.page_index(run.start)
        {
            let page = &mut self.pages[index];
            let freed = page.live.part(page_end.min(run.end) - run.start);
            page.live.subtract(freed);
            release(Some(page.segment), freed);
            if page.live.lane_entries == 0 {
                self.pages.remove(index);
            }
            run.start = page_end;
        }
    }

    fn open_start(&self) -> u64 {
        self.open.first().map_or(u64::MAX, |entry| entry.seq)
    }

    fn page_index(&self, seq: u64) -> Option<(usize, u64)> {
        let index = match self.pages.get(1) {
            Some(second) if second.first_seq <= seq => self.pages.partition_point(|page| page.first_seq <= seq) - 1,
            _ => self.pages.front().filter(|first| first.first_seq <= seq).map(|_| 0)?,
        };
        let end = self.pages.get(index + 1).map_or(self.open_start(), |next| next.first_seq);
        (seq < end).then_some((index, end))
    }

    /// The page that has this live seq, and the seq at which the next page or the open segment takes over.
    pub fn page(&self, seq: u64) -> Option<(IndexPage, u64)> {
        self.page_index(seq).map(|(index, end)| (self.pages[index], end))
    }

    /// The entries of the open segment from `seq` on, settled ones included.
    pub fn open_entries(&self, seq: u64) -> &[IndexEntry] {
        &self.open[self.open.partition_point(|entry| entry.seq < seq)..]
    }

    /// Hands over the live entries of the open segment, which is being sealed.
    pub fn take_open(&mut self) -> Vec<IndexEntry> {
        let mut entries = std::mem::take(&mut self.open);
        if std::mem::take(&mut self.open_live).lane_entries as usize != entries.len() {
            entries.retain(|entry| self.liveness.seqs.contains(entry.seq));
        }
        entries
    }

    /// Replaces the lane's pages in a segment, and returns what is live in the new ones.
    pub fn install(&mut self, segment: u64, listings: &[PageListing]) -> LiveShare {
        let mut index = self.pages.len();
        if self.pages.back().is_some_and(|last| last.segment >= segment) {
            index = self.pages.partition_point(|page| page.segment < segment);
            self.pages.drain(index..self.pages.partition_point(|page| page.segment <= segment));
        }
        let mut total = LiveShare::default();
        for listing in listings {
            let seqs = listing.first_seq..listing.first_seq.saturating_add(u64::from(listing.span) + 1);
            let all = LiveShare { lane_entries: listing.entries, bytes: listing.share_bytes };
            let live = all.part(self.liveness.seqs.count_in(seqs));
            if live.lane_entries > 0 {
                // Pages are most of the store's memory when lanes interleave, so doubling would waste too much.
                if self.pages.len() == self.pages.capacity() {
                    self.pages.reserve_exact(self.pages.len() / 4 + 2);
                }
                self.pages
                    .insert(index, IndexPage { first_seq: listing.first_seq, segment, extent: listing.extent(), live });
                index += 1;
                total.add(live);
            }
        }
        total
    }
}
