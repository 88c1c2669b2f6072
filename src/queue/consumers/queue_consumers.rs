//! A queue's consumers, and the choice of the one that gets the next message.
//!
//! A consumer is scheduled while it can take a message: it has credit, it is below its prefetch, and it is the active
//! one if the queue has a single active consumer. The highest priority goes first, and equal priorities take turns.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap};

use slab::Slab;

use crate::catalog::{QueueKind, QueueSettings};
use crate::collections::LazyBox;
use crate::command::{ConsumerKey, Credit, Outbox, Subscription, SubscriptionKey, ToSession};
use crate::id::{Millis, SessionId};
use crate::limits;
use crate::queue::inspection::ConsumerCapacity;

/// How many requests for a share of a global prefetch a consumer may have under way.
const MAX_OPEN_BORROWS: u8 = 8;

/// Identifies the consumer that holds an unacked message. The serial tells it from a later consumer with the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConsumerRef {
    serial: u64,
    key: ConsumerKey,
}

/// One consumer's credit and state, as its queue sees them.
#[derive(Debug)]
pub struct QueueConsumer {
    pub session: SessionId,
    pub subscription: SubscriptionKey,
    pub no_ack: bool,
    /// Whether the consumer shares a global prefetch, and so must borrow from its session before each delivery.
    pub must_borrow: bool,
    holder: ConsumerRef,
    priority: i64,
    /// The number of deliveries so far, plus the credit that drains have given up.
    delivery_count: u64,
    /// The consumer gets messages while its delivery count is below this. See [`Credit`].
    delivery_limit: u64,
    /// Whether each settlement raises its delivery limit.
    has_prefetch: bool,
    /// The cap that applies while the shard has too many unacked messages, or else `u32::MAX`.
    max_unacked: u32,
    unacked: u32,
    credit_bytes: isize,
    /// The unanswered requests to borrow. Each reserves one ready message, so that asking does not cost the consumer
    /// its turn.
    open_borrows: u8,
    /// The session has refused the last request to borrow, and will lend unasked when it can.
    denied: bool,
    /// The consumer is on standby, is yielding to one with a higher priority, or belongs to a session that is closing.
    paused: bool,
    is_closing: bool,
    is_scheduled: bool,
}

impl QueueConsumer {
    #[inline]
    fn has_room(&self, promised: u8) -> bool {
        self.delivery_count + u64::from(promised) < self.delivery_limit
            && self.unacked + u32::from(promised) < self.max_unacked
            && self.credit_bytes > 0
            && !self.paused
    }

    fn set_max_unacked(&mut self, is_capping: bool) {
        let is_capped = is_capping && !self.has_prefetch && !self.no_ack && !self.must_borrow;
        self.max_unacked = if is_capped { limits::UNACKED_CAP } else { u32::MAX };
    }

    #[inline]
    fn wants_turn(&self) -> bool {
        self.has_room(self.open_borrows)
            && !(self.must_borrow && (self.denied || self.open_borrows == MAX_OPEN_BORROWS))
    }

    #[inline]
    pub fn holder(&self) -> ConsumerRef {
        self.holder
    }

    /// Counts one delivery of `weight` bytes. `unacked` is 1 if a settlement will follow, and otherwise 0.
    #[inline]
    pub fn charge(&mut self, unacked: u32, weight: usize) {
        debug_assert!(self.delivery_count < self.delivery_limit, "a consumer gets nothing beyond its credit");
        self.delivery_count += 1;
        self.unacked += unacked;
        self.credit_bytes -= weight as isize;
    }
}

/// A consumer's entry in the schedule. The order of the fields makes the greatest entry the next to be served.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ScheduledConsumer {
    priority: i64,
    turn: Reverse<u64>,
    holder: ConsumerRef,
}

