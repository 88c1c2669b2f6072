//! Carries out a store's disk requests through the shard's I/O back end, so that a slow disk never blocks the shard.
//!
//! Each request becomes a task, which makes one disk call at a time. The store bounds the number of tasks.

use std::collections::VecDeque;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use rustix::fs::OFlags;
use slab::Slab;

use super::direct_buffer::DirectBuffer;
use super::disk_call::{DiskCall, DiskCallKind, DiskOutput};
use super::io_backend::IoBackend;
use crate::statistics::DiskWork;
use crate::store::{DiskOperation, DiskRequest, DiskRequestId, FileName};

/// The offset and the length of a direct write are multiples of this.
const DIRECT_BLOCK_BYTES: usize = 4096;

/// Whether a descriptor's reads and writes go through the page cache.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum FileAccess {
    Cached,
    /// `O_DIRECT`
    Direct,
}

/// A file of the log that is kept open.
struct OpenFile {
    fd: Arc<OwnedFd>,
    /// The value of [`DiskDriver::uses`] when the file was last used. The least recently used file is closed first.
    last_use: u64,
    /// Whether the file has been written since its last sync. Such a file stays open, so that the sync is sure to
    /// report any error since the write.
    is_unsynced: bool,
}

/// A disk request in progress. It may take several disk calls: an open, and more after a short read or write.
struct DiskTask {
    request: DiskRequest,
    /// `None` while the file is being opened, and for operations on the directory.
    fd: Option<Arc<OwnedFd>>,
    access: FileAccess,
    /// What has been read so far.
    buffer: Vec<u8>,
    written_bytes: usize,
    started: Instant,
}

impl DiskTask {
    /// The file that must be open for the operation.
    fn file(&self) -> Option<FileName> {
        match self.request.operation {
            DiskOperation::Create(file)
            | DiskOperation::Read { file, .. }
            | DiskOperation::Write { file, .. }
            | DiskOperation::WriteDirect { file, .. }
            | DiskOperation::Allocate { file, .. }
            | DiskOperation::Truncate { file, .. }
            | DiskOperation::Sync(file) => Some(file),
            DiskOperation::SyncDirectory | DiskOperation::Rename { .. } | DiskOperation::Remove(_) => None,
        }
    }

    /// The next disk call of this task.
    fn next_call(&self, directory: &Arc<OwnedFd>, direct_buffer: &mut DirectBuffer) -> io::Result<DiskCall> {
        let name = |file: FileName| CString::new(file.to_string());
        let open = |name, flags| DiskCallKind::Open { name, flags: OFlags::RDWR | OFlags::CLOEXEC | flags };
        let kind = match (&self.request.operation, self.file().filter(|_| self.fd.is_none())) {
            (&DiskOperation::Create(file), _) => open(name(file)?, OFlags::CREATE | OFlags::TRUNC),
            (_, Some(file)) if self.access == FileAccess::Direct => open(name(file)?, OFlags::DIRECT),
            (_, Some(file)) => open(name(file)?, OFlags::empty()),
            (&DiskOperation::Read { offset, length, .. }, _) => {
                let done = self.buffer.len();
                DiskCallKind::Read { offset: offset + done as u64, length: length - done }
            }
            (DiskOperation::Write { offset, bytes, .. } | DiskOperation::WriteDirect { offset, bytes, .. }, _) => {
                let done = self.written_bytes;
                let bytes = match self.access {
                    FileAccess::Cached => bytes.slice(done..),
                    FileAccess::Direct => direct_buffer.fill(&bytes[done..])?,
                };
                DiskCallKind::Write { offset: offset + done as u64, bytes }
            }
            (&DiskOperation::Allocate { length, .. }, _) => DiskCallKind::Allocate { length },
            (&DiskOperation::Truncate { length, .. }, _) => DiskCallKind::Truncate { length },
            (DiskOperation::Sync(_), _) => DiskCallKind::SyncData,
            (DiskOperation::SyncDirectory, _) => DiskCallKind::SyncAll,
            (&DiskOperation::Rename { from, to }, _) => DiskCallKind::Rename { from: name(from)?, to: name(to)? },
            (&DiskOperation::Remove(file), _) => DiskCallKind::Remove { name: name(file)? },
        };
        Ok(DiskCall { fd: Arc::clone(self.fd.as_ref().unwrap_or(directory)), kind })
    }

