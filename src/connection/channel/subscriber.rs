//! The consuming side of a channel: its consumers, their deliveries, their credit and their settlements.
//!
//! A queue sends a consumer only as many bytes as it has credit for. Credit goes back while the socket keeps up, and is
//! withheld while it does not, so a consumer that stops reading holds a bounded amount and delays nobody.

use std::ops::Range;

use super::ack_timeout::AckTimeout;
use super::deliveries::{Deliveries, Unsettled};
use super::global_prefetch::GlobalPrefetch;
use super::reach::Reach;
use crate::collections::{ChunkedSlab, GradualMap};
use crate::command::{
    ConsumerKey, Custody, Delivery, Outbox, Request, Settlement, Subscription, SubscriptionKey, ToQueue,
};
use crate::connection::facts::{ChannelFacts, ConsumerFacts, Terms};
use crate::connection::session::{Context, Session};
use crate::id::{ChannelId, Name, QueueHandle};
use crate::limits;
use crate::message::DIRECT_REPLY_TO;
use crate::protocol::{Method, Refusal, ReplyCode};
use crate::statistics::{Meter, Stat};

#[derive(Debug)]
struct Consumer {
    terms: Terms,
    queue: QueueHandle,
    prefetch: u16,
    /// Known from the queue's answer until the cancel is sent. Outside that time nothing may be sent in its name.
    key: Option<ConsumerKey>,
    credit_bytes: usize,
    owed_bytes: usize,
    /// Its place among those who wait for the global prefetch.
    place_in_line: Option<u64>,
}

impl Consumer {
    #[inline]
    fn return_credit(&mut self, session: &mut Session, outbox: &mut Outbox) {
        let Some(key) = self.key.filter(|_| 2 * self.owed_bytes >= self.credit_bytes) else { return };
        if session.output.is_congested() {
            session.withholds_credit = true;
        } else {
            session.owed_credit_bytes -= self.owed_bytes;
            outbox.to_queue(self.queue, ToQueue::Credit(key, std::mem::take(&mut self.owed_bytes)));
        }
    }
}

#[derive(Debug)]
pub struct Subscriber {
    pub channel: ChannelId,
    consumers: ChunkedSlab<Consumer>,
    by_tag: GradualMap<Name, SubscriptionKey>,
    /// For the consumers that start from now on.
    prefetch: u16,
    global: GlobalPrefetch,
    /// The consumer of direct replies, and the name of its queue.
    replies: Option<(SubscriptionKey, Name)>,
    pub deliveries: Deliveries,
    pub reach: Reach,
    pub meter: Meter,
}

impl Subscriber {
    pub fn new(channel: ChannelId, meter: Meter) -> Self {
        let (consumers, by_tag, global, deliveries, reach) = Default::default();
        Self { channel, consumers, by_tag, prefetch: 0, global, replies: None, deliveries, reach, meter }
    }

    /// The publishing side has yet to fill in its part.
    pub fn facts(&self) -> ChannelFacts {
        let consumers = self.consumers.iter().filter(|(_, it)| it.key.is_some()).map(|(key, it)| ConsumerFacts {
            key: SubscriptionKey(key as u32),
            queue: it.queue,
            prefetch: it.prefetch,
            terms: it.terms.clone(),
        });
        ChannelFacts {
            id: self.channel,
            confirms: false,
            prefetch: self.prefetch,
            global_prefetch: self.global.limit(),
            unacked: self.deliveries.unsettled_count(),
            unconfirmed: 0,
            uncommitted: None,
            traffic: self.meter.own,
            consumers: consumers.collect(),
        }
    }

    pub fn request_for_get(&self, no_ack: bool) -> Request {
        let is_beyond_cap = !no_ack && self.deliveries.unsettled_count() >= limits::UNACKED_CAP as usize;
        if is_beyond_cap { Request::GetBeyondCap } else { Request::Get { no_ack } }
    }

    pub fn queue_of(&self, consumer: SubscriptionKey) -> &Name {
        &self.consumers[consumer.0 as usize].terms.queue
    }

    /// The queues that it consumes from, but for that of its direct replies.
    pub fn queues(&self) -> impl Iterator<Item = &Name> {
        self.consumers.iter().map(|(_, it)| &it.terms.queue).filter(|queue| queue.as_str() != DIRECT_REPLY_TO)
    }

