//! The metrics of the node itself: its names, its resources, its alarms and its certificates.

use std::time::UNIX_EPOCH;

use super::prometheus::{MetricsPage, labels};
use crate::auth::{AttemptCounts, LoginAttempts, LoginProtocol};
use crate::management::figures::{CHURN_NAMES, ShardFigures};
use crate::management::managed_node::ManagedNode;
use crate::management::process_usage::ProcessUsage;

/// Every endpoint has these two metrics, because dashboards join all others with them.
pub fn add_identity(page: &mut MetricsPage, node: &ManagedNode) {
    let version = node.options.settings.version.as_str();
    let versions = labels(&[("rabbitmq_version", version), ("springhare_version", env!("CARGO_PKG_VERSION"))]);
    page.metric_named("rabbitmq_build_info", "The versions", [(versions, 1)]);
    let endpoint = ("rabbitmq_endpoint", page.endpoint.label());
    let names = labels(&[("rabbitmq_node", node.name()), ("rabbitmq_cluster", &node.cluster_name()), endpoint]);
    page.metric_named("rabbitmq_identity_info", "The names of node and cluster", [(names, 1)]);
}

/// The metrics of the node that `/metrics/detailed` has too.
pub fn add_families(page: &mut MetricsPage, node: &ManagedNode, shards: &[ShardFigures]) {
    let options = &node.options;
    let process = ProcessUsage::measure(&options.data_dir);
    if page.wants("node_coarse_metrics") {
        page.single("rabbitmq_process_resident_memory_bytes", "Memory in use", process.resident_bytes);
        page.single("rabbitmq_disk_space_available_bytes", "Free disk space", process.free_disk_bytes);
        page.single("rabbitmq_process_open_fds", "Open descriptors", process.descriptors);
    }
    if page.wants("node_metrics") {
        page.single("rabbitmq_erlang_uptime_seconds", "The time since the start", node.started.elapsed().as_secs_f64());
        page.single(
            "rabbitmq_resident_memory_limit_bytes",
            "The memory limit",
            node.shard_handles.limits().memory_bytes(),
        );
        let help = "The limit of free disk space";
        page.single("rabbitmq_disk_space_available_limit_bytes", help, node.shard_handles.limits().disk_free_bytes());
        page.single("rabbitmq_process_max_fds", "The limit of open descriptors", process.descriptor_limit);
    }
    if page.wants("node_persister_metrics") {
        add_disk(page, shards);
    }
    if page.wants("auth_attempt_metrics") {
        add_login_attempts(page, &options.settings.login.attempts);
    }
    if page.wants("connection_churn_metrics") {
        for ((_, name), count) in CHURN_NAMES.into_iter().zip(node.churn()) {
            page.single(&format!("rabbitmq_{name}_total"), "Since the start", count);
        }
    }
}

fn add_login_attempts(page: &mut MetricsPage, attempts: &LoginAttempts) {
    let each = |count: fn(AttemptCounts) -> u64| {
        LoginProtocol::ALL.map(|protocol| (labels(&[("protocol", protocol.name())]), count(attempts.of(protocol))))
    };
    page.metric("rabbitmq_auth_attempts_total", "Attempts to log in", each(|it| it.succeeded + it.failed));
    page.metric("rabbitmq_auth_attempts_succeeded_total", "Logins that succeeded", each(|it| it.succeeded));
    page.metric("rabbitmq_auth_attempts_failed_total", "Logins that were refused", each(|it| it.failed));
}

fn add_disk(page: &mut MetricsPage, shards: &[ShardFigures]) {
    let statistics = ShardFigures::statistics(shards);
    for (kind, usage) in [("read", statistics.reads), ("write", statistics.writes), ("sync", statistics.syncs())] {
        page.single(&format!("rabbitmq_io_{kind}_ops_total"), "Operations on the logs", usage.operations);
        page.single(
            &format!("rabbitmq_io_{kind}_time_seconds_total"),
            "The time that they took",
            usage.micros as f64 / 1e6,
        );
    }
    page.single("rabbitmq_io_read_bytes_total", "Bytes read from the logs", statistics.reads.bytes);
    page.single("rabbitmq_io_write_bytes_total", "Bytes written to the logs", statistics.writes.bytes);
    page.single("rabbitmq_msg_store_read_total", "Messages that queues have read back", statistics.messages_read);
    page.single("rabbitmq_msg_store_write_total", "Messages that queues have written", statistics.messages_written);
}

/// The load of the shards, the alarms, and the expiry of certificates.
pub fn add_health(page: &mut MetricsPage, node: &ManagedNode, shards: &[ShardFigures]) {
    let each = || shards.iter().map(|shard| (labels(&[("shard", &shard.id.0.to_string())]), shard));
    let cpu = each().map(|(labels, it)| (labels, it.cpu_time.as_secs_f64()));
    page.metric("springhare_shard_cpu_seconds_total", "The shard's time on its core; its rate is the load", cpu);
    let bytes = each().map(|(labels, it)| (labels, it.facts.message_bytes));
    page.metric("springhare_shard_message_bytes", "Messages that the shard's queues hold in memory", bytes);

    let [memory, disk] = ShardFigures::alarms(shards).map(u8::from);
    let descriptors = u8::from(ProcessUsage::measure(&node.options.data_dir).descriptors >= node.descriptors().amqp.0);
    page.single("rabbitmq_alarms_memory_used_watermark", "1 while memory is short", memory);
    page.single("rabbitmq_alarms_free_disk_space_watermark", "1 while disk space is short", disk);
    page.single("rabbitmq_alarms_file_descriptor_limit", "1 while no descriptor is left for a client", descriptors);

    let expiries = node.listeners().into_iter().filter_map(|listener| {
        let seconds = listener.certificate.as_ref()?.expiry.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Some((labels(&[("protocol", listener.protocol), ("address", &listener.address.to_string())]), seconds))
    });
    page.metric("springhare_certificate_expiry_timestamp_seconds", "When a listener's certificate expires", expiries);
}
