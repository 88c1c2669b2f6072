//! What a shard hands to a link, and how a packet is split among the shards at the other end.
//!
//! In a packet each peer message follows its queue's id and its length, both little-endian.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::link_event::LinkEvent;
use super::message::PeerMessage;
use crate::catalog::Membership;
use crate::cluster::encoding::encode_into;
use crate::id::{NodeId, QueueId, ShardId};

/// The two kinds of traffic between nodes, each on a connection of its own. Peer messages keep their order within a
/// class, and may overtake those of the other class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TrafficClass {
    /// What must arrive soon however busy the link is: leases, votes, heartbeats, acknowledgements and the catalog's
    /// log.
    Control,
    /// All that carries messages or snapshots, and all that must stay in order with those.
    Bulk,
}

impl TrafficClass {
    pub const ALL: [Self; 2] = [Self::Control, Self::Bulk];
}

/// What a link must know of a bulk packet, to tell its shard when the packet has left the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BulkTag {
    pub shard: ShardId,
    /// Counts the bulk packets from this shard to one node.
    pub number: u64,
    /// The shard's window is filling, so the other node should acknowledge the packet at once.
    pub awaits_acknowledgement: bool,
}

/// Encoded peer messages from one shard to one node.
#[derive(Debug)]
pub struct PeerPacket {
    pub to: NodeId,
    /// `None` for a control packet.
    pub bulk: Option<BulkTag>,
    pub messages: Vec<u8>,
}

impl PeerPacket {
    pub fn class(&self) -> TrafficClass {
        if self.bulk.is_some() { TrafficClass::Bulk } else { TrafficClass::Control }
    }
}

/// Adds a peer message about `queue` to the bytes of a packet.
pub fn append_message(queue: QueueId, message: &PeerMessage, packet: &mut Vec<u8>) {
    packet.put_u64_le(queue.0);
    packet.put_u64_le(0);
    let start = packet.len();
    encode_into(message, packet);
    let length = (packet.len() - start) as u64;
    packet[start - 8..start].copy_from_slice(&length.to_le_bytes());
}

/// Splits a packet among the shards of the node that has received it.
pub fn split_by_shard(from: NodeId, mut packet: Bytes, shards: usize) -> impl Iterator<Item = (ShardId, LinkEvent)> {
    let mut sorted = BTreeMap::<_, Vec<_>>::new();
    while let (Ok(queue), Ok(length)) = (packet.try_get_u64_le().map(QueueId), packet.try_get_u64_le()) {
        let message = packet.split_to(packet.len().min(length as usize));
        sorted.entry(Membership::usual_shard(queue, shards)).or_default().push((queue, message));
    }
    sorted.into_iter().map(move |(shard, messages)| (shard, LinkEvent::Messages(from, messages)))
}
