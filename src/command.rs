//! What sessions, queues and the catalog's writer say to one another.
//!
//! A command is plain data and takes the same way whether its receiver is on this shard or on another. All commands
//! from one shard to another arrive in the order sent, and much relies on that: an answer comes after every delivery
//! that the queue sent before it.

use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;

use bytes::Bytes;

use crate::catalog::{Change, ChangeOutcome};
use crate::id::{Millis, NodeId, QueueHandle, QueueId, SessionId, ShardId};
use crate::message::Message;
use crate::refusal::{Refusal, RefusalKind};

/// Its tag is a whole word, like those of the enums within it, because copying a command that begins at an odd byte stalls the processor.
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
    /// Answered with [`Answer::Done`], and so only after everything that the session sent to that shard before.
    Barrier {
        session: SessionId,
        kind: BarrierKind,
    },
    Catalog(CatalogCommand),
    /// From a shard to itself, once the log is safe.
    Call(Callback<()>),
    Cluster(ClusterCommand),
}

/// Why a session sends a [`Command::Barrier`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BarrierKind {
    /// It has many settlements to send, and lets the queues catch up.
    Pace,
    /// It sends a message to very many queues, and lets their shards catch up. This one passes through no proxy.
    FanOut,
    /// It commits a transaction. The answer also waits for the sync.
    Commit,
    /// It closes, and will use no queue again.
    Close,
}

/// What the shards of one node of a cluster say to one another.
#[derive(Debug)]
pub enum ClusterCommand {
    /// From another node, about a queue of this shard.
    Letter(NodeId, QueueId, Bytes),
    /// The node may route until this time.
    Lease(Millis),
    /// The node has had no lease for so long that the others have given it up.
    CutOff,
}

/// The way back to the management API. It never leaves the process.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Sender {
    Session(SessionId),
    /// A queue that passes a message on. One that `insists` will offer a refused message again.
    Queue {
        handle: QueueHandle,
        insists: bool,
    },
    /// It keeps what is refused, and pushes no message out of a queue.
    Operator,
    /// The broker, with a line of its own log.
    Log,
    /// One of those, by way of a proxy. It is answered as a session is.
    Guest(SessionId, SenderRole),
}

/// What a queue must know of the sender behind a proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SenderRole {
    Plain,
    Insisting,
    /// The queue itself, which insists.
    Own,
    Operator,
}

impl Sender {
    pub fn role_towards(self, queue: QueueId) -> SenderRole {
        match self {
            Self::Session(_) | Self::Log | Self::Queue { insists: false, .. } => SenderRole::Plain,
            Self::Queue { handle, .. } if handle.id == queue => SenderRole::Own,
            Self::Queue { .. } => SenderRole::Insisting,
            Self::Operator => SenderRole::Operator,
            Self::Guest(_, role) => role,
        }
    }
}

/// Who has published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishSource {
    pub sender: Sender,
    /// The number to confirm, if the sender wants that.
    pub number: Option<NonZeroU64>,
}

impl PublishSource {
    /// Whether the sender still has a message that is refused.
    pub fn keeps_refused(&self) -> bool {
        match self.sender {
            Sender::Session(_) | Sender::Log => false,
            Sender::Queue { insists, .. } => insists,
            Sender::Operator => true,
            Sender::Guest(_, role) => role != SenderRole::Plain,
        }
    }

    /// The queue that wants to hear of each refusal, and the message's number there.
    #[inline]
    pub fn insisting_queue(&self) -> Option<(QueueHandle, NonZeroU64)> {
        if let Sender::Queue { handle, insists: true } = self.sender { Some((handle, self.number?)) } else { None }
    }
}

/// A consumer's place in its queue's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConsumerKey(pub u32);

/// A consumer's place in its session's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubscriptionKey(pub u32);

/// An unacked message's place in its queue's table. The session that got it gives it back exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt(pub u32);