/// All consumers of one queue.
#[derive(Debug, Default)]
pub struct QueueConsumers {
    all: Slab<QueueConsumer>,
    /// The consumers by priority and then by turn. Those that are gone or can take no message are removed only when
    /// they reach the front.
    schedule: BinaryHeap<ScheduledConsumer>,
    /// The consumers that wait to become the single active consumer, the next one first.
    standby: LazyBox<BTreeSet<(Reverse<i64>, ConsumerRef)>>,
    /// The consumers whose drain has yet to end.
    draining: LazyBox<Vec<ConsumerRef>>,
    /// A counter that orders the turns in the schedule, and supplies the consumers' serials.
    turns: u64,
    reserved: usize,
    /// Consumers on other nodes have been cut off, and may come back.
    has_absent: bool,
    exclusive: bool,
    single_active: bool,
    /// Whether the single active consumer yields to one with a higher priority, as in a quorum queue.
    yields_to_priority: bool,
    active: Option<ConsumerKey>,
    /// In a queue that is being deleted, the consumers with lower keys have been cancelled.
    cancelled_below: u32,
    capacity: ConsumerCapacity,
}

impl QueueConsumers {
    pub fn new(settings: &QueueSettings) -> Self {
        let single_active = settings.single_active_consumer;
        Self {
            single_active,
            yields_to_priority: single_active && settings.kind == QueueKind::Quorum,
            ..Self::default()
        }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn capacity(&self) -> ConsumerCapacity {
        self.capacity
    }

    /// Records how many messages are still ready after the consumers have been given all that they can take.
    #[inline]
    pub fn note_backlog(&mut self, ready_messages: u64, now: Millis) {
        self.capacity.follow(ready_messages > 0 && !self.all.is_empty(), now);
    }

    /// Whether the queue has no consumer, not even an absent one.
    pub fn are_all_gone(&self) -> bool {
        self.len() == 0 && !self.has_absent
    }

    pub fn set_has_absent(&mut self, has_absent: bool) {
        self.has_absent = has_absent;
    }

    pub fn single_active(&self) -> Option<&QueueConsumer> {
        self.all.get(self.active?.0 as usize)
    }

    /// False only if no consumer can take a message. True does not promise that one can.
    #[inline]
    pub fn has_waiting(&self) -> bool {
        !self.schedule.is_empty()
    }

    /// How many ready messages are promised to consumers that are asking their sessions.
    #[inline]
    pub fn reserved(&self) -> usize {
        self.reserved
    }

    /// Returns `None` if the new consumer or an existing one is exclusive and would not be alone.
    pub fn add(&mut self, session: SessionId, subscription: Subscription, is_capping: bool) -> Option<ConsumerKey> {
        if self.exclusive || subscription.exclusive && (self.single_active || !self.all.is_empty()) {
            return None;
        }
        if self.all.capacity() == 0 {
            // Most queues never have a second consumer.
            self.all.reserve_exact(1);
            self.schedule.reserve_exact(1);
        }
        self.exclusive = subscription.exclusive;
        self.turns += 1;
        let key = ConsumerKey(self.all.vacant_key() as u32);
        let holder = ConsumerRef { key, serial: self.turns };
        let paused = self.active.is_some();
        if self.single_active && !paused {
            self.active = Some(key);
        }
        if paused {
            self.standby.get().insert((Reverse(subscription.priority), holder));
        }
        self.all.insert(QueueConsumer {
            session,
            subscription: subscription.key,
            no_ack: subscription.no_ack,
            must_borrow: subscription.must_borrow,
            holder,
            priority: subscription.priority,
            delivery_count: 0,
            delivery_limit: subscription.credit.first_limit(),
            has_prefetch: matches!(subscription.credit, Credit::Prefetch(_)),
            max_unacked: 0,
            unacked: 0,
            credit_bytes: subscription.credit_bytes as isize,
            open_borrows: 0,
            denied: false,
            paused,
            is_closing: false,
            is_scheduled: false,
        });
        self.update(key, |consumer| consumer.set_max_unacked(is_capping));
        self.choose_active();
        Some(key)
    }

    pub fn remove(&mut self, key: ConsumerKey) {
        let Some(gone) = self.all.try_remove(key.0 as usize) else { return };
        self.exclusive = false;
        self.reserved -= usize::from(gone.open_borrows);
        debug_assert!(!self.all.is_empty() || self.reserved == 0, "only consumers reserve messages");
        if self.schedule.len() > 2 * self.all.len() {
            self.schedule.retain(|ScheduledConsumer { holder, .. }| {
                self.all.get(holder.key.0 as usize).is_some_and(|consumer| consumer.holder == *holder)
            });
        }
        if self.active.take_if(|active| *active == key).is_none()
            && let Some(standby) = self.standby.existing_mut()
        {
            standby.remove(&(Reverse(gone.priority), gone.holder));
        }
        self.choose_active();
    }

    /// Removes up to `most` consumers of a queue that is being deleted, and calls `tell` with each.
    pub fn cancel(&mut self, most: usize, mut tell: impl FnMut(&QueueConsumer)) {
        let left = self.all.len().saturating_sub(most);
        while self.all.len() > left {
            let key = ConsumerKey(self.cancelled_below);
            if let Some(consumer) = self.all.get(key.0 as usize) {
                tell(consumer);
                self.remove(key);
            }
            self.cancelled_below += 1;
        }
    }

    /// Picks the single active consumer. One that yields gets no more messages, but stays active until it has settled
    /// those it has, which preserves their order.
    fn choose_active(&mut self) {
        if let Some(key) = self.active.filter(|_| self.yields_to_priority) {
            let active = &self.all[key.0 as usize];
            let is_outranked =
                self.standby.existing().and_then(BTreeSet::first).is_some_and(|(next, _)| next.0 > active.priority);
            if is_outranked && active.unacked == 0 && !active.is_closing {
                self.standby.get().insert((Reverse(active.priority), active.holder));
                self.active = None;
            }
            self.update(key, |consumer| consumer.paused = is_outranked || consumer.is_closing);
        }
        if self.active.is_none()
            && let Some((_, next)) = self.standby.existing_mut().and_then(BTreeSet::pop_first)
        {
            self.active = Some(next.key);
            self.update(next.key, |consumer| consumer.paused = false);
        }
    }

    /// Stops deliveries to a consumer whose session is closing.
    pub fn pause(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.all.get_mut(key.0 as usize) {
            consumer.paused = true;
            consumer.is_closing = true;
            if let Some(standby) = self.standby.existing_mut() {
                standby.remove(&(Reverse(consumer.priority), consumer.holder));
            }
        }
    }

    /// Gives the next consumer its turn. The caller delivers a message to it or, if it must borrow, asks its session.
    #[inline(always)]
    pub fn next_turn(&mut self) -> Option<&mut QueueConsumer> {
        let key = loop {
            // A consumer that is alone in the schedule takes no turns with another.
            if let [only] = self.schedule.as_slice()
                && self
                    .all
                    .get(only.holder.key.0 as usize)
                    .is_some_and(|it| it.holder == only.holder && it.wants_turn())
            {
                break only.holder.key;
            }
            let mut front = self.schedule.peek_mut()?;
            match self.all.get_mut(front.holder.key.0 as usize).filter(|consumer| consumer.holder == front.holder) {
                Some(consumer) if consumer.wants_turn() => {
                    self.turns += 1;
                    front.turn = Reverse(self.turns);
                    break front.holder.key;
                }
                Some(consumer) => consumer.is_scheduled = false,
                None => {}
            }
            PeekMut::pop(front);
        };
        let consumer = &mut self.all[key.0 as usize];
        consumer.open_borrows += u8::from(consumer.must_borrow);
        self.reserved += usize::from(consumer.must_borrow);
        Some(consumer)
    }

    /// Like [`Self::next_turn`], but asks the session of a consumer that must borrow, and then returns `None`.
    #[inline(always)]
    pub fn next_with_own_credit(&mut self, outbox: &mut Outbox) -> Option<&mut QueueConsumer> {
        let consumer = self.next_turn()?;
        if consumer.must_borrow {
            outbox.to_session(consumer.session, ToSession::Borrow(consumer.subscription));
            return None;
        }
        Some(consumer)
    }

    /// Lets `serve` deliver to a consumer whose session has lent it a delivery, if the consumer has room.
    pub fn lend(&mut self, key: ConsumerKey, was_asked: bool, serve: impl FnOnce(&mut QueueConsumer)) {
        if was_asked {
            self.close_borrow(key);
        }
        self.update(key, |consumer| {
            consumer.denied = false;
            if consumer.has_room(0) {
                serve(consumer);
            }
        });
    }

    /// Handles a session's refusal to lend from its global prefetch.
    pub fn deny(&mut self, key: ConsumerKey) {
        self.close_borrow(key);
        self.update(key, |consumer| consumer.denied = true);
    }

    fn close_borrow(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.all.get_mut(key.0 as usize) {
            debug_assert!(consumer.open_borrows > 0, "a session answers each request to borrow once");
            consumer.open_borrows -= 1;
            self.reserved -= 1;
        }
    }

    pub fn set_must_borrow(&mut self, key: ConsumerKey, must_borrow: bool, is_capping: bool) {
        self.update(key, |consumer| {
            consumer.must_borrow = must_borrow;
            consumer.denied = false;
            consumer.set_max_unacked(is_capping);
        });
    }

    /// Applies or lifts the shard's cap on the unacked messages of consumers that have no prefetch.
    pub fn follow_capping(&mut self, is_capping: bool) {
        for key in 0..self.all.capacity() {
            self.update(ConsumerKey(key as u32), |consumer| consumer.set_max_unacked(is_capping));
        }
    }

    pub fn set_credit(&mut self, key: ConsumerKey, delivery_limit: u64) {
        self.update(key, |consumer| consumer.delivery_limit = delivery_limit);
    }

    pub fn begin_drain(&mut self, key: ConsumerKey) {
        if let Some(consumer) =
            self.all.get(key.0 as usize).filter(|consumer| !self.draining.get().contains(&consumer.holder))
        {
            self.draining.get().push(consumer.holder);
        }
    }

    #[inline]
    pub fn has_draining(&self) -> bool {
        self.draining.existing().is_some_and(|draining| !draining.is_empty())
    }

    /// Ends the drain of each consumer that has used its credit, or for which there is no message.
    #[cold]
    pub fn end_drains(&mut self, ready_messages: u64, outbox: &mut Outbox) {
        self.draining.get().retain(|holder| {
            let Some(consumer) = self.all.get_mut(holder.key.0 as usize).filter(|consumer| consumer.holder == *holder)
            else {
                return false;
            };
            if consumer.delivery_count < consumer.delivery_limit && ready_messages > 0 && !consumer.paused {
                return true;
            }
            consumer.delivery_count = consumer.delivery_count.max(consumer.delivery_limit);
            outbox.to_session(consumer.session, ToSession::Drained(consumer.subscription, consumer.delivery_count));
            false
        });
    }

    pub fn add_credit_bytes(&mut self, key: ConsumerKey, bytes: usize) {
        self.update(key, |consumer| consumer.credit_bytes += bytes as isize);
    }

    /// Counts the settlement of a message that was delivered to `holder`.
    #[inline(always)]
    pub fn release(&mut self, holder: ConsumerRef) {
        self.update(holder.key, |consumer| {
            if consumer.holder == holder {
                debug_assert!(consumer.unacked > 0, "a consumer settles no more than it was delivered");
                consumer.unacked -= 1;
                consumer.delivery_limit += u64::from(consumer.has_prefetch);
            }
        });
        if self.yields_to_priority {
            self.choose_active();
        }
    }

    /// Changes a consumer, and schedules it if it can now take a message.
    #[inline(always)]
    fn update(&mut self, key: ConsumerKey, change: impl FnOnce(&mut QueueConsumer)) {
        let Some(consumer) = self.all.get_mut(key.0 as usize) else { return };
        change(consumer);
        if !consumer.is_scheduled && consumer.wants_turn() {
            consumer.is_scheduled = true;
            self.turns += 1;
            self.schedule.push(ScheduledConsumer {
                priority: consumer.priority,
                turn: Reverse(self.turns),
                holder: consumer.holder,
            });
        }
    }
}
