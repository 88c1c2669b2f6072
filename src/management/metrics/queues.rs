//! The metrics of queues and exchanges.

use super::prometheus::{Metric, MetricFamily, MetricsPage, labels};
use super::streams;
use crate::catalog::QueueDefinition;
use crate::cluster::GroupFacts;
use crate::management::error::Result;
use crate::management::managed_node::ManagedNode;
use crate::queue::QueueFacts;
use crate::statistics::{Stat, Traffic};

const LENGTHS: &[Metric<QueueFacts>] = &[
    ("rabbitmq_queue_messages", "Ready and unacked messages", |it| it.ready.count + it.unacked.count),
    ("rabbitmq_queue_messages_ready", "Messages ready for consumers", |it| it.ready.count),
    ("rabbitmq_queue_messages_unacked", "Messages delivered and not yet acked", |it| it.unacked.count),
];

const CONSUMERS: Metric<QueueFacts> = ("rabbitmq_queue_consumers", "Consumers of the queue", |it| it.consumers as u64);

const CONTENTS: &[Metric<QueueFacts>] = &[
    CONSUMERS,
    ("rabbitmq_queue_process_memory_bytes", "The queue's memory", |it| it.memory_bytes as u64),
    ("rabbitmq_queue_messages_bytes", "Bodies of ready and unacked messages", |it| {
        it.ready.body_bytes + it.unacked.body_bytes
    }),
    ("rabbitmq_queue_messages_ready_bytes", "Bodies of ready messages", |it| it.ready.body_bytes),
    ("rabbitmq_queue_messages_unacked_bytes", "Bodies of unacked messages", |it| it.unacked.body_bytes),
    ("rabbitmq_queue_messages_persistent", "Messages that survive a restart", |it| it.persistent.count),
    ("rabbitmq_queue_messages_persistent_bytes", "Bodies of those messages", |it| it.persistent.body_bytes),
    ("rabbitmq_queue_messages_ram", "Messages in memory", |it| it.ready_in_memory.count + it.unacked_in_memory.count),
    ("rabbitmq_queue_messages_ram_bytes", "Bodies in memory", |it| {
        it.ready_in_memory.body_bytes + it.unacked_in_memory.body_bytes
    }),
    ("rabbitmq_queue_messages_ready_ram", "Ready messages in memory", |it| it.ready_in_memory.count),
    ("rabbitmq_queue_messages_unacked_ram", "Unacked messages in memory", |it| it.unacked_in_memory.count),
    ("rabbitmq_queue_messages_paged_out", "Transient messages that are only on disk", |it| it.paged_out.count),
    ("rabbitmq_queue_messages_paged_out_bytes", "Bodies of those messages", |it| it.paged_out.body_bytes),
    ("springhare_queue_messages_delayed", "Messages that wait for a retry", |it| it.waiting.count),
    ("springhare_queue_dead_letters", "Dead letters on their way or held", |it| it.outgoing.count),
];

const PUBLISHED: Metric<QueueFacts> =
    ("rabbitmq_queue_messages_published_total", "Messages that the queue has taken", |it| it.traffic[Stat::Publish]);

const DELIVERIES: &[Metric<QueueFacts>] = &[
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
];

const OF_QUEUES: &[MetricFamily<QueueFacts>] = &[
    ("queue_coarse_metrics", LENGTHS),
    ("queue_consumer_count", &[CONSUMERS]),
    ("queue_metrics", CONTENTS),
    ("queue_delivery_metrics", DELIVERIES),
    ("channel_queue_exchange_metrics", &[PUBLISHED]),
];

const DELAYED: Metric<QueueFacts> =
    ("springhare_exchange_messages_delayed", "Messages that a delayed exchange holds", |it| {
        it.waiting.count + it.outgoing.count
    });

const OF_EXCHANGES: &[MetricFamily<Traffic>] = &[(
    "exchange_metrics",
    &[("rabbitmq_exchange_messages_published_total", "Messages published to the exchange", |it| it[Stat::Publish])],
)];

