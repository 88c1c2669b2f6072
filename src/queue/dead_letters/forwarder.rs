//! Forwards messages to other queues: dead letters, and delayed messages that are due.
//!
//! A message stays in this queue's log until every target has confirmed it, so a crash cannot lose it on the way. To
//! publish it to its targets is to offer it. Under a [`ForwardGuarantee`], a copy goes into [`HeldMessages`] for each
//! target that refuses the offer or does not answer.

use std::num::NonZeroU64;

use slab::Slab;
use smallvec::SmallVec;

use super::death_history::cycle_queues;
use super::held_messages::{HeldMessages, LONGEST_WAIT_MILLIS, TargetKey};
use super::unroutable_scan::UnroutableScan;
use crate::catalog::{RouteTargets, Topology};
use crate::command::{Outbox, PublishSource, Sender};
use crate::id::{Millis, NEVER, QueueHandle, QueueId};
use crate::queue::message_count::MessageCount;
use crate::queue::paging::{Backlog, FetchedRecords, QueueStore, ReadDemand};
use crate::queue::queue_entry::QueueEntry;
use crate::queue::queue_lane::{LanePurpose, QueueLane};
use crate::store::LaneSummary;

/// The limit on unanswered first offers.
const WINDOW: MessageCount = MessageCount { count: 2048, body_bytes: 4 << 20 };
/// The limit on the work that those offers cause their targets, because another shard may do all of it in one turn.
const WINDOW_EFFORT: usize = 8192;
/// When a full window has had no answer for this long, its targets count as down, and the others go on without them.
const OVERDUE_MILLIS: u64 = 1000;
/// How long forwarding pauses while the log is behind.
const PAUSE_MILLIS: u64 = 2;
/// One run ends after this much effort, which bounds the work that the targets must then do before anything else.
const EFFORT_PER_RUN: usize = 1024;
/// A target may have to rewrite the headers, so this many bytes of them count as one more command.
const HEADER_BYTES_PER_EFFORT: usize = 128;

/// The key of an offer in the slab. A publish number has that key plus one in its low half.
fn key_of(number: NonZeroU64) -> usize {
    number.get() as u32 as usize - 1
}

/// Tells one leader of a replicated queue from the next, since each has its lanes under a different owner.
fn leader_epoch(store: &QueueStore<'_>) -> u64 {
    u64::from(store.owner.0 as u32)
}

/// What a forwarded message waits for, rather than being dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForwardGuarantee {
    Nothing,
    /// The message waits while a target is full.
    Room,
    /// The message also waits while it has no target at all.
    TargetAndRoom,
}

/// The sending queue, the topology to route in, and the guarantee that applies.
pub struct ForwardContext<'a> {
    pub from: QueueHandle,
    /// `None` if the vhost has been deleted.
    pub vhost: Option<&'a Topology>,
    pub catalog_version: u64,
    /// Where routing starts, if not at the message's own exchange.
    pub exchange: Option<&'a str>,
    pub guarantee: ForwardGuarantee,
}

impl ForwardContext<'_> {
    /// Returns whether the message matches any queue. Queues that would make a dead-letter cycle are left out of
    /// `targets`.
    fn route(&self, entry: &QueueEntry, targets: &mut RouteTargets, outbox: &mut Outbox) -> bool {
        targets.clear();
        outbox.charge(1);
        let (Some(vhost), Some(message)) = (self.vhost, &entry.message) else { return false };
        vhost.route_forwarded(self.exchange, message, targets);
        outbox.charge(targets.effort() + targets.queues().len() / 8);
        let is_routable = !targets.queues().is_empty();
        for queue in cycle_queues(message).filter_map(|name| vhost.find_queue(name)) {
            targets.retain(|target| target != queue.handle);
        }
        is_routable
    }

    /// `None` if the queue has been deleted.
    fn key_of(&self, target: QueueId) -> Option<TargetKey> {
        Some(TargetKey::of(&self.vhost?.queue_by_id(target)?.name))
    }
}

/// Why a message is being offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OfferKind {
    /// The first offer, made to all targets at once. It counts against the window with this much effort.
    First { effort: usize },
    /// A first offer that went unanswered for too long, and no longer counts against the window.
    Overdue,
    /// The offer of a held message to the one target that it waits for.
    Repeated(TargetKey),
}

