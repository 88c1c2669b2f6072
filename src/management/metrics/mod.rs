//! The metrics for Prometheus. A metric that means the same as one of RabbitMQ's has the same name and labels.

mod cluster;
mod connections;
mod definitions;
mod global;
mod mqtt;
mod node;
mod prometheus;
mod queues;
mod streams;

use axum::extract::Query;

use self::prometheus::{MetricsEndpoint, MetricsPage};
use super::call::{ApiCall, ApiReply};
use super::error::ApiError;
use super::managed_node::ManagedNode;
use super::memory_breakdown::MemoryBreakdown;
use crate::statistics::CountedProtocol;

pub async fn summed(call: ApiCall) -> ApiReply {
    let is_per_object = call.node.options.metrics_are_per_object;
    collect(&call.node, if is_per_object { MetricsEndpoint::PerObject } else { MetricsEndpoint::Aggregated }).await
}

pub async fn per_object(call: ApiCall) -> ApiReply {
    collect(&call.node, MetricsEndpoint::PerObject).await
}

/// The parameters `family` and `vhost` may each be given several times. As in RabbitMQ, unknown values select nothing.
pub async fn detailed(call: ApiCall) -> ApiReply {
    let Query::<Vec<(String, String)>>(query) =
        Query::try_from_uri(&call.uri).map_err(|error| ApiError::bad(error.body_text()))?;
    let values = |wanted: &str| query.iter().filter(|(name, _)| name == wanted).map(|(_, it)| it.clone()).collect();
    collect(&call.node, MetricsEndpoint::Detailed { families: values("family"), vhosts: values("vhost") }).await
}

pub async fn memory_breakdown(call: ApiCall) -> ApiReply {
    let mut page = MetricsPage::new(MetricsEndpoint::MemoryBreakdown);
    node::add_identity(&mut page, &call.node);
    for used in MemoryBreakdown::measure(&call.node).await?.uses {
        page.single(&format!("rabbitmq_memory_{}_bytes", used.metric), used.meaning, used.bytes);
    }
    Ok(page.into_response())
}

async fn collect(node: &ManagedNode, endpoint: MetricsEndpoint) -> ApiReply {
    let mut page = MetricsPage::new(endpoint);
    let shards = node.shards().await?;
    let groups = node.groups().await?;
    let cluster_status = node.cluster_status().await;
    node::add_identity(&mut page, node);
    node::add_families(&mut page, node, &shards);
    if page.is_detailed() {
        definitions::add(&mut page, node);
    } else {
        node::add_health(&mut page, node, &shards);
        global::add(&mut page, &shards);
        cluster::add_members(&mut page, node, cluster_status.as_ref(), &groups);
    }
    if let Some(cluster_status) = &cluster_status {
        cluster::add_raft(&mut page, node, &cluster_status.catalog, &groups);
    }
    mqtt::add(&mut page, node);
    queues::add(&mut page, node, &groups).await?;
    queues::add_exchanges(&mut page, node).await?;
    connections::add(&mut page, node, &global::traffic_of(&shards, CountedProtocol::Amqp091)).await?;
    Ok(page.into_response())
}
