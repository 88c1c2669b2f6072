//! How a queue behaves: its arguments and its policies, resolved into typed values.

use wire::value::Value;

use super::arguments::{self, Argument};
use super::{EffectivePolicies, QueueDefinition};
use crate::message::Message;
use crate::statistics::CountedQueueType;

/// A quorum queue's delivery limit, unless it is given one.
const DEFAULT_DELIVERY_LIMIT: i64 = 20;
/// The highest priority that a quorum queue treats as normal.
const NORMAL_PRIORITY: u8 = 4;

/// The type of a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum QueueKind {
    #[default]
    Classic,
    Quorum,
    /// The hidden queue in which a delayed exchange keeps its messages.
    Delay,
    Stream,
}

impl QueueKind {
    /// Parses one of the types that a client can ask for.
    pub fn parse(name: &str) -> Option<Self> {
        [Self::Classic, Self::Quorum, Self::Stream].into_iter().find(|kind| kind.name() == name)
    }

    pub fn counted_as(self) -> CountedQueueType {
        match self {
            Self::Classic | Self::Delay => CountedQueueType::Classic,
            Self::Quorum => CountedQueueType::Quorum,
            Self::Stream => CountedQueueType::Stream,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Delay => "delay",
            Self::Stream => "stream",
        }
    }
}

/// What a queue does with a publish when it is at its length limit (`x-overflow`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

/// Where a queue sends its dead letters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterRoute {
    pub exchange: Box<[u8]>,
    /// With `None`, a dead letter keeps its own routing keys.
    pub routing_key: Option<Box<[u8]>>,
    /// Whether the queue keeps a dead letter until its targets have taken it.
    pub at_least_once: bool,
}

/// Which requeued messages wait before they are delivered again, and for how long (`x-delayed-retry-*`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetrySettings {
    delays_failed: bool,
    delays_returned: bool,
    min_millis: u64,
    max_millis: u64,
}

/// The settings that are in force for one queue. All times are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueSettings {
    pub kind: QueueKind,
    pub single_active_consumer: bool,
    pub expires: Option<u64>,
    pub message_ttl: Option<u64>,
    pub exact_expiry: bool,
    pub dead_letter: Option<DeadLetterRoute>,
    pub max_length: Option<u64>,
    pub max_length_bytes: Option<u64>,
    pub overflow: Overflow,
    pub max_priority: u8,
    pub delivery_limit: Option<u64>,
    pub retry: Option<RetrySettings>,
    pub deduplication_window: Option<u64>,
}

impl QueueSettings {
    pub fn of(queue: &QueueDefinition, policies: &EffectivePolicies) -> Self {
        let value = |argument: Argument| policies.resolve(&argument, queue);
        let integer = |argument| value(argument)?.as_integer();
        let number = |argument| u64::try_from(integer(argument)?).ok();
        let word = |argument| value(argument)?.as_text();
        let bytes = |argument| value(argument)?.as_string().map(Box::from);
        let flag = |argument| value(argument) == Some(Value::Bool(true));
        let kind = queue.kind();
        let retry_type = word(arguments::DELAYED_RETRY_TYPE).filter(|word| *word != "disabled");
        let default_limit = (kind == QueueKind::Quorum).then_some(DEFAULT_DELIVERY_LIMIT);
        Self {
            kind,
            single_active_consumer: flag(arguments::SINGLE_ACTIVE_CONSUMER),
            expires: number(arguments::EXPIRES),
            message_ttl: number(arguments::MESSAGE_TTL),
            exact_expiry: flag(arguments::EXACT_EXPIRY),
            dead_letter: bytes(arguments::DEAD_LETTER_EXCHANGE).map(|exchange| DeadLetterRoute {
                exchange,
                routing_key: bytes(arguments::DEAD_LETTER_ROUTING_KEY),
                at_least_once: word(arguments::DEAD_LETTER_STRATEGY) == Some("at-least-once"),
            }),
            max_length: number(arguments::MAX_LENGTH),
            max_length_bytes: number(arguments::MAX_LENGTH_BYTES),
            overflow: match word(arguments::OVERFLOW) {
                Some("reject-publish") => Overflow::RejectPublish,
                Some("reject-publish-dlx") => Overflow::RejectPublishDlx,
                _ => Overflow::DropHead,
            },
            max_priority: number(arguments::MAX_PRIORITY).unwrap_or(0) as u8,
            delivery_limit: integer(arguments::DELIVERY_LIMIT).or(default_limit).and_then(|it| it.try_into().ok()),
            retry: retry_type.zip(number(arguments::DELAYED_RETRY_MIN)).map(|(word, min_millis)| RetrySettings {
                delays_failed: word != "returned",
                delays_returned: word != "failed",
                min_millis,
                max_millis: number(arguments::DELAYED_RETRY_MAX).unwrap_or(min_millis),
            }),
            deduplication_window: number(arguments::DEDUPLICATION_WINDOW),
        }
    }

    /// Whether the queue is a plain FIFO, with no feature that reorders, expires or limits its messages.
    pub fn is_plain(&self) -> bool {
        *self == Self { single_active_consumer: self.single_active_consumer, ..Self::default() }
    }

    #[inline]
    pub fn priority_of(&self, message: &Message) -> u8 {
        match self.kind {
            QueueKind::Quorum => (message.priority() > NORMAL_PRIORITY).into(),
            _ => message.priority().min(self.max_priority),
        }
    }

    /// The lower of the message's and the queue's time to live. A delayed message's own TTL starts only when it reaches
    /// a real queue.
    #[inline]
    pub fn ttl_of(&self, message: &Message) -> Option<u64> {
        let own = message.expiration().filter(|_| self.kind != QueueKind::Delay);
        own.into_iter().chain(self.message_ttl).min()
    }

    #[inline]
    pub fn is_exceeded_by(&self, count: u64, body_bytes: u64) -> bool {
        self.max_length.is_some_and(|max| count > max) || self.max_length_bytes.is_some_and(|max| body_bytes > max)
    }

    /// Whether the queue keeps each dead letter until its targets have taken it.
    pub fn holds_dead_letters(&self) -> bool {
        self.dead_letter.as_ref().is_some_and(|route| route.at_least_once)
    }

    /// Whether the queue may write a message to the log again after its arrival.
    pub fn moves_messages(&self) -> bool {
        self.dead_letter.is_some() || self.retry.is_some() || self.exact_expiry || self.kind == QueueKind::Delay
    }

    /// Whether the queue stores deadlines even for messages that have no expiration of their own.
    pub fn sets_deadlines(&self) -> bool {
        self.message_ttl.or(self.deduplication_window).is_some()
            || self.retry.is_some()
            || self.kind == QueueKind::Delay
    }

    pub fn counts_deliveries(&self) -> bool {
        self.kind == QueueKind::Quorum || self.retry.is_some() || self.delivery_limit.is_some()
    }

    /// How long a requeued message waits, given its delivery count after the requeue. `None` if it does not wait.
    pub fn retry_wait(&self, has_failed: bool, delivery_count: u32) -> Option<u64> {
        let retry = self.retry.filter(|retry| if has_failed { retry.delays_failed } else { retry.delays_returned })?;
        Some(retry.min_millis.saturating_mul(delivery_count.into()).min(retry.max_millis))
    }
}
