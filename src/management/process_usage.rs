//! Reads the broker's use of memory, descriptors and disk from the operating system.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

use crate::shard::free_disk_bytes;

/// The resources of the broker's process at one moment. A figure that cannot be read is 0.
pub struct ProcessUsage {
    pub resident_bytes: u64,
    pub descriptors: u64,
    pub descriptor_limit: u64,
    pub free_disk_bytes: u64,
}

impl ProcessUsage {
    pub fn measure(data_dir: &Path) -> Self {
        let pages =
            fs::read_to_string("/proc/self/statm").ok().and_then(|it| it.split(' ').nth(1)?.parse::<u64>().ok());
        Self {
            resident_bytes: pages.unwrap_or(0) * rustix::param::page_size() as u64,
            descriptors: fs::read_dir("/proc/self/fd").map_or(0, |entries| entries.count() as u64),
            descriptor_limit: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
            free_disk_bytes: free_disk_bytes(data_dir).unwrap_or(0),
        }
    }
}
