//! A simulated disk whose power can fail in the middle of a blocking job, and that can pretend to sync.

use std::io;

use bytes::Bytes;
use springhare::store::{Disk, DiskOperation, FileName, MemoryDisk};

#[derive(Clone)]
pub struct Drive {
    pub disk: MemoryDisk,
    /// How many more operations succeed before the power fails.
    pub power: u64,
    pub skips_syncs: bool,
}

impl Disk for Drive {
    fn list(&mut self) -> io::Result<Vec<(FileName, u64)>> {
        self.disk.list()
    }

    fn perform(&mut self, operation: DiskOperation) -> io::Result<Bytes> {
        self.power = self.power.checked_sub(1).ok_or_else(|| io::Error::other("the power is off"))?;
        match operation {
            DiskOperation::Sync(_) if self.skips_syncs => Ok(Bytes::new()),
            operation => self.disk.perform(operation),
        }
    }
}
