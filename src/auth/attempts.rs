//! Counts the logins of a node.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginProtocol {
    Amqp091,
    Amqp10,
    Http,
    Stomp,
    Stream,
    Mqtt,
}

impl LoginProtocol {
    pub const ALL: [Self; 6] = [Self::Amqp091, Self::Amqp10, Self::Http, Self::Stomp, Self::Stream, Self::Mqtt];

    /// The name in RabbitMQ's API and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amqp091 => "amqp091",
            Self::Amqp10 => "amqp10",
            Self::Http => "http",
            Self::Stomp => "stomp",
            Self::Stream => "stream",
            Self::Mqtt => "mqtt",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptCounts {
    pub succeeded: u64,
    pub failed: u64,
}

/// The counters of each protocol. All clones share them.
#[derive(Clone, Debug, Default)]
pub struct LoginAttempts {
    succeeded: Arc<[AtomicU64; LoginProtocol::ALL.len()]>,
    failed: Arc<[AtomicU64; LoginProtocol::ALL.len()]>,
}

impl LoginAttempts {
    pub fn record<T, E>(&self, protocol: LoginProtocol, outcome: &Result<T, E>) {
        let counters = if outcome.is_ok() { &self.succeeded } else { &self.failed };
        counters[protocol as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub fn of(&self, protocol: LoginProtocol) -> AttemptCounts {
        AttemptCounts {
            succeeded: self.succeeded[protocol as usize].load(Ordering::Relaxed),
            failed: self.failed[protocol as usize].load(Ordering::Relaxed),
        }
    }

    pub fn reset(&self) {
        for counter in self.succeeded.iter().chain(self.failed.iter()) {
            counter.store(0, Ordering::Relaxed);
        }
    }
}
