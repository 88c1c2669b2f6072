//! Offline checks and repairs. These read every byte of a log, one segment at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::{Bytes, BytesMut};

use super::checkpoint::{Checkpoint, Liveness};
use super::disk::{Disk, DiskOperation, FileName};
use super::format::{BATCH_HEADER_BYTES, BLOCK_BYTES, BatchBuilder, BatchHeader, RawRecord, RecordKind};
use super::problem::{OpenError, Problem, ProblemCause};
use super::record::{LaneEntry, LaneId};
use super::recovery::{LogRecovery, SegmentFile, read_directory, segments};
use super::segment_compaction::SegmentDraft;

/// What a check of a log has found.
#[derive(Debug, Default)]
pub struct VerifyReport {
    /// The intact data records, whether live or not.
    pub records: u64,
    pub problems: Vec<Problem>,
}

/// Finds all damage, and changes nothing. A torn tail is no damage.
pub fn verify(disk: &mut dyn Disk) -> io::Result<VerifyReport> {
    let mut report = VerifyReport::default();
    let (end, refusal) = match LogRecovery::read(disk) {
        Ok(recovery) => (Some((recovery.end().segment, recovery.end().offset)), None),
        Err(OpenError::Refused(problem)) => (None, Some(problem)),
        Err(OpenError::Io(error)) => return Err(error),
    };
    for SegmentFile { segment, length } in segments(&disk.list()?) {
        let length = match end {
            Some((last, _)) if segment > last => continue,
            Some((last, offset)) if segment == last => offset,
            _ => length,
        };
        let bytes = disk.perform(DiskOperation::read(segment, 0, length))?;
        let scan = SegmentScan::new(segment, &bytes);
        report.records += scan.of(RecordKind::Data).count() as u64;
        report.problems.extend(scan.problems);
    }
    let is_known = |new: &Problem| report.problems.iter().any(|old| (old.file, old.offset) == (new.file, new.offset));
    if let Some(refusal) = refusal.filter(|refusal| !is_known(refusal)) {
        report.problems.push(refusal);
    }
    Ok(report)
}

/// Repairs a damaged log, and keeps every intact record that is not known to be settled. Reports what was wrong.
pub fn salvage(disk: &mut dyn Disk) -> io::Result<VerifyReport> {
    let report = verify(disk)?;
    if let Some(newer) = report.problems.iter().find(|problem| matches!(problem.cause, ProblemCause::NewerFormat(_))) {
        return Err(io::Error::new(io::ErrorKind::Unsupported, newer.clone()));
    }
    let segments = segments(&disk.list()?);
    let Some(&SegmentFile { segment: last, .. }) = segments.last().filter(|_| !report.problems.is_empty()) else {
        return Ok(report);
    };
    let intact = IntactRecords::find(disk, &segments)?;

    // The new checkpoint comes first, because the rewritten segments lose their own and their settlements.
    let mut batch = BatchBuilder::new(last + 1, 0, BytesMut::new());
    batch.put(RecordKind::Checkpoint, |body| intact.checkpoint(body));
    let file = FileName::Draft(last + 1);
    let bytes = batch.finish(0);
    let length = bytes.len() as u32;
    let sync_marker = BatchBuilder::new(last + 1, length, BytesMut::new()).finish(length);
    let write = DiskOperation::Write { file, offset: 0, bytes: [bytes, sync_marker].concat().into() };
    publish(disk, last + 1, [DiskOperation::Create(file), write, DiskOperation::Sync(file)].into_iter())?;

    for SegmentFile { segment, length } in segments {
        let file = FileName::Segment(segment);
        if !intact.segments.contains(&segment) {
            disk.perform(DiskOperation::Remove(file))?;
        } else if report.problems.iter().any(|problem| problem.file == file)
            || read_directory(disk, SegmentFile { segment, length }).is_err()
        {
            let bytes = read(disk, SegmentFile { segment, length })?;
            let mut draft = SegmentDraft::new(segment);
            for record in SegmentScan::new(segment, &bytes).of(RecordKind::Data) {
                draft.copy(record, |lane_entry| is_among(&intact.lanes, lane_entry));
            }
            draft.finish();
            publish(disk, segment, std::iter::from_fn(|| draft.next_operation()))?;
        }
    }
    disk.perform(DiskOperation::SyncDirectory)?;
    Ok(report)
}

fn read(disk: &mut dyn Disk, SegmentFile { segment, length }: SegmentFile) -> io::Result<Bytes> {
    disk.perform(DiskOperation::read(segment, 0, length))
}

/// Writes a draft, and gives it the segment's name.
fn publish(disk: &mut dyn Disk, segment: u64, draft: impl Iterator<Item = DiskOperation>) -> io::Result<()> {
    let rename = DiskOperation::Rename { from: FileName::Draft(segment), to: FileName::Segment(segment) };
    for operation in draft.chain([rename, DiskOperation::SyncDirectory]) {
        disk.perform(operation)?;
    }
    Ok(())
}

fn is_among(lanes: &BTreeMap<LaneId, Liveness>, lane_entry: &LaneEntry) -> bool {
    lanes.get(&lane_entry.lane_id).is_some_and(|liveness| liveness.seqs.contains(lane_entry.seq))
}

