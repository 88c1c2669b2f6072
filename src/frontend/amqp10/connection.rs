//! The life of one connection: it shakes hands, passes frames to its sessions, and closes in order.
//!
//! [`Connection`](crate::frontend::Connection) and [`SocketConnection`](crate::frontend::SocketConnection) describe the
//! public methods.

mod closing;
mod parsing;

use bytes::Bytes;
use wire::amqp10::{condition, frame};

use super::Amqp10Facts;
use super::context::ConnectionResources;
use super::error::{Ending, ErrorScope, Result};
use super::handshake::{Amqp10Handshake, PeerTerms};
use super::sessions::Amqp10Sessions;
use crate::auth::{BackendAnswer, Origin};
use crate::client::{
    BlockingChange, Client, ClientContext, ClientKind, Congestion, ConnectionMemory, ShardAffinity, ShardPopulation,
};
use crate::command::{DeliveryRun, ToSession};
use crate::frontend::frame_input::FrameInput;
use crate::frontend::heartbeat::Heartbeat;
use crate::frontend::socket_input::SocketInput;
use crate::frontend::{AmqpSettings, ConnectionFacts, SocketOutput, SpokenProtocol};
use crate::id::{ConnectionId, Millis, SessionId, ShardId};
use crate::limits;
use crate::statistics::CountedProtocol;

/// What the front end of AMQP 0-9-1, which reads every connection's first bytes, passes on.
#[derive(Debug)]
pub struct Handover {
    pub id: ConnectionId,
    pub origin: Origin,
    pub settings: AmqpSettings,
    /// It begins with the protocol header.
    pub input: FrameInput,
    pub affinity: ShardAffinity,
    pub received_bytes: u64,
    pub reads: u64,
    pub deadline: Millis,
}

#[derive(Debug)]
enum Amqp10Phase {
    Handshake(Box<Amqp10Handshake>),
    Open,
    ClosingLinks(Ending),
    DeletingQueues(Ending),
    /// We have sent `close` with an error, and discard frames until the client's `close`.
    AwaitingClose,
    /// Nothing more will be sent. The socket stays open until the peer hangs up, so that our last frame arrives.
    Lingering,
    Gone,
}

#[derive(Debug)]
pub struct Amqp10Connection {
    phase: Amqp10Phase,
    settings: AmqpSettings,
    sessions: Amqp10Sessions,
    /// A stalled frame reuses a channel or a handle, and waits until that has closed.
    input: SocketInput,
    /// Whether a link may have closed since the stalled frame was last offered.
    may_retry_frame: bool,
    /// After a framing error, there is no telling where the next frame starts.
    is_input_garbled: bool,
    terms: PeerTerms,
    heartbeat: Heartbeat,
    /// When the handshake, or the wait for a closing peer, times out.
    deadline: Millis,
    affinity: ShardAffinity,
    /// The version of the catalog in which the links' target queues were last found.
    checked_catalog_version: u64,
}

impl Amqp10Connection {
    #[cold]
    pub fn take_over(handover: Handover, core: &ClientContext<'_>) -> Box<Self> {
        let Handover { id, origin, settings, input, affinity, received_bytes, reads, deadline } = handover;
        let client = Client::new(id, origin, ClientKind::Network, core.now).counted_as(CountedProtocol::Amqp10);
        let mut connection = Box::new(Self {
            phase: Amqp10Phase::Handshake(Amqp10Handshake::new(settings).into()),
            settings,
            sessions: Amqp10Sessions::new(ConnectionResources::new(client), settings.link_max),
            input: SocketInput::taken_over(input, received_bytes, reads),
            may_retry_frame: false,
            is_input_garbled: false,
            terms: PeerTerms::default(),
            heartbeat: Heartbeat::default(),
            deadline,
            affinity,
            checked_catalog_version: 0,
        });
        connection.take_header(core);
        connection
    }

    #[inline]
    pub fn client(&self) -> &Client {
        &self.sessions.connection.client
    }

    fn client_mut(&mut self) -> &mut Client {
        &mut self.sessions.connection.client
    }

    #[inline]
    pub fn output(&mut self) -> &mut SocketOutput {
        &mut self.sessions.connection.output
    }

    #[inline]
    fn is_open(&self) -> bool {
        matches!(self.phase, Amqp10Phase::Open)
    }

    pub fn facts(&self) -> Option<ConnectionFacts> {
        self.is_open().then(|| {
            let client = self.client().facts(self.sessions.core_facts());
            let own = Amqp10Facts { container_id: self.terms.container_id.clone(), sessions: self.sessions.facts() };
            let output = &self.sessions.connection.output;
            ConnectionFacts::new(client, self.terms.facts.clone(), SpokenProtocol::Amqp10(own), &self.input, output)
        })
    }

