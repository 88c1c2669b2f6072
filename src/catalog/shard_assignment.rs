//! Chooses the shard of each new queue. An exclusive queue lives on its connection's shard, and any other queue on the
//! shard with the fewest.

use std::collections::BTreeSet;

use super::{PlacedQueue, QueueDefinition};
use crate::id::{ConnectionId, QueueHandle, QueueId, ShardId};

/// Gives out queue ids, and counts the queues of each shard and of each connection.
pub struct ShardAssignment {
    next_id: u64,
    /// How many queues that are not exclusive each shard has.
    shared_per_shard: Vec<usize>,
    /// The exclusive queues, each after the serial number and the shard of its connection. `None` if they are not kept.
    exclusive: Option<BTreeSet<(u64, ShardId, QueueHandle)>>,
    /// If this is set, `exclusive` has only the queues of that shard's connections.
    served_shard: Option<ShardId>,
}

impl ShardAssignment {
    pub fn new(shards: usize, next_id: u64) -> Self {
        Self { next_id, shared_per_shard: vec![0; shards], exclusive: Some(BTreeSet::new()), served_shard: None }
    }

    /// [`ShardAssignment::owned_by`] finds nothing from now on.
    pub fn forget_owners(&mut self) {
        self.exclusive = None;
    }

    /// [`ShardAssignment::owned_by`] finds nothing for the connections of other shards that declare queues from now on.
    pub fn serve_only(&mut self, shard: Option<ShardId>) {
        self.served_shard = shard;
    }

    pub fn served_shard(&self) -> Option<ShardId> {
        self.served_shard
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
        match (queue.definition.owner, &mut self.exclusive) {
            (None, _) => self.shared_per_shard[queue.handle.shard.index()] += 1,
            (Some(owner), Some(exclusive)) if self.served_shard.is_none_or(|shard| shard == owner.shard) => {
                exclusive.insert((owner.serial, owner.shard, queue.handle));
            }
            (Some(_), _) => {}
        }
    }

    pub fn remove(&mut self, queue: &PlacedQueue) {
        match (queue.definition.owner, &mut self.exclusive) {
            (None, _) => self.shared_per_shard[queue.handle.shard.index()] -= 1,
            (Some(owner), Some(exclusive)) => _ = exclusive.remove(&(owner.serial, owner.shard, queue.handle)),
            (Some(_), None) => {}
        }
    }

    pub fn owned_by(&self, ConnectionId { serial, shard, .. }: ConnectionId) -> impl Iterator<Item = QueueHandle> {
        let first = (serial, shard, QueueHandle { shard: ShardId(0), id: QueueId(0) });
        let from_first = self.exclusive.iter().flat_map(move |exclusive| exclusive.range(first..));
        from_first.take_while(move |it| (it.0, it.1) == (serial, shard)).map(|(.., queue)| *queue)
    }
}
