//! A simulated node: its shards, their disks and the command batches between them, advanced one step at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;

use bytes::Bytes;
use fastrand::Rng;
use springhare::auth::Origin;
use springhare::broker::{
    self, Broker, BrokerSetup, CommandBatch, RecoveredShard, RecoveryError, RecoveryLosses, Survivor,
};
use springhare::catalog::Definition;
use springhare::cluster::{NodeStart, PeerIntroduction};
use springhare::frontend::SocketConnection;
use springhare::id::{Millis, NodeId, ShardId};
use springhare::store::{Disk, DiskRequest, DiskRequestId, MemoryDisk, StoreConfig};

use crate::disk::Drive;

const STOP_MILLIS: Millis = 20_000;

/// The power has failed.
#[derive(Debug)]
pub struct Crashed;

/// One shard's broker, with the disk requests, batches and socket bytes that are in flight.
pub struct Shard {
    pub broker: Broker,
    requested: Vec<DiskRequest>,
    performed: Vec<(DiskRequestId, io::Result<Bytes>)>,
    /// The batches that other shards have sent and this one has not received, by sender.
    batches_in_flight: Vec<VecDeque<CommandBatch>>,
    /// What each connection has been sent and its client has not read.
    pub output: BTreeMap<u32, Vec<u8>>,
    /// What each client has written and its connection has not read.
    pub input: BTreeMap<u32, Vec<u8>>,
    /// The connections whose sockets have been closed.
    pub closed: BTreeSet<u32>,
}

impl Shard {
    /// Returns the new connection's slot.
    pub fn accept(&mut self, peer: &str) -> u32 {
        self.broker.accept(Origin::new(peer.parse().unwrap(), "127.0.0.1:5672".parse().unwrap()))
    }

    pub fn hang_up(&mut self, slot: u32) {
        self.input.remove(&slot);
        self.broker.hang_up(slot);
    }

    /// True once, when the broker has closed the connection's socket.
    pub fn take_closed(&mut self, slot: u32) -> bool {
        let is_closed = self.closed.remove(&slot);
        if is_closed {
            self.input.remove(&slot);
        }
        is_closed
    }

    pub fn poll_store(&mut self, now: Millis) {
        self.requested.extend(std::iter::from_fn(|| self.broker.store().poll(now)));
    }

    pub fn awaits_disk(&self) -> bool {
        !self.requested.is_empty() || !self.performed.is_empty()
    }

    pub fn awaits_batches(&self) -> bool {
        self.batches_in_flight.iter().any(|batches| !batches.is_empty())
    }
}

