//! Writes closed batches to the disk, in order and one operation at a time.
//!
//! A batch is kept until it is synced. After a failed sync the kernel may have dropped the data and yet report success
//! the next time, so everything since the last good sync is written again. A footer is written only once the next
//! segment's file is durable, and that file is written only once the footer is synced.

use std::collections::VecDeque;
use std::io;

use bytes::{Bytes, BytesMut};

use super::disk::{DiskOperation, FileName};
use super::format::{BATCH_BYTES, Extent};
use super::record::LogPosition;
use super::write_policy::WritePath;
use crate::id::Millis;

pub const RETRY_MILLIS: Millis = 200;
/// A sync is due once this many written bytes wait for one, whatever the interval.
const UNSYNCED_BYTES: usize = 8 << 20;
const SPARE_BUFFERS: usize = 3;

/// A batch that is complete and waits to be written or synced.
pub struct ClosedBatch {
    pub segment: u64,
    pub offset: u32,
    pub bytes: Bytes,
    pub position: LogPosition,
    pub path: WritePath,
    pub is_footer: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WriterStep {
    CreateSuccessor,
    SyncDirectory,
    Write,
    Sync,
}

/// The buffers of earlier batches, for use by later ones.
#[derive(Default)]
pub struct SpareBuffers(Vec<BytesMut>);

impl SpareBuffers {
    pub fn take(&mut self) -> BytesMut {
        self.0.pop().unwrap_or_default()
    }

    pub fn give_back(&mut self, buffer: BytesMut) {
        if self.0.len() < SPARE_BUFFERS && buffer.capacity() <= 4 * BATCH_BYTES {
            self.0.push(buffer);
        }
    }
}

/// The queue of closed batches, and the safe and synced positions that follow from their progress.
pub struct LogWriter {
    sync_interval_millis: Option<u64>,
    batches: VecDeque<ClosedBatch>,
    /// How many of `batches` are written, and their size.
    written: usize,
    written_bytes: usize,
    unwritten_bytes: usize,
    /// The next step towards writing a footer, which first needs the next segment to exist.
    footer_step: WriterStep,
    under_way: Option<WriterStep>,
    safe: LogPosition,
    synced: LogPosition,
    /// The segment and offset before which all is synced.
    synced_end: (u64, u32),
    sync_at: Option<Millis>,
    retry_at: Millis,
    /// The last error, until a sync succeeds.
    failure: Option<io::ErrorKind>,
    pub spare: SpareBuffers,
}

impl LogWriter {
    pub fn new(segment: u64, offset: u32, sync_interval_millis: Option<u64>) -> Self {
        Self {
            sync_interval_millis,
            batches: VecDeque::new(),
            written: 0,
            written_bytes: 0,
            unwritten_bytes: 0,
            footer_step: WriterStep::CreateSuccessor,
            under_way: None,
            safe: LogPosition::default(),
            synced: LogPosition::default(),
            synced_end: (segment, offset),
            sync_at: None,
            retry_at: 0,
            failure: None,
            spare: SpareBuffers::default(),
        }
    }

    pub fn safe(&self) -> LogPosition {
        self.safe
    }

    pub fn synced(&self) -> LogPosition {
        self.synced
    }

    pub fn synced_bytes(&self, segment: u64) -> u32 {
        if self.synced_end.0 == segment { self.synced_end.1 } else { 0 }
    }

    /// Whether a later checkpoint is synced, so that recovery does not replay this segment.
    pub fn is_past(&self, segment: u64) -> bool {
        segment < self.synced_end.0
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten_bytes
    }

