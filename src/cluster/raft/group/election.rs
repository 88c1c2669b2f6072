//! Who leads a Raft group: elections, heartbeats and leadership transfers.
//!
//! The `raft` crate's clock is never ticked, since that would cost time and traffic for every idle group. Instead the
//! link tells a follower when it may have lost its leader, and a leader sends heartbeats only while a follower lags.

use raft::INVALID_ID;

use super::RaftGroup;
use crate::cluster::peer::PeerOutbox;
use crate::id::{Millis, NEVER, NodeId, ReplicaId};
use crate::limits::LEADERLESS_MILLIS;

const HEARTBEAT_MILLIS: u64 = 100;
/// Replicas that have lost their leader stand for election one after another, this far apart, so that they seldom split
/// the vote.
const RANK_MILLIS: u64 = 200;
/// The shortest election timeout. It doubles with each failed election, up to eight times this.
const ELECTION_MILLIS: u64 = 300;
const TRANSFER_MILLIS: u64 = 1500;

impl RaftGroup {
    /// How many leadership transfers have failed since this replica became the leader.
    pub fn failed_transfers(&self) -> u32 {
        self.failed_transfers
    }

    /// Whether a leadership transfer may begin. After a failed transfer, the leader serves for a while first.
    pub fn may_transfer_leadership(&self) -> bool {
        self.may_change_members() && self.transfer_deadline == NEVER
    }

    pub fn transfer_leadership(&mut self, successor: ReplicaId, now: Millis) {
        self.node.transfer_leader(successor.0);
        self.transfer_deadline = now + TRANSFER_MILLIS;
        self.timer = now;
    }

    pub fn on_resignation(&mut self, leader: ReplicaId, term: u64) {
        self.resigned_term = self.resigned_term.max(term);
        if leader.0 == self.node.raft.leader_id && term >= self.term() {
            self.become_leaderless();
        }
    }

    /// Peer messages to or from `node` may have been lost, or `node` has connected or disconnected.
    pub fn on_link_change(&mut self, node: NodeId, peer_outbox: &PeerOutbox) {
        let Some((peer, _)) = self.members().find(|(id, _)| id.node() == node && self.is_leader()) else {
            if self.leader() == Some(node) {
                self.become_leaderless();
            }
            return;
        };
        self.node.report_unreachable(peer.0);
        self.offers_due.remove(&peer.0);
        if self.is_quorum(None, |node| peer_outbox.reaches(node)) {
            // The follower counts as lagging until it has answered a heartbeat.
            if let Some(progress) = self.node.raft.mut_prs().get_mut(peer.0) {
                progress.committed_index = 0;
            }
            self.timer = 0;
        } else {
            self.become_leaderless();
        }
    }

    pub(super) fn become_leaderless(&mut self) {
        let term = self.term();
        self.node.raft.become_follower(term, INVALID_ID);
        self.timer = NEVER;
    }

    /// Steps down, sends heartbeats or stands for election, as far as each is due.
    pub(super) fn on_timer(&mut self, election_rank: u64, now: Millis, peer_outbox: &PeerOutbox) {
        // A leader's message may arrive after the report that the link to the leader is down.
        if self.leader().is_some_and(|leader| !peer_outbox.reaches(leader)) || self.is_leader() && now >= self.stalls_at
        {
            self.become_leaderless();
        }
        let awaits_commit =
            self.is_leader() && self.applied < self.last_index() && !self.is_slowed_by_links(now, peer_outbox);
        self.stalls_at = if awaits_commit { self.stalls_at.min(now + LEADERLESS_MILLIS) } else { NEVER };
        self.expire_transfer(now);
        if self.leader().is_some() {
            self.failed_elections = 0;
            return self.send_heartbeats_if_due(now, peer_outbox);
        }
        if !self.node.raft.promotable() || !self.is_quorum(None, |node| peer_outbox.reaches(node)) {
            self.timer = NEVER;
        } else if self.timer == NEVER {
            self.timer = now + election_rank * RANK_MILLIS;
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

    fn expire_transfer(&mut self, now: Millis) {
        if !self.is_leader() {
            self.transfer_deadline = NEVER;
            self.failed_transfers = 0;
        } else if now >= self.transfer_deadline && self.node.raft.lead_transferee.is_some() {
            self.node.raft.abort_leader_transfer();
            self.transfer_deadline = now + (TRANSFER_MILLIS << self.failed_transfers.min(4));
            self.failed_transfers += 1;
        } else if now >= self.transfer_deadline {
            self.transfer_deadline = NEVER;
        }
    }

    fn send_heartbeats_if_due(&mut self, now: Millis, peer_outbox: &PeerOutbox) {
        let last = self.last_index();
        let commit = self.node.raft.raft_log.committed;
        if !self
            .followers(peer_outbox)
            .any(|(_, progress)| progress.matched < last || progress.committed_index < commit)
        {
            self.timer = NEVER;
        } else if now >= self.timer {
            self.node.ping();
            self.timer = now + HEARTBEAT_MILLIS;
        } else {
            self.timer = self.timer.min(now + HEARTBEAT_MILLIS);
        }
    }

    pub fn next_deadline(&self) -> Millis {
        if self.node.has_ready() { 0 } else { self.timer.min(self.transfer_deadline).min(self.stalls_at) }
    }
}
