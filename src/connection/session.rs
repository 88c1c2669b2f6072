//! What the channels of a connection share.

use std::collections::VecDeque;

use super::census::{Quota, Reached, Seat};
use super::facts::Introduction;
use super::rights::Rights;
use super::throttles::Throttles;
use super::{Names, Origin, Output, Settings};
use crate::catalog::{Catalog, Grant, Password, Permission, Topology};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Client,
    /// The management API, for a user.
    Agent,
    /// The management API, for the broker's own system user.
    Owner,
}

#[derive(Debug)]
pub struct Session {
    pub id: ConnectionId,
    pub origin: Origin,
    pub role: Role,
    pub user: Name,
    /// The user's password when the client last proved that it knows it. `None` after a login by certificate.
    pub password: Option<Password>,
    pub vhost: Name,
    pub rights: Rights,
    pub may_impersonate: bool,
    pub is_traced: bool,
    /// Its places among the connections of its vhost and user.
    pub seats: Option<[Seat; 2]>,
    pub introduction: Introduction,
    pub received_bytes: u64,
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
    /// The numbers of the channels whose jobs have a step due, in the order in which they get it.
    pub working: VecDeque<u16>,
}

impl Session {
    pub fn new(id: ConnectionId, origin: Origin, now: Millis) -> Self {
        Self {
            id,
            origin,
            role: Role::Client,
            rights: Rights::default(),
            may_impersonate: false,
            is_traced: false,
            seats: None,
            introduction: Introduction { connected_at: now, ..Introduction::default() },
            received_bytes: 0,
            user: Name::default(),
            password: None,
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
            working: VecDeque::new(),
        }
    }

    pub fn topology<'a>(&self, catalog: &'a Catalog) -> Result<&'a Topology, Refusal> {
        catalog.topology(&self.vhost)
    }

    /// Lets a client who has logged in into a vhost.
    pub fn open(&mut self, name: Name, context: &Context<'_>) -> Result<(), Refusal> {
        let (vhost, user) = (context.catalog.vhost(&name)?, &self.user);
        let refusal = |why: &str| {
            ReplyCode::NotAllowed.because(format!("access to vhost '{name}' refused for user '{user}'{why}"))
        };
        let account =
            context.catalog.user(user.as_bytes()).filter(|_| vhost.admits(user)).ok_or_else(|| refusal(""))?;
        let seat = |quota, name, limit, whose| {
            let seat = context.settings.census.take(quota, name, limit, context.settings.node_limits.connections);
            seat.map_err(|reached| match reached {
                Reached::OwnLimit(limit) => refusal(&format!(": {whose}connection limit ({limit}) is reached")),
                Reached::NodeLimit(limit) => ReplyCode::NotAllowed
                    .because(format!("connection refused: node connection limit ({limit}) is reached")),
            })
        };
        let of_user = seat(Quota::UserConnections, user, account.max_connections, "user ")?;
        self.seats = Some([of_user, seat(Quota::VhostConnections, &name, vhost.definition.max_connections, "")?]);
        self.vhost = name;
        self.follow_catalog(context.catalog).map(drop)
    }

    /// A client's place among the channels of its user.
    pub fn seat_channel(&self, context: &Context<'_>) -> Result<Option<Seat>, Refusal> {
        let limit = context.catalog.user(self.user.as_bytes()).and_then(|user| user.max_channels);
        let Settings { census, node_limits, node_name, .. } = context.settings;
        let take = || census.take(Quota::UserChannels, &self.user, limit, node_limits.channels);
        (self.role == Role::Client).then(take).transpose().map_err(|reached| {
            ReplyCode::NotAllowed.because(match reached {
                Reached::OwnLimit(limit) => format!(
                    "number of channels opened for user '{}' has reached the maximum allowed user limit of ({limit})",
                    self.user
                ),
                Reached::NodeLimit(limit) => format!(
                    "number of channels opened on node '{node_name}' has reached the maximum allowed limit of ({limit})"
                ),
            })
        })
    }

    /// Takes over what the catalog now says of its user and vhost. Returns whether its permissions have changed.
    pub fn follow_catalog(&mut self, catalog: &Catalog) -> Result<bool, Refusal> {
        let forced = |reason| ReplyCode::ConnectionForced.because(reason);
        let vhost = catalog.vhost(&self.vhost).map_err(|_| forced(format!("vhost '{}' is deleted", self.vhost)))?;
        self.is_traced = vhost.definition.tracing;
        let grant = if self.role == Role::Owner {
            self.may_impersonate = true;
            Grant {
                permission: Some(Permission::full(self.vhost.clone(), self.user.clone()).into()),
                topics: Vec::new(),
            }
        } else {
            let user =
                catalog.user(self.user.as_bytes()).ok_or_else(|| forced(format!("user '{}' is deleted", self.user)))?;
            self.may_impersonate = user.has_tag("impersonator");
            vhost.grant(&self.user).cloned().unwrap_or_default()
        };
        let has_changed = grant != *self.rights.grant();
        if has_changed {
            self.rights = Rights::new(self.user.clone(), self.vhost.clone(), grant);
        }
        Ok(has_changed)
    }

    pub fn log_closing(&self, reason: &str) {
        tracing::warn!(peer = %self.origin.peer, user = ?self.user, reason, "closing connection");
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

    pub fn used_bytes(&self) -> usize {
        self.used_bytes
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
