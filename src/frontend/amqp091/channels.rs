//! A connection's channels by number, and the frames that wait for them.
//!
//! While a channel waits for an answer or may not publish, its later frames are deferred and the other channels go on.
//! That keeps each channel's methods in the order in which they were sent.

use foldhash::HashMap;
use wire::amqp091::{Frame, FrameKind, Method, MethodId, ReplyCode, method};

use super::channel::{Channel, expected_method_frame};
use super::deferred_frames::DeferredFrames;
use super::exception::Exception;
use super::shared_state::SharedState;
use crate::client::{Client, ClientContext, NameGenerator, Session, SessionFacts};
use crate::command::{DeliveryRun, Outbox, ToSession};
use crate::frontend::CHANNEL_MAX;
use crate::id::{ConnectionId, Millis, SessionId};
use crate::limits;
use crate::message::SharedBytes;
use crate::statistics::MeterTargets;

/// A channel and the frames that wait for it.
#[derive(Debug)]
struct ChannelSlot {
    /// It may be closed, while frames for the next channel of that number wait.
    channel: Channel,
    deferred: DeferredFrames,
    is_resumable: bool,
}

impl ChannelSlot {
    #[inline]
    fn takes_now(&self, frame: Frame<'_>, client: &Client) -> bool {
        let is_throttled = client.is_throttled() && MethodId::of(frame.kind, frame.payload) == Some(MethodId::PUBLISH);
        self.deferred.is_empty() && !self.channel.is_waiting() && !is_throttled
    }

    fn next_deferred(&mut self, client: &Client) -> Option<(FrameKind, Box<[u8]>)> {
        if self.channel.is_waiting() {
            None
        } else if !client.is_throttled() || !self.channel.is_between_methods() || !self.deferred.starts_with_publish() {
            self.deferred.pop()
        } else if self.channel.session().is_transactional() {
            None
        } else {
            self.deferred.pop_settlement_behind_publishes()
        }
    }

    fn list_as_resumable(&mut self, resumable: &mut Vec<u16>) {
        if !self.is_resumable && !self.deferred.is_empty() && !self.channel.is_waiting() {
            self.is_resumable = true;
            resumable.push(self.channel.id().number);
        }
    }
}

#[derive(Debug)]
pub struct Channels {
    slots: HashMap<u16, Box<ChannelSlot>>,
    /// As it was negotiated.
    channel_max: u16,
    deferred_bytes: usize,
    /// The channels that may be able to take a deferred frame.
    resumable: Vec<u16>,
    /// The channels that may have confirms to send.
    confirming: Vec<u16>,
    /// Each channel closes as soon as it has worked off its deferred frames.
    is_closing: bool,
}

impl Default for Channels {
    fn default() -> Self {
        Self {
            slots: HashMap::default(),
            channel_max: CHANNEL_MAX,
            deferred_bytes: 0,
            resumable: Vec::new(),
            confirming: Vec::new(),
            is_closing: false,
        }
    }
}

