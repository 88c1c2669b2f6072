//! A client's QoS 2 messages, from their PUBLISH to their PUBREL.
//!
//! Each gets a sequence number. In a lasting session that number is saved before the message is routed, so a PUBLISH
//! that is repeated after a crash gets the same one, and the queues that have the message already drop it.
//!
//! A queue drops every number up to the highest that it has seen. So a message that a later one has overtaken gets a new
//! number, and may be doubled rather than lost. That happens only if a client does not repeat its messages in order.

use std::collections::BTreeMap;

use crate::catalog::mqtt::{InFlight, ReceivedRun};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ReceiptStage {
    /// An earlier connection has taken the message, and some of its queues may lack it.
    InDoubt,
    Routing,
    Confirmed,
}

/// What is to be done with a QoS 2 PUBLISH.
#[derive(Debug, PartialEq, Eq)]
pub enum Arrival {
    /// Its sequence number must be saved, and then it is routed.
    New(u64),
    /// It is routed again under this sequence number.
    Repeated(u64),
    /// The PUBREC for the first PUBLISH is still to come.
    BeingRouted,
    /// It only gets another PUBREC.
    Confirmed,
}

#[derive(Debug, Default)]
pub struct UnreleasedMessages {
    by_packet_id: BTreeMap<u16, (u64, ReceiptStage)>,
    last_sequence: u64,
    /// The highest number that this connection has routed.
    last_routed: u64,
}

impl UnreleasedMessages {
    pub fn load(in_flight: &InFlight) -> Self {
        let messages = in_flight.received.iter().flat_map(|run| {
            let stage = if run.is_confirmed { ReceiptStage::Confirmed } else { ReceiptStage::InDoubt };
            (0..run.count).map(move |step| {
                (run.first_packet_id.wrapping_add(step), (run.first_sequence.wrapping_add(step.into()), stage))
            })
        });
        Self { by_packet_id: messages.collect(), last_sequence: in_flight.last_sequence, last_routed: 0 }
    }

    pub fn save(&self, in_flight: &mut InFlight) {
        in_flight.last_sequence = self.last_sequence;
        for (&packet_id, &(sequence, stage)) in &self.by_packet_id {
            if stage == ReceiptStage::InDoubt && sequence < self.last_routed {
                continue;
            }
            let is_confirmed = stage == ReceiptStage::Confirmed;
            let goes_on = |run: &&mut ReceivedRun| {
                (
                    run.first_packet_id.wrapping_add(run.count),
                    run.first_sequence + u64::from(run.count),
                    run.is_confirmed,
                ) == (packet_id, sequence, is_confirmed)
            };
            match in_flight.received.last_mut().filter(goes_on) {
                Some(run) => run.count += 1,
                None => in_flight.received.push(ReceivedRun {
                    first_packet_id: packet_id,
                    first_sequence: sequence,
                    count: 1,
                    is_confirmed,
                }),
            }
        }
    }

    pub fn count(&self) -> usize {
        self.by_packet_id.len()
    }

    pub fn take_publish(&mut self, packet_id: u16) -> Arrival {
        match self.by_packet_id.get_mut(&packet_id) {
            Some((_, ReceiptStage::Confirmed)) => Arrival::Confirmed,
            Some((_, ReceiptStage::Routing)) => Arrival::BeingRouted,
            Some((sequence, stage)) if *sequence > self.last_routed => {
                (*stage, self.last_routed) = (ReceiptStage::Routing, *sequence);
                Arrival::Repeated(*sequence)
            }
            _ => {
                self.last_sequence += 1;
                self.last_routed = self.last_sequence;
                self.by_packet_id.insert(packet_id, (self.last_sequence, ReceiptStage::Routing));
                Arrival::New(self.last_sequence)
            }
        }
    }

    /// Makes a confirmed message of an earlier connection count as [`Arrival::Repeated`]. A retained message needs this,
    /// because the client may have repeated an older one at QoS 1 first, which has replaced it.
    pub fn doubt(&mut self, packet_id: u16) {
        if let Some((sequence, stage @ ReceiptStage::Confirmed)) = self.by_packet_id.get_mut(&packet_id)
            && *sequence > self.last_routed
        {
            *stage = ReceiptStage::InDoubt;
        }
    }

    pub fn confirm(&mut self, packet_id: u16) {
        if let Some((_, stage)) = self.by_packet_id.get_mut(&packet_id) {
            *stage = ReceiptStage::Confirmed;
        }
    }

    /// Frees the packet identifier for a new message. Returns whether it was in use.
    pub fn release(&mut self, packet_id: u16) -> bool {
        self.by_packet_id.remove(&packet_id).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_connection_routes_again_only_what_was_not_confirmed() {
        let (mut first, mut in_flight) = (UnreleasedMessages::default(), InFlight::default());
        for packet_id in [65_534, 65_535, 1, 2, 3] {
            first.take_publish(packet_id);
        }
        first.release(65_534);
        first.confirm(65_535);
        first.save(&mut in_flight);
        assert_eq!(in_flight.received.len(), 2);

        let mut second = UnreleasedMessages::load(&in_flight);
        let arrivals = [65_535, 2, 2, 65_534].map(|packet_id| second.take_publish(packet_id));
        assert_eq!(arrivals, [Arrival::Confirmed, Arrival::Repeated(4), Arrival::BeingRouted, Arrival::New(6)]);
        assert_eq!(second.take_publish(1), Arrival::New(7), "an overtaken message needs a new number");

        let mut third = UnreleasedMessages::load(&in_flight);
        third.doubt(65_535);
        assert_eq!(third.take_publish(65_535), Arrival::Repeated(2));
        third.confirm(65_535);
        third.doubt(65_535);
        assert_eq!(third.take_publish(65_535), Arrival::Confirmed, "one connection routes a message once");
    }
}
