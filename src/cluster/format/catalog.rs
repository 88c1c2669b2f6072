//! The entries and the snapshot of the catalog's Raft group.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::basic::{ConnectionId, QueueHandle};
use super::mqtt::MqttChange;
use super::{Encodable, FormatError};
use crate::catalog;
use crate::cluster::catalog as replicated;

format_struct!(ProposalId for replicated::ProposalId { boot: u64, number: u64 });
format_struct!(Proposal for replicated::Proposal { node: u16, id: ProposalId, term: Option<u64>, change: Change });

format_enum!(Change for catalog::Change {
    DeclareExchange(exchange: Definition),
    DeleteExchange { vhost: String, name: String, if_unused: bool },
    DeclareQueue(queue: QueueDefinition),
    ForgetQueue(queue: PlacedQueue),
    Bind { binding: Binding, by: Option<ConnectionId> },
    Unbind { binding: Binding, by: Option<ConnectionId> },
    Put(definition: Definition),
    Remove(definition: Definition),
    Batch(changes: Vec<Change>),
    From(proposer: ProposingNode, change: Box<Change>),
    Cluster(change: ClusterChange),
    HideQueue(queue: PlacedQueue) since 2,
    Mqtt(change: MqttChange) since 5,
} memory_only { Restore });

format_enum!(ClusterChange for catalog::ClusterChange {
    Admit { name: String, address: String, disk: u64 },
    Forget(node: u16),
    Started { node: u16, boot: u64, address: String },
    Evict(node: u16),
    Drain(node: u16, is_drained: bool),
    AddReplica(queue: u64, node: u16),
    RemoveReplica(queue: u64, node: u16),
    Left(queue: u64, replica: u64),
    Prefer(queue: u64, node: u16),
    // Every version that speaks the present protocol decodes this, whatever its level.
    RaiseLevel(level: u16),
    AllowReplacement(node: u16) since 2,
    ForceReplica(queue: u64, node: u16) since 2,
    Return(node: u16) since 2,
    RebuildReplica(queue: u64, replica: u64) since 4,
    Advertise(node: u16, addresses: StreamAddresses) since 4,
} memory_only { RemoveOtherMembers });

format_struct!(StreamAddresses for catalog::StreamAddresses { plain: Option<AdvertisedAddress>, tls: Option<AdvertisedAddress> });
format_struct!(AdvertisedAddress for catalog::AdvertisedAddress { host: String, port: u16 });

format_struct!(ProposingNode for catalog::ProposingNode { node: u16, reachable: Vec<u16> });

format_struct!(CatalogSnapshot for catalog::CatalogSnapshot {
    next_queue_id: u64,
    members: Members,
    hosts: Vec<(u64, QueueHosts)>,
    definitions: Vec<Definition>,
} memory_only { additions });

// From level 2 on, a snapshot ends with this.
format_struct!(SnapshotAdditions for catalog::SnapshotAdditions { level: u16, replaceable: Vec<u16>, evicted: Vec<u16>, forced_at: Vec<(u64, u64)> }
    memory_only { stream_addresses });

// `member.json` has these two as JSON, so the names of their fields are a part of the format.
format_struct!(Members for catalog::Members { nodes: BTreeMap<u16, Member>, last: u16 });
format_struct!(Member for catalog::Member { name: String, address: String, disk: u64, boot: u64, is_drained: bool });

format_struct!(QueueHosts for catalog::QueueHosts { replicas: Vec<u64>, leaving: Vec<u64>, founders: Vec<u64>, generation: u64 }
    memory_only { forced_at });

format_struct!(QueueDefinition for catalog::QueueDefinition {
    vhost: String,
    name: String,
    durable: bool,
    auto_delete: bool,
    owner: Option<ConnectionId>,
    arguments: Bytes,
});

format_struct!(PlacedQueue for catalog::PlacedQueue { handle: QueueHandle, definition: QueueDefinition });

format_struct!(Binding for catalog::Binding {
    vhost: String,
    source: String,
    destination: Destination,
    key: String,
    arguments: Bytes,
});

format_enum!(Destination for catalog::Destination { Queue(name: String), Exchange(name: String), });

#[derive(Serialize, Deserialize)]
pub enum Definition {
    /// The field table that a single node's journal has. That table leaves out whether a vhost is being traced.
    Stored {
        fields: Bytes,
        tracing: bool,
    },
    Queue(PlacedQueue),
}

impl Encodable for catalog::Definition {
    type Format = Definition;

    fn to_format(&self) -> Definition {
        match self {
            Self::Queue(queue) => Definition::Queue(queue.to_format()),
            _ => Definition::Stored {
                fields: self.encode().to_format(),
                tracing: matches!(self, Self::Vhost(vhost) if vhost.tracing),
            },
        }
    }

    fn from_format(format: Definition) -> Result<Self, FormatError> {
        match format {
            Definition::Queue(queue) => Encodable::from_format(queue).map(Self::Queue),
            Definition::Stored { fields, tracing } => match Self::decode(&fields) {
                Some(Self::Vhost(vhost)) => {
                    Ok(Self::Vhost(catalog::VhostDefinition { tracing, ..(*vhost).clone() }.into()))
                }
                other => other.ok_or(FormatError::Invalid("a definition")),
            },
        }
    }

    fn level(&self) -> catalog::FormatLevel {
        match self {
            Self::Vhost(vhost) if vhost.default_queue_type == catalog::QueueKind::Stream => {
                catalog::FormatLevel::WITH_STREAMS
            }
            Self::MqttSession(_) | Self::Retained(_) => catalog::FormatLevel::WITH_MQTT,
            _ => catalog::FormatLevel::FIRST,
        }
    }
}

impl Encodable for catalog::ExchangeDefinition {
    type Format = Definition;

    fn to_format(&self) -> Definition {
        catalog::Definition::Exchange(self.clone().into()).to_format()
    }

    fn from_format(format: Definition) -> Result<Self, FormatError> {
        match catalog::Definition::from_format(format)? {
            catalog::Definition::Exchange(exchange) => Ok((*exchange).clone()),
            _ => Err(FormatError::Invalid("an exchange")),
        }
    }
}
