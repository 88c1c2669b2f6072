//! What nodes say to each other. Each letter is about one queue, or about the catalog.

use std::num::NonZeroU64;

use bytes::Bytes;

use crate::catalog::FormatLevel;
use crate::command::{Answer, ConsumerKey, Pressure, QueueRequest, SenderRole, Subscription, ToQueue, ToSession};
use crate::id::{Millis, NodeId, QueueId, ReplicaId, SessionId, ShardId};
use crate::message::Message;
use crate::store::{self, Record};

/// What letters about the catalog are addressed to. Queue ids start at 1.
pub const CATALOG: QueueId = QueueId(0);

#[derive(Debug)]
pub enum Letter {
    Raft(Bytes),
    /// The leader of this term leads no more.
    Resign(ReplicaId, u64),
    Catchup {
        from: ReplicaId,
        to: ReplicaId,
        term: u64,
        round: u64,
        step: Step,
    },
    /// With the number of its session.
    ToHost(u64, ToHost),
    ToProxy(u64, ToProxy),
    /// For the catalog's leader to append.
    Propose(Bytes),
    /// To the catalog's leader: all shards have applied the entries up to `applied`.
    Report {
        term: u64,
        applied: u64,
        sent_at: Millis,
        /// The highest that the sender can decode.
        level: FormatLevel,
    },
    /// A lease that counts from when the report was sent.
    Grant(Millis),
    /// Every node that holds a lease has applied the entries up to this one.
    Everywhere(u64),
    /// To every node: the sender's start, and the synced write count of one of its shards.
    Synced {
        boot: u64,
        token: u64,
        shard: ShardId,
        count: u64,
    },
}

/// How a replica gets the records that a snapshot refers to.
#[derive(Debug)]
pub enum Step {
    Offer,
    /// How far it has applied the log, and where each of its lanes ends.
    Have {
        applied: u64,
        ends: Vec<(u64, u64)>,
    },
    /// The next ones that were live once the entry `as_of` had been applied.
    Records {
        as_of: u64,
        lane: u64,
        records: Vec<Copied>,
    },
}

#[derive(Debug)]
pub struct Copied {
    pub seq: u64,
    pub weight: u32,
    pub note: store::RecordNote,
    pub payload: Bytes,
}

impl Copied {
    pub fn of(record: &Record) -> Self {
        Self { seq: record.seq, weight: record.weight, note: record.note.clone(), payload: record.payload.clone() }
    }
}

/// Notes and replies come in numbered bundles, and a gap ends the session.
#[derive(Debug)]
pub enum ToHost {
    Attach { boot: u64 },
    Notes(u64, Vec<Note>),
    Detach,
}

#[derive(Debug)]
pub enum ToProxy {
    Attached,
    Replies(u64, Vec<Reply>),
    /// With the node that may host the queue instead.
    Detached(Option<NodeId>),
}

/// The proxy numbers what needs an answer, and chooses the keys of its consumers.
#[derive(Debug)]
pub enum Note {
    Publish(NonZeroU64, SenderRole, Message),
    Request(NonZeroU64, QueueRequest),
    Barrier(NonZeroU64, bool),
    Consume(ConsumerKey, SessionId, Subscription),
    /// Anything that needs no answer.
    Tell(ToQueue),
}

#[derive(Debug)]
pub enum Reply {
    Verdict(NonZeroU64, bool),
    Answer(NonZeroU64, Answer),
    /// With the credit that the queue has charged for it.
    ToConsumer(ConsumerKey, usize, ToSession),
    Repay,
    Throttle(Option<Pressure>),
}
