//! Translates a policy of a definitions file, so that it reaches the queues that it reached where it was exported.
//!
//! To drop a key is not enough: the key may have kept the policy from a type of queue, and a policy with no other key
//! still hid those of lower priority.

use wire::value::Value;

use crate::catalog::{ApplyTo, Policy, QueueKind, arguments};
use crate::management::fields::Fields;

/// What wrote a definitions file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exporter {
    RabbitMq3,
    RabbitMq4,
    /// springhare, or a person.
    Other,
}

impl Exporter {
    pub fn of(file: &Fields) -> Self {
        let version = file.get("rabbit_version").or(file.get("rabbitmq_version")).and_then(|it| it.as_str());
        match version.filter(|_| file.get("springhare_version").is_none()) {
            Some(version) if version.starts_with("3.") => Self::RabbitMq3,
            Some(_) => Self::RabbitMq4,
            None => Self::Other,
        }
    }
}

/// Adds a line to `left_out` for each change. Returns `None` for a policy that reached nothing and would do so here.
pub fn translate(mut policy: Policy, exporter: Exporter, left_out: &mut Vec<String>) -> Option<Policy> {
    let description = format!("policy '{}' in vhost '{}'", policy.name, policy.vhost);
    let (is_mirrored, given) = (policy.has("ha-mode"), std::mem::take(&mut policy.definition));
    for (key, value) in given.as_table().iter() {
        let name = String::from_utf8_lossy(key);
        match Policy::lack_of(&name) {
            Some(reason) => left_out.push(format!("key '{name}' of {description}: {reason}")),
            None => policy.definition.push(key, value),
        }
    }
    let mut note = |change: &str| left_out.push(format!("{description}: {change}"));

    let is_extension =
        exporter != Exporter::Other && policy.apply_to == ApplyTo::ClassicQueues && policy.has_extended_key();
    // An operator policy has no key that passes quorum queues by, and none for exchanges.
    let needs_narrowing = is_mirrored && policy.is_operator && policy.reaches(QueueKind::Quorum);
    if is_extension || needs_narrowing && !policy.reaches(QueueKind::Classic) {
        note("it reached no queue in RabbitMQ");
        return None;
    }
    if needs_narrowing {
        policy.apply_to = ApplyTo::ClassicQueues;
        note("it applies to classic_queues, so that it still passes quorum queues by");
    } else if is_mirrored && policy.reaches(QueueKind::Quorum) {
        policy.definition.push(arguments::QUEUE_MODE.policy_key(), Value::text("default"));
        note("it gets 'queue-mode', so that it still passes quorum queues by");
    }
    let has_locator = policy.has(arguments::LEADER_LOCATOR.policy_key());
    if exporter == Exporter::RabbitMq3 && has_locator && policy.reaches(QueueKind::Classic) {
        policy.definition.push(arguments::MAX_IN_MEMORY_LENGTH.policy_key(), Value::I64(0));
        note("it gets 'max-in-memory-length', so that it still passes classic queues by");
    }
    if policy.definition.as_table().is_empty() && !given.as_table().is_empty() {
        policy.definition = Policy::neutral_definition();
        note("it gets 'queue-version', so that it still hides policies of lower priority");
    }
    Some(policy)
}
