//! The driver for the `raft` crate, which the catalog and the replicated queues share: a group, its log, and changes of
//! its members.

mod entry;
mod group;
mod log;
mod log_lines;
mod reconfiguration;
mod replica_owners;

pub use entry::{EntryContents, batch_of, entry_bytes, parse_raft_message, share_from};
pub use group::{EntryRetention, RaftGroup, RaftOutput};
pub use log::{HardState, LogBase, RaftLog};
pub use log_lines::{FIRST_ELECTED_TERM, log_catalog_leader, log_membership, log_output};
pub use reconfiguration::ReconfigurationPlan;
pub use replica_owners::ReplicaOwners;
