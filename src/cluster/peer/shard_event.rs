//! What a shard tells the links' threads.

use super::packet::PeerPacket;
use crate::catalog::Members;
use crate::id::ShardId;
use crate::store::DiskActivity;

/// An event from one shard to the links.
#[derive(Debug)]
pub enum ShardEvent {
    Packet(PeerPacket),
    /// The answer to `LinkEvent::Probe`.
    Running(ShardId, DiskActivity),
    /// The cluster has these members now, and the node needs a link to each of the others.
    Members(Members),
    /// This shard has caught up. The node may serve clients once every shard has said so.
    Ready,
    /// The node cannot follow the catalog any more, and must stop.
    Failed(String),
}
