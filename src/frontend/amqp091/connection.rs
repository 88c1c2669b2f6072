//! The life of one connection: it shakes hands, passes frames to its channels, and closes in order.
//!
//! [`Connection`](crate::frontend::Connection) and [`SocketConnection`](crate::frontend::SocketConnection) describe the
//! public methods.

use bytes::Bytes;
use wire::DecodeError;
use wire::amqp091::{Frame, FrameKind, Method, ReplyCode, frame};

use super::channels::Channels;
use super::exception::{CloseReason, Exception};
use super::handshake::{Handshake, HandshakeFailure, HandshakeProgress};
use super::phase::ConnectionPhase;
use super::shared_state::SharedState;
use crate::auth::{AcceptedLogin, BackendAnswer, BackendRequest, LoginError, Origin};
use crate::client::{
    BlockingChange, Client, ClientContext, ClientKind, Congestion, ConnectionMemory, FirstUse, ShardAffinity,
    ShardPopulation,
};
use crate::command::{DeliveryRun, Pressure, ToSession};
use crate::frontend::AmqpSettings;
use crate::frontend::amqp10::{self, Handover};
use crate::frontend::frame_input::FrameInput;
use crate::frontend::heartbeat::Heartbeat;
use crate::frontend::{ConnectionFacts, ProtocolFacts, SocketOutput, SpokenProtocol};
use crate::id::{ConnectionId, Millis, SessionId, ShardId};
use crate::limits;
use crate::message::SharedBytes;
use crate::refusal::Refusal;

/// A connection that begins to close does this much work at once, which is usually enough to pause all its consumers.
const EFFORT_AT_CLOSE: usize = 16;

#[derive(Debug)]
pub struct Amqp091Connection {
    phase: ConnectionPhase,
    shared: SharedState,
    channels: Channels,
    input: FrameInput,
    /// After a framing error, there is no telling where the next frame starts.
    is_input_garbled: bool,
    has_peer_hung_up: bool,
    received_bytes: u64,
    reads: u64,
    protocol_facts: ProtocolFacts,
    heartbeat: Heartbeat,
    /// When the handshake, or the wait for a closing peer, times out.
    deadline: Millis,
    affinity: ShardAffinity,
    is_rationed: bool,
    /// Whether a back end is checking the token of a `connection.update-secret`.
    is_refreshing_token: bool,
}

impl Amqp091Connection {
    pub fn new(id: ConnectionId, origin: Origin, settings: AmqpSettings, now: Millis) -> Self {
        Self {
            phase: ConnectionPhase::Handshake(Handshake::new(settings)),
            shared: SharedState::new(Client::new(id, origin, ClientKind::Network, now)),
            channels: Channels::default(),
            input: FrameInput::default(),
            is_input_garbled: false,
            has_peer_hung_up: false,
            received_bytes: 0,
            reads: 0,
            protocol_facts: ProtocolFacts::default(),
            heartbeat: Heartbeat::default(),
            deadline: now + settings.handshake_millis,
            affinity: ShardAffinity::default(),
            is_rationed: false,
            is_refreshing_token: false,
        }
    }

    #[inline]
    pub fn client(&self) -> &Client {
        &self.shared.client
    }

    /// What a connection of AMQP 1.0 goes on with, if the client has asked for that protocol.
    #[inline]
    pub fn take_handover(&mut self) -> Option<Box<Handover>> {
        let ConnectionPhase::HandingOver(settings) = self.phase else { return None };
        Some(Box::new(Handover {
            id: self.client().id(),
            origin: self.client().origin().clone(),
            settings,
            input: std::mem::take(&mut self.input),
            affinity: std::mem::take(&mut self.affinity),
            received_bytes: self.received_bytes,
            reads: self.reads,
            deadline: self.deadline,
        }))
    }

    pub fn facts(&self) -> Option<ConnectionFacts> {
        self.phase.is_open().then(|| ConnectionFacts {
            client: self.client().facts(self.channels.facts()),
            protocol: self.protocol_facts.clone(),
            speaks: SpokenProtocol::Amqp091,
            received_bytes: self.received_bytes,
            sent_bytes: self.shared.output.socket.total_sent(),
            reads: self.reads,
            writes: self.shared.output.socket.writes(),
            unsent_bytes: self.unsent_bytes(),
        })
    }

    #[inline]
    pub fn output(&mut self) -> &mut SocketOutput {
        &mut self.shared.output.socket
    }

