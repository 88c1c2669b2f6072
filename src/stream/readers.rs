//! All readers of one stream, and what each of them waits for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::chunk::Chunk;
use super::consumer_groups::{ConsumerGroups, MemberUpdate};
use super::reader::{ReadContext, ReaderRef, ReaderWait, StreamReader};
use super::state_machine::StreamContext;
use super::stream_log::StreamLog;
use crate::catalog::PlacedQueue;
use crate::collections::ChunkedSlab;
use crate::command::{Answer, ConsumerKey, Outbox, ReadFrom, ReadOptions, Receipt, Subscription, ToSession};
use crate::id::SessionId;
use crate::queue::{FetchedRecords, QueueLane};
use crate::refusal::{Refusal, RefusalKind};
use crate::statistics::QueueTraffic;

/// After this much effort, a reader lets the next one have a turn.
const EFFORT_PER_READER: usize = 512;

#[derive(Debug, Default)]
pub struct StreamReaders {
    all: ChunkedSlab<StreamReader>,
    last_serial: u64,
    has_exclusive: bool,
    groups: ConsumerGroups,
    /// The reader of each unsettled delivery.
    receipts: ChunkedSlab<ReaderRef>,
    /// The readers by what they wait for. The first and the last of these may still name readers that are gone.
    awaiting_turn: VecDeque<ReaderRef>,
    awaiting_commit: BTreeSet<usize>,
    awaiting_fetch: BTreeMap<u64, Vec<ReaderRef>>,
}

impl StreamReaders {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn unsettled_count(&self) -> usize {
        self.receipts.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &StreamReader> {
        self.all.iter().map(|(_, reader)| reader)
    }

    pub fn has_work(&self) -> bool {
        !self.awaiting_turn.is_empty()
    }

    /// Adds a reader, and answers its session unless it is refused.
    pub fn add(
        &mut self,
        session: SessionId,
        (subscription, options): (Subscription, &ReadOptions),
        placed: &PlacedQueue,
        log: &StreamLog,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        if self.has_exclusive || subscription.exclusive && !self.all.is_empty() {
            return Err(
                RefusalKind::AccessRefused.because(format!("{} in exclusive use", placed.definition.resource()))
            );
        }
        self.last_serial += 1;
        let id = ReaderRef { key: 0, serial: self.last_serial };
        let key = self.all.insert(StreamReader::new(id, session, subscription, options)?);
        self.all[key].id.key = key;
        self.has_exclusive = subscription.exclusive;
        outbox.answer(session, Answer::Consuming(ConsumerKey(key as u32)));
        match &options.group {
            Some(membership) if !self.groups.join(key, membership) => {
                self.tell(membership.is_resuming.then_some(MemberUpdate { member: key, is_active: false }), outbox)
            }
            _ => self.change(ConsumerKey(key as u32), |reader| reader.start(options.from, log, outbox)),
        }
        let update = self.groups.rebalance(key);
        self.tell(update, outbox);
        Ok(())
    }

    pub fn remove(&mut self, key: ConsumerKey, outbox: &mut Outbox) {
        let Some(reader) = self.all.remove(key.0 as usize) else { return };
        self.has_exclusive = false;
        self.awaiting_commit.remove(&reader.id.key);
        let update = self.groups.leave(reader.id.key);
        self.tell(update, outbox);
    }

    /// Tells every consumer that the stream is gone.
    pub fn cancel_all(&mut self, outbox: &mut Outbox) {
        for reader in std::mem::take(self).all.into_values() {
            outbox.to_session(reader.session, ToSession::Cancelled(reader.subscription));
        }
    }

    fn tell(&mut self, update: Option<MemberUpdate>, outbox: &mut Outbox) {
        if let Some(MemberUpdate { member, is_active }) = update {
            let reader = &mut self.all[member];
            reader.stop();
            outbox.to_session(reader.session, ToSession::ConsumerUpdate(reader.subscription, is_active));
        }
    }

    /// Takes a member's answer to a [`ToSession::ConsumerUpdate`].
    pub fn take_answer(&mut self, key: ConsumerKey, from: Option<ReadFrom>, log: &StreamLog, outbox: &mut Outbox) {
        let member = key.0 as usize;
        if self.groups.take_answer(MemberUpdate { member, is_active: from.is_some() }) {
            if let Some(from) = from {
                self.change(key, |reader| reader.start(from, log, outbox));
            }
            let update = self.groups.rebalance(member);
            self.tell(update, outbox);
        }
    }

