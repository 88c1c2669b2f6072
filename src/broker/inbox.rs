//! The batches that have come from other shards.

use std::collections::VecDeque;

use crate::command::Command;
use crate::id::ShardId;

/// All that one shard has had to say to another in a turn.
#[derive(Debug)]
pub struct CommandBatch {
    /// The sender's catalog version. A shard that is behind holds the batch, so that a command never meets a shard
    /// that has not heard of its queue.
    pub catalog_version: u64,
    pub commands: Vec<Command>,
}

#[derive(Debug)]
pub struct Inbox {
    per_shard: Vec<VecDeque<CommandBatch>>,
}

impl Inbox {
    pub fn new(shards: usize) -> Self {
        Self { per_shard: (0..shards).map(|_| VecDeque::new()).collect() }
    }

    pub fn push(&mut self, from: ShardId, batch: CommandBatch) {
        self.per_shard[from.index()].push_back(batch);
    }

    pub fn is_empty(&self, from: ShardId) -> bool {
        self.per_shard[from.index()].is_empty()
    }

    /// The writer's batches are never held, since they bring the changes themselves.
    pub fn is_due(&self, from: ShardId, catalog_version: u64) -> bool {
        let next = self.per_shard[from.index()].front();
        next.is_some_and(|batch| from == ShardId::WRITER || batch.catalog_version <= catalog_version)
    }

    pub fn pop_due(&mut self, from: ShardId, catalog_version: u64) -> Option<CommandBatch> {
        self.is_due(from, catalog_version).then(|| self.per_shard[from.index()].pop_front())?
    }
}
