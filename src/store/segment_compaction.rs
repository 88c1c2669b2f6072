//! Compacts one sealed segment: copies its live records to a draft file, about one batch at a time.
//!
//! A settled record never becomes live again, so the draft has every live record whenever it replaces the segment.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Bytes, BytesMut};

use super::disk::{DiskOperation, FileName};
use super::footer::{FooterBuilder, FooterDirectory, IndexEntry};
use super::format::{BATCH_BYTES, BLOCK_BYTES, BatchBuilder, BatchHeader, RawRecord, RecordKind};
use super::lanes::Lanes;
use super::problem::{Problem, ProblemCause};
use super::record::{LaneEntry, LaneId};

/// A segment that is being written anew, and the operations that will put it on the disk.
pub struct SegmentDraft {
    batch: BatchBuilder,
    entries: BTreeMap<LaneId, Vec<IndexEntry>>,
    lane_entries: Vec<LaneEntry>,
    operations: VecDeque<DiskOperation>,
}

impl SegmentDraft {
    pub fn new(segment: u64) -> Self {
        Self {
            batch: BatchBuilder::new(segment, 0, BytesMut::new()),
            entries: BTreeMap::new(),
            lane_entries: Vec::new(),
            operations: [DiskOperation::Create(FileName::Draft(segment))].into(),
        }
    }

    /// Copies a data record with those of its lane entries that are live. Fails if the record is malformed, or if an
    /// entry's seq is out of order. Such an entry is left out of the footer.
    pub fn copy(&mut self, record: &RawRecord, is_live: impl Fn(&LaneEntry) -> bool) -> Option<()> {
        let payload = record.data(&mut self.lane_entries)?;
        self.lane_entries.retain(is_live);
        let mut is_in_order = true;
        if !self.lane_entries.is_empty() {
            let extent = self.batch.put_data(&self.lane_entries, &[payload]);
            for lane_entry in &self.lane_entries {
                let entries = self.entries.entry(lane_entry.lane_id).or_default();
                if entries.last().is_none_or(|last| last.seq < lane_entry.seq) {
                    entries.push(IndexEntry::new(lane_entry.seq, extent, self.lane_entries.len()));
                } else {
                    is_in_order = false;
                }
            }
        }
        if self.batch.record_bytes() >= BATCH_BYTES {
            self.close_batch();
        }
        is_in_order.then_some(())
    }

    fn close_batch(&mut self) {
        let offset = self.batch.offset();
        let next = self.batch.end().next_multiple_of(BLOCK_BYTES);
        let next = BatchBuilder::new(self.batch.segment(), next, BytesMut::new());
        let bytes = std::mem::replace(&mut self.batch, next).finish(0);
        self.write(offset, bytes);
    }

    fn write(&mut self, offset: u32, bytes: Bytes) {
        let file = FileName::Draft(self.batch.segment());
        self.operations.push_back(DiskOperation::Write { file, offset: offset.into(), bytes });
    }

    /// Adds the footer and the final sync, and returns the footer's directory.
    pub fn finish(&mut self) -> FooterDirectory {
        if self.batch.record_bytes() > 0 {
            self.close_batch();
        }
        let segment = self.batch.segment();
        let offset = self.batch.offset();
        let mut footer = FooterBuilder::new(segment, offset, BytesMut::new());
        let mut full_bytes = 0;
        for (lane_id, entries) in std::mem::take(&mut self.entries) {
            full_bytes += entries.iter().map(|entry| entry.share_bytes).sum::<u32>();
            footer.add(lane_id, &entries);
        }
        // A draft is synced whole before it becomes a segment, so none of it can be a torn tail.
        let (bytes, directory) = footer.finish(full_bytes, offset);
        self.write(offset, bytes);
        self.operations.push_back(DiskOperation::Sync(FileName::Draft(segment)));
        directory
    }

    pub fn next_operation(&mut self) -> Option<DiskOperation> {
        self.operations.pop_front()
    }
}

/// The progress of compacting one segment.
pub struct SegmentCompaction {
    segment: u64,
    /// The next batch to read, and how much to read there.
    offset: u32,
    read_bytes: u32,
    footer_offset: u32,
    draft: SegmentDraft,
    directory: Option<FooterDirectory>,
}

impl SegmentCompaction {
    pub fn new(segment: u64, footer_offset: u32) -> Self {
        let read_bytes = BATCH_BYTES as u32;
        Self { segment, offset: 0, read_bytes, footer_offset, draft: SegmentDraft::new(segment), directory: None }
    }

    pub fn segment(&self) -> u64 {
        self.segment
    }

    /// The draft's directory, once its last operation has been handed out.
    pub fn outcome(&self) -> Option<&FooterDirectory> {
        self.directory.as_ref().filter(|_| self.draft.operations.is_empty())
    }

    pub fn next_operation(&mut self) -> Option<DiskOperation> {
        if self.draft.operations.is_empty() && self.directory.is_none() {
            if self.offset < self.footer_offset {
                let length = self.read_bytes.min(self.footer_offset - self.offset);
                return Some(DiskOperation::read(self.segment, self.offset, length));
            }
            self.directory = Some(self.draft.finish());
        }
        self.draft.next_operation()
    }

    /// Takes the result of a read.
    pub fn take(&mut self, mut bytes: &[u8], lanes: &Lanes) -> Result<(), Problem> {
        let segment = self.segment;
        let start = self.offset;
        if bytes.len() < self.read_bytes.min(self.footer_offset - start) as usize {
            return Err(Problem::at(segment, start, ProblemCause::Batch));
        }
        while !bytes.is_empty() {
            let header = BatchHeader::decode(segment, self.offset, bytes)?;
            let length = header.next() - self.offset;
            // Batches are mostly of similar size, and reading one more block brings the next batch's header.
            self.read_bytes = (length + BLOCK_BYTES).max(BATCH_BYTES as u32);
            if length as usize > bytes.len() && header.next() <= self.footer_offset {
                break;
            }
            for record in header.records(segment, bytes)?.iter().filter(|record| record.kind == RecordKind::Data) {
                let copied = self.draft.copy(record, |lane_entry| lanes.is_live(lane_entry.lane_id, lane_entry.seq));
                copied.ok_or(Problem::at(segment, record.extent.offset, ProblemCause::Record))?;
            }
            self.offset = header.next();
            bytes = &bytes[length as usize..];
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::RecordNote;

    #[test]
    fn an_entry_that_is_out_of_order_is_reported_and_the_others_are_listed() {
        let lane_id = LaneId { owner: 1, lane: 0 };
        let mut draft = SegmentDraft::new(1);
        let copied = [5, 7, 4, 7, 8].map(|seq| {
            let mut batch = BatchBuilder::new(1, 0, BytesMut::new());
            let offset = batch.put_data(&[LaneEntry { lane_id, seq, weight: 0, note: RecordNote::new() }], &[]).offset;
            let record = RawRecord::decode(1, offset, &batch.bytes()[offset as usize..]).unwrap();
            draft.copy(&record, |_| true).is_some()
        });
        assert_eq!(copied, [true, true, false, false, true]);
        assert_eq!(
            Vec::from_iter(draft.finish().listings.iter().map(|listing| (listing.first_seq, listing.entries))),
            [(5, 3)]
        );
    }
}
