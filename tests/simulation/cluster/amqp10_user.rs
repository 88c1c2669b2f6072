//! An AMQP 1.0 client of one node that publishes and consumes, and tells the ledger all that it sees.

use std::collections::BTreeMap;

use springhare::id::NodeId;

use super::message_ledger::{Check, LATER, MessageLedger, PublishOutcome};
use super::nodes::Node;
use crate::amqp10::{Amqp10Client, Credit, Event, Message, Outcome, Settlement, WIDE_WINDOW};
use crate::features::plan::{one_in, pick};
use crate::world::World;

/// A delivery that is not settled.
struct Unsettled {
    handle: u32,
    delivery_id: u32,
    message: usize,
}

pub struct Amqp10User {
    id: usize,
    pub node: NodeId,
    pub boot: u64,
    client: Amqp10Client,
    /// The queue of each receiver, by handle.
    receivers: BTreeMap<u32, &'static str>,
    unsettled: Vec<Unsettled>,
    has_hung_up: bool,
    pub is_gone: bool,
}

impl Amqp10User {
    pub fn connect(id: usize, at: NodeId, node: &mut Node) -> Self {
        let window = pick(&mut node.world.random, [2, WIDE_WINDOW]);
        Self {
            id,
            node: at,
            boot: node.boot(),
            client: Amqp10Client::dial(&mut node.world, window),
            receivers: BTreeMap::new(),
            unsettled: Vec::new(),
            has_hung_up: false,
            is_gone: false,
        }
    }

    pub fn open_publishes(&self) -> usize {
        if self.has_hung_up { 0 } else { self.client.session.open_publishes() }
    }

    /// Does one random thing. It may publish to `target`, and consume from `source`.
    pub fn act(
        &mut self,
        target: &'static str,
        source: Option<&'static str>,
        ledger: &mut MessageLedger,
        world: &mut World,
    ) {
        match (world.random.u8(..100), source) {
            _ if self.has_hung_up => {}
            (0..2, _) => self.hang_up(world),
            (2..5, _) => {
                if let Some(handle) = world.random.choice(self.receivers.keys()) {
                    self.client.session.detach(*handle);
                    self.unsettled.retain(|unsettled| unsettled.handle != *handle);
                }
            }
            (5..25, Some(queue)) => self.consume(queue, world),
            (25..60, _) => {
                for _ in 0..3 {
                    self.settle_one(ledger, world);
                }
            }
            _ => {
                for _ in 0..2 {
                    self.publish(target, ledger, world);
                }
            }
        }
    }

    fn publish(&mut self, target: &'static str, ledger: &mut MessageLedger, world: &mut World) {
        let body_bytes =
            if one_in(&mut world.random, 50) { 40_000 } else { pick(&mut world.random, [8, 64, 512, 6000]) };
        let (id, body) = ledger.issue(target, self.id, body_bytes);
        let delay_millis = (target == LATER).then(|| world.random.i64(1..3000));
        let address = if target == LATER { format!("/exchanges/{LATER}") } else { format!("/queues/{target}") };
        self.client.publish(&address, id, Message { is_durable: true, delay_millis, to: None, body: &body });
    }

    /// Changes the credit of the queue's receiver, which is attached first if need be.
    fn consume(&mut self, queue: &'static str, world: &mut World) {
        let session = &mut self.client.session;
        let existing = self.receivers.iter().find(|(handle, other)| **other == queue && session.is_usable(**handle));
        let handle = existing.map_or_else(|| session.attach_receiver(queue, Settlement::Unsettled, 0), |(it, _)| *it);
        self.receivers.insert(handle, queue);
        let count = pick(&mut world.random, [0, 1, 5, 20]);
        session
            .set_credit(handle, if one_in(&mut world.random, 3) { Credit::Drain(count) } else { Credit::Keep(count) });
    }

    fn settle_one(&mut self, ledger: &mut MessageLedger, world: &mut World) {
        if self.unsettled.is_empty() {
            return;
        }
        let Unsettled { handle, delivery_id, message } =
            self.unsettled.remove(world.random.usize(..self.unsettled.len()));
        let outcome = match world.random.u8(..8) {
            0..3 if self.receivers[&handle] != "classic" => Outcome::Annotated(ledger.annotate(message)),
            3 => Outcome::Released,
            4 => Outcome::Failed,
            _ => Outcome::Accepted,
        };
        if !outcome.requeues() {
            ledger.ack(message);
        }
        self.client.session.settle(delivery_id..=delivery_id, outcome);
    }

    pub fn hang_up(&mut self, world: &mut World) {
        if !std::mem::replace(&mut self.has_hung_up, true) {
            self.client.hang_up(world);
        }
    }

    /// Reads all that has come, and writes what the user has to send.
    pub fn exchange(&mut self, ledger: &mut MessageLedger, world: &mut World) -> Check {
        while let Some(event) = self.client.try_receive(world) {
            match event {
                Event::Attached(_) => {}
                Event::Outcome { number, outcome: Outcome::Accepted } => {
                    ledger.record_outcome(number, PublishOutcome::Confirmed);
                    ledger.amqp10.accepted += 1;
                }
                Event::Outcome { number, .. } => ledger.record_outcome(number, PublishOutcome::Nacked),
                Event::Delivery(delivery) => {
                    let (handle, delivery_id) = (delivery.handle, delivery.id);
                    let message =
                        ledger.deliver(self.receivers[&handle], &delivery.body(), delivery.is_redelivered())?;
                    ledger.check_mark(message, delivery.mark())?;
                    if self.client.session.is_usable(handle) {
                        self.unsettled.push(Unsettled { handle, delivery_id, message });
                    }
                }
                Event::Detached { handle, .. } => {
                    self.receivers.remove(&handle);
                    self.unsettled.retain(|unsettled| unsettled.handle != handle);
                }
                Event::Ended { condition } => return Err(format!("a session was ended with {condition:?}")),
            }
        }
        self.is_gone = self.client.finds_socket_closed(world);
        match (self.is_gone || self.has_hung_up, self.client.is_closed_by_broker) {
            (true, _) => {}
            (false, true) => self.hang_up(world),
            (false, false) => self.client.write(world),
        }
        Ok(())
    }
}
