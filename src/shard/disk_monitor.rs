//! Watches the free disk space from a thread of its own, since asking a file system can block.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use super::resource_limits::ResourceLimits;

const INTERVAL: Duration = Duration::from_millis(100);

/// How much a process without privileges may still write to the file system of `directory`.
pub fn free_disk_bytes(directory: &Path) -> Option<u64> {
    rustix::fs::statvfs(directory).ok().map(|it| it.f_bavail.saturating_mul(it.f_frsize))
}

/// A thread that polls the free disk space. It ends when this value is dropped.
pub struct DiskMonitor {
    _stop: mpsc::Sender<()>,
}

impl DiskMonitor {
    /// Calls `report(true)` when the free space falls below its limit, and `report(false)` when it recovers. The
    /// first check is made before this returns.
    pub fn start(
        directory: PathBuf,
        limits: Arc<ResourceLimits>,
        report: impl Fn(bool) + Send + 'static,
    ) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let mut was_short = false;
        let mut check = move || {
            // If the file system cannot be asked, the log's own errors will show that.
            let Some(free_bytes) = free_disk_bytes(&directory) else { return };
            let limit_bytes = limits.disk_free_bytes();
            let is_short = free_bytes < limit_bytes;
            if was_short != is_short {
                was_short = is_short;
                let text = if is_short {
                    "low on disk: publishers that add to a backlog wait"
                } else {
                    "the disk has room again"
                };
                tracing::warn!(free_bytes, limit_bytes, "{text}");
                report(is_short);
            }
        };
        check();
        thread::Builder::new().name("monitor".into()).spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                check();
            }
        })?;
        Ok(Self { _stop: stop })
    }
}
