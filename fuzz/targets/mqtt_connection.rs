//! An MQTT connection after a valid CONNECT, and all that is behind it. The input is a script for two clients, which take
//! over each other's sessions, while a client of AMQP 0-9-1 publishes to them and deletes their queues. Whatever they do,
//! the broker sends valid packets, restarts, and has nothing left at the end.

#![no_main]

use springhare_fuzz::{Choices, ClientScript, InMemoryNode, MqttInput, run_scripts};
use wire::amqp091::{self, Method};
use wire::mqtt::Property::*;
use wire::mqtt::*;
use wire::value::Table;

const TOPICS: [&str; 6] = ["a", "a/b", "a.b", "/", "$SYS/a", "*"];
const FILTERS: [&str; 10] = ["#", "a", "a/+", "a.b", "+/#", "*", "$SYS/#", "$share/g/#", "$share/h/a", "a/#/b"];
const QUEUES: [&str; 2] = ["mqtt-subscription-annqos1", "mqtt-subscription-annqos0"];
const SECONDS: [u32; 4] = [0, 1, 1000, u32::MAX];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run_scripts::<Script>(bytes));

struct Script {
    client: usize,
    version: Version,
}

impl ClientScript for Script {
    fn connect(node: &mut InMemoryNode, choices: &mut Choices<'_>) -> Self {
        let version = choices.pick(&[Version::V5, Version::V5, Version::V311, Version::V31]);
        let largest_packet = if version == Version::V5 && choices.rarely() { 80 } else { MAX_PACKET_SIZE };
        let limits = [SessionExpiryInterval(choices.pick(&SECONDS)), ReceiveMaximum(1), TopicAliasMaximum(2)];
        let mut properties = some_of(&limits, choices);
        MaximumPacketSize(largest_packet as u32).put(&mut properties);
        let of_will = some_of(&[WillDelayInterval(choices.pick(&SECONDS)), MessageExpiryInterval(1)], choices);
        let will = choices.flag().then(|| Will {
            topic: choices.pick(&TOPICS),
            payload: b"gone",
            qos: choices.pick(&Qos::ALL),
            retain: choices.flag(),
            properties: Properties::new(&of_will),
        });
        let connect = Connect {
            clean_start: choices.flag(),
            keep_alive: choices.pick(&[0, 1]),
            will,
            properties: Properties::new(&properties),
            ..Connect::new(version, choices.pick(&["ann", "bob", ""]))
        };
        let client = node.connect_to_mqtt_port(MqttInput::new(version, largest_packet));
        connect.encode(&mut node.clients[client].written);
        Self { client, version }
    }

    fn client(&self) -> usize {
        self.client
    }

    fn act(&mut self, roll: usize, node: &mut InMemoryNode, choices: &mut Choices<'_>) {
        if roll == 26 {
            return interfere(node, choices);
        }
        let (client, mut out) = (&mut node.clients[self.client], Vec::new());
        let (packet_id, mut buffer) = (choices.pick(&[1, 2, 3, u16::MAX]), Vec::new());
        let mut send = |packet: Packet<'_>| packet.encode(self.version, &mut out);
        match roll {
            0..=8 => self.publish(packet_id, choices, &mut out),
            9..=13 => {
                let properties = some_of(&[SubscriptionIdentifier(choices.pick(&[1, MAX_VARINT]))], choices);
                let list = (0..=choices.below(3)).map(|_| subscription(choices));
                let (properties, subscriptions) =
                    (Properties::new(&properties), Subscriptions::write(&mut buffer, list));
                send(Packet::Subscribe(Subscribe { packet_id, properties, subscriptions }));
            }
            14 | 15 => {
                let filters = Filters::write(&mut buffer, [choices.pick(&FILTERS)]);
                send(Packet::Unsubscribe(Unsubscribe { packet_id, properties: Properties::NONE, filters }));
            }
            16..=22 => {
                let owed = &mut client.mqtt.as_mut().unwrap().owed;
                let kind = choices.pick(&[AckKind::PubRel, AckKind::PubAck, AckKind::PubRec, AckKind::PubComp]);
                let is_unasked = owed.is_empty() || choices.rarely();
                let (kind, packet_id) =
                    if is_unasked { (kind, packet_id) } else { owed.remove(choices.below(owed.len())) };
                let code = if choices.rarely() { ReasonCode::UnspecifiedError } else { ReasonCode::Success };
                send(Packet::Ack(Ack::new(kind, packet_id, code)));
            }
            23 => send(Packet::PingReq),
            24 => {
                let properties = some_of(&[SessionExpiryInterval(choices.pick(&SECONDS))], choices);
                let code = choices.pick(&[ReasonCode::Success, ReasonCode::DisconnectWithWill]);
                send(Packet::Disconnect(Reason { code, properties: Properties::new(&properties) }));
                client.hangs_up = true;
            }
            _ => {
                let body = choices.bytes(60);
                out = [&[choices.below(256) as u8, body.len() as u8], body].concat();
            }
        }
        if choices.rarely() && choices.flag() {
            let place = choices.below(out.len());
            out[place] = choices.below(256) as u8;
        }
        client.written.extend(out);
    }
}

