//! A connection's channels by number, and the frames that wait for them.
//!
//! While a channel waits for an answer or may not publish, its later frames are set aside and the other channels go
//! on. That keeps each channel's methods in the order sent.

use foldhash::HashMap;

use super::Names;
use super::channel::{Channel, WholePublish};
use super::facts::ChannelFacts;
use super::fault::Fault;
use super::session::{Context, Session};
use super::set_aside::SetAside;
use crate::command::{Outbox, ToChannel};
use crate::id::{ChannelId, ConnectionId, Millis};
use crate::limits;
use crate::protocol::{Frame, FrameKind, Method, MethodId, Refusal, ReplyCode, method};
use crate::statistics::SharedTraffic;

#[derive(Debug)]
struct Slot {
    /// May be closed while frames for its successor wait.
    channel: Channel,
    set_aside: SetAside,
    is_resumable: bool,
}

impl Slot {
    #[inline]
    fn takes_now(&self, frame: Frame<'_>, session: &Session) -> bool {
        let is_throttled =
            session.throttles.is_on() && MethodId::of(frame.kind, frame.payload) == Some(MethodId::PUBLISH);
        self.set_aside.is_empty() && !self.channel.is_waiting() && !is_throttled
    }

    fn next_set_aside(&mut self, session: &Session) -> Option<(FrameKind, Box<[u8]>)> {
        if self.channel.is_waiting() {
            None
        } else if session.throttles.is_on() && self.channel.is_between_methods() {
            self.set_aside.pop_unless_publish(!self.channel.is_transactional())
        } else {
            self.set_aside.pop()
        }
    }

    fn list_as_resumable(&mut self, resumable: &mut Vec<u16>) {
        if !self.set_aside.is_empty() && !self.channel.is_waiting() && !std::mem::replace(&mut self.is_resumable, true)
        {
            resumable.push(self.channel.id().number);
        }
    }
}

#[derive(Debug, Default)]
pub struct Channels {
    slots: HashMap<u16, Box<Slot>>,
    set_aside_bytes: usize,
    /// The channels that may be able to take a frame that they have set aside.
    resumable: Vec<u16>,
    /// The channels that may have confirms to send.
    confirming: Vec<u16>,
    /// Each channel closes as soon as it has worked off its frames.
    closing: bool,
}

impl Channels {
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    #[inline]
    pub fn has_too_much_set_aside(&self) -> bool {
        self.set_aside_bytes >= limits::SET_ASIDE_BYTES
    }

    pub fn set_aside_bytes(&self) -> usize {
        self.set_aside_bytes
    }

    /// For a connection that is about to close without working them off.
    pub fn drop_set_aside(&mut self, session: &mut Session) {
        for number in self.slots.keys().copied().collect::<Vec<_>>() {
            self.review(number, true, session);
        }
    }

    /// Whether no channel has begun anything that it has not finished.
    pub fn are_idle(&self) -> bool {
        self.slots.values().all(|slot| slot.set_aside.is_empty() && slot.channel.is_between_methods())
    }

    /// Their connection has moved to another shard, which has these counts for their vhost.
    pub fn arrive(&mut self, connection: ConnectionId, vhost: &SharedTraffic, names: &mut Names) {
        for (&number, slot) in &mut self.slots {
            slot.channel.arrive(ChannelId { number, serial: names.serial(), ..connection.control_channel() }, vhost);
        }
    }

    pub fn can_resume(&self) -> bool {
        !self.resumable.is_empty()
    }

