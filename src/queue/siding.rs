//! The messages of a queue that are neither ready nor unacked. Each is in exactly one of three places: it waits for its
//! time, the courier has it, or it is in limbo on its way to either.

use std::num::NonZeroU64;

use super::counts::Counts;
use super::courier::{Courier, Mission, Promise};
use super::death::{self, DeathReason};
use super::entry::QueueEntry;
use super::lane::{Purpose, QueueLane};
use super::life::{DeadLetters, Life};
use super::ready::Ready;
use super::recovered::RecoveredQueue;
use super::returned::Returned;
use super::run::{FetchedRecords, MessageCount};
use super::state::PurgeScope;
use super::storage::Shelf;
use super::survey::Strand;
use super::timetable::Timetable;
use crate::catalog::{Catalog, PlacedQueue, QueueKind, QueueSettings};
use crate::command::Outbox;
use crate::id::{NEVER, QueueId};
use crate::message::Message;

/// Each entry in limbo takes memory. With this much there, the queue lets no more messages expire or go to clients.
const FULL_LIMBO: MessageCount = MessageCount { count: 1024, body_bytes: 32 << 20 };
/// How often a queue checks whether a backup has ended its pause early.
const PAUSE_CHECK_MILLIS: u64 = 10;

#[derive(Debug)]
pub struct Siding {
    pub placed: PlacedQueue,
    /// Delayed messages and retries.
    pub waiting: Timetable,
    /// These two are the limbo: those that are to be dead-lettered, and retried, once their messages are back in memory.
    to_dead_letter: Returned,
    to_retry: Returned,
    courier: Courier,
    /// Of all the queue's messages. A count is forgotten when its message leaves or is written anew.
    pub counts: Counts,
}

impl Siding {
    pub fn new(placed: PlacedQueue) -> Self {
        let (to_dead_letter, to_retry, counts) = Default::default();
        Self {
            placed,
            waiting: Timetable::new(Purpose::Waiting, 0),
            to_dead_letter,
            to_retry,
            courier: Courier::new(),
            counts,
        }
    }

    pub fn recover(&mut self, recovered: &mut RecoveredQueue, shelf: &mut Shelf<'_>) {
        for (lane, summary) in recovered.lanes.iter().cloned() {
            if lane.is_for(Purpose::Waiting) {
                self.waiting.recover(lane, summary);
            } else if Courier::keeps(lane) {
                self.courier.recover(lane, summary);
            }
        }
        self.counts = std::mem::take(&mut recovered.counts);
        recovered.stale_counts.drain(..).for_each(|seq| shelf.settle_note(QueueLane::COUNTS, seq));
    }

    pub fn tally(&self) -> MessageCount {
        self.waiting.tally() + self.outgoing()
    }

    pub fn outgoing(&self) -> MessageCount {
        self.in_limbo() + self.courier.tally()
    }

    pub fn courier(&self) -> &Courier {
        &self.courier
    }

    pub fn limbo(&self) -> impl Iterator<Item = &QueueEntry> {
        self.to_dead_letter.iter().chain(self.to_retry.iter())
    }

    #[inline]
    fn in_limbo(&self) -> MessageCount {
        self.to_dead_letter.tally() + self.to_retry.tally()
    }

    pub fn dead_letters(&self) -> DeadLetters {
        match (self.to_dead_letter.tally().count, self.courier.tally().count) {
            (0, 0) => DeadLetters::Gone,
            (0, _) => DeadLetters::OnTheirWay,
            _ => DeadLetters::Unwritten,
        }
    }

    #[inline]
    pub fn limbo_is_full(&self) -> bool {
        let MessageCount { count, body_bytes } = self.in_limbo();
        count >= FULL_LIMBO.count || body_bytes >= FULL_LIMBO.body_bytes
    }

    /// Whether a stop now could double a message, or undo its rejection.
    pub fn is_in_midst(&self) -> bool {
        self.in_limbo().count > 0 || self.courier.has_flights()
    }

