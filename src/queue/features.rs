//! All that a queue does beyond first in, first out: limits, expiry, dead letters, retries, delays and deduplication.
//!
//! A queue that uses none of it has no `Features`. A message that is neither ready nor unacked is in exactly one of
//! three places here. Work that the clock causes is done a few steps at a time, so that it holds up no other queue.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::admission::{Admission, Claims};
use super::counts::Counts;
use super::courier::{Courier, Mission};
use super::death::{self, Reason};
use super::entry::Entry;
use super::keys::{Key, Keys};
use super::lane::{Lane, Purpose};
use super::ready::Ready;
use super::recovered::Recovered;
use super::returned::Returned;
use super::run::{Fetched, Run, Tally};
use super::storage::Shelf;
use super::survey::Strand;
use super::timetable::{Progress, Timetable};
use crate::catalog::{Catalog, Overflow, PlacedQueue, QueueKind, QueueSettings};
use crate::command::{Outbox, Settlement};
use crate::id::{Millis, NEVER, QueueId};
use crate::message::Message;
use crate::store::Note;

/// Retries that are due go to the front of the queue, where each takes memory. Beyond this many they go to the back.
const RETRIES_IN_FRONT: u64 = 16_384;
/// How long work that writes rests while the log is behind.
const PAUSE_MILLIS: u64 = 2;

#[derive(Debug)]
pub struct Features {
    placed: PlacedQueue,
    pub settings: Arc<QueueSettings>,
    /// Delayed messages and retries.
    waiting: Timetable,
    /// Those that are to be dead-lettered or retried, once their messages are back in memory.
    limbo: Returned,
    courier: Courier,
    counts: Counts,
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
    pub fn new(placed: PlacedQueue, settings: Arc<QueueSettings>) -> Box<Self> {
        Box::new(Self {
            placed,
            settings,
            waiting: Timetable::new(Purpose::Waiting, 0),
            limbo: Returned::default(),
            courier: Courier::new(),
            counts: Counts::default(),
            keys: Keys::default(),
            next_expiry: NEVER,
            awaits_front: false,
            has_deadlines: false,
            deadlines_are_noted: false,
            resume_at: NEVER,
        })
    }

    pub fn recover(&mut self, recovered: &Recovered, shelf: &mut Shelf<'_>) {
        for (lane, summary) in recovered.lanes.iter().cloned() {
            if lane.is_for(Purpose::Waiting) {
                self.waiting.recover(lane, summary);
            } else if lane == Lane::OUTGOING {
                self.courier.recover(summary);
            }
        }
        recovered.records_in(Lane::KEYS).for_each(|record| self.keys.recover(record));
        recovered.records_in(Lane::COUNTS).for_each(|record| self.counts.recover(record, shelf));
        self.counts.prune(shelf);
        self.deadlines_are_noted = recovered.records_in(Lane::DEADLINES).next().is_some();
        self.has_deadlines = self.deadlines_are_noted;
        self.review_deadlines(0);
    }

    /// Messages keep the deadlines that they have.
    pub fn reconfigure(&mut self, settings: QueueSettings) {
        (self.settings, self.resume_at) = (Arc::new(settings), 0);
    }

    pub fn waiting_runs(&self) -> impl Iterator<Item = &Run> {
        self.waiting.runs()
    }

    /// Drops waiting messages that a look has shown, or all. Returns how many.
    pub fn cancel(&mut self, which: Option<Vec<(Strand, Entry)>>, shelf: &mut Shelf<'_>) -> u64 {
        let before = self.waiting.tally().count;
        match which {
            None => self.waiting.purge(shelf),
            Some(shown) => {
                shown.iter().for_each(|(strand, it)| _ = strand.lane.map(|lane| self.waiting.cancel(lane, it, shelf)))
            }
        }
        before - self.waiting.tally().count
    }

    pub fn outgoing(&self) -> Tally {
        self.limbo.tally() + self.courier.tally()
    }

    /// The messages that are delayed or wait for a retry.
    pub fn waiting(&self) -> Tally {
        self.waiting.tally()
    }

    /// All messages that are neither ready nor unacked.
    pub fn tally(&self) -> Tally {
        self.waiting() + self.outgoing()
    }

    pub fn limbo(&self) -> impl Iterator<Item = &Entry> {
        self.limbo.iter()
    }

    /// Whether a stop now could double a message, or undo its rejection.
    pub fn is_in_midst(&self) -> bool {
        self.limbo.tally().count > 0 || self.courier.awaits_answers()
    }

    /// Whether it has dead letters that will be gone in a moment, or may be about to find some.
    pub fn is_handing_over(&self) -> bool {
        self.awaits_front || self.limbo.tally().count > 0 || self.courier.is_at_work()
    }

