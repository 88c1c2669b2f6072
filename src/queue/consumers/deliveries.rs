//! The ways in which a message leaves a queue for a client, and what the queue keeps and counts of each.

use super::queue_consumers::QueueConsumer;
use super::unacked_messages::UnackedMessages;
use crate::command::{Delivery, DeliveryTracking, Outbox, ToSession};
use crate::id::Millis;
use crate::message::Message;
use crate::queue::paging::QueueStore;
use crate::queue::queue_entry::QueueEntry;
use crate::statistics::{QueueTraffic, Stat};

/// Whose credit pays for a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryOrigin {
    OwnCredit,
    /// The session has lent the delivery from its global prefetch.
    Borrowed,
}

/// A queue's unacked messages and its traffic counters.
#[derive(Debug, Default)]
pub struct Deliveries {
    pub unacked: UnackedMessages,
    pub traffic: QueueTraffic,
    /// When a message was last delivered or settled.
    pub active_at: Millis,
}

impl Deliveries {
    /// Sends a message to a consumer, and keeps it until the consumer settles it.
    #[inline(always)]
    pub fn deliver(
        &mut self,
        entry: QueueEntry,
        consumer: &mut QueueConsumer,
        origin: DeliveryOrigin,
        store: &mut QueueStore<'_>,
        outbox: &mut Outbox,
    ) {
        self.count(&entry, Stat::delivery(consumer.no_ack), store);
        let delivery = self.unacked.insert_delivery(entry, Some(consumer.holder()), store);
        consumer.charge(1, delivery.message.weight());
        let was_lent = origin == DeliveryOrigin::Borrowed;
        outbox.to_session(consumer.session, ToSession::Deliver { to: consumer.subscription, delivery, was_lent });
    }

    /// Sends a message that has no record and was never delivered to a no-ack consumer, and keeps nothing of it.
    #[inline(always)]
    pub fn give_up(
        &mut self,
        message: &Message,
        (position, waited): (u64, Millis),
        consumer: &mut QueueConsumer,
        store: &mut QueueStore<'_>,
        outbox: &mut Outbox,
    ) {
        self.traffic.count(Stat::DeliverNoAck, 1);
        self.active_at = store.now();
        store.storage.statistics.wait_millis.record(waited);
        consumer.charge(0, message.weight());
        let tracking = DeliveryTracking::GivenUp { position };
        let delivery = Delivery { message: message.clone(), tracking, redelivered: false };
        let to = consumer.subscription;
        outbox.to_session(consumer.session, ToSession::Deliver { to, delivery, was_lent: false });
    }

    /// Makes the delivery that answers a `basic.get`. The message is kept until it is settled.
    pub fn get(&mut self, entry: QueueEntry, stat: Stat, store: &mut QueueStore<'_>) -> Delivery {
        self.count(&entry, stat, store);
        self.unacked.insert_delivery(entry, None, store)
    }

    #[inline(always)]
    fn count(&mut self, entry: &QueueEntry, stat: Stat, store: &mut QueueStore<'_>) {
        self.traffic.count(stat, 1);
        self.active_at = store.now();
        if entry.redelivered {
            self.traffic.count(Stat::Redeliver, 1);
        } else {
            store.storage.statistics.wait_millis.record(store.now().saturating_sub(entry.arrived_at()));
        }
    }
}
