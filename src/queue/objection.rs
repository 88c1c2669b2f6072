//! The requests that a queue turns down, and its reasons.

use crate::command::Request;
use crate::limits;
use crate::protocol::ReplyCode;

/// What a queue's objections depend on.
pub struct Circumstances {
    pub is_quorum: bool,
    pub has_messages: bool,
    pub has_consumers: bool,
    /// Its shard has too many unacked messages.
    pub is_capping: bool,
}

impl Circumstances {
    /// The reason is to follow the queue's name.
    pub fn objection_to(&self, request: Request) -> Option<(ReplyCode, String)> {
        use ReplyCode::{NotImplemented, PreconditionFailed};
        Some(match request {
            Request::GetBeyondCap if self.is_capping => {
                let cap = limits::UNACKED_CAP;
                (PreconditionFailed, format!("is short of memory, and this channel has {cap} or more unacked messages"))
            }
            Request::Consume(subscription) if self.is_quorum && subscription.must_borrow => {
                (NotImplemented, "does not support global qos".into())
            }
            Request::Delete { if_empty, if_unused } if self.is_quorum && (if_empty || if_unused) => {
                (NotImplemented, "is a quorum queue, which takes neither if-empty nor if-unused".into())
            }
            Request::Delete { if_empty: true, .. } if self.has_messages => (PreconditionFailed, "not empty".into()),
            Request::Delete { if_unused: true, .. } if self.has_consumers => (PreconditionFailed, "in use".into()),
            _ => return None,
        })
    }
}
