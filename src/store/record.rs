//! The types that callers pass to the store and get back from it.

use std::ops::Range;

use arrayvec::ArrayVec;
use bytes::Bytes;

/// Identifies a lane: an ordered series of records. An owner, such as a queue, may have many lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    pub owner: u64,
    pub lane: u64,
}

/// A few opaque bytes that one lane stores with a record.
pub type RecordNote = ArrayVec<u8, 48>;

/// Enters a payload in one lane. Several lanes can share a payload, which stays on disk until each has settled its
/// entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneEntry {
    pub lane_id: LaneId,
    pub seq: u64,
    /// A size that the caller chooses. The store sums it over the lane's live records.
    pub weight: u32,
    pub note: RecordNote,
}

/// A record as one lane reads it back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub seq: u64,
    pub weight: u32,
    pub note: RecordNote,
    pub payload: Bytes,
}

/// The live records of a lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneSummary {
    /// From the first live seq to the next that will be reserved.
    pub seqs: Range<u64>,
    pub count: u64,
    pub weight: u64,
}

/// A point in the history of appends and settlements. It means nothing after a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPosition(u64);

impl LogPosition {
    pub(super) fn advance(&mut self) {
        self.0 += 1;
    }
}

/// A point in the history of one owner's lanes, which is committed once no crash can undo what came before it.
#[derive(Clone, Copy, Debug)]
pub enum CommitPoint {
    Log(LogPosition),
    /// The end of the write batch with this number. See [`WriteBatch::committed_count`](super::WriteBatch::committed_count).
    Batch(u64),
}

/// What the store reports to its caller.
#[derive(Debug, PartialEq, Eq)]
pub enum StoreEvent {
    /// All live records in `from..until` that are intact, in order. `lost` more were damaged, and stay live.
    Fetched { lane_id: LaneId, from: u64, until: u64, records: Vec<Record>, lost: u64 },
    /// Everything before this position is synced or, with a sync interval, written.
    Safe(LogPosition),
    /// A write or sync has failed for what is not yet safe before this position. The store retries, so `Safe` follows.
    Failed(LogPosition),
}
