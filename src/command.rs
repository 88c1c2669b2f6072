//! The commands that sessions, queues and the catalog's writer send to one another.
//!
//! A command is plain data, and takes the same path whether its receiver is on this shard or on another. All commands
//! from one shard to another arrive in the order in which they were sent. Much relies on that: for example, a queue's
//! answer arrives after every delivery that the queue sent before it.

mod runs;
mod stream;

use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;

use bytes::Bytes;
pub use runs::{DeliveryRun, PublishRun, leading_acks};
pub use stream::{
    FilterExpression, GroupMembership, ReadFrom, ReadOptions, ReadUnit, StreamBounds, StreamQuery, StreamRequest,
};

use crate::catalog::{Change, ChangeOutcome, StreamAddresses};
use crate::id::{Millis, NodeId, QueueHandle, QueueId, SessionId, ShardId};
use crate::message::Message;
use crate::refusal::{Refusal, RefusalKind};

/// One command, with its receiver.
///
/// The tag is a whole word, like those of the enums within it, because copying a command whose fields begin at an odd
/// byte stalls the processor.
#[derive(Debug)]
#[repr(u64)]
pub enum Command {
    /// One more queue for the [`Command::Publish`] that follows, so that a message crosses to a shard only once.
    AlsoTo(QueueId),
    Publish {
        queue: QueueId,
        message: Message,
        source: PublishSource,
    },
    Queue(QueueId, ToQueue),
    Session(SessionId, ToSession),
    /// Is answered with [`Answer::Done`] once the shard has executed everything that the session sent to it before.
    Barrier {
        session: SessionId,
        kind: BarrierKind,
    },
    Catalog(CatalogCommand),
    /// Runs a callback. A shard sends this to itself, to run once its log is durable.
    Call(Callback<()>),
    Cluster(ClusterCommand),
}

/// Why a session sends a [`Command::Barrier`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BarrierKind {
    /// The session has many settlements to send, and lets the queues catch up.
    Pace,
    /// The session sends a message to very many queues, and lets their shards catch up. This barrier passes through no
    /// proxy.
    FanOut,
    /// The session commits a transaction. The answer also waits for the sync.
    Commit,
    /// The session is closing, and will use no queue again.
    Close,
}

/// The commands that the shards of a cluster's node send to one another.
#[derive(Debug)]
pub enum ClusterCommand {
    /// An encoded message from another node, about a queue of the receiving shard.
    FromPeer(NodeId, QueueId, Bytes),
    /// The node may route until this time.
    Lease(Millis),
    /// The node has had no lease for so long that the other nodes have evicted it, so it must close its connections.
    CutOff,
    /// Is answered with [`Answer::Leader`] by the queue's shard, which asks no other node.
    FindLeader(QueueId, SessionId),
    /// Tells the catalog's writer what the other nodes must learn of this one.
    Advertise(Box<StreamAddresses>),
}

/// A function that takes a result back to the management API. It never leaves the process.
pub struct Callback<T>(Box<dyn FnOnce(T) + Send>);

impl<T> Callback<T> {
    pub fn new(call: impl FnOnce(T) + Send + 'static) -> Self {
        Self(Box::new(call))
    }

    pub fn call(self, value: T) {
        self.0(value);
    }
}

impl<T> fmt::Debug for Callback<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Callback")
    }
}

/// Who has published a message. This decides where the confirm goes, and what happens if a queue refuses the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Sender {
    Session(SessionId),
    /// A queue that forwards a dead letter or a delayed message. If it `retries`, it keeps a refused message and offers
    /// it again.
    Queue {
        handle: QueueHandle,
        retries: bool,
    },
    /// An operator who moves messages. A refused message stays at its source, and no message is dropped from the target
    /// to make room.
    Operator,
    /// The broker itself, with a line of its own log or a client's will.
    Broker,
    /// Any of the above, reaching the queue through a cluster's proxy, usually from another node. It is answered like a
    /// session, under this stand-in id.
    Proxied(SessionId, SenderRole),
}

/// What a queue must know about a sender, also when that sender is behind a proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SenderRole {
    /// A sender that does not keep a refused message.
    Plain,
    /// Another queue, which keeps a refused message and offers it again.
    Retrying,
    /// The receiving queue itself, which does the same.
    Own,
    /// See [`Sender::Operator`].
    Operator,
}

