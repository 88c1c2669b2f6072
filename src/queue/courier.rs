//! Hands messages over to other queues: dead letters, and delayed messages that are due.
//!
//! A message stays in this queue's log until every target has confirmed it, so no crash loses it on the way. If it is
//! forwarded under a promise, a copy is [`Held`] for each target that refuses it or does not answer.

use std::num::NonZeroU64;

use slab::Slab;
use smallvec::SmallVec;

use super::backlog::Backlog;
use super::death;
use super::entry::QueueEntry;
use super::held::{Held, LONGEST_WAIT_MILLIS, TargetKey};
use super::lane::{Purpose, QueueLane};
use super::run::{FetchedRecords, MessageCount};
use super::storage::Shelf;
use super::unroutable::UnroutableScan;
use crate::catalog::{RouteTargets, Topology};
use crate::command::{Outbox, PublishSource, Sender};
use crate::id::{Millis, NEVER, QueueHandle, QueueId};
use crate::store::LaneSummary;

/// The first offers that may be under way at once.
const WINDOW: MessageCount = MessageCount { count: 2048, body_bytes: 4 << 20 };
/// The same for what they cost their targets, because another shard may take all of them up in one turn.
const WINDOW_EFFORT: usize = 8192;
/// When a full window has had no answer for this long, its targets count as down, and the others go on without them.
const OVERDUE_MILLIS: u64 = 1000;
/// How long work rests while the log is behind.
const PAUSE_MILLIS: u64 = 2;
/// One run ends after this much effort. It is what the targets then have to do before anything else.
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

/// What a message waits for rather than be dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    Nothing,
    Room,
    TargetAndRoom,
}

/// Who sends, and how.
pub struct Mission<'a> {
    pub from: QueueHandle,
    /// `None` if it has been deleted.
    pub vhost: Option<&'a Topology>,
    pub catalog_version: u64,
    /// Where routing starts, if not at the message's own exchange.
    pub exchange: Option<&'a str>,
    pub promise: Promise,
}

