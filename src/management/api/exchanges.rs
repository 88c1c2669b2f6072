//! The routes that list, declare and delete exchanges.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::catalog::{ExchangeDefinition, Vhost};
use crate::client::{ExchangeDeclaration, Operation};
use crate::id::Name;
use crate::management::call::{ApiCall, ApiReply, created_if, done};
use crate::management::error::{ApiError, Result};
use crate::management::history::SampleRanges;
use crate::management::internal_client::InternalClient;
use crate::management::json::EntriesAsJson;
use crate::management::trend::{EXCHANGE_STATS, MessageStats};
use crate::management::{export, listing};
use crate::routing::ExchangeKind;

/// The vhost's exchanges, sorted by name. The default exchange is added, because the catalog does not store it.
fn definitions(vhost: &Vhost) -> Vec<Arc<ExchangeDefinition>> {
    let default = ExchangeDefinition::predeclared(vhost.definition.name.clone(), "", ExchangeKind::Direct);
    let mut all: Vec<_> = vhost.topology.exchanges().map(|it| it.definition.clone()).chain([default.into()]).collect();
    all.sort_by(|one, other| one.name.cmp(&other.name));
    all
}

pub fn check_exists(call: &ApiCall) -> Result<()> {
    let catalog = call.node.catalog();
    let name = call.exchange_name("exchange");
    let exists = call.vhost(&catalog)?.topology.find_exchange(name.as_bytes()).is_some() || name.is_empty();
    exists.then_some(()).ok_or(ApiError::NotFound)
}

async fn rows(call: &ApiCall, only: Option<Name>) -> Result<Vec<Value>> {
    let ranges = SampleRanges::of(call)?;
    let mut rows = own_rows(call, only, &ranges).await?;
    call.add_remote_figures(&mut rows, &ranges).await;
    Ok(rows)
}

async fn own_rows(call: &ApiCall, only: Option<Name>, ranges: &SampleRanges) -> Result<Vec<Value>> {
    let node = &call.node;
    let mut exchanges = Vec::new();
    let mut delayed = HashMap::default();
    for vhost in call.vhosts(&node.catalog())? {
        for exchange in definitions(vhost).into_iter().filter(|it| only.as_ref().is_none_or(|name| it.name == *name)) {
            let queue = vhost.topology.find_exchange(exchange.name.as_bytes()).and_then(|it| it.delay_queue.as_ref());
            exchanges.push((
                vhost.topology.policies().for_exchange(&exchange.name),
                queue.map(|it| it.handle),
                exchange,
            ));
        }
    }
    for queue in exchanges.iter().filter_map(|(_, queue, _)| *queue) {
        if let Some(facts) = node.ask(queue.shard, move |shard| shard.queue(queue.id)).await? {
            delayed.insert(queue, facts.waiting.count + facts.outgoing.count);
        }
    }
    let traffic = node.traffic().await?;
    let histories = node.histories();
    let trend = histories.sites.trends(ranges.for_objects(exchanges.len()).message_rates);
    let rows = exchanges.into_iter().map(|(policies, queue, exchange)| {
        let mut row = export::exchange(&exchange);
        let placement = (exchange.vhost.clone(), Some(exchange.name.clone()));
        let stats = traffic
            .get(&placement)
            .and_then(|traffic| MessageStats::if_any(trend(&placement, *traffic), EXCHANGE_STATS));
        if let Some(stats) = stats {
            row["message_stats"] = json!(stats);
        }
        if let Some(policy) = &policies.regular {
            row["policy"] = json!(policy.name);
            row["effective_policy_definition"] = json!(EntriesAsJson(policies.effective()));
        }
        if let Some(count) = queue.and_then(|queue| delayed.get(&queue)) {
            row["messages_delayed"] = json!(count);
        }
        row
    });
    Ok(rows.collect())
}

pub async fn list(call: ApiCall) -> ApiReply {
    listing::list(&call, rows(&call, None).await?)
}

pub async fn get(call: ApiCall) -> ApiReply {
    let row = rows(&call, Some(call.exchange_name("exchange"))).await?.pop().ok_or(ApiError::NotFound)?;
    listing::one(&call, &export::merged(row, json!({ "incoming": [], "outgoing": [] })))
}

pub async fn put(call: ApiCall) -> ApiReply {
    let fields = call.fields()?;
    let is_new = check_exists(&call).is_err();
    let kind = fields.short("type")?.unwrap_or("direct".into());
    let arguments = fields.table("arguments")?;
    let declare = ExchangeDeclaration {
        name: call.exchange_name("exchange"),
        kind,
        durable: fields.flag("durable")?.unwrap_or(false),
        auto_delete: fields.flag("auto_delete")?.unwrap_or(false),
        internal: fields.flag("internal")?.unwrap_or(false),
        arguments,
    };
    InternalClient::run(&call, Operation::DeclareExchange(declare)).await?;
    created_if(is_new)
}

pub async fn delete(call: ApiCall) -> ApiReply {
    check_exists(&call)?;
    let exchange = &call.exchange_name("exchange");
    let if_unused = call.flag("if-unused");
    InternalClient::run(&call, Operation::DeleteExchange { name: exchange.clone(), if_unused }).await?;
    done()
}