impl Sender {
    pub fn role_towards(self, queue: QueueId) -> SenderRole {
        match self {
            Self::Session(_) | Self::Broker | Self::Queue { retries: false, .. } => SenderRole::Plain,
            Self::Queue { handle, .. } if handle.id == queue => SenderRole::Own,
            Self::Queue { .. } => SenderRole::Retrying,
            Self::Operator => SenderRole::Operator,
            Self::Proxied(_, role) => role,
        }
    }
}

/// The sender of a publish, and the number under which the sender expects its confirm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishSource {
    pub sender: Sender,
    /// `None` if the sender wants no confirm.
    pub number: Option<NonZeroU64>,
}

impl PublishSource {
    /// Whether the sender keeps a message that is refused, so that refusing it loses nothing.
    pub fn keeps_refused(&self) -> bool {
        match self.sender {
            Sender::Session(_) | Sender::Broker => false,
            Sender::Queue { retries, .. } => retries,
            Sender::Operator => true,
            Sender::Proxied(_, role) => role != SenderRole::Plain,
        }
    }

    /// If the sender is a queue that must be told of each refusal: that queue, and its number for the message.
    #[inline]
    pub fn retrying_queue(&self) -> Option<(QueueHandle, NonZeroU64)> {
        if let Sender::Queue { handle, retries: true } = self.sender { Some((handle, self.number?)) } else { None }
    }
}

/// A consumer's key in its queue's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConsumerKey(pub u32);

/// A consumer's key in its session's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubscriptionKey(pub u32);

/// An unacked message's key in its queue's table. The session that got the message settles it exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt(pub u32);

/// A command for a queue.
#[derive(Debug)]
#[repr(u64)]
pub enum ToQueue {
    Settle(Receipt, Settlement),
    /// Settles a delivery with an outcome of AMQP 1.0 other than `accepted`.
    Modify(Receipt, Box<Modification>),
    /// Returns a message that the queue gave up ([`DeliveryTracking::GivenUp`]), and that no client has seen.
    TakeBack(Box<Delivery>),
    /// The consumer's socket has room for this many more bytes.
    CreditBytes(ConsumerKey, usize),
    /// The consumer may have this many deliveries in all, counted from its start. See [`Credit::UpTo`].
    SetCredit(ConsumerKey, u64),
    /// The queue is to deliver what is ready, give up the rest of the consumer's credit, and send [`ToSession::Drained`].
    Drain(ConsumerKey),
    /// Whether the consumer's session has a global prefetch, from which every delivery must be borrowed.
    MustBorrow(ConsumerKey, bool),
    /// Lends the consumer one delivery from its session's global prefetch. The queue uses it or repays it at once.
    Lend {
        consumer: ConsumerKey,
        lender: SessionId,
        was_asked: bool,
    },
    /// The global prefetch is used up. The session will lend without being asked when the consumer's turn comes.
    Deny(ConsumerKey),
    /// The consumer's session is closing. The consumer gets nothing more, but stays the single active consumer until it
    /// is cancelled, so that its successor starts with the messages that it gives back.
    Pause(ConsumerKey),
    /// Answers a [`ToSession::ConsumerUpdate`] with where the consumer starts or, with `None`, that it has stopped.
    AnswerUpdate(ConsumerKey, Option<ReadFrom>),
    Request(SessionId, QueueRequest),
    /// The queue `by` has refused a message that the receiver forwarded and will offer again. [`ToQueue::Answered`]
    /// still follows.
    Refused {
        number: NonZeroU64,
        by: QueueId,
    },
    /// The queues of one shard have taken or refused a message that the receiver forwarded.
    Answered(NonZeroU64),
    /// A shard will send this many more `Answered` for the message, because its target queues are on other nodes.
    MoreAnswers(NonZeroU64, u32),
    /// Whether the queue has lost consumers through a broken link to another node. They may come back, so the queue
    /// counts as in use meanwhile.
    HasAbsentConsumers(bool),
}

impl ToQueue {
    /// Whether this answers a message that the queue has forwarded. Such a command is for the queue on this node, and
    /// never passes through a proxy.
    pub(crate) fn is_for_forwarder(&self) -> bool {
        matches!(self, Self::Refused { .. } | Self::Answered(_) | Self::MoreAnswers(..))
    }

    /// The consumer that this command is about, if it is one of the consumer commands that need no answer.
    pub(crate) fn consumer_mut(&mut self) -> Option<&mut ConsumerKey> {
        match self {
            Self::Drain(key)
            | Self::SetCredit(key, _)
            | Self::CreditBytes(key, _)
            | Self::MustBorrow(key, _)
            | Self::Deny(key)
            | Self::AnswerUpdate(key, _)
            | Self::Pause(key) => Some(key),
            Self::Lend { consumer, .. } => Some(consumer),
            _ => None,
        }
    }
}

