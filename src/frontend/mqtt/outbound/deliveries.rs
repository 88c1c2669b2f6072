//! Sends a client the messages that need a packet identifier or a settlement, in order and within its Receive Maximum.
//!
//! A message first waits for room in that window, and at QoS 2 then waits until its packet identifier has been saved.

use std::collections::VecDeque;

use foldhash::HashMap;
use wire::mqtt::{Ack, AckKind, Qos, ReasonCode};

use super::exactly_once::{ExactlyOnceDeliveries, Redelivery};
use super::outgoing_message::{OutgoingFlags, write_publish};
use crate::catalog::mqtt::{InFlight, RetainedCursor, RetainedMessages, RetainedStep, SubscriptionTerms};
use crate::command::Settlement;
use crate::frontend::mqtt::packet_output::PacketOutput;
use crate::frontend::mqtt::saves::{SaveNumber, Saves};
use crate::id::{Millis, Name};
use crate::limits;
use crate::message::mqtt::{Envelope, ExactlyOnceId, TopicBuffer};
use crate::message::{Message, MessageCopier};

/// Everything that sending a message touches.
pub struct DeliveryContext<'a> {
    pub output: &'a mut PacketOutput,
    pub saves: &'a mut Saves,
    /// The most messages that the client may have unacknowledged.
    pub window: u16,
    /// The time of the wall clock.
    pub now: Millis,
}

#[derive(Debug)]
struct WaitingMessage {
    message: Message,
    flags: OutgoingFlags,
    /// `None` for a retained message.
    tag: Option<u64>,
    /// Present if the message has been published at QoS 2, and comes from the session's own queue.
    id: Option<ExactlyOnceId>,
}

/// A QoS 1 message that has been sent.
#[derive(Debug)]
struct UnacknowledgedMessage {
    tag: Option<u64>,
    /// Rises with each message.
    order: u64,
}

/// What follows a save, once a QoS 2 message has had its PUBREC.
#[derive(Debug)]
struct Release {
    save: SaveNumber,
    packet_id: u16,
    tag: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Outbound {
    /// The messages that wait for room in the window.
    arrived: VecDeque<WaitingMessage>,
    /// The weight of those among them that come from queues.
    arrived_bytes: usize,
    has_retained_arrived: bool,
    /// The messages that have their packet identifiers, and wait for a save.
    numbered: VecDeque<(SaveNumber, WaitingMessage)>,
    unacknowledged: HashMap<u16, UnacknowledgedMessage>,
    exactly_once: ExactlyOnceDeliveries,
    releases: VecDeque<Release>,
    last_packet_id: u16,
    last_order: u64,
    last_tag: u64,
    /// The identifiers under which the last connection has sent the QoS 1 messages that are about to come again.
    former_packet_ids: VecDeque<u16>,
    /// The subscriptions whose retained messages have yet to be sent.
    searches: VecDeque<(Name, RetainedCursor, SubscriptionTerms)>,
    /// For the session, as soon as it is idle.
    settlements: Vec<(u64, Settlement)>,
}

impl Outbound {
    pub fn load(&mut self, in_flight: &InFlight, saves: &mut Saves) {
        self.former_packet_ids = in_flight.unacknowledged.iter().copied().collect();
        for packet_id in self.exactly_once.load(in_flight) {
            let save = saves.request_for_in_flight();
            self.releases.push_back(Release { save, packet_id, tag: None });
        }
    }

    pub fn save_exactly_once(&self, in_flight: &mut InFlight) {
        self.exactly_once.save(in_flight);
    }

    /// The identifiers of QoS 1 are saved only when the connection ends, since losing them loses no message.
    pub fn save_at_least_once(&self, in_flight: &mut InFlight) {
        let mut from_queues = Vec::from_iter(self.unacknowledged.iter().filter(|(_, message)| message.tag.is_some()));
        from_queues.sort_unstable_by_key(|(_, message)| message.order);
        in_flight.unacknowledged = from_queues.into_iter().map(|(packet_id, _)| *packet_id).collect();
    }

    /// Frees the buffers of a client that gets messages rarely.
    pub fn shrink(&mut self) {
        self.arrived.shrink_to_fit();
        self.numbered.shrink_to_fit();
        self.unacknowledged.shrink_to_fit();
        self.releases.shrink_to_fit();
        self.searches.shrink_to_fit();
        self.settlements.shrink_to_fit();
    }

