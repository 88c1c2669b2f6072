//! What replicas and proxies use of the shard that they run on: its catalog, its queues, its store and its outboxes.

use super::peer::PeerOutbox;
use crate::catalog::{Catalog, Membership, PlacedQueue};
use crate::command::{Outbox, PublishSource, ToQueue};
use crate::id::{Millis, QueueId};
use crate::message::Message;
use crate::queue::{FetchedRecords, RecoveredQueue, ShardStorage};
use crate::store::Store;

/// The queues that run on this shard: its classic ones, and the replicated ones that it leads.
pub trait LocalQueues {
    fn storage(&mut self) -> &mut ShardStorage;
    /// Starts a queue on the lanes of `owner`, unless the queue runs already.
    fn open(&mut self, placed: PlacedQueue, owner: QueueId, recovered: RecoveredQueue, catalog: &Catalog);
    /// Stops running a queue on this shard, without deleting it from the catalog.
    fn stop_running(&mut self, queue: QueueId, outbox: &mut Outbox);
    /// Returns whether none of `queues` has refused the message.
    fn publish_to(&mut self, queues: &[QueueId], message: Message, source: PublishSource, outbox: &mut Outbox) -> bool;
    /// Has the streams write all that has been published to them.
    fn flush_streams(&mut self, outbox: &mut Outbox);
    /// A majority has more of what this stream has written.
    fn follow_commits(&mut self, stream: QueueId, outbox: &mut Outbox);
    fn tell(&mut self, queue: QueueId, command: ToQueue, outbox: &mut Outbox);
    fn load_into(&mut self, queue: QueueId, fetched: &FetchedRecords, outbox: &mut Outbox);
}

/// The parts of a shard that the broker lends to the cluster for one call.
pub struct ShardAccess<'a> {
    pub catalog: &'a Catalog,
    pub outbox: &'a mut Outbox,
    pub queues: &'a mut dyn LocalQueues,
}

/// A [`ShardAccess`] together with the membership, the time and the outbox for other nodes.
pub struct ClusterContext<'a> {
    pub catalog: &'a Catalog,
    pub membership: &'a Membership,
    pub outbox: &'a mut Outbox,
    pub queues: &'a mut dyn LocalQueues,
    pub peer_outbox: &'a mut PeerOutbox,
    pub now: Millis,
}

impl<'a> ClusterContext<'a> {
    pub fn new(shard: &'a mut ShardAccess<'_>, peer_outbox: &'a mut PeerOutbox) -> Self {
        let catalog = shard.catalog;
        let now = shard.queues.storage().now;
        peer_outbox.set_time(now);
        let membership = catalog.membership().expect("a member's catalog has a membership");
        Self { catalog, membership, outbox: shard.outbox, queues: shard.queues, peer_outbox, now }
    }

    pub fn store(&mut self) -> &mut Store {
        &mut self.queues.storage().store
    }

    pub fn store_and_peer_outbox(&mut self) -> (&mut Store, &mut PeerOutbox) {
        (&mut self.queues.storage().store, self.peer_outbox)
    }

    pub fn tell(&mut self, queue: QueueId, command: ToQueue) {
        self.queues.tell(queue, command, self.outbox);
    }
}
