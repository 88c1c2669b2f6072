//! The queue's state machine: what it does with each command.

use std::collections::VecDeque;
use std::ops::Range;

use super::admission::{Admission, Claims};
use super::clock::QueueClock;
use super::consumers::Consumers;
use super::courier::Courier;
use super::delivered::Delivered;
use super::deliveries::Deliveries;
use super::entry::QueueEntry;
use super::features::{self, Features};
use super::lane::QueueLane;
use super::life::{DeadLetters, Life};
use super::objection::Circumstances;
use super::ready::Ready;
use super::recovered::RecoveredQueue;
use super::run::{FetchedRecords, MessageCount};
use super::siding::Siding;
use super::storage::{ShardStorage, Shelf};
use super::survey::{QueueFacts, QueueSample, QueueView, Strand};
use crate::catalog::{Catalog, EffectivePolicies, PlacedQueue, QueueKind, QueueSettings};
use crate::command::{
    Answer, ConsumerKey, Delivery, DeliveryTracking, Outbox, PublishSource, QueueRequest, Receipt, Settlement, ToQueue,
    ToSession,
};
use crate::id::{Millis, NEVER, QueueId, SessionId};
use crate::message::{Copier, Message};
use crate::refusal::RefusalKind;
use crate::statistics::{Stat, Traffic};

/// A queue that holds more than this is not being drained, whatever its consumers do.
const BACKLOG_BYTES: u64 = 4 << 20;
/// How many messages may be expired, dropped or moved on the occasion of one command, and of one alarm or fetch.
const STEPS_PER_COMMAND: u32 = 4;
const STEPS_PER_ALARM: u32 = 256;
/// How many consumers of a queue that is being deleted are cancelled at once.
const CANCELLED_AT_ONCE: usize = 1024;
/// How long a message with no time to live waits while its consumer borrows from a global prefetch.
const BORROWING_MILLIS: u64 = 20;

/// The messages that an operator's purge removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PurgeScope {
    Ready,
    /// Those that await a retry.
    Waiting,
    /// Both kinds, and the dead letters that the queue holds.
    All,
}

/// Where a queue's effects go.
pub struct QueueContext<'a> {
    pub outbox: &'a mut Outbox,
    pub storage: &'a mut ShardStorage,
}

#[derive(Debug)]
pub struct Queue {
    placed: PlacedQueue,
    /// The owner of its streams: its id, or a script if it is replicated.
    owner: QueueId,
    policies: EffectivePolicies,
    ready: Ready,
    deliveries: Deliveries,
    consumers: Consumers,
    features: Option<Box<Features>>,
    /// The sessions whose `basic.get` waits for the disk.
    getters: VecDeque<(SessionId, Stat)>,
    delivered_before_start: Delivered,
    /// The positions that the next sweep copies out of their receive buffers.
    lingering: Range<u64>,
    is_swept: bool,
    last_used: Millis,
    clock: QueueClock,
    life: Life,
}

impl Queue {
    pub fn new(
        placed: PlacedQueue,
        policies: EffectivePolicies,
        recovered: RecoveredQueue,
        storage: &mut ShardStorage,
    ) -> Self {
        Self::on_streams(placed.handle.id, placed, policies, recovered, storage)
    }

