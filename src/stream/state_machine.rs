//! The commands that a stream takes, and its life from its start to its deletion.

use super::chunk_cache::ChunkCache;
use super::reader::StreamReader;
use super::readers::StreamReaders;
use super::stream_writer::StreamWriter;
use crate::catalog::{Catalog, Change, EffectivePolicies, PlacedQueue, StreamSettings};
use crate::command::{
    Answer, Outbox, Proposer, QueueRequest, ReadOptions, Settlement, StreamQuery, StreamRequest, Subscription,
    SubscriptionKey, ToQueue,
};
use crate::id::{Millis, Name, QueueId, SessionId};
use crate::message::Message;
use crate::queue::{
    FetchedRecords, HeadMessage, MessageCount, Queue, QueueFacts, QueueSample, RecoveredQueue, ShardStorage,
    StreamFacts,
};
use crate::refusal::{Refusal, RefusalKind};
use crate::statistics::{QueueTraffic, Stat, Traffic};

/// Where a stream's effects go.
pub struct StreamContext<'a> {
    pub outbox: &'a mut Outbox,
    pub storage: &'a mut ShardStorage,
    pub cache: &'a mut ChunkCache,
}

/// A consumer, with the offset of the first message that it has yet to be sent. One that is not active, or is still looking
/// for its start, has no offset.
pub type ReaderOffset = (SessionId, SubscriptionKey, Option<u64>);

/// What an operator is shown of one stream beyond its [`StreamFacts`].
#[derive(Debug)]
pub struct StreamDetails {
    pub readers: Vec<ReaderOffset>,
    pub offsets: Vec<(Name, u64)>,
    pub sequences: Vec<(Name, u64)>,
}

/// A stream as a state machine. It does no I/O: commands go in, and its effects go to a [`StreamContext`].
#[derive(Debug)]
pub struct Stream {
    placed: PlacedQueue,
    /// The owner of the stream's lanes: its id, or that of a write batch if the stream is replicated.
    owner: QueueId,
    policies: EffectivePolicies,
    writer: StreamWriter,
    readers: StreamReaders,
    traffic: QueueTraffic,
    /// The catalog has been asked to forget the stream. A crash may still bring it back, so publishes are still stored.
    is_being_deleted: bool,
}

impl Stream {
    pub fn open(
        owner: QueueId,
        placed: PlacedQueue,
        policies: EffectivePolicies,
        recovered: &RecoveredQueue,
        storage: &ShardStorage,
    ) -> Self {
        let settings = StreamSettings::of(&placed.definition, &policies);
        let writer = StreamWriter::recover(owner.0, settings, recovered, &storage.store);
        let (readers, traffic) = Default::default();
        Self { placed, owner, policies, writer, readers, traffic, is_being_deleted: false }
    }

    pub fn placed(&self) -> &PlacedQueue {
        &self.placed
    }

    pub fn is_in_use(&self) -> bool {
        !self.is_being_deleted
    }

    pub fn follow_policies(&mut self, catalog: &Catalog) {
        let definition = &self.placed.definition;
        if let Ok(topology) = catalog.topology(&definition.vhost) {
            self.policies = topology.policies().for_queue(definition);
            self.writer.settings = StreamSettings::of(definition, &self.policies);
        }
    }

    /// Takes an ordinary message or a [`StreamWrite`](super::StreamWrite). It may be in no log until [`Stream::flush`].
    pub fn publish(&mut self, message: &Message, storage: &mut ShardStorage) {
        self.traffic.count(Stat::Publish, self.writer.write(message, storage));
    }

    /// Appends all that has been published to the log, and asks for a sync.
    pub fn flush(&mut self, context: &mut StreamContext<'_>) {
        for (seq, chunk) in self.writer.flush(context.storage).filter(|_| self.readers.len() > 0) {
            context.cache.insert(self.placed.handle.id, seq, chunk);
        }
    }

    pub fn awaits_sync(&self) -> bool {
        self.writer.log.awaits_sync()
    }

    /// Lets the readers have the chunks that have been synced, or that a majority has.
    pub fn follow_commits(&mut self, context: &mut StreamContext<'_>) {
        if self.writer.log.follow_commits(&context.storage.store) {
            self.readers.follow_commit();
        }
    }

