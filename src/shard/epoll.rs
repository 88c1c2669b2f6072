//! The back end for hosts without io_uring: epoll for sockets, and a pool of threads for the disk.
//!
//! Each socket is registered once, edge-triggered, so a read needs no `epoll_ctl`. The kernel reports an edge only once,
//! so this module remembers that a socket is readable until a read has emptied it. A report that is out of date costs
//! one system call, and does no harm.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use bytes::BytesMut;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::buffer_recycler::{BufferRecycler, READS_PER_TURN};
use super::disk_call::DiskCall;
use super::disk_pool::DiskPool;
use super::io_backend::IoEvent;

/// The most reports that are taken from the kernel in one turn. It keeps the rest for the next.
const REPORTS_PER_TURN: usize = 1024;
/// The data of the eventfds, which only end the wait. A socket's data is its key.
const WAKE_UP: u64 = u64::MAX;
/// The conditions under which a short read does not show that nothing is left: the end of the input, an error, or TCP's
/// urgent mark may follow the data, and has no edge of its own any more.
const INTERRUPTS_INPUT: EventFlags =
    EventFlags::RDHUP.union(EventFlags::HUP).union(EventFlags::ERR).union(EventFlags::PRI);
/// The conditions under which a write no longer blocks.
const ALLOWS_OUTPUT: EventFlags = EventFlags::OUT.union(EventFlags::HUP).union(EventFlags::ERR);

/// What is known of a socket, and what the shard is waiting for.
#[derive(Clone, Copy, Default)]
struct SocketReadiness {
    is_readable: bool,
    /// See [`INTERRUPTS_INPUT`].
    is_input_interrupted: bool,
    wants_read: bool,
    awaits_writable: bool,
}

/// A shard's epoll instance, with its receive buffer and its threads for the disk.
pub struct Epoll {
    epoll: OwnedFd,
    reports: Vec<Event>,
    /// By the sockets' keys.
    sockets: Vec<SocketReadiness>,
    /// The keys of the sockets that are readable and want a read, in the order in which they will get one.
    readable: VecDeque<u32>,
    writable: Vec<u32>,
    reads_left: u16,
    /// Whether the shard has taken every event since the last wait. Those that it has not taken get no second edge.
    is_drained: bool,
    /// Every read goes into the unused rest of this buffer, so an idle connection holds none.
    buffer: BytesMut,
    recycler: BufferRecycler,
    disk: DiskPool,
}

impl Epoll {
    /// The doorbell must stay open.
    pub fn new(doorbell: &impl AsFd, disk: DiskPool) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        for event in [doorbell.as_fd(), disk.event()] {
            epoll::add(&epoll, event, EventData::new_u64(WAKE_UP), EventFlags::IN | EventFlags::ET)?;
        }
        Ok(Self {
            epoll,
            reports: Vec::with_capacity(REPORTS_PER_TURN),
            sockets: Vec::new(),
            readable: VecDeque::new(),
            writable: Vec::new(),
            reads_left: 0,
            is_drained: true,
            buffer: BytesMut::new(),
            recycler: BufferRecycler::new(READS_PER_TURN.into()),
            disk,
        })
    }

    /// Data that has already arrived is reported as the socket's first edge.
    pub fn add_socket(&mut self, socket: &OwnedFd, key: u32) -> io::Result<()> {
        self.sockets.resize(self.sockets.len().max(key as usize + 1), SocketReadiness::default());
        self.sockets[key as usize] = SocketReadiness::default();
        let interest = EventFlags::IN | EventFlags::OUT | INTERRUPTS_INPUT | EventFlags::ET;
        Ok(epoll::add(&self.epoll, socket, EventData::new_u64(key.into()), interest)?)
    }

    pub fn remove_socket(&mut self, socket: &OwnedFd) {
        // This fails only for a socket that could not be added.
        let _ = epoll::delete(&self.epoll, socket);
    }

    pub fn receive(&mut self, key: u32) {
        let socket = &mut self.sockets[key as usize];
        debug_assert!(!socket.wants_read, "a socket has one read at a time");
        socket.wants_read = true;
        if socket.is_readable {
            self.readable.push_back(key);
        }
    }

    pub fn await_writable(&mut self, key: u32) {
        self.sockets[key as usize].awaits_writable = true;
    }

    pub fn start_disk(&mut self, call: DiskCall, key: u32) {
        self.disk.start(call, key);
    }

    /// Takes the kernel's reports. Waits up to `timeout` for one, unless there may be events already.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let timeout = if self.is_drained && self.readable.is_empty() { timeout } else { Some(Duration::ZERO) };
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        match epoll::wait(&self.epoll, spare_capacity(&mut self.reports), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        for Event { flags, data, .. } in self.reports.drain(..) {
            let Ok(key) = u32::try_from(data.u64()) else { continue };
            let socket = &mut self.sockets[key as usize];
            socket.is_input_interrupted |= flags.intersects(INTERRUPTS_INPUT);
            if flags.intersects(EventFlags::IN | INTERRUPTS_INPUT) && !socket.is_readable {
                socket.is_readable = true;
                if socket.wants_read {
                    self.readable.push_back(key);
                }
            }
            if flags.intersects(ALLOWS_OUTPUT) && socket.awaits_writable {
                socket.awaits_writable = false;
                self.writable.push(key);
            }
        }
        self.reads_left = READS_PER_TURN;
        self.is_drained = false;
        Ok(())
    }

    pub fn next_event<'a>(&mut self, socket_of: impl Fn(u32) -> BorrowedFd<'a>) -> Option<IoEvent> {
        if let Some(key) = self.writable.pop() {
            return Some(IoEvent::Writable(key));
        }
        while self.reads_left > 0
            && let Some(key) = self.readable.pop_front()
        {
            self.reads_left -= 1;
            if let Some(event) = self.read(socket_of(key), key) {
                return Some(event);
            }
        }
        let completion = self.disk.next_completion();
        self.is_drained = completion.is_none();
        completion.map(|(key, result)| IoEvent::Disk { key, result })
    }

    /// Returns `None` if the socket had nothing after all. Its read then stays under way.
    fn read(&mut self, fd: BorrowedFd<'_>, key: u32) -> Option<IoEvent> {
        self.recycler.make_room(&mut self.buffer);
        let room = self.buffer.capacity();
        let result = rustix::io::retry_on_intr(|| {
            recv(fd, self.buffer.spare_capacity_mut(), RecvFlags::DONTWAIT).map(|((filled, _), _)| filled.len())
        });
        let socket = &mut self.sockets[key as usize];
        if result == Err(Errno::AGAIN) {
            socket.is_readable = false;
            return None;
        }
        socket.wants_read = false;
        let Ok(length @ 1..) = result else { return Some(IoEvent::Ended(key)) };
        socket.is_readable = length == room || socket.is_input_interrupted;
        // SAFETY: The buffer was empty, and `recv` has initialised this many bytes at the start of its capacity. A safe
        // read would have to zero the whole buffer first.
        unsafe { self.buffer.set_len(length) };
        Some(IoEvent::Received { key, bytes: self.buffer.split().freeze(), has_more: socket.is_readable })
    }
}
