//! The routes that show and delete retained messages. A caller reads what a subscription would give it, and deletes
//! what it could replace by publishing.

use std::sync::Arc;

use base64::prelude::*;
use serde_json::{Map, Value, json};
use wire::mqtt::{Properties, Property, topic};

use super::{kept_topic, shown_topic};
use crate::auth::Permissions;
use crate::catalog::mqtt::{RetainedCursor, RetainedMessage, RetainedStep};
use crate::catalog::{Change, Definition, Right};
use crate::id::NEVER;
use crate::limits;
use crate::management::api::browsing::page_options;
use crate::management::body_encoding::BodyEncoding;
use crate::management::call::{ApiCall, ApiReply, done, reply};
use crate::management::error::{ApiError, Result};
use crate::management::export::merged;
use crate::management::fields::missing;
use crate::message::mqtt::{Envelope, PublishedMessage, routing_key_of};
use crate::routing::topic_filters::binding_key_of;

/// How many messages a request looks at or deletes before other requests have their turn.
const MESSAGES_PER_TURN: usize = 2048;

/// The retained messages of the vhost in a request's path, as far as the caller's permissions go.
struct RetainedAccess<'a> {
    call: &'a ApiCall,
    permissions: Permissions,
}

impl<'a> RetainedAccess<'a> {
    fn new(call: &'a ApiCall) -> Result<Self> {
        Ok(Self { call, permissions: call.permissions()? })
    }

    async fn check_key(&mut self, right: Right, key: &str) -> Result<()> {
        let (node, vhost) = (&self.call.node, self.call.name("vhost"));
        let check = |it: &mut Permissions| {
            it.check_key(right, &node.options.mqtt.exchange, key, node.catalog().topology(&vhost)?)
        };
        self.call.check_with(&mut self.permissions, check).await
    }

    /// Up to `most` messages that match the filter, in the order of their topics.
    async fn search(&mut self, filter: &str, after: Option<&str>, most: usize) -> Result<Vec<Arc<RetainedMessage>>> {
        let (call, settings) = (self.call, &self.call.node.options.mqtt);
        topic::check_filter(filter).map_err(|error| ApiError::bad(format!("invalid filter: {error}")))?;
        let filter = kept_topic(filter, settings);
        self.check_key(Right::Read, &binding_key_of(&filter)).await?;
        let (mut cursor, mut found) = (RetainedCursor::new(&filter), Vec::new());
        if let Some(after) = after {
            cursor.pass(&kept_topic(after, settings));
        }
        loop {
            {
                let catalog = call.node.catalog();
                let retained = &call.vhost(&catalog)?.topology.retained;
                for _ in 0..MESSAGES_PER_TURN {
                    match cursor.step(retained) {
                        RetainedStep::Found(message) if found.len() < most => found.push(message.clone()),
                        RetainedStep::Found(_) | RetainedStep::Ended => return Ok(found),
                        RetainedStep::Skipped => {}
                    }
                }
            }
            tokio::task::yield_now().await;
        }
    }

    /// The message of the topic in the path. The caller's right is checked first, so a refusal does not tell whether
    /// there is one.
    async fn named(&mut self, right: Right) -> Result<Arc<RetainedMessage>> {
        let call = self.call;
        let given = call.path_parameter("topic").unwrap_or_default();
        topic::check_name(given).map_err(|error| ApiError::bad(format!("invalid topic: {error}")))?;
        let topic = kept_topic(given, &call.node.options.mqtt);
        let key = if right == Right::Read { binding_key_of(&topic) } else { routing_key_of(&topic) };
        self.check_key(right, &key).await?;
        call.vhost(&call.node.catalog())?.topology.retained.get(&topic).cloned().ok_or(ApiError::NotFound)
    }
}

