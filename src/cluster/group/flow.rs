//! How a leader's appends adapt to a slow link.
//!
//! The `raft` crate sends up to 64 appends ahead, and sends the last again whenever a heartbeat is answered. Heartbeats
//! overtake appends, so on a slow link that would never end. Here at most one append waits for room on the link, and
//! the answer to a heartbeat counts only if no append can still be on its way.

use bytes::Bytes;
use raft::ProgressState;
use raft::prelude::{Message, MessageType};

use super::{Group, to_letter};
use crate::cluster::letter::{CATALOG, Letter};
use crate::cluster::post::Post;
use crate::id::{Millis, NodeId, ReplicaId};

/// A link on which letters take this long is what holds up the commits.
const SLOW_LINK_MILLIS: u64 = 1000;

/// What a leader has sent to one follower.
#[derive(Clone, Copy, Default)]
pub struct FollowerFlow {
    /// Counts the appends, snapshots and steps of catching up.
    sent: u64,
    /// When the last of those was sent as bulk traffic.
    sent_at: Millis,
    /// Appends are held back until the last one has room on the link.
    is_held: bool,
}

impl Group {
    fn flow(&self, follower: u64) -> FollowerFlow {
        self.flows.get(&follower).copied().unwrap_or_default()
    }

    /// Sends letters of which all arrive or none.
    pub fn send_bulk(&mut self, to: ReplicaId, letters: &[Letter], post: &mut Post) {
        let flow = self.flows.entry(to.0).or_default();
        (flow.sent, flow.sent_at) = (flow.sent + 1, post.send_bulk(to.node(), self.queue, letters));
    }

    pub(super) fn is_under_way(&self, follower: u64, post: &Post) -> bool {
        let flow = self.flow(follower);
        flow.is_held || post.is_under_way(ReplicaId(follower).node(), flow.sent_at)
    }

    pub(super) fn send_append(&mut self, append: &Message, post: &mut Post) {
        let (to, flow) = (ReplicaId(append.to), self.flows.entry(append.to).or_default());
        let progress = self.node.raft.mut_prs().get_mut(append.to).filter(|it| it.state == ProgressState::Replicate);
        if self.queue == CATALOG {
            flow.sent += 1;
            post.send(to.node(), CATALOG, to_letter(append));
        } else if let Some(progress) = progress.filter(|_| post.is_waiting(to.node(), self.queue, flow.sent_at)) {
            // The append is taken back. The crate makes no further one while it believes that 64 are in flight.
            progress.next_idx = progress.next_idx.min(append.index.max(progress.matched) + 1);
            while !progress.ins.full() {
                progress.ins.add(u64::MAX);
            }
            flow.is_held = true;
        } else {
            self.send_bulk(to, &[to_letter(append)], post);
        }
    }

    pub(super) fn resume_appends(&mut self, post: &Post) {
        let is_leader = self.is_leader();
        for (id, flow) in self.flows.iter_mut().filter(|(_, flow)| flow.is_held) {
            flow.is_held = post.is_waiting(ReplicaId(*id).node(), self.queue, flow.sent_at);
            let progress = self.node.raft.mut_prs().get_mut(*id).filter(|it| it.state == ProgressState::Replicate);
            if let Some(progress) = progress.filter(|_| is_leader && !flow.is_held) {
                progress.ins.reset();
                self.node.raft.send_append(*id);
            }
        }
    }

    /// A follower returns the context of a heartbeat in its answer.
    pub(super) fn send_heartbeat(&self, mut heartbeat: Message, post: &mut Post) {
        let follower = heartbeat.to;
        if !self.is_under_way(follower, post) {
            heartbeat.context = Bytes::copy_from_slice(&self.flow(follower).sent.to_le_bytes());
        } else if self.node.raft.prs().get(follower).is_some_and(|it| it.state == ProgressState::Replicate) {
            // This follower knows its leader. The heartbeats of many busy queues could fill a slow link by themselves.
            return;
        }
        post.send(ReplicaId(follower).node(), self.queue, to_letter(&heartbeat));
    }

    /// Whether this answers a heartbeat that the follower may have had before the last append.
    pub(super) fn is_early_heartbeat_response(&self, message: &Message) -> bool {
        message.msg_type == MessageType::MsgHeartbeatResponse
            && message.context[..] != self.flow(message.from).sent.to_le_bytes()
    }

    /// Whether entries take long to commit because they take long to reach a majority.
    pub(super) fn is_slowed_by_links(&self, now: Millis, post: &Post) -> bool {
        let is_quick =
            |node: NodeId| post.reaches(node) && !post.is_under_way(node, now.saturating_sub(SLOW_LINK_MILLIS));
        self.queue != CATALOG && !self.is_quorum(None, is_quick)
    }
}
