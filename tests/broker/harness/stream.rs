//! A connection to the broker, with or without TLS.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection};

use super::TIMEOUT;

pub struct Stream {
    pub tcp: TcpStream,
    pub tls: Option<ClientConnection>,
}

impl Stream {
    pub fn to(address: SocketAddr) -> Self {
        let tcp = TcpStream::connect(address).unwrap();
        tcp.set_nodelay(true).unwrap();
        tcp.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self { tcp, tls: None }
    }

    /// Writes bytes that must come before the protocol, such as a PROXY header.
    pub fn after(mut self, bytes: &[u8]) -> Self {
        self.write_all(bytes).unwrap();
        self
    }

    /// Adds TLS. The handshake happens at the first write.
    pub fn secured(self, config: &Arc<ClientConfig>) -> Self {
        Self { tls: Some(ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap()), ..self }
    }

    /// Whether the broker closes the socket before the timeout, whatever it sends first.
    pub fn ends(mut self) -> bool {
        let end = self.tcp.read_to_end(&mut Vec::new());
        end.map_or_else(|error| error.kind() == io::ErrorKind::ConnectionReset, |_| true)
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.tcp).read(buffer),
            None => self.tcp.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.tcp).write(bytes),
            None => self.tcp.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.tcp.flush()
    }
}
