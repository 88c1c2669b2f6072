//! One shard's part of a cluster: its Raft groups, and what it says to other nodes.
//!
//! ```text
//! channel ─► proxy ─► (letter) ─► session ─► queue ─► script ─► group ─► (letters) ─► the other replicas
//! ```
//!
//! A channel reaches every replicated or remote queue through a proxy on its own node. The node that hosts the queue
//! runs the same [`Queue`](crate::queue::Queue) as a single node does, and replicates what that writes to its log.

mod absent_consumers;
mod admission;
mod catchup;
mod context;
mod council;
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
mod timers;

pub use admission::{Introduction, Objection};
pub(crate) use admission::{PEER_POSITIONS, PeerPositions};
pub(crate) use context::{LocalQueues, Surroundings};
pub(crate) use council::Council;
pub use facts::{GroupFacts, PeerFacts, Standing};
pub use link::{Head, Link, PING_MILLIS};
pub(crate) use log::{Log, Owners};
pub(crate) use member::{Heritage, Member};
pub use member::{Mail, News, Seat};
pub use packet::{BulkTag, Packet, TrafficClass, sort};
pub use stall::{Health, StallDetector};
pub(crate) use stored_log::StoredLog;