    /// Changes a reader, and gives it a turn. One that waits for a fetch gets its turn when that has ended.
    pub fn change(&mut self, key: ConsumerKey, change: impl FnOnce(&mut StreamReader)) {
        let Some(reader) = self.all.get_mut(key.0 as usize) else { return };
        change(reader);
        if reader.wait == ReaderWait::Commit {
            self.awaiting_commit.remove(&reader.id.key);
        }
        if let ReaderWait::Consumer | ReaderWait::Commit = reader.wait {
            reader.wait = ReaderWait::Turn;
            self.awaiting_turn.push_back(reader.id);
        }
    }

    fn find(&mut self, id: ReaderRef) -> Option<&mut StreamReader> {
        self.all.get_mut(id.key).filter(|reader| reader.id == id)
    }

    /// Any settlement only gives credit back.
    pub fn settle(&mut self, receipt: Receipt) {
        if let Some(id) = self.receipts.remove(receipt.0 as usize).filter(|id| self.find(*id).is_some()) {
            self.change(ConsumerKey(id.key as u32), StreamReader::note_settlement);
        }
    }

    /// More chunks are committed.
    pub fn follow_commit(&mut self) {
        for key in std::mem::take(&mut self.awaiting_commit) {
            self.change(ConsumerKey(key as u32), |_| {});
        }
    }

    /// Takes the chunks that have been read from the log.
    pub fn load(&mut self, fetched: &FetchedRecords, placed: &PlacedQueue, context: &mut StreamContext<'_>) {
        let decoded = fetched.records.iter().filter_map(|it| Some((it.seq, Chunk::from_stored(it.payload.clone())?)));
        let chunks = Vec::from_iter(decoded);
        let damaged = fetched.lost as usize + fetched.records.len() - chunks.len();
        if damaged > 0 {
            let stream = placed.definition.resource();
            tracing::error!(%stream, chunks = damaged, "a stream has damaged chunks, which its consumers do not get");
        }
        let seq = fetched.seqs.start;
        let first = chunks.first().filter(|(first_seq, _)| *first_seq == seq).map(|(_, chunk)| chunk);
        for id in self.awaiting_fetch.remove(&seq).unwrap_or_default() {
            if let Some(reader) = self.find(id) {
                reader.finish_fetch(seq, first);
                reader.wait = ReaderWait::Turn;
                self.awaiting_turn.push_back(id);
            }
        }
        for (seq, chunk) in chunks.into_iter().filter(|_| !self.all.is_empty()) {
            context.cache.insert(placed.handle.id, seq, chunk);
        }
    }

    /// Gives readers their turns, until the outbox's effort has reached `until`.
    pub fn run(
        &mut self,
        until: usize,
        placed: &PlacedQueue,
        log: &StreamLog,
        traffic: &mut QueueTraffic,
        context: &mut StreamContext<'_>,
    ) {
        let StreamContext { outbox, storage, cache } = context;
        while outbox.effort() < until
            && let Some(id) = self.awaiting_turn.pop_front()
        {
            let is_alone = self.all.len() == 1;
            let Some(reader) = self.all.get_mut(id.key).filter(|reader| reader.id == id) else { continue };
            outbox.charge(1);
            let (store, receipts, until) = (&storage.store, &mut self.receipts, outbox.effort() + EFFORT_PER_READER);
            let wall_time = storage.wall_time();
            reader.wait =
                reader.run(&mut ReadContext { placed, log, store, cache, receipts, traffic, outbox, until, wall_time });
            match reader.wait {
                ReaderWait::Consumer => {}
                ReaderWait::Turn => self.awaiting_turn.push_back(id),
                ReaderWait::Commit => _ = self.awaiting_commit.insert(id.key),
                ReaderWait::Fetch(seq) => {
                    let (waiting, bytes) = (self.awaiting_fetch.entry(seq).or_default(), reader.begin_fetch());
                    if waiting.is_empty() {
                        storage.store.fetch(log.lane_id(QueueLane::STREAM_CHUNKS), seq..log.end().seq, bytes);
                    }
                    waiting.push(id);
                }
            }
            // Memory that is freed at once is used again while the processor still has it in its cache.
            if is_alone {
                cache.forget(placed.handle.id, reader.next_seq());
            }
        }
    }
}