/// The records that are both live and intact.
#[derive(Default)]
struct IntactRecords {
    lanes: BTreeMap<LaneId, Liveness>,
    segments: BTreeSet<u64>,
    fresh_seq: u64,
}

impl IntactRecords {
    fn find(disk: &mut dyn Disk, segments: &[SegmentFile]) -> io::Result<Self> {
        let mut intact = Self::default();
        let mut lane_entries = Vec::new();
        let live = intact.replay(disk, segments)?;
        for &file in segments {
            let bytes = read(disk, file)?;
            for record in SegmentScan::new(file.segment, &bytes).of(RecordKind::Data) {
                if record.data(&mut lane_entries).is_some() {
                    for lane_entry in lane_entries.iter().filter(|lane_entry| is_among(&live, lane_entry)) {
                        intact.segments.insert(file.segment);
                        add(&mut intact.lanes, lane_entry);
                    }
                }
            }
        }
        // A lane must not hand out again the seqs of settled or damaged records.
        for liveness in intact.lanes.values_mut() {
            liveness.end = intact.fresh_seq;
        }
        Ok(intact)
    }

    /// What is live according to the last intact checkpoint and all that is intact after it.
    fn replay(&mut self, disk: &mut dyn Disk, segments: &[SegmentFile]) -> io::Result<BTreeMap<LaneId, Liveness>> {
        let mut live = BTreeMap::new();
        let mut lane_entries = Vec::new();
        for &file in segments {
            let bytes = read(disk, file)?;
            for record in SegmentScan::new(file.segment, &bytes).records {
                match record.kind {
                    RecordKind::Checkpoint if let Some(checkpoint) = Checkpoint::decode(record.body) => {
                        self.fresh_seq = self.fresh_seq.max(checkpoint.fresh_seq);
                        live = checkpoint.lanes.into_iter().collect();
                    }
                    RecordKind::Data if record.data(&mut lane_entries).is_some() => {
                        for lane_entry in &lane_entries {
                            self.fresh_seq = self.fresh_seq.max(lane_entry.seq + 1);
                            add(&mut live, lane_entry);
                        }
                    }
                    RecordKind::Settlements => {
                        for settlement in record.settlements().unwrap_or_default() {
                            live.entry(settlement.lane_id).and_modify(|liveness| liveness.seqs.remove(settlement.seqs));
                        }
                    }
                    _ => {}
                }
            }
        }
        Ok(live)
    }

    fn checkpoint(&self, body: &mut BytesMut) {
        let lanes = self.lanes.iter().map(|(id, liveness)| (*id, liveness));
        Checkpoint::encode(body, self.fresh_seq, self.segments.iter().copied(), lanes);
    }
}

fn add(lanes: &mut BTreeMap<LaneId, Liveness>, lane_entry: &LaneEntry) {
    let liveness = lanes.entry(lane_entry.lane_id).or_default();
    if lane_entry.seq >= liveness.end {
        liveness.push(lane_entry.seq, lane_entry.weight);
    }
}

/// All intact records of a segment, and where each stretch of damage begins.
struct SegmentScan<'a> {
    records: Vec<RawRecord<'a>>,
    problems: Vec<Problem>,
}

impl<'a> SegmentScan<'a> {
    fn new(segment: u64, bytes: &'a [u8]) -> Self {
        let mut scan = Self { records: Vec::new(), problems: Vec::new() };
        let mut offset = 0;
        let length = bytes.len() as u32;
        let header = |offset: u32| BatchHeader::decode(segment, offset, &bytes[offset as usize..]);
        while offset < length {
            let (end, next) = match header(offset) {
                Ok(header) => (header.extent.end(), header.next()),
                Err(problem) => {
                    scan.problems.push(problem);
                    let next = (offset..length).step_by(BLOCK_BYTES as usize).find(|offset| header(*offset).is_ok());
                    (next.unwrap_or(length), next.unwrap_or(length))
                }
            };
            let batch = &bytes[..end.min(length) as usize];
            let damage = scan.add_records(segment, offset + BATCH_HEADER_BYTES, batch);
            if header(offset).is_ok() {
                scan.problems.extend(damage.into_iter().map(|at| Problem::at(segment, at, ProblemCause::Record)));
                if next > length {
                    scan.problems.push(Problem::at(segment, offset, ProblemCause::Batch));
                }
            }
            offset = next;
        }
        scan
    }

    /// After damage, the next record is looked for at every byte. Returns the offsets at which damage began.
    fn add_records(&mut self, segment: u64, mut offset: u32, bytes: &'a [u8]) -> Vec<u32> {
        let mut damage = Vec::new();
        let mut is_lost = false;
        while (offset as usize) < bytes.len() {
            let record = RawRecord::decode(segment, offset, &bytes[offset as usize..]);
            if record.is_none() && !is_lost {
                damage.push(offset);
            }
            is_lost = record.is_none();
            offset += record.as_ref().map_or(1, |record| record.extent.length);
            if let Some(record) = record {
                self.records.push(record);
            }
        }
        damage
    }

    fn of(&self, kind: RecordKind) -> impl Iterator<Item = &RawRecord<'a>> {
        self.records.iter().filter(move |record| record.kind == kind)
    }
}
