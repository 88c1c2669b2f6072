//! The chunks that the streams of one shard have lately written or read.
//!
//! A reader that waits holds no chunk, so the memory of all readers together is bounded by this cache. Readers at the same
//! place share one copy.

use std::collections::BTreeMap;

use super::chunk::Chunk;
use crate::id::QueueId;

/// The size of the cache, if the shard's memory allows it.
const MOST_BYTES: usize = 8 << 20;

/// A chunk's stream and seq.
type ChunkKey = (QueueId, u64);

#[derive(Debug)]
pub struct ChunkCache {
    /// Each chunk has a number, which tells the order in which they came.
    chunks: BTreeMap<ChunkKey, (u64, Chunk)>,
    by_number: BTreeMap<u64, ChunkKey>,
    last_number: u64,
    bytes: usize,
    most_bytes: usize,
}

impl ChunkCache {
    pub fn new(memory_bytes: usize) -> Self {
        let most_bytes = MOST_BYTES.min(memory_bytes / 8);
        Self { chunks: BTreeMap::new(), by_number: BTreeMap::new(), last_number: 0, bytes: 0, most_bytes }
    }

    pub(super) fn get(&self, stream: QueueId, seq: u64) -> Option<&Chunk> {
        self.chunks.get(&(stream, seq)).map(|(_, chunk)| chunk)
    }

    /// The chunks that came first make room.
    pub(super) fn insert(&mut self, stream: QueueId, seq: u64, chunk: Chunk) {
        let weight = chunk.as_message().weight();
        if weight > self.most_bytes {
            return;
        }
        self.remove((stream, seq));
        self.last_number += 1;
        self.bytes += weight;
        self.chunks.insert((stream, seq), (self.last_number, chunk));
        self.by_number.insert(self.last_number, (stream, seq));
        while self.bytes > self.most_bytes
            && let Some((_, &oldest)) = self.by_number.first_key_value()
        {
            self.remove(oldest);
        }
    }

    /// Drops a stream's chunks before the seq `end`.
    pub(super) fn forget(&mut self, stream: QueueId, end: u64) {
        while let Some((&key, _)) = self.chunks.range((stream, 0)..(stream, end)).next() {
            self.remove(key);
        }
    }

    fn remove(&mut self, key: ChunkKey) {
        if let Some((number, chunk)) = self.chunks.remove(&key) {
            self.by_number.remove(&number);
            self.bytes -= chunk.as_message().weight();
        }
    }
}
