//! The changes that the catalog accepts, and what it reports back about them.

use std::sync::Arc;

use super::mqtt::{MqttChange, RetainedMessage};
use super::{
    Binding, CatalogSnapshot, ClusterChange, Definition, ExchangeDefinition, PlacedQueue, ProposingNode,
    QueueDefinition,
};
use crate::id::{ConnectionId, Name, QueueHandle, QueueId};
use crate::refusal::Refusal;

/// A request to change the catalog. Every copy of the catalog applies the same changes in the same order.
#[derive(Clone, Debug)]
pub enum Change {
    DeclareExchange(Arc<ExchangeDefinition>),
    DeleteExchange {
        vhost: Name,
        name: Name,
        if_unused: bool,
    },
    DeclareQueue(Arc<QueueDefinition>),
    /// Removes a queue's entry. The queue's own shard proposes this, once it has deleted the queue.
    ForgetQueue(PlacedQueue),
    /// Like `ForgetQueue`, for a queue that still has dead letters to forward. The catalog keeps the queue
    /// under a name that marks it as deleted. See [`PlacedQueue::hidden`].
    HideQueue(PlacedQueue),
    /// `by` is the requesting connection. An exclusive queue can be bound or unbound only by the connection that owns
    /// it.
    Bind {
        binding: Arc<Binding>,
        by: Option<ConnectionId>,
    },
    Unbind {
        binding: Arc<Binding>,
        by: Option<ConnectionId>,
    },
    /// Adds a vhost, user, permission, policy or parameter, or replaces the entry with the same name.
    Put(Definition),
    /// Removes the entry with the same name, and everything that depends on it.
    Remove(Definition),
    /// Several changes that share one sync to disk. A change that is refused does not stop the others.
    Batch(Vec<Change>),
    /// A change with the node that proposed it. Every change reaches a cluster's catalog in this form.
    From(ProposingNode, Box<Change>),
    /// A change to the cluster's members, or to where a queue's replicas are.
    Cluster(ClusterChange),
    Mqtt(Arc<MqttChange>),
    /// Replaces the whole catalog with a snapshot, on a node that has missed too many changes.
    Restore(Arc<CatalogSnapshot>),
}

/// The result of a change that was not refused, for its proposer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChangeOutcome {
    Done,
    QueueCreated(QueueHandle),
    /// The declared queue exists already. The refusal is set if the declaration is not equivalent to the existing
    /// queue. It does not apply if that queue turns out to be in the middle of being deleted.
    QueueExists(QueueHandle, Option<Refusal>),
    /// Some changes of a batch were refused. This is the first refusal.
    PartlyRefused(Refusal),
}

/// One thing that a change did to the catalog. A change can have many effects: deleting a queue removes its bindings,
/// and that can remove an auto-delete exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Added(Definition),
    Removed(Definition),
    /// This queue has been deleted, and is kept as [`PlacedQueue::hidden`].
    Hidden(PlacedQueue),
    /// The nodes that host this queue have changed. `None` means that the cluster's members have changed.
    PlacementChanged(Option<QueueId>),
    /// The node that has proposed the change must publish this will of an MQTT session.
    WillIsDue(Arc<RetainedMessage>),
}
