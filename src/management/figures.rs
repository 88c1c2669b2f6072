//! Collects figures from all shards. Each collection also serves as a sample for rates and charts.

use std::hash::{BuildHasher, Hash};
use std::net::SocketAddr;
use std::ops;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt};
use rustix::time::{ClockId, clock_gettime};

use super::api::connections::with_channels;
use super::error::Result;
use super::head_timestamps::KnownHeads;
use super::history::{SampleHistory, Sampled};
use super::managed_node::ManagedNode;
use super::node_sample::{NodeSample, ShardSample};
use super::process_usage::ProcessUsage;
use crate::broker::ShardFacts;
use crate::catalog::Vhost;
use crate::client::Quota;
use crate::frontend::ConnectionFacts;
use crate::id::{Millis, Name, QueueId, SessionId, ShardId};
use crate::queue::{QueueFacts, QueueSample, StorageStatistics};
use crate::statistics::Traffic;

/// How many messages a queue or a vhost holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QueueDepth {
    pub ready: u64,
    pub unacked: u64,
}

impl QueueDepth {
    pub fn of(queue: &QueueFacts) -> Self {
        Self { ready: queue.ready.count, unacked: queue.unacked.count }
    }
}

impl ops::Add for QueueDepth {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { ready: self.ready + other.ready, unacked: self.unacked + other.unacked }
    }
}

impl Sampled for QueueDepth {
    const GAUGES: usize = 2;

    fn numbers(&mut self) -> impl Iterator<Item = &mut u64> {
        [&mut self.ready, &mut self.unacked].into_iter()
    }
}

/// The bytes received and the bytes sent.
pub type TransferredBytes = [u64; 2];

/// The name of each churn counter in the API and in the metrics.
pub const CHURN_NAMES: [(&str, &str); 7] = [
    ("connection_created", "connections_opened"),
    ("connection_closed", "connections_closed"),
    ("channel_created", "channels_opened"),
    ("channel_closed", "channels_closed"),
    ("queue_created", "queues_created"),
    ("queue_deleted", "queues_deleted"),
    ("queue_declared", "queues_declared"),
];

/// What traffic is counted for: a vhost's name, with an exchange's name or with `None` for the whole vhost.
pub type TrafficScope = (Name, Option<Name>);

pub type ConnectionHash = u64;

/// Identifies a connection. Unlike its id, this stays the same when the connection migrates to another shard.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionKey {
    peer: SocketAddr,
    local: SocketAddr,
    connected_at: Millis,
}

impl ConnectionKey {
    pub fn of(ConnectionFacts { client, .. }: &ConnectionFacts) -> Self {
        Self { peer: client.origin.peer, local: client.origin.local, connected_at: client.connected_at }
    }

    /// Stands for a connection in the samples, where it takes a ninth of the key's room.
    pub fn hash_of(connection: &ConnectionFacts) -> ConnectionHash {
        foldhash::quality::FixedState::default().hash_one(Self::of(connection))
    }
}

/// The recent samples of every kind of object that has rates.
#[derive(Default)]
pub struct Histories {
    pub queues: SampleHistory<QueueId, (QueueDepth, Traffic)>,
    pub vhost_depths: SampleHistory<Name, QueueDepth>,
    pub connections: SampleHistory<ConnectionHash, TransferredBytes>,
    /// These samples are always taken together with those of the connections.
    pub vhost_bytes: SampleHistory<Name, TransferredBytes>,
    pub channels: SampleHistory<SessionId, Traffic>,
    pub sites: SampleHistory<TrafficScope, Traffic>,
    pub churn: SampleHistory<(), [u64; CHURN_NAMES.len()]>,
    pub shards: SampleHistory<ShardId, ShardSample>,
    pub resources: SampleHistory<(), NodeSample>,
    pub heads: KnownHeads,
}

impl Histories {
    /// About how much memory the samples take, apart from the few of the node itself.
    pub fn bytes(&self) -> usize {
        let of_vhosts = self.vhost_depths.bytes() + self.vhost_bytes.bytes() + self.sites.bytes();
        of_vhosts + self.queues.bytes() + self.connections.bytes() + self.channels.bytes() + self.shards.bytes()
    }

    pub fn forget_past(&mut self) {
        self.queues.forget_past();
        self.vhost_depths.forget_past();
        self.connections.forget_past();
        self.vhost_bytes.forget_past();
        self.channels.forget_past();
        self.sites.forget_past();
        self.churn.forget_past();
        self.shards.forget_past();
        self.resources.forget_past();
    }

    /// What the connections of each vhost have transferred. A closed connection counts as of its last sample.
    pub fn bytes_by_vhost(&self, connections: &[ConnectionFacts]) -> HashMap<Name, TransferredBytes> {
        let mut totals = self.vhost_bytes.latest().clone();
        for connection in connections {
            self.add_new_bytes(connection, &mut totals);
        }
        totals
    }

