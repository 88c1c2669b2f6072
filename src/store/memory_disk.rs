//! A simulated disk for tests, which guarantees no more than Linux does. One seed decides all its faults.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use bytes::Bytes;
use fastrand::Rng;

use super::disk::{Disk, DiskOperation, FileName};
use super::format::BLOCK_BYTES;

const SECTOR_BYTES: usize = 512;

/// A file's contents in the page cache and on the disk.
#[derive(Clone, Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
    /// What direct writes have covered since the last sync. Only the disk's own cache has that.
    direct_writes: Vec<Range<usize>>,
}

impl Inode {
    /// Brings the file's length to the disk, and the first `kept()` bytes of each dirty sector.
    fn write_back(&mut self, length: usize, mut kept: impl FnMut() -> usize) {
        resize(&mut self.durable, length);
        self.direct_writes.clear();
        for sector in std::mem::take(&mut self.dirty_sectors) {
            let start = sector * SECTOR_BYTES;
            let end = (start + kept()).min(length).min(self.cached.len());
            if start < end {
                self.durable[start..end].copy_from_slice(&self.cached[start..end]);
            }
        }
    }

    /// After a failed sync, the dirty sectors are never written. Reads still show what went through the page cache, but
    /// may not show a direct write.
    fn forget_unsynced(&mut self, rng: &mut Rng) {
        self.dirty_sectors.clear();
        for lost in self.direct_writes.drain(..).filter(|_| rng.bool()) {
            let mut old = self.durable.get(lost.start..).unwrap_or_default().to_vec();
            resize(&mut old, lost.len());
            if let Some(shown) = self.cached.get_mut(lost) {
                shown.copy_from_slice(&old);
            }
        }
    }
}

/// `Vec::resize` goes byte by byte in a build with debug assertions, where it would take most of the time.
fn resize(bytes: &mut Vec<u8>, length: usize) {
    bytes.truncate(length);
    bytes.extend_from_slice(&vec![0; length - bytes.len()]);
}

/// A change of the directory, which a crash keeps or loses whole.
#[derive(Clone)]
struct Relink {
    removed: Option<FileName>,
    added: Option<(FileName, u64)>,
}

impl Relink {
    fn apply(&self, names: &mut BTreeMap<FileName, u64>) {
        if let Some(removed) = &self.removed {
            names.remove(removed);
        }
        if let Some((file, inode)) = self.added {
            names.insert(file, inode);
        }
    }
}

/// The [`Disk`] that keeps its files in memory, and can crash, fill up and fail.
#[derive(Clone)]
pub struct MemoryDisk {
    rng: Rng,
    inodes: BTreeMap<u64, Inode>,
    names: BTreeMap<FileName, u64>,
    durable_names: BTreeMap<FileName, u64>,
    relinks: Vec<Relink>,
    capacity_bytes: Option<u64>,
    fails_syncs: bool,
    operations_left: Option<u64>,
}

