//! The catalog as a whole, and the changes that it takes.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::shard_assignment::ShardAssignment;
use super::sweep::Sweeps;
use super::{
    Binding, CatalogSnapshot, ClusterChange, Definition, Destination, ExchangeDefinition, FormatLevel, Grant, Members,
    Membership, Parameter, Password, PlacedQueue, ProposingNode, QueueDefinition, QueueHosts, Topology, User, Vhost,
    arguments,
};
use crate::id::{ConnectionId, Name, NodeId, QueueHandle, QueueId};
use crate::refusal::{Refusal, RefusalKind};

#[derive(Clone, Debug)]
pub enum Change {
    DeclareExchange(Arc<ExchangeDefinition>),
    DeleteExchange {
        vhost: Name,
        name: Name,
        if_unused: bool,
    },
    DeclareQueue(Arc<QueueDefinition>),
    /// Proposed only by the queue's own shard, once the queue has ended.
    ForgetQueue(PlacedQueue),
    /// The same for a queue that still has dead letters to hand over. It lives on as [`PlacedQueue::hidden`].
    HideQueue(PlacedQueue),
    Bind {
        binding: Arc<Binding>,
        by: Option<ConnectionId>,
    },
    Unbind {
        binding: Arc<Binding>,
        by: Option<ConnectionId>,
    },
    /// Adds a vhost, user, permission, policy or parameter, or replaces the one of that name.
    Put(Definition),
    /// Removes the one of that name, with all that depends on it.
    Remove(Definition),
    /// Several, with one sync. One that is refused does not hold up the others.
    Batch(Vec<Change>),
    /// How every change reaches the catalog of a cluster.
    From(ProposingNode, Box<Change>),
    Cluster(ClusterChange),
    /// For a node that has missed too many changes.
    Restore(Arc<CatalogSnapshot>),
}

/// What the proposer of a change learns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChangeOutcome {
    Done,
    QueueCreated(QueueHandle),
    /// With the refusal, if it differs from the one declared. That holds only if the queue proves to be alive.
    QueueExists(QueueHandle, Option<Refusal>),
    /// The first change of a batch that was refused.
    PartlyRefused(Refusal),
}

/// What a change did. One change may do much: a queue takes its bindings along, and those an auto-delete exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Added(Definition),
    Removed(Definition),
    /// This queue has become [`PlacedQueue::hidden`].
    Hidden(PlacedQueue),
    /// This queue has other hosts, or else the cluster has other members.
    Regrouped(Option<QueueId>),
}

pub struct Catalog {
    version: u64,
    vhosts: HashMap<Name, Vhost>,
    users: HashMap<Name, Arc<User>>,
    parameters: HashMap<Name, Arc<Parameter>>,
    shard_assignment: ShardAssignment,
    membership: Option<Membership>,
    sweeps: Sweeps,
}

impl Catalog {
    pub fn new(shards: usize, next_queue_id: u64) -> Self {
        Self::with_placement(ShardAssignment::new(shards, next_queue_id))
    }

    fn with_placement(shard_assignment: ShardAssignment) -> Self {
        let (vhosts, users, parameters) = Default::default();
        Self { version: 0, vhosts, users, parameters, shard_assignment, membership: None, sweeps: Sweeps::default() }
    }

    /// Another with the same contents, on which the same changes have the same effects.
    pub fn duplicate(&self) -> Self {
        let mut copy =
            Self { membership: self.membership.clone(), ..Self::with_placement(self.shard_assignment.emptied()) };
        self.definitions().for_each(|definition| _ = copy.restore(&definition));
        copy
    }

    /// That of a node of a cluster, which has yet to hear of anything.
    pub fn in_cluster(shards: usize, membership: Membership) -> Self {
        Self { membership: Some(membership), ..Self::new(shards, 1) }
    }

    /// `None` outside a cluster.
    pub fn membership(&self) -> Option<&Membership> {
        self.membership.as_ref()
    }

