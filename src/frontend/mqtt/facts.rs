//! What an operator is shown of an MQTT connection.

use wire::mqtt::Version;

use crate::id::Name;
use crate::statistics::CountedProtocol;

#[derive(Debug)]
pub struct MqttFacts {
    pub version: Version,
    pub client_id: Name,
    pub is_clean_start: bool,
    pub session_expiry_seconds: u32,
    /// The QoS 0 messages that were dropped because the client read too slowly.
    pub dropped_messages: u64,
    /// The subscriptions themselves are read from the catalog, so that sampling does not copy them.
    pub subscriptions: usize,
}

pub fn counted_as(version: Version) -> CountedProtocol {
    match version {
        Version::V31 => CountedProtocol::Mqtt310,
        Version::V311 => CountedProtocol::Mqtt311,
        Version::V5 => CountedProtocol::Mqtt50,
    }
}

impl MqttFacts {
    /// As in RabbitMQ's HTTP API.
    pub fn protocol_name(&self) -> &'static str {
        match self.version {
            Version::V31 => "MQTT 3-1-0",
            Version::V311 => "MQTT 3-1-1",
            Version::V5 => "MQTT 5-0",
        }
    }

    pub fn counted_as(&self) -> CountedProtocol {
        counted_as(self.version)
    }
}
