//! The messages of a queue that are neither ready nor unacked.
//!
//! Each is in exactly one of three states. It waits in a timing wheel, the forwarder has it, or it is staged for one of
//! those two. A message is staged while it is read back from the log, or while the shard may copy no more this turn.

use std::num::NonZeroU64;

use super::amendments::Amendments;
use crate::catalog::{Catalog, PlacedQueue, QueueKind, QueueSettings};
use crate::command::Outbox;
use crate::id::{NEVER, QueueId};
use crate::message::Message;
use crate::queue::consumers::DeliveryCounts;
use crate::queue::dead_letters::{DeathReason, ForwardContext, ForwardGuarantee, Forwarder, dead_letter_message};
use crate::queue::inspection::MessageSequence;
use crate::queue::message_count::MessageCount;
use crate::queue::paging::{FetchedRecords, QueueStore, ReadDemand};
use crate::queue::queue_entry::QueueEntry;
use crate::queue::queue_lane::{LanePurpose, QueueLane};
use crate::queue::ready::{ReadyMessages, RequeuedMessages};
use crate::queue::recovery::RecoveredQueue;
use crate::queue::state_machine::{DeadLetterProgress, PurgeScope, QueueLifecycle};
use crate::queue::time::TimingWheel;

/// Each staged entry takes memory. At this limit, the queue lets no more messages expire or go to clients.
const STAGING_LIMIT: MessageCount = MessageCount { count: 1024, body_bytes: 32 << 20 };
/// How often a queue checks whether a backup has ended its pause early.
const PAUSE_CHECK_MILLIS: u64 = 10;

/// A queue's delayed messages, retries and dead letters.
#[derive(Debug)]
pub struct DeferredMessages {
    pub placed: PlacedQueue,
    /// Delayed messages and retries.
    pub waiting: TimingWheel,
    /// The staged entries, which are dead-lettered or retried once their messages are back in memory.
    to_dead_letter: RequeuedMessages,
    to_retry: RequeuedMessages,
    forwarder: Forwarder,
    /// The delivery counts of all the queue's messages. A count is dropped when its message leaves or is written anew.
    pub counts: DeliveryCounts,
    pub amendments: Amendments,
}

impl DeferredMessages {
    pub fn new(placed: PlacedQueue) -> Self {
        Self {
            placed,
            waiting: TimingWheel::new(LanePurpose::Waiting, 0),
            to_dead_letter: RequeuedMessages::default(),
            to_retry: RequeuedMessages::default(),
            forwarder: Forwarder::new(),
            counts: DeliveryCounts::default(),
            amendments: Amendments::default(),
        }
    }

    pub fn recover(&mut self, recovered: &mut RecoveredQueue, store: &mut QueueStore<'_>) {
        for (lane, summary) in recovered.lanes.iter().cloned() {
            if lane.is_for(LanePurpose::Waiting) {
                self.waiting.recover(lane, summary);
            } else if Forwarder::keeps(lane) {
                self.forwarder.recover(lane, summary);
            }
        }
        self.counts = std::mem::take(&mut recovered.counts);
        for seq in recovered.stale_counts.drain(..) {
            store.settle_note(QueueLane::COUNTS, seq);
        }
    }

    pub fn totals(&self) -> MessageCount {
        self.waiting.totals() + self.outgoing()
    }

    pub fn outgoing(&self) -> MessageCount {
        self.staged_totals() + self.forwarder.totals()
    }

    pub fn forwarder(&self) -> &Forwarder {
        &self.forwarder
    }

    pub fn staged(&self) -> impl Iterator<Item = &QueueEntry> {
        self.to_dead_letter.iter().chain(self.to_retry.iter())
    }

    #[inline]
    fn staged_totals(&self) -> MessageCount {
        self.to_dead_letter.totals() + self.to_retry.totals()
    }

    pub fn dead_letters(&self) -> DeadLetterProgress {
        match (self.to_dead_letter.totals().count, self.forwarder.totals().count) {
            (0, 0) => DeadLetterProgress::Gone,
            (0, _) => DeadLetterProgress::InFlight,
            _ => DeadLetterProgress::Unwritten,
        }
    }

