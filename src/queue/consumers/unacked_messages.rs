//! The messages that a queue has sent out and that are not yet settled.
//!
//! A no-ack delivery that is stored passes through here too. Its session settles it when it hands it to the socket.

use wire::value::Value;

use super::queue_consumers::ConsumerRef;
use crate::collections::ChunkedSlab;
use crate::command::{Delivery, DeliveryTracking, Receipt};
use crate::message::{DELIVERY_COUNT_HEADER, MessageCopier};
use crate::queue::message_count::MessageCount;
use crate::queue::paging::QueueStore;
use crate::queue::queue_entry::QueueEntry;
use crate::queue::queue_lane::QueueLane;

/// How many entries one step of paging out looks at.
const STEP_ENTRIES: usize = 8192;

/// A delivered message that awaits its settlement.
#[derive(Debug)]
pub struct UnackedEntry {
    pub entry: QueueEntry,
    /// `None` for a message that was fetched with `basic.get`.
    pub holder: Option<ConsumerRef>,
}

/// A queue's unacked messages, by receipt.
#[derive(Debug, Default)]
pub struct UnackedMessages {
    entries: ChunkedSlab<UnackedEntry>,
    totals: MessageCount,
    /// The entries whose messages are only in the log.
    paged_out: MessageCount,
    /// The receipt and position of each message that may still lie in a receive buffer.
    borrowed: Vec<(Receipt, u64)>,
    /// The key at which paging out resumes.
    cursor: usize,
}

impl UnackedMessages {
    pub fn totals(&self) -> MessageCount {
        self.totals
    }

    pub fn paged_out(&self) -> MessageCount {
        self.paged_out
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueueEntry> {
        self.entries.iter().map(|(_, unacked)| &unacked.entry)
    }

    /// Records a delivery and returns it. `holder` is `None` for `basic.get`. The entry's message must be in memory.
    #[inline(always)]
    pub fn insert_delivery(
        &mut self,
        mut entry: QueueEntry,
        holder: Option<ConsumerRef>,
        store: &mut QueueStore<'_>,
    ) -> Delivery {
        let mut message = entry.message.clone().expect("only what is in memory is handed out");
        debug_assert!(
            entry.location.is_none_or(|location| store.is_live(location)),
            "a settled record is never delivered"
        );
        let is_paged_out = entry.location.is_some() && !store.storage.memory.may_keep_unacked();
        if is_paged_out {
            store.page_out(&mut entry, QueueLane::PAGED_UNACKED);
            self.paged_out.add(&entry);
        }
        let is_borrowed = !is_paged_out && message.is_borrowed();
        if entry.delivery_count > 0 {
            message = message.with_header(DELIVERY_COUNT_HEADER, Value::I64(entry.delivery_count.into()));
        }
        self.totals.add(&entry);
        store.storage.memory.add_tracked(1);
        let QueueEntry { position, redelivered, .. } = entry;
        let receipt = Receipt(self.entries.insert(UnackedEntry { entry, holder }) as u32);
        if is_borrowed {
            self.borrowed.push((receipt, position));
        }
        debug_assert_eq!(self.totals.count, self.entries.len() as u64, "the count matches the entries");
        Delivery { message, tracking: DeliveryTracking::Kept(receipt), redelivered }
    }

    /// Removes the message that has this receipt.
    #[inline]
    pub fn take(&mut self, receipt: Receipt, store: &mut QueueStore<'_>) -> Option<UnackedEntry> {
        let unacked = self.entries.remove(receipt.0 as usize)?;
        self.totals.remove(&unacked.entry);
        if unacked.entry.message.is_none() {
            self.paged_out.remove(&unacked.entry);
        }
        store.storage.memory.remove_tracked(1);
        debug_assert_eq!(self.totals.count, self.entries.len() as u64, "the count matches the entries");
        debug_assert!(self.totals.count > 0 || self.totals.body_bytes == 0, "the bytes match the entries");
        debug_assert!(self.paged_out.count <= self.totals.count, "only entries are counted as paged out");
        Some(unacked)
    }

    /// How many steps of paging out look at every entry.
    pub fn paging_steps(&self) -> usize {
        self.entries.key_bound().div_ceil(STEP_ENTRIES)
    }

    pub fn page_out(&mut self, wanted_bytes: usize, store: &mut QueueStore<'_>) -> usize {
        let size = self.entries.key_bound();
        let mut freed = 0;
        for _ in 0..size.min(STEP_ENTRIES) {
            if freed >= wanted_bytes {
                break;
            }
            self.cursor = (self.cursor + 1) % size;
            if let Some(unacked) = self.entries.get_mut(self.cursor).filter(|it| it.entry.message.is_some()) {
                freed += store.page_out(&mut unacked.entry, QueueLane::PAGED_UNACKED);
                self.paged_out.add(&unacked.entry);
            }
        }
        freed
    }

    /// Drops all messages, because the queue is deleted.
    pub fn discard(&mut self, store: &mut QueueStore<'_>) {
        let entries = std::mem::take(self).entries;
        store.storage.memory.remove_tracked(entries.len());
        if !entries.is_empty() {
            store.discard(entries.into_values().map(|unacked| unacked.entry));
        }
    }

    /// Copies the messages with positions below `end` out of their receive buffers.
    pub fn detach_before(&mut self, end: u64, copier: &mut MessageCopier) {
        self.borrowed.retain(|&(receipt, position)| match self.entries.get_mut(receipt.0 as usize) {
            Some(UnackedEntry { entry: QueueEntry { message: Some(message), position: held, .. }, .. })
                if *held == position =>
            {
                if position < end {
                    copier.detach(message);
                }
                position >= end
            }
            _ => false,
        });
    }

    pub fn shrink(&mut self) {
        self.borrowed.shrink_to_fit();
        if self.entries.is_empty() {
            self.entries = ChunkedSlab::default();
        }
    }
}
