//! The QoS 2 messages that are on their way to a client.
//!
//! In a lasting session, a message's packet identifier is saved before its PUBLISH is sent, and its PUBREC is saved before
//! the PUBREL is sent. A queue delivers a message again whenever a crash has lost its ack, so the message is remembered
//! until that cannot happen any more. Two facts show that:
//!
//! - A queue delivers the messages that it has got back before any that it has never delivered.
//! - A sync ends only when the acks before it are on disk, or when their messages are back in the queue.

use crate::catalog::mqtt::{DeliveryStage, InFlight, SentMessage};
use crate::limits;
use crate::message::mqtt::ExactlyOnceId;

/// A sync is asked for when this many completed messages wait for one.
const COMPLETED_PER_SYNC: usize = 16;

#[derive(Debug)]
struct OpenDelivery {
    sent: SentMessage,
    /// The tag that has yet to be settled.
    tag: Option<u64>,
    /// Whether this connection has sent the PUBLISH, so that it counts against the client's Receive Maximum.
    is_counted: bool,
}

impl OpenDelivery {
    /// Whether an earlier connection has begun to send the message, and its queue has not delivered it again.
    fn is_unresolved(&self) -> bool {
        self.sent.stage == DeliveryStage::Published && !self.is_counted
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum AckProgress {
    Unsynced,
    Syncing,
    /// The sync has ended after the delivery with this tag, or with 0 in an earlier connection.
    SyncedAfter(u64),
}

/// What is to be done with a delivered message that has been seen before.
#[derive(Debug, PartialEq, Eq)]
pub enum Redelivery {
    /// An earlier connection has begun it. The PUBLISH is sent again with this packet identifier.
    Resend(u16),
    /// The client has the message, and this tag is only to be acked.
    Settle(u64),
}

#[derive(Debug, Default)]
pub struct ExactlyOnceDeliveries {
    open: Vec<OpenDelivery>,
    completed: Vec<(ExactlyOnceId, AckProgress)>,
}

impl ExactlyOnceDeliveries {
    /// Returns the packet identifiers whose PUBREL is to be sent. A retained message is not sent a second time.
    pub fn load(&mut self, in_flight: &InFlight) -> Vec<u16> {
        for &(mut sent) in &in_flight.sent {
            match (sent.stage, sent.message) {
                (DeliveryStage::Completed, id) => self.completed.extend(id.map(|id| (id, AckProgress::Unsynced))),
                (DeliveryStage::Synced, id) => self.completed.extend(id.map(|id| (id, AckProgress::SyncedAfter(0)))),
                (_, id) => {
                    if id.is_none() {
                        sent.stage = DeliveryStage::Released;
                    }
                    self.open.push(OpenDelivery { sent, tag: None, is_counted: false });
                }
            }
        }
        let released = self.open.iter().filter(|open| open.sent.stage == DeliveryStage::Released);
        released.map(|open| open.sent.packet_id).collect()
    }

    pub fn save(&self, in_flight: &mut InFlight) {
        let completed = self.completed.iter().map(|(id, progress)| SentMessage {
            packet_id: 0,
            message: Some(*id),
            stage: match progress {
                AckProgress::SyncedAfter(_) => DeliveryStage::Synced,
                AckProgress::Unsynced | AckProgress::Syncing => DeliveryStage::Completed,
            },
        });
        in_flight.sent = completed.chain(self.open.iter().map(|open| open.sent)).collect();
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.completed.is_empty()
    }

    #[inline]
    pub fn unacknowledged_count(&self) -> usize {
        self.open.iter().filter(|open| open.is_counted).count()
    }

    /// Those that an earlier connection has left unresolved do not count, since a new message releases them.
    pub fn has_room(&self) -> bool {
        let is_active = |open: &&OpenDelivery| open.is_counted || open.sent.stage == DeliveryStage::Released;
        self.open.iter().filter(is_active).count() < limits::EXACTLY_ONCE_DELIVERIES
    }

    #[inline]
    pub fn uses(&self, packet_id: u16) -> bool {
        self.open.iter().any(|open| open.sent.packet_id == packet_id)
    }

    pub fn knows(&self, id: ExactlyOnceId) -> bool {
        self.open.iter().any(|open| open.sent.message == Some(id)) || self.completed.iter().any(|it| it.0 == id)
    }

    /// Whether an earlier connection has begun to send the message, and this one has yet to.
    pub fn awaits_resending(&self, id: ExactlyOnceId) -> bool {
        self.open.iter().any(|open| open.sent.message == Some(id) && open.is_unresolved())
    }

    /// `None` for a message that has not been seen before.
    pub fn take_redelivery(&mut self, id: ExactlyOnceId, tag: u64) -> Option<Redelivery> {
        if let Some((_, progress)) = self.completed.iter_mut().find(|(completed, _)| *completed == id) {
            *progress = AckProgress::Unsynced;
            return Some(Redelivery::Settle(tag));
        }
        let open = self.open.iter_mut().find(|open| open.sent.message == Some(id))?;
        if open.sent.stage == DeliveryStage::Released {
            return Some(Redelivery::Settle(tag));
        }
        open.is_counted = true;
        // With a tag already, the queue has got a new leader, to which the former tag means nothing.
        Some(open.tag.replace(tag).map_or(Redelivery::Resend(open.sent.packet_id), Redelivery::Settle))
    }

    /// The session's queue has delivered a message that is to be sent at QoS 2 for the first time, so no older message
    /// of that kind will come from it.
    pub fn follow_new_message(&mut self, tag: u64) {
        self.completed.retain(|(_, progress)| !matches!(progress, AckProgress::SyncedAfter(last) if *last < tag));
    }

    /// Whether so many messages have failed to come again that their packet identifiers must be freed.
    pub fn has_too_many_unresolved(&self) -> bool {
        self.open.iter().filter(|open| open.is_unresolved()).count() > limits::EXACTLY_ONCE_DELIVERIES
    }

    /// Returns the packet identifiers of the messages that have left the queue unacknowledged, such as by expiring.
    /// They get a PUBREL. The client may never have got such a message, so it counts as a new one if it does come
    /// again.
    pub fn release_unresolved(&mut self) -> Vec<u16> {
        Vec::from_iter(self.open.iter_mut().filter(|open| open.is_unresolved()).map(|open| {
            (open.sent.stage, open.sent.message) = (DeliveryStage::Released, None);
            open.sent.packet_id
        }))
    }

    /// The packet identifiers and the tags of the messages of shared subscriptions that have had no PUBREC.
    pub fn unrecorded_shared(&self) -> impl Iterator<Item = (u16, u64)> {
        let unnamed = self.open.iter().filter(|open| open.sent.message.is_none());
        unnamed.filter_map(|open| Some((open.sent.packet_id, open.tag?)))
    }

    pub fn begin(&mut self, packet_id: u16, message: Option<ExactlyOnceId>, tag: Option<u64>) {
        let sent = SentMessage { packet_id, message, stage: DeliveryStage::Published };
        self.open.push(OpenDelivery { sent, tag, is_counted: true });
    }

    /// Takes a PUBREC. `None` if the identifier is not in use, and otherwise the tag to settle, if there is one.
    pub fn release(&mut self, packet_id: u16) -> Option<Option<u64>> {
        let open = self.open.iter_mut().find(|open| open.sent.packet_id == packet_id)?;
        open.sent.stage = DeliveryStage::Released;
        Some(open.tag.take())
    }

    /// Takes a PUBCOMP. Without `remembers`, the queue never delivers a message twice.
    pub fn complete(&mut self, packet_id: u16, remembers: bool) {
        let is_meant =
            |open: &mut OpenDelivery| (open.sent.packet_id, open.sent.stage) == (packet_id, DeliveryStage::Released);
        for open in self.open.extract_if(.., is_meant) {
            self.completed.extend(open.sent.message.filter(|_| remembers).map(|id| (id, AckProgress::Unsynced)));
        }
    }

    #[inline]
    pub fn needs_sync(&self) -> bool {
        self.completed.iter().filter(|(_, progress)| *progress == AckProgress::Unsynced).count() >= COMPLETED_PER_SYNC
    }

    /// The acks of all completed messages must have been sent.
    pub fn begin_sync(&mut self) {
        self.advance_acks(AckProgress::Unsynced, AckProgress::Syncing);
    }

    pub fn end_sync(&mut self, last_tag: u64) {
        self.advance_acks(AckProgress::Syncing, AckProgress::SyncedAfter(last_tag));
    }

    fn advance_acks(&mut self, from: AckProgress, to: AckProgress) {
        for (_, progress) in self.completed.iter_mut().filter(|(_, progress)| *progress == from) {
            *progress = to;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(sequence: u64) -> ExactlyOnceId {
        ExactlyOnceId { publisher: 7, sequence }
    }

    #[test]
    fn a_completed_message_is_known_until_a_new_one_follows_the_sync_of_its_ack() {
        let mut deliveries = ExactlyOnceDeliveries::default();
        deliveries.begin(1, Some(id(1)), Some(1));
        assert_eq!(deliveries.release(1), Some(Some(1)));
        deliveries.complete(1, true);
        deliveries.begin_sync();
        deliveries.end_sync(2);
        deliveries.follow_new_message(2);
        assert!(deliveries.knows(id(1)));
        deliveries.follow_new_message(3);
        assert!(!deliveries.knows(id(1)));
    }

    #[test]
    fn a_client_that_takes_a_few_messages_in_each_connection_does_not_make_its_session_grow() {
        let mut in_flight = InFlight::default();
        for sequence in 1..1000 {
            let mut deliveries = ExactlyOnceDeliveries::default();
            deliveries.load(&in_flight);
            deliveries.follow_new_message(1);
            deliveries.begin(1, Some(id(sequence)), Some(1));
            if deliveries.needs_sync() {
                deliveries.begin_sync();
                deliveries.end_sync(1);
            }
            deliveries.release(1);
            deliveries.complete(1, true);
            deliveries.save(&mut in_flight);
            assert!(in_flight.sent.len() <= COMPLETED_PER_SYNC + 1);
        }
    }

    #[test]
    fn the_next_connection_resends_only_what_has_had_no_pubrec() {
        let (mut first, mut second, mut in_flight) =
            <(ExactlyOnceDeliveries, ExactlyOnceDeliveries, InFlight)>::default();
        for number in 1..=3 {
            first.begin(number, Some(id(number.into())), Some(number.into()));
        }
        first.release(1);
        first.save(&mut in_flight);

        assert_eq!(second.load(&in_flight), [1]);
        assert_eq!(second.take_redelivery(id(1), 1), Some(Redelivery::Settle(1)));
        assert_eq!(second.take_redelivery(id(3), 2), Some(Redelivery::Resend(3)));
        assert_eq!(second.release_unresolved(), [2]);
        assert_eq!(second.take_redelivery(id(2), 3), None, "the client may never have got this message");
    }
}
