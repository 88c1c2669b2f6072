//! Carries out a store's disk requests through the shard's io_uring, so that a slow disk never blocks the shard.
//!
//! A task owns all memory and descriptors that the kernel uses on its behalf, until the completion arrives. The store
//! bounds the number of tasks.

use std::collections::VecDeque;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};
use slab::Slab;

use super::uring::Uring;
use crate::store::{DiskOperation, DiskRequest, DiskRequestId, FileName};

/// A file of the log that is kept open.
struct OpenFile {
    fd: Arc<OwnedFd>,
    /// The value of [`DiskDriver::uses`] when the file was last used. The least recently used file is closed first.
    last_use: u64,
    /// Whether the file has been written since its last sync. Such a file stays open, so that the sync is sure to
    /// report any error since the write.
    is_unsynced: bool,
}

/// A disk request in progress. It may take several io_uring operations: an open, and more after a short read or write.
struct DiskTask {
    request: DiskRequest,
    /// `None` while the file is being opened, and for operations on the directory.
    fd: Option<Arc<OwnedFd>>,
    paths: Vec<CString>,
    buffer: Vec<u8>,
    done_bytes: usize,
    started: Instant,
}

impl DiskTask {
    /// The file that must be open for the operation.
    fn file(&self) -> Option<FileName> {
        match self.request.operation {
            DiskOperation::Create(file)
            | DiskOperation::Read { file, .. }
            | DiskOperation::Write { file, .. }
            | DiskOperation::Allocate { file, .. }
            | DiskOperation::Truncate { file, .. }
            | DiskOperation::Sync(file) => Some(file),
            DiskOperation::SyncDirectory | DiskOperation::Rename { .. } | DiskOperation::Remove(_) => None,
        }
    }

    fn path(&mut self, file: FileName) -> io::Result<*const libc::c_char> {
        self.paths.push(CString::new(file.to_string())?);
        Ok(self.paths[self.paths.len() - 1].as_ptr())
    }

    /// The next io_uring operation of this task.
    fn next_entry(&mut self, directory: Fd) -> io::Result<squeue::Entry> {
        let fd = self.fd.as_ref().map_or(directory, |fd| Fd(fd.as_raw_fd()));
        let done = self.done_bytes;
        let open = |path, flags| opcode::OpenAt::new(directory, path).flags(libc::O_RDWR | libc::O_CLOEXEC | flags);
        Ok(match (&self.request.operation, self.file().filter(|_| self.fd.is_none())) {
            (&DiskOperation::Create(file), _) => {
                open(self.path(file)?, libc::O_CREAT | libc::O_TRUNC).mode(0o666).build()
            }
            (_, Some(file)) => open(self.path(file)?, 0).build(),
            (&DiskOperation::Read { offset, length, .. }, _) => {
                self.buffer.resize(length, 0);
                let rest = &mut self.buffer[done..];
                opcode::Read::new(fd, rest.as_mut_ptr(), rest.len() as u32).offset(offset + done as u64).build()
            }
            (DiskOperation::Write { offset, bytes, .. }, _) => {
                let rest = &bytes[done..];
                opcode::Write::new(fd, rest.as_ptr(), rest.len() as u32).offset(offset + done as u64).build()
            }
            (&DiskOperation::Allocate { length, .. }, _) => opcode::Fallocate::new(fd, length).build(),
            // This needs Linux 6.9. Only recovery truncates, and that does not come through the ring.
            (&DiskOperation::Truncate { length, .. }, _) => opcode::Ftruncate::new(fd, length).build(),
            (DiskOperation::Sync(_), _) => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
            (DiskOperation::SyncDirectory, _) => opcode::Fsync::new(directory).build(),
            (&DiskOperation::Rename { from, to }, _) => {
                opcode::RenameAt::new(directory, self.path(from)?, directory, self.path(to)?).build()
            }
            (&DiskOperation::Remove(file), _) => opcode::UnlinkAt::new(directory, self.path(file)?).build(),
        })
    }

    /// Records a successful operation. Returns the request's outcome, or `None` if a short read or write must continue.
    fn progress(&mut self, bytes: usize) -> Option<io::Result<Bytes>> {
        self.done_bytes += bytes;
        match &self.request.operation {
            DiskOperation::Read { length, .. } if bytes > 0 && self.done_bytes < *length => None,
            DiskOperation::Write { bytes: all, .. } if self.done_bytes < all.len() => {
                (bytes == 0).then(|| Err(io::ErrorKind::WriteZero.into()))
            }
            _ => {
                self.buffer.truncate(self.done_bytes);
                Some(Ok(std::mem::take(&mut self.buffer).into()))
            }
        }
    }
}