    /// When [`Stream::apply_retention`] has something to drop.
    pub fn retention_deadline(&self, storage: &ShardStorage) -> Option<Millis> {
        let wall_time = self.writer.log.retention_time(&self.writer.settings)?;
        Some(storage.now.saturating_add(wall_time.saturating_sub(storage.wall_time())))
    }

    pub fn apply_retention(&mut self, storage: &mut ShardStorage) {
        self.writer.log.apply_retention(&self.writer.settings, storage.wall_time(), &mut storage.store);
    }

    /// Whether [`Stream::run_readers`] has something to do.
    pub fn has_work(&self) -> bool {
        self.readers.has_work()
    }

    /// Delivers until the outbox's effort has reached `until`.
    pub fn run_readers(&mut self, until: usize, context: &mut StreamContext<'_>) {
        self.readers.run(until, &self.placed, &self.writer.log, &mut self.traffic, context);
    }

    pub fn load(&mut self, fetched: &FetchedRecords, context: &mut StreamContext<'_>) {
        self.readers.load(fetched, &self.placed, context);
    }

    pub fn handle(&mut self, command: ToQueue, context: &mut StreamContext<'_>) {
        match command {
            ToQueue::Settle(receipt, settlement) => {
                self.traffic.count(Stat::Ack, (settlement == Settlement::Ack).into());
                self.readers.settle(receipt);
            }
            ToQueue::Modify(receipt, _) => self.readers.settle(receipt),
            ToQueue::CreditBytes(key, bytes) => self.readers.change(key, |reader| reader.add_credit_bytes(bytes)),
            ToQueue::SetCredit(key, limit) => self.readers.change(key, |reader| reader.set_credit(limit)),
            ToQueue::Drain(key) => self.readers.change(key, StreamReader::begin_drain),
            ToQueue::Pause(key) => self.readers.change(key, StreamReader::stop),
            ToQueue::AnswerUpdate(key, from) => {
                self.flush(context);
                self.readers.take_answer(key, from, &self.writer.log, context.outbox);
            }
            ToQueue::Request(session, request) => {
                self.flush(context);
                if let Err(refusal) = self.answer(session, request, context) {
                    context.outbox.answer(session, Answer::Refused(refusal));
                }
            }
            // A stream takes no message back, forwards none, and does not borrow from a global prefetch.
            command => Queue::handle_when_gone(command, context.outbox),
        }
    }

    fn answer(
        &mut self,
        session: SessionId,
        request: QueueRequest,
        context: &mut StreamContext<'_>,
    ) -> Result<(), Refusal> {
        let resource = self.placed.definition.resource();
        let messages = self.writer.log.bounds().message_count().try_into().unwrap_or(u32::MAX);
        let counted = Answer::Counted { messages, consumers: self.readers.len() as u32 };
        match request {
            QueueRequest::Cancel(key) => {
                self.readers.remove(key, context.outbox);
                if self.readers.len() == 0 {
                    context.cache.forget(self.placed.handle.id, u64::MAX);
                }
                context.outbox.answer(session, Answer::Done);
            }
            _ if self.is_being_deleted => self.ask_to_be_forgotten(session, Answer::Gone, context.outbox),
            QueueRequest::Count => context.outbox.answer(session, counted),
            QueueRequest::Get { .. } | QueueRequest::GetBeyondCap => {
                return Err(
                    RefusalKind::Unsupported.because(format!("basic.get not supported by stream queues {resource}"))
                );
            }
            QueueRequest::Purge => {
                return Err(
                    RefusalKind::Unsupported.because(format!("queue.purge not supported by stream queues {resource}"))
                );
            }
            QueueRequest::Delete { if_unused: true, .. } if self.readers.len() > 0 => {
                return Err(RefusalKind::Conflict.because(format!("{resource} in use")));
            }
            QueueRequest::Delete { if_empty: true, .. } if self.writer.log.last().is_some() => {
                return Err(RefusalKind::Conflict.because(format!("{resource} not empty")));
            }
            QueueRequest::Delete { .. } => {
                self.is_being_deleted = true;
                self.readers.cancel_all(context.outbox);
                // A full disk needs the room before it can record the deletion.
                self.writer.log.drop_all_but_last_chunk(&mut context.storage.store);
                self.ask_to_be_forgotten(session, counted, context.outbox);
            }
            QueueRequest::Consume(subscription) => {
                self.add_reader(session, subscription, &ReadOptions::default(), context)?
            }
            QueueRequest::Stream(request) => match *request {
                StreamRequest::Read(subscription, options) => {
                    self.add_reader(session, subscription, &options, context)?
                }
                StreamRequest::Query(query) => self.answer_query(session, &query, context),
            },
        }
        Ok(())
    }

