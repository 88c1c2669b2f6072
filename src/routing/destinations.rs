//! The destinations that share a key, a pattern or a set of headers.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

/// A multiset of destinations. Most keys have one destination, which then costs no allocation and no extra cache line.
pub enum Destinations<D> {
    None,
    One(D),
    /// How often each destination was added, which is at least twice in all. The map is dense, so a visit reads a plain
    /// array.
    Many(Box<IndexMap<D, usize, RandomState>>),
}

impl<D: Copy + Eq + Hash> Destinations<D> {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    pub fn add(&mut self, destination: D) {
        match self {
            Self::None => *self = Self::One(destination),
            Self::One(first) => {
                *self = Self::Many(Box::new(IndexMap::from_iter([(*first, 1)])));
                self.add(destination);
            }
            Self::Many(counts) => *counts.entry(destination).or_default() += 1,
        }
    }

    pub fn remove(&mut self, destination: D) {
        match self {
            Self::One(only) if *only == destination => *self = Self::None,
            Self::None | Self::One(_) => {}
            Self::Many(counts) => {
                match counts.get_mut(&destination) {
                    Some(count) if *count > 1 => *count -= 1,
                    _ => _ = counts.swap_remove(&destination),
                }
                if let (1, Some((&last, 1))) = (counts.len(), counts.first()) {
                    *self = Self::One(last);
                }
            }
        }
    }

    /// Visits each destination once.
    #[inline]
    pub fn visit(&self, visit: &mut impl FnMut(D)) {
        match self {
            Self::None => {}
            Self::One(only) => visit(*only),
            Self::Many(counts) => counts.keys().copied().for_each(visit),
        }
    }
}