/// What becomes of a delivered message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    Ack,
    /// A message that needs no ack has been handed to the socket.
    Sent,
    /// `basic.reject` or `basic.nack` without requeueing.
    Discard,
    /// The message returns to its queue. A reject or a lost session counts as a failed delivery, and a nack or a
    /// recover does not.
    Requeue {
        has_failed: bool,
    },
    /// The client never saw the message, so it returns to its place without the redelivered flag.
    Unseen,
    /// A link between nodes has broken. The message is flagged as redelivered, but the delivery does not count.
    Interrupted,
}

/// What a consumer says of a delivery that it has not accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Modification {
    /// Whether the delivery counts as failed.
    pub has_failed: bool,
    /// Whether the message is dead-lettered rather than requeued.
    pub is_undeliverable: bool,
    /// An encoded map of AMQP 1.0, or nothing. Only a quorum queue adds these to the message.
    pub annotations: Bytes,
}

impl Modification {
    pub fn settlement(&self) -> Settlement {
        if self.is_undeliverable { Settlement::Discard } else { Settlement::Requeue { has_failed: self.has_failed } }
    }
}

/// A request from a session to a queue, which gets one [`Answer`].
#[derive(Clone, Debug)]
pub enum QueueRequest {
    Count,
    Get {
        no_ack: bool,
    },
    Consume(Subscription),
    Cancel(ConsumerKey),
    Purge,
    Delete {
        if_unused: bool,
        if_empty: bool,
    },
    /// A `Get` that needs an ack, from a session that has at least [`crate::limits::UNACKED_CAP`] unacked messages.
    GetBeyondCap,
    Stream(Box<StreamRequest>),
}

/// How many messages a queue may send to a consumer.
///
/// The queue counts a consumer's deliveries, and sends while that count is below a limit. Both numbers are absolute, so a
/// new limit means the same thing however many deliveries are under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credit {
    Unlimited,
    /// The limit starts at this, and each settlement raises it by one.
    Prefetch(u16),
    /// The limit is this, until [`ToQueue::SetCredit`] changes it.
    UpTo(u64),
}

impl Credit {
    pub fn first_limit(self) -> u64 {
        match self {
            Self::Unlimited => u64::MAX,
            Self::Prefetch(count) => count.into(),
            Self::UpTo(limit) => limit,
        }
    }
}

/// The options of a new consumer.
#[derive(Clone, Copy, Debug)]
pub struct Subscription {
    pub key: SubscriptionKey,
    pub no_ack: bool,
    pub exclusive: bool,
    pub priority: i64,
    pub credit: Credit,
    /// How many bytes the queue may send ahead of the consumer's socket.
    pub credit_bytes: usize,
    /// See [`ToQueue::MustBorrow`].
    pub must_borrow: bool,
}

/// A command for a session.
#[derive(Debug)]
#[repr(u64)]
pub enum ToSession {
    Deliver {
        to: SubscriptionKey,
        delivery: Delivery,
        was_lent: bool,
    },
    /// The queues of one shard have taken a publish, or one of them has refused it.
    Confirm {
        number: NonZeroU64,
        taken: bool,
    },
    /// The queue has a message ready for this consumer, and asks for a share of the global prefetch.
    Borrow(SubscriptionKey),
    /// Returns a delivery of the global prefetch that was lent and not used.
    Repay,
    /// The consumer's queue is gone.
    Cancelled(SubscriptionKey),
    /// A drain has ended, and has raised the consumer's count of deliveries to this.
    Drained(SubscriptionKey, u64),
    /// A shard asks the session's connection to stop publishing or, with `None`, lets it continue.
    Throttle(ShardId, Option<Pressure>),
    Answer(Answer),
    /// A shard will confirm a publish this many more times, because its queues are on other nodes.
    MoreConfirms(NonZeroU64, u32),
    /// A member of a stream's group of consumers is to become active, or to stop.
    ConsumerUpdate(SubscriptionKey, bool),
    /// Tells a proxy at which offset a stream's consumer must go on under another leader. No session gets this.
    ReadUpTo(SubscriptionKey, u64),
}

/// Why publishers must wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pressure {
    /// The log is behind, as it often is for a moment.
    Writing,
    LowOnMemory,
    LowOnDisk,
}

