//! One consumer of a stream: where it is, what it wants, and how much it may be sent.

use wire::amqp10::Sections;
use wire::stream::SubBatch;

use super::bloom_filter::WantedValues;
use super::chunk::Chunk;
use super::chunk_cache::ChunkCache;
use super::filter::MessageFilter;
use super::record_cursor::RecordCursor;
use super::seek::Seek;
use super::stream_log::{ChunkBoundary, StreamLog};
use crate::catalog::PlacedQueue;
use crate::collections::ChunkedSlab;
use crate::command::{
    Credit, Delivery, DeliveryTracking, Outbox, ReadFrom, ReadOptions, ReadUnit, Receipt, Subscription,
    SubscriptionKey, ToSession,
};
use crate::id::{Millis, SessionId};
use crate::message::{Message, amqp10};
use crate::refusal::Refusal;
use crate::statistics::{QueueTraffic, Stat};
use crate::store::Store;

/// A consumer gets no more messages while it has this many unsettled, whatever its credit.
const MOST_UNSETTLED: u32 = u16::MAX as u32;
/// Sending or converting this many bytes counts as one command.
const BYTES_PER_EFFORT: usize = 2048;
/// A reader's first fetch has this size. Each later one is twice what the reader has used since the one before.
const LEAST_FETCH_BYTES: usize = 16 << 10;

/// Tells a reader from a later one with the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReaderRef {
    pub key: usize,
    pub serial: u64,
}

/// Why a reader does not go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReaderWait {
    /// It has no credit, or is not active.
    Consumer,
    /// It has had all that is committed.
    Commit,
    /// The chunk with this seq is not in memory.
    Fetch(u64),
    /// It has had its share of this turn.
    Turn,
}

/// What a reader uses of its stream and its shard.
pub struct ReadContext<'a> {
    pub placed: &'a PlacedQueue,
    pub log: &'a StreamLog,
    pub store: &'a Store,
    pub cache: &'a mut ChunkCache,
    pub receipts: &'a mut ChunkedSlab<ReaderRef>,
    pub traffic: &'a mut QueueTraffic,
    pub outbox: &'a mut Outbox,
    /// The effort at which the reader's share of the turn ends.
    pub until: usize,
    pub wall_time: Millis,
}

#[derive(Debug)]
enum ReadPosition {
    /// The consumer is a member of a group that is not active, or its session is closing.
    Stopped,
    Seeking(Seek),
    /// In the chunk with this seq or, if there is none, before the next.
    At(u64, RecordCursor),
}

#[derive(Debug)]
pub struct StreamReader {
    pub id: ReaderRef,
    pub session: SessionId,
    pub subscription: SubscriptionKey,
    pub wait: ReaderWait,
    no_ack: bool,
    unit: ReadUnit,
    wanted_values: WantedValues,
    filters: Vec<MessageFilter>,
    position: ReadPosition,
    /// No message before this offset is wanted.
    next_offset: u64,
    /// The offset that the consumer has asked to start at, or 0.
    asked_offset: u64,
    /// The offset that the consumer's proxy knows.
    reported_offset: Option<u64>,
    /// The chunk that was fetched for this reader, which the cache may not have by the reader's turn.
    fetched: Option<(u64, Chunk)>,
    bytes_since_fetch: usize,
    /// The deliveries so far plus the credit that drains have given up, and the limit for that. See [`Credit`].
    delivery_count: u64,
    delivery_limit: u64,
    has_prefetch: bool,
    unsettled: u32,
    credit_bytes: isize,
    is_draining: bool,
}

