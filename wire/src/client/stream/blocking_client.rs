//! The client over a blocking stream, such as a TCP socket or a TLS session.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use super::{ClientError, Decoder, Reply};
use crate::stream::{ClientCommand, List, Request, Response, ResponseCode, ServerCommand, StringMap};

/// What a client says to open a connection.
#[derive(Clone, Copy)]
pub struct Login<'a> {
    pub properties: StringMap<'a>,
    pub mechanism: &'a str,
    /// The SASL response. For `PLAIN`, the user and the password each follow a zero byte.
    pub response: &'a [u8],
    pub vhost: &'a str,
    /// `None` takes the broker's proposal, and 0 turns heartbeats off.
    pub heartbeat_s: Option<u32>,
}

impl Login<'static> {
    /// The default user in the default vhost, without heartbeats.
    pub const GUEST: Self = Self {
        properties: List::new(&[]),
        mechanism: "PLAIN",
        response: b"\0guest\0guest",
        vhost: "/",
        heartbeat_s: Some(0),
    };
}

/// What the handshake has settled.
#[derive(Clone, Debug)]
pub struct Negotiated {
    /// The largest frame that the broker takes, or 0 if it has no limit.
    pub frame_max: u32,
    pub heartbeat_s: u32,
    peer_properties: Reply,
}

impl Negotiated {
    pub fn server_property(&self, name: &str) -> Option<&str> {
        let Some(Response::PeerProperties { properties }) = self.peer_properties.response() else { return None };
        properties.get(name)
    }
}

/// A connection that waits for each response. What it sends is buffered until it waits or is flushed.
pub struct BlockingClient<S> {
    stream: S,
    output: Vec<u8>,
    decoder: Decoder,
    /// The commands that came while the client waited for another one.
    set_aside: VecDeque<Reply>,
    correlation_id: u32,
    reply_timeout: Duration,
}

impl<S: Read + Write> BlockingClient<S> {
    /// Nothing is sent yet. `reply_timeout` is for a broker that sends other commands than the one that the client waits
    /// for. A silent broker needs a timeout on the stream.
    pub fn new(stream: S, reply_timeout: Duration) -> Self {
        let (output, decoder, set_aside) = Default::default();
        Self { stream, output, decoder, set_aside, correlation_id: 0, reply_timeout }
    }

    pub fn stream(&self) -> &S {
        &self.stream
    }

    /// The bytes that wait to be sent. The caller may append anything.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    /// The stream, and the input that has been read from it and not handed out.
    pub fn into_parts(self) -> (S, Decoder) {
        debug_assert!(self.output.is_empty(), "output would be lost");
        let mut unread = Vec::new();
        for reply in &self.set_aside {
            reply.frame().encode(&mut unread);
        }
        let mut decoder = Decoder::default();
        decoder.input.feed(&unread);
        decoder.input.feed(self.decoder.input.unparsed());
        (self.stream, decoder)
    }

    /// Runs the whole handshake.
    pub fn log_in(&mut self, login: &Login<'_>) -> Result<Negotiated, ClientError> {
        let peer_properties = self.call(Request::PeerProperties { properties: login.properties })?;
        self.call(Request::SaslHandshake {})?;
        self.call(Request::SaslAuthenticate { mechanism: login.mechanism, data: login.response })?;
        let tune = self.receive()?;
        let ServerCommand::Tune { frame_max, heartbeat } = tune.command() else {
            return Err(ClientError::unexpected(&tune.command()));
        };
        let heartbeat_s = login.heartbeat_s.unwrap_or(heartbeat);
        self.send(ClientCommand::Tune { frame_max, heartbeat: heartbeat_s });
        self.call(Request::Open { vhost: login.vhost })?;
        Ok(Negotiated { frame_max, heartbeat_s, peer_properties })
    }

    pub fn send(&mut self, command: ClientCommand<'_>) {
        command.encode(&mut self.output);
    }

    /// Writes all output. After an error, what was not written is dropped.
    pub fn flush(&mut self) -> io::Result<()> {
        self.stream.write_all(&std::mem::take(&mut self.output))?;
        self.stream.flush()
    }

    /// Sends a request, and returns its response. A code other than `Ok` is an error.
    pub fn call(&mut self, request: Request<'_>) -> Result<Reply, ClientError> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let id = self.correlation_id;
        self.send(ClientCommand::Request { correlation_id: id, request });
        let reply = self.await_command(
            request.kind().name(),
            |command| matches!(command, ServerCommand::Response { correlation_id, .. } if *correlation_id == id),
        )?;
        match reply.command() {
            ServerCommand::Response { code: ResponseCode::Ok, response, .. } if response.kind() == request.kind() => {
                Ok(reply)
            }
            other => Err(ClientError::unexpected(&other)),
        }
    }

    /// Returns the next command that is no heartbeat.
    pub fn receive(&mut self) -> Result<Reply, ClientError> {
        self.await_command("the last command", |_| true)
    }

    /// Flushes, and returns the first command that is wanted. The others are kept for later calls, except that heartbeats
    /// are dropped and a Close is an error. The error for a timeout names `request`.
    pub fn await_command(
        &mut self,
        request: &'static str,
        is_wanted: impl Fn(&ServerCommand<'_>) -> bool,
    ) -> Result<Reply, ClientError> {
        self.flush()?;
        let position = self.set_aside.iter().position(|reply| is_wanted(&reply.command()));
        if let Some(reply) = position.and_then(|position| self.set_aside.remove(position)) {
            return Ok(reply);
        }
        let began = Instant::now();
        while began.elapsed() <= self.reply_timeout {
            let Some(reply) = self.decoder.next_frame()?.map(Reply::new).transpose()? else {
                self.read(request)?;
                continue;
            };
            match reply.command() {
                ServerCommand::Heartbeat {} => {}
                command if is_wanted(&command) => return Ok(reply),
                close @ ServerCommand::Close { .. } => return Err(ClientError::unexpected(&close)),
                _ => self.set_aside.push_back(reply),
            }
        }
        Err(ClientError::NoReply(request))
    }

    fn read(&mut self, request: &'static str) -> Result<(), ClientError> {
        match self.decoder.input.read_from(&mut self.stream) {
            Ok(0) => Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
            Ok(_) => Ok(()),
            Err(error) => match error.kind() {
                ErrorKind::Interrupted => Ok(()),
                ErrorKind::WouldBlock | ErrorKind::TimedOut => Err(ClientError::NoReply(request)),
                _ => Err(error.into()),
            },
        }
    }

    /// Closes the connection, and waits for the broker's answer.
    pub fn close(mut self) -> Result<(), ClientError> {
        self.call(Request::Close { code: ResponseCode::Ok, reason: "OK" }).map(drop)
    }
}