    pub fn wants_input(&self) -> bool {
        self.input.wants_more()
    }

    pub fn receive(&mut self, bytes: Bytes, now: Millis) {
        self.heartbeat.received(now);
        self.input.receive(bytes);
    }

    pub fn memory(&self) -> ConnectionMemory {
        let ConnectionResources { client, output, unfinished, deferred_bytes, unsent_responses, .. } =
            &self.sessions.connection;
        let kept_bytes =
            unfinished.used_bytes() + deferred_bytes + client.transaction_bytes() + unsent_responses.used_bytes();
        self.input.memory(output, client, kept_bytes)
    }

    pub fn set_rationed(&mut self, is_rationed: bool) {
        self.input.is_rationed = is_rationed;
    }

    pub fn set_share(&mut self, bytes: usize) {
        self.output().set_share(bytes);
        self.client_mut().set_share(bytes);
    }

    pub fn allow_migration(&mut self, population: ShardPopulation) {
        self.affinity = ShardAffinity::Undecided(population);
    }

    pub fn destination(&self) -> Option<ShardId> {
        self.affinity.destination()
    }

    pub fn arrive(&mut self, id: ConnectionId, core: &mut ClientContext<'_>) {
        self.client_mut().set_id(id);
        self.affinity.stay();
        let result = self.sessions.with_each_link(core, |link, context| {
            let moved =
                SessionId { number: link.session.id().number, serial: context.core.names.serial(), ..id.as_session() };
            link.session.move_to(moved, &context.connection.client.meter_targets(context.core)?);
            Ok(())
        });
        self.close_on_error(result);
        self.review_access(core);
    }

    pub fn review_access(&mut self, core: &mut ClientContext<'_>) {
        if self.is_open() {
            let result = match self.client_mut().follow_catalog(core.catalog) {
                Ok(true) => self.review_permissions(core),
                result => result.map(drop).map_err(Into::into),
            };
            self.close_on_error(result);
        }
    }

    fn review_permissions(&mut self, core: &mut ClientContext<'_>) -> Result {
        self.sessions.with_each_link(core, |link, context| {
            link.session.review_permissions(&mut context.connection.client);
            Ok(())
        })
    }

    pub fn tick(&mut self, core: &mut ClientContext<'_>) {
        self.output().shrink();
        // A peer that we do not read cannot be blamed for its silence, unless we have stopped because it does not read.
        if !self.wants_input() && !self.sessions.connection.has_too_many_unread_replies() {
            self.heartbeat.received(core.now);
        }
        match self.phase {
            Amqp10Phase::Open | Amqp10Phase::ClosingLinks(_) | Amqp10Phase::DeletingQueues(_) => {
                if self.heartbeat.is_due(core.now, &self.sessions.connection.output) {
                    frame::put_empty(self.output().buffer());
                }
                let result = if self.is_open() { self.check_deadlines(core) } else { Ok(()) };
                self.close_on_error(result);
            }
            _ if core.now < self.deadline => {}
            Amqp10Phase::Handshake(_) => {
                self.sessions.connection.log_closing("connection", "the handshake timed out");
                self.phase = Amqp10Phase::Gone;
            }
            _ => self.phase = Amqp10Phase::Gone,
        }
    }

    fn check_deadlines(&mut self, core: &mut ClientContext<'_>) -> Result {
        let now = core.now;
        if self.heartbeat.is_overdue(now) {
            return Err(ErrorScope::Connection
                .error(condition::RESOURCE_LIMIT_EXCEEDED, "no frame came within the idle time-out"));
        }
        if self.client_mut().expire_permissions(now) {
            if self.client().has_token() {
                return Err(ErrorScope::Connection.error(condition::UNAUTHORIZED_ACCESS, "the token has expired"));
            }
            self.review_permissions(core)?;
        }
        if self.client_mut().take_ack_deadline(now) {
            self.sessions.with_each_link(core, |link, context| {
                link.session.check_ack_timeout(&mut context.connection.client, now);
                Ok(())
            })?;
        }
        if std::mem::replace(&mut self.checked_catalog_version, core.catalog.version()) != core.catalog.version() {
            let topology = self.client().topology(core.catalog)?;
            self.sessions
                .with_each_link(core, |link, _| if link.is_open() { link.check_target(topology) } else { Ok(()) })?;
        }
        Ok(())
    }

