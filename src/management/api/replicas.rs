//! The routes that move the replicas and leaders of quorum queues and streams.
//!
//! A change is answered as soon as the catalog has recorded it. Each queue's leader then carries it out in the
//! background.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::nodes;
use crate::catalog::{Catalog, Change, ClusterChange, Members, Membership, Pattern, QueueKind, QueuePlacement};
use crate::cluster::GroupFacts;
use crate::id::{NodeId, QueueId};
use crate::management::call::{ApiCall, ApiReply, done};
use crate::management::error::{ApiError, Result};
use crate::management::managed_node::ManagedNode;

pub async fn reachable(node: &ManagedNode) -> Vec<NodeId> {
    node.cluster_status().await.map(|cluster_status| cluster_status.reachable).unwrap_or_default()
}

pub fn replicated(catalog: &Catalog) -> impl Iterator<Item = &QueuePlacement> {
    catalog.membership().into_iter().flat_map(Membership::placements).filter(|placement| placement.is_replicated)
}

/// The nodes that have a replica or are to get one. A node whose replica is being rebuilt has two, but is listed once.
pub fn hosts(placement: &QueuePlacement) -> Vec<NodeId> {
    let mut seen = BTreeSet::new();
    placement.hosts.all().map(|replica| replica.node()).filter(|node| seen.insert(*node)).collect()
}

fn is_stream(placement: &QueuePlacement) -> bool {
    placement.queue.definition.kind() == QueueKind::Stream
}

fn is_on(placement: &QueuePlacement, node: NodeId) -> bool {
    placement.hosts.replicas.iter().any(|replica| replica.node() == node)
}

/// A row for each replica, as the leader sees it.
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

pub async fn add(call: ApiCall) -> ApiReply {
    change_one(&call, ClusterChange::AddReplica).await
}

pub async fn delete(call: ApiCall) -> ApiReply {
    change_one(&call, ClusterChange::RemoveReplica).await
}

pub async fn choose_leader(call: ApiCall) -> ApiReply {
    change_one(&call, ClusterChange::Prefer).await
}

