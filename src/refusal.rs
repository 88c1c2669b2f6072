//! The core's errors. Each front end turns them into its protocol's codes, and management into HTTP statuses.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    /// The queue or exchange does not exist, or its node is down.
    NotFound,
    /// The queue is exclusive to another connection.
    Locked,
    /// The name is reserved, the exchange is internal, or the queue has an exclusive consumer.
    AccessRefused,
    /// The user lacks a permission.
    NotPermitted,
    /// The queue or exchange exists with other settings.
    Inequivalent,
    /// An argument, a header or a delivery tag is wrong.
    Invalid,
    /// The request is well formed, but does not fit the present state. For example, the queue is not empty.
    Conflict,
    /// This request would exceed a limit, such as the size of a message or the number of queues.
    OverLimit,
    /// The client may open no more connections, sessions or consumers.
    OverQuota,
    /// The client may not use the vhost, or has broken a rule that holds for its whole connection.
    NotAllowed,
    Unsupported,
    /// The properties of a message cannot be decoded.
    Malformed,
    /// The outcome is not known, because a queue has no leader or this node has lagged behind its cluster.
    Unavailable,
    /// The broker ends the connection. For example, its user has been deleted, or the node has no majority.
    Disconnected,
    /// A fault in springhare.
    Internal,
}

impl RefusalKind {
    #[cold]
    pub fn because(self, reason: impl Into<Box<str>>) -> Refusal {
        Refusal { kind: self, reason: reason.into() }
    }
}

/// Why the broker does not do what it was asked. The reason has RabbitMQ's words where clients match on them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub reason: Box<str>,
}
