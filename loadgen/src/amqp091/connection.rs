//! A non-blocking connection under load. It handles buffering, heartbeats and closing, and its [`Role`] produces or
//! consumes.
//!
//! A turn reads once and writes once, so that no
//! connection starves the others of its thread.

use std::io::{self, Write};
use std::os::fd::AsRawFd;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use wire::amqp091::{Method, frame};
use wire::client::amqp091::{CLOSE_CHANNEL, CLOSE_CONNECTION, Content, Decoder, Delivery, Event};

use super::body_skipper::{BodySkipper, MIN_SKIPPED_FRAME_BYTES};
use super::setup_connection::{CHANNEL, MAX_FRAME_BYTES, SetupConnection};
use crate::schedule::Clock;
use crate::stream::Stream;
use crate::turn::{Turn, Wake};
use crate::{Error, Stats};

const INPUT_BYTES: usize = 4 * MAX_FRAME_BYTES as usize;

/// What a connection does under load: it is either a producer or a consumer.
pub trait Role {
    /// Tells the role that it has a connection, which may be a new one.
    fn on_connected(&mut self, frame_max: u32);
    /// Tells the role that its connection is lost, with all that was not written or not answered.
    fn on_disconnected(&mut self, now_ns: u64, stats: &mut Stats);
    /// The size of the smallest messages that the role expects, if they are most of its input.
    fn least_body_bytes(&self) -> u64 {
        0
    }
    /// Acts on the time, ahead of this turn's input.
    fn before_input(&mut self, _turn: &mut Turn<'_>) {}
    /// Whether the role can take another frame now. If not, the input waits.
    fn accepts_input(&self, turn: &Turn<'_>) -> bool;
    /// Handles a delivery that has arrived whole. Any other comes as a method and its content.
    fn on_delivery(&mut self, delivery: Delivery<'_>, turn: &mut Turn<'_>) -> Result<(), Error>;
    fn on_method(&mut self, method: &Method<'_>, turn: &mut Turn<'_>) -> Result<(), Error>;
    /// Handles a header frame or a body frame.
    fn on_content(&mut self, content: Content<'_>, turn: &mut Turn<'_>) -> Result<(), Error>;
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
    /// Gives the role its last chance to write before the channel closes.
    fn before_close(&mut self, out: &mut Vec<u8>);
    fn wants_to_close(&self) -> bool;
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
pub struct Connection {
    stream: Stream,
    state: ConnectionState,
    decoder: Decoder,
    skips_bodies: bool,
    output: Vec<u8>,
    /// How much of the role's batch, and then of `output`, has been written.
    written: usize,
    readable: bool,
    writable: bool,
    /// Whether the peer has closed the socket. epoll gives no separate event for that if it came along with data.
    hung_up: bool,
    heartbeat_ns: u64,
    last_read_ns: u64,
    last_write_ns: u64,
}

impl Connection {
    pub fn new(setup: SetupConnection, role: &impl Role, now_ns: u64) -> io::Result<Self> {
        let skips_bodies = role.least_body_bytes().min(setup.frame_max().into()) >= MIN_SKIPPED_FRAME_BYTES;
        let heartbeat_ns = u64::from(setup.heartbeat_s()) * 1_000_000_000;
        let (stream, mut decoder) = setup.into_parts();
        decoder.reserve(INPUT_BYTES);
        stream.socket().set_nonblocking(true)?;
        Ok(Self {
            stream,
            state: ConnectionState::Open,
            decoder,
            skips_bodies,
            output: Vec::new(),
            written: 0,
            readable: true,
            writable: true,
            hung_up: false,
            heartbeat_ns,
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

    pub fn close(&mut self, role: &mut impl Role) {
        if self.is_open() {
            role.before_close(&mut self.output);
            frame::put_method(&mut self.output, CHANNEL, &CLOSE_CHANNEL);
            self.state = ConnectionState::Closing;
        }
    }

    pub fn is_closed(&self) -> bool {
        self.state == ConnectionState::Closed
    }

    pub fn is_open(&self) -> bool {
        self.state == ConnectionState::Open
    }

    pub fn turn(
        &mut self,
        role: &mut impl Role,
        clock: Clock,
        now_ns: &mut u64,
        stats: &mut Stats,
    ) -> Result<Wake, Error> {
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
        let plain_socket = self.stream.plain_socket();
        let skipper = plain_socket
            .filter(|_| self.skips_bodies)
            .map(|socket| BodySkipper::after(self.decoder.unparsed(), socket));
        // A plain read that leaves room has emptied the socket (see epoll(7)), which saves the read that would say so.
        let is_plain_read = plain_socket.is_some() && skipper.is_none();
        let result = match skipper {
            Some(mut skipper) => self.decoder.read_from(&mut skipper),
            None => self.decoder.read_from(&mut self.stream),
        };
        match result {
            Ok(0) => Err(Error::Dropped),
            Ok(_) => {
                self.readable = self.decoder.is_full() || self.hung_up || !is_plain_read;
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
    fn dispatch(&mut self, role: &mut impl Role, now_ns: u64, stats: &mut Stats) -> Result<(Wake, bool), Error> {
        let mut turn = Turn { now_ns, out: &mut self.output, stats };
        role.before_input(&mut turn);
        let paused = loop {
            if !role.accepts_input(&turn) {
                break self.decoder.has_frame()?;
            }
            if let Some(delivery) = self.decoder.next_delivery() {
                role.on_delivery(delivery, &mut turn)?;
                continue;
            }
            let Some(event) = self.decoder.next_event()? else { break false };
            match event {
                Event::Heartbeat { .. } => {}
                Event::Content(content) => role.on_content(content, &mut turn)?,
                // By reference, because a method is large.
                Event::Method { payload, .. } => match Method::decode(payload).as_ref().map_err(|error| *error)? {
                    Method::ChannelCloseOk {} if self.state == ConnectionState::Closing => {
                        frame::put_method(turn.out, 0, &CLOSE_CONNECTION);
                    }
                    Method::ConnectionCloseOk {} if self.state == ConnectionState::Closing => {
                        self.state = ConnectionState::Closed
                    }
                    method => role.on_method(method, &mut turn)?,
                },
            }
        };
        Ok((role.on_turn(&mut turn), paused))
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
    fn write(&mut self, role: &mut impl Role, now_ns: u64) -> Result<bool, Error> {
        if self.output.is_empty() && role.batch().is_empty() || !self.writable {
            return Ok(false);
        }
        self.last_write_ns = now_ns;
        self.writable = match self.write_after(role.batch()) {
            Ok(is_complete) => is_complete,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
            Err(error) => match Error::from_socket(error) {
                // Reading will report the drop too, but only after any `connection.close` with the broker's reason.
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
