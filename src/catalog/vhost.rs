//! A vhost: its settings, who may use it, and its exchanges and queues.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Definition, Grant, QueueKind, Topology};
use crate::id::Name;
use crate::statistics::SharedTraffic;

/// A vhost's own settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VhostDefinition {
    pub name: Name,
    pub description: String,
    pub tags: Vec<Name>,
    pub default_queue_type: QueueKind,
    /// Whether the firehose tracer is on. This is not stored, so a restart turns it off.
    pub tracing: bool,
    /// Whether the HTTP API refuses to delete the vhost.
    pub is_protected: bool,
    pub max_connections: Option<u64>,
    pub max_queues: Option<u64>,
}

/// A vhost with all of its contents.
pub struct Vhost {
    pub definition: Arc<VhostDefinition>,
    pub topology: Topology,
    /// The permissions in this vhost, by user name.
    pub(super) grants: HashMap<Name, Grant>,
    /// The vhost's message counts, from the sessions of the shard that has this copy of the catalog.
    pub traffic: SharedTraffic,
}

impl Vhost {
    pub(super) fn new(definition: Arc<VhostDefinition>) -> Self {
        let topology = Topology::new(definition.name.clone());
        Self { definition, topology, grants: HashMap::default(), traffic: SharedTraffic::default() }
    }

    pub fn grant(&self, user: &str) -> Option<&Grant> {
        self.grants.get(user.as_bytes())
    }

    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.grants.values()
    }

    /// Whether the user may connect to this vhost.
    pub fn admits(&self, user: &str) -> bool {
        self.grant(user).is_some_and(|grant| grant.permission.is_some())
    }

    /// All entries in this vhost, each after the entries that it depends on.
    pub fn contents(&self) -> impl Iterator<Item = Definition> {
        self.grants_and_policies().chain(self.topology.definitions())
    }

    pub(super) fn grants_and_policies(&self) -> impl Iterator<Item = Definition> {
        let policies = self.topology.policies().iter().cloned().map(Definition::Policy);
        self.grants().flat_map(Definition::of_grant).chain(policies)
    }
}
