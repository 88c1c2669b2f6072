//! Write batches: lanes whose appends and settlements are encoded for replication, and not written to the log.
//!
//! The leader of a replicated queue works on a write batch, so that nothing reaches the stored lanes before a majority
//! has it. Every replica then replays the encoded operations. A write batch tracks which seqs are live, but holds no
//! records. `docs/storage.md` describes the encoding.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::checkpoint::Liveness;
use super::format::FieldReader;
use super::record::{LaneEntry, LaneSummary, RecordNote};

/// Set in the owner of a write batch's lanes.
const WRITE_BATCH_OWNER: u64 = 1 << 63;

const APPEND: u8 = 1;
const SETTLE: u8 = 2;
const SET_WEIGHT: u8 = 3;

/// One decoded operation of a write batch, on one lane.
pub(super) enum WriteOperation<'a> {
    Append {
        seq: u64,
        weight: u32,
        note: RecordNote,
        payload: [&'a [u8]; 2],
    },
    Settle(Range<u64>),
    /// The lane's weight at the end of the batch.
    SetWeight(u64),
}

/// An encoded write batch, as the bytes before a shared body, that body, and the bytes after it. Without a shared body,
/// the last two are empty.
pub type BatchSlices<'a> = [&'a [u8]; 3];

/// Decodes a write batch into its operations, each with its lane. It ends early at one that cannot be decoded.
pub(super) struct Operations<'a> {
    fields: FieldReader<'a>,
    body: &'a [u8],
    after_body: &'a [u8],
}

impl<'a> Operations<'a> {
    pub fn of([before_body, body, after_body]: BatchSlices<'a>) -> Self {
        Self { fields: FieldReader(before_body), body, after_body }
    }

    pub fn is_at_end(&self) -> bool {
        self.fields.0.is_empty() && self.body.is_empty() && self.after_body.is_empty()
    }

    fn payload(&mut self, length: usize) -> Option<[&'a [u8]; 2]> {
        if let Some(payload) = self.fields.0.split_off(..length) {
            return Some([payload, &[]]);
        }
        let payload = [self.fields.0, self.body];
        *self = Self::of([self.after_body, &[], &[]]);
        (payload[0].len() + payload[1].len() == length).then_some(payload)
    }
}

impl<'a> Iterator for Operations<'a> {
    type Item = (u64, WriteOperation<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let fields = &mut self.fields;
        let kind = fields.0.try_get_u8().ok()?;
        let lane = fields.u64()?;
        let operation = match kind {
            APPEND => {
                let seq = fields.seq()?;
                let weight = fields.u32()?;
                let [note_bytes, payload_bytes] = [fields.u32()?, fields.u32()?];
                let note = fields.0.split_off(..note_bytes as usize)?.try_into().ok()?;
                WriteOperation::Append { seq, weight, note, payload: self.payload(payload_bytes as usize)? }
            }
            SETTLE => WriteOperation::Settle(fields.seqs()?),
            SET_WEIGHT => WriteOperation::SetWeight(fields.u64()?),
            _ => return None,
        };
        Some((lane, operation))
    }
}

/// The operations that a write batch has encoded.
#[derive(Debug, Default)]
pub struct EncodedBatch {
    pub bytes: Vec<u8>,
    /// A message's body that has been left out of `bytes`, and the position at which it belongs.
    pub body: Option<(usize, Bytes)>,
}

/// A fetch from a write batch, which the leader must serve from the stored lanes.
#[derive(Debug)]
pub struct FetchRequest {
    pub lane: u64,
    pub seqs: Range<u64>,
    pub max_bytes: usize,
}

/// The lanes of one leader, and the operations on them that have not been taken for replication yet.
#[derive(Debug, Default)]
pub struct WriteBatch {
    /// None of these is empty.
    lanes: BTreeMap<u64, Liveness>,
    fresh_seq: u64,
    encoded: EncodedBatch,
    /// See [`WriteBatch::share`].
    shareable: Option<Bytes>,
    /// The latest settlement, which the next may extend.
    settled: Option<(u64, Range<u64>)>,
    changed_lanes: BTreeSet<u64>,
    /// Whether the batch is in `WriteBatches::used`.
    is_listed: bool,
    pub fetch_requests: Vec<FetchRequest>,
    /// So much has yet to reach a majority that work which can wait should pause.
    pub is_behind: bool,
    taken_count: u64,
    /// How many of the [taken](WriteBatch::taken_count) encodings a majority has. Only a stream's leader keeps this.
    pub committed_count: u64,
}

impl WriteBatch {
    pub(super) fn new(lanes: BTreeMap<u64, Liveness>, fresh_seq: u64) -> Self {
        let fresh_seq = lanes.values().map(|lane| lane.end).fold(fresh_seq, u64::max);
        // The stored lanes never had the records that were settled before their replay, so they may end before seqs
        // that have been used.
        let lanes = lanes.into_iter().map(|(lane, liveness)| (lane, Liveness { end: fresh_seq, ..liveness }));
        Self { lanes: lanes.collect(), fresh_seq, ..Self::default() }
    }

    pub(super) fn lanes(&self) -> impl Iterator<Item = u64> {
        self.lanes.keys().copied()
    }

    pub(super) fn liveness(&self, lane: u64) -> Option<&Liveness> {
        self.lanes.get(&lane)
    }

    pub(super) fn summary(&self, lane: u64) -> LaneSummary {
        match self.lanes.get(&lane) {
            Some(liveness) => liveness.summary(liveness.end),
            None => Liveness::default().summary(self.fresh_seq),
        }
    }

