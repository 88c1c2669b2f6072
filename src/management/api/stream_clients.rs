//! The routes for the publishers and consumers of the stream protocol.

use serde_json::{Value, json};

use super::connections::{self, connection_details, list_everywhere};
use crate::frontend::ConnectionFacts;
use crate::management::call::{ApiCall, ApiReply};
use crate::management::export::merged;
use crate::management::history::SampleRanges;
use crate::management::reader_positions::ReaderPositions;

/// The fields that say whose a publisher or a consumer is, and which stream it uses.
fn owner_fields(call: &ApiCall, connection: &ConnectionFacts, stream: &str) -> Value {
    let owner = json!({ "user": connection.client.user, "node": call.node.name() });
    json!({
        "connection_details": merged(connection_details(connection), owner),
        "queue": { "name": stream, "vhost": connection.client.vhost },
    })
}

pub async fn publishers(call: ApiCall) -> ApiReply {
    let only = call.path_parameter("queue").map(|_| call.queue()).transpose()?.map(|it| it.definition.name.clone());
    let mut rows = Vec::new();
    for connection in connections::find(&call).await? {
        let publishers = connection.speaks.stream().into_iter().flat_map(|facts| &facts.publishers);
        rows.extend(publishers.filter(|it| only.as_ref().is_none_or(|name| *name == it.stream)).map(|it| {
            let row = json!({
                "publisher_id": it.id,
                "reference": it.reference.as_deref().unwrap_or_default(),
                "published": it.published,
                "confirmed": it.confirmed,
                "errored": it.errored,
            });
            merged(row, owner_fields(&call, &connection, &it.stream))
        }));
    }
    list_everywhere(&call, rows, &SampleRanges::default()).await
}

pub async fn consumers(call: ApiCall) -> ApiReply {
    let connections = connections::find(&call).await?;
    let sessions = connections.iter().flat_map(|connection| &connection.client.sessions);
    let consumers = Vec::from_iter(sessions.flat_map(|session| &session.consumers));
    let positions = ReaderPositions::of(&call, &consumers).await?;
    let mut rows = Vec::new();
    for connection in &connections {
        for it in connection.speaks.stream().into_iter().flat_map(|facts| &facts.subscriptions) {
            let session = connection.client.sessions.iter().find(|session| session.id == it.session);
            let Some((session, consumer)) = session.and_then(|it| Some((it, it.consumers.first()?))) else { continue };
            let mut row = json!({
                "subscription_id": it.id,
                "credits": it.credits,
                "consumed": it.consumed,
                "active": it.is_active,
                "activity_status": it.activity_status,
                "properties": properties_of(&it.properties),
            });
            if let Some(group) = consumer.options.read.as_ref().and_then(|read| read.group.as_ref()) {
                let is_in_super_stream = it.properties.iter().any(|(key, _)| &**key == "super-stream");
                let index = if is_in_super_stream { i64::from(group.partition) } else { -1 };
                row["group"] = json!({ "reference": group.name, "partition_index": index });
            }
            let row = merged(row, positions.fields(session, consumer));
            rows.push(merged(row, owner_fields(&call, connection, &it.stream)));
        }
    }
    list_everywhere(&call, rows, &SampleRanges::default()).await
}

pub fn properties_of(properties: &[(Box<str>, Box<str>)]) -> Value {
    properties.iter().map(|(key, value)| (&**key, &**value)).collect()
}
