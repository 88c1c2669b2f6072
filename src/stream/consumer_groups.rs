//! The single active consumers of one stream.
//!
//! Of the consumers with one group name, one at a time reads. It begins only when it has said where, and its successor is
//! asked only when it has said that it has stopped, or has left. A group awaits at most one answer at a time.

use std::collections::BTreeMap;

use crate::command::GroupMembership;
use crate::id::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum MemberPhase {
    Starting,
    Reading,
    Stopping,
}

#[derive(Debug, Default)]
struct ConsumerGroup {
    /// The readers' keys, in the order in which they have joined.
    members: Vec<usize>,
    partition: usize,
    active: Option<(usize, MemberPhase)>,
}

/// What a member must be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberUpdate {
    pub member: usize,
    pub is_active: bool,
}

impl ConsumerGroup {
    fn rebalance(&mut self) -> Option<MemberUpdate> {
        let wanted = self.members[self.partition.checked_rem(self.members.len())?];
        let (member, phase) = match self.active {
            None => (wanted, MemberPhase::Starting),
            Some((active, MemberPhase::Reading)) if active != wanted => (active, MemberPhase::Stopping),
            Some(_) => return None,
        };
        self.active = Some((member, phase));
        Some(MemberUpdate { member, is_active: phase == MemberPhase::Starting })
    }
}

#[derive(Debug, Default)]
pub struct ConsumerGroups {
    by_name: BTreeMap<Name, ConsumerGroup>,
    name_of: BTreeMap<usize, Name>,
}

impl ConsumerGroups {
    /// Adds a member, and returns whether it goes on reading without being asked. [`ConsumerGroups::rebalance`] must follow.
    pub fn join(&mut self, member: usize, membership: &GroupMembership) -> bool {
        let group = self.by_name.entry(membership.name.clone()).or_default();
        self.name_of.insert(member, membership.name.clone());
        group.members.push(member);
        group.partition = membership.partition as usize;
        let resumes = membership.is_resuming && group.active.is_none();
        if resumes {
            group.active = Some((member, MemberPhase::Reading));
        }
        resumes
    }

    fn group_of(&mut self, member: usize) -> Option<&mut ConsumerGroup> {
        self.by_name.get_mut(self.name_of.get(&member)?)
    }

    /// Takes the next step towards having the right member of this member's group active.
    pub fn rebalance(&mut self, member: usize) -> Option<MemberUpdate> {
        self.group_of(member)?.rebalance()
    }

    /// Takes a member's answer, and returns whether it was awaited. [`ConsumerGroups::rebalance`] must follow.
    pub fn take_answer(&mut self, MemberUpdate { member, is_active }: MemberUpdate) -> bool {
        let awaited = (member, if is_active { MemberPhase::Starting } else { MemberPhase::Stopping });
        let Some(group) = self.group_of(member).filter(|group| group.active == Some(awaited)) else { return false };
        group.active = is_active.then_some((member, MemberPhase::Reading));
        true
    }

    pub fn leave(&mut self, member: usize) -> Option<MemberUpdate> {
        let name = self.name_of.remove(&member)?;
        let group = self.by_name.get_mut(&name)?;
        group.members.retain(|other| *other != member);
        group.active.take_if(|(active, _)| *active == member);
        if group.members.is_empty() {
            self.by_name.remove(&name);
            return None;
        }
        group.rebalance()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(member: usize, is_active: bool) -> MemberUpdate {
        MemberUpdate { member, is_active }
    }

    fn join(groups: &mut ConsumerGroups, member: usize, is_resuming: bool) -> (bool, Option<MemberUpdate>) {
        (
            groups.join(member, &GroupMembership { name: "g".into(), partition: 1, is_resuming }),
            groups.rebalance(member),
        )
    }

    #[test]
    fn a_successor_is_asked_only_when_the_active_member_has_stopped() {
        let groups = &mut ConsumerGroups::default();
        assert_eq!([7, 8].map(|member| join(groups, member, false).1), [Some(update(7, true)), None]);
        assert!(!groups.take_answer(update(8, true)) && !groups.take_answer(update(7, false)));
        assert!(groups.take_answer(update(7, true)));
        assert_eq!([groups.rebalance(7), groups.rebalance(7)], [Some(update(7, false)), None]);
        assert!(groups.take_answer(update(7, false)));
        assert_eq!(
            [groups.rebalance(7), groups.leave(8), groups.leave(7)],
            [Some(update(8, true)), Some(update(7, true)), None]
        );
    }

    #[test]
    fn only_the_first_to_come_back_to_a_new_leader_resumes() {
        let groups = &mut ConsumerGroups::default();
        assert_eq!([7, 8].map(|member| join(groups, member, true)), [(true, None), (false, Some(update(7, false)))]);
    }
}
