//! A non-blocking connection under load. It handles buffering, heartbeats and closing, and its [`Role`] produces or
//! consumes.
//!
//! A turn reads once and writes once, so that no
//! connection starves the others of its thread.

use std::io::{self, Write};
use std::os::fd::AsRawFd;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use crate::endpoint::{Endpoint, Heartbeats, Input, Opened};
use crate::schedule::Clock;
use crate::stream::Stream;
use crate::turn::{Turn, Wake};
use crate::{Error, Stats};

/// What a connection does under load: it is either a producer or a consumer.
pub trait Role {
    type Endpoint: Endpoint;

    /// Tells the role that it has a connection, which may be a new one.
    fn on_connected(&mut self, negotiated: <Self::Endpoint as Endpoint>::Negotiated);
    /// Tells the role that its connection is lost, with all that was not written or not answered.
    fn on_disconnected(&mut self, now_ns: u64, stats: &mut Stats);
    /// Acts on the time, ahead of this turn's input.
    fn before_input(&mut self, _turn: &mut Turn<'_>) {}
    /// Whether the role can take another frame now. If not, the input waits.
    fn accepts_input(&self, turn: &Turn<'_>) -> bool;
    /// Handles the next frame, if it has arrived.
    fn next_input(&mut self, endpoint: &mut Self::Endpoint, turn: &mut Turn<'_>) -> Result<Input, Error>;
    /// Acts on the input of this turn, and on the time. `turn.out` is empty once the socket has taken everything.
    fn on_turn(&mut self, turn: &mut Turn<'_>) -> Wake;
    /// Output from a buffer of the role's own, which is sent ahead of `turn.out`. The role may fill it only while both
    /// are empty, and empties it in [`Self::on_flushed`].
    fn batch(&self) -> &[u8] {
        &[]
    }
    /// Tells the role that the socket has taken all output.
    fn on_flushed(&mut self) {}
    /// Tells the role that the load is over, and that it should only let the messages in flight arrive.
    fn drain(&mut self);
    /// Writes what the role still owes, and begins to close.
    fn close(&mut self, out: &mut Vec<u8>);
    fn wants_to_close(&self) -> bool;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ConnectionState {
    Open,
    Closing,
    Closed,
}

/// One producer's or consumer's socket, with its buffers and heartbeat timers.
pub struct Connection<R: Role> {
    stream: Stream,
    state: ConnectionState,
    endpoint: R::Endpoint,
    output: Vec<u8>,
    /// How much of the role's batch, and then of `output`, has been written.
    written: usize,
    readable: bool,
    writable: bool,
    /// Whether the peer has closed the socket. epoll gives no separate event for that if it came along with data.
    hung_up: bool,
    heartbeats: Heartbeats,
    last_read_ns: u64,
    last_write_ns: u64,
}

impl<R: Role> Connection<R> {
    pub fn new(opened: Opened<R::Endpoint>, role: &mut R, now_ns: u64) -> io::Result<Self> {
        let Opened { stream, heartbeats, endpoint, negotiated, .. } = opened;
        role.on_connected(negotiated);
        stream.socket().set_nonblocking(true)?;
        Ok(Self {
            stream,
            state: ConnectionState::Open,
            endpoint,
            output: Vec::new(),
            written: 0,
            readable: true,
            writable: true,
            hung_up: false,
            heartbeats,
            last_read_ns: now_ns,
            last_write_ns: now_ns,
        })
    }

    pub fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        let descriptor = self.stream.socket().as_raw_fd();
        registry.register(&mut SourceFd(&descriptor), token, Interest::READABLE | Interest::WRITABLE)
    }

    pub fn on_event(&mut self, event: &mio::event::Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable();
    }

    pub fn close(&mut self, role: &mut R) {
        if self.is_open() {
            role.close(&mut self.output);
            self.endpoint.on_closing();
            self.state = ConnectionState::Closing;
        }
    }

    pub fn is_closed(&self) -> bool {
        self.state == ConnectionState::Closed
    }

    pub fn is_open(&self) -> bool {
        self.state == ConnectionState::Open
    }

    pub fn turn(&mut self, role: &mut R, clock: Clock, now_ns: &mut u64, stats: &mut Stats) -> Result<Wake, Error> {
        if self.is_closed() {
            return Ok(Wake::default());
        }
        // Whole frames that the role has not accepted yet wait here, and the rest in the socket.
        let backlogged = self.endpoint.has_frame()?;
        if backlogged {
            self.last_read_ns = *now_ns;
        } else if self.readable && self.read()? {
            *now_ns = clock.now_ns();
            self.last_read_ns = *now_ns;
        }
        let (mut wake, paused) = self.dispatch(role, *now_ns, stats)?;
        if self.is_closed() {
            return Ok(Wake::NOW);
        }
        if role.wants_to_close() {
            self.close(role);
        }
        wake = wake.or(self.check_heartbeats(*now_ns)?);
        // A role that waited for room in the output has it after a flush.
        let flushed = self.write(role, *now_ns)?;
        Ok(if flushed && wake.on_flush || !paused && self.readable { wake.or(Wake::NOW) } else { wake })
    }

    /// Returns whether anything came.
    fn read(&mut self) -> Result<bool, Error> {
        match self.endpoint.read(&mut self.stream) {
            Ok(read) if read.bytes == 0 => self.on_read_error(Error::Dropped),
            Ok(read) => {
                // A plain read that leaves room has emptied the socket (see epoll(7)), which saves the read that would
                // say so.
                self.readable = !read.is_exhaustive || self.hung_up || self.stream.plain_socket().is_none();
                Ok(true)
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.readable = false;
                Ok(false)
            }
            Err(error) => self.on_read_error(Error::from_socket(error)),
        }
    }

    /// In a protocol that has no answer to a close, a broker that then hangs up has done all that it should.
    fn on_read_error(&mut self, error: Error) -> Result<bool, Error> {
        if R::Endpoint::ANSWERS_CLOSE || self.is_open() || !matches!(error, Error::Dropped) {
            return Err(error);
        }
        self.state = ConnectionState::Closed;
        Ok(false)
    }

    /// Passes the buffered frames to the role, and lets it act. Also returns whether the role left frames for later.
    fn dispatch(&mut self, role: &mut R, now_ns: u64, stats: &mut Stats) -> Result<(Wake, bool), Error> {
        let mut turn = Turn { now_ns, out: &mut self.output, stats };
        role.before_input(&mut turn);
        let paused = loop {
            if !role.accepts_input(&turn) {
                break self.endpoint.has_frame()?;
            }
            match role.next_input(&mut self.endpoint, &mut turn)? {
                Input::Incomplete => break false,
                Input::Handled => {}
                Input::Closed => self.state = ConnectionState::Closed,
            }
        };
        Ok((role.on_turn(&mut turn), paused))
    }

    fn check_heartbeats(&mut self, now_ns: u64) -> Result<Wake, Error> {
        let Heartbeats { sent_ns, expected_ns } = self.heartbeats;
        let mut wake = Wake::default();
        if expected_ns > 0 {
            let deadline_ns = self.last_read_ns + 2 * expected_ns;
            if now_ns > deadline_ns {
                return Err(Error::MissedHeartbeats);
            }
            wake = Wake::roughly(deadline_ns + 1);
        }
        if sent_ns > 0 {
            if now_ns >= self.last_write_ns + sent_ns / 2 {
                if self.output.is_empty() {
                    R::Endpoint::put_heartbeat(&mut self.output);
                }
                self.last_write_ns = now_ns;
            }
            wake = wake.or(Wake::roughly(self.last_write_ns + sent_ns / 2));
        }
        Ok(wake)
    }

    /// Returns whether this emptied the output.
    fn write(&mut self, role: &mut R, now_ns: u64) -> Result<bool, Error> {
        if self.output.is_empty() && role.batch().is_empty() || !self.writable {
            return Ok(false);
        }
        self.last_write_ns = now_ns;
        self.writable = match self.write_after(role.batch()) {
            Ok(is_complete) => is_complete,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
            Err(error) => match Error::from_socket(error) {
                // Reading will report the drop too, but only after any close with the broker's reason.
                Error::Dropped => {
                    self.hung_up = true;
                    self.readable = true;
                    false
                }
                other => return Err(other),
            },
        };
        if self.writable {
            self.output.clear();
            self.written = 0;
            role.on_flushed();
        }
        Ok(self.writable)
    }

    /// Writes the rest of the batch and then the rest of the output. Returns whether the socket took it all.
    fn write_after(&mut self, batch: &[u8]) -> io::Result<bool> {
        let mut start = 0;
        for part in [batch, &self.output] {
            let end = start + part.len();
            if self.written < end {
                self.written += self.stream.write(&part[self.written - start..])?;
            }
            if self.written < end {
                return Ok(false);
            }
            start = end;
        }
        self.stream.flush().map(|()| true)
    }
}
