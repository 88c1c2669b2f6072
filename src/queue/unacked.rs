//! The messages that a queue has sent out and that are not yet settled.
//!
//! A no-ack delivery that is stored passes through here too. Its session settles it when it hands it to the socket.

use wire::value::Value;

use super::consumers::Holder;
use super::entry::QueueEntry;
use super::lane::QueueLane;
use super::run::MessageCount;
use super::storage::Shelf;
use crate::collections::ChunkedSlab;
use crate::command::{Delivery, DeliveryTracking, Receipt};
use crate::message::Copier;
use crate::message::DELIVERY_COUNT_HEADER;

/// How many entries one step of paging out looks at.
const STEP_ENTRIES: usize = 8192;

#[derive(Debug, Default)]
pub struct Unacked {
    entries: ChunkedSlab<(QueueEntry, Option<Holder>)>,
    tally: MessageCount,
    /// The receipts and positions of those that may still lie in a receive buffer.
    borrowed: Vec<(Receipt, u64)>,
    /// Where paging out goes on.
    cursor: usize,
}

impl Unacked {
    pub fn tally(&self) -> MessageCount {
        self.tally
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueueEntry> {
        self.entries.iter().map(|(_, (entry, _))| entry)
    }

    /// `holder` is `None` for `basic.get`. The entry's message must be in memory.
    #[inline(always)]
    pub fn hand_out(&mut self, mut entry: QueueEntry, holder: Option<Holder>, shelf: &mut Shelf<'_>) -> Delivery {
        let mut message = entry.message.clone().expect("only what is in memory is handed out");
        let is_paged_out = entry.place.is_some() && !shelf.storage.memory.may_keep_unacked();
        if is_paged_out {
            shelf.page_out(&mut entry, QueueLane::STRAYS);
        }
        let is_borrowed = !is_paged_out && message.is_borrowed();
        if entry.delivery_count > 0 {
            message = message.with_header(DELIVERY_COUNT_HEADER, Value::I64(entry.delivery_count.into()));
        }
        self.tally.add(&entry);
        shelf.storage.memory.tracked += 1;
        let QueueEntry { position, redelivered, .. } = entry;
        let receipt = Receipt(self.entries.insert((entry, holder)) as u32);
        if is_borrowed {
            self.borrowed.push((receipt, position));
        }
        Delivery { message, tracking: DeliveryTracking::Kept(receipt), redelivered }
    }

    #[inline]
    pub fn take(&mut self, receipt: Receipt, shelf: &mut Shelf<'_>) -> Option<(QueueEntry, Option<Holder>)> {
        self.entries.remove(receipt.0 as usize).inspect(|(entry, _)| {
            self.tally.remove(entry);
            shelf.storage.memory.tracked -= 1;
        })
    }

    /// How many steps of paging out look at every entry.
    pub fn paging_steps(&self) -> usize {
        self.entries.key_bound().div_ceil(STEP_ENTRIES)
    }

    pub fn page_out(&mut self, wanted_bytes: usize, shelf: &mut Shelf<'_>) -> usize {
        let (size, mut freed) = (self.entries.key_bound(), 0);
        for _ in 0..size.min(STEP_ENTRIES) {
            if freed >= wanted_bytes {
                break;
            }
            self.cursor = (self.cursor + 1) % size;
            freed += self.entries.get_mut(self.cursor).map_or(0, |(entry, _)| shelf.page_out(entry, QueueLane::STRAYS));
        }
        freed
    }

    /// For a queue that is deleted.
    pub fn discard(&mut self, shelf: &mut Shelf<'_>) {
        let entries = std::mem::take(self).entries;
        shelf.storage.memory.tracked -= entries.len();
        if !entries.is_empty() {
            shelf.discard(entries.into_values().map(|(entry, _)| entry));
        }
    }

    pub fn detach_before(&mut self, end: u64, copier: &mut Copier) {
        self.borrowed.retain(|&(receipt, position)| match self.entries.get_mut(receipt.0 as usize) {
            Some((QueueEntry { message: Some(message), position: held, .. }, _)) if *held == position => {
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
