//! The reads that fetches wait for. Neighbours on disk are read together, whichever fetches they belong to: queues
//! that were filled side by side tend to be drained side by side.

use bytes::Bytes;
use slab::Slab;

use super::disk::{DiskOperation, DiskRequest, DiskRequestId, Origin};
use super::format::Extent;

const READS_UNDER_WAY: usize = 128;
/// Copying this much for nothing costs less than another read.
pub const GAP_BYTES: u32 = 4096;
const JOINT_READ_BYTES: u32 = 128 << 10;

/// One part of one fetch.
#[derive(Clone, Copy)]
pub struct Read {
    pub segment: u64,
    pub extent: Extent,
    pub job: usize,
    pub part: usize,
}

#[derive(Default)]
pub struct Reads {
    gathering: Vec<Read>,
    /// Sorted, with the first last. All of these are started before any that are gathered meanwhile.
    sorted: Vec<Read>,
    under_way: Slab<Vec<Read>>,
}

impl Reads {
    pub fn add(&mut self, reads: impl Iterator<Item = Read>) {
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
        let (mut joint, start, mut end) = (vec![first], first.extent.offset, first.extent.end());
        while let Some(next) = self.sorted.pop_if(|next| {
            next.segment == first.segment
                && next.extent.offset.saturating_sub(end) <= GAP_BYTES
                && next.extent.end() - start <= JOINT_READ_BYTES
        }) {
            end = end.max(next.extent.end());
            joint.push(next);
        }
        let id = DiskRequestId(Origin::Fetch(self.under_way.insert(joint)));
        Some(DiskRequest { id, operation: DiskOperation::read(first.segment, start, end - start) })
    }

    /// Each read that this request was for, with its own bytes. They are fewer if the file is too short.
    pub fn finish(&mut self, key: usize, bytes: Bytes) -> impl Iterator<Item = (Read, Bytes)> + use<> {
        let joint = self.under_way.remove(key);
        let start = joint[0].extent.offset;
        joint.into_iter().map(move |read| {
            let at = |offset: u32| bytes.len().min((offset - start) as usize);
            (read, bytes.slice(at(read.extent.offset)..at(read.extent.end())))
        })
    }
}
