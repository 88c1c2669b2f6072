//! Backups: their file format, writing one from a node's logs, and making a data directory from one.
//!
//! A stopped broker and a running one are read in the same way. The running one first makes a [`LogSnapshot`] of its files,
//! so reading a backlog costs its shards nothing. `docs/backup.md` describes the format.

mod blocks;
mod dump;
mod error;
mod logs;
mod plan;
mod read_only_disk;
mod record;
mod restore;
mod restored_sessions;
mod snapshot;
mod stream_report;
mod summary;

pub use blocks::{BackupReader, BlockWriter};
pub use dump::dump;
pub use error::BackupError;
pub use logs::{Inventory, StoredLogs};
pub use plan::BackupPlan;
pub use record::{BackupRecord, VERSION};
pub use restore::{RestoreReport, check, restore};
pub use snapshot::LogSnapshot;
pub use stream_report::report_streams;
pub use summary::BackupSummary;
