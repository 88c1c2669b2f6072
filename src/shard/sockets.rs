//! The sockets of a shard's connections. Each connection that wants input has one read under way, and each gets one
//! write in a turn.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytes::Bytes;
use rustix::io::{Errno, writev};
use rustix::net::{SendFlags, Shutdown, send, shutdown};
use slab::Slab;

use super::buffer_recycler::READS_PER_TURN;
use super::io_backend::{IoBackend, IoEvent};
use super::shard_handles::{AcceptedSocket, PortProtocol};
use super::tls_session::TlsSession;
use super::web_socket::WebSocketSession;
use crate::broker::Broker;
use crate::client::ShardPopulation;
use crate::frontend::{Connection, SocketConnection, SocketOutput};
use crate::id::ShardId;

/// A client's socket, and the operations that are under way on it.
#[derive(Debug)]
struct ClientSocket {
    stream: OwnedFd,
    tls: Option<TlsSession>,
    web_socket: Option<Box<WebSocketSession>>,
    /// The connection's slot, or `None` once the connection is gone. The socket is kept until its operations have
    /// completed.
    slot: Option<u32>,
    is_receiving: bool,
    awaits_writable: bool,
    has_unread_data: bool,
    is_shut_for_writing: bool,
}

impl ClientSocket {
    fn new(stream: OwnedFd, tls: Option<TlsSession>, web_socket: Option<Box<WebSocketSession>>) -> Self {
        Self {
            stream,
            tls,
            web_socket,
            slot: None,
            is_receiving: false,
            awaits_writable: false,
            has_unread_data: false,
            is_shut_for_writing: false,
        }
    }

    /// Whether no operation is under way on this socket.
    fn is_unused(&self) -> bool {
        !self.is_receiving && !self.awaits_writable
    }

    /// Writes as much as the socket takes without blocking. Returns whether output is left.
    fn write(&mut self, output: &mut SocketOutput) -> bool {
        output.end_message();
        loop {
            if let Some(web_socket) = &mut self.web_socket {
                web_socket.answer_pings(output);
            }
            let has_output = self.write_bytes(output);
            // Further pongs may have waited for those that are now sent.
            if has_output || !self.web_socket.as_mut().is_some_and(|web_socket| web_socket.answer_pings(output)) {
                return has_output;
            }
        }
    }

    fn write_bytes(&mut self, output: &mut SocketOutput) -> bool {
        if let Some(tls) = &mut self.tls {
            return self.awaits_writable || tls.write(&self.stream, output);
        }
        while !output.is_empty() && !self.awaits_writable {
            let (offered, result) = match output.as_one_slice() {
                // `send` takes a shorter way through the kernel than `writev`.
                Some(bytes) => (bytes.len(), send(&self.stream, bytes, SendFlags::NOSIGNAL)),
                None => {
                    let slices = output.slices();
                    (slices.iter().map(|slice| slice.len()).sum(), writev(&self.stream, &slices))
                }
            };
            match result {
                Ok(written) => {
                    output.advance(written);
                    if written < offered {
                        break;
                    }
                }
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => break,
                // The peer is gone. What it sent before is still read, and the end of that input closes the connection.
                Err(_) => output.discard(),
            }
        }
        !output.is_empty()
    }

    /// Sends a WebSocket's close frame and then TLS's `close_notify`. Returns whether some of that is still unsent.
    fn finish(&mut self, connection: &mut SocketConnection<'_>) -> bool {
        if let Some(web_socket) = &mut self.web_socket {
            web_socket.finish(connection.client().origin().peer, connection.output());
            if self.write(connection.output()) {
                return true;
            }
        }
        let Some(tls) = &mut self.tls else { return false };
        tls.finish();
        self.write(connection.output())
    }

    fn is_plain(&self) -> bool {
        self.tls.is_none() && self.web_socket.is_none()
    }

