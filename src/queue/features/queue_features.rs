//! Decides what becomes of a message under length limits, expiry, dead-lettering, retries, delays and deduplication.
//!
//! Messages that are neither ready nor unacked meanwhile are kept in [`DeferredMessages`]. Work that is caused by time
//! is done a few steps at once, so that it holds up no other queue.

use super::deduplication_keys::{DeduplicationKey, DeduplicationKeys};
use super::deferred_messages::DeferredMessages;
use super::publisher_sequences::PublisherSequences;
use crate::catalog::{Overflow, PlacedQueue, QueueKind, QueueSettings};
use crate::command::{Modification, PublishSource, Sender, SenderRole, Settlement};
use crate::id::{Millis, NEVER};
use crate::message::Message;
use crate::message::mqtt::Envelope;
use crate::queue::admission::{Admission, PendingAppends};
use crate::queue::dead_letters::{DeathReason, has_died_in};
use crate::queue::message_count::MessageCount;
use crate::queue::paging::{FetchedRecords, QueueStore, ReadDemand};
use crate::queue::queue_entry::QueueEntry;
use crate::queue::queue_lane::{LanePurpose, QueueLane};
use crate::queue::ready::{ExpiryScope, ReadyMessages};
use crate::queue::recovery::RecoveredQueue;
use crate::queue::time::WheelStep;
use crate::store::RecordNote;

/// Retries that are due go to the front of the queue, where each takes memory. Beyond this many they go to the back.
const RETRIES_IN_FRONT: u64 = 16_384;
/// How long work pauses while the log is behind or too many messages are staged.
const PAUSE_MILLIS: u64 = 2;

/// The state of a queue's optional features. A queue that uses none of them has no `QueueFeatures`.
#[derive(Debug)]
pub struct QueueFeatures {
    pub settings: QueueSettings,
    pub deferred: DeferredMessages,
    keys: DeduplicationKeys,
    publishers: Option<Box<PublisherSequences>>,
    /// No ready message has to expire before this time.
    next_expiry: Millis,
    /// A message that may have expired is being read back.
    awaits_front: bool,
    has_deadlines: bool,
    /// Whether the log has its record in [`QueueLane::DEADLINES`].
    deadlines_are_noted: bool,
    /// When to resume work that has run out of steps.
    resume_at: Millis,
}

impl QueueFeatures {
    pub fn new(placed: PlacedQueue, settings: QueueSettings) -> Box<Self> {
        Box::new(Self {
            settings,
            deferred: DeferredMessages::new(placed),
            keys: DeduplicationKeys::default(),
            publishers: None,
            next_expiry: NEVER,
            awaits_front: false,
            has_deadlines: false,
            deadlines_are_noted: false,
            resume_at: NEVER,
        })
    }

    /// Takes the counts and keys out of `recovered`.
    pub fn recover(&mut self, recovered: &mut RecoveredQueue, store: &mut QueueStore<'_>) {
        self.deferred.recover(recovered, store);
        self.keys = std::mem::take(&mut recovered.keys);
        self.publishers = recovered.publishers.take();
        self.deadlines_are_noted = recovered.records_in(QueueLane::DEADLINES).next().is_some();
        self.has_deadlines = self.deadlines_are_noted;
        self.review_deadlines(0);
    }

    /// Applies new settings. Messages keep the deadlines that they have.
    pub fn reconfigure(&mut self, settings: QueueSettings) {
        self.settings = settings;
        self.resume_at = 0;
    }

    /// Whether the queue is forwarding dead letters right now, or is reading back a message that may become one.
    pub fn is_forwarding(&self) -> bool {
        self.awaits_front || self.deferred.is_active()
    }

    pub fn next_deadline(&self) -> Millis {
        let own_work = match self.resume_at {
            // Old keys are forgotten a second's worth at a time.
            NEVER => self
                .next_expiry
                .min(self.deferred.waiting.next_deadline())
                .min(self.next_forgetting().saturating_add(1000)),
            resume_at => resume_at,
        };
        own_work.min(self.deferred.forwarder().next_deadline())
    }

