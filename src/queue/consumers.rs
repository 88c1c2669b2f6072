//! A queue's consumers, and whose turn it is.
//!
//! A consumer is in line while it can take a message: it has credit, it is below its prefetch, and it is the active
//! one if only one may be. The highest priority goes first, and equals take turns.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap};

use slab::Slab;

use crate::catalog::{QueueKind, QueueSettings};
use crate::command::{ConsumerKey, Credit, Outbox, Subscription, SubscriptionKey, ToSession};
use crate::id::SessionId;
use crate::limits;

/// How many requests for a share of a global prefetch a consumer may have under way.
const OPEN_ASKS: u8 = 8;

/// The consumer that holds an unacked message. It may be gone, and its key taken by another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    serial: u64,
    key: ConsumerKey,
}

#[derive(Debug)]
pub struct Consumer {
    pub session: SessionId,
    pub subscription: SubscriptionKey,
    pub no_ack: bool,
    pub must_borrow: bool,
    holder: Holder,
    priority: i64,
    /// Its deliveries so far, and the credit that drains have given up.
    delivery_count: u64,
    /// It gets messages while its delivery count is below this. See [`Credit`].
    delivery_limit: u64,
    /// Whether each settlement raises its delivery limit.
    has_prefetch: bool,
    /// The cap that its shard sets when it has too many unacked messages, or else more than it can ever have.
    most_unacked: u32,
    unacked: u32,
    credit_bytes: isize,
    /// Each of these has reserved one ready message, so that a borrower does not lose its turn by asking.
    asks: u8,
    denied: bool,
    /// It is not the single active consumer, it is making way for the next, or its session is closing.
    paused: bool,
    is_closing: bool,
    in_line: bool,
}

impl Consumer {
    #[inline]
    fn has_room(&self, promised: u8) -> bool {
        self.delivery_count + u64::from(promised) < self.delivery_limit
            && self.unacked + u32::from(promised) < self.most_unacked
            && self.credit_bytes > 0
            && !self.paused
    }

    fn set_most_unacked(&mut self, is_capping: bool) {
        let is_capped = is_capping && !self.has_prefetch && !self.no_ack && !self.must_borrow;
        self.most_unacked = if is_capped { limits::UNACKED_CAP } else { u32::MAX };
    }

    #[inline]
    fn wants_turn(&self) -> bool {
        self.has_room(self.asks) && !(self.must_borrow && (self.denied || self.asks == OPEN_ASKS))
    }

    #[inline]
    pub fn holder(&self) -> Holder {
        self.holder
    }

    /// Counts a delivery of this weight, and how many settlements it will bring.
    #[inline]
    pub fn charge(&mut self, unacked: u32, weight: usize) {
        debug_assert!(self.delivery_count < self.delivery_limit, "a consumer gets nothing beyond its credit");
        self.delivery_count += 1;
        self.unacked += unacked;
        self.credit_bytes -= weight as isize;
    }
}

#[derive(Debug, Default)]
pub struct Consumers {
    all: Slab<Consumer>,
    /// May hold some that are gone or no longer want a turn. They drop out when they reach the front.
    line: BinaryHeap<(i64, Reverse<u64>, Holder)>,
    /// Those who wait to become the single active consumer, the next one first.
    standing_by: BTreeSet<(Reverse<i64>, Holder)>,
    /// The consumers whose drain has yet to end.
    draining: Vec<Holder>,
    turns: u64,
    reserved: usize,
    /// Consumers on other nodes have been cut off, and may come back.
    has_absent: bool,
    exclusive: bool,
    single_active: bool,
    /// Whether the active consumer makes way for one of a higher priority.
    makes_way: bool,
    active: Option<ConsumerKey>,
    /// In a queue that is being deleted, the consumers with lower keys have been cancelled.
    cancelled_below: u32,
}

