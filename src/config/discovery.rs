//! The keys under `cluster_formation`, with which RabbitMQ's nodes find each other.

use std::collections::BTreeSet;

use super::Config;
use super::setting::{Setting, settings};
use super::value::{SettingError, SettingValue};
use crate::limits;
use crate::network::{PeerDiscovery, PeerSource};

pub const SETTINGS: &[Setting<Config>] = settings! { |config, it|
    "cluster_formation.peer_discovery_backend" => config.cluster.formation.backend = backend(it);
    "cluster_formation.classic_config.nodes.*" => config.cluster.formation.nodes.push(node_name(it)?);
    "cluster_formation.dns.hostname" => config.cluster.formation.dns_hostname = Some(it.text.into());
    "cluster_formation.k8s.ordinal_start" => config.cluster.formation.first_ordinal = it.number(0..=1_000_000)?;
    "cluster_formation.k8s.seed_node" => config.cluster.formation.seed_node = Some(node_name(it)?);
    "cluster_formation.target_cluster_size_hint"
        => config.cluster.formation.cluster_size = Some(it.number(1..=limits::NODES)?);
    "distribution.listener.port_range.min" => config.cluster.formation.port = it.number(1..=u16::MAX)?;
};

const NEEDS_SIZE: &str = "set cluster_formation.target_cluster_size_hint to the number of nodes; without it, a node \
    with an empty data directory cannot tell whether its cluster is new or only out of reach";

/// The ways to discover peers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DiscoveryBackend {
    ClassicConfig,
    Dns,
    Kubernetes,
    Unknown,
}

/// The `cluster_formation` keys as they were given.
pub(super) struct ClusterFormation {
    backend: DiscoveryBackend,
    nodes: Vec<String>,
    dns_hostname: Option<String>,
    first_ordinal: usize,
    seed_node: Option<String>,
    cluster_size: Option<usize>,
    /// The port on which every node listens for the others, unless `cluster.listener` gives one.
    pub port: u16,
}

impl Default for ClusterFormation {
    fn default() -> Self {
        Self {
            backend: DiscoveryBackend::ClassicConfig,
            nodes: Vec::new(),
            dns_hostname: None,
            first_ordinal: 0,
            seed_node: None,
            cluster_size: None,
            port: 25672,
        }
    }
}

impl ClusterFormation {
    /// Whether the keys ask for a cluster.
    pub fn is_used(&self) -> bool {
        self.backend != DiscoveryBackend::ClassicConfig || !self.nodes.is_empty()
    }

    /// How the node with this name finds its peers, which all listen on `port`. Returns `None` for a single node.
    pub fn discovery(&self, node_name: &str, port: u16) -> Result<Option<PeerDiscovery>, String> {
        if !self.is_used() {
            return match (&self.dns_hostname, &self.seed_node) {
                (None, None) => Ok(None),
                _ => Err("cluster_formation.dns and cluster_formation.k8s need peer_discovery_backend".into()),
            };
        }
        let address_of = |name: &str| match host_of(name) {
            Some(host) => Ok(format!("{host}:{port}")),
            None => Err(format!("peer discovery needs a node name such as rabbit@HOST, and this node's is {name}")),
        };
        let listed = |names: &[String]| names.iter().map(|name| address_of(name)).collect::<Result<BTreeSet<_>, _>>();
        let own_address = address_of(node_name)?;
        let (source, cluster_size) = match self.backend {
            DiscoveryBackend::ClassicConfig => {
                let addresses = listed(&self.nodes)?;
                let count = BTreeSet::from_iter(&self.nodes).len();
                if addresses.len() < count {
                    return Err("cluster_formation.classic_config has two nodes on one host; use cluster.peers".into());
                }
                // A node that lists only itself is a seed, of which the list does not tell how many nodes will join it.
                let names_others = addresses.iter().any(|address| *address != own_address);
                (PeerSource::Listed(addresses), self.cluster_size.or(names_others.then_some(count)).ok_or(NEEDS_SIZE)?)
            }
            DiscoveryBackend::Dns => {
                let hostname =
                    self.dns_hostname.clone().ok_or("discovery by DNS needs cluster_formation.dns.hostname")?;
                (PeerSource::Dns { hostname, port }, self.cluster_size.ok_or(NEEDS_SIZE)?)
            }
            DiscoveryBackend::Kubernetes => {
                let cluster_size = self.cluster_size.ok_or(NEEDS_SIZE)?;
                (PeerSource::Listed(listed(&self.pods(node_name, cluster_size)?)?), cluster_size)
            }
            DiscoveryBackend::Unknown => {
                return Err("cluster_formation.peer_discovery_backend: expected classic_config, dns or k8s".into());
            }
        };
        Ok(Some(PeerDiscovery { source, cluster_size, own_address }))
    }

    /// The nodes of this pod's StatefulSet, whose names differ only in their ordinals. If the seed node is not among
    /// them, the cluster has another shape, and only the seed is known.
    fn pods(&self, node_name: &str, count: usize) -> Result<Vec<String>, String> {
        let ordinals = self.first_ordinal..self.first_ordinal + count;
        let pods = around_ordinal(node_name)
            .map(|(before, after)| Vec::from_iter(ordinals.map(|ordinal| format!("{before}-{ordinal}{after}"))));
        match (pods, &self.seed_node) {
            (Some(pods), seed) if seed.as_ref().is_none_or(|seed| pods.contains(seed)) => Ok(pods),
            (_, Some(seed)) => Ok(vec![seed.clone()]),
            (_, None) => Err(format!(
                "discovery on Kubernetes needs the name of a StatefulSet's pod, such as rabbit@broker-0.broker-nodes, or \
                 else cluster_formation.k8s.seed_node; this node's name is {node_name}"
            )),
        }
    }
}

fn backend(it: &SettingValue<'_>) -> DiscoveryBackend {
    let name = it.text.to_ascii_lowercase();
    match name.strip_prefix("rabbit_peer_discovery_").unwrap_or(&name) {
        "classic_config" | "classic" | "config" => DiscoveryBackend::ClassicConfig,
        "dns" => DiscoveryBackend::Dns,
        "k8s" | "kubernetes" => DiscoveryBackend::Kubernetes,
        _ => DiscoveryBackend::Unknown,
    }
}

fn node_name(it: &SettingValue<'_>) -> Result<String, SettingError> {
    host_of(it.text).ok_or("expected a node name such as rabbit@HOST")?;
    Ok(it.name()?.to_string())
}

fn host_of(node_name: &str) -> Option<&str> {
    let is_host = |host: &&str| !host.is_empty() && host.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it));
    node_name.split_once('@').map(|(_, host)| host).filter(is_host)
}

/// Splits `rabbit@broker-2.nodes` into `rabbit@broker` and `.nodes`.
fn around_ordinal(node_name: &str) -> Option<(&str, &str)> {
    let host = host_of(node_name)?;
    let domain = host.find('.').map_or("", |dot| &host[dot..]);
    let (before, ordinal) = node_name.strip_suffix(domain)?.rsplit_once('-')?;
    ordinal.parse::<usize>().is_ok().then_some((before, domain))
}
