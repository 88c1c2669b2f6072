//! Takes a client's PUBLISH packets, and routes their messages in order.
//!
//! Most messages are routed at once. One that is retained, or has QoS 2 in a lasting session, is held until the catalog
//! has saved it, and so are all that follow. A subscription that is made meanwhile therefore gets a retained message in
//! one of the two ways, and never in neither.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use wire::mqtt::{AckKind, Properties, Property, Publish, PublishHead, Qos, ReasonCode, Version};

use super::refusals::{report_unretained, retained_form, tolerate, too_large};
use super::replies::{OwedReplies, PublishTicket};
use super::unreleased::{Arrival, UnreleasedMessages};
use crate::catalog::Right;
use crate::catalog::mqtt::{InFlight, RetainedMessage};
use crate::client::{Client, ClientContext, IfUnroutable, Operation, Session};
use crate::frontend::mqtt::ending::{MqttEnding, Result, code_of};
use crate::frontend::mqtt::resources::{MqttResources, check_topic};
use crate::frontend::mqtt::saves::{SaveNumber, Saves};
use crate::frontend::mqtt::task::StepOutcome;
use crate::id::Name;
use crate::limits;
use crate::message::mqtt::{Envelope, ExactlyOnceId, PublishedMessage, routing_key_of};
use crate::message::{Message, MessageBatch, MessageCopier};
use crate::refusal::Refusal;

const BATCH_BYTES: usize = 16 << 10;
const BATCH_MESSAGES: usize = 256;
/// With this much held, or this many replies waiting for a save, no further packet is parsed.
const HELD_BYTES: usize = 1 << 20;
const HELD_MESSAGES: usize = 1024;

/// Everything that a publish touches.
pub struct PublishContext<'a, 'b> {
    pub session: &'a mut Session,
    pub saves: &'a mut Saves,
    pub connection: &'a mut MqttResources,
    pub core: &'a mut ClientContext<'b>,
    pub session_id: u64,
    /// Whether the session must recognise its own messages.
    pub has_no_local: bool,
}

#[derive(Debug)]
struct HeldMessage {
    message: Message,
    ticket: PublishTicket,
    save: SaveNumber,
    is_retained: bool,
    /// Why the message is not to be routed after all.
    refusal: Option<ReasonCode>,
}

/// Why the session is busy.
#[derive(Debug)]
enum PublishWait {
    /// The permission for the last of the held messages.
    Permission,
    /// A message goes to very many queues, or waits for a remote authorizer.
    Routing(PublishTicket),
}

#[derive(Debug, Default)]
pub struct Inbound {
    batch: MessageBatch<PublishTicket>,
    batched_count: usize,
    held: VecDeque<HeldMessage>,
    held_bytes: usize,
    /// The routing key of the last of the held messages, until the check of its permission has begun.
    unchecked_key: Option<Name>,
    /// The retained messages for the next save.
    unsaved: Vec<Arc<RetainedMessage>>,
    wait: Option<PublishWait>,
    replies: OwedReplies,
    has_confirms: bool,
    aliases: HashMap<u16, Box<str>>,
}

impl Inbound {
    pub fn load(&mut self, in_flight: &InFlight) {
        self.replies.unreleased = UnreleasedMessages::load(in_flight);
    }

    /// Returns the effort that this has taken.
    pub fn save(&self, in_flight: &mut InFlight) -> usize {
        self.replies.unreleased.save(in_flight);
        self.replies.unreleased.count() / 16
    }

