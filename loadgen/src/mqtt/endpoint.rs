//! Reads the packets of a connection under load, and passes what they say to its producer or consumer.

use std::io;

use wire::client::mqtt::{ClientError, Decoder};
use wire::mqtt::{Ack, AckKind, Packet, PacketKind, Publish, RawPacket, ReasonCode, Version};

use super::publisher::PublishWriter;
use super::setup::{MqttConnection, prepare};
use super::subscriber::MqttSubscriber;
use crate::Error;
use crate::connector::{ClientId, Connector};
use crate::consumer::Consumer;
use crate::copying_publisher::CopyingPublisher;
use crate::endpoint::{Endpoint, Heartbeats, INPUT_BYTES, Input, Opened, ReadOutcome};
use crate::producer::{Answer, Producer};
use crate::stamp::Stamp;
use crate::stream::Stream;
use crate::turn::Turn;

pub struct Mqtt {
    decoder: Decoder,
    version: Version,
    /// A consumer's topics, in the order of its subscriptions.
    topics: Vec<String>,
    is_closing: bool,
}

impl Endpoint for Mqtt {
    type Negotiated = MqttConnection;
    type Publisher = CopyingPublisher<PublishWriter>;
    type Subscriber = MqttSubscriber;

    const ANSWERS_CLOSE: bool = false;

    fn open(connector: &Connector, id: ClientId, first_node: usize) -> Result<Opened<Self>, Error> {
        let (node, (client, negotiated)) =
            connector.broker.try_nodes(first_node, |node| prepare(node, connector, id))?;
        // A broker sends nothing by itself, so its silence means nothing.
        let heartbeats = Heartbeats { sent_ns: u64::from(negotiated.keep_alive_s) * 1_000_000_000, expected_ns: 0 };
        let topics = match id {
            ClientId::Consumer(index) => &connector.topology.queues[connector.topology.queues_of(index)],
            ClientId::Producer(_) => &[],
        };
        let (version, topics) = (client.version(), topics.iter().map(|topic| topic.name.clone()).collect());
        let (stream, mut decoder) = client.into_parts();
        decoder.input.reserve(INPUT_BYTES);
        Ok(Opened {
            node,
            stream,
            heartbeats,
            endpoint: Self { decoder, version, topics, is_closing: false },
            negotiated,
        })
    }

    fn read(&mut self, stream: &mut Stream) -> io::Result<ReadOutcome> {
        ReadOutcome::of(&mut self.decoder.input, stream)
    }

    #[inline]
    fn has_frame(&self) -> Result<bool, Error> {
        Ok(self.decoder.has_packet()?)
    }

    fn next_for_producer(&mut self, producer: &mut Producer<'_, Self>, turn: &mut Turn<'_>) -> Result<Input, Error> {
        let Some(raw) = self.decoder.next_packet()? else { return Ok(Input::Incomplete) };
        let Some(kind) = AckKind::of(raw.kind()).filter(|kind| *kind != AckKind::PubRel) else {
            return take_other(raw, self.version);
        };
        let Ack { packet_id, reason, .. } = Ack::decode(kind, raw, self.version)?;
        if kind != AckKind::PubRec || reason.code.is_error() {
            let tag = producer.publisher().writer.finish(packet_id)?;
            producer.take_answer(if reason.code.is_error() { Answer::Nack } else { Answer::Ack }, tag, false, turn)?;
        } else if !self.is_closing {
            Ack::new(AckKind::PubRel, packet_id, ReasonCode::Success).encode(self.version, turn.out);
        }
        Ok(Input::Handled)
    }

    #[inline(always)]
    fn next_for_consumer(&mut self, consumer: &mut Consumer<'_, Self>, turn: &mut Turn<'_>) -> Result<Input, Error> {
        let Some(raw) = self.decoder.next_packet()? else { return Ok(Input::Incomplete) };
        match raw.kind() {
            PacketKind::Publish => {
                let Publish { head, payload } = Publish::decode(raw, self.version)?;
                let subscription = subscription_for(&self.topics, head.topic)?;
                if let Some(envelope) = consumer.subscriber().accept(&head, subscription, turn.out) {
                    consumer.take(envelope, Stamp::of_body(payload), payload.len() as u64, turn);
                }
            }
            PacketKind::PubRel => {
                consumer.subscriber().release(Ack::decode(AckKind::PubRel, raw, self.version)?.packet_id, turn.out);
            }
            _ => return take_other(raw, self.version),
        }
        Ok(Input::Handled)
    }

    fn put_heartbeat(out: &mut Vec<u8>) {
        // The packet is the same in every version.
        Packet::PingReq.encode(Version::V5, out);
    }

    fn on_closing(&mut self) {
        self.is_closing = true;
    }
}

#[inline]
fn subscription_for(topics: &[String], topic: &str) -> Result<usize, Error> {
    // RabbitMQ delivers each dot of a topic as a slash.
    let is_altered = |name: &String| name.split(['.', '/']).eq(topic.split('/'));
    let position = topics.iter().position(|name| name == topic).or_else(|| topics.iter().position(is_altered));
    position.ok_or(Error::Unexpected("message of a topic without a subscription"))
}

#[cold]
fn take_other(raw: RawPacket<'_>, version: Version) -> Result<Input, Error> {
    match Packet::decode(raw, version)? {
        Packet::PingResp => Ok(Input::Handled),
        other => Err(ClientError::unexpected(&other).into()),
    }
}
