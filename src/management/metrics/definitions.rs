//! The metrics about vhosts and exchanges that are the same on every node. Only `/metrics/detailed` has them.

use super::prometheus::{MetricsPage, labels};
use crate::management::managed_node::ManagedNode;

pub fn add(page: &mut MetricsPage, node: &ManagedNode) {
    let catalog = node.catalog();
    let vhosts = Vec::from_iter(catalog.vhosts().filter(|vhost| page.shows(&vhost.definition.name)));
    let exchanges = || {
        vhosts.iter().flat_map(|vhost| vhost.topology.exchanges()).map(|exchange| {
            let it = &exchange.definition;
            (labels(&[("vhost", &it.vhost), ("exchange", &it.name), ("type", it.type_name())]), exchange)
        })
    };
    if page.wants("vhost_status") {
        let running = vhosts.iter().map(|vhost| (labels(&[("vhost", &vhost.definition.name)]), 1));
        page.metric_named("rabbitmq_cluster_vhost_status", "1 for each vhost that runs", running);
    }
    if page.wants("exchange_names") {
        page.metric_named("rabbitmq_cluster_exchange_name", "1 for each exchange", exchanges().map(|(it, _)| (it, 1)));
    }
    if page.wants("exchange_bindings") {
        let counts = exchanges().map(|(labels, exchange)| (labels, exchange.outgoing().count()));
        page.metric_named("rabbitmq_cluster_exchange_bindings", "The bindings that start at the exchange", counts);
    }
}