    /// Whether it has dead letters that will be gone in a moment.
    pub fn is_at_work(&self) -> bool {
        self.in_limbo().count > 0 || self.courier.is_at_work()
    }

    /// The entry leaves the queue for good.
    pub fn release(&mut self, entry: QueueEntry, shelf: &mut Shelf<'_>) {
        let place = entry.place;
        shelf.release(entry);
        self.counts.forget(place, shelf);
    }

    /// Dead-letters the entry or lets it wait for its retry. Returns false if it has gone into limbo until its turn.
    pub fn take(
        &mut self,
        entry: QueueEntry,
        settings: &QueueSettings,
        ready: &mut Ready,
        shelf: &mut Shelf<'_>,
    ) -> bool {
        let is_its_turn = entry.message.is_some() && self.in_limbo().count == 0 && shelf.storage.may_copy();
        if is_its_turn {
            self.move_on(entry, settings, ready, shelf);
        } else if entry.death.is_some() {
            self.to_dead_letter.insert(entry, shelf);
        } else {
            self.to_retry.insert(entry, shelf);
        }
        is_its_turn
    }

    /// Whether the first in limbo is in memory. If not, it is fetched.
    pub fn can_leave_limbo(&mut self, shelf: &mut Shelf<'_>) -> bool {
        self.to_dead_letter.front(shelf).is_some() || self.to_retry.front(shelf).is_some()
    }

    pub fn leave_limbo(&mut self, settings: &QueueSettings, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        if let Some(entry) = self.to_dead_letter.pop(shelf).or_else(|| self.to_retry.pop(shelf)) {
            self.move_on(entry, settings, ready, shelf);
        }
    }

    fn move_on(&mut self, mut entry: QueueEntry, settings: &QueueSettings, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        let (place, is_lasting) = (entry.place, entry.is_lasting());
        if let Some(reason) = entry.death {
            self.send_dead_letter(entry, reason, is_lasting, settings, ready, shelf);
        } else {
            entry.position = ready.take_position(shelf.now());
            let lane = self.waiting.lane_for(entry.due, shelf);
            shelf.relocate(&mut entry, lane);
            self.waiting.push(entry, true, shelf);
        }
        self.counts.forget(place, shelf);
    }

    pub fn send_dead_letter(
        &mut self,
        entry: QueueEntry,
        reason: DeathReason,
        is_lasting: bool,
        settings: &QueueSettings,
        ready: &mut Ready,
        shelf: &mut Shelf<'_>,
    ) {
        if let (Some(message), Some(route)) = (&entry.message, &settings.dead_letter) {
            let letter =
                death::dead_letter(message, &self.placed.definition.name, reason, route, shelf.storage.wall_time());
            self.send(letter, is_lasting, ready, shelf);
        }
        shelf.release(entry);
    }

    /// Gives the courier a message.
    pub fn send(&mut self, message: Message, is_lasting: bool, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        let mut entry = QueueEntry::new(message, ready.take_position(shelf.now()));
        shelf.admit(&entry);
        shelf.storage.note_copy(entry.weight());
        if is_lasting {
            shelf.write(&mut entry, QueueLane::OUTGOING);
        }
        self.courier.push(entry, shelf);
    }

