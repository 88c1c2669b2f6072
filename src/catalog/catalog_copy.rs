//! [`Catalog`], which is one copy of all definitions, and the lookups in it.

mod apply;
mod mqtt;
mod snapshots;

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::cleanup::PendingCleanups;
use super::shard_assignment::ShardAssignment;
use super::{Binding, Definition, FormatLevel, Membership, Parameter, Password, Topology, User, Vhost};
use crate::id::{ConnectionId, Name, QueueHandle, QueueId, ShardId};
use crate::refusal::{Refusal, RefusalKind};

pub(super) type Vhosts = IndexMap<Name, Vhost, foldhash::fast::RandomState>;

/// One copy of all definitions: vhosts with their contents, users and parameters, and in a cluster the membership.
pub struct Catalog {
    version: u64,
    vhosts: Vhosts,
    users: HashMap<Name, Arc<User>>,
    parameters: HashMap<Name, Arc<Parameter>>,
    shard_assignment: ShardAssignment,
    membership: Option<Membership>,
    cleanups: PendingCleanups,
    /// See [`Catalog::without_routes`].
    has_routes: bool,
}

impl Catalog {
    pub fn new(shards: usize, next_queue_id: u64) -> Self {
        Self::with_shard_assignment(ShardAssignment::new(shards, next_queue_id))
    }

    fn with_shard_assignment(shard_assignment: ShardAssignment) -> Self {
        Self {
            version: 0,
            vhosts: Vhosts::default(),
            users: HashMap::default(),
            parameters: HashMap::default(),
            shard_assignment,
            membership: None,
            cleanups: PendingCleanups::default(),
            has_routes: true,
        }
    }

    /// Makes this a copy that only decides changes or lists entries, and serves no connection. It keeps no index of
    /// bindings or of exclusive queues, and so cannot route. A duplicate of it can.
    pub fn without_routes(mut self) -> Self {
        self.has_routes = false;
        self.shard_assignment.forget_owners();
        for vhost in self.vhosts.values_mut() {
            vhost.topology.drop_routes();
        }
        self
    }

    /// Makes this a shard's copy, which need not find the exclusive queues of other shards' connections.
    pub fn for_shard(mut self, shard: ShardId) -> Self {
        self.shard_assignment.serve_only(Some(shard));
        self
    }

    /// A second catalog with the same contents, on which the same changes have the same effects.
    pub fn duplicate(&self) -> Self {
        self.duplicate_with(self.definitions())
    }

    /// A second catalog with only some of this one's entries.
    pub fn duplicate_with(&self, definitions: impl Iterator<Item = Definition>) -> Self {
        let mut copy = Self {
            membership: self.membership.clone(),
            ..Self::with_shard_assignment(self.shard_assignment.emptied())
        };
        for definition in definitions {
            copy.restore(&definition);
        }
        copy
    }

    /// The empty catalog of a cluster's node, before any change has been applied.
    pub fn in_cluster(shards: usize, membership: Membership) -> Self {
        Self { membership: Some(membership), ..Self::new(shards, 1) }
    }

    /// `None` outside a cluster.
    pub fn membership(&self) -> Option<&Membership> {
        self.membership.as_ref()
    }

    /// Whether every node knows what came with this format level.
    pub fn has_level(&self, level: FormatLevel) -> bool {
        self.membership().is_none_or(|membership| membership.level() >= level)
    }

    /// Whether this node has proposed the change that was applied last.
    pub fn has_proposed_last_change(&self) -> bool {
        self.membership().is_none_or(|membership| membership.proposer.node == membership.me())
    }

    /// Whether the queue exists or has existed. If not, this copy has yet to apply the queue's declaration.
    pub fn has_ever_had(&self, queue: QueueId) -> bool {
        queue.0 < self.shard_assignment.next_id()
    }

