//! Lets the HTTP client speak over one of the broker's abstract Unix sockets.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use rustix::process::Pid;
use ureq::Error;
use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport};

/// Connects the HTTP client to the abstract Unix socket with this name.
#[derive(Debug)]
pub struct LocalSocket(pub String);

/// An open connection to a [`LocalSocket`].
#[derive(Debug)]
pub struct LocalStream {
    stream: UnixStream,
    buffers: LazyBuffers,
}

impl LocalSocket {
    /// Connects, and also returns the broker's process id unless it runs in another container. Fails if the listener's
    /// system user is not trusted.
    pub fn open(&self) -> io::Result<(UnixStream, Option<Pid>)> {
        let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&self.0)?)?;
        let listener = credentials_of_peer(&stream)?;
        if !trusts(rustix::process::geteuid().as_raw(), listener.uid()) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok((stream, listener.pid().and_then(Pid::from_raw)))
    }
}

/// This uses tokio, because rustix assumes that the peer's pid is never 0, which it is in another PID namespace.
fn credentials_of_peer(stream: &UnixStream) -> io::Result<tokio::net::unix::UCred> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    stream.set_nonblocking(true)?;
    let credentials = runtime.block_on(async { tokio::net::UnixStream::from_std(stream.try_clone()?)?.peer_cred() });
    stream.set_nonblocking(false).and(credentials)
}

impl Connector for LocalSocket {
    type Out = LocalStream;

    fn connect(&self, details: &ConnectionDetails<'_>, _: Option<()>) -> Result<Option<LocalStream>, Error> {
        let (stream, _) = self.open()?;
        let buffers = LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(LocalStream { stream, buffers }))
    }
}

impl Transport for LocalStream {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.set_write_timeout(timeout.not_zero().map(|left| *left))?;
        self.stream.write_all(&self.buffers.output()[..amount]).map_err(|error| explain(error, timeout))
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.set_read_timeout(timeout.not_zero().map(|left| *left))?;
        let amount = self.stream.read(self.buffers.input_append_buf()).map_err(|error| explain(error, timeout))?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    /// Connecting costs next to nothing here, so no stream is offered for a second request.
    fn is_open(&mut self) -> bool {
        false
    }
}

fn explain(error: io::Error, timeout: NextTimeout) -> Error {
    if error.kind() == io::ErrorKind::WouldBlock { Error::Timeout(timeout.reason) } else { error.into() }
}

/// Anyone can bind an abstract name, and requests carry passwords. Root trusts the users that services run as.
fn trusts(own_uid: u32, listener_uid: u32) -> bool {
    listener_uid == own_uid || own_uid == 0 && listener_uid < 1000
}

#[cfg(test)]
mod tests {
    use super::trusts;

    #[test]
    fn a_socket_that_another_person_has_bound_is_not_trusted() {
        assert!(trusts(1000, 1000) && trusts(0, 110));
        assert!(!trusts(0, 1000) && !trusts(110, 1000) && !trusts(1001, 1000));
    }
}