/// A message that has been offered, until all its targets have answered.
#[derive(Debug)]
struct InFlightOffer {
    entry: QueueEntry,
    offer: OfferKind,
    open_answers: u32,
    /// These two lists are kept only under a guarantee. A refusal is listed until a copy is held for it.
    targets: SmallVec<[QueueId; 2]>,
    refused_by: Vec<QueueId>,
    /// The queue was purged during the offer, so the message is not held if it is refused.
    is_purged: bool,
}

/// The messages that one queue has yet to get into other queues.
#[derive(Debug)]
pub struct Forwarder {
    /// The messages that have not been offered yet.
    waiting: Backlog,
    held: HeldMessages,
    scan: UnroutableScan,
    offers: Slab<InFlightOffer>,
    in_flight: MessageCount,
    in_window: MessageCount,
    effort_in_window: usize,
    /// The first offers with refusals for which no copy is held yet.
    refused: Vec<usize>,
    /// When to offer more of the waiting messages, unless an answer or a fetch comes first.
    resume_at: Millis,
    /// Until this time, waiting messages do not pass first offers that may yet be refused. That keeps their order.
    keeps_order_until: Millis,
    /// When the offers in a full window become overdue.
    overdue_at: Millis,
    /// Nothing is offered before this time.
    paused_until: Millis,
}

impl Forwarder {
    pub fn new() -> Self {
        Self {
            waiting: Backlog::new(QueueLane::OUTGOING),
            held: HeldMessages::default(),
            scan: UnroutableScan::new(),
            offers: Slab::new(),
            in_flight: MessageCount::default(),
            in_window: MessageCount::default(),
            effort_in_window: 0,
            refused: Vec::new(),
            resume_at: 0,
            keeps_order_until: 0,
            overdue_at: NEVER,
            paused_until: 0,
        }
    }

    /// Whether `lane` is one of the forwarder's.
    pub fn keeps(lane: QueueLane) -> bool {
        [LanePurpose::Outgoing, LanePurpose::Held, LanePurpose::Offered].into_iter().any(|purpose| lane.is_for(purpose))
    }

    pub fn recover(&mut self, lane: QueueLane, summary: LaneSummary) {
        if lane == QueueLane::OUTGOING { self.waiting.recover(summary) } else { self.held.recover(lane, summary) }
    }

    /// A held message counts once for each target that it waits for.
    pub fn totals(&self) -> MessageCount {
        self.waiting.totals() + self.in_flight + self.held.totals()
    }

    pub fn unanswered_count(&self) -> usize {
        self.offers.len()
    }

    pub fn has_unanswered(&self) -> bool {
        !self.offers.is_empty()
    }

    /// Whether the forwarder has messages that are not held up by a full or silent target.
    pub fn is_active(&self) -> bool {
        self.waiting.totals().count > 0 || self.in_window.count > 0
    }

    pub fn next_deadline(&self) -> Millis {
        let first_offers = if self.waiting.totals().count > 0 { self.resume_at } else { NEVER };
        if self.refused.is_empty() { first_offers.min(self.held.next_due()).max(self.paused_until) } else { 0 }
    }

    /// Adds a message to forward. If the entry has a record, that must be in [`QueueLane::OUTGOING`].
    pub fn push(&mut self, entry: QueueEntry, store: &mut QueueStore<'_>) {
        self.waiting.push(entry, ReadDemand::Soon, store);
        self.resume_at = 0;
    }

    /// Called instead of [`Forwarder::run`] while the broker stops or takes a snapshot. Nothing is offered before
    /// `until`.
    pub fn pause(&mut self, until: Millis, context: &ForwardContext<'_>, store: &mut QueueStore<'_>) {
        self.hold_refused(context, store);
        self.paused_until = until;
    }

