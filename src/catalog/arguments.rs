//! The table of queue arguments. Validation, the equivalence check of a repeated declare, and policy keys all derive
//! from it.
//!
//! Arguments that are not listed are kept and otherwise ignored, as in RabbitMQ.

use std::fmt;

use wire::value::{Table, TableBuf, Value};

use super::{QueueDefinition, QueueKind, StreamSettings};
use crate::limits;
use crate::refusal::Refusal;

/// The values that an argument or a policy key accepts.
#[derive(Clone, Copy, Debug)]
pub enum ValueRule {
    Integer { min: i64, max: i64 },
    Flag,
    ShortText,
    OneOf(&'static [&'static str]),
}

impl ValueRule {
    pub fn allows(self, value: Value<'_>) -> bool {
        match self {
            Self::Integer { min, max } => value.as_integer().is_some_and(|number| (min..=max).contains(&number)),
            Self::Flag => matches!(value, Value::Bool(_)),
            Self::ShortText => value.as_string().is_some_and(|text| text.len() <= 255),
            Self::OneOf(words) => value.as_text().is_some_and(|word| words.contains(&word)),
        }
    }
}

impl fmt::Display for ValueRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer { min: i64::MIN, .. } => write!(f, "an integer"),
            Self::Integer { min, max: i64::MAX } => write!(f, "an integer of at least {min}"),
            Self::Integer { min, max } => write!(f, "an integer from {min} to {max}"),
            Self::Flag => write!(f, "a boolean"),
            Self::ShortText => write!(f, "a string of at most 255 bytes"),
            Self::OneOf(words) => write!(f, "one of {}", words.join(", ")),
        }
    }
}

/// The queue types that accept an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcceptedBy {
    All,
    /// Classic and quorum queues.
    Queues,
    Classic,
    Quorum,
    Stream,
}

impl AcceptedBy {
    pub(super) fn includes(self, kind: QueueKind) -> bool {
        match self {
            Self::All => true,
            Self::Queues => kind != QueueKind::Stream,
            Self::Classic => matches!(kind, QueueKind::Classic | QueueKind::Delay),
            Self::Quorum => kind == QueueKind::Quorum,
            Self::Stream => kind == QueueKind::Stream,
        }
    }
}

/// How an argument combines with a policy that sets the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyMerge {
    /// No policy can set it.
    NoPolicy,
    /// It is a limit, and the lower value applies.
    Lowest,
    /// The queue's own argument takes precedence.
    OwnFirst,
}

/// One row of the table of queue arguments.
#[derive(Debug)]
pub struct Argument {
    pub name: &'static str,
    pub rule: ValueRule,
    pub accepted_by: AcceptedBy,
    pub merge: PolicyMerge,
}

impl Argument {
    /// The key under which a policy sets this argument.
    pub fn policy_key(&self) -> &'static str {
        &self.name["x-".len()..]
    }

    /// The value with which `queue` was declared. Policies are not considered.
    pub fn of<'a>(&self, queue: &'a QueueDefinition) -> Option<Value<'a>> {
        queue.arguments.as_table().get(self.name)
    }
}

const fn at_least(min: i64) -> ValueRule {
    ValueRule::Integer { min, max: i64::MAX }
}

const fn millis_from(min: i64) -> ValueRule {
    ValueRule::Integer { min, max: limits::EXPIRY_MILLIS as i64 }
}

macro_rules! arguments {
    ($($constant:ident $name:literal $accepted_by:ident $merge:ident $rule:expr;)*) => {
        $(pub const $constant: Argument =
            Argument { name: $name, rule: $rule, accepted_by: AcceptedBy::$accepted_by, merge: PolicyMerge::$merge };)*
        pub const ALL: &[Argument] = &[$($constant),*];
    };
}

arguments! {
    QUEUE_TYPE "x-queue-type" All NoPolicy ValueRule::OneOf(&["classic", "quorum", "stream"]);
    EXPIRES "x-expires" Queues Lowest millis_from(1);
    MESSAGE_TTL "x-message-ttl" Queues Lowest millis_from(0);
    DEAD_LETTER_EXCHANGE "x-dead-letter-exchange" Queues OwnFirst ValueRule::ShortText;
    DEAD_LETTER_ROUTING_KEY "x-dead-letter-routing-key" Queues OwnFirst ValueRule::ShortText;
    DEAD_LETTER_STRATEGY "x-dead-letter-strategy" Queues OwnFirst ValueRule::OneOf(&["at-most-once", "at-least-once"]);
    MAX_LENGTH "x-max-length" Queues Lowest at_least(0);
    MAX_LENGTH_BYTES "x-max-length-bytes" All Lowest at_least(0);
    OVERFLOW "x-overflow" Queues OwnFirst ValueRule::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"]);
    MAX_PRIORITY "x-max-priority" Classic NoPolicy ValueRule::Integer { min: 0, max: 255 };
    SINGLE_ACTIVE_CONSUMER "x-single-active-consumer" Queues NoPolicy ValueRule::Flag;
    DELIVERY_LIMIT "x-delivery-limit" Queues Lowest at_least(i64::MIN);
    DELAYED_RETRY_TYPE "x-delayed-retry-type" Queues OwnFirst ValueRule::OneOf(&["disabled", "all", "failed", "returned"]);
    DELAYED_RETRY_MIN "x-delayed-retry-min" Queues OwnFirst millis_from(1);
    DELAYED_RETRY_MAX "x-delayed-retry-max" Queues OwnFirst millis_from(1);
    EXACT_EXPIRY "x-exact-expiry" Queues OwnFirst ValueRule::Flag;
    DEDUPLICATION_WINDOW "x-deduplication-window" Queues OwnFirst millis_from(1);
    CONSUMER_TIMEOUT "x-consumer-timeout" All Lowest at_least(0);
    QUORUM_INITIAL_GROUP_SIZE "x-quorum-initial-group-size" Quorum NoPolicy at_least(1);
    QUEUE_MODE "x-queue-mode" Classic OwnFirst ValueRule::OneOf(&["default", "lazy"]);
    QUEUE_VERSION "x-queue-version" Classic OwnFirst ValueRule::Integer { min: 1, max: 2 };
    MAX_IN_MEMORY_LENGTH "x-max-in-memory-length" Quorum Lowest at_least(0);
    MAX_IN_MEMORY_BYTES "x-max-in-memory-bytes" Quorum Lowest at_least(0);
    LEADER_LOCATOR "x-queue-leader-locator" All OwnFirst
        ValueRule::OneOf(&["client-local", "balanced", "random", "least-leaders", "min-masters"]);
    MAX_AGE "x-max-age" Stream OwnFirst ValueRule::ShortText;
    STREAM_SEGMENT_SIZE "x-stream-max-segment-size-bytes" Stream OwnFirst at_least(0);
    STREAM_FILTER_SIZE "x-stream-filter-size-bytes" Stream OwnFirst ValueRule::Integer { min: 16, max: 255 };
    INITIAL_CLUSTER_SIZE "x-initial-cluster-size" Stream OwnFirst at_least(1);
}