    pub fn reply_queue(&self) -> Option<&Name> {
        self.replies.as_ref().map(|(_, queue)| queue)
    }

    pub fn set_reply_queue(&mut self, consumer: SubscriptionKey, queue: Name) {
        self.replies = Some((consumer, queue));
    }

    /// As in RabbitMQ, setting a prefetch per consumer lifts the global one. Returns whether the global one has come or
    /// gone, of which [`Subscriber::announce_global_prefetch`] must then tell the queues.
    pub fn set_prefetch(&mut self, count: u16, global: bool, outbox: &mut Outbox) -> bool {
        let was_on = self.global.is_on();
        self.global.set_limit(if global { count } else { 0 });
        if !global {
            self.prefetch = count;
        }
        self.lend_to_waiting(outbox);
        was_on != self.global.is_on()
    }

    /// Tells the queues of the consumers with these keys whether they must borrow from a global prefetch.
    pub fn announce_global_prefetch(&mut self, keys: Range<usize>, outbox: &mut Outbox) {
        for key in keys {
            if let Some(consumer) = self.consumers.get_mut(key).filter(|consumer| !consumer.terms.no_ack)
                && let Some(key) = consumer.key
            {
                if !self.global.is_on() {
                    self.global.leave_line(consumer.place_in_line.take());
                }
                outbox.to_queue(consumer.queue, ToQueue::MustBorrow(key, self.global.is_on()));
            }
        }
    }

    pub fn check_tag_is_free(&self, tag: &str) -> Result<(), Refusal> {
        if self.by_tag.contains_key(tag.as_bytes()) {
            return Err(ReplyCode::NotAllowed.because(format!("attempt to reuse consumer tag '{tag}'")));
        }
        Ok(())
    }

    /// Asks the queue to add a consumer. Its answer goes to [`Subscriber::confirm`] or leads to [`Subscriber::forget`].
    pub fn subscribe(
        &mut self,
        queue: QueueHandle,
        terms: Terms,
        session: &mut Session,
        outbox: &mut Outbox,
    ) -> SubscriptionKey {
        session.consumers += 1;
        // The more consumers share a socket, the less each gets, so that their sum grows slowly.
        let credit_bytes = (4 * limits::CONSUMER_CREDIT_BYTES / session.consumers)
            .clamp(limits::CONSUMER_MIN_CREDIT_BYTES, limits::CONSUMER_CREDIT_BYTES)
            .min(session.output.share_bytes());
        let Terms { no_ack, exclusive, priority, .. } = terms;
        let tag = terms.tag.clone();
        let (prefetch, must_borrow) = if no_ack { (0, false) } else { (self.prefetch, self.global.is_on()) };
        let consumer = Consumer { terms, queue, prefetch, key: None, credit_bytes, owed_bytes: 0, place_in_line: None };
        let key = SubscriptionKey(self.consumers.insert(consumer) as u32);
        self.by_tag.insert(tag, key);
        self.reach.add(queue.shard);
        let subscription = Subscription { key, no_ack, exclusive, priority, prefetch, credit_bytes, must_borrow };
        outbox.to_queue(queue, ToQueue::Request(self.channel, Request::Consume(subscription)));
        key
    }

    /// Returns the consumer's tag.
    pub fn confirm(&mut self, subscription: SubscriptionKey, key: ConsumerKey) -> &Name {
        let consumer = &mut self.consumers[subscription.0 as usize];
        consumer.key = Some(key);
        &consumer.terms.tag
    }

    pub fn find(&self, tag: &str) -> Option<SubscriptionKey> {
        self.by_tag.get(tag.as_bytes()).copied()
    }

    pub fn has_consumers(&self) -> bool {
        !self.consumers.is_empty()
    }

    /// At most `most` keys from `from` on, which may or may not have consumers.
    pub fn consumer_keys(&self, from: usize, most: usize) -> Range<usize> {
        from..self.consumers.key_bound().min(from + most)
    }

    /// Stops the deliveries to the consumers with these keys, for a channel that closes.
    pub fn pause(&self, keys: Range<usize>, outbox: &mut Outbox) {
        for consumer in keys.filter_map(|key| self.consumers.get(key)) {
            if let Some(key) = consumer.key {
                outbox.to_queue(consumer.queue, ToQueue::Pause(key));
            }
        }
    }

