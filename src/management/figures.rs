//! The figures of all shards, gathered. Each survey also serves as a sample for the rates.

use std::hash::Hash;
use std::net::SocketAddr;
use std::ops;
use std::time::Duration;

use foldhash::HashMap;
use rustix::time::{ClockId, clock_gettime};

use super::error::Result;
use super::node::ManagedNode;
use super::trend::History;
use crate::broker::ShardFacts;
use crate::catalog::Vhost;
use crate::client::Quota;
use crate::frontend::ConnectionFacts;
use crate::id::{Millis, Name, QueueId, SessionId, ShardId};
use crate::queue::{QueueFacts, QueueSample, StorageStatistics};
use crate::statistics::Traffic;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Depth {
    pub ready: u64,
    pub unacked: u64,
}

impl Depth {
    pub fn of(queue: &QueueFacts) -> Self {
        Self { ready: queue.ready.count, unacked: queue.unacked.count }
    }
}

impl ops::Add for Depth {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { ready: self.ready + other.ready, unacked: self.unacked + other.unacked }
    }
}

/// What comes and goes, as the API and as Prometheus call it.
pub const CHURN_NAMES: [(&str, &str); 7] = [
    ("connection_created", "connections_opened"),
    ("connection_closed", "connections_closed"),
    ("channel_created", "channels_opened"),
    ("channel_closed", "channels_closed"),
    ("queue_created", "queues_created"),
    ("queue_deleted", "queues_deleted"),
    ("queue_declared", "queues_declared"),
];

/// An exchange, or with no name the whole vhost.
pub type Site = (Name, Option<Name>);

/// What tells a connection from all others. Unlike its id, this stays the same when it moves to another shard.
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
}

#[derive(Default)]
pub struct Histories {
    pub queues: History<QueueId, (Depth, Traffic)>,
    pub vhost_depths: History<Name, Depth>,
    /// The bytes received and sent.
    pub connections: History<ConnectionKey, [u64; 2]>,
    pub channels: History<SessionId, Traffic>,
    pub sites: History<Site, Traffic>,
    pub churn: History<(), [u64; CHURN_NAMES.len()]>,
    pub shards: History<ShardId, (Duration, StorageStatistics)>,
}

pub struct ShardSurvey {
    pub id: ShardId,
    pub cpu_time: Duration,
    pub facts: ShardFacts,
}

impl ShardSurvey {
    pub fn sum(statistics: impl Iterator<Item = StorageStatistics>) -> StorageStatistics {
        statistics.fold(StorageStatistics::default(), |sum, it| StorageStatistics {
            wait_millis: sum.wait_millis + it.wait_millis,
            sync_micros: sum.sync_micros + it.sync_micros,
            deaths: std::array::from_fn(|reason| sum.deaths[reason] + it.deaths[reason]),
        })
    }

    /// Whether any is short of memory, and whether any is short of disk space.
    pub fn alarms(shards: &[Self]) -> [bool; 2] {
        [shards.iter().any(|it| it.facts.memory_alarm), shards.iter().any(|it| it.facts.disk_alarm)]
    }
}

impl ManagedNode {
    /// With the hidden ones.
    pub(super) async fn queues(&self) -> Result<Vec<QueueFacts>> {
        let queues = self.gather(|shard, from| shard.queues(from)).await?;
        self.histories().queues.record(queues.iter().map(|it| (it.placed.handle.id, (Depth::of(it), it.traffic))));
        Ok(queues)
    }

    /// Of the vhosts that hold messages. This also runs with nobody asking, so it takes no more than it needs.
    pub(super) async fn depths(&self) -> Result<HashMap<Name, Depth>> {
        let (mut queues, mut vhosts) = (HashMap::default(), HashMap::<_, Depth>::default());
        queues.reserve(self.histories().queues.len());
        let take = |QueueSample { id, ready, unacked, traffic, vhost }| {
            let depth = Depth { ready, unacked };
            queues.insert(id, (depth, traffic));
            if let Some(vhost) = vhost {
                add_to(&mut vhosts, vhost, depth);
            }
        };
        self.visit(|shard, from| shard.samples(from), take).await?;
        let mut histories = self.histories();
        histories.queues.record_with(|| queues);
        histories.vhost_depths.record_with(|| vhosts.clone());
        Ok(vhosts)
    }