    #[inline]
    fn unsent_bytes(&self) -> usize {
        self.shared.output.socket.len()
    }

    #[inline]
    pub fn wants_input(&self) -> bool {
        self.input.is_used_up() && !self.has_peer_hung_up
    }

    pub fn receive(&mut self, bytes: Bytes, now: Millis) {
        self.heartbeat.received(now);
        self.received_bytes += bytes.len() as u64;
        self.reads += 1;
        self.input.receive(bytes);
    }

    #[inline]
    pub fn memory(&self) -> ConnectionMemory {
        let unfinished_bytes = self.input.partial_bytes() + self.shared.unfinished_bodies.used_bytes();
        let waiting_bytes = self.channels.deferred_bytes() + self.client().transaction_bytes();
        ConnectionMemory {
            bytes: self.unsent_bytes() + unfinished_bytes + waiting_bytes,
            unsent_bytes: self.unsent_bytes(),
            unparsed_bytes: self.input.unread_bytes(),
            is_throttled: self.client().is_throttled(),
        }
    }

    pub fn set_rationed(&mut self, is_rationed: bool) {
        self.is_rationed = is_rationed;
    }

    #[inline]
    pub fn set_share(&mut self, bytes: usize) {
        self.shared.output.socket.set_share(bytes);
        self.shared.client.set_share(bytes);
    }

    pub fn allow_migration(&mut self, population: ShardPopulation) {
        self.affinity = ShardAffinity::Undecided(population);
    }

    #[inline]
    pub fn destination(&self) -> Option<ShardId> {
        self.affinity.destination()
    }

    pub fn arrive(&mut self, id: ConnectionId, context: &mut ClientContext<'_>) {
        self.shared.client.set_id(id);
        self.affinity.stay();
        if let Ok(meter) = self.client().meter_targets(context) {
            self.channels.arrive(id, &meter, context.names);
        }
        self.review_access(context);
    }

    pub fn review_access(&mut self, context: &mut ClientContext<'_>) {
        if self.phase.is_open() {
            match self.shared.client.follow_catalog(context.catalog) {
                Ok(true) => self.channels.review_permissions(&mut self.shared),
                Ok(false) => {}
                Err(refusal) => self.fail(refusal.into(), context),
            }
        }
    }

    pub fn tick(&mut self, context: &mut ClientContext<'_>) {
        self.output().shrink();
        // A peer that we do not read cannot be blamed for its silence, unless we have stopped because it does not read.
        if !self.wants_input() && !self.shared.has_too_many_unread_replies() {
            self.heartbeat.received(context.now);
        }
        match self.phase {
            ConnectionPhase::Open if self.heartbeat.is_overdue(context.now) => {
                self.abandon("missed heartbeats", context)
            }
            ConnectionPhase::Open | ConnectionPhase::ClosingChannels(_) | ConnectionPhase::DeletingQueues(_) => {
                if self.heartbeat.is_due(context.now, &self.shared.output.socket) {
                    self.shared.output.heartbeat();
                }
                self.channels.time_out_acks(&mut self.shared, context.now);
                if self.shared.client.expire_permissions(context.now) {
                    self.channels.review_permissions(&mut self.shared);
                }
            }
            _ if context.now < self.deadline => {}
            ConnectionPhase::AwaitingBackend(_) => {
                self.log_closing("the handshake timed out while it waited for a back end");
                self.phase = ConnectionPhase::Gone;
            }
            ConnectionPhase::Handshake(_) => {
                self.log_closing("the handshake timed out");
                self.phase = ConnectionPhase::Gone;
            }
            _ => self.phase = ConnectionPhase::Gone,
        }
    }