pub async fn add(page: &mut MetricsPage, node: &ManagedNode, groups: &[GroupFacts]) -> Result<()> {
    if !page.wants_any(OF_QUEUES) && !page.wants(streams::LAG_FAMILY) {
        return Ok(());
    }
    let mut queues = node.queues().await?;
    queues.retain(|queue| page.shows(&queue.placed.definition.vhost));
    let has_gauges = page.is_per_object() && page.wants("queue_metrics");
    if has_gauges {
        node.read_heads(&mut queues).await;
    }
    let listed = queues.iter().map(|it| (&it.placed.definition, it)).filter(|(queue, _)| queue.is_listed());
    let listed = page.labelled(listed, |it| labels(&[("vhost", &it.vhost), ("queue", &it.name)]));
    if !page.is_detailed() {
        page.single("rabbitmq_queues", "Queues that this node runs", listed.len());
    }
    page.objects(OF_QUEUES, &listed);
    streams::add(page, node, &listed).await?;
    if has_gauges {
        add_gauges_without_sum(page, &listed);
    }
    if page.is_per_object() {
        add_info(page, node, &listed, groups);
    }
    let delaying = queues.iter().filter_map(|it| {
        let queue = &it.placed.definition;
        Some(((queue.vhost.as_str(), queue.delaying_exchange()?), it))
    });
    let delaying = page.labelled(delaying, |(vhost, exchange)| labels(&[("vhost", vhost), ("exchange", exchange)]));
    page.objects(&[("queue_metrics", &[DELAYED])], &delaying);
    Ok(())
}

/// The metrics whose sum over several queues would mean nothing.
fn add_gauges_without_sum(page: &mut MetricsPage, queues: &[(String, &QueueFacts)]) {
    for name in ["rabbitmq_queue_consumer_capacity", "rabbitmq_queue_consumer_utilisation"] {
        let help = "The share of the time in which the consumers take each message at once";
        let queues = queues.iter().filter(|(_, it)| it.stream.is_none());
        page.metric(name, help, queues.map(|(labels, it)| (labels, it.consumer_capacity)));
    }
    let timestamps = queues.iter().filter_map(|(labels, it)| Some((labels, it.head.timestamp()?)));
    page.metric("rabbitmq_queue_head_message_timestamp", "The timestamp of the first ready message", timestamps);
}

/// A line for each queue that this node runs, and for each of which it has a follower.
fn add_info(page: &mut MetricsPage, node: &ManagedNode, running: &[(String, &QueueFacts)], groups: &[GroupFacts]) {
    let line = |queue: &QueueDefinition, membership: &str| {
        let queue_type = ("queue_type", queue.kind().counted_as().label());
        (labels(&[("vhost", &queue.vhost), ("queue", &queue.name), queue_type, ("membership", membership)]), 1)
    };
    let me = node.members().find(node.name());
    let catalog = node.catalog();
    let followed = groups
        .iter()
        .filter(|group| group.leader != me)
        .filter_map(|group| Some(&catalog.membership()?.placement(group.queue)?.queue.definition))
        .filter(|queue| queue.is_listed() && page.shows(&queue.vhost));
    let led = running.iter().map(|(_, it)| line(&it.placed.definition, "leader"));
    let lines = Vec::from_iter(led.chain(followed.map(|queue| line(queue, "follower"))));
    page.metric("rabbitmq_queue_info", "The queue's type, and this node's role in it", lines);
}

pub async fn add_exchanges(page: &mut MetricsPage, node: &ManagedNode) -> Result<()> {
    if page.wants_any(OF_EXCHANGES) {
        let traffic = node.traffic().await?;
        let exchanges = traffic.iter().filter(|((vhost, _), _)| page.shows(vhost));
        let exchanges = exchanges.filter_map(|((vhost, exchange), it)| Some(((vhost, exchange.as_ref()?), it)));
        let exchanges =
            page.labelled(exchanges, |(vhost, exchange)| labels(&[("vhost", vhost), ("exchange", exchange)]));
        page.objects(OF_EXCHANGES, &exchanges);
    }
    Ok(())
}
