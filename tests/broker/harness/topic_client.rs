//! A client of MQTT or STOMP, with or without WebSocket, for the tests that are the same in all four.

use std::io::{Read, Write};

use wire::client::{mqtt, stomp};
use wire::mqtt::{Connect, Packet, Properties, Publish, PublishHead, Qos, SubscriptionOptions, Version};
use wire::stomp::Command;

use super::Stream;

/// The settings that open a port for each of [`TOPIC_SCHEMES`].
pub const TOPIC_PORTS: &str = "mqtt.listeners.tcp.1 = 127.0.0.1:0\nstomp.listeners.tcp.1 = 127.0.0.1:0
    web_mqtt.tcp.listener = 127.0.0.1:0\nweb_stomp.tcp.listener = 127.0.0.1:0\n";
pub const TOPIC_SCHEMES: [&str; 4] = ["mqtt", "stomp", "mqtt+ws", "stomp+ws"];

pub trait Transport: Read + Write {}

impl<T: Read + Write> Transport for T {}

/// Its topics are given as routing keys.
pub enum TopicClient {
    Mqtt(mqtt::BlockingClient<Box<dyn Transport>>),
    Stomp(stomp::BlockingClient<Box<dyn Transport>>),
}

impl Stream {
    /// Logs in by the protocol of a URL's scheme, with a user and a password or without. Only MQTT has a client id.
    pub fn log_in_by(self, scheme: &str, client_id: &str, login: Option<(&str, &str)>) -> Option<TopicClient> {
        let is_mqtt = scheme.starts_with("mqtt");
        let transport: Box<dyn Transport> = if scheme.contains("+ws") {
            let offer = ("Sec-WebSocket-Protocol", if is_mqtt { "mqtt" } else { "v12.stomp" });
            Box::new(self.upgraded("/ws", &[offer]).unwrap())
        } else {
            Box::new(self)
        };
        if is_mqtt {
            let mut client = mqtt::BlockingClient::new(transport, Version::V5);
            let (user_name, password) = login.map(|(user, password)| (user, password.as_bytes())).unzip();
            client.connect(Connect { user_name, password, ..Connect::new(Version::V5, client_id) }).ok()?;
            return Some(TopicClient::Mqtt(client));
        }
        let mut client = stomp::BlockingClient::new(transport);
        let headers = login.into_iter().flat_map(|(user, password)| [("login", user), ("passcode", password)]);
        client.connect(&Vec::from_iter(headers)).ok()?;
        Some(TopicClient::Stomp(client))
    }
}

impl TopicClient {
    /// Whether the broker grants the subscription.
    pub fn subscribe(&mut self, key: &str) -> bool {
        match self {
            Self::Mqtt(client) => {
                let reply =
                    client.subscribe([(&*key.replace('.', "/"), SubscriptionOptions::default())], Properties::NONE);
                reply.is_ok_and(|reply| matches!(reply.packet(), Packet::SubAck(ack) if ack.codes == [0]))
            }
            Self::Stomp(client) => {
                client.call(Command::Subscribe, &[("destination", &format!("/topic/{key}")), ("id", key)], b"").is_ok()
            }
        }
    }

    /// Whether the broker confirms the message.
    pub fn publish(&mut self, key: &str, payload: &[u8]) -> bool {
        match self {
            Self::Mqtt(client) => {
                let (topic, packet_id) = (&key.replace('.', "/"), client.next_packet_id());
                let head = PublishHead { topic, packet_id, qos: Qos::AtLeastOnce, ..PublishHead::default() };
                client.send(Packet::Publish(Publish { head, payload }));
                let reply = client.await_packet(|packet| matches!(packet, Packet::Ack(_)));
                reply.is_ok_and(|reply| matches!(reply.packet(), Packet::Ack(ack) if !ack.reason.code.is_error()))
            }
            Self::Stomp(client) => {
                client.call(Command::Send, &[("destination", &format!("/topic/{key}"))], payload).is_ok()
            }
        }
    }

    /// The payload of the next message, or `None` if the broker sends DISCONNECT or ERROR instead.
    pub fn receive(&mut self) -> Option<Vec<u8>> {
        match self {
            Self::Mqtt(client) => match client.receive().unwrap().packet() {
                Packet::Publish(publish) => Some(publish.payload.to_vec()),
                _ => None,
            },
            Self::Stomp(client) => {
                Some(client.receive().unwrap()).filter(|reply| reply.is(Command::Message)).map(|it| it.body)
            }
        }
    }

    /// Whether the client may subscribe to a topic, and gets back what it publishes there.
    pub fn echoes(&mut self, key: &str, payload: &[u8]) -> bool {
        self.subscribe(key) && self.publish(key, payload) && self.receive().is_some_and(|it| it == payload)
    }
}
