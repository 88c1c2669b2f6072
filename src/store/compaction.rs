//! Copies the live records of one sealed segment to a draft, a batch or so at a time.
//!
//! Records only ever die, so the draft has all that are live whenever it comes to replace the segment.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Bytes, BytesMut};

use super::disk::{DiskOperation, FileName};
use super::footer::{Directory, Entry, FooterBuilder};
use super::format::{BATCH_BYTES, BLOCK_BYTES, BatchBuilder, BatchHeader, Kind, RawRecord};
use super::problem::{Problem, ProblemCause};
use super::record::{LaneEntry, LaneId};
use super::streams::Lanes;

/// A segment that is being written anew, and the operations that will put it on the disk.
pub struct Draft {
    batch: BatchBuilder,
    entries: BTreeMap<LaneId, Vec<Entry>>,
    claims: Vec<LaneEntry>,
    operations: VecDeque<DiskOperation>,
}

impl Draft {
    pub fn new(segment: u64) -> Self {
        Self {
            batch: BatchBuilder::new(segment, 0, BytesMut::new()),
            entries: BTreeMap::new(),
            claims: Vec::new(),
            operations: [DiskOperation::Create(FileName::Draft(segment))].into(),
        }
    }

    /// Copies a data record with those of its claims that are live. Fails if the record is malformed, or if a claim
    /// is out of its stream's order, which then gets no entry in the footer.
    pub fn copy(&mut self, record: &RawRecord, is_live: impl Fn(&LaneEntry) -> bool) -> Option<()> {
        let payload = record.data(&mut self.claims)?;
        self.claims.retain(is_live);
        let mut is_in_order = true;
        if !self.claims.is_empty() {
            let extent = self.batch.put_data(&self.claims, &[payload]);
            for claim in &self.claims {
                let entries = self.entries.entry(claim.stream).or_default();
                if entries.last().is_none_or(|last| last.seq < claim.seq) {
                    entries.push(Entry::new(claim.seq, extent, self.claims.len()));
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
        let (offset, next) = (self.batch.offset(), self.batch.end().next_multiple_of(BLOCK_BYTES));
        let next = BatchBuilder::new(self.batch.segment(), next, BytesMut::new());
        let bytes = std::mem::replace(&mut self.batch, next).finish(0);
        self.write(offset, bytes);
    }

    fn write(&mut self, offset: u32, bytes: Bytes) {
        let file = FileName::Draft(self.batch.segment());
        self.operations.push_back(DiskOperation::Write { file, offset: offset.into(), bytes });
    }

    pub fn finish(&mut self) -> Directory {
        if self.batch.record_bytes() > 0 {
            self.close_batch();
        }
        let (segment, offset) = (self.batch.segment(), self.batch.offset());
        let (mut footer, mut full_bytes) = (FooterBuilder::new(segment, offset), 0);
        for (stream, entries) in std::mem::take(&mut self.entries) {
            full_bytes += entries.iter().map(|entry| entry.share_bytes).sum::<u32>();
            footer.add(stream, &entries);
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

pub struct Compaction {
    segment: u64,
    /// The next batch to read, and how much to read there.
    offset: u32,
    read_bytes: u32,
    footer_offset: u32,
    draft: Draft,
    directory: Option<Directory>,
}

impl Compaction {
    pub fn new(segment: u64, footer_offset: u32) -> Self {
        let read_bytes = BATCH_BYTES as u32;
        Self { segment, offset: 0, read_bytes, footer_offset, draft: Draft::new(segment), directory: None }
    }

    pub fn segment(&self) -> u64 {
        self.segment
    }

    /// The draft's directory, once its last operation has been handed out.
    pub fn outcome(&self) -> Option<&Directory> {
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
    pub fn take(&mut self, mut bytes: &[u8], streams: &Lanes) -> Result<(), Problem> {
        let (segment, start) = (self.segment, self.offset);
        if bytes.len() < self.read_bytes.min(self.footer_offset - start) as usize {
            return Err(Problem::at(segment, start, ProblemCause::Batch));
        }
        while !bytes.is_empty() {
            let header = BatchHeader::decode(segment, self.offset, bytes)?;
            let length = header.next() - self.offset;
            // Batches are mostly alike, and one block more brings the next one's header.
            self.read_bytes = (length + BLOCK_BYTES).max(BATCH_BYTES as u32);
            if length as usize > bytes.len() && header.next() <= self.footer_offset {
                break;
            }
            for record in header.records(segment, bytes)?.iter().filter(|record| record.kind == Kind::Data) {
                let copied = self.draft.copy(record, |claim| streams.is_live(claim.stream, claim.seq));
                copied.ok_or(Problem::at(segment, record.extent.offset, ProblemCause::Record))?;
            }
            (self.offset, bytes) = (header.next(), &bytes[length as usize..]);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::RecordNote;

    #[test]
    fn a_claim_that_is_out_of_order_is_reported_and_the_others_are_listed() {
        let (stream, mut draft) = (LaneId { owner: 1, lane: 0 }, Draft::new(1));
        let copied = [5, 7, 4, 7, 8].map(|seq| {
            let mut batch = BatchBuilder::new(1, 0, BytesMut::new());
            let offset = batch.put_data(&[LaneEntry { stream, seq, weight: 0, note: RecordNote::new() }], &[]).offset;
            let record = RawRecord::decode(1, offset, &batch.bytes()[offset as usize..]).unwrap();
            draft.copy(&record, |_| true).is_some()
        });
        assert_eq!(copied, [true, true, false, false, true]);
        assert_eq!(Vec::from_iter(draft.finish().listings.iter().map(|it| (it.first_seq, it.entries))), [(5, 3)]);
    }
}
