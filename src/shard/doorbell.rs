//! Wakes a shard from another thread, and makes a system call only if the shard is asleep.
//!
//! The shard announces its sleep and then checks for work once more. The sender queues its work and then checks whether
//! the shard is asleep. With a fence on both sides, at least one of them sees what the other did.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering, fence};

use rustix::event::{EventfdFlags, eventfd};

/// An eventfd that a shard's I/O back end polls, with a flag that says whether the shard needs it to wake up.
///
/// The flag is written in every turn, so no two doorbells share a pair of cache lines.
#[derive(Debug)]
#[repr(align(128))]
pub struct Doorbell {
    is_asleep: AtomicBool,
    event: OwnedFd,
}

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        Ok(Self { is_asleep: false.into(), event: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)? })
    }

    /// Wakes the shard if it is asleep. Call this after the work has been queued.
    pub fn ring(&self) {
        fence(Ordering::SeqCst);
        if self.is_asleep.load(Ordering::Relaxed) && self.is_asleep.swap(false, Ordering::Relaxed) {
            // Every write wakes the shard's poll, so the counter is never read. It would fill after 2^64 rings.
            let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
        }
    }

    pub fn announce_sleep(&self) {
        self.is_asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub fn announce_waking(&self) {
        self.is_asleep.store(false, Ordering::Relaxed);
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
