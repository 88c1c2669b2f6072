//! How well a node's shards and disk work, as every packet reports it.

/// What a node tells the others of its shards and its disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeHealth {
    #[default]
    Sound,
    /// The node works, but has lately waited long for a shard or its disk.
    Slow,
    /// The node has waited long enough to be stalled, but keeps its links up because no majority could take over.
    Blocked,
    /// The node has taken its links down.
    Stalled,
}
