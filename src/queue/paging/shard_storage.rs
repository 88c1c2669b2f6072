//! What the queues of a shard share: the log, the memory budget, and the replies that wait for a sync.

use std::collections::VecDeque;

use super::message_memory::MessageMemory;
use super::queue_store::QueueStore;
use crate::command::{Answer, Command, Outbox, ToSession};
use crate::id::{Millis, QueueId, SessionId, ShardId};
use crate::queue::inspection::StorageStatistics;
use crate::queue::queue_entry::QueueEntry;
use crate::store::{LogPosition, Store};

/// Dead letters and due messages are copied as they leave. After this many bytes, the rest wait for the next turn.
const COPIED_BYTES_PER_TURN: u64 = 8 << 20;

/// A shard's log and memory budget, with the replies and purged messages that wait on them.
pub struct ShardStorage {
    pub store: Store,
    pub memory: MessageMemory,
    pub statistics: StorageStatistics,
    /// The time of this turn.
    pub now: Millis,
    /// The wall clock minus [`ShardStorage::now`]. It changes whenever the wall clock is set.
    pub wall_offset: i64,
    /// The broker is stopping, so queues forward no more messages.
    pub is_stopping: bool,
    /// Queues forward no messages before this time, which a backup sets while it takes its snapshot.
    pub forwarding_paused_until: Millis,
    /// The replies that wait for a log position to become safe, in the order of those positions.
    awaiting_sync: VecDeque<(LogPosition, ShardId, Command)>,
    /// Purged messages. They are freed a few at a time, so that a long queue holds up nobody.
    discarded: VecDeque<Discarded>,
    unsettled_purges: usize,
    /// The bytes copied since the shard's start, and the value of that at the beginning of this turn.
    copied_bytes: u64,
    copied_before_turn: u64,
}

/// One item of the work that purges have left.
enum Discarded {
    /// Entries that are settled in the log, and only need to be freed.
    Settled(Box<dyn Iterator<Item = QueueEntry> + Send>),
    /// Entries that are scattered over the lanes of this owner, and are settled one by one.
    Unsettled(QueueId, Box<dyn Iterator<Item = QueueEntry> + Send>),
    /// The answer to a purge. It is sent once all that was discarded before is settled, and that is safe.
    Answer(SessionId, Answer),
}

impl ShardStorage {
    pub fn new(store: Store, memory: MessageMemory, now: Millis) -> Self {
        Self {
            store,
            memory,
            statistics: StorageStatistics::default(),
            now,
            wall_offset: 0,
            is_stopping: false,
            forwarding_paused_until: 0,
            awaiting_sync: VecDeque::new(),
            discarded: VecDeque::new(),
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
        let position = self.store.request_sync();
        if self.awaiting_sync.is_empty() && self.store.is_safe(position) {
            outbox.send(shard, reply);
        } else {
            debug_assert!(self.awaiting_sync.back().is_none_or(|(last, ..)| *last <= position), "log positions rise");
            self.awaiting_sync.push_back((position, shard, reply));
        }
    }

    pub fn answer_after_sync(&mut self, session: SessionId, answer: Answer, outbox: &mut Outbox) {
        self.reply_after_sync(session.shard, Command::Session(session, ToSession::Answer(answer)), outbox);
    }

    /// Sends the replies that waited for positions up to `safe`.
    pub fn synced(&mut self, safe: LogPosition, outbox: &mut Outbox) {
        debug_assert!(self.store.is_safe(safe), "nothing is confirmed before it is safe");
        while let Some((_, shard, reply)) = self.awaiting_sync.pop_front_if(|(position, ..)| *position <= safe) {
            outbox.send(shard, reply);
        }
    }

    /// Nacks the publishes that a failed write covered. Other replies wait until the store's retry succeeds.
    pub fn sync_failed(&mut self, failed: LogPosition, outbox: &mut Outbox) {
        self.awaiting_sync.retain(|(position, _, reply)| match *reply {
            Command::Session(session, ToSession::Confirm { number, .. }) if *position <= failed => {
                outbox.to_session(session, ToSession::Confirm { number, taken: false });
                false
            }
            _ => true,
        });
    }

    /// Resets the limit on copied bytes. Called once a turn.
    pub fn renew_copying(&mut self) {
        self.copied_before_turn = self.copied_bytes;
    }

    pub fn copied_bytes(&self) -> u64 {
        self.copied_bytes
    }

    pub(in crate::queue) fn may_copy(&self) -> bool {
        self.copied_bytes - self.copied_before_turn < COPIED_BYTES_PER_TURN
    }

    pub(in crate::queue) fn note_copy(&mut self, bytes: usize) {
        self.copied_bytes += bytes as u64;
    }

    pub fn has_discarded(&self) -> bool {
        !self.discarded.is_empty()
    }

    /// Whether some purged messages have yet to be settled in the log.
    pub fn is_purging(&self) -> bool {
        self.unsettled_purges > 0
    }

    /// Frees entries that are already settled, a few in each turn.
    pub(in crate::queue) fn discard_settled(&mut self, entries: Box<dyn Iterator<Item = QueueEntry> + Send>) {
        self.discarded.push_back(Discarded::Settled(entries));
    }

    /// Settles and frees entries in the lanes of `owner`, a few in each turn.
    pub(in crate::queue) fn discard_unsettled(
        &mut self,
        owner: QueueId,
        entries: Box<dyn Iterator<Item = QueueEntry> + Send>,
    ) {
        self.unsettled_purges += 1;
        self.discarded.push_back(Discarded::Unsettled(owner, entries));
    }

    pub(in crate::queue) fn answer_after_purge(&mut self, session: SessionId, answer: Answer, outbox: &mut Outbox) {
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
                (Some(owner), Some(entry)) => QueueStore { storage: self, owner, skew: 0 }.release(entry),
                (None, Some(entry)) => self.memory.remove_resident(entry.weight()),
                (_, None) => match self.discarded.pop_front() {
                    Some(Discarded::Unsettled(..)) => self.unsettled_purges -= 1,
                    Some(Discarded::Answer(session, answer)) => self.answer_after_sync(session, answer, outbox),
                    _ => {}
                },
            }
        }
    }
}
