//! The figures of a node, and of one of its shards, that are sampled for rates and charts.

use super::history::Sampled;
use crate::statistics::{DiskUsage, Histogram};

/// A node's use of memory, descriptors and disk.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NodeSample {
    pub resident_bytes: u64,
    pub descriptors: u64,
    pub sockets: u64,
    pub free_disk_bytes: u64,
    pub reads: DiskUsage,
    pub writes: DiskUsage,
    /// Syncs move no bytes of their own.
    pub syncs: DiskUsage,
    pub messages_read: u64,
    pub messages_written: u64,
}

impl Sampled for NodeSample {
    const GAUGES: usize = 4;

    fn numbers(&mut self) -> impl Iterator<Item = &mut u64> {
        let gauges = [&mut self.resident_bytes, &mut self.descriptors, &mut self.sockets, &mut self.free_disk_bytes];
        let disk = [&mut self.reads, &mut self.writes, &mut self.syncs].into_iter();
        let counters = disk.flat_map(|it| [&mut it.operations, &mut it.bytes, &mut it.micros]);
        gauges.into_iter().chain(counters).chain([&mut self.messages_read, &mut self.messages_written])
    }
}

/// What a shard's load and latencies are computed from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ShardSample {
    pub cpu_micros: u64,
    pub wait_millis: Histogram,
    pub sync_micros: Histogram,
}

impl Sampled for ShardSample {
    fn numbers(&mut self) -> impl Iterator<Item = &mut u64> {
        std::iter::once(&mut self.cpu_micros).chain(self.wait_millis.numbers()).chain(self.sync_micros.numbers())
    }
}
