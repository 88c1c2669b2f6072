//! A view of a log's directory that never changes it: whatever a store writes stays in memory.
//!
//! A store that is opened on this cuts off a torn tail and replays Raft entries as it would at a start. It sees each
//! file with the length that the file had when this was made, so a broker may go on appending to it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::store::{Disk, DiskOperation, FileDisk, FileName};

/// One file: the first `real_bytes` come from the real file, and the rest was written in memory.
#[derive(Clone, Default)]
struct Overlay {
    real_bytes: u64,
    written: Vec<u8>,
}

impl Overlay {
    fn truncate(&mut self, length: u64) {
        self.real_bytes = self.real_bytes.min(length);
        self.written.resize((length - self.real_bytes) as usize, 0);
    }
}

/// A [`Disk`] that reads real files and keeps all writes in memory.
#[derive(Clone)]
pub struct ReadOnlyDisk {
    directory: PathBuf,
    files: BTreeMap<FileName, Overlay>,
}

impl ReadOnlyDisk {
    /// Only the files in `lengths` are seen.
    pub fn new(directory: &Path, lengths: Vec<(FileName, u64)>) -> Self {
        let files = lengths.into_iter().map(|(file, real_bytes)| (file, Overlay { real_bytes, written: Vec::new() }));
        Self { directory: directory.into(), files: files.collect() }
    }

    fn overlay(&mut self, file: FileName) -> io::Result<&mut Overlay> {
        self.files.get_mut(&file).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn read(&mut self, file: FileName, offset: u64, length: usize) -> io::Result<Bytes> {
        let end = offset + length as u64;
        let overlay = self.overlay(file)?;
        let in_memory = |offset: u64| (offset.saturating_sub(overlay.real_bytes) as usize).min(overlay.written.len());
        let written = Bytes::copy_from_slice(&overlay.written[in_memory(offset)..in_memory(end)]);
        let real = match end.min(overlay.real_bytes).saturating_sub(offset) as usize {
            0 => return Ok(written),
            length => FileDisk::read(&self.directory, file, offset, length)?,
        };
        Ok(if written.is_empty() { real } else { [real, written].concat().into() })
    }
}

impl Disk for ReadOnlyDisk {
    fn list(&mut self) -> io::Result<Vec<(FileName, u64)>> {
        Ok(self.files.iter().map(|(file, it)| (*file, it.real_bytes + it.written.len() as u64)).collect())
    }

    fn perform(&mut self, operation: DiskOperation) -> io::Result<Bytes> {
        match operation {
            DiskOperation::Read { file, offset, length } => return self.read(file, offset, length),
            DiskOperation::Create(file) => _ = self.files.insert(file, Overlay::default()),
            DiskOperation::Remove(file) => _ = self.files.remove(&file),
            DiskOperation::Truncate { file, length } => self.overlay(file)?.truncate(length),
            // A store writes only at the end of a segment, or writes that end again.
            DiskOperation::Write { file, offset, bytes } | DiskOperation::WriteDirect { file, offset, bytes } => {
                let overlay = self.overlay(file)?;
                overlay.truncate(offset);
                overlay.written.extend_from_slice(&bytes);
            }
            DiskOperation::Sync(_) | DiskOperation::SyncDirectory => {}
            // Only drafts are renamed, and all of a draft is in memory.
            DiskOperation::Rename { from, to } => {
                let draft = self.files.remove(&from).ok_or(io::ErrorKind::NotFound)?;
                self.files.insert(to, draft);
            }
            // Only the ballast file is allocated, and a store that is opened for a backup creates none.
            DiskOperation::Allocate { .. } => return Err(io::ErrorKind::Unsupported.into()),
        }
        Ok(Bytes::new())
    }
}
