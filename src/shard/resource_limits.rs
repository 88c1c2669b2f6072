//! A node's limits on memory and free disk space, which an operator can change while it runs.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::limits;

/// What a busy shard needs for receiving, for writing its log and for the index of its open segment.
const SHARD_BUFFER_BYTES: usize = 48 << 20;

#[derive(Debug)]
pub struct ResourceLimits {
    memory_bytes: AtomicU64,
    disk_free_bytes: AtomicU64,
}

impl ResourceLimits {
    pub(super) fn new(memory_bytes: u64, disk_free_bytes: u64) -> Self {
        Self { memory_bytes: memory_bytes.into(), disk_free_bytes: disk_free_bytes.into() }
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes.load(Ordering::Relaxed)
    }

    pub(super) fn set_memory_bytes(&self, bytes: u64) {
        self.memory_bytes.store(bytes, Ordering::Relaxed);
    }

    pub fn disk_free_bytes(&self) -> u64 {
        self.disk_free_bytes.load(Ordering::Relaxed)
    }

    /// The disk monitor follows this at its next check.
    pub fn set_disk_free_bytes(&self, bytes: u64) {
        self.disk_free_bytes.store(bytes, Ordering::Relaxed);
    }

    /// The memory that the messages in one shard's queues may take. The rest of the limit is for buffers, for the cache,
    /// for the margin before publishers are blocked, and for what the allocator cannot give back at once.
    pub(super) fn message_budget(&self, shards: usize) -> usize {
        let share = (self.memory_bytes() / shards as u64) as usize;
        (share.saturating_sub(SHARD_BUFFER_BYTES) / 2).max(share / 16)
    }

    /// Operators of RabbitMQ set a memory limit of about zero in order to block all publishers.
    pub(super) fn block_all_publishers(&self) -> bool {
        self.memory_bytes() < limits::LEAST_MEMORY_BYTES
    }
}
