//! How long a client may leave a delivery unsettled before its session is closed.
//!
//! A delivery only notes its [`AckDeadline`]. The connection remembers the earliest one, and looks through its
//! unsettled deliveries when that has passed, which for a client that acks is about once per timeout.

use wire::value::{Table, Value};

use crate::catalog::arguments::CONSUMER_TIMEOUT;
use crate::catalog::{QueueDefinition, Topology};
use crate::client::ClientSettings;
use crate::id::Millis;
use crate::refusal::Refusal;
use crate::refusal::RefusalKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AckTimeout(Millis);

impl AckTimeout {
    pub const NONE: Self = Self(Millis::MAX);

    /// The consumer's argument wins over the queue's argument or policy, which wins over the broker's setting. 0 means none.
    pub fn find(
        consumer: Table<'_>,
        queue: &QueueDefinition,
        topology: &Topology,
        settings: &ClientSettings,
    ) -> Result<Self, Refusal> {
        let (name, rule) = (CONSUMER_TIMEOUT.name, CONSUMER_TIMEOUT.rule);
        let own = consumer.get(name);
        if own.is_some_and(|value| !rule.allows(value)) {
            let reason = format!("invalid arg '{name}' for a consumer: expected {rule}");
            return Err(RefusalKind::Invalid.because(reason));
        }
        let policies = topology.policies().for_queue(queue);
        let argument = own.or_else(|| policies.resolve(&CONSUMER_TIMEOUT, queue)).and_then(Value::as_integer);
        Ok(match argument.map_or(settings.consumer_timeout_millis, i64::unsigned_abs) {
            0 => Self::NONE,
            millis => Self(millis),
        })
    }

    pub fn millis(self) -> Option<u64> {
        (self != Self::NONE).then_some(self.0)
    }

    #[inline]
    pub fn starting(self, now: Millis) -> AckDeadline {
        AckDeadline { at: now.saturating_add(self.0), timeout: self }
    }

    /// In RabbitMQ's words, which clients and their users search for.
    pub fn exceeded_on(self, session_number: u16) -> Refusal {
        RefusalKind::OverLimit.because(format!(
            "delivery acknowledgement on channel {session_number} timed out. Timeout value used: {} ms. This timeout value \
             can be configured, see consumers doc guide to learn more",
            self.0
        ))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AckDeadline {
    pub at: Millis,
    pub timeout: AckTimeout,
}
