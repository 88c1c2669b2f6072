//! The consuming side of a session: its consumers, their deliveries, their credit and their settlements.

use std::ops::Range;

use super::PrefetchScope;
use super::consumer::{ConsumerTerms, CreditChange, ReadableQueue, SessionConsumer};
use super::global_prefetch::GlobalPrefetch;
use super::on_first_use::SessionSide;
use super::shard_set::ShardSet;
use super::unsettled::{DeliveryTags, UnsettledDeliveries, UnsettledDelivery};
use crate::catalog::Resource;
use crate::client::{Client, ClientContext, Congestion, ConsumerFacts, SessionFacts};
use crate::collections::{ChunkedSlab, GradualMap, LazyBox};
use crate::command::{
    ConsumerKey, Credit, Delivery, DeliveryRun, DeliveryTracking, Modification, Outbox, QueueRequest, ReadFrom,
    Settlement, StreamRequest, Subscription, SubscriptionKey, ToQueue,
};
use crate::id::{Name, QueueHandle, SessionId};
use crate::limits;
use crate::message::{DIRECT_REPLY_TO, Message};
use crate::refusal::{Refusal, RefusalKind};
use crate::statistics::{CountedQueueType, Meter, Stat};

/// A delivery that a front end is to pass on to its client.
#[derive(Clone, Copy, Debug)]
pub struct Delivered<'a> {
    pub consumer_tag: &'a Name,
    pub delivery_tag: u64,
    pub redelivered: bool,
    pub message: &'a Message,
}

#[derive(Debug)]
pub struct Subscriber {
    session: SessionId,
    consumers: ChunkedSlab<SessionConsumer>,
    /// Has every consumer but the one with the key 0, so a session with a single consumer needs no table.
    by_tag: LazyBox<GradualMap<Name, SubscriptionKey>>,
    /// For the consumers that start from now on.
    prefetch: u16,
    global: GlobalPrefetch,
    /// The consumer of direct replies, and the name of its queue.
    replies: Option<Box<(SubscriptionKey, Name)>>,
    meter: Meter,
    pub unsettled: UnsettledDeliveries,
    /// The shards of all queues that the session has consumed or got from.
    pub used_shards: ShardSet,
}

impl SessionSide for Subscriber {
    fn new(session: SessionId, meter: Meter) -> Self {
        Self {
            session,
            consumers: ChunkedSlab::default(),
            by_tag: LazyBox::default(),
            prefetch: 0,
            global: GlobalPrefetch::default(),
            replies: None,
            meter,
            unsettled: UnsettledDeliveries::default(),
            used_shards: ShardSet::default(),
        }
    }

    fn move_to(&mut self, session: SessionId, meter: Meter) {
        debug_assert!(!self.has_consumers(), "a session moves only before it has used a queue");
        (self.session, self.meter) = (session, meter);
    }
}

impl Subscriber {
    pub fn session(&self) -> SessionId {
        self.session
    }

    /// The facts about publishing are left empty.
    pub fn facts(&self) -> SessionFacts {
        let active = self.consumers.iter().filter(|(_, consumer)| consumer.key.is_some());
        let consumers = active.map(|(key, consumer)| ConsumerFacts {
            key: SubscriptionKey(key as u32),
            queue: consumer.queue,
            prefetch: consumer.prefetch(),
            priority: consumer.terms.priority,
            ack_timeout: consumer.terms.ack_timeout,
            options: consumer.terms.options.clone(),
        });
        SessionFacts {
            id: self.session,
            confirms: false,
            prefetch: self.prefetch,
            global_prefetch: self.global.limit(),
            unacked: self.unsettled.len(),
            unconfirmed: 0,
            uncommitted: None,
            traffic: self.meter.own,
            consumers: consumers.collect(),
        }
    }

    #[inline]
    fn consumer(&mut self, subscription: SubscriptionKey) -> &mut SessionConsumer {
        &mut self.consumers[subscription.0 as usize]
    }

    pub fn find(&self, tag: &str) -> Option<SubscriptionKey> {
        if self.consumers.get(0).is_some_and(|first| first.terms.options.tag.as_str() == tag) {
            return Some(SubscriptionKey(0));
        }
        self.by_tag.existing()?.get(tag.as_bytes()).copied()
    }

