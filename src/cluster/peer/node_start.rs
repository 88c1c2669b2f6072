//! What a member knows of itself before its shards start.

use crate::catalog::{FormatLevel, Members};
use crate::id::NodeId;

/// One start of a node as a member of its cluster.
#[derive(Clone, Debug)]
pub struct NodeStart {
    pub node: NodeId,
    /// How often the node has started, this time included.
    pub boot: u64,
    /// A random number that tells this start from any other.
    pub token: u64,
    /// The highest format level that the node can decode.
    pub level: FormatLevel,
    /// Where the other nodes can reach this one.
    pub address: String,
    /// How many logs the node had at its last start.
    pub logs: usize,
    /// The node as the only member, if it founds the cluster with the data that it had as a single node.
    pub founding: Option<Members>,
}