    #[inline(always)]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, context: &mut ClientContext<'_>) {
        self.channels.deliver(run, &mut self.shared, context);
    }

    #[inline]
    pub fn handle(&mut self, to: SessionId, command: ToSession, context: &mut ClientContext<'_>) {
        if let ToSession::Throttle(shard, pressure) = command {
            self.throttle(shard, to, pressure);
        } else if to.number == 0 {
            self.shared.client.note_deletion();
        } else if let Err(exception) = self.channels.handle(to, command, &mut self.shared, context) {
            self.fail(exception, context);
        }
    }

    fn throttle(&mut self, shard: ShardId, session: SessionId, pressure: Option<Pressure>) {
        if !self.phase.is_open() {
            return;
        }
        let change = self.shared.client.set_throttle(shard, session, pressure);
        match change.filter(|_| self.shared.capabilities.connection_blocked) {
            Some(BlockingChange::Blocked { reason }) => {
                self.shared.output.method(0, &Method::ConnectionBlocked { reason })
            }
            Some(BlockingChange::Unblocked) => self.shared.output.method(0, &Method::ConnectionUnblocked {}),
            None => {}
        }
        if !self.client().is_throttled() {
            self.channels.resume_all();
        }
    }

    pub fn finish_turn(&mut self) {
        self.channels.send_confirms(&mut self.shared);
    }

    pub fn can_advance(&self) -> bool {
        let can_go_on_closing = match &self.phase {
            ConnectionPhase::ClosingChannels(_) => self.channels.is_empty(),
            ConnectionPhase::DeletingQueues(_) => !self.client().awaits_deletions(),
            _ => false,
        };
        self.can_return_credit()
            || can_go_on_closing
            || self.client().has_due_jobs()
            || self.channels.can_resume() && self.may_work()
            || !self.input.is_used_up() && self.may_parse()
    }

    #[inline]
    fn can_return_credit(&self) -> bool {
        self.client().is_withholding_credit() && self.shared.output.socket.congestion() == Congestion::Clear
    }

    pub fn advance(&mut self, share: usize, job_share: &mut usize, context: &mut ClientContext<'_>) {
        if self.client().has_due_jobs() || !self.phase.takes_frames() {
            self.do_jobs(job_share, context);
        }
        let until = context.outbox.effort() + share;
        self.shared.client.check_ring(context.outbox);
        if self.can_return_credit() {
            self.channels.return_byte_credit(&mut self.shared.client, context.outbox);
        }
        while self.channels.can_resume() && self.may_work() && context.outbox.effort() < until {
            context.outbox.charge(1);
            if let Err(exception) = self.channels.resume(&mut self.shared, context) {
                self.fail(exception, context);
            }
        }
        while !self.input.is_used_up() && self.may_parse() && context.outbox.effort() < until {
            if let Err(error) = self.parse(until, context) {
                self.is_input_garbled = true;
                self.fail(error.into(), context);
            }
        }
    }

    #[inline]
    fn may_work(&self) -> bool {
        let must_read_first = self.shared.has_too_many_unread_replies()
            || self.is_rationed && !ConnectionMemory::is_little(self.unsent_bytes());
        self.client().held_up_batch().is_none() && !(must_read_first && self.phase.is_open())
    }

    fn may_parse(&self) -> bool {
        let awaits_turn = self.is_rationed && !ConnectionMemory::is_little(self.input.unread_bytes());
        !awaits_turn && self.destination().is_none() && self.may_go_on_parsing()
    }

    /// The conditions of [`Self::may_parse`] that a frame can change.
    #[inline]
    fn may_go_on_parsing(&self) -> bool {
        self.phase.takes_frames() && self.may_work() && !self.channels.has_too_much_deferred()
    }

    fn parse(&mut self, until: usize, context: &mut ClientContext<'_>) -> Result<(), DecodeError> {
        if self.is_input_garbled || self.has_said_all() {
            self.input = FrameInput::default();
            return Ok(());
        }
        if let ConnectionPhase::Handshake(handshake) = &mut self.phase
            && handshake.expects_protocol_header()
        {
            let Some(header) = self.input.take_header() else { return Ok(()) };
            if amqp10::is_protocol_header(&header) {
                self.input.keep_partial(&header);
                self.phase = ConnectionPhase::HandingOver(handshake.settings());
            } else if let Err(failure) = handshake.take_protocol_header(&header, &mut self.shared, context) {
                self.fail_handshake(failure, context);
            }
            return Ok(());
        }
        if let Some((channel, payload)) = self.input.take_body(self.shared.output.frame_max()) {
            self.take_frame(Frame { kind: FrameKind::Body, channel, payload: &payload }, context);
            return Ok(());
        }
        let announced_size = |head: &[u8]| Frame::announced_size(head, self.shared.output.frame_max());
        let Some(received) = self.input.take_frame_bytes(frame::HEAD_BYTES, announced_size)? else { return Ok(()) };
        let (received, mut at) = (SharedBytes::received(received), 0);
        loop {
            let Some(frame) = Frame::parse(&received[at..], self.shared.output.frame_max())? else {
                match self.input.split_body_frame(&received[at..]) {
                    Some(piece) => self.take_frame(piece, context),
                    None => self.input.keep_partial(&received[at..]),
                }
                return Ok(());
            };
            if self.affinity.is_undecided() && self.leaves_before(frame, context) {
                self.input.give_back(received.to_bytes_from(at));
                return Ok(());
            }
            // While the connection may still migrate, each frame must pass the check above.
            if !self.is_for_channel(frame) || self.affinity.is_undecided() {
                at += frame.size();
                context.outbox.charge(1);
                self.take_frame(frame, context);
            } else if let Err(exception) =
                self.channels.take_frames(frame, (&received, &mut at), until, &mut self.shared, context)
            {
                self.fail(exception, context);
            }
            if context.outbox.effort() >= until || !self.may_go_on_parsing() {
                self.input.give_back(received.to_bytes_from(at));
                return Ok(());
            }
        }
    }

    /// Chooses the connection's shard if `frame` is its first use of a queue. Returns whether that is another shard.
    #[cold]
    fn leaves_before(&mut self, frame: Frame<'_>, context: &ClientContext<'_>) -> bool {
        if self.phase.is_open()
            && let Some(first_use) = first_use(frame)
            && let Ok(topology) = self.client().topology(context.catalog)
        {
            let id = self.client().id();
            // A frame that was pieced together from two reads cannot be given back in front of the second.
            let can_leave = self.input.is_used_up()
                && self.channels.are_idle()
                && context.catalog.exclusive_queues(id).next().is_none();
            self.affinity.decide(can_leave.then_some(first_use), topology, id.shard);
        }
        self.destination().is_some()
    }

    fn is_for_channel(&self, frame: Frame<'_>) -> bool {
        self.phase.is_open() && frame.channel != 0 && frame.kind != FrameKind::Heartbeat
    }

    fn take_frame(&mut self, frame: Frame<'_>, context: &mut ClientContext<'_>) {
        let result = match self.is_for_channel(frame) {
            true => self.channels.take_frame(frame, &mut self.shared, context),
            false => self.take_control_frame(frame, context),
        };
        if let Err(exception) = result {
            self.fail(exception, context);
        }
    }

    #[inline(never)]
    fn take_control_frame(&mut self, frame: Frame<'_>, context: &mut ClientContext<'_>) -> Result<(), Exception> {
        let method = match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => return Ok(()),
            (FrameKind::Method, 0) => Method::decode(frame.payload)?,
            (kind, channel) => {
                return Err(Exception::new(ReplyCode::UnexpectedFrame, format!("{kind:?} frame on channel {channel}")));
            }
        };
        match (&mut self.phase, method) {
            (ConnectionPhase::Open | ConnectionPhase::Handshake(_), Method::ConnectionClose { .. }) => {
                self.close(CloseReason::Requested, context)
            }
            (ConnectionPhase::Open, Method::ConnectionUpdateSecret { secret, .. }) => {
                self.update_secret(secret, context)?
            }
            (ConnectionPhase::Open, _) => {
                let reason = format!("unexpected method {} on channel 0", method.name());
                return Err(Exception::new(ReplyCode::ChannelError, reason).caused_by(method.id()));
            }
            (ConnectionPhase::Handshake(handshake), _) => {
                match handshake.take_method(method, &mut self.protocol_facts, &mut self.shared, context) {
                    Ok(progress) => self.follow_handshake(progress, context.now),
                    Err(failure) => self.fail_handshake(failure, context),
                }
            }
            (ConnectionPhase::AwaitingCloseOk | ConnectionPhase::AwaitingHangUp, Method::ConnectionClose { .. })
                if !self.shared.has_too_many_unread_replies() =>
            {
                self.shared.output.method(0, &Method::ConnectionCloseOk {});
            }
            (ConnectionPhase::AwaitingCloseOk, Method::ConnectionCloseOk {}) => self.phase = ConnectionPhase::Lingering,
            _ => {}
        }
        Ok(())
    }

    fn update_secret(&mut self, secret: &[u8], context: &ClientContext<'_>) -> Result<(), Exception> {
        if !self.client().has_token() {
            self.shared.client.update_secret(secret, context.catalog).map_err(refused_secret)?;
            self.shared.output.method(0, &Method::ConnectionUpdateSecretOk {});
            return Ok(());
        }
        if std::mem::replace(&mut self.is_refreshing_token, true) {
            return Err(Exception::new(
                ReplyCode::CommandInvalid,
                "the last connection.update-secret has no answer yet",
            ));
        }
        // The answer would not find a connection that has migrated.
        self.affinity.stay();
        context.settings.login.ask_backends(BackendRequest::RefreshToken(self.client().id(), secret.to_vec()));
        Ok(())
    }

    pub fn take_backend_answer(&mut self, answer: BackendAnswer, context: &mut ClientContext<'_>) {
        match (&mut self.phase, answer) {
            (ConnectionPhase::AwaitingBackend(handshake), answer) => {
                self.deadline = context.now + handshake.timeout_millis();
                let result = handshake.take_answer(answer, &mut self.shared, context);
                self.phase.set_awaits_backend(false);
                match result {
                    Ok(progress) => self.follow_handshake(progress, context.now),
                    Err(failure) => self.fail_handshake(failure, context),
                }
            }
            (ConnectionPhase::Open, BackendAnswer::Token(outcome)) => self.finish_refresh(outcome, context),
            // The connection has begun to close meanwhile.
            _ => {}
        }
    }

    fn finish_refresh(&mut self, outcome: Result<AcceptedLogin, LoginError>, context: &mut ClientContext<'_>) {
        self.is_refreshing_token = false;
        match self.shared.client.refresh_token(outcome, context.now) {
            Ok(()) => {
                self.shared.output.method(0, &Method::ConnectionUpdateSecretOk {});
                self.review_access(context);
            }
            Err(refusal) => self.fail(refused_secret(refusal), context),
        }
    }

    fn follow_handshake(&mut self, progress: HandshakeProgress, now: Millis) {
        match progress {
            HandshakeProgress::Continue => {}
            HandshakeProgress::AskedBackend => {
                // The back ends have timeouts of their own, and their time does not count against the client.
                self.deadline = now + limits::BACKEND_CHAIN_MILLIS;
                self.phase.set_awaits_backend(true);
            }
            HandshakeProgress::Tuned => {
                // We send after half an interval of silence, and the peer may miss two heartbeats.
                let interval_millis = u32::from(self.protocol_facts.heartbeat_seconds) * 1000;
                self.heartbeat = Heartbeat::new(interval_millis / 2, 2 * interval_millis, now);
                self.channels.set_channel_max(self.protocol_facts.channel_max);
                self.shared.output.set_frame_max(self.protocol_facts.frame_max);
            }
            HandshakeProgress::Opened => {
                let client = self.client();
                tracing::info!(peer = %client.origin().peer, user = ?client.user(), vhost = ?client.vhost(), "connection opened");
                self.phase = ConnectionPhase::Open;
            }
        }
    }

    #[inline]
    pub fn has_said_all(&self) -> bool {
        matches!(self.phase, ConnectionPhase::Lingering)
    }

    pub fn is_settled(&self) -> bool {
        self.phase.is_settled()
    }

    #[inline]
    pub fn is_gone(&self) -> bool {
        matches!(self.phase, ConnectionPhase::Gone)
    }

    pub fn hang_up(&mut self, context: &mut ClientContext<'_>) {
        self.has_peer_hung_up = true;
        match self.phase {
            ConnectionPhase::Open => self.abandon("the client closed the socket without connection.close", context),
            ConnectionPhase::ClosingChannels(_) | ConnectionPhase::DeletingQueues(_) => {}
            _ => self.phase = ConnectionPhase::Gone,
        }
    }

    pub fn force_close(&mut self, reason: &str, context: &mut ClientContext<'_>) {
        match self.phase {
            ConnectionPhase::Handshake(_) | ConnectionPhase::AwaitingBackend(_) => self.phase = ConnectionPhase::Gone,
            _ => self.fail(Exception::new(ReplyCode::ConnectionForced, reason), context),
        }
    }

    pub fn cut_off(&mut self, reason: &str, context: &mut ClientContext<'_>) {
        self.channels.drop_deferred(&mut self.shared);
        self.force_close(reason, context);
    }

    /// A client that does not read cannot be told why it is closed.
    pub fn evict(&mut self, context: &mut ClientContext<'_>) {
        let reason = format!("the broker is short of memory, and this connection holds {} bytes", self.memory().bytes);
        (self.input, self.is_input_garbled) = (FrameInput::default(), true);
        self.channels.drop_deferred(&mut self.shared);
        if self.phase.is_open() && ConnectionMemory::is_little(self.unsent_bytes()) {
            return self.fail(Exception::new(ReplyCode::ResourceError, reason), context);
        }
        self.output().discard();
        if self.phase.is_open() {
            self.abandon(&reason, context);
        }
        self.hang_up(context);
    }

    #[cold]
    fn fail(&mut self, exception: Exception, context: &mut ClientContext<'_>) {
        match self.phase {
            ConnectionPhase::Open => self.close_for(exception, context),
            ConnectionPhase::Handshake(_) => {
                self.fail_handshake(HandshakeFailure::Silent(exception.to_string()), context)
            }
            _ => {}
        }
    }

    fn fail_handshake(&mut self, failure: HandshakeFailure, context: &mut ClientContext<'_>) {
        match failure {
            HandshakeFailure::Exception(exception) => self.close_for(exception, context),
            HandshakeFailure::Silent(reason) => {
                self.log_closing(&reason);
                self.phase = ConnectionPhase::Lingering;
            }
        }
    }

    fn close_for(&mut self, exception: Exception, context: &mut ClientContext<'_>) {
        self.log_closing(&exception.to_string());
        self.close(CloseReason::Exception(exception), context);
    }

    /// Closes the connection without telling the client, which is gone or does not listen.
    fn abandon(&mut self, reason: &str, context: &mut ClientContext<'_>) {
        self.log_closing(reason);
        self.close(CloseReason::Silent, context);
    }

    fn log_closing(&self, reason: &str) {
        tracing::warn!(peer = %self.client().origin().peer, user = ?self.client().user(), reason, "closing connection");
    }

    fn close(&mut self, reason: CloseReason, context: &mut ClientContext<'_>) {
        self.phase = ConnectionPhase::ClosingChannels(reason);
        self.shared.client.begin_closing();
        self.affinity.stay();
        self.channels.close_all(&mut self.shared);
        self.channels.work(context.outbox.effort() + EFFORT_AT_CLOSE, &mut self.shared, context.outbox);
    }

    #[inline(never)]
    fn do_jobs(&mut self, share: &mut usize, context: &mut ClientContext<'_>) {
        let until = context.outbox.effort() + *share;
        self.channels.work(until, &mut self.shared, context.outbox);
        self.go_on_closing(until, context);
        *share = until.saturating_sub(context.outbox.effort());
    }

    fn go_on_closing(&mut self, until: usize, context: &mut ClientContext<'_>) {
        if let ConnectionPhase::ClosingChannels(reason) = &self.phase
            && self.channels.is_empty()
        {
            self.phase = ConnectionPhase::DeletingQueues(reason.clone());
        }
        let ConnectionPhase::DeletingQueues(reason) = &self.phase else { return };
        if !self.shared.client.delete_exclusive_queues(until, context) {
            return;
        }
        self.deadline = context.now + limits::CLOSE_MILLIS;
        if self.has_peer_hung_up {
            self.phase = ConnectionPhase::Gone;
            return;
        }
        reason.send(0, &mut self.shared.output);
        self.phase = match reason {
            CloseReason::Silent => ConnectionPhase::Gone,
            CloseReason::Exception(_) if self.is_input_garbled => ConnectionPhase::Lingering,
            CloseReason::Exception(_) => ConnectionPhase::AwaitingCloseOk,
            CloseReason::Requested => {
                let client = self.client();
                tracing::info!(peer = %client.origin().peer, user = ?client.user(), "connection closed by the client");
                ConnectionPhase::AwaitingHangUp
            }
        };
    }
}

fn refused_secret(refusal: Refusal) -> Exception {
    Exception::from(refusal).caused_by(Method::ConnectionUpdateSecret { secret: b"", reason: Default::default() }.id())
}

/// `None` unless the frame publishes, consumes or gets.
fn first_use(frame: Frame<'_>) -> Option<FirstUse<'_>> {
    match (frame.kind, Method::decode(frame.payload).ok()?) {
        (FrameKind::Method, Method::BasicConsume { queue, .. } | Method::BasicGet { queue, .. }) => {
            Some(FirstUse::Read { queue })
        }
        (FrameKind::Method, Method::BasicPublish { exchange, routing_key, .. }) => {
            Some(FirstUse::Publish { exchange, routing_key })
        }
        _ => None,
    }
}
