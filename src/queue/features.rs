//! All that a queue does beyond first in, first out: limits, expiry, dead letters, retries, delays and deduplication.
//!
//! A queue that uses none of it has no `Features`. They decide what becomes of a message, and the [`Siding`] keeps it
//! meanwhile. Work that the clock causes is done a few steps at a time, so that it holds up no other queue.

use super::admission::{Admission, Claims};
use super::death::{self, DeathReason};
use super::entry::QueueEntry;
use super::keys::{Key, Keys};
use super::lane::{Purpose, QueueLane};
use super::ready::Ready;
use super::recovered::RecoveredQueue;
use super::run::{FetchedRecords, MessageCount};
use super::siding::Siding;
use super::storage::Shelf;
use super::timetable::Progress;
use crate::catalog::{Overflow, PlacedQueue, QueueKind, QueueSettings};
use crate::command::{PublishSource, Sender, SenderRole, Settlement};
use crate::id::{Millis, NEVER};
use crate::message::Message;
use crate::store::RecordNote;

/// Retries that are due go to the front of the queue, where each takes memory. Beyond this many they go to the back.
const RETRIES_IN_FRONT: u64 = 16_384;
/// How long work rests while the log is behind or limbo is full.
const PAUSE_MILLIS: u64 = 2;

#[derive(Debug)]
pub struct Features {
    pub settings: QueueSettings,
    pub siding: Siding,
    keys: Keys,
    /// No ready message has to expire before this time.
    next_expiry: Millis,
    /// A message that may have expired is being read back.
    awaits_front: bool,
    has_deadlines: bool,
    /// Whether the log says that it has.
    deadlines_are_noted: bool,
    /// When work goes on that has run out of steps.
    resume_at: Millis,
}

impl Features {
    pub fn new(placed: PlacedQueue, settings: QueueSettings) -> Box<Self> {
        Box::new(Self {
            settings,
            siding: Siding::new(placed),
            keys: Keys::default(),
            next_expiry: NEVER,
            awaits_front: false,
            has_deadlines: false,
            deadlines_are_noted: false,
            resume_at: NEVER,
        })
    }

    /// Takes the counts and keys out of `recovered`.
    pub fn recover(&mut self, recovered: &mut RecoveredQueue, shelf: &mut Shelf<'_>) {
        self.siding.recover(recovered, shelf);
        self.keys = std::mem::take(&mut recovered.keys);
        self.deadlines_are_noted = recovered.records_in(QueueLane::DEADLINES).next().is_some();
        self.has_deadlines = self.deadlines_are_noted;
        self.review_deadlines(0);
    }

    /// Messages keep the deadlines that they have.
    pub fn reconfigure(&mut self, settings: QueueSettings) {
        (self.settings, self.resume_at) = (settings, 0);
    }

    /// Whether it has dead letters that will be gone in a moment, or may be about to find some.
    pub fn is_handing_over(&self) -> bool {
        self.awaits_front || self.siding.is_at_work()
    }

    pub fn alarm(&self) -> Millis {
        let chores = match self.resume_at {
            // Old keys are forgotten a second's worth at a time.
            NEVER => self.next_expiry.min(self.siding.waiting.alarm()).min(self.next_forgetting().saturating_add(1000)),
            resume_at => resume_at,
        };
        chores.min(self.siding.courier().alarm())
    }

    fn next_forgetting(&self) -> Millis {
        self.keys.alarm(self.settings.deduplication_window.unwrap_or(0))
    }