    pub fn alarm(&self) -> Millis {
        let chores = match self.resume_at {
            // Old keys are forgotten a second's worth at a time.
            NEVER => self.next_expiry.min(self.waiting.alarm()).min(self.next_forgetting().saturating_add(1000)),
            resume_at => resume_at,
        };
        chores.min(self.courier.alarm())
    }

    fn next_forgetting(&self) -> Millis {
        self.keys.alarm(self.settings.deduplication_window.unwrap_or(0))
    }

    /// `may_dead_letter` is false for a message that its sender will offer again.
    pub fn admit(
        &mut self,
        message: Message,
        may_dead_letter: bool,
        ready: &mut Ready,
        claims: &mut Claims,
        shelf: &mut Shelf<'_>,
    ) -> Admission {
        let (settings, definition, now) = (&*self.settings, &self.placed.definition, shelf.now());
        let is_stored = definition.durable && (message.is_persistent() || settings.kind != QueueKind::Classic);
        // A message that comes back by way of a dead-letter exchange is the original, not a duplicate.
        let key = settings.deduplication_window.filter(|_| !death::has_died_in(&message, &definition.name));
        let key = key.and_then(|window| Some((Key::of(&message)?, now.saturating_sub(window))));
        if key.is_some_and(|(key, since)| self.keys.has_seen(key, since)) {
            return Admission::Duplicate;
        }
        let (priority, ttl) = (settings.priority_of(&message), settings.ttl_of(&message));
        let delay = (settings.kind == QueueKind::Delay).then(|| message.delay().ok().flatten().unwrap_or(0));
        let mut entry = Entry { priority, ..Entry::new(message, ready.take_position(now)) };
        if self.has_no_room_for(&entry, ready) {
            if settings.overflow == Overflow::RejectPublishDlx && may_dead_letter {
                shelf.admit(&entry);
                self.send_dead_letter(entry, Reason::MaxLength, is_stored, ready, shelf);
                return Admission::Diverted { is_stored };
            }
            return Admission::Refused;
        }
        entry.deadline = ttl.map_or(NEVER, |ttl| after(now, ttl));
        let lane = match delay {
            Some(delay) => {
                entry.due = after(now, delay);
                self.waiting.lane_for(entry.due, shelf)
            }
            None => {
                entry.due = self.due_when_ready(&entry);
                ready.lane_for(&entry, shelf)
            }
        };
        if is_stored {
            if ttl.is_some() && !std::mem::replace(&mut self.deadlines_are_noted, true) {
                shelf.append_note(Lane::DEADLINES, Note::new());
            }
            claims.on_message.push(shelf.claim(&mut entry, lane));
        }
        claims.beside_message.extend(key.and_then(|(key, _)| self.keys.remember(key, is_stored, shelf)));
        Admission::Taken(entry)
    }

    fn due_when_ready(&self, entry: &Entry) -> Millis {
        if self.settings.exact_expiry && entry.deadline != NEVER { entry.deadline } else { 0 }
    }

    fn has_no_room_for(&self, entry: &Entry, ready: &Ready) -> bool {
        let held = if self.settings.holds_dead_letters() { self.courier.tally() } else { Tally::default() };
        let mut length = ready.tally() + self.waiting.tally() + held;
        length.add(entry);
        self.settings.overflow != Overflow::DropHead && self.settings.is_exceeded_by(length.count, length.body_bytes)
    }

    /// Whether messages must be dropped. `promised` of them are as good as delivered.
    #[inline]
    pub fn is_too_long(&self, ready: &Ready, promised: usize) -> bool {
        let Tally { count, body_bytes } = ready.tally();
        self.settings.overflow == Overflow::DropHead
            && count > promised as u64
            && self.settings.is_exceeded_by(count - promised as u64, body_bytes)
    }

    /// Keeps an entry that the queue of a delayed exchange has admitted.
    pub fn delay(&mut self, entry: Entry, shelf: &mut Shelf<'_>) {
        self.waiting.push(entry, false, shelf);
    }