    /// Makes the rest of a direct write go through the page cache.
    fn use_cache(&mut self) {
        if std::mem::replace(&mut self.access, FileAccess::Cached) == FileAccess::Direct {
            self.fd = None;
        }
    }

    /// Records a successful call. Returns the request's outcome, or `None` if a short read or write must continue.
    fn progress(&mut self, output: DiskOutput) -> Option<io::Result<Bytes>> {
        match (&self.request.operation, output) {
            (&DiskOperation::Read { length, .. }, DiskOutput::Read(part)) => {
                let is_at_end = part.is_empty();
                if self.buffer.is_empty() {
                    self.buffer = part;
                } else {
                    self.buffer.extend_from_slice(&part);
                }
                (is_at_end || self.buffer.len() >= length).then(|| Ok(std::mem::take(&mut self.buffer).into()))
            }
            (
                DiskOperation::Write { bytes, .. } | DiskOperation::WriteDirect { bytes, .. },
                DiskOutput::Written(count),
            ) if self.written_bytes + count < bytes.len() => {
                self.written_bytes += count;
                if !count.is_multiple_of(DIRECT_BLOCK_BYTES) {
                    self.use_cache();
                }
                (count == 0).then(|| Err(io::ErrorKind::WriteZero.into()))
            }
            _ => Some(Ok(Bytes::new())),
        }
    }
}

/// Runs the disk requests of one log, and keeps its recently used files open.
pub struct DiskDriver {
    directory: Arc<OwnedFd>,
    descriptors: HashMap<(FileName, FileAccess), OpenFile>,
    uses: u64,
    tasks: Slab<DiskTask>,
    /// How many files are kept open. Each task may hold one more, so reads wait while there are this many tasks.
    open_files: usize,
    waiting_reads: VecDeque<DiskRequest>,
    /// How direct writes are made. They go through the cache once the file system has refused one.
    direct_access: FileAccess,
    direct_buffer: DirectBuffer,
}

impl DiskDriver {
    /// The directory must exist. The keys of disk operations are this driver's own, so a back end can serve only one
    /// driver.
    pub fn open(directory: &Path, open_files: usize) -> io::Result<Self> {
        Ok(Self {
            directory: Arc::new(File::open(directory)?.into()),
            descriptors: HashMap::default(),
            uses: 0,
            tasks: Slab::new(),
            open_files,
            waiting_reads: VecDeque::new(),
            // With larger pages, a direct write could share a page with records that are being read through the cache.
            direct_access: if rustix::param::page_size() == DIRECT_BLOCK_BYTES {
                FileAccess::Direct
            } else {
                FileAccess::Cached
            },
            direct_buffer: DirectBuffer::default(),
        })
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty()
    }

    /// What the task does and how long it has taken so far, if it is of a kind that is measured.
    pub fn measure(&self, key: u32) -> Option<(DiskWork, Duration)> {
        let task = &self.tasks[key as usize];
        let work = match &task.request.operation {
            DiskOperation::Read { length, .. } => DiskWork::Read { bytes: *length },
            DiskOperation::Write { bytes, .. } | DiskOperation::WriteDirect { bytes, .. } => {
                DiskWork::Write { bytes: bytes.len() }
            }
            DiskOperation::Sync(_) => DiskWork::Sync,
            _ => return None,
        };
        Some((work, task.started.elapsed()))
    }

    /// Starts a request. An error from this or from [`Self::advance`] is the back end's own. The disk's errors are
    /// returned as results for the store.
    pub fn start(&mut self, request: DiskRequest, backend: &mut IoBackend) -> io::Result<()> {
        match request.operation {
            DiskOperation::Read { .. } if self.tasks.len() >= self.open_files => {
                self.waiting_reads.push_back(request);
                return Ok(());
            }
            // A removed file's blocks are freed by whoever drops the last reference to it. Closing the file first
            // leaves that work to the thread that makes the call.
            DiskOperation::Create(file) | DiskOperation::Remove(file) => {
                self.descriptors.retain(|(name, _), _| *name != file)
            }
            DiskOperation::Rename { from, to } => self.descriptors.retain(|(name, _), _| ![from, to].contains(name)),
            _ => {}
        }
        let is_direct = matches!(request.operation, DiskOperation::WriteDirect { .. });
        let access = if is_direct { self.direct_access } else { FileAccess::Cached };
        let task =
            DiskTask { request, fd: None, access, buffer: Vec::new(), written_bytes: 0, started: Instant::now() };
        let key = self.tasks.insert(task);
        self.submit(key, backend)
    }

