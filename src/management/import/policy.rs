//! Translates a policy of a definitions file, so that it applies to the same queues as in the broker that exported it.
//!
//! Dropping a key that springhare lacks is not enough. In RabbitMQ, that key may have kept the policy from applying to
//! one type of queue. And a policy with no other key still took precedence over policies of lower priority.

use wire::value::Value;

use crate::catalog::{ApplyTo, Policy, QueueKind, arguments};
use crate::management::fields::JsonFields;

/// The kind of broker that wrote a definitions file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exporter {
    RabbitMq3,
    RabbitMq4,
    /// springhare, or a person.
    Other,
}

impl Exporter {
    pub fn of(file: &JsonFields) -> Self {
        let version = file.get("rabbit_version").or(file.get("rabbitmq_version")).and_then(|it| it.as_str());
        match version.filter(|_| file.get("springhare_version").is_none()) {
            Some(version) if version.starts_with("3.") => Self::RabbitMq3,
            Some(_) => Self::RabbitMq4,
            None => Self::Other,
        }
    }
}

/// Returns the policies that take the place of one. There are none if it applied to no queue and must stay that way. Adds
/// a line to `left_out` for each change.
pub fn translate(mut policy: Policy, exporter: Exporter, left_out: &mut Vec<String>) -> Vec<Policy> {
    let description = format!("policy '{}' in vhost '{}'", policy.name, policy.vhost);
    let is_mirrored = policy.has("ha-mode");
    let given = std::mem::take(&mut policy.definition);
    for (key, value) in given.as_table().iter() {
        let name = String::from_utf8_lossy(key);
        match Policy::why_unsupported(&name) {
            Some(reason) => left_out.push(format!("key '{name}' of {description}: {reason}")),
            None => policy.definition.push(key, value),
        }
    }
    let mut note = |change: &str| left_out.push(format!("{description}: {change}"));

    let is_extension =
        exporter != Exporter::Other && policy.apply_to == ApplyTo::ClassicQueues && policy.has_extended_key();
    // An operator policy has no key that would exclude quorum queues, so its `apply-to` is narrowed instead.
    let reaches_replicated = policy.reaches(QueueKind::Quorum) || policy.reaches(QueueKind::Stream);
    let needs_narrowing = is_mirrored && policy.is_operator && reaches_replicated;
    if is_extension || needs_narrowing && !policy.reaches(QueueKind::Classic) {
        note("it reached no queue in RabbitMQ");
        return Vec::new();
    }
    if needs_narrowing {
        policy.apply_to = ApplyTo::ClassicQueues;
        note("it applies to classic_queues, so that it still passes quorum queues by");
    } else if is_mirrored && reaches_replicated {
        policy.definition.push(arguments::QUEUE_MODE.policy_key(), Value::text("default"));
        note("it gets 'queue-mode', so that it still passes quorum queues by");
    }
    let has_locator = policy.has(arguments::LEADER_LOCATOR.policy_key());
    let mut for_streams = None;
    if exporter == Exporter::RabbitMq3 && has_locator && policy.reaches(QueueKind::Classic) {
        // The key that is added here also keeps the policy from streams, so those get a copy without it.
        if policy.reaches(QueueKind::Stream) {
            let name = format!("{} (streams)", &policy.name[..policy.name.floor_char_boundary(200)]);
            note(&format!("its copy '{name}' applies to streams"));
            for_streams = Some(Policy { name: name.as_str().into(), apply_to: ApplyTo::Streams, ..policy.clone() });
        }
        policy.definition.push(arguments::MAX_IN_MEMORY_LENGTH.policy_key(), Value::I64(0));
        note("it gets 'max-in-memory-length', so that it still passes classic queues by");
    }
    if policy.definition.as_table().is_empty() && !given.as_table().is_empty() {
        policy.definition = Policy::neutral_definition();
        note("it gets 'queue-version', so that it still hides policies of lower priority");
    }
    [policy].into_iter().chain(for_streams).collect()
}
