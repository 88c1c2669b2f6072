//! The publishes and settlements that a transactional channel holds until it commits.

use super::deliveries::Unsettled;
use super::publisher::Publisher;
use super::subscriber::Subscriber;
use crate::command::{Outbox, Settlement};
use crate::connection::session::Session;
use crate::id::QueueHandle;
use crate::message::{Copier, Message};
use crate::protocol::Refusal;

#[derive(Debug)]
struct Publish {
    message: Message,
    mandatory: bool,
    /// As in RabbitMQ, a message is routed when it is published.
    queues: Box<[QueueHandle]>,
}

#[derive(Debug, Default)]
pub struct Transaction {
    publishes: Vec<Publish>,
    settlements: Vec<(u64, Unsettled, Settlement)>,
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
        let bytes = message.weight() + size_of_val(queues);
        session.transactions.take(bytes)?;
        self.held_bytes += bytes;
        Copier::default().detach(&mut message);
        self.publishes.push(Publish { message, mandatory, queues: queues.into() });
        Ok(())
    }

    pub fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        settlement: Settlement,
        subscriber: &mut Subscriber,
    ) -> Result<(), Refusal> {
        subscriber.deliveries.take(tag, multiple, |tag, unsettled| self.settlements.push((tag, unsettled, settlement)))
    }

    pub fn commit(
        &mut self,
        publisher: &mut Publisher,
        subscriber: &mut Subscriber,
        session: &mut Session,
        outbox: &mut Outbox,
    ) {
        let Self { publishes, settlements, held_bytes } = std::mem::take(self);
        session.transactions.give_back(held_bytes);
        for Publish { message, mandatory, queues } in publishes {
            publisher.send(message, mandatory, &queues, session, outbox);
        }
        for (_, unsettled, settlement) in settlements {
            subscriber.settle_taken(unsettled, settlement, outbox);
        }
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