    pub(super) fn reserve(&mut self, lane: u64) -> u64 {
        let liveness =
            self.lanes.entry(lane).or_insert_with(|| Liveness { end: self.fresh_seq, ..Liveness::default() });
        let seq = liveness.end;
        liveness.push(seq, 0);
        self.fresh_seq = self.fresh_seq.max(seq + 1);
        seq
    }

    pub(super) fn append(&mut self, lane_entry: &LaneEntry, payload: &[&[u8]]) {
        assert!(lane_entry.seq < self.fresh_seq, "a seq is reserved before it is appended");
        if let Some(liveness) = self.lanes.get_mut(&lane_entry.lane_id.lane) {
            liveness.weight += u64::from(lane_entry.weight);
        }
        self.changed_lanes.insert(lane_entry.lane_id.lane);
        self.put(APPEND, &[lane_entry.lane_id.lane, lane_entry.seq]);
        let lengths = [lane_entry.note.len(), payload.iter().map(|part| part.len()).sum()];
        for field in [lane_entry.weight, lengths[0] as u32, lengths[1] as u32] {
            self.encoded.bytes.put_u32_le(field);
        }
        self.encoded.bytes.extend_from_slice(&lane_entry.note);
        let Some((last, others)) = payload.split_last() else { return };
        for part in others {
            self.encoded.bytes.extend_from_slice(part);
        }
        match self.shareable.take_if(|body| std::ptr::eq(&**body, *last) && self.encoded.body.is_none()) {
            Some(body) => self.encoded.body = Some((self.encoded.bytes.len(), body)),
            None => self.encoded.bytes.extend_from_slice(last),
        }
    }

    /// Has `body` shared rather than copied, if the payload of an append ends with it before the batch is next taken.
    /// A batch shares at most one body.
    pub fn share(&mut self, body: Bytes) {
        self.shareable = Some(body);
    }

    pub(super) fn settle(&mut self, lane: u64, seqs: Range<u64>, weight: u64) {
        let Some(liveness) =
            self.lanes.get_mut(&lane).filter(|liveness| liveness.seqs.first_in(seqs.clone()).is_some())
        else {
            return;
        };
        let seqs = seqs.start..seqs.end.min(liveness.end);
        liveness.seqs.remove(seqs.clone());
        liveness.weight = liveness.weight.saturating_sub(weight);
        if liveness.seqs.count() == 0 {
            self.lanes.remove(&lane);
        }
        self.changed_lanes.insert(lane);
        match &mut self.settled {
            Some((last, run)) if *last == lane && run.end == seqs.start => run.end = seqs.end,
            _ => self.begin_settlement(Some((lane, seqs))),
        }
    }

    fn begin_settlement(&mut self, next: Option<(u64, Range<u64>)>) {
        if let Some((lane, seqs)) = std::mem::replace(&mut self.settled, next) {
            assert!(!seqs.is_empty(), "replicas refuse an empty settlement");
            self.put(SETTLE, &[lane, seqs.start, seqs.end]);
        }
    }

    fn put(&mut self, kind: u8, fields: &[u64]) {
        self.encoded.bytes.push(kind);
        for field in fields {
            self.encoded.bytes.put_u64_le(*field);
        }
    }

    pub fn encoded_bytes(&self) -> usize {
        self.encoded.bytes.len() + self.encoded.body.as_ref().map_or(0, |(_, body)| body.len())
    }

    /// Takes the encoding of all operations since the last call.
    pub fn take_encoded(&mut self) -> EncodedBatch {
        self.shareable = None;
        self.begin_settlement(None);
        for lane in std::mem::take(&mut self.changed_lanes) {
            self.put(SET_WEIGHT, &[lane, self.summary(lane).weight]);
        }
        self.taken_count += u64::from(self.encoded_bytes() > 0);
        std::mem::take(&mut self.encoded)
    }

    /// How often [`WriteBatch::take_encoded`] has returned any operations.
    pub fn taken_count(&self) -> u64 {
        self.taken_count
    }
}

/// The write batches of a store, by owner.
#[derive(Debug, Default)]
pub struct WriteBatches {
    by_owner: BTreeMap<u64, WriteBatch>,
    begun: u64,
    /// The owners of the batches that have been used since [`WriteBatches::next_used`] last returned them.
    used: Vec<u64>,
}

impl WriteBatches {
    pub(super) fn begin(&mut self, batch: WriteBatch) -> u64 {
        self.begun += 1;
        self.by_owner.insert(WRITE_BATCH_OWNER | self.begun, batch);
        WRITE_BATCH_OWNER | self.begun
    }

    pub fn end(&mut self, owner: u64) {
        self.by_owner.remove(&owner);
    }

    #[inline]
    pub(super) fn get(&self, owner: u64) -> Option<&WriteBatch> {
        if owner & WRITE_BATCH_OWNER == 0 { None } else { self.by_owner.get(&owner) }
    }

    pub fn get_mut(&mut self, owner: u64) -> Option<&mut WriteBatch> {
        self.by_owner.get_mut(&owner)
    }

    /// The batch of `owner`, if it has one, which then counts as used.
    #[inline]
    pub(super) fn write(&mut self, owner: u64) -> Option<&mut WriteBatch> {
        let batch = if owner & WRITE_BATCH_OWNER == 0 { None } else { self.by_owner.get_mut(&owner) }?;
        if !std::mem::replace(&mut batch.is_listed, true) {
            self.used.push(owner);
        }
        Some(batch)
    }

    pub fn have_been_used(&self) -> bool {
        !self.used.is_empty()
    }

    pub fn next_used(&mut self) -> Option<u64> {
        let owner = self.used.pop()?;
        self.by_owner.entry(owner).and_modify(|batch| batch.is_listed = false);
        Some(owner)
    }
}
