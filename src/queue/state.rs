//! The queue's state machine: what it does with each command.

use std::collections::VecDeque;
use std::ops::Range;

use super::consumers::{Consumer, Consumers};
use super::delivered::Delivered;
use super::entry::{Entry, Place};
use super::lane::Lane;
use super::ready::Ready;
use super::run::Fetched;
use super::storage::{Shelf, Storage};
use super::unacked::Unacked;
use crate::catalog::{Change, PlacedQueue, arguments};
use crate::command::{Answer, Outbox, Proposer, Receipt, Request, Settlement, ToChannel, ToQueue};
use crate::id::ChannelId;
use crate::message::{Copier, Message};
use crate::protocol::{ReplyCode, Value};
use crate::store::{Claim, Note, Record, Summary};

/// A queue that holds more than this is not being drained, whatever its consumers do.
const BACKLOG_BYTES: u64 = 4 << 20;

/// Where a queue's effects go.
pub struct Context<'a> {
    pub outbox: &'a mut Outbox,
    pub storage: &'a mut Storage,
}

/// What the log has of a queue at the start.
#[derive(Debug, Default)]
pub struct Recovered {
    pub lanes: Vec<(Lane, Summary)>,
    /// The records of the lanes for which [`Recovered::is_read_at_start`] holds.
    pub records: Vec<(Lane, Record)>,
}

impl Recovered {
    pub fn is_read_at_start(lane: Lane) -> bool {
        lane == Lane::DELIVERED
    }
}

#[derive(Debug)]
pub struct Queue {
    placed: PlacedQueue,
    ready: Ready,
    unacked: Unacked,
    consumers: Consumers,
    /// The channels whose `basic.get` waits for the disk.
    getters: VecDeque<ChannelId>,
    delivered_before_start: Delivered,
    next_position: u64,
    /// The positions that the next sweep copies out of their receive buffers.
    lingering: Range<u64>,
    ended: bool,
}

impl Queue {
    pub fn new(placed: PlacedQueue, recovered: Recovered) -> Self {
        let single_active = arguments::SINGLE_ACTIVE_CONSUMER.of(&placed.definition) == Some(Value::Bool(true));
        let stop_note = recovered.records.iter().find(|(lane, _)| *lane == Lane::DELIVERED);
        let mut delivered = stop_note.map(|(_, note)| Delivered::decode(&note.payload)).unwrap_or_default();
        let (mut ready, mut next_position) = (Ready::new(), 0);
        for (lane, summary) in recovered.lanes.into_iter().filter(|(lane, _)| *lane == Ready::new().lane()) {
            if stop_note.is_none() {
                delivered.insert(Place { lane, seq: summary.seqs.start }, summary.seqs.end);
            }
            next_position = summary.seqs.end;
            ready.recover(summary);
        }
        Self {
            placed,
            ready,
            unacked: Unacked::default(),
            consumers: Consumers::new(single_active),
            getters: VecDeque::new(),
            delivered_before_start: delivered,
            next_position,
            lingering: next_position..next_position,
            ended: false,
        }
    }

    /// A queue that has ended must be dropped, and given no further command.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Whether publishing to it adds to the memory or the disk space in use.
    pub fn has_backlog(&self) -> bool {
        let (ready, unacked) = (self.ready.tally(), self.unacked.tally());
        let held_bytes =
            ready.body_bytes + unacked.body_bytes + (ready.count + unacked.count) * size_of::<Entry>() as u64;
        ready.count > 0 && self.consumers.len() == 0 || held_bytes > BACKLOG_BYTES
    }

