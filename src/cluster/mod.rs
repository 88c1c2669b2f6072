//! One shard's part of a cluster: its Raft groups, and what it says to other nodes.
//!
//! ```text
//! client session ─► proxy ─► (link) ─► proxy session ─► queue ─► write batch ─► Raft group ─► (links) ─► followers
//! ```
//!
//! A client's session reaches every replicated or remote queue through a proxy on its own node. The node that hosts the
//! queue runs the same [`Queue`](crate::queue::Queue) as a single node does, and replicates what that queue writes.
//!
//! Each module imports only those in the rows above it.
//!
//! | Module | Its job |
//! |---|---|
//! | `encoding`, `status` | The trait and functions that encode and decode; what an operator is shown |
//! | `peer` | Peer messages, their outbox, packets, links, stall detection and admission |
//! | `context` | What replicas and proxies use of their shard |
//! | `raft` | The Raft driver: a group, its log, elections and changes of members |
//! | `catalog` | The replicated catalog, proposals and leases |
//! | `proxy` | Both ends of the sessions between a proxy and the host of its queue |
//! | `replica` | Replicated queues: replaying entries, leading, and catching up |
//! | `offline` | The Raft logs of a stopped node |
//! | `format` | The bytes that a member stores and sends |
//! | `cluster_shard` | All of these, put together for one shard |

mod catalog;
mod cluster_shard;
mod context;
mod encoding;
pub(crate) mod format;
mod offline;
mod peer;
mod proxy;
mod raft;
mod replica;
mod status;

pub(crate) use self::catalog::CatalogReplica;
pub(crate) use self::cluster_shard::{ClusterShard, RecoveredMember};
pub(crate) use self::context::{LocalQueues, ShardAccess};
pub(crate) use self::offline::{StoredLog, survivor};
pub use self::peer::{
    AdmissionRefusal, BulkTag, LinkEvent, NodeHealth, NodeStart, PING_MILLIS, PacketHeader, PeerIntroduction, PeerLink,
    PeerPacket, ShardEvent, StallDetector, TrafficClass, split_by_shard,
};
pub(crate) use self::peer::{PEER_POSITIONS, PeerPositions, history};
pub(crate) use self::raft::{RaftLog, ReplicaOwners};
pub use self::status::{ClusterStatus, GroupFacts, PeerFacts};
