//! Settles any number of deliveries a few at a time: for a client that settles many at once, or a session that closes.
//!
//! Now and then the session waits until the queues have caught up. Otherwise a queue on a slower shard or node would get
//! more and more settlements in each of its turns.

use super::job::JobProgress;
use super::subscriber::Subscriber;
use crate::command::{BarrierKind, Outbox, Settlement};

/// How many settlements are sent before the session waits for the queues.
const SETTLEMENTS_AHEAD: usize = 2048;

#[derive(Debug)]
pub struct BulkSettlement {
    last_tag: u64,
    settlement: Settlement,
    sent_since_barrier: usize,
}

impl BulkSettlement {
    /// For the unsettled deliveries up to `last_tag`.
    pub fn new(last_tag: u64, settlement: Settlement) -> Self {
        Self { last_tag, settlement, sent_since_barrier: 0 }
    }

    pub fn step(&mut self, most: usize, subscriber: &mut Subscriber, outbox: &mut Outbox) -> JobProgress {
        if subscriber.settle_through(self.last_tag, most, self.settlement, outbox) {
            return JobProgress::Done;
        }
        self.sent_since_barrier += most;
        if self.sent_since_barrier < SETTLEMENTS_AHEAD {
            return JobProgress::GO_ON;
        }
        self.sent_since_barrier = 0;
        let open_answers = subscriber.used_shards.send_barriers(subscriber.session(), BarrierKind::Pace, outbox);
        JobProgress::Unfinished { open_answers }
    }
}
