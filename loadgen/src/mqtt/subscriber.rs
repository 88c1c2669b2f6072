//! What a consumer writes: the acknowledgements of QoS 1 and QoS 2.

use std::collections::HashSet;

use wire::mqtt::{Ack, AckKind, Packet, PublishHead, Qos, ReasonCode, Version};

use super::flags::version;
use super::setup::MqttConnection;
use crate::Workload;
use crate::consumer::Envelope;
use crate::endpoint::Subscriber;
use crate::settlement::Settlement;

pub struct MqttSubscriber {
    version: Version,
    /// The QoS 2 messages that were taken and that the broker has not released. They belong to the session.
    unreleased: HashSet<u16>,
    is_closed: bool,
}

impl MqttSubscriber {
    /// Returns the envelope of a delivery, or `None` for a QoS 2 message that the consumer already has.
    #[inline]
    pub fn accept(&mut self, head: &PublishHead<'_>, subscription: usize, out: &mut Vec<u8>) -> Option<Envelope> {
        if head.qos == Qos::ExactlyOnce && !self.unreleased.insert(head.packet_id) {
            self.put_ack(AckKind::PubRec, head.packet_id, out);
            return None;
        }
        // With QoS 2, no flag excuses a message that comes twice.
        let redelivered = head.dup && head.qos == Qos::AtLeastOnce;
        Some(Envelope {
            subscription,
            tag: u64::from(head.qos.number()) << 16 | u64::from(head.packet_id),
            redelivered,
        })
    }

    pub fn release(&mut self, packet_id: u16, out: &mut Vec<u8>) {
        self.unreleased.remove(&packet_id);
        self.put_ack(AckKind::PubComp, packet_id, out);
    }

    #[inline]
    fn put_ack(&self, kind: AckKind, packet_id: u16, out: &mut Vec<u8>) {
        if !self.is_closed {
            Ack::new(kind, packet_id, ReasonCode::Success).encode(self.version, out);
        }
    }
}

impl Subscriber<MqttConnection> for MqttSubscriber {
    fn new(workload: &Workload) -> Self {
        Self { version: version(workload), unreleased: HashSet::new(), is_closed: false }
    }

    fn on_connected(&mut self, connection: MqttConnection) {
        if !connection.is_session_present {
            self.unreleased.clear();
        }
    }

    #[inline]
    fn finish(&mut self, Envelope { tag, .. }: Envelope, _: Option<&mut Settlement>, out: &mut Vec<u8>) {
        match tag >> 16 {
            0 => {}
            1 => self.put_ack(AckKind::PubAck, tag as u16, out),
            _ => self.put_ack(AckKind::PubRec, tag as u16, out),
        }
    }

    fn close(&mut self, _: Option<Settlement>, out: &mut Vec<u8>) {
        Packet::Disconnect(Default::default()).encode(self.version, out);
        self.is_closed = true;
    }
}
