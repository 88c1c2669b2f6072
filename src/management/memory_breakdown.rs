//! Divides the process's resident memory by its use, under the names that RabbitMQ has for the nearest equivalents.

use super::error::Result;
use super::managed_node::ManagedNode;
use super::process_usage::ProcessUsage;
use crate::catalog::QueueKind;
use crate::client::Session;
use crate::frontend::Connection;
use crate::queue::{Queue, QueueFacts};

/// One use of memory.
pub struct MemoryUse {
    /// The field in the API.
    pub key: &'static str,
    /// The part of the metric's name between `rabbitmq_memory_` and `_bytes`.
    pub metric: &'static str,
    pub meaning: &'static str,
    pub bytes: u64,
}

/// The memory of this node at one moment.
pub struct MemoryBreakdown {
    pub uses: Vec<MemoryUse>,
    pub resident_bytes: u64,
    /// The resident memory that no file backs, which is the heap and the stacks.
    pub allocated_bytes: u64,
}

impl MemoryBreakdown {
    pub async fn measure(node: &ManagedNode) -> Result<Self> {
        let (mut classic_queues, mut quorum_queues, mut stream_bytes) = (0, 0, 0);
        let count_queue = |queue: QueueFacts| match queue.placed.definition.kind() {
            QueueKind::Quorum => quorum_queues += 1,
            QueueKind::Stream => stream_bytes += queue.memory_bytes,
            QueueKind::Classic | QueueKind::Delay => classic_queues += 1,
        };
        node.visit(|shard, from| shard.queues(from), count_queue).await?;
        let connections = node.connections().await?;
        let sessions: usize = connections.iter().map(|it| it.client.sessions.len()).sum();
        let unsent: usize = connections.iter().map(|it| it.unsent_bytes).sum();
        let shards = node.shards().await?;
        let held: usize = shards.iter().map(|it| it.facts.connection_bytes).sum();
        let messages = shards.iter().map(|it| it.facts.message_bytes).sum();
        let raft_entries = node.groups().await?.iter().map(|group| group.log_bytes).sum();
        let samples = node.histories().bytes();
        let process = ProcessUsage::measure(&node.options.data_dir);

        let used = |key, metric, meaning, bytes: usize| MemoryUse { key, metric, meaning, bytes: bytes as u64 };
        let mut uses = vec![
            used("connection_readers", "client_connection_reader", "Unfinished input", held.saturating_sub(unsent)),
            used("connection_writers", "client_connection_writer", "Unsent output", unsent),
            used(
                "connection_channels",
                "client_connection_channel",
                "Channels and links",
                sessions * size_of::<Session>(),
            ),
            used(
                "connection_other",
                "client_connection_other",
                "Connections",
                connections.len() * size_of::<Connection>(),
            ),
            used("queue_procs", "classic_queue_erlang_process", "Classic queues", classic_queues * size_of::<Queue>()),
            used(
                "quorum_queue_procs",
                "quorum_queue_erlang_process",
                "Quorum queues",
                quorum_queues * size_of::<Queue>(),
            ),
            used("stream_queue_procs", "stream_erlang_process", "Streams and their readers", stream_bytes),
            used("quorum_ets", "quorum_queue_ets_table", "Raft log entries", raft_entries),
            used("binary", "binary_heap", "Messages in queues", messages),
            used("mgmt_db", "management_stats_db", "Samples for rates and charts", samples),
            used("code", "code_module", "The program and its libraries", process.file_backed_bytes as usize),
        ];
        let rest = process.resident_bytes.saturating_sub(uses.iter().map(|it| it.bytes).sum());
        uses.push(used("other_system", "other_system", "All other resident memory", rest as usize));
        Ok(Self {
            uses,
            resident_bytes: process.resident_bytes,
            allocated_bytes: process.resident_bytes.saturating_sub(process.file_backed_bytes),
        })
    }
}