    /// Adds what a connection has transferred since its last sample to the total of its vhost.
    fn add_new_bytes(&self, connection: &ConnectionFacts, totals: &mut HashMap<Name, TransferredBytes>) {
        let [received, sent] = self.connections.latest().get(&ConnectionKey::hash_of(connection)).unwrap_or(&[0; 2]);
        let total = totals.entry(connection.client.vhost.clone()).or_default();
        total[0] += connection.received_bytes.saturating_sub(*received);
        total[1] += connection.sent_bytes.saturating_sub(*sent);
    }
}

/// The few counts that the histories keep of all connections.
#[derive(Default)]
struct ConnectionSamples {
    bytes: HashMap<ConnectionHash, TransferredBytes>,
    /// What each vhost's connections have transferred since the sample that was taken `after`.
    new_bytes: HashMap<Name, TransferredBytes>,
    after: i64,
    channels: Vec<(SessionId, Traffic)>,
}

impl ConnectionSamples {
    fn new(histories: &Histories) -> Self {
        let bytes = HashMap::with_capacity(histories.connections.latest().len());
        Self { bytes, after: histories.connections.latest_at(), ..Self::default() }
    }

    fn add(&mut self, connection: &ConnectionFacts, histories: &Histories) {
        // A connection that has migrated meanwhile may be listed by two shards.
        if self
            .bytes
            .insert(ConnectionKey::hash_of(connection), [connection.received_bytes, connection.sent_bytes])
            .is_none()
        {
            histories.add_new_bytes(connection, &mut self.new_bytes);
            self.channels.extend(with_channels(std::slice::from_ref(connection)).map(|(_, it)| (it.id, it.traffic)));
        }
    }
}

/// One shard's figures, with the CPU time of its thread.
pub struct ShardFigures {
    pub id: ShardId,
    pub cpu_time: Duration,
    pub facts: ShardFacts,
}

impl ShardFigures {
    pub fn statistics(shards: &[Self]) -> StorageStatistics {
        shards.iter().fold(StorageStatistics::default(), |sum, it| sum + it.facts.statistics)
    }

    pub fn sample(&self) -> ShardSample {
        let StorageStatistics { wait_millis, sync_micros, .. } = self.facts.statistics;
        ShardSample { cpu_micros: self.cpu_time.as_micros() as u64, wait_millis, sync_micros }
    }

    /// Whether any shard has a memory alarm, and whether any has a disk alarm.
    pub fn alarms(shards: &[Self]) -> [bool; 2] {
        [shards.iter().any(|it| it.facts.memory_alarm), shards.iter().any(|it| it.facts.disk_alarm)]
    }
}

impl ManagedNode {
    /// The figures of all queues on this node, hidden ones included.
    pub(super) async fn queues(&self) -> Result<Vec<QueueFacts>> {
        let queues = self.gather(|shard, from| shard.queues(from)).await?;
        self.histories().queues.record(queues.iter().map(|it| (it.placed.handle.id, (QueueDepth::of(it), it.traffic))));
        Ok(queues)
    }

    /// The depth of each vhost that holds messages. This also runs periodically with no request, so it collects only a
    /// few counts for each queue.
    pub(super) async fn depths(&self) -> Result<HashMap<Name, QueueDepth>> {
        let mut queues = HashMap::default();
        let mut vhosts = HashMap::<_, QueueDepth>::default();
        queues.reserve(self.histories().queues.latest().len());
        let take = |QueueSample { id, ready, unacked, traffic, vhost }| {
            let depth = QueueDepth { ready, unacked };
            if (depth, traffic) != Default::default() {
                queues.insert(id, (depth, traffic));
            }
            if let Some(vhost) = vhost {
                add_to(&mut vhosts, vhost, depth);
            }
        };
        self.visit(|shard, from| shard.samples(from), take).await?;
        let mut histories = self.histories();
        histories.heads.retain(|id, _| queues.contains_key(id));
        if histories.queues.takes_sample() {
            histories.queues.push(queues);
        }
        histories.vhost_depths.record(vhosts.iter().map(|(vhost, depth)| (vhost.clone(), *depth)));
        Ok(vhosts)
    }

    pub(super) async fn connections(&self) -> Result<Vec<ConnectionFacts>> {
        let mut connections = self.gather(|shard, from| shard.connections(from)).await?;
        connections.sort_by_key(ConnectionKey::of);
        // A connection that has migrated meanwhile may have been listed by two shards.
        connections.dedup_by(|one, other| {
            ConnectionKey::of(one) == ConnectionKey::of(other) && one.client.id.shard != other.client.id.shard
        });
        for connection in &mut connections {
            connection.client.sessions.sort_by_key(|channel| channel.id.number);
        }
        let mut samples = ConnectionSamples::new(&self.histories());
        for connection in &connections {
            samples.add(connection, &self.histories());
        }
        self.record_connections(samples);
        Ok(connections)
    }

