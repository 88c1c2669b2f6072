//! The metrics for Prometheus. A metric that means the same as one of RabbitMQ's has the same name.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::api::connections::{channel_name, with_channels};
use super::call::{ApiCall, ApiReply};
use super::figures::{CHURN_NAMES, ShardFigures};
use super::managed_node::ManagedNode;
use super::process_usage::ProcessUsage;
use super::prometheus::{Metric, MetricsPage, labels};
use crate::client::SessionFacts;
use crate::cluster::{ClusterStatus, GroupFacts};
use crate::frontend::ConnectionFacts;
use crate::queue::{DeathReason, QueueFacts};
use crate::statistics::{Stat, Traffic};

const OF_TRAFFIC: &[Metric<Traffic>] = &[
    ("received", "Messages received from publishers", |it| it[Stat::Publish]),
    ("routed", "Messages routed to queues", |it| it[Stat::Route]),
    ("confirmed", "Messages confirmed to publishers", |it| it[Stat::Confirm]),
    ("unroutable_dropped", "Unroutable messages that were dropped", |it| it[Stat::DropUnroutable]),
    ("unroutable_returned", "Unroutable messages that were returned", |it| it[Stat::ReturnUnroutable]),
    ("delivered", "Messages delivered or got", |it| {
        it[Stat::Deliver] + it[Stat::DeliverNoAck] + it[Stat::Get] + it[Stat::GetNoAck]
    }),
    ("delivered_consume_manual_ack", "Messages delivered to consumers that ack", |it| it[Stat::Deliver]),
    ("delivered_consume_auto_ack", "Messages delivered to consumers that do not ack", |it| it[Stat::DeliverNoAck]),
    ("delivered_get_manual_ack", "Messages got that need an ack", |it| it[Stat::Get]),
    ("delivered_get_auto_ack", "Messages got that need no ack", |it| it[Stat::GetNoAck]),
    ("get_empty", "Gets that found no message", |it| it[Stat::GetEmpty]),
    ("redelivered", "Messages redelivered", |it| it[Stat::Redeliver]),
    ("acknowledged", "Messages acked by consumers", |it| it[Stat::Ack]),
];

const OF_QUEUES: &[Metric<QueueFacts>] = &[
    ("rabbitmq_queue_messages", "Ready and unacked messages", |it| it.ready.count + it.unacked.count),
    ("rabbitmq_queue_messages_ready", "Messages ready for consumers", |it| it.ready.count),
    ("rabbitmq_queue_messages_unacked", "Messages delivered and not yet acked", |it| it.unacked.count),
    ("rabbitmq_queue_messages_persistent", "Messages that survive a restart", |it| it.persistent.count),
    ("rabbitmq_queue_messages_bytes", "Bodies of ready and unacked messages", |it| {
        it.ready.body_bytes + it.unacked.body_bytes
    }),
    ("rabbitmq_queue_messages_ready_bytes", "Bodies of ready messages", |it| it.ready.body_bytes),
    ("rabbitmq_queue_messages_unacked_bytes", "Bodies of unacked messages", |it| it.unacked.body_bytes),
    ("rabbitmq_queue_consumers", "Consumers of the queue", |it| it.consumers as u64),
    ("rabbitmq_queue_messages_published_total", "Messages that the queue has taken", |it| it.traffic[Stat::Publish]),
    ("rabbitmq_queue_messages_delivered_ack_total", "Messages delivered to consumers that ack", |it| {
        it.traffic[Stat::Deliver]
    }),
    ("rabbitmq_queue_messages_delivered_total", "Messages delivered to consumers that do not ack", |it| {
        it.traffic[Stat::DeliverNoAck]
    }),
    ("rabbitmq_queue_messages_redelivered_total", "Messages redelivered", |it| it.traffic[Stat::Redeliver]),
    ("rabbitmq_queue_messages_acked_total", "Messages acked", |it| it.traffic[Stat::Ack]),
    ("rabbitmq_queue_get_ack_total", "Messages got that need an ack", |it| it.traffic[Stat::Get]),
    ("rabbitmq_queue_get_total", "Messages got that need no ack", |it| it.traffic[Stat::GetNoAck]),
    ("rabbitmq_queue_get_empty_total", "Gets that found no message", |it| it.traffic[Stat::GetEmpty]),
    ("rabbitmq_queue_process_memory_bytes", "The queue's memory", |it| it.memory_bytes as u64),
    ("springhare_queue_messages_delayed", "Messages that wait for a retry", |it| it.waiting.count),
    ("springhare_queue_dead_letters", "Dead letters on their way or held", |it| it.outgoing.count),
];

