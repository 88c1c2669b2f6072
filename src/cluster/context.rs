//! What the cluster's parts need of the shard that they are on.

use super::post::Post;
use crate::catalog::{Catalog, Membership, PlacedQueue};
use crate::command::{Outbox, PublishSource, ToQueue};
use crate::id::{Millis, QueueId};
use crate::message::Message;
use crate::queue::{FetchedRecords, RecoveredQueue, ShardStorage};
use crate::store::Store;

/// The queues that run on this shard: its classic ones, and the replicated ones that it leads.
pub trait LocalQueues {
    fn storage(&mut self) -> &mut ShardStorage;
    /// Starts a queue on the streams of `owner`, unless it runs already.
    fn open(&mut self, placed: PlacedQueue, owner: QueueId, recovered: RecoveredQueue, catalog: &Catalog);
    /// Ends a queue without a word to the catalog.
    fn abdicate(&mut self, queue: QueueId, outbox: &mut Outbox);
    /// Returns whether none of `queues` has refused it.
    fn publish_to(&mut self, queues: &[QueueId], message: Message, source: PublishSource, outbox: &mut Outbox) -> bool;
    fn tell(&mut self, queue: QueueId, command: ToQueue, outbox: &mut Outbox);
    fn load_into(&mut self, queue: QueueId, fetched: &FetchedRecords, outbox: &mut Outbox);
}

pub struct ShardAccess<'a> {
    pub catalog: &'a Catalog,
    pub outbox: &'a mut Outbox,
    pub queues: &'a mut dyn LocalQueues,
}

pub struct ClusterContext<'a> {
    pub catalog: &'a Catalog,
    pub membership: &'a Membership,
    pub outbox: &'a mut Outbox,
    pub queues: &'a mut dyn LocalQueues,
    pub post: &'a mut Post,
    pub now: Millis,
}

impl<'a> ClusterContext<'a> {
    pub fn new(shard: &'a mut ShardAccess<'_>, post: &'a mut Post) -> Self {
        let (catalog, now) = (shard.catalog, shard.queues.storage().now);
        post.set_time(now);
        let membership = catalog.membership().expect("a member's catalog has a roster");
        Self { catalog, membership, outbox: shard.outbox, queues: shard.queues, post, now }
    }

    pub fn store(&mut self) -> &mut Store {
        &mut self.queues.storage().store
    }

    pub fn store_and_post(&mut self) -> (&mut Store, &mut Post) {
        (&mut self.queues.storage().store, self.post)
    }

    pub fn tell(&mut self, queue: QueueId, command: ToQueue) {
        self.queues.tell(queue, command, self.outbox);
    }
}