    pub fn has_consumers(&self) -> bool {
        !self.consumers.is_empty()
    }

    pub fn queue_of(&self, subscription: SubscriptionKey) -> &Name {
        &self.consumers[subscription.0 as usize].terms.options.queue
    }

    /// The queues that it consumes from, except that of its direct replies.
    pub fn queues(&self) -> impl Iterator<Item = &Name> {
        let queues = self.consumers.iter().map(|(_, consumer)| &consumer.terms.options.queue);
        queues.filter(|queue| queue.as_str() != DIRECT_REPLY_TO)
    }

    pub fn reply_queue(&self) -> Option<&Name> {
        self.replies.as_deref().map(|(_, queue)| queue)
    }

    pub fn set_reply_queue(&mut self, subscription: SubscriptionKey, queue: Name) {
        self.replies = Some(Box::new((subscription, queue)));
    }

    /// Returns whether the global prefetch has come or gone. If so, [`Subscriber::announce_global_prefetch`] must follow.
    /// As in RabbitMQ, setting a prefetch for each consumer lifts the global one.
    pub fn set_prefetch(&mut self, count: u16, scope: PrefetchScope, outbox: &mut Outbox) -> bool {
        let was_on = self.global.is_on();
        match scope {
            PrefetchScope::Global => self.global.set_limit(count),
            PrefetchScope::EachConsumer => {
                self.global.set_limit(0);
                self.prefetch = count;
            }
        }
        self.lend_to_waiting(outbox);
        was_on != self.global.is_on()
    }

