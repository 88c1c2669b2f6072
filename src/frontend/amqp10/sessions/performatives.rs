//! Takes the performatives of sessions and links.

use wire::amqp10::{Attach, Begin, Disposition, Field, Flow, Frame, Performative, Role, Transfer, condition};

use super::{Amqp10Sessions, key_of};
use crate::client::{ClientContext, Session};
use crate::frontend::amqp10::context::LinkContext;
use crate::frontend::amqp10::error::{Amqp10Error, Ending, ErrorScope, Result};
use crate::frontend::amqp10::incoming::{IncomingLink, LinkTarget};
use crate::frontend::amqp10::link::{Link, LinkSide};
use crate::frontend::amqp10::link_setup::address_in;
use crate::frontend::amqp10::outgoing::ReceiverOutcome;
use crate::frontend::amqp10::session::Amqp10Session;
use crate::limits;

/// A larger message gets an allocation of its own.
const BATCHED_MESSAGE_BYTES: usize = 16 << 10;
/// A batch is published when it has about this size, while it is still in the cache.
const BATCH_BYTES: usize = 96 << 10;
/// The effort that the links which have waited for a session's window may spend at once when it opens.
const EFFORT_AT_OPEN_WINDOW: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameProgress {
    Taken,
    /// The frame reuses a channel or a handle that is still closing, and must be offered again later.
    MustWait,
}