    #[inline]
    pub fn is_staging_full(&self) -> bool {
        let MessageCount { count, body_bytes } = self.staged_totals();
        count >= STAGING_LIMIT.count || body_bytes >= STAGING_LIMIT.body_bytes
    }

    /// Whether a stop now could double a message, or undo its rejection.
    pub fn delays_stop(&self) -> bool {
        self.staged_totals().count > 0 || self.forwarder.has_unanswered()
    }

    /// Whether there are dead letters or retries that are not held up by a full or silent target.
    pub fn is_active(&self) -> bool {
        self.staged_totals().count > 0 || self.forwarder.is_active()
    }

    /// Removes the entry from the queue for good.
    pub fn release(&mut self, entry: QueueEntry, store: &mut QueueStore<'_>) {
        let location = entry.location;
        self.amendments.take(&entry);
        store.release(entry);
        self.counts.forget(location, store);
    }

    /// Dead-letters the entry or starts its retry delay. Returns false if the entry had to be staged instead.
    pub fn take(
        &mut self,
        entry: QueueEntry,
        settings: &QueueSettings,
        ready: &mut ReadyMessages,
        store: &mut QueueStore<'_>,
    ) -> bool {
        let is_immediate = entry.message.is_some() && self.staged_totals().count == 0 && store.storage.may_copy();
        if is_immediate {
            self.process_deferred(entry, settings, ready, store);
        } else if entry.death.is_some() {
            self.to_dead_letter.insert(entry, store);
        } else {
            self.to_retry.insert(entry, store);
        }
        is_immediate
    }

    /// Whether the first staged message is in memory. If not, it is fetched.
    pub fn has_staged_in_memory(&mut self, store: &mut QueueStore<'_>) -> bool {
        self.to_dead_letter.front(store).is_some() || self.to_retry.front(store).is_some()
    }

    pub fn process_staged(&mut self, settings: &QueueSettings, ready: &mut ReadyMessages, store: &mut QueueStore<'_>) {
        if let Some(entry) = self.to_dead_letter.pop(store).or_else(|| self.to_retry.pop(store)) {
            self.process_deferred(entry, settings, ready, store);
        }
    }

    fn process_deferred(
        &mut self,
        mut entry: QueueEntry,
        settings: &QueueSettings,
        ready: &mut ReadyMessages,
        store: &mut QueueStore<'_>,
    ) {
        let location = entry.location;
        let is_persistent = entry.is_persistent();
        self.amendments.apply(&mut entry, store);
        if let Some(reason) = entry.death {
            self.send_dead_letter(entry, reason, is_persistent, settings, ready, store);
        } else {
            entry.position = ready.take_position(store.now());
            let lane = self.waiting.lane_for(entry.due, store);
            store.relocate(&mut entry, lane);
            self.waiting.push(entry, ReadDemand::Soon, store);
        }
        self.counts.forget(location, store);
    }

    pub fn send_dead_letter(
        &mut self,
        entry: QueueEntry,
        reason: DeathReason,
        is_persistent: bool,
        settings: &QueueSettings,
        ready: &mut ReadyMessages,
        store: &mut QueueStore<'_>,
    ) {
        if let (Some(message), Some(route)) = (&entry.message, &settings.dead_letter) {
            let dead_message =
                dead_letter_message(message, &self.placed.definition.name, reason, route, store.storage.wall_time());
            self.send(dead_message, is_persistent, ready, store);
        }
        store.release(entry);
    }

    /// Passes a message to the forwarder.
    pub fn send(
        &mut self,
        message: Message,
        is_persistent: bool,
        ready: &mut ReadyMessages,
        store: &mut QueueStore<'_>,
    ) {
        let mut entry = QueueEntry::new(message, ready.take_position(store.now()));
        store.admit(&entry);
        store.storage.note_copy(entry.weight());
        if is_persistent {
            store.write(&mut entry, QueueLane::OUTGOING);
        }
        self.forwarder.push(entry, store);
    }

