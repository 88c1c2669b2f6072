//! The letters that a shard has yet to send: one packet for each node in a turn, whatever they are about.
//!
//! In a packet each letter follows its queue's id and its length, both little-endian.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::{Buf, BufMut, Bytes};

use super::format;
use super::letter::Letter;
use super::member::Mail;
use crate::catalog::Roster;
use crate::id::{NodeId, QueueId, ShardId};

pub struct Post {
    pub me: NodeId,
    /// This node among them.
    reachable: BTreeSet<NodeId>,
    packets: BTreeMap<NodeId, Vec<u8>>,
    /// From this shard to itself.
    own: VecDeque<(QueueId, Letter)>,
}

impl Post {
    pub fn new(me: NodeId) -> Self {
        Self { me, reachable: [me].into(), packets: BTreeMap::new(), own: VecDeque::new() }
    }

    pub fn reaches(&self, node: NodeId) -> bool {
        self.reachable.contains(&node)
    }

    pub fn reachable(&self) -> Vec<NodeId> {
        self.reachable.iter().copied().collect()
    }

    pub fn set_reachable(&mut self, node: NodeId, is_reachable: bool) {
        _ = if is_reachable { self.reachable.insert(node) } else { self.reachable.remove(&node) };
    }

    /// A letter to a node that is out of reach is dropped.
    pub fn send(&mut self, to: NodeId, queue: QueueId, letter: Letter) {
        if to == self.me {
            self.own.push_back((queue, letter));
        } else if self.reaches(to) {
            let packet = self.packets.entry(to).or_default();
            packet.put_u64_le(queue.0);
            packet.put_u64_le(0);
            let start = packet.len();
            format::encode_into(&letter, packet);
            let length = (packet.len() - start) as u64;
            packet[start - 8..start].copy_from_slice(&length.to_le_bytes());
        }
    }

    pub fn has_own(&self) -> bool {
        !self.own.is_empty()
    }

    pub fn next_own(&mut self) -> Option<(QueueId, Letter)> {
        self.own.pop_front()
    }

    pub fn next_packet(&mut self) -> Option<(NodeId, Vec<u8>)> {
        self.packets.pop_first()
    }
}

/// Splits a packet among the shards of the node that has received it.
pub fn sort(from: NodeId, mut packet: Bytes, shards: usize) -> impl Iterator<Item = (ShardId, Mail)> {
    let mut sorted = BTreeMap::<_, Vec<_>>::new();
    while let (Ok(queue), Ok(length)) = (packet.try_get_u64_le().map(QueueId), packet.try_get_u64_le()) {
        let letter = packet.split_to(packet.len().min(length as usize));
        sorted.entry(Roster::usual_shard(queue, shards)).or_default().push((queue, letter));
    }
    sorted.into_iter().map(move |(shard, letters)| (shard, Mail::Letters(from, letters)))
}
