//! The consumers behind one proxy, and their unsettled deliveries.
//!
//! Consumers outlast the proxy's sessions with hosts: they subscribe again to each new host, and their clients notice
//! nothing. A delivery from an earlier host session has been requeued by now, so its settlement is dropped.

use std::collections::{BTreeMap, VecDeque};

use crate::cluster::peer::ProxyCommand;
use crate::collections::ChunkedSlab;
use crate::command::{
    Answer, ConsumerKey, Credit, Delivery, DeliveryTracking, Outbox, ReadFrom, ReadOptions, Receipt, Subscription,
    ToQueue, ToSession,
};
use crate::id::SessionId;

/// Which consumers subscribe to a new host now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resubscribe {
    All,
    /// Leaves out the confirmed consumers that have never had a delivery, so that the single active consumer comes
    /// first.
    AllButStandbys,
}

/// What a proxy keeps of one consumer, so that it can subscribe the consumer to a new host.
struct ProxyConsumer {
    session: SessionId,
    subscription: Subscription,
    /// For a stream's consumer. The start moves on as the host reports how far the consumer has come.
    read: Option<Box<ReadOptions>>,
    /// Whether the client's session has had the answer to its consume.
    is_confirmed: bool,
    is_paused: bool,
    has_been_served: bool,
    /// Whether the current host has yet to hear of the consumer.
    is_unknown: bool,
    /// The credit that is left by the count of the client's session, and by the host's. They weigh a message
    /// differently.
    credit_bytes: isize,
    credit_at_host: isize,
    /// How many of the current host's requests to borrow from a shared prefetch limit have had no answer yet.
    open_asks: u32,
    /// The deliveries as the client's session counts them: now, and when the consumer last subscribed to a host.
    delivery_count: u64,
    count_at_renewal: u64,
    is_draining: bool,
}

impl ProxyConsumer {
    fn subscribe(&self, key: ConsumerKey, subscription: Subscription) -> ProxyCommand {
        match &self.read {
            Some(options) => ProxyCommand::Read(key, self.session, subscription, options.clone()),
            None => ProxyCommand::Consume(key, self.session, subscription),
        }
    }

    /// Whether the consumer probably waits behind a single active consumer.
    fn is_standby(&self) -> bool {
        let is_waiting = |options: &ReadOptions| options.group.as_ref().is_some_and(|group| !group.is_resuming);
        self.is_confirmed && self.read.as_deref().map_or(!self.has_been_served, is_waiting)
    }

    /// Notes where a stream's consumer is. A member of a group has no offset unless it is reading.
    fn note_offset(&mut self, offset: Option<u64>) {
        let Some(options) = &mut self.read else { return };
        options.from = offset.map_or(options.from, ReadFrom::Offset);
        if let Some(group) = &mut options.group {
            group.is_resuming = offset.is_some();
        }
    }
}

/// Translates between the consumers of client sessions and the current host of their queue.
#[derive(Default)]
pub struct ProxyConsumers {
    consumers: BTreeMap<ConsumerKey, ProxyConsumer>,
    /// The host's receipts, by the proxy's own. Each has the count of `breaks` at the time of its delivery.
    receipts: ChunkedSlab<(u64, Receipt)>,
    /// The sessions whose loans the queue has neither used nor repaid, in order.
    lenders: VecDeque<SessionId>,
    /// How many sessions with a host have ended.
    breaks: u64,
}

impl ProxyConsumers {
    pub fn is_empty(&self) -> bool {
        self.consumers.is_empty() && self.lenders.is_empty()
    }

    pub fn add(
        &mut self,
        key: ConsumerKey,
        session: SessionId,
        subscription: Subscription,
        read: Option<Box<ReadOptions>>,
    ) -> ProxyCommand {
        let credit = subscription.credit_bytes as isize;
        let consumer = ProxyConsumer {
            session,
            subscription,
            read,
            is_confirmed: false,
            is_paused: false,
            has_been_served: false,
            is_unknown: false,
            credit_bytes: credit,
            credit_at_host: credit,
            open_asks: 0,
            delivery_count: 0,
            count_at_renewal: 0,
            is_draining: false,
        };
        self.consumers.entry(key).insert_entry(consumer).get().subscribe(key, subscription)
    }

    pub fn remove(&mut self, key: ConsumerKey) {
        self.consumers.remove(&key);
    }

