//! The connection's life: it shakes hands, passes frames to its channels, and closes in order.
//!
//! However it ends, it first lets its channels finish and requeue, then deletes its exclusive queues, and only then
//! says `close` or `close-ok`. So a client that reconnects at once finds everything settled.

use bytes::Bytes;

use super::channel::WholePublish;
use super::channels::Channels;
use super::exclusive_queues::ExclusiveQueues;
use super::fault::{Farewell, Fault};
use super::handshake::{Failure, Handshake, Progress, update_secret};
use super::heartbeat::Heartbeat;
use super::home::{Mobility, Residents};
use super::input::Input;
use super::phase::Phase;
use super::session::{Role, Session};
use super::{ConnectionFacts, Context, Entrance, Hold, Output};
use crate::command::{Pressure, ToChannel};
use crate::id::{ChannelId, ConnectionId, Millis, ShardId};
use crate::limits;
use crate::protocol::{DecodeError, Frame, FrameKind, Method, Refusal, ReplyCode};

/// A connection that closes does this much at once, which is enough to pause the consumers of most.
const EFFORT_AT_CLOSE: usize = 16;

#[derive(Debug)]
pub struct Connection {
    phase: Phase,
    session: Session,
    channels: Channels,
    input: Input,
    /// After a framing error there is no telling where frames start.
    input_is_garbled: bool,
    peer_hung_up: bool,
    heartbeat: Heartbeat,
    /// When the handshake, or the wait for a closing peer, is over.
    deadline: Millis,
    mobility: Mobility,
    /// It holds much while its shard is short of memory, and may add only a little to that.
    is_rationed: bool,
}

impl Connection {
    pub fn new(id: ConnectionId, entrance: Entrance, context: &mut Context<'_>) -> Self {
        let (phase, session) = match entrance {
            Entrance::Network(origin) => (Phase::AwaitingHeader, Session::new(id, origin, context.now)),
            Entrance::Management { origin, user, vhost } => {
                let role = if user.is_some() { Role::Agent } else { Role::Owner };
                (
                    Phase::Open,
                    Session { role, user: user.unwrap_or_default(), vhost, ..Session::new(id, origin, context.now) },
                )
            }
        };
        let mut connection = Self {
            phase,
            session,
            channels: Channels::default(),
            input: Input::default(),
            input_is_garbled: false,
            peer_hung_up: false,
            heartbeat: Heartbeat::default(),
            deadline: context.now + context.settings.handshake_millis,
            mobility: Mobility::default(),
            is_rationed: false,
        };
        connection.review_access(context);
        connection
    }

    pub fn id(&self) -> ConnectionId {
        self.session.id
    }

    /// Lets it choose its shard when it first uses a queue.
    pub fn let_move(&mut self, residents: Residents) {
        self.mobility = Mobility::Free(residents);
    }

    /// The shard that it waits to be taken to.
    pub fn destination(&self) -> Option<ShardId> {
        self.mobility.destination()
    }

    /// It has been taken to its destination, and has a new id there.
    pub fn arrive(&mut self, id: ConnectionId, context: &mut Context<'_>) {
        self.session.id = id;
        self.mobility.stay();
        if let Ok(vhost) = context.catalog.vhost(&self.session.vhost) {
            self.channels.arrive(id, &vhost.traffic, context.names);
        }
        self.review_access(context);
    }

    /// `None` unless it is a client's, and open.
    pub fn facts(&self) -> Option<ConnectionFacts> {
        (self.phase.is_open() && self.is_clients()).then(|| ConnectionFacts::of(&self.session, self.channels.facts()))
    }

    /// Users, vhosts or permissions have changed.
    pub fn review_access(&mut self, context: &mut Context<'_>) {
        if self.phase.is_open() {
            match self.session.follow_catalog(context.catalog) {
                Ok(true) => self.channels.review_consumers(&mut self.session),
                Ok(false) => {}
                Err(refusal) => self.fail(refusal.into(), context),
            }
        }
    }

    pub fn output(&mut self) -> &mut Output {
        &mut self.session.output
    }

    pub fn wants_input(&self) -> bool {
        self.input.is_used_up() && !self.peer_hung_up
    }

