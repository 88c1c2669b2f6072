//! Policies: arguments that an operator gives to all queues or exchanges whose names match a pattern.
//!
//! At most one regular policy and one operator policy apply to a queue or exchange: those with the highest priority.

use std::cmp::Reverse;
use std::sync::Arc;

use wire::value::{TableBuf, Value};

use super::arguments::{self, Argument, PolicyMerge, ValueRule};
use super::{Pattern, QueueDefinition, QueueKind, StreamSettings};
use crate::id::Name;
use crate::refusal::{Refusal, RefusalKind};

pub(super) const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

/// The policy keys that have no matching queue argument.
const OTHER_KEYS: [(&str, ValueRule); 3] = [
    (ALTERNATE_EXCHANGE, ValueRule::ShortText),
    ("target-group-size", ValueRule::Integer { min: 1, max: i64::MAX }),
    ("queue-master-locator", ValueRule::ShortText),
];

// A policy with one of these keys does not apply to queues of other types. The lists are those of RabbitMQ 4.2, and
// they differ from the arguments that each type accepts.
const CLASSIC_KEYS: [&str; 2] = ["queue-mode", "queue-master-locator"];
const QUORUM_KEYS: [&str; 3] = ["max-in-memory-length", "max-in-memory-bytes", "target-group-size"];
const STREAM_KEYS: [&str; 3] = ["max-age", "stream-max-segment-size-bytes", "initial-cluster-size"];
/// RabbitMQ has these keys only for quorum queues. Here they also apply to classic queues, if `apply-to` is
/// `classic_queues`.
const EXTENDED_KEYS: [&str; 2] = ["dead-letter-strategy", "delivery-limit"];

/// The keys that an operator policy accepts besides the limits.
const OPERATOR_KEYS: [&str; 3] = ["overflow", "queue-version", "target-group-size"];

/// A policy's `apply-to`: the kinds of queue or exchange that it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ApplyTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

impl ApplyTo {
    pub const NAMES: [(&str, Self); 6] = [
        ("all", Self::All),
        ("exchanges", Self::Exchanges),
        ("queues", Self::Queues),
        ("classic_queues", Self::ClassicQueues),
        ("quorum_queues", Self::QuorumQueues),
        ("streams", Self::Streams),
    ];

    pub fn parse(name: &str) -> Result<Self, Refusal> {
        let found = Self::NAMES.into_iter().find(|(known, _)| *known == name).map(|(_, apply_to)| apply_to);
        found.ok_or_else(|| invalid(format!("apply-to must be one of {}", Self::NAMES.map(|it| it.0).join(", "))))
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// The version of the rules that decide which queues a policy applies to, and whether it overrides their arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PolicyRules {
    /// The rules of springhare's first release. Its policies keep them until [`super::upgrade_policies`] has run.
    FirstRelease,
    Current,
}

/// A regular policy or an operator policy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Policy {
    pub vhost: Name,
    pub name: Name,
    pub is_operator: bool,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: TableBuf,
    pub rules: PolicyRules,
}

