//! Applying changes to the catalog.
//!
//! The outcome and the effects of a change depend only on the change and on the changes before it, so all copies agree.
//! Effects are reported in the order in which the journal must log them to be safe against a crash.

use std::sync::Arc;

use super::{Catalog, no_vhost};
use crate::catalog::mqtt::{MqttAction, is_long_subscription};
use crate::catalog::{
    Change, ChangeOutcome, Definition, Destination, Effect, ExchangeDefinition, FormatLevel, Grant, PlacedQueue,
    QueueDefinition, QueueKind, Topology, Vhost, arguments,
};
use crate::id::{Name, QueueHandle};
use crate::refusal::{Refusal, RefusalKind};

/// What the catalog finds under the name in a queue declaration.
enum DeclaredQueue {
    /// No such queue exists. This is the definition that it would get.
    New(Arc<QueueDefinition>),
    /// The queue exists. This is the answer for its declarer.
    Exists(ChangeOutcome),
}

impl Catalog {
    /// Applies a change and finishes all of its cleanup. That may take long, so shards use [`Catalog::begin`] instead.
    pub fn apply(&mut self, change: &Change) -> Result<(ChangeOutcome, Vec<Effect>), Refusal> {
        let (outcome, mut effects) = self.begin(change)?;
        while self.needs_cleanup() {
            effects.extend(self.clean_up());
        }
        Ok((outcome, effects))
    }

    /// Applies a change. A large deletion takes effect at once, but most of its effects are reported later, by
    /// [`Catalog::clean_up`].
    pub fn begin(&mut self, change: &Change) -> Result<(ChangeOutcome, Vec<Effect>), Refusal> {
        let mut effects = Vec::new();
        let outcome = self.execute(change, &mut effects)?;
        self.version += u64::from(!effects.is_empty());
        self.cleanups.begin(&mut self.vhosts, &mut effects);
        Ok((outcome, effects))
    }

    pub fn needs_cleanup(&self) -> bool {
        !self.cleanups.is_empty()
    }

    /// Does a bounded part of the cleanup that earlier changes have left, and returns its effects.
    pub fn clean_up(&mut self) -> Vec<Effect> {
        self.cleanups.resume(&mut self.vhosts)
    }

