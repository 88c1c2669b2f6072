//! An MQTT client whose calls fail the test if the broker answers otherwise than expected.

use wire::client::mqtt::{BlockingClient, ClientError, Reply};
use wire::mqtt::{
    Ack, AckKind, ConnAck, Connect, Packet, Properties, Property, Publish, PublishHead, Qos, ReasonCode,
    SubscriptionOptions, Version, Will,
};

use crate::harness::{Broker, ConfiguredServer, Stream, nodes};

pub const QOS_0: Qos = Qos::AtMostOnce;
pub const QOS_1: Qos = Qos::AtLeastOnce;
pub const QOS_2: Qos = Qos::ExactlyOnce;
pub const MQTT_PORT: [&str; 2] = ["--mqtt", "127.0.0.1:0"];
const LISTENER: &str = "mqtt.listeners.tcp.default = 127.0.0.1:0";
/// The payload of a message that shows that all messages before it have arrived.
pub const END: &str = "end";

pub fn start_broker() -> Broker {
    Broker::start(2, &MQTT_PORT)
}

pub fn start_server(config: &str) -> ConfiguredServer {
    ConfiguredServer::running(&format!("{LISTENER}\n{config}"))
}

pub fn start_cluster(config: &str) -> [ConfiguredServer; 3] {
    let mut servers = nodes::planned();
    for server in &servers {
        server.configure(&format!("{LISTENER}\n{config}"));
    }
    nodes::start_all(&mut servers);
    servers
}

pub trait MqttHost {
    fn dial_mqtt(&self) -> Stream;
}

impl MqttHost for Broker {
    fn dial_mqtt(&self) -> Stream {
        Stream::to(self.address_for("mqtt"))
    }
}

impl MqttHost for ConfiguredServer {
    fn dial_mqtt(&self) -> Stream {
        self.dial("mqtt")
    }
}

/// A message that is to be published or that has arrived, or a will.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub topic: String,
    pub text: String,
    pub qos: Qos,
    pub retain: bool,
    pub dup: bool,
    pub packet_id: u16,
    properties: Vec<u8>,
}

pub fn message(topic: &str, qos: Qos, text: &str) -> Message {
    Message { topic: topic.into(), text: text.into(), qos, ..Message::default() }
}

impl Message {
    pub fn retained(self) -> Self {
        Self { retain: true, ..self }
    }

    pub fn repeated(self) -> Self {
        Self { dup: true, ..self }
    }

    pub fn numbered(self, packet_id: u16) -> Self {
        Self { packet_id, ..self }
    }

    pub fn with(mut self, property: Property<'_>) -> Self {
        property.put(&mut self.properties);
        self
    }

    /// In the order of their identifiers. User properties keep their order.
    pub fn properties(&self) -> Vec<Property<'_>> {
        let mut properties = Vec::from_iter(Properties::new(&self.properties).iter());
        properties.sort_by_key(Property::id);
        properties
    }
}

/// What a client says in its CONNECT.
#[derive(Clone)]
pub struct Login {
    pub connect: Connect<'static>,
    client_id: String,
    properties: Vec<u8>,
    will: Option<Message>,
}

/// An anonymous client of 5.0 whose session ends with its connection.
pub fn clean(client_id: &str) -> Login {
    Login { connect: Connect::new(Version::V5, ""), client_id: client_id.into(), properties: Vec::new(), will: None }
}

/// A client that takes up its session, which lasts this long after each connection.
pub fn expiring(client_id: &str, seconds: u32) -> Login {
    let mut login = clean(client_id).with(Property::SessionExpiryInterval(seconds));
    login.connect.clean_start = false;
    login
}

pub fn lasting(client_id: &str) -> Login {
    expiring(client_id, 3600)
}

impl Login {
    pub fn speaking(mut self, version: Version) -> Self {
        self.connect.version = version;
        self
    }

    pub fn with(mut self, property: Property<'_>) -> Self {
        property.put(&mut self.properties);
        self
    }

    pub fn with_will(self, will: Message) -> Self {
        Self { will: Some(will), ..self }
    }

