//! The lines that a node logs about elections, changes of membership and catching up.

use raft::prelude::ConfChangeType;

use super::group::{RaftGroup, RaftOutput};
use crate::catalog::{Members, Membership};
use crate::id::{NodeId, QueueId};

/// A new group is founded in term 1, and elects its first leader in this term.
pub const FIRST_ELECTED_TERM: u64 = 2;

fn group_name(queue: QueueId, membership: &Membership) -> String {
    membership.placement(queue).map_or("catalog".into(), |placement| placement.queue.definition.description())
}

pub fn log_output(output: &RaftOutput, group: &RaftGroup, membership: &Membership) {
    let name = || group_name(group.queue(), membership);
    // Logging the first election would add a line for every queue that is declared.
    if output.has_won_election && group.term() > FIRST_ELECTED_TERM {
        tracing::info!(group = ?name(), term = group.term(), "this node has been elected leader");
    }
    if output.is_restored {
        tracing::info!(group = ?name(), index = group.log().base().index, "caught up from the leader's snapshot");
    }
    for (change, replica) in &output.changes_made_as_leader {
        let what = match change {
            ConfChangeType::AddLearnerNode => "a replica has been added, and is catching up",
            ConfChangeType::AddNode => "a replica has caught up, and now votes",
            ConfChangeType::RemoveNode => "a replica has been removed",
        };
        tracing::info!(group = ?name(), node = ?membership.members().name(replica.node()), "{what}");
    }
}

pub fn log_catalog_leader(leader: Option<NodeId>, term: u64, members: &Members) {
    match leader {
        Some(leader) => tracing::info!(leader = ?members.name(leader), term, "the catalog has a leader"),
        None => tracing::warn!(term, "the catalog has no leader"),
    }
}

/// A node that has yet to hear of any member logs nothing about those that were there before it.
pub fn log_membership(before: &Members, after: &Members) {
    for (id, member) in after.nodes.iter().filter(|(id, _)| !before.nodes.is_empty() && **id > before.last) {
        match before.find(&member.name) {
            Some(_) => tracing::warn!(node = ?member.name, id = id.0, "a member has been replaced by an empty one"),
            None => tracing::info!(node = ?member.name, id = id.0, "a member has joined"),
        }
    }
    for member in before.nodes.values().filter(|member| after.find(&member.name).is_none()) {
        tracing::warn!(node = ?member.name, "a member has been removed");
    }
}
