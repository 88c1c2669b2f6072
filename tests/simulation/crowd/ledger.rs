//! What the clients have done and been told, and what must therefore be true of each queue.
//!
//! Clients hear things late and in any order. So what depends on that order is only noted when it is heard, and is judged
//! once everything is at rest.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use springhare::queue::QueueFacts;

use super::sightings::Sightings;
use super::sightings::Situation::*;
use crate::features::plan::{one_in, pick};

/// Enough to congest a socket. Beyond this a body is only its number, so that a run stays short.
const BODY_BYTES_PER_RUN: usize = 6 << 20;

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
    /// Nobody purges or deletes it, or reads it without acks, so nothing but its own kind can excuse a loss.
    pub is_precious: bool,

    pub is_declared: bool,
    /// Whether it has been asked to join the fanout, and whether it is known to have.
    pub may_be_bound: bool,
    pub is_bound: bool,
    /// Something has happened that may delete it. A queue of this name is owed nothing from then on.
    pub is_doomed: bool,
    /// A client has been told that it is gone.
    pub was_missed: bool,
    /// It was asked for once more, and so may have come back after its end.
    pub is_redeclared: bool,
    pub has_had_consumer: bool,
    /// How many things are under way that may take its messages without a trace, and the first number that none has met.
    leaks: usize,
    safe_from: usize,
    /// When each consumer came whose channel has closed, and when that was, by the number of the next message.
    closed_consumers: Vec<(usize, usize)>,
    copies: BTreeMap<usize, Copy>,
}

impl Queue {
    fn overflows_by(&self, overflow: &str) -> bool {
        self.limit.is_some_and(|(_, its)| its == overflow)
    }
}

/// A message in one queue.
#[derive(Debug, Default)]
struct Copy {
    /// The queue was certain to get it and keep it, when it was sent.
    is_expected: bool,
    was_delivered_unflagged: bool,
    /// An ack or a discard has been sent, and has certainly counted.
    may_be_consumed: bool,
    is_consumed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// Its transaction has not been committed, or never will be.
    Withheld,
    Sent,
    Confirmed,
    Nacked,
}

#[derive(Debug)]
struct Message {
    /// The serial number of its channel.
    publisher: usize,
    /// `None` for the fanout.
    queue: Option<usize>,
    body_bytes: usize,
    fate: Fate,
}

/// The last unflagged message from each publisher that one consumer has had from a queue, or one channel has got from it.
#[derive(Debug, Default)]
pub struct Order(BTreeMap<usize, usize>);

#[derive(Default)]
pub struct Ledger {
    pub queues: Vec<Queue>,
    pub seen: Sightings,
    messages: Vec<Message>,
    body_bytes: usize,
    serials: usize,
    /// Messages that came after a later one: the queue, the number, and the number of the next message at that time.
    overtaken: Vec<(usize, usize, usize)>,
}

impl Ledger {
    /// The number of the next message, which serves as a clock.
    pub fn now(&self) -> usize {
        self.messages.len()
    }

    pub fn serial(&mut self) -> usize {
        self.serials += 1;
        self.serials
    }

    pub fn plan_queue(&mut self, socket: usize, random: &mut Rng) -> usize {
        let is_precious = random.bool();
        self.queues.push(Queue {
            name: format!("q{}", self.queues.len()),
            is_durable: random.bool(),
            auto_deletes: !is_precious && one_in(random, 3),
            is_single_active: one_in(random, 4),
            owner: (!is_precious && one_in(random, 4)).then_some(socket),
            limit: one_in(random, 4).then(|| (random.i64(0..20), pick(random, ["drop-head", "reject-publish"]))),
            is_precious,
            ..Queue::default()
        });
        self.queues.len() - 1
    }

    /// Returns the message's number.
    pub fn publish(&mut self, publisher: usize, queue: Option<usize>, body_bytes: usize, fate: Fate) -> usize {
        let (number, body_bytes) = (self.now(), body_bytes.min(BODY_BYTES_PER_RUN - self.body_bytes));
        self.body_bytes += body_bytes;
        self.messages.push(Message { publisher, queue, body_bytes, fate });
        for (index, target) in self.queues.iter_mut().enumerate() {
            if queue.map_or(target.is_bound, |queue| queue == index && target.is_declared) {
                let is_expected = target.leaks == 0 && !target.overflows_by("drop-head");
                target.copies.insert(number, Copy { is_expected, ..Copy::default() });
            }
        }
        number
    }

    pub fn body(&self, number: usize) -> Vec<u8> {
        [&number.to_be_bytes()[..], &vec![number as u8; self.messages[number].body_bytes]].concat()
    }

