//! How a leader brings its Raft group in line with the catalog, one replica at a time, and when it transfers
//! leadership.

use raft::ProgressState;
use raft::prelude::ConfChangeType;

use super::group::RaftGroup;
use crate::catalog::Members;
use crate::cluster::peer::PeerOutbox;
use crate::id::ReplicaId;

/// The replicas that a group should have, and what decides which of them should lead.
pub struct ReconfigurationPlan<'a> {
    /// The wanted replicas, in the order in which they should lead.
    pub wanted: &'a [ReplicaId],
    /// A replica of a later generation is one that this node has yet to hear of.
    pub generation: u64,
    pub members: &'a Members,
    /// Whether this node's disk works.
    pub is_disk_healthy: bool,
    /// Whether an operator has asked for the first of `wanted` to lead.
    pub prefers_first: bool,
}

impl ReconfigurationPlan<'_> {
    fn is_unwanted(&self, replica: ReplicaId) -> bool {
        let is_known = replica.generation() <= self.generation && replica.node() <= self.members.last;
        is_known && !self.wanted.contains(&replica)
    }

    fn should_lead(&self, replica: ReplicaId, peer_outbox: &PeerOutbox) -> bool {
        let node = replica.node();
        let is_fit = peer_outbox.reaches(node)
            && !self.members.is_drained(node)
            && (node != peer_outbox.me() || self.is_disk_healthy);
        is_fit && !self.is_unwanted(replica)
    }

    /// How many replicas should stand for election before `me`.
    pub fn election_rank(&self, me: ReplicaId, peer_outbox: &PeerOutbox) -> u64 {
        let fit = self.wanted.iter().filter(|replica| self.should_lead(**replica, peer_outbox));
        fit.take_while(|replica| **replica != me).count() as u64
    }

    /// Proposes the next change of members, if there is one to make.
    pub fn reconfigure(&self, group: &mut RaftGroup, peer_outbox: &PeerOutbox) {
        if group.may_change_members()
            && let Some((change, replica)) = self.next_change(group, peer_outbox)
        {
            group.change_members(change, replica);
        }
    }

    /// A new replica votes only once it has caught up, and a voter leaves only if a majority of the others is
    /// reachable.
    fn next_change(&self, group: &RaftGroup, peer_outbox: &PeerOutbox) -> Option<(ConfChangeType, ReplicaId)> {
        // The successor of a rebuilt replica does not exist until that replica has left.
        let has_predecessor =
            |id: ReplicaId| group.members().any(|(other, _)| other != id && other.node() == id.node());
        let newcomers = self.wanted.iter().copied().filter(|id| !group.is_voter(*id) && !has_predecessor(*id));
        let awaits_newcomer = newcomers.clone().any(|id| peer_outbox.reaches(id.node()));
        let may_leave = |id: ReplicaId| {
            let is_spare = !awaits_newcomer || self.members.has_removed(id.node());
            !group.is_voter(id) || is_spare && group.is_quorum(Some(id), |node| peer_outbox.reaches(node))
        };
        let mut leaving = group.members().map(|(id, _)| id).filter(|id| *id != group.me() && self.is_unwanted(*id));
        let removal = leaving.find(|id| may_leave(*id)).map(|id| (ConfChangeType::RemoveNode, id));
        removal.or_else(|| {
            newcomers.clone().find_map(|id| {
                if group.members().any(|(member, _)| member == id) {
                    keeps_up(group, id, peer_outbox).then_some((ConfChangeType::AddNode, id))
                } else {
                    Some((ConfChangeType::AddLearnerNode, id))
                }
            })
        })
    }

    /// The voter to which this leader should transfer leadership. After a failed transfer the next candidate is tried,
    /// since a candidate may be no fitter than this leader.
    pub fn successor(&self, group: &RaftGroup, peer_outbox: &PeerOutbox) -> Option<ReplicaId> {
        if !group.may_transfer_leadership() {
            return None;
        }
        let candidates = if !self.should_lead(group.me(), peer_outbox) {
            self.wanted
        } else if self.prefers_first {
            self.wanted.get(..1)?
        } else {
            return None;
        };
        // A leader that is to be removed gives way even to a drained node, since only another leader can remove it.
        let is_willing = |id: ReplicaId| self.should_lead(id, peer_outbox) || self.is_unwanted(group.me());
        let is_able = |id: ReplicaId| id != group.me() && group.is_voter(id) && keeps_up(group, id, peer_outbox);
        let (before, after) = candidates.split_at(candidates.iter().position(|id| *id == group.me()).unwrap_or(0));
        let fit = Vec::from_iter(after.iter().chain(before).copied().filter(|id| is_able(*id) && is_willing(*id)));
        fit.into_iter().cycle().nth(group.failed_transfers() as usize)
    }
}

/// Whether a reachable replica has, or is being sent, every entry that the leader has applied.
fn keeps_up(group: &RaftGroup, replica: ReplicaId, peer_outbox: &PeerOutbox) -> bool {
    let progress = group.members().find(|(id, _)| *id == replica && peer_outbox.reaches(id.node()));
    let sent =
        progress.map(
            |(_, progress)| {
                if progress.state == ProgressState::Replicate { progress.next_idx - 1 } else { progress.matched }
            },
        );
    sent >= Some(group.applied())
}
