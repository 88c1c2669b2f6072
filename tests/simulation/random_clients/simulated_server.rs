//! What `springhare::shard` does around each broker, in the same order, but with simulated sockets. A shard takes a
//! turn only when something would wake it, so a lost wake-up shows as a client that is never served.

use bytes::Bytes;
use fastrand::Rng;
use springhare::auth::Origin;
use springhare::broker::{Broker, CommandBatch};
use springhare::client::ShardPopulation;
use springhare::frontend::{Connection, SocketConnection};
use springhare::id::{ConnectionId, ShardId};
use springhare::limits::CONGESTED_BYTES;
use springhare::shard::{ShardLink, link_shards};

use super::coverage::Coverage;
use super::coverage::Situation::*;
use crate::features::plan::{one_in, pick};
use crate::world::World;

/// Both directions of a simulated TCP connection.
#[derive(Default)]
pub struct Socket {
    pub to_broker: Vec<u8>,
    pub to_client: Vec<u8>,
    /// The most that `to_client` holds.
    pub buffer_bytes: usize,
    pub client_is_gone: bool,
    pub broker_is_gone: bool,
    /// `None` while the connection migrates, and once it is gone.
    connection: Option<ConnectionId>,
    is_receiving: bool,
    awaits_writable: bool,
}

impl Socket {
    /// The client goes. The broker may get only a part of its output, even half a frame.
    pub fn disconnect(&mut self, random: &mut Rng) {
        self.to_broker.truncate(if random.bool() { random.usize(..=self.to_broker.len()) } else { usize::MAX });
        self.client_is_gone = true;
    }

    /// The client reads at most so much.
    pub fn read(&mut self, most_bytes: usize) -> Vec<u8> {
        let count = if self.client_is_gone { 0 } else { most_bytes.min(self.to_client.len()) };
        self.to_client.drain(..count).collect()
    }

    fn is_on(&self, shard: usize) -> bool {
        self.connection.is_some_and(|id| id.shard.index() == shard)
    }

    fn has_become_readable(&self) -> bool {
        self.is_receiving && (!self.to_broker.is_empty() || self.client_is_gone)
    }

    fn has_become_writable(&self) -> bool {
        self.awaits_writable && (self.to_client.len() < self.buffer_bytes || self.client_is_gone)
    }

    /// Reports some of the socket's events to the broker. A read may end at any byte.
    fn report(&mut self, slot: u32, broker: &mut Broker, random: &mut Rng) {
        if self.has_become_writable() && !one_in(random, 4) {
            self.awaits_writable = false;
            broker.revisit(slot);
        }
        if self.has_become_readable() && !one_in(random, 4) {
            self.is_receiving = false;
            if self.to_broker.is_empty() {
                return broker.hang_up(slot);
            }
            let all = self.to_broker.len().min(256 << 10);
            let count = if one_in(random, 3) { random.usize(1..=all) } else { all };
            broker.receive(slot, Bytes::copy_from_slice(&self.to_broker[..count]));
            self.to_broker.drain(..count);
        }
    }

    fn write(&mut self, connection: &mut SocketConnection<'_>) {
        let output = connection.output();
        if self.client_is_gone && !output.is_empty() {
            output.discard();
        }
        while !output.is_empty() && !self.awaits_writable && self.to_client.len() < self.buffer_bytes {
            let before = self.to_client.len();
            for slice in output.slices() {
                let room = self.buffer_bytes - self.to_client.len();
                self.to_client.extend_from_slice(&slice[..slice.len().min(room)]);
            }
            output.advance(self.to_client.len() - before);
        }
    }

    /// Writes the connection's output. Returns the shard to which the connection must migrate now, if any.
    fn flush(&mut self, connection: &mut SocketConnection<'_>, coverage: &mut Coverage) -> Option<ShardId> {
        self.write(connection);
        self.broker_is_gone = connection.is_gone();
        self.connection = Some(connection.client().id()).filter(|_| !self.broker_is_gone);
        let destination = connection.destination().filter(|_| !self.is_receiving && !self.awaits_writable);
        if destination.is_none() {
            self.awaits_writable |= !connection.output().is_empty();
            self.is_receiving |= connection.wants_input();
        }
        coverage.note_if(self.awaits_writable, ShortWrite);
        coverage.note_if(connection.output().len() >= CONGESTED_BYTES, CongestedSocket);
        coverage.note_if(connection.client().held_up_batch().is_some(), HeldBackPublisher);
        destination.filter(|_| !self.broker_is_gone)
    }
}

/// A shard's rings and sockets.
struct ShardIo {
    links: Vec<(ShardId, ShardLink<CommandBatch>)>,
    /// Sockets, each with its connection if that comes from another shard.
    arrivals: Vec<(usize, Option<Connection>)>,
    /// The connections that an operator has asked it to close.
    evictions: Vec<ConnectionId>,
    /// From a connection's slot to its socket.
    keys: Vec<usize>,
}

