//! A TCP connection to a node, with or without TLS. It blocks during the set-up, and not under load.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use rustls::ClientConnection;

use crate::Node;

/// rustls asks for a few KiB at a time, so it reads through a buffer of this size.
const CIPHERTEXT_BYTES: usize = 128 << 10;

pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream>),
}

impl Stream {
    /// `timeout` also applies to each later read and write, as long as they block.
    pub fn connect(node: &Node, timeout: Duration) -> io::Result<Self> {
        let mut result = Err(ErrorKind::AddrNotAvailable.into());
        for address in node.address.to_socket_addrs()? {
            result = TcpStream::connect_timeout(&address, timeout);
            if result.is_ok() {
                break;
            }
        }
        let mut socket = result?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        let Some(tls) = &node.tls else { return Ok(Self::Plain(socket)) };

        let mut session = tls.new_session().map_err(io::Error::other)?;
        // The callers bound their output themselves.
        session.set_buffer_limit(None);
        while session.is_handshaking() {
            session.complete_io(&mut socket).map_err(failed_handshake)?;
        }
        Ok(Self::Tls(Box::new(TlsStream { session, socket: BufReader::with_capacity(CIPHERTEXT_BYTES, socket) })))
    }

    pub fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(tls) => tls.socket.get_ref(),
        }
    }

    /// The broker's address, if that is on this machine.
    pub fn local_peer(&self) -> io::Result<Option<SocketAddr>> {
        let (ours, theirs) = (self.socket().local_addr()?, self.socket().peer_addr()?);
        Ok((theirs.ip().is_loopback() || theirs.ip() == ours.ip()).then_some(theirs))
    }

    /// The socket, if it carries no TLS.
    pub fn plain_socket(&self) -> Option<&TcpStream> {
        if let Self::Plain(socket) = self { Some(socket) } else { None }
    }
}

fn failed_handshake(error: io::Error) -> io::Error {
    let advice = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => "; give --cacertfile and -sni to verify it, or else --insecure",
        _ => "",
    };
    io::Error::new(error.kind(), format!("the TLS handshake failed: {error}{advice}"))
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(tls) => tls.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write(bytes),
            Self::Tls(tls) => tls.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(_) => Ok(()),
            Self::Tls(tls) => tls.flush(),
        }
    }
}

pub struct TlsStream {
    session: ClientConnection,
    socket: BufReader<TcpStream>,
}

impl TlsStream {
    /// Decrypts all records that one read of the socket brings, as far as they fit.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.session.reader().read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(_) if filled > 0 && self.socket.buffer().is_empty() => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.session.read_tls(&mut self.socket)?;
                    self.session.process_new_packets().map_err(|error| io::Error::other(format!("TLS: {error}")))?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    /// Encrypts all of `bytes`. What the socket does not take at once waits for [`Self::flush`].
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.session.writer().write(bytes)?;
        match self.flush() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(count),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            self.session.write_tls(self.socket.get_mut())?;
        }
        Ok(())
    }
}