/// Runs the disk requests of one log, and keeps its recently used files open.
pub struct DiskDriver {
    directory: File,
    descriptors: HashMap<FileName, OpenFile>,
    uses: u64,
    tasks: Slab<DiskTask>,
    /// How many files are kept open. Each task may hold one more, so reads wait while there are this many tasks.
    open_files: usize,
    waiting_reads: VecDeque<DiskRequest>,
}

impl DiskDriver {
    /// The directory must exist. The keys of disk operations are this driver's own, so an io_uring can serve only one
    /// driver.
    pub fn open(directory: &Path, open_files: usize) -> io::Result<Self> {
        Ok(Self {
            directory: File::open(directory)?,
            descriptors: HashMap::default(),
            uses: 0,
            tasks: Slab::new(),
            open_files,
            waiting_reads: VecDeque::new(),
        })
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty()
    }

    /// How long the task has taken, if it is a sync.
    pub fn sync_time(&self, key: u32) -> Option<Duration> {
        let task = &self.tasks[key as usize];
        (matches!(task.request.operation, DiskOperation::Sync(_)) && task.fd.is_some()).then(|| task.started.elapsed())
    }

    /// Starts a request. An error from this or from [`Self::advance`] is io_uring's own. The disk's errors are returned
    /// as results for the store.
    pub fn start(&mut self, request: DiskRequest, uring: &mut Uring) -> io::Result<()> {
        match request.operation {
            DiskOperation::Read { .. } if self.tasks.len() >= self.open_files => {
                self.waiting_reads.push_back(request);
                return Ok(());
            }
            // A removed file's blocks are freed by whoever drops the last reference to it. Closing the file first
            // leaves that work to the kernel's worker thread.
            DiskOperation::Create(file) | DiskOperation::Remove(file) => {
                self.descriptors.retain(|name, _| *name != file)
            }
            DiskOperation::Rename { from, to } => self.descriptors.retain(|name, _| ![from, to].contains(name)),
            _ => {}
        }
        let task = DiskTask {
            request,
            fd: None,
            paths: Vec::new(),
            buffer: Vec::new(),
            done_bytes: 0,
            started: Instant::now(),
        };
        let key = self.tasks.insert(task);
        self.submit(key, uring)
    }

    fn submit(&mut self, key: usize, uring: &mut Uring) -> io::Result<()> {
        let task = &mut self.tasks[key];
        if let Some(descriptor) = task.file().and_then(|file| self.descriptors.get_mut(&file)) {
            self.uses += 1;
            descriptor.last_use = self.uses;
            match task.request.operation {
                DiskOperation::Write { .. } => descriptor.is_unsynced = true,
                DiskOperation::Sync(_) => descriptor.is_unsynced = false,
                _ => {}
            }
            task.fd = Some(Arc::clone(&descriptor.fd));
        }
        let entry = task.next_entry(Fd(self.directory.as_raw_fd()))?;
        // SAFETY: The entry points only into heap memory that the task owns. That is not touched or freed before the
        // completion is passed to `advance`, and is leaked if the driver is dropped first.
        unsafe { uring.start_disk(entry, key as u32) }
    }

    /// Takes a completion from the ring, and returns the request's result if that was its last step.
    pub fn advance(
        &mut self,
        key: u32,
        result: i32,
        uring: &mut Uring,
    ) -> io::Result<Option<(DiskRequestId, io::Result<Bytes>)>> {
        let key = key as usize;
        let task = &mut self.tasks[key];
        let outcome = match task.file().filter(|_| task.fd.is_none()) {
            _ if result == -libc::EINTR => None,
            _ if result < 0 => Some(Err(io::Error::from_raw_os_error(-result))),
            Some(file) => {
                let is_done = matches!(task.request.operation, DiskOperation::Create(_));
                // SAFETY: The task was opening its file, so the result is a new descriptor that nothing else owns.
                self.keep_open(file, unsafe { OwnedFd::from_raw_fd(result) });
                is_done.then(|| Ok(Bytes::new()))
            }
            None => task.progress(result as usize),
        };
        let Some(outcome) = outcome else { return self.submit(key, uring).map(|()| None) };
        let request = self.tasks.remove(key).request.id;
        if let Some(read) = self.waiting_reads.pop_front_if(|_| self.tasks.len() < self.open_files) {
            self.start(read, uring)?;
        }
        Ok(Some((request, outcome)))
    }