impl Amqp10Sessions {
    /// Takes an ordinary transfer or disposition. Returns false, and changes nothing, for any other frame.
    /// [`Amqp10Sessions::publish_batch`] must follow before any other method is called.
    #[inline(always)]
    pub fn take_ordinary(
        &mut self,
        frame: Frame<'_>,
        unread_bytes: usize,
        core: &mut ClientContext<'_>,
    ) -> Result<bool> {
        match frame.usual_descriptor() {
            Some(Transfer::DESCRIPTOR) => {
                if self.batch.bytes() >= BATCH_BYTES {
                    self.publish_batch(core)?;
                }
                Ok(self.add_to_batch(frame, unread_bytes, core))
            }
            Some(Disposition::DESCRIPTOR) => {
                let Ok(disposition) = Disposition::decode(frame.body) else { return Ok(false) };
                self.publish_batch(core)?;
                self.take_disposition(frame.channel, &disposition, core).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    #[inline(always)]
    fn add_to_batch(&mut self, frame: Frame<'_>, unread_bytes: usize, core: &mut ClientContext<'_>) -> bool {
        if frame.size <= BATCHED_MESSAGE_BYTES.min(core.settings.body_bytes as usize)
            && let Ok((transfer, payload)) = Transfer::with_payload(frame.body)
            && let Some(session) = self.sessions.get_mut(&frame.channel).filter(|it| !it.windows.needs_renewal())
            && let Some(&number) = session.links.get(&transfer.handle)
            && let link = &mut *self.links[key_of(number)]
            && link.is_open()
            && let LinkSide::Incoming(incoming) = &mut link.side
        {
            if self.batch.is_empty() {
                self.batch.reserve(unread_bytes.min(BATCH_BYTES + BATCHED_MESSAGE_BYTES));
            }
            if incoming.add_to_batch(&transfer, payload, number, &mut self.batch) {
                session.windows.count_received();
                // This stands for the command that the publish will send.
                core.outbox.charge(1);
                return true;
            }
        }
        false
    }

    #[inline(always)]
    pub fn publish_batch(&mut self, core: &mut ClientContext<'_>) -> Result {
        if self.batch.is_empty() { Ok(()) } else { self.publish_all_batched(core) }
    }

    #[inline(never)]
    fn publish_all_batched(&mut self, core: &mut ClientContext<'_>) -> Result {
        let mut batch = std::mem::take(&mut self.batch);
        let mut result = Ok(());
        let mut messages = batch.drain();
        while let Some(&(number, _)) = messages.next_note() {
            let is_of_link = |(other, _): &(u16, Option<u32>)| *other == number;
            if result.is_ok() {
                result = self.with_link(number, core, |link, context| {
                    if link.is_open()
                        && let LinkSide::Incoming(IncomingLink { target: LinkTarget::Publisher(publisher), .. }) =
                            &mut link.side
                    {
                        while let Some((message, (_, id))) = messages.next_if(is_of_link) {
                            publisher.publish(&message, id, &mut link.session, context)?;
                        }
                    }
                    Ok(())
                });
            }
            // These follow a message that has closed their link.
            while messages.next_if(is_of_link).is_some() {}
        }
        drop(messages);
        self.batch = batch;
        result
    }

    /// Takes any performative but `open` and `close`.
    pub fn take_performative(
        &mut self,
        frame: Frame<'_>,
        performative: &Performative<'_>,
        payload: &[u8],
        core: &mut ClientContext<'_>,
    ) -> Result<FrameProgress> {
        let channel = frame.channel;
        let session = match (performative, self.sessions.get_mut(&channel)) {
            (Performative::Begin(begin), None) => {
                return self.begin(channel, begin, core).map(|()| FrameProgress::Taken);
            }
            (Performative::Begin(_), Some(session)) if session.has_received_end => return Ok(FrameProgress::MustWait),
            (Performative::Begin(_), Some(_)) => {
                return Err(illegal(format!("channel {channel} has a session already")));
            }
            (_, session) => session.filter(|it| !it.has_received_end).ok_or_else(|| no_session(channel))?,
        };
        let result = match performative {
            Performative::End(_) => {
                session.has_received_end = true;
                self.end_session(channel, Ending::Requested);
                self.finish_ending(channel);
                Ok(())
            }
            _ if session.ending.is_some() => Ok(()),
            Performative::Attach(attach) => match session.links.get(&attach.handle) {
                Some(number) if self.links[key_of(*number)].has_peer_detached() => return Ok(FrameProgress::MustWait),
                Some(_) => {
                    Err(ErrorScope::Session
                        .error(condition::HANDLE_IN_USE, format!("handle {} is in use", attach.handle)))
                }
                None => self.attach(frame, attach, core),
            },
            Performative::Flow(flow) => self.take_flow(channel, flow, core),
            Performative::Transfer(transfer) => {
                session.windows.count_received();
                if session.windows.needs_renewal() {
                    self.connection.send(channel, &session.windows.flow());
                }
                self.with_handle(channel, transfer.handle, core, |link, context| {
                    link.take_transfer(transfer, payload, context)
                })
            }
            Performative::Disposition(disposition) => self.take_disposition(channel, disposition, core),
            Performative::Detach(detach) => self.with_handle(channel, detach.handle, core, |link, _| {
                link.take_detach(detach);
                Ok(())
            }),
            Performative::Open(_) | Performative::Begin(_) | Performative::Close(_) => {
                Err(illegal("the connection is open already".into()))
            }
        };
        result.or_else(|error| self.fail_beyond_link(channel, error)).map(|()| FrameProgress::Taken)
    }

    fn begin(&mut self, channel: u16, begin: &Begin<'_>, core: &ClientContext<'_>) -> Result {
        if channel > self.channel_max {
            let reason = format!("channel {channel} is above channel-max {}", self.channel_max);
            return Err(ErrorScope::Connection.error(condition::FRAMING_ERROR, reason));
        }
        let over_quota =
            |refusal: crate::refusal::Refusal| ErrorScope::Connection.error(condition::NOT_ALLOWED, refusal.reason);
        let quota = self.connection.client.take_session_quota(core).map_err(over_quota)?;
        let (session, answer) = Amqp10Session::begin(channel, begin, self.link_max, quota);
        self.sessions.insert(channel, session.into());
        self.connection.send(channel, &answer);
        Ok(())
    }

    fn attach(&mut self, frame: Frame<'_>, attach: &Attach<'_>, core: &mut ClientContext<'_>) -> Result {
        let session = self.sessions.get_mut(&frame.channel).ok_or_else(|| no_session(frame.channel))?;
        if attach.handle > session.handle_max {
            let reason = format!("handle {} is above handle-max {}", attach.handle, session.handle_max);
            return Err(ErrorScope::Connection.error(condition::FRAMING_ERROR, reason));
        }
        if attach.name.len().max(address_in(attach).map_or(0, str::len)) > limits::LINK_NAME_BYTES {
            let reason = format!("a link's name and its address may have {} bytes each", limits::LINK_NAME_BYTES);
            return Err(ErrorScope::Session.error(condition::RESOURCE_LIMIT_EXCEEDED, reason));
        }
        let too_many =
            |_| ErrorScope::Session.error(condition::RESOURCE_LIMIT_EXCEEDED, "the connection has too many links");
        let number = u16::try_from(self.links.vacant_key() + 1).map_err(too_many)?;
        let is_consumer = |number: &&u16| matches!(self.links[key_of(**number)].side, LinkSide::Outgoing(_));
        let within_limit = match attach.role {
            Role::Receiver => {
                core.settings.node_limits.check_consume(|| session.links.values().filter(is_consumer).count())
            }
            Role::Sender => Ok(()),
        };
        let core_session = Session::open_uncounted(number, &self.connection.client, core)?;
        self.links.insert(Link::new(frame.channel, attach, frame.body, core_session).into());
        session.links.insert(attach.handle, number);
        self.with_link(number, core, |link, context| {
            within_limit?;
            link.plan(attach, context.connection.client.topology(context.core.catalog)?, context.core.wall_time())
        })
    }

    fn with_handle(
        &mut self,
        channel: u16,
        handle: u32,
        core: &mut ClientContext<'_>,
        act: impl FnOnce(&mut Link, &mut LinkContext<'_, '_>) -> Result,
    ) -> Result {
        let number = self.sessions.get(&channel).and_then(|session| session.links.get(&handle)).copied();
        match number.filter(|number| !self.links[key_of(*number)].has_peer_detached()) {
            Some(number) => self.with_link(number, core, act),
            None => {
                Err(ErrorScope::Session.error(condition::UNATTACHED_HANDLE, format!("no link has the handle {handle}")))
            }
        }
    }

    fn take_flow(&mut self, channel: u16, flow: &Flow<'_>, core: &mut ClientContext<'_>) -> Result {
        let session = self.sessions.get_mut(&channel).ok_or_else(|| no_session(channel))?;
        session.windows.take_flow(flow);
        match flow.handle {
            Some(handle) => self.with_handle(channel, handle, core, |link, _| {
                link.take_flow(flow);
                Ok(())
            })?,
            None if flow.echo => self.connection.send(channel, &session.windows.flow()),
            None => {}
        }
        // A link that fills the window again goes to the back of the line, so that each link gets its turn.
        let until = core.outbox.effort() + EFFORT_AT_OPEN_WINDOW;
        while let Some(session) = self.sessions.get_mut(&channel).filter(|session| session.windows.is_open())
            && let Some(number) = session.awaiting_window.pop_front()
        {
            self.links[key_of(number)].listings.awaits_window = false;
            self.work_on(number, until, core)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn take_disposition(
        &mut self,
        channel: u16,
        disposition: &Disposition<'_>,
        core: &mut ClientContext<'_>,
    ) -> Result {
        let session = self.sessions.get_mut(&channel).ok_or_else(|| no_session(channel))?;
        // The broker settles the client's deliveries itself, so a sender's disposition changes nothing.
        if session.ending.is_some() || disposition.role == Role::Sender {
            return Ok(());
        }
        let outcome = match ReceiverOutcome::of(&disposition.state, disposition.settled) {
            Ok(Some(outcome)) => outcome,
            other => return other.map(drop).or_else(|error| self.fail_beyond_link(channel, error)),
        };
        let ids = session.windows.delivery_ids(disposition.first, disposition.last.unwrap_or(disposition.first));
        if !disposition.settled {
            self.connection.try_send(channel, &Disposition { role: Role::Sender, settled: true, ..*disposition })?;
        }
        let mut has_any = |number: u16| match self.links.get_mut(key_of(number)) {
            Some(link) if link.channel == channel && link.takes_outcomes() => match &mut link.side {
                LinkSide::Outgoing(link) => link.settlements.first_in(&ids).is_some(),
                LinkSide::Incoming(_) => false,
            },
            _ => false,
        };
        let settle = |link: &mut Link, context: &mut LinkContext<'_, '_>| match &mut link.side {
            LinkSide::Outgoing(it) => it.settlements.take_outcome(ids.clone(), &outcome, &mut link.session, context),
            LinkSide::Incoming(_) => Ok(()),
        };
        if ids.start + 1 == ids.end && has_any(session.last_settled_link) {
            let number = session.last_settled_link;
            return self.with_link(number, core, settle);
        }
        core.outbox.charge(session.links.len() / 8);
        let numbers = Vec::from_iter(session.links.values().copied().filter(|number| has_any(*number)));
        session.last_settled_link = numbers.last().copied().unwrap_or_default();
        numbers.into_iter().try_for_each(|number| self.with_link(number, core, settle))
    }
}

fn illegal(reason: String) -> Amqp10Error {
    ErrorScope::Connection.error(condition::ILLEGAL_STATE, reason)
}

#[cold]
fn no_session(channel: u16) -> Amqp10Error {
    illegal(format!("channel {channel} has no session"))
}
