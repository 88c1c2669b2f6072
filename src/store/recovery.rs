//! Finds the state of a log: the last segment's checkpoint and batches, and the directories of all other segments.
//!
//! Reading changes nothing. The repairs that follow are ordered so that a crash among them leads to the same state.

use std::io;

use bytes::Bytes;

use super::checkpoint::Checkpoint;
use super::disk::{Disk, DiskOperation, FileName};
use super::footer::{Directory, Entry, TRAILER_BYTES, Trailer};
use super::format::{BLOCK_BYTES, BatchHeader, Kind, RawRecord};
use super::problem::{OpenError, Problem, ProblemCause};
use super::streams::Lanes;
use super::tail::End;

const FIRST_SEGMENT: u64 = 1;

/// The segments among `files`, with their lengths.
pub fn segments(files: &[(FileName, u64)]) -> Vec<(u64, u32)> {
    let segment = |&(file, length): &(FileName, u64)| match file {
        FileName::Segment(id) => Some((id, length.min((u32::MAX - BLOCK_BYTES).into()) as u32)),
        _ => None,
    };
    files.iter().filter_map(segment).collect()
}

/// A segment's intact batches, up to its footer or a torn tail.
struct Replay {
    streams: Lanes,
    /// The segments that the checkpoint lists.
    listed: Vec<u64>,
    end: End,
    /// The batches that no later one vouches for, which may so far be only in the kernel's cache.
    unvouched: Bytes,
    is_sealed: bool,
}

impl Replay {
    fn empty(segment: u64) -> Self {
        let end = End { segment, offset: 0, checkpoint_bytes: 0, is_vouched_for: false };
        Self { streams: Lanes::default(), listed: Vec::new(), end, unvouched: Bytes::new(), is_sealed: false }
    }

    fn read(disk: &mut dyn Disk, (segment, length): (u64, u32)) -> Result<Self, OpenError> {
        let bytes = disk.perform(DiskOperation::read(segment, 0, length))?;
        let (mut replay, mut synced) = (Self::empty(segment), 0);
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
        let unvouched = synced.min(replay.end.offset) as usize..replay.end.offset as usize;
        replay.unvouched = bytes.slice(unvouched);
        Ok(replay)
    }

    fn apply(&mut self, header: &BatchHeader, records: &[RawRecord]) -> Result<(), Problem> {
        let segment = self.end.segment;
        if self.end.offset == 0 {
            let record = records.first().filter(|record| record.kind == Kind::Checkpoint);
            // Only compaction leaves a segment without a checkpoint, and only once there is a later segment.
            let record = record.ok_or(Problem::at(segment + 1, 0, ProblemCause::MissingFile))?;
            let mut checkpoint =
                Checkpoint::decode(record.body).ok_or(Problem::at(segment, 0, ProblemCause::Checkpoint))?;
            self.listed = std::mem::take(&mut checkpoint.segments);
            self.streams = Lanes::restore(checkpoint);
            self.end.checkpoint_bytes = header.next();
        } else if records.last().is_some_and(|record| record.kind == Kind::Trailer) {
            self.is_sealed = true;
            return Ok(());
        } else {
            let mut claims = Vec::new();
            for record in records {
                let applied = match record.kind {
                    Kind::Settlements => record
                        .settlements()
                        .map(|all| all.into_iter().for_each(|settlement| self.streams.replay_settlement(settlement))),
                    _ => record.data(&mut claims).and_then(|_| {
                        let entry = |seq| Entry::new(seq, record.extent, claims.len());
                        claims.iter().try_for_each(|claim| self.streams.replay_claim(claim, entry(claim.seq)))
                    }),
                };
                applied.ok_or(Problem::at(segment, record.extent.offset, ProblemCause::Record))?;
            }
        }
        (self.end.offset, self.end.is_vouched_for) = (header.next(), records.is_empty());
        Ok(())
    }
}

/// Whether a bad batch at `bad` may never have been synced: no batch after it says otherwise.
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

