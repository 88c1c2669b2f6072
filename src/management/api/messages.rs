//! The routes that publish and get messages. They act through the internal front end, under a client's rules.

use base64::prelude::*;
use serde_json::json;
use wire::amqp091::Properties;
use wire::value::TableBuf;

use super::exchanges;
use crate::client::DeliveryTags;
use crate::command::Settlement;
use crate::limits;
use crate::management::body_encoding::BodyEncoding;
use crate::management::call::{ApiCall, ApiReply, reply};
use crate::management::error::ApiError;
use crate::management::fields::missing;
use crate::management::internal_client::InternalClient;
use crate::message::Message;

pub async fn publish(call: ApiCall) -> ApiReply {
    exchanges::check_exists(&call).map_err(|error| match error {
        ApiError::NotFound => ApiError::Missing("exchange_not_found".into()),
        other => other,
    })?;
    let fields = call.fields()?;
    let key = fields.name("routing_key")?;
    let payload = fields.required("payload")?;
    let table = fields.table("properties")?;
    let body = match fields.required("payload_encoding")? {
        "string" => payload.into(),
        "base64" => BASE64_STANDARD.decode(payload).map_err(|_| ApiError::bad("'payload' is not base64"))?,
        _ => return Err(ApiError::bad("'payload_encoding' must be string or base64")),
    };
    // Some tools write an empty object as `[]`.
    let is_empty_list = |value: &wire::value::Value<'_>| *value == wire::value::Value::Array(Default::default());
    let table: TableBuf = table.as_table().iter().filter(|(_, value)| !is_empty_list(value)).collect();
    let properties = Properties::from_table(table.as_table())
        .map_err(|name| ApiError::bad(format!("the property '{name}' has an invalid value")))?;
    let exchange = call.exchange_name("exchange");
    let message = Message::new(exchange.as_bytes(), key.as_bytes(), &properties.to_bytes(), &body)?;
    let routed = InternalClient::open(&call).await?.publish(message).await?;
    reply(json!({ "routed": routed }))
}

pub async fn get(call: ApiCall) -> ApiReply {
    let queue = call.queue_to_take_from()?.definition;
    let fields = call.fields()?;
    let count = fields.count("count")?.ok_or_else(|| missing("count"))?;
    let encoding = BodyEncoding::parse(fields.required("encoding")?, fields.count("truncate")?)?;
    let settlement = match fields.required("ackmode")? {
        "ack_requeue_false" => Settlement::Ack,
        "reject_requeue_false" => Settlement::Discard,
        "ack_requeue_true" | "reject_requeue_true" => Settlement::Requeue { has_failed: false },
        _ => {
            return Err(ApiError::bad(
                "'ackmode' must be ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false",
            ));
        }
    };
    let mut client = InternalClient::open(&call).await?;
    let mut shown = Vec::new();
    let mut bytes = 0;
    while (shown.len() as u64) < count
        && bytes < limits::SHOWN_BODY_BYTES
        && let Some(got) = client.get(&queue.name).await?
    {
        let message = encoding.show(&got.message, got.redelivered, got.messages_left.into());
        // The extra kilobyte accounts for the JSON around a small message.
        bytes += got.message.weight() + message.extra_bytes + 1024;
        shown.push(message.json);
    }
    client.settle(DeliveryTags::All, settlement);
    client.close().await?;
    reply(shown)
}
