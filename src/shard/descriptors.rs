//! Divides the process's file descriptors, so that clients cannot take those that the logs need.
//!
//! The kernel always hands out the lowest free number. So if a socket is kept only when its number is below a limit,
//! all numbers above the limit are left for other uses, and nothing needs to be counted.

use std::os::fd::{AsFd, AsRawFd};

use rustix::process::{Resource, getrlimit};

use crate::limits;

/// The descriptors that a log needs for writing, syncing and compacting, besides the files that it keeps open or is
/// reading.
const SPARE_PER_LOG: u64 = 8;
/// The descriptors for certificates, the log file and `ctl`.
const SPARE: u64 = 16;

/// How the process's descriptors are divided between the logs, management's sockets and AMQP's sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptors {
    /// How many files each log keeps open, and how many it may read at once.
    pub(super) files_per_log: usize,
    pub management: DescriptorLimit,
    pub amqp: DescriptorLimit,
}

/// A socket of some kind is kept only if its descriptor's number is below this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DescriptorLimit(pub u64);

impl DescriptorLimit {
    pub fn admits(self, socket: &impl AsFd) -> bool {
        (socket.as_fd().as_raw_fd() as u64) < self.0
    }
}

impl Descriptors {
    /// Divides the current limit. It is read every time, since an operator can raise the limit of a running process.
    pub(super) fn now(shards: usize) -> Self {
        Self::divide(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX), shards as u64)
    }

    fn divide(limit: u64, shards: u64) -> Self {
        let files_per_log = (limit / 8 / shards).clamp(2, limits::OPEN_LOG_FILES);
        let management = limit - (shards * (2 * files_per_log + SPARE_PER_LOG) + SPARE).min(limit / 2);
        let amqp = management - (limit / 16).min(limits::MANAGEMENT_DESCRIPTORS);
        Self {
            files_per_log: files_per_log as usize,
            management: DescriptorLimit(management),
            amqp: DescriptorLimit(amqp),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_get_most_descriptors_of_a_low_limit_and_nearly_all_of_a_high_one() {
        let for_amqp = |limit, shards| Descriptors::divide(limit, shards).amqp.0;
        assert_eq!([for_amqp(1024, 1), for_amqp(1024, 16), for_amqp(1024, 128)], [680, 560, 448]);
        assert_eq!(for_amqp(524_288, 16), 519_792);
    }
}
