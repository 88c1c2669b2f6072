//! What an operator is shown of a connection, its channels and their consumers.

use std::sync::Arc;

use super::session::Session;
use super::{Mechanism, Origin};
use crate::command::SubscriptionKey;
use crate::id::{ChannelId, ConnectionId, Millis, Name, QueueHandle};
use crate::protocol::TableBuf;
use crate::statistics::Traffic;

/// What a client has said of itself in the handshake.
#[derive(Clone, Debug, Default)]
pub struct Introduction {
    pub properties: Arc<TableBuf>,
    pub mechanism: Option<Mechanism>,
    pub heartbeat_seconds: u16,
    pub connected_at: Millis,
}

#[derive(Debug)]
pub struct ConnectionFacts {
    pub id: ConnectionId,
    pub origin: Origin,
    pub user: Name,
    pub vhost: Name,
    pub introduction: Introduction,
    pub channel_max: u16,
    pub frame_max: u32,
    /// `running`, `flow` or `blocked`.
    pub state: &'static str,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub unsent_bytes: usize,
    pub channels: Vec<ChannelFacts>,
}

impl ConnectionFacts {
    pub(super) fn of(session: &Session, channels: Vec<ChannelFacts>) -> Self {
        Self {
            id: session.id,
            origin: session.origin.clone(),
            user: session.user.clone(),
            vhost: session.vhost.clone(),
            introduction: session.introduction.clone(),
            channel_max: session.channel_max,
            frame_max: session.output.frame_max(),
            state: session.throttles.state(),
            received_bytes: session.received_bytes,
            sent_bytes: session.output.total_sent(),
            unsent_bytes: session.output.len(),
            channels,
        }
    }
}

#[derive(Debug)]
pub struct ChannelFacts {
    pub id: ChannelId,
    pub confirms: bool,
    pub prefetch: u16,
    pub global_prefetch: u16,
    pub unacked: usize,
    pub unconfirmed: usize,
    /// The publishes and the settlements of its transaction, if it is transactional.
    pub uncommitted: Option<(usize, usize)>,
    pub traffic: Traffic,
    pub consumers: Vec<ConsumerFacts>,
}

#[derive(Debug)]
pub struct ConsumerFacts {
    pub key: SubscriptionKey,
    pub queue: QueueHandle,
    pub prefetch: u16,
    pub terms: Terms,
}

/// What `basic.consume` asks for.
#[derive(Clone, Debug)]
pub struct Terms {
    pub tag: Name,
    pub queue: Name,
    pub no_ack: bool,
    pub exclusive: bool,
    pub priority: i64,
    pub ack_timeout: super::channel::AckTimeout,
    pub arguments: TableBuf,
}
