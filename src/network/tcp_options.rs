//! The socket options of the ports for clients, as `tcp_listen_options` gives them.

use std::io;
use std::net::TcpListener;
use std::time::Duration;

use socket2::{SockRef, Socket};

/// The default leaves every socket as the broker has made it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TcpOptions {
    pub backlog: Option<u32>,
    /// Whether Nagle's algorithm is on.
    pub delays_small_writes: bool,
    pub keeps_alive: bool,
    pub send_buffer_bytes: Option<u32>,
    pub receive_buffer_bytes: Option<u32>,
    pub type_of_service: Option<u32>,
    pub priority: Option<u32>,
    /// How long the client may take none of the bytes that wait for it.
    pub send_timeout: Option<Duration>,
    pub lingers: bool,
    pub linger_seconds: u64,
}

impl TcpOptions {
    /// Sets the options that connections inherit. The buffers must have their sizes before a connection's handshake,
    /// which settles the scale of its window.
    pub(super) fn apply_to_listener(&self, listener: &TcpListener) -> io::Result<()> {
        let socket = SockRef::from(listener);
        socket.set_keepalive(self.keeps_alive)?;
        if let Some(bytes) = self.send_buffer_bytes {
            socket.set_send_buffer_size(bytes as usize)?;
        }
        if let Some(bytes) = self.receive_buffer_bytes {
            socket.set_recv_buffer_size(bytes as usize)?;
        }
        if let Some(type_of_service) = self.type_of_service {
            socket.set_tos_v4(type_of_service)?;
            if listener.local_addr()?.is_ipv6() {
                socket.set_tclass_v6(type_of_service)?;
            }
        }
        if self.send_timeout.is_some() {
            socket.set_tcp_user_timeout(self.send_timeout)?;
        }
        // A longer time would make `close` block the shard. Without the option, the kernel also sends what is left.
        if self.lingers && self.linger_seconds == 0 {
            socket.set_linger(Some(Duration::ZERO))?;
        }
        self.backlog.map_or(Ok(()), |length| socket.listen(length as i32))
    }

    /// Sets the options that a connection does not keep from its listener.
    pub(super) fn apply_to_connection(&self, socket: &Socket) -> io::Result<()> {
        if self.delays_small_writes {
            socket.set_tcp_nodelay(false)?;
        }
        self.priority.map_or(Ok(()), |priority| socket.set_priority(priority))
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    fn accepted_with(options: TcpOptions) -> Socket {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        options.apply_to_listener(&listener).unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let socket = Socket::from(listener.accept().unwrap().0);
        socket.set_tcp_nodelay(true).unwrap();
        options.apply_to_connection(&socket).unwrap();
        socket
    }

    #[test]
    fn an_accepted_socket_has_every_option() {
        let socket = accepted_with(TcpOptions {
            backlog: Some(7),
            delays_small_writes: true,
            keeps_alive: true,
            send_buffer_bytes: Some(20_000),
            receive_buffer_bytes: Some(30_000),
            type_of_service: Some(0x20),
            priority: Some(3),
            send_timeout: Some(Duration::from_secs(9)),
            lingers: true,
            linger_seconds: 0,
        });
        assert!(socket.keepalive().unwrap() && !socket.tcp_nodelay().unwrap());
        // The kernel doubles the sizes, to have room for its own records.
        assert_eq!((socket.send_buffer_size().unwrap(), socket.recv_buffer_size().unwrap()), (40_000, 60_000));
        assert_eq!((socket.tos_v4().unwrap(), socket.priority().unwrap()), (0x20, 3));
        assert_eq!(socket.tcp_user_timeout().unwrap(), Some(Duration::from_secs(9)));
        assert_eq!(socket.linger().unwrap(), Some(Duration::ZERO));
    }

    #[test]
    fn closing_a_socket_never_waits() {
        let socket = accepted_with(TcpOptions { lingers: true, linger_seconds: 30, ..TcpOptions::default() });
        assert_eq!(socket.linger().unwrap(), None);
    }
}
