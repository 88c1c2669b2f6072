//! The messages of a queue that are neither ready nor unacked. Each is in exactly one of three places: it waits for its
//! time, the courier has it, or it is in limbo on its way to either.

use std::num::NonZeroU64;

use super::counts::Counts;
use super::courier::{Courier, Mission};
use super::death::{self, Reason};
use super::entry::Entry;
use super::lane::{Lane, Purpose};
use super::ready::Ready;
use super::recovered::Recovered;
use super::returned::Returned;
use super::run::{Fetched, Tally};
use super::storage::Shelf;
use super::survey::Strand;
use super::timetable::Timetable;
use crate::catalog::{Catalog, PlacedQueue, QueueSettings};
use crate::command::Outbox;
use crate::id::QueueId;
use crate::message::Message;

/// Each entry in limbo takes memory. With this much there, the queue lets no more messages expire or go to clients.
const FULL_LIMBO: Tally = Tally { count: 1024, body_bytes: 32 << 20 };

#[derive(Debug)]
pub struct Siding {
    pub placed: PlacedQueue,
    /// Delayed messages and retries.
    pub waiting: Timetable,
    /// Those that are to be dead-lettered or retried, once their messages are back in memory.
    limbo: Returned,
    courier: Courier,
    /// Of all the queue's messages. A count is forgotten when its message leaves or is written anew.
    pub counts: Counts,
}

impl Siding {
    pub fn new(placed: PlacedQueue) -> Self {
        let (limbo, counts) = Default::default();
        Self { placed, waiting: Timetable::new(Purpose::Waiting, 0), limbo, courier: Courier::new(), counts }
    }

    pub fn recover(&mut self, recovered: &Recovered, shelf: &mut Shelf<'_>) {
        for (lane, summary) in recovered.lanes.iter().cloned() {
            if lane.is_for(Purpose::Waiting) {
                self.waiting.recover(lane, summary);
            } else if lane == Lane::OUTGOING {
                self.courier.recover(summary);
            }
        }
        recovered.records_in(Lane::COUNTS).for_each(|record| self.counts.recover(record, shelf));
        self.counts.prune(shelf);
    }

    pub fn tally(&self) -> Tally {
        self.waiting.tally() + self.outgoing()
    }

    pub fn outgoing(&self) -> Tally {
        self.limbo.tally() + self.courier.tally()
    }

    pub fn courier(&self) -> &Courier {
        &self.courier
    }

    pub fn limbo(&self) -> impl Iterator<Item = &Entry> {
        self.limbo.iter()
    }

    #[inline]
    pub fn limbo_is_full(&self) -> bool {
        let Tally { count, body_bytes } = self.limbo.tally();
        count >= FULL_LIMBO.count || body_bytes >= FULL_LIMBO.body_bytes
    }

    /// Whether a stop now could double a message, or undo its rejection.
    pub fn is_in_midst(&self) -> bool {
        self.limbo.tally().count > 0 || self.courier.awaits_answers()
    }

    /// Whether it has dead letters that will be gone in a moment.
    pub fn is_at_work(&self) -> bool {
        self.limbo.tally().count > 0 || self.courier.is_at_work()
    }

    /// The entry leaves the queue for good.
    pub fn release(&mut self, entry: Entry, shelf: &mut Shelf<'_>) {
        let place = entry.place;
        shelf.release(entry);
        self.counts.forget(place, shelf);
    }

    /// Dead-letters the entry or lets it wait for its retry. Returns false if it has gone into limbo until its turn.
    pub fn take(&mut self, entry: Entry, settings: &QueueSettings, ready: &mut Ready, shelf: &mut Shelf<'_>) -> bool {
        let is_its_turn = entry.message.is_some() && self.limbo.tally().count == 0;
        if is_its_turn {
            self.move_on(entry, settings, ready, shelf);
        } else {
            self.limbo.insert(entry);
        }
        is_its_turn
    }

    /// Whether the first in limbo is in memory. If not, it is fetched.
    pub fn can_leave_limbo(&mut self, shelf: &mut Shelf<'_>) -> bool {
        self.limbo.front(shelf).is_some()
    }

    pub fn leave_limbo(&mut self, settings: &QueueSettings, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        if let Some(entry) = self.limbo.pop(shelf) {
            self.move_on(entry, settings, ready, shelf);
        }
    }

    fn move_on(&mut self, mut entry: Entry, settings: &QueueSettings, ready: &mut Ready, shelf: &mut Shelf<'_>) {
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
        entry: Entry,
        reason: Reason,
        is_lasting: bool,
        settings: &QueueSettings,
        ready: &mut Ready,
        shelf: &mut Shelf<'_>,
    ) {
        if let (Some(message), Some(route)) = (&entry.message, &settings.dead_letter) {
            let letter = death::dead_letter(message, &self.placed.definition.name, reason, route, shelf.now());
            self.send(letter, is_lasting, ready, shelf);
        }
        shelf.release(entry);
    }

    /// Gives the courier a message.
    pub fn send(&mut self, message: Message, is_lasting: bool, ready: &mut Ready, shelf: &mut Shelf<'_>) {
        let mut entry = Entry::new(message, ready.take_position(shelf.now()));
        shelf.admit(&entry);
        if is_lasting {
            shelf.write(&mut entry, Lane::OUTGOING);
        }
        self.courier.push(entry, shelf);
    }

    /// Lets the courier go out, unless the broker stops. That of a queue which `is_ending` holds nothing back.
    pub fn hand_over(
        &mut self,
        catalog: &Catalog,
        settings: &QueueSettings,
        is_ending: bool,
        shelf: &mut Shelf<'_>,
        outbox: &mut Outbox,
    ) {
        if shelf.storage.is_stopping && !is_ending {
            return self.courier.rest();
        }
        let definition = &self.placed.definition;
        let mission = Mission {
            from: self.placed.handle,
            vhost: catalog.topology(&definition.vhost).ok(),
            exchange: definition.delaying_exchange(),
            insists: settings.holds_dead_letters() && !is_ending,
        };
        self.courier.run(&mission, shelf, outbox);
    }

    pub fn refused(&mut self, number: NonZeroU64, by: QueueId) {
        self.courier.refused(number, by);
    }

    pub fn expect(&mut self, number: NonZeroU64, more_answers: u32) {
        self.courier.expect(number, more_answers);
    }

    pub fn answered(&mut self, number: NonZeroU64, settings: &QueueSettings, shelf: &mut Shelf<'_>) {
        self.courier.answered(number, settings.holds_dead_letters(), shelf);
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

    /// Gives what has been fetched to the place that waits for it, which may be `ready`.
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
