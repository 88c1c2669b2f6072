//! What a producer writes: PUBLISH packets, as far as the broker's Receive Maximum allows.

use wire::mqtt::{Packet, Properties, Publish, PublishHead, Qos, Version};

use super::flags::{encode_properties, publish_qos, version};
use super::setup::MqttConnection;
use crate::copying_publisher::MessageWriter;
use crate::{Error, Workload};

/// How many packet identifiers there are. They are used in turn, from 1.
const PACKET_IDS: u64 = u16::MAX as u64;

pub struct PublishWriter {
    version: Version,
    topic: String,
    qos: Qos,
    properties: Vec<u8>,
    receive_maximum: u64,
    /// How many messages above QoS 0 were sent on this connection, and how many of them are finished.
    sent: u64,
    finished: u64,
}

impl PublishWriter {
    /// Notes the last answer to a message, and returns the message's tag, which is counted from 1 and never wraps around.
    pub fn finish(&mut self, packet_id: u16) -> Result<u64, Error> {
        let since_first_use = self.sent.checked_sub(packet_id.into());
        let later = since_first_use.ok_or(Error::Unexpected("answer to a message that was never sent"))? % PACKET_IDS;
        self.finished += 1;
        Ok(self.sent - later)
    }
}

impl MessageWriter for PublishWriter {
    type Negotiated = MqttConnection;

    fn new(workload: &Workload, topic: &str) -> Result<Self, Error> {
        let (version, qos, properties) = (version(workload), publish_qos(workload), encode_properties(workload)?);
        Ok(Self { version, topic: topic.into(), qos, properties, receive_maximum: 0, sent: 0, finished: 0 })
    }

    fn on_connected(&mut self, connection: MqttConnection) {
        (self.receive_maximum, self.sent, self.finished) = (connection.receive_maximum.into(), 0, 0);
    }

    #[inline]
    fn put_message(&mut self, payload: &[u8], out: &mut Vec<u8>) {
        let packet_id = (self.sent % PACKET_IDS + 1) as u16;
        self.sent += u64::from(self.qos != Qos::AtMostOnce);
        let properties = Properties::new(&self.properties);
        let head = PublishHead { topic: &self.topic, qos: self.qos, packet_id, properties, ..PublishHead::default() };
        Publish { head, payload }.encode(self.version, out);
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.sent < self.finished + self.receive_maximum
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        Packet::Disconnect(Default::default()).encode(self.version, out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_is_found_after_the_packet_identifiers_have_wrapped_around() {
        let mut writer = PublishWriter::new(&Workload::from_flags("-c 10").unwrap(), "t").unwrap();
        writer.sent = 3;
        assert_eq!([1, 3, 4].map(|id| writer.finish(id).ok()), [Some(1), Some(3), None]);
        writer.sent = 65_537;
        assert_eq!([65_535, 1, 2].map(|id| writer.finish(id).ok()), [65_535, 65_536, 65_537].map(Some));
    }
}
