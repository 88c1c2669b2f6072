//! The routes that describe the broker as a whole: `/api/overview`, the version and the caller.

use serde_json::{Value, json};

use super::connections::{listed_consumers, with_channels};
use super::node_figures;
use super::queue_row::DepthColumns;
use crate::catalog::{ExchangeDefinition, Vhost};
use crate::management::call::{ApiCall, ApiReply, reply};
use crate::management::caller::RequiredTag;
use crate::management::error::Result;
use crate::management::export::merged;
use crate::management::figures::QueueDepth;
use crate::management::history::{FINE_MILLIS, KEPT_MILLIS, SampleRanges};
use crate::management::listing::{self, WithColumns};
use crate::management::managed_node::ManagedNode;
use crate::management::remote_figures::add;
use crate::management::trend::{ALL_STATS, MessageStats, Trend};
use crate::statistics::Traffic;

/// The parts of the overview that are summed over the nodes of a cluster, as JSON pointers.
const OF_EACH_NODE: [&str; 8] = [
    "/message_stats",
    "/churn_rates",
    "/queue_totals",
    "/object_totals/connections",
    "/object_totals/channels",
    "/object_totals/consumers",
    "/listeners",
    "/contexts",
];

pub async fn overview(call: ApiCall) -> ApiReply {
    let node = &call.node;
    let settings = &call.node.options.settings;
    let ranges = SampleRanges::of(&call)?;
    let kept_seconds = [FINE_MILLIS / 1000, KEPT_MILLIS / 1000];
    let mut overview = json!({
        "management_version": settings.version,
        "rabbitmq_version": settings.version,
        "product_name": settings.product,
        "product_version": settings.version,
        "springhare_version": env!("CARGO_PKG_VERSION"),
        // Client libraries fail unless these two fields are strings.
        "erlang_version": "",
        "erlang_full_version": "",
        "cluster_name": node.cluster_name(),
        "cluster_tags": {},
        "node_tags": {},
        "node": node.name(),
        "rates_mode": "basic",
        "sample_retention_policies": { "global": kept_seconds, "basic": kept_seconds, "detailed": kept_seconds },
        "disable_stats": false,
        "enable_queue_totals": false,
        "is_op_policy_updating_enabled": true,
        "default_queue_type": node.options.default_queue_type.name(),
        "statistics_db_event_queue": 0,
        "exchange_types": exchange_types(),
    });
    overview = merged(overview, totals(&call, &ranges).await?);
    if call.caller.is(RequiredTag::Monitoring) {
        let shards = node.shards().await?;
        overview = merged(overview, node_figures::shards_and_latency(node, &shards, ranges.node_statistics));
        add(&mut overview["message_stats"], &node_figures::disk_rates(node, &shards, ranges.message_rates));
        overview["churn_rates"] = node_figures::churn(node, ranges.message_rates);
        overview["listeners"] = listeners(node);
        overview["contexts"] = contexts(node);
    }
    for other in call.remote_rows_with(&ranges).await {
        for part in OF_EACH_NODE {
            if let (Some(sum), Some(share)) = (overview.pointer_mut(part), other.pointer(part)) {
                add(sum, share);
            }
        }
    }
    listing::one(&call, &overview)
}

/// Counts and rates, summed over the vhosts and connections that the caller may see.
async fn totals(call: &ApiCall, ranges: &SampleRanges) -> Result<Value> {
    let node = &call.node;
    let vhosts = call.vhost_names()?;
    let depths = node.depths().await?;
    let mut connections = node.connections().await?;
    let traffic = node.traffic().await?;
    let visible = connections.iter().filter(|connection| vhosts.binary_search(&connection.client.vhost).is_ok());
    let consumers = visible.flat_map(|it| &it.client.sessions).flat_map(listed_consumers).count();
    connections.retain(|connection| call.caller.sees_connections_of(&connection.client.user));
    let mut exchanges = 0;
    let mut queues = 0;
    for Vhost { topology, .. } in call.vhosts(&node.catalog())? {
        exchanges += 1 + topology.exchanges().count();
        queues += topology.queues().filter(|queue| queue.definition.is_listed()).count();
    }

    let ranges = ranges.for_objects(vhosts.len());
    let histories = node.histories();
    let depth_trend = histories.vhost_depths.trends(ranges.lengths);
    let traffic_trend = histories.sites.trends(ranges.message_rates);
    let depth: Trend<QueueDepth> =
        Trend::sum(vhosts.iter().map(|it| depth_trend(it, depths.get(it).copied().unwrap_or_default())));
    let placements = vhosts.iter().map(|vhost| (vhost.clone(), None));
    let traffic: Trend<Traffic> =
        Trend::sum(placements.map(|it| traffic_trend(&it, traffic.get(&it).copied().unwrap_or_default())));
    Ok(json!({
        "message_stats": MessageStats(traffic, ALL_STATS),
        "queue_totals": WithColumns(&DepthColumns(depth), &[]),
        "object_totals": {
            "connections": connections.len(),
            "channels": with_channels(&connections).count(),
            "consumers": consumers,
            "exchanges": exchanges,
            "queues": queues,
        },
    }))
}

pub fn exchange_types() -> Value {
    ExchangeDefinition::type_names().map(|name| json!({ "name": name, "description": name, "enabled": true })).collect()
}

fn listeners(node: &ManagedNode) -> Value {
    let listeners = node.listeners().into_iter().map(|it| {
        json!({
            "node": node.name(),
            "protocol": it.protocol,
            "ip_address": it.address.ip(),
            "port": it.address.port(),
            "socket_opts": [],
            "tls": it.certificate.is_some(),
        })
    });
    listeners.collect()
}

pub fn contexts(node: &ManagedNode) -> Value {
    let listeners = node.listeners().into_iter().filter(|listener| matches!(listener.protocol, "http" | "https"));
    let ports = listeners.map(|listener| listener.address.port().to_string());
    ports.map(|port| json!({ "node": node.name(), "description": "Management", "path": "/", "port": port })).collect()
}

pub async fn version(call: ApiCall) -> ApiReply {
    reply(&call.node.options.settings.version)
}

pub async fn whoami(call: ApiCall) -> ApiReply {
    let (caller, name) = (&call.caller, call.caller.name());
    let is_internal = name.is_some() && !caller.principal().is_from_backend();
    let mut shown =
        json!({ "name": caller.principal().name(), "tags": caller.tags(), "is_internal_user": is_internal });
    if let Some(minutes) = name.and(call.node.options.restrictions.login_minutes) {
        shown["login_session_timeout"] = minutes.into();
    }
    reply(shown)
}

/// An empty list, for RabbitMQ's routes about things that springhare does not have.
pub async fn nothing(_: ApiCall) -> ApiReply {
    reply(json!([]))
}
