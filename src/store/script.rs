//! Streams that exist only as a plan: what is done to them is written down, to be replayed on every replica.
//!
//! The leader of a replicated queue works on these, so that nothing reaches real streams before a majority has it. A
//! script knows what is live, as a stream does, but holds no record. `docs/storage.md` describes its text.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::{Buf, BufMut};

use super::checkpoint::Liveness;
use super::format::Fields;
use super::record::{LaneEntry, LaneSummary, RecordNote};

/// Set in the owner of a script's streams.
const SCRIPTED: u64 = 1 << 63;

const APPEND: u8 = 1;
const SETTLE: u8 = 2;
const WEIGH: u8 = 3;

/// One step of a script's text, for one lane.
pub(super) enum Step<'a> {
    Append {
        seq: u64,
        weight: u32,
        note: RecordNote,
        payload: &'a [u8],
    },
    Settle(Range<u64>),
    /// The lane's weight at the end of the text.
    Weigh(u64),
}

pub(super) fn steps(text: &[u8]) -> impl Iterator<Item = (u64, Step<'_>)> {
    let mut fields = Fields(text);
    std::iter::from_fn(move || next_step(&mut fields))
}

/// `None` at the end of the text, and for a step that cannot be decoded.
pub(super) fn next_step<'a>(fields: &mut Fields<'a>) -> Option<(u64, Step<'a>)> {
    let (kind, lane) = (fields.0.try_get_u8().ok()?, fields.u64()?);
    let step = match kind {
        APPEND => {
            let (seq, weight, lengths) = (fields.seq()?, fields.u32()?, [fields.u32()?, fields.u32()?]);
            let [note, payload] = lengths.map(|length| fields.0.split_off(..length as usize));
            Step::Append { seq, weight, note: note?.try_into().ok()?, payload: payload? }
        }
        SETTLE => Step::Settle(fields.seqs()?),
        WEIGH => Step::Weigh(fields.u64()?),
        _ => return None,
    };
    Some((lane, step))
}

/// A fetch, which must be served from the real streams.
#[derive(Debug)]
pub struct FetchRequest {
    pub lane: u64,
    pub seqs: Range<u64>,
    pub max_bytes: usize,
}

#[derive(Debug, Default)]
pub struct WriteBatch {
    /// None of these is empty.
    lanes: BTreeMap<u64, Liveness>,
    fresh_seq: u64,
    text: Vec<u8>,
    /// The latest settlement, which the next may extend.
    settled: Option<(u64, Range<u64>)>,
    changed_lanes: BTreeSet<u64>,
    is_listed: bool,
    pub wishes: Vec<FetchRequest>,
    /// So much has yet to reach a majority that work which can wait should.
    pub is_behind: bool,
}

impl WriteBatch {
    pub(super) fn new(lanes: BTreeMap<u64, Liveness>, fresh_seq: u64) -> Self {
        let fresh_seq = lanes.values().map(|lane| lane.end).fold(fresh_seq, u64::max);
        // The real streams never saw what died young, so they may end before seqs that have been used.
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
        self.lanes.get(&lane).map_or_else(|| Liveness::default().summary(self.fresh_seq), |it| it.summary(it.end))
    }

    pub(super) fn reserve(&mut self, lane: u64) -> u64 {
        let liveness =
            self.lanes.entry(lane).or_insert_with(|| Liveness { end: self.fresh_seq, ..Liveness::default() });
        let seq = liveness.end;
        liveness.push(seq, 0);
        self.fresh_seq = self.fresh_seq.max(seq + 1);
        seq
    }

    pub(super) fn append(&mut self, claim: &LaneEntry, payload: &[&[u8]]) {
        self.lanes.entry(claim.stream.lane).and_modify(|lane| lane.weight += u64::from(claim.weight));
        self.changed_lanes.insert(claim.stream.lane);
        self.put(APPEND, &[claim.stream.lane, claim.seq]);
        let lengths = [claim.note.len(), payload.iter().map(|part| part.len()).sum()];
        [claim.weight, lengths[0] as u32, lengths[1] as u32].into_iter().for_each(|field| self.text.put_u32_le(field));
        self.text.extend_from_slice(&claim.note);
        payload.iter().for_each(|part| self.text.extend_from_slice(part));
    }

    pub(super) fn settle(&mut self, lane: u64, seqs: Range<u64>, weight: u64) {
        let Some(liveness) = self.lanes.get_mut(&lane).filter(|it| it.seqs.first_in(seqs.clone()).is_some()) else {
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
            self.put(SETTLE, &[lane, seqs.start, seqs.end]);
        }
    }

    fn put(&mut self, kind: u8, fields: &[u64]) {
        self.text.push(kind);
        fields.iter().for_each(|field| self.text.put_u64_le(*field));
    }

    pub fn text_bytes(&self) -> usize {
        self.text.len()
    }

    /// All that has been done since the last call.
    pub fn take_text(&mut self) -> Vec<u8> {
        self.begin_settlement(None);
        for lane in std::mem::take(&mut self.changed_lanes) {
            self.put(WEIGH, &[lane, self.summary(lane).weight]);
        }
        std::mem::take(&mut self.text)
    }
}

#[derive(Debug, Default)]
pub struct WriteBatches {
    by_owner: BTreeMap<u64, WriteBatch>,
    begun: u64,
    /// The owners of those that have been used since they were last taken from here.
    used: Vec<u64>,
}

impl WriteBatches {
    pub(super) fn begin(&mut self, script: WriteBatch) -> u64 {
        self.begun += 1;
        self.by_owner.insert(SCRIPTED | self.begun, script);
        SCRIPTED | self.begun
    }

    pub fn end(&mut self, owner: u64) {
        self.by_owner.remove(&owner);
    }

    #[inline]
    pub(super) fn get(&self, owner: u64) -> Option<&WriteBatch> {
        if owner & SCRIPTED == 0 { None } else { self.by_owner.get(&owner) }
    }

    pub fn get_mut(&mut self, owner: u64) -> Option<&mut WriteBatch> {
        self.by_owner.get_mut(&owner)
    }

    #[inline]
    pub(super) fn write(&mut self, owner: u64) -> Option<&mut WriteBatch> {
        let script = if owner & SCRIPTED == 0 { None } else { self.by_owner.get_mut(&owner) }?;
        if !std::mem::replace(&mut script.is_listed, true) {
            self.used.push(owner);
        }
        Some(script)
    }

    pub fn have_been_used(&self) -> bool {
        !self.used.is_empty()
    }

    pub fn next_used(&mut self) -> Option<u64> {
        let owner = self.used.pop()?;
        self.by_owner.entry(owner).and_modify(|script| script.is_listed = false);
        Some(owner)
    }
}
