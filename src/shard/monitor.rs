//! Watches the free disk space from a thread of its own, since asking a file system can block.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

const INTERVAL: Duration = Duration::from_millis(100);

/// What a process without privileges may still write to the file system of `directory`.
pub fn free_disk_bytes(directory: &Path) -> Option<u64> {
    rustix::fs::statvfs(directory).ok().map(|it| it.f_bavail.saturating_mul(it.f_frsize))
}

/// The watch ends when this is dropped.
pub struct Monitor {
    _stop: mpsc::Sender<()>,
}

impl Monitor {
    /// Calls `report` whenever it changes whether less than `limit_bytes` are free. The first look is taken at once.
    pub fn start(directory: PathBuf, limit_bytes: u64, report: impl Fn(bool) + Send + 'static) -> io::Result<Self> {
        let ((stop, stopped), mut was_short) = (mpsc::channel(), false);
        let mut look = move || {
            // A disk that cannot even be asked shows in the log's own errors.
            let Some(free_bytes) = free_disk_bytes(&directory) else { return };
            let is_short = free_bytes < limit_bytes;
            if std::mem::replace(&mut was_short, is_short) != is_short {
                let news = if is_short {
                    "low on disk: publishers that add to a backlog wait"
                } else {
                    "the disk has room again"
                };
                tracing::warn!(free_bytes, limit_bytes, "{news}");
                report(is_short);
            }
        };
        look();
        thread::Builder::new().name("monitor".into()).spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                look();
            }
        })?;
        Ok(Self { _stop: stop })
    }
}
