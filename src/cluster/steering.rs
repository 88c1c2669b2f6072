//! How a leader brings its group in line with the roster, one member at a time, and when it makes way.

use raft::ProgressState;
use raft::prelude::ConfChangeType;

use super::group::Group;
use super::post::Post;
use crate::catalog::Members;
use crate::id::ReplicaId;

pub struct Plan<'a> {
    /// In the order in which they should lead.
    pub wanted: &'a [ReplicaId],
    /// A replica of a later generation is one that this node has yet to hear of.
    pub generation: u64,
    pub members: &'a Members,
    /// Whether this node's disk works.
    pub is_sound: bool,
    /// Whether an operator has asked for the first of `wanted` to lead.
    pub insists_on_first: bool,
}

impl Plan<'_> {
    fn is_unwanted(&self, replica: ReplicaId) -> bool {
        let is_known = replica.generation() <= self.generation && replica.node() <= self.members.last;
        is_known && !self.wanted.contains(&replica)
    }

    fn should_lead(&self, replica: ReplicaId, post: &Post) -> bool {
        let node = replica.node();
        let is_fit = post.reaches(node) && !self.members.is_drained(node) && (node != post.me || self.is_sound);
        is_fit && !self.is_unwanted(replica)
    }

    /// How many should stand for election before this one.
    pub fn turn(&self, me: ReplicaId, post: &Post) -> u64 {
        let fit = self.wanted.iter().filter(|replica| self.should_lead(**replica, post));
        fit.take_while(|replica| **replica != me).count() as u64
    }

    /// Proposes the next change of members, if there is one to make.
    pub fn steer(&self, group: &mut Group, post: &Post) {
        if let Some((change, replica)) = group.may_change_members().then(|| self.next_change(group, post)).flatten() {
            group.change_members(change, replica);
        }
    }

    /// A newcomer votes only once it has caught up, and a voter leaves only if enough of the others are there.
    fn next_change(&self, group: &Group, post: &Post) -> Option<(ConfChangeType, ReplicaId)> {
        let newcomers = self.wanted.iter().copied().filter(|id| !group.is_voter(*id));
        let awaits_newcomer = newcomers.clone().any(|id| post.reaches(id.node()));
        let may_leave = |id: ReplicaId| {
            let is_spare = !awaits_newcomer || self.members.has_removed(id.node());
            !group.is_voter(id) || is_spare && group.is_quorum(Some(id), |node| post.reaches(node))
        };
        let mut leaving = group.members().map(|(id, _)| id).filter(|id| *id != group.me() && self.is_unwanted(*id));
        let removal = leaving.find(|id| may_leave(*id)).map(|id| (ConfChangeType::RemoveNode, id));
        removal.or_else(|| {
            newcomers.clone().find_map(|id| match group.members().any(|(member, _)| member == id) {
                false => Some((ConfChangeType::AddLearnerNode, id)),
                true => keeps_up(group, id, post).then_some((ConfChangeType::AddNode, id)),
            })
        })
    }

    /// The voter that this leader should hand over to. Each has its turn, since it may be no fitter than this one.
    pub fn successor(&self, group: &Group, post: &Post) -> Option<ReplicaId> {
        let rivals = match self.should_lead(group.me(), post) {
            _ if !group.may_hand_over() => return None,
            true if self.insists_on_first => self.wanted.get(..1)?,
            true => return None,
            false => self.wanted,
        };
        // One that is to be removed gives way even to a drained node, since nobody else could remove it.
        let is_willing = |id: ReplicaId| self.should_lead(id, post) || self.is_unwanted(group.me());
        let is_able = |id: ReplicaId| id != group.me() && group.is_voter(id) && keeps_up(group, id, post);
        let (before, after) = rivals.split_at(rivals.iter().position(|id| *id == group.me()).unwrap_or(0));
        let fit = Vec::from_iter(after.iter().chain(before).copied().filter(|id| is_able(*id) && is_willing(*id)));
        fit.into_iter().cycle().nth(group.failed_handovers as usize)
    }
}

fn keeps_up(group: &Group, replica: ReplicaId, post: &Post) -> bool {
    let progress = group.members().find(|(id, _)| *id == replica && post.reaches(id.node()));
    let sent = progress.map(|(_, it)| if it.state == ProgressState::Replicate { it.next_idx - 1 } else { it.matched });
    sent >= Some(group.applied())
}