    pub(crate) fn on_streams(
        owner: QueueId,
        placed: PlacedQueue,
        policies: EffectivePolicies,
        recovered: RecoveredQueue,
        storage: &mut ShardStorage,
    ) -> Self {
        let note = recovered.clock_note();
        let mut clock = QueueClock::open(note.unwrap_or_default(), storage);
        let mut shelf = Shelf { storage, queue: owner, skew: clock.skew() };
        let is_deleted = placed.definition.is_deleted();
        if is_deleted {
            drop_all_but_dead_letters(&mut shelf);
        } else if note.is_none() && !recovered.is_plain() {
            // Deadlines that come from a backup or from the first release have no note yet.
            clock.write_note(&mut shelf);
        }
        let mut recovered = if is_deleted { recovered.only_dead_letters() } else { recovered };
        let settings = QueueSettings::of(&placed.definition, &policies);
        let consumers = Consumers::new(&settings);
        let mut ready = Ready::new(settings.kind == QueueKind::Quorum, shelf.now());
        for (lane, summary) in recovered.lanes.iter().filter(|(lane, _)| Ready::holds(*lane)) {
            ready.recover(*lane, summary.clone());
        }
        let is_plain = settings.is_plain() && recovered.is_plain() && !is_deleted;
        let mut features = (!is_plain).then(|| Features::new(placed.clone(), settings));
        features.iter_mut().for_each(|it| it.recover(&mut recovered, &mut shelf));
        Self {
            life: Life::of(&placed),
            placed,
            owner,
            policies,
            lingering: ready.next_position()..ready.next_position(),
            ready,
            deliveries: Deliveries::default(),
            consumers,
            features,
            getters: VecDeque::new(),
            delivered_before_start: Delivered::recover(&recovered),
            is_swept: true,
            last_used: shelf.now(),
            clock,
        }
    }

    /// Looks up its policies anew.
    pub fn follow_policies(&mut self, catalog: &Catalog) {
        let definition = &self.placed.definition;
        let Ok(policies) = catalog.topology(&definition.vhost).map(|it| it.policies().for_queue(definition)) else {
            return;
        };
        if policies != self.policies && self.life.is_in_use() {
            let features = self.features.get_or_insert_with(|| Features::new(self.placed.clone(), Default::default()));
            features.reconfigure(QueueSettings::of(definition, &policies));
            self.policies = policies;
        }
    }

    /// Does nothing unless the wall clock has been set since the last call.
    pub fn follow_wall_clock(&mut self, storage: &mut ShardStorage) {
        let idle_millis = self.clock.now(storage) - self.last_used;
        let has_been_used = self.deliveries.traffic != Traffic::default();
        let must_log = self.clock.follow_wall_clock(has_been_used && self.features.is_some(), storage);
        self.last_used = self.clock.now(storage) - idle_millis;
        if must_log && self.placed.definition.durable && self.is_in_use() {
            self.clock.write_note(&mut self.shelf(storage));
        }
    }

    #[inline]
    pub fn id(&self) -> QueueId {
        self.placed.handle.id
    }

    pub(crate) fn placed(&self) -> &PlacedQueue {
        &self.placed
    }

    pub(crate) fn owner(&self) -> QueueId {
        self.owner
    }