    pub fn admit(
        &mut self,
        message: Message,
        source: &PublishSource,
        ready: &mut Ready,
        claims: &mut Claims,
        shelf: &mut Shelf<'_>,
    ) -> Admission {
        let (settings, definition, now) = (&self.settings, &self.siding.placed.definition, shelf.now());
        let is_stored = definition.durable && (message.is_persistent() || settings.kind != QueueKind::Classic);
        // A message that comes back by way of a dead-letter exchange is the original, not a duplicate.
        let key = settings.deduplication_window.filter(|_| !death::has_died_in(&message, &definition.name));
        let key = key.and_then(|window| Some((Key::of(&message)?, now.saturating_sub(window))));
        if key.is_some_and(|(key, since)| self.keys.has_seen(key, since)) {
            return Admission::Duplicate;
        }
        let (priority, ttl) = (settings.priority_of(&message), settings.ttl_of(&message));
        let delay = (settings.kind == QueueKind::Delay).then(|| message.delay().ok().flatten().unwrap_or(0));
        let mut entry = QueueEntry { priority, ..QueueEntry::new(message, ready.take_position(now)) };
        if self.has_no_room_for(&entry, source.sender, ready) {
            if settings.overflow == Overflow::RejectPublishDlx && !source.keeps_refused() {
                shelf.admit(&entry);
                self.siding.send_dead_letter(entry, DeathReason::MaxLength, is_stored, settings, ready, shelf);
                return Admission::Diverted { is_stored };
            }
            return Admission::Refused;
        }
        entry.deadline = ttl.map_or(NEVER, |ttl| after(now, ttl));
        let lane = match delay {
            Some(delay) => {
                entry.due = after(now, delay);
                self.siding.waiting.lane_for(entry.due, shelf)
            }
            None => {
                entry.due = self.due_when_ready(&entry);
                ready.lane_for(&entry, shelf)
            }
        };
        if is_stored {
            if ttl.is_some() && !std::mem::replace(&mut self.deadlines_are_noted, true) {
                shelf.append_note(QueueLane::DEADLINES, RecordNote::new());
            }
            claims.on_message.push(shelf.claim(&mut entry, lane));
        }
        claims.beside_message.extend(key.and_then(|(key, _)| self.keys.remember(key, is_stored, shelf)));
        Admission::Taken(entry)
    }

    fn due_when_ready(&self, entry: &QueueEntry) -> Millis {
        if self.settings.exact_expiry && entry.deadline != NEVER { entry.deadline } else { 0 }
    }

    /// Held dead letters keep out everything but themselves, or a queue that is its own target could never take them.
    /// What an operator moves is refused at the limit even by a queue that otherwise drops its head.
    fn has_no_room_for(&self, entry: &QueueEntry, sender: Sender, ready: &Ready) -> bool {
        let role = sender.role_towards(self.siding.placed.handle.id);
        let counts_held = self.settings.holds_dead_letters() && role != SenderRole::Own;
        let held = if counts_held { self.siding.courier().tally() } else { MessageCount::default() };
        let mut length = ready.tally() + self.siding.waiting.tally() + held;
        length.add(entry);
        (self.settings.overflow != Overflow::DropHead || role == SenderRole::Operator)
            && self.settings.is_exceeded_by(length.count, length.body_bytes)
    }

    /// Whether messages must be dropped. `promised` of them are as good as delivered.
    #[inline]
    pub fn is_too_long(&self, ready: &Ready, promised: usize) -> bool {
        let MessageCount { count, body_bytes } = ready.tally();
        self.settings.overflow == Overflow::DropHead
            && count > promised as u64
            && self.settings.is_exceeded_by(count - promised as u64, body_bytes)
    }

    /// The entry is about to be ready.
    #[inline]
    pub fn watch(&mut self, entry: &QueueEntry, now: Millis) {
        if entry.deadline != NEVER {
            self.has_deadlines = true;
            // A timetable may have sorting to do long before the deadline.
            self.review_deadlines(if entry.due == 0 { entry.deadline } else { entry.deadline.min(now + 1) });
        }
    }

    #[inline]
    fn review_deadlines(&mut self, by: Millis) {
        if self.has_deadlines {
            self.next_expiry = self.next_expiry.min(by);
        }
    }

