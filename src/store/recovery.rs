//! Recovers a log from the last segment's checkpoint and batches, and from the footers of all other segments.
//!
//! Reading changes nothing. The repairs that follow are ordered so that a crash among them leads to the same state.

use std::io;

use bytes::Bytes;

use super::checkpoint::Checkpoint;
use super::disk::{Disk, DiskOperation, FileName};
use super::footer::{FooterDirectory, FooterTrailer, IndexEntry, TRAILER_BYTES};
use super::format::{BLOCK_BYTES, BatchHeader, RawRecord, RecordKind};
use super::lanes::Lanes;
use super::log_tail::LogEnd;
use super::problem::{OpenError, Problem, ProblemCause};
use super::record::LaneEntry;

const FIRST_SEGMENT: u64 = 1;

/// A segment's file, as a listing of the directory shows it.
#[derive(Clone, Copy)]
pub struct SegmentFile {
    pub segment: u64,
    pub length: u32,
}

/// The segments among `files`.
pub fn segments(files: &[(FileName, u64)]) -> Vec<SegmentFile> {
    let segment = |&(file, length): &(FileName, u64)| match file {
        FileName::Segment(id) => {
            Some(SegmentFile { segment: id, length: length.min((u32::MAX - BLOCK_BYTES).into()) as u32 })
        }
        _ => None,
    };
    files.iter().filter_map(segment).collect()
}

/// The result of replaying a segment's intact batches, up to its footer or a torn tail.
struct SegmentReplay {
    lanes: Lanes,
    /// The segments that the checkpoint lists.
    listed: Vec<u64>,
    end: LogEnd,
    /// The batches that no later batch reports as synced. They may so far be only in the kernel's cache.
    unconfirmed: Bytes,
    is_sealed: bool,
}

impl SegmentReplay {
    fn empty(segment: u64) -> Self {
        let end = LogEnd { segment, offset: 0, checkpoint_bytes: 0, ends_with_sync_marker: false };
        Self { lanes: Lanes::default(), listed: Vec::new(), end, unconfirmed: Bytes::new(), is_sealed: false }
    }

    fn read(disk: &mut dyn Disk, SegmentFile { segment, length }: SegmentFile) -> Result<Self, OpenError> {
        let bytes = disk.perform(DiskOperation::read(segment, 0, length))?;
        let mut replay = Self::empty(segment);
        let mut synced = 0;
        while (replay.end.offset as usize) < bytes.len() && !replay.is_sealed {
            let rest = &bytes[replay.end.offset as usize..];
            let header = BatchHeader::decode(segment, replay.end.offset, rest);
            match header.and_then(|header| Ok((header.records(segment, rest)?, header))) {
                Ok((records, header)) => {
                    synced = synced.max(header.synced);
                    replay.apply(&header, &records)?;
                }
                Err(problem) if is_torn(segment, replay.end.offset, &bytes)? => {
                    tracing::debug!(%problem, "the log ends in a torn write");
                    break;
                }
                Err(problem) => return Err(problem.into()),
            }
        }
        let unconfirmed = synced.min(replay.end.offset) as usize..replay.end.offset as usize;
        replay.unconfirmed = bytes.slice(unconfirmed);
        Ok(replay)
    }

    fn apply(&mut self, header: &BatchHeader, records: &[RawRecord]) -> Result<(), Problem> {
        let segment = self.end.segment;
        if self.end.offset == 0 {
            let record = records.first().filter(|record| record.kind == RecordKind::Checkpoint);
            // Only compaction leaves a segment without a checkpoint, and only once there is a later segment.
            let record = record.ok_or(Problem::at(segment + 1, 0, ProblemCause::MissingFile))?;
            let mut checkpoint =
                Checkpoint::decode(record.body).ok_or(Problem::at(segment, 0, ProblemCause::Checkpoint))?;
            self.listed = std::mem::take(&mut checkpoint.segments);
            self.lanes = Lanes::restore(checkpoint);
            self.end.checkpoint_bytes = header.next();
        } else if records.last().is_some_and(|record| record.kind == RecordKind::Trailer) {
            self.is_sealed = true;
            return Ok(());
        } else {
            let mut lane_entries = Vec::new();
            for record in records {
                let applied = match record.kind {
                    RecordKind::Settlements => self.apply_settlements(record),
                    _ => self.apply_data(record, &mut lane_entries),
                };
                applied.ok_or(Problem::at(segment, record.extent.offset, ProblemCause::Record))?;
            }
        }
        self.end.offset = header.next();
        self.end.ends_with_sync_marker = records.is_empty();
        Ok(())
    }

    /// Returns `None` if the record is malformed.
    fn apply_settlements(&mut self, record: &RawRecord) -> Option<()> {
        for settlement in record.settlements()? {
            self.lanes.replay_settlement(settlement);
        }
        Some(())
    }

    /// Returns `None` if the record is malformed or out of order. `lane_entries` is a buffer to reuse.
    fn apply_data(&mut self, record: &RawRecord, lane_entries: &mut Vec<LaneEntry>) -> Option<()> {
        record.data(lane_entries)?;
        for lane_entry in lane_entries.iter() {
            self.lanes.replay_entry(lane_entry, IndexEntry::new(lane_entry.seq, record.extent, lane_entries.len()))?;
        }
        Some(())
    }
}