const OF_CONNECTIONS: &[Metric<ConnectionFacts>] = &[
    ("rabbitmq_connection_channels", "Channels of the connection", |it| it.client.sessions.len() as u64),
    ("rabbitmq_connection_incoming_bytes_total", "Bytes received", |it| it.received_bytes),
    ("rabbitmq_connection_outgoing_bytes_total", "Bytes sent", |it| it.sent_bytes),
];

const OF_CHANNELS: &[Metric<SessionFacts>] = &[
    ("rabbitmq_channel_consumers", "Consumers on the channel", |it| it.consumers.len() as u64),
    ("rabbitmq_consumer_prefetch", "The limit of unacked messages for each new consumer", |it| it.prefetch.into()),
    ("rabbitmq_channel_prefetch", "The limit of unacked messages for all consumers together", |it| {
        it.global_prefetch.into()
    }),
    ("rabbitmq_channel_messages_unacked", "Messages delivered and not yet acked", |it| it.unacked as u64),
    ("rabbitmq_channel_messages_unconfirmed", "Messages published and not yet confirmed", |it| it.unconfirmed as u64),
    ("rabbitmq_channel_messages_uncommitted", "Publishes in the transaction", |it| {
        it.uncommitted.unwrap_or_default().0 as u64
    }),
    ("rabbitmq_channel_acks_uncommitted", "Acks in the transaction", |it| it.uncommitted.unwrap_or_default().1 as u64),
    ("rabbitmq_channel_messages_published_total", "Messages published", |it| it.traffic[Stat::Publish]),
    ("rabbitmq_channel_messages_confirmed_total", "Messages confirmed", |it| it.traffic[Stat::Confirm]),
    ("rabbitmq_channel_messages_unroutable_returned_total", "Messages returned", |it| {
        it.traffic[Stat::ReturnUnroutable]
    }),
    ("rabbitmq_channel_messages_unroutable_dropped_total", "Messages dropped", |it| it.traffic[Stat::DropUnroutable]),
    ("rabbitmq_channel_messages_delivered_ack_total", "Messages delivered that need an ack", |it| {
        it.traffic[Stat::Deliver]
    }),
    ("rabbitmq_channel_messages_delivered_total", "Messages delivered that need no ack", |it| {
        it.traffic[Stat::DeliverNoAck]
    }),
    ("rabbitmq_channel_messages_redelivered_total", "Messages redelivered", |it| it.traffic[Stat::Redeliver]),
    ("rabbitmq_channel_messages_acked_total", "Messages acked", |it| it.traffic[Stat::Ack]),
    ("rabbitmq_channel_get_ack_total", "Messages got that need an ack", |it| it.traffic[Stat::Get]),
    ("rabbitmq_channel_get_total", "Messages got that need no ack", |it| it.traffic[Stat::GetNoAck]),
    ("rabbitmq_channel_get_empty_total", "Gets that found no message", |it| it.traffic[Stat::GetEmpty]),
];

const OF_GROUPS: &[Metric<GroupFacts>] = &[
    ("rabbitmq_raft_term_total", "The replica's Raft term", |it| it.term),
    ("rabbitmq_raft_log_last_written_index", "Its last entry", |it| it.last_index),
    ("rabbitmq_raft_log_commit_index", "The last entry that it knows to be committed", |it| it.commit_index),
    ("springhare_queue_replication_lag", "Entries that the slowest follower lacks, if this node leads", |it| {
        it.peers.iter().filter_map(|peer| peer.lag).max().unwrap_or(0)
    }),
];

pub async fn summed(call: ApiCall) -> ApiReply {
    collect(&call.node, call.node.options.metrics_are_per_object).await
}

pub async fn per_object(call: ApiCall) -> ApiReply {
    collect(&call.node, true).await
}

