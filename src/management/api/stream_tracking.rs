//! The routes for the offsets that consumers have stored in a stream, and for the sequences of its named publishers.

use axum::http::Method;
use serde_json::{Value, json};

use crate::catalog::Right;
use crate::client::{Completion, Operation};
use crate::command::StreamQuery;
use crate::id::Name;
use crate::management::call::{ApiCall, ApiReply, done, reply};
use crate::management::error::ApiError;
use crate::management::internal_client::InternalClient;

pub async fn get(call: ApiCall) -> ApiReply {
    let stream = call.stream()?.handle;
    let Some(details) = call.node.ask(stream.shard, move |shard| shard.stream(stream.id)).await? else {
        if call.is_forwarded() || call.node.others().is_none() {
            return Err(ApiError::NotFound);
        }
        return call.forward(&Method::GET).await.ok_or(ApiError::Unavailable("the stream has no leader".into()));
    };
    let by_name = |values: &[(Name, u64)]| Value::from_iter(values.iter().map(|(name, value)| (name.as_str(), *value)));
    reply(match call.query.get("type").map(String::as_str) {
        Some("offset") => json!({ "offsets": by_name(&details.offsets) }),
        Some("writer") => json!({ "writers": by_name(&details.sequences) }),
        _ => json!({ "offsets": by_name(&details.offsets), "writers": by_name(&details.sequences) }),
    })
}

/// A stream cannot forget a name, so the offset is set to 0, as RabbitMQ's `reset_offset` does.
pub async fn reset_offset(call: ApiCall) -> ApiReply {
    let (name, reference) = (call.stream()?.definition.name.clone(), call.name("reference"));
    let mut client = InternalClient::open(&call).await?;
    let opened = client.call(Operation::OpenStream { name: name.clone(), right: Right::Write }).await?;
    let stored = client.call(Operation::QueryStream { name, query: StreamQuery::Offset(reference.clone()) }).await?;
    let (Completion::Stream(stream), Completion::Tracked(Some(_))) = (opened, stored) else {
        return Err(ApiError::Missing(format!("the stream has no stored offset for '{reference}'")));
    };
    client.store_offset(stream, reference, 0).await?;
    done()
}
