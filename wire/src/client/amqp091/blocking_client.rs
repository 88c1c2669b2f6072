//! The client over a blocking stream, such as a TCP socket or a TLS session.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use super::{ClientError, Decoder, Handshake, Login, Negotiated, Reply, ReplyReader};
use crate::amqp091::{Method, frame};

/// A connection that waits for each reply. What it sends is buffered until it receives or is flushed.
pub struct BlockingClient<S> {
    stream: S,
    output: Vec<u8>,
    replies: ReplyReader,
    reply_timeout: Option<Duration>,
}

impl<S: Read + Write> BlockingClient<S> {
    /// `frame_max` bounds the frames that are received. Nothing is sent yet.
    pub fn new(stream: S, frame_max: u32) -> Self {
        Self { stream, output: Vec::new(), replies: ReplyReader::new(frame_max), reply_timeout: None }
    }

    /// Gives up on a broker that keeps sending heartbeats but no reply. A silent one needs a timeout on the stream.
    pub fn set_reply_timeout(&mut self, timeout: Duration) {
        self.reply_timeout = Some(timeout);
    }

    pub fn stream(&self) -> &S {
        &self.stream
    }

    pub fn stream_mut(&mut self) -> &mut S {
        &mut self.stream
    }

    /// The bytes that wait to be sent. The caller may append anything.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    pub fn decoder_mut(&mut self) -> &mut Decoder {
        self.replies.decoder_mut()
    }

    /// The stream, and the input that has been read from it after the last reply.
    pub fn into_parts(self) -> (S, Decoder) {
        debug_assert!(self.output.is_empty(), "output would be lost");
        (self.stream, self.replies.into_decoder())
    }

    pub fn send(&mut self, channel: u16, method: &Method<'_>) {
        frame::put_method(&mut self.output, channel, method);
    }

    /// Writes all output. After an error, what was not written is dropped.
    pub fn flush(&mut self) -> io::Result<()> {
        let result = self.stream.write_all(&self.output);
        self.output.clear();
        result
    }

    /// Flushes, and returns the next method, whatever it is.
    pub fn receive(&mut self) -> Result<Reply, ClientError> {
        self.flush()?;
        let started = Instant::now();
        loop {
            if let Some(reply) = self.replies.next_reply()? {
                return Ok(reply);
            }
            if self.reply_timeout.is_some_and(|timeout| started.elapsed() > timeout) {
                return Err(io::Error::from(ErrorKind::WouldBlock).into());
            }
            match self.replies.decoder_mut().input.read_from(&mut self.stream) {
                Ok(0) => return Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
                _ => {}
            }
        }
    }

    /// Like [`Self::receive`], but a close is an error, and the error for a timeout names `request`.
    pub fn await_reply(&mut self, request: &'static str) -> Result<Reply, ClientError> {
        let reply = match self.receive() {
            Err(ClientError::Io(error)) if error.kind() == ErrorKind::WouldBlock => Err(ClientError::NoReply(request)),
            result => result,
        }?;
        match reply.method() {
            close @ (Method::ConnectionClose { .. } | Method::ChannelClose { .. }) => {
                Err(ClientError::unexpected(&close))
            }
            _ => Ok(reply),
        }
    }

    /// Sends a method, and returns the next one that comes, unless that is a close.
    pub fn call(&mut self, channel: u16, method: &Method<'_>) -> Result<Reply, ClientError> {
        self.send(channel, method);
        self.await_reply(method.name())
    }

    /// Runs the whole handshake. No channel is open afterwards.
    pub fn log_in(&mut self, login: Login<'_>) -> Result<Negotiated, ClientError> {
        let mut handshake = Handshake::start(login, &mut self.output);
        loop {
            let reply = self.await_reply(handshake.pending_request())?;
            if let Some(negotiated) = handshake.on_method(&reply.method(), &mut self.output)? {
                return Ok(negotiated);
            }
        }
    }
}