async fn collect(node: &ManagedNode, per_object: bool) -> ApiReply {
    let queues = node.queues().await?;
    let connections = node.connections().await?;
    let traffic = node.traffic().await?;
    let mut page = MetricsPage { text: String::new(), per_object };
    add_shards(&mut page, &node.shards().await?);
    add_node(&mut page, node);
    if let Some(cluster_status) = node.cluster_status().await {
        add_cluster(&mut page, node, &cluster_status, &node.groups().await?);
    }

    let amqp = &labels(&[("protocol", "amqp091")]);
    let of_vhosts = traffic.iter().filter(|((_, exchange), _)| exchange.is_none());
    let total = of_vhosts.fold(Traffic::default(), |sum, (_, traffic)| sum + *traffic);
    for (name, help, read) in OF_TRAFFIC {
        page.family(&format!("rabbitmq_global_messages_{name}_total"), help, [(amqp, read(&total))]);
    }
    let channels = with_channels(&connections);
    let listed = queues.iter().filter(|queue| queue.placed.definition.is_listed());
    let consumers = channels.clone().map(|(_, channel)| channel.consumers.len()).sum::<usize>();
    let publishers = channels.clone().filter(|(_, channel)| channel.traffic[Stat::Publish] > 0).count();
    page.single("rabbitmq_queues", "Queues that exist", listed.clone().count());
    page.single("rabbitmq_connections", "Connections that are open", connections.len());
    page.single("rabbitmq_channels", "Channels that are open", channels.clone().count());
    page.single("rabbitmq_consumers", "Consumers that are connected", consumers);
    page.family("rabbitmq_global_consumers", "Consumers that are connected", [(amqp, consumers)]);
    page.family("rabbitmq_global_publishers", "Open channels that have published", [(amqp, publishers)]);

    page.objects(OF_QUEUES, listed.map(|it| (it, it)), |it| {
        labels(&[("vhost", &it.placed.definition.vhost), ("queue", &it.placed.definition.name)])
    });
    let delaying = queues
        .iter()
        .filter_map(|it| Some(((it.placed.definition.vhost.as_str(), it.placed.definition.delaying_exchange()?), it)));
    let delayed: Metric<QueueFacts> =
        ("springhare_exchange_messages_delayed", "Messages that a delayed exchange holds", |it| {
            it.waiting.count + it.outgoing.count
        });
    page.objects(&[delayed], delaying, |(vhost, exchange)| labels(&[("vhost", vhost), ("exchange", exchange)]));
    let exchanges = traffic.iter().filter_map(|((vhost, exchange), it)| Some(((vhost, exchange.as_ref()?), it)));
    let published: Metric<Traffic> =
        ("rabbitmq_exchange_messages_published_total", "Messages published to the exchange", |it| it[Stat::Publish]);
    page.objects(&[published], exchanges, |(vhost, exchange)| labels(&[("vhost", vhost), ("exchange", exchange)]));
    page.objects(OF_CONNECTIONS, connections.iter().map(|it| (it, it)), |it| {
        labels(&[("channel", &it.client.origin.to_string())])
    });
    let named = channels.map(|(connection, channel)| ((connection, channel), channel));
    page.objects(OF_CHANNELS, named, |(connection, it)| labels(&[("channel", &channel_name(connection, it))]));
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.text).into_response())
}

fn add_shards(page: &mut MetricsPage, shards: &[ShardFigures]) {
    let each = || shards.iter().map(|shard| (labels(&[("shard", &shard.id.0.to_string())]), shard));
    let cpu = each().map(|(labels, it)| (labels, it.cpu_time.as_secs_f64()));
    page.family("springhare_shard_cpu_seconds_total", "The shard's time on its core; its rate is the load", cpu);
    let bytes = each().map(|(labels, it)| (labels, it.facts.message_bytes));
    page.family("springhare_shard_message_bytes", "Messages that the shard's queues hold in memory", bytes);
    let statistics = ShardFigures::sum(shards.iter().map(|shard| shard.facts.statistics));
    page.histogram("springhare_sync_seconds", "How long a sync of the log takes", statistics.sync_micros, 1e6);
    page.histogram("springhare_time_in_queue_seconds", "From arrival to first delivery", statistics.wait_millis, 1e3);
    for reason in DeathReason::ALL {
        let name = format!("rabbitmq_global_messages_dead_lettered_{}_total", reason.name());
        page.single(&name, "Messages dead-lettered or dropped for this reason", statistics.deaths[reason as usize]);
    }
    let [memory, disk] = ShardFigures::alarms(shards).map(u8::from);
    page.single("rabbitmq_alarms_memory_used_watermark", "1 while memory is short", memory);
    page.single("rabbitmq_alarms_free_disk_space_watermark", "1 while disk space is short", disk);
}