    /// This runs periodically with no request, so it never holds the facts of all connections at once.
    async fn sample_connections(&self) -> Result<()> {
        let mut samples = ConnectionSamples::new(&self.histories());
        self.visit(|shard, from| shard.connections(from), |it| samples.add(&it, &self.histories())).await?;
        self.record_connections(samples);
        Ok(())
    }

    fn record_connections(&self, samples: ConnectionSamples) {
        let catalog = self.catalog();
        let mut histories = self.histories();
        if histories.connections.takes_sample() && histories.connections.latest_at() == samples.after {
            let mut by_vhost = histories.vhost_bytes.latest().clone();
            for (vhost, [received, sent]) in samples.new_bytes {
                let total = by_vhost.entry(vhost).or_default();
                *total = [total[0] + received, total[1] + sent];
            }
            by_vhost.retain(|vhost, _| catalog.vhost(vhost).is_ok());
            histories.vhost_bytes.push(by_vhost);
            histories.connections.push(samples.bytes);
        }
        histories.channels.record(samples.channels);
    }

    /// The traffic of each vhost and exchange that has had any.
    pub(super) async fn traffic(&self) -> Result<HashMap<TrafficScope, Traffic>> {
        let mut sums = HashMap::default();
        let add = |(site, traffic)| add_to(&mut sums, site, traffic);
        self.visit(|shard, _| (shard.catalog().vhosts().flat_map(traffic_in).collect(), None), add).await?;
        self.histories().sites.record(sums.iter().map(|(site, traffic)| (site.clone(), *traffic)));
        Ok(sums)
    }

    pub(super) async fn shards(&self) -> Result<Vec<ShardFigures>> {
        let mut shards = Vec::new();
        for id in self.shard_handles.shards() {
            let cpu_time = || clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
            let figures = self.ask(id, move |shard| ShardFigures { id, cpu_time: cpu_time(), facts: shard.shard() });
            shards.push(figures.await?);
        }
        self.histories().shards.record(shards.iter().map(|it| (it.id, it.sample())));
        Ok(shards)
    }

    pub(super) fn resources(&self, shards: &[ShardFigures]) -> NodeSample {
        let process = ProcessUsage::measure(&self.options.data_dir);
        let statistics = ShardFigures::statistics(shards);
        let sample = NodeSample {
            resident_bytes: process.resident_bytes,
            descriptors: process.descriptors,
            sockets: self.options.settings.quotas.churn(Quota::VhostConnections).open(),
            free_disk_bytes: process.free_disk_bytes,
            reads: statistics.reads,
            writes: statistics.writes,
            syncs: statistics.syncs(),
            messages_read: statistics.messages_read,
            messages_written: statistics.messages_written,
        };
        self.histories().resources.record([((), sample)]);
        sample
    }

    /// The churn counters, in the order of [`CHURN_NAMES`].
    pub(super) fn churn(&self) -> [u64; CHURN_NAMES.len()] {
        let quotas = &self.options.settings.quotas;
        let queues = self.catalog().queue_churn;
        let [connections, channels] = [Quota::VhostConnections, Quota::UserSessions].map(|quota| quotas.churn(quota));
        let churn = [
            connections.opened,
            connections.closed,
            channels.opened,
            channels.closed,
            queues.opened,
            queues.closed,
            quotas.declares(),
        ];
        self.histories().churn.record([((), churn)]);
        churn
    }

    pub(super) async fn sample_if_stale(&self) -> Result<()> {
        self.churn();
        if self.histories().vhost_depths.is_stale() {
            self.depths().await?;
        }
        if self.histories().connections.is_stale() {
            self.sample_connections().await?;
        }
        if self.histories().sites.is_stale() {
            self.traffic().await?;
        }
        if self.histories().resources.is_stale() {
            self.resources(&self.shards().await?);
        }
        Ok(())
    }
}

fn add_to<K: Hash + Eq, T: Copy + Default + ops::Add<Output = T>>(sums: &mut HashMap<K, T>, key: K, part: T) {
    let sum = sums.entry(key).or_default();
    *sum = *sum + part;
}

/// The traffic of a vhost and of its exchanges that have had any. The default exchange is always included.
fn traffic_in(vhost: &Vhost) -> impl Iterator<Item = (TrafficScope, Traffic)> {
    let site = |exchange: Option<&Name>| (vhost.definition.name.clone(), exchange.cloned());
    let named = vhost.topology.exchanges().map(|it| (Some(&it.definition.name), it.traffic.read()));
    let used = named.chain([(None, vhost.traffic.read())]).filter(|(_, traffic)| *traffic != Traffic::default());
    let default = (site(Some(&Name::default())), vhost.topology.default_traffic.read());
    used.map(move |(exchange, traffic)| (site(exchange), traffic)).chain([default])
}
