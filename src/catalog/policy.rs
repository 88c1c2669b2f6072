//! Policies: arguments that an operator gives to all queues or exchanges whose names match a pattern.
//!
//! Of each sort, regular and operator, only the policy with the highest priority applies.

use std::cmp::Reverse;
use std::sync::Arc;

use wire::value::{TableBuf, Value};

use super::arguments::{self, Argument, Merge, Rule};
use super::{Pattern, QueueDefinition, QueueKind};
use crate::id::Name;
use crate::refusal::{Refusal, RefusalKind};

pub(super) const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

/// The keys that no queue argument stands behind.
const OTHER_KEYS: [(&str, Rule); 4] = [
    (ALTERNATE_EXCHANGE, Rule::ShortText),
    ("target-group-size", Rule::Integer { min: 1, max: i64::MAX }),
    ("queue-master-locator", Rule::ShortText),
    ("stream-filter-size-bytes", Rule::Integer { min: 16, max: 255 }),
];

// A policy with one of these keys passes the queues of other types by. The lists are those of RabbitMQ 4.2, and
// differ from the arguments that each type takes.
const CLASSIC_KEYS: [&str; 2] = ["queue-mode", "queue-master-locator"];
const QUORUM_KEYS: [&str; 3] = ["max-in-memory-length", "max-in-memory-bytes", "target-group-size"];
const STREAM_KEYS: [&str; 3] = ["max-age", "stream-max-segment-size-bytes", "initial-cluster-size"];
/// RabbitMQ has these for quorum queues only. Here they also reach classic queues, if `apply-to` names those.
const EXTENDED_KEYS: [&str; 2] = ["dead-letter-strategy", "delivery-limit"];

/// What an operator policy takes besides limits.
const OPERATOR_KEYS: [&str; 3] = ["overflow", "queue-version", "target-group-size"];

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

