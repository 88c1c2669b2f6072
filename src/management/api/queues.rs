//! Queues. Their list can be long and is polled, so it is written straight out.

use serde::ser::SerializeMap;
use serde_json::{Value, json};

use super::connections;
use crate::catalog::{QueueKind, QueueSettings};
use crate::management::agent::Agent;
use crate::management::call::{Call, Reply, created_if, done};
use crate::management::error::Error;
use crate::management::export;
use crate::management::json::Entries;
use crate::management::listing::{self, Cells, Picked, Row};
use crate::management::survey::Depth;
use crate::management::trend::{MessageStats, QUEUE_STATS, Trend, rated};
use crate::protocol::Method;
use crate::queue::QueueFacts;
use crate::statistics::Traffic;

/// The three counts of messages that a queue, a vhost and the whole broker have.
pub struct Depths(pub Trend<Depth>);

impl Row for Depths {
    fn name(&self) -> &str {
        ""
    }

    fn write<M: SerializeMap>(&self, out: &mut Cells<'_, M>) -> Result<(), M::Error> {
        self.0.map(|it| it.ready + it.unacked).write(rated!("messages"), out)?;
        self.0.map(|it| it.ready).write(rated!("messages_ready"), out)?;
        self.0.map(|it| it.unacked).write(rated!("messages_unacknowledged"), out)
    }
}

struct QueueRow<'a> {
    node: &'a str,
    facts: &'a QueueFacts,
    trend: Trend<(Depth, Traffic)>,
}

impl Row for QueueRow<'_> {
    fn name(&self) -> &str {
        &self.facts.placed.definition.name
    }

    fn write<M: SerializeMap>(&self, out: &mut Cells<'_, M>) -> Result<(), M::Error> {
        let QueueFacts { placed, policies, ready, unacked, persistent, .. } = self.facts;
        let (queue, kind) = (&placed.definition, placed.definition.kind());
        out.put("name", &queue.name)?;
        out.put("vhost", &queue.vhost)?;
        out.put("type", kind.name())?;
        out.put("durable", queue.durable)?;
        out.put("auto_delete", queue.auto_delete)?;
        out.put("exclusive", queue.owner.is_some())?;
        out.put("arguments", export::queue_arguments(queue))?;
        out.put("node", self.node)?;
        out.put("shard", placed.handle.shard.0)?;
        out.put("state", "running")?;
        if let Some(policy) = &policies.regular {
            out.put("policy", &policy.name)?;
        }
        if let Some(policy) = &policies.operator {
            out.put("operator_policy", &policy.name)?;
        }
        out.put("effective_policy_definition", Entries(policies.effective()))?;
        out.put("consumers", self.facts.consumers)?;
        out.put("memory", self.facts.memory_bytes)?;
        Depths(self.trend.map(|it| it.0)).write(out)?;
        out.put("messages_persistent", persistent.count)?;
        out.put("messages_delayed", self.facts.waiting.count)?;
        out.put("messages_dlx", self.facts.outgoing.count)?;
        out.put("message_bytes", ready.body_bytes + unacked.body_bytes)?;
        out.put("message_bytes_ready", ready.body_bytes)?;
        out.put("message_bytes_unacknowledged", unacked.body_bytes)?;
        out.put("message_bytes_persistent", persistent.body_bytes)?;
        if kind == QueueKind::Quorum {
            out.put(
                "delivery_limit",
                QueueSettings::of(queue, policies).delivery_limit.map_or(json!("unlimited"), Value::from),
            )?;
            out.put("leader", self.node)?;
            out.put("members", [self.node])?;
            out.put("online", [self.node])?;
        }
        MessageStats::if_any(self.trend.map(|it| it.1), QUEUE_STATS)
            .map_or(Ok(()), |stats| out.put("message_stats", stats))
    }
}

fn rows<'a>(call: &'a Call, queues: impl Iterator<Item = &'a QueueFacts>) -> Vec<QueueRow<'a>> {
    let histories = call.node.histories();
    let trend = histories.queues.trends();
    let row = |facts: &'a QueueFacts| QueueRow {
        node: call.node.name(),
        facts,
        trend: trend(&facts.placed.handle.id, (Depth::of(facts), facts.traffic)),
    };
    queues.map(row).collect()
}

pub async fn list(call: Call) -> Reply {
    let (vhosts, queues) = (call.vhost_names()?, call.node.queues().await?);
    let keyed = queues.iter().filter(|it| it.placed.definition.is_listed()).filter_map(|it| {
        let queue = &it.placed.definition;
        Some(((vhosts.binary_search(&queue.vhost).ok()?, queue.name.as_str()), it))
    });
    let mut keyed = Vec::from_iter(keyed);
    keyed.sort_unstable_by_key(|(key, _)| *key);
    listing::list(&call, rows(&call, keyed.into_iter().map(|(_, queue)| queue)))
}

pub async fn get(call: Call) -> Reply {
    let queue = call.queue()?.handle;
    let facts = call.node.ask(queue.shard, move |shard| shard.queue(queue.id)).await?.ok_or(Error::NotFound)?;
    let is_in_use = facts.consumers > 0 || facts.placed.definition.owner.is_some();
    let all = if is_in_use { call.node.connections().await? } else { Vec::new() };
    let consumers = connections::consumer_rows(&call, &all, |_, consumer| consumer.queue == queue).await?;
    let tag_where = |flag: &str| consumers.iter().find(|it| it[flag] == true).map(|it| it["consumer_tag"].clone());
    let mut details = json!({
        "exclusive_consumer_tag": tag_where("exclusive"),
        "single_active_consumer_tag": facts.single_active.and_then(|_| tag_where("active")),
        "policy": facts.policies.regular.as_ref().map(|policy| &policy.name),
        "operator_policy": facts.policies.operator.as_ref().map(|policy| &policy.name),
        "consumer_details": consumers,
        "incoming": [],
        "deliveries": [],
    });
    if let Some(owner) = all.iter().find(|connection| Some(connection.id) == facts.placed.definition.owner) {
        details["owner_pid_details"] = connections::connection_details(owner);
    }
    listing::one(&call, &export::merged(json!(Picked(&rows(&call, [&facts].into_iter())[0], &[])), details))
}

pub async fn put(call: Call) -> Reply {
    let (fields, is_new) = (call.fields()?, call.queue().is_err());
    let (queue, arguments) = (&call.name("queue"), fields.table("arguments")?);
    if queue.starts_with("amq.") {
        return Err(Error::NotAuthorised(format!("queue name '{queue}' contains reserved prefix 'amq.*'")));
    }
    let declare = Method::QueueDeclare {
        queue,
        passive: false,
        durable: fields.flag("durable")?.unwrap_or(false),
        exclusive: false,
        auto_delete: fields.flag("auto_delete")?.unwrap_or(false),
        nowait: false,
        arguments: arguments.as_table(),
    };
    Agent::run(&call, &declare).await?;
    created_if(is_new)
}

pub async fn delete(call: Call) -> Reply {
    let (queue, if_unused, if_empty) = (&call.queue()?.definition.name, call.flag("if-unused"), call.flag("if-empty"));
    Agent::run(&call, &Method::QueueDelete { queue, if_unused, if_empty, nowait: false }).await?;
    done()
}

pub async fn purge(call: Call) -> Reply {
    Agent::run(&call, &Method::QueuePurge { queue: &call.queue()?.definition.name, nowait: false }).await?;
    done()
}