#[derive(Debug)]
#[repr(u64)]
pub enum ToQueue {
    Settle(Receipt, Settlement),
    /// A message that was given up, and that no client has seen.
    TakeBack(Box<Delivery>),
    /// The consumer's socket has room for this many more bytes.
    CreditBytes(ConsumerKey, usize),
    /// The consumer may have this many deliveries in all, counted from its start. See [`Credit::UpTo`].
    SetCredit(ConsumerKey, u64),
    /// The queue is to deliver what is ready, give up the rest of the consumer's credit, and send [`ToSession::Drained`].
    Drain(ConsumerKey),
    /// Whether the consumer's session has a global prefetch, from which every delivery must be borrowed.
    MustBorrow(ConsumerKey, bool),
    /// One delivery from the global prefetch. It is used or repaid at once.
    Lend {
        consumer: ConsumerKey,
        lender: SessionId,
        was_asked: bool,
    },
    /// The global prefetch is used up. The session will lend without being asked when the consumer's turn comes.
    Deny(ConsumerKey),
    /// The consumer's session is closing. It gets nothing more, but stays the single active consumer until it is
    /// cancelled, so that its successor starts with what it gives back.
    Pause(ConsumerKey),
    Request(SessionId, QueueRequest),
    /// A queue has not taken a message that this one insists on passing on. [`ToQueue::Answered`] still follows.
    Refused {
        number: NonZeroU64,
        by: QueueId,
    },
    /// The queues of one shard are done with a message that this one has passed on.
    Answered(NonZeroU64),
    /// That shard will answer this many more times, because its queues are on other nodes.
    MoreAnswers(NonZeroU64, u32),
    /// Whether it has lost consumers with a link to another node, who may come back. It is in use while it has.
    HasAbsentConsumers(bool),
}

impl ToQueue {
    /// Whether it is about a message that the queue has passed on, and so for the queue on this node.
    pub(crate) fn is_for_courier(&self) -> bool {
        matches!(self, Self::Refused { .. } | Self::Answered(_) | Self::MoreAnswers(..))
    }

