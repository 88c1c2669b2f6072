//! How a leader's appends adapt to a slow link.
//!
//! The `raft` crate sends up to 64 appends ahead, and sends the last again whenever a heartbeat is answered. Heartbeats
//! overtake appends, so on a slow link the repeats would never end. Here at most one append waits for room on the link,
//! and the answer to a heartbeat counts only if no append can still be on its way.

use bytes::Bytes;
use raft::prelude::{Message, MessageType};
use raft::{Progress, ProgressState};

use super::{RaftGroup, to_peer_message};
use crate::cluster::peer::{CATALOG, PeerMessage, PeerOutbox};
use crate::cluster::raft::entry::encode_append;
use crate::id::{Millis, NodeId, ReplicaId};

/// If peer messages take this long on a link, the link is taken to be what holds up the commits.
const SLOW_LINK_MILLIS: u64 = 1000;

/// What a leader has sent to one follower.
#[derive(Clone, Copy, Default)]
pub struct FollowerFlow {
    /// Counts the appends, snapshots and steps of catching up.
    sent: u64,
    /// When the last of them was sent as bulk traffic.
    sent_at: Millis,
    /// Whether appends are held back until the last one has room on the link.
    is_held: bool,
}

impl RaftGroup {
    fn flow(&self, follower: u64) -> FollowerFlow {
        self.flows.get(&follower).copied().unwrap_or_default()
    }

    /// Sends peer messages in one bulk packet, so that all of them arrive or none.
    pub fn send_bulk(&mut self, to: ReplicaId, messages: &[PeerMessage], peer_outbox: &mut PeerOutbox) {
        let flow = self.flows.entry(to.0).or_default();
        flow.sent += 1;
        flow.sent_at = peer_outbox.send_bulk(to.node(), self.queue, messages);
    }

    /// Whether something that was sent to `follower` is held back or has yet to arrive.
    pub(super) fn is_under_way(&self, follower: u64, peer_outbox: &PeerOutbox) -> bool {
        let flow = self.flow(follower);
        flow.is_held || peer_outbox.is_under_way(ReplicaId(follower).node(), flow.sent_at)
    }

    pub(super) fn send_append(&mut self, append: Message, peer_outbox: &mut PeerOutbox) {
        let to = ReplicaId(append.to);
        let flow = self.flows.entry(append.to).or_default();
        let progress = self.node.raft.mut_prs().get_mut(append.to).filter(|progress| is_replicating(progress));
        if self.queue == CATALOG {
            flow.sent += 1;
            peer_outbox.send(to.node(), CATALOG, to_peer_message(&append));
        } else if let Some(progress) = progress.filter(|_| peer_outbox.is_waiting(to.node(), self.queue, flow.sent_at))
        {
            // The append is taken back. The `raft` crate makes no further one while it believes that 64 are in flight.
            progress.next_idx = progress.next_idx.min(append.index.max(progress.matched) + 1);
            while !progress.ins.full() {
                progress.ins.add(u64::MAX);
            }
            flow.is_held = true;
        } else {
            self.send_bulk(to, &[PeerMessage::RaftAppend(encode_append(append))], peer_outbox);
        }
    }

    /// Sends the appends that were held back, to each follower whose link has room again.
    pub(super) fn resume_appends(&mut self, peer_outbox: &PeerOutbox) {
        let is_leader = self.is_leader();
        for (id, flow) in self.flows.iter_mut().filter(|(_, flow)| flow.is_held) {
            flow.is_held = peer_outbox.is_waiting(ReplicaId(*id).node(), self.queue, flow.sent_at);
            let progress = self.node.raft.mut_prs().get_mut(*id).filter(|progress| is_replicating(progress));
            if let Some(progress) = progress.filter(|_| is_leader && !flow.is_held) {
                progress.ins.reset();
                self.node.raft.send_append(*id);
            }
        }
    }

    /// Puts the count of what has been sent into the heartbeat's context, which the follower returns in its answer.
    pub(super) fn send_heartbeat(&self, mut heartbeat: Message, peer_outbox: &mut PeerOutbox) {
        let follower = heartbeat.to;
        if !self.is_under_way(follower, peer_outbox) {
            heartbeat.context = Bytes::copy_from_slice(&self.flow(follower).sent.to_le_bytes());
        } else if self.node.raft.prs().get(follower).is_some_and(is_replicating) {
            // This follower knows its leader. The heartbeats of many busy queues could fill a slow link by themselves.
            return;
        }
        peer_outbox.send(ReplicaId(follower).node(), self.queue, to_peer_message(&heartbeat));
    }

    /// Whether `message` answers a heartbeat that may have overtaken the last append.
    pub(super) fn is_early_heartbeat_response(&self, message: &Message) -> bool {
        message.msg_type == MessageType::MsgHeartbeatResponse
            && message.context[..] != self.flow(message.from).sent.to_le_bytes()
    }

    /// Whether entries take long to commit because they take long to reach a majority.
    pub(super) fn is_slowed_by_links(&self, now: Millis, peer_outbox: &PeerOutbox) -> bool {
        let is_quick = |node: NodeId| {
            peer_outbox.reaches(node) && !peer_outbox.is_under_way(node, now.saturating_sub(SLOW_LINK_MILLIS))
        };
        self.queue != CATALOG && !self.is_quorum(None, is_quick)
    }
}

fn is_replicating(progress: &Progress) -> bool {
    progress.state == ProgressState::Replicate
}
