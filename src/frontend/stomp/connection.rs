//! The life of one connection: it logs in, passes frames to its session, and closes in order.
//!
//! [`Connection`](crate::frontend::Connection) and [`SocketConnection`](crate::frontend::SocketConnection) describe the
//! public methods.

mod closing;
mod handshake;
mod parsing;

use std::sync::Arc;

use bytes::Bytes;
use wire::stomp::{FrameScanner, HEART_BEAT};
use wire::value::{TableBuf, Value};

use self::closing::StompEnding;
use super::StompSettings;
use super::error::Result;
use super::login::StompLogin;
use super::resources::StompResources;
use super::session::StompSession;
use crate::auth::Origin;
use crate::client::{Client, ClientContext, ClientKind, Congestion, ConnectionMemory, ShardAffinity, ShardPopulation};
use crate::command::{DeliveryRun, ToSession};
use crate::frontend::heartbeat::Heartbeat;
use crate::frontend::socket_input::SocketInput;
use crate::frontend::{ConnectionFacts, ProtocolFacts, SocketOutput, SpokenProtocol};
use crate::id::{ConnectionId, Millis, SessionId, ShardId};
use crate::refusal::RefusalKind;

#[derive(Debug)]
enum StompPhase {
    AwaitingConnect,
    AwaitingBackend(Box<StompLogin>),
    Open,
    /// The frame under way is carried out to its end, so that no transaction is left half committed.
    FinishingRequest(StompEnding),
    ClosingSession(StompEnding),
    DeletingQueues(StompEnding),
    /// Nothing more will be sent. The socket stays open until the peer hangs up, so that our last frame arrives.
    Lingering,
    Gone,
}

#[derive(Debug)]
pub struct StompConnection {
    phase: StompPhase,
    resources: StompResources,
    /// Present from the login until the session has closed.
    session: Option<StompSession>,
    /// A stalled frame waits for the frames before it, or for the login that it has caused.
    input: SocketInput,
    scanner: FrameScanner,
    heartbeat: Heartbeat,
    /// When the login, or the wait for a closing peer, times out.
    deadline: Millis,
    errors_before_login: u8,
}

impl StompConnection {
    pub fn new(id: ConnectionId, origin: Origin, settings: Arc<StompSettings>, now: Millis) -> Self {
        let client = Client::new(id, origin, ClientKind::Network, now);
        Self {
            phase: StompPhase::AwaitingConnect,
            deadline: now + settings.login_millis,
            resources: StompResources {
                client,
                output: SocketOutput::default(),
                settings,
                affinity: Default::default(),
            },
            session: None,
            input: SocketInput::default(),
            scanner: FrameScanner::default(),
            heartbeat: Heartbeat::default(),
            errors_before_login: 0,
        }
    }

    #[inline]
    pub fn client(&self) -> &Client {
        &self.resources.client
    }

    #[inline]
    pub fn output(&mut self) -> &mut SocketOutput {
        &mut self.resources.output
    }

    #[inline]
    fn is_open(&self) -> bool {
        matches!(self.phase, StompPhase::Open)
    }

    pub fn facts(&self) -> Option<ConnectionFacts> {
        let session = self.session.as_ref().filter(|_| self.is_open())?;
        let protocol = ProtocolFacts {
            client_properties: TableBuf::default().with("product", Value::text("STOMP client")).into(),
            mechanism: Some(session.terms.mechanism),
            heartbeat_seconds: session.terms.client_beat_seconds,
            channel_max: 1,
            frame_max: 0,
        };
        let client = self.client().facts(Vec::from_iter(session.core.facts()));
        let speaks = SpokenProtocol::Stomp(session.terms.version, session.name().clone());
        Some(ConnectionFacts::new(client, protocol, speaks, &self.input, &self.resources.output))
    }

    /// A socket cannot move to another shard while a read is under way, so none starts before the shard is chosen.
    #[inline]
    pub fn wants_input(&self) -> bool {
        let may_move = self.resources.affinity.is_undecided() || self.destination().is_some();
        self.input.wants_more() && !(may_move && self.session.as_ref().is_some_and(StompSession::is_busy))
    }

    pub fn receive(&mut self, bytes: Bytes, now: Millis) {
        self.heartbeat.received(now);
        self.input.receive(bytes);
    }

    pub fn memory(&self) -> ConnectionMemory {
        let kept_bytes = self.session.as_ref().map_or(0, StompSession::kept_bytes) + self.client().transaction_bytes();
        self.input.memory(&self.resources.output, self.client(), kept_bytes)
    }

    pub fn set_rationed(&mut self, is_rationed: bool) {
        self.input.is_rationed = is_rationed;
    }

    pub fn set_share(&mut self, bytes: usize) {
        self.resources.output.set_share(bytes);
        self.resources.client.set_share(bytes);
    }

    pub fn allow_migration(&mut self, population: ShardPopulation) {
        self.resources.affinity = ShardAffinity::Undecided(population);
    }

    pub fn destination(&self) -> Option<ShardId> {
        self.resources.affinity.destination()
    }

    pub fn arrive(&mut self, id: ConnectionId, core: &mut ClientContext<'_>) {
        self.resources.client.set_id(id);
        self.resources.affinity.stay();
        let result = self.with_session(|session, connection| {
            let moved = SessionId { number: session.core.id().number, serial: core.names.serial(), ..id.as_session() };
            session.core.move_to(moved, &connection.client.meter_targets(core)?);
            Ok(())
        });
        self.report(result);
        self.review_access(core);
    }