/// Lets a queue whose majority is lost for good go on with the replica on this node.
pub async fn force(call: ApiCall) -> ApiReply {
    call.fields()?;
    let queue = call.queue()?;
    let members = call.node.members();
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

async fn change_one(call: &ApiCall, change: fn(QueueId, NodeId) -> ClusterChange) -> ApiReply {
    let node = nodes::find(&call.node, &call.fields()?.name("node")?)?;
    let change = Change::Cluster(change(call.queue()?.handle.id, node));
    call.node.edit(|_| Ok(vec![change])).await?;
    done()
}

/// Adds replicas of streams if `STREAMS` is set, and otherwise of everything else that is replicated.
pub async fn grow<const STREAMS: bool>(call: ApiCall) -> ApiReply {
    let fields = call.fields()?;
    let pattern = |name| -> Result<_> { Ok(Pattern::new(&fields.short(name)?.unwrap_or_default())?) };
    let node = nodes::find(&call.node, &call.name("node"))?;
    let vhosts = pattern("vhost_pattern")?;
    let queues = pattern("queue_pattern")?;
    let only_even = match fields.short("strategy")?.as_deref() {
        None | Some("all") => false,
        Some("even") => true,
        Some(_) => return Err(ApiError::bad("'strategy' must be all or even")),
    };
    let matches = |placement: &&QueuePlacement| {
        let queue = &placement.queue.definition;
        let is_named = vhosts.matches(&queue.vhost) && queues.matches(queue.delaying_exchange().unwrap_or(&queue.name));
        is_named
            && is_stream(placement) == STREAMS
            && !is_on(placement, node)
            && (!only_even || placement.hosts.replicas.len().is_multiple_of(2))
    };
    let add = |placement: &QueuePlacement| Change::Cluster(ClusterChange::AddReplica(placement.queue.handle.id, node));
    call.node.edit(|catalog| Ok(replicated(catalog).filter(matches).map(add).collect())).await?;
    done()
}

/// Removes the replicas that [`grow`] would add, except a replica that is its queue's last.
pub async fn shrink<const STREAMS: bool>(call: ApiCall) -> ApiReply {
    let node = nodes::find(&call.node, &call.name("node"))?;
    let matches = |placement: &&QueuePlacement| {
        is_stream(placement) == STREAMS && is_on(placement, node) && placement.hosts.replicas.len() > 1
    };
    let remove =
        |placement: &QueuePlacement| Change::Cluster(ClusterChange::RemoveReplica(placement.queue.handle.id, node));
    call.node.edit(|catalog| Ok(replicated(catalog).filter(matches).map(remove).collect())).await?;
    done()
}

/// The changes that move each replica off the node `leaving`. A replica goes to the reachable node that has the fewest
/// replicas, among those that have none of this queue.
pub fn replacements(catalog: &Catalog, leaving: NodeId, reachable: &[NodeId]) -> Vec<Change> {
    let others = reachable.iter().copied().filter(|node| *node != leaving);
    let mut counts = BTreeMap::from_iter(
        others.map(|node| (node, replicated(catalog).filter(|placement| is_on(placement, node)).count())),
    );
    let mut changes = Vec::new();
    for placement in replicated(catalog).filter(|placement| is_on(placement, leaving)) {
        // If a queue's only replica is down, there is nothing to copy to another node.
        if placement.hosts.replicas.len() > 1 || reachable.contains(&leaving) {
            let queue = placement.queue.handle.id;
            let free = counts.iter_mut().filter(|(node, _)| placement.hosts.on(**node).is_none());
            if let Some((successor, count)) = free.min_by_key(|(_, count)| **count) {
                *count += 1;
                changes.push(ClusterChange::AddReplica(queue, *successor));
            }
            changes.push(ClusterChange::RemoveReplica(queue, leaving));
        }
    }
    changes.into_iter().map(Change::Cluster).collect()
}

/// Spreads the leaders evenly over the nodes. Leaders move only away from nodes that have more than their share.
pub async fn rebalance(call: ApiCall) -> ApiReply {
    let only_streams = match call.fields()?.text("type")? {
        None | Some("all") => None,
        Some("quorum") => Some(false),
        Some("stream") => Some(true),
        Some(_) => return Err(ApiError::bad("'type' must be all, quorum or stream")),
    };
    let is_chosen = |placement: &&QueuePlacement| only_streams.is_none_or(|it| it == is_stream(placement));
    let members = call.node.members();
    let mut fit = reachable(&call.node).await;
    fit.retain(|node| !members.is_drained(*node));
    let leaders = BTreeMap::from_iter(call.node.groups().await?.into_iter().map(|group| (group.queue, group.leader)));
    let plan = |catalog: &Catalog| {
        let share = replicated(catalog).filter(is_chosen).count() / fit.len().max(1);
        let mut counts = BTreeMap::from_iter(fit.iter().map(|node| (*node, 0)));
        let leader = |placement: &QueuePlacement| leaders.get(&placement.queue.handle.id).copied().flatten();
        let mut stays = |placement: &&QueuePlacement| match leader(placement).and_then(|node| counts.get_mut(&node)) {
            Some(count) if *count < share => {
                *count += 1;
                true
            }
            _ => false,
        };
        let mut changes = Vec::new();
        for placement in Vec::from_iter(replicated(catalog).filter(is_chosen).filter(|placement| !stays(placement))) {
            let able = counts.iter_mut().filter(|(node, _)| is_on(placement, **node));
            if let Some((node, count)) = able.min_by_key(|(node, count)| (**count, Some(**node) != leader(placement))) {
                *count += 1;
                if Some(*node) != leader(placement) {
                    changes.push(ClusterChange::Prefer(placement.queue.handle.id, *node));
                }
            }
        }
        Ok(changes.into_iter().map(Change::Cluster).collect())
    };
    call.node.edit(plan).await?;
    done()
}
