//! What the links' threads tell a shard.

use bytes::Bytes;

use crate::id::{NodeId, QueueId};

/// An event from the links to one shard. A shard gets the events of one link in the order in which they happened.
#[derive(Debug)]
pub enum LinkEvent {
    /// Encoded peer messages from a node, each with the queue that it is about.
    Messages(NodeId, Vec<(QueueId, Bytes)>),
    /// For every shard: peer messages to or from the node may have been lost. Says whether the link is up now.
    StatusChanged(NodeId, bool),
    /// This shard's bulk packets to the node, up to this number, have left the link.
    Acknowledged(NodeId, u64),
    /// The stall detector asks whether the shard runs, and expects `ShardEvent::Running`.
    Probe,
}
