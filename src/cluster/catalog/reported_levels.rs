//! How the catalog's leader finds out that every member has a higher format level than the cluster.

use std::collections::BTreeMap;

use crate::catalog::{FormatLevel, Membership};
use crate::id::NodeId;

/// The level that each node has reported since its link last came up.
#[derive(Default)]
pub struct ReportedLevels {
    by_node: BTreeMap<NodeId, FormatLevel>,
    /// The term in which this node last proposed a level, and that level.
    proposed: Option<(u64, FormatLevel)>,
}

impl ReportedLevels {
    pub fn record(&mut self, node: NodeId, level: FormatLevel) {
        self.by_node.insert(node, level);
    }

    /// Forgets the level of a node whose link has changed, since the node may come back as another version.
    pub fn forget(&mut self, node: NodeId) {
        self.by_node.remove(&node);
    }

    /// The level that the leader of `term` should now propose, if there is one.
    pub fn next_raise(&mut self, term: u64, membership: &Membership) -> Option<FormatLevel> {
        let reported =
            membership.members().nodes.keys().map(|node| self.by_node.get(node).copied().unwrap_or_default());
        let shared = reported.min().filter(|shared| *shared > membership.level())?;
        (self.proposed.replace((term, shared)) != Some((term, shared))).then_some(shared)
    }
}