    fn submit(&mut self, key: usize, backend: &mut IoBackend) -> io::Result<()> {
        let task = &mut self.tasks[key];
        if let Some(descriptor) = task.file().and_then(|file| self.descriptors.get_mut(&(file, task.access))) {
            self.uses += 1;
            descriptor.last_use = self.uses;
            match task.request.operation {
                DiskOperation::Write { .. } | DiskOperation::WriteDirect { .. } => {
                    // Only a cached write can fail later, so only that keeps its descriptor open until the sync.
                    descriptor.is_unsynced = task.access == FileAccess::Cached
                }
                DiskOperation::Sync(_) => descriptor.is_unsynced = false,
                _ => {}
            }
            task.fd = Some(Arc::clone(&descriptor.fd));
        }
        backend.start_disk(task.next_call(&self.directory, &mut self.direct_buffer)?, key as u32)
    }

    /// Takes the result of a disk call, and returns the request's result if that was its last step.
    pub fn advance(
        &mut self,
        key: u32,
        result: io::Result<DiskOutput>,
        backend: &mut IoBackend,
    ) -> io::Result<Option<(DiskRequestId, io::Result<Bytes>)>> {
        let key = key as usize;
        let task = &mut self.tasks[key];
        let outcome = match (result, task.file()) {
            (Err(error), _) if error.kind() == io::ErrorKind::Interrupted => None,
            // `EINVAL`: the file system has no direct I/O, or needs larger blocks for it.
            (Err(error), _) if error.kind() == io::ErrorKind::InvalidInput && task.access == FileAccess::Direct => {
                tracing::info!("the file system refuses direct writes, so the log goes through the page cache");
                self.direct_access = FileAccess::Cached;
                task.use_cache();
                None
            }
            (Err(error), _) => Some(Err(error)),
            (Ok(DiskOutput::Opened(fd)), Some(file)) => {
                let is_done = matches!(task.request.operation, DiskOperation::Create(_));
                let access = task.access;
                self.keep_open((file, access), fd);
                is_done.then(|| Ok(Bytes::new()))
            }
            (Ok(output), _) => task.progress(output),
        };
        let Some(outcome) = outcome else { return self.submit(key, backend).map(|()| None) };
        let request = self.tasks.remove(key).request.id;
        if let Some(read) = self.waiting_reads.pop_front_if(|_| self.tasks.len() < self.open_files) {
            self.start(read, backend)?;
        }
        Ok(Some((request, outcome)))
    }