    #[inline(never)]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, core: &mut ClientContext<'_>) {
        let result = self.sessions.deliver(run, core);
        self.close_on_error(result);
    }

    #[inline(never)]
    pub fn handle(&mut self, to: SessionId, command: ToSession, core: &mut ClientContext<'_>) {
        match command {
            ToSession::Throttle(..) if !self.is_open() => {}
            ToSession::Throttle(shard, pressure) => match self.client_mut().set_throttle(shard, to, pressure) {
                Some(BlockingChange::Unblocked) => self.sessions.list_all(),
                _ => self.sessions.resume(to),
            },
            _ if to.number == 0 => self.client_mut().note_deletion(),
            command => {
                let result = self.sessions.handle(to, command, core);
                self.close_on_error(result);
            }
        }
    }

    pub fn take_backend_answer(&mut self, answer: BackendAnswer, core: &mut ClientContext<'_>) {
        match (&mut self.phase, answer) {
            (Amqp10Phase::Handshake(handshake), answer) => {
                self.deadline = core.now + self.settings.handshake_millis;
                let result = handshake.take_answer(answer, &mut self.sessions.connection, core);
                self.follow_handshake(result, core.now);
            }
            (Amqp10Phase::Open, BackendAnswer::Token(outcome)) => {
                let result = match self.client_mut().refresh_token(outcome, core.now) {
                    Ok(()) => self.sessions.finish_token_renewal(core),
                    Err(refusal) => Err(ErrorScope::Connection.error(condition::UNAUTHORIZED_ACCESS, refusal.reason)),
                };
                self.close_on_error(result);
                self.review_access(core);
            }
            // The connection has begun to close meanwhile.
            _ => {}
        }
    }

    fn follow_handshake(&mut self, result: std::result::Result<(), String>, now: Millis) {
        let Amqp10Phase::Handshake(handshake) = &mut self.phase else { return };
        if let Err(reason) = result {
            self.sessions.connection.log_closing("connection", &reason);
            self.phase = Amqp10Phase::Lingering;
        } else if handshake.awaits_backend() {
            // The back ends have timeouts of their own, and their time does not count against the client.
            self.deadline = now + limits::BACKEND_CHAIN_MILLIS;
        } else if handshake.is_done() {
            self.terms = std::mem::take(&mut handshake.terms);
            self.phase = Amqp10Phase::Open;
            // A heartbeat may be late by two ticks, and must still come within the shortest time-out.
            let peer_silence_millis = u32::from(self.settings.heartbeat_seconds) * 1000;
            self.heartbeat = Heartbeat::new(self.terms.idle_millis / 4, peer_silence_millis, now);
            self.sessions.set_channel_max(self.terms.facts.channel_max);
            self.sessions.connection.max_frame_bytes = self.terms.facts.frame_max as usize;
            let client = self.client();
            tracing::info!(peer = %client.origin().peer, user = ?client.user(), vhost = ?client.vhost(), "AMQP 1.0 connection opened");
        }
    }

    pub fn finish_turn(&mut self) {
        self.sessions.send_outcomes();
    }

    pub fn can_advance(&self) -> bool {
        self.can_return_credit()
            || self.can_go_on_closing()
            || self.client().has_due_jobs()
            || self.sessions.has_work() && self.may_work()
            || self.can_parse()
    }

    fn can_return_credit(&self) -> bool {
        self.client().is_withholding_credit() && self.sessions.connection.output.congestion() == Congestion::Clear
    }

    #[inline]
    fn may_work(&self) -> bool {
        let connection = &self.sessions.connection;
        let must_read_first = connection.has_too_many_unread_replies() || self.input.awaits_reader(&connection.output);
        self.client().held_up_batch().is_none() && !(must_read_first && self.is_open())
    }

    #[inline(never)]
    pub fn advance(&mut self, share: usize, job_share: &mut usize, core: &mut ClientContext<'_>) {
        if self.client().has_due_jobs() || self.can_go_on_closing() {
            let until = core.outbox.effort() + *job_share;
            let result = self.sessions.do_jobs(until, core);
            self.close_on_error(result);
            self.go_on_closing(until, core);
            self.may_retry_frame = true;
            *job_share = until.saturating_sub(core.outbox.effort());
        }
        let until = core.outbox.effort() + share;
        self.client_mut().check_ring(core.outbox);
        if self.can_return_credit() {
            self.sessions.return_byte_credit(core);
        }
        while core.outbox.effort() < until {
            let result = if self.sessions.has_work() && self.may_work() {
                self.sessions.work_on_next(until, core)
            } else if self.can_parse() {
                self.parse(until, core)
            } else {
                break;
            };
            self.close_on_error(result);
        }
    }
}
