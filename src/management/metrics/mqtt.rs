//! The metrics of MQTT sessions and retained messages. They are the same on every node of a cluster.

use super::prometheus::{Metric, MetricFamily, MetricsPage, labels};
use crate::catalog::Topology;
use crate::management::managed_node::ManagedNode;

const STORED: &[Metric<Topology>] = &[
    ("springhare_mqtt_sessions", "MQTT sessions, with a connection or without", |it| it.mqtt_sessions.count() as u64),
    ("springhare_mqtt_retained_messages", "Retained messages", |it| it.retained.count() as u64),
    ("springhare_mqtt_retained_bytes", "The size of the retained messages with their topics and properties", |it| {
        it.retained.bytes() as u64
    }),
];

const OF_VHOSTS: &[MetricFamily<Topology>] = &[("mqtt_metrics", STORED)];

pub fn add(page: &mut MetricsPage, node: &ManagedNode) {
    let catalog = node.catalog();
    let vhosts = catalog.vhosts().filter(|vhost| page.shows(&vhost.definition.name));
    let vhosts = page.labelled(vhosts.map(|it| (&it.definition.name, &it.topology)), |name| labels(&[("vhost", name)]));
    page.objects(OF_VHOSTS, &vhosts);
}