    /// Whether it has nothing to send, to wait for or to remember.
    pub fn is_unused(&self) -> bool {
        self.has_none_waiting()
            && self.unacknowledged.is_empty()
            && self.exactly_once.is_empty()
            && self.releases.is_empty()
            && self.former_packet_ids.is_empty()
            && self.searches.is_empty()
            && self.settlements.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        self.arrived_bytes
    }

    /// Whether so much waits for room in the window that the queues must hold their messages back.
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.arrived_bytes >= limits::CONGESTED_BYTES
    }

    #[inline]
    fn has_none_waiting(&self) -> bool {
        self.arrived.is_empty() && self.numbered.is_empty()
    }

    #[inline]
    fn has_room(&self, qos: Qos, window: u16) -> bool {
        let unacknowledged = self.unacknowledged.len() + self.exactly_once.unacknowledged_count();
        // Some identifiers are left for the QoS 2 messages that do not count, so that a free one is always found.
        let most = usize::from(window).min(usize::from(u16::MAX) - 4 * limits::EXACTLY_ONCE_DELIVERIES);
        qos == Qos::AtMostOnce || unacknowledged < most && (qos == Qos::AtLeastOnce || self.exactly_once.has_room())
    }

    /// Takes a delivery that is not to be sent.
    pub fn skip(&mut self, tag: u64, settlement: Settlement) {
        self.settlements.push((tag, settlement));
    }