    #[inline]
    fn shelf<'a>(&self, storage: &'a mut Storage) -> Shelf<'a> {
        Shelf { storage, queue: self.placed.handle.id }
    }

    /// The first half of a publish. If it adds a claim, the caller appends the message to the log, once for all its
    /// queues, before it calls [`Queue::enqueue`].
    #[inline]
    pub fn admit(&mut self, message: Message, claims: &mut Vec<Claim>, storage: &mut Storage) -> Entry {
        let is_stored = message.is_persistent() && self.placed.definition.durable;
        let mut entry = Entry::new(message, self.next_position, None);
        self.next_position += 1;
        if is_stored {
            claims.push(self.shelf(storage).claim(&mut entry, self.ready.lane()));
        }
        entry
    }

    #[inline]
    pub fn enqueue(&mut self, entry: Entry, context: &mut Context<'_>) {
        let (mut shelf, mut entry) = (self.shelf(context.storage), Some(entry));
        entry.iter().for_each(|entry| shelf.admit(entry));
        if self.ready.tally().count == 0 {
            self.consumers.serve_next(|consumer| {
                offer(consumer, |_| entry.take(), &mut self.unacked, &mut shelf, context.outbox)
            });
        }
        if let Some(entry) = entry {
            self.ready.push(entry, self.consumers.len() > 0, &mut shelf);
            self.dispatch(context);
        }
    }

    #[inline]
    pub fn handle(&mut self, command: ToQueue, context: &mut Context<'_>) {
        match command {
            ToQueue::Settle(receipt, settlement) => self.settle(receipt, settlement, context),
            ToQueue::Credit(consumer, bytes) => self.consumers.credit(consumer, bytes),
            ToQueue::MustBorrow(consumer, must_borrow) => self.consumers.set_must_borrow(consumer, must_borrow),
            ToQueue::Pause(consumer) => self.consumers.pause(consumer),
            ToQueue::Deny(consumer) => self.consumers.deny(consumer),
            ToQueue::Lend { consumer, lender, was_asked } => {
                let (mut shelf, mut used) = (self.shelf(context.storage), false);
                self.consumers.lend(consumer, was_asked, |consumer| {
                    if let Some(entry) = self.ready.pop(&mut shelf) {
                        deliver(entry, consumer, true, &mut self.unacked, &mut shelf, context.outbox);
                        used = true;
                    }
                });
                if !used {
                    context.outbox.to_channel(lender, ToChannel::Repay);
                }
            }
            ToQueue::Request(channel, request) => self.answer(channel, request, context),
        }
        self.dispatch(context);
    }

    /// What a command for a queue that no longer exists leads to.
    pub fn handle_when_gone(command: ToQueue, outbox: &mut Outbox) {
        match command {
            ToQueue::Request(channel, _) => outbox.answer(channel, Answer::Gone),
            ToQueue::Lend { lender, .. } => outbox.to_channel(lender, ToChannel::Repay),
            _ => {}
        }
    }

    pub fn load(&mut self, fetched: &Fetched, context: &mut Context<'_>) {
        let (mut shelf, delivered) = (self.shelf(context.storage), &self.delivered_before_start);
        self.ready.load(
            fetched,
            |entry| entry.redelivered = entry.place.is_some_and(|it| delivered.contains(it)),
            &mut shelf,
        );
        self.dispatch(context);
    }

    /// Hands out ready messages until there are none, nobody wants one, or the next must be fetched.
    #[inline]
    fn dispatch(&mut self, context: &mut Context<'_>) {
        let mut shelf = self.shelf(context.storage);
        while let Some(&getter) = self.getters.front() {
            let answer = match self.ready.pop(&mut shelf) {
                None if self.ready.tally().count > 0 => return,
                None => Answer::Empty,
                Some(entry) => Answer::Got {
                    delivery: self.unacked.hand_out(entry, None, &mut shelf),
                    messages_left: saturated(self.ready.tally().count),
                },
            };
            context.outbox.answer(getter, answer);
            self.getters.pop_front();
        }
        while self.ready.tally().count > self.consumers.reserved() as u64
            && self.consumers.has_line()
            && self.ready.front(&mut shelf).is_some()
            && self.consumers.serve_next(|consumer| {
                offer(consumer, |shelf| self.ready.pop(shelf), &mut self.unacked, &mut shelf, context.outbox);
            })
        {}
    }

    #[inline]
    fn settle(&mut self, receipt: Receipt, settlement: Settlement, context: &mut Context<'_>) {
        let Some((mut entry, holder)) = self.unacked.take(receipt) else { return };
        if let Some(holder) = holder {
            self.consumers.release(holder);
        }
        match settlement {
            Settlement::Ack | Settlement::Discard => self.shelf(context.storage).release(entry),
            Settlement::Requeue | Settlement::Unseen => {
                entry.redelivered |= settlement == Settlement::Requeue;
                self.ready.put_back(entry);
            }
        }
    }

    fn answer(&mut self, channel: ChannelId, request: Request, context: &mut Context<'_>) {
        let (messages, consumers) = (saturated(self.ready.tally().count), saturated(self.consumers.len() as u64));
        let (counted, resource) = (Answer::Counted { messages, consumers }, self.placed.definition.resource());
        let refused = |code: ReplyCode, state: &str| Answer::Refused(code.because(format!("{resource} {state}")));
        let answer = match request {
            Request::Count => counted,
            Request::Get => return self.getters.push_back(channel),
            Request::Consume(subscription) => match self.consumers.add(channel, subscription) {
                Some(key) => Answer::Consuming(key),
                None => refused(ReplyCode::AccessRefused, "in exclusive use"),
            },
            Request::Cancel(consumer) => {
                self.consumers.remove(consumer);
                if self.placed.definition.auto_delete && self.consumers.len() == 0 {
                    return self.end(Some((channel, Answer::Done)), context);
                }
                Answer::Done
            }
            Request::Purge => {
                self.ready.purge(&mut self.shelf(context.storage));
                if self.placed.definition.durable {
                    return context.storage.reply_after_sync(channel, ToChannel::Answer(counted), context.outbox);
                }
                counted
            }
            Request::Delete { if_empty: true, .. } if messages > 0 => {
                refused(ReplyCode::PreconditionFailed, "not empty")
            }
            Request::Delete { if_unused: true, .. } if consumers > 0 => {
                refused(ReplyCode::PreconditionFailed, "in use")
            }
            Request::Delete { .. } => return self.end(Some((channel, counted)), context),
        };
        context.outbox.answer(channel, answer);
    }

    /// The last answer waits until every shard has forgotten the queue.
    fn end(&mut self, last_answer: Option<(ChannelId, Answer)>, context: &mut Context<'_>) {
        self.ended = true;
        for consumer in self.consumers.iter() {
            context.outbox.to_channel(consumer.channel, ToChannel::Cancelled(consumer.subscription));
        }
        self.getters.drain(..).for_each(|getter| context.outbox.answer(getter, Answer::Gone));
        let mut shelf = self.shelf(context.storage);
        self.ready.purge(&mut shelf);
        self.unacked.discard(&mut shelf);
        shelf.storage.store.drop_owner(shelf.queue.0);
        let proposer = Proposer::Queue(self.placed.handle.shard, last_answer);
        context.outbox.propose(Change::ForgetQueue(self.placed.clone()), proposer);
    }

    /// Returns how much memory was freed: about `wanted_bytes`, if there is that much.
    pub fn page_out(&mut self, wanted_bytes: usize, storage: &mut Storage) -> usize {
        let mut shelf = self.shelf(storage);
        let freed = self.ready.page_out(wanted_bytes, &mut shelf);
        freed + self.unacked.page_out(wanted_bytes.saturating_sub(freed), &mut shelf)
    }

    /// Notes in the log which messages have been delivered, because the broker stops.
    pub fn note_deliveries(&mut self, storage: &mut Storage) {
        let shelf = self.shelf(storage);
        if !self.placed.definition.durable || self.ready.tally().count + self.unacked.tally().count == 0 {
            return;
        }
        let seen = self.ready.returned().filter(|entry| entry.redelivered).chain(self.unacked.iter());
        for place in seen.filter_map(|entry| entry.place).filter(|place| !place.lane.is_transient()) {
            self.delivered_before_start.insert(place, place.seq + 1);
        }
        self.delivered_before_start.trim(|lane| shelf.storage.store.summary(shelf.stream(lane)).seqs);
        let (stream, mut note) = (shelf.stream(Lane::DELIVERED), Vec::new());
        self.delivered_before_start.encode(&mut note);
        // A note too long for a record is left out, which flags every message.
        if note.len() as u64 <= crate::limits::BODY_BYTES {
            let seq = storage.store.reserve(stream);
            storage.store.append(&[Claim { stream, seq, weight: 0, note: Note::new() }], &[&note]);
        }
    }

    /// Whether the queue has had no publish since its last sweep but one, and so borrows no receive buffer.
    #[inline]
    pub fn is_swept(&self) -> bool {
        self.lingering.start == self.next_position
    }

    /// Copies out the messages that have stayed since the sweep before, so that they pin no receive buffer.
    pub fn sweep(&mut self, copier: &mut Copier) {
        self.ready.detach(&self.lingering, copier);
        self.unacked.detach_before(self.lingering.end, copier);
        self.lingering = self.lingering.end..self.next_position;
        if self.is_swept() {
            self.ready.shrink();
            self.unacked.shrink();
        }
    }
}

/// It is the consumer's turn: it gets the next entry, or its channel is asked for a share of the global prefetch.
#[inline]
fn offer(
    consumer: &mut Consumer,
    next: impl FnOnce(&mut Shelf<'_>) -> Option<Entry>,
    unacked: &mut Unacked,
    shelf: &mut Shelf<'_>,
    outbox: &mut Outbox,
) {
    if consumer.must_borrow {
        outbox.to_channel(consumer.channel, ToChannel::Borrow(consumer.subscription));
    } else if let Some(entry) = next(shelf) {
        deliver(entry, consumer, false, unacked, shelf, outbox);
    }
}

#[inline]
fn deliver(
    entry: Entry,
    consumer: &mut Consumer,
    was_lent: bool,
    unacked: &mut Unacked,
    shelf: &mut Shelf<'_>,
    outbox: &mut Outbox,
) {
    let holder = consumer.charge(entry.weight());
    let delivery = unacked.hand_out(entry, Some(holder), shelf);
    outbox.to_channel(consumer.channel, ToChannel::Deliver { to: consumer.subscription, delivery, was_lent });
}

fn saturated(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