    /// Whether the queue exists, or has existed.
    pub fn has_heard_of(&self, queue: QueueId) -> bool {
        queue.0 < self.shard_assignment.next_id()
    }

    pub fn image(&self) -> CatalogSnapshot {
        let mut image = self.image_without_bindings();
        image.definitions.extend(self.bindings().cloned().map(Definition::Binding));
        image
    }

    pub fn image_without_bindings(&self) -> CatalogSnapshot {
        let placements = self.membership.iter().flat_map(Membership::placements);
        CatalogSnapshot {
            next_queue_id: self.shard_assignment.next_id(),
            members: self.membership.as_ref().map(|membership| membership.members.clone()).unwrap_or_default(),
            hosts: placements.map(|placement| (placement.queue.handle.id, placement.hosts.clone())).collect(),
            definitions: self.definitions_without_bindings().collect(),
            additions: self.membership.as_ref().map(Membership::additions).unwrap_or_default(),
        }
    }

    /// What a cluster begins with that grows from this catalog, on the node `founder`.
    pub fn founding_image(&self, founder: NodeId, members: Members, level: FormatLevel) -> CatalogSnapshot {
        let mut image = CatalogSnapshot { members, ..self.image() };
        image.additions.level = level;
        for definition in &image.definitions {
            if let Definition::Queue(queue) = definition {
                image.hosts.push((queue.handle.id, QueueHosts::grown(&queue.definition, founder, &image.members)));
            }
        }
        image
    }

    /// The outcome of a change that only declares what is there.
    pub fn foresee(&self, change: &Change) -> Option<ChangeOutcome> {
        match change {
            Change::DeclareQueue(queue) => self.find_declared(queue).ok()?.err(),
            Change::DeclareExchange(exchange) => {
                let current = self.topology(&exchange.vhost).ok()?.exchange(&exchange.name).ok()?;
                exchange.check_equivalent(current).ok().map(|()| ChangeOutcome::Done)
            }
            Change::Bind { binding, by } => {
                self.topology(&binding.vhost).ok()?.has_binding(binding, *by).then_some(ChangeOutcome::Done)
            }
            _ => None,
        }
    }

    /// How many changes have had an effect.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Everything, each after what it depends on.
    pub fn definitions(&self) -> impl Iterator<Item = Definition> {
        self.definitions_without_bindings().chain(self.bindings().cloned().map(Definition::Binding))
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.vhosts().flat_map(|vhost| vhost.topology.bindings())
    }

