//! What the clients have done and been told, and what must therefore be true of each queue.
//!
//! Clients receive replies late and in any order. So what depends on that order is only recorded on arrival, and is
//! checked once the broker is idle.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use springhare::queue::QueueFacts;

use super::coverage::Coverage;
use super::coverage::Situation::*;
use crate::features::plan::{one_in, pick};

/// Enough to congest a socket. Beyond this a body is only its number, so that a run stays short.
const BODY_BYTES_PER_RUN: usize = 6 << 20;

/// A queue's arguments, and what the clients know of it.
#[derive(Debug, Default)]
pub struct Queue {
    pub name: String,
    pub is_durable: bool,
    pub auto_deletes: bool,
    pub is_single_active: bool,
    /// The socket of the client that it is exclusive to.
    pub owner: Option<usize>,
    /// Its `x-max-length` and `x-overflow`.
    pub limit: Option<(i64, &'static str)>,
    /// Nobody purges or deletes the queue, or consumes it without acks, so only its own arguments can excuse a loss.
    pub is_lossless: bool,

    pub is_declared: bool,
    /// Whether it has been asked to join the fanout, and whether it is known to have.
    pub may_be_bound: bool,
    pub is_bound: bool,
    /// Something has happened that may delete the queue. From then on, no message is expected of a queue of this name.
    pub may_be_deleted: bool,
    /// A client has been told that it is gone.
    pub was_reported_missing: bool,
    /// The queue was declared again, and so may have come back after a deletion.
    pub is_redeclared: bool,
    pub has_had_consumer: bool,
    /// How many operations are under way that may drop messages without a trace. `safe_from` is the first message
    /// number that none of them can have affected.
    lossy_operations: usize,
    safe_from: usize,
    /// For each consumer whose channel has closed, when it started and when it ended, as values of [`Model::now`].
    closed_consumers: Vec<(usize, usize)>,
    copies: BTreeMap<usize, QueuedCopy>,
}

impl Queue {
    fn overflows_by(&self, overflow: &str) -> bool {
        self.limit.is_some_and(|(_, other)| other == overflow)
    }
}

/// A message in one queue.
#[derive(Debug, Default)]
struct QueuedCopy {
    /// The queue was certain to get it and keep it, when it was sent.
    is_expected: bool,
    was_delivered_unflagged: bool,
    /// An ack or a discard has been sent. `is_consumed` says that the broker has certainly applied it.
    may_be_consumed: bool,
    is_consumed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PublishOutcome {
    /// Its transaction has not been committed, or never will be, or its transfer is aborted.
    Uncommitted,
    Sent,
    Confirmed,
    Nacked,
    /// An AMQP 1.0 publisher has been told that no queue took the message.
    Unroutable,
}

#[derive(Debug)]
struct Message {
    /// The serial number of its channel or link.
    publisher: usize,
    /// `None` for the fanout.
    queue: Option<usize>,
    body_bytes: usize,
    outcome: PublishOutcome,
}

/// The last unflagged message from each publisher that one consumer has had from a queue, or one channel has got from it.
#[derive(Debug, Default)]
pub struct DeliveryOrder(BTreeMap<usize, usize>);

/// What the clients of one run have published, received and settled.
#[derive(Default)]
pub struct Model {
    pub queues: Vec<Queue>,
    pub coverage: Coverage,
    messages: Vec<Message>,
    body_bytes: usize,
    serials: usize,
    /// Messages that came after a later one: the queue, the number, and the number of the next message at that time.
    overtaken: Vec<(usize, usize, usize)>,
}

impl Model {
    /// The number of the next message, which serves as a clock.
    pub fn now(&self) -> usize {
        self.messages.len()
    }

    pub fn serial(&mut self) -> usize {
        self.serials += 1;
        self.serials
    }

    pub fn plan_queue(&mut self, socket: usize, random: &mut Rng) -> usize {
        let is_lossless = random.bool();
        self.queues.push(Queue {
            name: format!("q{}", self.queues.len()),
            is_durable: random.bool(),
            auto_deletes: !is_lossless && one_in(random, 3),
            is_single_active: one_in(random, 4),
            owner: (!is_lossless && one_in(random, 4)).then_some(socket),
            limit: one_in(random, 4).then(|| (random.i64(0..20), pick(random, ["drop-head", "reject-publish"]))),
            is_lossless,
            ..Queue::default()
        });
        self.queues.len() - 1
    }

    /// Returns the message's number.
    pub fn publish(
        &mut self,
        publisher: usize,
        queue: Option<usize>,
        body_bytes: usize,
        outcome: PublishOutcome,
    ) -> usize {
        let number = self.now();
        let body_bytes = body_bytes.min(BODY_BYTES_PER_RUN - self.body_bytes);
        self.body_bytes += body_bytes;
        self.messages.push(Message { publisher, queue, body_bytes, outcome });
        for (index, target) in self.queues.iter_mut().enumerate() {
            if queue.map_or(target.is_bound, |queue| queue == index && target.is_declared) {
                let is_expected = target.lossy_operations == 0 && !target.overflows_by("drop-head");
                target.copies.insert(number, QueuedCopy { is_expected, ..QueuedCopy::default() });
            }
        }
        number
    }

    pub fn body(&self, number: usize) -> Vec<u8> {
        [&number.to_be_bytes()[..], &vec![number as u8; self.messages[number].body_bytes]].concat()
    }

    pub fn set_outcome(&mut self, number: usize, outcome: PublishOutcome) {
        assert!(
            outcome != PublishOutcome::Nacked || self.may_be_refused(number),
            "message {number} is nacked for no reason"
        );
        self.messages[number].outcome = outcome;
    }

