//! The followers that lack entries: which of those are kept for them, and when they are offered a snapshot instead.

use bytes::Bytes;
use raft::ProgressState;
use raft::prelude::{Message, MessageType};

use super::{Group, to_letter};
use crate::cluster::letter::Letter;
use crate::cluster::post::Post;
use crate::id::{Millis, NodeId, ReplicaId};

/// A follower is offered a snapshot again when it has had all that was sent to it for this long, and has not answered.
const OFFER_MILLIS: u64 = 2000;

impl Group {
    /// Frees the entries up to the base, though with `spares_followers` not those that a follower still needs.
    pub fn release(&mut self, spares_followers: bool, post: &Post) {
        let needs =
            self.followers(post).filter(|_| spares_followers).map(|(_, it)| it.matched.max(it.pending_snapshot));
        let index = needs.min().unwrap_or(u64::MAX);
        self.node.mut_store().release(index);
    }

    pub fn needs_snapshot(&self, follower: ReplicaId) -> bool {
        let progress = self.node.raft.prs().get(follower.0);
        self.is_leader() && progress.is_some_and(|it| it.state == ProgressState::Snapshot)
    }

    /// A follower that needs a snapshot, and for which none has been under way lately.
    pub fn next_laggard(&mut self, now: Millis, post: &Post, has_room: impl Fn(NodeId) -> bool) -> Option<ReplicaId> {
        let mut offers_due = std::mem::take(&mut self.offers_due);
        offers_due.retain(|id, due| {
            if self.is_under_way(*id, post) {
                *due = now + OFFER_MILLIS;
            }
            now < *due && self.needs_snapshot(ReplicaId(*id))
        });
        self.offers_due = offers_due;
        let is_due = |id: &ReplicaId| self.needs_snapshot(*id) && !self.offers_due.contains_key(&id.0);
        let laggard = self.followers(post).map(|(id, _)| id).filter(is_due).find(|id| has_room(id.node()))?;
        self.note_catching_up(laggard, now);
        Some(laggard)
    }

    pub fn note_catching_up(&mut self, follower: ReplicaId, now: Millis) {
        self.offers_due.insert(follower.0, now + OFFER_MILLIS);
    }

    /// Sends the log's base, which must be current, in one packet with the `letters` that the follower needs first.
    /// `context` is for the follower's state machine.
    pub fn send_snapshot(&mut self, to: ReplicaId, mut letters: Vec<Letter>, context: Bytes, post: &mut Post) {
        let (msg_type, from, term) = (MessageType::MsgSnapshot, self.me().0, self.term());
        let mut message = Message { msg_type, from, to: to.0, term, context, ..Message::default() };
        message.set_snapshot(self.log().to_snapshot());
        let index = self.log().base().index;
        self.node.raft.mut_prs().get_mut(to.0).into_iter().for_each(|it| it.become_snapshot(index));
        letters.push(to_letter(&message));
        self.send_bulk(to, &letters, post);
    }
}
