//! The reasons for which a connection must stop publishing.

use foldhash::HashMap;

use crate::collections::LazyBox;
use crate::command::{BatchId, Outbox, Pressure};
use crate::id::{SessionId, ShardId};

/// What a client should be told when a memory or disk alarm begins or ends. A short pause for the log is not announced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockingChange {
    Blocked { reason: &'static str },
    Unblocked,
}

#[derive(Debug, Default)]
pub struct BackPressure {
    /// By the shard that throttles and the session whose publish it took. That session may have closed since.
    throttles: LazyBox<HashMap<(ShardId, SessionId), Pressure>>,
    /// How many of the throttles are for an alarm.
    alarms: u32,
    /// The batch with the connection's last publish, while it waits for room in a ring.
    held_up_batch: Option<BatchId>,
}

impl BackPressure {
    #[inline]
    pub fn is_throttled(&self) -> bool {
        self.throttles.existing().is_some_and(|throttles| !throttles.is_empty())
    }

    /// An alarm holds up every session. Any other throttle concerns only the session that it was sent to.
    pub fn holds_up(&self, session: SessionId) -> bool {
        let mut throttled = self.throttles.existing().into_iter().flat_map(HashMap::keys);
        self.alarms > 0 || throttled.any(|(_, other)| *other == session)
    }

    /// The connection's state, as RabbitMQ's management API names it.
    pub fn state(&self) -> &'static str {
        match (self.alarms, self.is_throttled()) {
            (1.., _) => "blocked",
            (0, true) => "flow",
            (0, false) => "running",
        }
    }

    /// A shard begins to throttle a session or, without a `pressure`, stops.
    pub fn set_throttle(
        &mut self,
        shard: ShardId,
        session: SessionId,
        pressure: Option<Pressure>,
    ) -> Option<BlockingChange> {
        let former = match pressure {
            Some(pressure) => self.throttles.get().insert((shard, session), pressure),
            None => self.throttles.get().remove(&(shard, session)),
        };
        let was_blocked = self.alarms > 0;
        let alarm = pressure.and_then(Pressure::alarm);
        self.alarms += u32::from(alarm.is_some());
        self.alarms -= u32::from(former.and_then(Pressure::alarm).is_some());
        match alarm {
            Some(reason) if !was_blocked => Some(BlockingChange::Blocked { reason }),
            None if was_blocked && self.alarms == 0 => Some(BlockingChange::Unblocked),
            _ => None,
        }
    }

    pub fn clear_throttles(&mut self) {
        *self = Self { held_up_batch: self.held_up_batch, ..Self::default() };
    }

    #[inline]
    pub fn held_up_batch(&self) -> Option<BatchId> {
        self.held_up_batch
    }

    #[inline]
    pub fn wait_for(&mut self, batch: BatchId) {
        self.held_up_batch = Some(batch);
    }

    /// Ends the wait if the batch has entered its ring.
    #[inline]
    pub fn check_ring(&mut self, outbox: &Outbox) {
        self.held_up_batch.take_if(|batch| outbox.has_left(*batch));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_hears_of_the_first_alarm_and_of_the_end_of_the_last() {
        let mut back_pressure = BackPressure::default();
        let session = SessionId { shard: ShardId(0), slot: 0, number: 1, serial: 1 };
        let steps = [
            (0, Some(Pressure::Writing)),
            (0, Some(Pressure::LowOnDisk)),
            (1, Some(Pressure::LowOnMemory)),
            (0, None),
            (1, Some(Pressure::Writing)),
        ];
        let changes = steps.map(|(shard, pressure)| back_pressure.set_throttle(ShardId(shard), session, pressure));
        let blocked = BlockingChange::Blocked { reason: "low on disk" };
        assert_eq!(changes, [None, Some(blocked), None, None, Some(BlockingChange::Unblocked)]);
        assert_eq!(back_pressure.state(), "flow");
    }
}
