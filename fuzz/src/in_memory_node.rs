//! A broker in memory: shards that take turns on one thread, their disks, and their clients.

use std::collections::BTreeMap;
use std::sync::Arc;

use springhare::auth::Origin;
use springhare::broker::{self, Broker, BrokerSetup, RecoveryError};
use springhare::catalog::{Change, Definition};
use springhare::client::{ClientSettings, ShardPopulation};
use springhare::command::Callback;
use springhare::frontend::SocketConnection;
use springhare::id::{Millis, ShardId};
use springhare::queue::QueueFacts;
use springhare::store::{Disk, MemoryDisk, StoreConfig};

use crate::{Client, MqttInput};

const STORE: StoreConfig = StoreConfig { segment_bytes: 32 << 10, garbage_percent: 50, sync_interval_millis: None };
/// Work that causes more work, such as a consumer that is fed by its own dead letters, is cut off after this.
const TURNS: usize = 40;

struct Socket {
    client: usize,
    is_receiving: bool,
}

struct Shard {
    broker: Broker,
    /// By slot.
    sockets: BTreeMap<u32, Socket>,
}

/// A whole broker without threads, sockets or files, and the clients that are connected to it.
pub struct InMemoryNode {
    pub now: Millis,
    pub clients: Vec<Client>,
    pub settings: Arc<ClientSettings>,
    shards: Vec<Shard>,
    disks: Vec<MemoryDisk>,
    population: ShardPopulation,
}

impl InMemoryNode {
    pub const START_MILLIS: Millis = 1_800_000_000_000;

    pub fn start(
        mut disks: Vec<MemoryDisk>,
        shards: usize,
        memory_bytes: usize,
        now: Millis,
    ) -> Result<Self, RecoveryError> {
        let existing = disks.len();
        let settings = Arc::new(ClientSettings::default());
        disks.resize_with(existing.max(shards), || MemoryDisk::new(0));
        let recovered_shards = broker::recover(&mut disks, existing, shards, &STORE, &Definition::defaults())?;
        disks.truncate(shards);
        let shards = ShardId::all(shards).zip(recovered_shards).map(|(shard, recovered_shard)| {
            let seed = [shard.0 as u8; 32];
            let setup = BrokerSetup {
                amqp_settings: Default::default(),
                shard,
                shards,
                settings: settings.clone(),
                memory_bytes,
                seed,
                now,
            };
            Shard { broker: Broker::new(setup, recovered_shard), sockets: BTreeMap::new() }
        });
        let shards = shards.collect();
        Ok(Self { now, clients: Vec::new(), settings, shards, disks, population: ShardPopulation::default() })
    }

    /// Returns the new client's index.
    pub fn connect(&mut self) -> usize {
        self.add_client(Broker::accept)
    }

    /// Returns the index of a new client of the stream protocol, which has sent its whole login.
    pub fn connect_to_stream_port(&mut self, heartbeat_s: u32) -> usize {
        let client = self.add_client(|broker, origin| broker.accept_stream(origin, Arc::default()));
        self.clients[client].log_in_to_stream_port(heartbeat_s);
        client
    }

    /// Returns the index of a new MQTT client, which has sent nothing yet.
    pub fn connect_to_mqtt_port(&mut self, input: MqttInput) -> usize {
        let client = self.add_client(|broker, origin| broker.accept_mqtt(origin, Arc::default()));
        self.clients[client].mqtt = Some(input);
        client
    }

    /// Returns the index of a new STOMP client, which has sent nothing yet.
    pub fn connect_to_stomp_port(&mut self) -> usize {
        let client = self.add_client(|broker, origin| broker.accept_stomp(origin, Arc::default()));
        self.clients[client].stomp = Some(Default::default());
        client
    }

    fn add_client(&mut self, accept: fn(&mut Broker, Origin) -> u32) -> usize {
        let client = self.clients.len();
        let count = self.shards.len();
        let shard = &mut self.shards[client % count];
        let address = ([127, 0, 0, 1], 5672).into();
        let slot = accept(&mut shard.broker, Origin::new(address, address));
        shard.broker.allow_migration(slot, self.population.clone());
        shard.sockets.insert(slot, Socket { client, is_receiving: false });
        self.clients.push(Client::default());
        client
    }

    pub fn is_connected(&self, client: usize) -> bool {
        self.shards.iter().flat_map(|shard| shard.sockets.values()).any(|socket| socket.client == client)
    }

    pub fn broker(&mut self, index: usize) -> &mut Broker {
        let count = self.shards.len();
        &mut self.shards[index % count].broker
    }

