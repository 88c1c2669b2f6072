//! Offline checks and repairs. These read every byte of a log, one segment at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::{Bytes, BytesMut};

use super::checkpoint::{Checkpoint, Liveness};
use super::compaction::Draft;
use super::disk::{Disk, DiskOperation, FileName};
use super::format::{BATCH_HEADER_BYTES, BLOCK_BYTES, BatchBuilder, BatchHeader, Kind, RawRecord};
use super::problem::{OpenError, Problem, ProblemCause};
use super::record::{LaneEntry, LaneId};
use super::recovery::{Recovery, read_directory, segments};

#[derive(Debug, Default)]
pub struct VerifyReport {
    /// The intact data records, whether live or not.
    pub records: u64,
    pub problems: Vec<Problem>,
}

/// Finds all damage, and changes nothing. A torn tail is no damage.
pub fn verify(disk: &mut dyn Disk) -> io::Result<VerifyReport> {
    let mut report = VerifyReport::default();
    let (end, refusal) = match Recovery::read(disk) {
        Ok(recovery) => (Some((recovery.end().segment, recovery.end().offset)), None),
        Err(OpenError::Refused(problem)) => (None, Some(problem)),
        Err(OpenError::Io(error)) => return Err(error),
    };
    for (segment, length) in segments(&disk.list()?) {
        let length = match end {
            Some((last, _)) if segment > last => continue,
            Some((last, offset)) if segment == last => offset,
            _ => length,
        };
        let bytes = disk.perform(DiskOperation::read(segment, 0, length))?;
        let scan = Scan::new(segment, &bytes);
        report.records += scan.of(Kind::Data).count() as u64;
        report.problems.extend(scan.problems);
    }
    let is_known = |new: &Problem| report.problems.iter().any(|old| (old.file, old.offset) == (new.file, new.offset));
    report.problems.extend(refusal.filter(|refusal| !is_known(refusal)));
    Ok(report)
}

/// Makes a damaged log whole again, with every intact record that is not known to be settled. Reports what was wrong.
pub fn salvage(disk: &mut dyn Disk) -> io::Result<VerifyReport> {
    let report = verify(disk)?;
    if let Some(newer) = report.problems.iter().find(|problem| matches!(problem.cause, ProblemCause::NewerFormat(_))) {
        return Err(io::Error::new(io::ErrorKind::Unsupported, newer.clone()));
    }
    let segments = segments(&disk.list()?);
    let Some(&(last, _)) = segments.last().filter(|_| !report.problems.is_empty()) else { return Ok(report) };
    let survivors = Survivors::find(disk, &segments)?;

    // The new checkpoint comes first, because the rewritten segments lose their own and their settlements.
    let mut batch = BatchBuilder::new(last + 1, 0, BytesMut::new());
    batch.put(Kind::Checkpoint, |body| survivors.checkpoint(body));
    let (file, bytes) = (FileName::Draft(last + 1), batch.finish(0));
    let length = bytes.len() as u32;
    let voucher = BatchBuilder::new(last + 1, length, BytesMut::new()).finish(length);
    let write = DiskOperation::Write { file, offset: 0, bytes: [bytes, voucher].concat().into() };
    publish(disk, last + 1, [DiskOperation::Create(file), write, DiskOperation::Sync(file)].into_iter())?;

    for (segment, length) in segments {
        let file = FileName::Segment(segment);
        if !survivors.segments.contains(&segment) {
            disk.perform(DiskOperation::Remove(file))?;
        } else if report.problems.iter().any(|problem| problem.file == file)
            || read_directory(disk, (segment, length)).is_err()
        {
            let (bytes, mut draft) = (read(disk, (segment, length))?, Draft::new(segment));
            for record in Scan::new(segment, &bytes).of(Kind::Data) {
                draft.copy(record, |claim| is_among(&survivors.streams, claim));
            }
            draft.finish();
            publish(disk, segment, std::iter::from_fn(|| draft.next_operation()))?;
        }
    }
    disk.perform(DiskOperation::SyncDirectory)?;
    Ok(report)
}

fn read(disk: &mut dyn Disk, (segment, length): (u64, u32)) -> io::Result<Bytes> {
    disk.perform(DiskOperation::read(segment, 0, length))
}

/// Writes a draft, and gives it the segment's name.
fn publish(disk: &mut dyn Disk, segment: u64, draft: impl Iterator<Item = DiskOperation>) -> io::Result<()> {
    let rename = DiskOperation::Rename { from: FileName::Draft(segment), to: FileName::Segment(segment) };
    draft.chain([rename, DiskOperation::SyncDirectory]).try_for_each(|operation| disk.perform(operation).map(drop))
}

