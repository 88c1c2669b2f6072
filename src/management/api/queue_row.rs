//! The fields of a queue. The list of queues can be long and is polled often, so its rows are serialised directly,
//! without a JSON tree in between.

use serde::ser::SerializeMap;
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::catalog::{Catalog, QueueDefinition, QueueKind, QueueSettings};
use crate::id::Millis;
use crate::management::export;
use crate::management::figures::QueueDepth;
use crate::management::json::EntriesAsJson;
use crate::management::listing::{Row, RowWriter};
use crate::management::trend::{MessageStats, Trend, with_rate};
use crate::queue::{QueueFacts, StreamFacts};

/// The columns `messages`, `messages_ready` and `messages_unacknowledged`, of a queue, a vhost or the broker.
pub struct DepthColumns(pub Trend<QueueDepth>);

impl Row for DepthColumns {
    fn name(&self) -> &str {
        ""
    }

    fn write<M: SerializeMap>(&self, out: &mut RowWriter<'_, M>) -> Result<(), M::Error> {
        self.0.map(|it| it.ready + it.unacked).write(with_rate!("messages"), out)?;
        self.0.map(|it| it.ready).write(with_rate!("messages_ready"), out)?;
        self.0.map(|it| it.unacked).write(with_rate!("messages_unacknowledged"), out)
    }
}

/// The columns of a queue that come from the catalog alone.
pub struct DefinitionColumns<'a> {
    queue: &'a QueueDefinition,
    session_expiry_millis: Option<Millis>,
}

impl<'a> DefinitionColumns<'a> {
    pub fn new(queue: &'a QueueDefinition, catalog: &Catalog) -> Self {
        Self { queue, session_expiry_millis: export::session_expiry_millis(queue, catalog) }
    }
}

impl Row for DefinitionColumns<'_> {
    fn name(&self) -> &str {
        &self.queue.name
    }

    fn write<M: SerializeMap>(&self, out: &mut RowWriter<'_, M>) -> Result<(), M::Error> {
        let queue = self.queue;
        out.put("name", &queue.name)?;
        out.put("vhost", &queue.vhost)?;
        out.put("type", queue.kind().name())?;
        out.put("durable", queue.durable)?;
        out.put("auto_delete", queue.auto_delete)?;
        out.put("exclusive", queue.owner.is_some())?;
        // The queues that the broker keeps for itself are never listed.
        out.put("internal", false)?;
        out.put("internal_owner", false)?;
        out.put("arguments", export::queue_arguments(queue, self.session_expiry_millis))
    }
}

/// All columns of a queue that runs on this node.
pub struct QueueRow<'a> {
    pub node: &'a str,
    pub facts: &'a QueueFacts,
    pub definition: DefinitionColumns<'a>,
    pub depth: DepthColumns,
    pub message_stats: Option<Box<MessageStats>>,
    /// The rows of the queue's replicas. `None` outside a cluster.
    pub replicas: Option<Vec<Value>>,
}

impl Row for QueueRow<'_> {
    fn name(&self) -> &str {
        &self.facts.placed.definition.name
    }

    fn write<M: SerializeMap>(&self, out: &mut RowWriter<'_, M>) -> Result<(), M::Error> {
        let QueueFacts { placed, policies, .. } = self.facts;
        self.definition.write(out)?;
        out.put("node", self.node)?;
        out.put("shard", placed.handle.shard.0)?;
        out.put("state", "running")?;
        if let Some(policy) = &policies.regular {
            out.put("policy", &policy.name)?;
        }
        if let Some(policy) = &policies.operator {
            out.put("operator_policy", &policy.name)?;
        }
        out.put("effective_policy_definition", EntriesAsJson(policies.effective()))?;
        out.put("consumers", self.facts.consumers)?;
        out.put("memory", self.facts.memory_bytes)?;
        self.depth.write(out)?;
        match &self.facts.stream {
            Some(stream) => self.write_stream_columns(stream, out)?,
            None => self.write_contents(out)?,
        }
        if placed.definition.kind() == QueueKind::Quorum {
            self.write_quorum_columns(out)?;
        }
        self.message_stats.as_ref().map_or(Ok(()), |stats| out.put("message_stats", stats))
    }
}

