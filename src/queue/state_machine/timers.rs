//! The work that a queue does because time has passed.

use super::queue::{CANCELLED_AT_ONCE, Queue, QueueContext, STEPS_PER_TIMER};
use crate::catalog::Catalog;
use crate::id::{Millis, NEVER};
use crate::queue::features::QueueFeatures;
use crate::queue::paging::ShardStorage;
use crate::statistics::QueueTraffic;

impl Queue {
    /// Does nothing unless the wall clock has been set since the last call.
    pub fn follow_wall_clock(&mut self, storage: &mut ShardStorage) {
        let idle_millis = self.clock.now(storage) - self.last_used;
        let has_been_used = self.deliveries.traffic != QueueTraffic::default();
        let must_log = self.clock.follow_wall_clock(has_been_used && self.features.is_some(), storage);
        self.last_used = self.clock.now(storage) - idle_millis;
        if must_log && self.placed.definition.durable && self.is_in_use() {
            self.clock.write_note(&mut self.store(storage));
        }
    }

    /// When [`Queue::on_timer`] next has something to do, in the shard's time.
    #[inline]
    pub fn next_deadline(&self) -> Option<Millis> {
        if !self.is_in_use() && self.consumers.len() > 0 {
            return Some(0);
        }
        self.features.as_ref().map(|features| {
            let end = if self.is_in_use() {
                self.unused_at(features)
            } else {
                self.lifecycle.next_deadline(features.deferred.dead_letters())
            };
            self.clock.to_shard_time(features.next_deadline().min(end))
        })
    }

    /// When `x-expires` ends the queue.
    fn unused_at(&self, features: &QueueFeatures) -> Millis {
        let is_idle = self.is_in_use()
            && self.consumers.are_all_gone()
            && self.pending_gets.existing().is_none_or(|gets| gets.is_empty());
        // Its last dead letters leave first, so that a crash cannot lose them with it.
        let lease = features.settings.expires.filter(|_| is_idle && !features.is_forwarding());
        lease.map_or(NEVER, |millis| self.last_used + millis + 1)
    }

    /// Does the work that is due: expiry, retries, forwarding and the next stage of a deletion.
    pub fn on_timer(&mut self, catalog: &Catalog, context: &mut QueueContext<'_>) {
        if !self.is_in_use() && (self.consumers.len() > 0 || self.features.is_none()) {
            self.cancel_consumers(CANCELLED_AT_ONCE, context.outbox);
            return self.advance_deletion(context);
        }
        self.dispatch(STEPS_PER_TIMER, context);
        let mut store = self.store(context.storage);
        let is_ending = !self.is_in_use();
        let Some(features) = &mut self.features else { return };
        features.deferred.forward(catalog, &features.settings, &self.lifecycle, &mut store, context.outbox);
        let now = store.now();
        let is_up_to_date = features.next_deadline() > store.now();
        if is_ending {
            self.advance_deletion(context);
        } else if is_up_to_date && self.features.as_ref().is_some_and(|features| self.unused_at(features) <= now) {
            self.delete(None, context);
        }
    }
}