impl Channels {
    pub fn set_channel_max(&mut self, channel_max: u16) {
        self.channel_max = channel_max;
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn facts(&self) -> Vec<SessionFacts> {
        self.slots.values().filter_map(|slot| slot.channel.session().facts()).collect()
    }

    pub fn deferred_bytes(&self) -> usize {
        self.deferred_bytes
    }

    #[inline]
    pub fn has_too_much_deferred(&self) -> bool {
        self.deferred_bytes >= limits::DEFERRED_INPUT_BYTES
    }

    /// For a connection that is about to close without working off its deferred frames.
    pub fn drop_deferred(&mut self, shared: &mut SharedState) {
        for number in Vec::from_iter(self.slots.keys().copied()) {
            self.drop_deferred_of(number);
            self.review(number, shared);
        }
    }

    fn drop_deferred_of(&mut self, number: u16) {
        if let Some(slot) = self.slots.get_mut(&number) {
            self.deferred_bytes -= std::mem::take(&mut slot.deferred).bytes();
        }
    }

    /// Whether no channel has begun anything that it has not finished.
    pub fn are_idle(&self) -> bool {
        self.slots.values().all(|slot| slot.deferred.is_empty() && slot.channel.is_between_methods())
    }

    /// The connection has moved to another shard, where each session counts into `meter`.
    pub fn arrive(&mut self, connection: ConnectionId, meter: &MeterTargets, names: &mut NameGenerator) {
        for (&number, slot) in &mut self.slots {
            let id = SessionId { number, serial: names.serial(), ..connection.as_session() };
            slot.channel.session_mut().move_to(id, meter);
        }
    }

    /// Takes `frame`, which lies at `at`, and as many publishes and acks of its channel as follow it. Moves `at` past them.
    #[inline]
    pub fn take_frames(
        &mut self,
        frame: Frame<'_>,
        (received, at): (&SharedBytes, &mut usize),
        until: usize,
        shared: &mut SharedState,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Exception> {
        let start = *at;
        if let Some(slot) = self.slots.get_mut(&frame.channel)
            && slot.deferred.is_empty()
            && slot.channel.is_between_methods()
        {
            let result = slot.channel.take_publishes_and_acks(received, at, until, shared, context);
            note_confirms(&mut self.confirming, &mut slot.channel);
            if *at > start {
                return result;
            }
        }
        *at += frame.size();
        context.outbox.charge(1);
        self.take_frame(frame, shared, context)
    }

    pub fn take_frame(
        &mut self,
        frame: Frame<'_>,
        shared: &mut SharedState,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Exception> {
        let Some(slot) = self.slots.get_mut(&frame.channel) else {
            return self.add_channel(frame, shared, context);
        };
        if !slot.takes_now(frame, &shared.client) {
            self.deferred_bytes -= slot.deferred.bytes();
            slot.deferred.push(frame);
            self.deferred_bytes += slot.deferred.bytes();
            slot.list_as_resumable(&mut self.resumable);
            return Ok(());
        }
        let result = slot.channel.take_frame(frame, shared, context);
        note_confirms(&mut self.confirming, &mut slot.channel);
        if slot.channel.is_closed() {
            self.slots.remove(&frame.channel);
        }
        result
    }

    #[inline(never)]
    fn add_channel(
        &mut self,
        frame: Frame<'_>,
        shared: &mut SharedState,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Exception> {
        if self.slots.len() >= self.channel_max.into() {
            let reason = format!("number of channels has reached the negotiated channel_max ({})", self.channel_max);
            return Err(Exception::new(ReplyCode::NotAllowed, reason));
        }
        let channel = open(frame, shared, context)?;
        let slot = ChannelSlot { channel, deferred: DeferredFrames::default(), is_resumable: false };
        self.slots.insert(frame.channel, Box::new(slot));
        Ok(())
    }

    #[inline(always)]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, shared: &mut SharedState, context: &mut ClientContext<'_>) {
        if let Some(slot) = self.slots.get_mut(&run.session.number).filter(|slot| slot.channel.id() == run.session) {
            slot.channel.deliver(run, shared, context);
        }
    }

    #[inline]
    pub fn handle(
        &mut self,
        to: SessionId,
        command: ToSession,
        shared: &mut SharedState,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Exception> {
        // A channel closes only when no delivery or answer is under way, so a command that misses it is at most a confirm.
        let Some(slot) = self.slots.get_mut(&to.number).filter(|slot| slot.channel.id() == to) else { return Ok(()) };
        let is_answer = matches!(command, ToSession::Answer(_));
        let result = slot.channel.handle(command, shared, context);
        note_confirms(&mut self.confirming, &mut slot.channel);
        if is_answer {
            self.review_after(to.number, &result, shared);
        }
        result
    }

    pub fn can_resume(&self) -> bool {
        !self.resumable.is_empty()
    }

    /// Takes one deferred frame.
    pub fn resume(&mut self, shared: &mut SharedState, context: &mut ClientContext<'_>) -> Result<(), Exception> {
        let Some(number) = self.resumable.pop() else { return Ok(()) };
        let Some(slot) = self.slots.get_mut(&number) else { return Ok(()) };
        slot.is_resumable = false;
        let bytes_before = slot.deferred.bytes();
        let Some((kind, payload)) = slot.next_deferred(&shared.client) else { return Ok(()) };
        self.deferred_bytes -= bytes_before - slot.deferred.bytes();
        let frame = Frame { kind, channel: number, payload: &payload };
        let result = if slot.channel.is_closed() {
            open(frame, shared, context).map(|channel| slot.channel = channel)
        } else {
            slot.channel.take_frame(frame, shared, context)
        };
        note_confirms(&mut self.confirming, &mut slot.channel);
        self.review_after(number, &result, shared);
        result
    }

    /// Publishing is allowed again.
    pub fn resume_all(&mut self) {
        for slot in self.slots.values_mut() {
            slot.list_as_resumable(&mut self.resumable);
        }
    }

    /// Gives the channels that have a job their steps in turn, until the outbox's effort has reached `until`.
    pub fn work(&mut self, until: usize, shared: &mut SharedState, outbox: &mut Outbox) {
        while outbox.effort() < until
            && let Some(number) = shared.client.next_due_job()
        {
            if let Some(slot) = self.slots.get_mut(&number) {
                slot.channel.work(until - outbox.effort(), shared, outbox);
                note_confirms(&mut self.confirming, &mut slot.channel);
            }
            outbox.charge(1);
            self.review(number, shared);
        }
    }

    /// A channel that has caused a connection exception takes no more frames.
    fn review_after(&mut self, number: u16, result: &Result<(), Exception>, shared: &mut SharedState) {
        if result.is_err() {
            self.drop_deferred_of(number);
        }
        self.review(number, shared);
    }

    /// Decides what comes next for a channel that may have stopped waiting.
    fn review(&mut self, number: u16, shared: &mut SharedState) {
        let Some(slot) = self.slots.get_mut(&number) else { return };
        slot.list_as_resumable(&mut self.resumable);
        if slot.channel.is_waiting() || !slot.deferred.is_empty() {
            return;
        }
        if self.is_closing {
            slot.channel.close_silently(shared);
        }
        if slot.channel.is_closed() {
            self.slots.remove(&number);
        }
    }

    /// Closes the channels that have left a delivery unsettled for too long.
    pub fn time_out_acks(&mut self, shared: &mut SharedState, now: Millis) {
        if shared.client.take_ack_deadline(now) {
            for slot in self.slots.values_mut() {
                slot.channel.session_mut().check_ack_timeout(&mut shared.client, now);
                slot.channel.close_if_failed(shared);
            }
        }
    }

    /// The user's permissions have changed. Closes the channels that consume from a queue which the user may not read.
    pub fn review_permissions(&mut self, shared: &mut SharedState) {
        for slot in self.slots.values_mut() {
            slot.channel.session_mut().review_permissions(&mut shared.client);
            slot.channel.close_if_failed(shared);
        }
    }

    pub fn close_all(&mut self, shared: &mut SharedState) {
        self.is_closing = true;
        for number in Vec::from_iter(self.slots.keys().copied()) {
            self.review(number, shared);
        }
    }

    pub fn send_confirms(&mut self, shared: &mut SharedState) {
        for number in self.confirming.drain(..) {
            if let Some(slot) = self.slots.get_mut(&number) {
                slot.channel.send_confirms(shared);
            }
        }
    }

    /// The output is no longer congested.
    pub fn return_byte_credit(&mut self, client: &mut Client, outbox: &mut Outbox) {
        client.stop_withholding_credit();
        for slot in self.slots.values_mut() {
            slot.channel.session_mut().return_all_byte_credit(client, outbox);
        }
    }
}

#[inline]
fn note_confirms(confirming: &mut Vec<u16>, channel: &mut Channel) {
    if channel.session_mut().take_confirm_notice() {
        confirming.push(channel.id().number);
    }
}

/// Takes a frame on a channel that is not open.
fn open(frame: Frame<'_>, shared: &mut SharedState, context: &mut ClientContext<'_>) -> Result<Channel, Exception> {
    if frame.kind != FrameKind::Method {
        return Err(expected_method_frame());
    }
    let method = Method::decode(frame.payload)?;
    let exception = match method {
        Method::ChannelOpen {} => match Session::open(frame.channel, &shared.client, context) {
            Ok(session) => {
                shared.output.method(frame.channel, &Method::ChannelOpenOk {});
                return Ok(Channel::new(session));
            }
            Err(refusal) => refusal.into(),
        },
        _ if method.id().0 == method::CONNECTION_CLASS => {
            Exception::new(ReplyCode::CommandInvalid, "connection methods belong on channel 0")
        }
        _ => Exception::new(ReplyCode::ChannelError, "expected 'channel.open'"),
    };
    Err(exception.caused_by(method.id()))
}
