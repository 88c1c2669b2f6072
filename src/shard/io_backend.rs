//! The one interface through which a shard does its I/O, and the choice between its two back ends.
//!
//! The shard starts operations, each under a key of its own choice, and is later given one event for each. io_uring
//! works that way by itself. The epoll back end makes the system calls when a socket is ready, and reports the same
//! events.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use bytes::Bytes;

use super::disk_call::{DiskCall, DiskOutput};
use super::epoll::Epoll;
use super::uring::Uring;

/// The back end that the operator has asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IoChoice {
    /// io_uring where the kernel allows it, and otherwise epoll.
    #[default]
    Auto,
    Uring,
    Epoll,
}

impl IoChoice {
    pub const NAMES: [(&str, Self); 3] = [("auto", Self::Auto), ("uring", Self::Uring), ("epoll", Self::Epoll)];
}

/// A completed operation, with the key that it was started under.
pub enum IoEvent {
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
    Disk {
        key: u32,
        result: io::Result<DiskOutput>,
    },
}

/// A shard's I/O. Except for [`Self::add_socket`], an error is a failure of the back end itself, which the shard cannot
/// survive. The errors of sockets and files are reported as events.
pub enum IoBackend {
    Uring(Uring),
    Epoll(Epoll),
}

impl IoBackend {
    /// Must be called before the first operation on a socket. It fails if the kernel cannot watch another socket.
    pub fn add_socket(&mut self, socket: &OwnedFd, key: u32) -> io::Result<()> {
        match self {
            Self::Uring(_) => Ok(()),
            Self::Epoll(epoll) => epoll.add_socket(socket, key),
        }
    }

    /// Lets go of a socket that stays open, and has no operation under way. Closing a socket has the same effect.
    pub fn remove_socket(&mut self, socket: &OwnedFd) {
        if let Self::Epoll(epoll) = self {
            epoll.remove_socket(socket);
        }
    }

    /// Starts one read. A connection is read again only when it has used up the previous read, which gives both
    /// back-pressure and fairness.
    #[inline]
    pub fn receive(&mut self, socket: &OwnedFd, key: u32, expects_data: bool) -> io::Result<()> {
        match self {
            Self::Uring(uring) => uring.receive(socket, key, expects_data)?,
            Self::Epoll(epoll) => epoll.receive(key),
        }
        Ok(())
    }

    /// Asks to be told when a socket has room again. It must have refused a write, or a part of one, in this turn.
    pub fn await_writable(&mut self, socket: &OwnedFd, key: u32) -> io::Result<()> {
        match self {
            Self::Uring(uring) => uring.await_writable(socket, key)?,
            Self::Epoll(epoll) => epoll.await_writable(key),
        }
        Ok(())
    }

    pub fn start_disk(&mut self, call: DiskCall, key: u32) -> io::Result<()> {
        match self {
            Self::Uring(uring) => uring.start_disk(call, key)?,
            Self::Epoll(epoll) => epoll.start_disk(call, key),
        }
        Ok(())
    }

    /// Begins a turn: waits up to `timeout` for an event or for the shard's doorbell.
    #[inline]
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        match self {
            Self::Uring(uring) => uring.enter(timeout),
            Self::Epoll(epoll) => epoll.wait(timeout),
        }
    }

    /// The next event of this turn. `socket_of` finds a socket by its key.
    #[inline]
    pub fn next_event<'a>(&mut self, socket_of: impl Fn(u32) -> BorrowedFd<'a>) -> Option<IoEvent> {
        match self {
            Self::Uring(uring) => uring.next_event(),
            Self::Epoll(epoll) => epoll.next_event(socket_of),
        }
    }
}
