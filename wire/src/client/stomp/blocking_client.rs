//! The client over a blocking stream, such as a TCP socket or a TLS session.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};

use super::{ClientError, Decoder, Reply};
use crate::stomp::{Command, FRAME_END, put_frame};

/// A connection that waits for each answer. What it sends is buffered until it waits or is flushed. A silent broker needs
/// a timeout on the stream.
pub struct BlockingClient<S> {
    stream: S,
    output: Vec<u8>,
    decoder: Decoder,
    /// The frames that came while the client waited for another one.
    set_aside: VecDeque<Reply>,
    last_receipt: u64,
}

impl<S: Read + Write> BlockingClient<S> {
    /// Nothing is sent yet.
    pub fn new(stream: S) -> Self {
        Self { stream, output: Vec::new(), decoder: Decoder::default(), set_aside: VecDeque::new(), last_receipt: 0 }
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
        let mut decoder = Decoder::default();
        for frame in self.set_aside.iter().map(Reply::frame) {
            decoder.input.feed(&[frame.head, frame.body, FRAME_END].concat());
        }
        decoder.input.feed(self.decoder.input.unparsed());
        (self.stream, decoder)
    }

    /// Sends CONNECT with these headers, and returns CONNECTED.
    pub fn connect(&mut self, headers: &[(&str, &str)]) -> Result<Reply, ClientError> {
        self.send(Command::Connect, headers, b"");
        self.await_frame(|reply| reply.is(Command::Connected))
    }

    pub fn send(&mut self, command: Command, headers: &[(&str, &str)], body: &[u8]) {
        let headers = Vec::from_iter(headers.iter().map(|(name, value)| (*name, value.as_bytes())));
        put_frame(&mut self.output, command, &headers, body);
    }

    /// Writes all output. After an error, what was not written is dropped.
    pub fn flush(&mut self) -> io::Result<()> {
        self.stream.write_all(&std::mem::take(&mut self.output))?;
        self.stream.flush()
    }

    /// Sends a frame that asks for a receipt, and waits for the receipt.
    pub fn call(&mut self, command: Command, headers: &[(&str, &str)], body: &[u8]) -> Result<(), ClientError> {
        self.last_receipt += 1;
        let id = format!("call-{}", self.last_receipt);
        self.send(command, &[headers, &[("receipt", &id)]].concat(), body);
        self.await_frame(|reply| reply.is(Command::Receipt) && reply.header("receipt-id").as_ref() == Some(&id))
            .map(drop)
    }

    /// Returns the next frame, even if it is an ERROR.
    pub fn receive(&mut self) -> Result<Reply, ClientError> {
        self.await_frame(|_| true)
    }

    /// Flushes, and returns the first frame that is wanted. Any other ERROR is an error, and the rest are kept for later calls.
    pub fn await_frame(&mut self, is_wanted: impl Fn(&Reply) -> bool) -> Result<Reply, ClientError> {
        self.flush()?;
        if let Some(reply) = self.set_aside.iter().position(&is_wanted).and_then(|at| self.set_aside.remove(at)) {
            return Ok(reply);
        }
        loop {
            match self.decoder.next_frame()?.map(Reply::new) {
                Some(reply) if is_wanted(&reply) => return Ok(reply),
                Some(reply) if reply.is(Command::Error) => return Err(ClientError::unexpected(reply.frame())),
                Some(reply) => self.set_aside.push_back(reply),
                None => match self.decoder.input.read_from(&mut self.stream).map_err(|error| (error.kind(), error)) {
                    Ok(0) => return Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
                    Ok(_) | Err((ErrorKind::Interrupted, _)) => {}
                    Err((ErrorKind::WouldBlock | ErrorKind::TimedOut, _)) => return Err(ClientError::NoReply),
                    Err((_, error)) => return Err(error.into()),
                },
            }
        }
    }

    /// Sends DISCONNECT, and waits for its receipt.
    pub fn disconnect(mut self) -> Result<(), ClientError> {
        self.call(Command::Disconnect, &[], b"")
    }
}
