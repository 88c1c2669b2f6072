//! The format of the messages that nodes send each other.

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::basic::{QueueHandle, SessionId};
use super::log::DirectoryHistory;
use super::streams::{ReadFrom, ReadOptions, StreamBounds, StreamRequest};
use super::{Encodable, FormatError};
use crate::cluster::peer;
use crate::{catalog, command, message, refusal, store};

format_enum!(PeerMessage for peer::PeerMessage {
    Raft(message: Bytes),
    Resign(leader: u64, term: u64),
    Catchup { from: u64, to: u64, term: u64, round: u64, step: CatchupStep },
    ToHost(session: u64, message: ToHost),
    ToProxy(session: u64, message: ToProxy),
    Propose(proposal: Bytes),
    Report { term: u64, applied: u64, sent_at: u64, level: u16 },
    GrantLease(asked_at: u64),
    AppliedEverywhere(index: u64),
    Synced { boot: u64, token: u64, shard: u16, count: u64 },
} memory_only { RaftAppend });

// The handshake has this as JSON, so the names of its fields are a part of the format.
format_struct!(PeerIntroduction for peer::PeerIntroduction { node: u16, boot: u64, level: u16, history: DirectoryHistory });

format_enum!(CatchupStep for peer::CatchupStep {
    Offer,
    Have { applied: u64, ends: Vec<(u64, u64)> },
    Records { as_of: u64, lane: u64, records: Vec<CopiedRecord> },
});

format_struct!(CopiedRecord for peer::CopiedRecord { seq: u64, weight: u32, note: Vec<u8>, payload: Bytes });

impl Encodable for store::RecordNote {
    type Format = Vec<u8>;

    fn to_format(&self) -> Vec<u8> {
        self.to_vec()
    }

    fn from_format(bytes: Vec<u8>) -> Result<Self, FormatError> {
        bytes[..].try_into().map_err(|_| FormatError::Invalid("a record's note"))
    }
}

format_enum!(ToHost for peer::ToHost {
    Attach { boot: u64 },
    Commands(batch: u64, commands: Vec<ProxyCommand>),
    Detach,
});

format_enum!(ToProxy for peer::ToProxy {
    Attached,
    Replies(batch: u64, replies: Vec<HostReply>),
    Detached(hint: Option<u16>),
});

format_enum!(ProxyCommand for peer::ProxyCommand {
    Publish(number: u64, role: SenderRole, message: Message),
    Request(number: u64, request: Request),
    Barrier(number: u64, after_sync: bool),
    Consume(consumer: u32, session: SessionId, subscription: Subscription),
    Tell(command: ToQueue),
    Read(consumer: u32, session: SessionId, subscription: Subscription, options: Box<ReadOptions>) since 4,
});

format_enum!(HostReply for peer::HostReply {
    Confirm(number: u64, is_taken: bool),
    Answer(number: u64, answer: Answer),
    ToConsumer(consumer: u32, charged_bytes: u64, command: ToSession),
    Repay,
    Throttle(pressure: Option<Pressure>),
});

format_numbers! {
    command::ConsumerKey => u32,
    command::SubscriptionKey => u32,
    command::Receipt => u32,
}

format_enum!(SenderRole for command::SenderRole { Plain, Retrying, Own, Operator, });

format_enum!(ToQueue for command::ToQueue {
    Settle(receipt: u32, settlement: Settlement),
    TakeBack(delivery: Box<Delivery>),
    CreditBytes(consumer: u32, bytes: u64),
    MustBorrow(consumer: u32, must_borrow: bool),
    Lend { consumer: u32, lender: SessionId, was_asked: bool },
    Deny(consumer: u32),
    Pause(consumer: u32),
    SetCredit(consumer: u32, limit: u64),
    Drain(consumer: u32),
    Modify(receipt: u32, modification: Box<Modification>) since 3,
    AnswerUpdate(consumer: u32, from: Option<ReadFrom>) since 4,
} memory_only { Request, Refused, Answered, MoreAnswers, HasAbsentConsumers });

