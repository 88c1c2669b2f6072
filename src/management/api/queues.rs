//! The routes that list, declare and delete queues.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::queue_row::{DefinitionColumns, DepthColumns, QueueRow};
use super::{connections, replicas};
use crate::catalog::{Catalog, Membership, PlacedQueue, QueuePlacement};
use crate::client::{Operation, QueueDeclaration};
use crate::cluster::GroupFacts;
use crate::id::{NodeId, QueueId};
use crate::management::call::{ApiCall, ApiReply, created_if, done};
use crate::management::error::{self, ApiError};
use crate::management::fields::missing;
use crate::management::figures::QueueDepth;
use crate::management::history::SampleRanges;
use crate::management::internal_client::InternalClient;
use crate::management::listing::{self, WithColumns};
use crate::management::trend::{MessageStats, QUEUE_STATS};
use crate::management::{export, forwarding};
use crate::queue::QueueFacts;

/// How many times the route looks for a queue that is electing a leader, before it reports the queue as down.
const ATTEMPTS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(50);

fn rows<'a>(
    call: &'a ApiCall,
    queues: Vec<&'a QueueFacts>,
    groups: &[GroupFacts],
    ranges: &SampleRanges,
) -> Vec<QueueRow<'a>> {
    let members = call.node.members();
    let groups = BTreeMap::from_iter(groups.iter().map(|it| (it.queue, it)));
    let ranges = ranges.for_objects(queues.len());
    let catalog = call.node.catalog();
    let histories = call.node.histories();
    let lengths = histories.queues.trends(ranges.lengths);
    let rates = histories.queues.trends(ranges.message_rates);
    let row = |facts: &'a QueueFacts| {
        let id = facts.placed.handle.id;
        let now = (QueueDepth::of(facts), facts.traffic);
        QueueRow {
            node: call.node.name(),
            facts,
            definition: DefinitionColumns::new(&facts.placed.definition, &catalog),
            depth: DepthColumns(lengths(&id, now).map(|it| it.0)),
            message_stats: MessageStats::if_any(rates(&id, now).map(|it| it.1), QUEUE_STATS).map(Box::new),
            replicas: groups.get(&id).map(|group| replicas::rows(group, &members)),
        }
    };
    queues.into_iter().map(row).collect()
}

/// The row of a queue that no reachable node runs.
fn down_row(placement: &QueuePlacement, membership: &Membership, catalog: &Catalog, reachable: &[NodeId]) -> Value {
    let hosts = replicas::hosts(placement).into_iter();
    let name = |node| json!(membership.members().name(node));
    let mut row = json!(WithColumns(&DefinitionColumns::new(&placement.queue.definition, catalog), &[]));
    row["node"] = name(placement.hosts.first());
    row["state"] = json!("down");
    if placement.is_replicated {
        let online = Vec::from_iter(hosts.clone().filter(|node| reachable.contains(node)).map(name));
        if !online.is_empty() && 2 * online.len() <= hosts.clone().count() {
            row["state"] = json!("minority");
        }
        row["leader"] = Value::Null;
        row["members"] = hosts.map(name).collect();
        row["online"] = online.into();
    }
    row
}

pub async fn list(call: ApiCall) -> ApiReply {
    let newest =
        call.node.catalog().membership().and_then(|membership| Some(membership.placements().last()?.queue.handle.id));
    let vhosts = call.vhost_names()?;
    let ranges = SampleRanges::of(&call)?;
    let mut queues = call.node.queues().await?;
    call.node.read_heads(&mut queues).await;
    let groups = call.node.groups().await?;
    let keyed = queues.iter().filter(|it| it.placed.definition.is_listed()).filter_map(|it| {
        let queue = &it.placed.definition;
        Some(((vhosts.binary_search(&queue.vhost).ok()?, queue.name.as_str()), it))
    });
    let mut keyed = Vec::from_iter(keyed);
    keyed.sort_unstable_by_key(|(key, _)| *key);
    let own = rows(&call, keyed.into_iter().map(|(_, queue)| queue).collect(), &groups, &ranges);
    match newest.filter(|_| !call.is_forwarded()) {
        None => listing::list(&call, own),
        Some(newest) => listing::list(&call, with_remote_rows(&call, &own, newest, &ranges).await?),
    }
}