    /// The entry is about to be ready.
    #[inline]
    pub fn watch(&mut self, entry: &Entry, now: Millis) {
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

    pub fn settle(&mut self, mut entry: Entry, settlement: Settlement, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        let has_failed = match settlement {
            Settlement::Ack | Settlement::Sent => return self.release(entry, shelf),
            Settlement::Discard => return self.kill(entry, Reason::Rejected, ready, shelf),
            Settlement::Unseen => return self.put_back(entry, ready, shelf),
            Settlement::Requeue { has_failed } => has_failed,
        };
        entry.redelivered = true;
        if !self.settings.counts_deliveries() {
            return self.put_back(entry, ready, shelf);
        }
        entry.delivery_count = entry.delivery_count.saturating_add(1);
        if self.settings.delivery_limit.is_some_and(|limit| u64::from(entry.delivery_count) > limit) {
            return self.kill(entry, Reason::DeliveryLimit, ready, shelf);
        }
        let Some(wait) = self.settings.retry_wait(has_failed, entry.delivery_count) else {
            self.counts.record(&entry, shelf);
            return self.put_back(entry, ready, shelf);
        };
        entry.due = after(shelf.now(), wait).min(if self.settings.exact_expiry { entry.deadline } else { NEVER });
        self.move_on(entry, ready, shelf);
    }

    fn put_back(&mut self, entry: Entry, ready: &mut Ready, shelf: &Shelf<'_>) {
        self.watch(&entry, shelf.now());
        ready.put_back(entry);
    }

    fn release(&mut self, entry: Entry, shelf: &mut Shelf<'_>) {
        let place = entry.place;
        shelf.release(entry);
        self.counts.forget(place, shelf);
    }

    fn kill(&mut self, entry: Entry, reason: Reason, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        shelf.storage.vitals.deaths[reason as usize] += 1;
        match self.settings.dead_letter {
            None => self.release(entry, shelf),
            Some(_) => self.move_on(Entry { death: Some(reason), ..entry }, ready, shelf),
        }
    }

    /// Dead-letters the entry or lets it wait for its retry, in its turn.
    fn move_on(&mut self, entry: Entry, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        if entry.message.is_some() && self.limbo.tally().count == 0 {
            self.move_now(entry, ready, shelf);
        } else {
            self.limbo.insert(entry);
            // Nothing else may come to fetch its message.
            self.resume_at = self.resume_at.min(shelf.now());
        }
    }

    fn move_now(&mut self, mut entry: Entry, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        let (place, is_lasting) = (entry.place, entry.is_lasting());
        if let Some(reason) = entry.death {
            self.send_dead_letter(entry, reason, is_lasting, ready, shelf);
        } else {
            entry.position = ready.take_position(shelf.now());
            let lane = self.waiting.lane_for(entry.due, shelf);
            shelf.relocate(&mut entry, lane);
            self.waiting.push(entry, true, shelf);
        }
        self.counts.forget(place, shelf);
    }

    fn send_dead_letter(
        &mut self,
        entry: Entry,
        reason: Reason,
        is_lasting: bool,
        ready: &mut Ready,
        shelf: &mut Shelf<'_>,
    ) {
        if let (Some(message), Some(route)) = (&entry.message, &self.settings.dead_letter) {
            let letter = death::dead_letter(message, &self.placed.definition.name, reason, route, shelf.now());
            self.send(letter, is_lasting, ready, shelf);
        }
        shelf.release(entry);
    }

    fn send(&mut self, message: Message, is_lasting: bool, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        let mut entry = Entry::new(message, ready.take_position(shelf.now()));
        shelf.admit(&entry);
        if is_lasting {
            shelf.write(&mut entry, Lane::OUTGOING);
        }
        self.courier.push(entry, shelf);
    }

    /// Spends one of `steps`, or notes when to go on.
    fn may_step(&mut self, steps: &mut u32, shelf: &Shelf<'_>) -> bool {
        if self.settings.moves_messages() && self.placed.definition.durable && shelf.log_is_behind() {
            self.resume_at = shelf.now() + PAUSE_MILLIS;
            return false;
        }
        if *steps == 0 {
            self.resume_at = shelf.now();
            return false;
        }
        *steps -= 1;
        true
    }

    /// Removes from the front what must not be delivered. Returns whether the front is then in memory, and may be.
    #[inline]
    pub fn clear_front(&mut self, steps: &mut u32, promised: usize, ready: &mut Ready, shelf: &mut Shelf<'_>) -> bool {
        let now = shelf.now();
        // Another message is about to be at the front.
        self.review_deadlines(now + 1);
        loop {
            let is_too_long = self.is_too_long(ready, promised);
            let reason = match ready.front(shelf) {
                None => return false,
                Some(entry) if entry.deadline <= now => Reason::Expired,
                Some(_) if is_too_long => Reason::MaxLength,
                Some(_) => return true,
            };
            let Some(entry) = self.may_step(steps, shelf).then(|| ready.pop(shelf)).flatten() else { return false };
            self.kill(entry, reason, ready, shelf);
        }
    }

    /// Does what is due, as far as `steps` go.
    pub fn attend(&mut self, steps: &mut u32, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        let now = shelf.now();
        self.resume_at = NEVER;
        while self.limbo.front(shelf).is_some() && self.may_step(steps, shelf) {
            self.limbo.pop(shelf).into_iter().for_each(|entry| self.move_now(entry, ready, shelf));
        }
        while self.waiting.alarm() <= now && self.may_step(steps, shelf) {
            match self.waiting.advance(shelf) {
                Progress::Due(entry) => self.end_wait(entry, ready, shelf),
                Progress::Sorted(left) => self.counts.forget(left, shelf),
                Progress::Idle(_) => {}
            }
        }
        if self.next_expiry <= now {
            self.expire(steps, ready, shelf);
        }
        while self.next_forgetting() <= now && self.may_step(steps, shelf) {
            self.keys.forget_oldest(shelf);
        }
    }

    fn end_wait(&mut self, mut entry: Entry, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        if let Some(message) = entry.message.as_ref().filter(|_| self.settings.kind == QueueKind::Delay) {
            self.send(message.with_delay_served(), entry.is_lasting(), ready, shelf);
            return shelf.release(entry);
        }
        if ready.returned_count(entry.priority) < RETRIES_IN_FRONT {
            return self.put_back(entry, ready, shelf);
        }
        (entry.position, entry.due) = (ready.take_position(shelf.now()), self.due_when_ready(&entry));
        let (left, lane) = (entry.place, ready.lane_for(&entry, shelf));
        shelf.relocate(&mut entry, lane);
        self.counts.forget(left, shelf);
        self.watch(&entry, shelf.now());
        ready.push(entry, false, shelf);
    }

    fn expire(&mut self, steps: &mut u32, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        let (mut next_expiry, mut awaits_front) = (NEVER, false);
        for priority in ready.priorities() {
            loop {
                if !self.may_step(steps, shelf) {
                    return;
                }
                match ready.expire(priority, self.settings.exact_expiry, shelf) {
                    Progress::Due(entry) => self.kill(entry, Reason::Expired, ready, shelf),
                    Progress::Sorted(left) => self.counts.forget(left, shelf),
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

    /// Lets the courier go out, unless the broker stops. That of a queue which `is_ending` holds nothing back.
    pub fn hand_over(&mut self, catalog: &Catalog, is_ending: bool, shelf: &mut Shelf<'_>, outbox: &mut Outbox) {
        if shelf.storage.is_stopping && !is_ending {
            return self.courier.rest();
        }
        let definition = &self.placed.definition;
        let mission = Mission {
            from: self.placed.handle,
            vhost: catalog.topology(&definition.vhost).ok(),
            exchange: definition.delaying_exchange(),
            insists: self.settings.holds_dead_letters() && !is_ending,
        };
        self.courier.run(&mission, shelf, outbox);
    }

    pub fn refused(&mut self, number: NonZeroU64, by: QueueId) {
        self.courier.refused(number, by);
    }

    pub fn answered(&mut self, number: NonZeroU64, shelf: &mut Shelf<'_>) {
        self.courier.answered(number, self.settings.holds_dead_letters(), shelf);
    }

    pub fn load(
        &mut self,
        fetched: &Fetched,
        mut prepare: impl FnMut(&mut Entry),
        ready: &mut Ready,
        shelf: &mut Shelf<'_>,
    ) {
        let mut prepare = |entry: &mut Entry| {
            prepare(entry);
            self.counts.restore(entry);
        };
        if !self.limbo.load(fetched, shelf) {
            ready.load(fetched, &mut prepare, shelf);
            self.waiting.load(fetched, prepare, shelf);
            self.courier.load(fetched, shelf);
        }
        self.review_deadlines(0);
    }

    /// For an entry that is read from the log only to be shown.
    pub fn restore_count(&self, entry: &mut Entry) {
        self.counts.restore(entry);
    }

    pub fn page_out(&mut self, wanted_bytes: usize, shelf: &mut Shelf<'_>) -> usize {
        let freed = self.waiting.page_out(wanted_bytes, shelf);
        freed + self.courier.page_out(wanted_bytes.saturating_sub(freed), shelf)
    }

    /// After the ready messages have been purged. Dead letters go on their way, unless they are being held.
    pub fn purge(&mut self, shelf: &mut Shelf<'_>) {
        self.waiting.purge(shelf);
        self.limbo.take_retries().into_iter().for_each(|entry| shelf.release(entry));
        if self.courier.is_holding() {
            self.courier.purge(shelf);
        }
        self.counts.prune(shelf);
    }

    /// For a queue that is dropped.
    pub fn discard(&mut self, shelf: &mut Shelf<'_>) {
        self.limbo.purge(shelf);
        self.courier.discard(shelf);
    }
}

/// The clock leaves out the part of a millisecond that has passed, so one more keeps a wait from ending early.
fn after(now: Millis, millis: u64) -> Millis {
    now + millis + u64::from(millis > 0)
}
