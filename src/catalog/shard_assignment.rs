//! Which shard a queue lives on: an exclusive one with its connection, any other where there are the fewest.

use foldhash::HashMap;

use super::{PlacedQueue, QueueDefinition};
use crate::id::{ConnectionId, QueueHandle, QueueId, ShardId};

pub struct ShardAssignment {
    next_id: u64,
    shared_per_shard: Vec<usize>,
    exclusive: HashMap<ConnectionId, foldhash::HashSet<QueueHandle>>,
}

impl ShardAssignment {
    pub fn new(shards: usize, next_id: u64) -> Self {
        Self { next_id, shared_per_shard: vec![0; shards], exclusive: HashMap::default() }
    }

    /// With no queues, and the same ids to give out.
    pub fn emptied(&self) -> Self {
        Self::new(self.shared_per_shard.len(), self.next_id)
    }

    pub fn next_id(&self) -> u64 {
        self.next_id
    }

    pub fn shards(&self) -> usize {
        self.shared_per_shard.len()
    }

    /// Where the next queue would go.
    pub fn choose(&self, queue: &QueueDefinition) -> QueueHandle {
        let emptiest = || ShardId::all(self.shared_per_shard.len()).min_by_key(|it| self.shared_per_shard[it.index()]);
        let shard = queue.owner.map(|owner| owner.shard).or_else(emptiest).unwrap_or(ShardId::WRITER);
        QueueHandle { shard, id: QueueId(self.next_id) }
    }

    pub fn add(&mut self, queue: &PlacedQueue) {
        self.next_id = self.next_id.max(queue.handle.id.0 + 1);
        match queue.definition.owner {
            Some(owner) => _ = self.exclusive.entry(owner).or_default().insert(queue.handle),
            None => self.shared_per_shard[queue.handle.shard.index()] += 1,
        }
    }

    pub fn remove(&mut self, queue: &PlacedQueue) {
        let Some(owner) = queue.definition.owner else {
            self.shared_per_shard[queue.handle.shard.index()] -= 1;
            return;
        };
        if self.exclusive.get_mut(&owner).is_some_and(|owned| owned.remove(&queue.handle) && owned.is_empty()) {
            self.exclusive.remove(&owner);
        }
    }

    pub fn owned_by(&self, connection: ConnectionId) -> impl Iterator<Item = QueueHandle> {
        self.exclusive.get(&connection).into_iter().flatten().copied()
    }
}
