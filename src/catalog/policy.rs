//! Policies: arguments that an operator gives to all queues or exchanges whose names match a pattern.
//!
//! Of each sort, regular and operator, only the policy with the highest priority applies.

use std::cmp::Reverse;
use std::sync::Arc;

use super::arguments::{self, Argument, Merge, Rule, Takers};
use super::{Pattern, QueueDefinition, QueueKind};
use crate::id::Name;
use crate::protocol::{Refusal, ReplyCode, TableBuf, Value};

pub(super) const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

/// The keys that no queue argument stands behind.
const OTHER_KEYS: [(&str, Rule, Takers); 4] = [
    (ALTERNATE_EXCHANGE, Rule::ShortText, Takers::All),
    ("target-group-size", Rule::Integer { min: 1, max: i64::MAX }, Takers::Quorum),
    ("queue-master-locator", Rule::ShortText, Takers::Classic),
    ("stream-filter-size-bytes", Rule::Integer { min: 16, max: 255 }, Takers::Stream),
];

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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Policy {
    pub vhost: Name,
    pub name: Name,
    pub is_operator: bool,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: TableBuf,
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
            let Some((rule, _)) = known else {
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

    /// As in RabbitMQ, a policy with a key that the queue cannot take passes it by.
    fn fits(&self, queue: &QueueDefinition) -> bool {
        let (own_type, takers) = match queue.kind() {
            QueueKind::Classic if !queue.is_for_replies() => (ApplyTo::ClassicQueues, Takers::Classic),
            QueueKind::Quorum => (ApplyTo::QuorumQueues, Takers::Quorum),
            _ => return false,
        };
        let definition = self.definition.as_table();
        let has = |argument: Argument| definition.get(argument.policy_key()).is_some();
        let retries = has(arguments::DELAYED_RETRY_TYPE) || arguments::DELAYED_RETRY_TYPE.of(queue).is_some();
        [ApplyTo::All, ApplyTo::Queues, own_type].contains(&self.apply_to)
            && definition.iter().filter_map(|(key, _)| rule_of(key)).all(|it| it.1 == Takers::All || it.1 == takers)
            && (takers == Takers::Quorum || retries || !has(arguments::DELIVERY_LIMIT))
            && self.pattern.matches(&queue.name)
    }
}

fn argument_of(key: &[u8]) -> Option<&'static Argument> {
    arguments::ALL.iter().find(|argument| argument.merge != Merge::NoPolicy && argument.policy_key().as_bytes() == key)
}

fn rule_of(key: &[u8]) -> Option<(Rule, Takers)> {
    let other = || OTHER_KEYS.into_iter().find(|it| it.0.as_bytes() == key).map(|(_, rule, takers)| (rule, takers));
    argument_of(key).map(|argument| (argument.rule, argument.takers)).or_else(other)
}

fn is_limit(key: &[u8]) -> bool {
    argument_of(key).is_some_and(|argument| argument.merge == Merge::Lowest)
}

fn is_for_operators(key: &str) -> bool {
    is_limit(key.as_bytes()) || OPERATOR_KEYS.contains(&key)
}

fn invalid(reason: String) -> Refusal {
    ReplyCode::PreconditionFailed.because(format!("Validation failed: {reason}"))
}

/// A negative limit is none.
fn lowest<'a>(one: Option<Value<'a>>, other: Option<Value<'a>>) -> Option<Value<'a>> {
    one.into_iter().chain(other).min_by_key(|value| value.as_integer().map(|limit| limit as u64))
}

/// The policies that apply to one queue or exchange.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policies {
    pub regular: Option<Arc<Policy>>,
    pub operator: Option<Arc<Policy>>,
}

impl Policies {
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

    /// What holds for a queue: of two limits the lower, and otherwise its own argument.
    pub fn resolve<'a>(&'a self, argument: &Argument, queue: &'a QueueDefinition) -> Option<Value<'a>> {
        let (own, key) = (argument.of(queue), argument.policy_key().as_bytes());
        match argument.merge {
            Merge::NoPolicy => own,
            Merge::Lowest => lowest(own, self.get(key)),
            Merge::OwnFirst => own.or_else(|| self.get(key)),
        }
    }
}

/// The policies of a vhost, the highest priority first.
#[derive(Debug, Default)]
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

    pub fn for_queue(&self, queue: &QueueDefinition) -> Policies {
        self.find(|policy| policy.fits(queue))
    }

    pub fn for_exchange(&self, name: &str) -> Policies {
        self.find(|policy| matches!(policy.apply_to, ApplyTo::All | ApplyTo::Exchanges) && policy.pattern.matches(name))
    }

    fn find(&self, fits: impl Fn(&Policy) -> bool) -> Policies {
        let [regular, operator] = [false, true]
            .map(|is_operator| self.0.iter().find(|it| it.is_operator == is_operator && fits(it)).cloned());
        Policies { regular, operator }
    }
}
