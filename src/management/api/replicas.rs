//! Where the replicas of quorum queues are, and which of them lead. A change is answered when the catalog has it, and
//! the queues' leaders then carry it out.

use std::collections::BTreeMap;

use axum::http::Method;
use serde_json::{Value, json};

use super::nodes;
use crate::catalog::{Catalog, Change, ClusterChange, Members, Membership, Pattern, QueuePlacement};
use crate::cluster::GroupFacts;
use crate::id::{NodeId, QueueId};
use crate::management::call::{Call, Reply, done, reply};
use crate::management::error::{ApiError, Result};
use crate::management::node::ManagedNode;

pub async fn reachable(node: &ManagedNode) -> Vec<NodeId> {
    node.standing().await.map(|standing| standing.reachable).unwrap_or_default()
}

pub fn replicated(catalog: &Catalog) -> impl Iterator<Item = &QueuePlacement> {
    catalog.membership().into_iter().flat_map(Membership::placements).filter(|placement| placement.is_replicated)
}

fn is_on(placement: &QueuePlacement, node: NodeId) -> bool {
    placement.hosts.replicas.iter().any(|replica| replica.node() == node)
}

/// Each replica, as the leader sees it.
pub fn rows(group: &GroupFacts, members: &Members) -> Vec<Value> {
    let rows = group.peers.iter().map(|peer| {
        let state = match (Some(peer.node) == group.leader, peer.is_reachable) {
            (true, _) => "leader",
            (false, true) => "follower",
            (false, false) => "down",
        };
        let membership = if peer.is_voter { "voter" } else { "promotable" };
        json!({ "node": members.name(peer.node), "state": state, "membership": membership, "term": group.term, "lag": peer.lag })
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| row["node"].to_string());
    rows
}

/// The leader answers, if there is one.
pub async fn status(call: Call) -> Reply {
    let (queue, members) = (call.queue()?, call.node.members());
    if !queue.definition.is_replicated() || members.nodes.is_empty() {
        return Err(ApiError::bad(format!("{} is not replicated", queue.definition.resource())));
    }
    let group = call.node.ask(queue.handle.shard, move |shard| shard.group(queue.handle.id)).await?;
    match group.filter(|it| it.leader == members.find(call.node.name())) {
        Some(group) => return reply(rows(&group, &members)),
        None if call.is_passed_on() => return Err(ApiError::NotFound),
        None => {}
    }
    if let Some(answer) = call.pass_on(&Method::GET).await {
        return Ok(answer);
    }
    let (reachable, catalog) = (reachable(&call.node).await, call.node.catalog());
    let placement =
        catalog.membership().and_then(|membership| membership.placement(queue.handle.id)).ok_or(ApiError::NotFound)?;
    let row = |node| json!({ "node": members.name(node), "state": if reachable.contains(&node) { "candidate" } else { "down" } });
    reply(Vec::from_iter(placement.hosts.all().map(|replica| row(replica.node()))))
}

pub async fn add(call: Call) -> Reply {
    change_one(&call, ClusterChange::AddReplica).await
}

pub async fn delete(call: Call) -> Reply {
    change_one(&call, ClusterChange::RemoveReplica).await
}

/// Lets a queue whose majority is lost for good go on with the replica on this node.
pub async fn force(call: Call) -> Reply {
    call.fields()?;
    let (queue, members) = (call.queue()?, call.node.members());
    let me = nodes::find(&call.node, call.node.name())?;
    let group = call.node.ask(queue.handle.shard, move |shard| shard.group(queue.handle.id)).await?;
    let peers = group.map(|group| group.peers).unwrap_or_default();
    let voters = Vec::from_iter(peers.iter().filter(|peer| peer.is_voter).map(|peer| peer.node));
    if !voters.contains(&me) {
        return Err(ApiError::bad("this node has no complete replica of the queue; ask a node that has one"));
    }
    if 2 * voters.iter().filter(|node| !members.has_removed(**node)).count() > voters.len() {
        return Err(ApiError::bad(
            "most of the queue's replicas are on members of the cluster; start those, or replace or forget the lost ones",
        ));
    }
    call.node.edit(|_| Ok(vec![Change::Cluster(ClusterChange::ForceReplica(queue.handle.id, me))])).await?;
    done()
}

async fn change_one(call: &Call, change: fn(QueueId, NodeId) -> ClusterChange) -> Reply {
    let node = nodes::find(&call.node, &call.fields()?.name("node")?)?;
    let change = Change::Cluster(change(call.queue()?.handle.id, node));
    call.node.edit(|_| Ok(vec![change])).await?;
    done()
}

pub async fn grow(call: Call) -> Reply {
    let fields = call.fields()?;
    let pattern = |name| -> Result<_> { Ok(Pattern::new(&fields.short(name)?.unwrap_or_default())?) };
    let (node, vhosts, queues) =
        (nodes::find(&call.node, &call.name("node"))?, pattern("vhost_pattern")?, pattern("queue_pattern")?);
    let only_even = match fields.short("strategy")?.as_deref() {
        None | Some("all") => false,
        Some("even") => true,
        Some(_) => return Err(ApiError::bad("'strategy' must be all or even")),
    };
    let is_meant = |placement: &&QueuePlacement| {
        let queue = &placement.queue.definition;
        let is_named = vhosts.matches(&queue.vhost) && queues.matches(queue.delaying_exchange().unwrap_or(&queue.name));
        is_named && !is_on(placement, node) && (!only_even || placement.hosts.replicas.len().is_multiple_of(2))
    };
    let add = |placement: &QueuePlacement| Change::Cluster(ClusterChange::AddReplica(placement.queue.handle.id, node));
    call.node.edit(|catalog| Ok(replicated(catalog).filter(is_meant).map(add).collect())).await?;
    done()
}

/// A queue's last replica stays.
pub async fn shrink(call: Call) -> Reply {
    let node = nodes::find(&call.node, &call.name("node"))?;
    let is_meant = |placement: &&QueuePlacement| is_on(placement, node) && placement.hosts.replicas.len() > 1;
    let remove =
        |placement: &QueuePlacement| Change::Cluster(ClusterChange::RemoveReplica(placement.queue.handle.id, node));
    call.node.edit(|catalog| Ok(replicated(catalog).filter(is_meant).map(remove).collect())).await?;
    done()
}

/// The changes that move each replica of `leaving` to the node with the fewest that has none of that queue.
pub fn replacements(catalog: &Catalog, leaving: NodeId, reachable: &[NodeId]) -> Vec<Change> {
    let others = reachable.iter().copied().filter(|node| *node != leaving);
    let mut counts = BTreeMap::from_iter(
        others.map(|node| (node, replicated(catalog).filter(|placement| is_on(placement, node)).count())),
    );
    let mut changes = Vec::new();
    for placement in replicated(catalog).filter(|placement| is_on(placement, leaving)) {
        // A replica that is down and has no other beside it has nothing to hand over.
        if placement.hosts.replicas.len() > 1 || reachable.contains(&leaving) {
            let (queue, free) =
                (placement.queue.handle.id, counts.iter_mut().filter(|(node, _)| placement.hosts.on(**node).is_none()));
            if let Some((heir, count)) = free.min_by_key(|(_, count)| **count) {
                *count += 1;
                changes.push(ClusterChange::AddReplica(queue, *heir));
            }
            changes.push(ClusterChange::RemoveReplica(queue, leaving));
        }
    }
    changes.into_iter().map(Change::Cluster).collect()
}

/// Spreads the leaders evenly. A leader stays where it is until its node has its share.
pub async fn rebalance(call: Call) -> Reply {
    call.fields()?;
    let (members, mut fit) = (call.node.members(), reachable(&call.node).await);
    fit.retain(|node| !members.is_drained(*node));
    let leaders = BTreeMap::from_iter(call.node.groups().await?.into_iter().map(|group| (group.queue, group.leader)));
    let plan = |catalog: &Catalog| {
        let (share, mut counts) =
            (replicated(catalog).count() / fit.len().max(1), BTreeMap::from_iter(fit.iter().map(|node| (*node, 0))));
        let leader = |placement: &QueuePlacement| leaders.get(&placement.queue.handle.id).copied().flatten();
        let mut stays = |placement: &&QueuePlacement| {
            let count = leader(placement).and_then(|node| counts.get_mut(&node)).filter(|count| **count < share);
            count.map(|count| *count += 1).is_some()
        };
        let mut changes = Vec::new();
        for placement in Vec::from_iter(replicated(catalog).filter(|placement| !stays(placement))) {
            let able = counts.iter_mut().filter(|(node, _)| is_on(placement, **node));
            if let Some((node, count)) = able.min_by_key(|(node, count)| (**count, Some(**node) != leader(placement))) {
                *count += 1;
                changes.extend(
                    (Some(*node) != leader(placement))
                        .then_some(ClusterChange::Prefer(placement.queue.handle.id, *node)),
                );
            }
        }
        Ok(changes.into_iter().map(Change::Cluster).collect())
    };
    call.node.edit(plan).await?;
    done()
}
