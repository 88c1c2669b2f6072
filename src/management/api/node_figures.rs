//! The fields of a node and of the overview that are computed from the node's own samples.

use serde_json::{Map, Value, json};

use crate::management::figures::{CHURN_NAMES, ShardFigures};
use crate::management::history::SampleRange;
use crate::management::managed_node::ManagedNode;
use crate::management::node_sample::{NodeSample, ShardSample};
use crate::management::trend::Trend;
use crate::statistics::{DiskUsage, Histogram};

/// Counts of things that only the Erlang runtime has or does. Monitoring agents read them by name.
const ERLANG_COUNTS: [&str; 7] = [
    "proc_used",
    "proc_total",
    "run_queue",
    "gc_num",
    "gc_bytes_reclaimed",
    "mnesia_disk_tx_count",
    "mnesia_ram_tx_count",
];

/// The fields of each figure: its value, and its `*_details`.
fn with_details<'a>(figures: impl IntoIterator<Item = (&'a str, Trend<u64>)>) -> Map<String, Value> {
    let fields = |(name, trend): (&str, Trend<u64>)| {
        [(name.into(), json!(trend.now)), (format!("{name}_details"), json!(trend.details()))]
    };
    figures.into_iter().flat_map(fields).collect()
}

pub fn churn(node: &ManagedNode, range: Option<SampleRange>) -> Value {
    let counts = node.churn();
    let trend = node.histories().churn.trends(range)(&(), counts);
    with_details(CHURN_NAMES.iter().enumerate().map(|(index, (name, _))| (*name, trend.map(|it| it[index])))).into()
}

fn node_trend(node: &ManagedNode, shards: &[ShardFigures], range: Option<SampleRange>) -> Trend<NodeSample> {
    let now = node.resources(shards);
    node.histories().resources.trends(range)(&(), now)
}

/// A node's use of memory, descriptors and disk.
pub fn resources(node: &ManagedNode, shards: &[ShardFigures], range: Option<SampleRange>) -> Value {
    let trend = node_trend(node, shards, range);
    let measured = [
        ("mem_used", trend.map(|it| it.resident_bytes)),
        ("fd_used", trend.map(|it| it.descriptors)),
        ("sockets_used", trend.map(|it| it.sockets)),
        ("disk_free", trend.map(|it| it.free_disk_bytes)),
        ("io_read_count", trend.map(|it| it.reads.operations)),
        ("io_read_bytes", trend.map(|it| it.reads.bytes)),
        ("io_write_count", trend.map(|it| it.writes.operations)),
        ("io_write_bytes", trend.map(|it| it.writes.bytes)),
        ("io_sync_count", trend.map(|it| it.syncs.operations)),
        ("msg_store_read_count", trend.map(|it| it.messages_read)),
        ("msg_store_write_count", trend.map(|it| it.messages_written)),
    ];
    let mut fields = with_details(measured.into_iter().chain(ERLANG_COUNTS.map(|name| (name, trend.map(|_| 0)))));
    let times =
        [("read", trend.map(|it| it.reads)), ("write", trend.map(|it| it.writes)), ("sync", trend.map(|it| it.syncs))];
    for (kind, usage) in times {
        let mut details = json!({ "rate": average_millis(&usage.now, &usage.before) });
        add_samples(&mut details, "samples", &usage, |later, earlier, _| json!(average_millis(later, earlier)));
        fields.insert(format!("io_{kind}_avg_time"), json!(average_millis(&usage.now, &DiskUsage::default())));
        fields.insert(format!("io_{kind}_avg_time_details"), details);
    }
    fields.into()
}

/// The fields `disk_reads` and `disk_writes` of the overview's `message_stats`.
pub fn disk_rates(node: &ManagedNode, shards: &[ShardFigures], range: Option<SampleRange>) -> Value {
    let trend = node_trend(node, shards, range);
    with_details([
        ("disk_reads", trend.map(|it| it.messages_read)),
        ("disk_writes", trend.map(|it| it.messages_written)),
    ])
    .into()
}

/// How long an operation took on average between two samples.
fn average_millis(later: &DiskUsage, earlier: &DiskUsage) -> f64 {
    let operations = later.operations.saturating_sub(earlier.operations);
    if operations == 0 { 0.0 } else { later.micros.saturating_sub(earlier.micros) as f64 / operations as f64 / 1000.0 }
}

/// If past samples were asked for, adds a list with one value for each step between them. `between` gets the later
/// sample, the earlier one, and the seconds from one to the other.
fn add_samples<T>(object: &mut Value, field: &str, trend: &Trend<T>, between: impl Fn(&T, &T, f64) -> Value) {
    let steps = trend.samples.array_windows().map(|[later, earlier]| {
        let seconds = (later.timestamp - earlier.timestamp) as f64 / 1000.0;
        json!({ "timestamp": later.timestamp, "sample": between(&later.sample, &earlier.sample, seconds) })
    });
    if !trend.samples.is_empty() {
        object[field] = steps.collect();
    }
}

/// The share of one core that a shard has used between two samples.
fn load(later: &ShardSample, earlier: &ShardSample, seconds: f64) -> Value {
    json!((later.cpu_micros.saturating_sub(earlier.cpu_micros) as f64 / 1e6 / seconds).min(1.0))
}

fn latency(trend: &Trend<Histogram>, units_per_milli: f64) -> Value {
    let percentiles = |later: &Histogram, earlier: &Histogram| {
        let [p50, p99] =
            [0.5, 0.99].map(|share| Some(later.percentile_since(earlier, share)? as f64 / units_per_milli));
        json!({ "p50": p50, "p99": p99 })
    };
    let mut latency = percentiles(&trend.now, &trend.before);
    add_samples(&mut latency, "samples", trend, |later, earlier, _| percentiles(later, earlier));
    latency
}

/// The overview's fields `shards` and `latency`.
pub fn shards_and_latency(node: &ManagedNode, shards: &[ShardFigures], range: Option<SampleRange>) -> Value {
    let histories = node.histories();
    let trend = histories.shards.trends(range);
    let trends = Vec::from_iter(shards.iter().map(|shard| trend(&shard.id, shard.sample())));
    let rows = shards.iter().zip(&trends).map(|(shard, trend)| {
        let recent = load(&trend.now, &trend.before, trend.seconds);
        let mut row = json!({ "id": shard.id.0, "load": recent, "message_bytes": shard.facts.message_bytes });
        add_samples(&mut row, "load_samples", trend, load);
        row
    });
    let queue_ms = latency(&Trend::sum(trends.iter().map(|trend| trend.map(|it| it.wait_millis))), 1.0);
    let sync_ms = latency(&Trend::sum(trends.iter().map(|trend| trend.map(|it| it.sync_micros))), 1e3);
    json!({ "shards": rows.collect::<Value>(), "latency": { "queue_ms": queue_ms, "sync_ms": sync_ms } })
}