    pub fn with_user(mut self, name: &'static str, password: &'static str) -> Self {
        (self.connect.user_name, self.connect.password) = (Some(name), Some(password.as_bytes()));
        self
    }

    /// Returns the client, or the code of the refusal.
    #[track_caller]
    pub fn try_at(&self, host: &impl MqttHost) -> Result<Device, ReasonCode> {
        let will = self.will.as_ref().map(|Message { topic, text, qos, retain, properties, .. }| Will {
            topic,
            payload: text.as_bytes(),
            qos: *qos,
            retain: *retain,
            properties: Properties::new(properties),
        });
        let (client_id, properties) = (&self.client_id, Properties::new(&self.properties));
        let mut client = BlockingClient::new(host.dial_mqtt(), self.connect.version);
        match client.connect(Connect { client_id, properties, will, ..self.connect }) {
            Ok(connack) => Ok(Device { client, connack }),
            Err(ClientError::Refused { code, .. }) => Err(code),
            Err(error) => panic!("{error}"),
        }
    }

    #[track_caller]
    pub fn at(&self, host: &impl MqttHost) -> Device {
        self.try_at(host).unwrap()
    }

    /// Connects, and subscribes to one filter.
    #[track_caller]
    pub fn subscribed(&self, host: &impl MqttHost, filter: &str, qos: Qos) -> Device {
        let mut device = self.at(host);
        assert_eq!(device.subscribe(filter, qos), ReasonCode::granted(qos));
        device
    }
}

pub struct Device {
    pub client: BlockingClient<Stream>,
    connack: Reply,
}

