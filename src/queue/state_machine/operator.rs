//! What the management API reads from a queue and does to it.

use super::queue::Queue;
use crate::queue::inspection::{MessageSequence, QueueFacts, QueueSample, QueueView};
use crate::queue::paging::ShardStorage;
use crate::queue::queue_entry::QueueEntry;

/// The messages that an operator's purge removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PurgeScope {
    Ready,
    /// Those that await a retry.
    Waiting,
    /// Both kinds, and the dead letters that the queue holds.
    All,
}

impl Queue {
    /// The figures from which the queue's rates are computed, or `None` if all are zero.
    pub fn sample(&self) -> Option<QueueSample> {
        self.view().sample()
    }

    pub fn facts(&self, storage: &ShardStorage) -> QueueFacts {
        self.view().facts(storage)
    }

    pub fn view(&self) -> QueueView<'_> {
        let Self { placed, policies, ready, deliveries, consumers, .. } = self;
        let (owner, delivered) = (self.owner, self.delivered_before_start.existing());
        let features = self.features.as_deref();
        QueueView { placed, owner, policies, ready, deliveries, consumers, features, delivered, clock: self.clock }
    }

    /// Drops the waiting messages that an operator has selected, or all if `which` is `None`. Returns how many it
    /// dropped.
    pub fn cancel(&mut self, which: Option<Vec<(MessageSequence, QueueEntry)>>, storage: &mut ShardStorage) -> u64 {
        let mut store = self.store(storage);
        self.deferred_mut().map_or(0, |deferred| deferred.cancel(which, &mut store))
    }

    /// Purges the messages in `scope`, and returns how many they were.
    pub fn purge_only(&mut self, scope: PurgeScope, storage: &mut ShardStorage) -> u64 {
        let mut store = self.store(storage);
        let mut count = 0;
        if scope != PurgeScope::Waiting {
            count += self.view().ready_count();
            self.ready.purge(&mut store);
            self.consumers.note_backlog(0, store.storage.now);
        }
        if let Some(features) = &mut self.features {
            count += features.deferred.purge_only(scope, &mut store);
            features.resume_now(store.now());
        }
        count
    }
}