    /// Returns how many answers to expect.
    pub fn cancel_all(&mut self, keys: Range<usize>, outbox: &mut Outbox) -> usize {
        let mut count = 0;
        for key in keys {
            if self.consumers.get(key).is_some_and(|consumer| consumer.key.is_some()) {
                self.cancel(SubscriptionKey(key as u32), outbox);
                count += 1;
            }
        }
        count
    }

    pub fn forget_all(&mut self, keys: Range<usize>, session: &mut Session) {
        for key in keys {
            if self.consumers.get(key).is_some() {
                self.forget(SubscriptionKey(key as u32), session);
            }
        }
    }

    /// Asks the queue to remove a consumer. Deliveries may still come until it answers.
    pub fn cancel(&mut self, subscription: SubscriptionKey, outbox: &mut Outbox) {
        let consumer = &mut self.consumers[subscription.0 as usize];
        if let Some(key) = consumer.key.take() {
            outbox.to_queue(consumer.queue, ToQueue::Request(self.channel, Request::Cancel(key)));
        }
        self.global.leave_line(consumer.place_in_line.take());
    }

    /// Returns the consumer's tag.
    pub fn forget(&mut self, subscription: SubscriptionKey, session: &mut Session) -> Name {
        let consumer = self.consumers.remove(subscription.0 as usize).expect("a consumer is forgotten once");
        self.by_tag.remove(&consumer.terms.tag);
        self.replies.take_if(|(key, _)| *key == subscription);
        self.global.leave_line(consumer.place_in_line);
        session.consumers -= 1;
        session.owed_credit_bytes -= consumer.owed_bytes;
        consumer.terms.tag
    }

    /// The consumer's queue is gone. One that is being cancelled anyway is left to its answer.
    pub fn cancelled_by_queue(&mut self, subscription: SubscriptionKey, session: &mut Session) {
        if self.consumers[subscription.0 as usize].key.is_some() {
            let tag = self.forget(subscription, session);
            if session.capabilities.consumer_cancel_notify {
                session.output.method(self.channel.number, &Method::BasicCancel { consumer_tag: &tag, nowait: true });
            }
        }
    }

