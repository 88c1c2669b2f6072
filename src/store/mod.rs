//! A shard's append-only log of opaque records. `docs/storage.md` describes its format and how it handles faults.
//!
//! Records belong to lanes. Within a lane, each record has a rising sequence number (seq). A record is live from its
//! append until it is settled. A log position is safe once all before it is synced or, with a sync interval, written.
//!
//! The [`Store`] reads no clock and does no I/O: it returns [`DiskRequest`]s and is given their results. After a crash
//! it holds a prefix of the appends and settlements, which includes everything that it has synced.

mod checkpoint;
mod compactor;
mod config;
mod disk;
mod fetches;
mod file_disk;
mod footer;
mod format;
mod lane;
mod lanes;
mod log_tail;
mod log_writer;
mod memory_disk;
mod problem;
mod read_scheduler;
mod recent_pages;
mod record;
mod recovery;
mod regrouping;
pub(crate) mod replay;
mod salvage;
mod segment_compaction;
mod seq_set;
mod state_machine;
#[cfg(test)]
mod tests;
mod write_batch;
mod write_policy;

pub use config::StoreConfig;
pub use disk::{Disk, DiskActivity, DiskOperation, DiskRequest, DiskRequestId, FileName};
pub use file_disk::FileDisk;
pub use memory_disk::MemoryDisk;
pub use problem::{OpenError, Problem, ProblemCause};
pub use record::{CommitPoint, LaneEntry, LaneId, LaneSummary, LogPosition, Record, RecordNote, StoreEvent};
pub use salvage::{VerifyReport, salvage, verify};
pub use state_machine::Store;
pub(crate) use write_batch::{BatchSlices, EncodedBatch, FetchRequest, WriteBatch};