    /// Offers held messages that are due, and then new ones. Each kind gets half of the effort.
    pub fn run(&mut self, context: &ForwardContext<'_>, store: &mut QueueStore<'_>, outbox: &mut Outbox) {
        self.paused_until = 0;
        self.hold_refused(context, store);
        let targets = &mut RouteTargets::default();
        let until = outbox.effort() + EFFORT_PER_RUN / 2;
        while outbox.effort() < until
            && let Some(key) = self.held.take_due(store.now())
        {
            outbox.charge(1);
            match key {
                TargetKey::NONE => self.offer_unroutable(until, context, targets, store, outbox),
                key => self.offer_held(key, context, targets, store, outbox),
            }
        }
        let until = outbox.effort().max(until) + EFFORT_PER_RUN / 2;
        self.resume_at = 0;
        while outbox.effort() < until {
            if let Err(retry_at) = self.next_first_offer(context, store) {
                self.resume_at = retry_at;
                break;
            }
            let Some(entry) = self.waiting.pop(store) else {
                self.resume_at = NEVER;
                break;
            };
            let is_routable = context.route(&entry, targets, outbox);
            self.offer_first(entry, is_routable, context, targets, store, outbox);
        }
    }

    /// Fails with the time to try again if no first offer may be made now.
    fn next_first_offer(&mut self, context: &ForwardContext<'_>, store: &QueueStore<'_>) -> Result<(), Millis> {
        let now = store.now();
        if !self.held.is_unused() && store.log_is_behind() {
            return Err(now + PAUSE_MILLIS);
        }
        if now < self.keeps_order_until && self.in_window.count > 0 {
            return Err(self.keeps_order_until);
        }
        if self.in_window.is_below(WINDOW) && self.effort_in_window < WINDOW_EFFORT {
            return Ok(());
        }
        if context.guarantee == ForwardGuarantee::Nothing {
            return Err(NEVER);
        }
        self.overdue_at = self.overdue_at.min(now + OVERDUE_MILLIS);
        if now < self.overdue_at {
            return Err(self.overdue_at);
        }
        for (_, in_flight_offer) in self
            .offers
            .iter_mut()
            .filter(|(_, in_flight_offer)| matches!(in_flight_offer.offer, OfferKind::First { .. }))
        {
            in_flight_offer.offer = OfferKind::Overdue;
            for key in in_flight_offer.targets.iter().filter_map(|target| context.key_of(*target)) {
                self.held.open(key);
            }
        }
        self.in_window = MessageCount::default();
        self.effort_in_window = 0;
        self.overdue_at = NEVER;
        Ok(())
    }

    /// Offers a message that has been routed to `targets`. For a target that has held messages, a copy is held behind
    /// those instead, which preserves their order.
    fn offer_first(
        &mut self,
        mut entry: QueueEntry,
        is_routable: bool,
        context: &ForwardContext<'_>,
        targets: &mut RouteTargets,
        store: &mut QueueStore<'_>,
        outbox: &mut Outbox,
    ) {
        entry.has_other_targets = targets.queues().len() > 1;
        let mut held_for = Vec::new();
        if !is_routable && context.guarantee == ForwardGuarantee::TargetAndRoom {
            if !self.held.has(TargetKey::NONE) {
                self.scan = UnroutableScan::beginning_at(context.catalog_version);
            }
            held_for.push(TargetKey::NONE);
        } else if !self.held.is_unused() {
            let held_key = |target: QueueHandle| context.key_of(target.id).filter(|key| self.held.has(*key));
            held_for.extend(targets.queues().iter().copied().filter_map(held_key));
            targets.retain(|target| held_key(target).is_none());
        }
        self.held.add(&entry, &held_for, store);
        outbox.charge(held_for.len() * (1 + entry.weight() / 4096));
        if targets.queues().is_empty() {
            return store.release(entry);
        }
        let effort = targets.queues().len() * effort_per_target(&entry);
        self.in_window.add(&entry);
        self.effort_in_window += effort;
        self.send(entry, OfferKind::First { effort }, targets.queues(), context, store, outbox);
    }

    /// Offers one target a batch of what is held for it. Each message is routed anew, as the bindings may have changed.
    fn offer_held(
        &mut self,
        key: TargetKey,
        context: &ForwardContext<'_>,
        targets: &mut RouteTargets,
        store: &mut QueueStore<'_>,
        outbox: &mut Outbox,
    ) {
        for entry in self.held.begin_batch(key, self.in_flight.is_below(WINDOW + WINDOW), store) {
            let is_routable = context.route(&entry, targets, outbox);
            match targets.queues().iter().copied().find(|target| context.key_of(target.id) == Some(key)) {
                Some(target) => self.send(entry, OfferKind::Repeated(key), &[target], context, store, outbox),
                None if !is_routable && context.guarantee == ForwardGuarantee::TargetAndRoom => {
                    self.held.end_offer(key, Some(entry), store);
                }
                None => {
                    if entry.has_other_targets {
                        store.release(entry);
                    } else {
                        self.offer_first(entry, is_routable, context, targets, store, outbox);
                    }
                    self.held.end_offer(key, None, store);
                }
            }
        }
    }

