//! What the channels of a connection share.

use std::net::SocketAddr;

use super::throttles::Throttles;
use super::{Names, Output, Settings};
use crate::catalog::{Catalog, Vhost};
use crate::command::Outbox;
use crate::id::{ConnectionId, Millis, Name, ShardId};
use crate::limits;
use crate::protocol::{Refusal, ReplyCode};

/// What a connection borrows from its shard for one step.
pub struct Context<'a> {
    pub catalog: &'a Catalog,
    pub outbox: &'a mut Outbox,
    pub names: &'a mut Names,
    pub settings: &'a Settings,
    pub now: Millis,
}

/// The extensions that the client has announced.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    pub authentication_failure_close: bool,
    pub consumer_cancel_notify: bool,
    pub connection_blocked: bool,
}

#[derive(Debug)]
pub struct Session {
    pub id: ConnectionId,
    pub peer: SocketAddr,
    pub user: Name,
    pub vhost: Name,
    pub capabilities: Capabilities,
    pub channel_max: u16,
    pub output: Output,
    pub unfinished_bodies: Allowance,
    pub transactions: Allowance,
    pub consumers: usize,
    /// No unsettled delivery times out before this.
    pub first_ack_deadline: Millis,
    /// The weight of the deliveries whose credit has not gone back to their queues.
    pub owed_credit_bytes: usize,
    /// Whether some of that credit is held back because the output is congested.
    pub withholds_credit: bool,
    /// A shard whose ring was full when this connection last published to it.
    pub held_back_by: Option<ShardId>,
    pub throttles: Throttles,
}

impl Session {
    pub fn new(id: ConnectionId, peer: SocketAddr) -> Self {
        Self {
            id,
            peer,
            user: Name::default(),
            vhost: Name::default(),
            capabilities: Capabilities::default(),
            channel_max: limits::CHANNEL_MAX,
            output: Output::default(),
            unfinished_bodies: Allowance::new(limits::UNFINISHED_BODY_BYTES, "unfinished messages"),
            transactions: Allowance::new(limits::TRANSACTION_BYTES, "uncommitted transactions"),
            consumers: 0,
            first_ack_deadline: Millis::MAX,
            owed_credit_bytes: 0,
            withholds_credit: false,
            held_back_by: None,
            throttles: Throttles::default(),
        }
    }

    pub fn vhost<'a>(&self, catalog: &'a Catalog) -> Result<&'a Vhost, Refusal> {
        catalog.vhost(&self.vhost)
    }

    #[inline]
    pub fn expect_ack_by(&mut self, deadline: Millis) {
        self.first_ack_deadline = self.first_ack_deadline.min(deadline);
    }

    /// Whether the client has left more replies unread than it may. Deliveries have a bound of their own.
    #[inline]
    pub fn ignores_replies(&self) -> bool {
        self.output.len() > limits::UNSENT_REPLY_BYTES + self.owed_credit_bytes
    }
}

/// Memory that all channels of a connection draw on together.
#[derive(Debug)]
pub struct Allowance {
    used_bytes: usize,
    limit_bytes: usize,
    purpose: &'static str,
}

impl Allowance {
    fn new(limit_bytes: usize, purpose: &'static str) -> Self {
        Self { used_bytes: 0, limit_bytes, purpose }
    }

    pub fn take(&mut self, bytes: usize) -> Result<(), Refusal> {
        if self.used_bytes + bytes > self.limit_bytes {
            let reason = format!("the {} of one connection may hold {} bytes", self.purpose, self.limit_bytes);
            return Err(ReplyCode::PreconditionFailed.because(reason));
        }
        self.used_bytes += bytes;
        Ok(())
    }

    pub fn give_back(&mut self, bytes: usize) {
        self.used_bytes -= bytes;
    }
}
