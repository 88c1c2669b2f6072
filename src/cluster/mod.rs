//! One shard's part of a cluster: its Raft groups, and what it says to other nodes.
//!
//! ```text
//! session ─► proxy ─► (letter) ─► session ─► queue ─► script ─► group ─► (letters) ─► the other replicas
//! ```
//!
//! A session reaches every replicated or remote queue through a proxy on its own node. The node that hosts the queue
//! runs the same [`Queue`](crate::queue::Queue) as a single node does, and replicates what that writes to its log.

mod absent_consumers;
mod admission;
mod catalog_replica;
mod catchup;
mod context;
mod events;
mod facts;
pub(crate) mod format;
mod group;
pub(crate) mod history;
mod leases;
mod letter;
mod levels;
mod line;
mod link;
mod log;
mod member;
mod minutes;
mod packet;
mod post;
mod proposals;
mod proxies;
mod proxy;
mod readiness;
mod reign;
mod replica;
mod replica_state;
mod replicas;
mod retreat;
mod send_window;
mod senders;
mod session;
mod sessions;
mod stall;
mod steering;
mod stored_log;
mod subscriptions;
pub(crate) mod survivor;
mod tenure;

pub use admission::{AdmissionRefusal, PeerIntroduction};
pub(crate) use admission::{PEER_POSITIONS, PeerPositions};
pub(crate) use catalog_replica::CatalogReplica;
pub(crate) use context::{LocalQueues, ShardAccess};
pub use facts::{ClusterStatus, GroupFacts, PeerFacts};
pub use link::{Link, PING_MILLIS, PacketHeader};
pub(crate) use log::{RaftLog, ReplicaOwners};
pub(crate) use member::{ClusterShard, RecoveredMember};
pub use member::{LinkEvent, NodeStart, ShardEvent};
pub use packet::{BulkTag, Packet, TrafficClass, sort};
pub use stall::{NodeHealth, StallDetector};
pub(crate) use stored_log::StoredLog;
