//! The io_uring back end: everything that a shard waits for arrives here, in one system call a turn.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use foldhash::HashMap;
use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};

use super::disk_call::{DiskCall, DiskCallKind, DiskOutput, FILE_MODE};
use super::io_backend::IoEvent;
use super::receive_buffers::{self, ReceiveBuffers};

const SUBMISSION_ENTRIES: u32 = 256;
const COMPLETION_ENTRIES: u32 = 4096;
/// `IORING_RECVSEND_POLL_FIRST`: wait for data before trying to receive.
const POLL_FIRST: u16 = 1;

/// The kinds of operation. The kind is the lowest byte of an operation's `user_data`, and the rest is its key.
const DOORBELL: u64 = 0;
const RECEIVE: u64 = 1;
const WRITABLE: u64 = 2;
const DISK: u64 = 3;

/// A disk call that the kernel is working on, with all the memory that it uses.
struct SubmittedCall {
    call: DiskCall,
    /// What a read fills.
    buffer: Vec<u8>,
}

impl SubmittedCall {
    /// The entry points only into the heap, so it stays valid when `self` is moved.
    fn entry(&mut self) -> squeue::Entry {
        let fd = Fd(self.call.fd.as_raw_fd());
        match &self.call.kind {
            DiskCallKind::Open { name, flags } => {
                opcode::OpenAt::new(fd, name.as_ptr()).flags(flags.bits() as i32).mode(FILE_MODE).build()
            }
            &DiskCallKind::Read { offset, length } => {
                self.buffer.reserve_exact(length);
                opcode::Read::new(fd, self.buffer.as_mut_ptr(), length as u32).offset(offset).build()
            }
            DiskCallKind::Write { offset, bytes } => {
                opcode::Write::new(fd, bytes.as_ptr(), bytes.len() as u32).offset(*offset).build()
            }
            &DiskCallKind::Allocate { length } => opcode::Fallocate::new(fd, length).build(),
            // This needs Linux 6.9. Only recovery truncates, and that does not come through the ring.
            &DiskCallKind::Truncate { length } => opcode::Ftruncate::new(fd, length).build(),
            DiskCallKind::SyncData => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
            DiskCallKind::SyncAll => opcode::Fsync::new(fd).build(),
            DiskCallKind::Rename { from, to } => opcode::RenameAt::new(fd, from.as_ptr(), fd, to.as_ptr()).build(),
            DiskCallKind::Remove { name } => opcode::UnlinkAt::new(fd, name.as_ptr()).build(),
        }
    }

    /// # Safety
    ///
    /// `result` must be that of this call's completion: what the system call returned, or a negated `errno`.
    unsafe fn output(mut self, result: i32) -> io::Result<DiskOutput> {
        let count = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))?;
        Ok(match self.call.kind {
            // SAFETY: The result of an open is a new descriptor that nothing else owns.
            DiskCallKind::Open { .. } => DiskOutput::Opened(unsafe { OwnedFd::from_raw_fd(result) }),
            DiskCallKind::Read { .. } => {
                // SAFETY: The kernel has initialised that many bytes, within the capacity that it was given.
                unsafe { self.buffer.set_len(count) };
                DiskOutput::Read(self.buffer)
            }
            DiskCallKind::Write { .. } => DiskOutput::Written(count),
            _ => DiskOutput::Done,
        })
    }
}

/// A shard's io_uring, with its receive buffers and the poll on its doorbell.
pub struct Uring {
    ring: IoUring,
    buffers: ReceiveBuffers,
    /// The disk calls by their keys. They are never dropped unfinished, because closing an io_uring does not wait for the
    /// kernel to be done with their memory.
    disk_calls: ManuallyDrop<HashMap<u32, SubmittedCall>>,
    doorbell: RawFd,
    watches_doorbell: bool,
}

