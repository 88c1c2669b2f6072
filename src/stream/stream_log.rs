//! A stream's chunks in the shard's log: where they begin and end, which are committed, and which retention drops.
//!
//! The chunks are the records of one lane. Consecutive chunks form a segment, which is what retention drops at once. A
//! second lane has one record for the start of each segment, and only those are kept in memory. The last segment is never
//! dropped, so the last chunk always tells the next offset.

use std::collections::VecDeque;
use std::ops::Range;

use wire::codec::Reader;

use super::chunk::Chunk;
use crate::catalog::StreamSettings;
use crate::command::{ReadFrom, StreamBounds};
use crate::id::Millis;
use crate::queue::{QueueLane, RecoveredQueue};
use crate::store::{CommitPoint, LaneEntry, LaneId, Record, RecordNote, Store};

/// A segment takes at least this part of its stream, however small segments are set to be. That bounds their number.
const LEAST_SEGMENT_PART: u64 = 4096;
/// How many segments retention drops in one step.
const DROPPED_AT_ONCE: usize = 16;

/// Where a segment starts, and what is known by then of the segment before it.
#[derive(Clone, Copy, Debug, Default)]
struct SegmentStart {
    /// The seq of the record that holds the other fields.
    record: u64,
    first_seq: u64,
    first_offset: u64,
    first_timestamp: Millis,
    previous_bytes: u64,
    previous_last_timestamp: Millis,
}

impl SegmentStart {
    fn note(&self) -> RecordNote {
        let fields = [
            self.first_seq,
            self.first_offset,
            self.first_timestamp,
            self.previous_bytes,
            self.previous_last_timestamp,
        ];
        fields.into_iter().flat_map(u64::to_be_bytes).collect()
    }

    fn decode(record: &Record) -> Option<Self> {
        let mut note = Reader::new(&record.note);
        let mut next = || note.u64().ok();
        Some(Self {
            record: record.seq,
            first_seq: next()?,
            first_offset: next()?,
            first_timestamp: next()?,
            previous_bytes: next()?,
            previous_last_timestamp: next()?,
        })
    }
}

/// A chunk's place in its stream.
#[derive(Clone, Copy, Debug)]
pub struct ChunkPlace {
    pub seq: u64,
    pub first_offset: u64,
    pub end_offset: u64,
    pub timestamp: Millis,
    bytes: u64,
}

impl ChunkPlace {
    fn of(seq: u64, chunk: &Chunk) -> Self {
        let (header, bytes) = (chunk.header(), chunk.as_message().body().len() as u64);
        Self {
            seq,
            first_offset: header.first_offset,
            end_offset: header.end_offset(),
            timestamp: header.timestamp,
            bytes,
        }
    }
}

/// A point between two chunks: a seq that is above those of all chunks before it, and the first offset after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChunkBoundary {
    pub seq: u64,
    pub offset: u64,
}

impl ChunkBoundary {
    fn after(chunk: Option<ChunkPlace>) -> Self {
        chunk.map_or(Self::default(), |chunk| Self { seq: chunk.seq + 1, offset: chunk.end_offset })
    }
}

#[derive(Debug)]
pub struct StreamLog {
    owner: u64,
    segments: VecDeque<SegmentStart>,
    bytes: u64,
    last_segment_bytes: u64,
    last: Option<ChunkPlace>,
    committed: Option<ChunkPlace>,
    /// The last chunk before each point that is not committed yet.
    uncommitted: VecDeque<(CommitPoint, ChunkPlace)>,
}

impl StreamLog {
    pub fn recover(owner: u64, recovered: &RecoveredQueue, store: &Store) -> Self {
        let chunks = store.summary(LaneId { owner, lane: QueueLane::STREAM_CHUNKS.0 });
        let place_of = |record: &Record| Some(ChunkPlace::of(record.seq, &Chunk::from_stored(record.payload.clone())?));
        let last = recovered.records_in(QueueLane::STREAM_CHUNKS).filter_map(place_of).last();
        // A salvage may have left the start of a segment without any chunk after it.
        let starts = recovered.records_in(QueueLane::STREAM_SEGMENTS).filter_map(SegmentStart::decode);
        let segments = VecDeque::from_iter(starts.filter(|start| last.is_some_and(|last| start.first_seq <= last.seq)));
        let earlier_bytes = segments.iter().skip(1).map(|start| start.previous_bytes).fold(0, u64::saturating_add);
        let last_segment_bytes = chunks.weight.saturating_sub(earlier_bytes);
        Self {
            owner,
            segments,
            bytes: chunks.weight,
            last_segment_bytes,
            last,
            committed: last,
            uncommitted: VecDeque::new(),
        }
    }

