//! Reads everything that a log holds for one stream, in bounded memory, while no stream uses that log.
//! [`StreamRestorer`](super::StreamRestorer) writes it back.

use std::io;
use std::ops::Range;
use std::vec;

use bytes::Bytes;
use wire::codec::Reader;
use wire::stream::{ChunkHeader, Entry};

use super::chunk::Chunk;
use super::tracking::TrackedValues;
use crate::id::Name;
use crate::message::Message;
use crate::queue::QueueLane;
use crate::store::{Disk, LaneId, Record, Store};

const READ_AHEAD_BYTES: usize = 4 << 20;
/// No stream gets this far, so counting on from a lower offset cannot overflow.
const OFFSET_LIMIT: u64 = 1 << 62;
/// The segments are not read, since they follow from the chunks.
const LANES: [QueueLane; 3] = [QueueLane::STREAM_CHUNKS, QueueLane::STREAM_SEQUENCES, QueueLane::STREAM_OFFSETS];

/// One thing that a stream stores.
pub enum StreamItem {
    Chunk(Chunk),
    /// The highest publishing id of the publisher with this name.
    Sequence(Name, u64),
    /// The offset that a consumer has stored under this name.
    Offset(Name, u64),
}

impl StreamItem {
    /// `body` is the chunk's header and entries. `None` if they are no chunk.
    pub fn chunk(bloom_filter: &[u8], body: &[u8]) -> Option<Self> {
        u8::try_from(bloom_filter.len()).ok()?;
        let mut stored = Vec::with_capacity(Message::STREAM_HEAD_BYTES + bloom_filter.len() + body.len());
        Message::put_stream_head(&mut stored, bloom_filter);
        stored.extend_from_slice(body);
        Chunk::from_stored(Bytes::from(stored)).map(Self::Chunk)
    }

    fn decode(lane: QueueLane, record: Record) -> Option<Self> {
        match lane {
            QueueLane::STREAM_CHUNKS => Chunk::from_stored(record.payload).map(Self::Chunk),
            QueueLane::STREAM_SEQUENCES => TrackedValues::decode(&record).map(|(name, id)| Self::Sequence(name, id)),
            _ => TrackedValues::decode(&record).map(|(name, offset)| Self::Offset(name, offset)),
        }
    }
}

/// Checks the chunks of one stream, in their order.
#[derive(Default)]
pub(super) struct ChunkChecker {
    last: ChunkHeader,
}

impl ChunkChecker {
    /// Whether the chunk's entries are what its header says, and neither its offsets nor its time go back.
    pub fn accept(&mut self, chunk: &Chunk) -> bool {
        let (header, mut entries) = (*chunk.header(), Reader::new(chunk.entries()));
        let records = (0..header.entries).map(|_| Some(Entry::read(&mut entries).ok()?.records())).sum::<Option<u32>>();
        let is_valid = records.filter(|records| *records > 0) == Some(header.records)
            && entries.rest().is_empty()
            && crc32fast::hash(chunk.entries()) == header.checksum
            && (self.last.end_offset()..OFFSET_LIMIT).contains(&header.first_offset)
            && self.last.timestamp <= header.timestamp;
        if is_valid {
            self.last = header;
        }
        is_valid
    }
}

/// A reader of one stream's chunks, then its sequences, and then its stored offsets.
pub struct StreamContents {
    owner: u64,
    /// The seqs that have yet to be read, with the current lane last.
    unread: Vec<(QueueLane, Range<u64>)>,
    /// The records of the current lane that have been read ahead.
    ahead: vec::IntoIter<Record>,
    checker: ChunkChecker,
    /// How many records have been passed over because they are damaged.
    pub unreadable: u64,
}

impl StreamContents {
    /// `None` if the owner has no record of a stream.
    pub fn open(owner: u64, store: &Store) -> Option<Self> {
        let seqs_of = |lane: QueueLane| (lane, store.summary(LaneId { owner, lane: lane.0 }).seqs);
        let unread = Vec::from_iter(LANES.into_iter().rev().map(seqs_of).filter(|(_, seqs)| !seqs.is_empty()));
        let (ahead, checker) = Default::default();
        (!unread.is_empty()).then_some(Self { owner, unread, ahead, checker, unreadable: 0 })
    }

    pub fn next(&mut self, store: &mut Store, disk: &mut dyn Disk) -> io::Result<Option<StreamItem>> {
        while let Some((lane, seqs)) = self.unread.last_mut() {
            match self.ahead.next().map(|record| StreamItem::decode(*lane, record)) {
                Some(Some(StreamItem::Chunk(chunk))) if !self.checker.accept(&chunk) => self.unreadable += 1,
                Some(None) => self.unreadable += 1,
                Some(item) => return Ok(item),
                None if seqs.is_empty() => _ = self.unread.pop(),
                None => {
                    let lane_id = LaneId { owner: self.owner, lane: lane.0 };
                    let (records, damaged) = store.read_next(lane_id, seqs, READ_AHEAD_BYTES, disk)?;
                    self.ahead = records.into_iter();
                    self.unreadable += damaged;
                }
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use wire::stream::SubBatch;

    use super::*;
    use crate::stream::RecordCursor;
    use crate::stream::chunk::OpenChunk;

    fn chunk_at(first_offset: u64, timestamp: u64) -> Chunk {
        let mut open = OpenChunk::new(16, 0);
        let batch = SubBatch { compression: 0, records: 2, plain_bytes: 10, data: b"\0\0\0\x01b\0\0\0\x01c" };
        for entry in [Entry::Message(b"a"), Entry::SubBatch(batch), Entry::Message(b"d")] {
            open.add(entry.records(), Some(b"red"), |out| entry.put(out));
        }
        open.finish(first_offset, timestamp)
    }

    #[test]
    fn offsets_may_have_a_gap_but_neither_they_nor_the_times_may_go_back() {
        let mut checker = ChunkChecker::default();
        let places = [(10, 5), (13, 5), (14, 4), (14, 5), (30, 6), (u64::MAX - 1, 7)];
        let accepted = places.map(|(offset, time)| checker.accept(&chunk_at(offset, time)));
        assert_eq!(accepted, [true, false, false, true, true, false]);
    }

    #[test]
    fn a_chunk_with_changed_entries_is_refused_and_still_gives_a_cursor_rising_offsets() {
        let (whole, mut random) = (chunk_at(10, 5), fastrand::Rng::with_seed(1));
        for _ in 0..20_000 {
            let mut body = whole.as_message().body().to_vec();
            for _ in 0..random.usize(1..4) {
                let (place, byte) = (random.usize(..body.len()), random.u8(..));
                body[place] = random.choice([0, 1, 0x80, 0x90, 0xa0, 0xb0, 0xc0, 0xff, byte]).unwrap();
            }
            let Some(StreamItem::Chunk(chunk)) = StreamItem::chunk(whole.bloom_filter(), &body) else { continue };
            assert!(chunk.entries() == whole.entries() || !ChunkChecker::default().accept(&chunk), "{body:?}");
            let mut cursor = RecordCursor::default();
            let unpack = |_, batch: &wire::stream::SubBatch<'_>| batch.unpack(1 << 20).map(Into::into);
            let offsets = std::iter::from_fn(|| cursor.next(&chunk, 0, unpack).map(|(offset, _)| offset));
            assert!(offsets.is_sorted_by(|earlier, later| earlier < later), "{body:?}");
        }
    }
}
