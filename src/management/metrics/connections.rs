//! The metrics of connections, channels and consumers.

use wire::amqp10::Role;

use super::global::protocol_label;
use super::prometheus::{Metric, MetricFamily, MetricsPage, labels};
use crate::client::SessionFacts;
use crate::frontend::ConnectionFacts;
use crate::management::api::connections::{channel_name, channels_in_use, with_channels};
use crate::management::error::Result;
use crate::management::managed_node::ManagedNode;
use crate::statistics::{CountedProtocol, ShardTraffic, Stat, Traffic};

const BYTES: &[Metric<ConnectionFacts>] = &[
    ("rabbitmq_connection_incoming_bytes_total", "Bytes received", |it| it.received_bytes),
    ("rabbitmq_connection_outgoing_bytes_total", "Bytes sent", |it| it.sent_bytes),
];

const SOCKETS: &[Metric<ConnectionFacts>] = &[
    ("rabbitmq_connection_channels", "Channels or sessions of the connection", |it| channels_in_use(it) as u64),
    ("rabbitmq_connection_incoming_packets_total", "Reads of the socket", |it| it.reads),
    ("rabbitmq_connection_outgoing_packets_total", "Writes to the socket", |it| it.writes),
    ("rabbitmq_connection_pending_packets", "Bytes that wait for the socket", |it| it.unsent_bytes as u64),
];

const OF_CONNECTIONS: &[MetricFamily<ConnectionFacts>] =
    &[("connection_coarse_metrics", BYTES), ("connection_metrics", SOCKETS)];

const CHANNEL_STATE: &[Metric<SessionFacts>] = &[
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
];

const OF_CHANNELS: &[MetricFamily<SessionFacts>] = &[("channel_metrics", CHANNEL_STATE)];

const PUBLISHES: &[Metric<Traffic>] = &[
    ("rabbitmq_channel_messages_published_total", "Messages published", |it| it[Stat::Publish]),
    ("rabbitmq_channel_messages_confirmed_total", "Messages confirmed", |it| it[Stat::Confirm]),
    ("rabbitmq_channel_messages_unroutable_returned_total", "Messages returned", |it| it[Stat::ReturnUnroutable]),
    ("rabbitmq_channel_messages_unroutable_dropped_total", "Messages dropped", |it| it[Stat::DropUnroutable]),
];

const DELIVERIES: &[Metric<Traffic>] = &[
    ("rabbitmq_channel_messages_delivered_ack_total", "Messages delivered that need an ack", |it| it[Stat::Deliver]),
    ("rabbitmq_channel_messages_delivered_total", "Messages delivered that need no ack", |it| it[Stat::DeliverNoAck]),
    ("rabbitmq_channel_messages_redelivered_total", "Messages redelivered", |it| it[Stat::Redeliver]),
    ("rabbitmq_channel_messages_acked_total", "Messages acked", |it| it[Stat::Ack]),
    ("rabbitmq_channel_get_ack_total", "Messages got that need an ack", |it| it[Stat::Get]),
    ("rabbitmq_channel_get_total", "Messages got that need no ack", |it| it[Stat::GetNoAck]),
    ("rabbitmq_channel_get_empty_total", "Gets that found no message", |it| it[Stat::GetEmpty]),
];

const OF_CHANNEL_TRAFFIC: &[MetricFamily<Traffic>] =
    &[("channel_exchange_metrics", PUBLISHES), ("channel_queue_metrics", DELIVERIES)];

/// `traffic` is that of AMQP 0-9-1, the only protocol with metrics for channels.
pub async fn add(page: &mut MetricsPage, node: &ManagedNode, traffic: &ShardTraffic) -> Result<()> {
    if !(page.wants_any(OF_CONNECTIONS) || page.wants_any(OF_CHANNELS) || page.wants_any(OF_CHANNEL_TRAFFIC)) {
        return Ok(());
    }
    let mut connections = node.connections().await?;
    connections.retain(|connection| page.shows(&connection.client.vhost));
    if !page.is_detailed() {
        add_totals(page, &connections);
    }
    // RabbitMQ names the label of a connection `channel` too.
    let named = page
        .labelled(connections.iter().map(|it| (it, it)), |it| labels(&[("channel", &it.client.origin.to_string())]));
    page.objects(OF_CONNECTIONS, &named);
    let channels = with_channels(&connections).map(|(connection, channel)| ((connection, channel), channel));
    let channels = page.labelled(channels, |(connection, it)| labels(&[("channel", &channel_name(connection, it))]));
    page.objects(OF_CHANNELS, &channels);
    if page.is_per_object() {
        page.objects(
            OF_CHANNEL_TRAFFIC,
            &Vec::from_iter(channels.into_iter().map(|(labels, it)| (labels, &it.traffic))),
        );
    } else {
        // The sums include closed channels, so that an alert sees a publisher that came and went between two scrapes.
        page.objects(OF_CHANNEL_TRAFFIC, &[(String::new(), &traffic.all())]);
    }
    Ok(())
}

fn add_totals(page: &mut MetricsPage, connections: &[ConnectionFacts]) {
    let channels = || with_channels(connections).map(|(_, channel)| channel);
    page.single("rabbitmq_connections", "Connections that are open", connections.len());
    page.single("rabbitmq_channels", "Channels that are open", channels().count());
    page.single(
        "rabbitmq_consumers",
        "Consumers that are connected",
        connections.iter().map(consumers_of).sum::<usize>(),
    );
    let by_protocol = |count: fn(&ConnectionFacts) -> usize| {
        CountedProtocol::ALL.map(|protocol| {
            let speaking = connections.iter().filter(|connection| connection.speaks.counted_as() == protocol);
            (labels(&[protocol_label(protocol)]), speaking.map(count).sum::<usize>())
        })
    };
    page.metric("rabbitmq_global_consumers", "Consumers that are connected", by_protocol(consumers_of));
    let help = "Open channels that have published, links on which a client may publish, and stream publishers";
    page.metric("rabbitmq_global_publishers", help, by_protocol(publishers_of));
}

fn consumers_of(connection: &ConnectionFacts) -> usize {
    connection.client.sessions.iter().map(|session| session.consumers.len()).sum()
}

/// As in RabbitMQ, a link to the management node is no publisher.
fn publishers_of(connection: &ConnectionFacts) -> usize {
    if let Some(stream) = connection.speaks.stream() {
        return stream.publishers.len();
    }
    let Some(amqp10) = connection.speaks.amqp10() else {
        return connection.client.sessions.iter().filter(|channel| channel.traffic[Stat::Publish] > 0).count();
    };
    let links = amqp10.sessions.iter().flat_map(|session| &session.links);
    links.filter(|link| link.role == Role::Receiver && link.address.as_deref() != Some("/management")).count()
}