    /// The outcome of a change that only declares what exists already, and so need not be replicated. `None` for any
    /// other change.
    pub fn outcome_if_redundant(&self, change: &Change) -> Option<ChangeOutcome> {
        match change {
            Change::DeclareQueue(queue) => match self.find_declared(queue).ok()? {
                DeclaredQueue::Exists(outcome) => Some(outcome),
                DeclaredQueue::New(_) => None,
            },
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

    /// Whether the change declares a name whose previous holder still has bindings or contents that [`Catalog::clean_up`]
    /// has yet to report as removed.
    pub fn reuses_name_being_removed(&self, change: &Change) -> bool {
        let is_removing = |vhost: &Name, name| self.topology(vhost).is_ok_and(|it| it.is_removing(&name));
        self.needs_cleanup()
            && match change {
                Change::DeclareExchange(it) => is_removing(&it.vhost, Destination::Exchange(it.name.clone())),
                Change::DeclareQueue(it) => is_removing(&it.vhost, Destination::Queue(it.name.clone())),
                Change::Put(Definition::Vhost(it)) => self.cleanups.has_deleted_vhost(&it.name),
                Change::Batch(changes) => changes.iter().any(|change| self.reuses_name_being_removed(change)),
                Change::Mqtt(it) => matches!(&it.action, MqttAction::Subscribe { changes, .. }
                    if changes.iter().any(|change| self.reuses_name_being_removed(change))),
                _ => false,
            }
    }

    /// Adds an entry that was read from the log. Returns `false` for an orphan, which is an entry whose vhost, user,
    /// exchange or queue was erased just before a crash.
    pub fn restore(&mut self, definition: &Definition) -> bool {
        let effects = &mut Vec::new();
        let restored = match definition {
            Definition::Exchange(exchange) => {
                self.topology_mut(&exchange.vhost).and_then(|topology| topology.declare_exchange(exchange, effects))
            }
            Definition::Queue(queue) => self.add_queue(queue.clone(), effects),
            Definition::Binding(binding) => self
                .topology_mut(&binding.vhost)
                .and_then(|topology| topology.bind(binding, topology.owner_of(binding), effects)),
            _ => return self.put(definition).is_ok(),
        };
        restored.is_ok() && !effects.is_empty()
    }

    /// Applies one change and appends its effects.
    pub(super) fn execute(&mut self, change: &Change, effects: &mut Vec<Effect>) -> Result<ChangeOutcome, Refusal> {
        let earlier = effects.len();
        match change {
            Change::DeclareExchange(exchange) => self.declare_exchange(exchange, effects)?,
            Change::DeleteExchange { vhost, name, if_unused } => {
                self.topology_mut(vhost)?.delete_exchange(name, *if_unused, effects)?;
            }
            Change::DeclareQueue(queue) => return self.declare_queue(queue, effects),
            Change::ForgetQueue(queue) => self.topology_mut(&queue.definition.vhost)?.remove_queue(queue, effects),
            Change::HideQueue(queue) => self.topology_mut(&queue.definition.vhost)?.hide_queue(queue, effects),
            Change::Bind { binding, .. }
                if is_long_subscription(binding) && !self.has_level(FormatLevel::WITH_MQTT) =>
            {
                return Err(
                    RefusalKind::Invalid.because("a binding key of this length needs every node to be upgraded")
                );
            }
            Change::Bind { binding, by } => self.topology_mut(&binding.vhost)?.bind(binding, *by, effects)?,
            Change::Unbind { binding, by } => self.topology_mut(&binding.vhost)?.unbind(binding, *by, effects)?,
            Change::Put(definition) => {
                definition.check()?;
                if let Definition::Policy(policy) = definition
                    && self.has_level(FormatLevel::WITH_STREAMS)
                {
                    policy.check_max_age()?;
                }
                // The new entry is logged before the old one is erased, so that a crash leaves at least one of them.
                let old = self.put(definition)?;
                if old.as_ref() != Some(definition) {
                    effects.push(Effect::Added(definition.clone()));
                    if let Some(old) = old {
                        effects.push(Effect::Removed(old));
                    }
                }
            }
            Change::Remove(definition) => effects.extend(self.remove(definition)?.into_iter().map(Effect::Removed)),
            Change::Batch(changes) => return Ok(self.execute_all(changes, effects)),
            Change::Mqtt(change) => return self.execute_mqtt(change, effects),
            Change::From(proposer, change) => {
                let membership = self.membership_mut()?;
                if !membership.members.nodes.contains_key(&proposer.node) {
                    return Err(RefusalKind::Disconnected.because("this node has been removed from the cluster"));
                }
                membership.proposer = proposer.clone();
                return self.execute(change, effects);
            }
            Change::Cluster(change) => {
                for queue in self.membership_mut()?.execute(change, effects)? {
                    self.topology_mut(&queue.definition.vhost)?.remove_queue(&queue, effects);
                }
            }
            Change::Restore(snapshot) => return self.replace(snapshot, effects).map(|()| ChangeOutcome::Done),
        }
        for effect in &effects[earlier..] {
            match effect {
                Effect::Removed(Definition::Queue(queue)) => self.release_placement(queue),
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

    /// A change that is refused does not stop the others.
    pub(super) fn execute_all(&mut self, changes: &[Change], effects: &mut Vec<Effect>) -> ChangeOutcome {
        let mut first_refusal = None;
        for change in changes {
            if let Err(refusal) = self.execute(change, effects) {
                first_refusal.get_or_insert(refusal);
            }
        }
        first_refusal.map_or(ChangeOutcome::Done, ChangeOutcome::PartlyRefused)
    }

    /// Takes a removed queue out of the counts by which shards and hosts are chosen.
    fn release_placement(&mut self, queue: &PlacedQueue) {
        self.shard_assignment.remove(queue);
        if let Some(membership) = &mut self.membership {
            membership.remove(queue.handle.id);
        }
    }

    /// Adds or replaces an entry. Returns the entry that was replaced.
    fn put(&mut self, definition: &Definition) -> Result<Option<Definition>, Refusal> {
        Ok(match definition.clone() {
            Definition::Vhost(new) => {
                let old = self.vhosts.get(&new.name).map(|vhost| vhost.definition.clone());
                let vhost = self.vhosts.entry(new.name.clone()).or_insert_with(|| Vhost::new(new.clone()));
                if !self.has_routes && old.is_none() {
                    vhost.topology.drop_routes();
                }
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
            Definition::MqttSession(new) => {
                self.topology_mut(&new.vhost)?.mqtt_sessions.put(new).map(Definition::MqttSession)
            }
            Definition::Retained(new) => self.topology_mut(&new.vhost)?.retained.put(new).map(Definition::Retained),
            Definition::Exchange(_) | Definition::Queue(_) | Definition::Binding(_) => return Err(declared_only()),
        })
    }

    /// Removes an entry with all that depends on it, and returns what was removed. The entry itself comes first, so
    /// that a crash while the journal erases them leaves only orphans.
    fn remove(&mut self, key: &Definition) -> Result<Vec<Definition>, Refusal> {
        let removed = match key {
            Definition::Vhost(key) => {
                let Some(vhost) = self.vhosts.swap_remove(&key.name) else { return Ok(Vec::new()) };
                let removed =
                    [Definition::Vhost(vhost.definition.clone())].into_iter().chain(vhost.grants_and_policies());
                let removed = removed.collect();
                for queue in vhost.topology.all_queues() {
                    self.release_placement(queue);
                }
                self.cleanups.add_deleted_vhost(vhost.topology);
                return Ok(removed);
            }
            Definition::User(key) => {
                let grants: Vec<_> =
                    self.vhosts.values_mut().filter_map(|vhost| vhost.grants.remove(&key.name)).collect();
                let user = self.users.remove(&key.name).map(Definition::User);
                return Ok(user.into_iter().chain(grants.iter().flat_map(Definition::of_grant)).collect());
            }
            Definition::Parameter(key) => self.parameters.remove(&key.name).map(Definition::Parameter),
            Definition::Permission(key) => {
                self.change_grant(&key.vhost, &key.user, |grant| grant.permission.take())?.map(Definition::Permission)
            }
            Definition::TopicPermission(key) => {
                let take = |grant: &mut Grant| grant.topics.extract_if(.., |it| it.exchange == key.exchange).next();
                self.change_grant(&key.vhost, &key.user, take)?.map(Definition::TopicPermission)
            }
            Definition::Policy(key) => {
                self.topology_mut(&key.vhost)?.change_policies(|set| set.remove(key)).map(Definition::Policy)
            }
            Definition::MqttSession(key) => {
                self.topology_mut(&key.vhost)?.mqtt_sessions.remove(&key.client_id).map(Definition::MqttSession)
            }
            Definition::Retained(key) => self.topology_mut(&key.vhost)?.retained.remove(key).map(Definition::Retained),
            Definition::Exchange(_) | Definition::Queue(_) | Definition::Binding(_) => return Err(declared_only()),
        };
        Ok(removed.into_iter().collect())
    }

    fn declare_exchange(
        &mut self,
        exchange: &Arc<ExchangeDefinition>,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        let mut added = Vec::new();
        self.topology_mut(&exchange.vhost)?.declare_exchange(exchange, &mut added)?;
        // The hidden queue is logged first, so that no crash leaves a delayed exchange without its queue.
        if let Some(queue) = exchange.delay_queue().filter(|_| !added.is_empty()) {
            self.place_queue(queue.into(), effects)?;
        }
        effects.extend(added);
        Ok(())
    }

    /// Gives a new queue its id, its shard and, in a cluster, its hosts, and adds it.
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

    /// Looks up the queue that a declare names.
    fn find_declared(&self, queue: &Arc<QueueDefinition>) -> Result<DeclaredQueue, Refusal> {
        let Vhost { definition: vhost, topology, .. } = self.vhost(&queue.vhost)?;
        let definition = queue.with_default_type(vhost.default_queue_type).map_or_else(|| queue.clone(), Arc::new);
        Ok(match topology.find_queue(definition.name.as_bytes()) {
            Some(existing) => {
                let difference = definition.check_equivalent(&existing.definition).err();
                DeclaredQueue::Exists(ChangeOutcome::QueueExists(existing.handle, difference))
            }
            None => DeclaredQueue::New(definition),
        })
    }

    fn declare_queue(
        &mut self,
        queue: &Arc<QueueDefinition>,
        effects: &mut Vec<Effect>,
    ) -> Result<ChangeOutcome, Refusal> {
        let definition = match self.find_declared(queue)? {
            DeclaredQueue::New(definition) => definition,
            DeclaredQueue::Exists(outcome) => return Ok(outcome),
        };
        let Vhost { definition: vhost, topology, .. } = self.vhost(&queue.vhost)?;
        if definition.kind() == QueueKind::Stream && !self.has_level(FormatLevel::WITH_STREAMS) {
            let reason = format!("cannot declare {}: streams need every node to be upgraded", definition.resource());
            return Err(RefusalKind::Invalid.because(reason));
        }
        arguments::check(&definition)?;
        if let Some(limit) =
            vhost.max_queues.filter(|limit| topology.queue_count() as u64 >= *limit && !queue.is_for_replies())
        {
            let queue = &queue.name;
            let vhost = &vhost.name;
            let reason =
                format!("cannot declare queue \"{queue}\": queue limit in vhost \"{vhost}\" ({limit}) is reached");
            return Err(RefusalKind::OverLimit.because(reason));
        }
        self.place_queue(definition, effects).map(ChangeOutcome::QueueCreated)
    }

    fn topology_mut(&mut self, vhost: &str) -> Result<&mut Topology, Refusal> {
        Ok(&mut self.vhosts.get_mut(vhost.as_bytes()).ok_or_else(|| no_vhost(vhost))?.topology)
    }

    /// Lets `change` edit a user's grant in a vhost. A grant that is empty afterwards is dropped.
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

/// The refusal for a `Put` or `Remove` of an entry that has changes of its own.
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