    /// Tells the queues of the consumers with these keys whether they must borrow from a global prefetch.
    pub fn announce_global_prefetch(&mut self, keys: Range<usize>, outbox: &mut Outbox) {
        for key in keys {
            if let Some(consumer) = self.consumers.get_mut(key).filter(|consumer| !consumer.terms.options.no_ack)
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
        if self.find(tag).is_some() {
            return Err(RefusalKind::NotAllowed.because(format!("attempt to reuse consumer tag '{tag}'")));
        }
        Ok(())
    }

    /// As in RabbitMQ, a stream's consumer that is given no credit needs acks and a prefetch of its own.
    pub fn check_prefetch_for_stream(&self, no_ack: bool, stream: Resource<'_>) -> Result<(), Refusal> {
        let (kind, reason) = match () {
            () if no_ack => (RefusalKind::Unsupported, "automatic acknowledgement not supported by"),
            () if self.prefetch == 0 => (RefusalKind::Invalid, "consumer prefetch count is not set for"),
            () if self.global.is_on() => (RefusalKind::Unsupported, "global qos is not supported by"),
            () => return Ok(()),
        };
        Err(kind.because(format!("{reason} stream {stream}")))
    }

    /// Asks the queue to add a consumer. Its answer leads to [`Subscriber::confirm`] or to [`Subscriber::forget`].
    pub fn subscribe(
        &mut self,
        queue: QueueHandle,
        terms: ConsumerTerms,
        client: &mut Client,
        outbox: &mut Outbox,
    ) -> SubscriptionKey {
        let (no_ack, exclusive, priority) = (terms.options.no_ack, terms.options.exclusive, terms.priority);
        let credit = match terms.options.credit {
            Some(count) => Credit::UpTo(count.into()),
            None if no_ack || self.prefetch == 0 => Credit::Unlimited,
            None => Credit::Prefetch(self.prefetch),
        };
        let must_borrow = !no_ack && self.global.is_on();
        let credit_bytes = client.delivery_window.add_consumer();
        let (tag, read) = (terms.options.tag.clone(), terms.options.read.clone());
        let key =
            SubscriptionKey(
                self.consumers.insert_sparingly(SessionConsumer::new(terms, queue, credit, credit_bytes)) as u32
            );
        if key.0 > 0 {
            self.by_tag.get().insert(tag, key);
        }
        self.used_shards.add(queue.shard);
        let subscription = Subscription { key, no_ack, exclusive, priority, credit, credit_bytes, must_borrow };
        let request = match read {
            Some(options) => QueueRequest::Stream(StreamRequest::Read(subscription, *options).into()),
            None => QueueRequest::Consume(subscription),
        };
        outbox.to_queue(queue, ToQueue::Request(self.session, request));
        key
    }

    /// The queue has added the consumer under `key`. Returns the consumer's tag.
    pub fn confirm(&mut self, subscription: SubscriptionKey, key: ConsumerKey) -> Name {
        let consumer = self.consumer(subscription);
        consumer.key = Some(key);
        consumer.terms.options.tag.clone()
    }

    /// At most `most` keys from `from` on. Not every key has a consumer.
    pub fn consumer_keys(&self, from: usize, most: usize) -> Range<usize> {
        from..self.consumers.key_bound().min(from + most)
    }

    /// Stops the deliveries to the consumers with these keys, because the session closes.
    pub fn pause(&self, keys: Range<usize>, outbox: &mut Outbox) {
        for consumer in keys.filter_map(|key| self.consumers.get(key)) {
            if let Some(key) = consumer.key {
                outbox.to_queue(consumer.queue, ToQueue::Pause(key));
            }
        }
    }

    /// Cancels the consumers with these keys, and returns how many answers to expect.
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

    pub fn forget_all(&mut self, keys: Range<usize>, client: &mut Client) {
        for key in keys {
            if self.consumers.get(key).is_some() {
                self.forget(SubscriptionKey(key as u32), client);
            }
        }
    }

    /// Asks the queue to remove a consumer. Deliveries may still come until the queue answers.
    pub fn cancel(&mut self, subscription: SubscriptionKey, outbox: &mut Outbox) {
        let consumer = &mut self.consumers[subscription.0 as usize];
        if let Some(key) = consumer.key.take() {
            outbox.to_queue(consumer.queue, ToQueue::Request(self.session, QueueRequest::Cancel(key)));
        }
        self.global.leave_line(consumer.place_in_line.take());
    }

    /// Drops a consumer that its queue no longer has. Returns the consumer's tag.
    pub fn forget(&mut self, subscription: SubscriptionKey, client: &mut Client) -> Name {
        let consumer = self.consumers.remove(subscription.0 as usize).expect("a consumer is forgotten once");
        if let Some(by_tag) = self.by_tag.existing_mut() {
            by_tag.remove(&consumer.terms.options.tag);
        }
        self.replies.take_if(|replies| replies.0 == subscription);
        self.global.leave_line(consumer.place_in_line);
        client.delivery_window.remove_consumer(consumer.owed_bytes());
        consumer.terms.options.tag
    }

    /// The consumer's queue is gone. Returns the consumer's tag, unless the client is cancelling it anyway.
    pub fn cancelled_by_queue(&mut self, subscription: SubscriptionKey, client: &mut Client) -> Option<Name> {
        self.consumer(subscription).key?;
        Some(self.forget(subscription, client))
    }

    pub fn change_credit(&mut self, tag: &str, change: CreditChange, outbox: &mut Outbox) -> Result<(), Refusal> {
        // The queue may just have cancelled the consumer, which the client cannot know yet.
        match self.find(tag) {
            Some(subscription) => self.consumer(subscription).change_credit(change, outbox),
            None => Ok(()),
        }
    }

    /// `None` if the consumer is being cancelled.
    pub fn tag_if_consuming(&mut self, subscription: SubscriptionKey) -> Option<Name> {
        let consumer = self.consumer(subscription);
        consumer.key.map(|_| consumer.terms.options.tag.clone())
    }

    pub fn answer_update(&mut self, tag: &str, from: Option<ReadFrom>, outbox: &mut Outbox) {
        if let Some(consumer) = self.find(tag).map(|subscription| self.consumer(subscription))
            && let Some(key) = consumer.key
        {
            outbox.to_queue(consumer.queue, ToQueue::AnswerUpdate(key, from));
        }
    }

    /// A delivery counts as one message. This counts the other messages of a chunk.
    pub fn count_more_from_stream(&mut self, messages: u64) {
        self.meter.count_from(CountedQueueType::Stream, Stat::DeliverNoAck, messages);
    }

    /// Returns the consumer's tag.
    pub fn drained(&mut self, subscription: SubscriptionKey, delivery_count: u64) -> Name {
        let consumer = self.consumer(subscription);
        consumer.note_drained(delivery_count);
        consumer.terms.options.tag.clone()
    }

    /// Records deliveries to a consumer, each with whether it was lent. `pass_on` sends one to the client, and
    /// returns whether the connection is now congested.
    #[inline(always)]
    pub fn deliver<'a>(
        &mut self,
        subscription: SubscriptionKey,
        deliveries: impl IntoIterator<Item = (&'a Delivery, bool)>,
        client: &mut Client,
        context: &mut ClientContext<'_>,
        mut pass_on: impl FnMut(Delivered<'_>) -> Congestion,
    ) {
        let consumer = &mut self.consumers[subscription.0 as usize];
        let (queue, no_ack) = (consumer.queue, consumer.terms.options.no_ack);
        let queue_type = consumer.terms.queue_type;
        let (mut count, mut weight, mut congestion) = (0, 0, Congestion::Clear);
        for (&Delivery { ref message, tracking, redelivered }, was_lent) in deliveries {
            if redelivered {
                self.meter.count_from(queue_type, Stat::Redeliver, 1);
            }
            let delivery_tag = self.unsettled.next_tag();
            match tracking {
                DeliveryTracking::GivenUp { .. } => {}
                DeliveryTracking::Kept(receipt) if no_ack => {
                    context.outbox.to_queue(queue, ToQueue::Settle(receipt, Settlement::Sent))
                }
                DeliveryTracking::Kept(receipt) => {
                    let deadline = consumer.terms.ack_timeout.starting(context.now);
                    client.expect_ack_by(deadline.at);
                    self.unsettled.push(
                        delivery_tag,
                        UnsettledDelivery { queue, queue_type, receipt, is_prefetched: true, deadline },
                    );
                    if !was_lent {
                        self.global.occupy();
                    }
                }
            }
            (count, weight) = (count + 1, weight + message.weight());
            congestion =
                pass_on(Delivered { consumer_tag: &consumer.terms.options.tag, delivery_tag, redelivered, message });
        }
        self.meter.count_from(queue_type, Stat::delivery(no_ack), count);
        consumer.count_deliveries(count, weight, &mut client.delivery_window);
        consumer.return_byte_credit(congestion, &mut client.delivery_window, context.outbox);
    }

    /// Sends back deliveries that have reached a closing session.
    #[cold]
    pub fn send_back(&mut self, run: DeliveryRun<'_>, outbox: &mut Outbox) {
        for (delivery, _) in run.deliveries() {
            let command = match delivery.tracking {
                DeliveryTracking::Kept(receipt) => ToQueue::Settle(receipt, Settlement::Unseen),
                DeliveryTracking::GivenUp { .. } => ToQueue::TakeBack(delivery.clone().into()),
            };
            outbox.to_queue(self.consumer(run.subscription).queue, command);
        }
    }

    /// Returns the request to send to the queue.
    pub fn begin_get(&mut self, queue: QueueHandle, no_ack: bool) -> QueueRequest {
        self.used_shards.add(queue.shard);
        let is_beyond_cap = !no_ack && self.unsettled.len() >= limits::UNACKED_CAP as usize;
        if is_beyond_cap { QueueRequest::GetBeyondCap } else { QueueRequest::Get { no_ack } }
    }

    pub fn count_empty_get(&mut self, queue_type: CountedQueueType) {
        self.meter.count_from(queue_type, Stat::GetEmpty, 1);
    }

    /// Records the delivery that answers a get, and returns its delivery tag.
    pub fn finish_get(
        &mut self,
        ReadableQueue { handle: queue, queue_type, ack_timeout }: ReadableQueue,
        delivery: &Delivery,
        no_ack: bool,
        client: &mut Client,
        context: &mut ClientContext<'_>,
    ) -> u64 {
        self.meter.count_from(queue_type, Stat::get(no_ack), 1);
        self.meter.count_from(queue_type, Stat::Redeliver, delivery.redelivered.into());
        let delivery_tag = self.unsettled.next_tag();
        match delivery.tracking {
            DeliveryTracking::GivenUp { .. } => {}
            DeliveryTracking::Kept(receipt) if no_ack => {
                context.outbox.to_queue(queue, ToQueue::Settle(receipt, Settlement::Sent))
            }
            DeliveryTracking::Kept(receipt) => {
                let deadline = ack_timeout.starting(context.now);
                client.expect_ack_by(deadline.at);
                self.unsettled.push(
                    delivery_tag,
                    UnsettledDelivery { queue, queue_type, receipt, is_prefetched: false, deadline },
                );
            }
        }
        delivery_tag
    }

    /// If too many deliveries are meant to settle them at once, returns the last tag, for [`Subscriber::settle_through`].
    #[inline(always)]
    pub fn settle(
        &mut self,
        tags: DeliveryTags,
        settlement: Settlement,
        outbox: &mut Outbox,
    ) -> Result<Option<u64>, Refusal> {
        let unfinished = self.unsettled.take(
            tags,
            #[inline(always)]
            |_, delivery| send_settlement(delivery, settlement, &mut self.global, &mut self.meter, outbox),
        )?;
        self.lend_to_waiting(outbox);
        Ok(unfinished)
    }

    pub fn modify(&mut self, tag: u64, modification: Modification, outbox: &mut Outbox) -> Result<(), Refusal> {
        self.unsettled.take(DeliveryTags::One(tag), |_, delivery| {
            outbox.to_queue(delivery.queue, ToQueue::Modify(delivery.receipt, modification.clone().into()));
            if delivery.is_prefetched {
                self.global.release();
            }
        })?;
        self.lend_to_waiting(outbox);
        Ok(())
    }

    /// Settles at most `most` deliveries. Returns whether no delivery up to `last_tag` is left.
    pub fn settle_through(&mut self, last_tag: u64, most: usize, settlement: Settlement, outbox: &mut Outbox) -> bool {
        let is_done = self.unsettled.take_through(last_tag, most, |_, delivery| {
            send_settlement(delivery, settlement, &mut self.global, &mut self.meter, outbox)
        });
        self.lend_to_waiting(outbox);
        is_done
    }

    /// Settles a delivery that a transaction has held.
    pub fn settle_held(&mut self, delivery: UnsettledDelivery, settlement: Settlement, outbox: &mut Outbox) {
        send_settlement(&delivery, settlement, &mut self.global, &mut self.meter, outbox);
        self.lend_to_waiting(outbox);
    }

    pub fn return_all_byte_credit(&mut self, client: &mut Client, outbox: &mut Outbox) {
        for consumer in self.consumers.values_mut() {
            consumer.return_byte_credit(Congestion::Clear, &mut client.delivery_window, outbox);
        }
    }

    /// A queue asks for one delivery from the global prefetch.
    pub fn lend(&mut self, subscription: SubscriptionKey, outbox: &mut Outbox) {
        let consumer = &mut self.consumers[subscription.0 as usize];
        let Some(key) = consumer.key else { return };
        if self.global.try_lend() {
            outbox.to_queue(consumer.queue, ToQueue::Lend { consumer: key, lender: self.session, was_asked: true });
        } else {
            outbox.to_queue(consumer.queue, ToQueue::Deny(key));
            consumer.place_in_line.get_or_insert_with(|| self.global.join_line(subscription));
        }
    }

    /// A queue has had no use for what it borrowed from the global prefetch.
    pub fn take_repayment(&mut self, outbox: &mut Outbox) {
        self.global.release();
        self.lend_to_waiting(outbox);
    }

    #[inline]
    fn lend_to_waiting(&mut self, outbox: &mut Outbox) {
        while let Some(subscription) = self.global.next_borrower() {
            let consumer = &mut self.consumers[subscription.0 as usize];
            consumer.place_in_line = None;
            let key = consumer.key.expect("a consumer leaves the line when it is cancelled");
            outbox.to_queue(consumer.queue, ToQueue::Lend { consumer: key, lender: self.session, was_asked: false });
        }
    }
}

#[inline(always)]
fn send_settlement(
    delivery: &UnsettledDelivery,
    settlement: Settlement,
    global: &mut GlobalPrefetch,
    meter: &mut Meter,
    outbox: &mut Outbox,
) {
    meter.count_from(delivery.queue_type, Stat::Ack, (settlement == Settlement::Ack).into());
    outbox.to_queue(delivery.queue, ToQueue::Settle(delivery.receipt, settlement));
    if delivery.is_prefetched {
        global.release();
    }
}
