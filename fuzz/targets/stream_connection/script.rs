//! The frames that one client sends. Most are valid, so that a script gets far before the broker closes it.

use springhare_fuzz::{Choices, InMemoryNode};
use wire::stream::*;

pub const STREAMS: [&str; 3] = ["a", "super-0", "super-1"];
const REFERENCES: [&str; 3] = ["", "ann", "bob"];
const NUMBERS: [u64; 5] = [0, 1, 2, 7, u64::MAX];
const ARGUMENTS: [(&str, &str); 5] = [
    ("max-length-bytes", "300"),
    ("max-age", "1s"),
    ("stream-max-segment-size-bytes", "100"),
    ("stream-filter-size-bytes", "255"),
    ("max-age", "soon"),
];
const PROPERTIES: [(&str, &str); 5] = [
    ("single-active-consumer", "true"),
    ("name", "group"),
    ("super-stream", "super"),
    ("filter.0", "red"),
    ("match-unfiltered", "true"),
];
/// A data section, a message with application properties and a value, and two that are not AMQP 1.0.
const MESSAGES: [&[u8]; 4] =
    [b"\0\x53\x75\xa0\x02hi", b"\0\x53\x74\xc1\x05\x02\xa1\x01n\x41\0\x53\x77\x40", b"text", b""];

pub struct Script {
    /// The client's index in the node.
    pub client: usize,
    out: Vec<u8>,
}

impl Script {
    /// The client starts with a stream and a publisher.
    pub fn log_in(node: &mut InMemoryNode, choices: &mut Choices<'_>) -> Self {
        let mut script = Self { client: node.connect_to_stream_port(choices.pick(&[0, 1])), out: Vec::new() };
        let (stream, reference) = (STREAMS[0], choices.pick(&REFERENCES));
        script.request(Request::Create { stream, arguments: List::new(&some_of(&ARGUMENTS[..4], choices)) });
        script.request(Request::DeclarePublisher { publisher_id: 0, reference, stream });
        script
    }

    pub fn next_frames(&mut self, consumer_updates: &mut Vec<u32>, choices: &mut Choices<'_>) -> Vec<u8> {
        let (id, stream, reference) =
            (choices.pick(&[0, 0, 1, 255]), choices.pick(&STREAMS), choices.pick(&REFERENCES));
        let credit = choices.pick(&[10, 1, 0, u16::MAX]);
        match choices.below(32) {
            0..=9 => self.publish(id, choices),
            10..=13 => {
                let (offset, properties) = (offset(choices), some_of(&PROPERTIES, choices));
                let properties = List::new(&properties);
                self.request(Request::Subscribe { subscription_id: id, stream, offset, credit, properties });
            }
            14 | 15 => ClientCommand::Credit { subscription_id: id, credit }.encode(&mut self.out),
            16 | 17 => {
                let (correlation_id, offset) = (consumer_updates.pop().unwrap_or(0), offset(choices));
                let code = ResponseCode::Ok;
                ClientCommand::ConsumerUpdateResponse { correlation_id, code, offset }.encode(&mut self.out);
            }
            18 => {
                ClientCommand::StoreOffset { reference, stream, offset: choices.pick(&NUMBERS) }.encode(&mut self.out)
            }
            19..=30 => {
                let arguments = some_of(&ARGUMENTS, choices);
                let (arguments, partitions) = (List::new(&arguments), List::new(&STREAMS[1..]));
                self.request(choices.pick(&[
                    Request::Create { stream, arguments },
                    Request::Delete { stream },
                    Request::DeclarePublisher { publisher_id: id, reference, stream },
                    Request::DeletePublisher { publisher_id: id },
                    Request::Unsubscribe { subscription_id: id },
                    Request::QueryPublisherSequence { reference, stream },
                    Request::QueryOffset { reference, stream },
                    Request::Metadata { streams: List::new(&STREAMS) },
                    Request::StreamStats { stream },
                    Request::CreateSuperStream { name: "super", partitions, binding_keys: partitions, arguments },
                    Request::DeleteSuperStream { name: "super" },
                    Request::Route { routing_key: stream, super_stream: "super" },
                    Request::Partitions { super_stream: "super" },
                    Request::ExchangeCommandVersions { commands: List::new(&[CommandVersions::DELIVER]) },
                    Request::SaslAuthenticate { mechanism: "PLAIN", data: b"\0guest\0guest" },
                    Request::Close { code: ResponseCode::Ok, reason: "done" },
                ]));
            }
            _ => Frame { key: choices.below(32) as u16, version: 1, content: choices.bytes(60) }.encode(&mut self.out),
        }
        if choices.rarely() && choices.flag() {
            let place = choices.below(self.out.len());
            self.out[place] = choices.below(256) as u8;
        }
        std::mem::take(&mut self.out)
    }

    fn request(&mut self, request: Request<'_>) {
        ClientCommand::Request { correlation_id: 1, request }.encode(&mut self.out);
    }

    fn publish(&mut self, publisher_id: u8, choices: &mut Choices<'_>) {
        let mut frame = PublishWriter::with_filter_values(&mut self.out, publisher_id);
        for _ in 0..choices.pick(&[1, 3, 0]) {
            let message = if choices.rarely() { choices.bytes(40) } else { choices.pick(&MESSAGES) };
            let mut batch = Vec::new();
            Entry::Message(message).put(&mut batch);
            Entry::Message(message).put(&mut batch);
            let entry = match choices.below(4) {
                3 => Entry::SubBatch(SubBatch {
                    compression: choices.pick(&[0, 0, 1, 2, 3, 4, 7]),
                    records: choices.pick(&[2, 2, 0, 1, u16::MAX]),
                    plain_bytes: choices.pick(&[batch.len() as u32, 0, u32::MAX]),
                    data: &batch,
                }),
                _ => Entry::Message(message),
            };
            frame.add(&mut self.out, choices.pick(&NUMBERS), choices.pick(&[None, Some("red"), Some("")]), entry);
        }
    }
}

fn some_of<T: Copy>(all: &[T], choices: &mut Choices<'_>) -> Vec<T> {
    all.iter().copied().filter(|_| choices.flag()).collect()
}

fn offset(choices: &mut Choices<'_>) -> OffsetSpecification {
    use OffsetSpecification::*;
    let (number, time) = (choices.pick(&NUMBERS), choices.pick(&[-1, InMemoryNode::START_MILLIS as i64 + 1, i64::MAX]));
    choices.pick(&[First, Last, Next, None, Offset(number), Timestamp(time)])
}
