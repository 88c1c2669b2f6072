//! What the management API can ask of a shard. Each call is a bounded step between two turns.

use super::state::Broker;
use crate::catalog::{Catalog, Change, LOG_EXCHANGE, Targets};
use crate::command::{Answer, Callback, Command, Proposer, Sender, Ticket};
use crate::connection::ConnectionFacts;
use crate::id::{ConnectionId, QueueId};
use crate::message::Message;
use crate::queue::{Entry, Pulse, Queue, QueueFacts, Strand, Vitals};

/// How many queues or connections one step looks at.
const STEP: usize = 512;

/// A part of a list, and where the next part starts.
pub type Part<T> = (Vec<T>, Option<usize>);

#[derive(Clone, Copy, Debug)]
pub struct ShardFacts {
    pub vitals: Vitals,
    pub message_bytes: usize,
    pub memory_alarm: bool,
    pub disk_alarm: bool,
}

pub struct Operator<'a>(pub(super) &'a mut Broker);

impl Operator<'_> {
    /// This shard's copy, with this shard's traffic.
    pub fn catalog(&self) -> &Catalog {
        &self.0.commons.catalog
    }

    pub fn propose(&mut self, change: Change, answer: Callback<Answer>) {
        self.0.commons.outbox.propose(change, Proposer::Operator(answer));
    }

    pub fn shard(&self) -> ShardFacts {
        let (storage, throttle) = (&self.0.queues.storage, &self.0.queues.throttle);
        ShardFacts {
            vitals: storage.vitals,
            message_bytes: storage.memory.resident_bytes(),
            memory_alarm: storage.memory.is_exhausted(),
            disk_alarm: throttle.disk_is_short || storage.store.is_failing(),
        }
    }

    pub fn queues(&self, from: usize) -> Part<QueueFacts> {
        self.0.queues.describe(from..from + STEP, |queue| Some(queue.facts(&self.0.queues.storage)))
    }

    pub fn pulses(&self, from: usize) -> Part<Pulse> {
        self.0.queues.describe(from..from + 2 * STEP, Queue::pulse)
    }

    pub fn queue(&self, id: QueueId) -> Option<QueueFacts> {
        Some(self.0.queues.find(id)?.facts(&self.0.queues.storage))
    }

    pub fn connections(&self, from: usize) -> Part<ConnectionFacts> {
        self.0.connections.facts(from, STEP)
    }

    pub fn close_connection(&mut self, id: ConnectionId, reason: &str) {
        if let Some(connection) = self.0.connections.activate(id.slot).filter(|it| it.id() == id) {
            connection.force_close(reason, &mut self.0.commons.context());
        }
    }

    /// The groups of strands that hold a queue's ready messages, or else those that wait for their time.
    pub fn outline(&self, id: QueueId, waiting: bool) -> Option<Vec<Vec<Strand>>> {
        Some(self.0.queues.find(id)?.survey().outline(waiting))
    }

    /// Shows up to `count` messages of a strand, and at least one if it has more than `skip`. If the queue is gone,
    /// `show` is dropped.
    pub fn look(&mut self, id: QueueId, strand: Strand, skip: u64, count: usize, show: Callback<Vec<Entry>>) {
        self.0.queues.look(id, strand, skip, count, show);
    }

    /// Drops waiting messages that [`Operator::look`] has shown, or all. Tells how many once that is safe.
    pub fn cancel(&mut self, id: QueueId, which: Option<Vec<(Strand, Entry)>>, tell: Callback<u64>) {
        let count = self.0.queues.cancel(id, which, &mut self.0.commons.outbox);
        self.after_sync(move || tell.call(count));
    }

    /// Adds messages to queues of this shard. Tells which were taken once those are safe.
    pub fn put(&mut self, messages: Vec<(QueueId, Message)>, tell: Callback<Vec<bool>>) {
        let (queues, outbox) = (&mut self.0.queues, &mut self.0.commons.outbox);
        let taken = messages.into_iter().map(|(queue, message)| queues.put(queue, message, outbox)).collect();
        self.after_sync(move || tell.call(taken));
    }

    fn after_sync(&mut self, call: impl FnOnce() + Send + 'static) {
        let call = Command::Call(Callback::new(|()| call()));
        self.0.queues.storage.reply_after_sync(self.0.shard, call, &mut self.0.commons.outbox);
    }

    /// Routes a line of the log from `amq.rabbitmq.log`.
    pub fn publish_log(&mut self, message: Message) {
        let mut targets = Targets::default();
        if let Ok(topology) = self.catalog().topology("/") {
            topology.route_forwarded(Some(LOG_EXCHANGE), &message, &mut targets);
        }
        self.0.commons.outbox.publish(
            message,
            targets.queues(),
            Ticket { sender: Sender::Operator, number: None },
            |_, _| (),
        );
    }
}