    /// The number of changes that have had an effect on this copy.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// All entries, each after the entries that it depends on.
    pub fn definitions(&self) -> impl Iterator<Item = Definition> {
        self.definitions_without_bindings().chain(self.bindings().cloned().map(Definition::Binding))
    }

    /// All entries but [`Catalog::mqtt_definitions`], each after the entries that it depends on.
    pub fn definitions_without_mqtt(&self) -> impl Iterator<Item = Definition> {
        self.definitions_with(Vhost::contents)
    }

    /// The MQTT sessions and retained messages, of which there may be millions.
    pub fn mqtt_definitions(&self) -> impl Iterator<Item = Definition> {
        self.vhosts().flat_map(|vhost| vhost.topology.mqtt_definitions())
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.vhosts().flat_map(|vhost| vhost.topology.bindings())
    }

    fn definitions_without_bindings(&self) -> impl Iterator<Item = Definition> {
        self.definitions_with(|vhost| {
            let contents = vhost.grants_and_policies().chain(vhost.topology.exchanges_and_queues());
            contents.chain(vhost.topology.mqtt_definitions())
        })
    }

    /// The users and the parameters, and then each vhost with these of its contents.
    fn definitions_with<'a, I: Iterator<Item = Definition>>(
        &'a self,
        contents: impl Fn(&'a Vhost) -> I,
    ) -> impl Iterator<Item = Definition> {
        let vhosts = self
            .vhosts()
            .flat_map(move |vhost| [Definition::Vhost(vhost.definition.clone())].into_iter().chain(contents(vhost)));
        let parameters = self.parameters().cloned().map(Definition::Parameter);
        self.users().cloned().map(Definition::User).chain(parameters).chain(vhosts)
    }

    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhosts.values()
    }

    pub fn vhost(&self, name: &str) -> Result<&Vhost, Refusal> {
        self.vhosts.get(name.as_bytes()).ok_or_else(|| no_vhost(name))
    }

    pub fn topology(&self, vhost: &str) -> Result<&Topology, Refusal> {
        Ok(&self.vhost(vhost)?.topology)
    }

    /// Like [`Catalog::topology`], but `index` caches the vhost's position. It is corrected if it is stale.
    #[inline]
    pub fn topology_at(&self, index: &mut usize, vhost: &Name) -> Result<&Topology, Refusal> {
        if self.vhosts.get_index(*index).is_none_or(|(name, _)| name != vhost) {
            *index = self.vhosts.get_index_of(vhost).ok_or_else(|| no_vhost(vhost))?;
        }
        Ok(&self.vhosts[*index].topology)
    }

    pub fn users(&self) -> impl Iterator<Item = &Arc<User>> {
        self.users.values()
    }

    pub fn user(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.users.get(name)
    }

    /// Returns the user if the password is right. The check takes just as long for a user who does not exist.
    pub fn log_in(&self, name: &[u8], password: &[u8]) -> Option<&Arc<User>> {
        let user = self.user(name);
        let nobody = Password::default();
        let is_right = user.map_or(&nobody, |user| &user.password).is(password);
        user.filter(|_| is_right)
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Arc<Parameter>> {
        self.parameters.values()
    }

    pub fn parameter(&self, name: &str) -> Option<&Arc<Parameter>> {
        self.parameters.get(name.as_bytes())
    }

    /// The name that an operator has given the cluster.
    pub fn cluster_name(&self) -> Option<&str> {
        self.parameter(Parameter::CLUSTER_NAME)?.value.as_str()
    }

    pub fn exclusive_queues(&self, owner: ConnectionId) -> impl Iterator<Item = QueueHandle> {
        self.shard_assignment.owned_by(owner)
    }

    fn membership_mut(&mut self) -> Result<&mut Membership, Refusal> {
        self.membership.as_mut().ok_or_else(|| RefusalKind::Conflict.because("this node is in no cluster"))
    }
}

fn no_vhost(name: &str) -> Refusal {
    RefusalKind::NotAllowed.because(format!("vhost {name} not found"))
}