    pub fn may_be_refused(&self, number: usize) -> bool {
        (0..self.queues.len()).any(|it| self.may_reach(number, it) && self.queues[it].overflows_by("reject-publish"))
    }

    fn may_reach(&self, number: usize, queue: usize) -> bool {
        self.messages[number].queue.map_or(self.queues[queue].may_be_bound, |other| other == queue)
    }

    /// Returns the message's number. The successor of a single active consumer must start with what that gave back.
    pub fn deliver(
        &mut self,
        queue: usize,
        body: &[u8],
        redelivered: bool,
        is_get: bool,
        order: &mut DeliveryOrder,
    ) -> usize {
        let number = usize::from_be_bytes(*body.first_chunk().unwrap());
        let now = self.now();
        assert!(body == self.body(number), "message {number} is damaged");
        assert!(self.may_reach(number, queue), "message {number} has strayed into q{queue}");
        assert_ne!(self.messages[number].outcome, PublishOutcome::Uncommitted, "message {number} is delivered");
        let copy = self.queues[queue].copies.entry(number).or_default();
        self.coverage.note(if redelivered { Redelivery } else { Delivery });
        if !redelivered {
            assert!(!std::mem::replace(&mut copy.was_delivered_unflagged, true), "q{queue} doubles message {number}");
            let last = order.0.entry(self.messages[number].publisher).or_default();
            if number < *last {
                assert!(is_get || !self.queues[queue].is_single_active, "q{queue} delivers {last} before {number}");
                self.overtaken.push((queue, number, now));
            }
            *last = number.max(*last);
        }
        number
    }

    fn copy(&mut self, queue: usize, number: usize) -> &mut QueuedCopy {
        self.queues[queue].copies.get_mut(&number).unwrap()
    }

    pub fn may_consume(&mut self, queue: usize, number: usize) {
        self.coverage.note_if(self.queues[queue].may_be_deleted, AckForDeletedQueue);
        self.copy(queue, number).may_be_consumed = true;
    }

    pub fn consume(&mut self, queue: usize, number: usize) {
        let copy = self.copy(queue, number);
        assert!(!copy.is_consumed, "message {number} of q{queue} is consumed twice");
        copy.may_be_consumed = true;
        copy.is_consumed = true;
    }

    /// A purge has been sent, or a client that takes messages without acks has vanished.
    pub fn start_lossy_operation(&mut self, queue: usize) {
        self.queues[queue].lossy_operations += 1;
        self.queues[queue].safe_from = self.now();
    }

    pub fn end_lossy_operation(&mut self, queue: usize) {
        self.queues[queue].lossy_operations -= 1;
    }

    /// Notes that a consumer's channel has closed, or that its link has lowered its credit. Messages on their way to
    /// it were requeued unflagged, and other consumers may have had later messages meanwhile.
    pub fn close_consumer(&mut self, queue: usize, since: usize) {
        let now = self.now();
        self.queues[queue].closed_consumers.push((since, now));
    }

    /// Checks all queues while the broker is idle. `held` has the queue and number of every delivery that a client has
    /// yet to settle.
    pub fn audit(&mut self, facts: &BTreeMap<String, QueueFacts>, held: &[(usize, usize)]) {
        for (queue, number, seen_at) in self.overtaken.drain(..) {
            let explains = |(came, went): &(usize, usize)| *came <= seen_at && number < *went;
            assert!(self.queues[queue].closed_consumers.iter().any(explains), "q{queue} delivers {number} too late");
        }
        let distinct: BTreeSet<_> = held.iter().copied().collect();
        assert_eq!(distinct.len(), held.len(), "a message is held twice: {held:?}");
        for index in 0..self.queues.len() {
            let held = distinct.range((index, 0)..(index + 1, 0)).map(|(_, number)| *number).collect();
            self.audit_queue(index, facts, &held);
            self.queues[index].lossy_operations = 0;
        }
    }

    fn audit_queue(&mut self, index: usize, facts: &BTreeMap<String, QueueFacts>, held: &BTreeSet<usize>) {
        let queue @ Queue { name, .. } = &self.queues[index];
        let mut owed = Vec::<usize>::new();
        let mut left = 0;
        for (number, copy) in &queue.copies {
            let Message { outcome, queue: only_queue, .. } = &self.messages[*number];
            let is_held = held.contains(number);
            assert!(!(copy.is_consumed && is_held), "{name} delivers message {number} after its ack");
            let was_refused = *outcome == PublishOutcome::Nacked && only_queue.is_some();
            assert!(!(was_refused && copy.was_delivered_unflagged), "{name} delivers message {number} after its nack");
            let is_unroutable = *outcome == PublishOutcome::Unroutable;
            assert!(!is_unroutable || queue.may_be_deleted, "message {number} is released, though {name} was there");
            let is_promised = *outcome == PublishOutcome::Confirmed && copy.is_expected && *number >= queue.safe_from;
            if is_promised && !copy.may_be_consumed && !is_held {
                owed.push(*number);
            }
            left += u64::from(copy.is_consumed || is_held);
        }
        assert!(queue.may_be_deleted || !queue.was_reported_missing, "{name} has gone for no reason");
        if queue.is_declared && !queue.may_be_deleted {
            let facts = facts.get(name).unwrap_or_else(|| panic!("{name} has gone for no reason"));
            let ready = facts.ready.count;
            let unacked = facts.unacked.count;
            assert_eq!(unacked, held.len() as u64, "unacked in {name}");
            assert!(ready >= owed.len() as u64, "{name} has {ready} ready, and owes {owed:?}");
            let reached = (0..self.now()).filter(|number| self.may_reach(*number, index)).count() as u64;
            assert!(ready + left <= reached, "{name} has {ready} ready, and {left} of {reached} are out");
            for _ in owed.iter() {
                self.coverage.note(OwedMessage);
            }
        }
    }
}