    fn definitions_without_bindings(&self) -> impl Iterator<Item = Definition> {
        let vhosts = self.vhosts().flat_map(|vhost| {
            let contents = vhost.grants_and_policies().chain(vhost.topology.exchanges_and_queues());
            [Definition::Vhost(vhost.definition.clone())].into_iter().chain(contents)
        });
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

    pub fn users(&self) -> impl Iterator<Item = &Arc<User>> {
        self.users.values()
    }

    pub fn user(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.users.get(name)
    }

    /// Takes as long for a user who does not exist.
    pub fn log_in(&self, name: &[u8], password: &[u8]) -> Option<&Arc<User>> {
        let (user, nobody) = (self.user(name), Password::default());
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

    /// Makes a change, with all the work that follows from it. That may take long, so a shard uses [`Catalog::begin`].
    pub fn apply(&mut self, change: &Change) -> Result<(ChangeOutcome, Vec<Effect>), Refusal> {
        let (outcome, mut effects) = self.begin(change)?;
        while self.needs_sweep() {
            effects.extend(self.sweep());
        }
        Ok((outcome, effects))
    }

    /// Makes a change. Of a large deletion, most effects are left for [`Catalog::sweep`] to report.
    pub fn begin(&mut self, change: &Change) -> Result<(ChangeOutcome, Vec<Effect>), Refusal> {
        let mut effects = Vec::new();
        let outcome = self.make(change, &mut effects)?;
        self.version += u64::from(!effects.is_empty());
        self.sweeps.begin(&mut self.vhosts, &mut effects);
        Ok((outcome, effects))
    }

    pub fn needs_sweep(&self) -> bool {
        !self.sweeps.is_empty()
    }

    /// Does a bounded part of the work that changes have left.
    pub fn sweep(&mut self) -> Vec<Effect> {
        self.sweeps.go_on(&mut self.vhosts)
    }

    /// Whether the change declares a name of which [`Catalog::sweep`] has yet to report some bindings as removed.
    pub fn reuses_name_being_removed(&self, change: &Change) -> bool {
        let is_removing = |vhost: &Name, name| self.topology(vhost).is_ok_and(|it| it.is_removing(&name));
        self.needs_sweep()
            && match change {
                Change::DeclareExchange(it) => is_removing(&it.vhost, Destination::Exchange(it.name.clone())),
                Change::DeclareQueue(it) => is_removing(&it.vhost, Destination::Queue(it.name.clone())),
                Change::Put(Definition::Vhost(it)) => self.sweeps.has_deleted_vhost(&it.name),
                Change::Batch(changes) => changes.iter().any(|change| self.reuses_name_being_removed(change)),
                _ => false,
            }
    }

    fn make(&mut self, change: &Change, effects: &mut Vec<Effect>) -> Result<ChangeOutcome, Refusal> {
        let earlier = effects.len();
        match change {
            Change::DeclareExchange(exchange) => self.declare_exchange(exchange, effects)?,
            Change::DeleteExchange { vhost, name, if_unused } => {
                self.topology_mut(vhost)?.delete_exchange(name, *if_unused, effects)?;
            }
            Change::DeclareQueue(queue) => return self.declare_queue(queue, effects),
            Change::ForgetQueue(queue) => self.topology_mut(&queue.definition.vhost)?.remove_queue(queue, effects),
            Change::HideQueue(queue) => self.topology_mut(&queue.definition.vhost)?.hide_queue(queue, effects),
            Change::Bind { binding, by } => self.topology_mut(&binding.vhost)?.bind(binding, *by, effects)?,
            Change::Unbind { binding, by } => self.topology_mut(&binding.vhost)?.unbind(binding, *by, effects)?,
            Change::Put(definition) => {
                definition.check()?;
                // The new one is logged first, so that no crash leaves neither.
                let old = self.put(definition)?;
                if old.as_ref() != Some(definition) {
                    effects.push(Effect::Added(definition.clone()));
                    effects.extend(old.map(Effect::Removed));
                }
            }
            Change::Remove(definition) => effects.extend(self.remove(definition)?.into_iter().map(Effect::Removed)),
            Change::Batch(changes) => {
                let refusals: Vec<_> = changes.iter().filter_map(|change| self.make(change, effects).err()).collect();
                return Ok(refusals.into_iter().next().map_or(ChangeOutcome::Done, ChangeOutcome::PartlyRefused));
            }
            Change::From(asker, change) => {
                let membership = self.membership_mut()?;
                if !membership.members.nodes.contains_key(&asker.node) {
                    return Err(RefusalKind::Disconnected.because("this node has been removed from the cluster"));
                }
                membership.asker = asker.clone();
                return self.make(change, effects);
            }
            Change::Cluster(change) => {
                for queue in self.membership_mut()?.make(change, effects)? {
                    self.topology_mut(&queue.definition.vhost)?.remove_queue(&queue, effects);
                }
            }
            Change::Restore(image) => return self.replace(image, effects).map(|()| ChangeOutcome::Done),
        }
        for effect in &effects[earlier..] {
            match effect {
                Effect::Removed(Definition::Queue(queue)) => self.unplace(queue),
                Effect::Hidden(queue) => {
                    if let Some(membership) = &mut self.membership
                        && let Some(placement) = membership.remove(queue.handle.id)
                    {
                        membership.add(queue.hidden(), placement.hosts);
                    }
                }
                _ => {}
            }
        }
        Ok(ChangeOutcome::Done)
    }

    fn unplace(&mut self, queue: &PlacedQueue) {
        self.shard_assignment.remove(queue);
        if let Some(membership) = &mut self.membership {
            membership.remove(queue.handle.id);
        }
    }

    fn membership_mut(&mut self) -> Result<&mut Membership, Refusal> {
        self.membership.as_mut().ok_or_else(|| RefusalKind::Conflict.because("this node is in no cluster"))
    }

    /// Becomes what `image` shows. The effects are the differences.
    fn replace(&mut self, image: &CatalogSnapshot, effects: &mut Vec<Effect>) -> Result<(), Refusal> {
        let mut membership = self.membership_mut()?.emptied(image);
        let mut new = Self { version: self.version, ..Self::new(self.shard_assignment.shards(), image.next_queue_id) };
        let (mut gone, mut hosts) = (HashSet::from_iter(self.definitions()), HashMap::from_iter(image.hosts.clone()));
        for (queue, forced_at) in &image.additions.forced_at {
            hosts.entry(*queue).and_modify(|hosts| hosts.forced_at = *forced_at);
        }
        let mut added = Vec::new();
        for mut definition in image.definitions.iter().cloned() {
            if let Definition::Queue(queue) = &mut definition
                && let Some(hosts) = hosts.get(&queue.handle.id)
            {
                let id = queue.handle.id;
                queue.handle.shard = membership.shard_for(id, &queue.definition, hosts);
                membership.add(queue.clone(), hosts.clone());
                let former = self.membership.as_ref().and_then(|membership| membership.placement(id));
                added.extend(former.filter(|placement| placement.hosts != *hosts).map(|_| Effect::Regrouped(Some(id))));
            }
            if new.restore(&definition) && !gone.remove(&definition) {
                added.push(match self.listed_before(&definition) {
                    Some(queue) if gone.remove(&Definition::Queue(queue.clone())) => Effect::Hidden(queue.clone()),
                    _ => Effect::Added(definition),
                });
            }
        }
        for (name, vhost) in &mut new.vhosts {
            self.vhosts.get(name).inspect(|former| vhost.traffic.follow(&former.traffic));
        }
        *self = Self { membership: Some(membership), sweeps: std::mem::take(&mut self.sweeps), ..new };
        effects.extend(gone.into_iter().map(Effect::Removed).chain(added).chain([Effect::Regrouped(None)]));
        Ok(())
    }

    /// What a hidden queue of a cluster is in this catalog.
    fn listed_before(&self, definition: &Definition) -> Option<&PlacedQueue> {
        let Definition::Queue(queue) = definition else { return None };
        Some(&self.membership.as_ref()?.placement(queue.handle.id)?.queue).filter(|_| queue.definition.is_deleted())
    }

    /// Puts back what the log has kept. Fails for what a crash has left without something that it depends on.
    pub fn restore(&mut self, definition: &Definition) -> bool {
        let effects = &mut Vec::new();
        let restored = match definition {
            Definition::Exchange(it) => {
                self.topology_mut(&it.vhost).and_then(|there| there.declare_exchange(it, effects))
            }
            Definition::Queue(queue) => self.add_queue(queue.clone(), effects),
            Definition::Binding(it) => {
                self.topology_mut(&it.vhost).and_then(|there| there.bind(it, there.owner_of(it), effects))
            }
            _ => return self.put(definition).is_ok(),
        };
        restored.is_ok() && !effects.is_empty()
    }

    /// Returns the one that it replaces.
    fn put(&mut self, definition: &Definition) -> Result<Option<Definition>, Refusal> {
        Ok(match definition.clone() {
            Definition::Vhost(new) => {
                let old = self.vhosts.get(&new.name).map(|vhost| vhost.definition.clone());
                let vhost = self.vhosts.entry(new.name.clone()).or_insert_with(|| Vhost::new(new.clone()));
                vhost.definition = new;
                old.map(Definition::Vhost)
            }
            Definition::User(user) => self.users.insert(user.name.clone(), user).map(Definition::User),
            Definition::Parameter(new) => self.parameters.insert(new.name.clone(), new).map(Definition::Parameter),
            Definition::Permission(new) => {
                let old = self.change_grant(&new.vhost, &new.user, |grant| grant.permission.replace(new.clone()))?;
                old.map(Definition::Permission)
            }
            Definition::TopicPermission(new) => {
                let old = self.remove(definition)?.pop();
                self.change_grant(&new.vhost, &new.user, |grant| grant.topics.push(new.clone()))?;
                old
            }
            Definition::Policy(new) => {
                self.topology_mut(&new.vhost)?.change_policies(|set| set.put(new.clone())).map(Definition::Policy)
            }
            Definition::Exchange(_) | Definition::Queue(_) | Definition::Binding(_) => return Err(declared_only()),
        })
    }

    /// Returns what is gone. What the rest depended on comes first, so that a crash leaves only orphans.
    fn remove(&mut self, like: &Definition) -> Result<Vec<Definition>, Refusal> {
        let gone = match like {
            Definition::Vhost(like) => {
                let Some(vhost) = self.vhosts.remove(&like.name) else { return Ok(Vec::new()) };
                let gone = [Definition::Vhost(vhost.definition.clone())].into_iter().chain(vhost.grants_and_policies());
                let gone = gone.collect();
                vhost.topology.all_queues().for_each(|queue| self.unplace(queue));
                self.sweeps.add_deleted_vhost(vhost.topology);
                return Ok(gone);
            }
            Definition::User(like) => {
                let grants: Vec<_> =
                    self.vhosts.values_mut().filter_map(|vhost| vhost.grants.remove(&like.name)).collect();
                let user = self.users.remove(&like.name).map(Definition::User);
                return Ok(user.into_iter().chain(grants.iter().flat_map(Definition::of_grant)).collect());
            }
            Definition::Parameter(like) => self.parameters.remove(&like.name).map(Definition::Parameter),
            Definition::Permission(like) => {
                self.change_grant(&like.vhost, &like.user, |grant| grant.permission.take())?.map(Definition::Permission)
            }
            Definition::TopicPermission(like) => {
                let take = |grant: &mut Grant| grant.topics.extract_if(.., |it| it.exchange == like.exchange).next();
                self.change_grant(&like.vhost, &like.user, take)?.map(Definition::TopicPermission)
            }
            Definition::Policy(like) => {
                self.topology_mut(&like.vhost)?.change_policies(|set| set.remove(like)).map(Definition::Policy)
            }
            Definition::Exchange(_) | Definition::Queue(_) | Definition::Binding(_) => return Err(declared_only()),
        };
        Ok(gone.into_iter().collect())
    }

    fn declare_exchange(
        &mut self,
        exchange: &Arc<ExchangeDefinition>,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        let mut added = Vec::new();
        self.topology_mut(&exchange.vhost)?.declare_exchange(exchange, &mut added)?;
        // The queue is logged first, so that no crash leaves the exchange without it.
        if let Some(queue) = exchange.delay_queue().filter(|_| !added.is_empty()) {
            self.place_queue(queue.into(), effects)?;
        }
        effects.extend(added);
        Ok(())
    }

    fn place_queue(
        &mut self,
        definition: Arc<QueueDefinition>,
        effects: &mut Vec<Effect>,
    ) -> Result<QueueHandle, Refusal> {
        let mut handle = self.shard_assignment.choose(&definition);
        if let (Some(membership), Some(vhost)) = (&mut self.membership, self.vhosts.get(&definition.vhost)) {
            let hosts = membership.choose_hosts(&definition, &vhost.topology.policies().for_queue(&definition));
            handle.shard = membership.shard_for(handle.id, &definition, &hosts);
            membership.add(PlacedQueue { handle, definition: definition.clone() }, hosts);
        }
        self.add_queue(PlacedQueue { handle, definition }, effects).map(|()| handle)
    }

    fn add_queue(&mut self, queue: PlacedQueue, effects: &mut Vec<Effect>) -> Result<(), Refusal> {
        self.topology_mut(&queue.definition.vhost)?.add_queue(queue.clone())?;
        self.shard_assignment.add(&queue);
        effects.push(Effect::Added(Definition::Queue(queue)));
        Ok(())
    }

    /// The definition that a new queue would have, or else what its declarer learns of the one that exists.
    fn find_declared(
        &self,
        queue: &Arc<QueueDefinition>,
    ) -> Result<Result<Arc<QueueDefinition>, ChangeOutcome>, Refusal> {
        let Vhost { definition: vhost, topology, .. } = self.vhost(&queue.vhost)?;
        let definition = queue.with_default_type(vhost.default_queue_type).map_or_else(|| queue.clone(), Arc::new);
        Ok(match topology.find_queue(definition.name.as_bytes()) {
            Some(it) => Err(ChangeOutcome::QueueExists(it.handle, definition.check_equivalent(&it.definition).err())),
            None => Ok(definition),
        })
    }

    fn declare_queue(
        &mut self,
        queue: &Arc<QueueDefinition>,
        effects: &mut Vec<Effect>,
    ) -> Result<ChangeOutcome, Refusal> {
        let definition = match self.find_declared(queue)? {
            Ok(definition) => definition,
            Err(exists) => return Ok(exists),
        };
        let Vhost { definition: vhost, topology, .. } = self.vhost(&queue.vhost)?;
        arguments::check(&definition)?;
        if let Some(limit) =
            vhost.max_queues.filter(|it| topology.queue_count() as u64 >= *it && !queue.is_for_replies())
        {
            let (queue, vhost) = (&queue.name, &vhost.name);
            let reason =
                format!("cannot declare queue \"{queue}\": queue limit in vhost \"{vhost}\" ({limit}) is reached");
            return Err(RefusalKind::OverLimit.because(reason));
        }
        self.place_queue(definition, effects).map(ChangeOutcome::QueueCreated)
    }

    fn topology_mut(&mut self, vhost: &str) -> Result<&mut Topology, Refusal> {
        Ok(&mut self.vhosts.get_mut(vhost.as_bytes()).ok_or_else(|| no_vhost(vhost))?.topology)
    }

    /// Keeps no grant that is empty afterwards.
    fn change_grant<T>(
        &mut self,
        vhost: &str,
        user: &Name,
        change: impl FnOnce(&mut Grant) -> T,
    ) -> Result<T, Refusal> {
        if !self.users.contains_key(user) {
            return Err(RefusalKind::NotAllowed.because(format!("user {user} not found")));
        }
        let grants = &mut self.vhosts.get_mut(vhost.as_bytes()).ok_or_else(|| no_vhost(vhost))?.grants;
        let mut grant = grants.remove(user).unwrap_or_default();
        let result = change(&mut grant);
        if grant != Grant::default() {
            grants.insert(user.clone(), grant);
        }
        Ok(result)
    }
}

fn no_vhost(name: &str) -> Refusal {
    RefusalKind::NotAllowed.because(format!("vhost {name} not found"))
}

fn declared_only() -> Refusal {
    RefusalKind::Internal.because("exchanges, queues and bindings are declared and deleted")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Permission;

    #[test]
    fn a_removed_permission_leaves_no_grant_behind_however_often_it_is_removed() {
        let mut catalog = Catalog::new(1, 0);
        assert!(Definition::defaults().iter().all(|definition| catalog.restore(definition)));
        let permission = Definition::Permission(Permission::full("/".into(), "guest".into()).into());
        for _ in 0..2 {
            catalog.apply(&Change::Remove(permission.clone())).unwrap();
            assert_eq!(catalog.vhost("/").unwrap().grants().count(), 0);
        }
    }
}
