//! The letters that a shard has yet to send, whatever they are about.
//!
//! The control letters of a turn leave as one packet for each node. Bulk letters go through the node's [`SendWindow`].

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::letter::{Letter, ToHost, ToProxy};
use super::packet::{self, BulkTag, Packet};
use super::send_window::SendWindow;
use crate::id::{Millis, NEVER, NodeId, QueueId, ShardId};

/// The bulk traffic that a node may have in flight to another. Its shards divide this, but each gets a minimum
/// unless that is more than half of its memory.
const WINDOW_BYTES: usize = 4 << 20;
const LEAST_WINDOW_BYTES: usize = 512 << 10;

pub struct Post {
    pub me: NodeId,
    shard: ShardId,
    now: Millis,
    /// This node among them.
    reachable: BTreeSet<NodeId>,
    control: BTreeMap<NodeId, Vec<u8>>,
    bulk: BTreeMap<NodeId, SendWindow>,
    window_bytes: usize,
    /// From this shard to itself.
    own: VecDeque<(QueueId, Letter)>,
}

impl Post {
    pub fn new(me: NodeId, shard: ShardId, shards: usize, memory_bytes: usize) -> Self {
        let (now, control, bulk, own) = Default::default();
        let window_bytes = LEAST_WINDOW_BYTES.max(WINDOW_BYTES / shards).min(memory_bytes / 2);
        Self { me, shard, now, reachable: [me].into(), control, bulk, window_bytes, own }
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

    /// Letters to `node` may have been lost. Those that wait are dropped too, since their senders now begin anew.
    pub fn set_reachable(&mut self, node: NodeId, is_reachable: bool) {
        _ = if is_reachable { self.reachable.insert(node) } else { self.reachable.remove(&node) };
        if let Some(window) = self.bulk.get_mut(&node) {
            window.drop_waiting();
        }
    }

    /// A letter to a node that is out of reach is dropped.
    pub fn send(&mut self, to: NodeId, queue: QueueId, letter: Letter) {
        if to == self.me {
            self.own.push_back((queue, letter));
        } else if is_bulk(&letter) {
            self.send_bulk(to, queue, &[letter]);
        } else if self.reaches(to) {
            packet::append(queue, &letter, self.control.entry(to).or_default());
        }
    }

    /// Sends letters to another node in one bulk packet, so that all of them arrive or none. Returns the time.
    pub fn send_bulk(&mut self, to: NodeId, queue: QueueId, letters: &[Letter]) -> Millis {
        if self.reaches(to) {
            let window = self.bulk.entry(to).or_insert_with(|| SendWindow::new(self.window_bytes));
            window.push(queue, self.now, |packet| letters.iter().for_each(|it| packet::append(queue, it, packet)));
        }
        self.now
    }

    /// The bulk packets up to `number` have left the link. Returns the queues whose waiting letters have moved on.
    pub fn acknowledge(&mut self, node: NodeId, number: u64) -> Vec<QueueId> {
        self.bulk.get_mut(&node).map(|window| window.acknowledge(number)).unwrap_or_default()
    }

    /// Whether a bulk letter of `queue` that was sent by the time `sent_at` still waits for room on the link.
    pub fn is_waiting(&self, to: NodeId, queue: QueueId, sent_at: Millis) -> bool {
        self.bulk.get(&to).is_some_and(|window| window.oldest_waiting(queue) <= sent_at)
    }

    /// Whether any bulk letter that was sent by the time `sent_at` has yet to arrive.
    pub fn is_under_way(&self, to: NodeId, sent_at: Millis) -> bool {
        self.bulk.get(&to).map_or(NEVER, SendWindow::oldest) <= sent_at
    }

    /// The memory that bulk letters take until they have arrived. The link drops those to a node that is out of reach.
    pub fn bulk_bytes(&self) -> usize {
        self.bulk.iter().filter(|(node, _)| self.reaches(**node)).map(|(_, window)| window.bytes()).sum()
    }

    pub fn has_own(&self) -> bool {
        !self.own.is_empty()
    }

    pub fn next_own(&mut self) -> Option<(QueueId, Letter)> {
        self.own.pop_front()
    }

    pub fn next_packet(&mut self) -> Option<Packet> {
        if let Some((to, letters)) = self.control.pop_first() {
            return Some(Packet { to, bulk: None, letters });
        }
        self.bulk.iter_mut().find_map(|(to, window)| {
            let (number, letters) = window.next_packet()?;
            let tag = BulkTag { shard: self.shard, number, awaits_acknowledgement: window.is_filling() };
            Some(Packet { to: *to, bulk: Some(tag), letters })
        })
    }
}

/// The letters of a session must keep their order once it is attached, so all of those are bulk. A leader sends its
/// appends, snapshots and records with [`Post::send_bulk`].
fn is_bulk(letter: &Letter) -> bool {
    match letter {
        Letter::ToHost(_, word) => !matches!(word, ToHost::Attach { .. }),
        Letter::ToProxy(_, word) => !matches!(word, ToProxy::Attached),
        _ => false,
    }
}
