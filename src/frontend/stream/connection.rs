//! The life of one connection: it shakes hands, passes commands to its sessions, and closes in order.
//!
//! [`Connection`](crate::frontend::Connection) and [`SocketConnection`](crate::frontend::SocketConnection) describe the
//! public methods.

mod closing;
mod handshake;
mod parsing;

use std::sync::Arc;

use bytes::Bytes;
use wire::stream::ServerCommand;
use wire::value::TableBuf;

use super::StreamPortSettings;
use super::error::{Result, StreamEnding};
use super::login::StreamLogin;
use super::resources::{ReplyTo, StreamResources};
use super::sessions::StreamSessions;
use crate::auth::Origin;
use crate::client::{Client, ClientContext, ClientKind, Congestion, ConnectionMemory, ShardAffinity, ShardPopulation};
use crate::command::{DeliveryRun, ToSession};
use crate::frontend::heartbeat::Heartbeat;
use crate::frontend::socket_input::SocketInput;
use crate::frontend::{ConnectionFacts, ProtocolFacts, SocketOutput, SpokenProtocol};
use crate::id::{ConnectionId, Millis, Name, SessionId, ShardId};
use crate::statistics::CountedProtocol;

#[derive(Debug)]
enum StreamPhase {
    Handshake,
    /// The user's remote authorizer has been asked about the vhost of this Open.
    EnteringVhost(ReplyTo, Name),
    Open,
    /// The pending request is carried out to its end, so that no super stream is left half made.
    FinishingRequest(StreamEnding),
    ClosingSessions(StreamEnding),
    /// Nothing more will be sent. The socket stays open until the peer hangs up, so that our last frame arrives.
    Lingering,
    Gone,
}

#[derive(Debug)]
pub struct StreamConnection {
    phase: StreamPhase,
    settings: Arc<StreamPortSettings>,
    resources: StreamResources,
    sessions: StreamSessions,
    login: StreamLogin,
    /// A stalled frame waits until the connection is no longer throttled, or has moved to another shard.
    input: SocketInput,
    client_properties: Arc<TableBuf>,
    heartbeat_seconds: u16,
    heartbeat: Heartbeat,
    /// When a stalled frame has last kept the client's answers from being read.
    last_held_up: Millis,
    /// When the handshake, or the wait for a closing peer, times out.
    deadline: Millis,
    affinity: ShardAffinity,
}

