//! Schedules the disk reads of all fetches. Neighbours on disk are read together, whichever fetches they belong to,
//! because queues that were filled side by side tend to be drained side by side.

use slab::Slab;
use smallvec::{SmallVec, smallvec};

use super::disk::{DiskOperation, DiskRequest, DiskRequestId, DiskRequester};
use super::format::Extent;

const READS_UNDER_WAY: usize = 128;
/// Reading across a gap of this size costs less than a second read.
pub const GAP_BYTES: u32 = 4096;
const JOINT_READ_BYTES: u32 = 128 << 10;

/// The read that one part of one fetch needs.
#[derive(Clone, Copy)]
pub struct PlannedRead {
    pub segment: u64,
    pub extent: Extent,
    pub job: usize,
    pub part: usize,
}

/// The reads that wait to start, and those that the disk is working on.
#[derive(Default)]
pub struct ReadScheduler {
    gathering: Vec<PlannedRead>,
    /// Sorted in reverse disk order. All of these start before any that are gathered meanwhile.
    sorted: Vec<PlannedRead>,
    under_way: Slab<SmallVec<[PlannedRead; 1]>>,
}

impl ReadScheduler {
    pub fn add(&mut self, reads: impl Iterator<Item = PlannedRead>) {
        self.gathering.extend(reads);
    }

    pub fn is_busy(&self) -> bool {
        !self.under_way.is_empty()
    }

    pub fn can_start(&self) -> bool {
        self.gathering.len() + self.sorted.len() > 0 && self.under_way.len() < READS_UNDER_WAY
    }

    pub fn start(&mut self) -> Option<DiskRequest> {
        if !self.can_start() {
            return None;
        }
        if self.sorted.is_empty() {
            std::mem::swap(&mut self.sorted, &mut self.gathering);
            self.sorted.sort_unstable_by_key(|read| std::cmp::Reverse((read.segment, read.extent.offset)));
        }
        let first = self.sorted.pop()?;
        let mut joint: SmallVec<_> = smallvec![first];
        let start = first.extent.offset;
        let mut end = first.extent.end();
        while let Some(next) = self.sorted.pop_if(|next| {
            next.segment == first.segment
                && next.extent.offset.saturating_sub(end) <= GAP_BYTES
                && next.extent.end() - start <= JOINT_READ_BYTES
        }) {
            end = end.max(next.extent.end());
            joint.push(next);
        }
        let id = DiskRequestId(DiskRequester::Fetch(self.under_way.insert(joint)));
        Some(DiskRequest { id, operation: DiskOperation::read(first.segment, start, end - start) })
    }

    /// Splits the result of a disk request among its reads. A read gets fewer bytes than it asked for if the file is
    /// too short.
    pub fn finish<'a>(
        &mut self,
        key: usize,
        bytes: &'a [u8],
    ) -> impl Iterator<Item = (PlannedRead, &'a [u8])> + use<'a> {
        let joint = self.under_way.remove(key);
        let start = joint[0].extent.offset;
        joint.into_iter().map(move |read| {
            let at = |offset: u32| bytes.len().min((offset - start) as usize);
            (read, &bytes[at(read.extent.offset)..at(read.extent.end())])
        })
    }
}
