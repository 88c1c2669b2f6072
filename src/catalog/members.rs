//! The nodes of a cluster.

use std::collections::BTreeMap;

use crate::id::{Name, NodeId};

/// One node of a cluster, as the catalog records it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: Name,
    /// The host and port at which the other nodes reach it.
    pub address: String,
    /// A number that identifies the node's data directory.
    pub disk: u64,
    /// How many times the node has started.
    pub boot: u64,
    /// Whether an operator has put the node into maintenance mode.
    pub is_drained: bool,
}

/// The nodes of a cluster, by id. An id is never used twice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members {
    pub nodes: BTreeMap<NodeId, Member>,
    /// The highest id that has been given out. An id up to this that is not in `nodes` belongs to a removed node.
    pub last: NodeId,
}

impl Members {
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.nodes.iter().find(|(_, member)| member.name.as_str() == name).map(|(id, _)| *id)
    }

    pub fn name(&self, node: NodeId) -> &str {
        self.nodes.get(&node).map_or("(removed)", |member| &member.name)
    }

    pub fn has_removed(&self, node: NodeId) -> bool {
        node <= self.last && !self.nodes.contains_key(&node)
    }

    pub fn is_drained(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|member| member.is_drained)
    }

    /// Adds a member under the next id. `None` if the ids are used up.
    pub fn add(&mut self, name: Name, address: String, disk: u64) -> Option<NodeId> {
        self.last = NodeId(self.last.0.checked_add(1)?);
        self.nodes.insert(self.last, Member { name, address, disk, boot: 0, is_drained: false });
        Some(self.last)
    }
}
