//! A log's directory in the file system, with blocking calls: for recovery, for a stop, and for offline tools.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::fs::{FallocateFlags, fallocate};

use super::disk::{Disk, DiskOperation, FileName};

/// The [`Disk`] that uses real files.
pub struct FileDisk {
    directory: PathBuf,
    /// The file last written stays open, so that its sync reports any write error since.
    written: Option<(FileName, File)>,
}

impl FileDisk {
    /// Creates the directory, durably, if it is not there. Only its owner can enter it, since a log has messages and
    /// password hashes.
    pub fn open(directory: &Path) -> io::Result<Self> {
        let directory = std::path::absolute(directory)?;
        let missing = directory.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        directory.parent().map_or(Ok(()), fs::create_dir_all)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        for parent in directory.ancestors().skip(1).take(missing) {
            File::open(parent)?.sync_all()?;
        }
        Ok(Self { directory, written: None })
    }

    /// The result is shorter than `length` if the file ends before that.
    pub fn read(directory: &Path, file: FileName, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut handle = File::open(directory.join(file.to_string()))?;
        let mut bytes = Vec::with_capacity(length);
        handle.seek(SeekFrom::Start(offset))?;
        handle.take(length as u64).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }

    fn path(&self, file: FileName) -> PathBuf {
        self.directory.join(file.to_string())
    }

    fn writable(&mut self, file: FileName) -> io::Result<&File> {
        let handle = match self.written.take() {
            Some((name, handle)) if name == file => handle,
            _ => File::options().write(true).open(self.path(file))?,
        };
        Ok(&self.written.insert((file, handle)).1)
    }
}

impl Disk for FileDisk {
    fn list(&mut self) -> io::Result<Vec<(FileName, u64)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            if let Some(file) = entry.file_name().to_str().and_then(FileName::parse) {
                files.push((file, entry.metadata()?.len()));
            }
        }
        files.sort_unstable();
        Ok(files)
    }

    fn perform(&mut self, operation: DiskOperation) -> io::Result<Bytes> {
        match operation {
            DiskOperation::Read { file, offset, length } => return Self::read(&self.directory, file, offset, length),
            DiskOperation::Create(file) => drop(File::create(self.path(file))?),
            DiskOperation::Write { file, offset, bytes } | DiskOperation::WriteDirect { file, offset, bytes } => {
                self.writable(file)?.write_all_at(&bytes, offset)?
            }
            DiskOperation::Allocate { file, length } => {
                fallocate(self.writable(file)?, FallocateFlags::empty(), 0, length)?
            }
            DiskOperation::Truncate { file, length } => self.writable(file)?.set_len(length)?,
            DiskOperation::Sync(file) => {
                self.writable(file)?.sync_data()?;
                self.written = None;
            }
            DiskOperation::SyncDirectory => File::open(&self.directory)?.sync_all()?,
            DiskOperation::Rename { from, to } => {
                self.written = None;
                fs::rename(self.path(from), self.path(to))?;
            }
            DiskOperation::Remove(file) => {
                self.written = None;
                fs::remove_file(self.path(file))?;
            }
        }
        Ok(Bytes::new())
    }
}
