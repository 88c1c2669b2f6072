//! The edges of a topic trie that stand for ordinary words.
//!
//! All nodes share the same tables, so that a step reads one entry and follows no pointer. With many bindings, a search
//! spends most of its time waiting for those entries, so a short word lies in its entry.

use std::hash::{BuildHasher, Hash, Hasher};

use crate::collections::GradualMap;

/// A word of at most 15 bytes, in a form that is hashed and compared as one number.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ShortWord([u8; 16]);

impl ShortWord {
    /// The first half has the first bytes, and the second half the last bytes and the length. They may overlap, so no
    /// byte has to be copied on its own.
    #[inline(always)]
    fn new(word: &[u8]) -> Option<Self> {
        let (first, last) = match (word.first_chunk().zip(word.last_chunk()), word.first_chunk().zip(word.last_chunk()))
        {
            _ if word.len() > 15 => return None,
            (Some((first, last)), _) => (u64::from_le_bytes(*first), u64::from_le_bytes(*last) >> 8),
            (_, Some((first, last))) => (u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into()),
            _ => (word.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)), 0),
        };
        Some(Self((u128::from(first) | u128::from(last << 8 | word.len() as u64) << 64).to_ne_bytes()))
    }
}

impl Hash for ShortWord {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from_ne_bytes(self.0));
    }
}

/// Finds an edge `E` by the node `N` at which it starts, and its word.
pub struct LiteralEdges<N, E> {
    short: GradualMap<(N, ShortWord), E>,
    long: GradualMap<(N, Box<[u8]>), E>,
}

impl<N, E> Default for LiteralEdges<N, E> {
    fn default() -> Self {
        Self { short: GradualMap::default(), long: GradualMap::default() }
    }
}

impl<N: Copy + Eq + Hash, E> LiteralEdges<N, E> {
    #[inline(always)]
    pub fn get(&self, parent: N, word: &[u8]) -> Option<&E> {
        match ShortWord::new(word) {
            Some(word) => self.short.get(&(parent, word)),
            None => self.get_long(parent, word),
        }
    }

    #[inline(never)]
    fn get_long(&self, parent: N, word: &[u8]) -> Option<&E> {
        // A boxed slice hashes like a borrowed one.
        let hash = self.long.hasher().hash_one((parent, word));
        self.long.raw_entry().from_hash(hash, |edge| edge.0 == parent && *edge.1 == *word).map(|(_, edge)| edge)
    }

    pub fn insert(&mut self, parent: N, word: &[u8], edge: E) {
        match ShortWord::new(word) {
            Some(word) => self.short.insert((parent, word), edge),
            None => self.long.insert((parent, word.into()), edge),
        };
    }

    pub fn remove(&mut self, parent: N, word: &[u8]) {
        match ShortWord::new(word) {
            Some(word) => self.short.remove(&(parent, word)),
            None => self.long.remove(&(parent, word.into())),
        };
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.short.len() + self.long.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_that_differ_in_their_length_or_in_any_byte_have_their_own_edges() {
        let with_one = |length, at| Vec::from_iter((0..length).map(|index| u8::from(index == at)));
        let words = Vec::from_iter((0..20).flat_map(|length| (0..=length).map(move |at| with_one(length, at))));
        let mut edges = LiteralEdges::default();
        for (child, word) in words.iter().enumerate() {
            edges.insert(0, word, child);
        }
        assert!(words.iter().enumerate().all(|(child, word)| edges.get(0, word) == Some(&child)));
        assert!(words.iter().all(|word| edges.get(1, word).is_none()));
    }
}
