//! What an operator is shown of a connection.

use std::sync::Arc;

use wire::stomp::Version;
use wire::value::TableBuf;

use super::SocketOutput;
use super::amqp10::Amqp10Facts;
use super::mqtt::MqttFacts;
use super::socket_input::SocketInput;
use super::stream::StreamConnectionFacts;
use crate::auth::Mechanism;
use crate::client::ClientFacts;
use crate::id::Name;
use crate::statistics::CountedProtocol;

#[derive(Debug)]
pub struct ConnectionFacts {
    pub client: ClientFacts,
    pub protocol: ProtocolFacts,
    pub speaks: SpokenProtocol,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    /// How many reads and writes of the socket have carried those bytes.
    pub reads: u64,
    pub writes: u64,
    pub unsent_bytes: usize,
}

impl ConnectionFacts {
    pub(super) fn new(
        client: ClientFacts,
        protocol: ProtocolFacts,
        speaks: SpokenProtocol,
        input: &SocketInput,
        output: &SocketOutput,
    ) -> Self {
        Self {
            client,
            protocol,
            speaks,
            received_bytes: input.received_bytes(),
            sent_bytes: output.total_sent(),
            reads: input.reads(),
            writes: output.writes(),
            unsent_bytes: output.len(),
        }
    }
}

/// What a client has said of itself in its handshake, and what it has agreed to there.
#[derive(Clone, Debug, Default)]
pub struct ProtocolFacts {
    pub client_properties: Arc<TableBuf>,
    pub mechanism: Option<Mechanism>,
    pub heartbeat_seconds: u16,
    pub channel_max: u16,
    pub frame_max: u32,
}

/// The protocol of a connection, with the facts that only that protocol has.
#[derive(Debug)]
pub enum SpokenProtocol {
    /// The client has one session for each channel.
    Amqp091,
    /// The client has one session for each link.
    Amqp10(Amqp10Facts),
    /// The client has one session for each publisher and each subscription.
    Stream(StreamConnectionFacts),
    /// The client has one session.
    Mqtt(MqttFacts),
    /// The client has one session, which RabbitMQ shows as a channel. The name is the `session` header of CONNECTED.
    Stomp(Version, Name),
}

impl SpokenProtocol {
    /// The name that RabbitMQ's HTTP API gives the protocol on a plain socket.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Amqp091 => "AMQP 0-9-1",
            Self::Amqp10(_) => "AMQP 1-0",
            Self::Stream(_) => "stream",
            Self::Mqtt(facts) => facts.protocol_name(),
            Self::Stomp(Version::V1_0, _) => "STOMP 1.0",
            Self::Stomp(Version::V1_1, _) => "STOMP 1.1",
            Self::Stomp(Version::V1_2, _) => "STOMP 1.2",
        }
    }

    pub fn counted_as(&self) -> CountedProtocol {
        match self {
            Self::Amqp091 | Self::Stomp(..) => CountedProtocol::Amqp091,
            Self::Amqp10(_) => CountedProtocol::Amqp10,
            Self::Stream(_) => CountedProtocol::Stream,
            Self::Mqtt(facts) => facts.counted_as(),
        }
    }

    /// Whether each of the client's sessions is shown as a channel.
    pub fn has_channels(&self) -> bool {
        matches!(self, Self::Amqp091 | Self::Stomp(..))
    }

    pub fn amqp10(&self) -> Option<&Amqp10Facts> {
        if let Self::Amqp10(facts) = self { Some(facts) } else { None }
    }

    pub fn stream(&self) -> Option<&StreamConnectionFacts> {
        if let Self::Stream(facts) = self { Some(facts) } else { None }
    }
}
