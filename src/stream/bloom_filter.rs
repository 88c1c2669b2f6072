//! The Bloom filter that says which filter values a chunk may have. Its bits are a part of the stored format.
//!
//! A value sets two bits, which are taken from the two halves of its XXH3 hash. The first bit of the filter says that some
//! message has no value. A chunk in which no message has a value has an empty filter.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

/// The byte and the mask of each bit that a hash sets in a filter of this size.
fn bits_of(hash: u64, filter_bytes: usize) -> [(usize, u8); 2] {
    [hash as u32, (hash >> 32) as u32].map(|half| {
        let bit = 1 + half as usize % (8 * filter_bytes - 1);
        (bit / 8, 1 << (bit % 8))
    })
}

/// The filter of a chunk that is being filled.
#[derive(Debug, Default)]
pub struct BloomFilter {
    bits: Vec<u8>,
    has_unfiltered: bool,
}

impl BloomFilter {
    #[inline(always)]
    pub fn add(&mut self, value: Option<&[u8]>, filter_bytes: usize) {
        let Some(value) = value else { return self.has_unfiltered = true };
        self.bits.resize(filter_bytes, 0);
        for (byte, mask) in bits_of(xxh3_64(value), filter_bytes) {
            self.bits[byte] |= mask;
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        if let Some(first) = self.bits.first_mut() {
            *first |= u8::from(self.has_unfiltered);
        }
        self.bits
    }
}

/// The filter values that a consumer wants.
#[derive(Debug)]
pub struct WantedValues {
    hashes: Box<[u64]>,
    match_unfiltered: bool,
}

impl WantedValues {
    pub fn new(values: &[Bytes], match_unfiltered: bool) -> Self {
        Self { hashes: values.iter().map(|value| xxh3_64(value)).collect(), match_unfiltered }
    }

    pub fn len(&self) -> usize {
        self.hashes.len()
    }

    /// Whether a chunk with this filter may have a wanted message. Without any value, all are wanted.
    pub fn may_be_in(&self, filter: &[u8]) -> bool {
        let has = |hash: &u64| bits_of(*hash, filter.len()).iter().all(|(byte, mask)| filter[*byte] & mask != 0);
        match filter.first() {
            _ if self.hashes.is_empty() => true,
            None => self.match_unfiltered,
            Some(first) => self.match_unfiltered && first & 1 == 1 || self.hashes.iter().any(has),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter_of(values: &[Option<&str>]) -> Vec<u8> {
        let mut filter = BloomFilter::default();
        values.iter().for_each(|value| filter.add(value.map(str::as_bytes), 16));
        filter.finish()
    }

    #[test]
    fn a_chunk_is_wanted_for_its_values_and_for_its_messages_without_one() {
        let chunks = [filter_of(&[Some("red"), Some("blue")]), filter_of(&[None, Some("green")]), filter_of(&[None])];
        let wanted = |values: &[&'static str], match_unfiltered| {
            let wanted = WantedValues::new(&Vec::from_iter(values.iter().map(|it| Bytes::from(*it))), match_unfiltered);
            chunks.each_ref().map(|filter| wanted.may_be_in(filter))
        };
        assert_eq!(wanted(&["red"], false), [true, false, false]);
        assert_eq!(wanted(&["black", "green"], false), [false, true, false]);
        assert_eq!(wanted(&["black"], true), [false, true, true]);
        assert_eq!(wanted(&[], false), [true; 3]);
    }
}