    /// Keeps a newly opened file open, and closes the least recently used one if there are too many.
    fn keep_open(&mut self, file: (FileName, FileAccess), fd: OwnedFd) {
        if file.1 == FileAccess::Direct {
            // Only the open segment is written directly.
            self.descriptors.retain(|(_, access), _| *access == FileAccess::Cached);
        }
        if self.descriptors.len() >= self.open_files && !self.descriptors.contains_key(&file) {
            let closable = self.descriptors.iter().filter(|(_, descriptor)| !descriptor.is_unsynced);
            if let Some((&oldest, _)) = closable.min_by_key(|(_, descriptor)| descriptor.last_use) {
                self.descriptors.remove(&oldest);
            }
        }
        self.descriptors.entry(file).or_insert(OpenFile { fd: Arc::new(fd), last_use: self.uses, is_unsynced: false });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shard::io_backend::IoEvent;
    use crate::shard::io_tests::on_each_backend;
    use crate::store::{self, FileDisk, LaneEntry, LaneId, RecordNote, Store, StoreConfig};

    /// Runs the store, on a clock that jumps to each deadline, until it is idle. Returns the payloads fetched.
    fn run(store: &mut Store, driver: &mut DiskDriver, backend: &mut IoBackend) -> Vec<Bytes> {
        let (mut now, mut payloads) = (0, Vec::new());
        while let Some(deadline) = if driver.is_idle() { store.next_deadline() } else { Some(now) } {
            now = deadline.max(now);
            while let Some(request) = store.poll(now) {
                driver.start(request, backend).unwrap();
            }
            assert!(driver.tasks.len() <= driver.open_files + 2 && driver.descriptors.len() <= driver.open_files + 2);
            if !driver.is_idle() {
                backend.wait(None).unwrap();
            }
            while let Some(IoEvent::Disk { key, result }) = backend.next_event(|_| unreachable!("there are no sockets"))
            {
                if let Some((request, result)) = driver.advance(key, result, backend).unwrap() {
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
    fn a_log_is_written_compacted_and_read() {
        on_each_backend(|backend| {
            let directory = tempfile::tempdir().unwrap();
            let mut disk = FileDisk::open(directory.path()).unwrap();
            let mut store =
                Store::open(&mut disk, StoreConfig { segment_bytes: 64 << 10, ..StoreConfig::default() }).unwrap();
            let mut driver = DiskDriver::open(directory.path(), 128).unwrap();
            let lane_id = LaneId { owner: 1, lane: 0 };
            for byte in 0..=255 {
                let entry = LaneEntry { lane_id, seq: store.reserve(lane_id), weight: 0, note: RecordNote::new() };
                store.append(&[entry], &[&[byte; 2000]]);
            }
            [0..7, 8..200, 201..256].into_iter().for_each(|seqs| store.settle(lane_id, seqs, 0));
            run(&mut store, &mut driver, backend);
            store.fetch(lane_id, 0..256, 10_000);

            assert_eq!(run(&mut store, &mut driver, backend), [vec![7; 2000], vec![200; 2000]]);
            let report = store::verify(&mut disk).unwrap();
            assert_eq!((report.records, report.problems), (2, Vec::new()));
        });
    }

    #[test]
    fn a_direct_write_that_the_file_system_refuses_goes_through_the_cache() {
        on_each_backend(|backend| {
            let directory = tempfile::tempdir().unwrap();
            let mut disk = FileDisk::open(directory.path()).unwrap();
            let mut store = Store::open(&mut disk, StoreConfig::default()).unwrap();
            let mut driver = DiskDriver::open(directory.path(), 128).unwrap();
            let lane_id = LaneId { owner: 1, lane: 0 };
            let entry = LaneEntry { lane_id, seq: store.reserve(lane_id), weight: 0, note: RecordNote::new() };
            store.append(&[entry], &[&[7; 100_000]]);
            let position = store.request_sync();
            let mut request = store.poll(0).unwrap();
            let DiskOperation::WriteDirect { bytes, .. } = &mut request.operation else { panic!("{request:?}") };
            // An odd length gets the same error as a file system without direct I/O gives.
            *bytes = Bytes::from([&bytes[..], &[0]].concat());
            driver.start(request, backend).unwrap();
            run(&mut store, &mut driver, backend);
            store.fetch(lane_id, 0..1, 1);

            assert!(store.is_safe(position));
            assert_eq!(run(&mut store, &mut driver, backend), [vec![7; 100_000]]);
        });
    }

    #[test]
    fn a_record_that_takes_several_direct_writes_is_read_back_whole() {
        on_each_backend(|backend| {
            let directory = tempfile::tempdir().unwrap();
            let mut store =
                Store::open(&mut FileDisk::open(directory.path()).unwrap(), StoreConfig::default()).unwrap();
            let mut driver = DiskDriver::open(directory.path(), 128).unwrap();
            let lane_id = LaneId { owner: 1, lane: 0 };
            let entry = LaneEntry { lane_id, seq: store.reserve(lane_id), weight: 0, note: RecordNote::new() };
            let payload = Vec::from_iter((0..=250).cycle().take(5_000_000));
            store.append(&[entry], &[&payload]);
            run(&mut store, &mut driver, backend);
            store.fetch(lane_id, 0..1, 1);

            assert!(run(&mut store, &mut driver, backend) == [payload]);
        });
    }

    #[test]
    fn many_files_are_read_with_few_descriptors() {
        on_each_backend(|backend| {
            let directory = tempfile::tempdir().unwrap();
            let mut disk = FileDisk::open(directory.path()).unwrap();
            let mut store =
                Store::open(&mut disk, StoreConfig { segment_bytes: 4 << 10, ..StoreConfig::default() }).unwrap();
            let mut driver = DiskDriver::open(directory.path(), 2).unwrap();
            let lane_ids = Vec::from_iter((1..=20).map(|owner| LaneId { owner, lane: 0 }));
            for &lane_id in &lane_ids {
                let entry = LaneEntry { lane_id, seq: store.reserve(lane_id), weight: 0, note: RecordNote::new() };
                store.append(&[entry], &[&[7; 9000]]);
                run(&mut store, &mut driver, backend);
            }
            lane_ids.iter().for_each(|lane_id| store.fetch(*lane_id, 0..u64::MAX, 10_000));

            assert_eq!(run(&mut store, &mut driver, backend), vec![vec![7; 9000]; 20]);
        });
    }
}