/// All shards of one node, with their rings and their clients' sockets.
pub struct SimulatedServer {
    pub world: World,
    pub sockets: Vec<Socket>,
    pub coverage: Coverage,
    shard_ios: Vec<ShardIo>,
    population: ShardPopulation,
}

impl SimulatedServer {
    pub fn start(seed: u64) -> Self {
        let mut world = World::new(seed);
        let shards = pick(&mut world.random, [1, 2, 2, 3, 3, 4, 4]);
        world.memory_bytes = pick(&mut world.random, [4 << 10, 256 << 10, 64 << 20]);
        world.start(shards, u64::MAX).unwrap();
        let shard_io = |links| ShardIo { links, arrivals: Vec::new(), evictions: Vec::new(), keys: Vec::new() };
        Self {
            world,
            sockets: Default::default(),
            coverage: Default::default(),
            shard_ios: link_shards(shards).into_iter().map(shard_io).collect(),
            population: Default::default(),
        }
    }

    /// Returns the socket's key.
    pub fn connect(&mut self) -> usize {
        let key = self.sockets.len();
        let random = &mut self.world.random;
        self.sockets.push(Socket { buffer_bytes: pick(random, [500, 20_000, 1 << 20]), ..Socket::default() });
        let shard = random.usize(..self.shard_ios.len());
        self.shard_ios[shard].arrivals.push((key, None));
        key
    }

    pub fn evict(&mut self, socket: usize) {
        if let Some(id) = self.sockets[socket].connection {
            self.shard_ios[id.shard.index()].evictions.push(id);
        }
    }

    /// Returns whether the shard had anything to wake it.
    pub fn turn(&mut self, index: usize) -> bool {
        if !self.is_woken(index) {
            return false;
        }
        self.handle_input(index);
        self.world.shards[index].broker.run();
        self.flush_output(index);
        true
    }

    fn is_woken(&self, index: usize) -> bool {
        let shard = &self.world.shards[index];
        let shard_io = &self.shard_ios[index];
        let has_ring_work = |(from, link): &(_, ShardLink<_>)| {
            link.can_catch_up() || link.has_incoming() && shard.broker.wants_batch(*from)
        };
        shard.awaits_disk()
            || !shard_io.arrivals.is_empty()
            || !shard_io.evictions.is_empty()
            || shard_io.links.iter().any(has_ring_work)
            || shard.broker.next_deadline().is_some_and(|deadline| deadline <= self.world.now)
            || self.sockets.iter().any(|it| it.is_on(index) && (it.has_become_readable() || it.has_become_writable()))
    }

    fn handle_input(&mut self, index: usize) {
        let World { shards, random, now, .. } = &mut self.world;
        let broker = &mut shards[index].broker;
        let shard_io = &mut self.shard_ios[index];
        for (from, link) in &mut shard_io.links {
            self.coverage.note_if(!broker.wants_batch(*from), HeldBatch);
            // What is sent while the shard goes round its rings reaches some of them too late for this turn.
            if broker.wants_batch(*from) && !one_in(random, 4) {
                link.receive(|batch| broker.accept_batch(*from, batch));
            }
        }
        broker.set_time(*now);
        for (key, migrating) in shard_io.arrivals.drain(..) {
            let slot = match migrating {
                Some(connection) => broker.insert_migrated(connection),
                None => {
                    let address = "127.0.0.1:5672".parse().unwrap();
                    let slot = broker.accept(Origin::new(address, address));
                    broker.allow_migration(slot, self.population.clone());
                    slot
                }
            };
            shard_io.keys.resize(shard_io.keys.len().max(slot as usize + 1), 0);
            shard_io.keys[slot as usize] = key;
        }
        for id in shard_io.evictions.drain(..) {
            broker.operator().close_connection(id, "evicted");
        }
        for socket in self.sockets.iter_mut().filter(|socket| socket.is_on(index)) {
            socket.report(socket.connection.unwrap().slot, broker, random);
        }
        self.world.work_disk(index);
    }

    fn flush_output(&mut self, index: usize) {
        let shard = &mut self.world.shards[index];
        let shard_io = &mut self.shard_ios[index];
        for (to, link) in &mut shard_io.links {
            link.send(shard.broker.take_batch(*to));
            shard.broker.set_overflow(*to, link.overflow());
            self.coverage.note_if(link.is_backed_up(), FullRing);
        }
        shard.poll_store(self.world.now);
        let mut leaving = Vec::new();
        shard.broker.flush(|slot, connection| {
            let key = shard_io.keys[slot as usize];
            if let Some(to) = self.sockets[key].flush(connection, &mut self.coverage) {
                leaving.push((key, slot, to));
            }
        });
        for (key, slot, to) in leaving {
            self.sockets[key].connection = None;
            self.shard_ios[to.index()].arrivals.push((key, Some(shard.broker.remove_migrating(slot))));
            self.coverage.note(Migration);
        }
    }
}
