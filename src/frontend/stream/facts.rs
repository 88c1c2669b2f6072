//! What an operator is shown of the publishers and subscriptions of a connection.

use crate::id::{Name, QueueHandle, SessionId};

#[derive(Debug, Default)]
pub struct StreamConnectionFacts {
    /// In the order of their ids.
    pub publishers: Vec<StreamPublisherFacts>,
    /// In the order of their ids.
    pub subscriptions: Vec<StreamSubscriptionFacts>,
}

#[derive(Clone, Debug)]
pub struct StreamPublisherFacts {
    pub id: u8,
    /// The name under which its messages are deduplicated.
    pub reference: Option<Name>,
    pub stream: Name,
    /// These count publishing ids, so a sub-batch counts once.
    pub published: u64,
    pub confirmed: u64,
    pub errored: u64,
}

#[derive(Clone, Debug)]
pub struct StreamSubscriptionFacts {
    pub id: u8,
    pub stream: Name,
    pub queue: QueueHandle,
    /// The subscription's session in the client core.
    pub session: SessionId,
    /// How many more chunks it may be sent.
    pub credits: u32,
    /// How many messages it has been sent.
    pub consumed: u64,
    /// The offset of the last message that it has been sent, or `None` before the first.
    pub offset: Option<u64>,
    pub properties: Vec<(Box<str>, Box<str>)>,
    pub is_active: bool,
    /// `up`, or in a group `single_active` or `waiting`.
    pub activity_status: &'static str,
}
