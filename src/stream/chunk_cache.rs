//! The chunks that the streams of one shard have lately written or read, and the sub-batches that have been unpacked.
//!
//! A reader that waits holds neither, so the memory of all readers together is bounded by this cache. Readers at the same
//! place share one copy.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use wire::stream::SubBatch;

use super::chunk::Chunk;
use crate::id::QueueId;
use crate::limits;

/// The room for chunks, and again for sub-batches, if the shard's memory allows it.
const MOST_BYTES: usize = 8 << 20;
/// About what the cache itself needs for a sub-batch.
const BATCH_OVERHEAD_BYTES: usize = 256;
/// Unpacking this many bytes counts as one command.
const UNPACKED_BYTES_PER_EFFORT: usize = 64;
/// What a compressed sub-batch costs besides. Its first block can be much larger than it announces.
const DECOMPRESSION_EFFORT: usize = 512;

/// A sub-batch's stream, the seq of its chunk, and its place in that chunk.
pub(super) type BatchKey = (QueueId, u64, usize);

#[derive(Debug)]
pub struct ChunkCache {
    chunks: BoundedMap<(QueueId, u64), Chunk>,
    /// `None` for a sub-batch that cannot be unpacked.
    batches: BoundedMap<BatchKey, Option<Bytes>>,
}

impl ChunkCache {
    pub fn new(memory_bytes: usize) -> Self {
        let most_bytes = MOST_BYTES.min(memory_bytes / 8);
        Self { chunks: BoundedMap::new(most_bytes), batches: BoundedMap::new(most_bytes) }
    }

    pub(super) fn get(&self, stream: QueueId, seq: u64) -> Option<&Chunk> {
        self.chunks.get(&(stream, seq))
    }

    pub(super) fn insert(&mut self, stream: QueueId, seq: u64, chunk: Chunk) {
        let weight = chunk.as_message().weight();
        if weight <= self.chunks.most_bytes {
            self.chunks.insert((stream, seq), chunk, weight);
        }
    }

    /// The messages of a sub-batch, each with its length. `effort` grows if they have to be unpacked.
    pub(super) fn unpack(&mut self, key: BatchKey, batch: &SubBatch<'_>, effort: &mut usize) -> Option<Bytes> {
        if let Some(plain) = self.batches.get(&key) {
            return plain.clone();
        }
        let plain_bytes = batch.data.len().max(batch.plain_bytes as usize).min(limits::UNPACKED_BATCH_BYTES);
        *effort += plain_bytes / UNPACKED_BYTES_PER_EFFORT + usize::from(batch.compression != 0) * DECOMPRESSION_EFFORT;
        let plain = batch.unpack(limits::UNPACKED_BATCH_BYTES).map(|plain| Bytes::from(plain.into_boxed_slice()));
        self.batches.insert(key, plain.clone(), BATCH_OVERHEAD_BYTES + plain.as_ref().map_or(0, Bytes::len));
        plain
    }

    /// Drops what belongs to a stream's chunks before the seq `end`.
    pub(super) fn forget(&mut self, stream: QueueId, end: u64) {
        self.chunks.remove_all((stream, 0)..(stream, end));
        self.batches.remove_all((stream, 0, 0)..(stream, end, 0));
    }
}

/// A map in which the values that came first make room. The last one stays, whatever its size.
#[derive(Debug)]
struct BoundedMap<K, V> {
    slots: BTreeMap<K, BoundedSlot<V>>,
    by_number: BTreeMap<u64, K>,
    last_number: u64,
    bytes: usize,
    most_bytes: usize,
}

#[derive(Debug)]
struct BoundedSlot<V> {
    /// Tells the order in which the values came.
    number: u64,
    bytes: usize,
    value: V,
}

impl<K: Copy + Ord, V> BoundedMap<K, V> {
    fn new(most_bytes: usize) -> Self {
        Self { slots: BTreeMap::new(), by_number: BTreeMap::new(), last_number: 0, bytes: 0, most_bytes }
    }

    fn get(&self, key: &K) -> Option<&V> {
        self.slots.get(key).map(|slot| &slot.value)
    }

    fn insert(&mut self, key: K, value: V, bytes: usize) {
        self.remove(key);
        while self.bytes + bytes > self.most_bytes
            && let Some((_, &oldest)) = self.by_number.first_key_value()
        {
            self.remove(oldest);
        }
        self.last_number += 1;
        self.bytes += bytes;
        self.slots.insert(key, BoundedSlot { number: self.last_number, bytes, value });
        self.by_number.insert(self.last_number, key);
    }

    fn remove_all(&mut self, keys: Range<K>) {
        while let Some((&key, _)) = self.slots.range(keys.clone()).next() {
            self.remove(key);
        }
    }

    fn remove(&mut self, key: K) {
        if let Some(slot) = self.slots.remove(&key) {
            self.by_number.remove(&slot.number);
            self.bytes -= slot.bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_share_an_unpacked_batch_until_another_needs_its_room() {
        let data = [&2000u32.to_be_bytes()[..], &[0; 2000]].concat();
        let batch = SubBatch { compression: 0, records: 1, plain_bytes: 0, data: &data };
        let mut cache = ChunkCache::new(8 * 1000);
        let was_unpacked = [0, 0, 1, 0].map(|seq| {
            let mut effort = 0;
            assert_eq!(cache.unpack((QueueId(1), seq, 0), &batch, &mut effort).unwrap(), data);
            effort > 0
        });
        assert_eq!(was_unpacked, [true, false, true, true]);
    }
}