format_struct!(Modification for command::Modification { has_failed: bool, is_undeliverable: bool, annotations: Bytes });

format_enum!(Settlement for command::Settlement {
    Ack,
    Sent,
    Discard,
    Requeue { has_failed: bool },
    Unseen,
    Interrupted,
});

format_enum!(Request for command::QueueRequest {
    Count,
    Get { no_ack: bool },
    Consume(subscription: Subscription),
    Cancel(consumer: u32),
    Purge,
    Delete { if_unused: bool, if_empty: bool },
    GetBeyondCap,
    Stream(request: Box<StreamRequest>) since 4,
});

format_struct!(Subscription for command::Subscription {
    key: u32,
    no_ack: bool,
    exclusive: bool,
    priority: i64,
    credit: Credit,
    credit_bytes: u64,
    must_borrow: bool,
});

format_enum!(Credit for command::Credit { Unlimited, Prefetch(count: u16), UpTo(limit: u64), });

format_enum!(ToSession for command::ToSession {
    Deliver { to: u32, delivery: Delivery, was_lent: bool },
    Confirm { number: u64, taken: bool },
    Borrow(subscription: u32),
    Repay,
    Cancelled(subscription: u32),
    Throttle(shard: u16, pressure: Option<Pressure>),
    Answer(answer: Answer),
    MoreConfirms(number: u64, more: u32),
    Drained(subscription: u32, delivery_count: u64),
    ConsumerUpdate(subscription: u32, is_active: bool) since 4,
    ReadUpTo(subscription: u32, offset: u64) since 4,
});

format_enum!(Pressure for command::Pressure { Writing, LowOnMemory, LowOnDisk, });

format_struct!(Delivery for command::Delivery { message: Message, tracking: DeliveryTracking, redelivered: bool });

format_enum!(DeliveryTracking for command::DeliveryTracking {
    Kept(receipt: u32),
    GivenUp { position: u64 },
});

format_enum!(Answer for command::Answer {
    Done,
    Changed(outcome: ChangeOutcome),
    Counted { messages: u32, consumers: u32 },
    Got { delivery: Delivery, messages_left: u32 },
    Empty,
    Consuming(consumer: u32),
    Gone,
    Refused(refusal: Refusal),
    Tracked(value: Option<u64>) since 4,
    StreamBounds(bounds: StreamBounds) since 4,
} memory_only { Leader });

format_enum!(ChangeOutcome for catalog::ChangeOutcome {
    Done,
    QueueCreated(queue: QueueHandle),
    QueueExists(queue: QueueHandle, refusal: Option<Refusal>),
    PartlyRefused(refusal: Refusal),
});

format_struct!(Refusal for refusal::Refusal { kind: RefusalKind, reason: Box<str> });

format_enum!(RefusalKind for refusal::RefusalKind {
    NotFound,
    Locked,
    AccessRefused,
    Inequivalent,
    Invalid,
    Conflict,
    OverLimit,
    OverQuota,
    NotAllowed,
    Unsupported,
    Malformed,
    Unavailable,
    Disconnected,
    Internal,
    NotPermitted since 3,
});

/// A message travels as the bytes that the log has for it, which `docs/storage.md` describes.
pub struct Message(message::Message);

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if let Some(stored) = self.0.as_stored() {
            return out.serialize_bytes(&stored);
        }
        let mut stored = Vec::new();
        self.0.with_stored_form(|pieces| stored = pieces.concat());
        out.serialize_bytes(&stored)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let message = message::Message::from_stored(Deserialize::deserialize(input)?);
        message.map(Self).ok_or_else(|| serde::de::Error::custom("not a message"))
    }
}

impl Encodable for message::Message {
    type Format = Message;

    fn to_format(&self) -> Message {
        Message(self.clone())
    }

    fn from_format(format: Message) -> Result<Self, FormatError> {
        Ok(format.0)
    }
}