    pub fn take_unsaved(&mut self) -> Vec<Arc<RetainedMessage>> {
        std::mem::take(&mut self.unsaved)
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    #[inline]
    pub fn holds_nothing(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether the next packet must wait.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.held.len() + self.replies.unsaved_count() >= HELD_MESSAGES
            || self.held_bytes >= HELD_BYTES
            || self.unchecked_key.is_some()
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    /// Frees the buffers of a client that publishes rarely.
    pub fn shrink(&mut self) {
        if self.held.is_empty() && self.replies.is_empty() {
            (self.batch, self.held) = Default::default();
            self.replies.shrink();
        }
    }

    /// For a connection that closes, and may not route what it has read.
    pub fn drop_held(&mut self) {
        (self.held, self.held_bytes, self.unchecked_key) = Default::default();
    }

    /// The caller must [route the batch](Inbound::route_batch) before it does anything else with the session.
    #[inline]
    pub fn take_publish(&mut self, Publish { head, payload }: Publish<'_>, at: &mut PublishContext<'_, '_>) -> Result {
        at.core.settings.check_body_size(payload.len() as u64).map_err(too_large)?;
        let ticket = PublishTicket { qos: head.qos, packet_id: head.packet_id };
        let settings = at.connection.settings();
        let published = PublishedMessage { qos: head.qos, ..PublishedMessage::plain(head.topic, payload) };
        let has_more = head.retain | !head.properties.is_empty() | (head.qos == Qos::ExactlyOnce) | at.has_no_local;
        if has_more | settings.annotates_client_id | settings.translates_sparkplug {
            return self.take_any_publish(head, payload, at);
        }
        check_topic(head.topic)?;
        self.route_or_hold(&published, ticket, SaveNumber::default(), at)
    }

    #[inline(never)]
    fn take_any_publish(&mut self, head: PublishHead<'_>, payload: &[u8], at: &mut PublishContext<'_, '_>) -> Result {
        let (aliased, properties) = self.resolve_alias(&head, at.connection.settings().topic_alias_maximum)?;
        let topic = aliased.as_deref().unwrap_or(head.topic);
        check_topic(topic)?;
        if head.retain && !at.connection.settings().retains_messages && at.connection.output.version == Version::V5 {
            return Err(MqttEnding::refused(ReasonCode::RetainNotSupported, "this broker retains no messages"));
        }
        let mut envelope =
            Envelope { retain: head.retain, sender: at.has_no_local.then_some(at.session_id), ..Envelope::default() };
        let mut save = SaveNumber::default();
        if head.qos == Qos::ExactlyOnce {
            if head.retain {
                self.replies.unreleased.doubt(head.packet_id);
            }
            let sequence = match self.replies.unreleased.take_publish(head.packet_id) {
                Arrival::New(sequence) => {
                    save = at.saves.request_for_in_flight();
                    sequence
                }
                Arrival::Repeated(sequence) => sequence,
                Arrival::BeingRouted => return Ok(()),
                Arrival::Confirmed => {
                    at.connection.output.ack(AckKind::PubRec, head.packet_id, ReasonCode::Success);
                    return Ok(());
                }
            };
            envelope.exactly_once = Some(ExactlyOnceId { publisher: at.session_id, sequence });
            envelope.may_be_repeated = at.saves.keeps_in_flight;
        }
        let client_id = at.connection.settings().annotates_client_id.then(|| at.connection.client_id().clone());
        let topic = at.connection.take_topic(topic);
        let published = PublishedMessage {
            topic: &topic,
            payload,
            qos: head.qos,
            properties,
            envelope,
            client_id: client_id.as_deref(),
        };
        self.route_or_hold(&published, PublishTicket { qos: head.qos, packet_id: head.packet_id }, save, at)
    }

    /// Returns the topic if only an alias names it, and the properties unless that alias is the only one.
    fn resolve_alias<'a>(&mut self, head: &PublishHead<'a>, most: u16) -> Result<(Option<Box<str>>, Properties<'a>)> {
        let alias = head.properties.iter().find_map(|property| match property {
            Property::TopicAlias(alias) => Some(alias),
            _ => None,
        });
        let violation = |reason| MqttEnding::refused(ReasonCode::ProtocolError, reason);
        if head.properties.iter().any(|property| matches!(property, Property::SubscriptionIdentifier(_))) {
            return Err(violation("only a server's PUBLISH may have a subscription identifier"));
        }
        let Some(alias) = alias else { return Ok((None, head.properties)) };
        if alias > most {
            return Err(MqttEnding::refused(ReasonCode::TopicAliasInvalid, format!("the highest alias is {most}")));
        }
        let properties = if head.properties.iter().count() == 1 { Properties::NONE } else { head.properties };
        if !head.topic.is_empty() {
            self.aliases.insert(alias, head.topic.into());
            return Ok((None, properties));
        }
        let topic = self.aliases.get(&alias).ok_or_else(|| violation("the topic alias has not been set"))?;
        Ok((Some(topic.clone()), properties))
    }

    #[inline(always)]
    fn route_or_hold(
        &mut self,
        published: &PublishedMessage<'_>,
        ticket: PublishTicket,
        save: SaveNumber,
        at: &mut PublishContext<'_, '_>,
    ) -> Result {
        if !published.fits_batch() || !self.held.is_empty() {
            return self.route_or_hold_alone(published, ticket, save, at);
        }
        if self.batch.is_empty() {
            self.batch.reserve(published.payload.len() + 64);
        }
        published.add_to(&mut self.batch, at.connection.settings().exchange.as_bytes(), ticket);
        self.batched_count += 1;
        if self.batch.bytes() >= BATCH_BYTES || self.batched_count >= BATCH_MESSAGES {
            self.route_batch(at)
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn route_or_hold_alone(
        &mut self,
        published: &PublishedMessage<'_>,
        ticket: PublishTicket,
        save: SaveNumber,
        at: &mut PublishContext<'_, '_>,
    ) -> Result {
        self.route_batch(at)?;
        at.core.outbox.charge(1 + (published.payload.len() + 16 * published.properties.bytes().len()) / 1024);
        let settings = at.connection.settings();
        let message = published.to_message(settings.exchange.as_bytes(), at.core.wall_time())?;
        let is_retained = published.envelope.retain && settings.retains_messages;
        // Routing checks only as much of a long topic as fits a routing key, and comes too late for a retained message.
        let needs_check = is_retained || published.topic.len() > limits::NAME_BYTES;
        let key = needs_check.then(|| routing_key_of(published.topic).as_str().into());
        self.hold(HeldMessage { message, ticket, save, is_retained, refusal: None });
        self.unchecked_key = key;
        self.go_on(at)
    }

    fn hold(&mut self, publish: HeldMessage) {
        self.held_bytes += publish.message.weight();
        self.held.push_back(publish);
    }

    #[inline]
    pub fn route_batch(&mut self, at: &mut PublishContext<'_, '_>) -> Result {
        if self.batch.is_empty() {
            return Ok(());
        }
        let mut batch = std::mem::take(&mut self.batch);
        let (mut messages, mut result) = (batch.drain(), Ok(()));
        while result.is_ok()
            && let Some((mut message, ticket)) = messages.next_if(|_| true)
        {
            if self.wait.is_none() {
                result = self.route(&message, ticket, at);
            } else {
                MessageCopier::default().detach(&mut message);
                self.hold(HeldMessage {
                    message,
                    ticket,
                    save: SaveNumber::default(),
                    is_retained: false,
                    refusal: None,
                });
            }
        }
        drop(messages);
        (self.batch, self.batched_count) = (batch, 0);
        result
    }

    #[inline(always)]
    fn route(&mut self, message: &Message, ticket: PublishTicket, at: &mut PublishContext<'_, '_>) -> Result {
        if ticket.qos != Qos::AtMostOnce && !std::mem::replace(&mut self.has_confirms, true) {
            at.session.enable_confirms()?;
        }
        at.core.outbox.charge(1);
        match at.session.publish(message, IfUnroutable::Drop, &mut at.connection.client, at.core) {
            Ok(()) if at.session.is_busy() => self.wait = Some(PublishWait::Routing(ticket)),
            Ok(()) if self.has_confirms => self.replies.expect_confirm(ticket, at.session.has_routed()),
            Ok(()) => {}
            Err(refusal) => {
                let code = tolerate(refusal, at.connection).inspect_err(|_| self.drop_held())?;
                self.replies.refuse(ticket, code);
            }
        }
        Ok(())
    }

    /// Whether [`Inbound::go_on`] has something to do.
    #[inline]
    pub fn can_go_on(&self, saves: &Saves, client: &Client) -> bool {
        let may_route = |next: &HeldMessage| {
            saves.has_finished(next.save) && !client.is_throttled() && client.held_up_batch().is_none()
        };
        self.wait.is_none() && (self.unchecked_key.is_some() || self.held.front().is_some_and(may_route))
    }

    /// Checks the permission for the last of the held messages, and routes the first if its save has finished. The
    /// session must be idle, unless this has made it busy.
    pub fn go_on(&mut self, at: &mut PublishContext<'_, '_>) -> Result {
        if self.wait.is_none()
            && let Some(key) = self.unchecked_key.take()
        {
            let check =
                Operation::CheckKey { right: Right::Write, exchange: at.connection.settings().exchange.clone(), key };
            self.wait = Some(PublishWait::Permission);
            if let Some(outcome) = at.session.start(check, &mut at.connection.client, at.core).transpose() {
                self.end_wait(outcome.map(drop), at)?;
            }
        }
        if self.can_go_on(at.saves, &at.connection.client)
            && let Some(HeldMessage { message, ticket, refusal, .. }) = self.held.pop_front()
        {
            self.held_bytes -= message.weight();
            match refusal {
                Some(code) => self.replies.refuse(ticket, code),
                None => self.route(&message, ticket, at)?,
            }
        }
        Ok(())
    }

    /// The session is idle again.
    pub fn end_wait(&mut self, outcome: StepOutcome, at: &mut PublishContext<'_, '_>) -> Result {
        let wait = self.wait.take();
        let refusal = outcome.err().map(|refusal| tolerate(refusal, at.connection)).transpose();
        if refusal.is_err() {
            // The connection closes, and routes only what has come before the refused message.
            let kept =
                if matches!(wait, Some(PublishWait::Permission)) { self.held.len().saturating_sub(1) } else { 0 };
            self.held_bytes -= self.held.drain(kept..).map(|held| held.message.weight()).sum::<usize>();
            self.unchecked_key = None;
        }
        match (wait, refusal?) {
            (Some(PublishWait::Routing(ticket)), Some(code)) => self.replies.refuse(ticket, code),
            (Some(PublishWait::Routing(ticket)), None) if self.has_confirms => {
                self.replies.expect_confirm(ticket, at.session.has_routed());
            }
            (Some(PublishWait::Permission), refusal) => self.follow_permission(refusal, at)?,
            _ => {}
        }
        Ok(())
    }

    fn follow_permission(&mut self, refusal: Option<ReasonCode>, at: &mut PublishContext<'_, '_>) -> Result {
        let Some(held) = self.held.back_mut() else { return Ok(()) };
        held.refusal = refusal;
        held.is_retained &= refusal.is_none();
        if !held.is_retained {
            return Ok(());
        }
        match retained_form(&held.message, at.connection, at.core) {
            Ok(retained) => {
                held.save = at.saves.request();
                self.unsaved.push(retained.into());
                Ok(())
            }
            Err(refusal) => {
                (held.is_retained, held.refusal) = (false, Some(code_of(&refusal)));
                report_unretained(refusal, at.connection)
            }
        }
    }

    /// The save that has just finished has had no room for its retained messages. They are not routed either.
    pub fn refuse_retained(&mut self, refusal: Refusal, saves: &Saves, connection: &MqttResources) -> Result {
        for held in self.held.iter_mut().filter(|held| saves.is_last_finished(held.save)) {
            if held.is_retained && !held.message.body().is_empty() {
                held.refusal = Some(ReasonCode::QuotaExceeded);
            }
        }
        report_unretained(refusal, connection)
    }

    /// Takes a PUBREL.
    pub fn release(&mut self, packet_id: u16, saves: &mut Saves) {
        self.replies.release(packet_id, saves);
    }

    pub fn send_replies(
        &mut self,
        session: &mut Session,
        is_closing: bool,
        saves: &mut Saves,
        connection: &mut MqttResources,
    ) {
        // A message that is still being routed has no entry among the replies yet.
        if !matches!(self.wait, Some(PublishWait::Routing(_))) && session.take_confirm_notice() {
            while let Some(confirm) = session.next_confirm() {
                self.replies.take_confirm(confirm, is_closing, saves, &mut connection.output);
            }
        }
        self.replies.send_due(saves, &mut connection.output);
    }
}
