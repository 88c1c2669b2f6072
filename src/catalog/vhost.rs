//! A vhost: its settings, who may use it, and its exchanges and queues.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Definition, Grant, QueueKind, Topology};
use crate::id::Name;
use crate::statistics::SharedTraffic;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VhostDefinition {
    pub name: Name,
    pub description: String,
    pub tags: Vec<Name>,
    pub default_queue_type: QueueKind,
    /// Whether the firehose is on. A restart turns it off.
    pub tracing: bool,
    /// Whether the API refuses to delete it.
    pub is_protected: bool,
    pub max_connections: Option<u64>,
    pub max_queues: Option<u64>,
}

pub struct Vhost {
    pub definition: Arc<VhostDefinition>,
    pub topology: Topology,
    /// By user.
    pub(super) grants: HashMap<Name, Grant>,
    /// That of the sessions on the shard which has this copy.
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

    /// Whether the user may connect to it.
    pub fn admits(&self, user: &str) -> bool {
        self.grant(user).is_some_and(|grant| grant.permission.is_some())
    }

    /// All that is in it, each after what it depends on.
    pub fn contents(&self) -> impl Iterator<Item = Definition> {
        self.grants_and_policies().chain(self.topology.definitions())
    }

    pub(super) fn grants_and_policies(&self) -> impl Iterator<Item = Definition> {
        let policies = self.topology.policies().iter().cloned().map(Definition::Policy);
        self.grants().flat_map(Definition::of_grant).chain(policies)
    }
}