    pub fn settle(&mut self, mut entry: QueueEntry, settlement: Settlement, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        let has_failed = match settlement {
            Settlement::Ack | Settlement::Sent => return self.siding.release(entry, shelf),
            Settlement::Discard => return self.kill(entry, DeathReason::Rejected, ready, shelf),
            Settlement::Unseen => return self.put_back(entry, ready, shelf),
            Settlement::Interrupted => return self.put_back(QueueEntry { redelivered: true, ..entry }, ready, shelf),
            Settlement::Requeue { has_failed } => has_failed,
        };
        entry.redelivered = true;
        if !self.settings.counts_deliveries() {
            return self.put_back(entry, ready, shelf);
        }
        entry.delivery_count = entry.delivery_count.saturating_add(1);
        if self.settings.delivery_limit.is_some_and(|limit| u64::from(entry.delivery_count) > limit) {
            return self.kill(entry, DeathReason::DeliveryLimit, ready, shelf);
        }
        let Some(wait) = self.settings.retry_wait(has_failed, entry.delivery_count) else {
            self.siding.counts.record(&entry, shelf);
            return self.put_back(entry, ready, shelf);
        };
        entry.due = after(shelf.now(), wait).min(if self.settings.exact_expiry { entry.deadline } else { NEVER });
        self.move_on(entry, ready, shelf);
    }

    fn put_back(&mut self, entry: QueueEntry, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        self.watch(&entry, shelf.now());
        ready.put_back(entry, shelf);
    }

    fn kill(&mut self, entry: QueueEntry, reason: DeathReason, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        shelf.storage.statistics.deaths[reason as usize] += 1;
        match self.settings.dead_letter {
            None => self.siding.release(entry, shelf),
            Some(_) => self.move_on(QueueEntry { death: Some(reason), ..entry }, ready, shelf),
        }
    }

    /// Dead-letters the entry or lets it wait for its retry, in its turn.
    fn move_on(&mut self, entry: QueueEntry, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        if !self.siding.take(entry, &self.settings, ready, shelf) {
            // Nothing else may come to fetch its message.
            self.resume_at = self.resume_at.min(shelf.now());
        }
    }

    /// Spends one of `steps`, or notes when to go on.
    fn may_step(&mut self, steps: &mut u32, shelf: &Shelf<'_>) -> bool {
        if self.settings.moves_messages() && self.siding.placed.definition.durable && shelf.log_is_behind() {
            self.resume_at = shelf.now() + PAUSE_MILLIS;
            return false;
        }
        if *steps == 0 || self.settings.moves_messages() && !shelf.storage.may_copy() {
            self.resume_at = shelf.now();
            return false;
        }
        *steps -= 1;
        true
    }

    /// Whether no message may leave the ready ones for now, since it too could end in limbo. If so, notes when to go on.
    #[inline]
    fn waits_for_limbo(&mut self, now: Millis) -> bool {
        let is_full = self.siding.limbo_is_full();
        if is_full {
            self.resume_at = self.resume_at.min(now + PAUSE_MILLIS);
        }
        is_full
    }

    /// Removes from the front what must not be delivered. Returns whether the front is then in memory, and may be.
    #[inline]
    pub fn clear_front(&mut self, steps: &mut u32, promised: usize, ready: &mut Ready, shelf: &mut Shelf<'_>) -> bool {
        let now = shelf.now();
        // Another message is about to be at the front.
        self.review_deadlines(now + 1);
        while !self.waits_for_limbo(now) {
            let is_too_long = self.is_too_long(ready, promised);
            let reason = match ready.front(shelf) {
                None => return false,
                Some(entry) if entry.deadline <= now => DeathReason::Expired,
                Some(_) if is_too_long => DeathReason::MaxLength,
                Some(_) => return true,
            };
            let Some(entry) = self.may_step(steps, shelf).then(|| ready.pop(shelf)).flatten() else { return false };
            self.kill(entry, reason, ready, shelf);
        }
        false
    }

    /// Does what is due, as far as `steps` go.
    pub fn attend(&mut self, steps: &mut u32, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        let now = shelf.now();
        self.resume_at = NEVER;
        while self.siding.can_leave_limbo(shelf) && self.may_step(steps, shelf) {
            self.siding.leave_limbo(&self.settings, ready, shelf);
        }
        while self.siding.waiting.alarm() <= now && self.may_step(steps, shelf) {
            match self.siding.waiting.advance(shelf) {
                Progress::Due(entry) => self.end_wait(entry, ready, shelf),
                Progress::Sorted(left) => self.siding.counts.forget(left, shelf),
                Progress::Idle(_) => {}
            }
        }
        if self.next_expiry <= now {
            self.expire(steps, ready, shelf);
        }
        while self.next_forgetting() <= now && self.may_step(steps, shelf) {
            self.keys.forget_oldest(shelf);
        }
        if self.siding.counts.is_pruning() {
            self.prune_counts(steps, shelf);
        }
    }

