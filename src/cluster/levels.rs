//! How the catalog's leader finds out that every member has a higher format level than the cluster.

use std::collections::BTreeMap;

use crate::catalog::{Level, Roster};
use crate::id::NodeId;

/// The level that each node has reported since its link last came up.
#[derive(Default)]
pub struct ReportedLevels {
    by_node: BTreeMap<NodeId, Level>,
    /// The term in which this node last proposed a level, and that level.
    proposed: Option<(u64, Level)>,
}

impl ReportedLevels {
    pub fn note(&mut self, node: NodeId, level: Level) {
        self.by_node.insert(node, level);
    }

    /// The node may come back as another version.
    pub fn forget(&mut self, node: NodeId) {
        self.by_node.remove(&node);
    }

    /// The level that the leader of `term` should now propose, if there is one.
    pub fn next_raise(&mut self, term: u64, roster: &Roster) -> Option<Level> {
        let reported = roster.members().nodes.keys().map(|node| self.by_node.get(node).copied().unwrap_or_default());
        let shared = reported.min().filter(|shared| *shared > roster.level())?;
        (self.proposed.replace((term, shared)) != Some((term, shared))).then_some(shared)
    }
}