impl Uring {
    /// Must be called on the thread that will use the ring. The doorbell must stay open.
    pub fn new(doorbell: &impl AsFd) -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_cqsize(COMPLETION_ENTRIES)
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .build(SUBMISSION_ENTRIES)?;
        let buffers = ReceiveBuffers::register(&ring.submitter())?;
        let doorbell = doorbell.as_fd().as_raw_fd();
        Ok(Self { ring, buffers, disk_calls: ManuallyDrop::default(), doorbell, watches_doorbell: false })
    }

    /// Moves the kernel's worker threads, which write and sync for this ring, to these cores and off the shard's.
    pub fn confine_workers(&self, cores: &[usize]) -> io::Result<()> {
        // SAFETY: The set is plain bits, of which all zeros are valid, and `CPU_SET` gets only indices within it.
        let set = unsafe {
            let mut set = std::mem::zeroed();
            for &core in cores {
                if core < libc::CPU_SETSIZE as usize {
                    libc::CPU_SET(core, &mut set);
                }
            }
            set
        };
        self.ring.submitter().register_iowq_aff(&set)
    }

    pub fn receive(&mut self, socket: &impl AsRawFd, key: u32, expects_data: bool) -> io::Result<()> {
        let receive =
            opcode::Recv::new(Fd(socket.as_raw_fd()), std::ptr::null_mut(), 0).buf_group(receive_buffers::GROUP);
        let receive = receive.ioprio(if expects_data { 0 } else { POLL_FIRST }).build();
        self.start(receive.flags(squeue::Flags::BUFFER_SELECT), RECEIVE, key)
    }

    pub fn await_writable(&mut self, socket: &impl AsRawFd, key: u32) -> io::Result<()> {
        self.start(opcode::PollAdd::new(Fd(socket.as_raw_fd()), libc::POLLOUT as u32).build(), WRITABLE, key)
    }

    pub fn start_disk(&mut self, call: DiskCall, key: u32) -> io::Result<()> {
        let mut submitted = SubmittedCall { call, buffer: Vec::new() };
        let entry = submitted.entry();
        assert!(!self.disk_calls.contains_key(&key), "a key has one disk call at a time");
        self.disk_calls.insert(key, submitted);
        self.start(entry, DISK, key)
    }

    fn start(&mut self, operation: squeue::Entry, kind: u64, key: u32) -> io::Result<()> {
        let operation = operation.user_data(u64::from(key) << 8 | kind);
        // SAFETY: Sockets touch only `buffers`, which is never freed while offered. The memory of a disk call stays in
        // `disk_calls`, untouched, until its completion.
        while unsafe { self.ring.submission().push(&operation) }.is_err() {
            ignore_transient_error(self.ring.submit())?;
        }
        Ok(())
    }

    /// Submits what was started, and waits up to `timeout` for something to complete.
    pub fn enter(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.buffers.offer();
        if !self.watches_doorbell {
            self.watches_doorbell = true;
            self.start(opcode::PollAdd::new(Fd(self.doorbell), libc::POLLIN as u32).multi(true).build(), DOORBELL, 0)?;
        }
        ignore_transient_error(match timeout {
            None => self.ring.submit_and_wait(1),
            Some(timeout) => {
                let wanted = usize::from(!timeout.is_zero());
                self.ring.submitter().submit_with_args(wanted, &SubmitArgs::new().timespec(&Timespec::from(timeout)))
            }
        })
    }

    pub fn next_event(&mut self) -> Option<IoEvent> {
        loop {
            let done = self.ring.completion().next()?;
            let (kind, key) = (done.user_data() & 0xff, (done.user_data() >> 8) as u32);
            match kind {
                RECEIVE => return Some(self.received(key, &done)),
                WRITABLE => return Some(IoEvent::Writable(key)),
                DISK => {
                    let submitted = self.disk_calls.remove(&key).expect("each disk call completes once");
                    // SAFETY: This is the completion of the call that was started under this key.
                    return Some(IoEvent::Disk { key, result: unsafe { submitted.output(done.result()) } });
                }
                _ => self.watches_doorbell = cqueue::more(done.flags()),
            }
        }
    }

    fn received(&mut self, key: u32, done: &cqueue::Entry) -> IoEvent {
        let length = done.result().max(0) as usize;
        // SAFETY: This completion names the buffer and says how much was written to it.
        let bytes = cqueue::buffer_select(done.flags()).map(|id| unsafe { self.buffers.take(id, length) });
        match (bytes, -done.result()) {
            (Some(bytes), _) if length > 0 => {
                IoEvent::Received { key, bytes, has_more: cqueue::sock_nonempty(done.flags()) }
            }
            (_, libc::ENOBUFS | libc::EINTR | libc::EAGAIN) => IoEvent::ReceiveAgain(key),
            _ => IoEvent::Ended(key),
        }
    }
}

/// Ignores a timeout, a signal or a momentary shortage in the kernel, which only end the wait early.
fn ignore_transient_error(result: io::Result<usize>) -> io::Result<()> {
    match result {
        Err(error) if !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)) => {
            Err(error)
        }
        _ => Ok(()),
    }
}