fn is_among(streams: &BTreeMap<LaneId, Liveness>, claim: &LaneEntry) -> bool {
    streams.get(&claim.stream).is_some_and(|liveness| liveness.seqs.contains(claim.seq))
}

/// The records that are both live and intact.
#[derive(Default)]
struct Survivors {
    streams: BTreeMap<LaneId, Liveness>,
    segments: BTreeSet<u64>,
    fresh_seq: u64,
}

impl Survivors {
    fn find(disk: &mut dyn Disk, segments: &[(u64, u32)]) -> io::Result<Self> {
        let (mut survivors, mut claims) = (Self::default(), Vec::new());
        let live = survivors.replay(disk, segments)?;
        for &segment in segments {
            let bytes = read(disk, segment)?;
            for record in Scan::new(segment.0, &bytes).of(Kind::Data) {
                if record.data(&mut claims).is_some() {
                    for claim in claims.iter().filter(|claim| is_among(&live, claim)) {
                        survivors.segments.insert(segment.0);
                        add(&mut survivors.streams, claim);
                    }
                }
            }
        }
        // A stream must not hand out again the seqs of settled or damaged records.
        survivors.streams.values_mut().for_each(|liveness| liveness.end = survivors.fresh_seq);
        Ok(survivors)
    }

    /// What is live according to the last intact checkpoint and all that is intact after it.
    fn replay(&mut self, disk: &mut dyn Disk, segments: &[(u64, u32)]) -> io::Result<BTreeMap<LaneId, Liveness>> {
        let (mut live, mut claims) = (BTreeMap::new(), Vec::new());
        for &segment in segments {
            let bytes = read(disk, segment)?;
            for record in Scan::new(segment.0, &bytes).records {
                match record.kind {
                    Kind::Checkpoint if let Some(checkpoint) = Checkpoint::decode(record.body) => {
                        self.fresh_seq = self.fresh_seq.max(checkpoint.fresh_seq);
                        live = checkpoint.streams.into_iter().collect();
                    }
                    Kind::Data if record.data(&mut claims).is_some() => {
                        for claim in &claims {
                            self.fresh_seq = self.fresh_seq.max(claim.seq + 1);
                            add(&mut live, claim);
                        }
                    }
                    Kind::Settlements => {
                        for settlement in record.settlements().unwrap_or_default() {
                            live.entry(settlement.stream).and_modify(|liveness| liveness.seqs.remove(settlement.seqs));
                        }
                    }
                    _ => {}
                }
            }
        }
        Ok(live)
    }

    fn checkpoint(&self, body: &mut BytesMut) {
        let streams = self.streams.iter().map(|(id, liveness)| (*id, liveness));
        Checkpoint::encode(body, self.fresh_seq, self.segments.iter().copied(), streams);
    }
}

fn add(streams: &mut BTreeMap<LaneId, Liveness>, claim: &LaneEntry) {
    let liveness = streams.entry(claim.stream).or_default();
    if claim.seq >= liveness.end {
        liveness.push(claim.seq, claim.weight);
    }
}

/// All intact records of a segment, and where each stretch of damage begins.
struct Scan<'a> {
    records: Vec<RawRecord<'a>>,
    problems: Vec<Problem>,
}

impl<'a> Scan<'a> {
    fn new(segment: u64, bytes: &'a [u8]) -> Self {
        let mut scan = Self { records: Vec::new(), problems: Vec::new() };
        let (mut offset, length) = (0, bytes.len() as u32);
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
                scan.problems.extend((next > length).then(|| Problem::at(segment, offset, ProblemCause::Batch)));
            }
            offset = next;
        }
        scan
    }

    /// After damage, the next record is looked for at every byte. Returns the offsets at which damage began.
    fn add_records(&mut self, segment: u64, mut offset: u32, bytes: &'a [u8]) -> Vec<u32> {
        let (mut damage, mut is_lost) = (Vec::new(), false);
        while (offset as usize) < bytes.len() {
            let record = RawRecord::decode(segment, offset, &bytes[offset as usize..]);
            damage.extend((record.is_none() && !is_lost).then_some(offset));
            is_lost = record.is_none();
            offset += record.as_ref().map_or(1, |record| record.extent.length);
            self.records.extend(record);
        }
        damage
    }

    fn of(&self, kind: Kind) -> impl Iterator<Item = &RawRecord<'a>> {
        self.records.iter().filter(move |record| record.kind == kind)
    }
}
