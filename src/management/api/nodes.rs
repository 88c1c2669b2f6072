//! The routes that show nodes, and that drain, remove and replace the members of a cluster.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::http::Method;
use serde_json::{Value, json};

use super::overview::{contexts, exchange_types};
use super::{memory, node_figures, replicas};
use crate::catalog::{Change, ClusterChange, Membership};
use crate::id::NodeId;
use crate::management::call::{ApiCall, ApiReply, done};
use crate::management::error::{ApiError, Result};
use crate::management::export::merged;
use crate::management::figures::ShardFigures;
use crate::management::history::SampleRanges;
use crate::management::managed_node::ManagedNode;
use crate::management::memory_breakdown::MemoryBreakdown;
use crate::management::process_usage::ProcessUsage;
use crate::management::{forwarding, listing};

/// How long a request waits for leaders or replicas to move to other nodes.
const TIMEOUT: Duration = Duration::from_secs(50);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

async fn own_row(call: &ApiCall, ranges: &SampleRanges) -> Result<Value> {
    let node = &call.node;
    let options = &node.options;
    let shards = node.shards().await?;
    let [mem_alarm, disk_free_alarm] = ShardFigures::alarms(&shards);
    let process = ProcessUsage::measure(&options.data_dir);
    let mechanisms = options
        .settings
        .login
        .mechanisms
        .iter()
        .map(|it| json!({ "name": it.name(), "description": it.name(), "enabled": true }));
    let mut row = json!({
        "name": node.name(),
        "type": "disc",
        "running": true,
        "being_drained": node.is_drained(),
        "partitions": [],
        "cluster_links": [],
        "os_pid": std::process::id().to_string(),
        "uptime": node.started.elapsed().as_millis() as u64,
        "processors": node.shard_handles.shards().count(),
        "rabbitmq_version": options.settings.version,
        "springhare_version": env!("CARGO_PKG_VERSION"),
        "mem_limit": node.shard_handles.limits().memory_bytes(),
        "mem_alarm": mem_alarm,
        "mem_calculation_strategy": "rss",
        "disk_free_limit": node.shard_handles.limits().disk_free_bytes(),
        "disk_free_alarm": disk_free_alarm,
        "fd_total": process.descriptor_limit,
        "sockets_total": process.descriptor_limit,
        "db_dir": options.data_dir.display().to_string(),
        "config_files": options.config_files,
        "log_files": options.log_files,
        "rates_mode": "basic",
        "enabled_plugins": options.enabled_plugins,
        "applications": [],
        "auth_mechanisms": mechanisms.collect::<Value>(),
        "exchange_types": exchange_types(),
        "contexts": contexts(node),
    });
    if call.flag("memory") {
        row["memory"] = memory::in_bytes(&MemoryBreakdown::measure(node).await?);
    }
    row = merged(row, node_figures::resources(node, &shards, ranges.node_statistics));
    row = merged(row, node_figures::churn(node, ranges.node_statistics));
    Ok(merged(row, cluster_columns(node).await?))
}

async fn cluster_columns(node: &ManagedNode) -> Result<Value> {
    let Some(cluster_status) = node.cluster_status().await else { return Ok(json!({})) };
    let members = node.members();
    let groups = node.groups().await?;
    let me = members.find(node.name());
    let mut lags = BTreeMap::<_, u64>::new();
    for peer in groups.iter().chain([&cluster_status.catalog]).flat_map(|group| &group.peers) {
        *lags.entry(members.name(peer.node)).or_default() += peer.lag.unwrap_or(0);
    }
    let level = node.catalog().membership().map(Membership::level);
    let led = groups.iter().filter(|group| group.leader == me);
    let unreachable = members.nodes.iter().filter(|(id, _)| !cluster_status.reachable.contains(id));
    Ok(json!({
        "has_lease": cluster_status.has_lease,
        "format_level": level.map(|level| level.0),
        "leads_catalog": cluster_status.catalog.leader == me,
        "queue_replicas": groups.len(),
        "queue_leaders": led.clone().count(),
        "sole_replicas": led.filter(|group| group.peers.len() == 1).count(),
        "follower_lags": lags,
        "unreachable": unreachable.map(|(_, member)| json!(member.name)).collect::<Value>(),
    }))
}

