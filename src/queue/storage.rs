//! What the queues of a shard share: the log, the memory budget, and the replies that wait for a sync.

use std::collections::VecDeque;

use super::entry::{Place, QueueEntry};
use super::lane::QueueLane;
use super::memory::MessageMemory;
use crate::command::{Answer, Command, Outbox, ToSession};
use crate::id::{Millis, QueueId, SessionId, ShardId};
use crate::statistics::Histogram;
use crate::store::{LaneEntry, LaneId, LogPosition, RecordNote, Store};

/// A purge of so few requeued messages does not wait for those of other queues.
const SETTLED_AT_ONCE: usize = 64;

/// Dead letters and due messages are copied as they leave. After this much of that, the others wait for the next turn.
const COPIED_BYTES_PER_TURN: u64 = 8 << 20;

/// What is measured over all queues of a shard.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StorageStatistics {
    /// From a message's arrival to its first delivery.
    pub wait_millis: Histogram,
    pub sync_micros: Histogram,
    /// By [`super::DeathReason`].
    pub deaths: [u64; 4],
}

pub struct ShardStorage {
    pub store: Store,
    pub memory: MessageMemory,
    pub statistics: StorageStatistics,
    /// The time of this turn.
    pub now: Millis,
    /// The wall clock minus [`ShardStorage::now`]. It changes whenever the wall clock is set.
    pub wall_offset: i64,
    /// The broker stops, so no more messages are passed from queue to queue.
    pub is_stopping: bool,
    /// Nor are any before this time, which a backup sets while it takes its snapshot.
    pub forwarding_paused_until: Millis,
    awaiting_sync: VecDeque<(LogPosition, ShardId, Command)>,
    /// Purged messages. They are freed a few at a time, so that a long queue holds up nobody.
    discarded: VecDeque<Discarded>,
    unsettled_purges: usize,
    /// Since the shard's start, and by the beginning of this turn.
    copied_bytes: u64,
    copied_before_turn: u64,
}

enum Discarded {
    /// The log has been told that these are gone.
    Settled(Box<dyn Iterator<Item = QueueEntry> + Send>),
    /// These are scattered over the streams of this owner, and are settled one by one.
    Unsettled(QueueId, Box<dyn Iterator<Item = QueueEntry> + Send>),
    /// The answer to a purge. It is sent once all that was discarded before is settled, and that is safe.
    Answer(SessionId, Answer),
}

impl ShardStorage {
    pub fn new(store: Store, memory: MessageMemory, now: Millis) -> Self {
        let (statistics, awaiting_sync, discarded) = Default::default();
        Self {
            store,
            memory,
            statistics,
            now,
            wall_offset: 0,
            is_stopping: false,
            forwarding_paused_until: 0,
            awaiting_sync,
            discarded,
            unsettled_purges: 0,
            copied_bytes: 0,
            copied_before_turn: 0,
        }
    }

    pub fn wall_time(&self) -> Millis {
        self.now.saturating_add_signed(self.wall_offset)
    }

    /// Sends `reply` once all that has been logged so far is safe, and after the replies that already wait.
    #[inline]
    pub fn reply_after_sync(&mut self, shard: ShardId, reply: Command, outbox: &mut Outbox) {
        let mark = self.store.mark();
        if self.awaiting_sync.is_empty() && self.store.is_safe(mark) {
            outbox.send(shard, reply);
        } else {
            self.awaiting_sync.push_back((mark, shard, reply));
        }
    }

    pub fn answer_after_sync(&mut self, session: SessionId, answer: Answer, outbox: &mut Outbox) {
        self.reply_after_sync(session.shard, Command::Session(session, ToSession::Answer(answer)), outbox);
    }

    pub fn synced(&mut self, safe: LogPosition, outbox: &mut Outbox) {
        while let Some((_, shard, reply)) = self.awaiting_sync.pop_front_if(|(mark, ..)| *mark <= safe) {
            outbox.send(shard, reply);
        }
    }

    /// Nacks the publishes that a failed write covered. Other replies wait until the store's retry succeeds.
    pub fn sync_failed(&mut self, failed: LogPosition, outbox: &mut Outbox) {
        self.awaiting_sync.retain(|(mark, _, reply)| match *reply {
            Command::Session(session, ToSession::Confirm { number, .. }) if *mark <= failed => {
                outbox.to_session(session, ToSession::Confirm { number, taken: false });
                false
            }
            _ => true,
        });
    }

    /// Once a turn.
    pub fn renew_copying(&mut self) {
        self.copied_before_turn = self.copied_bytes;
    }

    pub fn copied_bytes(&self) -> u64 {
        self.copied_bytes
    }

    pub(super) fn may_copy(&self) -> bool {
        self.copied_bytes - self.copied_before_turn < COPIED_BYTES_PER_TURN
    }

    pub(super) fn note_copy(&mut self, bytes: usize) {
        self.copied_bytes += bytes as u64;
    }

    pub fn has_discarded(&self) -> bool {
        !self.discarded.is_empty()
    }

    /// Whether the log has yet to hear of some purged messages.
    pub fn is_purging(&self) -> bool {
        self.unsettled_purges > 0
    }

    pub(super) fn answer_after_purge(&mut self, session: SessionId, answer: Answer, outbox: &mut Outbox) {
        if self.is_purging() {
            self.discarded.push_back(Discarded::Answer(session, answer));
        } else {
            self.answer_after_sync(session, answer, outbox);
        }
    }