    /// Lets the courier go out, unless the broker stops or a backup pauses it. That of a deleted queue drops what a target refuses.
    pub fn hand_over(
        &mut self,
        catalog: &Catalog,
        settings: &QueueSettings,
        life: &Life,
        shelf: &mut Shelf<'_>,
        outbox: &mut Outbox,
    ) {
        let definition = &self.placed.definition;
        let promise = match settings.kind {
            _ if !life.is_in_use() => Promise::Nothing,
            QueueKind::Delay => Promise::Room,
            _ if settings.holds_dead_letters() => Promise::TargetAndRoom,
            _ => Promise::Nothing,
        };
        let mission = Mission {
            from: self.placed.handle,
            vhost: catalog.topology(&definition.vhost).ok(),
            catalog_version: catalog.version(),
            exchange: definition.delaying_exchange(),
            promise,
        };
        if shelf.storage.is_stopping && !life.delays_stop() {
            self.courier.rest(NEVER, &mission, shelf);
        } else if shelf.now() < shelf.storage.forwarding_paused_until {
            self.courier.rest(shelf.now() + PAUSE_CHECK_MILLIS, &mission, shelf);
        } else {
            self.courier.run(&mission, shelf, outbox);
        }
    }

    pub fn refused(&mut self, number: NonZeroU64, by: QueueId) {
        self.courier.refused(number, by);
    }

    pub fn expect(&mut self, number: NonZeroU64, more_answers: u32) {
        self.courier.expect(number, more_answers);
    }

    pub fn answered(&mut self, number: NonZeroU64, shelf: &mut Shelf<'_>) {
        self.courier.answered(number, shelf);
    }

    /// Drops waiting messages that a look has shown, or all. Returns how many.
    pub fn cancel(&mut self, which: Option<Vec<(Strand, QueueEntry)>>, shelf: &mut Shelf<'_>) -> u64 {
        let mut before = self.waiting.tally().count;
        match which {
            None => {
                self.waiting.purge(shelf);
                if self.placed.definition.kind() == QueueKind::Delay {
                    before += self.courier.purge_held(shelf);
                }
            }
            Some(shown) => {
                shown.iter().for_each(|(strand, it)| _ = strand.lane.map(|lane| self.waiting.cancel(lane, it, shelf)))
            }
        }
        before - self.waiting.tally().count
    }

    /// Gives what has been fetched to the place that waits for it, which may be `ready`.
    pub fn load(
        &mut self,
        fetched: &FetchedRecords,
        mut prepare: impl FnMut(&mut QueueEntry),
        ready: &mut Ready,
        shelf: &mut Shelf<'_>,
    ) {
        let mut prepare = |entry: &mut QueueEntry| {
            prepare(entry);
            self.counts.restore(entry);
        };
        if !self.to_dead_letter.load(fetched, shelf) && !self.to_retry.load(fetched, shelf) {
            ready.load(fetched, &mut prepare, shelf);
            self.waiting.load(fetched, prepare, shelf);
            self.courier.load(fetched, shelf);
        }
    }

    pub fn page_out(&mut self, wanted_bytes: usize, shelf: &mut Shelf<'_>) -> usize {
        let freed = self.waiting.page_out(wanted_bytes, shelf);
        freed + self.courier.page_out(wanted_bytes.saturating_sub(freed), shelf)
    }

    /// Drops the messages that wait for their time, after the ready ones have been purged.
    pub fn purge(&mut self, shelf: &mut Shelf<'_>) {
        self.waiting.purge(shelf);
        self.to_retry.purge(shelf);
        self.counts.begin_pruning();
    }

    /// The siding's part of an operator's purge, after the ready messages have gone. Returns how many it has dropped.
    pub fn purge_only(&mut self, scope: PurgeScope, shelf: &mut Shelf<'_>) -> u64 {
        let retries = self.waiting.tally().count + self.to_retry.tally().count;
        if scope == PurgeScope::Ready {
            self.counts.begin_pruning();
            return 0;
        }
        self.purge(shelf);
        retries + if scope == PurgeScope::All { self.courier.purge_held(shelf) } else { 0 }
    }

    pub fn purge_held(&mut self, shelf: &mut Shelf<'_>) {
        self.courier.purge_held(shelf);
    }

    /// For a queue that is dropped.
    pub fn discard(&mut self, shelf: &mut Shelf<'_>) {
        self.to_dead_letter.purge(shelf);
        self.courier.discard(shelf);
    }
}
