//! The threads that make a shard's disk calls when it has no io_uring, so that a slow disk never blocks the shard.
//!
//! Reads have threads of their own, so the log's writes and syncs never queue behind them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::OFlags;
use tokio::runtime::{Builder, Runtime};

use super::core_placement::confine_this_thread;
use super::disk_call::{DiskCall, DiskCallKind, DiskOutput};
use crate::id::ShardId;

/// The most threads for reads. A pool starts with one thread, and grows while all of its threads are busy.
const READ_THREADS: usize = 8;
/// The most threads for all other calls. The log's writer and its compactor each make one call at a time.
const WRITE_THREADS: usize = 2;

/// A call's key and its result.
type DiskCompletion = (u32, io::Result<DiskOutput>);

/// One shard's threads for disk calls. The runtimes are used only for their pools of blocking threads.
pub struct DiskPool {
    readers: Runtime,
    writers: Runtime,
    reporter: Arc<CompletionReporter>,
    completions: mpsc::Receiver<DiskCompletion>,
}

/// The threads' way back to the shard.
struct CompletionReporter {
    completions: mpsc::Sender<DiskCompletion>,
    /// An eventfd that is written after each completion. Every write wakes the shard, so the counter is never read.
    event: OwnedFd,
}

impl DiskPool {
    /// The threads run on `cores`. If there are none, they run wherever the calling thread may.
    pub fn new(shard: ShardId, cores: &[usize]) -> io::Result<Self> {
        let (sender, completions) = mpsc::channel();
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self {
            readers: start_threads(format!("disk-read-{}", shard.0), READ_THREADS, cores.into())?,
            writers: start_threads(format!("disk-write-{}", shard.0), WRITE_THREADS, cores.into())?,
            reporter: Arc::new(CompletionReporter { completions: sender, event }),
            completions,
        })
    }

    /// The descriptor that signals each completion to an edge-triggered poll.
    pub fn event(&self) -> BorrowedFd<'_> {
        self.reporter.event.as_fd()
    }

    pub fn start(&self, call: DiskCall, key: u32) {
        let threads = match call.kind {
            DiskCallKind::Read { .. } => &self.readers,
            // Nearly every file that is opened, and not created, is opened for a read.
            DiskCallKind::Open { flags, .. } if !flags.contains(OFlags::CREATE) => &self.readers,
            _ => &self.writers,
        };
        let reporter = Arc::clone(&self.reporter);
        threads.spawn_blocking(move || {
            // The send fails only if the shard has stopped.
            let _ = reporter.completions.send((key, call.perform()));
            let _ = rustix::io::write(&reporter.event, &1u64.to_ne_bytes());
        });
    }

    pub fn next_completion(&self) -> Option<DiskCompletion> {
        self.completions.try_recv().ok()
    }
}

fn start_threads(name: String, most: usize, cores: Vec<usize>) -> io::Result<Runtime> {
    let runtime = Builder::new_current_thread()
        .thread_name(name)
        .max_blocking_threads(most)
        .thread_keep_alive(Duration::MAX)
        .on_thread_start(move || confine_this_thread(&cores))
        .build()?;
    // The first thread starts now and never ends. So calls are still made if the process later reaches its limit on
    // threads.
    runtime.spawn_blocking(|| ());
    Ok(runtime)
}
