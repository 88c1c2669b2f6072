//! The routes for RabbitMQ's feature flags, which are all enabled, and for its deprecated features.

use serde_json::{Value, json};

use crate::management::call::{ApiCall, ApiReply, done};
use crate::management::error::ApiError;
use crate::management::listing;

const CORE: &str = "rabbit";
const AGENT: &str = "rabbitmq_management_agent";

/// The flags of RabbitMQ 4.2, each with its stability and its provider. A flag marks a step of RabbitMQ's upgrades, and
/// tools check for flags by name to learn that no such step is pending.
const FEATURE_FLAGS: [(&str, &str, &str); 28] = [
    ("classic_mirrored_queue_version", "required", CORE),
    ("classic_queue_type_delivery_support", "required", CORE),
    ("detailed_queues_endpoint", "stable", "rabbitmq_management"),
    ("direct_exchange_routing_v2", "required", CORE),
    ("drop_unroutable_metric", "required", AGENT),
    ("empty_basic_get_metric", "required", AGENT),
    ("feature_flags_v2", "required", CORE),
    ("implicit_default_bindings", "required", CORE),
    ("khepri_db", "stable", CORE),
    ("listener_records_in_ets", "required", CORE),
    ("maintenance_mode_status", "required", CORE),
    ("message_containers", "required", CORE),
    ("message_containers_deaths_v2", "stable", CORE),
    ("quorum_queue", "required", CORE),
    ("quorum_queue_non_voters", "stable", CORE),
    ("rabbit_exchange_type_local_random", "stable", CORE),
    ("rabbitmq_4.0.0", "stable", CORE),
    ("rabbitmq_4.1.0", "stable", CORE),
    ("rabbitmq_4.2.0", "stable", CORE),
    ("restart_streams", "required", CORE),
    ("stream_filtering", "required", CORE),
    ("stream_queue", "required", CORE),
    ("stream_sac_coordinator_unblock_group", "required", CORE),
    ("stream_single_active_consumer", "required", CORE),
    ("stream_update_config_command", "required", CORE),
    ("tracking_records_in_ets", "required", CORE),
    ("user_limits", "required", CORE),
    ("virtual_host_metadata", "required", CORE),
];

const TRANSIENT_QUEUES: &str = "transient_nonexcl_queues";

/// The features that RabbitMQ 4.2 has deprecated, each with its phase there and its state in springhare.
const DEPRECATED_FEATURES: [(&str, &str, &str); 6] = [
    ("classic_queue_mirroring", "removed", "denied"),
    ("global_qos", "permitted_by_default", "permitted"),
    ("management_metrics_collection", "permitted_by_default", "permitted"),
    ("queue_master_locator", "permitted_by_default", "permitted"),
    ("ram_node_type", "permitted_by_default", "denied"),
    (TRANSIENT_QUEUES, "permitted_by_default", "permitted"),
];

pub async fn list(call: ApiCall) -> ApiReply {
    let rows = FEATURE_FLAGS.map(|(name, stability, provider)| {
        json!({
            "name": name,
            "desc": "",
            "doc_url": "",
            "state": "enabled",
            "stability": stability,
            "require_level": if stability == "required" { "hard" } else { "none" },
            "experiment_level": "supported",
            "callbacks": [],
            "provided_by": provider,
        })
    });
    listing::list(&call, rows)
}

pub async fn enable(call: ApiCall) -> ApiReply {
    let is_known = FEATURE_FLAGS.iter().any(|(name, ..)| *name == call.name("name").as_str());
    if is_known { done() } else { Err(ApiError::bad("unsupported")) }
}

fn deprecated_rows() -> impl Iterator<Item = Value> {
    DEPRECATED_FEATURES.into_iter().map(|(name, phase, state)| {
        json!({ "name": name, "desc": "", "doc_url": "", "deprecation_phase": phase, "state": state, "provided_by": CORE })
    })
}

pub async fn deprecated(call: ApiCall) -> ApiReply {
    listing::list(&call, deprecated_rows())
}

/// Of the features that are permitted, RabbitMQ detects the use only of transient queues that are not exclusive.
pub async fn deprecated_in_use(call: ApiCall) -> ApiReply {
    let catalog = call.node.catalog();
    let mut queues = call.vhosts(&catalog)?.into_iter().flat_map(|vhost| vhost.topology.queues());
    let is_used = queues.any(|it| it.definition.is_listed() && !it.definition.durable && it.definition.owner.is_none());
    listing::list(&call, deprecated_rows().filter(|row| is_used && row["name"] == TRANSIENT_QUEUES))
}
