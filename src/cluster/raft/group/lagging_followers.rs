//! What a leader does for followers that lack entries: it keeps entries in memory for them, or offers them a snapshot.

use bytes::Bytes;
use raft::ProgressState;
use raft::prelude::{Message, MessageType};

use super::{RaftGroup, to_peer_message};
use crate::cluster::peer::{PeerMessage, PeerOutbox};
use crate::id::{Millis, NodeId, ReplicaId};

/// A snapshot is offered again if the follower has not answered this long after all that was sent to it has arrived.
const OFFER_MILLIS: u64 = 2000;

/// Which of the entries that the log's base covers stay in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryRetention {
    /// The entries that a reachable follower still needs.
    ForFollowers,
    /// None, so a follower that lags will need a snapshot.
    None,
}

impl RaftGroup {
    /// Frees the memory of the entries up to the base, except those that `retention` keeps.
    pub fn release(&mut self, retention: EntryRetention, peer_outbox: &PeerOutbox) {
        let least_matched = match retention {
            EntryRetention::ForFollowers => {
                self.followers(peer_outbox).map(|(_, progress)| progress.matched.max(progress.pending_snapshot)).min()
            }
            EntryRetention::None => None,
        };
        self.node.mut_store().release(least_matched.unwrap_or(u64::MAX));
    }

    pub fn needs_snapshot(&self, follower: ReplicaId) -> bool {
        let progress = self.node.raft.prs().get(follower.0);
        self.is_leader() && progress.is_some_and(|progress| progress.state == ProgressState::Snapshot)
    }

    /// Returns a follower that needs a snapshot and has not been offered one lately. The caller must offer it one.
    pub fn next_lagging_follower(
        &mut self,
        now: Millis,
        peer_outbox: &PeerOutbox,
        has_room: impl Fn(NodeId) -> bool,
    ) -> Option<ReplicaId> {
        let mut offers_due = std::mem::take(&mut self.offers_due);
        offers_due.retain(|id, due| {
            if self.is_under_way(*id, peer_outbox) {
                *due = now + OFFER_MILLIS;
            }
            now < *due && self.needs_snapshot(ReplicaId(*id))
        });
        self.offers_due = offers_due;
        let is_due = |id: &ReplicaId| self.needs_snapshot(*id) && !self.offers_due.contains_key(&id.0);
        let follower = self.followers(peer_outbox).map(|(id, _)| id).filter(is_due).find(|id| has_room(id.node()))?;
        self.postpone_snapshot_offer(follower, now);
        Some(follower)
    }

    /// Puts off the next offer to a follower whose transfer is making progress.
    pub fn postpone_snapshot_offer(&mut self, follower: ReplicaId, now: Millis) {
        self.offers_due.insert(follower.0, now + OFFER_MILLIS);
    }

    /// Sends the log's base, which must be current, in one packet with the `messages` that the follower needs first.
    /// `context` is for the follower's state machine.
    pub fn send_snapshot(
        &mut self,
        to: ReplicaId,
        mut messages: Vec<PeerMessage>,
        context: Bytes,
        peer_outbox: &mut PeerOutbox,
    ) {
        let mut message = Message {
            msg_type: MessageType::MsgSnapshot,
            from: self.me().0,
            to: to.0,
            term: self.term(),
            context,
            ..Message::default()
        };
        message.set_snapshot(self.log().to_snapshot());
        let index = self.log().base().index;
        if let Some(progress) = self.node.raft.mut_prs().get_mut(to.0) {
            progress.become_snapshot(index);
        }
        messages.push(to_peer_message(&message));
        self.send_bulk(to, &messages, peer_outbox);
    }
}
