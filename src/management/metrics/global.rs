//! The metrics that count all messages of this node since its start.

use super::prometheus::{HistogramSeries, Metric, MetricsPage, labels};
use crate::management::figures::ShardFigures;
use crate::queue::{DeadLetterStrategy, DeathReason};
use crate::statistics::{BODY_SIZE_BOUNDS, CountedProtocol, CountedQueueType, ShardTraffic, Stat, Traffic};

const OF_PUBLISHING: &[Metric<ShardTraffic>] = &[
    ("received", "Messages received from publishers", |it| it.published[Stat::Publish]),
    ("received_confirm", "Messages received from publishers that expect a confirm", |it| it.to_confirm),
    ("routed", "Messages routed to queues", |it| it.published[Stat::Route]),
    ("confirmed", "Messages confirmed to publishers", |it| it.published[Stat::Confirm]),
    ("unroutable_dropped", "Unroutable messages that were dropped", |it| it.published[Stat::DropUnroutable]),
    ("unroutable_returned", "Unroutable messages that were returned", |it| it.published[Stat::ReturnUnroutable]),
];

const OF_CONSUMING: &[Metric<Traffic>] = &[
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

pub fn protocol_label(protocol: CountedProtocol) -> (&'static str, &'static str) {
    ("protocol", protocol.label())
}

pub fn traffic_of(shards: &[ShardFigures], protocol: CountedProtocol) -> ShardTraffic {
    shards.iter().fold(ShardTraffic::default(), |sum, shard| sum + shard.facts.traffic_by_protocol[protocol as usize])
}

pub fn add(page: &mut MetricsPage, shards: &[ShardFigures]) {
    let by_protocol = CountedProtocol::ALL.map(|protocol| (protocol_label(protocol), traffic_of(shards, protocol)));
    let full_name = |name: &str| format!("rabbitmq_global_messages_{name}_total");
    for (name, help, read) in OF_PUBLISHING {
        let counts = by_protocol.iter().map(|(protocol, traffic)| (labels(&[*protocol]), read(traffic)));
        page.metric(&full_name(name), help, counts);
    }
    for (name, help, read) in OF_CONSUMING {
        let counts = by_protocol.iter().flat_map(|(protocol, traffic)| {
            CountedQueueType::ALL.map(|kind| {
                (labels(&[*protocol, ("queue_type", kind.label())]), read(&traffic.consumed[kind as usize]))
            })
        });
        page.metric(&full_name(name), help, counts);
    }
    let statistics = ShardFigures::statistics(shards);
    for reason in DeathReason::ALL {
        let counts = [CountedQueueType::Classic, CountedQueueType::Quorum].into_iter().flat_map(|kind| {
            DeadLetterStrategy::ALL.map(|strategy| {
                let names = labels(&[("queue_type", kind.label()), ("dead_letter_strategy", strategy.label())]);
                (names, statistics.deaths.get(reason, kind, strategy))
            })
        });
        // RabbitMQ counts the QoS 0 messages that it drops for slow MQTT clients under a queue type of their own.
        let of_mqtt = (reason == DeathReason::MaxLength).then(|| {
            let names = labels(&[("queue_type", "rabbit_mqtt_qos0_queue"), ("dead_letter_strategy", "disabled")]);
            (names, by_protocol.iter().map(|(_, traffic)| traffic.dropped).sum())
        });
        let help = "Messages dead-lettered or dropped for this reason";
        page.metric(&full_name(&format!("dead_lettered_{}", reason.name())), help, counts.chain(of_mqtt));
    }
    let help = "The sizes of the bodies that publishers have sent";
    let bounds = BODY_SIZE_BOUNDS.map(as_normalised_bound);
    let sizes = by_protocol.each_ref().map(|(protocol, traffic)| HistogramSeries {
        label: Some(*protocol),
        counts: &traffic.body_sizes,
        sum: traffic.body_bytes as f64,
    });
    page.histogram("rabbitmq_message_size_bytes", help, &bounds, &sizes);
    page.histogram_of_times("springhare_sync_seconds", "How long a sync of the log takes", statistics.sync_micros, 1e6);
    let help = "From arrival to first delivery";
    page.histogram_of_times("springhare_time_in_queue_seconds", help, statistics.wait_millis, 1e3);
}

/// Prometheus 3 stores a bucket's bound as `1000.0` or `5e+07`, and RabbitMQ's dashboard selects by that text. Writing it
/// so makes the dashboard work with Prometheus 2 as well.
fn as_normalised_bound(bound: u64) -> String {
    let exponent = bound.ilog10();
    if exponent < 6 {
        format!("{bound}.0")
    } else {
        format!("{}e+{exponent:02}", bound as f64 / 10f64.powi(exponent as i32))
    }
}