/// A row for each member. A node that does not answer gets a row that only says that it is not running.
async fn rows(call: &ApiCall) -> Result<Vec<Value>> {
    let ranges = SampleRanges::of(call)?;
    let mut rows = vec![own_row(call, &ranges).await?];
    if call.is_forwarded() {
        return Ok(rows);
    }
    let uri = format!("{}?{}&memory={}", forwarding::path(&["nodes"]), ranges.query(), call.flag("memory"));
    rows.extend(call.remote_rows_at(&uri).await);
    let members = call.node.members();
    let running = Vec::from_iter(rows.iter().map(|row| row["name"].clone()));
    for member in members.nodes.values() {
        let name = member.name.as_str();
        let lag: u64 = rows.iter().filter_map(|row| row["follower_lags"][name].as_u64()).sum();
        if !running.contains(&json!(name)) {
            rows.push(json!({ "name": name, "type": "disc", "running": false, "being_drained": member.is_drained }));
        }
        for row in rows.iter_mut().filter(|row| row["name"] == name) {
            let unreachable = row["unreachable"].as_array().into_iter().flatten();
            row["partitions"] = unreachable.filter(|other| running.contains(other)).cloned().collect();
            row["cluster_address"] = json!(member.address);
            row["replication_lag"] = json!(lag);
        }
    }
    rows.sort_by_key(|row| row["name"].to_string());
    Ok(rows)
}

pub async fn list(call: ApiCall) -> ApiReply {
    listing::list(&call, rows(&call).await?)
}

pub async fn get(call: ApiCall) -> ApiReply {
    listing::one(&call, &row(&call).await?)
}

async fn row(call: &ApiCall) -> Result<Value> {
    rows(call).await?.into_iter().find(|row| row["name"] == *call.name("node")).ok_or(ApiError::NotFound)
}

/// Forgets the past samples of the node in the path, or of all nodes if the path names none.
pub async fn reset_samples(call: ApiCall) -> ApiReply {
    let named = call.path_parameter("node");
    if named.is_some_and(|name| name != call.node.name()) {
        return call.forward(&Method::DELETE).await.ok_or(ApiError::NotFound);
    }
    call.node.histories().forget_past();
    if named.is_none() {
        call.forward(&Method::DELETE).await;
    }
    done()
}

/// The id of the member with this name.
pub fn find(node: &ManagedNode, name: &str) -> Result<NodeId> {
    node.others().ok_or_else(|| ApiError::bad("this node is in no cluster"))?;
    node.members().find(name).ok_or_else(|| ApiError::Missing(format!("the cluster has no node '{name}'")))
}

/// Drains or revives a node. A drain is answered once the node leads no queue that another node could lead.
pub async fn drain<const IS_DRAINED: bool>(call: ApiCall) -> ApiReply {
    call.fields()?;
    if call.node.others().is_none() && *call.name("node") == *call.node.name() {
        call.node.set_drained(IS_DRAINED).await?;
        return done();
    }
    let node = find(&call.node, &call.name("node"))?;
    call.node.edit(|_| Ok(vec![Change::Cluster(ClusterChange::Drain(node, IS_DRAINED))])).await?;
    let began = Instant::now();
    while IS_DRAINED && row(&call).await.map(|row| row["queue_leaders"] != row["sole_replicas"])? {
        wait(began, "the node takes no clients, but still leads queues whose other replicas are down or drained")
            .await?;
    }
    done()
}

/// Removes a member. A running node first hands its replicas over. A node that is down loses its classic queues.
pub async fn remove(call: ApiCall) -> ApiReply {
    let name = call.name("node");
    let began = Instant::now();
    let node = find(&call.node, &name)?;
    let reachable = replicas::reachable(&call.node).await;
    let has_replicas =
        || replicas::replicated(&call.node.catalog()).any(|placement| placement.hosts.on(node).is_some());
    if name.as_str() == call.node.name() {
        return Err(ApiError::bad("a node cannot remove itself; ask another"));
    }
    let members = call.node.members();
    let is_running = reachable.contains(&node);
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
pub async fn allow_replacement(call: ApiCall) -> ApiReply {
    call.fields()?;
    let name = call.name("node");
    let node = find(&call.node, &name)?;
    if replicas::reachable(&call.node).await.contains(&node) {
        return Err(ApiError::bad(format!("'{name}' is running with its data; stop it first")));
    }
    call.node.edit(|_| Ok(vec![Change::Cluster(ClusterChange::AllowReplacement(node))])).await?;
    done()
}

/// Sleeps for one poll interval, or fails with `reason` once the time is up.
async fn wait(began: Instant, reason: &str) -> Result<()> {
    tokio::time::sleep(POLL_INTERVAL).await;
    if began.elapsed() < TIMEOUT { Ok(()) } else { Err(ApiError::Unavailable(reason.into())) }
}