    pub fn free_discarded(&mut self, at_most: usize, outbox: &mut Outbox) {
        for _ in 0..at_most {
            let (owner, entry) = match self.discarded.front_mut() {
                None => return,
                Some(Discarded::Settled(entries)) => (None, entries.next()),
                Some(Discarded::Unsettled(owner, entries)) => (Some(*owner), entries.next()),
                Some(Discarded::Answer(..)) => (None, None),
            };
            outbox.charge(1);
            match (owner, entry) {
                (Some(queue), Some(entry)) => Shelf { storage: self, queue, skew: 0 }.release(entry),
                (None, Some(entry)) => self.memory.resident_bytes -= entry.weight(),
                (_, None) => match self.discarded.pop_front() {
                    Some(Discarded::Unsettled(..)) => self.unsettled_purges -= 1,
                    Some(Discarded::Answer(session, answer)) => self.answer_after_sync(session, answer, outbox),
                    _ => {}
                },
            }
        }
    }
}

/// One queue's view of the [`ShardStorage`]. An entry's memory is counted from [`Shelf::admit`] to [`Shelf::release`].
pub(super) struct Shelf<'a> {
    pub storage: &'a mut ShardStorage,
    /// The owner of the queue's streams.
    pub queue: QueueId,
    /// The queue's time minus the shard's.
    pub skew: i64,
}

impl Shelf<'_> {
    /// In the queue's own time.
    #[inline]
    pub fn now(&self) -> Millis {
        self.storage.now.wrapping_add_signed(self.skew)
    }

    /// Whether work that writes and can wait should do so.
    pub fn log_is_behind(&self) -> bool {
        let store = &self.storage.store;
        store.is_failing()
            || store.unwritten_bytes() > store.unwritten_limit_bytes()
            || store.script(self.queue.0).is_some_and(|script| script.is_behind)
    }

    pub fn is_live(&self, place: Place) -> bool {
        self.storage.store.is_live(self.stream(place.lane), place.seq)
    }

    pub fn is_empty(&self, lane: QueueLane) -> bool {
        self.storage.store.summary(self.stream(lane)).count == 0
    }

    pub fn stream(&self, lane: QueueLane) -> LaneId {
        LaneId { owner: self.queue.0, lane: lane.0 }
    }

    #[inline]
    pub fn admit(&mut self, entry: &QueueEntry) {
        self.storage.memory.resident_bytes += entry.weight();
    }

    /// The entry leaves the queue for good.
    #[inline]
    pub fn release(&mut self, entry: QueueEntry) {
        self.storage.memory.resident_bytes -= entry.weight();
        self.settle(&entry);
    }

    #[inline]
    pub fn settle(&mut self, entry: &QueueEntry) {
        if let Some(Place { lane, seq }) = entry.place {
            self.storage.store.settle(self.stream(lane), seq..seq + 1, entry.body_bytes.into());
        }
    }

    /// Gives the entry the next place in `lane`. The caller appends its message under the claim.
    pub fn claim(&mut self, entry: &mut QueueEntry, lane: QueueLane) -> LaneEntry {
        let stream = self.stream(lane);
        let seq = self.storage.store.reserve(stream);
        entry.place = Some(Place { lane, seq });
        LaneEntry { stream, seq, weight: entry.body_bytes, note: entry.note() }
    }

    /// Gives the entry, which is in memory, the next place in `lane`.
    pub fn write(&mut self, entry: &mut QueueEntry, lane: QueueLane) {
        let (claim, message) = (self.claim(entry, lane), entry.message.as_ref());
        let message = message.expect("only what is in memory is written");
        message.with_stored_form(|payload| self.storage.store.append(&[claim], payload));
    }

    /// Moves the entry to `lane` if it is lasting, and else out of the log. A crash leaves it in at least one place.
    pub fn relocate(&mut self, entry: &mut QueueEntry, lane: QueueLane) {
        let (is_lasting, Some(old)) = (entry.is_lasting(), entry.place.take()) else { return };
        if is_lasting {
            self.write(entry, lane);
        }
        self.storage.store.settle(self.stream(old.lane), old.seq..old.seq + 1, entry.body_bytes.into());
    }

    /// Takes the entry's message out of memory, and writes it to `lane` unless it has a place. Returns what that frees.
    pub fn page_out(&mut self, entry: &mut QueueEntry, lane: QueueLane) -> usize {
        if entry.place.is_none() {
            self.write(entry, lane);
        }
        let freed = entry.message.take().map_or(0, |message| message.weight());
        self.storage.memory.resident_bytes -= freed;
        freed
    }

    /// The claim on the next record of `lane`, which is all note. The caller appends it.
    pub fn claim_note(&mut self, lane: QueueLane, note: RecordNote) -> LaneEntry {
        let stream = self.stream(lane);
        LaneEntry { stream, seq: self.storage.store.reserve(stream), weight: 0, note }
    }

    /// Returns the record's number.
    pub fn append_note(&mut self, lane: QueueLane, note: RecordNote) -> u64 {
        let claims = [self.claim_note(lane, note)];
        self.storage.store.append(&claims, &[]);
        claims[0].seq
    }

    pub fn settle_note(&mut self, lane: QueueLane, seq: u64) {
        self.storage.store.settle(self.stream(lane), seq..seq + 1, 0);
    }

    /// Frees entries that the log has been told of, bit by bit.
    pub fn discard(&mut self, entries: impl Iterator<Item = QueueEntry> + Send + 'static) {
        self.storage.discarded.push_back(Discarded::Settled(Box::new(entries)));
    }

    /// Settles entries and frees them, bit by bit. A few are done at once.
    pub fn settle_and_discard(&mut self, entries: impl Iterator<Item = QueueEntry> + Send + 'static) {
        let mut entries = entries.peekable();
        entries.by_ref().take(SETTLED_AT_ONCE).for_each(|entry| self.release(entry));
        if entries.peek().is_some() {
            self.storage.unsettled_purges += 1;
            self.storage.discarded.push_back(Discarded::Unsettled(self.queue, Box::new(entries)));
        }
    }
}
