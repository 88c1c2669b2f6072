//! What the queues of a shard share: the log, the memory budget, and the replies that wait for a sync.

use std::collections::VecDeque;

use super::entry::{Entry, Place};
use super::lane::Lane;
use super::memory::Memory;
use crate::command::{Outbox, ToChannel};
use crate::id::{ChannelId, QueueId};
use crate::store::{Claim, Mark, Store, StreamId};

pub struct Storage {
    pub store: Store,
    pub memory: Memory,
    awaiting_sync: VecDeque<(Mark, ChannelId, ToChannel)>,
    /// Purged messages. They are freed a few at a time, so that a long queue holds up nobody.
    discarded: Vec<Box<dyn Iterator<Item = Entry> + Send>>,
}

impl Storage {
    pub fn new(store: Store, memory: Memory) -> Self {
        Self { store, memory, awaiting_sync: VecDeque::new(), discarded: Vec::new() }
    }

    /// Sends `reply` once all that has been logged so far is safe, and after the replies that already wait.
    pub fn reply_after_sync(&mut self, channel: ChannelId, reply: ToChannel, outbox: &mut Outbox) {
        let mark = self.store.mark();
        if self.awaiting_sync.is_empty() && self.store.is_safe(mark) {
            outbox.to_channel(channel, reply);
        } else {
            self.awaiting_sync.push_back((mark, channel, reply));
        }
    }

    pub fn synced(&mut self, safe: Mark, outbox: &mut Outbox) {
        while let Some((_, channel, reply)) = self.awaiting_sync.pop_front_if(|(mark, ..)| *mark <= safe) {
            outbox.to_channel(channel, reply);
        }
    }

    /// Nacks the publishes that a failed write covered. Other replies wait until the store's retry succeeds.
    pub fn sync_failed(&mut self, failed: Mark, outbox: &mut Outbox) {
        self.awaiting_sync.retain(|&(mark, channel, ref reply)| match *reply {
            ToChannel::Confirm { number, .. } if mark <= failed => {
                outbox.to_channel(channel, ToChannel::Confirm { number, taken: false });
                false
            }
            _ => true,
        });
    }

    pub fn has_discarded(&self) -> bool {
        !self.discarded.is_empty()
    }

    pub fn free_discarded(&mut self, at_most: usize) {
        for _ in 0..at_most {
            let Some(entries) = self.discarded.last_mut() else { return };
            match entries.next() {
                Some(entry) => self.memory.resident_bytes -= entry.weight(),
                None => drop(self.discarded.pop()),
            }
        }
    }
}

/// One queue's view of the [`Storage`]. An entry's memory is counted from [`Shelf::admit`] to [`Shelf::release`].
pub(super) struct Shelf<'a> {
    pub storage: &'a mut Storage,
    pub queue: QueueId,
}

impl Shelf<'_> {
    pub fn stream(&self, lane: Lane) -> StreamId {
        StreamId { owner: self.queue.0, lane: lane.0 }
    }

    #[inline]
    pub fn admit(&mut self, entry: &Entry) {
        self.storage.memory.resident_bytes += entry.weight();
    }

    /// The entry leaves the queue for good.
    #[inline]
    pub fn release(&mut self, entry: Entry) {
        self.storage.memory.resident_bytes -= entry.weight();
        self.settle(&entry);
    }

    #[inline]
    pub fn settle(&mut self, entry: &Entry) {
        if let Some(Place { lane, seq }) = entry.place {
            self.storage.store.settle(self.stream(lane), seq..seq + 1, entry.body_bytes.into());
        }
    }

    /// Gives the entry the next place in `lane`. The caller appends its message under the claim.
    pub fn claim(&mut self, entry: &mut Entry, lane: Lane) -> Claim {
        let stream = self.stream(lane);
        let seq = self.storage.store.reserve(stream);
        entry.place = Some(Place { lane, seq });
        Claim { stream, seq, weight: entry.body_bytes, note: entry.note() }
    }

    /// Takes the entry's message out of memory, and writes it to `lane` unless it has a place. Returns what that frees.
    pub fn page_out(&mut self, entry: &mut Entry, lane: Lane) -> usize {
        let Some(message) = entry.message.take() else { return 0 };
        if entry.place.is_none() {
            let claim = self.claim(entry, lane);
            message.with_stored_form(|payload| self.storage.store.append(&[claim], payload));
        }
        self.storage.memory.resident_bytes -= message.weight();
        message.weight()
    }

    /// Frees entries that the log has been told of, bit by bit.
    pub fn discard(&mut self, entries: impl Iterator<Item = Entry> + Send + 'static) {
        self.storage.discarded.push(Box::new(entries));
    }
}