    pub fn brokers(&mut self) -> impl Iterator<Item = &mut Broker> {
        self.shards.iter_mut().map(|shard| &mut shard.broker)
    }

    pub fn queues(&mut self) -> Vec<QueueFacts> {
        self.brokers().flat_map(|broker| broker.operator().queues(0).0).collect()
    }

    pub fn propose(&mut self, change: Change) {
        self.broker(0).operator().propose(change, Callback::new(drop));
    }

    /// One turn of one shard, in which each read is of at most `read_bytes`. Returns whether anything happened.
    pub fn turn(&mut self, index: usize, read_bytes: usize) -> bool {
        let index = index % self.shards.len();
        let now = self.now;
        let Shard { broker, sockets } = &mut self.shards[index];
        broker.set_time(now);
        let mut is_busy = broker.next_deadline().is_some_and(|deadline| deadline <= now);
        for (slot, socket) in &mut *sockets {
            let client = &mut self.clients[socket.client];
            broker.revisit(*slot);
            if socket.is_receiving && (client.hangs_up || !client.written.is_empty()) {
                socket.is_receiving = false;
                is_busy = true;
                match client.written.len().min(read_bytes) {
                    0 => broker.hang_up(*slot),
                    length => broker.receive(*slot, client.written.drain(..length).collect()),
                }
            }
        }
        broker.run();
        for request in Vec::from_iter(std::iter::from_fn(|| broker.store().poll(now))) {
            broker.store().complete(request.id, self.disks[index].perform(request.operation));
            is_busy = true;
        }
        for to in (0..self.shards.len()).filter(|to| *to != index) {
            if let Some(batch) = self.shards[index].broker.take_batch(ShardId(to as u16)) {
                self.shards[to].broker.accept_batch(ShardId(index as u16), batch);
                is_busy = true;
            }
        }
        self.flush(index) || is_busy
    }

    fn flush(&mut self, index: usize) -> bool {
        let Shard { broker, sockets } = &mut self.shards[index];
        let mut leaving = Vec::new();
        let mut is_busy = false;
        broker.flush(|slot, connection| {
            let socket = sockets.get_mut(&slot).unwrap();
            is_busy |= write(connection, &mut self.clients[socket.client]);
            if connection.is_gone() {
                sockets.remove(&slot);
            } else if let Some(destination) = connection.destination().filter(|_| !socket.is_receiving) {
                leaving.push((slot, destination));
            } else if connection.wants_input() {
                is_busy |= !std::mem::replace(&mut socket.is_receiving, true);
            }
        });
        for &(slot, destination) in &leaving {
            let from = &mut self.shards[index];
            let socket = from.sockets.remove(&slot).unwrap();
            let connection = from.broker.remove_migrating(slot);
            let to = &mut self.shards[destination.index()];
            to.sockets.insert(to.broker.insert_migrated(connection), socket);
        }
        is_busy || !leaving.is_empty()
    }

    /// Takes turns until nothing happens without more input or time.
    pub fn settle(&mut self) {
        for _ in 0..TURNS {
            if (0..self.shards.len()).filter(|index| self.turn(*index, usize::MAX)).count() == 0 {
                return;
            }
        }
    }

    /// Lets time pass until `holds` does, and panics if that takes a minute.
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        for _ in 0..200 {
            self.settle();
            if holds(self) {
                return;
            }
            self.now += 300;
        }
        panic!("waited in vain until {what}");
    }

    pub fn hang_up_all(&mut self) {
        for client in &mut self.clients {
            client.hangs_up = true;
        }
        self.wait_until("all connections are gone", |node| node.brokers().all(|broker| !broker.has_connections()));
    }

    /// Stops as SIGTERM does.
    pub fn stop(mut self) -> Vec<MemoryDisk> {
        for broker in self.brokers() {
            broker.close_connections("stop");
        }
        self.wait_until("the broker can stop", |node| node.brokers().all(|broker| broker.is_settled()));
        for (shard, disk) in self.shards.iter_mut().zip(&mut self.disks) {
            shard.broker.prepare_to_stop();
            shard.broker.store().drive(disk).unwrap();
        }
        self.disks
    }

    /// Ends as SIGKILL does.
    pub fn kill(self) -> Vec<MemoryDisk> {
        self.disks
    }
}

fn write(connection: &mut SocketConnection<'_>, client: &mut Client) -> bool {
    let output = connection.output();
    let writes = !output.is_empty() && (!client.is_not_reading || client.hangs_up);
    while writes && !output.is_empty() {
        let bytes = Vec::from_iter(output.slices().iter().map(|slice| &**slice)).concat();
        output.advance(bytes.len());
        client.receive(&bytes);
    }
    writes
}
