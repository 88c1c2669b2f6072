//! One system call on a log's files, which either back end can make.

use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, FallocateFlags, Mode, OFlags};

/// The mode of a new file, before the umask. The log's directory is what keeps other users out.
pub const FILE_MODE: u32 = 0o666;

/// A system call that owns everything that it uses, so that it can outlive its caller.
pub struct DiskCall {
    /// The directory for a call that has a name, and otherwise the file.
    pub fd: Arc<OwnedFd>,
    pub kind: DiskCallKind,
}

pub enum DiskCallKind {
    Open {
        name: CString,
        flags: OFlags,
    },
    Read {
        offset: u64,
        length: usize,
    },
    Write {
        offset: u64,
        bytes: Bytes,
    },
    Allocate {
        length: u64,
    },
    Truncate {
        length: u64,
    },
    /// `fdatasync`
    SyncData,
    /// `fsync`
    SyncAll,
    Rename {
        from: CString,
        to: CString,
    },
    Remove {
        name: CString,
    },
}

/// What a successful [`DiskCall`] yields. A read or a write may be short.
#[derive(Debug)]
pub enum DiskOutput {
    Opened(OwnedFd),
    Read(Vec<u8>),
    Written(usize),
    Done,
}

impl DiskCall {
    /// Makes the call on this thread, which it blocks for as long as the disk takes.
    pub fn perform(self) -> io::Result<DiskOutput> {
        let fd = &*self.fd;
        match self.kind {
            DiskCallKind::Open { name, flags } => {
                return Ok(DiskOutput::Opened(fs::openat(fd, name, flags, Mode::from_raw_mode(FILE_MODE))?));
            }
            DiskCallKind::Read { offset, length } => {
                let mut buffer = Vec::with_capacity(length);
                if length > 0 {
                    rustix::io::pread(fd, spare_capacity(&mut buffer), offset)?;
                }
                return Ok(DiskOutput::Read(buffer));
            }
            DiskCallKind::Write { offset, bytes } => {
                return Ok(DiskOutput::Written(rustix::io::pwrite(fd, &bytes, offset)?));
            }
            DiskCallKind::Allocate { length } => fs::fallocate(fd, FallocateFlags::empty(), 0, length)?,
            DiskCallKind::Truncate { length } => fs::ftruncate(fd, length)?,
            DiskCallKind::SyncData => fs::fdatasync(fd)?,
            DiskCallKind::SyncAll => fs::fsync(fd)?,
            DiskCallKind::Rename { from, to } => fs::renameat(fd, from, fd, to)?,
            DiskCallKind::Remove { name } => fs::unlinkat(fd, name, AtFlags::empty())?,
        }
        Ok(DiskOutput::Done)
    }
}