    /// A publish to a queue that is not in use goes to [`Queue::store_while_deleted`].
    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.life.is_in_use()
    }

    /// A queue that has ended must be dropped, and given no further command.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.life.has_ended()
    }

    /// Whether it may have ended, or may have an alarm.
    #[inline]
    pub fn needs_follow_up(&self) -> bool {
        self.features.is_some() || !self.is_in_use()
    }

    /// Whether a stop now would cut something short.
    pub fn is_in_midst(&self) -> bool {
        self.life.delays_stop() || self.siding().is_some_and(Siding::is_in_midst)
    }

    /// How many messages it has passed on that a target has yet to answer for.
    pub fn unanswered_forwards(&self) -> usize {
        self.siding().map_or(0, |siding| siding.courier().flight_count())
    }

    /// Whether publishing to it adds to the memory or the disk space in use.
    pub fn has_backlog(&self) -> bool {
        let parked = self.ready.tally() + self.on_siding();
        let held = parked + self.deliveries.unacked.tally();
        parked.count > 0 && self.consumers.len() == 0
            || held.body_bytes + held.count * size_of::<QueueEntry>() as u64 > BACKLOG_BYTES
    }

    #[inline]
    fn siding(&self) -> Option<&Siding> {
        self.features.as_ref().map(|features| &features.siding)
    }

    fn siding_mut(&mut self) -> Option<&mut Siding> {
        self.features.as_mut().map(|features| &mut features.siding)
    }

    fn on_siding(&self) -> MessageCount {
        self.siding().map(Siding::tally).unwrap_or_default()
    }

    #[inline]
    fn shelf<'a>(&self, storage: &'a mut ShardStorage) -> Shelf<'a> {
        Shelf { storage, queue: self.owner, skew: self.clock.skew() }
    }

    /// The first half of a publish. The caller appends what has been claimed, once for all its queues, before it calls
    /// [`Queue::enqueue`].
    #[inline(always)]
    pub fn admit(
        &mut self,
        message: Message,
        source: &PublishSource,
        claims: &mut Claims,
        storage: &mut ShardStorage,
    ) -> Admission {
        self.is_swept = false;
        let mut shelf = self.shelf(storage);
        if self.features.is_some() || message.expires() {
            let features = self.features.get_or_insert_with(|| Features::new(self.placed.clone(), Default::default()));
            if self.clock.needs_renewal(shelf.storage)
                && self.placed.definition.durable
                && (message.expires() || features.settings.sets_deadlines())
            {
                self.clock.write_note(&mut shelf);
            }
            return features.admit(message, source, &mut self.ready, claims, &mut shelf);
        }
        let is_stored = message.is_persistent() && self.placed.definition.durable;
        let mut entry = QueueEntry::new(message, self.ready.take_position(shelf.now()));
        if is_stored {
            let lane = self.ready.lane_for(&entry, &shelf);
            claims.on_message.push(shelf.claim(&mut entry, lane));
        }
        Admission::Taken(entry)
    }

    /// A crash brings the queue back until its deletion is durable, and then with every message that was confirmed.
    /// Returns whether the message has been written.
    #[cold]
    pub fn store_while_deleted(&mut self, message: Message, storage: &mut ShardStorage) -> bool {
        self.placed.definition.durable && !self.life.is_gone_for_good() && {
            let settings = QueueSettings::of(&self.placed.definition, &self.policies);
            let position = self.ready.take_position(self.clock.now(storage));
            features::store_only(message, &settings, position, &mut self.shelf(storage))
        }
    }

    #[inline(always)]
    pub fn enqueue(&mut self, entry: QueueEntry, context: &mut QueueContext<'_>) {
        let mut shelf = self.shelf(context.storage);
        shelf.admit(&entry);
        self.deliveries.traffic.count(Stat::Publish, 1);
        if self.ready.tally().count == 0
            && !self.siding().is_some_and(Siding::limbo_is_full)
            && let Some(consumer) = self.consumers.next_turn()
        {
            if consumer.no_ack && entry.place.is_none() && self.features.is_none() {
                return self.deliveries.give_up(entry, consumer, &mut shelf, context.outbox);
            }
            if !consumer.must_borrow {
                return self.deliveries.deliver(entry, consumer, false, &mut shelf, context.outbox);
            }
            context.outbox.to_session(consumer.session, ToSession::Borrow(consumer.subscription));
        }
        self.keep(entry, context);
    }

    /// For an entry that no consumer can take at once.
    fn keep(&mut self, mut entry: QueueEntry, context: &mut QueueContext<'_>) {
        let mut shelf = self.shelf(context.storage);
        if let Some(features) = &mut self.features {
            if features.settings.kind == QueueKind::Delay {
                return features.siding.waiting.push(entry, false, &mut shelf);
            }
            if self.consumers.reserved() > 0 && entry.due == 0 && entry.deadline == shelf.now() {
                entry.deadline += BORROWING_MILLIS;
            }
            features.watch(&entry, shelf.now());
        }
        self.ready.push(entry, self.consumers.len() > 0, &mut shelf);
        self.dispatch(STEPS_PER_COMMAND, context);
    }

    /// Inlined for the sake of settlements, of which there is one for each message. The long arms are kept out of line.
    #[inline(always)]
    pub fn handle(&mut self, command: ToQueue, context: &mut QueueContext<'_>) {
        let mut shelf = self.shelf(context.storage);
        match command {
            ToQueue::Settle(receipt, settlement) => {
                self.settle(receipt, settlement, &mut shelf);
                if self.ready.tally().count == 0 && self.features.is_none() {
                    return;
                }
            }
            ToQueue::Refused { number, .. } | ToQueue::Answered(number) | ToQueue::MoreAnswers(number, _)
                if !Courier::has_sent(number, &shelf) => {}
            ToQueue::MoreAnswers(number, more) => self.siding_mut().into_iter().for_each(|it| it.expect(number, more)),
            ToQueue::Refused { number, by } => self.features.iter_mut().for_each(|it| it.siding.refused(number, by)),
            ToQueue::Answered(number) => {
                self.features.iter_mut().for_each(|it| it.siding.answered(number, &mut shelf));
            }
            ToQueue::Request(session, request) if !self.is_in_use() && !matches!(request, QueueRequest::Cancel(_)) => {
                self.life.answer_gone(session, &self.placed, &mut shelf, context.outbox);
            }
            _ if !self.is_in_use() => self.handle_while_deleted(command, context.outbox),
            ToQueue::TakeBack(delivery) => self.take_back(*delivery, &mut shelf),
            ToQueue::CreditBytes(consumer, bytes) => self.consumers.add_credit_bytes(consumer, bytes),
            ToQueue::SetCredit(consumer, limit) => self.consumers.set_credit(consumer, limit),
            ToQueue::Drain(consumer) => self.consumers.begin_drain(consumer),
            ToQueue::MustBorrow(consumer, must_borrow) => {
                self.consumers.set_must_borrow(consumer, must_borrow, shelf.storage.memory.is_capping);
            }
            ToQueue::Pause(consumer) => self.consumers.pause(consumer),
            ToQueue::HasAbsentConsumers(has_absent) => self.follow_absence(has_absent, context),
            ToQueue::Deny(consumer) => self.consumers.deny(consumer),
            ToQueue::Lend { consumer, lender, was_asked } => self.use_loan(consumer, lender, was_asked, context),
            ToQueue::Request(session, request) => self.answer(session, request, context),
        }
        self.dispatch(STEPS_PER_COMMAND, context);
    }

    #[inline(never)]
    fn take_back(&mut self, delivery: Delivery, shelf: &mut Shelf<'_>) {
        if let DeliveryTracking::GivenUp { position } = delivery.tracking {
            let entry = QueueEntry::new(delivery.message, position);
            shelf.admit(&entry);
            self.ready.put_back(entry, shelf);
        }
    }

    #[cold]
    fn follow_absence(&mut self, has_absent: bool, context: &mut QueueContext<'_>) {
        self.consumers.set_has_absent(has_absent);
        if self.placed.definition.auto_delete && self.consumers.are_all_gone() {
            self.end(None, context);
        }
    }

    /// Delivers one message out of a global prefetch, or else repays the loan.
    #[inline(never)]
    fn use_loan(&mut self, consumer: ConsumerKey, lender: SessionId, was_asked: bool, context: &mut QueueContext<'_>) {
        let mut shelf = self.shelf(context.storage);
        let (mut is_used, has_next) = (false, self.has_next(&mut { STEPS_PER_COMMAND }, &mut shelf));
        self.consumers.lend(consumer, was_asked, |consumer| {
            if let Some(entry) = has_next.then(|| self.ready.pop(&mut shelf)).flatten() {
                self.deliveries.deliver(entry, consumer, true, &mut shelf, context.outbox);
                is_used = true;
            }
        });
        if !is_used {
            context.outbox.to_session(lender, ToSession::Repay);
        }
    }

    /// Its shard has begun or ceased to cap consumers that have no prefetch.
    pub(crate) fn follow_capping(&mut self, context: &mut QueueContext<'_>) {
        self.consumers.follow_capping(context.storage.memory.is_capping);
        if self.consumers.has_line() {
            self.dispatch(STEPS_PER_COMMAND, context);
        }
    }

    /// A consumer that cancels itself must not be told afterwards that its queue is gone.
    #[cold]
    fn handle_while_deleted(&mut self, command: ToQueue, outbox: &mut Outbox) {
        if let ToQueue::Request(_, QueueRequest::Cancel(consumer)) = command {
            self.consumers.remove(consumer);
        }
        Self::handle_when_gone(command, outbox);
    }

    /// What a command for a queue that no longer exists leads to.
    pub fn handle_when_gone(command: ToQueue, outbox: &mut Outbox) {
        match command {
            ToQueue::Request(session, _) => outbox.answer(session, Answer::Gone),
            ToQueue::Lend { lender, .. } => outbox.to_session(lender, ToSession::Repay),
            _ => {}
        }
    }

    pub fn load(&mut self, fetched: &FetchedRecords, context: &mut QueueContext<'_>) {
        let (mut shelf, delivered) = (self.shelf(context.storage), &self.delivered_before_start);
        if fetched.lane == QueueLane::DELETION {
            return self.life.committed(&self.placed, &mut shelf, context.outbox);
        }
        let prepare =
            |entry: &mut QueueEntry| entry.redelivered |= entry.place.is_some_and(|it| delivered.contains(it));
        match &mut self.features {
            None => self.ready.load(fetched, prepare, &mut shelf),
            Some(features) => features.load(fetched, prepare, &mut self.ready, &mut shelf),
        }
        self.dispatch(STEPS_PER_ALARM, context);
    }

    /// When [`Queue::ring`] next has something to do, in the shard's time.
    #[inline]
    pub fn alarm(&self) -> Option<Millis> {
        if !self.is_in_use() && self.consumers.len() > 0 {
            return Some(0);
        }
        self.features.as_ref().map(|features| {
            let end = match self.is_in_use() {
                true => self.unused_at(features),
                false => self.life.alarm(features.siding.dead_letters()),
            };
            self.clock.to_shard_time(features.alarm().min(end))
        })
    }

    /// When `x-expires` ends the queue.
    fn unused_at(&self, features: &Features) -> Millis {
        let is_idle = self.is_in_use() && self.consumers.are_all_gone() && self.getters.is_empty();
        // Its last dead letters leave first, so that a crash cannot lose them with it.
        let lease = features.settings.expires.filter(|_| is_idle && !features.is_handing_over());
        lease.map_or(NEVER, |millis| self.last_used + millis + 1)
    }

    pub fn ring(&mut self, catalog: &Catalog, context: &mut QueueContext<'_>) {
        if !self.is_in_use() && (self.consumers.len() > 0 || self.features.is_none()) {
            self.cancel_consumers(CANCELLED_AT_ONCE, context.outbox);
            return self.go_on_ending(context);
        }
        self.dispatch(STEPS_PER_ALARM, context);
        let (mut shelf, is_ending) = (self.shelf(context.storage), !self.is_in_use());
        let Some(features) = &mut self.features else { return };
        features.siding.hand_over(catalog, &features.settings, &self.life, &mut shelf, context.outbox);
        let (now, is_up_to_date) = (shelf.now(), features.alarm() > shelf.now());
        if is_ending {
            self.go_on_ending(context);
        } else if is_up_to_date && self.features.as_ref().is_some_and(|features| self.unused_at(features) <= now) {
            self.end(None, context);
        }
    }

    /// Whether the first ready message is in memory and may be delivered.
    #[inline]
    fn has_next(&mut self, steps: &mut u32, shelf: &mut Shelf<'_>) -> bool {
        match &mut self.features {
            None => self.ready.front(shelf).is_some(),
            Some(features) => features.clear_front(steps, self.consumers.reserved(), &mut self.ready, shelf),
        }
    }

    /// Hands out ready messages until there are none, nobody wants one, or the next must be fetched.
    #[inline]
    fn dispatch(&mut self, mut steps: u32, context: &mut QueueContext<'_>) {
        let mut shelf = self.shelf(context.storage);
        if let Some(features) = &mut self.features {
            features.attend(&mut steps, &mut self.ready, &mut shelf);
            if features.is_too_long(&self.ready, self.consumers.reserved()) {
                self.has_next(&mut steps, &mut shelf);
            }
        }
        while let Some(&(getter, way)) = self.getters.front() {
            let answer = match self.has_next(&mut steps, &mut shelf).then(|| self.ready.pop(&mut shelf)).flatten() {
                None if self.ready.tally().count > 0 => return,
                None => {
                    self.deliveries.traffic.count(Stat::GetEmpty, 1);
                    Answer::Empty
                }
                Some(entry) => {
                    let delivery = self.deliveries.get(entry, way, &mut shelf);
                    Answer::Got { delivery, messages_left: saturated(self.ready.tally().count) }
                }
            };
            context.outbox.answer(getter, answer);
            self.getters.pop_front();
        }
        while self.ready.tally().count > self.consumers.reserved() as u64
            && self.consumers.has_line()
            && self.has_next(&mut steps, &mut shelf)
            && let Some(consumer) = self.consumers.next_turn()
        {
            if consumer.must_borrow {
                context.outbox.to_session(consumer.session, ToSession::Borrow(consumer.subscription));
            } else if let Some(entry) = self.ready.pop(&mut shelf) {
                self.deliveries.deliver(entry, consumer, false, &mut shelf, context.outbox);
            }
        }
        if self.consumers.has_draining() {
            self.consumers.end_drains(self.ready.tally().count, context.outbox);
        }
        if self.is_swept && self.ready.tally().count == 0 {
            self.ready.shrink();
        }
    }

    #[inline(always)]
    fn settle(&mut self, receipt: Receipt, settlement: Settlement, shelf: &mut Shelf<'_>) {
        let Some((mut entry, holder)) = self.deliveries.unacked.take(receipt, shelf) else { return };
        if let Some(holder) = holder {
            self.consumers.release(holder);
        }
        self.deliveries.traffic.count(Stat::Ack, (settlement == Settlement::Ack).into());
        match (&mut self.features, settlement) {
            (Some(features), _) => features.settle(entry, settlement, &mut self.ready, shelf),
            (None, Settlement::Ack | Settlement::Sent | Settlement::Discard) => shelf.release(entry),
            (None, Settlement::Requeue { .. } | Settlement::Interrupted | Settlement::Unseen) => {
                entry.redelivered |= settlement != Settlement::Unseen;
                self.ready.put_back(entry, shelf);
            }
        }
    }

    #[inline(never)]
    fn answer(&mut self, session: SessionId, request: QueueRequest, context: &mut QueueContext<'_>) {
        let mut shelf = self.shelf(context.storage);
        self.last_used = shelf.now();
        self.features.iter_mut().for_each(|it| it.attend(&mut { STEPS_PER_ALARM }, &mut self.ready, &mut shelf));
        let (ready, consumers) = (self.survey().ready_count(), saturated(self.consumers.len() as u64));
        let (messages, is_capping) = (ready + self.survey().waiting().count, shelf.storage.memory.is_capping);
        let is_quorum = self.features.as_ref().is_some_and(|it| it.settings.kind == QueueKind::Quorum);
        let circumstances = Circumstances {
            is_quorum,
            has_messages: messages > 0,
            has_consumers: !self.consumers.are_all_gone(),
            is_capping,
        };
        let counted = |messages| Answer::Counted { messages: saturated(messages), consumers };
        let resource = self.placed.definition.resource();
        let refused = |code: RefusalKind, state: &str| Answer::Refused(code.because(format!("{resource} {state}")));
        if let Some((code, state)) = circumstances.objection_to(request) {
            return context.outbox.answer(session, refused(code, &state));
        }
        let answer = match request {
            QueueRequest::Count => counted(ready),
            QueueRequest::Get { no_ack } => return self.getters.push_back((session, Stat::get(no_ack))),
            QueueRequest::GetBeyondCap => return self.getters.push_back((session, Stat::get(false))),
            QueueRequest::Consume(subscription) => match self.consumers.add(session, subscription, is_capping) {
                Some(key) => Answer::Consuming(key),
                None => refused(RefusalKind::AccessRefused, "in exclusive use"),
            },
            QueueRequest::Cancel(consumer) => {
                self.consumers.remove(consumer);
                if self.placed.definition.auto_delete && self.consumers.are_all_gone() {
                    return self.end(Some((session, Answer::Done)), context);
                }
                Answer::Done
            }
            QueueRequest::Purge => {
                self.purge(&mut shelf);
                if let Some(siding) = self.siding_mut() {
                    siding.purge_held(&mut shelf);
                }
                if self.placed.definition.durable {
                    return context.storage.answer_after_purge(session, counted(messages), context.outbox);
                }
                counted(messages)
            }
            QueueRequest::Delete { .. } => return self.end(Some((session, counted(messages))), context),
        };
        context.outbox.answer(session, answer);
    }

    fn purge(&mut self, shelf: &mut Shelf<'_>) {
        self.ready.purge(shelf);
        self.features.iter_mut().for_each(|features| features.purge(shelf));
    }

    /// The messages go at once, because a full disk must get their room back before it can take the deletion.
    fn end(&mut self, last_answer: Option<(SessionId, Answer)>, context: &mut QueueContext<'_>) {
        self.life.begin_deletion(last_answer, self.clock.now(context.storage));
        self.cancel_consumers(CANCELLED_AT_ONCE, context.outbox);
        self.empty(context);
        if self.dead_letters() == DeadLetters::Gone {
            self.drop_contents(context);
        }
        self.go_on_ending(context);
    }

    fn dead_letters(&self) -> DeadLetters {
        self.siding().map_or(DeadLetters::Gone, Siding::dead_letters)
    }

    fn cancel_consumers(&mut self, most: usize, outbox: &mut Outbox) {
        self.consumers.cancel(most, |it| outbox.to_session(it.session, ToSession::Cancelled(it.subscription)));
    }

    fn empty(&mut self, context: &mut QueueContext<'_>) {
        let mut shelf = self.shelf(context.storage);
        for (getter, _) in self.getters.drain(..) {
            self.life.answer_gone(getter, &self.placed, &mut shelf, context.outbox);
        }
        self.purge(&mut shelf);
        self.deliveries.unacked.discard(&mut shelf);
    }

    /// The catalog is asked only when every consumer has been cancelled, so that no answer overtakes a cancel.
    fn go_on_ending(&mut self, context: &mut QueueContext<'_>) {
        if self.consumers.len() > 0 {
            return;
        }
        let mut shelf = self.shelf(context.storage);
        self.life.go_on(self.dead_letters(), &self.placed, &mut shelf, context.outbox);
        if self.has_ended() {
            self.drop_contents(context);
        }
    }

    /// The catalog has hidden the queue, which has only its dead letters left to hand over.
    pub fn hide(&mut self, context: &mut QueueContext<'_>) {
        self.cancel_consumers(usize::MAX, context.outbox);
        self.empty(context);
        self.life.hidden(context.outbox);
        self.placed = self.placed.hidden();
        drop_all_but_dead_letters(&mut self.shelf(context.storage));
        self.go_on_ending(context);
    }

    /// The catalog has forgotten the queue, or another node is to go on with it.
    pub fn abolish(&mut self, context: &mut QueueContext<'_>) {
        self.cancel_consumers(usize::MAX, context.outbox);
        self.empty(context);
        self.life.forgotten(self.dead_letters(), context.outbox);
        if self.has_ended() {
            self.drop_contents(context);
        }
    }

    fn drop_contents(&mut self, context: &mut QueueContext<'_>) {
        let mut shelf = self.shelf(context.storage);
        self.features.take().iter_mut().for_each(|features| features.siding.discard(&mut shelf));
        shelf.storage.store.drop_owner(shelf.queue.0);
    }

    /// What its rates are made from, unless it is all zero.
    pub fn sample(&self) -> Option<QueueSample> {
        self.survey().sample()
    }

    pub fn facts(&self, storage: &ShardStorage) -> QueueFacts {
        self.survey().facts(storage)
    }

    pub fn survey(&self) -> QueueView<'_> {
        let Self { placed, policies, ready, deliveries, consumers, delivered_before_start: delivered, .. } = self;
        let (owner, features) = (self.owner, self.features.as_deref());
        QueueView { placed, owner, policies, ready, deliveries, consumers, features, delivered, clock: self.clock }
    }

    /// Drops waiting messages that a look has shown, or all. Returns how many.
    pub fn cancel(&mut self, which: Option<Vec<(Strand, QueueEntry)>>, storage: &mut ShardStorage) -> u64 {
        let mut shelf = self.shelf(storage);
        self.siding_mut().map_or(0, |siding| siding.cancel(which, &mut shelf))
    }

    /// Returns how many messages are gone.
    pub fn purge_only(&mut self, scope: PurgeScope, storage: &mut ShardStorage) -> u64 {
        let (mut shelf, mut count) = (self.shelf(storage), 0);
        if scope != PurgeScope::Waiting {
            count += self.survey().ready_count();
            self.ready.purge(&mut shelf);
        }
        if let Some(features) = &mut self.features {
            count += features.siding.purge_only(scope, &mut shelf);
            features.resume_now(shelf.now());
        }
        count
    }

    /// After this many calls of [`Queue::page_out`] that free less than they are asked for, every message that was in
    /// memory before the first has been paged out.
    pub fn paging_steps(&self) -> usize {
        let returned = self.ready.levels_by_priority().map(|(_, level)| level.returned().paging_steps());
        returned.fold(self.deliveries.unacked.paging_steps(), usize::max).max(1)
    }

    /// Returns how much memory was freed: about `wanted_bytes`, if there is that much.
    pub fn page_out(&mut self, wanted_bytes: usize, storage: &mut ShardStorage) -> usize {
        let mut shelf = self.shelf(storage);
        let mut freed = self.siding_mut().map_or(0, |siding| siding.page_out(wanted_bytes, &mut shelf));
        // A consumer that borrows from a global prefetch must find its message still there.
        let spares_front = self.consumers.reserved() > 0;
        freed += self.ready.page_out(wanted_bytes.saturating_sub(freed), spares_front, &mut shelf);
        freed + self.deliveries.unacked.page_out(wanted_bytes.saturating_sub(freed), &mut shelf)
    }

    /// Notes in the log which messages have been delivered, because the broker stops.
    pub fn note_deliveries(&mut self, storage: &mut ShardStorage) {
        if self.placed.definition.durable
            && (self.ready.tally() + self.deliveries.unacked.tally() + self.on_siding()).count > 0
        {
            let mut shelf = self.shelf(storage);
            let seen = self.ready.returned().filter(|entry| entry.redelivered).chain(self.deliveries.unacked.iter());
            let seen = seen.chain(self.features.iter().flat_map(|features| features.siding.limbo()));
            self.delivered_before_start.write(seen, &mut shelf);
        }
    }

    /// Whether it has had no publish since a sweep found nothing left to do.
    #[inline]
    pub fn is_swept(&self) -> bool {
        self.is_swept
    }

    /// Copies out the messages that have stayed since the sweep before, so that they pin no receive buffer. Returns
    /// whether some may be left for the next sweep.
    pub fn sweep(&mut self, copier: &mut Copier) -> bool {
        self.ready.detach(&self.lingering, copier);
        self.deliveries.unacked.detach_before(self.lingering.end, copier);
        self.lingering = self.lingering.end..self.ready.next_position();
        self.is_swept = self.lingering.is_empty();
        if self.is_swept {
            self.ready.shrink();
            self.deliveries.unacked.shrink();
        }
        !self.is_swept
    }
}

fn drop_all_but_dead_letters(shelf: &mut Shelf<'_>) {
    let store = &mut shelf.storage.store;
    for (stream, _) in Vec::from_iter(store.streams_of(shelf.queue.0)) {
        if !Courier::keeps(QueueLane(stream.lane)) {
            store.drop_stream(stream);
        }
    }
}

fn saturated(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
