//! The routes for RabbitMQ's feature flags. Every flag that is listed is always enabled.

use serde_json::json;

use crate::management::call::{ApiCall, ApiReply, done};
use crate::management::error::ApiError;
use crate::management::listing;

/// The flags whose behaviour springhare has. Tools check for them by name.
const FEATURE_FLAGS: [&str; 11] = [
    "detailed_queues_endpoint",
    "drop_unroutable_metric",
    "empty_basic_get_metric",
    "implicit_default_bindings",
    "message_containers_deaths_v2",
    "quorum_queue",
    "rabbitmq_4.0.0",
    "rabbitmq_4.1.0",
    "rabbitmq_4.2.0",
    "user_limits",
    "virtual_host_metadata",
];

pub async fn list(call: ApiCall) -> ApiReply {
    let rows = FEATURE_FLAGS.map(|name| {
        json!({
            "name": name,
            "desc": "",
            "doc_url": "",
            "state": "enabled",
            "stability": "required",
            "provided_by": "rabbit",
        })
    });
    listing::list(&call, rows)
}

pub async fn enable(call: ApiCall) -> ApiReply {
    if FEATURE_FLAGS.contains(&call.name("name").as_str()) { done() } else { Err(ApiError::bad("unsupported")) }
}
