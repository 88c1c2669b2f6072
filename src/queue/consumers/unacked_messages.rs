//! The messages that a queue has sent out and that are not yet settled.
//!
//! A no-ack delivery that is stored passes through here too. Its session settles it when it hands it to the socket.

use wire::value::Value;

use super::queue_consumers::ConsumerRef;
use crate::collections::{ChunkedSlab, LazyBox};
use crate::command::{Delivery, DeliveryTracking, Receipt};
use crate::message::{DELIVERY_COUNT_HEADER, Message, MessageCopier, RELEASE_COUNT_HEADER};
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
    totals: MessageCount,
    /// An idle queue frees this.
    table: LazyBox<UnackedTable>,
}

#[derive(Debug, Default)]
struct UnackedTable {
    entries: ChunkedSlab<UnackedEntry>,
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
        self.table.existing().map(|table| table.paged_out).unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueueEntry> {
        self.table.existing().into_iter().flat_map(|table| table.entries.iter()).map(|(_, unacked)| &unacked.entry)
    }

    /// Records a delivery and returns it. `holder` is `None` for `basic.get`. The entry's message must be in memory.
    #[inline(always)]
    pub fn insert_delivery(
        &mut self,
        entry: QueueEntry,
        holder: Option<ConsumerRef>,
        store: &mut QueueStore<'_>,
    ) -> Delivery {
        debug_assert!(
            entry.location.is_none_or(|location| store.is_live(location)),
            "a settled record is never delivered"
        );
        self.totals.add(&entry);
        store.storage.memory.add_tracked(1);
        let QueueEntry { position, redelivered, delivery_count, release_count, .. } = entry;
        let mut message = entry.message.clone().expect("only what is in memory is handed out");
        let is_paged_out = entry.location.is_some() && !store.storage.memory.may_keep_unacked();
        let table = self.table.get();
        let key = table.entries.insert(UnackedEntry { entry, holder });
        debug_assert_eq!(self.totals.count, table.entries.len() as u64, "the count matches the entries");
        let receipt = Receipt(key as u32);
        if is_paged_out {
            let entry = &mut table.entries[key].entry;
            store.page_out(entry, QueueLane::PAGED_UNACKED);
            table.paged_out.add(entry);
        } else if message.is_borrowed() {
            table.borrowed.push((receipt, position));
        }
        if delivery_count > 0 {
            // Only the clone has its address taken, so that `message` can stay in registers.
            message = with_counts(message.clone(), delivery_count, release_count);
        }
        Delivery { message, tracking: DeliveryTracking::Kept(receipt), redelivered }
    }

    /// Removes the message that has this receipt.
    pub fn take(&mut self, receipt: Receipt, store: &mut QueueStore<'_>) -> Option<UnackedEntry> {
        self.uncount(receipt, store)?;
        self.table.get().entries.remove(receipt.0 as usize)
    }

    /// Removes the message that has this receipt for good, and calls `release_holder` if a consumer had it.
    #[inline(always)]
    pub fn release(&mut self, receipt: Receipt, store: &mut QueueStore<'_>, release_holder: impl FnOnce(ConsumerRef)) {
        let unacked = self.uncount(receipt, store);
        debug_assert!(unacked.is_some(), "a receipt is settled once");
        let Some(UnackedEntry { entry, holder }) = unacked else { return };
        store.storage.memory.remove_resident(entry.weight());
        store.settle(entry);
        if let Some(holder) = *holder {
            release_holder(holder);
        }
        self.table.get().entries.discard(receipt.0 as usize);
    }

    /// Takes a message out of the counts, before it is removed.
    #[inline(always)]
    fn uncount(&mut self, receipt: Receipt, store: &mut QueueStore<'_>) -> Option<&UnackedEntry> {
        let table = self.table.existing_mut()?;
        debug_assert_eq!(self.totals.count, table.entries.len() as u64, "the count matches the entries");
        let unacked = table.entries.get(receipt.0 as usize)?;
        self.totals.remove(&unacked.entry);
        if unacked.entry.message.is_none() {
            table.paged_out.remove(&unacked.entry);
        }
        store.storage.memory.remove_tracked(1);
        debug_assert!(self.totals.count > 0 || self.totals.body_bytes == 0, "the bytes match the entries");
        debug_assert!(table.paged_out.count <= self.totals.count, "only entries are counted as paged out");
        Some(unacked)
    }

    /// How many steps of paging out look at every entry.
    pub fn paging_steps(&self) -> usize {
        self.table.existing().map_or(0, |table| table.entries.key_bound().div_ceil(STEP_ENTRIES))
    }

    pub fn page_out(&mut self, wanted_bytes: usize, store: &mut QueueStore<'_>) -> usize {
        let Some(table) = self.table.existing_mut() else { return 0 };
        let size = table.entries.key_bound();
        let mut freed = 0;
        for _ in 0..size.min(STEP_ENTRIES) {
            if freed >= wanted_bytes {
                break;
            }
            table.cursor = (table.cursor + 1) % size;
            if let Some(unacked) = table.entries.get_mut(table.cursor).filter(|it| it.entry.message.is_some()) {
                freed += store.page_out(&mut unacked.entry, QueueLane::PAGED_UNACKED);
                table.paged_out.add(&unacked.entry);
            }
        }
        freed
    }

    /// Drops all messages, because the queue is deleted.
    pub fn discard(&mut self, store: &mut QueueStore<'_>) {
        let entries = std::mem::take(self).table.take().entries;
        store.storage.memory.remove_tracked(entries.len());
        if !entries.is_empty() {
            store.discard(entries.into_values().map(|unacked| unacked.entry));
        }
    }

    /// Copies the messages with positions below `end` out of their receive buffers.
    pub fn detach_before(&mut self, end: u64, copier: &mut MessageCopier) {
        let Some(table) = self.table.existing_mut() else { return };
        table.borrowed.retain(|&(receipt, position)| match table.entries.get_mut(receipt.0 as usize) {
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
        match self.table.existing_mut() {
            Some(table) if !table.entries.is_empty() => table.borrowed.shrink_to_fit(),
            _ => self.table.clear(),
        }
    }
}

#[cold]
fn with_counts(mut message: Message, delivery_count: u32, release_count: u32) -> Message {
    if release_count > 0 {
        message = message.with_header(RELEASE_COUNT_HEADER, Value::I64(release_count.into()));
    }
    message.with_header(DELIVERY_COUNT_HEADER, Value::I64(delivery_count.into()))
}
