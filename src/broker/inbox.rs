//! The command batches that have arrived from other shards, and wait to be executed.

use std::collections::VecDeque;

use crate::command::Command;
use crate::id::ShardId;

/// All the commands that one shard has sent to another in one turn.
#[derive(Debug)]
pub struct CommandBatch {
    /// The sender's catalog version. A receiver that is behind holds the batch back, so that no command arrives for a
    /// queue that it does not know yet.
    pub catalog_version: u64,
    pub commands: Vec<Command>,
}

/// The waiting batches of each sending shard, in the order in which they were sent.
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

    /// Whether the next batch from a shard can be executed at this catalog version. The writer's batches are never held
    /// back, since they bring the changes themselves.
    pub fn is_due(&self, from: ShardId, catalog_version: u64) -> bool {
        let next = self.per_shard[from.index()].front();
        next.is_some_and(|batch| from == ShardId::WRITER || batch.catalog_version <= catalog_version)
    }

    pub fn pop_due(&mut self, from: ShardId, catalog_version: u64) -> Option<CommandBatch> {
        if self.is_due(from, catalog_version) { self.per_shard[from.index()].pop_front() } else { None }
    }
}