/// Validates the arguments of a new queue, one by one and in combination.
pub(super) fn check(queue: &QueueDefinition) -> Result<(), Refusal> {
    let invalid = |argument: &Argument, expected: &dyn fmt::Display| {
        Err(queue.resource().invalid_argument(argument.name, expected))
    };
    let (is_quorum, kind) = (queue.kind() == QueueKind::Quorum, queue.kind().name());
    for (argument, value) in ALL.iter().filter_map(|argument| Some((argument, argument.of(queue)?))) {
        let is_accepted = argument.accepted_by.includes(queue.kind());
        // As in RabbitMQ, other queue types treat this one as an unknown argument.
        if !is_accepted && argument.name == STREAM_FILTER_SIZE.name {
            continue;
        }
        if !argument.rule.allows(value) {
            return invalid(argument, &argument.rule);
        }
        if !is_accepted {
            return invalid(argument, &format_args!("no such argument on a {kind} queue"));
        }
    }
    if MAX_AGE.of(queue).is_some_and(|age| StreamSettings::parse_age(age).is_none()) {
        return invalid(&MAX_AGE, &StreamSettings::AGE_SYNTAX);
    }
    let has = |argument: Argument| argument.of(queue).is_some();
    let retries = DELAYED_RETRY_TYPE.of(queue).is_some_and(|word| word != Value::text("disabled"));
    let companions = [
        (has(DEAD_LETTER_ROUTING_KEY), DEAD_LETTER_ROUTING_KEY, DEAD_LETTER_EXCHANGE),
        (has(DEAD_LETTER_STRATEGY) && !is_quorum, DEAD_LETTER_STRATEGY, DEAD_LETTER_EXCHANGE),
        (has(DELIVERY_LIMIT) && !is_quorum, DELIVERY_LIMIT, DELAYED_RETRY_TYPE),
        (retries, DELAYED_RETRY_TYPE, DELAYED_RETRY_MIN),
    ];
    for (applies, argument, needed) in &companions {
        if *applies && needed.of(queue).is_none() {
            return invalid(argument, &format_args!("{} beside it on a {kind} queue", needed.name));
        }
    }
    let [min, max] = [DELAYED_RETRY_MIN, DELAYED_RETRY_MAX].map(|argument| argument.of(queue)?.as_integer());
    if max.is_some() && max < min {
        return invalid(&DELAYED_RETRY_MAX, &format_args!("at least {}", DELAYED_RETRY_MIN.name));
    }
    if queue.is_replicated() { queue.check_fit_for_replication() } else { Ok(()) }
}

/// Whether a repeated declare must give this argument the same value. As in RabbitMQ, arguments that only other queue
/// types accept are ignored.
fn is_compared(argument: &Argument, current: &QueueDefinition) -> bool {
    let is = |others: [Argument; 2]| others.iter().any(|other| other.name == argument.name);
    if is([QUEUE_TYPE, CONSUMER_TIMEOUT]) || argument.name == STREAM_FILTER_SIZE.name {
        false
    } else if current.kind() == QueueKind::Classic && is([DEAD_LETTER_STRATEGY, DELIVERY_LIMIT]) {
        // In RabbitMQ only quorum queues take these, so they count only for a classic queue that uses them.
        argument.of(current).is_some()
    } else {
        argument.accepted_by.includes(current.kind())
    }
}

/// The arguments that a queue keeps from its declaration. The queue type `undefined` is dropped: tools copy it from a
/// vhost's settings, and it means the same as no type.
pub fn as_declared(arguments: Table<'_>) -> TableBuf {
    let no_type = (QUEUE_TYPE.name.as_bytes(), Value::text("undefined"));
    arguments.iter().filter(|field| *field != no_type).collect()
}

/// Refuses a repeated declare whose arguments differ from those of the existing queue.
pub(super) fn check_equivalent(received: &QueueDefinition, current: &QueueDefinition) -> Result<(), Refusal> {
    let resource = received.resource();
    let [received_type, current_type] =
        [received, current].map(|queue| QUEUE_TYPE.of(queue).unwrap_or(Value::text("classic")));
    resource.check_same(QUEUE_TYPE.name, received_type, current_type)?;
    ALL.iter().filter(|argument| is_compared(argument, current)).try_for_each(|argument| {
        resource.check_same_argument(argument.name, received.arguments.as_table(), current.arguments.as_table())
    })
}