/// One simulated node, with the clock and the random generator that decides the order of events.
pub struct World {
    pub random: Rng,
    pub now: Millis,
    pub shards: Vec<Shard>,
    pub drives: Vec<Drive>,
    pub steps_until_crash: u64,
    pub memory_bytes: usize,
    pub skips_syncs: bool,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let random = Rng::with_seed(seed);
        let now = 1_800_000_000_000;
        Self {
            random,
            now,
            shards: Default::default(),
            drives: Default::default(),
            steps_until_crash: u64::MAX,
            memory_bytes: 64 << 20,
            skips_syncs: false,
        }
    }

    /// Recovers and starts, unless the power fails after that many operations on one of the disks.
    pub fn start(&mut self, shards: usize, power: u64) -> Result<(), Crashed> {
        let existing = self.drives.len();
        let new_drive =
            || Drive { disk: MemoryDisk::new(self.random.u64(..)), power: 0, skips_syncs: self.skips_syncs };
        self.drives.resize_with(existing.max(shards), new_drive);
        for drive in &mut self.drives {
            drive.power = power;
        }
        let recovered_shards =
            match broker::recover(&mut self.drives, existing, shards, &config(), &Definition::defaults()) {
                Ok(recovered_shards) => recovered_shards,
                Err(RecoveryError::Open(index, _) | RecoveryError::Io(index, _)) if self.drives[index].power == 0 => {
                    return Err(Crashed);
                }
                Err(error) => panic!("{error}"),
            };
        self.drives.truncate(shards);
        for drive in &mut self.drives {
            drive.power = u64::MAX;
        }
        self.launch(recovered_shards);
        Ok(())
    }

    /// Starts as a node of a cluster, with as many shards as before.
    pub fn start_member(&mut self, node_start: &NodeStart) -> Option<PeerIntroduction> {
        let recovered_shards = broker::recover_member(&mut self.drives, node_start, &config()).unwrap();
        let introduction = recovered_shards[0].introduction();
        self.launch(recovered_shards);
        introduction
    }

    /// Does to a stopped member what `springhare recover` does.
    pub fn remove_other_members(&mut self, node: NodeId) -> RecoveryLosses {
        let mut survivor = Survivor::open(&mut self.drives, node, &config()).unwrap();
        let losses = std::mem::take(&mut survivor.losses);
        survivor.remove_other_members().unwrap();
        losses
    }

    fn launch(&mut self, recovered_shards: Vec<RecoveredShard>) {
        let shards = recovered_shards.len();
        for (shard, recovered_shard) in ShardId::all(shards).zip(recovered_shards) {
            let seed = std::array::from_fn(|_| self.random.u8(..));
            let setup = BrokerSetup {
                amqp_settings: Default::default(),
                shard,
                shards,
                settings: Default::default(),
                memory_bytes: self.memory_bytes,
                seed,
                now: self.now,
            };
            let batches_in_flight = (0..shards).map(|_| VecDeque::new()).collect();
            self.shards.push(Shard {
                broker: Broker::new(setup, recovered_shard),
                requested: Default::default(),
                performed: Default::default(),
                batches_in_flight,
                output: Default::default(),
                input: Default::default(),
                closed: Default::default(),
            });
        }
    }

    /// Starts with a random memory budget, and sometimes another number of shards. Returns how often the power failed
    /// during recovery.
    pub fn boot(&mut self) -> u64 {
        // Requeued messages are ordered by the millisecond of their arrival, and no process restarts within one.
        self.now += 1;
        let is_kept = !self.drives.is_empty() && self.random.u8(..4) > 0;
        let shards = if is_kept { self.drives.len() } else { self.random.usize(1..=3) };
        self.memory_bytes = [4 << 10, 64 << 10, 64 << 20][self.random.usize(..3)];
        let mut crashes = 0;
        let mut power = self.random.u64(..60);
        while self.start(shards, power).is_err() {
            self.cut_power();
            crashes += 1;
            power = power * 2 + self.random.u64(1..20);
        }
        crashes
    }

    pub fn pretend_to_sync(&mut self, pretends: bool) {
        for drive in &mut self.drives {
            drive.skips_syncs = pretends;
        }
    }

    pub fn fail_syncs(&mut self, fails: bool) {
        for drive in &mut self.drives {
            drive.disk.fail_syncs(fails);
        }
    }

    pub fn cut_power(&mut self) {
        self.shards.clear();
        for drive in &mut self.drives {
            drive.disk.crash();
        }
        self.steps_until_crash = u64::MAX;
    }

    /// Stops as SIGTERM does.
    pub fn stop(&mut self) -> Result<(), Crashed> {
        for shard in &mut self.shards {
            shard.broker.close_connections("stop");
        }
        let deadline = self.now + STOP_MILLIS;
        while !self.shards.iter().all(|shard| shard.broker.is_settled()) {
            assert!(self.now < deadline, "the broker does not stop");
            self.step()?;
        }
        for (mut shard, drive) in self.shards.drain(..).zip(&mut self.drives) {
            let store = shard.broker.store();
            let performed = shard.requested.into_iter().map(|request| (request.id, drive.perform(request.operation)));
            for (request, result) in performed.chain(shard.performed) {
                store.complete(request, result);
            }
            shard.broker.prepare_to_stop();
            shard.broker.store().drive(drive).unwrap();
        }
        Ok(())
    }

    /// A random shard receives some of its disk completions and batches, and takes a turn.
    pub fn step(&mut self) -> Result<(), Crashed> {
        self.steps_until_crash = self.steps_until_crash.checked_sub(1).ok_or(Crashed)?;
        self.now += self.random.u64(0..3);
        let index = self.random.usize(..self.shards.len());
        self.work_disk(index);
        for from in 0..self.shards.len() {
            if self.random.u8(..4) > 0 {
                self.carry(from, index);
            }
        }
        self.turn(index);
        Ok(())
    }

    /// A shard's disk performs some of its requests, in any order, and the shard gets some of the completions.
    pub fn work_disk(&mut self, index: usize) {
        let shard = &mut self.shards[index];
        while !shard.requested.is_empty() && self.random.u8(..4) > 0 {
            let request = shard.requested.swap_remove(self.random.usize(..shard.requested.len()));
            shard.performed.push((request.id, self.drives[index].perform(request.operation)));
        }
        for (request, result) in shard.performed.extract_if(.., |_| self.random.u8(..4) > 0) {
            shard.broker.store().complete(request, result);
        }
    }

    /// Delivers the next batch from one shard to another. Returns the number of its commands.
    pub fn carry(&mut self, from: usize, to: usize) -> usize {
        let shard = &mut self.shards[to];
        let Some(batch) = shard.batches_in_flight[from].pop_front() else { return 0 };
        let commands = batch.commands.len();
        shard.broker.accept_batch(ShardId(from as u16), batch);
        commands
    }

    pub fn turn(&mut self, index: usize) {
        let Shard { broker, requested, output, input, closed, .. } = &mut self.shards[index];
        broker.set_time(self.now);
        let mut reading = Vec::new();
        let mut flush_connection = |slot, connection: &mut SocketConnection<'_>, reading: &mut Vec<u32>| {
            while !connection.output().is_empty() {
                let bytes = connection.output().slices().iter().map(|slice| &**slice).collect::<Vec<_>>().concat();
                connection.output().advance(bytes.len());
                output.entry(slot).or_default().extend(bytes);
            }
            if connection.is_gone() {
                closed.insert(slot);
            }
            if connection.wants_input() {
                reading.push(slot);
            }
        };
        for slot in input.keys() {
            broker.revisit(*slot);
        }
        broker.flush(|slot, connection| flush_connection(slot, connection, &mut reading));
        for (slot, bytes) in reading.drain(..).filter_map(|slot| input.remove_entry(&slot)) {
            broker.receive(slot, bytes.into());
        }
        broker.run();
        requested.extend(std::iter::from_fn(|| broker.store().poll(self.now)));
        broker.flush(|slot, connection| flush_connection(slot, connection, &mut reading));
        for to in (0..self.shards.len()).filter(|to| *to != index) {
            if let Some(batch) = self.shards[index].broker.take_batch(ShardId(to as u16)) {
                self.shards[to].batches_in_flight[index].push_back(batch);
            }
        }
    }
}

fn config() -> StoreConfig {
    StoreConfig { segment_bytes: 64 << 10, ..StoreConfig::default() }
}
