//! One client's connection, as far as it is the same in every protocol.
//!
//! However a connection ends, its front end first closes all its sessions, then lets it delete its exclusive queues,
//! and only then says its last word. So a client that reconnects at once finds everything settled.

use std::collections::VecDeque;

use super::back_pressure::{BackPressure, BlockingChange};
use super::delivery_window::DeliveryWindow;
use super::exclusive_queues::ExclusiveQueues;
use super::quotas::{LimitReached, Quota, QuotaGuard};
use super::{ClientContext, ClientFacts, ClientSettings, MemoryAllowance, SessionFacts};
use crate::auth::{
    AcceptedLogin, AccessCheck, Authorizer, BackendRequest, Credentials, LoginError, LoginRequest, Origin, Permissions,
    Principal,
};
use crate::catalog::{Catalog, Right, Topology};
use crate::collections::LazyBox;
use crate::command::{BatchId, Outbox, Pressure};
use crate::id::{ConnectionId, Millis, NEVER, Name, SessionId, ShardId};
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};
use crate::statistics::{CountedProtocol, MeterTargets};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientKind {
    Network,
    /// A part of the broker that acts for a user. It is not listed, and counts towards no quota.
    Internal,
}

/// The user, vhost and limits that all sessions of one connection share.
#[derive(Debug)]
pub struct Client {
    id: ConnectionId,
    origin: Origin,
    kind: ClientKind,
    protocol: CountedProtocol,
    connected_at: Millis,
    principal: Principal,
    vhost: Name,
    is_traced: bool,
    /// Counts this connection against the vhost's and the user's connection limits.
    quota_guards: Option<[QuotaGuard; 2]>,
    /// No unsettled delivery times out before this.
    first_ack_deadline: Millis,
    /// When the token expires, or a remote authorizer must be asked again.
    permissions_deadline: Millis,
    /// The numbers of the sessions whose jobs have a step due, in the order in which they get it.
    due_jobs: LazyBox<VecDeque<u16>>,
    /// Present once the connection has begun to delete them.
    exclusive_queues: Option<Box<ExclusiveQueues>>,
    pub(super) permissions: Permissions,
    pub(super) back_pressure: BackPressure,
    pub(super) delivery_window: DeliveryWindow,
    /// Also counts the messages that wait for a remote authorizer.
    pub(super) transaction_memory: MemoryAllowance,
}

impl Client {
    /// A client that has yet to log in, and to enter a vhost.
    pub fn new(id: ConnectionId, origin: Origin, kind: ClientKind, now: Millis) -> Self {
        Self {
            id,
            origin,
            kind,
            protocol: CountedProtocol::Amqp091,
            connected_at: now,
            principal: Principal::default(),
            vhost: Name::default(),
            is_traced: false,
            quota_guards: None,
            first_ack_deadline: NEVER,
            permissions_deadline: NEVER,
            due_jobs: LazyBox::default(),
            exclusive_queues: None,
            permissions: Permissions::default(),
            back_pressure: BackPressure::default(),
            delivery_window: DeliveryWindow::default(),
            transaction_memory: MemoryAllowance::new(limits::TRANSACTION_BYTES, "uncommitted transactions"),
        }
    }

    #[inline]
    pub fn id(&self) -> ConnectionId {
        self.id
    }

    /// The connection has moved to another shard, and has a new id there.
    pub fn set_id(&mut self, id: ConnectionId) {
        self.id = id;
    }

    pub fn counted_as(self, protocol: CountedProtocol) -> Self {
        Self { protocol, ..self }
    }

    /// Like [`Client::counted_as`], once the client has said which version of its protocol it speaks.
    pub fn count_as(&mut self, protocol: CountedProtocol) {
        self.protocol = protocol;
    }

