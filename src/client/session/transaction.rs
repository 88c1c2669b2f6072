//! The publishes and settlements that a transactional session holds until it commits.

use super::fan_out::FanOut;
use super::publisher::{IfUnroutable, Publisher};
use super::subscriber::Subscriber;
use super::unsettled::{DeliveryTags, UnsettledDelivery};
use crate::client::Client;
use crate::collections::ChunkedMap;
use crate::command::{BarrierKind, Outbox, Settlement};
use crate::id::QueueHandle;
use crate::message::{Message, MessageCopier};
use crate::refusal::Refusal;

/// One step of a commit ends after this much effort or this many bytes, so that a large transaction holds up nobody.
const STEP_EFFORT: usize = 2048;
const STEP_BYTES: usize = 2 << 20;

#[derive(Debug)]
struct HeldPublish {
    message: Message,
    if_unroutable: IfUnroutable,
    /// As in RabbitMQ, a message is routed when it is published, and not when it is committed.
    queues: Box<[QueueHandle]>,
}

impl HeldPublish {
    fn bytes(&self) -> usize {
        self.message.weight() + size_of_val(&*self.queues)
    }
}

#[derive(Debug)]
struct HeldSettlement {
    tag: u64,
    delivery: UnsettledDelivery,
    settlement: Settlement,
}

#[derive(Debug, Default)]
pub struct Transaction {
    /// The keys of both maps are places in the order of arrival.
    publishes: ChunkedMap<HeldPublish>,
    settlements: ChunkedMap<HeldSettlement>,
    /// A publish that a commit has begun to send, and not finished.
    fan_out: Option<Box<FanOut>>,
    last_place: u64,
    held_bytes: usize,
}

impl Transaction {
    /// How many publishes and settlements it holds.
    pub fn size(&self) -> (usize, usize) {
        (self.publishes.len(), self.settlements.len())
    }

    pub fn is_empty(&self) -> bool {
        self.size() == (0, 0) && self.fan_out.is_none()
    }

    pub fn publish(
        &mut self,
        mut message: Message,
        if_unroutable: IfUnroutable,
        queues: &[QueueHandle],
        client: &mut Client,
    ) -> Result<(), Refusal> {
        MessageCopier::default().detach(&mut message);
        let publish = HeldPublish { message, if_unroutable, queues: queues.into() };
        client.transaction_memory.take(publish.bytes())?;
        self.held_bytes += publish.bytes();
        self.last_place += 1;
        self.publishes.push(self.last_place, publish);
        Ok(())
    }

    /// If too many deliveries are meant to take them at once, returns the last tag, for [`Transaction::settle_through`].
    pub fn settle(
        &mut self,
        tags: DeliveryTags,
        settlement: Settlement,
        subscriber: &mut Subscriber,
        outbox: &mut Outbox,
    ) -> Result<Option<u64>, Refusal> {
        subscriber
            .unsettled
            .take(tags, |tag, &delivery| self.hold(HeldSettlement { tag, delivery, settlement }, outbox))
    }

    /// Takes at most `most` deliveries. Returns whether no delivery up to `last_tag` is left.
    pub fn settle_through(
        &mut self,
        last_tag: u64,
        most: usize,
        settlement: Settlement,
        subscriber: &mut Subscriber,
        outbox: &mut Outbox,
    ) -> bool {
        let hold = |tag, &delivery: &_| self.hold(HeldSettlement { tag, delivery, settlement }, outbox);
        subscriber.unsettled.take_through(last_tag, most, hold)
    }

    fn hold(&mut self, settlement: HeldSettlement, outbox: &mut Outbox) {
        outbox.charge(1);
        self.last_place += 1;
        self.settlements.push(self.last_place, settlement);
    }

    /// Sends the next part of the transaction, publishes first. Returns how many shards will answer once it is safe.
    pub fn commit_step(
        &mut self,
        publisher: &mut Publisher,
        subscriber: &mut Subscriber,
        client: &mut Client,
        outbox: &mut Outbox,
    ) -> usize {
        let (until, held_before) = (outbox.effort() + STEP_EFFORT, self.held_bytes);
        while outbox.effort() < until && held_before - self.held_bytes < STEP_BYTES {
            outbox.charge(1);
            if let Some(fan_out) = &mut self.fan_out {
                if fan_out.send_some(publisher, outbox) {
                    self.fan_out = None;
                }
            } else if let Some((_, publish)) = self.publishes.pop_first() {
                self.held_bytes -= publish.bytes();
                if FanOut::is_needed_for(&publish.queues) {
                    self.fan_out = Some(FanOut::begin(publish.message, &publish.queues, publisher));
                } else {
                    publisher.send(&publish.message, publish.if_unroutable, &publish.queues, client, outbox);
                }
            } else if let Some((_, held)) = self.settlements.pop_first() {
                subscriber.settle_held(held.delivery, held.settlement, outbox);
            } else {
                break;
            }
        }
        client.transaction_memory.give_back(held_before - self.held_bytes);
        let session = publisher.session();
        if self.is_empty() {
            debug_assert_eq!(self.held_bytes, 0);
            *self = Self::default();
        } else {
            // The next step needs an answer to wait for, even if this one has reached no queue.
            publisher.used_shards.add(session.shard);
        }
        publisher.used_shards.union(subscriber.used_shards).send_barriers(session, BarrierKind::Commit, outbox)
    }

    /// Undoes at most `most` publishes and settlements, and returns whether that was all. The deliveries that the
    /// transaction had settled are unacked again, under their old tags.
    pub fn roll_back(
        &mut self,
        most: usize,
        subscriber: &mut Subscriber,
        client: &mut Client,
        outbox: &mut Outbox,
    ) -> bool {
        for _ in 0..most {
            if let Some((_, publish)) = self.publishes.pop_first() {
                self.held_bytes -= publish.bytes();
                client.transaction_memory.give_back(publish.bytes());
            } else if let Some((_, HeldSettlement { tag, delivery, .. })) = self.settlements.pop_first() {
                client.expect_ack_by(delivery.deadline.at);
                subscriber.unsettled.restore(tag, delivery);
            } else {
                *self = Self::default();
                return true;
            }
            outbox.charge(1);
        }
        false
    }
}
