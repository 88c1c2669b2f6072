//! The commands that sessions and other queues send to a queue, and the deliveries that follow from them.

use std::collections::VecDeque;

use super::queue::{Queue, QueueContext, STEPS_PER_COMMAND, STEPS_PER_TIMER, saturated};
use crate::command::{
    Answer, ConsumerKey, Delivery, DeliveryTracking, Modification, Outbox, QueueRequest, Receipt, Settlement, ToQueue,
    ToSession,
};
use crate::id::SessionId;
use crate::queue::consumers::{DeliveryOrigin, UnackedEntry};
use crate::queue::dead_letters::Forwarder;
use crate::queue::paging::{FetchedRecords, QueueStore};
use crate::queue::queue_entry::QueueEntry;
use crate::queue::queue_lane::QueueLane;
use crate::statistics::Stat;

impl Queue {
    /// Handles acks that have come in a row, and only then uses the credit that they have freed.
    #[inline(always)]
    pub fn ack_all(&mut self, receipts: impl Iterator<Item = Receipt>, context: &mut QueueContext<'_>) {
        let mut store = self.store(context.storage);
        for receipt in receipts {
            if self.features.is_none() && self.is_in_use() {
                self.deliveries.unacked.release(receipt, &mut store, |holder| self.consumers.release(holder));
                self.deliveries.traffic.count(Stat::Ack, 1);
                self.deliveries.active_at = store.now();
            } else {
                self.settle(receipt, Settlement::Ack, &mut store);
            }
        }
        if self.ready.totals().count > 0 || self.features.is_some() {
            self.dispatch(STEPS_PER_COMMAND, context);
        }
    }

    pub fn handle(&mut self, command: ToQueue, context: &mut QueueContext<'_>) {
        let mut store = self.store(context.storage);
        match command {
            ToQueue::Settle(receipt, settlement) => {
                self.settle(receipt, settlement, &mut store);
                if self.ready.totals().count == 0 && self.features.is_none() {
                    return;
                }
            }
            ToQueue::Modify(receipt, modification) => self.modify(receipt, *modification, &mut store),
            ToQueue::Refused { number, .. } | ToQueue::Answered(number) | ToQueue::MoreAnswers(number, _)
                if !Forwarder::has_sent(number, &store) => {}
            ToQueue::MoreAnswers(number, more) => {
                if let Some(deferred) = self.deferred_mut() {
                    deferred.expect(number, more);
                }
            }
            ToQueue::Refused { number, by } => {
                if let Some(deferred) = self.deferred_mut() {
                    deferred.refused(number, by);
                }
            }
            ToQueue::Answered(number) => {
                if let Some(deferred) = self.deferred_mut() {
                    deferred.answered(number, &mut store);
                }
            }
            ToQueue::Request(session, request) if !self.is_in_use() && !matches!(request, QueueRequest::Cancel(_)) => {
                self.lifecycle.answer_gone(session, &self.placed, &mut store, context.outbox);
            }
            _ if !self.is_in_use() => self.handle_while_deleted(command, context.outbox),
            ToQueue::TakeBack(delivery) => self.take_back(*delivery, &mut store),
            ToQueue::CreditBytes(consumer, bytes) => self.consumers.add_credit_bytes(consumer, bytes),
            ToQueue::SetCredit(consumer, limit) => self.consumers.set_credit(consumer, limit),
            ToQueue::Drain(consumer) => self.consumers.begin_drain(consumer),
            ToQueue::MustBorrow(consumer, must_borrow) => {
                self.consumers.set_must_borrow(consumer, must_borrow, store.storage.memory.is_capping);
            }
            ToQueue::Pause(consumer) => self.consumers.pause(consumer),
            ToQueue::HasAbsentConsumers(has_absent) => self.follow_absence(has_absent, context),
            ToQueue::AnswerUpdate(..) => debug_assert!(false, "only a stream asks a consumer where it starts"),
            ToQueue::Deny(consumer) => self.consumers.deny(consumer),
            ToQueue::Lend { consumer, lender, was_asked } => self.use_loan(consumer, lender, was_asked, context),
            ToQueue::Request(session, request) => self.answer(session, request, context),
        }
        self.dispatch(STEPS_PER_COMMAND, context);
    }

