//! An ordered map for keys that mostly come in rising order and mostly leave from the front.
//!
//! For such keys it is as dense as an array and allocates nothing in steady state. A `BTreeMap` would take twice the
//! memory, and a `VecDeque` would copy all its items when it grows.

use std::collections::VecDeque;

use super::LazyBox;

const CHUNK_ITEMS: usize = 128;
/// How many emptied chunks are kept for reuse.
const SPARE_CHUNKS: usize = 32;

type EntryChunk<T> = VecDeque<(u64, T)>;

/// An ordered map from `u64` keys, stored as a deque of small sorted chunks.
#[derive(Debug)]
pub struct ChunkedMap<T> {
    /// The chunks in the order of their keys. No chunk is empty.
    chunks: VecDeque<EntryChunk<T>>,
    spares: LazyBox<Vec<EntryChunk<T>>>,
    len: usize,
}

impl<T> Default for ChunkedMap<T> {
    fn default() -> Self {
        Self { chunks: VecDeque::new(), spares: LazyBox::default(), len: 0 }
    }
}

impl<T> ChunkedMap<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn first(&self) -> Option<(u64, &T)> {
        self.chunks.front()?.front().map(|(key, value)| (*key, value))
    }

    pub fn get(&self, key: u64) -> Option<&T> {
        let (chunk, index) = self.find(key).ok()?;
        Some(&self.chunks[chunk][index].1)
    }

    pub fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        let (chunk, index) = self.find(key).ok()?;
        Some(&mut self.chunks[chunk][index].1)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.values_after(0)
    }

    /// Leaves out the first `skip` values, and passes over whole chunks at once.
    pub fn values_after(&self, mut skip: usize) -> impl Iterator<Item = &T> {
        self.chunks.iter().flat_map(move |chunk| {
            let start = skip.min(chunk.len());
            skip -= start;
            chunk.range(start..).map(|(_, value)| value)
        })
    }

    /// The items whose keys are at least `key`.
    pub fn iter_mut_from(&mut self, key: u64) -> impl Iterator<Item = (u64, &mut T)> {
        let (Ok((chunk, index)) | Err((chunk, index))) = self.find(key);
        self.chunks.range_mut(chunk..).flatten().skip(index).map(|(key, value)| (*key, value))
    }

    /// Adds an item whose key is above all others.
    #[inline(always)]
    pub fn push(&mut self, key: u64, value: T) {
        debug_assert!(self.find(key) == Err((self.chunks.len(), 0)), "keys must rise");
        self.len += 1;
        match self.chunks.back_mut() {
            Some(last) if last.len() < CHUNK_ITEMS => last,
            _ => self.add_chunk(),
        }
        .push_back((key, value));
    }

    #[inline(never)]
    fn add_chunk(&mut self) -> &mut EntryChunk<T> {
        // A map that stays short has one small chunk.
        let capacity = if self.chunks.is_empty() { 0 } else { CHUNK_ITEMS };
        let chunk =
            self.spares.existing_mut().and_then(Vec::pop).unwrap_or_else(|| EntryChunk::with_capacity(capacity));
        self.chunks.push_back_mut(chunk)
    }

    /// Inserts an item at any key. Returns the value that the key had before.
    pub fn insert(&mut self, key: u64, value: T) -> Option<T> {
        match self.find(key) {
            Ok((chunk, index)) => return Some(std::mem::replace(&mut self.chunks[chunk][index].1, value)),
            Err((chunk, _)) if chunk == self.chunks.len() => self.push(key, value),
            Err((chunk, index)) if self.chunks[chunk].len() < CHUNK_ITEMS => {
                self.chunks[chunk].insert(index, (key, value));
                self.len += 1;
            }
            Err((chunk, _)) => {
                let upper_half = self.chunks[chunk].split_off(CHUNK_ITEMS / 2);
                self.chunks.insert(chunk + 1, upper_half);
                self.insert(key, value);
            }
        }
        None
    }

    #[inline(always)]
    pub fn pop_first(&mut self) -> Option<(u64, T)> {
        let first = self.chunks.front_mut()?;
        let item = first.pop_front()?;
        self.len -= 1;
        if first.is_empty() {
            self.retire(0);
        }
        Some(item)
    }

    #[inline(always)]
    pub fn remove(&mut self, key: u64) -> Option<T> {
        if self.first()?.0 == key { self.pop_first().map(|(_, value)| value) } else { self.remove_further_in(key) }
    }

    fn remove_further_in(&mut self, key: u64) -> Option<T> {
        let (number, index) = self.find(key).ok()?;
        let is_one_of_many = self.chunks.len() > SPARE_CHUNKS;
        let chunk = &mut self.chunks[number];
        let (_, value) = chunk.remove(index)?;
        self.len -= 1;
        if chunk.is_empty() {
            self.retire(number);
        } else if is_one_of_many && chunk.len() <= chunk.capacity() / 4 {
            chunk.shrink_to_fit();
        }
        Some(value)
    }

    /// Frees the chunks that are kept for reuse.
    pub fn shrink(&mut self) {
        self.spares.clear();
        if self.chunks.is_empty() {
            self.chunks = VecDeque::new();
        }
    }

    /// Yields all values, and frees each chunk as soon as its values have been taken.
    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.chunks.into_iter().flatten().map(|(_, value)| value)
    }

    /// Removes an empty chunk, and keeps it for reuse if there are not too many.
    fn retire(&mut self, chunk: usize) {
        if let Some(chunk) = self.chunks.remove(chunk).filter(|_| self.spares.get().len() < SPARE_CHUNKS) {
            self.spares.get().push(chunk);
        }
    }

    /// The chunk and the index at which the key is (`Ok`), or at which it would be inserted (`Err`).
    fn find(&self, key: u64) -> Result<(usize, usize), (usize, usize)> {
        let ends_before = |chunk: &EntryChunk<T>| chunk.back().is_some_and(|(last, _)| *last < key);
        if self.chunks.back().is_none_or(ends_before) {
            return Err((self.chunks.len(), 0));
        }
        let chunk = self.chunks.partition_point(ends_before);
        let found = self.chunks[chunk].binary_search_by_key(&key, |(key, _)| *key);
        found.map(|index| (chunk, index)).map_err(|index| (chunk, index))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn capacity(map: &ChunkedMap<u64>) -> usize {
        map.chunks.iter().chain(map.spares.existing().into_iter().flatten()).map(EntryChunk::capacity).sum()
    }

    #[test]
    fn it_behaves_as_a_btree_map_does() {
        let (mut random, mut map, mut model) = (fastrand::Rng::with_seed(1), ChunkedMap::default(), BTreeMap::new());
        for step in 0..100_000_u64 {
            let key = random.u64(..20_000);
            match random.u8(..if step < 50_000 { 5 } else { 12 }) {
                0..4 => assert_eq!(map.insert(key, step), model.insert(key, step)),
                4..10 => assert_eq!(map.remove(key), model.remove(&key)),
                _ => assert_eq!(map.pop_first(), model.pop_first()),
            }
            assert_eq!((map.len(), map.get(key / 2)), (model.len(), model.get(&(key / 2))));
            assert_eq!(map.iter_mut_from(key).next().map(|it| it.0), model.range(key..).next().map(|it| *it.0));
        }
        assert!(map.values_after(300).eq(model.values().skip(300)));
        assert!(map.into_values().eq(model.into_values()));
    }

    #[test]
    fn its_memory_follows_its_length() {
        let (mut map, slack) = (ChunkedMap::default(), 2 * SPARE_CHUNKS * CHUNK_ITEMS);
        (0..1_000_000).for_each(|key| map.push(key, key));
        assert!(capacity(&map) < map.len() + CHUNK_ITEMS);
        (0..1_000_000).filter(|key| key % 100 != 0).for_each(|key| _ = map.remove(key));
        assert!(capacity(&map) < 4 * map.len() + slack);
    }
}
