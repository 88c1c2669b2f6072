//! What an operator is shown of a client, its sessions and their consumers.

use super::{AckTimeout, ConsumerOptions};
use crate::auth::Origin;
use crate::command::SubscriptionKey;
use crate::id::{ConnectionId, Millis, Name, QueueHandle, SessionId};
use crate::statistics::Traffic;

#[derive(Debug)]
pub struct ClientFacts {
    pub id: ConnectionId,
    pub origin: Origin,
    pub user: Name,
    pub vhost: Name,
    pub connected_at: Millis,
    /// `running`, `flow` or `blocked`.
    pub state: &'static str,
    pub sessions: Vec<SessionFacts>,
}

#[derive(Debug)]
pub struct SessionFacts {
    pub id: SessionId,
    pub confirms: bool,
    pub prefetch: u16,
    pub global_prefetch: u16,
    pub unacked: usize,
    pub unconfirmed: usize,
    /// The publishes and the settlements in its open transaction, if it is transactional.
    pub uncommitted: Option<(usize, usize)>,
    pub traffic: Traffic,
    pub consumers: Vec<ConsumerFacts>,
}

#[derive(Debug)]
pub struct ConsumerFacts {
    pub key: SubscriptionKey,
    pub queue: QueueHandle,
    pub prefetch: u16,
    pub priority: i64,
    pub ack_timeout: AckTimeout,
    pub options: ConsumerOptions,
}