    fn next_forgetting(&self) -> Millis {
        self.next_key_expiry().min(self.publishers.as_deref().map_or(NEVER, PublisherSequences::next_deadline))
    }

    fn next_key_expiry(&self) -> Millis {
        self.keys.next_deadline(self.settings.deduplication_window.unwrap_or(0))
    }

    /// Decides on a publish, and reserves the records that it needs in `appends`.
    pub fn admit(
        &mut self,
        message: Message,
        source: &PublishSource,
        ready: &mut ReadyMessages,
        appends: &mut PendingAppends,
        store: &mut QueueStore<'_>,
    ) -> Admission {
        let settings = &self.settings;
        let definition = &self.deferred.placed.definition;
        let now = store.now();
        let is_stored = definition.durable && (message.is_persistent() || settings.kind != QueueKind::Classic);
        // A message that comes back by way of a dead-letter exchange is the original, not a duplicate.
        let key = settings.deduplication_window.filter(|_| !has_died_in(&message, &definition.name));
        let key = key.and_then(|window| Some((DeduplicationKey::of(&message)?, now.saturating_sub(window))));
        // Only a message that comes straight from its publisher is in the order of the sequence numbers.
        let id = Envelope::repeatable_id_of(&message).filter(|_| !message.has_died() && !source.keeps_refused());
        if key.is_some_and(|(key, since)| self.keys.has_seen(key, since))
            || id.zip(self.publishers.as_ref()).is_some_and(|(id, publishers)| publishers.has_taken(id))
        {
            return Admission::Duplicate;
        }
        let priority = settings.priority_of(&message);
        let ttl = settings.ttl_of(&message);
        let delay = (settings.kind == QueueKind::Delay).then(|| message.delay().ok().flatten().unwrap_or(0));
        let mut entry = QueueEntry { priority, ..QueueEntry::new(message, ready.take_position(now)) };
        if self.has_no_room_for(&entry, source.sender, ready) {
            if id.is_some() {
                self.publishers.get_or_insert_default().note_refusal(now);
            }
            if settings.overflow == Overflow::RejectPublishDlx && !source.keeps_refused() {
                store.admit(&entry);
                self.deferred.send_dead_letter(entry, DeathReason::MaxLength, is_stored, settings, ready, store);
                return Admission::Diverted { is_stored };
            }
            return Admission::Refused;
        }
        entry.deadline = ttl.map_or(NEVER, |ttl| after(now, ttl));
        let lane = match delay {
            Some(delay) => {
                entry.due = after(now, delay);
                self.deferred.waiting.lane_for(entry.due, store)
            }
            None => {
                entry.due = self.due_when_ready(&entry);
                ready.lane_for(&entry, store)
            }
        };
        if is_stored {
            if ttl.is_some() && !std::mem::replace(&mut self.deadlines_are_noted, true) {
                store.append_note(QueueLane::DEADLINES, RecordNote::new());
            }
            appends.message_entries.push(store.reserve(&mut entry, lane));
        }
        if let Some((key, _)) = key
            && let Some(lane_entry) = self.keys.remember(key, is_stored, store)
        {
            appends.note_entries.push(lane_entry);
        }
        if let Some(id) = id {
            appends.note_entries.extend(self.publishers.get_or_insert_default().remember(id, is_stored, store));
        }
        Admission::Taken(entry)
    }

    /// The `due` time of a ready entry, which is in a timing wheel only if it must expire exactly.
    fn due_when_ready(&self, entry: &QueueEntry) -> Millis {
        if self.settings.exact_expiry && entry.deadline != NEVER { entry.deadline } else { 0 }
    }

    /// Whether the length limit refuses the entry. Held dead letters count against the limit, except for the queue's
    /// own dead letters: a queue that is its own target could otherwise never take them. A message that an operator
    /// moves is refused at the limit even by a queue that drops its head.
    fn has_no_room_for(&self, entry: &QueueEntry, sender: Sender, ready: &ReadyMessages) -> bool {
        let role = sender.role_towards(self.deferred.placed.handle.id);
        let counts_held = self.settings.holds_dead_letters() && role != SenderRole::Own;
        let held = if counts_held { self.deferred.forwarder().totals() } else { MessageCount::default() };
        let mut length = ready.totals() + self.deferred.waiting.totals() + held;
        length.add(entry);
        (self.settings.overflow != Overflow::DropHead || role == SenderRole::Operator)
            && self.settings.is_exceeded_by(length.count, length.body_bytes)
    }

