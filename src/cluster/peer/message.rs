//! The messages that nodes send each other. Each is about one queue, or about the catalog.

use std::num::NonZeroU64;

use bytes::Bytes;

use crate::catalog::FormatLevel;
use crate::collections::GatherBuffer;
use crate::command::{
    Answer, ConsumerKey, Pressure, QueueRequest, ReadOptions, SenderRole, Subscription, ToQueue, ToSession,
};
use crate::id::{Millis, NodeId, QueueId, ReplicaId, SessionId, ShardId};
use crate::message::Message;
use crate::store::{self, Record};

/// The queue id to which peer messages about the catalog are addressed. Real queue ids start at 1.
pub const CATALOG: QueueId = QueueId(0);

/// One message from a node to another, or to itself.
#[derive(Debug)]
pub enum PeerMessage {
    /// A message of the `raft` crate, in its protobuf encoding.
    Raft(Bytes),
    /// The same for an append that shares its entries with the leader's log. It arrives as [`PeerMessage::Raft`].
    RaftAppend(GatherBuffer),
    /// This replica, which led in this term, has stepped down.
    Resign(ReplicaId, u64),
    /// One step in copying records from a leader to a follower that needs a snapshot.
    Catchup { from: ReplicaId, to: ReplicaId, term: u64, round: u64, step: CatchupStep },
    /// From a proxy to the node that hosts its queue, with the number of their session.
    ToHost(u64, ToHost),
    /// From the host of a queue to a proxy, with the number of their session.
    ToProxy(u64, ToProxy),
    /// An encoded change of the catalog, for the catalog's leader to append.
    Propose(Bytes),
    /// To the catalog's leader: all shards have applied the entries up to `applied`.
    Report {
        term: u64,
        applied: u64,
        sent_at: Millis,
        /// The highest format level that the sender can decode.
        level: FormatLevel,
    },
    /// From the catalog's leader: a lease that counts from this time, at which the report was sent.
    GrantLease(Millis),
    /// Every node that holds a lease has applied the entries up to this one.
    AppliedEverywhere(u64),
    /// To every node: the sender's start, and the synced write count of one of its shards.
    Synced { boot: u64, token: u64, shard: ShardId, count: u64 },
}

impl PeerMessage {
    /// The queued messages that this one carries, in order and in their stored form, if they are worth sharing.
    pub fn large_payloads(&self) -> Vec<Bytes> {
        let is_large = |payload: &Bytes| payload.len() >= GatherBuffer::LEAST_SHARED_BYTES;
        match self {
            Self::ToHost(_, ToHost::Commands(_, commands)) => {
                commands.iter().filter_map(|command| command.message()?.as_stored()).filter(is_large).collect()
            }
            Self::ToProxy(_, ToProxy::Replies(_, replies)) => {
                replies.iter().filter_map(|reply| reply.message()?.as_stored()).filter(is_large).collect()
            }
            Self::Catchup { step: CatchupStep::Records { records, .. }, .. } => {
                records.iter().map(|record| &record.payload).filter(|payload| is_large(payload)).cloned().collect()
            }
            _ => Vec::new(),
        }
    }
}

/// A step of the exchange in which a follower gets the records that a snapshot refers to.
#[derive(Debug)]
pub enum CatchupStep {
    /// From the leader: asks the follower what it has.
    Offer,
    /// From the follower: how far it has applied the log, and the seq at which each of its lanes ends.
    Have { applied: u64, ends: Vec<(u64, u64)> },
    /// From the leader: the next records of a lane that were live once the entry `as_of` had been applied.
    Records { as_of: u64, lane: u64, records: Vec<CopiedRecord> },
}

/// A record of a queue's lane, on its way to a follower.
#[derive(Debug)]
pub struct CopiedRecord {
    pub seq: u64,
    pub weight: u32,
    pub note: store::RecordNote,
    pub payload: Bytes,
}

impl CopiedRecord {
    pub fn of(record: &Record) -> Self {
        Self { seq: record.seq, weight: record.weight, note: record.note.clone(), payload: record.payload.clone() }
    }
}

/// What a proxy sends to the host of its queue. Commands and replies come in numbered batches, and a gap in the numbers
/// ends the session.
#[derive(Debug)]
pub enum ToHost {
    Attach { boot: u64 },
    Commands(u64, Vec<ProxyCommand>),
    Detach,
}

/// What the host of a queue sends to a proxy.
#[derive(Debug)]
pub enum ToProxy {
    Attached,
    Replies(u64, Vec<HostReply>),
    /// The session has ended or was refused. Names the node that may host the queue instead, if one is known.
    Detached(Option<NodeId>),
}

/// What a proxy asks of its queue. The proxy numbers the commands that need an answer, and chooses its consumers' keys.
#[derive(Debug)]
pub enum ProxyCommand {
    Publish(NonZeroU64, SenderRole, Message),
    Request(NonZeroU64, QueueRequest),
    /// Answered once all earlier commands have reached the queue, and with `true` once their writes are synced too.
    Barrier(NonZeroU64, bool),
    Consume(ConsumerKey, SessionId, Subscription),
    /// Anything that needs no answer.
    Tell(ToQueue),
    /// Like `Consume`, for a stream.
    Read(ConsumerKey, SessionId, Subscription, Box<ReadOptions>),
}

impl ProxyCommand {
    pub fn message(&self) -> Option<&Message> {
        if let Self::Publish(.., message) = self { Some(message) } else { None }
    }
}

/// What a queue says to a proxy. A number is that of the [`ProxyCommand`] which is answered.
#[derive(Debug)]
pub enum HostReply {
    /// Whether the queue has taken a publish.
    Confirm(NonZeroU64, bool),
    Answer(NonZeroU64, Answer),
    /// A command for a consumer's session, with the bytes of credit that the queue has charged for it.
    ToConsumer(ConsumerKey, usize, ToSession),
    Repay,
    Throttle(Option<Pressure>),
}

impl HostReply {
    fn message(&self) -> Option<&Message> {
        match self {
            Self::ToConsumer(.., ToSession::Deliver { delivery, .. })
            | Self::Answer(_, Answer::Got { delivery, .. }) => Some(&delivery.message),
            _ => None,
        }
    }
}
