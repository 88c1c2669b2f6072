//! The publishes and settlements that a transactional channel holds until it commits.

use std::collections::VecDeque;

use super::deliveries::Unsettled;
use super::publisher::Publisher;
use super::subscriber::Subscriber;
use crate::command::{Outbox, Settlement};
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

#[derive(Debug, Default)]
pub struct Transaction {
    publishes: VecDeque<Publish>,
    settlements: VecDeque<(u64, Unsettled, Settlement)>,
    held_bytes: usize,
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
        self.publishes.push_back(publish);
        Ok(())
    }

    pub fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        settlement: Settlement,
        subscriber: &mut Subscriber,
    ) -> Result<(), Refusal> {
        subscriber
            .deliveries
            .take(tag, multiple, |tag, unsettled| self.settlements.push_back((tag, unsettled, settlement)))
    }

    pub fn is_empty(&self) -> bool {
        self.size() == (0, 0)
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
            if let Some(publish) = self.publishes.pop_front() {
                self.held_bytes -= publish.bytes();
                publisher.send(publish.message, publish.mandatory, &publish.queues, session, outbox);
            } else if let Some((_, unsettled, settlement)) = self.settlements.pop_front() {
                subscriber.settle_taken(unsettled, settlement, outbox);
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
        publisher.reach.with(subscriber.reach).send_barriers(publisher.channel, true, outbox)
    }

    /// The deliveries that it had settled are unacked again, under their old tags.
    pub fn roll_back(&mut self, subscriber: &mut Subscriber, session: &mut Session) {
        let Self { settlements, held_bytes, .. } = std::mem::take(self);
        session.transactions.give_back(held_bytes);
        if !settlements.is_empty() {
            settlements.iter().for_each(|(_, unsettled, _)| session.expect_ack_by(unsettled.deadline.at));
            subscriber.deliveries.restore(settlements.into_iter().map(|(tag, unsettled, _)| (tag, unsettled)));
        }
    }
}
