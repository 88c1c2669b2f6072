//! What a front end can ask of a session that may take time, and what it gets back.

use wire::value::TableBuf;

use super::ConsumerOptions;
use crate::catalog::{Destination, Right};
use crate::command::{StreamBounds, StreamQuery};
use crate::id::{Name, NodeId, QueueHandle};
use crate::message::Message;

/// A session does one operation at a time. Each variant names the [`Completion`] that it ends with, unless that is
/// [`Completion::Done`].
#[derive(Clone, Debug)]
pub enum Operation {
    DeclareExchange(ExchangeDeclaration),
    /// Is refused if the exchange does not exist.
    CheckExchange(Name),
    /// Is refused unless the client may publish to the exchange. The empty name is the default exchange.
    CheckPublish(Name),
    /// Is refused unless the client has this right to the name, whether or not such a queue or exchange exists.
    CheckAccess(Right, Destination),
    /// Is refused unless the client may publish (`Write`) or bind (`Read`) with this key, and the exchange exists.
    CheckKey {
        right: Right,
        exchange: Name,
        key: Name,
    },
    DeleteExchange {
        name: Name,
        if_unused: bool,
    },
    Bind(BindingRequest),
    Unbind(BindingRequest),
    /// Ends with [`Completion::Queue`].
    DeclareQueue(QueueDeclaration),
    /// Ends with [`Completion::Queue`], and is refused if the queue does not exist.
    CheckQueue(Name),
    /// Ends with [`Completion::Purged`].
    PurgeQueue(Name),
    /// Ends with [`Completion::Deleted`].
    DeleteQueue {
        name: Name,
        if_unused: bool,
        if_empty: bool,
    },
    /// Ends with [`Completion::Got`] or [`Completion::Empty`].
    Get {
        queue: Name,
        no_ack: bool,
    },
    /// Ends with [`Completion::Consuming`].
    Consume(ConsumerOptions),
    /// Ends with [`Completion::Cancelled`], also if there is no such consumer.
    Cancel {
        tag: Name,
    },
    /// Ends with [`Completion::Stream`] if the client has this right to the stream. Any other queue is not found.
    OpenStream {
        name: Name,
        right: Right,
    },
    /// Ends with [`Completion::Tracked`] or [`Completion::StreamBounds`].
    QueryStream {
        name: Name,
        query: StreamQuery,
    },
    /// Ends with [`Completion::Leader`].
    FindLeader(QueueHandle),
    /// A count of 0 means no limit.
    SetPrefetch {
        count: u16,
        scope: PrefetchScope,
    },
    /// Waits until the settlements that the session has made so far are on disk.
    Sync,
    Commit,
    RollBack,
}

#[derive(Clone, Debug)]
pub struct ExchangeDeclaration {
    pub name: Name,
    /// Such as `topic` or `x-delayed-message`.
    pub kind: Name,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
}

#[derive(Clone, Debug, Default)]
pub struct QueueDeclaration {
    /// If it is empty, the broker chooses a name.
    pub name: Name,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: TableBuf,
}

#[derive(Clone, Debug)]
pub struct BindingRequest {
    pub source: Name,
    pub destination: Destination,
    pub key: Name,
    pub arguments: TableBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrefetchScope {
    /// For each consumer that starts from now on.
    EachConsumer,
    /// For all consumers of the session together.
    Global,
}

/// The outcome of an operation that has succeeded.
#[derive(Debug)]
pub enum Completion {
    Done,
    Queue {
        name: Name,
        messages: u32,
        consumers: u32,
        /// Whether the operation has created the queue.
        is_new: bool,
    },
    Purged {
        messages: u32,
    },
    Deleted {
        messages: u32,
    },
    Got(GotMessage),
    Empty,
    Consuming {
        tag: Name,
    },
    Cancelled {
        tag: Name,
    },
    Stream(QueueHandle),
    /// `None` unless this node has a replica of the queue, and that knows its leader.
    Leader(Option<NodeId>),
    /// A publisher's sequence or a stored offset, if the stream knows its name.
    Tracked(Option<u64>),
    StreamBounds(StreamBounds),
    /// The outcome of [`Session::close`](super::Session::close).
    Closed,
}

/// The message that a get has taken from its queue.
#[derive(Debug)]
pub struct GotMessage {
    pub message: Message,
    pub delivery_tag: u64,
    pub redelivered: bool,
    pub messages_left: u32,
}
