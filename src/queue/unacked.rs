//! The messages that a queue has sent out and that are not yet settled.
//!
//! No-ack deliveries pass through here too: their channel settles them when it hands them to the socket, so one that
//! finds its consumer gone can still come back.

use slab::Slab;

use super::consumers::Holder;
use super::entry::Entry;
use crate::command::{Delivery, Receipt};
use crate::message::Copier;

#[derive(Debug, Default)]
pub struct Unacked {
    entries: Slab<(Entry, Option<Holder>)>,
    /// The receipts and positions of those that may still lie in a receive buffer.
    borrowed: Vec<(Receipt, u64)>,
}

impl Unacked {
    /// `holder` is `None` for `basic.get`.
    #[inline]
    pub fn hand_out(&mut self, entry: Entry, holder: Option<Holder>) -> Delivery {
        let receipt = Receipt(self.entries.vacant_key() as u32);
        if entry.message.is_borrowed() {
            self.borrowed.push((receipt, entry.position));
        }
        let delivery = Delivery { message: entry.message.clone(), receipt, redelivered: entry.redelivered };
        self.entries.insert((entry, holder));
        delivery
    }

    #[inline]
    pub fn take(&mut self, receipt: Receipt) -> Option<(Entry, Option<Holder>)> {
        self.entries.try_remove(receipt.0 as usize)
    }

    pub fn detach_before(&mut self, end: u64, copier: &mut Copier) {
        self.borrowed.retain(|&(receipt, position)| match self.entries.get_mut(receipt.0 as usize) {
            Some((entry, _)) if entry.position == position => {
                if position < end {
                    copier.detach(&mut entry.message);
                }
                position >= end
            }
            _ => false,
        });
    }

    pub fn shrink(&mut self) {
        self.borrowed.shrink_to_fit();
        if self.entries.is_empty() {
            self.entries = Slab::new();
        }
    }
}
