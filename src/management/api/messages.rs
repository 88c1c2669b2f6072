//! Publishing and getting messages, as a client would.

use base64::prelude::*;
use serde_json::json;

use super::exchanges;
use crate::limits;
use crate::management::agent::Agent;
use crate::management::call::{Call, Reply, reply};
use crate::management::encoding::Encoding;
use crate::management::error::Error;
use crate::management::fields::missing;
use crate::protocol::{self, Method, Properties, TableBuf};

pub async fn publish(call: Call) -> Reply {
    exchanges::check_exists(&call).map_err(|error| match error {
        Error::NotFound => Error::Missing("exchange_not_found".into()),
        other => other,
    })?;
    let fields = call.fields()?;
    let (key, payload, table) = (fields.name("routing_key")?, fields.required("payload")?, fields.table("properties")?);
    let body = match fields.required("payload_encoding")? {
        "string" => payload.into(),
        "base64" => BASE64_STANDARD.decode(payload).map_err(|_| Error::bad("'payload' is not base64"))?,
        _ => return Err(Error::bad("'payload_encoding' must be string or base64")),
    };
    // An empty object may come as `[]`.
    let is_empty_list = |value: &protocol::Value<'_>| *value == protocol::Value::Array(Default::default());
    let table: TableBuf = table.as_table().iter().filter(|(_, value)| !is_empty_list(value)).collect();
    let properties = Properties::from_table(table.as_table())
        .map_err(|name| Error::bad(format!("the property '{name}' has an invalid value")))?;
    let exchange = call.exchange_name("exchange");
    let routed =
        Agent::open(&call).await?.publish(exchange.as_bytes(), key.as_bytes(), &properties.to_bytes(), &body).await?;
    reply(json!({ "routed": routed }))
}

pub async fn get(call: Call) -> Reply {
    let (queue, fields) = (call.queue()?.definition, call.fields()?);
    let count = fields.count("count")?.ok_or_else(|| missing("count"))?;
    let encoding = Encoding::parse(fields.required("encoding")?, fields.count("truncate")?)?;
    let (delivery_tag, multiple) = (0, true);
    let settlement = match fields.required("ackmode")? {
        "ack_requeue_false" => Method::BasicAck { delivery_tag, multiple },
        "reject_requeue_false" => Method::BasicNack { delivery_tag, multiple, requeue: false },
        "ack_requeue_true" | "reject_requeue_true" => Method::BasicNack { delivery_tag, multiple, requeue: true },
        _ => {
            return Err(Error::bad(
                "'ackmode' must be ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false",
            ));
        }
    };
    let (mut agent, mut shown, mut bytes) = (Agent::open(&call).await?, Vec::new(), 0);
    while (shown.len() as u64) < count
        && bytes < limits::SHOWN_BODY_BYTES
        && let Some(got) = agent.get(&queue.name).await?
    {
        // Its JSON takes more than a small message does.
        bytes += got.message.weight() + 1024;
        shown.push(encoding.show(&got.message, got.redelivered, got.messages_left));
    }
    agent.send(&settlement);
    agent.close().await?;
    reply(shown)
}
