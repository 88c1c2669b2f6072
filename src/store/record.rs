//! What the store is given, and what it gives back.

use std::ops::Range;

use arrayvec::ArrayVec;
use bytes::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    pub owner: u64,
    pub lane: u64,
}

/// A stream's own opaque bytes about a record.
pub type RecordNote = ArrayVec<u8, 48>;

/// One stream's hold on a payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneEntry {
    pub stream: LaneId,
    pub seq: u64,
    pub weight: u32,
    pub note: RecordNote,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub seq: u64,
    pub weight: u32,
    pub note: RecordNote,
    pub payload: Bytes,
}

/// The live records of a stream.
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

#[derive(Debug, PartialEq, Eq)]
pub enum StoreEvent {
    /// All live records in `from..until` that are intact, in order. `lost` more were damaged, and stay live.
    Fetched { stream: LaneId, from: u64, until: u64, records: Vec<Record>, lost: u64 },
    /// Everything before this mark is synced, or with a sync interval, written.
    Safe(LogPosition),
    /// What is not yet safe before this mark has met a failed write or sync. The store retries, so `Safe` follows.
    Failed(LogPosition),
}
