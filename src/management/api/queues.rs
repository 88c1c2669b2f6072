//! Queues. Their list can be long and is polled, so it is written straight out.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::ser::SerializeMap;
use serde_json::{Value, json};

use super::{connections, replicas};
use crate::catalog::{Membership, PlacedQueue, QueueDefinition, QueueKind, QueuePlacement, QueueSettings};
use crate::client::{Operation, QueueDeclaration};
use crate::cluster::GroupFacts;
use crate::id::{NodeId, QueueId};
use crate::management::call::{Call, Reply, created_if, done};
use crate::management::error::{self, ApiError};
use crate::management::internal_client::InternalClient;
use crate::management::json::Entries;
use crate::management::listing::{self, Cells, Picked, Row};
use crate::management::survey::Depth;
use crate::management::trend::{MessageStats, QUEUE_STATS, Trend, rated};
use crate::management::{export, others};
use crate::queue::QueueFacts;
use crate::statistics::Traffic;

/// How often, and how far apart, a queue is looked for that may be about to have a leader.
const ATTEMPTS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(50);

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

/// What the catalog knows of a queue.
struct Declared<'a>(&'a QueueDefinition);

impl Row for Declared<'_> {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn write<M: SerializeMap>(&self, out: &mut Cells<'_, M>) -> Result<(), M::Error> {
        let queue = self.0;
        out.put("name", &queue.name)?;
        out.put("vhost", &queue.vhost)?;
        out.put("type", queue.kind().name())?;
        out.put("durable", queue.durable)?;
        out.put("auto_delete", queue.auto_delete)?;
        out.put("exclusive", queue.owner.is_some())?;
        out.put("arguments", export::queue_arguments(queue))
    }
}

struct QueueRow<'a> {
    node: &'a str,
    facts: &'a QueueFacts,
    trend: Trend<(Depth, Traffic)>,
    /// Only in a cluster.
    replicas: Option<Vec<Value>>,
}

impl Row for QueueRow<'_> {
    fn name(&self) -> &str {
        &self.facts.placed.definition.name
    }

    fn write<M: SerializeMap>(&self, out: &mut Cells<'_, M>) -> Result<(), M::Error> {
        let QueueFacts { placed, policies, ready, unacked, persistent, .. } = self.facts;
        let (queue, kind) = (&placed.definition, placed.definition.kind());
        Declared(queue).write(out)?;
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
            match &self.replicas {
                None => ["members", "online"].into_iter().try_for_each(|name| out.put(name, [self.node]))?,
                Some(replicas) => {
                    let online = replicas.iter().filter(|replica| replica["state"] != "down");
                    out.put("members", Vec::from_iter(replicas.iter().map(|replica| &replica["node"])))?;
                    out.put("online", Vec::from_iter(online.map(|replica| &replica["node"])))?;
                    out.put("replicas", replicas)?;
                }
            }
        }
        MessageStats::if_any(self.trend.map(|it| it.1), QUEUE_STATS)
            .map_or(Ok(()), |stats| out.put("message_stats", stats))
    }
}

fn rows<'a>(call: &'a Call, queues: impl Iterator<Item = &'a QueueFacts>, groups: &[GroupFacts]) -> Vec<QueueRow<'a>> {
    let (members, groups) = (call.node.members(), BTreeMap::from_iter(groups.iter().map(|it| (it.queue, it))));
    let histories = call.node.histories();
    let trend = histories.queues.trends();
    let row = |facts: &'a QueueFacts| QueueRow {
        node: call.node.name(),
        facts,
        trend: trend(&facts.placed.handle.id, (Depth::of(facts), facts.traffic)),
        replicas: groups.get(&facts.placed.handle.id).map(|group| replicas::rows(group, &members)),
    };
    queues.map(row).collect()
}

/// For a queue that runs on no node within reach.
fn down_row(placement: &QueuePlacement, membership: &Membership, reachable: &[NodeId]) -> Value {
    let (hosts, name) =
        (placement.hosts.all().map(|replica| replica.node()), |node| json!(membership.members().name(node)));
    let mut row = json!(Picked(&Declared(&placement.queue.definition), &[]));
    (row["node"], row["state"]) = (name(placement.hosts.first()), json!("down"));
    if placement.is_replicated {
        let online = Vec::from_iter(hosts.clone().filter(|node| reachable.contains(node)).map(name));
        if !online.is_empty() && 2 * online.len() <= hosts.clone().count() {
            row["state"] = json!("minority");
        }
        (row["leader"], row["members"], row["online"]) = (Value::Null, hosts.map(name).collect(), online.into());
    }
    row
}

pub async fn list(call: Call) -> Reply {
    let newest =
        call.node.catalog().membership().and_then(|membership| Some(membership.placements().last()?.queue.handle.id));
    let (vhosts, queues, groups) = (call.vhost_names()?, call.node.queues().await?, call.node.groups().await?);
    let keyed = queues.iter().filter(|it| it.placed.definition.is_listed()).filter_map(|it| {
        let queue = &it.placed.definition;
        Some(((vhosts.binary_search(&queue.vhost).ok()?, queue.name.as_str()), it))
    });
    let mut keyed = Vec::from_iter(keyed);
    keyed.sort_unstable_by_key(|(key, _)| *key);
    let own = rows(&call, keyed.into_iter().map(|(_, queue)| queue), &groups);
    match newest.filter(|_| !call.is_passed_on()) {
        None => listing::list(&call, own),
        Some(newest) => listing::list(&call, with_those_elsewhere(&call, &own, newest).await?),
    }
}

