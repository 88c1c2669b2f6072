//! The driver for the `raft` crate, which the catalog and the replicated queues share: a group, its log, and changes of
//! its members.

mod group;
mod log;
mod log_lines;
mod reconfiguration;
mod replica_owners;

pub use group::{EntryRetention, RaftGroup, RaftOutput, parse_raft_message};
pub use log::{HardState, LogBase, RaftLog, entry_bytes};
pub use log_lines::{FIRST_ELECTED_TERM, log_catalog_leader, log_membership, log_output};
pub use reconfiguration::ReconfigurationPlan;
pub use replica_owners::ReplicaOwners;
