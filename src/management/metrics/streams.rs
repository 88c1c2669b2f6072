//! The metrics that only streams have.

use super::prometheus::MetricsPage;
use crate::management::error::Result;
use crate::management::managed_node::ManagedNode;
use crate::queue::QueueFacts;

/// The family of `/metrics/detailed` that has the consumers' lag.
pub const LAG_FAMILY: &str = "stream_consumer_metrics";

/// `queues` are all that this node runs, each with its labels.
pub async fn add(page: &mut MetricsPage, node: &ManagedNode, queues: &[(String, &QueueFacts)]) -> Result<()> {
    let streams = Vec::from_iter(queues.iter().filter_map(|(labels, it)| Some((labels, it.stream.as_deref()?))));
    if page.wants("queue_metrics") {
        let (name, help) = ("rabbitmq_stream_segments", "Segments of the stream");
        if page.is_per_object() {
            page.metric(name, help, streams.iter().map(|(labels, it)| (labels, it.segments)));
            let firsts = streams.iter().map(|(labels, it)| (labels, it.bounds.first_offset));
            page.metric("springhare_stream_first_offset", "The offset of the oldest message", firsts);
            let ends = streams.iter().map(|(labels, it)| (labels, it.bounds.end_offset));
            page.metric("springhare_stream_next_offset", "The offset that the next message will get", ends);
        } else {
            page.single(name, help, streams.iter().map(|(_, it)| it.segments).sum::<usize>());
        }
    }
    if page.wants(LAG_FAMILY) {
        let mut lags = Vec::new();
        for (labels, stream) in queues.iter().filter(|(_, it)| it.stream.is_some() && it.consumers > 0) {
            let positions = node.reader_positions(stream.placed.handle).await?.unwrap_or_default();
            lags.push((labels, positions.iter().map(|it| it.offset_lag).max().unwrap_or(0)));
        }
        let (name, help) =
            ("rabbitmq_stream_consumer_max_offset_lag", "Messages that the slowest consumer has yet to get");
        if page.is_per_object() {
            page.metric(name, help, lags);
        } else {
            page.single(name, help, lags.iter().map(|(_, lag)| *lag).max().unwrap_or(0));
        }
    }
    Ok(())
}