    pub fn decide(&mut self, number: usize, fate: Fate) {
        assert!(fate != Fate::Nacked || self.may_be_refused(number), "message {number} is nacked for no reason");
        self.messages[number].fate = fate;
    }

    pub fn may_be_refused(&self, number: usize) -> bool {
        (0..self.queues.len()).any(|it| self.may_reach(number, it) && self.queues[it].overflows_by("reject-publish"))
    }

    fn may_reach(&self, number: usize, queue: usize) -> bool {
        self.messages[number].queue.map_or(self.queues[queue].may_be_bound, |its| its == queue)
    }

    /// Returns the message's number. The successor of a single active consumer must start with what that gave back.
    pub fn deliver(&mut self, queue: usize, body: &[u8], redelivered: bool, is_get: bool, order: &mut Order) -> usize {
        let (number, now) = (usize::from_be_bytes(*body.first_chunk().unwrap()), self.now());
        assert!(body == self.body(number), "message {number} is damaged");
        assert!(self.may_reach(number, queue), "message {number} has strayed into q{queue}");
        assert_ne!(self.messages[number].fate, Fate::Withheld, "message {number} is delivered");
        let copy = self.queues[queue].copies.entry(number).or_default();
        self.seen.note(if redelivered { Redelivery } else { Delivery });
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

    fn copy(&mut self, queue: usize, number: usize) -> &mut Copy {
        self.queues[queue].copies.get_mut(&number).unwrap()
    }

    pub fn may_consume(&mut self, queue: usize, number: usize) {
        self.seen.note_if(self.queues[queue].is_doomed, AckForDoomedQueue);
        self.copy(queue, number).may_be_consumed = true;
    }

    pub fn consume(&mut self, queue: usize, number: usize) {
        let copy = self.copy(queue, number);
        assert!(!copy.is_consumed, "message {number} of q{queue} is consumed twice");
        (copy.may_be_consumed, copy.is_consumed) = (true, true);
    }

    /// A purge has been sent, or a client that takes messages without acks has vanished.
    pub fn start_leak(&mut self, queue: usize) {
        self.queues[queue].leaks += 1;
        self.queues[queue].safe_from = self.now();
    }

    pub fn end_leak(&mut self, queue: usize) {
        self.queues[queue].leaks -= 1;
    }

    /// What was on its way to this consumer has gone back unflagged, and others may have had later messages meanwhile.
    pub fn close_consumer(&mut self, queue: usize, since: usize) {
        let now = self.now();
        self.queues[queue].closed_consumers.push((since, now));
    }

    /// Judges all queues at rest. `held` has the queue and number of every delivery that a client has yet to settle.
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
            self.queues[index].leaks = 0;
        }
    }

    fn audit_queue(&mut self, index: usize, facts: &BTreeMap<String, QueueFacts>, held: &BTreeSet<usize>) {
        let queue @ Queue { name, .. } = &self.queues[index];
        let (mut owed, mut left) = (Vec::<usize>::new(), 0);
        for (number, copy) in &queue.copies {
            let (Message { fate, queue: only_queue, .. }, is_held) = (&self.messages[*number], held.contains(number));
            assert!(!(copy.is_consumed && is_held), "{name} delivers message {number} after its ack");
            let was_refused = *fate == Fate::Nacked && only_queue.is_some();
            assert!(!(was_refused && copy.was_delivered_unflagged), "{name} delivers message {number} after its nack");
            let is_promised = *fate == Fate::Confirmed && copy.is_expected && *number >= queue.safe_from;
            owed.extend((is_promised && !copy.may_be_consumed && !is_held).then_some(number));
            left += u64::from(copy.is_consumed || is_held);
        }
        assert!(queue.is_doomed || !queue.was_missed, "{name} has gone for no reason");
        if queue.is_declared && !queue.is_doomed {
            let facts = facts.get(name).unwrap_or_else(|| panic!("{name} has gone for no reason"));
            let (ready, unacked) = (facts.ready.count, facts.unacked.count);
            assert_eq!(unacked, held.len() as u64, "unacked in {name}");
            assert!(ready >= owed.len() as u64, "{name} has {ready} ready, and owes {owed:?}");
            let reached = (0..self.now()).filter(|number| self.may_reach(*number, index)).count() as u64;
            assert!(ready + left <= reached, "{name} has {ready} ready, and {left} of {reached} are out");
            owed.iter().for_each(|_| self.seen.note(OwedMessage));
        }
    }
}
