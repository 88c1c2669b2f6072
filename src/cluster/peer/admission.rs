//! Decides whether another member may connect. A member is refused if its data directory is an older copy of the one
//! that this node has seen it with, or if its version cannot decode the cluster's format level.

use std::collections::BTreeMap;

use super::history::{DirectoryHistory, DirectoryPosition};
use crate::catalog::{FormatLevel, Members, Membership};
use crate::cluster::encoding::replace_record;
use crate::id::{Millis, NEVER, NodeId, ShardId};
use crate::store::{LaneId, Store};

/// A lane of the first shard's log. Its last record holds the [`PeerPositions`].
pub const PEER_POSITIONS: LaneId = LaneId { owner: 0, lane: 8 };

/// Write counts that have risen are saved after this long. A peer's new start is saved at once.
const SAVE_MILLIS: u64 = 1000;

/// What a member says of itself when it connects to another.
#[derive(Clone, Debug)]
pub struct PeerIntroduction {
    pub node: NodeId,
    pub boot: u64,
    pub level: FormatLevel,
    pub history: DirectoryHistory,
}

/// Why a member may not take part in its cluster any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdmissionRefusal {
    /// The member's data directory is an older copy, so the member may have forgotten what it acknowledged.
    OlderCopy,
    /// The cluster has this level, which is above the node's.
    OlderVersion(FormatLevel),
}

/// The latest position that this node has heard of for each other member.
pub struct PeerPositions {
    by_node: BTreeMap<NodeId, DirectoryPosition>,
    save_at: Millis,
}

impl PeerPositions {
    pub fn new(by_node: BTreeMap<NodeId, DirectoryPosition>) -> Self {
        Self { by_node, save_at: NEVER }
    }

    pub fn admission_refusal(&self, peer: &PeerIntroduction, membership: &Membership) -> Option<AdmissionRefusal> {
        let has_started_more_often =
            membership.members().nodes.get(&peer.node).is_some_and(|member| peer.boot < member.boot);
        let was_further = self.by_node.get(&peer.node).is_some_and(|seen| !peer.history.includes(seen));
        if has_started_more_often || was_further {
            Some(AdmissionRefusal::OlderCopy)
        } else if peer.level < membership.level() {
            Some(AdmissionRefusal::OlderVersion(membership.level()))
        } else {
            None
        }
    }

    /// Records that one shard of `node` has synced `count` writes, in the run that has this `boot` and `token`.
    pub fn record(&mut self, node: NodeId, boot: u64, token: u64, shard: ShardId, count: u64, now: Millis) {
        let seen = self.by_node.entry(node).or_default();
        if boot > seen.boot {
            *seen = DirectoryPosition { boot, token, write_counts: Vec::new() };
            self.save_at = now;
        }
        if seen.token == token && seen.write_counts.get(shard.index()).is_none_or(|known| *known < count) {
            seen.write_counts.resize(seen.write_counts.len().max(shard.index() + 1), 0);
            seen.write_counts[shard.index()] = count;
            self.save_at = self.save_at.min(now + SAVE_MILLIS);
        }
    }

    pub fn next_deadline(&self) -> Millis {
        self.save_at
    }

    pub fn save_if_due(&mut self, now: Millis, members: &Members, store: &mut Store) {
        if now >= self.save_at {
            self.save_if_changed(members, store);
        }
    }

    /// Saving asks for no sync. A sync would raise this node's own count, and idle nodes would keep each other writing.
    pub fn save_if_changed(&mut self, members: &Members, store: &mut Store) {
        if self.save_at != NEVER {
            self.by_node.retain(|node, _| !members.has_removed(*node));
            replace_record(PEER_POSITIONS, &self.by_node, store);
            self.save_at = NEVER;
        }
    }
}