/// A queue that is newer than `newest` may have come too late to be listed by its node, and is not down for that.
async fn with_those_elsewhere(call: &Call, own: &[QueueRow<'_>], newest: QueueId) -> error::Result<Vec<Value>> {
    let key = |row: &Value| ["vhost", "name"].map(|field| row[field].as_str().unwrap_or_default().to_owned());
    let all = call.rows_elsewhere().await.into_iter().chain(own.iter().map(|row| json!(Picked(row, &[]))));
    let mut rows = BTreeMap::from_iter(all.map(|row| (key(&row), row)));
    let (vhosts, reachable, catalog) =
        (call.vhost_names()?, replicas::reachable(&call.node).await, call.node.catalog());
    for (membership, placement) in catalog
        .membership()
        .into_iter()
        .flat_map(|membership| membership.placements().map(move |placement| (membership, placement)))
    {
        let PlacedQueue { handle, definition: queue } = &placement.queue;
        if handle.id <= newest && queue.is_listed() && vhosts.binary_search(&queue.vhost).is_ok() {
            rows.entry([queue.vhost.to_string(), queue.name.to_string()])
                .or_insert_with(|| down_row(placement, membership, &reachable));
        }
    }
    Ok(rows.into_values().collect())
}

/// With `single_active`, the serial number of that consumer's channel and its key there.
async fn own_row(call: &Call, queue: &PlacedQueue) -> error::Result<Option<Value>> {
    let PlacedQueue { handle, definition } = queue.clone();
    let (facts, group) =
        call.node.ask(handle.shard, move |shard| (shard.queue(handle.id), shard.group(handle.id))).await?;
    let Some(facts) = facts else { return Ok(None) };
    let mut details = json!({
        "single_active": facts.single_active.map(|(channel, key)| (channel.serial, key.0)),
        "policy": facts.policies.regular.as_ref().map(|policy| &policy.name),
        "operator_policy": facts.policies.operator.as_ref().map(|policy| &policy.name),
        "incoming": [],
        "deliveries": [],
    });
    let all = if definition.owner.is_some() { call.node.connections().await? } else { Vec::new() };
    if let Some(owner) = all.iter().find(|connection| Some(connection.client.id) == definition.owner) {
        details["owner_pid_details"] = connections::connection_details(owner);
    }
    Ok(Some(export::merged(json!(Picked(&rows(call, [&facts].into_iter(), group.as_slice())[0], &[])), details)))
}

async fn find_row(call: &Call, queue: &PlacedQueue) -> error::Result<Value> {
    let mut attempts = 0;
    loop {
        let own = own_row(call, queue).await?;
        if let Some(row) = if own.is_some() { own } else { call.rows_elsewhere().await.pop() } {
            return Ok(row);
        }
        let reachable = replicas::reachable(&call.node).await;
        let site_row =
            |membership: &Membership| Some(down_row(membership.placement(queue.handle.id)?, membership, &reachable));
        let row = call
            .node
            .catalog()
            .membership()
            .and_then(site_row)
            .filter(|_| !call.is_passed_on())
            .ok_or(ApiError::NotFound)?;
        attempts += 1;
        if attempts == ATTEMPTS || row["state"] == "minority" || row["online"][0].is_null() {
            return Ok(row);
        }
        tokio::time::sleep(PAUSE).await;
    }
}

pub async fn get(call: Call) -> Reply {
    let queue = call.queue()?;
    let (mut row, mut consumers) = (find_row(&call, &queue).await?, Vec::new());
    if call.is_passed_on() {
        return listing::one(&call, &row);
    }
    if row["consumers"] != 0 {
        let all = call.node.connections().await?;
        consumers = connections::consumer_rows(&call, &all, |_, consumer| consumer.queue == queue.handle).await?;
        let elsewhere = call.rows_at(&others::path(&["consumers", &queue.definition.vhost])).await;
        consumers.extend(elsewhere.into_iter().filter(|consumer| consumer["queue"]["name"] == row["name"]));
    }
    let tag_where = |flag: &str| consumers.iter().find(|it| it[flag] == true).map(|it| it["consumer_tag"].clone());
    let single_active = row.as_object_mut().and_then(|row| row.remove("single_active")).filter(|it| !it.is_null());
    let details = json!({
        "exclusive_consumer_tag": tag_where("exclusive"),
        "single_active_consumer_tag": single_active.and_then(|_| tag_where("active")),
        "consumer_details": consumers,
    });
    listing::one(&call, &export::merged(row, details))
}

pub async fn put(call: Call) -> Reply {
    let (fields, is_new) = (call.fields()?, call.queue().is_err());
    let (queue, arguments) = (&call.name("queue"), fields.table("arguments")?);
    if queue.starts_with("amq.") {
        return Err(ApiError::NotAuthorised(format!("queue name '{queue}' contains reserved prefix 'amq.*'")));
    }
    let declare = QueueDeclaration {
        name: queue.clone(),
        durable: fields.flag("durable")?.unwrap_or(false),
        exclusive: false,
        auto_delete: fields.flag("auto_delete")?.unwrap_or(false),
        arguments,
    };
    InternalClient::run(&call, Operation::DeclareQueue(declare)).await?;
    created_if(is_new)
}

pub async fn delete(call: Call) -> Reply {
    let (queue, if_unused, if_empty) = (&call.queue()?.definition.name, call.flag("if-unused"), call.flag("if-empty"));
    InternalClient::run(&call, Operation::DeleteQueue { name: queue.clone(), if_unused, if_empty }).await?;
    done()
}
