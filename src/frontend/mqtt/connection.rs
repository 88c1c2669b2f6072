//! The life of one connection: it logs in, passes packets to its session, and closes in order.
//!
//! [`Connection`](crate::frontend::Connection) and [`SocketConnection`](crate::frontend::SocketConnection) describe the
//! public methods.

mod closing;
mod handshake;
mod parsing;

use std::sync::Arc;

use bytes::Bytes;
use wire::mqtt::ReasonCode;
use wire::value::{TableBuf, Value};

use super::MqttSettings;
use super::ending::{MqttEnding, Result, taken_over};
use super::login::ConnectRequest;
use super::packet_output::PacketOutput;
use super::resources::MqttResources;
use super::session::ConnectedSession;
use crate::auth::Origin;
use crate::client::{Client, ClientContext, ClientKind, ConnectionMemory, ShardPopulation};
use crate::command::{DeliveryRun, ToSession};
use crate::frontend::socket_input::SocketInput;
use crate::frontend::{ConnectionFacts, ProtocolFacts, SocketOutput, SpokenProtocol};
use crate::id::{ConnectionId, Millis, SessionId, ShardId};

#[derive(Debug)]
enum MqttPhase {
    AwaitingConnect,
    /// The back ends have been asked about the credentials, or the user's remote authorizer about the vhost.
    AwaitingBackend(Box<ConnectRequest>),
    /// The client has logged in. Its CONNACK follows when the catalog has given it its session.
    Open,
    Closing(Box<MqttEnding>),
    /// Nothing more will be sent. The socket stays open until the peer hangs up, so that our last packet arrives.
    Lingering,
    Gone,
}

#[derive(Debug)]
pub struct MqttConnection {
    phase: MqttPhase,
    resources: MqttResources,
    /// Present from the login on.
    session: Option<ConnectedSession>,
    /// A stalled packet waits until the connection is not throttled, and has routed every earlier message.
    input: SocketInput,
    /// Whether a refusal is answered with a CONNACK. Before MQTT 5.0, a malformed CONNECT gets none.
    owes_connack: bool,
    keep_alive_seconds: u16,
    user_properties: Option<Arc<TableBuf>>,
    /// When the login, the Keep Alive or the wait for a closing peer times out.
    deadline: Millis,
}

impl MqttConnection {
    pub fn new(id: ConnectionId, origin: Origin, settings: Arc<MqttSettings>, now: Millis) -> Self {
        Self {
            phase: MqttPhase::AwaitingConnect,
            deadline: now + settings.login_millis,
            resources: MqttResources {
                client: Client::new(id, origin, ClientKind::Network, now),
                output: PacketOutput::new(settings),
            },
            session: None,
            input: SocketInput::default(),
            owes_connack: false,
            keep_alive_seconds: 0,
            user_properties: None,
        }
    }

    #[inline]
    pub fn client(&self) -> &Client {
        &self.resources.client
    }

    #[inline]
    pub fn output(&mut self) -> &mut SocketOutput {
        &mut self.resources.output.socket
    }

    #[inline]
    fn is_open(&self) -> bool {
        matches!(self.phase, MqttPhase::Open)
    }

    pub fn facts(&self) -> Option<ConnectionFacts> {
        let session = self.session.as_ref().filter(|session| self.is_open() && session.state.is_accepted())?;
        let mut properties = TableBuf::default().with("client_id", Value::text(self.resources.client_id()));
        if let Some(given) = &self.user_properties {
            properties.push("user_property", Value::Table(given.as_table()));
        }
        let protocol = ProtocolFacts {
            client_properties: properties.into(),
            heartbeat_seconds: self.keep_alive_seconds,
            ..ProtocolFacts::default()
        };
        let (client, speaks) =
            (self.client().facts(session.core_facts()), SpokenProtocol::Mqtt(session.state.facts(&self.resources)));
        Some(ConnectionFacts::new(client, protocol, speaks, &self.input, &self.resources.output.socket))
    }

    #[inline]
    pub fn wants_input(&self) -> bool {
        self.input.wants_more()
    }

    #[inline]
    pub fn receive(&mut self, bytes: Bytes, now: Millis) {
        self.renew_keep_alive(now);
        self.input.receive(bytes);
    }

    /// A client may be silent for one and a half times its Keep Alive.
    #[inline]
    fn renew_keep_alive(&mut self, now: Millis) {
        if self.is_open() {
            self.deadline = now + u64::from(self.keep_alive_seconds) * 1500;
        }
    }

    pub fn memory(&self) -> ConnectionMemory {
        let held_bytes = self.session.as_ref().map_or(0, ConnectedSession::held_bytes);
        self.input.memory(&self.resources.output.socket, self.client(), held_bytes)
    }

    pub fn set_rationed(&mut self, is_rationed: bool) {
        self.input.is_rationed = is_rationed;
    }

    pub fn set_share(&mut self, bytes: usize) {
        self.resources.output.socket.set_share(bytes);
        self.resources.client.set_share(bytes);
    }

    /// The catalog knows the connection by its id from the CONNECT on, so it stays on its shard.
    pub fn allow_migration(&mut self, _: ShardPopulation) {}

    pub fn destination(&self) -> Option<ShardId> {
        None
    }