    /// Routes the messages that had no target again, until the effort reaches `until`.
    fn offer_unroutable(
        &mut self,
        until: usize,
        context: &ForwardContext<'_>,
        targets: &mut RouteTargets,
        store: &mut QueueStore<'_>,
        outbox: &mut Outbox,
    ) {
        let key = TargetKey::NONE;
        let now = store.now();
        while outbox.effort() < until {
            if self.next_first_offer(context, store).is_err() {
                return self.held.set_due(key, now + PAUSE_MILLIS);
            }
            let Some(entry) = self.held.pop(key, store) else { return self.held.close_if_empty(key) };
            let is_routable = context.route(&entry, targets, outbox);
            if is_routable || context.guarantee != ForwardGuarantee::TargetAndRoom {
                self.scan.passed();
            } else if !self.scan.moves_first_to_back(self.held.count_for(key), context.catalog_version, now) {
                self.held.put_back(key, entry, store);
                return self.held.set_due(key, now + LONGEST_WAIT_MILLIS);
            }
            self.offer_first(entry, is_routable, context, targets, store, outbox);
        }
        self.held.set_due(key, now);
    }

    /// Publishes the entry's message to `targets`, which must not be empty.
    fn send(
        &mut self,
        entry: QueueEntry,
        offer: OfferKind,
        targets: &[QueueHandle],
        context: &ForwardContext<'_>,
        store: &mut QueueStore<'_>,
        outbox: &mut Outbox,
    ) {
        let message = entry.message.clone().expect("what is popped is in memory");
        let retries = context.guarantee != ForwardGuarantee::Nothing;
        outbox.charge(targets.len() * (effort_per_target(&entry) - 1));
        let number = NonZeroU64::new(leader_epoch(store) << 32 | (self.offers.vacant_key() as u64 + 1));
        let source = PublishSource { sender: Sender::Queue { handle: context.from, retries }, number };
        let mut open_answers = 0;
        outbox.publish(&message, targets, source, |_, _| open_answers += 1);
        self.in_flight.add(&entry);
        let targets = targets.iter().filter(|_| retries).map(|target| target.id).collect();
        self.offers.insert(InFlightOffer {
            entry,
            offer,
            open_answers,
            targets,
            refused_by: Vec::new(),
            is_purged: false,
        });
        debug_assert_eq!(self.in_flight.count, self.offers.len() as u64, "every offer is counted once");
    }

    /// Whether this forwarder made the offer. An answer may be meant for an earlier leader of the queue on this node.
    pub fn has_sent(number: NonZeroU64, store: &QueueStore<'_>) -> bool {
        number.get() >> 32 == leader_epoch(store)
    }

    /// Raises the number of answers that an offer waits for.
    pub fn expect(&mut self, number: NonZeroU64, more_answers: u32) {
        self.offers[key_of(number)].open_answers += more_answers;
    }

    pub fn refused(&mut self, number: NonZeroU64, by: QueueId) {
        let in_flight_offer = &mut self.offers[key_of(number)];
        if in_flight_offer.refused_by.is_empty() && !matches!(in_flight_offer.offer, OfferKind::Repeated(_)) {
            self.refused.push(key_of(number));
        }
        in_flight_offer.refused_by.push(by);
    }

    pub fn answered(&mut self, number: NonZeroU64, store: &mut QueueStore<'_>) {
        debug_assert!(self.offers[key_of(number)].open_answers > 0, "a target answers an offer once");
        self.offers[key_of(number)].open_answers -= 1;
        self.finish_if_answered(key_of(number), store);
    }