    pub fn lane_id(&self, lane: QueueLane) -> LaneId {
        LaneId { owner: self.owner, lane: lane.0 }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn segment_count(&self) -> usize {
        self.segments.len().max(1)
    }

    /// The last chunk that has been appended, whether or not it is committed.
    pub fn last(&self) -> Option<ChunkPlace> {
        self.last
    }

    pub fn end(&self) -> ChunkBoundary {
        ChunkBoundary::after(self.last)
    }

    pub fn last_committed(&self) -> Option<ChunkPlace> {
        self.committed
    }

    pub fn first_timestamp(&self) -> Option<Millis> {
        Some(self.segments.front()?.first_timestamp)
    }

    pub fn bounds(&self) -> StreamBounds {
        let Some(last) = self.committed else { return StreamBounds::default() };
        let first_offset = self.segments.front().map_or(0, |start| start.first_offset).min(last.first_offset);
        StreamBounds { first_offset, last_chunk_offset: last.first_offset, end_offset: last.end_offset }
    }

    /// The first seq of `seqs` that has a committed chunk.
    pub fn first_committed_in(&self, seqs: Range<u64>, store: &Store) -> Option<u64> {
        let seqs = seqs.start..seqs.end.min(ChunkBoundary::after(self.committed).seq);
        if seqs.is_empty() { None } else { store.nth_live(self.lane_id(QueueLane::STREAM_CHUNKS), seqs, 0) }
    }

    /// The committed part of the one segment that may have the first chunk for a consumer which starts at this offset or
    /// time. If the chunk is not in there, it is the next one.
    pub fn segment_for(&self, from: ReadFrom) -> Range<ChunkBoundary> {
        let next = self.segments.partition_point(|start| match from {
            ReadFrom::Offset(offset) => start.first_offset <= offset,
            ReadFrom::Time(time) => start.first_timestamp < time,
            _ => false,
        });
        let end = ChunkBoundary::after(self.committed);
        let boundary = |index: usize| {
            let start = self.segments.get(index).filter(|start| start.first_seq < end.seq);
            start.map_or(end, |start| ChunkBoundary { seq: start.first_seq, offset: start.first_offset })
        };
        next.checked_sub(1).map_or(ChunkBoundary::default(), boundary)..boundary(next)
    }

    /// Appends the next chunk, and returns its seq. The caller must make that atomic, and then call
    /// [`StreamLog::request_commit`].
    pub fn append(&mut self, chunk: &Chunk, settings: &StreamSettings, store: &mut Store) -> u64 {
        let lane_id = self.lane_id(QueueLane::STREAM_CHUNKS);
        let place = ChunkPlace::of(store.reserve(lane_id), chunk);
        assert!(place.first_offset >= self.end().offset, "no offset is given out twice");
        let lane_entry = LaneEntry { lane_id, seq: place.seq, weight: place.bytes as u32, note: RecordNote::new() };
        chunk.as_message().with_stored_form(|pieces| store.append(&[lane_entry], pieces));
        if self.segments.is_empty()
            || self.last_segment_bytes >= settings.segment_bytes.max(self.bytes / LEAST_SEGMENT_PART)
        {
            self.begin_segment(place, store);
        }
        self.bytes += place.bytes;
        self.last_segment_bytes += place.bytes;
        self.last = Some(place);
        place.seq
    }

    fn begin_segment(&mut self, first: ChunkPlace, store: &mut Store) {
        let lane_id = self.lane_id(QueueLane::STREAM_SEGMENTS);
        let start = SegmentStart {
            record: store.reserve(lane_id),
            first_seq: first.seq,
            first_offset: first.first_offset,
            first_timestamp: first.timestamp,
            previous_bytes: std::mem::take(&mut self.last_segment_bytes),
            previous_last_timestamp: self.last.map_or(0, |last| last.timestamp),
        };
        store.append(&[LaneEntry { lane_id, seq: start.record, weight: 0, note: start.note() }], &[]);
        self.segments.push_back(start);
    }

    pub fn request_commit(&mut self, store: &mut Store) {
        let point = store.request_commit(self.owner);
        self.uncommitted.extend(self.last.map(|last| (point, last)));
    }

    /// Returns whether more has been committed.
    pub fn follow_commits(&mut self, store: &Store) -> bool {
        let before = self.uncommitted.len();
        while let Some((_, last)) = self.uncommitted.pop_front_if(|(point, _)| store.is_committed(self.owner, *point)) {
            self.committed = Some(last);
        }
        self.uncommitted.len() < before
    }

    pub fn awaits_sync(&self) -> bool {
        matches!(self.uncommitted.front(), Some((CommitPoint::Log(_), _)))
    }

    /// The time of the wall clock at which retention drops the first segment, if it ever does.
    pub fn retention_time(&self, settings: &StreamSettings) -> Option<Millis> {
        let second =
            self.segments.get(1).filter(|second| second.first_seq < ChunkBoundary::after(self.committed).seq)?;
        if settings.max_bytes.is_some_and(|max_bytes| self.bytes > max_bytes) {
            return Some(0);
        }
        Some(second.previous_last_timestamp.saturating_add(settings.max_age?))
    }

    /// Drops some of the segments that are due.
    pub fn apply_retention(&mut self, settings: &StreamSettings, wall_time: Millis, store: &mut Store) {
        for _ in 0..DROPPED_AT_ONCE {
            if self.retention_time(settings).is_some_and(|time| time <= wall_time) {
                self.drop_segments(1, store);
            }
        }
    }

    /// Frees all the room that can be freed without losing count of the offsets.
    pub fn drop_all_but_last_chunk(&mut self, store: &mut Store) {
        let Some(last) = self.last else { return };
        store.atomically(|store| {
            self.last_segment_bytes = self.last_segment_bytes.saturating_sub(last.bytes);
            self.begin_segment(last, store);
            self.last_segment_bytes = last.bytes;
            self.drop_segments(self.segments.len() - 1, store);
        });
    }

    fn drop_segments(&mut self, count: usize, store: &mut Store) {
        let first_kept = self.segments[count];
        let bytes = self.segments.range(1..=count).map(|start| start.previous_bytes).fold(0, u64::saturating_add);
        store.atomically(|store| {
            store.settle(self.lane_id(QueueLane::STREAM_CHUNKS), 0..first_kept.first_seq, bytes);
            store.settle(self.lane_id(QueueLane::STREAM_SEGMENTS), 0..first_kept.record, 0);
        });
        self.bytes = self.bytes.saturating_sub(bytes);
        self.segments.drain(..count);
    }
}
