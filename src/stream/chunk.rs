//! A chunk: the messages that a stream has taken at one time.
//!
//! A chunk is stored and passed on as a [`Message`], so that sessions and proxies treat it like any other. The body is the
//! chunk's header and entries, as a client gets them, and the Bloom filter is in the place of the routing key.

use bytes::Bytes;
use wire::codec::Reader;
use wire::stream::ChunkHeader;

use super::bloom_filter::BloomFilter;
use crate::id::Millis;
use crate::message::{Encoding, Message};

/// A chunk whose header fits its size. Clones share the bytes.
#[derive(Clone, Debug)]
pub struct Chunk {
    message: Message,
    header: ChunkHeader,
}

impl Chunk {
    /// Shares the payload of a record. `None` if it is no chunk.
    pub fn from_stored(payload: Bytes) -> Option<Self> {
        let message = Message::from_stored_shared(payload)?;
        Some(Self { header: Self::header_of(&message)?, message })
    }

    /// `None` if the message is no chunk.
    pub fn header_of(message: &Message) -> Option<ChunkHeader> {
        let mut body = Reader::new(message.body());
        let header = ChunkHeader::read(&mut body).ok()?;
        (message.encoding() == Encoding::Stream && header.data_bytes as usize == body.rest().len()).then_some(header)
    }

    pub fn header(&self) -> &ChunkHeader {
        &self.header
    }

    pub fn entries(&self) -> &[u8] {
        &self.message.body()[ChunkHeader::BYTES..]
    }

    pub fn bloom_filter(&self) -> &[u8] {
        self.message.address().1
    }

    pub fn as_message(&self) -> &Message {
        &self.message
    }
}

/// A chunk that still takes entries.
#[derive(Debug)]
pub struct OpenChunk {
    /// The entries, after enough room for all that precedes them.
    bytes: Vec<u8>,
    entries_at: usize,
    entries: u16,
    records: u32,
    filter: BloomFilter,
    filter_bytes: usize,
}

impl OpenChunk {
    pub fn new(filter_bytes: usize, expected_bytes: usize) -> Self {
        let entries_at = Message::STREAM_HEAD_BYTES + filter_bytes + ChunkHeader::BYTES;
        let mut bytes = Vec::with_capacity(entries_at + expected_bytes);
        bytes.resize(entries_at, 0);
        Self { bytes, entries_at, entries: 0, records: 0, filter: BloomFilter::default(), filter_bytes }
    }

    pub fn entry_count(&self) -> u16 {
        self.entries
    }

    #[inline(always)]
    pub fn data_bytes(&self) -> usize {
        self.bytes.len() - self.entries_at
    }

    /// Whether an entry of this size can be added without exceeding `most_bytes`. The first entry always can.
    #[inline(always)]
    pub fn has_room(&self, entry_bytes: usize, most_bytes: usize) -> bool {
        self.entries == 0 || self.entries < u16::MAX && self.data_bytes() + entry_bytes <= most_bytes
    }

    /// `put` must append one entry with that many records.
    #[inline(always)]
    pub fn add(&mut self, records: u32, filter_value: Option<&[u8]>, put: impl FnOnce(&mut Vec<u8>)) {
        put(&mut self.bytes);
        self.entries += 1;
        self.records += records;
        self.filter.add(filter_value, self.filter_bytes);
    }

    pub fn finish(mut self, first_offset: u64, timestamp: Millis) -> Chunk {
        let data = &self.bytes[self.entries_at..];
        let (checksum, data_bytes) = (crc32fast::hash(data), data.len() as u32);
        let header =
            ChunkHeader { entries: self.entries, records: self.records, timestamp, first_offset, checksum, data_bytes };
        let mut head = Vec::with_capacity(self.entries_at);
        Message::put_stream_head(&mut head, &self.filter.finish());
        header.put(&mut head);
        let start = self.entries_at - head.len();
        self.bytes[start..self.entries_at].copy_from_slice(&head);
        // The cache counts a chunk by its length.
        if self.bytes.capacity() > 2 * self.bytes.len() {
            self.bytes.shrink_to_fit();
        }
        Chunk::from_stored(Bytes::from(self.bytes).slice(start..)).expect("the header is that of the entries")
    }
}
