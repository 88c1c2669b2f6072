//! The answer to Metadata, which tells a client the nodes to connect to.
//!
//! Every node serves every stream. So a node that has ceased to lead is only slower, and where no host of a stream
//! listens for the protocol, this node stands in.

use wire::stream::{BrokerAddress, List, Response, ResponseCode, StreamMetadata};

use super::resources::{ReplyTo, StreamResources};
use crate::catalog::{AdvertisedAddress, Catalog, Membership, StreamAddresses, Topology};
use crate::client::find_stream;
use crate::id::{NodeId, QueueHandle};

#[derive(Debug)]
struct WantedStream {
    name: Box<str>,
    /// `None` if there is no such stream.
    handle: Option<QueueHandle>,
    known_leader: Option<NodeId>,
}

/// A Metadata request. In a cluster, it asks the shard of each stream which leader it knows.
#[derive(Debug)]
pub struct MetadataLookup {
    streams: Vec<WantedStream>,
    /// How many of the streams have been located.
    located: usize,
}

impl MetadataLookup {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>, topology: &Topology) -> Self {
        let wanted = |name: &str| WantedStream {
            name: name.into(),
            handle: find_stream(topology, name).map(|stream| stream.handle),
            known_leader: None,
        };
        Self { streams: names.map(wanted).collect(), located: 0 }
    }

    /// The stream to ask about next. [`MetadataLookup::take_leader`] must follow.
    pub fn next_to_locate(&mut self, catalog: &Catalog) -> Option<QueueHandle> {
        catalog.membership()?;
        self.located += self.streams[self.located..].iter().take_while(|stream| stream.handle.is_none()).count();
        self.streams.get(self.located)?.handle
    }

    pub fn take_leader(&mut self, leader: Option<NodeId>) {
        self.streams[self.located].known_leader = leader;
        self.located += 1;
    }

    pub fn respond(&self, to: ReplyTo, own: &StreamAddresses, catalog: &Catalog, connection: &mut StreamResources) {
        let uses_tls = connection.client.origin().tls.is_some();
        let directory = NodeDirectory { membership: catalog.membership(), own, uses_tls };
        let mut nodes = Vec::new();
        let mut reference_of = |node: NodeId| {
            let known = nodes.iter().position(|known| *known == node);
            known.unwrap_or_else(|| {
                nodes.push(node);
                nodes.len() - 1
            }) as u16
        };
        let references =
            |stream| Vec::from_iter(directory.leader_and_replicas(stream).into_iter().map(&mut reference_of));
        let references = Vec::from_iter(self.streams.iter().map(references));
        let streams = Vec::from_iter(self.streams.iter().zip(&references).map(|(stream, references)| {
            let (code, leader, replicas) = match references.split_first() {
                Some((leader, replicas)) => (ResponseCode::Ok, *leader, replicas),
                None => (ResponseCode::StreamDoesNotExist, StreamMetadata::NO_LEADER, &[][..]),
            };
            StreamMetadata { stream: &stream.name, code, leader, replicas: List::new(replicas) }
        }));
        let brokers = Vec::from_iter((0..).zip(nodes).filter_map(|(reference, node)| {
            let AdvertisedAddress { host, port } = directory.address_of(node)?;
            Some(BrokerAddress { reference, host, port: (*port).into() })
        }));
        connection.respond(to, Response::Metadata { brokers: List::new(&brokers), streams: List::new(&streams) });
    }
}

/// The nodes as one client can reach them.
struct NodeDirectory<'a> {
    membership: Option<&'a Membership>,
    own: &'a StreamAddresses,
    uses_tls: bool,
}

impl<'a> NodeDirectory<'a> {
    fn me(&self) -> NodeId {
        self.membership.map_or(NodeId::default(), Membership::me)
    }

    /// `None` for a node that has no such port, is down, or is in maintenance.
    fn address_of(&self, node: NodeId) -> Option<&'a AdvertisedAddress> {
        let addresses = match self.membership {
            Some(cluster) if node != cluster.me() => {
                let is_available = cluster.may_have_clients(node) && !cluster.members().is_drained(node);
                cluster.stream_addresses(node).filter(|_| is_available)?
            }
            _ => self.own,
        };
        addresses.for_client(self.uses_tls)
    }

    /// The leader comes first. If that is not known, the host that would stand for election first takes its place.
    fn leader_and_replicas(&self, stream: &WantedStream) -> Vec<NodeId> {
        let Some(handle) = stream.handle else { return Vec::new() };
        let placement = self.membership.and_then(|cluster| cluster.placement(handle.id));
        let hosts = placement.into_iter().flat_map(|placement| &placement.hosts.replicas).map(|host| host.node());
        let mut nodes = Vec::from_iter(hosts.filter(|node| self.address_of(*node).is_some()));
        nodes.sort_by_key(|node| Some(*node) != stream.known_leader);
        if nodes.is_empty() { vec![self.me()] } else { nodes }
    }
}
