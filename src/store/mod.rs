//! One append-only log of opaque records in many streams. `docs/storage.md` describes its format and its faults.
//!
//! The [`Store`] reads no clock and does no I/O: it hands out [`DiskRequest`]s and is told their results. After a crash it
//! holds a prefix of what was appended and settled, which includes everything that it has called safe.

mod blocking;
mod checkpoint;
mod compaction;
mod disk;
mod fetch;
mod file_disk;
mod footer;
mod format;
mod janitor;
mod memory_disk;
mod problem;
mod ranges;
mod reads;
mod record;
mod recovery;
pub(crate) mod replay;
mod salvage;
mod script;
mod state;
mod stream;
mod streams;
mod tail;
#[cfg(test)]
mod tests;
mod writer;

pub use disk::{Disk, DiskActivity, DiskOperation, DiskRequest, DiskRequestId, FileName};
pub use file_disk::FileDisk;
pub use memory_disk::MemoryDisk;
pub use problem::{OpenError, Problem, ProblemCause};
pub use record::{LaneEntry, LaneId, LaneSummary, LogPosition, Record, RecordNote, StoreEvent};
pub use salvage::{VerifyReport, salvage, verify};
pub(crate) use script::{FetchRequest, WriteBatch};
pub use state::{Store, StoreConfig};
