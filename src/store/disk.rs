//! What the store asks of the directory that holds its log.

use std::fmt;
use std::io;

use bytes::Bytes;

/// The name of a file in a log's directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FileName {
    Segment(u64),
    /// The compacted copy of a segment, until it takes that segment's name.
    Draft(u64),
    /// A file that reserves space, and is removed when the disk is full.
    Ballast,
}

impl FileName {
    pub fn parse(name: &str) -> Option<Self> {
        let id = name.split('.').next().and_then(|digits| digits.parse().ok()).unwrap_or(0);
        [Self::Segment(id), Self::Draft(id), Self::Ballast].into_iter().find(|file| file.to_string() == name)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Segment(id) => write!(formatter, "{id:012}.segment"),
            Self::Draft(id) => write!(formatter, "{id:012}.draft"),
            Self::Ballast => formatter.write_str("ballast"),
        }
    }
}

/// One operation on the log's files. Only `Read` yields bytes. A file is never renamed, replaced or removed
/// while another operation uses it.
#[derive(Clone, Debug)]
pub enum DiskOperation {
    /// Makes an empty file, or empties an existing one.
    Create(FileName),
    /// Yields fewer bytes only at the end of the file.
    Read {
        file: FileName,
        offset: u64,
        length: usize,
    },
    Write {
        file: FileName,
        offset: u64,
        bytes: Bytes,
    },
    /// Like `Write`, but past the page cache where the file system can do that. It needs a sync just the same. The
    /// offset and the length are multiples of 4,096.
    WriteDirect {
        file: FileName,
        offset: u64,
        bytes: Bytes,
    },
    Allocate {
        file: FileName,
        length: u64,
    },
    Truncate {
        file: FileName,
        length: u64,
    },
    Sync(FileName),
    SyncDirectory,
    Rename {
        from: FileName,
        to: FileName,
    },
    Remove(FileName),
}

impl DiskOperation {
    pub(super) fn read(segment: u64, offset: u32, length: u32) -> Self {
        Self::Read { file: FileName::Segment(segment), offset: offset.into(), length: length as usize }
    }
}

/// An operation, and the id under which its result is reported to the store.
#[derive(Debug)]
pub struct DiskRequest {
    pub id: DiskRequestId,
    pub operation: DiskOperation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskRequestId(pub(super) DiskRequester);

/// The part of the store that has made a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DiskRequester {
    Writer,
    Compactor,
    Fetch(usize),
}

/// The disk operations that a store is waiting for. A number that stays the same between two samples shows that the
/// disk has made no progress. Compaction is left out, since nobody waits for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskActivity {
    /// While a write or sync of the log is under way, how many have completed before it.
    pub write: Option<u64>,
    /// The number of bytes that this write or sync covers.
    pub write_bytes: usize,
    /// While any read is under way, how many have completed.
    pub read: Option<u64>,
}

/// One log's directory, with blocking calls.
pub trait Disk {
    /// The log's files and their lengths, sorted. Other files are left out.
    fn list(&mut self) -> io::Result<Vec<(FileName, u64)>>;
    fn perform(&mut self, operation: DiskOperation) -> io::Result<Bytes>;
}
