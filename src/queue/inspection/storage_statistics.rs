//! What is measured over all queues of a shard, and over its log.

use std::ops;

use super::death_counts::DeathCounts;
use crate::statistics::{DiskUsage, DiskWork, Histogram};

/// The counters and histograms of one shard's queues and log, since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StorageStatistics {
    /// From a message's arrival to its first delivery.
    pub wait_millis: Histogram,
    pub sync_micros: Histogram,
    pub deaths: DeathCounts,
    pub reads: DiskUsage,
    pub writes: DiskUsage,
    /// The messages that queues have read back from the log.
    pub messages_read: u64,
    /// The messages that queues have written to the log. A message counts once for each of its queues.
    pub messages_written: u64,
}

impl StorageStatistics {
    pub fn record_disk_work(&mut self, work: DiskWork, micros: u64) {
        match work {
            DiskWork::Read { bytes } => self.reads.record(bytes, micros),
            DiskWork::Write { bytes } => self.writes.record(bytes, micros),
            DiskWork::Sync => self.sync_micros.record(micros),
        }
    }

    pub fn syncs(&self) -> DiskUsage {
        DiskUsage { operations: self.sync_micros.count(), bytes: 0, micros: self.sync_micros.sum }
    }
}

impl ops::Add for StorageStatistics {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            wait_millis: self.wait_millis + other.wait_millis,
            sync_micros: self.sync_micros + other.sync_micros,
            deaths: self.deaths + other.deaths,
            reads: self.reads + other.reads,
            writes: self.writes + other.writes,
            messages_read: self.messages_read + other.messages_read,
            messages_written: self.messages_written + other.messages_written,
        }
    }
}
