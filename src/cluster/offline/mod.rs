//! Reads and rewrites the Raft logs of a stopped node, for backups and for going on without a majority.

mod stored_log;
pub mod survivor;

pub use stored_log::StoredLog;
