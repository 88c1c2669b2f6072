//! Reads the broker's use of memory, descriptors and disk from the operating system.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

use crate::shard::free_disk_bytes;

/// The resources of the broker's process at one moment. A figure that cannot be read is 0.
pub struct ProcessUsage {
    pub resident_bytes: u64,
    /// The part of the resident memory that files back, such as the program itself.
    pub file_backed_bytes: u64,
    pub descriptors: u64,
    pub descriptor_limit: u64,
    pub free_disk_bytes: u64,
}

impl ProcessUsage {
    pub fn measure(data_dir: &Path) -> Self {
        let pages = fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let bytes = |column| {
            let count: u64 = pages.split(' ').nth(column).and_then(|it| it.parse().ok()).unwrap_or(0);
            count * rustix::param::page_size() as u64
        };
        Self {
            resident_bytes: bytes(1),
            file_backed_bytes: bytes(2),
            descriptors: open_descriptors(),
            descriptor_limit: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
            free_disk_bytes: free_disk_bytes(data_dir).unwrap_or(0),
        }
    }
}

/// Since Linux 6.2 the directory's size is the number of its entries, which saves reading them all.
fn open_descriptors() -> u64 {
    const DIRECTORY: &str = "/proc/self/fd";
    let size = fs::metadata(DIRECTORY).ok().map(|it| it.len()).filter(|size| *size > 0);
    size.unwrap_or_else(|| fs::read_dir(DIRECTORY).map_or(0, |entries| entries.count() as u64))
}
