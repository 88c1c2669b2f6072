//! Publishes the messages of one link in their order, and tells the client their outcomes.

use std::collections::VecDeque;

use wire::amqp10::{DeliveryState, Disposition, Rejected, Role, Sections, condition};
use wire::codec::Writer;

use crate::client::{IfUnroutable, Session};
use crate::frontend::amqp10::address::Address;
use crate::frontend::amqp10::context::{ConnectionResources, LinkContext};
use crate::frontend::amqp10::error::{Amqp10Error, ErrorScope, Result};
use crate::id::Name;
use crate::limits;
use crate::message::amqp10::IncomingMessage;
use crate::message::{Message, MessageCopier};
use crate::refusal::{Refusal, RefusalKind};

/// Where the messages get their exchange and routing key from.
#[derive(Debug)]
enum LinkRoute {
    /// `encoded` has the form of [`Message::address_bytes`].
    Fixed {
        exchange: Name,
        key: Name,
        encoded: Vec<u8>,
    },
    BySubject {
        exchange: Name,
    },
    ByTo,
}

/// A publish that waits for its confirm.
#[derive(Clone, Copy, Debug)]
struct UnconfirmedDelivery {
    /// `None` if the client has settled the delivery.
    id: Option<u32>,
    is_routed: bool,
}

#[derive(Debug)]
pub struct LinkPublisher {
    route: LinkRoute,
    /// The messages that came while the link could not publish, each with its delivery id unless it is settled.
    waiting: VecDeque<(Message, Option<u32>)>,
    /// One entry for each publish, from the first unsettled delivery on. A link without one pays for no confirms.
    unconfirmed: Option<VecDeque<UnconfirmedDelivery>>,
}

impl LinkPublisher {
    /// Without an exchange, each message's `to` names it. Without a key, the subject is the key.
    pub fn new(exchange: Option<Name>, key: Option<Name>) -> Self {
        let route = match (exchange, key) {
            (None, _) => LinkRoute::ByTo,
            (Some(exchange), None) => LinkRoute::BySubject { exchange },
            (Some(exchange), Some(key)) => {
                let mut encoded = Vec::new();
                encoded.short(exchange.as_bytes());
                encoded.short(key.as_bytes());
                LinkRoute::Fixed { exchange, key, encoded }
            }
        };
        Self { route, waiting: VecDeque::new(), unconfirmed: None }
    }

    #[inline(always)]
    pub fn fixed_address(&self) -> Option<&[u8]> {
        if let LinkRoute::Fixed { encoded, .. } = &self.route { Some(encoded) } else { None }
    }