    /// Drops the messages that wait for a retry, after the ready ones have been purged.
    pub fn purge(&mut self, shelf: &mut Shelf<'_>) {
        self.siding.purge(shelf);
        self.resume_now(shelf.now());
    }

    /// Has [`Features::attend`] called soon, as a purge needs.
    pub fn resume_now(&mut self, now: Millis) {
        self.resume_at = self.resume_at.min(now);
    }

    /// A count shows as that of a purged message only once the log has heard of the purge.
    #[cold]
    fn prune_counts(&mut self, steps: &mut u32, shelf: &mut Shelf<'_>) {
        if shelf.storage.is_purging() {
            self.resume_at = self.resume_at.min(shelf.now() + PAUSE_MILLIS);
            return;
        }
        while self.siding.counts.is_pruning() && self.may_step(steps, shelf) {
            self.siding.counts.prune_step(shelf);
        }
    }

    fn end_wait(&mut self, mut entry: QueueEntry, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        if let Some(message) = entry.message.as_ref().filter(|_| self.settings.kind == QueueKind::Delay) {
            self.siding.send(message.with_delay_served(), entry.is_lasting(), ready, shelf);
            return shelf.release(entry);
        }
        if ready.returned_count(entry.priority) < RETRIES_IN_FRONT {
            return self.put_back(entry, ready, shelf);
        }
        (entry.position, entry.due) = (ready.take_position(shelf.now()), self.due_when_ready(&entry));
        let (left, lane) = (entry.place, ready.lane_for(&entry, shelf));
        shelf.relocate(&mut entry, lane);
        self.siding.counts.forget(left, shelf);
        self.watch(&entry, shelf.now());
        ready.push(entry, false, shelf);
    }

    fn expire(&mut self, steps: &mut u32, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        let (mut next_expiry, mut awaits_front) = (NEVER, false);
        for priority in ready.priorities() {
            loop {
                if !self.may_step(steps, shelf) || self.waits_for_limbo(shelf.now()) {
                    return;
                }
                match ready.expire(priority, self.settings.exact_expiry, shelf) {
                    Progress::Due(entry) => self.kill(entry, DeathReason::Expired, ready, shelf),
                    Progress::Sorted(left) => self.siding.counts.forget(left, shelf),
                    Progress::Idle(alarm) => {
                        (next_expiry, *steps) = (next_expiry.min(alarm), *steps + 1);
                        awaits_front |= ready.awaits_front(priority, shelf);
                        break;
                    }
                }
            }
        }
        (self.next_expiry, self.awaits_front) = (next_expiry, awaits_front);
    }

    pub fn load(
        &mut self,
        fetched: &FetchedRecords,
        prepare: impl FnMut(&mut QueueEntry),
        ready: &mut Ready,
        shelf: &mut Shelf<'_>,
    ) {
        self.siding.load(fetched, prepare, ready, shelf);
        self.review_deadlines(0);
    }
}

/// Writes a message as a queue with these settings would, and keeps nothing of it in memory. Returns whether it is stored.
pub fn store_only(message: Message, settings: &QueueSettings, position: u64, shelf: &mut Shelf<'_>) -> bool {
    if !message.is_persistent() && settings.kind == QueueKind::Classic {
        return false;
    }
    let deadline = settings.ttl_of(&message).map_or(NEVER, |ttl| after(shelf.now(), ttl));
    if deadline != NEVER && shelf.is_empty(QueueLane::DEADLINES) {
        shelf.append_note(QueueLane::DEADLINES, RecordNote::new());
    }
    let priority = settings.priority_of(&message);
    let mut entry = QueueEntry { priority, deadline, ..QueueEntry::new(message, position) };
    shelf.write(&mut entry, QueueLane::new(Purpose::Ready, priority.into()));
    true
}

/// The clock leaves out the part of a millisecond that has passed, so one more keeps a wait from ending early.
fn after(now: Millis, millis: u64) -> Millis {
    now + millis + u64::from(millis > 0)
}