    /// Puts back a no-ack delivery that never reached its client.
    #[inline(never)]
    fn take_back(&mut self, delivery: Delivery, store: &mut QueueStore<'_>) {
        if let DeliveryTracking::GivenUp { position } = delivery.tracking {
            let entry = QueueEntry::new(delivery.message, position);
            store.admit(&entry);
            self.ready.put_back(entry, store);
        }
    }

    #[cold]
    fn follow_absence(&mut self, has_absent: bool, context: &mut QueueContext<'_>) {
        self.consumers.set_has_absent(has_absent);
        if self.placed.definition.auto_delete && self.consumers.are_all_gone() {
            self.delete(None, context);
        }
    }

    /// Delivers one message out of a global prefetch, or else repays the loan.
    #[inline(never)]
    fn use_loan(&mut self, consumer: ConsumerKey, lender: SessionId, was_asked: bool, context: &mut QueueContext<'_>) {
        let mut store = self.store(context.storage);
        let mut steps = STEPS_PER_COMMAND;
        let has_next = self.has_next(&mut steps, &mut store);
        let mut is_used = false;
        self.consumers.lend(consumer, was_asked, |consumer| {
            if has_next && let Some(entry) = self.ready.pop(&mut store) {
                self.deliveries.deliver(entry, consumer, DeliveryOrigin::Borrowed, &mut store, context.outbox);
                is_used = true;
            }
        });
        if !is_used {
            context.outbox.to_session(lender, ToSession::Repay);
        }
    }