    /// Whether messages must be dropped from the head. `promised` of them are reserved for consumers, and do not count.
    #[inline]
    pub fn is_too_long(&self, ready: &ReadyMessages, promised: usize) -> bool {
        let MessageCount { count, body_bytes } = ready.totals();
        self.settings.overflow == Overflow::DropHead
            && count > promised as u64
            && self.settings.is_exceeded_by(count - promised as u64, body_bytes)
    }

    /// Schedules the expiry of an entry that is about to become ready.
    #[inline]
    pub fn watch_deadline(&mut self, entry: &QueueEntry, now: Millis) {
        if entry.deadline != NEVER {
            self.has_deadlines = true;
            // A timing wheel may have sorting to do long before the deadline.
            self.review_deadlines(if entry.due == 0 { entry.deadline } else { entry.deadline.min(now + 1) });
        }
    }

    #[inline]
    fn review_deadlines(&mut self, by: Millis) {
        if self.has_deadlines {
            self.next_expiry = self.next_expiry.min(by);
        }
    }

    pub fn settle(
        &mut self,
        mut entry: QueueEntry,
        settlement: Settlement,
        ready: &mut ReadyMessages,
        store: &mut QueueStore<'_>,
    ) {
        let has_failed = match settlement {
            Settlement::Ack | Settlement::Sent => return self.deferred.release(entry, store),
            Settlement::Discard => return self.dead_letter_or_drop(entry, DeathReason::Rejected, ready, store),
            Settlement::Unseen => return self.put_back(entry, ready, store),
            Settlement::Interrupted => return self.put_back(QueueEntry { redelivered: true, ..entry }, ready, store),
            Settlement::Requeue { has_failed } => has_failed,
        };
        entry.redelivered = true;
        if !self.settings.counts_deliveries() {
            return self.put_back(entry, ready, store);
        }
        entry.delivery_count = entry.delivery_count.saturating_add(1);
        if self.settings.delivery_limit.is_some_and(|limit| u64::from(entry.delivery_count) > limit) {
            return self.dead_letter_or_drop(entry, DeathReason::DeliveryLimit, ready, store);
        }
        // A message with new annotations is written anew, as a retry is.
        let wait = self.settings.retry_wait(has_failed, entry.delivery_count);
        let Some(wait) = wait.or(self.deferred.amendments.has(&entry).then_some(0)) else {
            self.deferred.counts.record(&entry, store);
            return self.put_back(entry, ready, store);
        };
        entry.due = after(store.now(), wait).min(if self.settings.exact_expiry { entry.deadline } else { NEVER });
        self.process_deferred(entry, ready, store);
    }

    pub fn modify(
        &mut self,
        mut entry: QueueEntry,
        modification: Modification,
        ready: &mut ReadyMessages,
        store: &mut QueueStore<'_>,
    ) {
        let (settlement, Modification { has_failed, is_undeliverable, annotations }) =
            (modification.settlement(), modification);
        if self.settings.counts_deliveries() {
            // A requeue is counted when it is settled.
            entry.delivery_count = entry.delivery_count.saturating_add(is_undeliverable.into());
            entry.release_count = entry.release_count.saturating_add((!has_failed).into());
        }
        if self.settings.kind == QueueKind::Quorum && (is_undeliverable || !annotations.is_empty()) {
            self.deferred.amendments.add(&entry, annotations);
        }
        self.settle(entry, settlement, ready, store);
    }

    fn put_back(&mut self, entry: QueueEntry, ready: &mut ReadyMessages, store: &mut QueueStore<'_>) {
        self.watch_deadline(&entry, store.now());
        ready.put_back(entry, store);
    }