/// Merges this node's rows with those of the other nodes, and adds a row for each queue that is down.
///
/// A queue with an id above `newest` was declared during the request. Its node may have answered before that, so the
/// queue is not reported as down.
async fn with_remote_rows(
    call: &ApiCall,
    own: &[QueueRow<'_>],
    newest: QueueId,
    ranges: &SampleRanges,
) -> error::Result<Vec<Value>> {
    let key = |row: &Value| ["vhost", "name"].map(|field| row[field].as_str().unwrap_or_default().to_owned());
    let all = call.remote_rows_with(ranges).await.into_iter().chain(own.iter().map(|row| json!(WithColumns(row, &[]))));
    let mut rows = BTreeMap::from_iter(all.map(|row| (key(&row), row)));
    let vhosts = call.vhost_names()?;
    let reachable = replicas::reachable(&call.node).await;
    let catalog = call.node.catalog();
    for (membership, placement) in catalog
        .membership()
        .into_iter()
        .flat_map(|membership| membership.placements().map(move |placement| (membership, placement)))
    {
        let PlacedQueue { handle, definition: queue } = &placement.queue;
        if handle.id <= newest && queue.is_listed() && vhosts.binary_search(&queue.vhost).is_ok() {
            rows.entry([queue.vhost.to_string(), queue.name.to_string()])
                .or_insert_with(|| down_row(placement, membership, &catalog, &reachable));
        }
    }
    Ok(rows.into_values().collect())
}

/// The row of a queue, if it runs on this node. The extra field `single_active` identifies the active consumer by its
/// channel's serial number and its key in that channel.
async fn own_row(call: &ApiCall, queue: &PlacedQueue, ranges: &SampleRanges) -> error::Result<Option<Value>> {
    let PlacedQueue { handle, definition } = queue.clone();
    let (facts, group) =
        call.node.ask(handle.shard, move |shard| (shard.queue(handle.id), shard.group(handle.id))).await?;
    let Some(mut facts) = facts else { return Ok(None) };
    call.node.read_heads(std::slice::from_mut(&mut facts)).await;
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
    Ok(Some(export::merged(json!(WithColumns(&rows(call, vec![&facts], group.as_slice(), ranges)[0], &[])), details)))
}

async fn find_row(call: &ApiCall, queue: &PlacedQueue, ranges: &SampleRanges) -> error::Result<Value> {
    let mut attempts = 0;
    loop {
        let own = own_row(call, queue, ranges).await?;
        if let Some(row) = if own.is_some() { own } else { call.remote_rows_with(ranges).await.pop() } {
            return Ok(row);
        }
        let reachable = replicas::reachable(&call.node).await;
        let row_if_down = |catalog: &Catalog| {
            let membership = catalog.membership()?;
            Some(down_row(membership.placement(queue.handle.id)?, membership, catalog, &reachable))
        };
        let row = row_if_down(&call.node.catalog()).filter(|_| !call.is_forwarded()).ok_or(ApiError::NotFound)?;
        attempts += 1;
        if attempts == ATTEMPTS || row["state"] == "minority" || row["online"][0].is_null() {
            return Ok(row);
        }
        tokio::time::sleep(PAUSE).await;
    }
}

pub async fn get(call: ApiCall) -> ApiReply {
    let queue = call.queue()?;
    let mut row = find_row(&call, &queue, &SampleRanges::of(&call)?).await?;
    let mut consumers = Vec::new();
    if call.is_forwarded() {
        return listing::one(&call, &row);
    }
    if row["consumers"] != 0 {
        let all = call.node.connections().await?;
        consumers = connections::consumer_rows(&call, &all, |_, consumer| consumer.queue == queue.handle).await?;
        let elsewhere = call.remote_rows_at(&forwarding::path(&["consumers", &queue.definition.vhost])).await;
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

pub async fn put(call: ApiCall) -> ApiReply {
    let fields = call.fields()?;
    let is_new = call.queue().is_err();
    let queue = &call.name("queue");
    let arguments = fields.table("arguments")?;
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

pub async fn delete(call: ApiCall) -> ApiReply {
    let queue = &call.queue()?.definition.name;
    let if_unused = call.flag("if-unused");
    let if_empty = call.flag("if-empty");
    InternalClient::run(&call, Operation::DeleteQueue { name: queue.clone(), if_unused, if_empty }).await?;
    done()
}

/// RabbitMQ has had no actions on queues since it dropped mirroring, so this route refuses each one by name.
pub async fn act(call: ApiCall) -> ApiReply {
    call.queue()?;
    let action = call.fields()?.short("action")?.ok_or_else(|| missing("action"))?;
    Err(ApiError::bad(format!("unknown action '{action}'")))
}
