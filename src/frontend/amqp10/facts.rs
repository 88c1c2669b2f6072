//! What an operator is shown of the sessions and links of a connection.

use wire::amqp10::{Role, SenderSettleMode};

use crate::id::{Name, SessionId};

#[derive(Debug)]
pub struct Amqp10Facts {
    pub container_id: Box<str>,
    /// In the order of their channels.
    pub sessions: Vec<Amqp10SessionFacts>,
}

#[derive(Debug)]
pub struct Amqp10SessionFacts {
    pub channel: u16,
    pub handle_max: u32,
    pub next_incoming_id: u32,
    pub incoming_window: u32,
    pub next_outgoing_id: u32,
    pub remote_incoming_window: u32,
    pub remote_outgoing_window: u32,
    /// In the order of their handles.
    pub links: Vec<LinkFacts>,
}

#[derive(Clone, Debug)]
pub struct LinkFacts {
    pub handle: u32,
    pub name: Box<str>,
    /// The broker's role.
    pub role: Role,
    pub address: Option<Box<str>>,
    pub queue: Option<Name>,
    pub settle_mode: SenderSettleMode,
    pub max_message_size: Option<u64>,
    pub delivery_count: u32,
    pub credit: u32,
    /// The deliveries that have no outcome yet.
    pub unsettled: usize,
    /// The link's session in the client core.
    pub session: SessionId,
}