impl Mission<'_> {
    /// Returns whether the message matches any queue. Those that it must not return to are left out of `targets`.
    fn route(&self, entry: &QueueEntry, targets: &mut RouteTargets, outbox: &mut Outbox) -> bool {
        targets.clear();
        outbox.charge(1);
        let (Some(vhost), Some(message)) = (self.vhost, &entry.message) else { return false };
        vhost.route_forwarded(self.exchange, message, targets);
        outbox.charge(targets.effort() + targets.queues().len() / 8);
        let is_routable = !targets.queues().is_empty();
        for queue in death::cycle(message).filter_map(|name| vhost.find_queue(name)) {
            targets.retain(|target| target != queue.handle);
        }
        is_routable
    }

    /// `None` if the queue has been deleted.
    fn key_of(&self, target: QueueId) -> Option<TargetKey> {
        Some(TargetKey::of(&self.vhost?.queue_by_id(target)?.name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Offer {
    /// To all targets at once. It has a place in the window, where it takes this much effort.
    First {
        effort: usize,
    },
    /// A first offer that has lost its place in the window.
    Overdue,
    Repeated(TargetKey),
}

#[derive(Debug)]
struct Flight {
    entry: QueueEntry,
    offer: Offer,
    open_answers: u32,
    /// Both are kept only under a promise. A refusal is listed until a copy is held for it.
    targets: SmallVec<[QueueId; 2]>,
    refused_by: Vec<QueueId>,
    /// A purge has met it on its way, so it is not held.
    is_purged: bool,
}

#[derive(Debug)]
pub struct Courier {
    /// The messages that have not been offered yet.
    waiting: Backlog,
    held: Held,
    scan: UnroutableScan,
    flights: Slab<Flight>,
    in_flight: MessageCount,
    in_window: MessageCount,
    effort_in_window: usize,
    /// The first offers with refusals for which no copy is held yet.
    refused: Vec<usize>,
    /// When the waiting messages go on, if no answer or fetch comes before.
    resume_at: Millis,
    /// Until this time, waiting messages do not pass first offers that may yet be refused. That keeps their order.
    keeps_order_until: Millis,
    overdue_at: Millis,
    /// Nothing is offered before this time.
    rests_until: Millis,
}

impl Courier {
    pub fn new() -> Self {
        Self {
            waiting: Backlog::new(QueueLane::OUTGOING),
            held: Held::default(),
            scan: UnroutableScan::new(),
            flights: Slab::new(),
            in_flight: MessageCount::default(),
            in_window: MessageCount::default(),
            effort_in_window: 0,
            refused: Vec::new(),
            resume_at: 0,
            keeps_order_until: 0,
            overdue_at: NEVER,
            rests_until: 0,
        }
    }

    pub fn keeps(lane: QueueLane) -> bool {
        [Purpose::Outgoing, Purpose::Held, Purpose::Offered].into_iter().any(|purpose| lane.is_for(purpose))
    }

    pub fn recover(&mut self, lane: QueueLane, summary: LaneSummary) {
        if lane == QueueLane::OUTGOING { self.waiting.recover(summary) } else { self.held.recover(lane, summary) }
    }

    /// A held message counts once for each target that it waits for.
    pub fn tally(&self) -> MessageCount {
        self.waiting.tally() + self.in_flight + self.held.tally()
    }

    pub fn flight_count(&self) -> usize {
        self.flights.len()
    }

    pub fn has_flights(&self) -> bool {
        !self.flights.is_empty()
    }

    /// Whether it has messages, and nothing but time keeps it from delivering them.
    pub fn is_at_work(&self) -> bool {
        self.waiting.tally().count > 0 || self.in_window.count > 0
    }

    pub fn alarm(&self) -> Millis {
        let first_offers = if self.waiting.tally().count > 0 { self.resume_at } else { NEVER };
        match self.refused.is_empty() {
            false => 0,
            true => first_offers.min(self.held.next_due()).max(self.rests_until),
        }
    }

    /// An entry with a place has it in [`QueueLane::OUTGOING`].
    pub fn push(&mut self, entry: QueueEntry, shelf: &mut Shelf<'_>) {
        self.waiting.push(entry, true, shelf);
        self.resume_at = 0;
    }

    /// Takes the place of a run while the broker stops or takes a snapshot. What is left goes out afterwards.
    pub fn rest(&mut self, until: Millis, mission: &Mission<'_>, shelf: &mut Shelf<'_>) {
        self.hold_refused(mission, shelf);
        self.rests_until = until;
    }

    pub fn run(&mut self, mission: &Mission<'_>, shelf: &mut Shelf<'_>, outbox: &mut Outbox) {
        self.rests_until = 0;
        self.hold_refused(mission, shelf);
        let (targets, until) = (&mut RouteTargets::default(), outbox.effort() + EFFORT_PER_RUN / 2);
        while outbox.effort() < until
            && let Some(key) = self.held.take_due(shelf.now())
        {
            outbox.charge(1);
            match key {
                TargetKey::NONE => self.offer_unroutable(until, mission, targets, shelf, outbox),
                key => self.offer_held(key, mission, targets, shelf, outbox),
            }
        }
        let until = outbox.effort().max(until) + EFFORT_PER_RUN / 2;
        self.resume_at = 0;
        while outbox.effort() < until {
            let next = self.next_first_offer(mission, shelf);
            let (Ok(()), Some(entry)) = (next, next.ok().and_then(|()| self.waiting.pop(shelf))) else {
                self.resume_at = next.err().unwrap_or(NEVER);
                break;
            };
            let is_routable = mission.route(&entry, targets, outbox);
            self.offer_first(entry, is_routable, mission, targets, shelf, outbox);
        }
    }

    /// Fails with the time to try again if no first offer may be made now.
    fn next_first_offer(&mut self, mission: &Mission<'_>, shelf: &Shelf<'_>) -> Result<(), Millis> {
        let now = shelf.now();
        if !self.held.is_unused() && shelf.log_is_behind() {
            return Err(now + PAUSE_MILLIS);
        }
        if now < self.keeps_order_until && self.in_window.count > 0 {
            return Err(self.keeps_order_until);
        }
        if self.in_window.is_below(WINDOW) && self.effort_in_window < WINDOW_EFFORT {
            return Ok(());
        }
        if mission.promise == Promise::Nothing {
            return Err(NEVER);
        }
        self.overdue_at = self.overdue_at.min(now + OVERDUE_MILLIS);
        if now < self.overdue_at {
            return Err(self.overdue_at);
        }
        for (_, flight) in self.flights.iter_mut().filter(|(_, it)| matches!(it.offer, Offer::First { .. })) {
            flight.offer = Offer::Overdue;
            flight.targets.iter().filter_map(|target| mission.key_of(*target)).for_each(|key| self.held.open(key));
        }
        (self.in_window, self.effort_in_window, self.overdue_at) = (MessageCount::default(), 0, NEVER);
        Ok(())
    }

    /// Offers a message that has been routed to `targets`. For those that have held messages, it lines up behind them.
    fn offer_first(
        &mut self,
        mut entry: QueueEntry,
        is_routable: bool,
        mission: &Mission<'_>,
        targets: &mut RouteTargets,
        shelf: &mut Shelf<'_>,
        outbox: &mut Outbox,
    ) {
        entry.has_other_targets = targets.queues().len() > 1;
        let mut lines_up_for = Vec::new();
        if !is_routable && mission.promise == Promise::TargetAndRoom {
            if !self.held.has(TargetKey::NONE) {
                self.scan = UnroutableScan::beginning_at(mission.catalog_version);
            }
            lines_up_for.push(TargetKey::NONE);
        } else if !self.held.is_unused() {
            let held_key = |target: QueueHandle| mission.key_of(target.id).filter(|key| self.held.has(*key));
            lines_up_for.extend(targets.queues().iter().copied().filter_map(held_key));
            targets.retain(|target| held_key(target).is_none());
        }
        self.held.add(&entry, &lines_up_for, shelf);
        outbox.charge(lines_up_for.len() * (1 + entry.weight() / 4096));
        if targets.queues().is_empty() {
            return shelf.release(entry);
        }
        let effort = targets.queues().len() * effort_per_target(&entry);
        self.in_window.add(&entry);
        self.effort_in_window += effort;
        self.send(entry, Offer::First { effort }, targets.queues(), mission, shelf, outbox);
    }

    /// Offers one target a batch of what is held for it. Each message is routed anew, as the bindings may have changed.
    fn offer_held(
        &mut self,
        key: TargetKey,
        mission: &Mission<'_>,
        targets: &mut RouteTargets,
        shelf: &mut Shelf<'_>,
        outbox: &mut Outbox,
    ) {
        for entry in self.held.begin_batch(key, self.in_flight.is_below(WINDOW + WINDOW), shelf) {
            let is_routable = mission.route(&entry, targets, outbox);
            match targets.queues().iter().copied().find(|target| mission.key_of(target.id) == Some(key)) {
                Some(target) => self.send(entry, Offer::Repeated(key), &[target], mission, shelf, outbox),
                None if !is_routable && mission.promise == Promise::TargetAndRoom => {
                    self.held.end_offer(key, Some(entry), shelf);
                }
                None => {
                    if entry.has_other_targets {
                        shelf.release(entry);
                    } else {
                        self.offer_first(entry, is_routable, mission, targets, shelf, outbox);
                    }
                    self.held.end_offer(key, None, shelf);
                }
            }
        }
    }

    fn offer_unroutable(
        &mut self,
        until: usize,
        mission: &Mission<'_>,
        targets: &mut RouteTargets,
        shelf: &mut Shelf<'_>,
        outbox: &mut Outbox,
    ) {
        let (key, now) = (TargetKey::NONE, shelf.now());
        while outbox.effort() < until {
            if self.next_first_offer(mission, shelf).is_err() {
                return self.held.set_due(key, now + PAUSE_MILLIS);
            }
            let Some(entry) = self.held.pop(key, shelf) else { return self.held.close_if_empty(key) };
            let is_routable = mission.route(&entry, targets, outbox);
            if is_routable || mission.promise != Promise::TargetAndRoom {
                self.scan.passed();
            } else if !self.scan.moves_first_to_back(self.held.count_for(key), mission.catalog_version, now) {
                self.held.put_back(key, entry, shelf);
                return self.held.set_due(key, now + LONGEST_WAIT_MILLIS);
            }
            self.offer_first(entry, is_routable, mission, targets, shelf, outbox);
        }
        self.held.set_due(key, now);
    }

    /// `targets` is not empty.
    fn send(
        &mut self,
        entry: QueueEntry,
        offer: Offer,
        targets: &[QueueHandle],
        mission: &Mission<'_>,
        shelf: &mut Shelf<'_>,
        outbox: &mut Outbox,
    ) {
        let message = entry.message.clone().expect("what is popped is in memory");
        let insists = mission.promise != Promise::Nothing;
        outbox.charge(targets.len() * (effort_per_target(&entry) - 1));
        let number = NonZeroU64::new(reign(shelf) << 32 | (self.flights.vacant_key() as u64 + 1));
        let source = PublishSource { sender: Sender::Queue { handle: mission.from, insists }, number };
        let mut open_answers = 0;
        outbox.publish(message, targets, source, |_, _| open_answers += 1);
        self.in_flight.add(&entry);
        let targets = targets.iter().filter(|_| insists).map(|target| target.id).collect();
        self.flights.insert(Flight { entry, offer, open_answers, targets, refused_by: Vec::new(), is_purged: false });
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
        if flight.refused_by.is_empty() && !matches!(flight.offer, Offer::Repeated(_)) {
            self.refused.push(key_of(number));
        }
        flight.refused_by.push(by);
    }

    pub fn answered(&mut self, number: NonZeroU64, shelf: &mut Shelf<'_>) {
        self.flights[key_of(number)].open_answers -= 1;
        self.finish_if_answered(key_of(number), shelf);
    }

    /// Holds a copy for each refusal of a first offer. A target that has been deleted has no use for one, but a message
    /// that had no other target is routed anew.
    fn hold_refused(&mut self, mission: &Mission<'_>, shelf: &mut Shelf<'_>) {
        for key in std::mem::take(&mut self.refused) {
            let flight = &mut self.flights[key];
            let instead = (!flight.entry.has_other_targets).then_some(TargetKey::NONE);
            let refusals = std::mem::take(&mut flight.refused_by).into_iter().filter(|_| !flight.is_purged);
            let targets = Vec::from_iter(refusals.filter_map(|target| mission.key_of(target).or(instead)));
            if !targets.iter().all(|target| self.held.has(*target)) {
                self.keeps_order_until = shelf.now() + LONGEST_WAIT_MILLIS;
            }
            self.held.add(&flight.entry, &targets, shelf);
            self.finish_if_answered(key, shelf);
        }
    }

    fn finish_if_answered(&mut self, key: usize, shelf: &mut Shelf<'_>) {
        let flight = &self.flights[key];
        let is_refused = !flight.refused_by.is_empty();
        if flight.open_answers > 0 || is_refused && !matches!(flight.offer, Offer::Repeated(_)) {
            return;
        }
        let Flight { entry, offer, is_purged, .. } = self.flights.remove(key);
        self.in_flight.remove(&entry);
        match offer {
            Offer::First { effort } => {
                self.in_window.remove(&entry);
                self.effort_in_window -= effort;
                (self.resume_at, self.overdue_at) = (0, NEVER);
                shelf.release(entry);
            }
            Offer::Overdue => shelf.release(entry),
            Offer::Repeated(target) if is_refused && !is_purged => self.held.end_offer(target, Some(entry), shelf),
            Offer::Repeated(target) => {
                shelf.release(entry);
                self.held.end_offer(target, None, shelf);
            }
        }
        if self.tally().count == 0 {
            *self = Self::new();
        }
    }

    pub fn load(&mut self, fetched: &FetchedRecords, shelf: &mut Shelf<'_>) {
        if fetched.lane.lasting() == QueueLane::OUTGOING {
            self.waiting.load(fetched, |_| (), shelf);
            self.resume_at = 0;
        } else {
            self.held.load(fetched, shelf);
        }
    }

    pub fn page_out(&mut self, wanted_bytes: usize, shelf: &mut Shelf<'_>) -> usize {
        let mut freed = self.held.page_out(wanted_bytes, shelf);
        freed += self.waiting.page_out(wanted_bytes.saturating_sub(freed), shelf);
        if freed < wanted_bytes {
            self.write_flights(shelf);
        }
        freed
    }

    /// They stay in memory. A backup must find them in the log, since a target that is down never answers.
    fn write_flights(&mut self, shelf: &mut Shelf<'_>) {
        for (_, flight) in self.flights.iter_mut().filter(|(_, it)| it.entry.place.is_none()) {
            let key = if let Offer::Repeated(key) = flight.offer { key } else { TargetKey::NONE };
            shelf.write(&mut flight.entry, key.offered_lane());
        }
    }

    /// Drops the held messages, and returns how many they were. One that is being offered again may still arrive.
    pub fn purge_held(&mut self, shelf: &mut Shelf<'_>) -> u64 {
        let mut count = self.held.tally().count;
        for (_, flight) in self.flights.iter_mut().filter(|(_, it)| matches!(it.offer, Offer::Repeated(_))) {
            count += u64::from(!std::mem::replace(&mut flight.is_purged, true));
        }
        self.held.purge(shelf);
        count
    }

    /// For a queue that is dropped.
    pub fn discard(&mut self, shelf: &mut Shelf<'_>) {
        self.held.purge(shelf);
        self.waiting.purge(shelf);
        shelf.discard(std::mem::replace(self, Self::new()).flights.into_iter().map(|(_, flight)| flight.entry));
    }
}

fn effort_per_target(entry: &QueueEntry) -> usize {
    1 + entry.message.as_ref().map_or(0, |message| message.headers().as_bytes().len() / HEADER_BYTES_PER_EFFORT)
}
