//! How a queue takes a published message: it is admitted, written to the log by the caller, and then enqueued.

use super::queue::{Queue, QueueContext, STEPS_PER_COMMAND};
use crate::catalog::{QueueKind, QueueSettings};
use crate::command::PublishSource;
use crate::message::Message;
use crate::queue::admission::{Admission, PendingAppends};
use crate::queue::consumers::DeliveryOrigin;
use crate::queue::features::{DeferredMessages, QueueFeatures, store_only};
use crate::queue::paging::{ReadDemand, ShardStorage};
use crate::queue::queue_entry::QueueEntry;
use crate::statistics::Stat;

/// How long a message with no time to live waits while its consumer borrows from a global prefetch.
const BORROWING_MILLIS: u64 = 20;

impl Queue {
    #[inline]
    pub fn has_no_features(&self) -> bool {
        self.features.is_none()
    }

    /// Whether the message needs neither the log nor a feature, so that [`Queue::enqueue_plain`] can take it.
    #[inline(always)]
    pub fn is_plain(&self, message: &Message) -> bool {
        self.has_no_features()
            && !message.needs_queue_features()
            && !(message.is_persistent() && self.placed.definition.durable)
    }

    /// The whole publish of [plain](Queue::is_plain) messages.
    #[inline(always)]
    pub fn enqueue_plain<'a>(
        &mut self,
        messages: impl IntoIterator<Item = &'a Message>,
        context: &mut QueueContext<'_>,
    ) {
        self.is_swept = false;
        for message in messages {
            self.deliveries.traffic.count(Stat::Publish, 1);
            let mut store = self.store(context.storage);
            let position = self.ready.take_position(store.now());
            let is_first = self.ready.totals().count == 0;
            match if is_first { self.consumers.next_with_own_credit(context.outbox) } else { None } {
                Some(consumer) if consumer.no_ack => {
                    self.deliveries.give_up(message, (position, 0), consumer, &mut store, context.outbox)
                }
                Some(consumer) => {
                    let entry = QueueEntry::new(message.clone(), position);
                    store.admit(&entry);
                    self.deliveries.deliver(entry, consumer, DeliveryOrigin::OwnCredit, &mut store, context.outbox);
                }
                None => {
                    let entry = QueueEntry::new(message.clone(), position);
                    store.admit(&entry);
                    self.ready.push(entry, ReadDemand::Soon, &mut store);
                }
            }
        }
        if self.ready.totals().count > 0 {
            self.dispatch(STEPS_PER_COMMAND, context);
        }
    }

    /// The first half of any other publish. The caller appends the reserved records, once for all queues, before it calls
    /// [`Queue::enqueue`].
    #[inline(always)]
    pub fn admit(
        &mut self,
        message: Message,
        source: &PublishSource,
        appends: &mut PendingAppends,
        storage: &mut ShardStorage,
    ) -> Admission {
        self.is_swept = false;
        let mut store = self.store(storage);
        if self.features.is_some() || message.needs_queue_features() {
            let features =
                self.features.get_or_insert_with(|| QueueFeatures::new(self.placed.clone(), Default::default()));
            if self.clock.needs_renewal(store.storage)
                && self.placed.definition.durable
                && (message.expires() || features.settings.sets_deadlines())
            {
                self.clock.write_note(&mut store);
            }
            return features.admit(message, source, &mut self.ready, appends, &mut store);
        }
        let is_stored = message.is_persistent() && self.placed.definition.durable;
        let mut entry = QueueEntry::new(message, self.ready.take_position(store.now()));
        if is_stored {
            let lane = self.ready.lane_for(&entry, &store);
            appends.message_entries.push(store.reserve(&mut entry, lane));
        }
        Admission::Taken(entry)
    }

    /// Writes a message that is published during the queue's deletion, and returns whether it was written. Until the
    /// deletion is durable, a crash brings the queue back, and every confirmed message must then be in it.
    #[cold]
    pub fn store_while_deleted(&mut self, message: Message, storage: &mut ShardStorage) -> bool {
        if !self.placed.definition.durable || self.lifecycle.is_gone_for_good() {
            return false;
        }
        let settings = QueueSettings::of(&self.placed.definition, &self.policies);
        let position = self.ready.take_position(self.clock.now(storage));
        store_only(message, &settings, position, &mut self.store(storage))
    }

    /// The second half of a publish. The message goes straight to a consumer if none is ahead of it.
    #[inline(always)]
    pub fn enqueue(&mut self, entry: QueueEntry, context: &mut QueueContext<'_>) {
        let mut store = self.store(context.storage);
        store.admit(&entry);
        self.deliveries.traffic.count(Stat::Publish, 1);
        if self.ready.totals().count == 0
            && !self.deferred().is_some_and(DeferredMessages::is_staging_full)
            && let Some(consumer) = self.consumers.next_with_own_credit(context.outbox)
        {
            return self.deliveries.deliver(entry, consumer, DeliveryOrigin::OwnCredit, &mut store, context.outbox);
        }
        self.keep(entry, context);
    }

    /// Stores an entry that no consumer can take at once.
    fn keep(&mut self, mut entry: QueueEntry, context: &mut QueueContext<'_>) {
        let mut store = self.store(context.storage);
        if let Some(features) = &mut self.features {
            if features.settings.kind == QueueKind::Delay {
                return features.deferred.waiting.push(entry, ReadDemand::Later, &mut store);
            }
            if self.consumers.reserved() > 0 && entry.due == 0 && entry.deadline == store.now() {
                entry.deadline += BORROWING_MILLIS;
            }
            features.watch_deadline(&entry, store.now());
        }
        let demand = if self.consumers.len() > 0 { ReadDemand::Soon } else { ReadDemand::Later };
        self.ready.push(entry, demand, &mut store);
        self.dispatch(STEPS_PER_COMMAND, context);
    }
}
