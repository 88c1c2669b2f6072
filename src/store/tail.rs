//! The end of the log: the batch that is being filled, and the step from one segment to the next.
//!
//! Recovery takes a batch whole or not at all, so its settlements can be gathered and written after its records.

use std::ops::Range;

use bytes::BytesMut;

use super::footer::FooterBuilder;
use super::format::{BATCH_BYTES, BLOCK_BYTES, BatchBuilder, Extent, Kind, Settlement};
use super::record::{LaneEntry, LaneId, LogPosition};
use super::streams::Lanes;
use super::writer::{Batch, Writer};

/// Where recovery found the log to end.
#[derive(Clone, Copy)]
pub struct End {
    pub segment: u64,
    pub offset: u32,
    pub checkpoint_bytes: u32,
    /// Whether the last batch is an empty one, which vouches for all before it.
    pub is_vouched_for: bool,
}

pub struct Tail {
    batch: BatchBuilder,
    settlements: Vec<(LaneId, Range<u64>)>,
    mark: LogPosition,
    /// The mark of the last closed batch.
    closed: LogPosition,
    checkpoint_bytes: u32,
    is_vouched_for: bool,
}

impl Tail {
    pub fn new(End { segment, offset, checkpoint_bytes, is_vouched_for }: End) -> Self {
        Self {
            batch: BatchBuilder::new(segment, offset, BytesMut::new()),
            settlements: Vec::new(),
            mark: LogPosition::default(),
            closed: LogPosition::default(),
            checkpoint_bytes,
            is_vouched_for,
        }
    }

    pub fn segment(&self) -> u64 {
        self.batch.segment()
    }

    pub fn mark(&self) -> LogPosition {
        self.mark
    }

    pub fn closed(&self) -> LogPosition {
        self.closed
    }

    pub fn is_vouched_for(&self) -> bool {
        self.is_vouched_for
    }

    pub fn batch_bytes(&self) -> usize {
        self.batch.record_bytes() + self.settlements.len() * Settlement::BYTES
    }

    /// The length of the open segment, without its checkpoint.
    pub fn segment_bytes(&self) -> u64 {
        u64::from(self.batch.offset() - self.checkpoint_bytes) + self.batch_bytes() as u64
    }

    /// Seals the segment or closes the batch, if it is full.
    pub fn make_room(&mut self, segment_bytes: u64, streams: &mut Lanes, writer: &mut Writer) {
        // With very many streams, segments grow so that the log is not mostly checkpoints.
        let for_checkpoint = 2 * u64::from(self.checkpoint_bytes.saturating_sub(BLOCK_BYTES));
        if self.segment_bytes() >= segment_bytes.max(for_checkpoint.min(1 << 30)) {
            self.seal(streams, writer);
        } else if self.batch_bytes() >= BATCH_BYTES {
            self.close(streams, writer);
        }
    }

    pub fn append(&mut self, claims: &[LaneEntry], payload: &[&[u8]]) -> Extent {
        self.mark.advance();
        self.batch.put_data(claims, payload)
    }

    pub fn settle(&mut self, stream: LaneId, seqs: Range<u64>) {
        self.mark.advance();
        match self.settlements.last_mut() {
            Some((last, run)) if *last == stream && run.end == seqs.start => run.end = seqs.end,
            _ => self.settlements.push((stream, seqs)),
        }
    }

    /// The bytes of a record, if they are in the open batch.
    pub fn peek(&self, segment: u64, extent: Extent) -> Option<&[u8]> {
        let start = extent.offset.checked_sub(self.batch.offset()).filter(|_| segment == self.segment())? as usize;
        self.batch.bytes().get(start..start + extent.length as usize)
    }

    pub fn close(&mut self, streams: &Lanes, writer: &mut Writer) {
        if !self.settlements.is_empty() {
            self.batch.put(Kind::Settlements, |body| {
                for (stream, seqs) in self.settlements.drain(..) {
                    Settlement { stream, seqs, weight_left: streams.weight(stream) }.encode(body);
                }
            });
        }
        let (segment, offset) = (self.segment(), self.batch.offset());
        self.is_vouched_for = self.batch.record_bytes() == 0;
        let next = BatchBuilder::new(segment, self.batch.end().next_multiple_of(BLOCK_BYTES), writer.buffer());
        let bytes = std::mem::replace(&mut self.batch, next).finish(writer.synced_bytes(segment));
        writer.push(Batch { segment, offset, bytes, mark: self.mark, is_footer: false });
        self.closed = self.mark;
    }

    pub fn seal(&mut self, streams: &mut Lanes, writer: &mut Writer) {
        if self.closed < self.mark {
            self.close(streams, writer);
        }
        let (segment, offset) = (self.segment(), self.batch.offset());
        let mut footer = FooterBuilder::new(segment, offset);
        streams.seal(&mut footer);
        let (bytes, directory) = footer.finish(offset, writer.synced_bytes(segment));
        streams.install(segment, &directory);
        writer.push(Batch { segment, offset, bytes, mark: self.mark, is_footer: true });
        self.batch = BatchBuilder::new(segment + 1, 0, writer.buffer());
        self.put_checkpoint(streams, writer);
    }

    /// Begins an empty segment.
    pub fn put_checkpoint(&mut self, streams: &Lanes, writer: &mut Writer) {
        self.mark.advance();
        self.batch.put(Kind::Checkpoint, |body| streams.checkpoint(body));
        self.close(streams, writer);
        self.checkpoint_bytes = self.batch.offset();
    }
}
