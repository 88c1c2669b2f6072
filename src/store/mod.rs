//! One append-only log of opaque records in many streams. `docs/storage.md` describes its format and its faults.
//!
//! The [`Store`] reads no clock and does no I/O: it hands out [`Request`]s and is told their results. After a crash it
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

pub use disk::{Disk, DiskActivity, FileName, Operation, Request, RequestId};
pub use file_disk::FileDisk;
pub use memory_disk::MemoryDisk;
pub use problem::{Cause, OpenError, Problem};
pub use record::{Claim, Event, Mark, Note, Record, StreamId, Summary};
pub use salvage::{Report, salvage, verify};
pub(crate) use script::{Script, Wish};
pub use state::{Config, Store};