impl StreamConnection {
    pub fn new(id: ConnectionId, origin: Origin, settings: Arc<StreamPortSettings>, now: Millis) -> Self {
        let client = Client::new(id, origin, ClientKind::Network, now).counted_as(CountedProtocol::Stream);
        Self {
            phase: StreamPhase::Handshake,
            resources: StreamResources::new(client, settings.frame_max),
            sessions: StreamSessions::new(settings.clone()),
            login: StreamLogin::default(),
            input: SocketInput::default(),
            client_properties: Arc::default(),
            heartbeat_seconds: 0,
            heartbeat: Heartbeat::default(),
            last_held_up: now,
            deadline: now + settings.handshake_millis,
            affinity: ShardAffinity::default(),
            settings,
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
        matches!(self.phase, StreamPhase::Open)
    }

    pub fn facts(&self) -> Option<ConnectionFacts> {
        self.is_open().then(|| {
            let protocol = ProtocolFacts {
                client_properties: self.client_properties.clone(),
                mechanism: self.login.mechanism(),
                heartbeat_seconds: self.heartbeat_seconds,
                channel_max: 0,
                frame_max: self.resources.frame_max,
            };
            let client = self.client().facts(self.sessions.core_facts());
            let speaks = SpokenProtocol::Stream(self.sessions.facts());
            ConnectionFacts::new(client, protocol, speaks, &self.input, &self.resources.output)
        })
    }

    #[inline]
    pub fn wants_input(&self) -> bool {
        self.input.wants_more()
    }

    pub fn receive(&mut self, bytes: Bytes, now: Millis) {
        self.heartbeat.received(now);
        self.input.receive(bytes);
    }

    pub fn memory(&self) -> ConnectionMemory {
        self.input.memory(&self.resources.output, self.client(), 0)
    }

    pub fn set_rationed(&mut self, is_rationed: bool) {
        self.input.is_rationed = is_rationed;
    }

    pub fn set_share(&mut self, bytes: usize) {
        self.resources.output.set_share(bytes);
        self.resources.client.set_share(bytes);
    }

    pub fn allow_migration(&mut self, population: ShardPopulation) {
        self.affinity = ShardAffinity::Undecided(population);
    }

    pub fn destination(&self) -> Option<ShardId> {
        self.affinity.destination()
    }

    pub fn arrive(&mut self, id: ConnectionId, core: &mut ClientContext<'_>) {
        self.resources.client.set_id(id);
        self.affinity.stay();
        self.sessions.forget_control_session();
        self.review_access(core);
    }

    pub fn review_access(&mut self, core: &mut ClientContext<'_>) {
        if self.is_open() {
            let result = self.follow_catalog(core);
            self.close_on_error(result);
        }
    }

    fn follow_catalog(&mut self, core: &mut ClientContext<'_>) -> Result {
        if self.resources.client.follow_catalog(core.catalog)? {
            self.sessions.review_permissions(&mut self.resources);
        }
        self.sessions.follow_catalog(&mut self.resources, core)
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.sessions.next_deadline().filter(|_| self.is_open())
    }

    pub fn tick(&mut self, core: &mut ClientContext<'_>) {
        self.resources.output.shrink();
        // A peer that we do not read cannot be blamed for its silence, unless we have stopped because it does not read.
        if !self.wants_input() && !self.resources.has_too_many_unread_replies() {
            self.heartbeat.received(core.now);
        }
        if self.input.is_stalled() {
            self.last_held_up = core.now;
        }
        match self.phase {
            StreamPhase::Open | StreamPhase::FinishingRequest(_) | StreamPhase::ClosingSessions(_) => {
                if self.heartbeat.is_due(core.now, &self.resources.output) {
                    self.resources.send(ServerCommand::Heartbeat {});
                }
                let result = if self.is_open() { self.check_deadlines(core) } else { Ok(()) };
                self.close_on_error(result);
            }
            _ if core.now < self.deadline => {}
            StreamPhase::Handshake | StreamPhase::EnteringVhost(..) => {
                self.log_closing("the handshake timed out");
                self.phase = StreamPhase::Gone;
            }
            StreamPhase::Lingering | StreamPhase::Gone => self.phase = StreamPhase::Gone,
        }
    }

    fn check_deadlines(&mut self, core: &mut ClientContext<'_>) -> Result {
        if self.heartbeat.is_overdue(core.now) {
            return Err(StreamEnding::silent("the client has missed its heartbeats"));
        }
        if self.resources.client.expire_permissions(core.now) && self.client().has_token() {
            return Err(StreamEnding::silent("the token has expired"));
        }
        self.sessions.tick(self.last_held_up, &mut self.resources, core)
    }

    #[inline(never)]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, core: &mut ClientContext<'_>) {
        self.sessions.deliver(run, &mut self.resources, core);
    }

    #[inline(never)]
    pub fn handle(&mut self, to: SessionId, command: ToSession, core: &mut ClientContext<'_>) {
        match command {
            ToSession::Throttle(..) if !self.is_open() => {}
            ToSession::Throttle(shard, pressure) => _ = self.resources.client.set_throttle(shard, to, pressure),
            command => {
                let result = self.sessions.handle(to, command, &mut self.resources, core);
                self.close_on_error(result);
            }
        }
    }

    pub fn finish_turn(&mut self) {
        self.sessions.send_confirms(&mut self.resources);
    }

    pub fn can_advance(&self) -> bool {
        self.can_return_credit()
            || self.can_write_offsets()
            || self.can_go_on_closing()
            || self.client().has_due_jobs()
            || self.can_parse()
    }

    fn can_return_credit(&self) -> bool {
        self.client().is_withholding_credit() && self.resources.output.congestion() == Congestion::Clear
    }

    fn can_write_offsets(&self) -> bool {
        self.sessions.has_deferred_offsets() && !self.client().is_throttled()
    }

    #[inline(never)]
    pub fn advance(&mut self, share: usize, job_share: &mut usize, core: &mut ClientContext<'_>) {
        if self.client().has_due_jobs() || self.can_go_on_closing() {
            let until = core.outbox.effort() + *job_share;
            self.sessions.do_jobs(until, &mut self.resources, core);
            self.go_on_closing(core);
            *job_share = until.saturating_sub(core.outbox.effort());
        }
        let until = core.outbox.effort() + share;
        self.resources.client.check_ring(core.outbox);
        if self.can_return_credit() {
            self.sessions.return_byte_credit(&mut self.resources, core);
        }
        if self.can_write_offsets() {
            self.sessions.write_offsets(&mut self.resources, core);
        }
        while core.outbox.effort() < until && self.can_parse() {
            let result = self.parse(until, core);
            self.close_on_error(result);
        }
    }
}
