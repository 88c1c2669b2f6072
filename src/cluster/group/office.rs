//! Who leads a group: elections, heartbeats and handovers.
//!
//! The crate's clock is never ticked, since that would cost every idle group time and letters. The link tells a
//! follower when it may have lost its leader, and a leader sends heartbeats only while a follower lags.

use raft::INVALID_ID;

use super::Group;
use crate::cluster::post::Post;
use crate::id::{Millis, NEVER, NodeId, ReplicaId};
use crate::limits::LEADERLESS_MILLIS;

const HEARTBEAT_MILLIS: u64 = 100;
/// Those who have lost their leader stand in turn, this far apart, so that they seldom split the vote.
const TURN_MILLIS: u64 = 200;
/// The least time that an election gets. It doubles with each failure, up to eight times that.
const ELECTION_MILLIS: u64 = 300;
const HANDOVER_MILLIS: u64 = 1500;

impl Group {
    /// A leader serves for a while between two attempts.
    pub fn may_hand_over(&self) -> bool {
        self.may_change_members() && self.handover_ends == NEVER
    }

    pub fn hand_over(&mut self, successor: ReplicaId, now: Millis) {
        self.node.transfer_leader(successor.0);
        (self.handover_ends, self.timer) = (now + HANDOVER_MILLIS, now);
    }

    pub fn take_resignation(&mut self, leader: ReplicaId, term: u64) {
        self.resigned_term = self.resigned_term.max(term);
        if leader.0 == self.node.raft.leader_id && term >= self.term() {
            self.follow_nobody();
        }
    }

    /// Letters to or from `node` may have been lost.
    pub fn doubt(&mut self, node: NodeId, post: &Post) {
        let Some((peer, _)) = self.members().find(|(id, _)| id.node() == node && self.is_leader()) else {
            return if self.leader() == Some(node) {
                self.follow_nobody()
            };
        };
        self.node.report_unreachable(peer.0);
        self.offers_due.remove(&peer.0);
        if self.is_quorum(None, |node| post.reaches(node)) {
            // It counts as lagging until it has answered a heartbeat.
            self.node.raft.mut_prs().get_mut(peer.0).into_iter().for_each(|it| it.committed_index = 0);
            self.timer = 0;
        } else {
            self.follow_nobody();
        }
    }

    pub(super) fn follow_nobody(&mut self) {
        let term = self.term();
        self.node.raft.become_follower(term, INVALID_ID);
        self.timer = NEVER;
    }

    pub(super) fn keep_time(&mut self, turn: u64, now: Millis, post: &Post) {
        // A letter may have been overtaken by the news that its sender is gone.
        if self.leader().is_some_and(|leader| !post.reaches(leader)) || self.is_leader() && now >= self.stalls_at {
            self.follow_nobody();
        }
        let awaits_commit = self.is_leader() && self.applied < self.last_index() && !self.is_slowed_by_links(now, post);
        self.stalls_at = if awaits_commit { self.stalls_at.min(now + LEADERLESS_MILLIS) } else { NEVER };
        self.review_handover(now);
        if self.leader().is_some() {
            self.failed_elections = 0;
            return self.keep_heartbeat(now, post);
        }
        if !self.node.raft.promotable() || !self.is_quorum(None, |node| post.reaches(node)) {
            self.timer = NEVER;
        } else if self.timer == NEVER {
            self.timer = now + turn * TURN_MILLIS;
        }
        if now >= self.timer && self.is_synced() {
            let _ = self.node.campaign();
            self.timer = now + self.election_millis();
            self.failed_elections += 1;
        } else if now >= self.timer {
            self.timer = now + HEARTBEAT_MILLIS;
        }
    }

    pub(super) fn election_millis(&mut self) -> u64 {
        let least = ELECTION_MILLIS << self.failed_elections.min(3);
        self.random.u64(least..2 * least)
    }

    fn review_handover(&mut self, now: Millis) {
        if !self.is_leader() {
            (self.handover_ends, self.failed_handovers) = (NEVER, 0);
        } else if now >= self.handover_ends && self.node.raft.lead_transferee.is_some() {
            self.node.raft.abort_leader_transfer();
            self.handover_ends = now + (HANDOVER_MILLIS << self.failed_handovers.min(4));
            self.failed_handovers += 1;
        } else if now >= self.handover_ends {
            self.handover_ends = NEVER;
        }
    }

    fn keep_heartbeat(&mut self, now: Millis, post: &Post) {
        let (last, commit) = (self.last_index(), self.node.raft.raft_log.committed);
        if !self.followers(post).any(|(_, it)| it.matched < last || it.committed_index < commit) {
            self.timer = NEVER;
        } else if now >= self.timer {
            self.node.ping();
            self.timer = now + HEARTBEAT_MILLIS;
        } else {
            self.timer = self.timer.min(now + HEARTBEAT_MILLIS);
        }
    }

    pub fn next_deadline(&self) -> Millis {
        if self.node.has_ready() { 0 } else { self.timer.min(self.handover_ends).min(self.stalls_at) }
    }
}
