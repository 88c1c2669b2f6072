//! The publishes and settlements that a transactional channel holds until it commits.

use super::deliveries::Unsettled;
use super::fan_out::FanOut;
use super::publisher::Publisher;
use super::subscriber::Subscriber;
use crate::collections::ChunkedMap;
use crate::command::{BarrierKind, Outbox, Settlement};
use crate::connection::session::Session;
use crate::id::QueueHandle;
use crate::message::{Copier, Message};
use crate::protocol::Refusal;

/// One step of a commit ends after this much effort or this many bytes, so that a large one holds up nobody.
const STEP_EFFORT: usize = 2048;
const STEP_BYTES: usize = 2 << 20;

#[derive(Debug)]
struct Publish {
    message: Message,
    mandatory: bool,
    /// As in RabbitMQ, a message is routed when it is published.
    queues: Box<[QueueHandle]>,
}

impl Publish {
    fn bytes(&self) -> usize {
        self.message.weight() + size_of_val(&*self.queues)
    }
}

#[derive(Debug)]
struct HeldSettlement {
    tag: u64,
    delivery: Unsettled,
    settlement: Settlement,
}

#[derive(Debug, Default)]
pub struct Transaction {
    /// The keys of both maps are places in the order of arrival.
    publishes: ChunkedMap<Publish>,
    settlements: ChunkedMap<HeldSettlement>,
    last_place: u64,
    held_bytes: usize,
    /// The publish in whose midst a commit is.
    fan_out: Option<Box<FanOut>>,
}

impl Transaction {
    /// How many publishes and settlements it holds.
    pub fn size(&self) -> (usize, usize) {
        (self.publishes.len(), self.settlements.len())
    }

    pub fn publish(
        &mut self,
        mut message: Message,
        mandatory: bool,
        queues: &[QueueHandle],
        session: &mut Session,
    ) -> Result<(), Refusal> {
        Copier::default().detach(&mut message);
        let publish = Publish { message, mandatory, queues: queues.into() };
        session.transactions.take(publish.bytes())?;
        self.held_bytes += publish.bytes();
        self.last_place += 1;
        self.publishes.push(self.last_place, publish);
        Ok(())
    }

    /// Returns what [`super::deliveries::Deliveries::take`] does.
    pub fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        settlement: Settlement,
        subscriber: &mut Subscriber,
        outbox: &mut Outbox,
    ) -> Result<Option<u64>, Refusal> {
        subscriber
            .deliveries
            .take(tag, multiple, |tag, delivery| self.hold(HeldSettlement { tag, delivery, settlement }, outbox))
    }

    /// Returns whether no delivery up to `last_tag` is left.
    pub fn settle_through(
        &mut self,
        last_tag: u64,
        most: usize,
        settlement: Settlement,
        subscriber: &mut Subscriber,
        outbox: &mut Outbox,
    ) -> bool {
        let hold = |tag, delivery| self.hold(HeldSettlement { tag, delivery, settlement }, outbox);
        subscriber.deliveries.take_through(last_tag, most, hold)
    }

    fn hold(&mut self, settlement: HeldSettlement, outbox: &mut Outbox) {
        outbox.charge(1);
        self.last_place += 1;
        self.settlements.push(self.last_place, settlement);
    }

    pub fn is_empty(&self) -> bool {
        self.size() == (0, 0) && self.fan_out.is_none()
    }

    /// Sends off the next part of it, publishes first. Returns how many shards will say that they have it safe.
    pub fn commit_step(
        &mut self,
        publisher: &mut Publisher,
        subscriber: &mut Subscriber,
        session: &mut Session,
        outbox: &mut Outbox,
    ) -> usize {
        let (until, held_before) = (outbox.effort() + STEP_EFFORT, self.held_bytes);
        while outbox.effort() < until && held_before - self.held_bytes < STEP_BYTES {
            outbox.charge(1);
            if self.fan_out.is_some() {
                self.fan_out.take_if(|fan_out| fan_out.send_some(publisher, outbox));
            } else if let Some((_, publish)) = self.publishes.pop_first() {
                self.held_bytes -= publish.bytes();
                if FanOut::is_needed_for(&publish.queues) {
                    self.fan_out = Some(FanOut::begin(publish.message, &publish.queues, publisher));
                } else {
                    publisher.send(publish.message, publish.mandatory, &publish.queues, session, outbox);
                }
            } else if let Some((_, held)) = self.settlements.pop_first() {
                subscriber.settle_taken(held.delivery, held.settlement, outbox);
            } else {
                break;
            }
        }
        session.transactions.give_back(held_before - self.held_bytes);
        if self.is_empty() {
            *self = Self::default();
        } else {
            // The next step needs an answer to wait for, even if this one has reached no queue.
            publisher.reach.add(publisher.channel.shard);
        }
        publisher.reach.with(subscriber.reach).send_barriers(publisher.channel, BarrierKind::Commit, outbox)
    }

    /// Undoes at most `most` publishes and settlements, and returns whether that was all. The deliveries that the
    /// transaction had settled are unacked again, under their old tags.
    pub fn roll_back(
        &mut self,
        most: usize,
        subscriber: &mut Subscriber,
        session: &mut Session,
        outbox: &mut Outbox,
    ) -> bool {
        for _ in 0..most {
            if let Some((_, publish)) = self.publishes.pop_first() {
                self.held_bytes -= publish.bytes();
                session.transactions.give_back(publish.bytes());
            } else if let Some((_, HeldSettlement { tag, delivery, .. })) = self.settlements.pop_first() {
                session.expect_ack_by(delivery.deadline.at);
                subscriber.deliveries.restore(tag, delivery);
            } else {
                *self = Self::default();
                return true;
            }
            outbox.charge(1);
        }
        false
    }
}
