//! The end of the log: the batch that is being filled, and the step from one segment to the next.
//!
//! Recovery takes a batch whole or not at all, so its settlements can be gathered and written after its records.

use std::ops::Range;

use bytes::BytesMut;

use super::footer::FooterBuilder;
use super::format::{
    BATCH_BYTES, BLOCK_BYTES, BatchBuilder, Extent, LoggedSettlement, RECORD_HEADER_BYTES, RecordKind,
};
use super::lanes::Lanes;
use super::log_writer::{ClosedBatch, LogWriter};
use super::record::{LaneEntry, LaneId, LogPosition};
use super::regrouping::Regrouping;
use super::write_policy::WritePolicy;

/// Where recovery found the log to end.
#[derive(Clone, Copy)]
pub struct LogEnd {
    pub segment: u64,
    pub offset: u32,
    pub checkpoint_bytes: u32,
    /// Whether the last batch is an empty one, which records that all before it are synced.
    pub ends_with_sync_marker: bool,
}

/// The open batch of the open segment.
pub struct LogTail {
    batch: BatchBuilder,
    settlements: Vec<(LaneId, Range<u64>)>,
    /// The position after the latest append or settlement.
    position: LogPosition,
    /// The position at the end of the last closed batch.
    closed: LogPosition,
    checkpoint_bytes: u32,
    ends_with_sync_marker: bool,
    policy: WritePolicy,
}

impl LogTail {
    pub fn new(
        LogEnd { segment, offset, checkpoint_bytes, ends_with_sync_marker }: LogEnd,
        policy: WritePolicy,
    ) -> Self {
        Self {
            batch: BatchBuilder::new(segment, offset, BytesMut::new()),
            settlements: Vec::new(),
            position: LogPosition::default(),
            closed: LogPosition::default(),
            checkpoint_bytes,
            ends_with_sync_marker,
            policy,
        }
    }

    pub fn segment(&self) -> u64 {
        self.batch.segment()
    }

    pub fn position(&self) -> LogPosition {
        self.position
    }

    pub fn closed(&self) -> LogPosition {
        self.closed
    }

    pub fn ends_with_sync_marker(&self) -> bool {
        self.ends_with_sync_marker
    }

    pub fn batch_bytes(&self) -> usize {
        self.batch.record_bytes() + self.settlements.len() * LoggedSettlement::BYTES
    }

    /// The length of the open segment, without its checkpoint.
    pub fn segment_bytes(&self) -> u64 {
        u64::from(self.batch.offset() - self.checkpoint_bytes) + self.batch_bytes() as u64
    }

    /// Seals the segment or closes the batch, if it is full.
    pub fn make_room(&mut self, segment_bytes: u64, lanes: &mut Lanes, writer: &mut LogWriter) {
        // With very many lanes, segments grow so that the log is not mostly checkpoints.
        let for_checkpoint = 2 * u64::from(self.checkpoint_bytes.saturating_sub(BLOCK_BYTES));
        if self.segment_bytes() >= segment_bytes.max(for_checkpoint.min(1 << 30)) {
            self.seal(lanes, writer);
        } else if self.batch_bytes() >= BATCH_BYTES {
            self.close(lanes, writer);
        }
    }

    pub fn append(&mut self, lane_entries: &[LaneEntry], payload: &[&[u8]]) -> Extent {
        self.position.advance();
        self.policy.note_append(lane_entries[0].lane_id);
        self.batch.put_data(lane_entries, payload)
    }

    pub fn settle(&mut self, lane_id: LaneId, seqs: Range<u64>) {
        assert!(!seqs.is_empty(), "recovery refuses an empty settlement");
        self.position.advance();
        self.policy.note_settlement(seqs.end - seqs.start);
        match self.settlements.last_mut() {
            Some((last, run)) if *last == lane_id && run.end == seqs.start => run.end = seqs.end,
            _ => self.settlements.push((lane_id, seqs)),
        }
    }

    pub fn note_fetch(&mut self) {
        self.policy.note_fetch();
    }

    /// The bytes of a record, if they are in the open batch.
    pub fn peek(&self, segment: u64, extent: Extent) -> Option<&[u8]> {
        let start = extent.offset.checked_sub(self.batch.offset()).filter(|_| segment == self.segment())? as usize;
        self.batch.bytes().get(start..start + extent.length as usize)
    }

    /// Passes the open batch to the writer, and begins the next.
    pub fn close(&mut self, lanes: &mut Lanes, writer: &mut LogWriter) {
        if self.policy.wants_regrouping(self.batch.record_bytes()) {
            self.regroup(lanes, writer);
        }
        if !self.settlements.is_empty() {
            self.batch.reserve(RECORD_HEADER_BYTES as usize + self.settlements.len() * LoggedSettlement::BYTES);
            self.batch.put(RecordKind::Settlements, |body| {
                for (lane_id, seqs) in self.settlements.drain(..) {
                    LoggedSettlement { lane_id, seqs, weight_left: lanes.weight(lane_id) }.encode(body);
                }
            });
        }
        let segment = self.segment();
        let offset = self.batch.offset();
        self.ends_with_sync_marker = self.batch.record_bytes() == 0;
        let next = BatchBuilder::new(segment, self.batch.end().next_multiple_of(BLOCK_BYTES), writer.spare.take());
        let bytes = std::mem::replace(&mut self.batch, next).finish(writer.synced_bytes(segment));
        let path = self.policy.close_batch(bytes.len());
        writer.push(ClosedBatch { segment, offset, bytes, position: self.position, path, is_footer: false });
        self.closed = self.position;
    }

    fn regroup(&mut self, lanes: &mut Lanes, writer: &mut LogWriter) {
        let regrouping = Regrouping::of(&self.batch);
        if self.policy.accepts_regrouping(regrouping.runs()) {
            let mut regrouped = BatchBuilder::new(self.segment(), self.batch.offset(), writer.spare.take());
            regrouping.apply(&mut regrouped, lanes);
            assert_eq!(regrouped.end(), self.batch.end(), "regrouping keeps every record");
            writer.spare.give_back(std::mem::replace(&mut self.batch, regrouped).into_buffer());
        }
    }

    /// Ends the segment with its footer, and begins the next.
    pub fn seal(&mut self, lanes: &mut Lanes, writer: &mut LogWriter) {
        if self.closed < self.position {
            self.close(lanes, writer);
        }
        let segment = self.segment();
        let offset = self.batch.offset();
        let mut footer = FooterBuilder::new(segment, offset, writer.spare.take());
        lanes.seal(&mut footer);
        let (bytes, directory) = footer.finish(offset, writer.synced_bytes(segment));
        lanes.install(segment, &directory);
        let path = self.policy.close_segment();
        writer.push(ClosedBatch { segment, offset, bytes, position: self.position, path, is_footer: true });
        self.batch = BatchBuilder::new(segment + 1, 0, writer.spare.take());
        self.put_checkpoint(lanes, writer);
    }

    /// Begins an empty segment.
    pub fn put_checkpoint(&mut self, lanes: &mut Lanes, writer: &mut LogWriter) {
        assert_eq!(self.batch.offset(), 0, "a checkpoint is the first record of its segment");
        self.position.advance();
        self.batch.put(RecordKind::Checkpoint, |body| lanes.checkpoint(body));
        self.close(lanes, writer);
        self.checkpoint_bytes = self.batch.offset();
    }
}