impl Pressure {
    /// The reason that `connection.blocked` gives, if the client should hear of it.
    pub fn alarm(self) -> Option<&'static str> {
        match self {
            Self::Writing => None,
            Self::LowOnMemory => Some("low on memory"),
            Self::LowOnDisk => Some("low on disk"),
        }
    }
}

/// A message on its way from a queue to a session.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Message,
    pub tracking: DeliveryTracking,
    pub redelivered: bool,
}

/// What a queue keeps of a message that it sends out.
#[derive(Clone, Copy, Debug)]
pub enum DeliveryTracking {
    /// The queue keeps the message until the session settles this receipt.
    Kept(Receipt),
    /// The queue keeps nothing, because the message needs no ack and is in no log. If its consumer is gone, the whole
    /// message is sent back. A stream gives the first offset of its last committed chunk as the position.
    GivenUp { position: u64 },
}

impl DeliveryTracking {
    #[inline]
    pub fn receipt(self) -> Option<Receipt> {
        if let Self::Kept(receipt) = self { Some(receipt) } else { None }
    }
}

/// The answer to a [`QueueRequest`], a barrier or a proposed catalog change.
#[derive(Debug)]
pub enum Answer {
    Done,
    Changed(ChangeOutcome),
    Counted {
        messages: u32,
        consumers: u32,
    },
    Got {
        delivery: Delivery,
        messages_left: u32,
    },
    Empty,
    Consuming(ConsumerKey),
    /// The queue has ended, though the catalog may not know yet.
    Gone,
    Refused(Refusal),
    /// A publisher's sequence or a stored offset, if the stream knows its name.
    Tracked(Option<u64>),
    StreamBounds(StreamBounds),
    Leader(Option<NodeId>),
}

/// The commands between the catalog's writer and the shards.
#[derive(Debug)]
pub enum CatalogCommand {
    /// To the writer: decide this change, and answer its proposer.
    Propose(Box<(Change, Proposer)>),
    /// From the writer to every shard: apply this change to the shard's copy.
    Apply(Arc<Change>),
    /// From a shard to the writer: this shard's copy has reached this version.
    Applied(ShardId, u64),
    /// From the writer to a queue's shard: pass this answer on to the session. See [`Proposer::Queue`].
    Relay(Box<(SessionId, Answer)>),
}

/// Who has proposed a catalog change, and waits for it to be applied everywhere.
#[derive(Debug)]
pub enum Proposer {
    Session(SessionId),
    /// A queue that has ended, with its last answer if a session waits for one. That answer goes back through the
    /// queue's shard, because it could otherwise overtake the queue's last deliveries.
    Queue(ShardId, Option<(SessionId, Answer)>),
    Operator(Callback<Answer>),
    /// The broker itself, which needs no answer.
    Broker,
}

impl Proposer {
    pub(crate) fn answer(self, answer: Answer, outbox: &mut Outbox) {
        match self {
            Self::Session(session) => outbox.answer(session, answer),
            Self::Queue(shard, Some((session, last))) => {
                let last = match (answer, last) {
                    // A cancel has succeeded whatever becomes of the queue.
                    (_, Answer::Done) => Answer::Done,
                    // A refusal means that the deletion is not durable, unless the whole vhost has been deleted
                    // (`NotAllowed`).
                    (Answer::Refused(refusal), _) if refusal.kind != RefusalKind::NotAllowed => {
                        Answer::Refused(refusal)
                    }
                    (_, last) => last,
                };
                outbox.send(shard, Command::Catalog(CatalogCommand::Relay(Box::new((session, last)))));
            }
            Self::Queue(_, None) | Self::Broker => {}
            Self::Operator(callback) => callback.call(answer),
        }
    }
}

/// One of the batches that a shard sends to another.
#[derive(Clone, Copy, Debug)]
pub struct BatchId {
    to: ShardId,
    number: u32,
}

/// How far the batches for one shard have come. The numbers wrap around.
#[derive(Clone, Copy, Debug, Default)]
struct RingProgress {
    /// The number of the batch that is being filled.
    open_batch: u32,
    /// How many of the batches before it have found the ring full, and still wait for room.
    overflow: u32,
}

/// The commands that a shard has yet to send, including those to itself.
#[derive(Debug)]
pub struct Outbox {
    /// One list for each shard, and a last one for the sessions behind proxies.
    per_shard: Vec<Vec<Command>>,
    rings: Vec<RingProgress>,
    effort: usize,
}

impl Outbox {
    pub fn new(shards: usize) -> Self {
        let per_shard = (0..=shards).map(|_| Vec::new()).collect();
        Self { per_shard, rings: vec![RingProgress::default(); shards], effort: 0 }
    }