    #[inline]
    pub fn hold(&self) -> Hold {
        let Self { session, channels, input, .. } = self;

        let (unsent_bytes, unparsed_bytes) = (session.output.len(), input.unread_bytes());
        let unfinished_bytes = input.partial_bytes() + session.unfinished_bodies.used_bytes();
        let bytes = unsent_bytes + unfinished_bytes + channels.set_aside_bytes() + session.transactions.used_bytes();
        Hold { bytes, unsent_bytes, unparsed_bytes, is_throttled: session.throttles.is_on() }
    }

    pub fn set_rationed(&mut self, is_rationed: bool) {
        self.is_rationed = is_rationed;
    }

    pub fn consumers(&self) -> usize {
        self.session.consumers
    }

    /// Bounds the output that waits for its socket, and the credit of its next consumers.
    #[inline]
    pub fn set_share(&mut self, bytes: usize) {
        self.session.output.set_share(bytes);
    }

    /// Closes it for what it holds. One that does not read cannot be told why.
    pub fn evict(&mut self, context: &mut Context<'_>) {
        let reason = format!("the broker is short of memory, and this connection holds {} bytes", self.hold().bytes);
        (self.input, self.input_is_garbled) = (Input::default(), true);
        self.channels.drop_set_aside(&mut self.session);
        if self.phase.is_open() && Hold::is_little(self.session.output.len()) {
            return self.fail(ReplyCode::ResourceError.because(reason).into(), context);
        }
        self.session.output.discard();
        if self.phase.is_open() {
            self.abandon(&reason, context);
        }
        self.hang_up(context);
    }

    /// Whether the output, once sent, is the last.
    pub fn has_said_all(&self) -> bool {
        matches!(self.phase, Phase::Lingering)
    }

