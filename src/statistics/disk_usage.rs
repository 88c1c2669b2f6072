//! Counts the reads or the writes that a shard makes on its log.

use std::ops;

/// A disk operation that is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskWork {
    Read { bytes: usize },
    Write { bytes: usize },
    Sync,
}

/// How many disk operations of one kind have completed, how much they have moved, and how long they have taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskUsage {
    pub operations: u64,
    pub bytes: u64,
    pub micros: u64,
}

impl DiskUsage {
    pub fn record(&mut self, bytes: usize, micros: u64) {
        *self = *self + Self { operations: 1, bytes: bytes as u64, micros };
    }
}

impl ops::Add for DiskUsage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            operations: self.operations + other.operations,
            bytes: self.bytes + other.bytes,
            micros: self.micros + other.micros,
        }
    }
}
