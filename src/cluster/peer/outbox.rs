//! The peer messages that a shard has yet to send, whichever queue they are about.
//!
//! The control messages of a turn leave as one packet for each node. Bulk messages go through the node's
//! [`SendWindow`].

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::message::{PeerMessage, ToHost, ToProxy};
use super::packet::{BulkTag, PeerPacket, append_message};
use super::send_window::SendWindow;
use crate::collections::GatherBuffer;
use crate::id::{Millis, NEVER, NodeId, QueueId, ShardId};

/// The bulk traffic that a node may have in flight to another. Its shards divide this, but each gets a minimum
/// unless that is more than half of its memory.
const WINDOW_BYTES: usize = 4 << 20;
const LEAST_WINDOW_BYTES: usize = 512 << 10;

/// Collects a shard's messages to other nodes into packets, and knows which nodes are reachable.
pub struct PeerOutbox {
    me: NodeId,
    shard: ShardId,
    now: Millis,
    /// The nodes to which a link is up, and this node itself.
    reachable: BTreeSet<NodeId>,
    control: BTreeMap<NodeId, GatherBuffer>,
    bulk: BTreeMap<NodeId, SendWindow>,
    window_bytes: usize,
    /// The messages from this shard to itself.
    own: VecDeque<(QueueId, PeerMessage)>,
}

impl PeerOutbox {
    pub fn new(me: NodeId, shard: ShardId, shards: usize, memory_bytes: usize) -> Self {
        Self {
            me,
            shard,
            now: 0,
            reachable: [me].into(),
            control: BTreeMap::new(),
            bulk: BTreeMap::new(),
            window_bytes: LEAST_WINDOW_BYTES.max(WINDOW_BYTES / shards).min(memory_bytes / 2),
            own: VecDeque::new(),
        }
    }

    pub fn me(&self) -> NodeId {
        self.me
    }

    pub fn set_time(&mut self, now: Millis) {
        self.now = now;
    }

    pub fn reaches(&self, node: NodeId) -> bool {
        self.reachable.contains(&node)
    }

    pub fn reachable(&self) -> Vec<NodeId> {
        self.reachable.iter().copied().collect()
    }

    /// Messages to `node` may have been lost. The messages that wait are dropped too, since their senders now begin
    /// anew.
    pub fn on_link_change(&mut self, node: NodeId, is_up: bool) {
        if is_up {
            self.reachable.insert(node);
        } else {
            self.reachable.remove(&node);
        }
        if let Some(window) = self.bulk.get_mut(&node) {
            window.drop_waiting();
        }
    }

    /// Sends a message about `queue`. A message to an unreachable node is dropped.
    pub fn send(&mut self, to: NodeId, queue: QueueId, message: PeerMessage) {
        if to == self.me {
            self.own.push_back((queue, message));
        } else if is_bulk(&message) {
            self.send_bulk(to, queue, &[message]);
        } else if self.reaches(to) {
            append_message(queue, &message, self.control.entry(to).or_default());
        }
    }

    /// Sends peer messages to another node in one bulk packet, so that all of them arrive or none. Returns the time.
    pub fn send_bulk(&mut self, to: NodeId, queue: QueueId, messages: &[PeerMessage]) -> Millis {
        if self.reaches(to) {
            let window = self.bulk.entry(to).or_insert_with(|| SendWindow::new(self.window_bytes));
            window.push(queue, self.now, |packet| {
                for message in messages {
                    append_message(queue, message, packet);
                }
            });
        }
        self.now
    }

    /// The bulk packets up to `number` have left the link. Returns the queues whose waiting peer messages have moved
    /// on.
    pub fn acknowledge(&mut self, node: NodeId, number: u64) -> Vec<QueueId> {
        self.bulk.get_mut(&node).map(|window| window.acknowledge(number)).unwrap_or_default()
    }

    /// Whether a bulk peer message of `queue` that was sent by the time `sent_at` still waits for room on the link.
    pub fn is_waiting(&self, to: NodeId, queue: QueueId, sent_at: Millis) -> bool {
        self.bulk.get(&to).is_some_and(|window| window.oldest_waiting(queue) <= sent_at)
    }

    /// Whether any bulk peer message that was sent by the time `sent_at` has yet to arrive.
    pub fn is_under_way(&self, to: NodeId, sent_at: Millis) -> bool {
        self.bulk.get(&to).map_or(NEVER, SendWindow::oldest) <= sent_at
    }

    /// The memory that bulk peer messages take until they have arrived. The link drops those to a node that is
    /// unreachable.
    pub fn bulk_bytes(&self) -> usize {
        self.bulk.iter().filter(|(node, _)| self.reaches(**node)).map(|(_, window)| window.bytes()).sum()
    }

    pub fn has_own(&self) -> bool {
        !self.own.is_empty()
    }

    pub fn next_own(&mut self) -> Option<(QueueId, PeerMessage)> {
        self.own.pop_front()
    }

    pub fn next_packet(&mut self) -> Option<PeerPacket> {
        if let Some((to, messages)) = self.control.pop_first() {
            return Some(PeerPacket { to, bulk: None, messages });
        }
        self.bulk.iter_mut().find_map(|(to, window)| {
            let (number, messages) = window.next_packet()?;
            let tag = BulkTag { shard: self.shard, number, awaits_acknowledgement: window.is_filling() };
            Some(PeerPacket { to: *to, bulk: Some(tag), messages })
        })
    }
}

/// The messages of a proxy's session must keep their order once it is attached, so all of them are bulk. A leader sends
/// its appends, snapshots and records with [`PeerOutbox::send_bulk`].
fn is_bulk(message: &PeerMessage) -> bool {
    match message {
        PeerMessage::ToHost(_, message) => !matches!(message, ToHost::Attach { .. }),
        PeerMessage::ToProxy(_, message) => !matches!(message, ToProxy::Attached),
        _ => false,
    }
}