    /// Whether it has closed its channels and deleted its exclusive queues.
    pub fn is_settled(&self) -> bool {
        self.phase.is_settled()
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.phase, Phase::Gone)
    }

    /// The shard whose full ring it has stopped for. It must be advanced when that has room.
    pub fn held_back_by(&self) -> Option<ShardId> {
        self.session.held_back_by
    }

    /// Takes the bytes of one read. [`Connection::advance`] does the work.
    pub fn receive(&mut self, bytes: Bytes, now: Millis) {
        self.heartbeat.received(now);
        self.session.received_bytes += bytes.len() as u64;
        self.input.receive(bytes);
    }

    /// The peer has closed the socket, and everything it sent has been received.
    pub fn hang_up(&mut self, context: &mut Context<'_>) {
        self.peer_hung_up = true;
        match self.phase {
            Phase::Open => self.abandon("the client closed the socket without connection.close", context),
            Phase::ClosingChannels(_) | Phase::DeletingQueues(..) => {}
            _ => self.phase = Phase::Gone,
        }
    }

    /// Closes the connection from the broker's side.
    pub fn force_close(&mut self, reason: &str, context: &mut Context<'_>) {
        match self.phase {
            Phase::AwaitingHeader | Phase::Handshake(_) => self.phase = Phase::Gone,
            _ => self.fail(ReplyCode::ConnectionForced.because(reason).into(), context),
        }
    }

    /// The same, for a node that may not route what has been set aside.
    pub(crate) fn cut_off(&mut self, reason: &str, context: &mut Context<'_>) {
        self.channels.drop_set_aside(&mut self.session);
        self.force_close(reason, context);
    }

    /// Whether it is not one of management's own.
    pub(crate) fn is_clients(&self) -> bool {
        self.session.role == Role::Client
    }

    pub fn tick(&mut self, context: &mut Context<'_>) {
        self.session.output.shrink();
        // A peer that we do not read cannot be blamed for its silence, unless it is the one who does not read.
        if !self.wants_input() && !self.session.ignores_replies() {
            self.heartbeat.received(context.now);
        }
        match self.phase {
            Phase::Open if self.heartbeat.is_overdue(context.now) => self.abandon("missed heartbeats", context),
            Phase::Open | Phase::ClosingChannels(_) | Phase::DeletingQueues(..) => {
                self.heartbeat.tick(context.now, &mut self.session.output);
                self.channels.time_out_acks(&mut self.session, context);
            }
            _ if context.now < self.deadline => {}
            Phase::AwaitingHeader | Phase::Handshake(_) => {
                self.session.log_closing("the handshake timed out");
                self.phase = Phase::Gone;
            }
            _ => self.phase = Phase::Gone,
        }
    }

    /// Takes a command from a queue or the catalog.
    #[inline]
    pub fn handle(&mut self, to: ChannelId, command: ToChannel, context: &mut Context<'_>) {
        if let ToChannel::Throttle(shard, pressure) = command {
            self.throttle(shard, to, pressure);
        } else if to.number != 0 {
            if let Err(fault) = self.channels.handle(to, command, &mut self.session, context) {
                self.fail(fault, context);
            }
        } else if let Phase::DeletingQueues(_, queues) = &mut self.phase {
            queues.answered();
        }
    }

    fn throttle(&mut self, by: ShardId, channel: ChannelId, pressure: Option<Pressure>) {
        let session = &mut self.session;
        // Serial numbers only rise, so a lower one is a channel of an earlier connection in this slot.
        if self.phase.is_open() && channel.serial > session.id.serial {
            session.throttles.set(
                by,
                channel,
                pressure,
                session.capabilities.connection_blocked.then_some(&mut session.output),
            );
            if !session.throttles.is_on() {
                self.channels.resume_all();
            }
        }
    }

    /// Adds to the output what is better said once a turn than once a message.
    pub fn finish_turn(&mut self) {
        self.channels.send_confirms(&mut self.session);
    }

    /// Whether [`Connection::advance`] has something to do.
    pub fn can_advance(&self) -> bool {
        let returns_credit = self.session.withholds_credit && !self.session.output.is_congested();
        let closes = match &self.phase {
            Phase::ClosingChannels(_) => self.channels.is_empty(),
            Phase::DeletingQueues(_, queues) => !queues.awaits_answers(),
            _ => false,
        };
        returns_credit
            || closes
            || !self.session.working.is_empty()
            || self.channels.can_resume() && self.may_work()
            || !self.input.is_used_up() && self.may_parse()
    }

    /// Works until there is nothing to do, or until it has spent about `share` of effort. Long jobs, such as
    /// closing, are paid for out of `job_share` instead.
    pub fn advance(&mut self, share: usize, job_share: &mut usize, context: &mut Context<'_>) {
        if !self.session.working.is_empty() || !self.phase.takes_frames() {
            self.do_jobs(job_share, context);
        }
        let until = context.outbox.effort() + share;
        self.session.held_back_by.take_if(|shard| !context.outbox.is_backed_up(*shard));
        if self.session.withholds_credit && !self.session.output.is_congested() {
            self.channels.return_credit(&mut self.session, context);
        }
        while self.channels.can_resume() && self.may_work() && context.outbox.effort() < until {
            context.outbox.charge(1);
            if let Err(fault) = self.channels.resume(&mut self.session, context) {
                self.fail(fault, context);
            }
        }
        while !self.input.is_used_up() && self.may_parse() && context.outbox.effort() < until {
            if let Err(error) = self.parse(until, context) {
                self.input_is_garbled = true;
                self.fail(Refusal::from(error).into(), context);
            }
        }
    }

    #[inline]
    fn may_work(&self) -> bool {
        let must_read_first =
            self.session.ignores_replies() || self.is_rationed && !Hold::is_little(self.session.output.len());
        self.held_back_by().is_none() && !(must_read_first && self.phase.is_open())
    }

    fn may_parse(&self) -> bool {
        let awaits_turn = self.is_rationed && !Hold::is_little(self.input.unread_bytes());
        !awaits_turn && !self.mobility.is_leaving() && self.may_go_on_parsing()
    }

    /// That part of [`Connection::may_parse`] which a frame can change.
    #[inline]
    fn may_go_on_parsing(&self) -> bool {
        self.phase.takes_frames() && self.may_work() && !self.channels.has_too_much_set_aside()
    }

    fn parse(&mut self, until: usize, context: &mut Context<'_>) -> Result<(), DecodeError> {
        if self.input_is_garbled || self.has_said_all() {
            self.input = Input::default();
            return Ok(());
        }
        if let Phase::AwaitingHeader = self.phase {
            match self.input.take_header().map(|header| Handshake::begin(&header, &mut self.session, context)) {
                Some(Ok(handshake)) => self.phase = Phase::Handshake(handshake),
                Some(Err(failure)) => self.fail_handshake(failure, context),
                None => {}
            }
            return Ok(());
        }
        if let Some((channel, payload)) = self.input.take_body(self.session.output.frame_max()) {
            self.take_frames(Frame { kind: FrameKind::Body, channel, payload: &payload }, &payload, 0, context);
            return Ok(());
        }
        let Some(run) = self.input.take_run(self.session.output.frame_max())? else { return Ok(()) };
        let mut at = 0;
        loop {
            let Some(frame) = Frame::parse(&run[at..], self.session.output.frame_max())? else {
                match self.input.cut_body(&run[at..]) {
                    Some(piece) => _ = self.take_frames(piece, &run, at, context),
                    None => self.input.keep_partial(&run[at..]),
                }
                return Ok(());
            };
            if self.mobility.is_free() && self.leaves_before(frame, context) {
                self.input.give_back(run, at);
                return Ok(());
            }
            at += self.take_frames(frame, &run, at, context);
            context.outbox.charge(1);
            if context.outbox.effort() >= until || !self.may_go_on_parsing() {
                self.input.give_back(run, at);
                return Ok(());
            }
        }
    }

    /// Chooses its shard if `frame` is its first use of a queue. It can leave only while nothing here refers to it.
    #[cold]
    fn leaves_before(&mut self, frame: Frame<'_>, context: &Context<'_>) -> bool {
        let (id, topology) = (self.session.id, self.session.topology(context.catalog));
        if let Some(topology) = topology.ok().filter(|_| self.phase.is_open()) {
            // A frame that was pieced together from two reads cannot be given back in front of the second.
            let can_leave = || {
                self.input.is_used_up()
                    && self.channels.are_idle()
                    && context.catalog.exclusive_queues(id).next().is_none()
            };
            self.mobility.decide(frame, topology, id.shard, can_leave);
        }
        self.mobility.is_leaving()
    }

    /// Handles `frame`, which lies at `at`, or the whole publish that it starts. Returns how many bytes that was.
    #[inline(always)]
    fn take_frames(&mut self, frame: Frame<'_>, run: &Bytes, at: usize, context: &mut Context<'_>) -> usize {
        let (mut size, session) = (frame.size(), &mut self.session);
        let result = match self.phase {
            Phase::Open if frame.channel != 0 && frame.kind != FrameKind::Heartbeat => {
                match WholePublish::find(frame, run, at, session.output.frame_max(), context.settings.body_bytes) {
                    Some(publish) => {
                        size = publish.size();
                        self.channels.take_publish(&publish, session, context)
                    }
                    None => self.channels.take_frame(frame, session, context),
                }
            }
            _ => self.take_control_frame(frame, context),
        };
        if let Err(fault) = result {
            self.fail(fault, context);
        }
        size
    }

    #[inline(never)]
    fn take_control_frame(&mut self, frame: Frame<'_>, context: &mut Context<'_>) -> Result<(), Fault> {
        let method = match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => return Ok(()),
            (FrameKind::Method, 0) => Method::decode(frame.payload).map_err(Refusal::from)?,
            (kind, channel) => {
                return Err(ReplyCode::UnexpectedFrame.because(format!("{kind:?} frame on channel {channel}")).into());
            }
        };
        match (&mut self.phase, method) {
            (Phase::Open | Phase::Handshake(_), Method::ConnectionClose { .. }) => {
                self.close(Farewell::CloseOk, context)
            }
            (Phase::Open, Method::ConnectionUpdateSecret { secret, .. }) => {
                update_secret(secret, &mut self.session, context)
                    .map_err(|refusal| Fault { refusal, method: method.id() })?;
            }
            (Phase::Open, _) => {
                let reason = format!("unexpected method {} on channel 0", method.name());
                return Err(Fault { refusal: ReplyCode::ChannelError.because(reason), method: method.id() });
            }
            (Phase::Handshake(handshake), _) => match handshake.handle(method, &mut self.session, context) {
                Ok(Progress::Continue) => {}
                Ok(Progress::Tuned { heartbeat_seconds }) => {
                    self.heartbeat = Heartbeat::new(heartbeat_seconds, context.now)
                }
                Ok(Progress::Opened) => {
                    let Session { origin, user, vhost, .. } = &self.session;
                    tracing::info!(peer = %origin.peer, ?user, ?vhost, "connection opened");
                    self.phase = Phase::Open;
                }
                Err(failure) => self.fail_handshake(failure, context),
            },
            (Phase::AwaitingCloseOk | Phase::AwaitingHangUp, Method::ConnectionClose { .. })
                if !self.session.ignores_replies() =>
            {
                self.session.output.method(0, &Method::ConnectionCloseOk {});
            }
            (Phase::AwaitingCloseOk, Method::ConnectionCloseOk {}) => self.phase = Phase::Lingering,
            _ => {}
        }
        Ok(())
    }

    #[cold]
    fn fail(&mut self, fault: Fault, context: &mut Context<'_>) {
        match self.phase {
            Phase::Open => self.fail_aloud(fault, context),
            Phase::Handshake(_) => self.fail_handshake(Failure::Silent(fault.refusal.to_string()), context),
            _ => {}
        }
    }

    fn fail_aloud(&mut self, fault: Fault, context: &mut Context<'_>) {
        self.session.log_closing(&fault.refusal.to_string());
        self.close(Farewell::Close(fault), context);
    }

    fn fail_handshake(&mut self, failure: Failure, context: &mut Context<'_>) {
        match failure {
            Failure::Told(refusal, method) => self.fail_aloud(Fault { refusal, method }, context),
            Failure::Silent(reason) => {
                self.session.log_closing(&reason);
                self.phase = Phase::Lingering;
            }
        }
    }

    fn abandon(&mut self, reason: &str, context: &mut Context<'_>) {
        if self.session.role == Role::Client {
            self.session.log_closing(reason);
        }
        self.close(Farewell::Nothing, context);
    }

    fn close(&mut self, farewell: Farewell, context: &mut Context<'_>) {
        (self.phase, self.session.seats) = (Phase::ClosingChannels(farewell), None);
        self.mobility.stay();
        // What it has set aside is little, and is all that it will ever publish.
        self.session.throttles = Default::default();
        self.channels.close_all(&mut self.session);
        self.channels.work(context.outbox.effort() + EFFORT_AT_CLOSE, &mut self.session, context.outbox);
    }

    #[inline(never)]
    fn do_jobs(&mut self, share: &mut usize, context: &mut Context<'_>) {
        let until = context.outbox.effort() + *share;
        self.channels.work(until, &mut self.session, context.outbox);
        self.go_on_closing(until, context);
        *share = until.saturating_sub(context.outbox.effort());
    }

    fn go_on_closing(&mut self, until: usize, context: &mut Context<'_>) {
        if let Phase::ClosingChannels(farewell) = &self.phase
            && self.channels.is_empty()
        {
            let queues = ExclusiveQueues::new(context.catalog.exclusive_queues(self.session.id));
            self.phase = Phase::DeletingQueues(farewell.clone(), queues);
        }
        let Phase::DeletingQueues(farewell, queues) = &mut self.phase else { return };
        if !queues.delete_some(self.session.id.control_channel(), until, context.outbox) {
            return;
        }
        self.deadline = context.now + limits::CLOSE_MILLIS;
        if self.peer_hung_up {
            self.phase = Phase::Gone;
            return;
        }
        farewell.say(0, &mut self.session.output);
        self.phase = match farewell {
            Farewell::Nothing => Phase::Gone,
            Farewell::Close(_) if self.input_is_garbled => Phase::Lingering,
            Farewell::Close(_) => Phase::AwaitingCloseOk,
            Farewell::CloseOk => {
                if let Session { role: Role::Client, origin, user, .. } = &self.session {
                    tracing::info!(peer = %origin.peer, ?user, "connection closed by the client");
                }
                Phase::AwaitingHangUp
            }
        };
    }
}