    #[inline]
    pub fn deliver(
        &mut self,
        to: SubscriptionKey,
        delivery: Delivery,
        was_lent: bool,
        session: &mut Session,
        Context { outbox, now, .. }: &mut Context<'_>,
    ) {
        let consumer = &mut self.consumers[to.0 as usize];
        let Delivery { message, custody, redelivered } = delivery;
        self.meter.count(Stat::delivery(consumer.terms.no_ack), 1);
        if redelivered {
            self.meter.count(Stat::Redeliver, 1);
        }
        let unsettled = custody.receipt().filter(|_| !consumer.terms.no_ack).map(|receipt| {
            let deadline = consumer.terms.ack_timeout.starting(*now);
            session.expect_ack_by(deadline.at);
            Unsettled { queue: consumer.queue, receipt, is_prefetched: true, deadline }
        });
        let (consumer_tag, delivery_tag) = (consumer.terms.tag.as_bytes(), self.deliveries.add(unsettled));
        let (exchange, routing_key) = message.address();
        let method = Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key };
        session.output.message(self.channel.number, &method, &message);
        match custody {
            Custody::Kept(receipt) if consumer.terms.no_ack => {
                outbox.to_queue(consumer.queue, ToQueue::Settle(receipt, Settlement::Sent))
            }
            Custody::Kept(_) if !was_lent => self.global.occupy(),
            _ => {}
        }
        consumer.owed_bytes += message.weight();
        session.owed_credit_bytes += message.weight();
        consumer.return_credit(session, outbox);
    }

    /// Sends back a delivery that has reached a closing channel.
    pub fn bounce(&self, to: SubscriptionKey, delivery: Delivery, outbox: &mut Outbox) {
        let command = match delivery.custody {
            Custody::Kept(receipt) => ToQueue::Settle(receipt, Settlement::Unseen),
            Custody::GivenUp { .. } => ToQueue::TakeBack(delivery.into()),
        };
        outbox.to_queue(self.consumers[to.0 as usize].queue, command);
    }

    /// Answers a `basic.get`.
    pub fn hand_over(
        &mut self,
        queue: QueueHandle,
        no_ack: bool,
        ack_timeout: AckTimeout,
        (delivery, message_count): (Delivery, u32),
        session: &mut Session,
        Context { outbox, now, .. }: &mut Context<'_>,
    ) {
        let Delivery { message, custody, redelivered } = delivery;
        self.meter.count(Stat::get(no_ack), 1);
        self.meter.count(Stat::Redeliver, redelivered.into());
        let delivery_tag = self.deliveries.add(custody.receipt().filter(|_| !no_ack).map(|receipt| {
            let deadline = ack_timeout.starting(*now);
            session.expect_ack_by(deadline.at);
            Unsettled { queue, receipt, is_prefetched: false, deadline }
        }));
        let (exchange, routing_key) = message.address();
        let method = Method::BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count };
        session.output.message(self.channel.number, &method, &message);
        if let Some(receipt) = custody.receipt().filter(|_| no_ack) {
            outbox.to_queue(queue, ToQueue::Settle(receipt, Settlement::Sent));
        }
    }

    /// Returns what [`Deliveries::take`] does.
    #[inline]
    pub fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        settlement: Settlement,
        outbox: &mut Outbox,
    ) -> Result<Option<u64>, Refusal> {
        let unfinished = self.deliveries.take(tag, multiple, |_, unsettled| {
            send_settlement(unsettled, settlement, &mut self.global, &mut self.meter, outbox)
        })?;
        self.lend_to_waiting(outbox);
        Ok(unfinished)
    }

    /// Returns whether no delivery up to `last_tag` is left.
    pub fn settle_through(&mut self, last_tag: u64, most: usize, settlement: Settlement, outbox: &mut Outbox) -> bool {
        let is_done = self.deliveries.take_through(last_tag, most, |_, unsettled| {
            send_settlement(unsettled, settlement, &mut self.global, &mut self.meter, outbox)
        });
        self.lend_to_waiting(outbox);
        is_done
    }

    /// Settles a delivery that a transaction has taken.
    pub fn settle_taken(&mut self, unsettled: Unsettled, settlement: Settlement, outbox: &mut Outbox) {
        send_settlement(unsettled, settlement, &mut self.global, &mut self.meter, outbox);
        self.lend_to_waiting(outbox);
    }

    pub fn return_credit(&mut self, session: &mut Session, outbox: &mut Outbox) {
        self.consumers.values_mut().for_each(|consumer| consumer.return_credit(session, outbox));
    }

    /// A queue asks for a share of the global prefetch.
    pub fn borrow(&mut self, subscription: SubscriptionKey, outbox: &mut Outbox) {
        let consumer = &mut self.consumers[subscription.0 as usize];
        let Some(key) = consumer.key else { return };
        if self.global.try_lend() {
            return outbox
                .to_queue(consumer.queue, ToQueue::Lend { consumer: key, lender: self.channel, was_asked: true });
        }
        outbox.to_queue(consumer.queue, ToQueue::Deny(key));
        consumer.place_in_line.get_or_insert_with(|| self.global.join_line(subscription));
    }

    pub fn repay(&mut self, outbox: &mut Outbox) {
        self.global.release();
        self.lend_to_waiting(outbox);
    }

    #[inline]
    fn lend_to_waiting(&mut self, outbox: &mut Outbox) {
        while let Some(subscription) = self.global.next_borrower() {
            let consumer = &mut self.consumers[subscription.0 as usize];
            consumer.place_in_line = None;
            let key = consumer.key.expect("a consumer leaves the line when it is cancelled");
            outbox.to_queue(consumer.queue, ToQueue::Lend { consumer: key, lender: self.channel, was_asked: false });
        }
    }
}

#[inline]
fn send_settlement(
    unsettled: Unsettled,
    settlement: Settlement,
    global: &mut GlobalPrefetch,
    meter: &mut Meter,
    outbox: &mut Outbox,
) {
    meter.count(Stat::Ack, (settlement == Settlement::Ack).into());
    outbox.to_queue(unsettled.queue, ToQueue::Settle(unsettled.receipt, settlement));
    if unsettled.is_prefetched {
        global.release();
    }
}
