//! How the connections of each port for clients are served.

use std::sync::Arc;

use super::Config;
use crate::frontend::mqtt::MqttSettings;
use crate::frontend::stomp::StompSettings;
use crate::frontend::stream::StreamPortSettings;
use crate::network::{OpenPort, Preamble, Service};
use crate::shard::PortProtocol;

impl Config {
    /// The URL of a port, with the path at which its service is.
    pub fn url_of(&self, port: &OpenPort) -> String {
        match port.service {
            Service::WebMqtt => port.url() + &self.web_mqtt.settings.path,
            Service::WebStomp => port.url() + &self.web_stomp.settings.path,
            _ => self.http_settings.url_of(port),
        }
    }

    pub fn mqtt_settings(&self) -> &MqttSettings {
        &self.mqtt.settings
    }

    /// The steps before the protocol of a port, and that protocol. `None` for a port that the shards do not serve.
    pub fn client_service(
        &self,
        port: &OpenPort,
        stream: &Arc<StreamPortSettings>,
    ) -> Option<(Preamble, PortProtocol)> {
        let of_amqp = Preamble { tls: port.tls.clone(), ..self.preamble.clone() };
        let with_client_id = Preamble { client_id: self.mqtt.certified_client_id(), ..of_amqp.clone() };
        let mqtt = PortProtocol::Mqtt(self.mqtt.settings.clone().into());
        let stomp = self.stomp.settings.clone();
        Some(match port.service {
            Service::Amqp => (of_amqp, PortProtocol::Amqp),
            Service::Stream => (self.stream.ports.preamble(&of_amqp), PortProtocol::Stream(stream.clone())),
            Service::Mqtt => (self.mqtt.ports.preamble(&with_client_id), mqtt),
            Service::WebMqtt => (self.web_mqtt.preamble(&with_client_id), mqtt),
            Service::Stomp => (self.stomp.ports.preamble(&of_amqp), PortProtocol::Stomp(stomp.into())),
            Service::WebStomp => {
                let forces_default_login = self.web_stomp.settings.uses_http_login;
                let max_frame_bytes = self.stomp.web_socket_frame_bytes(self.clients.body_bytes);
                // As in RabbitMQ, a client on a WebSocket must always send CONNECT.
                let settings =
                    StompSettings { forces_default_login, max_frame_bytes, connects_implicitly: false, ..stomp };
                (self.web_stomp.preamble(&of_amqp), PortProtocol::Stomp(settings.into()))
            }
            Service::Management | Service::Metrics | Service::Cluster => return None,
        })
    }
}