    pub(super) async fn connections(&self) -> Result<Vec<ConnectionFacts>> {
        let mut connections = self.gather(|shard, from| shard.connections(from)).await?;
        connections.sort_by_key(ConnectionKey::of);
        // One that has moved meanwhile may have been met on two shards.
        connections.dedup_by(|one, other| {
            ConnectionKey::of(one) == ConnectionKey::of(other) && one.client.id.shard != other.client.id.shard
        });
        connections.iter_mut().for_each(|it| it.client.sessions.sort_by_key(|channel| channel.id.number));
        let mut histories = self.histories();
        histories
            .connections
            .record(connections.iter().map(|it| (ConnectionKey::of(it), [it.received_bytes, it.sent_bytes])));
        histories.channels.record(connections.iter().flat_map(|it| &it.client.sessions).map(|it| (it.id, it.traffic)));
        Ok(connections)
    }

    /// Of the vhosts and exchanges that have had any.
    pub(super) async fn traffic(&self) -> Result<HashMap<Site, Traffic>> {
        let mut sums = HashMap::default();
        let add = |(site, traffic)| add_to(&mut sums, site, traffic);
        self.visit(|shard, _| (shard.catalog().vhosts().flat_map(traffic_in).collect(), None), add).await?;
        self.histories().sites.record(sums.iter().map(|(site, traffic)| (site.clone(), *traffic)));
        Ok(sums)
    }

    pub(super) async fn shards(&self) -> Result<Vec<ShardSurvey>> {
        let mut shards = Vec::new();
        for id in self.remote.shards() {
            let cpu_time = || clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
            let survey = self.ask(id, move |shard| ShardSurvey { id, cpu_time: cpu_time(), facts: shard.shard() });
            shards.push(survey.await?);
        }
        self.histories().shards.record(shards.iter().map(|it| (it.id, (it.cpu_time, it.facts.statistics))));
        Ok(shards)
    }

    /// In the order of [`CHURN_NAMES`].
    pub(super) fn churn(&self) -> [u64; CHURN_NAMES.len()] {
        let (quotas, queues) = (&self.options.settings.quotas, self.catalog().queue_churn);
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
        self.histories().churn.record([((), churn)].into_iter());
        churn
    }

    pub(super) async fn sample_if_stale(&self) -> Result<()> {
        self.churn();
        if self.histories().vhost_depths.is_stale() {
            self.depths().await?;
        }
        if self.histories().connections.is_stale() {
            self.connections().await?;
        }
        if self.histories().sites.is_stale() {
            self.traffic().await?;
        }
        if self.histories().shards.is_stale() {
            self.shards().await?;
        }
        Ok(())
    }
}

fn add_to<K: Hash + Eq, T: Copy + Default + ops::Add<Output = T>>(sums: &mut HashMap<K, T>, key: K, part: T) {
    let sum = sums.entry(key).or_default();
    *sum = *sum + part;
}

/// The default exchange is always among them.
fn traffic_in(vhost: &Vhost) -> impl Iterator<Item = (Site, Traffic)> {
    let site = |exchange: Option<&Name>| (vhost.definition.name.clone(), exchange.cloned());
    let named = vhost.topology.exchanges().map(|it| (Some(&it.definition.name), it.traffic.read()));
    let used = named.chain([(None, vhost.traffic.read())]).filter(|(_, traffic)| *traffic != Traffic::default());
    let default = (site(Some(&Name::default())), vhost.topology.default_traffic.read());
    used.map(move |(exchange, traffic)| (site(exchange), traffic)).chain([default])
}