    #[inline(always)]
    fn with_session(&mut self, act: impl FnOnce(&mut StompSession, &mut StompResources) -> Result) -> Result {
        self.session.as_mut().map_or(Ok(()), |session| act(session, &mut self.resources))
    }

    pub fn review_access(&mut self, core: &mut ClientContext<'_>) {
        if self.is_open() {
            let result = self.with_session(|session, connection| {
                if connection.client.follow_catalog(core.catalog)? {
                    session.core.review_permissions(&mut connection.client);
                }
                session.check_failure()
            });
            self.report(result);
        }
    }

    pub fn tick(&mut self, core: &mut ClientContext<'_>) {
        self.resources.output.shrink();
        // A peer that we do not read cannot be blamed for its silence, unless we have stopped because it does not read.
        if !self.wants_input() && !self.resources.has_too_many_unread_replies() {
            self.heartbeat.received(core.now);
        }
        match self.phase {
            StompPhase::Open if self.heartbeat.is_overdue(core.now) => {
                self.close_for("Missed heart-beats", "the client has been silent for three of its intervals");
            }
            StompPhase::Open
            | StompPhase::FinishingRequest(_)
            | StompPhase::ClosingSession(_)
            | StompPhase::DeletingQueues(_) => {
                if self.heartbeat.is_due(core.now, &self.resources.output) {
                    self.output().buffer().extend_from_slice(HEART_BEAT);
                    self.output().end_message();
                }
                let result = if self.is_open() { self.check_deadlines(core.now) } else { Ok(()) };
                self.report(result);
            }
            _ if core.now < self.deadline => {}
            StompPhase::AwaitingConnect | StompPhase::AwaitingBackend(_) => {
                self.log_closing("the client has not logged in in time");
                self.phase = StompPhase::Gone;
            }
            StompPhase::Lingering | StompPhase::Gone => self.phase = StompPhase::Gone,
        }
    }

    fn check_deadlines(&mut self, now: Millis) -> Result {
        self.with_session(|session, StompResources { client, .. }| {
            session.shrink();
            if client.expire_permissions(now) {
                if client.has_token() {
                    return Err(RefusalKind::AccessRefused.because("the token has expired").into());
                }
                session.core.review_permissions(client);
            }
            if client.take_ack_deadline(now) {
                session.core.check_ack_timeout(client, now);
            }
            session.check_failure()
        })
    }

    #[inline(never)]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, core: &mut ClientContext<'_>) {
        if let Some(session) = self.session.as_mut().filter(|session| session.core.id() == run.session) {
            session.deliver(run, &mut self.resources, core);
        }
    }

    #[inline(never)]
    pub fn handle(&mut self, to: SessionId, command: ToSession, core: &mut ClientContext<'_>) {
        match command {
            ToSession::Throttle(..) if !self.is_open() => {}
            ToSession::Throttle(shard, pressure) => _ = self.resources.client.set_throttle(shard, to, pressure),
            _ if to == self.client().id().as_session() => self.resources.client.note_deletion(),
            command => {
                if let Some(session) = self.session.as_mut().filter(|session| session.core.id() == to) {
                    let result = session.handle(command, &mut self.resources, core);
                    self.report(result);
                }
            }
        }
    }

    /// STOMP has no frame that stands for several receipts, so each is sent as soon as it is due.
    pub fn finish_turn(&mut self) {}

    pub fn can_advance(&self) -> bool {
        self.can_return_credit()
            || self.can_go_on_closing()
            || self.client().has_due_jobs()
            || self.can_take_step()
            || self.can_parse()
    }

    fn can_return_credit(&self) -> bool {
        self.client().is_withholding_credit() && self.resources.output.congestion() == Congestion::Clear
    }

    fn can_take_step(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.can_take_step(&self.resources))
    }

    #[inline(never)]
    pub fn advance(&mut self, share: usize, job_share: &mut usize, core: &mut ClientContext<'_>) {
        if self.client().has_due_jobs() || self.can_go_on_closing() {
            let until = core.outbox.effort() + *job_share;
            self.do_jobs(until, core);
            self.go_on_closing(until, core);
            *job_share = until.saturating_sub(core.outbox.effort());
        }
        let until = core.outbox.effort() + share;
        self.resources.client.check_ring(core.outbox);
        if self.can_return_credit() {
            self.resources.client.stop_withholding_credit();
            if let Some(session) = &mut self.session {
                session.core.return_all_byte_credit(&mut self.resources.client, core.outbox);
            }
        }
        while core.outbox.effort() < until {
            let result = if self.can_take_step() {
                self.with_session(|session, connection| session.take_steps(until, connection, core))
            } else if self.can_parse() {
                self.parse(until, core)
            } else {
                break;
            };
            self.report(result);
        }
    }

    fn do_jobs(&mut self, until: usize, core: &mut ClientContext<'_>) {
        while let most @ 1.. = until.saturating_sub(core.outbox.effort())
            && self.resources.client.next_due_job().is_some()
        {
            core.outbox.charge(1);
            self.session.take_if(|session| session.work(most, &mut self.resources, core));
        }
    }
}
