//! The shard's io_uring: everything that a shard waits for arrives here, in one system call a turn.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use bytes::Bytes;
use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};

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

/// A completed operation, with the key that it was started under.
pub enum UringEvent {
    Received {
        key: u32,
        bytes: Bytes,
        has_more: bool,
    },
    /// The receive found no free buffer, or was interrupted, and must be started again.
    ReceiveAgain(u32),
    /// The peer has closed the socket, or it has failed.
    Ended(u32),
    Writable(u32),
    /// The result is that of the system call, or a negated `errno`.
    Disk {
        key: u32,
        result: i32,
    },
}

/// A shard's io_uring, with its receive buffers and the poll on its doorbell.
pub struct Uring {
    ring: IoUring,
    buffers: ReceiveBuffers,
    doorbell: RawFd,
    watches_doorbell: bool,
}

impl Uring {
    /// Must be called on the thread that will use the ring. The doorbell must stay open.
    pub fn new(doorbell: &impl AsRawFd) -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_cqsize(COMPLETION_ENTRIES)
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .build(SUBMISSION_ENTRIES)?;
        let buffers = ReceiveBuffers::register(&ring.submitter())?;
        Ok(Self { ring, buffers, doorbell: doorbell.as_raw_fd(), watches_doorbell: false })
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

    /// Starts one read. A connection is read again only when it has used up the previous read, which gives both
    /// back-pressure and fairness.
    pub fn receive(&mut self, socket: &impl AsRawFd, key: u32, expects_data: bool) -> io::Result<()> {
        let receive =
            opcode::Recv::new(Fd(socket.as_raw_fd()), std::ptr::null_mut(), 0).buf_group(receive_buffers::GROUP);
        let receive = receive.ioprio(if expects_data { 0 } else { POLL_FIRST }).build();
        self.start(receive.flags(squeue::Flags::BUFFER_SELECT), RECEIVE, key)
    }

    pub fn await_writable(&mut self, socket: &impl AsRawFd, key: u32) -> io::Result<()> {
        self.start(opcode::PollAdd::new(Fd(socket.as_raw_fd()), libc::POLLOUT as u32).build(), WRITABLE, key)
    }

    /// # Safety
    ///
    /// The memory that `operation` points to must stay valid, and be left alone, until its [`UringEvent::Disk`] arrives.
    pub unsafe fn start_disk(&mut self, operation: squeue::Entry, key: u32) -> io::Result<()> {
        self.start(operation, DISK, key)
    }

    fn start(&mut self, operation: squeue::Entry, kind: u64, key: u32) -> io::Result<()> {
        let operation = operation.user_data(u64::from(key) << 8 | kind);
        // SAFETY: Sockets touch only `buffers`, which is never freed while offered. The caller of `start_disk` vouches
        // for the memory of its operation.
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

    pub fn next_event(&mut self) -> Option<UringEvent> {
        loop {
            let done = self.ring.completion().next()?;
            let (kind, key) = (done.user_data() & 0xff, (done.user_data() >> 8) as u32);
            match kind {
                RECEIVE => return Some(self.received(key, &done)),
                WRITABLE => return Some(UringEvent::Writable(key)),
                DISK => return Some(UringEvent::Disk { key, result: done.result() }),
                _ => self.watches_doorbell = cqueue::more(done.flags()),
            }
        }
    }

    fn received(&mut self, key: u32, done: &cqueue::Entry) -> UringEvent {
        let length = done.result().max(0) as usize;
        // SAFETY: This completion names the buffer and says how much was written to it.
        let bytes = cqueue::buffer_select(done.flags()).map(|id| unsafe { self.buffers.take(id, length) });
        match (bytes, -done.result()) {
            (Some(bytes), _) if length > 0 => {
                UringEvent::Received { key, bytes, has_more: cqueue::sock_nonempty(done.flags()) }
            }
            (_, libc::ENOBUFS | libc::EINTR | libc::EAGAIN) => UringEvent::ReceiveAgain(key),
            _ => UringEvent::Ended(key),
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
