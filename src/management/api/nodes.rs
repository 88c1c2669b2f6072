//! The nodes: this one, and in a cluster the others, which can be drained and removed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::overview::{churn, contexts, exchange_types};
use super::replicas;
use crate::catalog::{Change, ClusterChange, Membership};
use crate::client::{Churn, Quota};
use crate::id::NodeId;
use crate::management::call::{Call, Reply, done};
use crate::management::error::{ApiError, Result};
use crate::management::export::merged;
use crate::management::node::ManagedNode;
use crate::management::process::Process;
use crate::management::survey::ShardSurvey;
use crate::management::{listing, others};

/// How long a request waits for leaders or replicas to move, and how often it looks.
const PATIENCE: Duration = Duration::from_secs(50);
const GLANCE: Duration = Duration::from_millis(100);

async fn own_row(node: &ManagedNode) -> Result<Value> {
    let options = &node.options;
    let [mem_alarm, disk_free_alarm] = ShardSurvey::alarms(&node.shards().await?);
    let process = Process::measure(&options.data_dir);
    let Churn { opened, closed } = options.settings.quotas.churn(Quota::VhostConnections);
    let mechanisms = options
        .settings
        .login
        .mechanisms
        .iter()
        .map(|it| json!({ "name": it.name(), "description": it.name(), "enabled": true }));
    let row = json!({
        "name": node.name(),
        "type": "disc",
        "running": true,
        "being_drained": false,
        "partitions": [],
        "cluster_links": [],
        "os_pid": std::process::id().to_string(),
        "uptime": node.started.elapsed().as_millis() as u64,
        "processors": node.remote.shards().count(),
        "rabbitmq_version": options.settings.version,
        "springhare_version": env!("CARGO_PKG_VERSION"),
        "mem_used": process.resident_bytes,
        "mem_limit": options.memory_limit_bytes,
        "mem_alarm": mem_alarm,
        "mem_calculation_strategy": "rss",
        "disk_free": process.free_disk_bytes,
        "disk_free_limit": options.disk_free_limit_bytes,
        "disk_free_alarm": disk_free_alarm,
        "fd_used": process.descriptors,
        "fd_total": process.descriptor_limit,
        "sockets_used": opened - closed,
        "sockets_total": process.descriptor_limit,
        "db_dir": options.data_dir.display().to_string(),
        "rates_mode": "basic",
        "enabled_plugins": [],
        "applications": [],
        "auth_mechanisms": mechanisms.collect::<Value>(),
        "exchange_types": exchange_types(),
        "contexts": contexts(node),
    });
    Ok(merged(merged(row, churn(node)), part_in_cluster(node).await?))
}

async fn part_in_cluster(node: &ManagedNode) -> Result<Value> {
    let Some(standing) = node.standing().await else { return Ok(json!({})) };
    let (members, groups) = (node.members(), node.groups().await?);
    let (me, mut lags) = (members.find(node.name()), BTreeMap::<_, u64>::new());
    for peer in groups.iter().chain([&standing.catalog]).flat_map(|group| &group.peers) {
        *lags.entry(members.name(peer.node)).or_default() += peer.lag.unwrap_or(0);
    }
    let level = node.catalog().membership().map(Membership::level);
    let led = groups.iter().filter(|group| group.leader == me);
    let unreachable = members.nodes.iter().filter(|(id, _)| !standing.reachable.contains(id));
    Ok(json!({
        "being_drained": me.is_some_and(|me| members.is_drained(me)),
        "has_lease": standing.has_lease,
        "format_level": level.map(|level| level.0),
        "leads_catalog": standing.catalog.leader == me,
        "queue_replicas": groups.len(),
        "queue_leaders": led.clone().count(),
        "sole_replicas": led.filter(|group| group.peers.len() == 1).count(),
        "follower_lags": lags,
        "unreachable": unreachable.map(|(_, member)| json!(member.name)).collect::<Value>(),
    }))
}