impl Policy {
    /// For a key that RabbitMQ has and springhare does not, the explanation to give the operator.
    pub fn why_unsupported(key: &str) -> Option<&'static str> {
        if key.starts_with("ha-") {
            return Some("queues are not mirrored; declare quorum queues instead, with x-queue-type: quorum");
        }
        if matches!(key, "shards-per-node" | "routing-key") {
            return Some("there is no sharding plugin; use a consistent-hash exchange");
        }
        key.starts_with("federation-").then_some("there is no federation")
    }

    /// Validates the policy's keys and values.
    pub fn check(&self) -> Result<(), Refusal> {
        let definition = self.definition.as_table();
        if definition.is_empty() {
            return Err(invalid("no policy provided".into()));
        }
        for (key, value) in definition.iter().map(|(key, value)| (String::from_utf8_lossy(key), value)) {
            let known = rule_of(key.as_bytes()).filter(|_| !self.is_operator || is_for_operators(&key));
            let Some(rule) = known else {
                let sort = if self.is_operator { "operator policy" } else { "policy" };
                let reason = Policy::why_unsupported(&key).map_or(String::new(), |lack| format!(": {lack}"));
                return Err(invalid(format!("'{key}' is not a recognised {sort} setting{reason}")));
            };
            if !rule.allows(value) {
                return Err(invalid(format!("'{key}' must be {rule}")));
            }
        }
        let [kind, min, max] =
            [arguments::DELAYED_RETRY_TYPE, arguments::DELAYED_RETRY_MIN, arguments::DELAYED_RETRY_MAX]
                .map(|argument| definition.get(argument.policy_key()));
        if kind.is_some_and(|kind| kind != Value::text("disabled")) && min.is_none() {
            return Err(invalid("'delayed-retry-type' needs 'delayed-retry-min' beside it".into()));
        }
        if max.is_some() && max.and_then(Value::as_integer) < min.and_then(Value::as_integer) {
            return Err(invalid("'delayed-retry-max' must be at least 'delayed-retry-min'".into()));
        }
        Ok(())
    }

    /// Validates the age for streams, which a cluster takes in any form until it has streams.
    pub(super) fn check_max_age(&self) -> Result<(), Refusal> {
        let key = arguments::MAX_AGE.policy_key();
        if self.definition.as_table().get(key).is_some_and(|age| StreamSettings::parse_age(age).is_none()) {
            return Err(invalid(format!("'{key}' must be {}", StreamSettings::AGE_SYNTAX)));
        }
        Ok(())
    }

    pub fn has(&self, key: &str) -> bool {
        self.definition.as_table().get(key).is_some()
    }

    /// Whether the policy can apply to queues of this type. As in RabbitMQ, it cannot if it has a key that is only for
    /// another type.
    pub fn reaches(&self, kind: QueueKind) -> bool {
        let has_any = |keys: &[&str]| keys.iter().any(|key| self.has(key));
        let (own_type, has_keys_of_other_type) = match kind {
            QueueKind::Classic => (ApplyTo::ClassicQueues, has_any(&QUORUM_KEYS)),
            QueueKind::Quorum => (ApplyTo::QuorumQueues, has_any(&CLASSIC_KEYS)),
            QueueKind::Stream => return self.reaches_streams(),
            QueueKind::Delay => return false,
        };
        let is_excluded = match self.rules {
            PolicyRules::Current => kind == QueueKind::Classic && self.apply_to != own_type && self.has_extended_key(),
            PolicyRules::FirstRelease => {
                self.has("stream-filter-size-bytes") || kind == QueueKind::Quorum && self.has("queue-version")
            }
        };
        [ApplyTo::All, ApplyTo::Queues, own_type].contains(&self.apply_to)
            && !(has_keys_of_other_type || has_any(&STREAM_KEYS) || is_excluded)
    }

    fn reaches_streams(&self) -> bool {
        let is_for_queues = |(key, _)| {
            let argument = argument_of(key).filter(|argument| argument.name != arguments::QUEUE_VERSION.name);
            argument.is_some_and(|argument| !argument.accepted_by.includes(QueueKind::Stream))
        };
        [ApplyTo::All, ApplyTo::Queues, ApplyTo::Streams].contains(&self.apply_to)
            && !self.definition.as_table().iter().any(is_for_queues)
            && !CLASSIC_KEYS.iter().chain(&QUORUM_KEYS).any(|key| self.has(key))
    }

    /// Whether the policy has a key that springhare, unlike RabbitMQ, can apply to classic queues.
    pub fn has_extended_key(&self) -> bool {
        EXTENDED_KEYS.iter().any(|key| self.has(key))
    }

    /// Whether the policy matches this queue, regardless of priority.
    fn matches_queue(&self, queue: &QueueDefinition) -> bool {
        let has = |argument: Argument| self.has(argument.policy_key());
        let retries = has(arguments::DELAYED_RETRY_TYPE) || arguments::DELAYED_RETRY_TYPE.of(queue).is_some();
        // A classic queue accepts a delivery limit only together with delayed retries.
        let takes_keys = queue.kind() == QueueKind::Quorum || retries || !has(arguments::DELIVERY_LIMIT);
        !queue.is_for_replies() && self.reaches(queue.kind()) && takes_keys && self.pattern.matches(&queue.name)
    }

    /// A definition that changes nothing, for a policy whose only job is to hide those of lower priority. RabbitMQ
    /// refuses an empty one.
    pub fn neutral_definition() -> TableBuf {
        TableBuf::default().with(arguments::QUEUE_VERSION.policy_key(), Value::I64(2))
    }
}

fn argument_of(key: &[u8]) -> Option<&'static Argument> {
    arguments::ALL
        .iter()
        .find(|argument| argument.merge != PolicyMerge::NoPolicy && argument.policy_key().as_bytes() == key)
}

fn rule_of(key: &[u8]) -> Option<ValueRule> {
    let other = || OTHER_KEYS.into_iter().find(|(known, _)| known.as_bytes() == key).map(|(_, rule)| rule);
    argument_of(key).map(|argument| argument.rule).or_else(other)
}

