//! Settles any number of deliveries a few at a time: for an ack or nack with `multiple`, a recover, or a close.
//!
//! Now and then the channel waits until the queues have caught up. Otherwise a queue on a slower shard or node would get
//! more and more settlements in each of its turns.

use super::subscriber::Subscriber;
use crate::command::{BarrierKind, Outbox, Settlement};

/// How many settlements are sent before the channel waits for the queues.
const SETTLEMENTS_AHEAD: usize = 2048;

#[derive(Debug)]
pub struct Settling {
    last_tag: u64,
    settlement: Settlement,
    sent_since_barrier: usize,
}

/// What one step of a long job has led to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// The next step follows when this many answers have come.
    Unfinished {
        open_answers: usize,
    },
}

impl Progress {
    pub const GO_ON: Self = Self::Unfinished { open_answers: 0 };

    pub fn done_if(is_done: bool) -> Self {
        if is_done { Self::Done } else { Self::GO_ON }
    }
}

impl Settling {
    /// For the unsettled deliveries up to `last_tag`.
    pub fn new(last_tag: u64, settlement: Settlement) -> Self {
        Self { last_tag, settlement, sent_since_barrier: 0 }
    }

    pub fn step(&mut self, most: usize, subscriber: &mut Subscriber, outbox: &mut Outbox) -> Progress {
        if subscriber.settle_through(self.last_tag, most, self.settlement, outbox) {
            return Progress::Done;
        }
        self.sent_since_barrier += most;
        if self.sent_since_barrier < SETTLEMENTS_AHEAD {
            return Progress::GO_ON;
        }
        self.sent_since_barrier = 0;
        let open_answers = subscriber.reach.send_barriers(subscriber.channel, BarrierKind::Pace, outbox);
        Progress::Unfinished { open_answers }
    }
}