    /// Keeps a newly opened file open, and closes the least recently used one if there are too many.
    fn keep_open(&mut self, file: FileName, fd: OwnedFd) {
        if self.descriptors.len() >= self.open_files && !self.descriptors.contains_key(&file) {
            let closable = self.descriptors.iter().filter(|(_, descriptor)| !descriptor.is_unsynced);
            if let Some((&oldest, _)) = closable.min_by_key(|(_, descriptor)| descriptor.last_use) {
                self.descriptors.remove(&oldest);
            }
        }
        self.descriptors.entry(file).or_insert(OpenFile { fd: Arc::new(fd), last_use: self.uses, is_unsynced: false });
    }
}

impl Drop for DiskDriver {
    fn drop(&mut self) {
        // The kernel may still use the memory of unfinished tasks.
        for task in self.tasks.drain() {
            std::mem::forget(task);
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::event::{EventfdFlags, eventfd};

    use super::*;
    use crate::shard::uring::UringEvent;
    use crate::store::{self, FileDisk, LaneEntry, LaneId, RecordNote, Store, StoreConfig};

    /// Runs the store, on a clock that jumps to each deadline, until it is idle. Returns the payloads fetched.
    fn run(store: &mut Store, driver: &mut DiskDriver, uring: &mut Uring) -> Vec<Bytes> {
        let (mut now, mut payloads) = (0, Vec::new());
        while let Some(deadline) = if driver.is_idle() { store.next_deadline() } else { Some(now) } {
            now = deadline.max(now);
            while let Some(request) = store.poll(now) {
                driver.start(request, uring).unwrap();
            }
            assert!(driver.tasks.len() <= driver.open_files + 2 && driver.descriptors.len() <= driver.open_files + 2);
            if !driver.is_idle() {
                uring.enter(None).unwrap();
            }
            while let Some(UringEvent::Disk { key, result }) = uring.next_event() {
                if let Some((request, result)) = driver.advance(key, result, uring).unwrap() {
                    store.complete(request, Ok(result.unwrap()));
                }
            }
            while let Some(event) = store.next_event() {
                if let store::StoreEvent::Fetched { records, .. } = event {
                    payloads.extend(records.into_iter().map(|record| record.payload));
                }
            }
        }
        payloads
    }

    #[test]
    fn a_log_is_written_compacted_and_read_through_the_ring() {
        let (directory, doorbell) = (tempfile::tempdir().unwrap(), eventfd(0, EventfdFlags::CLOEXEC).unwrap());
        let mut disk = FileDisk::open(directory.path()).unwrap();
        let mut store =
            Store::open(&mut disk, StoreConfig { segment_bytes: 64 << 10, ..StoreConfig::default() }).unwrap();
        let (mut driver, mut uring) =
            (DiskDriver::open(directory.path(), 128).unwrap(), Uring::new(&doorbell).unwrap());
        let lane_id = LaneId { owner: 1, lane: 0 };
        for byte in 0..=255 {
            let entry = LaneEntry { lane_id, seq: store.reserve(lane_id), weight: 0, note: RecordNote::new() };
            store.append(&[entry], &[&[byte; 2000]]);
        }
        [0..7, 8..200, 201..256].into_iter().for_each(|seqs| store.settle(lane_id, seqs, 0));
        run(&mut store, &mut driver, &mut uring);
        store.fetch(lane_id, 0..256, 10_000);

        assert_eq!(run(&mut store, &mut driver, &mut uring), [vec![7; 2000], vec![200; 2000]]);
        let report = store::verify(&mut disk).unwrap();
        assert_eq!((report.records, report.problems), (2, Vec::new()));
    }

    #[test]
    fn many_files_are_read_with_few_descriptors() {
        let (directory, doorbell) = (tempfile::tempdir().unwrap(), eventfd(0, EventfdFlags::CLOEXEC).unwrap());
        let mut disk = FileDisk::open(directory.path()).unwrap();
        let mut store =
            Store::open(&mut disk, StoreConfig { segment_bytes: 4 << 10, ..StoreConfig::default() }).unwrap();
        let (mut driver, mut uring) = (DiskDriver::open(directory.path(), 2).unwrap(), Uring::new(&doorbell).unwrap());
        let lane_ids = Vec::from_iter((1..=20).map(|owner| LaneId { owner, lane: 0 }));
        for &lane_id in &lane_ids {
            let entry = LaneEntry { lane_id, seq: store.reserve(lane_id), weight: 0, note: RecordNote::new() };
            store.append(&[entry], &[&[7; 9000]]);
            run(&mut store, &mut driver, &mut uring);
        }
        lane_ids.iter().for_each(|lane_id| store.fetch(*lane_id, 0..u64::MAX, 10_000));

        assert_eq!(run(&mut store, &mut driver, &mut uring), vec![vec![7; 9000]; 20]);
    }
}
