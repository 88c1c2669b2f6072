//! The routes that list, create, protect and delete vhosts.

use serde_json::{Value, json};

use super::queue_row::DepthColumns;
use super::replicas;
use crate::catalog::{Change, Definition, Permission, VhostDefinition};
use crate::management::call::{ApiCall, ApiReply, created_if, done};
use crate::management::error::{ApiError, Result};
use crate::management::export::{self, merged};
use crate::management::history::SampleRanges;
use crate::management::listing::{self, WithColumns};
use crate::management::parse;
use crate::management::trend::{ALL_STATS, MessageStats};

async fn rows(call: &ApiCall) -> Result<Vec<Value>> {
    let ranges = SampleRanges::of(call)?;
    let mut rows = own_rows(call, &ranges).await?;
    call.add_remote_figures(&mut rows, &ranges).await;
    Ok(rows)
}

async fn own_rows(call: &ApiCall, ranges: &SampleRanges) -> Result<Vec<Value>> {
    let node = &call.node;
    let depths = node.depths().await?;
    let traffic = node.traffic().await?;
    let connections = node.connections().await?;
    let catalog = node.catalog();
    let vhosts = call.vhosts(&catalog)?;
    let ranges = ranges.for_objects(vhosts.len());
    let histories = node.histories();
    let bytes = histories.bytes_by_vhost(&connections);
    let bytes_trend = histories.vhost_bytes.trends(ranges.data_rates);
    let depth_trend = histories.vhost_depths.trends(ranges.lengths);
    let traffic_trend = histories.sites.trends(ranges.message_rates);
    let rows = vhosts.into_iter().map(|vhost| {
        let (vhost, placement) = (&vhost.definition, (vhost.definition.name.clone(), None));
        let depths = DepthColumns(depth_trend(&vhost.name, depths.get(&vhost.name).copied().unwrap_or_default()));
        let mut row = merged(export::vhost(vhost), json!(WithColumns(&depths, &[])));
        if let Some(traffic) = traffic.get(&placement) {
            row["message_stats"] = json!(MessageStats(traffic_trend(&placement, *traffic), ALL_STATS));
        }
        let transferred = bytes_trend(&vhost.name, bytes.get(&vhost.name).copied().unwrap_or_default());
        for (direction, name) in ["recv_oct", "send_oct"].into_iter().enumerate() {
            row[name] = json!(transferred.now[direction]);
            row[format!("{name}_details")] = json!(transferred.map(|it| it[direction]).details());
        }
        merged(row, json!({ "tracing": vhost.tracing, "cluster_state": { node.name(): "running" } }))
    });
    Ok(rows.collect())
}

pub async fn list(call: ApiCall) -> ApiReply {
    listing::list(&call, rows(&call).await?)
}

pub async fn get(call: ApiCall) -> ApiReply {
    listing::one(&call, rows(&call).await?.first().ok_or(ApiError::NotFound)?)
}

pub async fn put(call: ApiCall) -> ApiReply {
    let name = call.name("vhost");
    let fields = call.fields()?;
    let mut is_new = false;
    let edit = call.node.edit(|catalog| {
        is_new = catalog.vhost(&name).is_err();
        let vhost = parse::vhost(name.clone(), &fields, catalog, &call.node.options)?;
        let definitions = match is_new {
            true => call.node.options.vhost_defaults.applied_to(vhost, |user| catalog.user(user.as_bytes()).is_some()),
            false => vec![Definition::Vhost(vhost.into())],
        };
        let creator = call.caller.name().filter(|user| is_new && catalog.user(user.as_bytes()).is_some());
        let permission =
            creator.map(|user| Definition::Permission(Permission::full(name.clone(), user.clone()).into()));
        Ok(definitions.into_iter().chain(permission).map(Change::Put).collect())
    });
    edit.await?;
    created_if(is_new)
}

pub async fn delete(call: ApiCall) -> ApiReply {
    let remove = call.remove(|catalog| match call.vhost(catalog)?.definition.clone() {
        vhost if vhost.is_protected => Err(ApiError::Protected(vhost.name.clone())),
        vhost => Ok(vec![Definition::Vhost(vhost)]),
    });
    remove.await
}

pub async fn protect<const IS_PROTECTED: bool>(call: ApiCall) -> ApiReply {
    if let Some(key) = call.fields()?.keys().next() {
        return Err(ApiError::bad(format!("'{key}' has no meaning here; the method says what to do")));
    }
    let put = call.put(|catalog| {
        let vhost = VhostDefinition { is_protected: IS_PROTECTED, ..(*call.vhost(catalog)?.definition).clone() };
        Ok((Definition::Vhost(vhost.into()), false))
    });
    put.await
}

/// A vhost runs on every node that runs, so there is nothing to start. This checks that the node in the path does run.
pub async fn start(call: ApiCall) -> ApiReply {
    call.check_vhost()?;
    let name = call.name("node");
    if name.as_str() == call.node.name() {
        return done();
    }
    let node = call.node.members().find(&name).ok_or_else(|| ApiError::bad(format!("Unknown node: {name}")))?;
    let is_running = replicas::reachable(&call.node).await.contains(&node);
    if is_running { done() } else { Err(ApiError::bad(format!("node '{name}' is not running"))) }
}
