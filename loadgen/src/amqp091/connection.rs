//! A non-blocking connection under load. It handles buffering, heartbeats and closing, and its [`Role`] produces or
//! consumes.
//!
//! The worker thread gives each connection a turn in every round. A turn reads once and writes once, so that no
//! connection starves the others of its thread.

use std::io::{self, Write};

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use wire::amqp091::{Method, frame};
use wire::client::amqp091::{CLOSE_CHANNEL, CLOSE_CONNECTION, Content, Decoder, Event};

use crate::schedule::Clock;
use crate::setup_connection::{CHANNEL, MAX_FRAME_BYTES, SetupConnection};
use crate::{Error, Stats};

const INPUT_BYTES: usize = 4 * MAX_FRAME_BYTES as usize;

/// What a role may use during one turn: the time, the output buffer and the thread's statistics.
pub struct Turn<'a> {
    pub now_ns: u64,
    pub out: &'a mut Vec<u8>,
    pub stats: &'a mut Stats,
}

/// When a connection needs its next turn even if its socket stays quiet. Times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Wake {
    /// A time that may be missed by a millisecond, such as that of the next heartbeat.
    pub roughly_at: Option<u64>,
    /// A time that the thread spins for rather than miss, such as that of the next scheduled publish.
    pub exactly_at: Option<u64>,
    /// Wake when any consumer has received something.
    pub on_arrival: bool,
    /// Wake when the socket has taken all output.
    pub on_flush: bool,
}

impl Wake {
    pub const NOW: Self = Self::roughly(0);

    pub const fn roughly(at_ns: u64) -> Self {
        Self { roughly_at: Some(at_ns), exactly_at: None, on_arrival: false, on_flush: false }
    }

    #[must_use]
    pub fn or(self, other: Self) -> Self {
        let earlier = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).min();
        Self {
            roughly_at: earlier(self.roughly_at, other.roughly_at),
            exactly_at: earlier(self.exactly_at, other.exactly_at),
            on_arrival: self.on_arrival || other.on_arrival,
            on_flush: self.on_flush || other.on_flush,
        }
    }
}

/// A `basic.ack` or `basic.nack` from the broker.
#[derive(Clone, Copy)]
pub struct Confirm {
    pub tag: u64,
    pub multiple: bool,
    pub is_ack: bool,
}