/// A node that does not answer has a short row.
async fn rows(call: &Call) -> Result<Vec<Value>> {
    let mut rows = vec![own_row(&call.node).await?];
    if call.is_passed_on() {
        return Ok(rows);
    }
    rows.extend(call.rows_at(&others::path(&["nodes"])).await);
    let (members, running) = (call.node.members(), Vec::from_iter(rows.iter().map(|row| row["name"].clone())));
    for member in members.nodes.values() {
        let name = member.name.as_str();
        let lag: u64 = rows.iter().filter_map(|row| row["follower_lags"][name].as_u64()).sum();
        if !running.contains(&json!(name)) {
            rows.push(json!({ "name": name, "type": "disc", "running": false, "being_drained": member.is_drained }));
        }
        for row in rows.iter_mut().filter(|row| row["name"] == name) {
            let unreachable = row["unreachable"].as_array().into_iter().flatten();
            row["partitions"] = unreachable.filter(|other| running.contains(other)).cloned().collect();
            (row["cluster_address"], row["replication_lag"]) = (json!(member.address), json!(lag));
        }
    }
    rows.sort_by_key(|row| row["name"].to_string());
    Ok(rows)
}

pub async fn list(call: Call) -> Reply {
    listing::list(&call, rows(&call).await?)
}

pub async fn get(call: Call) -> Reply {
    listing::one(&call, &row(&call).await?)
}

async fn row(call: &Call) -> Result<Value> {
    rows(call).await?.into_iter().find(|row| row["name"] == *call.name("node")).ok_or(ApiError::NotFound)
}

/// The member of this name.
pub fn find(node: &ManagedNode, name: &str) -> Result<NodeId> {
    node.others().ok_or_else(|| ApiError::bad("this node is in no cluster"))?;
    node.members().find(name).ok_or_else(|| ApiError::Missing(format!("the cluster has no node '{name}'")))
}

/// Answers once the node leads no queue that another could lead.
pub async fn drain<const IS_DRAINED: bool>(call: Call) -> Reply {
    call.fields()?;
    let node = find(&call.node, &call.name("node"))?;
    call.node.edit(|_| Ok(vec![Change::Cluster(ClusterChange::Drain(node, IS_DRAINED))])).await?;
    let began = Instant::now();
    while IS_DRAINED && row(&call).await.map(|row| row["queue_leaders"] != row["sole_replicas"])? {
        wait(began, "the node takes no clients, but still leads queues whose other replicas are down or drained")
            .await?;
    }
    done()
}

/// A node that runs first hands its replicas over. One that is down takes its classic queues with it.
pub async fn remove(call: Call) -> Reply {
    let (name, began) = (call.name("node"), Instant::now());
    let (node, reachable) = (find(&call.node, &name)?, replicas::reachable(&call.node).await);
    let has_replicas =
        || replicas::replicated(&call.node.catalog()).any(|placement| placement.hosts.on(node).is_some());
    if name.as_str() == call.node.name() {
        return Err(ApiError::bad("a node cannot remove itself; ask another"));
    }
    let (members, is_running) = (call.node.members(), reachable.contains(&node));
    if let Some((_, down)) = members.nodes.iter().find(|(id, _)| is_running && !reachable.contains(id)) {
        return Err(ApiError::bad(format!("'{}' is down; start or remove it before a node that runs", down.name)));
    }
    call.node.catalog().membership().map_or(Ok(()), |membership| membership.check_removal(node, is_running))?;
    call.node.edit(|catalog| Ok(replicas::replacements(catalog, node, &reachable))).await?;
    while is_running && has_replicas() {
        wait(began, "the node's replicas are still being moved; ask again").await?;
    }
    call.node.edit(|_| Ok(vec![Change::Cluster(ClusterChange::Forget(node))])).await?;
    done()
}

/// Lets an empty node of the same name take the place of a member whose data is lost.
pub async fn allow_replacement(call: Call) -> Reply {
    call.fields()?;
    let name = call.name("node");
    let node = find(&call.node, &name)?;
    if replicas::reachable(&call.node).await.contains(&node) {
        return Err(ApiError::bad(format!("'{name}' is running with its data; stop it first")));
    }
    call.node.edit(|_| Ok(vec![Change::Cluster(ClusterChange::AllowReplacement(node))])).await?;
    done()
}

async fn wait(began: Instant, excuse: &str) -> Result<()> {
    tokio::time::sleep(GLANCE).await;
    if began.elapsed() < PATIENCE { Ok(()) } else { Err(ApiError::Unavailable(excuse.into())) }
}
