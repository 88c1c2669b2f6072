//! Chooses the shard of each new queue. An exclusive queue lives on its connection's shard, and any other queue on the
//! shard with the fewest.

use foldhash::HashMap;

use super::{PlacedQueue, QueueDefinition};
use crate::id::{ConnectionId, QueueHandle, QueueId, ShardId};

/// Gives out queue ids, and counts the queues of each shard and of each connection.
pub struct ShardAssignment {
    next_id: u64,
    /// How many queues that are not exclusive each shard has.
    shared_per_shard: Vec<usize>,
    exclusive: HashMap<ConnectionId, foldhash::HashSet<QueueHandle>>,
}

impl ShardAssignment {
    pub fn new(shards: usize, next_id: u64) -> Self {
        Self { next_id, shared_per_shard: vec![0; shards], exclusive: HashMap::default() }
    }

    /// An assignment with no queues, and the same next id.
    pub fn emptied(&self) -> Self {
        Self::new(self.shared_per_shard.len(), self.next_id)
    }

    pub fn next_id(&self) -> u64 {
        self.next_id
    }

    pub fn shards(&self) -> usize {
        self.shared_per_shard.len()
    }

    /// The id and the shard that the next queue would get. Nothing is reserved until [`ShardAssignment::add`].
    pub fn choose(&self, queue: &QueueDefinition) -> QueueHandle {
        let emptiest =
            || ShardId::all(self.shared_per_shard.len()).min_by_key(|shard| self.shared_per_shard[shard.index()]);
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
        if let Some(owned) = self.exclusive.get_mut(&owner) {
            owned.remove(&queue.handle);
            if owned.is_empty() {
                self.exclusive.remove(&owner);
            }
        }
    }

    pub fn owned_by(&self, connection: ConnectionId) -> impl Iterator<Item = QueueHandle> {
        self.exclusive.get(&connection).into_iter().flatten().copied()
    }
}