    /// Whether TLS or WebSocket has said that no more input follows.
    fn has_ended(&self) -> bool {
        self.tls.as_ref().is_some_and(TlsSession::has_ended)
            || self.web_socket.as_deref().is_some_and(WebSocketSession::has_ended)
    }

    #[inline]
    fn receive(&mut self, slot: u32, bytes: Bytes, broker: &mut Broker) {
        if self.is_plain() { broker.receive(slot, bytes) } else { self.receive_through_transports(slot, bytes, broker) }
    }

    fn receive_through_transports(&mut self, slot: u32, mut bytes: Bytes, broker: &mut Broker) {
        if self.has_ended() {
            return broker.hang_up(slot);
        }
        if let Some(tls) = &mut self.tls {
            bytes = tls.decrypt(&bytes);
        }
        if let Some(web_socket) = &mut self.web_socket {
            bytes = web_socket.decode(&bytes);
        }
        if self.has_ended() {
            // After this shutdown the next read returns at once. It starts when these last bytes have been used up.
            let _ = shutdown(&self.stream, Shutdown::Read);
        }
        if bytes.is_empty() { broker.revisit(slot) } else { broker.receive(slot, bytes) }
    }
}

/// A connection on its way to another shard, with its socket.
pub struct MigratingConnection {
    socket: ClientSocket,
    connection: Connection,
}

/// All client sockets of one shard.
#[derive(Debug, Default)]
pub struct Sockets {
    table: Slab<ClientSocket>,
    /// The key in `table` for each connection's slot.
    keys: Vec<u32>,
    /// The keys of the sockets that have data for which no buffer was free, in the order in which they will get one.
    starved: VecDeque<u32>,
    /// The slots of the connections that are ready to migrate, each with its destination.
    ready_to_migrate: Vec<(u32, ShardId)>,
}

impl Sockets {
    pub fn accept(
        &mut self,
        accepted: AcceptedSocket,
        population: &ShardPopulation,
        broker: &mut Broker,
        backend: &mut IoBackend,
    ) {
        let slot = match accepted.protocol {
            PortProtocol::Amqp => broker.accept(accepted.origin),
            PortProtocol::Stream(settings) => broker.accept_stream(accepted.origin, settings),
            PortProtocol::Mqtt(settings) => broker.accept_mqtt(accepted.origin, settings),
            PortProtocol::Stomp(settings) => broker.accept_stomp(accepted.origin, settings),
        };
        broker.allow_migration(slot, population.clone());
        let web_socket = accepted.web_socket.zip(broker.on_socket(slot));
        let web_socket =
            web_socket.map(|(accepted, mut connection)| WebSocketSession::new(*accepted, connection.output()).into());
        let socket = ClientSocket::new(accepted.socket, accepted.tls.map(TlsSession::new), web_socket);
        if let Some(socket) = self.insert(slot, socket, broker, backend)
            && !socket.is_plain()
        {
            // The handshake's last read may have brought the start of the protocol.
            socket.receive(slot, Bytes::new(), broker);
        }
    }

    pub fn next_migrating(
        &mut self,
        broker: &mut Broker,
        backend: &mut IoBackend,
    ) -> Option<(ShardId, MigratingConnection)> {
        let (slot, destination) = self.ready_to_migrate.pop()?;
        let socket = self.table.remove(self.keys[slot as usize] as usize);
        backend.remove_socket(&socket.stream);
        Some((destination, MigratingConnection { socket, connection: broker.remove_migrating(slot) }))
    }

    /// Takes over a connection that has migrated from another shard.
    pub fn adopt(&mut self, migrating: MigratingConnection, broker: &mut Broker, backend: &mut IoBackend) {
        self.insert(broker.insert_migrated(migrating.connection), migrating.socket, broker, backend);
    }

