//! Taking a snapshot of a cluster's catalog, and replacing the catalog with one.

use foldhash::HashMap;

use super::Catalog;
use crate::catalog::{CatalogSnapshot, Definition, Effect, FormatLevel, Members, Membership, PlacedQueue, QueueHosts};
use crate::collections::GradualSet;
use crate::id::NodeId;
use crate::refusal::Refusal;

impl Catalog {
    /// The whole catalog as one value.
    pub fn snapshot(&self) -> CatalogSnapshot {
        let mut snapshot = self.snapshot_without_bindings();
        snapshot.definitions.extend(self.bindings().cloned().map(Definition::Binding));
        snapshot
    }

    /// The snapshot without its bindings, for a caller that encodes those in steps.
    pub fn snapshot_without_bindings(&self) -> CatalogSnapshot {
        let placements = self.membership.iter().flat_map(Membership::placements);
        CatalogSnapshot {
            next_queue_id: self.shard_assignment.next_id(),
            members: self.membership.as_ref().map(|membership| membership.members.clone()).unwrap_or_default(),
            hosts: placements.map(|placement| (placement.queue.handle.id, placement.hosts.clone())).collect(),
            definitions: self.definitions_without_bindings().collect(),
            additions: self.membership.as_ref().map(Membership::additions).unwrap_or_default(),
        }
    }

    /// The first snapshot of a cluster that grows from this single node's catalog. `founder` is this node's id.
    pub fn founding_snapshot(&self, founder: NodeId, members: Members, level: FormatLevel) -> CatalogSnapshot {
        let mut snapshot = CatalogSnapshot { members, ..self.snapshot() };
        snapshot.additions.level = level;
        for definition in &snapshot.definitions {
            if let Definition::Queue(queue) = definition {
                snapshot
                    .hosts
                    .push((queue.handle.id, QueueHosts::grown(&queue.definition, founder, &snapshot.members)));
            }
        }
        snapshot
    }

    /// Replaces this catalog's contents with the snapshot's. The effects are the differences between the two.
    pub(super) fn replace(&mut self, snapshot: &CatalogSnapshot, effects: &mut Vec<Effect>) -> Result<(), Refusal> {
        let mut membership = self.membership_mut()?.emptied(snapshot);
        let mut new =
            Self { version: self.version, ..Self::new(self.shard_assignment.shards(), snapshot.next_queue_id) };
        if !self.has_routes {
            new = new.without_routes();
        }
        new.shard_assignment.serve_only(self.shard_assignment.served_shard());
        let mut removed = GradualSet::from_iter(self.definitions());
        let mut hosts = HashMap::from_iter(snapshot.hosts.clone());
        for (queue, forced_at) in &snapshot.additions.forced_at {
            hosts.entry(*queue).and_modify(|hosts| hosts.forced_at = *forced_at);
        }
        let mut added = Vec::new();
        for mut definition in snapshot.definitions.iter().cloned() {
            if let Definition::Queue(queue) = &mut definition
                && let Some(hosts) = hosts.get(&queue.handle.id)
            {
                let id = queue.handle.id;
                queue.handle.shard = membership.shard_for(id, &queue.definition, hosts);
                membership.add(queue.clone(), hosts.clone());
                let former = self.membership.as_ref().and_then(|membership| membership.placement(id));
                if former.is_some_and(|placement| placement.hosts != *hosts) {
                    added.push(Effect::PlacementChanged(Some(id)));
                }
            }
            if new.restore(&definition) && !removed.remove(&definition) {
                added.push(match self.listed_before(&definition) {
                    Some(queue) if removed.remove(&Definition::Queue(queue.clone())) => Effect::Hidden(queue.clone()),
                    _ => Effect::Added(definition),
                });
            }
        }
        for (name, vhost) in &mut new.vhosts {
            if let Some(former) = self.vhosts.get(name) {
                vhost.traffic.follow(&former.traffic);
            }
        }
        *self = Self { membership: Some(membership), cleanups: std::mem::take(&mut self.cleanups), ..new };
        effects.extend(removed.into_iter().map(Effect::Removed).chain(added).chain([Effect::PlacementChanged(None)]));
        Ok(())
    }

    /// If `definition` is a hidden queue in a snapshot, returns the same queue as this catalog has it.
    fn listed_before(&self, definition: &Definition) -> Option<&PlacedQueue> {
        let Definition::Queue(queue) = definition else { return None };
        Some(&self.membership.as_ref()?.placement(queue.handle.id)?.queue).filter(|_| queue.definition.is_deleted())
    }
}
