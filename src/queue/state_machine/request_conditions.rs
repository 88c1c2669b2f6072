//! The checks that can make a queue refuse a request.

use crate::command::QueueRequest;
use crate::limits;
use crate::refusal::RefusalKind;

/// The facts about a queue that decide whether it accepts a request.
pub struct RequestConditions {
    pub is_quorum: bool,
    pub has_messages: bool,
    pub has_consumers: bool,
    /// The queue's shard has too many unacked messages.
    pub is_capping: bool,
}

impl RequestConditions {
    /// Fails with the kind of refusal and its reason, which is worded to follow the queue's name.
    pub fn check_request(&self, request: &QueueRequest) -> Result<(), (RefusalKind, String)> {
        use RefusalKind::{Conflict, OverLimit, Unsupported};
        Err(match *request {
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
            _ => return Ok(()),
        })
    }
}