fn is_limit(key: &[u8]) -> bool {
    argument_of(key).is_some_and(|argument| argument.merge == PolicyMerge::Lowest)
}

fn is_for_operators(key: &str) -> bool {
    is_limit(key.as_bytes()) || OPERATOR_KEYS.contains(&key)
}

fn invalid(reason: String) -> Refusal {
    RefusalKind::Invalid.because(format!("Validation failed: {reason}"))
}

/// The lower of two limits. A negative limit means no limit, so it compares as the highest.
fn lowest<'a>(one: Option<Value<'a>>, other: Option<Value<'a>>) -> Option<Value<'a>> {
    one.into_iter().chain(other).min_by_key(|value| value.as_integer().map(|limit| limit as u64))
}

/// The policies that apply to one queue or exchange.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EffectivePolicies {
    pub regular: Option<Arc<Policy>>,
    pub operator: Option<Arc<Policy>>,
}

impl EffectivePolicies {
    /// The value that the policies give a key. Of two limits the lower applies. For other keys the operator policy
    /// wins.
    pub fn get(&self, key: &[u8]) -> Option<Value<'_>> {
        let [regular, operator] = [&self.regular, &self.operator].map(|it| it.as_ref()?.definition.as_table().get(key));
        if regular.is_some() && operator.is_some() && is_limit(key) {
            lowest(regular, operator)
        } else {
            operator.or(regular)
        }
    }

    /// The merged definition of both policies.
    pub fn effective(&self) -> impl Iterator<Item = (&[u8], Value<'_>)> + Clone {
        let [regular, operator] = [&self.regular, &self.operator]
            .map(|it| it.as_ref().map_or(Default::default(), |it| it.definition.as_table()));
        let keys = regular.iter().chain(operator.iter().filter(move |(key, _)| regular.get(key).is_none()));
        keys.filter_map(|(key, _)| Some((key, self.get(key)?)))
    }

    /// The value of an argument that is in force for a queue. Of two limits the lower applies. Otherwise the queue's
    /// own argument wins, except that a policy overrides a quorum queue's overflow, as in RabbitMQ.
    pub fn resolve<'a>(&'a self, argument: &Argument, queue: &'a QueueDefinition) -> Option<Value<'a>> {
        let (own, key) = (argument.of(queue), argument.policy_key().as_bytes());
        match argument.merge {
            PolicyMerge::NoPolicy => own,
            PolicyMerge::Lowest => lowest(own, self.get(key)),
            PolicyMerge::OwnFirst if argument.name == arguments::OVERFLOW.name && self.override_overflow_of(queue) => {
                self.get(key).or(own)
            }
            PolicyMerge::OwnFirst => own.or_else(|| self.get(key)),
        }
    }

    fn override_overflow_of(&self, queue: &QueueDefinition) -> bool {
        let mut policies = self.regular.iter().chain(&self.operator);
        queue.kind() == QueueKind::Quorum && policies.all(|policy| policy.rules == PolicyRules::Current)
    }
}

/// The policies of a vhost, the highest priority first.
#[derive(Clone, Debug, Default)]
pub struct PolicySet(Vec<Arc<Policy>>);

impl PolicySet {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.0.iter()
    }

    /// Adds a policy. Returns the one with the same name that it replaces.
    pub(super) fn put(&mut self, policy: Arc<Policy>) -> Option<Arc<Policy>> {
        let old = self.remove(&policy);
        let place =
            self.0.partition_point(|it| (Reverse(it.priority), &it.name) < (Reverse(policy.priority), &policy.name));
        self.0.insert(place, policy);
        old
    }

    pub(super) fn remove(&mut self, like: &Policy) -> Option<Arc<Policy>> {
        let place = self.0.iter().position(|it| it.name == like.name && it.is_operator == like.is_operator)?;
        Some(self.0.remove(place))
    }

    pub fn for_queue(&self, queue: &QueueDefinition) -> EffectivePolicies {
        self.find(|policy| policy.matches_queue(queue))
    }

    pub fn for_exchange(&self, name: &str) -> EffectivePolicies {
        self.find(|policy| matches!(policy.apply_to, ApplyTo::All | ApplyTo::Exchanges) && policy.pattern.matches(name))
    }

    fn find(&self, applies: impl Fn(&Policy) -> bool) -> EffectivePolicies {
        let [regular, operator] = [false, true]
            .map(|is_operator| self.0.iter().find(|it| it.is_operator == is_operator && applies(it)).cloned());
        EffectivePolicies { regular, operator }
    }
}