/// Whether the bad batch at offset `bad` may be a torn write, because no later batch reports it as synced.
fn is_torn(segment: u64, bad: u32, bytes: &[u8]) -> Result<bool, Problem> {
    let mut offset = bad;
    while let Some(rest) = bytes.get(offset as usize..).filter(|rest| !rest.is_empty()) {
        offset = match BatchHeader::decode(segment, offset, rest) {
            Ok(header) if header.synced > bad => return Ok(false),
            Ok(header) => header.next(),
            Err(problem @ Problem { cause: ProblemCause::NewerFormat(_), .. }) => return Err(problem),
            Err(_) => offset + BLOCK_BYTES,
        };
    }
    Ok(true)
}

pub fn read_directory(
    disk: &mut dyn Disk,
    SegmentFile { segment, length }: SegmentFile,
) -> Result<FooterDirectory, OpenError> {
    let offset = length.saturating_sub(TRAILER_BYTES);
    let trailer =
        FooterTrailer::decode(segment, offset, &disk.perform(DiskOperation::read(segment, offset, TRAILER_BYTES))?);
    let trailer = trailer.ok_or(Problem::at(segment, offset, ProblemCause::Footer))?;
    let start = trailer.directory_offset;
    let bytes = disk.perform(DiskOperation::read(segment, start, offset.saturating_sub(start)))?;
    Ok(FooterDirectory::decode(segment, trailer, &bytes).ok_or(Problem::at(segment, start, ProblemCause::Footer))?)
}

/// The state of a log as it was read, and the repairs that it needs.
pub struct LogRecovery {
    files: Vec<(FileName, u64)>,
    replay: SegmentReplay,
    /// A last segment whose checkpoint never reached the disk.
    unfinished_segment: Option<u64>,
}

impl LogRecovery {
    pub fn read(disk: &mut dyn Disk) -> Result<Self, OpenError> {
        let files = disk.list()?;
        let mut sealed = segments(&files);
        let Some(last) = sealed.pop() else {
            return Ok(Self { files, replay: SegmentReplay::empty(FIRST_SEGMENT), unfinished_segment: None });
        };
        let mut replay = SegmentReplay::read(disk, last)?;
        let mut unfinished_segment = None;
        if replay.is_sealed {
            return Err(Problem::at(last.segment + 1, 0, ProblemCause::MissingFile).into());
        }
        if replay.end.offset == 0 && last.segment != FIRST_SEGMENT {
            let no_checkpoint = Problem::at(last.segment, 0, ProblemCause::Checkpoint);
            let previous =
                sealed.pop().filter(|previous| previous.segment + 1 == last.segment).ok_or(no_checkpoint.clone())?;
            replay = match SegmentReplay::read(disk, previous) {
                Err(OpenError::Refused(Problem { cause: ProblemCause::MissingFile, .. })) => Err(no_checkpoint.into()),
                other => other,
            }?;
            // Nothing is written to a segment before the previous one is synced whole.
            if replay.end.offset == 0 || (last.length > 0 && !replay.is_sealed) {
                return Err(Problem::at(previous.segment, replay.end.offset, ProblemCause::Batch).into());
            }
            unfinished_segment = Some(last.segment);
        }
        for &file in &sealed {
            replay.lanes.install(file.segment, &read_directory(disk, file)?);
        }
        if let count @ 1.. = replay.lanes.unlocated_count() {
            let is_missing = |id: &&u64| sealed.binary_search_by_key(*id, |file| file.segment).is_err();
            let suspect = replay.listed.iter().rfind(is_missing).unwrap_or(&replay.end.segment);
            return Err(Problem::at(*suspect, 0, ProblemCause::MissingRecords(count)).into());
        }
        Ok(Self { files, replay, unfinished_segment })
    }

    /// Cuts off what was not replayed, and makes sure that the rest is on the disk. This needs no free room.
    pub fn repair(&self, disk: &mut dyn Disk) -> io::Result<()> {
        let SegmentReplay { end, unconfirmed, .. } = &self.replay;
        let file = FileName::Segment(end.segment);
        let length = u64::from(end.offset);
        let unfinished_segment = self.unfinished_segment.map(FileName::Segment);
        let mut steps = Vec::new();
        if let Some(file) = unfinished_segment {
            steps.extend([DiskOperation::Truncate { file, length: 0 }, DiskOperation::Sync(file)]);
        }
        if length == 0 {
            steps.push(DiskOperation::Create(file));
        } else {
            if let Some((_, found)) = self.files.iter().find(|found| found.0 == file && found.1 > length) {
                tracing::warn!(%file, offset = length, bytes = found - length, "cutting off an unfinished write");
                steps.push(DiskOperation::Truncate { file, length });
            }
            // After a failed sync the kernel may show data that it will never write, unless it is given it again.
            steps.push(DiskOperation::Write {
                file,
                offset: length - unconfirmed.len() as u64,
                bytes: unconfirmed.clone(),
            });
        }
        steps.push(DiskOperation::Sync(file));
        let drafts = self.files.iter().map(|(file, _)| *file).filter(|file| matches!(file, FileName::Draft(_)));
        steps.extend(drafts.chain(unfinished_segment).map(DiskOperation::Remove));
        steps.push(DiskOperation::SyncDirectory);
        for step in steps {
            disk.perform(step)?;
        }
        Ok(())
    }

    pub fn end(&self) -> LogEnd {
        self.replay.end
    }

    pub fn ballast_bytes(&self) -> u64 {
        self.files.iter().find(|(file, _)| *file == FileName::Ballast).map_or(0, |(_, length)| *length)
    }

    pub fn into_lanes(self) -> Lanes {
        self.replay.lanes
    }
}