    /// Returns `None`, and hangs the connection up, if the back end cannot watch the socket.
    fn insert(
        &mut self,
        slot: u32,
        socket: ClientSocket,
        broker: &mut Broker,
        backend: &mut IoBackend,
    ) -> Option<&mut ClientSocket> {
        let key = self.table.insert(ClientSocket { slot: Some(slot), ..socket });
        self.keys.resize(self.keys.len().max(slot as usize + 1), 0);
        self.keys[slot as usize] = key as u32;
        let socket = &mut self.table[key];
        if let Err(error) = backend.add_socket(&socket.stream, key as u32) {
            tracing::warn!(%error, "closing a connection that epoll cannot watch; see fs.epoll.max_user_watches");
            // Writes now fail at once and nothing more is read, so the connection never waits for this socket.
            let _ = shutdown(&socket.stream, Shutdown::Both);
            broker.hang_up(slot);
            return None;
        }
        Some(socket)
    }

    pub fn descriptor(&self, key: u32) -> BorrowedFd<'_> {
        self.table[key as usize].stream.as_fd()
    }

    pub fn has_starved(&self) -> bool {
        !self.starved.is_empty()
    }

    /// Passes a completed socket operation on to its connection.
    pub fn handle(&mut self, event: IoEvent, broker: &mut Broker) {
        let key = match event {
            IoEvent::Disk { .. } => return,
            IoEvent::ReceiveAgain(key) => return self.starved.push_back(key),
            IoEvent::Received { key, .. } | IoEvent::Ended(key) | IoEvent::Writable(key) => key,
        };
        let socket = &mut self.table[key as usize];
        match event {
            IoEvent::Writable(_) => socket.awaits_writable = false,
            _ => socket.is_receiving = false,
        }
        match (socket.slot, event) {
            (None, _) => self.close_if_unused(key),
            (Some(slot), IoEvent::Received { bytes, has_more, .. }) => {
                socket.has_unread_data = has_more;
                socket.receive(slot, bytes, broker);
            }
            (Some(slot), IoEvent::Ended(_)) => broker.hang_up(slot),
            (Some(slot), _) => broker.revisit(slot),
        }
    }

    /// Writes what the turn has produced, and starts the next reads.
    pub fn flush(&mut self, broker: &mut Broker, backend: &mut IoBackend) -> io::Result<()> {
        for key in self.starved.drain(..self.starved.len().min(READS_PER_TURN.into())) {
            backend.receive(&self.table[key as usize].stream, key, true)?;
        }
        let mut result = Ok(());
        broker.flush(|slot, connection| {
            if result.is_ok() {
                result = self.service(slot, connection, backend);
            }
        });
        result
    }

    /// Writes one connection's output, and then closes its socket, lets it migrate, or starts the operations that it
    /// needs.
    fn service(&mut self, slot: u32, connection: &mut SocketConnection<'_>, backend: &mut IoBackend) -> io::Result<()> {
        let key = self.keys[slot as usize];
        let socket = &mut self.table[key as usize];
        let mut has_output = socket.write(connection.output());
        if !has_output && (connection.has_said_all() || connection.is_gone()) && !socket.is_shut_for_writing {
            has_output = socket.finish(connection);
        }
        if connection.is_gone() {
            // The shutdown completes the operations that are under way. It fails only if the peer has shut down first.
            let _ = shutdown(&socket.stream, Shutdown::Both);
            socket.slot = None;
            self.close_if_unused(key);
            return Ok(());
        }
        if let Some(destination) = connection.destination().filter(|_| socket.is_unused()) {
            self.ready_to_migrate.push((slot, destination));
            return Ok(());
        }
        if has_output && !socket.awaits_writable {
            socket.awaits_writable = true;
            backend.await_writable(&socket.stream, key)?;
        }
        if !has_output && connection.has_said_all() && !socket.is_shut_for_writing {
            socket.is_shut_for_writing = true;
            let _ = shutdown(&socket.stream, Shutdown::Write);
        }
        if connection.wants_input() && !socket.is_receiving {
            socket.is_receiving = true;
            backend.receive(&socket.stream, key, socket.has_unread_data)?;
        }
        Ok(())
    }

    fn close_if_unused(&mut self, key: u32) {
        if self.table[key as usize].is_unused() {
            self.table.remove(key as usize);
        }
    }
}