    fn add_reader(
        &mut self,
        session: SessionId,
        subscription: Subscription,
        options: &ReadOptions,
        context: &mut StreamContext<'_>,
    ) -> Result<(), Refusal> {
        self.readers.add(session, (subscription, options), &self.placed, &self.writer.log, context.outbox)
    }

    /// A publisher skips what its sequence says is stored, so no such number is told before it is safe.
    fn answer_query(&self, session: SessionId, query: &StreamQuery, context: &mut StreamContext<'_>) {
        let tracked = match query {
            StreamQuery::Bounds => {
                return context.outbox.answer(session, Answer::StreamBounds(self.writer.log.bounds()));
            }
            StreamQuery::Sequence(name) => Answer::Tracked(self.writer.sequences.get(name)),
            StreamQuery::Offset(name) => Answer::Tracked(self.writer.offsets.get(name)),
        };
        if self.owner == self.placed.handle.id {
            context.storage.answer_after_sync(session, tracked, context.outbox);
        } else {
            context.outbox.answer(session, tracked);
        }
    }

    /// A repeated proposal has no effect, but is answered only after the first has been applied.
    fn ask_to_be_forgotten(&self, session: SessionId, answer: Answer, outbox: &mut Outbox) {
        let proposer = Proposer::Queue(self.placed.handle.shard, Some((session, answer)));
        outbox.propose(Change::ForgetQueue(self.placed.clone()), proposer);
    }

    /// The catalog has forgotten the stream, or another node takes it over.
    pub fn end(mut self, context: &mut StreamContext<'_>) {
        self.readers.cancel_all(context.outbox);
        context.cache.forget(self.placed.handle.id, u64::MAX);
        context.storage.store.drop_owner(self.owner.0);
    }

    pub fn sample(&self) -> Option<QueueSample> {
        let (ready, traffic) = (self.writer.log.bounds().message_count(), Traffic::from(self.traffic));
        let vhost = (ready > 0).then(|| self.placed.definition.vhost.clone());
        let sample = QueueSample { id: self.placed.handle.id, ready, unacked: 0, traffic, vhost };
        (ready > 0 || traffic != Traffic::default()).then_some(sample)
    }

    pub fn facts(&self) -> QueueFacts {
        let log = &self.writer.log;
        let (bounds, none) = (log.bounds(), MessageCount::default());
        let messages = MessageCount { count: bounds.message_count(), body_bytes: log.bytes() };
        let stream = StreamFacts {
            bounds,
            segments: log.segment_count(),
            unsettled: self.readers.unsettled_count(),
            first_timestamp: log.first_timestamp(),
            last_timestamp: log.last_committed().map(|last| last.timestamp),
            settings: self.writer.settings,
        };
        QueueFacts {
            placed: self.placed.clone(),
            policies: self.policies.clone(),
            ready: messages,
            unacked: none,
            waiting: none,
            outgoing: none,
            persistent: messages,
            ready_in_memory: none,
            unacked_in_memory: none,
            paged_out: none,
            requeued: 0,
            fresh_with_priority: 0,
            head: HeadMessage::Timestamp(None),
            memory_bytes: size_of::<Self>() + self.readers.len() * size_of::<StreamReader>(),
            consumers: self.readers.len(),
            consumer_capacity: 0.0,
            idle_since: None,
            single_active: None,
            traffic: self.traffic.into(),
            clock_offset: 0,
            stream: Some(stream.into()),
        }
    }

    pub fn reader_offsets(&self) -> Vec<ReaderOffset> {
        self.readers.iter().map(|it| (it.session, it.subscription, it.next_offset())).collect()
    }

    pub fn details(&self) -> StreamDetails {
        StreamDetails {
            readers: self.reader_offsets(),
            offsets: self.writer.offsets.iter().collect(),
            sequences: self.writer.sequences.iter().collect(),
        }
    }
}