impl QueueRow<'_> {
    fn write_contents<M: SerializeMap>(&self, out: &mut RowWriter<'_, M>) -> Result<(), M::Error> {
        let QueueFacts { ready, unacked, persistent, ready_in_memory, unacked_in_memory, paged_out, .. } = self.facts;
        out.put("consumer_capacity", self.facts.consumer_capacity)?;
        out.put("consumer_utilisation", self.facts.consumer_capacity)?;
        out.put("head_message_timestamp", self.facts.head.timestamp())?;
        if let Some(time) = self.facts.idle_since.and_then(as_date_and_time) {
            out.put("idle_since", time)?;
        }
        out.put("messages_persistent", persistent.count)?;
        out.put("messages_ram", ready_in_memory.count + unacked_in_memory.count)?;
        out.put("messages_ready_ram", ready_in_memory.count)?;
        out.put("messages_unacknowledged_ram", unacked_in_memory.count)?;
        out.put("messages_paged_out", paged_out.count)?;
        out.put("messages_delayed", self.facts.waiting.count)?;
        out.put("messages_dlx", self.facts.outgoing.count)?;
        out.put("message_bytes", ready.body_bytes + unacked.body_bytes)?;
        out.put("message_bytes_ready", ready.body_bytes)?;
        out.put("message_bytes_unacknowledged", unacked.body_bytes)?;
        out.put("message_bytes_persistent", persistent.body_bytes)?;
        out.put("message_bytes_ram", ready_in_memory.body_bytes + unacked_in_memory.body_bytes)?;
        out.put("message_bytes_paged_out", paged_out.body_bytes)
    }

    fn write_quorum_columns<M: SerializeMap>(&self, out: &mut RowWriter<'_, M>) -> Result<(), M::Error> {
        let QueueFacts { placed, policies, ready, requeued, fresh_with_priority, .. } = self.facts;
        let limit = QueueSettings::of(&placed.definition, policies).delivery_limit;
        out.put("delivery_limit", limit.map_or(json!("unlimited"), Value::from))?;
        out.put("messages_ready_returned", requeued)?;
        out.put("messages_ready_high", fresh_with_priority)?;
        out.put("messages_ready_normal", ready.count.saturating_sub(requeued + fresh_with_priority))?;
        out.put("message_bytes_dlx", self.facts.outgoing.body_bytes)?;
        self.write_members(out)
    }

    fn write_stream_columns<M: SerializeMap>(
        &self,
        stream: &StreamFacts,
        out: &mut RowWriter<'_, M>,
    ) -> Result<(), M::Error> {
        let StreamFacts { bounds, settings, .. } = stream;
        out.put("message_bytes", self.facts.ready.body_bytes)?;
        out.put("segments", stream.segments)?;
        out.put("first_offset", bounds.first_offset)?;
        out.put(
            "committed_offset",
            if bounds.message_count() == 0 { json!(-1) } else { json!(bounds.last_chunk_offset) },
        )?;
        out.put("next_offset", bounds.end_offset)?;
        out.put("first_timestamp", stream.first_timestamp)?;
        out.put("last_timestamp", stream.last_timestamp)?;
        let retention = json!({
            "max_age_ms": settings.max_age,
            "max_bytes": settings.max_bytes,
            "segment_bytes": settings.segment_bytes,
        });
        out.put("retention", retention)?;
        let members = self.replicas.iter().flatten().filter_map(|replica| replica["node"].as_str());
        let readers = members.map(|node| (node, 0)).chain([(self.node, self.facts.consumers)]);
        out.put("readers", Value::from_iter(readers))?;
        self.write_members(out)
    }

    fn write_members<M: SerializeMap>(&self, out: &mut RowWriter<'_, M>) -> Result<(), M::Error> {
        out.put("leader", self.node)?;
        let Some(replicas) = &self.replicas else {
            return ["members", "online"].into_iter().try_for_each(|name| out.put(name, [self.node]));
        };
        let online = replicas.iter().filter(|replica| replica["state"] != "down");
        out.put("members", Vec::from_iter(replicas.iter().map(|replica| &replica["node"])))?;
        out.put("online", Vec::from_iter(online.map(|replica| &replica["node"])))?;
        out.put("replicas", replicas)
    }
}

fn as_date_and_time(since_1970: Millis) -> Option<String> {
    OffsetDateTime::from_unix_timestamp_nanos(i128::from(since_1970) * 1_000_000).ok()?.format(&Rfc3339).ok()
}
