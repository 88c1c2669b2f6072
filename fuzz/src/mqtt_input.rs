//! What an MQTT client reads. It checks that the broker's packets are well formed and keep to the client's limits.

use wire::client::mqtt::Decoder;
use wire::mqtt::{Ack, AckKind, Packet, Qos, Version, topic};

pub struct MqttInput {
    pub is_closed: bool,
    /// The acknowledgements that the client owes, oldest first.
    pub owed: Vec<(AckKind, u16)>,
    version: Version,
    largest_packet: usize,
    has_connack: bool,
    decoder: Decoder,
}

impl MqttInput {
    pub fn new(version: Version, largest_packet: usize) -> Self {
        let (owed, decoder) = Default::default();
        Self { is_closed: false, owed, version, largest_packet, has_connack: false, decoder }
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.decoder.input.feed(bytes);
        while let Some(raw) = self.decoder.next_packet().unwrap() {
            let packet = Packet::decode(raw, self.version).unwrap();
            assert!(!self.is_closed && raw.size() <= self.largest_packet, "{packet:?}");
            let is_first = !std::mem::replace(&mut self.has_connack, true);
            assert_eq!(is_first, matches!(packet, Packet::ConnAck(_)), "{packet:?}");
            match packet {
                Packet::ConnAck(ack) => self.is_closed = ack.code.is_error(),
                Packet::Publish(publish) => {
                    assert!(!topic::has_wildcard(publish.head.topic), "{packet:?}");
                    match publish.head.qos {
                        Qos::AtMostOnce => {}
                        Qos::AtLeastOnce => self.owed.push((AckKind::PubAck, publish.head.packet_id)),
                        Qos::ExactlyOnce => self.owed.push((AckKind::PubRec, publish.head.packet_id)),
                    }
                }
                Packet::Ack(Ack { kind: AckKind::PubRec, packet_id, .. }) => {
                    self.owed.push((AckKind::PubRel, packet_id))
                }
                Packet::Ack(Ack { kind: AckKind::PubRel, packet_id, .. }) => {
                    self.owed.push((AckKind::PubComp, packet_id))
                }
                Packet::Ack(_) | Packet::SubAck(_) | Packet::UnsubAck(_) | Packet::PingResp => {}
                Packet::Disconnect(_) if self.version == Version::V5 => self.is_closed = true,
                other => panic!("a broker must not send {other:?}"),
            }
        }
    }
}