pub fn read_directory(disk: &mut dyn Disk, (segment, length): (u64, u32)) -> Result<Directory, OpenError> {
    let offset = length.saturating_sub(TRAILER_BYTES);
    let trailer = Trailer::decode(segment, offset, &disk.perform(DiskOperation::read(segment, offset, TRAILER_BYTES))?);
    let trailer = trailer.ok_or(Problem::at(segment, offset, ProblemCause::Footer))?;
    let start = trailer.directory_offset;
    let bytes = disk.perform(DiskOperation::read(segment, start, offset.saturating_sub(start)))?;
    Ok(Directory::decode(segment, trailer, &bytes).ok_or(Problem::at(segment, start, ProblemCause::Footer))?)
}

pub struct Recovery {
    files: Vec<(FileName, u64)>,
    replay: Replay,
    /// A last segment whose checkpoint never reached the disk.
    stillborn: Option<u64>,
}

impl Recovery {
    pub fn read(disk: &mut dyn Disk) -> Result<Self, OpenError> {
        let files = disk.list()?;
        let mut sealed = segments(&files);
        let Some(last) = sealed.pop() else {
            return Ok(Self { files, replay: Replay::empty(FIRST_SEGMENT), stillborn: None });
        };
        let (mut replay, mut stillborn) = (Replay::read(disk, last)?, None);
        if replay.is_sealed {
            return Err(Problem::at(last.0 + 1, 0, ProblemCause::MissingFile).into());
        }
        if replay.end.offset == 0 && last.0 != FIRST_SEGMENT {
            let no_checkpoint = Problem::at(last.0, 0, ProblemCause::Checkpoint);
            let previous = sealed.pop().filter(|previous| previous.0 + 1 == last.0).ok_or(no_checkpoint.clone())?;
            replay = match Replay::read(disk, previous) {
                Err(OpenError::Refused(Problem { cause: ProblemCause::MissingFile, .. })) => Err(no_checkpoint.into()),
                other => other,
            }?;
            // Nothing is written to a segment before the previous one is synced whole.
            if replay.end.offset == 0 || (last.1 > 0 && !replay.is_sealed) {
                return Err(Problem::at(previous.0, replay.end.offset, ProblemCause::Batch).into());
            }
            stillborn = Some(last.0);
        }
        for &segment in &sealed {
            replay.streams.install(segment.0, &read_directory(disk, segment)?);
        }
        if let count @ 1.. = replay.streams.homeless() {
            let is_missing = |id: &&u64| sealed.binary_search_by_key(*id, |segment| segment.0).is_err();
            let suspect = replay.listed.iter().rfind(is_missing).unwrap_or(&replay.end.segment);
            return Err(Problem::at(*suspect, 0, ProblemCause::MissingRecords(count)).into());
        }
        Ok(Self { files, replay, stillborn })
    }

    /// Cuts off what was not replayed, and makes sure that the rest is on the disk. This needs no free room.
    pub fn repair(&self, disk: &mut dyn Disk) -> io::Result<()> {
        let Replay { end, unvouched, .. } = &self.replay;
        let (file, length) = (FileName::Segment(end.segment), u64::from(end.offset));
        let stillborn = self.stillborn.map(FileName::Segment);
        let mut steps = Vec::new();
        if let Some(file) = stillborn {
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
                offset: length - unvouched.len() as u64,
                bytes: unvouched.clone(),
            });
        }
        steps.push(DiskOperation::Sync(file));
        let drafts = self.files.iter().map(|(file, _)| *file).filter(|file| matches!(file, FileName::Draft(_)));
        steps.extend(drafts.chain(stillborn).map(DiskOperation::Remove));
        steps.push(DiskOperation::SyncDirectory);
        steps.into_iter().try_for_each(|step| disk.perform(step).map(drop))
    }

    pub fn end(&self) -> End {
        self.replay.end
    }

    pub fn ballast_bytes(&self) -> u64 {
        self.files.iter().find(|(file, _)| *file == FileName::Ballast).map_or(0, |(_, length)| *length)
    }

    pub fn into_streams(self) -> Lanes {
        self.replay.streams
    }
}
