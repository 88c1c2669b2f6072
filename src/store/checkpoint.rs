//! The first record of every segment that the log appends to: what was live when the segment began.

use bytes::{BufMut, BytesMut};

use super::format::{FieldReader, put_lane_id};
use super::record::{LaneId, LaneSummary};
use super::seq_set::SeqSet;

/// A decoded checkpoint.
pub struct Checkpoint {
    /// Above every seq that any lane has had.
    pub fresh_seq: u64,
    /// The sealed segments that had live records.
    pub segments: Vec<u64>,
    pub lanes: Vec<(LaneId, Liveness)>,
}

/// The live seqs of one lane and their total weight, which is all that a checkpoint holds of the lane.
#[derive(Clone, Debug, Default)]
pub struct Liveness {
    pub seqs: SeqSet,
    /// The seq after the last that was appended.
    pub end: u64,
    pub weight: u64,
}

impl Liveness {
    pub fn push(&mut self, seq: u64, weight: u32) {
        assert!(seq >= self.end, "seqs rise within a lane");
        self.seqs.push(seq..seq + 1);
        self.end = seq + 1;
        self.weight = self.weight.saturating_add(weight.into());
    }

    /// `next` is the next seq that will be reserved.
    pub fn summary(&self, next: u64) -> LaneSummary {
        let count = self.seqs.count();
        let first = self.seqs.first_in(0..next);
        LaneSummary { seqs: first.unwrap_or(next)..next, count, weight: if count == 0 { 0 } else { self.weight } }
    }

    fn decode(fields: &mut FieldReader) -> Option<Self> {
        let mut liveness = Self { end: fields.seq()?, weight: fields.u64()?, seqs: SeqSet::default() };
        let mut floor = 0;
        for _ in 0..fields.u64()? {
            let run = fields.seqs().filter(|run| floor <= run.start && run.end <= liveness.end)?;
            floor = run.end;
            liveness.seqs.push(run);
        }
        Some(liveness)
    }
}

impl Checkpoint {
    pub fn encode<'a>(
        body: &mut BytesMut,
        fresh_seq: u64,
        segments: impl ExactSizeIterator<Item = u64>,
        lanes: impl Iterator<Item = (LaneId, &'a Liveness)>,
    ) {
        body.put_u64_le(fresh_seq);
        body.put_u64_le(segments.len() as u64);
        for segment in segments {
            body.put_u64_le(segment);
        }
        for (lane_id, liveness) in lanes.filter(|(_, liveness)| liveness.seqs.count() > 0) {
            put_lane_id(body, lane_id);
            let fields = [liveness.end, liveness.weight, liveness.seqs.all().count() as u64];
            body.extend_from_slice(fields.map(u64::to_le_bytes).as_flattened());
            for run in liveness.seqs.all() {
                body.extend_from_slice([run.start, run.end].map(u64::to_le_bytes).as_flattened());
            }
        }
    }

    pub fn decode(body: &[u8]) -> Option<Self> {
        let mut fields = FieldReader(body);
        let fresh_seq = fields.seq()?;
        let segments = (0..fields.u64()?).map(|_| fields.u64()).collect::<Option<_>>()?;
        let mut lanes = Vec::new();
        while !fields.0.is_empty() {
            lanes.push((fields.lane_id()?, Liveness::decode(&mut fields)?));
        }
        Some(Self { fresh_seq, segments, lanes })
    }
}