impl StreamReader {
    /// The reader is stopped until [`StreamReader::start`].
    pub fn new(
        id: ReaderRef,
        session: SessionId,
        subscription: Subscription,
        options: &ReadOptions,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            id,
            session,
            subscription: subscription.key,
            wait: ReaderWait::Consumer,
            no_ack: subscription.no_ack,
            unit: options.unit,
            wanted_values: WantedValues::new(&options.filter_values, options.match_unfiltered),
            filters: options.expressions.iter().map(MessageFilter::parse).collect::<Result<_, _>>()?,
            position: ReadPosition::Stopped,
            next_offset: 0,
            asked_offset: 0,
            reported_offset: None,
            fetched: None,
            bytes_since_fetch: 0,
            delivery_count: 0,
            delivery_limit: subscription.credit.first_limit(),
            has_prefetch: matches!(subscription.credit, Credit::Prefetch(_)),
            unsettled: 0,
            credit_bytes: subscription.credit_bytes as isize,
            is_draining: false,
        })
    }

    pub fn start(&mut self, from: ReadFrom, log: &StreamLog, outbox: &mut Outbox) {
        let end = log.end();
        let at = |boundary: ChunkBoundary| (ReadPosition::At(boundary.seq, RecordCursor::default()), boundary.offset);
        (self.position, self.next_offset) = match (from, log.last_committed()) {
            (ReadFrom::First, _) | (ReadFrom::Last, None) => {
                at(ChunkBoundary { seq: 0, offset: log.bounds().first_offset })
            }
            (ReadFrom::Last, Some(last)) => at(ChunkBoundary { seq: last.seq, offset: last.first_offset }),
            (ReadFrom::Next, _) => at(end),
            // As in RabbitMQ, only a consumer of AMQP waits for an offset that the stream has yet to reach.
            (ReadFrom::Offset(offset), _) if offset >= end.offset => {
                at(if self.unit == ReadUnit::Chunk { end } else { ChunkBoundary { offset, ..end } })
            }
            (ReadFrom::Offset(offset), _) => (ReadPosition::Seeking(Seek::new(from, log)), offset),
            (ReadFrom::Time(_), _) => (ReadPosition::Seeking(Seek::new(from, log)), 0),
        };
        self.asked_offset = if let ReadFrom::Offset(offset) = from { offset } else { 0 };
        self.reported_offset = None;
        self.report_offset(log, outbox);
    }

    pub fn stop(&mut self) {
        self.position = ReadPosition::Stopped;
    }

    /// The offset of the first message that the consumer has yet to be sent or spared. `None` if that is not known yet, or
    /// the consumer is stopped.
    pub fn next_offset(&self) -> Option<u64> {
        matches!(self.position, ReadPosition::At(..)).then_some(self.next_offset)
    }

    /// The seq before which the reader needs no chunk.
    pub fn next_seq(&self) -> u64 {
        if let ReadPosition::At(seq, _) = self.position { seq } else { 0 }
    }

    pub fn set_credit(&mut self, delivery_limit: u64) {
        self.delivery_limit = delivery_limit;
    }

    pub fn add_credit_bytes(&mut self, bytes: usize) {
        self.credit_bytes += bytes as isize;
    }

    pub fn begin_drain(&mut self) {
        self.is_draining = true;
    }

    pub fn note_settlement(&mut self) {
        self.unsettled -= 1;
        self.delivery_limit += u64::from(self.has_prefetch);
    }

    /// How many bytes to fetch, from the chunk that the reader waits for on.
    pub fn begin_fetch(&mut self) -> usize {
        match self.position {
            ReadPosition::At(..) => (2 * std::mem::take(&mut self.bytes_since_fetch)).max(LEAST_FETCH_BYTES),
            _ => 1,
        }
    }

    /// Takes the chunk that the reader has waited for, or `None` if it is damaged or has been dropped.
    pub fn finish_fetch(&mut self, seq: u64, chunk: Option<&Chunk>) {
        match (chunk, &mut self.position) {
            (Some(chunk), _) => self.fetched = Some((seq, chunk.clone())),
            (None, ReadPosition::Seeking(seek)) => seek.pass_over(seq),
            (None, ReadPosition::At(at, _)) if *at == seq => {
                self.position = ReadPosition::At(seq + 1, RecordCursor::default())
            }
            (None, _) => {}
        }
    }

    fn has_credit(&self) -> bool {
        self.delivery_count < self.delivery_limit && self.credit_bytes > 0 && self.unsettled < MOST_UNSETTLED
    }

    /// Delivers until the reader has to wait, and returns for what.
    pub fn run(&mut self, context: &mut ReadContext<'_>) -> ReaderWait {
        let wait = loop {
            if let Err(wait) = self.step(context) {
                break wait;
            }
        };
        if wait != ReaderWait::Turn {
            self.fetched = None;
        }
        self.report_offset(context.log, context.outbox);
        if self.is_draining && (wait == ReaderWait::Commit || self.delivery_count >= self.delivery_limit) {
            self.is_draining = false;
            self.delivery_count = self.delivery_count.max(self.delivery_limit);
            context.outbox.to_session(self.session, ToSession::Drained(self.subscription, self.delivery_count));
        }
        wait
    }

    /// Tells a proxy where the consumer would go on under another leader. That leader may give the offsets which are not
    /// committed yet to later messages, so the consumer must not skip those.
    fn report_offset(&mut self, log: &StreamLog, outbox: &mut Outbox) {
        if let Some(offset) =
            self.next_offset().map(|offset| offset.min(log.bounds().end_offset.max(self.asked_offset)))
            && self.session.shard == outbox.proxied_shard()
            && self.reported_offset.replace(offset) != Some(offset)
        {
            outbox.to_session(self.session, ToSession::ReadUpTo(self.subscription, offset));
        }
    }

    /// Looks at one chunk.
    fn step(&mut self, context: &mut ReadContext<'_>) -> Result<(), ReaderWait> {
        let has_credit = self.has_credit();
        let seq = match &mut self.position {
            ReadPosition::Stopped => return Err(ReaderWait::Consumer),
            ReadPosition::At(..) if !has_credit => return Err(ReaderWait::Consumer),
            _ if context.outbox.effort() >= context.until => return Err(ReaderWait::Turn),
            ReadPosition::At(at, cursor) => {
                let seq = context.log.first_committed_in(*at..u64::MAX, context.store).ok_or(ReaderWait::Commit)?;
                if std::mem::replace(at, seq) != seq {
                    *cursor = RecordCursor::default();
                }
                seq
            }
            ReadPosition::Seeking(seek) => match seek.next_probe(context.log, context.store) {
                Ok(seq) => seq,
                Err(found) => {
                    self.next_offset = self.next_offset.max(found.offset);
                    self.position = ReadPosition::At(found.seq, RecordCursor::default());
                    return Ok(());
                }
            },
        };
        let fetched = self.fetched.take().filter(|(fetched_seq, _)| *fetched_seq == seq);
        let cached = || context.cache.get(context.placed.handle.id, seq);
        let chunk = &fetched.as_ref().map(|(_, chunk)| chunk).or_else(cached).ok_or(ReaderWait::Fetch(seq))?.clone();
        context.outbox.charge(1 + self.wanted_values.len() / 16);
        match &mut self.position {
            ReadPosition::Seeking(seek) => seek.narrow(seq, chunk.header()),
            _ => {
                if self.read_in(chunk, context) {
                    self.next_offset = self.next_offset.max(chunk.header().end_offset());
                    self.bytes_since_fetch += chunk.as_message().weight();
                    self.position = ReadPosition::At(seq + 1, RecordCursor::default());
                } else {
                    self.fetched = fetched;
                }
            }
        }
        Ok(())
    }

    /// Delivers what is wanted of a chunk, and returns whether the reader has come to its end.
    fn read_in(&mut self, chunk: &Chunk, context: &mut ReadContext<'_>) -> bool {
        if chunk.header().end_offset() <= self.next_offset || !self.wanted_values.may_be_in(chunk.bloom_filter()) {
            return true;
        }
        if self.unit == ReadUnit::Chunk {
            self.deliver(chunk.as_message().clone(), chunk.header().records, context);
            return true;
        }
        while self.has_credit() && context.outbox.effort() < context.until {
            let ReadPosition::At(seq, cursor) = &mut self.position else { break };
            let (stream, mut effort) = (context.placed.handle.id, 2);
            let unpack = |at, batch: &SubBatch<'_>| context.cache.unpack((stream, *seq, at), batch, &mut effort);
            let Some((offset, bytes)) = cursor.next(chunk, self.next_offset, unpack) else { return true };
            self.next_offset = offset + 1;
            let sections = Sections::split(&bytes).ok();
            let matches =
                |filter: &MessageFilter| sections.is_some_and(|it| filter.matches(&it, context.wall_time, &mut effort));
            if self.filters.iter().all(matches) {
                let message = amqp10::from_stream(&bytes, sections, &context.placed.definition.name, offset);
                self.deliver(message, 1, context);
            }
            context.outbox.charge(effort);
        }
        self.next_offset >= chunk.header().end_offset()
    }

    fn deliver(&mut self, message: Message, records: u32, context: &mut ReadContext<'_>) {
        let tracking = if self.no_ack {
            DeliveryTracking::GivenUp { position: context.log.bounds().last_chunk_offset }
        } else {
            self.unsettled += 1;
            DeliveryTracking::Kept(Receipt(context.receipts.insert(self.id) as u32))
        };
        self.delivery_count += 1;
        self.credit_bytes -= message.weight() as isize;
        context.traffic.count(Stat::delivery(self.no_ack), records.into());
        context.outbox.charge(message.weight() / BYTES_PER_EFFORT);
        let delivery = Delivery { message, tracking, redelivered: false };
        context
            .outbox
            .to_session(self.session, ToSession::Deliver { to: self.subscription, delivery, was_lent: false });
    }
}