impl MemoryDisk {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            inodes: BTreeMap::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            relinks: Vec::new(),
            capacity_bytes: None,
            fails_syncs: false,
            operations_left: None,
        }
    }

    pub fn used_bytes(&self) -> u64 {
        self.names.values().map(|inode| self.inodes[inode].cached.len() as u64).sum()
    }

    /// Limits the total size of all files.
    pub fn set_capacity(&mut self, bytes: Option<u64>) {
        self.capacity_bytes = bytes;
    }

    /// As in Linux, a failed sync forgets that the data was still to be written.
    pub fn fail_syncs(&mut self, fails: bool) {
        self.fails_syncs = fails;
    }

    /// After this many more operations, all fail until the next crash. This is how to crash inside a blocking call.
    pub fn die_after(&mut self, operations: Option<u64>) {
        self.operations_left = operations;
    }

    pub fn flip_bit(&mut self, file: FileName, offset: u64, bit: u8) -> io::Result<()> {
        let inode = self.inode(file)?;
        for byte in [&mut inode.cached, &mut inode.durable].into_iter().flat_map(|bytes| bytes.get_mut(offset as usize))
        {
            *byte ^= 1 << bit;
        }
        Ok(())
    }

    /// A power cut. Of what was not synced, any part may be kept.
    pub fn crash(&mut self) {
        self.operations_left = None;
        self.relinks.retain(|_| self.rng.bool());
        self.sync_directory();
        for inode in self.inodes.values_mut() {
            let old = inode.durable.len();
            let new = inode.cached.len();
            let length = [old, new, new, self.rng.usize(old.min(new)..=old.max(new))][self.rng.usize(..4)];
            let harmed_percent = [0, 3, 50, 100][self.rng.usize(..4)];
            inode.write_back(length, || {
                if self.rng.u8(..100) >= harmed_percent {
                    SECTOR_BYTES
                } else if self.rng.bool() {
                    0
                } else {
                    self.rng.usize(..SECTOR_BYTES)
                }
            });
            inode.cached.clone_from(&inode.durable);
        }
    }

    fn sync_directory(&mut self) {
        for relink in self.relinks.drain(..) {
            relink.apply(&mut self.durable_names);
        }
        self.names.clone_from(&self.durable_names);
        let linked: BTreeSet<_> = self.names.values().collect();
        self.inodes.retain(|number, _| linked.contains(number));
    }

    fn relink(&mut self, removed: Option<FileName>, added: Option<(FileName, u64)>) {
        let relink = Relink { removed, added };
        relink.apply(&mut self.names);
        self.relinks.push(relink);
    }

    fn number(&self, file: FileName) -> io::Result<u64> {
        self.names.get(&file).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn inode(&mut self, file: FileName) -> io::Result<&mut Inode> {
        Ok(self.inodes.entry(self.number(file)?).or_default())
    }

    /// Writes as much as there is room for.
    fn write(&mut self, file: FileName, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let room = self.capacity_bytes.map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used_bytes()));
        let inode = self.inode(file)?;
        let end = (offset + bytes.len()).min(inode.cached.len().saturating_add(room as usize));
        if offset < end {
            let length = end.max(inode.cached.len());
            resize(&mut inode.cached, length);
            inode.cached[offset..end].copy_from_slice(&bytes[..end - offset]);
            inode.dirty_sectors.extend(offset / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES));
        }
        if end < offset + bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

impl Disk for MemoryDisk {
    fn list(&mut self) -> io::Result<Vec<(FileName, u64)>> {
        Ok(self.names.iter().map(|(file, inode)| (*file, self.inodes[inode].cached.len() as u64)).collect())
    }

    fn perform(&mut self, operation: DiskOperation) -> io::Result<Bytes> {
        if let Some(left) = &mut self.operations_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the disk is dead"))?;
        }
        match operation {
            DiskOperation::Read { file, offset, length } => {
                let rest = self.inode(file)?.cached.get(offset as usize..).unwrap_or_default();
                return Ok(Bytes::copy_from_slice(&rest[..length.min(rest.len())]));
            }
            DiskOperation::Create(file) if self.names.contains_key(&file) => self.inode(file)?.cached.clear(),
            DiskOperation::Create(file) => {
                let number = self.inodes.last_key_value().map_or(0, |(last, _)| last + 1);
                self.inodes.insert(number, Inode::default());
                self.relink(None, Some((file, number)));
            }
            DiskOperation::Write { file, offset, bytes } => self.write(file, offset as usize, &bytes)?,
            DiskOperation::WriteDirect { file, offset, bytes } => {
                let range = offset as usize..offset as usize + bytes.len();
                let numbers = [range.start, range.end];
                assert!(numbers.iter().all(|it| it.is_multiple_of(BLOCK_BYTES as usize)), "a direct write is aligned");
                self.inode(file)?.direct_writes.push(range.clone());
                self.write(file, range.start, &bytes)?;
            }
            DiskOperation::Allocate { file, length } => {
                let start = self.inode(file)?.cached.len();
                let written = self.write(file, start, &vec![0; (length as usize).saturating_sub(start)]);
                self.inode(file)?.dirty_sectors.split_off(&start.div_ceil(SECTOR_BYTES));
                written?;
            }
            DiskOperation::Truncate { file, length } => resize(&mut self.inode(file)?.cached, length as usize),
            DiskOperation::Sync(file) if self.fails_syncs => {
                let mut rng = self.rng.fork();
                self.inode(file)?.forget_unsynced(&mut rng);
                return Err(io::Error::other("the sync failed"));
            }
            DiskOperation::Sync(file) => {
                let inode = self.inode(file)?;
                inode.write_back(inode.cached.len(), || SECTOR_BYTES);
            }
            DiskOperation::SyncDirectory if self.fails_syncs => return Err(io::Error::other("the sync failed")),
            DiskOperation::SyncDirectory => self.sync_directory(),
            DiskOperation::Rename { from, to } => self.relink(Some(from), Some((to, self.number(from)?))),
            DiskOperation::Remove(file) => {
                self.number(file)?;
                self.relink(Some(file), None);
            }
        }
        Ok(Bytes::new())
    }
}
