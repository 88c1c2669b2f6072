//! The shard's io_uring: everything that a shard waits for arrives here, in one system call a turn.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use bytes::Bytes;
use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};

use super::buffers::{self, Buffers};

const SUBMISSION_ENTRIES: u32 = 256;
const COMPLETION_ENTRIES: u32 = 4096;
/// `IORING_RECVSEND_POLL_FIRST`: wait for data before trying to receive.
const POLL_FIRST: u16 = 1;

/// The kind of operation, in the lowest byte of its `user_data`. The rest is its key.
const DOORBELL: u64 = 0;
const RECEIVE: u64 = 1;
const WRITABLE: u64 = 2;
const DISK: u64 = 3;

/// A completed operation, with the key that it was started under.
pub enum Event {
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

pub struct Uring {
    ring: IoUring,
    buffers: Buffers,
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
        let buffers = Buffers::register(&ring.submitter())?;
        Ok(Self { ring, buffers, doorbell: doorbell.as_raw_fd(), watches_doorbell: false })
    }

    /// Has the kernel's workers, which write and sync for this ring, run on these cores and not on the shard's.
    pub fn confine_workers(&self, cores: &[usize]) -> io::Result<()> {
        // SAFETY: The set is plain bits, of which all zeros are valid, and `CPU_SET` gets only indices within it.
        let set = unsafe {
            let mut set = std::mem::zeroed();
            cores.iter().filter(|core| **core < libc::CPU_SETSIZE as usize).for_each(|it| libc::CPU_SET(*it, &mut set));
            set
        };
        self.ring.submitter().register_iowq_aff(&set)
    }

    /// Starts one read. A connection is read again only when it has used up the last read, which is all the back
    /// pressure and all the fairness that its socket needs.
    pub fn receive(&mut self, socket: &impl AsRawFd, key: u32, expects_data: bool) -> io::Result<()> {
        let receive = opcode::Recv::new(Fd(socket.as_raw_fd()), std::ptr::null_mut(), 0).buf_group(buffers::GROUP);
        let receive = receive.ioprio(if expects_data { 0 } else { POLL_FIRST }).build();
        self.start(receive.flags(squeue::Flags::BUFFER_SELECT), RECEIVE, key)
    }

    pub fn await_writable(&mut self, socket: &impl AsRawFd, key: u32) -> io::Result<()> {
        self.start(opcode::PollAdd::new(Fd(socket.as_raw_fd()), libc::POLLOUT as u32).build(), WRITABLE, key)
    }

    /// # Safety
    ///
    /// The memory that `operation` points to must stay valid, and be left alone, until its [`Event::Disk`] arrives.
    pub unsafe fn start_disk(&mut self, operation: squeue::Entry, key: u32) -> io::Result<()> {
        self.start(operation, DISK, key)
    }

    fn start(&mut self, operation: squeue::Entry, kind: u64, key: u32) -> io::Result<()> {
        let operation = operation.user_data(u64::from(key) << 8 | kind);
        // SAFETY: Sockets touch only `buffers`, which is never freed while offered. The caller of `start_disk` vouches
        // for the memory of its operation.
        while unsafe { self.ring.submission().push(&operation) }.is_err() {
            tolerate(self.ring.submit())?;
        }
        Ok(())
    }

    /// Submits what was started, and waits up to `timeout` for something to complete.
    pub fn enter(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.buffers.offer();
        if !std::mem::replace(&mut self.watches_doorbell, true) {
            self.start(opcode::PollAdd::new(Fd(self.doorbell), libc::POLLIN as u32).multi(true).build(), DOORBELL, 0)?;
        }
        tolerate(match timeout {
            None => self.ring.submit_and_wait(1),
            Some(timeout) => {
                let wanted = usize::from(!timeout.is_zero());
                self.ring.submitter().submit_with_args(wanted, &SubmitArgs::new().timespec(&Timespec::from(timeout)))
            }
        })
    }

    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            let done = self.ring.completion().next()?;
            let (kind, key) = (done.user_data() & 0xff, (done.user_data() >> 8) as u32);
            match kind {
                RECEIVE => return Some(self.received(key, &done)),
                WRITABLE => return Some(Event::Writable(key)),
                DISK => return Some(Event::Disk { key, result: done.result() }),
                _ => self.watches_doorbell = cqueue::more(done.flags()),
            }
        }
    }

    fn received(&mut self, key: u32, done: &cqueue::Entry) -> Event {
        let length = done.result().max(0) as usize;
        // SAFETY: This completion names the buffer and says how much was written to it.
        let bytes = cqueue::buffer_select(done.flags()).map(|id| unsafe { self.buffers.take(id, length) });
        match (bytes, -done.result()) {
            (Some(bytes), _) if length > 0 => {
                Event::Received { key, bytes, has_more: cqueue::sock_nonempty(done.flags()) }
            }
            (_, libc::ENOBUFS | libc::EINTR | libc::EAGAIN) => Event::ReceiveAgain(key),
            _ => Event::Ended(key),
        }
    }
}

/// A timeout, a signal or a momentary shortage in the kernel only ends the wait early.
fn tolerate(result: io::Result<usize>) -> io::Result<()> {
    match result {
        Err(error) if !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)) => {
            Err(error)
        }
        _ => Ok(()),
    }
}
