//! Spreads the classic queues of an import over the nodes of a cluster.
//!
//! The catalog puts a classic queue on the node through which it is declared, which would be the same node for a whole
//! file. So each queue is declared in the name of the node that should have it.

use std::collections::BTreeMap;

use crate::catalog::{Catalog, Change, ProposingNode, QueueDefinition, arguments};
use crate::id::NodeId;

/// Gives each new classic queue that has no `x-queue-leader-locator` to the node with the fewest classic queues, among
/// the `reachable` ones that are not drained. `after` is the catalog with the changes, and so with the file's policies.
pub fn over_nodes(changes: Vec<Change>, before: &Catalog, after: &Catalog, reachable: &[NodeId]) -> Vec<Change> {
    let Some(membership) = before.membership() else { return changes };
    let members = membership.members();
    let available = reachable.iter().filter(|node| members.nodes.contains_key(node) && !members.is_drained(**node));
    let mut counts = BTreeMap::from_iter(available.map(|node| (*node, 0_usize)));
    for placement in membership.placements().filter(|it| !it.is_replicated && it.queue.definition.owner.is_none()) {
        counts.entry(placement.hosts.first()).and_modify(|count| *count += 1);
    }
    let place = |change: Change| {
        let Change::DeclareQueue(queue) = &change else { return change };
        let node = match counts.iter_mut().min_by_key(|(_, count)| **count) {
            Some((node, count)) if may_go_anywhere(queue, after) => {
                *count += 1;
                *node
            }
            _ => membership.me(),
        };
        Change::From(ProposingNode { node, reachable: reachable.into() }, change.into())
    };
    changes.into_iter().map(place).collect()
}

fn may_go_anywhere(queue: &QueueDefinition, catalog: &Catalog) -> bool {
    let policies = catalog.topology(&queue.vhost).map(|topology| topology.policies().for_queue(queue));
    !queue.is_replicated() && policies.is_ok_and(|it| it.resolve(&arguments::LEADER_LOCATOR, queue).is_none())
}
