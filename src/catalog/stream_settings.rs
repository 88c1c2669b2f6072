//! How a stream keeps its messages: its arguments and its policies, resolved into typed values.

use wire::value::Value;

use super::arguments::{self, Argument};
use super::{EffectivePolicies, QueueDefinition};

const DEFAULT_SEGMENT_BYTES: u64 = 500_000_000;
const DEFAULT_FILTER_BYTES: u64 = 16;
/// The units of an age, in seconds. As in RabbitMQ, a month has 30 days and a year 365.
const AGE_UNITS: [(char, u64); 6] =
    [('Y', 365 * 86_400), ('M', 30 * 86_400), ('D', 86_400), ('h', 3600), ('m', 60), ('s', 1)];

/// The settings that are in force for one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamSettings {
    pub max_bytes: Option<u64>,
    /// In milliseconds.
    pub max_age: Option<u64>,
    pub segment_bytes: u64,
    /// The size of a chunk's Bloom filter.
    pub filter_bytes: usize,
}

impl StreamSettings {
    pub const AGE_SYNTAX: &str = "a number with one of the units Y, M, D, h, m and s, such as 7D";

    /// As in RabbitMQ, and unlike for a queue, a policy overrides the stream's own argument.
    pub fn of(stream: &QueueDefinition, policies: &EffectivePolicies) -> Self {
        let value = |argument: Argument| policies.get(argument.policy_key().as_bytes()).or_else(|| argument.of(stream));
        let number = |argument| u64::try_from(value(argument)?.as_integer()?).ok();
        Self {
            max_bytes: number(arguments::MAX_LENGTH_BYTES),
            max_age: value(arguments::MAX_AGE).and_then(Self::parse_age),
            segment_bytes: number(arguments::STREAM_SEGMENT_SIZE).unwrap_or(DEFAULT_SEGMENT_BYTES),
            filter_bytes: number(arguments::STREAM_FILTER_SIZE).unwrap_or(DEFAULT_FILTER_BYTES).clamp(16, 255) as usize,
        }
    }

    /// The milliseconds in an age such as `7D`.
    pub fn parse_age(value: Value<'_>) -> Option<u64> {
        let text = value.as_text()?;
        let (digits, seconds) =
            AGE_UNITS.into_iter().find_map(|(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))?;
        let count = digits.parse::<u64>().ok().filter(|count| *count > 0 && !digits.starts_with('+'))?;
        Some(count.saturating_mul(seconds * 1000))
    }
}