    fn dead_letter_or_drop(
        &mut self,
        entry: QueueEntry,
        reason: DeathReason,
        ready: &mut ReadyMessages,
        store: &mut QueueStore<'_>,
    ) {
        store.storage.statistics.deaths.count(reason, &self.settings);
        match self.settings.dead_letter {
            None => self.deferred.release(entry, store),
            Some(_) => self.process_deferred(QueueEntry { death: Some(reason), ..entry }, ready, store),
        }
    }

    /// Dead-letters the entry or starts its retry delay, at once or after staging it.
    fn process_deferred(&mut self, entry: QueueEntry, ready: &mut ReadyMessages, store: &mut QueueStore<'_>) {
        if !self.deferred.take(entry, &self.settings, ready, store) {
            // The timer must fire, since no command may come that would fetch the staged message.
            self.resume_at = self.resume_at.min(store.now());
        }
    }

    /// Spends one of `steps` and returns true, or sets the time at which to resume and returns false.
    fn may_step(&mut self, steps: &mut u32, store: &QueueStore<'_>) -> bool {
        if self.settings.moves_messages() && self.deferred.placed.definition.durable && store.log_is_behind() {
            self.resume_at = store.now() + PAUSE_MILLIS;
            return false;
        }
        if *steps == 0 || self.settings.moves_messages() && !store.storage.may_copy() {
            self.resume_at = store.now();
            return false;
        }
        *steps -= 1;
        true
    }

    /// Whether ready messages must stay where they are, since each could need staging too. If so, sets the time at
    /// which to resume.
    #[inline]
    fn waits_for_staging(&mut self, now: Millis) -> bool {
        let is_full = self.deferred.is_staging_full();
        if is_full {
            self.resume_at = self.resume_at.min(now + PAUSE_MILLIS);
        }
        is_full
    }

    /// Removes expired and excess messages from the front. Returns whether the first message is then in memory and may
    /// be delivered.
    #[inline]
    pub fn clear_front(
        &mut self,
        steps: &mut u32,
        promised: usize,
        ready: &mut ReadyMessages,
        store: &mut QueueStore<'_>,
    ) -> bool {
        let now = store.now();
        // Another message is about to be at the front.
        self.review_deadlines(now + 1);
        while !self.waits_for_staging(now) {
            let is_too_long = self.is_too_long(ready, promised);
            let reason = match ready.front(store) {
                None => return false,
                Some(entry) if entry.deadline <= now => DeathReason::Expired,
                Some(_) if is_too_long => DeathReason::MaxLength,
                Some(_) => return true,
            };
            let Some(entry) = self.may_step(steps, store).then(|| ready.pop(store)).flatten() else { return false };
            self.dead_letter_or_drop(entry, reason, ready, store);
        }
        false
    }

    /// Does the work that is due, until `steps` are used up.
    pub fn run_due_work(&mut self, steps: &mut u32, ready: &mut ReadyMessages, store: &mut QueueStore<'_>) {
        let now = store.now();
        self.resume_at = NEVER;
        while self.deferred.has_staged_in_memory(store) && self.may_step(steps, store) {
            self.deferred.process_staged(&self.settings, ready, store);
        }
        while self.deferred.waiting.next_deadline() <= now && self.may_step(steps, store) {
            match self.deferred.waiting.advance(store) {
                WheelStep::Due(entry) => self.end_wait(entry, ready, store),
                WheelStep::Moved(left) => self.deferred.counts.forget(left, store),
                WheelStep::Idle(_) => {}
            }
        }
        if self.next_expiry <= now {
            self.expire(steps, ready, store);
        }
        while self.next_forgetting() <= now && self.may_step(steps, store) {
            let is_key_due = self.next_key_expiry() <= now;
            match self.publishers.as_mut().filter(|_| !is_key_due) {
                Some(publishers) => publishers.forget_oldest(store),
                None => self.keys.forget_oldest(store),
            }
        }
        if self.deferred.counts.is_pruning() {
            self.prune_counts(steps, store);
        }
    }

    /// Drops the messages that wait for a retry, after the ready ones have been purged.
    pub fn purge(&mut self, store: &mut QueueStore<'_>) {
        self.deferred.purge(store);
        self.resume_now(store.now());
    }