    /// Takes a delivery. It is not sent at once unless `may_send`.
    #[inline]
    pub fn take_delivery(
        &mut self,
        parts @ (message, ..): (&Message, &Envelope<'_>, &str),
        (mut flags, tag, id): (OutgoingFlags, u64, Option<ExactlyOnceId>),
        may_send: bool,
        at: &mut DeliveryContext<'_>,
    ) {
        self.last_tag = tag;
        if may_send
            && id.is_none()
            && flags.qos < Qos::ExactlyOnce
            && self.has_none_waiting()
            && self.has_room(flags.qos, at.window)
        {
            self.number_at_least_once(&mut flags, Some(tag));
            return self.send(parts, &flags, Some(tag), at);
        }
        let mut message = message.clone();
        MessageCopier::default().detach(&mut message);
        self.arrived_bytes += message.weight();
        self.arrived.push_back(WaitingMessage { message, flags, tag: Some(tag), id });
    }

    /// Does nothing at QoS 0.
    #[inline]
    fn number_at_least_once(&mut self, flags: &mut OutgoingFlags, tag: Option<u64>) {
        if flags.qos == Qos::AtLeastOnce {
            if !flags.dup && tag.is_some() {
                self.former_packet_ids.clear();
            }
            let former = if flags.dup { self.former_packet_ids.pop_front() } else { None };
            flags.packet_id = former.filter(|id| self.is_free(*id)).unwrap_or_else(|| self.next_packet_id());
            self.last_order += 1;
            self.unacknowledged.insert(flags.packet_id, UnacknowledgedMessage { tag, order: self.last_order });
        }
    }

    #[inline]
    fn is_free(&self, packet_id: u16) -> bool {
        packet_id != 0 && !self.unacknowledged.contains_key(&packet_id) && !self.exactly_once.uses(packet_id)
    }

    #[inline]
    fn next_packet_id(&mut self) -> u16 {
        loop {
            self.last_packet_id = self.last_packet_id.wrapping_add(1);
            if self.is_free(self.last_packet_id) {
                return self.last_packet_id;
            }
        }
    }

    /// A message that is too large for the client counts as refused by it.
    #[inline]
    fn send(
        &mut self,
        parts: (&Message, &Envelope<'_>, &str),
        flags: &OutgoingFlags,
        tag: Option<u64>,
        at: &mut DeliveryContext<'_>,
    ) {
        let is_sent = write_publish(parts, flags, at.output, at.now);
        let kind = match flags.qos {
            Qos::AtMostOnce => return self.settle(tag, is_sent),
            _ if is_sent => return,
            Qos::AtLeastOnce => AckKind::PubAck,
            Qos::ExactlyOnce => AckKind::PubRec,
        };
        self.take_ack(Ack::new(kind, flags.packet_id, ReasonCode::UnspecifiedError), at);
    }

    /// As in RabbitMQ, a message that the client refuses is dead-lettered.
    #[inline]
    fn settle(&mut self, tag: Option<u64>, is_accepted: bool) {
        if let Some(tag) = tag {
            self.settlements.push((tag, if is_accepted { Settlement::Ack } else { Settlement::Discard }));
        }
    }

    /// Takes a PUBACK, a PUBREC or a PUBCOMP. One for an identifier that is not in use changes nothing.
    #[inline]
    pub fn take_ack(&mut self, Ack { kind, packet_id, reason }: Ack<'_>, at: &mut DeliveryContext<'_>) {
        let is_accepted = !reason.code.is_error();
        // A message that has not been sent cannot have been answered.
        if self.numbered.iter().any(|(_, waiting)| waiting.flags.packet_id == packet_id && !waiting.flags.dup) {
            return;
        }
        match kind {
            AckKind::PubAck => {
                let tag = self.unacknowledged.remove(&packet_id).and_then(|message| message.tag);
                self.settle(tag, is_accepted);
            }
            AckKind::PubRec => self.take_pubrec(packet_id, is_accepted, at),
            AckKind::PubComp | AckKind::PubRel => {
                if self.releases.iter().all(|release| release.packet_id != packet_id || release.tag.is_none()) {
                    self.exactly_once.complete(packet_id, at.saves.keeps_in_flight);
                }
            }
        }
    }

    fn take_pubrec(&mut self, packet_id: u16, is_accepted: bool, at: &mut DeliveryContext<'_>) {
        let Some(tag) = self.exactly_once.release(packet_id) else {
            if is_accepted {
                at.output.ack(AckKind::PubRel, packet_id, ReasonCode::PacketIdentifierNotFound);
            }
            return;
        };
        // An answer to the PUBLISH of an earlier connection makes it needless, and wrong, to send that again.
        self.numbered.retain(|(_, waiting)| waiting.flags.packet_id != packet_id);
        if !is_accepted {
            self.settle(tag, false);
            self.exactly_once.complete(packet_id, at.saves.keeps_in_flight);
        } else if self.releases.iter().all(|release| release.packet_id != packet_id) {
            self.releases.push_back(Release { save: at.saves.request_for_in_flight(), packet_id, tag });
        }
    }

    /// Whether [`Outbound::go_on`] has something to do.
    #[inline]
    pub fn can_go_on(&self, saves: &Saves, window: u16) -> bool {
        self.releases.front().is_some_and(|release| saves.has_finished(release.save))
            || self.numbered.front().is_some_and(|(save, _)| saves.has_finished(*save))
            || self.arrived.front().is_some_and(|next| self.can_number(next, window))
    }

    fn can_number(&self, next: &WaitingMessage, window: u16) -> bool {
        match next.id.filter(|id| self.exactly_once.knows(*id)) {
            Some(id) => !self.exactly_once.awaits_resending(id) || self.has_room(Qos::AtLeastOnce, window),
            None => self.has_room(next.flags.qos, window),
        }
    }

    /// Sends all that need not wait any more.
    pub fn go_on(&mut self, at: &mut DeliveryContext<'_>) {
        while let Some(Release { packet_id, tag, .. }) = self.releases.pop_front_if(|it| at.saves.has_finished(it.save))
        {
            self.settle(tag, true);
            at.output.ack(AckKind::PubRel, packet_id, ReasonCode::Success);
        }
        while self.arrived.front().is_some_and(|next| self.can_number(next, at.window))
            && let Some(next) = self.arrived.pop_front()
        {
            match next.tag {
                Some(_) => self.arrived_bytes -= next.message.weight(),
                None => self.has_retained_arrived = false,
            }
            self.number(next, at.saves);
        }
        let mut buffer = TopicBuffer::default();
        while let Some((_, next)) = self.numbered.pop_front_if(|(save, _)| at.saves.has_finished(*save)) {
            let envelope = Envelope::of(&next.message).unwrap_or_default();
            let topic = envelope.topic_in(&next.message, &mut buffer).expect("only a message with a topic waits");
            self.send((&next.message, &envelope, topic), &next.flags, next.tag, at);
        }
    }

    fn number(&mut self, mut next: WaitingMessage, saves: &mut Saves) {
        let mut save = SaveNumber::default();
        if let Some((id, tag)) = next.id.zip(next.tag) {
            match self.exactly_once.take_redelivery(id, tag) {
                Some(Redelivery::Settle(tag)) => return self.skip(tag, Settlement::Ack),
                Some(Redelivery::Resend(packet_id)) => {
                    (next.flags.qos, next.flags.dup, next.flags.packet_id) = (Qos::ExactlyOnce, true, packet_id);
                    return self.numbered.push_back((save, next));
                }
                None if next.flags.qos == Qos::ExactlyOnce => self.follow_new_message(tag, &next.flags, saves),
                None => {}
            }
        }
        if next.flags.qos == Qos::ExactlyOnce {
            // The client has never been sent this message, whatever its queue says.
            (next.flags.dup, next.flags.packet_id) = (false, self.next_packet_id());
            self.exactly_once.begin(next.flags.packet_id, next.id, next.tag);
            save = saves.request_for_in_flight();
        }
        self.number_at_least_once(&mut next.flags, next.tag);
        self.numbered.push_back((save, next));
    }

    /// A redelivered message may have been sent at QoS 1 under a former subscription, so it says nothing about the
    /// messages that have yet to come again.
    fn follow_new_message(&mut self, tag: u64, flags: &OutgoingFlags, saves: &mut Saves) {
        self.exactly_once.follow_new_message(tag);
        if !flags.dup || self.exactly_once.has_too_many_unresolved() {
            for packet_id in self.exactly_once.release_unresolved() {
                self.releases.push_back(Release { save: saves.request_for_in_flight(), packet_id, tag: None });
            }
        }
    }

    /// For a session that ends. No other member of a shared subscription may get a message that this client has been
    /// sent at QoS 2, so such a message is not requeued.
    pub fn settle_sent_exactly_once(&mut self) {
        for Release { tag, .. } in std::mem::take(&mut self.releases) {
            self.settle(tag, true);
        }
        for (packet_id, tag) in self.exactly_once.unrecorded_shared() {
            if self.numbered.iter().all(|(_, waiting)| waiting.flags.packet_id != packet_id) {
                self.settlements.push((tag, Settlement::Discard));
            }
        }
    }

    #[inline]
    pub fn has_settlements(&self) -> bool {
        !self.settlements.is_empty()
    }

    #[inline]
    pub fn take_settlements(&mut self) -> impl Iterator<Item = (u64, Settlement)> {
        self.settlements.drain(..)
    }

    #[inline]
    pub fn needs_sync(&self) -> bool {
        self.exactly_once.needs_sync()
    }

    /// The settlements must have been taken.
    pub fn begin_sync(&mut self) {
        self.exactly_once.begin_sync();
    }

    pub fn end_sync(&mut self) {
        self.exactly_once.end_sync(self.last_tag);
    }

    /// Begins to send the retained messages for a subscription, or begins again.
    pub fn send_retained(&mut self, filter: &Name, terms: SubscriptionTerms) {
        self.stop_retained(filter);
        self.searches.push_back((filter.clone(), RetainedCursor::new(filter), terms));
    }

    pub fn stop_retained(&mut self, filter: &Name) {
        self.searches.retain(|(searched, ..)| searched != filter);
    }

    /// Retained messages take turns with those from the queues, and are read only as fast as the client takes them.
    #[inline]
    pub fn can_search(&self, output: &PacketOutput) -> bool {
        !self.searches.is_empty()
            && !self.has_retained_arrived
            && self.numbered.len() < limits::EXACTLY_ONCE_DELIVERIES
            && !output.is_congested()
    }

    /// Takes one step of the first search. `session_id` is that of this session.
    pub fn search(&mut self, retained: &RetainedMessages, session_id: u64, at: &mut DeliveryContext<'_>) {
        let Some((_, cursor, terms)) = self.searches.front_mut() else { return };
        let message = match cursor.step(retained) {
            RetainedStep::Found(found) if found.expires_at() > at.now => found.message(),
            RetainedStep::Found(_) | RetainedStep::Skipped => return,
            RetainedStep::Ended => return drop(self.searches.pop_front()),
        };
        let envelope = Envelope::of(&message).unwrap_or_default();
        if terms.no_local && envelope.sender == Some(session_id) {
            return;
        }
        let mut flags = OutgoingFlags::new(&message, &envelope, (*terms).into(), false);
        flags.retain = true;
        if let Some(topic) = envelope.topic_in(&message, &mut TopicBuffer::default()) {
            // Messages from the QoS 0 queue never wait, and an older retained one must not come after them.
            if terms.qos == Qos::AtMostOnce {
                return self.send((&message, &envelope, topic), &flags, None, at);
            }
            self.has_retained_arrived = true;
            self.arrived.push_back(WaitingMessage { message: message.clone(), flags, tag: None, id: None });
        }
    }
}