pub async fn list(call: ApiCall) -> ApiReply {
    let mut access = RetainedAccess::new(&call)?;
    let (count, encoding) = page_options(&call)?;
    let (filter, after) = (call.option::<String>("filter")?, call.option::<String>("after")?);
    let found = access.search(filter.as_deref().unwrap_or("#"), after.as_deref(), count + 1).await?;
    let (mut shown, mut bytes) = (Vec::new(), 0);
    for message in found.iter().take(count) {
        if bytes >= limits::SHOWN_BODY_BYTES {
            break;
        }
        let payload_bytes = message.message().body().len();
        bytes += message.bytes() - payload_bytes + payload_bytes.min(encoding.max_bytes);
        shown.push(show(message, encoding, &call));
    }
    let next = shown.last().filter(|_| shown.len() < found.len()).map(|last| &last["topic"]);
    let total = call.vhost(&call.node.catalog())?.topology.retained.count();
    reply(json!({ "total": total, "next_after": next, "messages": shown }))
}

pub async fn get(call: ApiCall) -> ApiReply {
    let message = RetainedAccess::new(&call)?.named(Right::Read).await?;
    reply(show(&message, page_options(&call)?.1, &call))
}

pub async fn delete(call: ApiCall) -> ApiReply {
    let message = RetainedAccess::new(&call)?.named(Right::Write).await?;
    remove(&[message], &call).await?;
    done()
}

/// Deletes nothing unless the caller may publish to every topic that matches.
pub async fn delete_matching(call: ApiCall) -> ApiReply {
    let mut access = RetainedAccess::new(&call)?;
    let filter = call.option::<String>("filter")?.ok_or_else(|| missing("filter"))?;
    let found = access.search(&filter, None, usize::MAX).await?;
    for part in found.chunks(MESSAGES_PER_TURN) {
        for message in part {
            access.check_key(Right::Write, &routing_key_of(&message.topic())).await?;
        }
        tokio::task::yield_now().await;
    }
    for part in found.chunks(MESSAGES_PER_TURN) {
        remove(part, &call).await?;
    }
    reply(json!({ "deleted": found.len() }))
}

/// Each change names its topic by a message without a payload, so that a cluster does not copy the payloads again.
async fn remove(messages: &[Arc<RetainedMessage>], call: &ApiCall) -> Result<()> {
    let removal = |message: &Arc<RetainedMessage>| {
        let empty = PublishedMessage::plain(&message.topic(), b"").to_message(b"", 0)?;
        Ok(Change::Remove(Definition::Retained(RetainedMessage::new(message.vhost.clone(), &empty).into())))
    };
    call.edit(|_| messages.iter().map(removal).collect()).await
}

fn show(retained: &RetainedMessage, encoding: BodyEncoding, call: &ApiCall) -> Value {
    let message = retained.message();
    let envelope = Envelope::of(&message).unwrap_or_default();
    let about = json!({
        "topic": shown_topic(&retained.topic(), &call.node.options.mqtt),
        "qos": envelope.qos_of(&message) as u8,
        "expires_at": Some(retained.expires_at()).filter(|time| *time != NEVER),
        "properties": properties_as_json(envelope.properties),
    });
    merged(about, encoding.show_payload(&message))
}

fn properties_as_json(properties: Properties<'_>) -> Map<String, Value> {
    let (mut shown, mut of_user) = (Map::new(), Vec::new());
    for property in properties.iter() {
        let (name, value) = match property {
            Property::PayloadIsUtf8(is_text) => ("payload_format_indicator", json!(u8::from(is_text))),
            Property::ContentType(kind) => ("content_type", json!(kind)),
            Property::ResponseTopic(topic) => ("response_topic", json!(topic)),
            Property::CorrelationData(data) => ("correlation_data", json!(BASE64_STANDARD.encode(data))),
            Property::User(name, value) => {
                of_user.push([name, value]);
                continue;
            }
            _ => continue,
        };
        shown.insert(name.into(), value);
    }
    if !of_user.is_empty() {
        shown.insert("user_properties".into(), json!(of_user));
    }
    shown
}
