//! TLS's record layer, for a connection whose handshake was done on another thread.
//!
//! Output is encrypted only as fast as the socket takes it, so unsent output signals congestion just as it does without
//! TLS.

use std::io::{self, BufRead, IoSlice, Write};
use std::os::fd::OwnedFd;

use bytes::Bytes;
use rustls::ServerConnection;

use crate::frontend::SocketOutput;
use crate::limits;

/// The encryption state of one client connection.
#[derive(Debug)]
pub struct TlsSession {
    session: Box<ServerConnection>,
    has_ended: bool,
    /// Whether a write has failed. All further output is discarded.
    is_broken: bool,
}

impl TlsSession {
    pub fn new(mut session: Box<ServerConnection>) -> Self {
        session.set_buffer_limit(Some(limits::ENCRYPTED_BYTES));
        Self { session, has_ended: false, is_broken: false }
    }

    /// Whether the peer has said that it sends no more, or has sent something that is not TLS.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Decrypts `records`. The result also has any data that arrived with the end of the handshake.
    pub fn decrypt(&mut self, mut records: &[u8]) -> Bytes {
        let mut plain = Vec::with_capacity(records.len());
        loop {
            let state = self.session.process_new_packets();
            let mut reader = self.session.reader();
            while let Ok(piece @ [_, ..]) = reader.fill_buf() {
                plain.extend_from_slice(piece);
                let length = piece.len();
                reader.consume(length);
            }
            self.has_ended = state.map_or(true, |state| state.peer_has_closed());
            if self.has_ended || records.is_empty() {
                return plain.into();
            }
            if self.session.read_tls(&mut records).is_err() {
                self.has_ended = true;
                return plain.into();
            }
        }
    }

    /// Encrypts and writes as much as the socket takes. Returns whether output is left.
    pub fn write(&mut self, socket: &OwnedFd, output: &mut SocketOutput) -> bool {
        while !self.is_broken {
            let result = if self.session.wants_write() {
                self.session.write_tls(&mut SocketWriter(socket))
            } else if output.is_empty() {
                return false;
            } else {
                let taken = self.session.writer().write_vectored(&output.slices());
                taken.inspect(|count| output.advance(*count))
            };
            match result.map_err(|error| error.kind()) {
                Ok(1..) | Err(io::ErrorKind::Interrupted) => {}
                Err(io::ErrorKind::WouldBlock) => return true,
                Ok(0) | Err(_) => self.is_broken = true,
            }
        }
        output.discard();
        false
    }

    /// Queues a `close_notify` for the next write, which tells the peer that nothing was cut off.
    pub fn finish(&mut self) {
        self.session.send_close_notify();
    }
}

/// Lets rustls write to a socket that it does not own.
struct SocketWriter<'a>(&'a OwnedFd);

impl Write for SocketWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(self.0, bytes)?)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(rustix::io::writev(self.0, slices)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
