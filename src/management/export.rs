//! Converts each kind of definition to JSON, in the form that RabbitMQ's API and its definitions files share.

use std::collections::BTreeMap;

use base64::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};

use super::json::{EntriesAsJson, ValueAsJson};
use crate::catalog::mqtt::{MqttSession, SessionQueue};
use crate::catalog::{
    Binding, Catalog, Definition, Destination, ExchangeDefinition, Parameter, Permission, Policy, QueueDefinition,
    TopicPermission, User, Vhost, VhostDefinition, arguments,
};
use crate::id::Millis;
use crate::limits::EXPIRY_MILLIS;

pub fn user(user: &User) -> Value {
    json!({
        "name": user.name,
        "password_hash": BASE64_STANDARD.encode(&user.password.hash),
        "hashing_algorithm": user.password.hashing.name(),
        "tags": user.tags,
        "limits": user_limits(user),
    })
}

fn limits(limits: [(&str, Option<u64>); 2]) -> Value {
    limits.into_iter().filter_map(|(name, limit)| Some((name, limit?))).collect()
}

pub fn user_limits(user: &User) -> Value {
    limits([("max-connections", user.max_connections), ("max-channels", user.max_sessions)])
}

pub fn vhost_limits(vhost: &VhostDefinition) -> Option<Value> {
    let is_limited = vhost.max_connections.or(vhost.max_queues).is_some();
    is_limited.then(|| limits([("max-connections", vhost.max_connections), ("max-queues", vhost.max_queues)]))
}

pub fn vhost(vhost: &VhostDefinition) -> Value {
    let metadata = json!({
        "description": vhost.description,
        "tags": vhost.tags,
        "default_queue_type": vhost.default_queue_type.name(),
        "protected_from_deletion": vhost.is_protected,
    });
    merged(metadata.clone(), json!({ "name": vhost.name, "metadata": metadata }))
}

pub fn permission(it: &Permission) -> Value {
    let [configure, write, read] = [&it.configure, &it.write, &it.read].map(|pattern| pattern.as_str());
    json!({ "user": it.user, "vhost": it.vhost, "configure": configure, "write": write, "read": read })
}

pub fn topic_permission(it: &TopicPermission) -> Value {
    let write = it.write.as_str();
    let read = it.read.as_str();
    json!({ "user": it.user, "vhost": it.vhost, "exchange": it.exchange, "write": write, "read": read })
}

fn policy_value(policy: &Policy) -> Value {
    json!({
        "pattern": policy.pattern.as_str(),
        "apply-to": policy.apply_to.name(),
        "definition": ValueAsJson::table(&policy.definition),
        "priority": policy.priority,
    })
}

pub fn policy(policy: &Policy) -> Value {
    merged(policy_value(policy), json!({ "vhost": policy.vhost, "name": policy.name }))
}

pub fn global_parameter(parameter: &Parameter) -> Value {
    json!({ "name": parameter.name, "value": parameter.value })
}

/// RabbitMQ keeps limits and operator policies as parameters.
pub fn parameters(vhost: &Vhost) -> impl Iterator<Item = Value> {
    let limits = vhost_limits(&vhost.definition).map(|value| ("vhost-limits", "limits", value));
    let policies = vhost.topology.policies().iter().filter(|policy| policy.is_operator);
    let all = limits.into_iter().chain(policies.map(|it| ("operator_policy", it.name.as_str(), policy_value(it))));
    all.map(|(component, name, value)| {
        json!({ "vhost": vhost.definition.name, "component": component, "name": name, "value": value })
    })
}

pub fn exchange(exchange: &ExchangeDefinition) -> Value {
    json!({
        "name": exchange.name,
        "vhost": exchange.vhost,
        "type": exchange.type_name(),
        "durable": exchange.durable,
        "auto_delete": exchange.auto_delete,
        "internal": exchange.internal,
        "arguments": ValueAsJson::table(&exchange.arguments),
    })
}

/// The `x-expires` that RabbitMQ gives the queue of a lasting MQTT session. It is not stored, because each connection may
/// change the session's expiry.
pub fn session_expiry_millis(queue: &QueueDefinition, catalog: &Catalog) -> Option<Millis> {
    let client_id = SessionQueue::client_id_in(&queue.name)?;
    let seconds = catalog.topology(&queue.vhost).ok()?.mqtt_sessions.get(client_id)?.expiry_seconds;
    let is_shown = queue.durable && (1..MqttSession::FOR_EVER).contains(&seconds);
    (is_shown && arguments::EXPIRES.of(queue).is_none()).then(|| (u64::from(seconds) * 1000).min(EXPIRY_MILLIS))
}