impl Consumers {
    pub fn new(settings: &QueueSettings) -> Self {
        let single_active = settings.single_active_consumer;
        Self { single_active, makes_way: single_active && settings.kind == QueueKind::Quorum, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// Whether the queue has no consumer, not even an absent one.
    pub fn are_all_gone(&self) -> bool {
        self.len() == 0 && !self.has_absent
    }

    pub fn set_has_absent(&mut self, has_absent: bool) {
        self.has_absent = has_absent;
    }

    pub fn single_active(&self) -> Option<&Consumer> {
        self.all.get(self.active?.0 as usize)
    }

    /// False only if nobody wants a turn.
    #[inline]
    pub fn has_line(&self) -> bool {
        !self.line.is_empty()
    }

    /// How many ready messages are promised to consumers that are asking their sessions.
    #[inline]
    pub fn reserved(&self) -> usize {
        self.reserved
    }

    /// Fails if the new consumer or the present one insists on being alone.
    pub fn add(&mut self, session: SessionId, subscription: Subscription, is_capping: bool) -> Option<ConsumerKey> {
        if self.exclusive || subscription.exclusive && (self.single_active || !self.all.is_empty()) {
            return None;
        }
        self.exclusive = subscription.exclusive;
        self.turns += 1;
        let key = ConsumerKey(self.all.vacant_key() as u32);
        let (holder, paused) = (Holder { key, serial: self.turns }, self.active.is_some());
        if self.single_active && !paused {
            self.active = Some(key);
        }
        if paused {
            self.standing_by.insert((Reverse(subscription.priority), holder));
        }
        self.all.insert(Consumer {
            session,
            subscription: subscription.key,
            no_ack: subscription.no_ack,
            must_borrow: subscription.must_borrow,
            holder,
            priority: subscription.priority,
            delivery_count: 0,
            delivery_limit: match subscription.credit {
                Credit::Unlimited => u64::MAX,
                Credit::Prefetch(count) => count.into(),
                Credit::UpTo(limit) => limit,
            },
            has_prefetch: matches!(subscription.credit, Credit::Prefetch(_)),
            most_unacked: 0,
            unacked: 0,
            credit_bytes: subscription.credit_bytes as isize,
            asks: 0,
            denied: false,
            paused,
            is_closing: false,
            in_line: false,
        });
        self.update(key, |consumer| consumer.set_most_unacked(is_capping));
        self.choose_active();
        Some(key)
    }

    pub fn remove(&mut self, key: ConsumerKey) {
        let Some(gone) = self.all.try_remove(key.0 as usize) else { return };
        self.exclusive = false;
        self.reserved -= usize::from(gone.asks);
        if self.line.len() > 2 * self.all.len() {
            self.line
                .retain(|(_, _, holder)| self.all.get(holder.key.0 as usize).is_some_and(|it| it.holder == *holder));
        }
        if self.active.take_if(|active| *active == key).is_none() {
            self.standing_by.remove(&(Reverse(gone.priority), gone.holder));
        }
        self.choose_active();
    }

    /// Removes up to `most` consumers of a queue that is being deleted, and shows each to `tell`.
    pub fn cancel(&mut self, most: usize, mut tell: impl FnMut(&Consumer)) {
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

    /// One who makes way gets no more messages, and stays active until it has settled its own. That keeps their order.
    fn choose_active(&mut self) {
        if let Some(key) = self.active.filter(|_| self.makes_way) {
            let active = &self.all[key.0 as usize];
            let is_outranked = self.standing_by.first().is_some_and(|(next, _)| next.0 > active.priority);
            if is_outranked && active.unacked == 0 && !active.is_closing {
                self.standing_by.insert((Reverse(active.priority), active.holder));
                self.active = None;
            }
            self.update(key, |consumer| consumer.paused = is_outranked || consumer.is_closing);
        }
        if self.active.is_none()
            && let Some((_, next)) = self.standing_by.pop_first()
        {
            self.active = Some(next.key);
            self.update(next.key, |consumer| consumer.paused = false);
        }
    }

    pub fn pause(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.all.get_mut(key.0 as usize) {
            (consumer.paused, consumer.is_closing) = (true, true);
            self.standing_by.remove(&(Reverse(consumer.priority), consumer.holder));
        }
    }

    /// Gives the next consumer its turn. The caller delivers a message to it or, if it must borrow, asks its session.
    #[inline(always)]
    pub fn next_turn(&mut self) -> Option<&mut Consumer> {
        let key = loop {
            let mut front = self.line.peek_mut()?;
            match self.all.get_mut(front.2.key.0 as usize).filter(|it| it.holder == front.2) {
                Some(consumer) if consumer.wants_turn() => {
                    self.turns += 1;
                    front.1 = Reverse(self.turns);
                    break front.2.key;
                }
                Some(consumer) => consumer.in_line = false,
                None => {}
            }
            PeekMut::pop(front);
        };
        let consumer = &mut self.all[key.0 as usize];
        consumer.asks += u8::from(consumer.must_borrow);
        self.reserved += usize::from(consumer.must_borrow);
        Some(consumer)
    }

    /// Lets `serve` deliver to a consumer whose session has lent it a delivery, if the consumer has room.
    pub fn lend(&mut self, key: ConsumerKey, was_asked: bool, serve: impl FnOnce(&mut Consumer)) {
        if was_asked {
            self.close_ask(key);
        }
        self.update(key, |consumer| {
            consumer.denied = false;
            if consumer.has_room(0) {
                serve(consumer);
            }
        });
    }

    pub fn deny(&mut self, key: ConsumerKey) {
        self.close_ask(key);
        self.update(key, |consumer| consumer.denied = true);
    }

    fn close_ask(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.all.get_mut(key.0 as usize) {
            consumer.asks -= 1;
            self.reserved -= 1;
        }
    }

    pub fn set_must_borrow(&mut self, key: ConsumerKey, must_borrow: bool, is_capping: bool) {
        self.update(key, |consumer| {
            (consumer.must_borrow, consumer.denied) = (must_borrow, false);
            consumer.set_most_unacked(is_capping);
        });
    }

    pub fn follow_capping(&mut self, is_capping: bool) {
        for key in 0..self.all.capacity() {
            self.update(ConsumerKey(key as u32), |consumer| consumer.set_most_unacked(is_capping));
        }
    }

    pub fn set_credit(&mut self, key: ConsumerKey, delivery_limit: u64) {
        self.update(key, |consumer| consumer.delivery_limit = delivery_limit);
    }

    pub fn begin_drain(&mut self, key: ConsumerKey) {
        if let Some(consumer) =
            self.all.get(key.0 as usize).filter(|consumer| !self.draining.contains(&consumer.holder))
        {
            self.draining.push(consumer.holder);
        }
    }

    #[inline]
    pub fn has_draining(&self) -> bool {
        !self.draining.is_empty()
    }

    /// Ends the drain of each consumer that has used its credit, or for which there is no message.
    #[cold]
    pub fn end_drains(&mut self, ready_messages: u64, outbox: &mut Outbox) {
        self.draining.retain(|holder| {
            let Some(consumer) = self.all.get_mut(holder.key.0 as usize).filter(|it| it.holder == *holder) else {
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

    /// A message that `holder` had is settled.
    #[inline]
    pub fn release(&mut self, holder: Holder) {
        self.update(holder.key, |consumer| {
            if consumer.holder == holder {
                consumer.unacked -= 1;
                consumer.delivery_limit += u64::from(consumer.has_prefetch);
            }
        });
        if self.makes_way {
            self.choose_active();
        }
    }

    /// Changes a consumer, and puts it in line if it now wants a turn.
    #[inline]
    fn update(&mut self, key: ConsumerKey, change: impl FnOnce(&mut Consumer)) {
        let Some(consumer) = self.all.get_mut(key.0 as usize) else { return };
        change(consumer);
        if !consumer.in_line && consumer.wants_turn() {
            consumer.in_line = true;
            self.turns += 1;
            self.line.push((consumer.priority, Reverse(self.turns), consumer.holder));
        }
    }
}