    /// Turns a client session's command into one for the host. Returns `None` if the host need not hear of it.
    pub fn translate(&mut self, mut command: ToQueue, is_attached: bool, outbox: &mut Outbox) -> Option<ToQueue> {
        let consumer = command.consumer_mut().and_then(|key| self.consumers.get_mut(key));
        match (&mut command, consumer) {
            (ToQueue::Settle(receipt, _) | ToQueue::Modify(receipt, _), _) => {
                *receipt = self.receipts.remove(receipt.0 as usize).filter(|(breaks, _)| *breaks == self.breaks)?.1;
            }
            (ToQueue::TakeBack(_), _) | (ToQueue::AnswerUpdate(..), Some(_)) => {}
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
        if let Some(lender) = self.lenders.pop_front() {
            outbox.to_session(lender, ToSession::Repay);
        }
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
                consumer.delivery_count = *delivery_count;
                consumer.is_draining = false;
            }
            ToSession::ReadUpTo(_, offset) => return consumer.note_offset(Some(*offset)),
            ToSession::ConsumerUpdate(..) => consumer.note_offset(None),
            ToSession::Borrow(_) => consumer.open_asks += 1,
            ToSession::Answer(Answer::Consuming(_)) if consumer.is_confirmed => return,
            ToSession::Answer(Answer::Consuming(given)) => {
                *given = key;
                consumer.is_confirmed = true;
            }
            ToSession::Answer(answer) => return self.end(key, std::mem::replace(answer, Answer::Done), outbox),
            _ => return self.end(key, Answer::Gone, outbox),
        }
        outbox.to_session(consumer.session, command);
    }

    /// Cancels a consumer, or gives it `answer` if its consume has had no answer yet.
    fn end(&mut self, key: ConsumerKey, answer: Answer, outbox: &mut Outbox) {
        match self.consumers.remove(&key) {
            Some(consumer) if consumer.is_confirmed => {
                outbox.to_session(consumer.session, ToSession::Cancelled(consumer.subscription.key))
            }
            Some(consumer) => outbox.answer(consumer.session, answer),
            None => {}
        }
    }

    pub fn end_all(&mut self, answer: impl Fn() -> Answer, outbox: &mut Outbox) {
        for key in Vec::from_iter(self.consumers.keys().copied()) {
            self.end(key, answer(), outbox);
        }
    }

    /// Ends only the consumers that wait for the answer to their consume.
    pub fn end_unconfirmed(&mut self, answer: impl Fn() -> Answer, outbox: &mut Outbox) {
        let unconfirmed = self.consumers.iter().filter(|(_, consumer)| !consumer.is_confirmed);
        for key in Vec::from_iter(unconfirmed.map(|(key, _)| *key)) {
            self.end(key, answer(), outbox);
        }
    }

    /// Records that the session with the host has ended, and repays the loans that the host had.
    pub fn record_break(&mut self, outbox: &mut Outbox) {
        self.breaks += 1;
        for lender in self.lenders.drain(..) {
            outbox.to_session(lender, ToSession::Repay);
        }
        for consumer in self.consumers.values_mut() {
            consumer.open_asks = 0;
        }
    }

    pub fn begin_session(&mut self) {
        for consumer in self.consumers.values_mut() {
            consumer.is_unknown = !consumer.is_paused;
        }
    }

    /// Returns the commands that subscribe consumers to the current host, which has yet to hear of them.
    pub fn resubscribe(&mut self, which: Resubscribe) -> Vec<ProxyCommand> {
        let mut commands = Vec::new();
        for (key, consumer) in &mut self.consumers {
            let is_standby = consumer.is_standby();
            if !consumer.is_unknown || consumer.is_paused || is_standby && which == Resubscribe::AllButStandbys {
                continue;
            }
            consumer.is_unknown = false;
            consumer.credit_at_host = consumer.credit_bytes.max(0);
            consumer.count_at_renewal = consumer.delivery_count;
            let mut wanted = consumer.subscription;
            let credit_bytes = consumer.credit_at_host as usize;
            if let Credit::UpTo(limit) = &mut wanted.credit {
                *limit = limit.saturating_sub(consumer.delivery_count);
            }
            // A quorum queue refuses a consumer that begins with a global prefetch, but not one that comes to have it.
            let must_borrow = wanted.must_borrow && !consumer.is_confirmed;
            if must_borrow == wanted.must_borrow {
                commands.push(consumer.subscribe(*key, Subscription { credit_bytes, ..wanted }));
            } else {
                commands.push(consumer.subscribe(*key, Subscription { credit_bytes: 0, must_borrow, ..wanted }));
                commands.extend(
                    [ToQueue::MustBorrow(*key, true), ToQueue::CreditBytes(*key, credit_bytes)].map(ProxyCommand::Tell),
                );
            }
            if consumer.is_draining {
                commands.push(ProxyCommand::Tell(ToQueue::Drain(*key)));
            }
        }
        commands
    }
}