impl Device {
    pub fn connack(&self) -> ConnAck<'_> {
        let Packet::ConnAck(ack) = self.connack.packet() else { unreachable!() };
        ack
    }

    pub fn is_offered(&self, property: Property<'_>) -> bool {
        self.connack().properties.iter().any(|offered| offered == property)
    }

    #[track_caller]
    pub fn subscribe(&mut self, filter: &str, options: impl Into<SubscriptionOptions>) -> ReasonCode {
        self.subscribe_with(filter, options.into(), &[])
    }

    #[track_caller]
    pub fn subscribe_with(&mut self, filter: &str, options: SubscriptionOptions, with: &[Property<'_>]) -> ReasonCode {
        let reply =
            self.client.subscribe([(filter, options)], Properties::write(&mut Vec::new(), with.iter().copied()));
        let reply = reply.unwrap();
        let Packet::SubAck(ack) = reply.packet() else { unreachable!() };
        ack.reason_codes().next().unwrap()
    }

    /// Adds a PUBLISH to the output, and returns its packet identifier. A message without one gets the next.
    pub fn post(&mut self, message: &Message) -> u16 {
        let Message { ref topic, qos, retain, dup, .. } = *message;
        let packet_id = if message.packet_id == 0 { self.client.next_packet_id() } else { message.packet_id };
        let head = PublishHead { topic, qos, retain, dup, packet_id, properties: Properties::new(&message.properties) };
        self.client.send(Packet::Publish(Publish { head, payload: message.text.as_bytes() }));
        packet_id
    }

    /// Publishes with the whole handshake, and returns the code of the first answer. At QoS 0, a ping takes its place.
    #[track_caller]
    pub fn publish(&mut self, message: Message) -> ReasonCode {
        let packet_id = self.post(&message);
        match message.qos {
            QOS_0 => {
                self.ping();
                ReasonCode::Success
            }
            QOS_1 => self.await_ack(AckKind::PubAck, packet_id),
            QOS_2 => {
                let code = self.await_ack(AckKind::PubRec, packet_id);
                if !code.is_error() {
                    self.send_ack(AckKind::PubRel, packet_id);
                    assert_eq!(self.await_ack(AckKind::PubComp, packet_id), ReasonCode::Success);
                }
                code
            }
        }
    }

    /// Publishes messages that the broker must accept, one after the other.
    #[track_caller]
    pub fn publish_all(&mut self, topic: &str, qos: Qos, texts: &[impl AsRef<str>]) {
        for text in texts {
            assert!(!self.publish(message(topic, qos, text.as_ref())).is_error());
        }
    }

    /// When this returns, the broker has read all that the client has sent.
    #[track_caller]
    pub fn ping(&mut self) {
        self.client.send(Packet::PingReq);
        self.client.await_packet(|packet| *packet == Packet::PingResp).unwrap();
    }

    /// Whether the answer to a ping is the next packet.
    #[track_caller]
    pub fn has_nothing_more(&mut self) -> bool {
        self.client.send(Packet::PingReq);
        self.client.receive().unwrap().packet() == Packet::PingResp
    }

    pub fn send_ack(&mut self, kind: AckKind, packet_id: u16) {
        self.client.send(Packet::Ack(Ack::new(kind, packet_id, ReasonCode::Success)));
        self.client.flush().unwrap();
    }

    #[track_caller]
    pub fn await_ack(&mut self, kind: AckKind, packet_id: u16) -> ReasonCode {
        let is_meant =
            |packet: &Packet<'_>| matches!(packet, Packet::Ack(it) if (it.kind, it.packet_id) == (kind, packet_id));
        let reply = self.client.await_packet(is_meant).unwrap();
        let Packet::Ack(ack) = reply.packet() else { unreachable!() };
        ack.reason.code
    }

    /// Returns the next message, and does not acknowledge it.
    #[track_caller]
    pub fn receive(&mut self) -> Message {
        let reply = self.client.await_packet(|packet| matches!(packet, Packet::Publish(_))).unwrap();
        let Packet::Publish(Publish { head, payload }) = reply.packet() else { unreachable!() };
        let PublishHead { topic, qos, retain, dup, packet_id, properties } = head;
        let (text, properties) = (String::from_utf8_lossy(payload).into(), properties.bytes().into());
        Message { topic: topic.into(), text, qos, retain, dup, packet_id, properties }
    }

    /// Returns the next message, after its whole handshake.
    #[track_caller]
    pub fn take(&mut self) -> Message {
        let message = self.receive();
        match message.qos {
            QOS_0 => {}
            QOS_1 => self.send_ack(AckKind::PubAck, message.packet_id),
            QOS_2 => {
                self.send_ack(AckKind::PubRec, message.packet_id);
                self.await_ack(AckKind::PubRel, message.packet_id);
                self.send_ack(AckKind::PubComp, message.packet_id);
            }
        }
        message
    }

    /// The payloads of the messages before [`END`].
    #[track_caller]
    pub fn texts(&mut self) -> Vec<String> {
        std::iter::repeat_with(|| self.take().text).take_while(|text| text != END).collect()
    }

    /// Waits until the broker closes the connection, and returns the code of its DISCONNECT, if it has sent one.
    #[track_caller]
    pub fn closing_code(mut self) -> Option<ReasonCode> {
        match self.client.await_packet(|_| false).unwrap_err() {
            ClientError::Refused { code, .. } => Some(code),
            ClientError::Io(_) => None,
            error => panic!("{error}"),
        }
    }

    #[track_caller]
    pub fn disconnect(self) {
        self.client.disconnect().unwrap();
    }

    /// Hangs up without DISCONNECT, and waits until the broker has closed its side.
    #[track_caller]
    pub fn vanish(mut self) {
        self.client.flush().unwrap();
        self.client.stream().tcp.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(self.closing_code(), None);
    }
}

/// The retained messages that a new subscription gets, as `topic=payload`, in the order of their topics.
#[track_caller]
pub fn retained_for(host: &impl MqttHost, filter: &str) -> Vec<String> {
    let mut reader = clean("").at(host);
    reader.publish(message("$end", QOS_1, END).retained());
    // The retained messages of one subscription come before those of the next.
    reader.subscribe(filter, QOS_1);
    reader.subscribe("$end", QOS_1);
    let messages = std::iter::repeat_with(|| reader.take()).take_while(|message| message.text != END);
    let mut found =
        Vec::from_iter(messages.inspect(|it| assert!(it.retain)).map(|it| format!("{}={}", it.topic, it.text)));
    found.sort();
    found
}