/// The rules for which queues a policy reaches, and for whether it goes before their arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PolicyRules {
    /// Those under which the first release stored its policies. They hold until [`super::upgrade_policies`] has run.
    FirstRelease,
    Current,
}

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
    /// Why RabbitMQ has this key and springhare does not, if that is so.
    pub fn lack_of(key: &str) -> Option<&'static str> {
        if key.starts_with("ha-") {
            return Some("queues are not mirrored; declare quorum queues instead, with x-queue-type: quorum");
        }
        if matches!(key, "shards-per-node" | "routing-key") {
            return Some("there is no sharding plugin; use a consistent-hash exchange");
        }
        key.starts_with("federation-").then_some("there is no federation")
    }

    pub fn check(&self) -> Result<(), Refusal> {
        let definition = self.definition.as_table();
        if definition.is_empty() {
            return Err(invalid("no policy provided".into()));
        }
        for (key, value) in definition.iter().map(|(key, value)| (String::from_utf8_lossy(key), value)) {
            let known = rule_of(key.as_bytes()).filter(|_| !self.is_operator || is_for_operators(&key));
            let Some(rule) = known else {
                let sort = if self.is_operator { "operator policy" } else { "policy" };
                let reason = Policy::lack_of(&key).map_or(String::new(), |lack| format!(": {lack}"));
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

    pub fn has(&self, key: &str) -> bool {
        self.definition.as_table().get(key).is_some()
    }

    /// As in RabbitMQ, a policy with a key for another type of queue passes this type by.
    pub fn reaches(&self, kind: QueueKind) -> bool {
        let has_any = |keys: &[&str]| keys.iter().any(|key| self.has(key));
        let (own_type, has_keys_of_other_type) = match kind {
            QueueKind::Classic => (ApplyTo::ClassicQueues, has_any(&QUORUM_KEYS)),
            QueueKind::Quorum => (ApplyTo::QuorumQueues, has_any(&CLASSIC_KEYS)),
            QueueKind::Delay => return false,
        };
        let passes_by = match self.rules {
            PolicyRules::Current => kind == QueueKind::Classic && self.apply_to != own_type && self.has_extended_key(),
            PolicyRules::FirstRelease => {
                self.has("stream-filter-size-bytes") || kind == QueueKind::Quorum && self.has("queue-version")
            }
        };
        [ApplyTo::All, ApplyTo::Queues, own_type].contains(&self.apply_to)
            && !(has_keys_of_other_type || has_any(&STREAM_KEYS) || passes_by)
    }

    /// Whether it has a key that RabbitMQ keeps from classic queues and springhare does not.
    pub fn has_extended_key(&self) -> bool {
        EXTENDED_KEYS.iter().any(|key| self.has(key))
    }

    fn fits(&self, queue: &QueueDefinition) -> bool {
        let has = |argument: Argument| self.has(argument.policy_key());
        let retries = has(arguments::DELAYED_RETRY_TYPE) || arguments::DELAYED_RETRY_TYPE.of(queue).is_some();
        // A classic queue takes a delivery limit only beside retries.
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
    arguments::ALL.iter().find(|argument| argument.merge != Merge::NoPolicy && argument.policy_key().as_bytes() == key)
}

fn rule_of(key: &[u8]) -> Option<Rule> {
    let other = || OTHER_KEYS.into_iter().find(|(known, _)| known.as_bytes() == key).map(|(_, rule)| rule);
    argument_of(key).map(|argument| argument.rule).or_else(other)
}

fn is_limit(key: &[u8]) -> bool {
    argument_of(key).is_some_and(|argument| argument.merge == Merge::Lowest)
}

fn is_for_operators(key: &str) -> bool {
    is_limit(key.as_bytes()) || OPERATOR_KEYS.contains(&key)
}

fn invalid(reason: String) -> Refusal {
    RefusalKind::Invalid.because(format!("Validation failed: {reason}"))
}

/// A negative limit is none.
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
    /// Of two limits the lower counts, and otherwise the operator's word.
    pub fn get(&self, key: &[u8]) -> Option<Value<'_>> {
        let [regular, operator] = [&self.regular, &self.operator].map(|it| it.as_ref()?.definition.as_table().get(key));
        if regular.is_some() && operator.is_some() && is_limit(key) {
            lowest(regular, operator)
        } else {
            operator.or(regular)
        }
    }

    /// Both definitions, merged.
    pub fn effective(&self) -> impl Iterator<Item = (&[u8], Value<'_>)> + Clone {
        let [regular, operator] = [&self.regular, &self.operator]
            .map(|it| it.as_ref().map_or(Default::default(), |it| it.definition.as_table()));
        let keys = regular.iter().chain(operator.iter().filter(move |(key, _)| regular.get(key).is_none()));
        keys.filter_map(|(key, _)| Some((key, self.get(key)?)))
    }

    /// What holds for a queue: of two limits the lower, and otherwise its own argument. As in RabbitMQ, the
    /// exception is a quorum queue's overflow.
    pub fn resolve<'a>(&'a self, argument: &Argument, queue: &'a QueueDefinition) -> Option<Value<'a>> {
        let (own, key) = (argument.of(queue), argument.policy_key().as_bytes());
        match argument.merge {
            Merge::NoPolicy => own,
            Merge::Lowest => lowest(own, self.get(key)),
            Merge::OwnFirst if argument.name == arguments::OVERFLOW.name && self.override_overflow_of(queue) => {
                self.get(key).or(own)
            }
            Merge::OwnFirst => own.or_else(|| self.get(key)),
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

    /// Returns the one that it replaces.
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
        self.find(|policy| policy.fits(queue))
    }

    pub fn for_exchange(&self, name: &str) -> EffectivePolicies {
        self.find(|policy| matches!(policy.apply_to, ApplyTo::All | ApplyTo::Exchanges) && policy.pattern.matches(name))
    }

    fn find(&self, fits: impl Fn(&Policy) -> bool) -> EffectivePolicies {
        let [regular, operator] = [false, true]
            .map(|is_operator| self.0.iter().find(|it| it.is_operator == is_operator && fits(it)).cloned());
        EffectivePolicies { regular, operator }
    }
}
