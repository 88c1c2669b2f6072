//! A slab that grows and shrinks a chunk at a time. While it is small, it is one plain slab.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use slab::Slab;

use super::LazyBox;

/// The size of a chunk. It exceeds the unacked messages of a busy queue, so those stay in the first chunk.
const CHUNK_ITEMS: usize = 16_384;

/// Stores items under keys that it chooses. No insert copies more than one chunk, however many items there are.
#[derive(Debug)]
pub struct ChunkedSlab<T> {
    /// The items with keys below [`CHUNK_ITEMS`].
    first: Slab<T>,
    rest: Vec<Slab<T>>,
    /// The indexes of the chunks in `rest` that have room. The lowest is filled first, so that the others can empty.
    with_room: LazyBox<BTreeSet<usize>>,
    len_of_rest: usize,
}

impl<T> Default for ChunkedSlab<T> {
    fn default() -> Self {
        Self { first: Slab::new(), rest: Vec::new(), with_room: LazyBox::default(), len_of_rest: 0 }
    }
}

impl<T> ChunkedSlab<T> {
    pub fn len(&self) -> usize {
        self.first.len() + self.len_of_rest
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A number that is greater than every key in use.
    pub fn key_bound(&self) -> usize {
        if self.rest.is_empty() { self.first.capacity() } else { (1 + self.rest.len()) * CHUNK_ITEMS }
    }

    #[inline]
    pub fn get(&self, key: usize) -> Option<&T> {
        match key.checked_sub(CHUNK_ITEMS) {
            None => self.first.get(key),
            Some(key) => self.rest.get(key / CHUNK_ITEMS)?.get(key % CHUNK_ITEMS),
        }
    }

    #[inline]
    pub fn get_mut(&mut self, key: usize) -> Option<&mut T> {
        match key.checked_sub(CHUNK_ITEMS) {
            None => self.first.get_mut(key),
            Some(key) => self.rest.get_mut(key / CHUNK_ITEMS)?.get_mut(key % CHUNK_ITEMS),
        }
    }

    /// Like [`Self::insert`], for a slab that seldom gets a second item. A plain slab would begin with room for four.
    pub fn insert_sparingly(&mut self, item: T) -> usize {
        if self.first.capacity() == 0 {
            self.first.reserve_exact(1);
        }
        self.insert(item)
    }

    /// Returns the item's key.
    #[inline(always)]
    pub fn insert(&mut self, item: T) -> usize {
        let (first_key, chunk) =
            if self.first.len() < CHUNK_ITEMS { (0, &mut self.first) } else { self.reserve_in_rest() };
        first_key + chunk.insert(item)
    }

    /// Counts one more item in a chunk that has room. Returns that chunk, with its first key.
    #[inline(never)]
    fn reserve_in_rest(&mut self) -> (usize, &mut Slab<T>) {
        let number = self.with_room.get().first().copied().unwrap_or(self.rest.len());
        if number == self.rest.len() {
            self.rest.push(Slab::new());
            self.with_room.get().insert(number);
        }
        if self.rest[number].len() == CHUNK_ITEMS - 1 {
            self.with_room.get().remove(&number);
        }
        self.len_of_rest += 1;
        ((1 + number) * CHUNK_ITEMS, &mut self.rest[number])
    }

    #[inline(always)]
    pub fn remove(&mut self, key: usize) -> Option<T> {
        match key.checked_sub(CHUNK_ITEMS) {
            None => self.first.try_remove(key),
            Some(key) => self.remove_from_rest(key / CHUNK_ITEMS, key % CHUNK_ITEMS),
        }
    }

    /// Like [`Self::remove`], but returns nothing, so the compiler need not copy the item out.
    #[inline(always)]
    pub fn discard(&mut self, key: usize) {
        match key.checked_sub(CHUNK_ITEMS) {
            None => drop(self.first.try_remove(key)),
            Some(key) => drop(self.remove_from_rest(key / CHUNK_ITEMS, key % CHUNK_ITEMS)),
        }
    }

    #[inline(never)]
    fn remove_from_rest(&mut self, number: usize, index: usize) -> Option<T> {
        let chunk = self.rest.get_mut(number)?;
        let item = chunk.try_remove(index)?;
        if chunk.is_empty() {
            *chunk = Slab::new();
        } else if chunk.len() == CHUNK_ITEMS - 1 {
            self.with_room.get().insert(number);
        }
        self.len_of_rest -= 1;
        Some(item)
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        let chunks = [&self.first].into_iter().chain(&self.rest).enumerate();
        chunks.flat_map(|(number, chunk)| chunk.iter().map(move |(index, item)| (number * CHUNK_ITEMS + index, item)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        [&mut self.first].into_iter().chain(&mut self.rest).flatten().map(|(_, item)| item)
    }

    /// Yields all items, and frees each chunk as soon as its items have been taken.
    pub fn into_values(self) -> impl Iterator<Item = T> {
        [self.first].into_iter().chain(self.rest).flatten().map(|(_, item)| item)
    }
}

impl<T> Index<usize> for ChunkedSlab<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: usize) -> &T {
        self.get(key).expect("the key is in use")
    }
}

impl<T> IndexMut<usize> for ChunkedSlab<T> {
    #[inline]
    fn index_mut(&mut self, key: usize) -> &mut T {
        self.get_mut(key).expect("the key is in use")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_stay_valid_while_chunks_are_freed_and_filled_again() {
        let mut slab = ChunkedSlab::default();
        let keys = Vec::from_iter((0..80_000).map(|item| slab.insert(item)));
        assert!((100..79_000).all(|item| slab.remove(keys[item]) == Some(item)));
        assert_eq!(slab.rest.iter().filter(|chunk| chunk.capacity() > 0).count(), 1);

        let bound = slab.key_bound();
        let new_keys = Vec::from_iter((100..79_000).map(|item| slab.insert(item)));
        assert!(new_keys.iter().map(|key| slab[*key]).eq(100..79_000));
        assert!((79_000..80_000).all(|item| slab[keys[item]] == item));
        assert!(slab.iter().all(|(key, item)| key < bound && slab[key] == *item));
        assert_eq!((slab.len(), slab.into_values().count()), (80_000, 80_000));
    }
}
