//! The work that a shard asks of its queues to free memory and to prepare for a stop.

use super::queue::Queue;
use crate::message::MessageCopier;
use crate::queue::paging::ShardStorage;
use crate::queue::ready::FrontPaging;

impl Queue {
    /// After this many calls of [`Queue::page_out`] that free less than they are asked for, every message that was in
    /// memory before the first has been paged out.
    pub fn paging_steps(&self) -> usize {
        let requeued = self.ready.levels_by_priority().map(|(_, level)| level.requeued().paging_steps());
        requeued.fold(self.deliveries.unacked.paging_steps(), usize::max).max(1)
    }

    /// Returns how much memory was freed: about `wanted_bytes`, if there is that much.
    pub fn page_out(&mut self, wanted_bytes: usize, storage: &mut ShardStorage) -> usize {
        let mut store = self.store(storage);
        let mut freed = self.deferred_mut().map_or(0, |deferred| deferred.page_out(wanted_bytes, &mut store));
        // A consumer that borrows from a global prefetch must find its message still there.
        let front = if self.consumers.reserved() > 0 { FrontPaging::Keep } else { FrontPaging::PageOut };
        freed += self.ready.page_out(wanted_bytes.saturating_sub(freed), front, &mut store);
        freed + self.deliveries.unacked.page_out(wanted_bytes.saturating_sub(freed), &mut store)
    }

    /// Notes in the log which messages have been delivered, because the broker stops.
    pub fn record_deliveries(&mut self, storage: &mut ShardStorage) {
        if self.placed.definition.durable
            && (self.ready.totals() + self.deliveries.unacked.totals() + self.deferred_totals()).count > 0
        {
            let mut store = self.store(storage);
            let seen = self.ready.requeued().filter(|entry| entry.redelivered).chain(self.deliveries.unacked.iter());
            let seen = seen.chain(self.features.iter().flat_map(|features| features.deferred.staged()));
            self.delivered_before_start.get().write(seen, &mut store);
        }
    }

    /// Whether nothing has been published since a sweep found nothing left to do.
    #[inline]
    pub fn is_swept(&self) -> bool {
        self.is_swept
    }

    /// Copies out the messages that have stayed since the sweep before, so that they pin no receive buffer. Returns
    /// whether some may be left for the next sweep.
    pub fn sweep(&mut self, copier: &mut MessageCopier) -> bool {
        self.ready.detach(&self.pending_detach, copier);
        self.deliveries.unacked.detach_before(self.pending_detach.end, copier);
        self.pending_detach = self.pending_detach.end..self.ready.next_position();
        self.is_swept = self.pending_detach.is_empty();
        if self.is_swept {
            self.ready.shrink();
            self.deliveries.unacked.shrink();
            if self.pending_gets.existing().is_some_and(|gets| gets.is_empty()) {
                self.pending_gets.clear();
            }
        }
        !self.is_swept
    }
}
