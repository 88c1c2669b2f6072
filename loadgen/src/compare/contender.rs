//! A broker in a comparison: its name, what it is, and where it runs. Credentials stay out of what is shown.

use serde::Serialize;

use super::standard;
use crate::run::in_session;
use crate::session::Session;
use crate::{Broker, Error, Process};

const MAX_NAME_BYTES: usize = 40;

#[derive(Serialize)]
pub struct Contender {
    pub name: String,
    pub address: String,
    pub version: String,
    pub syncs_before_a_confirm: &'static str,
    /// Unknown for a broker on another machine, or of another user.
    pub process: Option<String>,
    pub cores: Option<Vec<u32>>,
    #[serde(skip)]
    pub syncs_only_quorum_queues: bool,
    #[serde(skip)]
    pub broker: Broker,
}

impl Contender {
    /// Connects to each `NAME=URI` once.
    pub fn meet_all(arguments: &[String]) -> Result<Vec<Self>, Error> {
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
                Self::meet(name, uri).map_err(|error| Error::Client { client: name.into(), source: error.into() })?,
            );
        }
        Ok(all)
    }

    fn meet(name: &str, uri: &str) -> Result<Self, Error> {
        let broker: Broker = uri.parse()?;
        in_session(&broker, &standard::parse(""), "introduction", |session| Self::new(name, &broker, session))
    }

    fn new(name: &str, broker: &Broker, session: &Session) -> Result<Self, Error> {
        let [product, version, platform] = ["product", "version", "platform"].map(|it| session.server_property(it));
        // springhare tells clients that it is RabbitMQ, and gives its own name as the platform.
        let (version, syncs_only_quorum_queues, syncs_before_a_confirm) = if platform.starts_with("springhare ") {
            (platform.into(), false, "Yes, unless it was given a sync interval.")
        } else if product == "RabbitMQ" {
            let syncs = "Yes, on the quorum queues used here; not on classic queues.";
            (format!("{product} {version} on {platform}"), true, syncs)
        } else {
            (format!("{product} {version}"), false, "Not known, so its durable figures may not be comparable.")
        };
        let process = session.local_peer()?.and_then(Process::listening_on);
        Ok(Self {
            name: name.into(),
            address: broker.address.clone(),
            version,
            syncs_before_a_confirm,
            process: process.and_then(Process::name),
            cores: process.and_then(Process::cores),
            syncs_only_quorum_queues,
            broker: Broker { process, ..broker.clone() },
        })
    }
}