    /// The counters that the client's sessions add to.
    pub fn meter_targets(&self, context: &ClientContext<'_>) -> Result<MeterTargets, Refusal> {
        Ok(MeterTargets::new(&context.catalog.vhost(&self.vhost)?.traffic, &context.counters[self.protocol as usize]))
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn kind(&self) -> ClientKind {
        self.kind
    }

    pub fn user(&self) -> &Name {
        self.principal.name()
    }

    pub fn vhost(&self) -> &Name {
        &self.vhost
    }

    pub fn topology<'a>(&self, catalog: &'a Catalog) -> Result<&'a Topology, Refusal> {
        catalog.topology(&self.vhost)
    }

    #[inline]
    pub(super) fn is_traced(&self) -> bool {
        self.is_traced
    }

    pub fn facts(&self, sessions: Vec<SessionFacts>) -> ClientFacts {
        ClientFacts {
            id: self.id,
            origin: self.origin.clone(),
            user: self.user().clone(),
            vhost: self.vhost.clone(),
            connected_at: self.connected_at,
            state: self.back_pressure.state(),
            sessions,
        }
    }

    /// Gives topic permissions their `{client_id}`, and the back ends the id. Must be called before the login.
    pub fn set_client_id(&mut self, client_id: Name) {
        self.permissions.set_client_id(client_id);
    }

    pub fn client_id(&self) -> Option<&Name> {
        self.permissions.client_id()
    }

    /// Returns `None` if the back ends have been asked. Their answer then goes to [`Client::check_backend_login`].
    pub fn check_credentials(
        &self,
        credentials: Credentials<'_>,
        context: &ClientContext<'_>,
    ) -> Option<Result<AcceptedLogin, LoginError>> {
        self.check_credentials_for(None, credentials, context)
    }

    /// Like [`Client::check_credentials`], and tells the back ends which vhost the client wants.
    pub fn check_credentials_for(
        &self,
        vhost: Option<&Name>,
        credentials: Credentials<'_>,
        context: &ClientContext<'_>,
    ) -> Option<Result<AcceptedLogin, LoginError>> {
        let policy = &context.settings.login;
        if !policy.uses_backends {
            return Some(policy.log_in(credentials, &self.origin, context.catalog).map(AcceptedLogin::from));
        }
        match credentials.to_request(&self.origin) {
            Ok(request) => {
                let request = LoginRequest { vhost: vhost.cloned(), client_id: self.client_id().cloned(), ..request };
                policy.ask_backends(BackendRequest::LogIn(self.id, request));
            }
            Err(cause) => return Some(Err(cause)),
        }
        None
    }

    pub fn check_backend_login(
        &self,
        outcome: Result<AcceptedLogin, LoginError>,
        context: &ClientContext<'_>,
    ) -> Result<AcceptedLogin, LoginError> {
        outcome.and_then(|login| context.settings.login.check_origin(&login.principal, &self.origin).map(|()| login))
    }

    /// Refuses a message's `user-id` if it names somebody else, unless the user may impersonate others.
    pub fn check_user_id(&self, claimed: Option<&[u8]>) -> Result<(), Refusal> {
        match claimed.filter(|claimed| *claimed != self.user().as_bytes() && !self.permissions.may_impersonate()) {
            None => Ok(()),
            Some(claimed) => Err(RefusalKind::Invalid.because(format!(
                "user_id property set to '{}' but authenticated user was '{}'",
                String::from_utf8_lossy(claimed),
                self.user()
            ))),
        }
    }

    pub fn log_in(&mut self, login: AcceptedLogin, now: Millis) {
        self.principal = login.principal;
        self.permissions_deadline = login.lifetime_millis.map_or(NEVER, |lifetime| now.saturating_add(lifetime));
    }

    pub fn has_token(&self) -> bool {
        self.principal.token().is_some()
    }

    /// Checks the new secret of a client that has no token.
    pub fn update_secret(&mut self, secret: &[u8], catalog: &Catalog) -> Result<(), Refusal> {
        self.principal.update_secret(secret, catalog)
    }

    /// Takes over a newer token if the back end has accepted it. Its scopes apply after [`Client::follow_catalog`].
    pub fn refresh_token(&mut self, outcome: Result<AcceptedLogin, LoginError>, now: Millis) -> Result<(), Refusal> {
        let login = outcome.map_err(|cause| {
            tracing::warn!(peer = %self.origin.peer, user = ?self.user(), "token refused: {cause}");
            Principal::secret_refusal()
        })?;
        self.principal.refresh_token(login.principal)?;
        self.permissions_deadline = login.lifetime_millis.map_or(NEVER, |lifetime| now.saturating_add(lifetime));
        Ok(())
    }

    /// Takes a second login of the same user. A token replaces the earlier one, and any other login changes nothing.
    pub fn log_in_again(&mut self, login: AcceptedLogin, now: Millis) -> Result<(), Refusal> {
        if self.has_token() || login.principal.token().is_some() { self.refresh_token(Ok(login), now) } else { Ok(()) }
    }

    /// Whether the user would still be let into its vhost.
    pub fn may_stay_in_vhost(&self, catalog: &Catalog) -> bool {
        catalog.vhost(&self.vhost).is_ok_and(|vhost| self.principal.may_enter(vhost))
    }

    /// Asks the user's remote authorizer about a vhost. Returns `false` if there is nobody to ask, or no such vhost.
    pub fn ask_to_enter(&self, vhost: &Name, context: &ClientContext<'_>) -> bool {
        let check = self.principal.vhost_check(vhost, self.origin.peer.ip(), self.client_id());
        let Some(check) = check.filter(|_| context.catalog.vhost(vhost).is_ok()) else { return false };
        context.settings.login.ask_backends(BackendRequest::EnterVhost(self.id, self.principal.clone(), check));
        true
    }

    /// The remote authorizer has allowed what [`Client::ask_to_enter`] asked.
    pub fn admit_to(&mut self, vhost: Name) {
        self.principal.admit_to(vhost);
    }

    /// Sends the open check of the permissions to the remote authorizer, which answers `session`.
    pub(super) fn ask_authorizer(&mut self, session: SessionId, context: &ClientContext<'_>) -> AccessCheck {
        let open_check = self.permissions.take_open_check().expect("the session has seen that a check is open");
        let check = open_check.check.clone();
        context.settings.login.ask_backends(BackendRequest::Check(session, self.principal.clone(), open_check));
        check
    }

    /// Remembers for a while that the remote authorizer has allowed this.
    pub(super) fn allow(&mut self, check: AccessCheck, now: Millis) {
        self.permissions.allow(check);
        self.permissions_deadline = self.permissions_deadline.min(now + limits::REMOTE_PERMISSION_MILLIS);
    }

    /// Drops the permissions whose time is up. Returns whether it did, in which case each session must
    /// [review them](super::Session::review_permissions).
    pub fn expire_permissions(&mut self, now: Millis) -> bool {
        let has_passed = now >= self.permissions_deadline;
        if has_passed {
            self.permissions_deadline = NEVER;
            self.permissions.expire();
        }
        has_passed
    }

    /// Lets a client that has logged in use a vhost, if its user may and the quotas allow it.
    pub fn enter_vhost(&mut self, name: Name, context: &ClientContext<'_>) -> Result<(), Refusal> {
        let vhost = context.catalog.vhost(&name)?;
        let user = self.principal.name();
        let refused = self.principal.vhost_refusal(&name);
        if !self.principal.may_enter(vhost) || context.now >= self.permissions_deadline {
            return Err(refused);
        }
        let account = context.catalog.user(user.as_bytes());
        if self.kind == ClientKind::Network {
            let ClientSettings { quotas, node_limits, .. } = context.settings;
            let take = |quota, name, limit, whose| {
                quotas.take(quota, name, limit, node_limits.connections).map_err(|reached| {
                    RefusalKind::OverQuota.because(match reached {
                        LimitReached::Own(limit) => format!("{refused}: {whose}connection limit ({limit}) is reached"),
                        LimitReached::Node(limit) => {
                            format!("connection refused: node connection limit ({limit}) is reached")
                        }
                    })
                })
            };
            let of_user = take(Quota::UserConnections, user, account.and_then(|user| user.max_connections), "user ")?;
            let of_vhost = take(Quota::VhostConnections, &name, vhost.definition.max_connections, "")?;
            self.quota_guards = Some([of_user, of_vhost]);
        }
        // Names that share their bytes are compared by their addresses.
        self.vhost = vhost.definition.name.clone();
        self.transaction_memory.make_room_for(context.settings.body_bytes);
        self.follow_catalog(context.catalog).map(drop)
    }

    /// Counts one more session against the limits of the user and the node, until the guard is dropped.
    pub fn take_session_quota(&self, context: &ClientContext<'_>) -> Result<Option<QuotaGuard>, Refusal> {
        if self.kind == ClientKind::Internal {
            return Ok(None);
        }
        let ClientSettings { quotas, node_limits, node_name, .. } = context.settings;
        let user = self.user();
        let limit = context.catalog.user(user.as_bytes()).and_then(|user| user.max_sessions);
        let reason = match quotas.take(Quota::UserSessions, user, limit, node_limits.sessions) {
            Ok(guard) => return Ok(Some(guard)),
            Err(LimitReached::Own(limit)) => format!(
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({limit})"
            ),
            Err(LimitReached::Node(limit)) => format!(
                "number of channels opened on node '{node_name}' has reached the maximum allowed limit of ({limit})"
            ),
        };
        Err(RefusalKind::OverQuota.because(reason))
    }

    /// Takes over what the catalog now says of the user and the vhost. Returns whether the permissions have changed.
    /// If they have, each session must [review them](super::Session::review_permissions).
    pub fn follow_catalog(&mut self, catalog: &Catalog) -> Result<bool, Refusal> {
        let Ok(vhost) = catalog.vhost(&self.vhost) else {
            return Err(RefusalKind::Disconnected.because(format!("vhost '{}' is deleted", self.vhost)));
        };
        self.is_traced = vhost.definition.tracing;
        self.permissions.refresh(&self.principal, vhost, catalog)
    }

    /// Checks whether the catalog still allows a publish that has been allowed before. What a token or a remote
    /// authorizer has allowed stays allowed.
    pub fn check_publish_again(&mut self, exchange: &str, key: &str, catalog: &Catalog) -> Result<(), Refusal> {
        self.follow_catalog(catalog)?;
        if !matches!(self.principal.authorizer(), Authorizer::Catalog) {
            return Ok(());
        }
        self.permissions.check_key(Right::Write, exchange, key, self.topology(catalog)?)
    }

    /// Whether a shard has told the connection to stop publishing. It may go on settling.
    #[inline]
    pub fn is_throttled(&self) -> bool {
        self.back_pressure.is_throttled()
    }

    /// Whether this session must stop publishing, in a protocol whose sessions can be held up one by one.
    #[inline]
    pub fn is_session_throttled(&self, session: SessionId) -> bool {
        self.is_throttled() && self.back_pressure.holds_up(session)
    }

    /// Takes a [`ToSession::Throttle`](crate::command::ToSession::Throttle) that was sent to `session`.
    pub fn set_throttle(
        &mut self,
        shard: ShardId,
        session: SessionId,
        pressure: Option<Pressure>,
    ) -> Option<BlockingChange> {
        // Serial numbers only rise, so a lower one belongs to a session of an earlier connection in this slot.
        if session.serial <= self.id.serial {
            return None;
        }
        self.back_pressure.set_throttle(shard, session, pressure)
    }

    /// The batch with the connection's last publish, while a full ring holds it up. The connection does no work meanwhile.
    #[inline]
    pub fn held_up_batch(&self) -> Option<BatchId> {
        self.back_pressure.held_up_batch()
    }

    /// Ends the wait for a full ring, if the batch has entered it.
    #[inline]
    pub fn check_ring(&mut self, outbox: &Outbox) {
        self.back_pressure.check_ring(outbox);
    }

    pub fn consumers(&self) -> usize {
        self.delivery_window.consumers()
    }

    /// Bounds the byte credit of the consumers that start from now on.
    #[inline]
    pub fn set_share(&mut self, bytes: usize) {
        self.delivery_window.set_share(bytes);
    }

    /// The most unsent output that can be due to deliveries, rather than to replies that the client has not read.
    #[inline]
    pub fn undelivered_bytes(&self) -> usize {
        self.delivery_window.owed_bytes()
    }

    /// Whether some byte credit waits for the congestion to end.
    #[inline]
    pub fn is_withholding_credit(&self) -> bool {
        self.delivery_window.is_withholding()
    }

    /// Some byte credit has to wait for the congestion to end.
    pub fn withhold_credit(&mut self) {
        self.delivery_window.withhold();
    }

    /// The congestion has ended. Each session must now [return its credit](super::Session::return_all_byte_credit).
    pub fn stop_withholding_credit(&mut self) {
        self.delivery_window.stop_withholding();
    }

    /// The memory that the open transactions of its sessions take.
    pub fn transaction_bytes(&self) -> usize {
        self.transaction_memory.used_bytes()
    }

    #[inline]
    pub(super) fn expect_ack_by(&mut self, deadline: Millis) {
        self.first_ack_deadline = self.first_ack_deadline.min(deadline);
    }

    /// Whether a delivery may be overdue. If so, each session must [check](super::Session::check_ack_timeout).
    pub fn take_ack_deadline(&mut self, now: Millis) -> bool {
        let has_passed = now > self.first_ack_deadline;
        if has_passed {
            self.first_ack_deadline = NEVER;
        }
        has_passed
    }

    pub(super) fn schedule_job(&mut self, session_number: u16) {
        self.due_jobs.get().push_back(session_number);
    }

    #[inline]
    pub fn has_due_jobs(&self) -> bool {
        self.due_jobs.existing().is_some_and(|jobs| !jobs.is_empty())
    }

    /// The number of the session that should [work](super::Session::work) next.
    pub fn next_due_job(&mut self) -> Option<u16> {
        self.due_jobs.existing_mut()?.pop_front()
    }

    /// Frees the connection's quotas. It is no longer throttled, so that it can publish the little that it has read.
    pub fn begin_closing(&mut self) {
        self.quota_guards = None;
        self.back_pressure.clear_throttles();
    }

    /// Deletes exclusive queues until the outbox's effort has reached `until`. Returns whether all of them are gone.
    pub fn delete_exclusive_queues(&mut self, until: usize, context: &mut ClientContext<'_>) -> bool {
        let queues = self
            .exclusive_queues
            .get_or_insert_with(|| ExclusiveQueues::new(context.catalog.exclusive_queues(self.id)).into());
        queues.delete_some(self.id.as_session(), until, context.outbox)
    }

    pub fn awaits_deletions(&self) -> bool {
        self.exclusive_queues.as_deref().is_some_and(ExclusiveQueues::awaits_answers)
    }

    /// Takes an answer that was sent to the connection itself, and so is for the deletion of an exclusive queue.
    pub fn note_deletion(&mut self) {
        if let Some(queues) = &mut self.exclusive_queues {
            queues.answered();
        }
    }
}