fn add_node(page: &mut MetricsPage, node: &ManagedNode) {
    let options = &node.options;
    let process = ProcessUsage::measure(&node.options.data_dir);
    let versions =
        [("rabbitmq_version", options.settings.version.as_str()), ("springhare_version", env!("CARGO_PKG_VERSION"))];
    page.family("rabbitmq_build_info", "The versions", [(labels(&versions), 1)]);
    // RabbitMQ's dashboards select by the endpoint.
    let endpoint = ("rabbitmq_endpoint", if page.per_object { "per-object" } else { "aggregated" });
    let names = labels(&[("rabbitmq_node", node.name()), ("rabbitmq_cluster", &node.cluster_name()), endpoint]);
    page.family("rabbitmq_identity_info", "The names of node and cluster", [(names, 1)]);
    page.single("rabbitmq_erlang_uptime_seconds", "The time since the start", node.started.elapsed().as_secs_f64());
    page.single("rabbitmq_process_resident_memory_bytes", "Memory in use", process.resident_bytes);
    page.single("rabbitmq_resident_memory_limit_bytes", "The memory limit", options.memory_limit_bytes);
    page.single("rabbitmq_disk_space_available_bytes", "Free disk space", process.free_disk_bytes);
    page.single(
        "rabbitmq_disk_space_available_limit_bytes",
        "The limit of free disk space",
        options.disk_free_limit_bytes,
    );
    page.single("rabbitmq_process_open_fds", "Open descriptors", process.descriptors);
    page.single("rabbitmq_process_max_fds", "The limit of open descriptors", process.descriptor_limit);
    for ((_, name), count) in CHURN_NAMES.into_iter().zip(node.churn()) {
        page.single(&format!("rabbitmq_{name}_total"), "Since the start", count);
    }
}

fn add_cluster(page: &mut MetricsPage, node: &ManagedNode, cluster_status: &ClusterStatus, groups: &[GroupFacts]) {
    let members = node.members();
    let catalog = node.catalog();
    let each = || members.nodes.iter().map(|(id, member)| (labels(&[("node", &member.name)]), *id));
    let me = members.find(node.name());
    let peers = groups.iter().flat_map(|group| &group.peers);
    let reachable = each().map(|(labels, id)| (labels, u8::from(cluster_status.reachable.contains(&id))));
    page.family("springhare_cluster_node_reachable", "1 while this node and that one hear each other", reachable);
    let unreachable = members.nodes.keys().filter(|id| !cluster_status.reachable.contains(id)).count();
    page.single("rabbitmq_unreachable_cluster_peers_count", "Members that are out of reach", unreachable);
    page.single("springhare_cluster_lease", "1 while this node may serve clients", u8::from(cluster_status.has_lease));
    page.single(
        "springhare_catalog_leader",
        "1 while this node leads the catalog",
        u8::from(cluster_status.catalog.leader == me),
    );
    page.single("springhare_queue_replicas", "Replicas on this node", groups.len());
    let leaders = each().map(|(labels, id)| (labels, groups.iter().filter(|group| group.leader == Some(id)).count()));
    page.family("springhare_queue_leaders", "Those of their queues that a node leads", leaders);
    page.single(
        "springhare_queues_without_leader",
        "Those that have none",
        groups.iter().filter(|it| it.leader.is_none()).count(),
    );
    let lag = |id| peers.clone().filter(|peer| peer.node == id).filter_map(|peer| peer.lag).sum::<u64>();
    let help = "Entries that a node lacks of the queues that this one leads";
    page.family("springhare_node_replication_lag", help, each().map(|(labels, id)| (labels, lag(id))));
    let named = groups
        .iter()
        .filter_map(|group| Some((&catalog.membership()?.placement(group.queue)?.queue.definition, group)));
    page.objects(OF_GROUPS, named.filter(|(queue, _)| queue.is_listed()), |it| {
        labels(&[("vhost", &it.vhost), ("queue", &it.name)])
    });
}