/// A queue's arguments. They always include `x-queue-type`, even if the declaration did not.
pub fn queue_arguments(queue: &QueueDefinition, session_expiry_millis: Option<Millis>) -> impl Serialize {
    let expires =
        session_expiry_millis.map(|it| (arguments::EXPIRES.name.as_bytes(), wire::value::Value::I64(it as i64)));
    let name = arguments::QUEUE_TYPE.name.as_bytes();
    let kind = wire::value::Value::text(queue.kind().name());
    EntriesAsJson(
        queue.arguments.as_table().iter().filter(move |(key, _)| *key != name).chain([(name, kind)]).chain(expires),
    )
}

fn queue(queue: &QueueDefinition, catalog: &Catalog) -> Value {
    json!({
        "name": queue.name,
        "vhost": queue.vhost,
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "arguments": queue_arguments(queue, session_expiry_millis(queue, catalog)),
    })
}

pub fn binding(binding: &Binding) -> Value {
    json!({
        "source": binding.source,
        "vhost": binding.vhost,
        "destination": binding.destination.name(),
        "destination_type": binding.destination.kind(),
        "routing_key": binding.key,
        "arguments": ValueAsJson::table(&binding.arguments),
    })
}

/// The fields of both JSON objects. Those of `other` win.
pub fn merged(mut one: Value, other: Value) -> Value {
    if let (Value::Object(one), Value::Object(other)) = (&mut one, other) {
        one.extend(other);
    }
    one
}

/// The lists of a definitions file. With `only`, they cover that one vhost and their entries have no `vhost` field.
pub fn definitions(catalog: &Catalog, only: Option<&Vhost>) -> Value {
    let mut names = vec!["parameters", "policies", "queues", "exchanges", "bindings"];
    if only.is_none() {
        names.extend(["users", "vhosts", "permissions", "topic_permissions", "global_parameters"]);
    }
    let mut lists = BTreeMap::from_iter(names.into_iter().map(|name| (name, Vec::new())));
    let mut all: Vec<_> =
        only.map_or_else(|| catalog.definitions_without_mqtt().collect(), |vhost| vhost.contents().collect());
    all.sort_by_cached_key(Definition::identity);
    let vhosts = catalog.vhosts().filter(|vhost| only.is_none_or(|only| only.definition == vhost.definition));
    let entries = all.iter().filter_map(|definition| entry(definition, catalog));
    for (name, mut entry) in entries.chain(vhosts.flat_map(parameters).map(|it| ("parameters", it))) {
        if let (Some(_), Value::Object(fields)) = (only, &mut entry) {
            fields.remove("vhost");
        }
        if let Some(list) = lists.get_mut(name) {
            list.push(entry);
        }
    }
    // Bindings have no identity, so the sort above has left them in no fixed order.
    lists.entry("bindings").or_default().sort_by_cached_key(Value::to_string);
    lists.into_iter().collect()
}

/// The name of the list that a definition belongs in, and its entry there. Exclusive queues and their bindings are not
/// exported.
fn entry(definition: &Definition, catalog: &Catalog) -> Option<(&'static str, Value)> {
    let is_shared = |vhost: &str, queue: &str| {
        let queue = catalog.topology(vhost).and_then(|topology| topology.queue(queue));
        queue.is_ok_and(|it| it.definition.owner.is_none())
    };
    Some(match definition {
        Definition::Vhost(it) => ("vhosts", vhost(it)),
        Definition::User(it) => ("users", user(it)),
        Definition::Parameter(it) => ("global_parameters", global_parameter(it)),
        Definition::Permission(it) => ("permissions", permission(it)),
        Definition::TopicPermission(it) => ("topic_permissions", topic_permission(it)),
        Definition::Policy(it) if !it.is_operator => ("policies", policy(it)),
        Definition::Exchange(it) => ("exchanges", exchange(it)),
        Definition::Queue(it) if is_shared(&it.definition.vhost, &it.definition.name) => {
            ("queues", queue(&it.definition, catalog))
        }
        Definition::Binding(it) => match &it.destination {
            Destination::Queue(name) if !is_shared(&it.vhost, name) => return None,
            _ => ("bindings", binding(it)),
        },
        Definition::Policy(_) | Definition::Queue(_) | Definition::MqttSession(_) | Definition::Retained(_) => {
            return None;
        }
    })
}
