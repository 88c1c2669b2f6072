//! The requests that a queue turns down, and its reasons.

use crate::command::QueueRequest;
use crate::limits;
use crate::refusal::RefusalKind;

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
    pub fn objection_to(&self, request: QueueRequest) -> Option<(RefusalKind, String)> {
        use RefusalKind::{Conflict, OverLimit, Unsupported};
        Some(match request {
            QueueRequest::GetBeyondCap if self.is_capping => {
                let cap = limits::UNACKED_CAP;
                (OverLimit, format!("is short of memory, and this channel has {cap} or more unacked messages"))
            }
            QueueRequest::Consume(subscription) if self.is_quorum && subscription.must_borrow => {
                (Unsupported, "does not support global qos".into())
            }
            QueueRequest::Delete { if_empty, if_unused } if self.is_quorum && (if_empty || if_unused) => {
                (Unsupported, "is a quorum queue, which takes neither if-empty nor if-unused".into())
            }
            QueueRequest::Delete { if_empty: true, .. } if self.has_messages => (Conflict, "not empty".into()),
            QueueRequest::Delete { if_unused: true, .. } if self.has_consumers => (Conflict, "in use".into()),
            _ => return None,
        })
    }
}