    pub fn arrive(&mut self, _: ConnectionId, _: &mut ClientContext<'_>) {
        unreachable!("an MQTT connection has no destination");
    }

    pub fn review_access(&mut self, core: &mut ClientContext<'_>) {
        if let (MqttPhase::Open, Some(session)) = (&self.phase, &mut self.session) {
            match self.resources.client.follow_catalog(core.catalog) {
                Ok(true) => session.review_permissions(&mut self.resources),
                Ok(false) => {}
                Err(refusal) => self.close(MqttEnding::refused(ReasonCode::AdministrativeAction, refusal.reason)),
            }
        }
    }

    /// The catalog has changed a session that this connection may have had.
    pub fn review_session(&mut self, core: &ClientContext<'_>) {
        if let (MqttPhase::Open, Some(session)) = (&self.phase, &mut self.session)
            && session.state.is_loaded()
            && self.resources.stored_session(core).is_none()
        {
            let topology = self.resources.client.topology(core.catalog);
            let is_deleted = topology.is_ok_and(|it| it.mqtt_sessions.get(self.resources.client_id()).is_none());
            let deleted = || MqttEnding::refused(ReasonCode::AdministrativeAction, "the session has been deleted");
            self.close(if is_deleted { deleted() } else { taken_over() });
        }
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.session.as_ref()?.next_deadline()
    }

    pub fn tick(&mut self, core: &mut ClientContext<'_>) {
        self.resources.output.socket.shrink();
        // A peer that we do not read cannot be blamed for its silence, unless we have stopped because it does not read.
        let is_answered = self.session.as_ref().is_some_and(ConnectedSession::takes_packets);
        if !(self.wants_input() && is_answered || self.resources.output.has_too_many_unread_replies()) {
            self.renew_keep_alive(core.now);
        }
        match self.phase {
            MqttPhase::Open => {
                let result = self.check_deadlines(core.now);
                self.close_on_error(result);
            }
            MqttPhase::Closing(_) => {}
            _ if core.now < self.deadline => {}
            MqttPhase::AwaitingConnect | MqttPhase::AwaitingBackend(_) => {
                self.log_closing("the login timed out");
                self.phase = MqttPhase::Gone;
            }
            MqttPhase::Lingering | MqttPhase::Gone => self.phase = MqttPhase::Gone,
        }
    }

    fn check_deadlines(&mut self, now: Millis) -> Result {
        let session = self.session.as_mut().expect("an open connection has a session");
        if self.keep_alive_seconds > 0 && now > self.deadline {
            return Err(MqttEnding::refused(ReasonCode::KeepAliveTimeout, "the client has been silent for too long"));
        }
        if self.resources.client.expire_permissions(now) {
            if self.resources.client.has_token() {
                return Err(MqttEnding::refused(ReasonCode::MaximumConnectTime, "the token has expired"));
            }
            session.review_permissions(&mut self.resources);
        }
        session.tick(now)
    }

    #[inline(never)]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, core: &mut ClientContext<'_>) {
        if let Some(session) = self.session.as_mut().filter(|session| session.id() == run.session) {
            session.deliver(run, &mut self.resources, core);
        }
    }

    #[inline(never)]
    pub fn handle(&mut self, to: SessionId, command: ToSession, core: &mut ClientContext<'_>) {
        let (is_open, Some(session)) = (self.is_open(), &mut self.session) else { return };
        let result = match command {
            ToSession::Throttle(shard, pressure) => {
                if is_open {
                    self.resources.client.set_throttle(shard, to, pressure);
                }
                return;
            }
            command if to == session.id() => session.handle(command, &mut self.resources, core),
            ToSession::Answer(answer) if to == self.resources.client.id().as_session() => {
                session.take_answer(answer, &self.resources)
            }
            _ => return,
        };
        self.close_on_error(result);
    }

    #[inline]
    pub fn finish_turn(&mut self) {
        if let (MqttPhase::Open | MqttPhase::Closing(_), Some(session)) = (&self.phase, &mut self.session) {
            session.send_replies(&mut self.resources);
        }
    }

    #[inline]
    pub fn can_advance(&self) -> bool {
        self.can_parse()
            || self.session.as_ref().is_some_and(|session| session.has_work(&self.resources))
            || self.can_end_closing()
    }

    #[inline(never)]
    pub fn advance(&mut self, share: usize, job_share: &mut usize, core: &mut ClientContext<'_>) {
        self.resources.client.check_ring(core.outbox);
        // Closing is a long job, since thousands of connections may close at once.
        if !self.is_open() && self.session.is_some() {
            let until = core.outbox.effort() + *job_share;
            self.work(until, core);
            *job_share = until.saturating_sub(core.outbox.effort());
        }
        let until = core.outbox.effort() + share;
        while core.outbox.effort() < until {
            if self.is_open() {
                self.work(until, core);
            }
            if !self.can_parse() {
                break;
            }
            let result = self.parse(until, core);
            self.close_on_error(result);
        }
        self.end_closing(core.now);
    }

    #[inline]
    fn work(&mut self, until: usize, core: &mut ClientContext<'_>) {
        if let Some(session) = &mut self.session {
            let result = session.work(until, &mut self.resources, core);
            self.close_on_error(result);
        }
    }
}
