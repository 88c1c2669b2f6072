//! Counts the messages that a shard's queues have dead-lettered or dropped.

use std::ops;

use crate::catalog::QueueSettings;
use crate::queue::dead_letters::DeathReason;
use crate::statistics::CountedQueueType;

/// What a queue does with a message that dies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadLetterStrategy {
    /// The queue has no dead letter exchange, and drops the message.
    Disabled,
    AtMostOnce,
    AtLeastOnce,
}

impl DeadLetterStrategy {
    pub const ALL: [Self; 3] = [Self::Disabled, Self::AtMostOnce, Self::AtLeastOnce];

    fn of(settings: &QueueSettings) -> Self {
        match &settings.dead_letter {
            None => Self::Disabled,
            Some(route) if route.at_least_once => Self::AtLeastOnce,
            Some(_) => Self::AtMostOnce,
        }
    }

    /// The value of the label `dead_letter_strategy` in RabbitMQ's metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Disabled => "disabled",
            Self::AtMostOnce => "at_most_once",
            Self::AtLeastOnce => "at_least_once",
        }
    }
}

const COUNTS: usize = DeathReason::ALL.len() * CountedQueueType::ALL.len() * DeadLetterStrategy::ALL.len();

/// A count for each combination of a reason, a type of queue and a strategy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeathCounts([u64; COUNTS]);

impl Default for DeathCounts {
    fn default() -> Self {
        Self([0; COUNTS])
    }
}

impl DeathCounts {
    fn index(reason: DeathReason, queue_type: CountedQueueType, strategy: DeadLetterStrategy) -> usize {
        let row = reason as usize * CountedQueueType::ALL.len() + queue_type as usize;
        row * DeadLetterStrategy::ALL.len() + strategy as usize
    }

    pub fn count(&mut self, reason: DeathReason, settings: &QueueSettings) {
        self.0[Self::index(reason, settings.kind.counted_as(), DeadLetterStrategy::of(settings))] += 1;
    }

    pub fn get(&self, reason: DeathReason, queue_type: CountedQueueType, strategy: DeadLetterStrategy) -> u64 {
        self.0[Self::index(reason, queue_type, strategy)]
    }
}

impl ops::Add for DeathCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] + other.0[index]))
    }
}
