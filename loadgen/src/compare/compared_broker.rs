//! A broker in a comparison: its name, what it is, and where it runs. Credentials stay out of what is shown.

use serde::Serialize;

use super::standard_workload;
use crate::amqp091::SetupConnection;
use crate::stomp::StompSetup;
use crate::stream::Stream;
use crate::stream_protocol::StreamSetup;
use crate::{Broker, Error, Process, Protocol, TlsOptions, mqtt};

const MAX_NAME_BYTES: usize = 40;
/// The properties by which a broker says what it is.
const PROPERTIES: [&str; 3] = ["product", "version", "platform"];

/// A broker as the reports describe it.
#[derive(Serialize)]
pub struct ComparedBroker {
    pub name: String,
    pub address: String,
    pub protocol: &'static str,
    pub version: String,
    pub syncs_before_a_confirm: &'static str,
    /// The name of the broker's process. It is unknown if the broker runs on another machine or as another user.
    pub process: Option<String>,
    pub cores: Option<Vec<u32>>,
    #[serde(skip)]
    pub syncs_only_quorum_queues: bool,
    #[serde(skip)]
    pub broker: Broker,
}

impl ComparedBroker {
    /// Connects to each `NAME=URI` once. A cluster has several URIs, separated by commas.
    pub fn connect_all(arguments: &[String], tls: &TlsOptions) -> Result<Vec<Self>, Error> {
        let mut all: Vec<Self> = Vec::new();
        for argument in arguments {
            let named = argument.split_once('=').filter(|(name, _)| !name.contains("://"));
            let (name, uri) = named.ok_or(Error::Usage("a broker is given as NAME=URI"))?;
            if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
                return Err(Error::Usage("a broker's name has 1 to 40 bytes, and no control characters"));
            }
            if all.iter().any(|other| other.name == name) {
                return Err(Error::Usage("two brokers have the same name"));
            }
            all.push(
                Self::connect(name, uri, tls)
                    .map_err(|error| Error::Client { client: name.into(), source: error.into() })?,
            );
        }
        Ok(all)
    }

    fn connect(name: &str, uris: &str, tls: &TlsOptions) -> Result<Self, Error> {
        // A comma that no scheme follows is part of a password or a vhost.
        let is_cluster = uris.matches("://").count() > 1;
        let broker = Broker::new(uris.split(|it| is_cluster && it == ','), tls)?;
        let workload = standard_workload::parse("");
        match broker.protocol {
            Protocol::Amqp091 | Protocol::Amqp10 => {
                SetupConnection::with(&broker, &workload, "introduction", |setup| {
                    Self::new(name, &broker, PROPERTIES.map(|name| setup.server_property(name)), setup.stream())
                })
            }
            Protocol::Stream => StreamSetup::with(&broker, &workload, "introduction", |setup| {
                let properties = PROPERTIES.map(|name| setup.negotiated.server_property(name).unwrap_or_default());
                Self::new(name, &broker, properties, setup.client.stream())
            }),
            // An MQTT broker does not say what it is, and in STOMP springhare cannot be told from RabbitMQ.
            Protocol::Mqtt => mqtt::introduce(&broker, &workload, |stream| {
                Self::new(name, &broker, ["not told over", "MQTT", ""], stream)
            }),
            Protocol::Stomp => StompSetup::with(&broker, &workload, |setup| {
                Self::new(name, &broker, [&setup.server(), "by its server header", ""], setup.client.stream())
            }),
        }
    }

    fn new(name: &str, broker: &Broker, properties: [&str; 3], connection: &Stream) -> Result<Self, Error> {
        let [product, version, platform] = properties;
        // springhare tells clients that it is RabbitMQ, and gives its own name as the platform.
        let (version, syncs_only_quorum_queues, syncs_before_a_confirm) = if platform.starts_with("springhare ") {
            (platform.into(), false, "Yes, unless it was given a sync interval.")
        } else if product == "RabbitMQ" && broker.protocol == Protocol::Stream {
            (format!("{product} {version} on {platform}"), false, "No, not on streams.")
        } else if product == "RabbitMQ" {
            let syncs = "Yes, on the quorum queues used here; not on classic queues.";
            (format!("{product} {version} on {platform}"), true, syncs)
        } else {
            (format!("{product} {version}"), false, "Not known, so its durable figures may not be comparable.")
        };
        // One node's use of CPU and memory is not a cluster's.
        let process = connection.local_peer()?.filter(|_| broker.nodes.len() == 1).and_then(Process::listening_on);
        Ok(Self {
            name: name.into(),
            address: broker.nodes.iter().map(|node| node.address.as_str()).collect::<Vec<_>>().join(", "),
            protocol: broker.protocol.name(),
            version,
            syncs_before_a_confirm,
            process: process.and_then(Process::name),
            cores: process.and_then(Process::cores),
            syncs_only_quorum_queues,
            broker: Broker { process, ..broker.clone() },
        })
    }
}
