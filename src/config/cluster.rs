//! The settings that make a node a member of a cluster.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use super::discovery::ClusterFormation;
use super::value::{SettingError, SettingValue};
use crate::id::Name;
use crate::limits;
use crate::network::{
    ClusterSettings, Endpoint, ListenAddress, PeerDiscovery, ServerTls, Service, Sourced, TlsSettings,
};

/// The cluster settings as they were given, before their files are read.
#[derive(Default)]
pub(super) struct ClusterConfig {
    pub address: Option<Sourced<ListenAddress>>,
    /// The interface to listen on, if `address` is a port alone.
    pub ip: Option<IpAddr>,
    pub peers: Vec<(Name, String)>,
    pub secret_file: Option<Sourced<PathBuf>>,
    pub tls: Option<TlsSettings>,
    pub formation: ClusterFormation,
    /// The secret, if there is no `secret_file`.
    pub cookie: Option<ErlangCookie>,
    discovery: Option<PeerDiscovery>,
}

/// Where the secret is that RabbitMQ's nodes share.
pub(super) enum ErlangCookie {
    Given(String),
    File(Sourced<PathBuf>),
}

impl ClusterConfig {
    /// Adds the peers from a value of the form `NAME=HOST:PORT,...`.
    pub fn add_peers(&mut self, given: &SettingValue<'_>) -> Result<(), SettingError> {
        let peers = given.list(&mut self.peers);
        for peer in given.text.split(',').map(str::trim).filter(|peer| !peer.is_empty()) {
            let has_port = |address: &str| {
                address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
            };
            let parts =
                peer.split_once('=').map(|(name, address)| (name.trim(), address.trim())).filter(|it| has_port(it.1));
            let (name, address) = parts.ok_or("expected NAME=HOST:PORT, with commas between several")?;
            let name = SettingValue { text: name, ..*given }.name()?;
            if peers.iter().any(|(other, at)| *other == name || at == address) {
                return Err("two peers have the same name or address".into());
            }
            peers.push((name, address.into()));
        }
        if peers.len() > limits::NODES {
            Err(format!("expected at most {} peers", limits::NODES).into())
        } else {
            Ok(())
        }
    }

    /// Turns the `cluster_formation` keys into a listener and a way to find peers. Returns a warning if they are unused.
    pub fn complete(&mut self, node_name: &str) -> Result<Option<String>, String> {
        if !self.peers.is_empty() {
            return Ok(self
                .formation
                .is_used()
                .then(|| "cluster_formation has no effect: cluster.peers is set".into()));
        }
        let port = self.address.as_ref().map_or(self.formation.port, |address| address.value.port);
        self.discovery = self.formation.discovery(node_name, port)?;
        if self.discovery.is_some() {
            let value = ListenAddress { ip: None, port };
            self.address.get_or_insert(Sourced { value, source: "cluster_formation".into() });
        }
        Ok(None)
    }

    pub fn tls(&mut self) -> &mut TlsSettings {
        self.tls.get_or_insert_with(|| TlsSettings { verifies_peer: true, ..TlsSettings::default() })
    }

    pub fn check(&self, has_sync_interval: bool) -> Result<(), &'static str> {
        let is_mutual =
            |tls: &TlsSettings| tls.verifies_peer && tls.needs_peer_certificate.as_ref().is_none_or(|it| it.value);
        Err(match (&self.address, &self.secret_file) {
            (None, None) if self.peers.is_empty() && self.tls.is_none() => return Ok(()),
            (None, _) => {
                "the settings of a cluster need --cluster, the address at which this node listens for the others"
            }
            (_, None) if self.cookie.is_none() => {
                "a cluster needs --cluster-secret-file, or else RABBITMQ_ERLANG_COOKIE"
            }
            _ if has_sync_interval => {
                "--cluster cannot be used with --sync-interval: a replica must sync what it vouches for"
            }
            _ if self.tls.as_ref().is_some_and(|tls| !is_mutual(tls)) => {
                "cluster.ssl always checks the certificates of both nodes"
            }
            _ => return Ok(()),
        })
    }

    /// Reads the secret and the certificates. Returns `None` for a single node.
    pub fn read(&self) -> Result<Option<ClusterSettings>, String> {
        let Some(address) = self.address.clone() else { return Ok(None) };
        let secret = match (&self.secret_file, &self.cookie) {
            (Some(file), _) | (None, Some(ErlangCookie::File(file))) => read_secret(file)?,
            (None, Some(ErlangCookie::Given(cookie))) => cookie.clone().into_bytes(),
            (None, None) => unreachable!("`check` refuses a cluster without a secret"),
        };
        let tls = self
            .tls
            .clone()
            .map(|value| ServerTls::load(Sourced { value, source: "cluster.ssl".into() }).map(Arc::new));
        let endpoint = Endpoint { service: Service::Cluster, address, tls: tls.transpose()? };
        Ok(Some(ClusterSettings { endpoint, peers: self.peers.clone(), discovery: self.discovery.clone(), secret }))
    }
}

fn read_secret(file: &Sourced<PathBuf>) -> Result<Vec<u8>, String> {
    let path = file.value.display();
    let contents =
        std::fs::read(&file.value).map_err(|error| file.error_at_source(format!("cannot read {path}: {error}")))?;
    match contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&contents).trim_ascii() {
        [] => Err(file.error_at_source(format!("{path} is empty"))),
        secret => Ok(secret.into()),
    }
}
