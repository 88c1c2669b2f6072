//! The consumers behind one proxy, and what they have been given. They outlast sessions, and sessions notice nothing.
//!
//! A delivery from an earlier session has been requeued by now, so its settlement is dropped.

use std::collections::{BTreeMap, VecDeque};

use super::letter::Note;
use crate::collections::ChunkedSlab;
use crate::command::{
    Answer, ConsumerKey, Credit, Delivery, DeliveryTracking, Outbox, Receipt, Subscription, ToQueue, ToSession,
};
use crate::id::SessionId;

struct Consumer {
    session: SessionId,
    subscription: Subscription,
    /// The session has had its answer.
    is_confirmed: bool,
    is_paused: bool,
    has_been_served: bool,
    /// This session's queue has yet to hear of it.
    is_unknown: bool,
    /// The credit that is left by the session's count, and by the queue's. They weigh a message differently.
    credit_bytes: isize,
    credit_at_host: isize,
    /// How often this session's queue has asked for a loan without an answer yet.
    open_asks: u32,
    /// Its deliveries as its session counts them, now and when the queue last heard of it anew.
    delivery_count: u64,
    count_at_renewal: u64,
    is_draining: bool,
}

#[derive(Default)]
pub struct Subscriptions {
    consumers: BTreeMap<ConsumerKey, Consumer>,
    /// The queue's receipts, each with the count of `breaks` at its time.
    receipts: ChunkedSlab<(u64, Receipt)>,
    /// The sessions whose loans the queue has neither used nor repaid, in order.
    lenders: VecDeque<SessionId>,
    breaks: u64,
}

impl Subscriptions {
    pub fn are_empty(&self) -> bool {
        self.consumers.is_empty() && self.lenders.is_empty()
    }

    pub fn add(&mut self, key: ConsumerKey, session: SessionId, subscription: Subscription) -> Note {
        let credit = subscription.credit_bytes as isize;
        let (is_confirmed, is_paused, has_been_served, is_unknown, open_asks) = Default::default();
        let consumer = Consumer {
            session,
            subscription,
            is_confirmed,
            is_paused,
            has_been_served,
            is_unknown,
            credit_bytes: credit,
            credit_at_host: credit,
            open_asks,
            delivery_count: 0,
            count_at_renewal: 0,
            is_draining: false,
        };
        self.consumers.insert(key, consumer);
        Note::Consume(key, session, subscription)
    }

    pub fn remove(&mut self, key: ConsumerKey) {
        self.consumers.remove(&key);
    }

    /// Makes a session's command one for the queue, if that has to hear of it.
    pub fn translate(&mut self, mut command: ToQueue, is_attached: bool, outbox: &mut Outbox) -> Option<ToQueue> {
        let consumer = command.consumer_mut().and_then(|key| self.consumers.get_mut(key));
        match (&mut command, consumer) {
            (ToQueue::Settle(receipt, _), _) => {
                *receipt = self.receipts.remove(receipt.0 as usize).filter(|it| it.0 == self.breaks)?.1;
            }
            (ToQueue::TakeBack(_), _) => {}
            (ToQueue::CreditBytes(_, bytes), Some(consumer)) => {
                consumer.credit_bytes += *bytes as isize;
                *bytes = usize::try_from(consumer.credit_bytes - consumer.credit_at_host).ok()?;
                consumer.credit_at_host = consumer.credit_bytes;
            }
            (ToQueue::SetCredit(_, limit), Some(consumer)) => {
                consumer.subscription.credit = Credit::UpTo(*limit);
                *limit = limit.saturating_sub(consumer.count_at_renewal);
            }
            (ToQueue::Drain(_), Some(consumer)) => consumer.is_draining = true,
            (ToQueue::MustBorrow(_, must_borrow), Some(consumer)) => consumer.subscription.must_borrow = *must_borrow,
            (ToQueue::Pause(_), Some(consumer)) => consumer.is_paused = true,
            (ToQueue::Deny(_), Some(consumer)) => consumer.open_asks = consumer.open_asks.checked_sub(1)?,
            (ToQueue::Lend { lender, was_asked, .. }, Some(consumer)) if is_attached => {
                *was_asked &= consumer.open_asks > 0;
                consumer.open_asks -= u32::from(*was_asked);
                self.lenders.push_back(*lender);
            }
            (ToQueue::Lend { lender, .. }, _) => {
                outbox.to_session(*lender, ToSession::Repay);
                return None;
            }
            _ => return None,
        }
        Some(command)
    }

    /// Gives a delivery a receipt of the proxy's own.
    pub fn keep(&mut self, delivery: &mut Delivery) {
        if let DeliveryTracking::Kept(receipt) = &mut delivery.tracking {
            *receipt = Receipt(self.receipts.insert((self.breaks, *receipt)) as u32);
        }
    }