    /// Runs the forwarder, unless the broker is stopping or a backup has paused forwarding. A deleted queue drops the
    /// messages that a target refuses.
    pub fn forward(
        &mut self,
        catalog: &Catalog,
        settings: &QueueSettings,
        lifecycle: &QueueLifecycle,
        store: &mut QueueStore<'_>,
        outbox: &mut Outbox,
    ) {
        let definition = &self.placed.definition;
        let guarantee = match settings.kind {
            _ if !lifecycle.is_in_use() => ForwardGuarantee::Nothing,
            QueueKind::Delay => ForwardGuarantee::Room,
            _ if settings.holds_dead_letters() => ForwardGuarantee::TargetAndRoom,
            _ => ForwardGuarantee::Nothing,
        };
        let context = ForwardContext {
            from: self.placed.handle,
            vhost: catalog.topology(&definition.vhost).ok(),
            catalog_version: catalog.version(),
            exchange: definition.delaying_exchange(),
            guarantee,
        };
        if store.storage.is_stopping && !lifecycle.delays_stop() {
            self.forwarder.pause(NEVER, &context, store);
        } else if store.now() < store.storage.forwarding_paused_until {
            self.forwarder.pause(store.now() + PAUSE_CHECK_MILLIS, &context, store);
        } else {
            self.forwarder.run(&context, store, outbox);
        }
    }

    pub fn refused(&mut self, number: NonZeroU64, by: QueueId) {
        self.forwarder.refused(number, by);
    }

    pub fn expect(&mut self, number: NonZeroU64, more_answers: u32) {
        self.forwarder.expect(number, more_answers);
    }

    pub fn answered(&mut self, number: NonZeroU64, store: &mut QueueStore<'_>) {
        self.forwarder.answered(number, store);
    }

    /// Drops the waiting messages that an operator has selected, or all if `which` is `None`. Returns how many it
    /// dropped.
    pub fn cancel(&mut self, which: Option<Vec<(MessageSequence, QueueEntry)>>, store: &mut QueueStore<'_>) -> u64 {
        let mut before = self.waiting.totals().count;
        match which {
            None => {
                self.waiting.purge(store);
                if self.placed.definition.kind() == QueueKind::Delay {
                    before += self.forwarder.purge_held(store);
                }
            }
            Some(shown) => {
                for (sequence, entry) in &shown {
                    if let Some(lane) = sequence.lane {
                        self.waiting.cancel(lane, entry, store);
                    }
                }
            }
        }
        before - self.waiting.totals().count
    }

    /// Passes the result of a fetch to the structure that waits for it, which may be `ready`.
    pub fn load(
        &mut self,
        fetched: &FetchedRecords,
        mut prepare: impl FnMut(&mut QueueEntry),
        ready: &mut ReadyMessages,
        store: &mut QueueStore<'_>,
    ) {
        let mut prepare = |entry: &mut QueueEntry| {
            prepare(entry);
            self.counts.restore(entry);
        };
        if !self.to_dead_letter.load(fetched, store) && !self.to_retry.load(fetched, store) {
            ready.load(fetched, &mut prepare, store);
            self.waiting.load(fetched, prepare, store);
            self.forwarder.load(fetched, store);
        }
    }

    pub fn page_out(&mut self, wanted_bytes: usize, store: &mut QueueStore<'_>) -> usize {
        let freed = self.waiting.page_out(wanted_bytes, store);
        freed + self.forwarder.page_out(wanted_bytes.saturating_sub(freed), store)
    }

    /// Drops the messages that wait for their time, after the ready ones have been purged.
    pub fn purge(&mut self, store: &mut QueueStore<'_>) {
        self.waiting.purge(store);
        for entry in self.to_retry.iter() {
            self.amendments.take(entry);
        }
        self.to_retry.purge(store);
        self.counts.begin_pruning();
    }

    /// Does this part of an operator's purge, after the ready messages have gone. Returns how many messages it dropped.
    pub fn purge_only(&mut self, scope: PurgeScope, store: &mut QueueStore<'_>) -> u64 {
        let retries = self.waiting.totals().count + self.to_retry.totals().count;
        if scope == PurgeScope::Ready {
            self.counts.begin_pruning();
            return 0;
        }
        self.purge(store);
        retries + if scope == PurgeScope::All { self.forwarder.purge_held(store) } else { 0 }
    }

    pub fn purge_held(&mut self, store: &mut QueueStore<'_>) {
        self.forwarder.purge_held(store);
    }

    /// Drops all dead letters, because the queue is gone.
    pub fn discard(&mut self, store: &mut QueueStore<'_>) {
        self.to_dead_letter.purge(store);
        self.forwarder.discard(store);
    }
}