    pub fn unconfirmed_count(&self) -> usize {
        self.unconfirmed.as_ref().map_or(0, VecDeque::len)
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn drop_waiting(&mut self, connection: &mut ConnectionResources) {
        for (message, _) in std::mem::take(&mut self.waiting) {
            connection.deferred_bytes -= message.weight();
        }
    }

    pub fn take_delivery(
        &mut self,
        encoded: &[u8],
        id: Option<u32>,
        session: &mut Session,
        context: &mut LinkContext<'_, '_>,
    ) -> Result {
        match self.make_message(encoded) {
            Ok(message) => self.publish(&message, id, session, context),
            Err(refusal) => self.refuse(id, refusal, context),
        }
    }

    fn make_message(&self, encoded: &[u8]) -> std::result::Result<Message, Refusal> {
        let sections = Sections::split(encoded)?;
        let message = IncomingMessage::new(&sections).map_err(|refusal| *refusal)?;
        let to;
        let (exchange, key) = match &self.route {
            LinkRoute::Fixed { exchange, key, .. } => (exchange.as_str(), Some(key.as_str())),
            LinkRoute::BySubject { exchange } => (exchange.as_str(), sections.properties()?.subject),
            LinkRoute::ByTo => {
                let invalid = || RefusalKind::Invalid.because("the field 'to' must be /queues/… or /exchanges/…");
                to = sections.properties()?.to.and_then(Address::parse_version_2).ok_or_else(invalid)?;
                to.route()
            }
        };
        match key.unwrap_or_default() {
            key if key.len() > limits::NAME_BYTES => {
                Err(RefusalKind::Invalid.because("the subject is too long for a key"))
            }
            key => message.into_message(exchange.as_bytes(), key.as_bytes()),
        }
    }

    /// Publishes the message now, or keeps it until the link can.
    #[inline(always)]
    pub fn publish(
        &mut self,
        message: &Message,
        id: Option<u32>,
        session: &mut Session,
        context: &mut LinkContext<'_, '_>,
    ) -> Result {
        if self.has_waiting() || session.is_busy() || context.connection.client.is_session_throttled(session.id()) {
            self.defer(message, id, context.connection);
            return Ok(());
        }
        self.publish_now(message, id, session, context)
    }

    #[inline(never)]
    fn defer(&mut self, message: &Message, id: Option<u32>, connection: &mut ConnectionResources) {
        let mut message = message.clone();
        MessageCopier::default().detach(&mut message);
        connection.deferred_bytes += message.weight();
        self.waiting.push_back((message, id));
    }

    pub fn publish_next(&mut self, session: &mut Session, context: &mut LinkContext<'_, '_>) -> Result {
        let Some((message, id)) = self.waiting.pop_front() else { return Ok(()) };
        context.connection.deferred_bytes -= message.weight();
        self.publish_now(&message, id, session, context)
    }

    #[inline(always)]
    fn publish_now(
        &mut self,
        message: &Message,
        id: Option<u32>,
        session: &mut Session,
        context: &mut LinkContext<'_, '_>,
    ) -> Result {
        let client = &mut context.connection.client;
        if message.names_sender() {
            let unauthorized =
                |refusal: Refusal| ErrorScope::Link.error(condition::UNAUTHORIZED_ACCESS, refusal.reason);
            client.check_user_id(message.properties().user_id).map_err(unauthorized)?;
        }
        if id.is_some() && self.unconfirmed.is_none() {
            session.enable_confirms()?;
            self.unconfirmed = Some(VecDeque::new());
        }
        if let Some(unconfirmed) = &mut self.unconfirmed {
            unconfirmed.push_back(UnconfirmedDelivery { id, is_routed: true });
        }
        let if_unroutable = if id.is_some() { IfUnroutable::Return } else { IfUnroutable::Drop };
        match session.publish(message, if_unroutable, client, context.core) {
            Ok(()) if !session.has_returned() => Ok(()),
            result => self.finish_publish(result, session, context),
        }
    }

    /// Takes the result of the last publish, which may have waited for a remote authorizer.
    #[inline(never)]
    pub fn finish_publish(
        &mut self,
        result: std::result::Result<(), Refusal>,
        session: &mut Session,
        context: &mut LinkContext<'_, '_>,
    ) -> Result {
        if let Err(refusal) = result {
            let id = self.unconfirmed.as_mut().and_then(VecDeque::pop_back).and_then(|delivery| delivery.id);
            return self.refuse(id, refusal, context);
        }
        if session.next_returned().is_some()
            && let Some(last) = self.unconfirmed.as_mut().and_then(VecDeque::back_mut)
        {
            last.is_routed = false;
        }
        Ok(())
    }

    /// Rejects a delivery if the fault is that of the one message, and the client waits for an outcome. Otherwise the
    /// link, or more, must close.
    fn refuse(&self, id: Option<u32>, refusal: Refusal, context: &mut LinkContext<'_, '_>) -> Result {
        let is_of_message = match refusal.kind {
            RefusalKind::Invalid | RefusalKind::Conflict | RefusalKind::OverLimit => true,
            RefusalKind::NotFound => matches!(self.route, LinkRoute::ByTo),
            _ => false,
        };
        let error = Amqp10Error::from(refusal);
        let Some(id) = id.filter(|_| is_of_message) else { return Err(error) };
        context.send(&disposition(id, id, DeliveryState::Rejected(Rejected { error: Some(error.to_wire()) })));
        Ok(())
    }

    /// Sends one disposition for each run of deliveries that have the same outcome.
    pub fn send_outcomes(&mut self, session: &mut Session, channel: u16, connection: &mut ConnectionResources) {
        while let Some(confirm) = session.next_confirm()
            && let Some(unconfirmed) = &mut self.unconfirmed
        {
            let confirmed = unconfirmed.drain(..confirm.count as usize);
            let mut confirmed = confirmed.filter_map(|delivery| Some((delivery.id?, delivery.is_routed))).peekable();
            while let Some((first, is_routed)) = confirmed.next() {
                let mut last = first;
                while let Some((next, _)) = confirmed.next_if_eq(&(last.wrapping_add(1), is_routed)) {
                    last = next;
                }
                let outcome = match (confirm.is_accepted, is_routed) {
                    (true, true) => DeliveryState::Accepted,
                    (true, false) => DeliveryState::Released,
                    (false, _) => DeliveryState::Rejected(Rejected::default()),
                };
                connection.send(channel, &disposition(first, last, outcome));
            }
        }
    }
}

/// Settles deliveries that the client has sent. The ids may wrap.
pub fn disposition(first: u32, last: u32, outcome: DeliveryState<'_>) -> Disposition<'_> {
    let (last, state) = ((last != first).then_some(last), Some(outcome));
    Disposition { role: Role::Receiver, first, last, settled: true, state, batchable: false }
}