    /// Called when the shard starts or stops capping the consumers that have no prefetch.
    pub(crate) fn follow_capping(&mut self, context: &mut QueueContext<'_>) {
        self.consumers.follow_capping(context.storage.memory.is_capping);
        if self.consumers.has_waiting() {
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

    /// Handles a command for a queue that no longer exists.
    pub fn handle_when_gone(command: ToQueue, outbox: &mut Outbox) {
        match command {
            ToQueue::Request(session, _) => outbox.answer(session, Answer::Gone),
            ToQueue::Lend { lender, .. } => outbox.to_session(lender, ToSession::Repay),
            _ => {}
        }
    }

    /// Takes the result of a fetch, and delivers what has become available.
    pub fn load(&mut self, fetched: &FetchedRecords, context: &mut QueueContext<'_>) {
        let mut store = self.store(context.storage);
        let delivered = self.delivered_before_start.existing();
        if fetched.lane == QueueLane::DELETION {
            return self.lifecycle.committed(&self.placed, &mut store, context.outbox);
        }
        store.storage.statistics.messages_read += fetched.records.len() as u64;
        let prepare = |entry: &mut QueueEntry| {
            entry.redelivered |=
                delivered.zip(entry.location).is_some_and(|(delivered, location)| delivered.contains(location))
        };
        match &mut self.features {
            None => self.ready.load(fetched, prepare, &mut store),
            Some(features) => features.load(fetched, prepare, &mut self.ready, &mut store),
        }
        self.dispatch(STEPS_PER_TIMER, context);
    }

    /// Whether the first ready message is in memory and may be delivered.
    #[inline]
    fn has_next(&mut self, steps: &mut u32, store: &mut QueueStore<'_>) -> bool {
        match &mut self.features {
            None => self.ready.front(store).is_some(),
            Some(features) => features.clear_front(steps, self.consumers.reserved(), &mut self.ready, store),
        }
    }

    /// Delivers ready messages until none is left, no client can take one, or the next must be fetched.
    #[inline]
    pub(super) fn dispatch(&mut self, mut steps: u32, context: &mut QueueContext<'_>) {
        let mut store = self.store(context.storage);
        if let Some(features) = &mut self.features {
            features.run_due_work(&mut steps, &mut self.ready, &mut store);
            if features.is_too_long(&self.ready, self.consumers.reserved()) {
                self.has_next(&mut steps, &mut store);
            }
        }
        while let Some(&(session, stat)) = self.pending_gets.existing().and_then(VecDeque::front) {
            let answer = match self.has_next(&mut steps, &mut store).then(|| self.ready.pop(&mut store)).flatten() {
                None if self.ready.totals().count > 0 => return,
                None => {
                    self.deliveries.traffic.count(Stat::GetEmpty, 1);
                    Answer::Empty
                }
                Some(entry) => {
                    let delivery = self.deliveries.get(entry, stat, &mut store);
                    Answer::Got { delivery, messages_left: saturated(self.ready.totals().count) }
                }
            };
            context.outbox.answer(session, answer);
            self.pending_gets.get().pop_front();
        }
        while self.ready.totals().count > self.consumers.reserved() as u64
            && self.consumers.has_waiting()
            && self.has_next(&mut steps, &mut store)
            && let Some(consumer) = self.consumers.next_turn()
        {
            if consumer.must_borrow {
                context.outbox.to_session(consumer.session, ToSession::Borrow(consumer.subscription));
            } else if let Some(entry) = self.ready.pop(&mut store) {
                if consumer.no_ack
                    && self.features.is_none()
                    && let QueueEntry { message: Some(message), location: None, redelivered: false, .. } = &entry
                {
                    let waited = store.now().saturating_sub(entry.arrived_at());
                    self.deliveries.give_up(message, (entry.position, waited), consumer, &mut store, context.outbox);
                    store.release(entry);
                } else {
                    self.deliveries.deliver(entry, consumer, DeliveryOrigin::OwnCredit, &mut store, context.outbox);
                }
            }
        }
        self.consumers.note_backlog(self.ready.totals().count, store.storage.now);
        if self.consumers.has_draining() {
            self.consumers.end_drains(self.ready.totals().count, context.outbox);
        }
        if self.is_swept && self.ready.totals().count == 0 {
            self.ready.shrink();
        }
    }

    /// Removes a delivery from the unacked messages, and frees its consumer's credit.
    #[inline(always)]
    fn take_unacked(&mut self, receipt: Receipt, store: &mut QueueStore<'_>) -> Option<QueueEntry> {
        let Some(UnackedEntry { entry, holder }) = self.deliveries.unacked.take(receipt, store) else {
            // A deletion discards the unacked messages, whose settlements may still be on their way.
            debug_assert!(!self.is_in_use(), "a receipt is settled once");
            return None;
        };
        if let Some(holder) = holder {
            self.consumers.release(holder);
        }
        self.deliveries.active_at = store.now();
        Some(entry)
    }

    #[inline(never)]
    fn modify(&mut self, receipt: Receipt, modification: Modification, store: &mut QueueStore<'_>) {
        if self.features.is_none() {
            self.settle(receipt, modification.settlement(), store);
        } else if let Some(entry) = self.take_unacked(receipt, store)
            && let Some(features) = &mut self.features
        {
            features.modify(entry, modification, &mut self.ready, store);
        }
    }

    fn settle(&mut self, receipt: Receipt, settlement: Settlement, store: &mut QueueStore<'_>) {
        let Some(mut entry) = self.take_unacked(receipt, store) else { return };
        self.deliveries.traffic.count(Stat::Ack, (settlement == Settlement::Ack).into());
        match (&mut self.features, settlement) {
            (Some(features), _) => features.settle(entry, settlement, &mut self.ready, store),
            (None, Settlement::Ack | Settlement::Sent | Settlement::Discard) => store.release(entry),
            (None, Settlement::Requeue { .. } | Settlement::Interrupted | Settlement::Unseen) => {
                entry.redelivered |= settlement != Settlement::Unseen;
                self.ready.put_back(entry, store);
            }
        }
    }
}
