//! Hands messages over to other queues: dead letters, and delayed messages that are due.
//!
//! A message stays in this queue's log until every target has confirmed it, so no crash loses it on the way. A courier
//! that insists also keeps it while it has no target or one refuses it, and tries again.

use std::num::NonZeroU64;

use slab::Slab;

use super::backlog::Backlog;
use super::death;
use super::entry::Entry;
use super::lane::Lane;
use super::run::{Fetched, Tally};
use super::storage::Shelf;
use crate::catalog::{Targets, Topology};
use crate::command::{Outbox, Sender, Ticket};
use crate::id::{Millis, NEVER, QueueHandle, QueueId};
use crate::store::Summary;

/// What may be under way or held at once.
const WINDOW: Tally = Tally { count: 2048, body_bytes: 4 << 20 };
/// The same for what they cost their targets, because another shard may take all of them up in one turn.
const WINDOW_EFFORT: usize = 8192;
const RETRY_MILLIS: u64 = 100;
/// One outing ends after this much effort. It is what the targets then have to do before anything else.
const EFFORT_PER_RUN: usize = 1024;
/// A target may have to rewrite the headers, so this many bytes of them count as one more command.
const HEADER_BYTES_PER_EFFORT: usize = 128;

fn key_of(number: NonZeroU64) -> usize {
    number.get() as u32 as usize - 1
}

/// Each reign of a replicated queue has its streams under another owner.
fn reign(shelf: &Shelf<'_>) -> u64 {
    u64::from(shelf.queue.0 as u32)
}

/// Who sends, and how.
pub struct Mission<'a> {
    pub from: QueueHandle,
    /// `None` if it has been deleted.
    pub vhost: Option<&'a Topology>,
    /// Where routing starts, if not at the message's own exchange.
    pub exchange: Option<&'a str>,
    pub insists: bool,
}

#[derive(Debug)]
struct Flight {
    entry: Entry,
    open_answers: u32,
    /// The queues that have it or are being sent it, if the courier insists. Sorted.
    served: Vec<QueueId>,
    /// What the targets that have yet to answer were given to do.
    effort: usize,
    was_refused: bool,
    has_been_held: bool,
    /// A purge has met it on its way, so it is not held again.
    is_purged: bool,
}

#[derive(Debug)]
pub struct Courier {
    waiting: Backlog,
    flights: Slab<Flight>,
    in_flight: Tally,
    effort_in_flight: usize,
    /// The flights that are to be tried again.
    held: Vec<usize>,
    retry_at: Millis,
    /// It can send nothing before it has heard from the log or a target.
    is_stalled: bool,
}

impl Courier {
    pub fn new() -> Self {
        let (flights, in_flight, effort_in_flight, held) = Default::default();
        Self {
            waiting: Backlog::new(Lane::OUTGOING),
            flights,
            in_flight,
            effort_in_flight,
            held,
            retry_at: NEVER,
            is_stalled: false,
        }
    }

    pub fn recover(&mut self, summary: Summary) {
        self.waiting.recover(summary);
    }

    pub fn tally(&self) -> Tally {
        self.waiting.tally() + self.in_flight
    }

    pub fn awaits_answers(&self) -> bool {
        self.flights.len() > self.held.len()
    }

    /// Whether it has messages, and nothing but time keeps it from delivering them.
    pub fn is_at_work(&self) -> bool {
        self.tally().count > 0 && self.held.is_empty()
    }

    /// Whether it holds messages for want of a target, though it may be offering them again just now.
    pub fn is_holding(&self) -> bool {
        self.flights.iter().any(|(_, flight)| flight.has_been_held)
    }

    pub fn alarm(&self) -> Millis {
        if self.waiting.tally().count > 0 && !self.is_stalled { 0 } else { self.retry_at }
    }

    /// An entry with a place has it in [`Lane::OUTGOING`].
    pub fn push(&mut self, entry: Entry, shelf: &mut Shelf<'_>) {
        self.waiting.push(entry, true, shelf);
        self.is_stalled = false;
    }

    /// For a broker that stops. What is left goes out after the next start.
    pub fn rest(&mut self) {
        (self.is_stalled, self.retry_at) = (true, NEVER);
    }

    pub fn run(&mut self, mission: &Mission<'_>, shelf: &mut Shelf<'_>, outbox: &mut Outbox) {
        let mut targets = Targets::default();
        if self.retry_at <= shelf.now() || !mission.insists {
            self.retry_at = NEVER;
            let mut held = std::mem::take(&mut self.held);
            held.sort_by_key(|key| self.flights[*key].entry.position);
            held.into_iter().for_each(|key| self.send(key, mission, &mut targets, shelf, outbox));
        }
        self.is_stalled = false;
        let until = outbox.effort() + EFFORT_PER_RUN;
        while outbox.effort() < until {
            let has_room = self.in_flight.count < WINDOW.count
                && self.in_flight.body_bytes < WINDOW.body_bytes
                && self.effort_in_flight < WINDOW_EFFORT;
            let Some(entry) = has_room.then(|| self.waiting.pop(shelf)).flatten() else {
                self.is_stalled = true;
                break;
            };
            self.in_flight.add(&entry);
            let (open_answers, served, effort, was_refused, has_been_held, is_purged) = Default::default();
            let key = self.flights.insert(Flight {
                entry,
                open_answers,
                served,
                effort,
                was_refused,
                has_been_held,
                is_purged,
            });
            self.send(key, mission, &mut targets, shelf, outbox);
        }
    }