    pub fn repay(&mut self, outbox: &mut Outbox) {
        self.lenders.pop_front().inspect(|lender| outbox.to_session(*lender, ToSession::Repay));
    }

    /// Passes on what the queue says to a consumer.
    pub fn relay(&mut self, key: ConsumerKey, charged: usize, mut command: ToSession, outbox: &mut Outbox) {
        if let ToSession::Deliver { delivery, was_lent, .. } = &mut command {
            self.keep(delivery);
            self.lenders.pop_front_if(|_| *was_lent);
        }
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        match &mut command {
            ToSession::Deliver { delivery, .. } => {
                consumer.credit_bytes -= delivery.message.weight() as isize;
                consumer.credit_at_host -= charged as isize;
                consumer.has_been_served = true;
                consumer.delivery_count += 1;
            }
            ToSession::Drained(_, delivery_count) => {
                *delivery_count += consumer.count_at_renewal;
                (consumer.delivery_count, consumer.is_draining) = (*delivery_count, false);
            }
            ToSession::Borrow(_) => consumer.open_asks += 1,
            ToSession::Answer(Answer::Consuming(_)) if consumer.is_confirmed => return,
            ToSession::Answer(Answer::Consuming(given)) => (*given, consumer.is_confirmed) = (key, true),
            ToSession::Answer(answer) => return self.end(key, std::mem::replace(answer, Answer::Done), outbox),
            _ => return self.end(key, Answer::Gone, outbox),
        }
        outbox.to_session(consumer.session, command);
    }

    /// The consumer is cancelled, or gets `answer` if it has had none yet.
    fn end(&mut self, key: ConsumerKey, answer: Answer, outbox: &mut Outbox) {
        match self.consumers.remove(&key) {
            Some(it) if it.is_confirmed => outbox.to_session(it.session, ToSession::Cancelled(it.subscription.key)),
            Some(it) => outbox.answer(it.session, answer),
            None => {}
        }
    }

    /// Ends those that wait for their answer, and with `is_final` all others too.
    pub fn end_all(&mut self, is_final: bool, answer: impl Fn() -> Answer, outbox: &mut Outbox) {
        let doomed = self.consumers.iter().filter(|(_, consumer)| is_final || !consumer.is_confirmed);
        Vec::from_iter(doomed.map(|(key, _)| *key)).into_iter().for_each(|key| self.end(key, answer(), outbox));
    }

    pub fn note_break(&mut self, outbox: &mut Outbox) {
        self.breaks += 1;
        self.lenders.drain(..).for_each(|lender| outbox.to_session(lender, ToSession::Repay));
        self.consumers.values_mut().for_each(|consumer| consumer.open_asks = 0);
    }

    pub fn begin_session(&mut self) {
        self.consumers.values_mut().for_each(|consumer| consumer.is_unknown = !consumer.is_paused);
    }

    /// What makes them known to a new session. Those that have only stood by so far are left out unless `with_all`.
    pub fn renew(&mut self, with_all: bool) -> Vec<Note> {
        let (mut notes, is_due) = (Vec::new(), |it: &Consumer| with_all || it.has_been_served || !it.is_confirmed);
        for (key, consumer) in self.consumers.iter_mut().filter(|(_, it)| it.is_unknown && !it.is_paused && is_due(it))
        {
            consumer.is_unknown = false;
            consumer.credit_at_host = consumer.credit_bytes.max(0);
            consumer.count_at_renewal = consumer.delivery_count;
            let (mut wanted, credit_bytes) = (consumer.subscription, consumer.credit_at_host as usize);
            if let Credit::UpTo(limit) = &mut wanted.credit {
                *limit = limit.saturating_sub(consumer.delivery_count);
            }
            // A quorum queue refuses a consumer that begins with a global prefetch, but not one that comes to have it.
            let must_borrow = wanted.must_borrow && !consumer.is_confirmed;
            if must_borrow == wanted.must_borrow {
                notes.push(Note::Consume(*key, consumer.session, Subscription { credit_bytes, ..wanted }));
            } else {
                notes.push(Note::Consume(
                    *key,
                    consumer.session,
                    Subscription { credit_bytes: 0, must_borrow, ..wanted },
                ));
                notes.extend(
                    [ToQueue::MustBorrow(*key, true), ToQueue::CreditBytes(*key, credit_bytes)].map(Note::Tell),
                );
            }
            if consumer.is_draining {
                notes.push(Note::Tell(ToQueue::Drain(*key)));
            }
        }
        notes
    }
}
