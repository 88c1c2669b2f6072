//! The ways in which a message leaves a queue for a client, and what the queue keeps and counts of each.

use super::consumers::Consumer;
use super::entry::QueueEntry;
use super::storage::Shelf;
use super::unacked::Unacked;
use crate::command::{Delivery, DeliveryTracking, Outbox, ToSession};
use crate::statistics::{Stat, Traffic};

#[derive(Debug, Default)]
pub struct Deliveries {
    pub unacked: Unacked,
    pub traffic: Traffic,
}

impl Deliveries {
    /// Sends a message to a consumer, and keeps it until that settles it.
    #[inline(always)]
    pub fn deliver(
        &mut self,
        entry: QueueEntry,
        consumer: &mut Consumer,
        was_lent: bool,
        shelf: &mut Shelf<'_>,
        outbox: &mut Outbox,
    ) {
        self.count(&entry, Stat::delivery(consumer.no_ack), shelf);
        let delivery = self.unacked.hand_out(entry, Some(consumer.holder()), shelf);
        consumer.charge(1, delivery.message.weight());
        outbox.to_session(consumer.session, ToSession::Deliver { to: consumer.subscription, delivery, was_lent });
    }

    /// Sends a message that has just arrived straight on, and keeps nothing of it.
    #[inline(always)]
    pub fn give_up(&mut self, entry: QueueEntry, consumer: &mut Consumer, shelf: &mut Shelf<'_>, outbox: &mut Outbox) {
        self.count(&entry, Stat::DeliverNoAck, shelf);
        shelf.storage.memory.resident_bytes -= entry.weight();
        consumer.charge(0, entry.weight());
        if let QueueEntry { message: Some(message), position, .. } = entry {
            let delivery = Delivery { message, tracking: DeliveryTracking::GivenUp { position }, redelivered: false };
            let to = consumer.subscription;
            outbox.to_session(consumer.session, ToSession::Deliver { to, delivery, was_lent: false });
        }
    }

    /// What a `basic.get` is answered with. The message is kept until it is settled.
    pub fn get(&mut self, entry: QueueEntry, way: Stat, shelf: &mut Shelf<'_>) -> Delivery {
        self.count(&entry, way, shelf);
        self.unacked.hand_out(entry, None, shelf)
    }

    #[inline(always)]
    fn count(&mut self, entry: &QueueEntry, way: Stat, shelf: &mut Shelf<'_>) {
        self.traffic.count(way, 1);
        if entry.redelivered {
            self.traffic.count(Stat::Redeliver, 1);
        } else {
            shelf.storage.statistics.wait_millis.record(shelf.now().saturating_sub(entry.arrived_at()));
        }
    }
}