    #[inline]
    pub fn take_publish(
        &mut self,
        publish: &WholePublish<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Fault> {
        let number = publish.channel();
        match self.slots.get_mut(&number) {
            Some(slot)
                if slot.set_aside.is_empty() && slot.channel.is_between_methods() && !session.throttles.is_on() =>
            {
                let result = slot.channel.take_publish(publish, session, context);
                note_confirms(&mut self.confirming, &mut slot.channel);
                result
            }
            _ => publish.frames().try_for_each(|frame| self.take_frame(frame, session, context)),
        }
    }

    #[inline]
    pub fn take_frame(
        &mut self,
        frame: Frame<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Fault> {
        let Some(slot) = self.slots.get_mut(&frame.channel) else {
            if self.slots.len() >= session.channel_max.into() {
                let reason =
                    format!("number of channels has reached the negotiated channel_max ({})", session.channel_max);
                return Err(ReplyCode::NotAllowed.because(reason).into());
            }
            let channel = open(frame, session, context)?;
            self.slots
                .insert(frame.channel, Box::new(Slot { channel, set_aside: SetAside::default(), is_resumable: false }));
            return Ok(());
        };
        if !slot.takes_now(frame, session) {
            self.set_aside_bytes -= slot.set_aside.bytes();
            slot.set_aside.push(frame);
            self.set_aside_bytes += slot.set_aside.bytes();
            slot.list_as_resumable(&mut self.resumable);
            return Ok(());
        }
        let result = slot.channel.take_frame(frame, session, context);
        note_confirms(&mut self.confirming, &mut slot.channel);
        if slot.channel.is_closed() {
            self.slots.remove(&frame.channel);
        }
        result
    }

    #[inline]
    pub fn handle(
        &mut self,
        to: ChannelId,
        command: ToChannel,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Fault> {
        // A channel closes only when no delivery or answer is under way, so what misses it is at most a confirm.
        let Some(slot) = self.slots.get_mut(&to.number).filter(|slot| slot.channel.id() == to) else { return Ok(()) };
        let is_answer = matches!(command, ToChannel::Answer(_));
        let result = slot.channel.handle(command, session, context);
        note_confirms(&mut self.confirming, &mut slot.channel);
        if is_answer {
            self.review(to.number, result.is_err(), session);
        }
        result
    }

    /// Takes one frame that was set aside.
    pub fn resume(&mut self, session: &mut Session, context: &mut Context<'_>) -> Result<(), Fault> {
        let Some(number) = self.resumable.pop() else { return Ok(()) };
        let Some(slot) = self.slots.get_mut(&number) else { return Ok(()) };
        slot.is_resumable = false;
        let bytes_before = slot.set_aside.bytes();
        let Some((kind, payload)) = slot.next_set_aside(session) else { return Ok(()) };
        self.set_aside_bytes -= bytes_before - slot.set_aside.bytes();
        let frame = Frame { kind, channel: number, payload: &payload };
        let result = if slot.channel.is_closed() {
            open(frame, session, context).map(|channel| slot.channel = channel)
        } else {
            slot.channel.take_frame(frame, session, context)
        };
        note_confirms(&mut self.confirming, &mut slot.channel);
        self.review(number, result.is_err(), session);
        result
    }

    /// Gives the channels that have a job their steps in turn, until the outbox's effort has reached `until`.
    pub fn work(&mut self, until: usize, session: &mut Session, outbox: &mut Outbox) {
        while outbox.effort() < until
            && let Some(number) = session.working.pop_front()
        {
            if let Some(slot) = self.slots.get_mut(&number) {
                slot.channel.work(until - outbox.effort(), session, outbox);
            }
            outbox.charge(1);
            self.review(number, false, session);
        }
    }

    /// Decides what comes next for a channel that may have stopped waiting.
    fn review(&mut self, number: u16, failed: bool, session: &mut Session) {
        let Some(slot) = self.slots.get_mut(&number) else { return };
        if failed {
            self.set_aside_bytes -= std::mem::take(&mut slot.set_aside).bytes();
        }
        slot.list_as_resumable(&mut self.resumable);
        if slot.channel.is_waiting() || !slot.set_aside.is_empty() {
            return;
        }
        if self.closing {
            slot.channel.close_silently(session);
        }
        if slot.channel.is_closed() {
            self.slots.remove(&number);
        }
    }

    /// Closes the channels that have left a delivery unsettled for too long.
    pub fn time_out_acks(&mut self, session: &mut Session, context: &mut Context<'_>) {
        if context.now > session.first_ack_deadline {
            session.first_ack_deadline = Millis::MAX;
            // A channel that closes for this is reviewed after each step of its closing.
            self.slots.values_mut().for_each(|slot| slot.channel.time_out_acks(session, context));
        }
    }

    /// Closes the channels that consume from a queue which they may no longer read.
    pub fn review_consumers(&mut self, session: &mut Session) {
        self.slots.values_mut().for_each(|slot| slot.channel.review_consumers(session));
    }

    pub fn facts(&self) -> Vec<ChannelFacts> {
        self.slots.values().filter_map(|slot| slot.channel.facts()).collect()
    }

    /// Publishing is allowed again.
    pub fn resume_all(&mut self) {
        self.slots.values_mut().for_each(|slot| slot.list_as_resumable(&mut self.resumable));
    }

    pub fn close_all(&mut self, session: &mut Session) {
        self.closing = true;
        for number in self.slots.keys().copied().collect::<Vec<_>>() {
            self.review(number, false, session);
        }
    }

    pub fn send_confirms(&mut self, session: &mut Session) {
        for number in self.confirming.drain(..) {
            if let Some(slot) = self.slots.get_mut(&number) {
                slot.channel.send_confirms(session);
            }
        }
    }

    pub fn return_credit(&mut self, session: &mut Session, context: &mut Context<'_>) {
        session.withholds_credit = false;
        self.slots.values_mut().for_each(|slot| slot.channel.return_credit(session, context));
    }
}

#[inline]
fn note_confirms(confirming: &mut Vec<u16>, channel: &mut Channel) {
    if channel.has_news_of_confirms() {
        confirming.push(channel.id().number);
    }
}

/// Takes a frame on a channel that is not open.
fn open(frame: Frame<'_>, session: &mut Session, context: &mut Context<'_>) -> Result<Channel, Fault> {
    if frame.kind != FrameKind::Method {
        return Err(ReplyCode::UnexpectedFrame.because("expected method frame, got non method frame instead").into());
    }
    let method = Method::decode(frame.payload).map_err(Refusal::from)?;
    let refusal = match method {
        Method::ChannelOpen {} => {
            let seat = session.seat_channel(context).map_err(|refusal| Fault { refusal, method: method.id() })?;
            let traffic = context.catalog.vhost(&session.vhost)?.traffic.clone();
            session.output.method(frame.channel, &Method::ChannelOpenOk {});
            let id =
                ChannelId { number: frame.channel, serial: context.names.serial(), ..session.id.control_channel() };
            return Ok(Channel::new(id, seat, traffic));
        }
        _ if method.id().0 == method::CONNECTION_CLASS => {
            ReplyCode::CommandInvalid.because("connection methods belong on channel 0")
        }
        _ => ReplyCode::ChannelError.because("expected 'channel.open'"),
    };
    Err(Fault { refusal, method: method.id() })
}