    pub fn shards(&self) -> usize {
        self.rings.len()
    }

    /// The pseudo-shard in the ids of sessions behind proxies. Commands for it stay on this shard, where the cluster's
    /// code sends them on to the sessions' nodes.
    pub fn proxied_shard(&self) -> ShardId {
        ShardId(self.shards() as u16)
    }

    #[inline(always)]
    pub fn send(&mut self, shard: ShardId, command: Command) {
        self.effort += 1;
        self.per_shard[shard.index()].push(command);
    }

    #[inline(always)]
    pub fn to_queue(&mut self, queue: QueueHandle, command: ToQueue) {
        self.send(queue.shard, Command::Queue(queue.id, command));
    }

    #[inline(always)]
    pub fn to_session(&mut self, session: SessionId, command: ToSession) {
        self.send(session.shard, Command::Session(session, command));
    }

    /// Sends a message once to each shard that has some of `queues`, and calls `sent` for each of those shards.
    /// `queues` must be sorted.
    #[inline(always)]
    pub fn publish(
        &mut self,
        message: &Message,
        queues: &[QueueHandle],
        source: PublishSource,
        mut sent: impl FnMut(ShardId, &Self),
    ) {
        let &[only] = queues else { return self.fan_out(message.clone(), queues, source, sent) };
        self.send(only.shard, Command::Publish { queue: only.id, message: message.clone(), source });
        sent(only.shard, self);
    }

    #[inline(never)]
    fn fan_out(
        &mut self,
        mut message: Message,
        queues: &[QueueHandle],
        source: PublishSource,
        mut sent: impl FnMut(ShardId, &Self),
    ) {
        debug_assert!(queues.is_sorted_by_key(|queue| queue.shard), "the queues of one shard are adjacent");
        message.fan_out();
        let mut send_last = |queue: QueueHandle, message, outbox: &mut Self| {
            outbox.send(queue.shard, Command::Publish { queue: queue.id, message, source });
            sent(queue.shard, outbox);
        };
        for &[queue, next] in queues.array_windows() {
            if queue.shard == next.shard {
                self.send(queue.shard, Command::AlsoTo(queue.id));
            } else {
                send_last(queue, message.clone(), self);
            }
        }
        if let Some(&last) = queues.last() {
            send_last(last, message, self);
        }
    }

    pub fn answer(&mut self, session: SessionId, answer: Answer) {
        self.to_session(session, ToSession::Answer(answer));
    }

    pub fn propose(&mut self, change: Change, proposer: Proposer) {
        self.send(ShardId::WRITER, Command::Catalog(CatalogCommand::Propose(Box::new((change, proposer)))));
    }

    /// The measure by which a turn is shared out: the number of commands ever sent, plus other work of about the same
    /// cost.
    #[inline]
    pub fn effort(&self) -> usize {
        self.effort
    }

    /// Counts work that sends no command towards [`Outbox::effort`].
    #[inline]
    pub fn charge(&mut self, effort: usize) {
        self.effort += effort;
    }

    pub fn has_commands_for(&self, shard: ShardId) -> bool {
        !self.per_shard[shard.index()].is_empty()
    }

    /// Takes the commands for `shard`, and leaves the empty `spare` in their place.
    pub fn take(&mut self, shard: ShardId, spare: Vec<Command>) -> Vec<Command> {
        if let Some(ring) = self.rings.get_mut(shard.index()) {
            ring.open_batch = ring.open_batch.wrapping_add(1);
        }
        std::mem::replace(&mut self.per_shard[shard.index()], spare)
    }

    /// The batch that is being filled for `shard`, if the ring to that shard is full. Whoever has published into it must
    /// wait until it [has left](Outbox::has_left).
    #[inline]
    pub fn held_up_batch(&self, shard: ShardId) -> Option<BatchId> {
        let ring = self.rings[shard.index()];
        (ring.overflow > 0).then_some(BatchId { to: shard, number: ring.open_batch })
    }

    /// Whether the batch has entered its ring. Later batches do not count, because other senders may keep the ring full
    /// for ever.
    pub fn has_left(&self, batch: BatchId) -> bool {
        let ring = self.rings[batch.to.index()];
        ring.open_batch.wrapping_sub(batch.number) > ring.overflow
    }

    pub fn set_overflow(&mut self, shard: ShardId, batches: usize) {
        self.rings[shard.index()].overflow = batches as u32;
    }
}