    /// The consumer in whose name it is sent, if it needs no answer.
    pub(crate) fn consumer_mut(&mut self) -> Option<&mut ConsumerKey> {
        match self {
            Self::Drain(key)
            | Self::SetCredit(key, _)
            | Self::CreditBytes(key, _)
            | Self::MustBorrow(key, _)
            | Self::Deny(key)
            | Self::Pause(key) => Some(key),
            Self::Lend { consumer, .. } => Some(consumer),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    Ack,
    /// A message that needs no ack has been handed to the socket.
    Sent,
    /// `basic.reject` or `basic.nack` without requeueing.
    Discard,
    /// A reject or a lost session counts as a failure, and a nack or a recover does not.
    Requeue {
        has_failed: bool,
    },
    /// The client never saw the message, so it returns to its place unflagged.
    Unseen,
    /// A link between nodes has broken. The message is flagged as redelivered, but the delivery does not count.
    Interrupted,
}

/// What a session waits for an [`Answer`] to.
#[derive(Clone, Copy, Debug)]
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
    /// A get that is to be acked, from a session with at least [`crate::limits::UNACKED_CAP`] unacked messages.
    GetBeyondCap,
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

#[derive(Clone, Copy, Debug)]
pub struct Subscription {
    pub key: SubscriptionKey,
    pub no_ack: bool,
    pub exclusive: bool,
    pub priority: i64,
    pub credit: Credit,
    pub credit_bytes: usize,
    pub must_borrow: bool,
}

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
    Repay,
    /// The consumer's queue is gone.
    Cancelled(SubscriptionKey),
    /// A drain has ended, and has raised the consumer's count of deliveries to this.
    Drained(SubscriptionKey, u64),
    /// A shard asks the session's connection to stop publishing, or lets it go on.
    Throttle(ShardId, Option<Pressure>),
    Answer(Answer),
    /// A shard will confirm a publish this many more times, because its queues are on other nodes.
    MoreConfirms(NonZeroU64, u32),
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

#[derive(Debug)]
pub struct Delivery {
    pub message: Message,
    pub tracking: DeliveryTracking,
    pub redelivered: bool,
}

/// What a queue keeps of a message that it sends out.
#[derive(Clone, Copy, Debug)]
pub enum DeliveryTracking {
    Kept(Receipt),
    /// Nothing, because it needs no ack and is in no log. If it finds its consumer gone, it is sent back whole.
    GivenUp {
        position: u64,
    },
}

impl DeliveryTracking {
    #[inline]
    pub fn receipt(self) -> Option<Receipt> {
        if let Self::Kept(receipt) = self { Some(receipt) } else { None }
    }
}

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
}

#[derive(Debug)]
pub enum CatalogCommand {
    /// To the writer.
    Propose(Box<(Change, Proposer)>),
    /// From the writer to every shard.
    Apply(Arc<Change>),
    /// Back to the writer: this shard's copy has reached this version.
    Applied(ShardId, u64),
    /// From the writer to a queue's shard, which passes it on. See [`Proposer::Queue`].
    Relay(Box<(SessionId, Answer)>),
}

/// Who waits for a change to be applied everywhere.
#[derive(Debug)]
pub enum Proposer {
    Session(SessionId),
    /// A queue that has ended, with its last answer. That answer goes back through the queue's shard, or it could
    /// overtake the queue's last deliveries.
    Queue(ShardId, Option<(SessionId, Answer)>),
    Operator(Callback<Answer>),
}

impl Proposer {
    pub(crate) fn answer(self, answer: Answer, outbox: &mut Outbox) {
        match self {
            Self::Session(session) => outbox.answer(session, answer),
            Self::Queue(shard, Some((session, last))) => {
                let last = match (answer, last) {
                    // A cancel has succeeded whatever becomes of the queue.
                    (_, Answer::Done) => Answer::Done,
                    // The deletion is not durable, unless the refusal is for a vhost that has been deleted.
                    (Answer::Refused(refusal), _) if refusal.kind != RefusalKind::NotAllowed => {
                        Answer::Refused(refusal)
                    }
                    (_, last) => last,
                };
                outbox.send(shard, Command::Catalog(CatalogCommand::Relay(Box::new((session, last)))));
            }
            Self::Queue(_, None) => {}
            Self::Operator(callback) => callback.call(answer),
        }
    }
}

/// The commands that a shard has yet to send, to itself too.
#[derive(Debug)]
pub struct Outbox {
    per_shard: Vec<Vec<Command>>,
    backed_up: Vec<bool>,
    effort: usize,
}

impl Outbox {
    pub fn new(shards: usize) -> Self {
        Self { per_shard: (0..=shards).map(|_| Vec::new()).collect(), backed_up: vec![false; shards], effort: 0 }
    }

    pub fn shards(&self) -> usize {
        self.backed_up.len()
    }

    /// The shard that a queue's guests, the sessions behind proxies, seem to be on. Their commands stay on this one.
    pub fn gate(&self) -> ShardId {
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

    /// Sends a message once to each shard that has some of `queues`, which are sorted, and tells `sent` of each.
    #[inline(always)]
    pub fn publish(
        &mut self,
        message: Message,
        queues: &[QueueHandle],
        source: PublishSource,
        mut sent: impl FnMut(ShardId, &Self),
    ) {
        let &[only] = queues else { return self.fan_out(message, queues, source, sent) };
        self.send(only.shard, Command::Publish { queue: only.id, message, source });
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

    /// The measure by which a turn is shared out: the commands ever sent, and other work of about their cost.
    #[inline]
    pub fn effort(&self) -> usize {
        self.effort
    }

    #[inline]
    pub fn charge(&mut self, effort: usize) {
        self.effort += effort;
    }

    pub fn has_commands_for(&self, shard: ShardId) -> bool {
        !self.per_shard[shard.index()].is_empty()
    }

    /// Takes the commands for `shard`, and leaves the empty `spare` in their place.
    pub fn take(&mut self, shard: ShardId, spare: Vec<Command>) -> Vec<Command> {
        std::mem::replace(&mut self.per_shard[shard.index()], spare)
    }

    /// Whether the ring to `shard` is full, so that those who publish to it must wait.
    #[inline]
    pub fn is_backed_up(&self, shard: ShardId) -> bool {
        self.backed_up[shard.index()]
    }

    pub fn set_backed_up(&mut self, shard: ShardId, backed_up: bool) {
        self.backed_up[shard.index()] = backed_up;
    }
}
