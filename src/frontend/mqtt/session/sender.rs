//! Passes the deliveries of one run on to the client, on the terms of the subscriptions that they match.

use super::SessionState;
use crate::catalog::mqtt::{SessionQueue, SubscriptionTerms};
use crate::client::{Congestion, Delivered};
use crate::command::Settlement;
use crate::frontend::mqtt::outbound::{DeliveryContext, OutgoingFlags, write_publish};
use crate::frontend::mqtt::packet_output::PacketOutput;
use crate::frontend::mqtt::subscriptions::DeliveryTerms;
use crate::id::{Millis, Name};
use crate::message::mqtt::{Envelope, TopicBuffer};

pub struct RunSender<'a> {
    pub state: &'a mut SessionState,
    pub output: &'a mut PacketOutput,
    /// Whether messages that need a settlement may be sent now.
    pub may_send: bool,
    /// The time of the wall clock.
    pub now: Millis,
}

impl RunSender<'_> {
    #[inline(always)]
    pub fn take(&mut self, delivered: Delivered<'_>, buffer: &mut TopicBuffer) -> Congestion {
        match SessionQueue::with_name(delivered.consumer_tag) {
            Some(SessionQueue::Qos0) => self.take_without_ack(delivered, buffer),
            queue => self.take_with_ack(delivered, queue, buffer),
        }
    }

    /// Takes a message of the QoS 0 queue, which needs no settlement. Where such messages are dropped, the queue is never
    /// held back.
    #[inline(always)]
    fn take_without_ack(&mut self, Delivered { message, .. }: Delivered<'_>, buffer: &mut TopicBuffer) -> Congestion {
        let most_waiting = self.output.settings.mailbox_soft_limit.filter(|_| !self.state.is_lasting());
        let envelope = Envelope::of(message).unwrap_or_default();
        let is_own = envelope.sender == Some(self.state.id);
        if let Some(topic) = envelope.topic_in(message, buffer)
            && let Some(terms) = self.state.subscriptions.terms_for(SessionQueue::Qos0, topic, is_own)
            && !most_waiting.is_some_and(|most| self.state.slow_reader.drops_next(most, self.output))
        {
            let flags = OutgoingFlags::new(message, &envelope, terms, false);
            write_publish((message, &envelope, topic), &flags, self.output, self.now);
        }
        if most_waiting.is_some() { Congestion::Clear } else { self.output.socket.congestion() }
    }

    /// `queue` is `None` for that of a shared subscription.
    #[inline(never)]
    fn take_with_ack(
        &mut self,
        delivered: Delivered<'_>,
        queue: Option<SessionQueue>,
        buffer: &mut TopicBuffer,
    ) -> Congestion {
        let Delivered { consumer_tag, delivery_tag, redelivered, message } = delivered;
        let envelope = Envelope::of(message).unwrap_or_default();
        let topic = envelope.topic_in(message, buffer);
        let terms = topic.and_then(|topic| match queue {
            Some(queue) => self.state.subscriptions.terms_for(queue, topic, envelope.sender == Some(self.state.id)),
            None => Some(self.shared_terms(consumer_tag)),
        });
        let SessionState { outbound, saves, window, .. } = self.state;
        match (topic, terms) {
            (None, _) => outbound.get().skip(delivery_tag, Settlement::Discard),
            (_, None) => outbound.get().skip(delivery_tag, Settlement::Ack),
            (Some(topic), Some(terms)) => {
                let (flags, id) =
                    (OutgoingFlags::new(message, &envelope, terms, redelivered), queue.and(envelope.exactly_once));
                let at = &mut DeliveryContext { output: self.output, saves, window: *window, now: self.now };
                outbound.get().take_delivery((message, &envelope, topic), (flags, delivery_tag, id), self.may_send, at);
            }
        }
        if outbound.get().is_congested() { Congestion::Congested } else { self.output.socket.congestion() }
    }

    fn shared_terms(&self, queue: &Name) -> DeliveryTerms {
        let subscription = self.state.subscriptions.find_shared(queue);
        subscription.map_or(SubscriptionTerms::of_queue(SessionQueue::Qos1), |subscription| subscription.terms).into()
    }
}