    /// Makes [`QueueFeatures::run_due_work`] due at once, which a purge needs.
    pub fn resume_now(&mut self, now: Millis) {
        self.resume_at = self.resume_at.min(now);
    }

    /// Drops the delivery counts of purged messages. These can be recognised only once the log has settled the purge.
    #[cold]
    fn prune_counts(&mut self, steps: &mut u32, store: &mut QueueStore<'_>) {
        if store.storage.is_purging() {
            self.resume_at = self.resume_at.min(store.now() + PAUSE_MILLIS);
            return;
        }
        while self.deferred.counts.is_pruning() && self.may_step(steps, store) {
            self.deferred.counts.prune_step(store);
        }
    }

    /// Forwards a delayed message that is due, or makes a retry ready.
    fn end_wait(&mut self, mut entry: QueueEntry, ready: &mut ReadyMessages, store: &mut QueueStore<'_>) {
        if let Some(message) = entry.message.as_ref().filter(|_| self.settings.kind == QueueKind::Delay) {
            self.deferred.send(message.with_delay_served(), entry.is_persistent(), ready, store);
            return store.release(entry);
        }
        if ready.requeued_count(entry.priority) < RETRIES_IN_FRONT {
            return self.put_back(entry, ready, store);
        }
        entry.position = ready.take_position(store.now());
        entry.due = self.due_when_ready(&entry);
        let left = entry.location;
        let lane = ready.lane_for(&entry, store);
        store.relocate(&mut entry, lane);
        self.deferred.counts.forget(left, store);
        self.watch_deadline(&entry, store.now());
        ready.push(entry, ReadDemand::Later, store);
    }

    fn expire(&mut self, steps: &mut u32, ready: &mut ReadyMessages, store: &mut QueueStore<'_>) {
        let mut next_expiry = NEVER;
        let mut awaits_front = false;
        let scope = if self.settings.exact_expiry { ExpiryScope::Anywhere } else { ExpiryScope::Front };
        for priority in ready.priorities() {
            loop {
                if !self.may_step(steps, store) || self.waits_for_staging(store.now()) {
                    return;
                }
                match ready.expire(priority, scope, store) {
                    WheelStep::Due(entry) => self.dead_letter_or_drop(entry, DeathReason::Expired, ready, store),
                    WheelStep::Moved(left) => self.deferred.counts.forget(left, store),
                    WheelStep::Idle(next_deadline) => {
                        next_expiry = next_expiry.min(next_deadline);
                        *steps += 1;
                        awaits_front |= ready.awaits_front(priority, store);
                        break;
                    }
                }
            }
        }
        self.next_expiry = next_expiry;
        self.awaits_front = awaits_front;
    }

    pub fn load(
        &mut self,
        fetched: &FetchedRecords,
        prepare: impl FnMut(&mut QueueEntry),
        ready: &mut ReadyMessages,
        store: &mut QueueStore<'_>,
    ) {
        self.deferred.load(fetched, prepare, ready, store);
        self.review_deadlines(0);
    }
}

/// Writes a message as a queue with these settings would, and keeps nothing of it in memory. Returns whether it is
/// stored.
pub fn store_only(message: Message, settings: &QueueSettings, position: u64, store: &mut QueueStore<'_>) -> bool {
    if !message.is_persistent() && settings.kind == QueueKind::Classic {
        return false;
    }
    let deadline = settings.ttl_of(&message).map_or(NEVER, |ttl| after(store.now(), ttl));
    if deadline != NEVER && store.is_empty(QueueLane::DEADLINES) {
        store.append_note(QueueLane::DEADLINES, RecordNote::new());
    }
    let priority = settings.priority_of(&message);
    let mut entry = QueueEntry { priority, deadline, ..QueueEntry::new(message, position) };
    store.write(&mut entry, QueueLane::new(LanePurpose::Ready, priority.into()));
    true
}

/// The deadline of a wait. `now` is rounded down, so one more millisecond keeps the wait from ending early.
fn after(now: Millis, millis: u64) -> Millis {
    now + millis + u64::from(millis > 0)
}
