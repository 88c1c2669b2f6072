//! The routes for bindings. Lists include the implicit binding of each queue to the default exchange.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use base64::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wire::value::Table;

use super::exchanges;
use crate::catalog::{Binding, Destination, Exchange, PlacedQueue, Topology};
use crate::client::{BindingRequest, Operation};
use crate::management::call::{ApiCall, ApiReply, done};
use crate::management::error::{ApiError, Result};
use crate::management::internal_client::InternalClient;
use crate::management::{export, listing};

const QUOTED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

fn quote(text: &str) -> String {
    utf8_percent_encode(text, QUOTED).to_string()
}

/// RabbitMQ's `properties_key`, which tells a binding from others with the same source and destination.
fn properties_key(binding: &Binding) -> String {
    // RabbitMQ encodes a space in this key as `+`.
    match (quote(&binding.key).replace("%20", "+"), binding.arguments.as_table().as_bytes()) {
        (key, []) if key.is_empty() => "~".into(),
        (key, []) => key,
        (key, arguments) => format!("{key}~{}", BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(arguments)[..9])),
    }
}

fn row(binding: &Binding) -> Value {
    export::merged(export::binding(binding), json!({ "properties_key": properties_key(binding) }))
}

/// The binding that each of these queues has to the default exchange.
fn implicit<'a>(queues: impl Iterator<Item = &'a PlacedQueue>) -> impl Iterator<Item = Arc<Binding>> {
    queues.map(|queue| &queue.definition).filter(|queue| queue.is_listed()).map(|queue| {
        Binding::new(
            queue.vhost.clone(),
            "".into(),
            Destination::Queue(queue.name.clone()),
            queue.name.clone(),
            Table::EMPTY,
        )
        .into()
    })
}

/// Lists the bindings that `find` returns for each vhost that the call covers.
fn respond(call: &ApiCall, find: impl Fn(&Topology) -> Vec<Arc<Binding>>) -> ApiReply {
    let mut found: Vec<_> = call.vhosts(&call.node.catalog())?.into_iter().flat_map(|it| find(&it.topology)).collect();
    found.sort_by_cached_key(|it| {
        ([&it.vhost, &it.source, &it.key, it.destination.name()].map(Clone::clone), it.arguments.clone())
    });
    listing::list(call, found.iter().map(|binding| row(binding)))
}

fn leading_to(destination: &Destination, topology: &Topology) -> Vec<Arc<Binding>> {
    let queue =
        topology.find_queue(destination.name().as_bytes()).filter(|_| matches!(destination, Destination::Queue(_)));
    implicit(queue.into_iter()).chain(topology.bindings_to(destination).cloned()).collect()
}

pub async fn list(call: ApiCall) -> ApiReply {
    respond(&call, |it| implicit(it.queues()).chain(it.exchanges().flat_map(Exchange::outgoing).cloned()).collect())
}

pub async fn to_queue(call: ApiCall) -> ApiReply {
    let queue = Destination::Queue(call.queue()?.definition.name.clone());
    respond(&call, |topology| leading_to(&queue, topology))
}

pub async fn to_exchange(call: ApiCall) -> ApiReply {
    exchanges::check_exists(&call)?;
    respond(&call, |topology| leading_to(&Destination::Exchange(call.exchange_name("exchange")), topology))
}

pub async fn from_exchange(call: ApiCall) -> ApiReply {
    exchanges::check_exists(&call)?;
    respond(&call, |topology| match topology.find_exchange(call.exchange_name("exchange").as_bytes()) {
        Some(exchange) => exchange.outgoing().cloned().collect(),
        None => implicit(topology.queues()).collect(),
    })
}

fn destination(call: &ApiCall) -> Result<Destination> {
    match call.path_parameter("kind") {
        Some("q") => Ok(Destination::Queue(call.name("destination"))),
        Some("e") => Ok(Destination::Exchange(call.exchange_name("destination"))),
        _ => Err(ApiError::NotFound),
    }
}

fn joining(call: &ApiCall, destination: &Destination, topology: &Topology) -> Vec<Arc<Binding>> {
    let source = call.exchange_name("exchange");
    leading_to(destination, topology).into_iter().filter(|binding| binding.source == source).collect()
}

pub async fn between(call: ApiCall) -> ApiReply {
    let destination = destination(&call)?;
    respond(&call, |topology| joining(&call, &destination, topology))
}

/// The binding that the path names. Some clients percent-encode its key twice and some once, so both forms match.
fn find(call: &ApiCall) -> Result<Arc<Binding>> {
    let catalog = call.node.catalog();
    let key = call.name("properties");
    let found = joining(call, &destination(call)?, &call.vhost(&catalog)?.topology);
    let unquoted = || found.iter().find(|it| it.key == key && it.arguments.as_table().is_empty());
    found.iter().find(|it| properties_key(it) == *key).or_else(unquoted).cloned().ok_or(ApiError::NotFound)
}

pub async fn get(call: ApiCall) -> ApiReply {
    listing::one(&call, &row(&*find(&call)?))
}

pub async fn post(call: ApiCall) -> ApiReply {
    let fields = call.fields()?;
    let source = call.exchange_name("exchange");
    let key = fields.short("routing_key")?.unwrap_or_default();
    let arguments = fields.table("arguments")?;
    let binding = Binding::new(call.name("vhost"), source, destination(&call)?, key, arguments.as_table());
    InternalClient::run(&call, Operation::Bind(request_for(&binding))).await?;
    let location = format!("{}/{}", quote(&call.name("destination")), properties_key(&binding).replace('%', "%25"));
    Ok((StatusCode::CREATED, [(LOCATION, location)]).into_response())
}

fn request_for(binding: &Binding) -> BindingRequest {
    let Binding { source, destination, key, arguments, .. } = binding;
    BindingRequest {
        source: source.clone(),
        destination: destination.clone(),
        key: key.clone(),
        arguments: arguments.clone(),
    }
}

pub async fn delete(call: ApiCall) -> ApiReply {
    let binding = find(&call)?;
    InternalClient::run(&call, Operation::Unbind(request_for(&binding))).await?;
    done()
}
