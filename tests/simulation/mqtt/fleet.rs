//! The devices with their sockets, on whichever nodes there are.

use std::sync::Arc;

use fastrand::Rng;
use springhare::auth::Origin;
use springhare::catalog::QueueKind;
use springhare::frontend::mqtt::MqttSettings;
use springhare::id::NodeId;
use wire::mqtt::Qos;

use super::device::{Device, id_in, topic_of};
use super::ledger::{Check, DeviceLedger, SUBSCRIBED};
use crate::world::World;

/// A node, and the number of one of its starts.
pub type NodeRun = (NodeId, u64);

/// One node or a cluster.
pub trait Worlds {
    /// A node that takes clients.
    fn any_run(&mut self) -> Option<NodeRun>;

    /// `None` if that run of the node has ended.
    fn world_of(&mut self, run: NodeRun) -> Option<&mut World>;
}

#[derive(Clone, Copy)]
struct DeviceSocket {
    run: NodeRun,
    shard: usize,
    slot: u32,
}

impl DeviceSocket {
    fn hang_up(self, worlds: &mut impl Worlds) {
        if let Some(world) = worlds.world_of(self.run) {
            world.shards[self.shard].hang_up(self.slot);
        }
    }

    /// What the broker has sent, and whether the socket is still open.
    fn read(self, worlds: &mut impl Worlds) -> (Vec<u8>, bool) {
        let Some(world) = worlds.world_of(self.run) else { return (Vec::new(), false) };
        let shard = &mut world.shards[self.shard];
        (shard.output.remove(&self.slot).unwrap_or_default(), !shard.take_closed(self.slot))
    }
}

pub struct Fleet {
    random: Rng,
    settings: Arc<MqttSettings>,
    devices: Vec<(Device, Option<DeviceSocket>)>,
    /// The sockets that no device uses any more, and that the broker has not closed yet.
    abandoned: Vec<DeviceSocket>,
    pub ledger: DeviceLedger,
}

impl Fleet {
    pub fn new(seed: u64, durable_queue_kind: QueueKind) -> Self {
        Self {
            random: Rng::with_seed(seed),
            settings: MqttSettings { durable_queue_kind, ..Default::default() }.into(),
            devices: (0..SUBSCRIBED.len()).map(|index| (Device::new(index), None)).collect(),
            abandoned: Vec::new(),
            ledger: DeviceLedger::default(),
        }
    }

    /// The broker learns of the end of a device's former socket only by the take-over.
    fn connect(&mut self, index: usize, is_lasting: bool, worlds: &mut impl Worlds) {
        let Some(run) = worlds.any_run() else { return };
        let world = worlds.world_of(run).unwrap();
        let shard = self.random.usize(..world.shards.len());
        let origin = Origin::new("127.0.0.1:1".parse().unwrap(), "127.0.0.1:1883".parse().unwrap());
        let slot = world.shards[shard].broker.accept_mqtt(origin, self.settings.clone());
        let (device, socket) = &mut self.devices[index];
        self.abandoned.extend(socket.replace(DeviceSocket { run, shard, slot }));
        device.connect(is_lasting.then(|| self.random.u16(1..15)));
    }

    /// No device may publish before all are [idle](Fleet::is_idle).
    pub fn subscribe(&mut self, worlds: &mut impl Worlds) {
        for index in 0..self.devices.len() {
            self.connect(index, true, worlds);
            self.devices[index].0.subscribe();
        }
    }

    pub fn act(&mut self, worlds: &mut impl Worlds) {
        let index = self.random.usize(..self.devices.len());
        let (device, socket) = &mut self.devices[index];
        match self.random.u8(..100) {
            0..30 if socket.is_none() => self.connect(index, true, worlds),
            0 => self.connect(index, true, worlds),
            1 => {
                if let Some(socket) = socket.take() {
                    socket.hang_up(worlds);
                    self.abandoned.push(socket);
                }
            }
            2..22 => {
                let qos = if self.random.u8(..3) == 0 { Qos::AtLeastOnce } else { Qos::ExactlyOnce };
                device.publish(qos, self.random.u8(..5) == 0, &mut self.ledger);
            }
            _ => device.answer(self.random.usize(..8)),
        }
    }

    /// Moves the bytes in both directions.
    pub fn exchange(&mut self, worlds: &mut impl Worlds) -> Check {
        self.abandoned.retain(|socket| socket.read(worlds).1);
        for (device, place) in &mut self.devices {
            let Some(socket) = *place else { continue };
            let (bytes, is_open) = socket.read(worlds);
            if !(device.read(&bytes, &mut self.ledger)? && is_open) {
                *place = None;
                if is_open {
                    socket.hang_up(worlds);
                    self.abandoned.push(socket);
                }
            } else if !device.unsent.is_empty() {
                let shard = &mut worlds.world_of(socket.run).unwrap().shards[socket.shard];
                shard.input.entry(socket.slot).or_default().append(&mut device.unsent);
            }
        }
        Ok(())
    }

    /// Gives every device a new connection, on which it sends again whatever has had no answer.
    pub fn reconnect(&mut self, worlds: &mut impl Worlds) {
        for index in 0..self.devices.len() {
            self.connect(index, true, worlds);
        }
    }

    /// Has every device stay connected and answer at once.
    pub fn catch_up(&mut self, worlds: &mut impl Worlds) {
        for index in 0..self.devices.len() {
            if self.devices[index].1.is_none() {
                self.connect(index, true, worlds);
            }
            self.devices[index].0.answer(usize::MAX);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.devices.iter().all(|(device, socket)| socket.is_some() && device.is_idle())
    }

    pub fn check_retained(&self, world: &mut World) -> Check {
        let operator = world.shards[0].broker.operator();
        let retained = &operator.catalog().topology("/").unwrap().retained;
        (0..self.devices.len()).try_for_each(|publisher| {
            let found = retained.get(&topic_of(publisher)).map(|found| id_in(found.message().body())).transpose()?;
            self.ledger.check_retained(publisher, found)
        })
    }

    /// Has each device start a clean session, which deletes its queue.
    pub fn end_sessions(&mut self, worlds: &mut impl Worlds) {
        for index in 0..self.devices.len() {
            self.connect(index, false, worlds);
        }
    }
}
