//! The sockets of a shard's connections: one read under way for each that wants input, and one write a turn.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use rustix::io::{Errno, writev};
use rustix::net::{Shutdown, shutdown};
use slab::Slab;

use super::buffers;
use super::remote::AcceptedSocket;
use super::tls::Tls;
use super::uring::{Event, Uring};
use crate::broker::Broker;
use crate::client::ShardPopulation;
use crate::frontend::SocketConnection;
use crate::frontend::{Connection, SocketOutput};
use crate::id::ShardId;

#[derive(Debug)]
struct Socket {
    stream: OwnedFd,
    tls: Option<Tls>,
    /// The connection's slot, until the connection is gone. The socket stays until its operations have completed.
    slot: Option<u32>,
    is_receiving: bool,
    awaits_writable: bool,
    has_unread_data: bool,
    is_shut_for_writing: bool,
}

impl Socket {
    fn new(stream: OwnedFd, tls: Option<Tls>) -> Self {
        let (is_receiving, awaits_writable, has_unread_data, is_shut_for_writing) = Default::default();
        Self { stream, tls, slot: None, is_receiving, awaits_writable, has_unread_data, is_shut_for_writing }
    }

    /// Whether the ring has no operation on it.
    fn is_unused(&self) -> bool {
        !self.is_receiving && !self.awaits_writable
    }

    /// Returns whether output is left.
    fn write(&mut self, output: &mut SocketOutput) -> bool {
        if let Some(tls) = &mut self.tls {
            return self.awaits_writable || tls.write(&self.stream, output);
        }
        while !output.is_empty() && !self.awaits_writable {
            let (offered, result) = {
                let slices = output.slices();
                (slices.iter().map(|slice| slice.len()).sum(), writev(&self.stream, &slices))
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
                // What the peer sent before it went is still read, and the end of that closes the connection.
                Err(_) => output.discard(),
            }
        }
        !output.is_empty()
    }

    /// Says what TLS has to say at the end. Returns whether some of that is left.
    fn finish(&mut self, output: &mut SocketOutput) -> bool {
        self.tls.as_mut().map(Tls::finish).is_some() && self.write(output)
    }

    #[inline]
    fn receive(&mut self, slot: u32, mut bytes: Bytes, broker: &mut Broker) {
        if let Some(tls) = &mut self.tls {
            if tls.has_ended() {
                return broker.hang_up(slot);
            }
            bytes = tls.decrypt(&bytes);
            if tls.has_ended() {
                // The next read, which comes once these last bytes are used up, then returns at once.
                let _ = shutdown(&self.stream, Shutdown::Read);
            }
            if bytes.is_empty() {
                return broker.revisit(slot);
            }
        }
        broker.receive(slot, bytes);
    }
}

/// A connection on its way to another shard, with its socket.
pub struct MigratingConnection {
    socket: Socket,
    connection: Connection,
}

#[derive(Debug, Default)]
pub struct Sockets {
    table: Slab<Socket>,
    /// From a connection's slot to its socket's key.
    keys: Vec<u32>,
    /// Those with data for which no buffer was free, in the order in which they will get one.
    starved: VecDeque<u32>,
    /// The slots of the connections that can be sent off now, and where to.
    leaving: Vec<(u32, ShardId)>,
}

impl Sockets {
    pub fn accept(&mut self, arrival: AcceptedSocket, population: &ShardPopulation, broker: &mut Broker) {
        let slot = broker.accept(arrival.origin);
        broker.allow_migration(slot, population.clone());
        let socket = self.insert(slot, Socket::new(arrival.socket, arrival.tls.map(Tls::new)));
        if socket.tls.is_some() {
            // The handshake's last read may have brought the start of AMQP.
            socket.receive(slot, Bytes::new(), broker);
        }
    }

    pub fn next_migrating(&mut self, broker: &mut Broker) -> Option<(ShardId, MigratingConnection)> {
        let (slot, destination) = self.leaving.pop()?;
        let socket = self.table.remove(self.keys[slot as usize] as usize);
        Some((destination, MigratingConnection { socket, connection: broker.remove_migrating(slot) }))
    }

    pub fn welcome(&mut self, migrating: MigratingConnection, broker: &mut Broker) {
        self.insert(broker.insert_migrated(migrating.connection), migrating.socket);
    }

    fn insert(&mut self, slot: u32, socket: Socket) -> &mut Socket {
        let key = self.table.insert(Socket { slot: Some(slot), ..socket });
        self.keys.resize(self.keys.len().max(slot as usize + 1), 0);
        self.keys[slot as usize] = key as u32;
        &mut self.table[key]
    }

    pub fn has_starved(&self) -> bool {
        !self.starved.is_empty()
    }

    pub fn handle(&mut self, event: Event, broker: &mut Broker) {
        let key = match event {
            Event::Disk { .. } => return,
            Event::ReceiveAgain(key) => return self.starved.push_back(key),
            Event::Received { key, .. } | Event::Ended(key) | Event::Writable(key) => key,
        };
        let socket = &mut self.table[key as usize];
        match event {
            Event::Writable(_) => socket.awaits_writable = false,
            _ => socket.is_receiving = false,
        }
        match (socket.slot, event) {
            (None, _) => self.close_if_unused(key),
            (Some(slot), Event::Received { bytes, has_more, .. }) => {
                socket.has_unread_data = has_more;
                socket.receive(slot, bytes, broker);
            }
            (Some(slot), Event::Ended(_)) => broker.hang_up(slot),
            (Some(slot), _) => broker.revisit(slot),
        }
    }

    /// Writes what the turn has produced, and starts the next reads.
    pub fn flush(&mut self, broker: &mut Broker, uring: &mut Uring) -> io::Result<()> {
        for key in self.starved.drain(..self.starved.len().min(buffers::COUNT.into())) {
            uring.receive(&self.table[key as usize].stream, key, true)?;
        }
        let mut result = Ok(());
        broker.flush(|slot, connection| {
            if result.is_ok() {
                result = self.tend(slot, connection, uring);
            }
        });
        result
    }

    fn tend(&mut self, slot: u32, connection: &mut SocketConnection<'_>, uring: &mut Uring) -> io::Result<()> {
        let key = self.keys[slot as usize];
        let socket = &mut self.table[key as usize];
        let mut has_output = socket.write(connection.output());
        if !has_output && (connection.has_said_all() || connection.is_gone()) && !socket.is_shut_for_writing {
            has_output = socket.finish(connection.output());
        }
        if connection.is_gone() {
            // This completes the operations that are under way. It fails only if the peer has done the same.
            let _ = shutdown(&socket.stream, Shutdown::Both);
            socket.slot = None;
            self.close_if_unused(key);
            return Ok(());
        }
        if let Some(destination) = connection.destination().filter(|_| socket.is_unused()) {
            self.leaving.push((slot, destination));
            return Ok(());
        }
        if has_output && !std::mem::replace(&mut socket.awaits_writable, true) {
            uring.await_writable(&socket.stream, key)?;
        }
        if !has_output && connection.has_said_all() && !std::mem::replace(&mut socket.is_shut_for_writing, true) {
            let _ = shutdown(&socket.stream, Shutdown::Write);
        }
        if connection.wants_input() && !std::mem::replace(&mut socket.is_receiving, true) {
            uring.receive(&socket.stream, key, socket.has_unread_data)?;
        }
        Ok(())
    }

    fn close_if_unused(&mut self, key: u32) {
        if self.table[key as usize].is_unused() {
            self.table.remove(key as usize);
        }
    }
}