    pub fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    pub fn is_out_of_room(&self) -> bool {
        matches!(self.failure, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    pub fn is_busy(&self) -> bool {
        self.under_way.is_some()
    }

    /// The number of bytes that the current write or sync covers.
    pub fn bytes_under_way(&self) -> usize {
        match self.under_way {
            Some(WriterStep::Write) => self.batches[self.written].bytes.len(),
            Some(WriterStep::Sync) => self.written_bytes,
            _ => 0,
        }
    }

    /// Whether every batch is written, so that a new one would be written at once.
    pub fn is_idle(&self) -> bool {
        !self.is_busy() && self.written == self.batches.len()
    }

    pub fn push(&mut self, batch: ClosedBatch) {
        let expected = match self.batches.back() {
            Some(last) if last.is_footer => (last.segment + 1, 0),
            Some(last) => (last.segment, last.offset + last.bytes.len() as u32),
            None => self.synced_end,
        };
        assert_eq!((batch.segment, batch.offset), expected, "each batch begins where the one before it ends");
        self.unwritten_bytes += batch.bytes.len();
        self.batches.push_back(batch);
    }

    /// The bytes of a record, if they are not yet synced.
    pub fn peek(&self, segment: u64, extent: Extent) -> Option<&[u8]> {
        let after = self.batches.partition_point(|batch| (batch.segment, batch.offset) <= (segment, extent.offset));
        let batch = self.batches.get(after.checked_sub(1)?).filter(|batch| batch.segment == segment)?;
        batch.bytes.get((extent.offset - batch.offset) as usize..(extent.end() - batch.offset) as usize)
    }

    pub fn deadline(&self) -> Option<Millis> {
        if self.is_busy() { None } else { self.next_step(0).map(|_| self.retry_at).or(self.sync_at) }
    }

    fn next_step(&self, now: Millis) -> Option<WriterStep> {
        let next = self.batches.get(self.written);
        if let Some(last) = self.written.checked_sub(1).map(|index| &self.batches[index]) {
            let is_due = match self.sync_at {
                Some(sync_at) if !self.is_failing() => sync_at <= now,
                _ => next.is_none(),
            };
            // Recovery steps back at most one segment, so a checkpoint is synced before its segment gets a successor.
            let awaits_checkpoint = self.batches[0].offset == 0 && next.is_some_and(|next| next.is_footer);
            if is_due || awaits_checkpoint || last.is_footer || self.written_bytes >= UNSYNCED_BYTES {
                return Some(WriterStep::Sync);
            }
        }
        next.map(|batch| if batch.is_footer { self.footer_step } else { WriterStep::Write })
    }

    pub fn poll(&mut self, now: Millis) -> Option<DiskOperation> {
        if self.is_busy() || now < self.retry_at {
            return None;
        }
        let step = self.next_step(now)?;
        self.under_way = Some(step);
        let batch = &self.batches[if step == WriterStep::Sync { 0 } else { self.written }];
        let file = FileName::Segment(batch.segment);
        Some(match step {
            WriterStep::CreateSuccessor => DiskOperation::Create(FileName::Segment(batch.segment + 1)),
            WriterStep::SyncDirectory => DiskOperation::SyncDirectory,
            WriterStep::Write => {
                let (offset, bytes) = (batch.offset.into(), batch.bytes.clone());
                // With a sync interval, a confirm waits only for the write, and is not meant to wait for the disk.
                // After a failure, the cache is tried in case only direct writes fail.
                let may_bypass_cache = self.sync_interval_millis.is_none() && !self.is_failing();
                if batch.path == WritePath::Direct && may_bypass_cache {
                    DiskOperation::WriteDirect { file, offset, bytes }
                } else {
                    DiskOperation::Write { file, offset, bytes }
                }
            }
            WriterStep::Sync => DiskOperation::Sync(file),
        })
    }

    pub fn succeed(&mut self, now: Millis) {
        self.retry_at = 0;
        match self.under_way.take() {
            Some(WriterStep::CreateSuccessor) => self.footer_step = WriterStep::SyncDirectory,
            Some(WriterStep::SyncDirectory) => self.footer_step = WriterStep::Write,
            Some(WriterStep::Write) => self.note_written(now),
            Some(WriterStep::Sync) => self.note_synced(),
            None => {}
        }
    }

    fn note_written(&mut self, now: Millis) {
        let batch = &self.batches[self.written];
        self.written += 1;
        self.written_bytes += batch.bytes.len();
        self.unwritten_bytes -= batch.bytes.len();
        if let Some(interval) = self.sync_interval_millis.filter(|_| self.failure.is_none()) {
            self.safe = self.safe.max(batch.position);
            self.sync_at.get_or_insert(now.saturating_add(interval));
        }
    }

    fn note_synced(&mut self) {
        for batch in self.batches.drain(..self.written) {
            assert!(batch.position >= self.synced, "the synced position never goes back");
            self.synced = batch.position;
            self.synced_end = (batch.segment, batch.offset + batch.bytes.len() as u32);
            if batch.is_footer {
                self.footer_step = WriterStep::CreateSuccessor;
            }
            if let Ok(buffer) = batch.bytes.try_into_mut() {
                self.spare.give_back(buffer);
            }
        }
        self.safe = self.safe.max(self.synced);
        assert!(self.sync_interval_millis.is_some() || self.safe == self.synced, "only what is synced is safe");
        self.written = 0;
        self.written_bytes = 0;
        self.sync_at = None;
        if self.failure.take().is_some() {
            tracing::info!("the log can be written again");
        }
    }

    pub fn fail(&mut self, error: &io::Error, now: Millis) {
        if self.failure.replace(error.kind()).is_none() {
            let file = FileName::Segment(self.batches.front().map_or(self.synced_end.0, |batch| batch.segment));
            tracing::error!(%file, %error, "cannot write the log, and will keep trying");
        }
        if self.under_way.take() == Some(WriterStep::Sync) {
            self.unwritten_bytes += self.written_bytes;
            self.written = 0;
            self.written_bytes = 0;
        }
        self.retry_at = now.saturating_add(RETRY_MILLIS);
        self.sync_at = None;
    }

    /// Makes the next step due at once, be it a retry or a periodic sync.
    pub fn expedite(&mut self) {
        self.retry_at = 0;
        self.sync_at = None;
    }
}