impl Script {
    fn publish(&self, packet_id: u16, choices: &mut Choices<'_>, out: &mut Vec<u8>) {
        let all =
            [TopicAlias(1), MessageExpiryInterval(1), ResponseTopic("a/b"), CorrelationData(b"\xff"), User("k", "v")];
        let (properties, qos) = (some_of(&all, choices), choices.pick(&Qos::ALL));
        let head = PublishHead {
            topic: if choices.rarely() { "" } else { choices.pick(&TOPICS) },
            qos,
            retain: choices.flag(),
            dup: qos != Qos::AtMostOnce && choices.rarely(),
            packet_id,
            properties: Properties::new(&properties),
        };
        Publish { head, payload: &vec![b'x'; choices.pick(&[1, 0, 100, 20_000])] }.encode(self.version, out);
    }
}

fn subscription(choices: &mut Choices<'_>) -> (&'static str, SubscriptionOptions) {
    let filter = choices.pick(&FILTERS);
    let options = SubscriptionOptions {
        qos: choices.pick(&Qos::ALL),
        no_local: choices.flag() && !filter.starts_with(topic::SHARE_PREFIX),
        retain_as_published: choices.flag(),
        retain_handling: choices.pick(&[RetainHandling::Always, RetainHandling::IfNew, RetainHandling::Never]),
    };
    (filter, options)
}

/// Lets a new client of AMQP 0-9-1 delete or purge the queue of a session, or publish a message that no topic may fit.
fn interfere(node: &mut InMemoryNode, choices: &mut Choices<'_>) {
    let (index, queue) = (node.connect(), choices.pick(&QUEUES));
    let client = &mut node.clients[index];
    client.log_in(Table::EMPTY, 0);
    match choices.below(4) {
        0 => client.send(1, Method::QueueDelete { queue, if_unused: false, if_empty: false, nowait: false }),
        1 => client.send(1, Method::QueuePurge { queue, nowait: false }),
        _ => {
            let (exchange, routing_key) = (b"amq.topic", choices.pick(&[&b"a.b"[..], b"", b"a.#", b"a.\xff", b"a.\0"]));
            client.send(1, Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false });
            let properties = amqp091::Properties {
                delivery_mode: Some(choices.pick(&[1, 2])),
                content_type: Some(choices.bytes(4)),
                ..Default::default()
            };
            client.send_content(1, &properties.to_bytes(), b"body");
        }
    }
}

/// The bytes of a list of some of these properties.
fn some_of(all: &[Property<'_>], choices: &mut Choices<'_>) -> Vec<u8> {
    Properties::write(&mut Vec::new(), all.iter().copied().filter(|_| choices.flag())).bytes().to_vec()
}