    fn send(
        &mut self,
        key: usize,
        mission: &Mission<'_>,
        targets: &mut Targets,
        shelf: &mut Shelf<'_>,
        outbox: &mut Outbox,
    ) {
        let flight = &mut self.flights[key];
        let message = flight.entry.message.clone().expect("what is popped is in memory");
        targets.clear();
        if let Some(vhost) = mission.vhost {
            vhost.route_forwarded(mission.exchange, &message, targets);
        }
        outbox.charge(targets.effort().max(1));
        flight.was_refused = targets.queues().is_empty() && flight.served.is_empty();
        for queue in death::cycle(&message).filter_map(|name| mission.vhost?.find_queue(name)) {
            targets.retain(|target| target != queue.handle);
        }
        targets.retain(|target| flight.served.binary_search(&target.id).is_err());
        if mission.insists {
            flight.served.extend(targets.queues().iter().map(|target| target.id));
            flight.served.sort_unstable();
        }
        let header_effort = message.headers().as_bytes().len() / HEADER_BYTES_PER_EFFORT;
        outbox.charge(targets.queues().len() * header_effort);
        flight.effort = targets.queues().len() * (1 + header_effort);
        self.effort_in_flight += flight.effort;
        let sender = Sender::Queue { handle: mission.from, insists: mission.insists };
        let ticket = Ticket { sender, number: NonZeroU64::new(reign(shelf) << 32 | (key as u64 + 1)) };
        outbox.publish(message, targets.queues(), ticket, |_, _| flight.open_answers += 1);
        self.finish_if_answered(key, mission.insists, shelf);
    }

    /// An answer may be for the courier of an earlier reign of the queue on this node.
    pub fn has_sent(number: NonZeroU64, shelf: &Shelf<'_>) -> bool {
        number.get() >> 32 == reign(shelf)
    }

    pub fn expect(&mut self, number: NonZeroU64, more_answers: u32) {
        self.flights[key_of(number)].open_answers += more_answers;
    }

    pub fn refused(&mut self, number: NonZeroU64, by: QueueId) {
        let flight = &mut self.flights[key_of(number)];
        flight.served.retain(|queue| *queue != by);
        flight.was_refused = true;
    }

    pub fn answered(&mut self, number: NonZeroU64, insists: bool, shelf: &mut Shelf<'_>) {
        let key = key_of(number);
        self.flights[key].open_answers -= 1;
        self.finish_if_answered(key, insists, shelf);
    }

    fn finish_if_answered(&mut self, key: usize, insists: bool, shelf: &mut Shelf<'_>) {
        let flight = &mut self.flights[key];
        if flight.open_answers > 0 {
            return;
        }
        self.is_stalled &= self.effort_in_flight < WINDOW_EFFORT;
        self.effort_in_flight -= std::mem::take(&mut flight.effort);
        if flight.was_refused && insists && !flight.is_purged {
            flight.has_been_held = true;
            self.held.push(key);
            self.retry_at = self.retry_at.min(shelf.now() + RETRY_MILLIS);
            return;
        }
        let entry = self.flights.remove(key).entry;
        self.in_flight.remove(&entry);
        shelf.release(entry);
        self.is_stalled = false;
        if self.tally().count == 0 {
            *self = Self::new();
        }
    }

    pub fn load(&mut self, fetched: &Fetched, shelf: &mut Shelf<'_>) {
        if fetched.lane.lasting() == Lane::OUTGOING {
            self.waiting.load(fetched, |_| (), shelf);
            self.is_stalled = false;
        }
    }

    pub fn page_out(&mut self, wanted_bytes: usize, shelf: &mut Shelf<'_>) -> usize {
        self.waiting.page_out(wanted_bytes, shelf)
    }

    /// Gives up everything. What is under way may still arrive.
    pub fn purge(&mut self, shelf: &mut Shelf<'_>) {
        self.flights.iter_mut().for_each(|(_, flight)| flight.is_purged = true);
        self.waiting.purge(shelf);
        std::mem::take(&mut self.held).into_iter().for_each(|key| self.finish_if_answered(key, false, shelf));
    }

    /// For a queue that is dropped.
    pub fn discard(&mut self, shelf: &mut Shelf<'_>) {
        self.purge(shelf);
        shelf.discard(std::mem::replace(self, Self::new()).flights.into_iter().map(|(_, flight)| flight.entry));
    }
}