    /// Holds a copy for each refusal of a first offer. A target that has been deleted has no use for one, but a message
    /// that had no other target is routed anew.
    fn hold_refused(&mut self, context: &ForwardContext<'_>, store: &mut QueueStore<'_>) {
        for key in std::mem::take(&mut self.refused) {
            let in_flight_offer = &mut self.offers[key];
            let instead = (!in_flight_offer.entry.has_other_targets).then_some(TargetKey::NONE);
            let refusals =
                std::mem::take(&mut in_flight_offer.refused_by).into_iter().filter(|_| !in_flight_offer.is_purged);
            let targets = Vec::from_iter(refusals.filter_map(|target| context.key_of(target).or(instead)));
            if !targets.iter().all(|target| self.held.has(*target)) {
                self.keeps_order_until = store.now() + LONGEST_WAIT_MILLIS;
            }
            self.held.add(&in_flight_offer.entry, &targets, store);
            self.finish_if_answered(key, store);
        }
    }

    fn finish_if_answered(&mut self, key: usize, store: &mut QueueStore<'_>) {
        let in_flight_offer = &self.offers[key];
        let is_refused = !in_flight_offer.refused_by.is_empty();
        if in_flight_offer.open_answers > 0 || is_refused && !matches!(in_flight_offer.offer, OfferKind::Repeated(_)) {
            return;
        }
        let InFlightOffer { entry, offer, is_purged, .. } = self.offers.remove(key);
        self.in_flight.remove(&entry);
        debug_assert_eq!(self.in_flight.count, self.offers.len() as u64, "every offer is counted once");
        match offer {
            OfferKind::First { effort } => {
                self.in_window.remove(&entry);
                self.effort_in_window -= effort;
                self.resume_at = 0;
                self.overdue_at = NEVER;
                store.release(entry);
            }
            OfferKind::Overdue => store.release(entry),
            OfferKind::Repeated(target) if is_refused && !is_purged => self.held.end_offer(target, Some(entry), store),
            OfferKind::Repeated(target) => {
                store.release(entry);
                self.held.end_offer(target, None, store);
            }
        }
        if self.totals().count == 0 {
            debug_assert_eq!(self.effort_in_window, 0, "answered offers give their effort back");
            *self = Self::new();
        }
    }

    pub fn load(&mut self, fetched: &FetchedRecords, store: &mut QueueStore<'_>) {
        if fetched.lane.persistent() == QueueLane::OUTGOING {
            self.waiting.load(fetched, |_| (), store);
            self.resume_at = 0;
        } else {
            self.held.load(fetched, store);
        }
    }

    pub fn page_out(&mut self, wanted_bytes: usize, store: &mut QueueStore<'_>) -> usize {
        let mut freed = self.held.page_out(wanted_bytes, store);
        freed += self.waiting.page_out(wanted_bytes.saturating_sub(freed), store);
        if freed < wanted_bytes {
            self.write_offers(store);
        }
        freed
    }

    /// Writes the transient messages that are being offered, and keeps them in memory. A backup must find them in the
    /// log, since a target that is down never answers.
    fn write_offers(&mut self, store: &mut QueueStore<'_>) {
        for (_, in_flight_offer) in
            self.offers.iter_mut().filter(|(_, in_flight_offer)| in_flight_offer.entry.location.is_none())
        {
            let key = if let OfferKind::Repeated(key) = in_flight_offer.offer { key } else { TargetKey::NONE };
            store.write(&mut in_flight_offer.entry, key.offered_lane());
        }
    }

    /// Drops the held messages, and returns how many they were. One that is being offered again may still arrive.
    pub fn purge_held(&mut self, store: &mut QueueStore<'_>) -> u64 {
        let mut count = self.held.totals().count;
        for (_, in_flight_offer) in self
            .offers
            .iter_mut()
            .filter(|(_, in_flight_offer)| matches!(in_flight_offer.offer, OfferKind::Repeated(_)))
        {
            count += u64::from(!std::mem::replace(&mut in_flight_offer.is_purged, true));
        }
        self.held.purge(store);
        count
    }

    /// Drops all messages, because the queue is gone.
    pub fn discard(&mut self, store: &mut QueueStore<'_>) {
        self.held.purge(store);
        self.waiting.purge(store);
        store.discard(
            std::mem::replace(self, Self::new()).offers.into_iter().map(|(_, in_flight_offer)| in_flight_offer.entry),
        );
    }
}

fn effort_per_target(entry: &QueueEntry) -> usize {
    1 + entry.message.as_ref().map_or(0, |message| message.headers().as_bytes().len() / HEADER_BYTES_PER_EFFORT)
}
