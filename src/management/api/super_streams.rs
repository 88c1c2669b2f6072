//! The routes that create and delete super streams.

use wire::value::TableBuf;

use crate::catalog::{Binding, Destination, Topology};
use crate::client::{SuperStreamError, SuperStreamPlan, find_stream};
use crate::id::Name;
use crate::limits;
use crate::management::call::{ApiCall, ApiReply, done};
use crate::management::error::{ApiError, Result};
use crate::management::fields::JsonFields;
use crate::management::internal_client::InternalClient;
use crate::refusal::RefusalKind;

const PARTITION_ORDER: &str = "x-stream-partition-order";

pub async fn put(call: ApiCall) -> ApiReply {
    call.check_vhost()?;
    let (name, fields) = (call.name("name"), call.fields()?);
    let keys = binding_keys(&fields)?;
    let streams = Vec::from_iter(keys.iter().map(|key| format!("{name}-{key}")));
    let partitions = Vec::from_iter(streams.iter().zip(&keys).map(|(stream, key)| (stream.as_str(), key.as_str())));
    let arguments = stream_arguments(&fields)?;
    let plan = SuperStreamPlan::create(&name, &partitions, &arguments, &call.vhost(&call.node.catalog())?.topology)?;
    run(&call, plan).await
}

pub async fn delete(call: ApiCall) -> ApiReply {
    let plan = plan_deletion(&call.name("name"), &call.vhost(&call.node.catalog())?.topology)?;
    run(&call, plan).await
}

/// Refuses an ordinary exchange, so that a wrong name does not delete the streams that happen to be bound to it.
fn plan_deletion(name: &str, topology: &Topology) -> Result<SuperStreamPlan> {
    let mut bindings = topology.find_exchange(name.as_bytes()).into_iter().flat_map(|exchange| exchange.outgoing());
    let is_plain = |binding: &Binding| {
        matches!(&binding.destination, Destination::Queue(queue) if find_stream(topology, queue).is_some())
            && binding.arguments.as_table().get(PARTITION_ORDER).is_none()
    };
    if bindings.any(|binding| is_plain(binding)) {
        return Err(ApiError::bad(format!(
            "'{name}' is no super stream: a stream is bound to it without {PARTITION_ORDER}"
        )));
    }
    Ok(SuperStreamPlan::delete(name, topology)?)
}

fn binding_keys(fields: &JsonFields) -> Result<Vec<Name>> {
    let (count, keys) = (fields.count("partitions")?, fields.tags("binding-keys")?);
    let is_allowed = |count: u64| (1..=limits::PARTITIONS as u64).contains(&count);
    match (count, keys) {
        (Some(count), None) if is_allowed(count) => Ok((0..count).map(|it| it.to_string().as_str().into()).collect()),
        (None, Some(keys)) if is_allowed(keys.len() as u64) => Ok(keys),
        (Some(_), Some(_)) | (None, None) => Err(ApiError::bad("give either 'partitions' or 'binding-keys'")),
        _ => Err(ApiError::bad(format!("a super stream has 1 to {} partitions", limits::PARTITIONS))),
    }
}

/// RabbitMQ's route takes the arguments as the stream protocol does: without `x-`, and with numbers as text.
fn stream_arguments(fields: &JsonFields) -> Result<TableBuf> {
    let (given, mut arguments) = (fields.object("arguments")?, serde_json::Map::new());
    for key in given.keys() {
        let number = given.integer(key).ok().flatten().map(serde_json::Value::from);
        let value = number.or_else(|| given.get(key).cloned()).unwrap_or_default();
        arguments.insert(format!("x-{}", key.strip_prefix("x-").unwrap_or(key)), value);
    }
    if arguments.remove("x-queue-type").is_some_and(|kind| kind != "stream") {
        return Err(ApiError::bad("the partitions of a super stream are streams"));
    }
    crate::management::json::to_table(&arguments).map_err(|reason| ApiError::bad(format!("'arguments' {reason}")))
}

/// A refusal closes a connection, and the plan then goes on to take back its steps. So each step has a connection of its
/// own.
async fn run(call: &ApiCall, mut plan: SuperStreamPlan) -> ApiReply {
    let mut first_error = None;
    while let Some(operation) = plan.next_operation() {
        plan.take_outcome(InternalClient::run(call, operation).await.map_err(|error| {
            let refusal = RefusalKind::Unavailable.because(error.to_string());
            first_error.get_or_insert(error);
            refusal
        }));
    }
    match plan.finish() {
        Ok(()) => done(),
        Err(SuperStreamError::Refused(refusal)) => Err(first_error.unwrap_or(refusal.into())),
        Err(exists) => Err(ApiError::bad(exists.to_string())),
    }
}