/// What a connection does under load: it is either a producer or a consumer.
pub trait Role {
    /// Whether the role can take another frame now. If not, the input waits.
    fn accepts_input(&self, turn: &Turn<'_>) -> bool;
    fn on_method(&mut self, method: &Method<'_>) -> Result<(), Error>;
    /// Handles a header frame or a body frame.
    fn on_content(&mut self, content: Content<'_>, turn: &mut Turn<'_>) -> Result<(), Error>;
    /// Acts on the input of this turn, and on the time. `turn.out` is empty once the socket has taken everything.
    fn on_turn(&mut self, turn: &mut Turn<'_>) -> Wake;
    /// Tells the role that the load is over, and that it should only let the messages in flight arrive.
    fn drain(&mut self);
    /// Gives the role its last chance to write before the channel closes.
    fn before_close(&mut self, out: &mut Vec<u8>);
    fn wants_to_close(&self) -> bool;
    /// Tells the role that the socket has taken all output.
    fn on_flushed(&mut self) {}
    /// Handles a publisher confirm. Unlike other methods, it needs the turn, because its latency is measured.
    fn on_confirm(&mut self, _confirm: Confirm, _turn: &mut Turn<'_>) -> Result<(), Error> {
        Err(Error::Unexpected("confirm"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ConnectionState {
    Open,
    /// The channel is closed before the connection, because only `channel.close-ok` proves that the broker has handled
    /// everything sent before it.
    Closing,
    Closed,
}

/// One producer's or consumer's socket, with its buffers and heartbeat timers.
pub struct Connection<R> {
    name: String,
    socket: TcpStream,
    role: R,
    state: ConnectionState,
    decoder: Decoder,
    output: Vec<u8>,
    written: usize,
    readable: bool,
    writable: bool,
    /// Whether the peer has closed the socket. epoll gives no separate event for that if it came along with data.
    hung_up: bool,
    heartbeat_ns: u64,
    last_read_ns: u64,
    last_write_ns: u64,
}

impl<R: Role> Connection<R> {
    pub fn new(name: String, setup: SetupConnection, role: R) -> io::Result<Self> {
        let heartbeat_ns = u64::from(setup.heartbeat_s()) * 1_000_000_000;
        let (socket, mut decoder) = setup.into_parts();
        decoder.reserve(INPUT_BYTES);
        socket.set_nonblocking(true)?;
        Ok(Self {
            name,
            socket: TcpStream::from_std(socket),
            role,
            state: ConnectionState::Open,
            decoder,
            output: Vec::new(),
            written: 0,
            readable: true,
            writable: true,
            hung_up: false,
            heartbeat_ns,
            last_read_ns: 0,
            last_write_ns: 0,
        })
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(&mut self.socket, token, Interest::READABLE | Interest::WRITABLE)
    }

    pub fn on_event(&mut self, event: &mio::event::Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable();
    }

    pub fn drain(&mut self) {
        self.role.drain();
    }

    pub fn close(&mut self) {
        if self.state == ConnectionState::Open {
            self.role.before_close(&mut self.output);
            frame::put_method(&mut self.output, CHANNEL, &CLOSE_CHANNEL);
            self.state = ConnectionState::Closing;
        }
    }

    pub fn is_closed(&self) -> bool {
        self.state == ConnectionState::Closed
    }

    /// Reads, lets the role act, and writes. `now_ns` is refreshed after a read, because a latency must not end before
    /// its message has arrived.
    pub fn turn(&mut self, clock: Clock, now_ns: &mut u64, stats: &mut Stats) -> Result<Wake, Error> {
        self.try_turn(clock, now_ns, stats)
            .map_err(|source| Error::Client { client: self.name.clone(), source: source.into() })
    }

    fn try_turn(&mut self, clock: Clock, now_ns: &mut u64, stats: &mut Stats) -> Result<Wake, Error> {
        if self.is_closed() {
            return Ok(Wake::default());
        }
        // Whole frames that the role has not accepted yet wait here, and the rest in the socket.
        let backlogged = self.decoder.has_frame()?;
        if backlogged {
            self.last_read_ns = *now_ns;
        } else if self.readable && self.read()? {
            *now_ns = clock.now_ns();
            self.last_read_ns = *now_ns;
        }
        let (mut wake, paused) = self.dispatch(*now_ns, stats)?;
        if self.is_closed() {
            return Ok(Wake::NOW);
        }
        if self.role.wants_to_close() {
            self.close();
        }
        wake = wake.or(self.check_heartbeats(*now_ns)?);
        // A role that waited for room in the output has it after a flush.
        let flushed = self.write(*now_ns)?;
        Ok(if flushed && wake.on_flush || !paused && self.readable { wake.or(Wake::NOW) } else { wake })
    }

    /// Returns whether anything came.
    fn read(&mut self) -> Result<bool, Error> {
        match self.decoder.read_from(&mut self.socket) {
            Ok(0) => Err(Error::Dropped),
            Ok(_) => {
                // A short read has emptied the socket (see epoll(7)), which saves the read that would say so.
                self.readable = self.decoder.is_full() || self.hung_up;
                Ok(true)
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.readable = false;
                Ok(false)
            }
            Err(error) => Err(Error::from_socket(error)),
        }
    }

    /// Passes the buffered frames to the role, and lets it act. Also returns whether the role left frames for later.
    fn dispatch(&mut self, now_ns: u64, stats: &mut Stats) -> Result<(Wake, bool), Error> {
        let mut turn = Turn { now_ns, out: &mut self.output, stats };
        let paused = loop {
            if !self.role.accepts_input(&turn) {
                break self.decoder.has_frame()?;
            }
            let Some(event) = self.decoder.next_event()? else { break false };
            match event {
                Event::Heartbeat { .. } => {}
                Event::Content(content) => self.role.on_content(content, &mut turn)?,
                // By reference: moving the method out of its result costs a fifth of the rate for small messages.
                Event::Method { payload, .. } => match Method::decode(payload).as_ref().map_err(|error| *error)? {
                    &Method::BasicAck { delivery_tag, multiple } => {
                        self.role.on_confirm(Confirm { tag: delivery_tag, multiple, is_ack: true }, &mut turn)?;
                    }
                    &Method::BasicNack { delivery_tag, multiple, .. } => {
                        self.role.on_confirm(Confirm { tag: delivery_tag, multiple, is_ack: false }, &mut turn)?;
                    }
                    Method::ChannelCloseOk {} if self.state == ConnectionState::Closing => {
                        frame::put_method(turn.out, 0, &CLOSE_CONNECTION);
                    }
                    Method::ConnectionCloseOk {} if self.state == ConnectionState::Closing => {
                        self.state = ConnectionState::Closed
                    }
                    method => self.role.on_method(method)?,
                },
            }
        };
        Ok((self.role.on_turn(&mut turn), paused))
    }

    fn check_heartbeats(&mut self, now_ns: u64) -> Result<Wake, Error> {
        if self.heartbeat_ns == 0 {
            return Ok(Wake::default());
        }
        if now_ns > self.last_read_ns + 2 * self.heartbeat_ns {
            return Err(Error::MissedHeartbeats);
        }
        if now_ns >= self.last_write_ns + self.heartbeat_ns / 2 {
            if self.output.is_empty() {
                frame::put_heartbeat(&mut self.output);
            }
            self.last_write_ns = now_ns;
        }
        Ok(Wake::roughly(self.last_write_ns + self.heartbeat_ns / 2))
    }

    /// Returns whether this emptied the output.
    fn write(&mut self, now_ns: u64) -> Result<bool, Error> {
        if self.output.is_empty() || !self.writable {
            return Ok(false);
        }
        match self.socket.write(&self.output[self.written..]) {
            Ok(count) => self.written += count,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => match Error::from_socket(error) {
                // Reading will report the drop too, but only after any `connection.close` with the broker's reason.
                Error::Dropped => {
                    self.hung_up = true;
                    self.readable = true;
                }
                other => return Err(other),
            },
        }
        self.last_write_ns = now_ns;
        self.writable = self.written == self.output.len();
        if self.writable {
            self.output.clear();
            self.written = 0;
            self.role.on_flushed();
        }
        Ok(self.writable)
    }
}
