//! When and how a consumer settles its deliveries: by ack or nack, and singly or several at once.

use crate::Workload;

pub struct Settlement {
    /// The outcome that the flags ask for.
    outcome: Outcome,
    /// Whether a redelivery is acked in spite of `outcome`.
    acks_redeliveries: bool,
    /// How many deliveries one ack or nack covers.
    batch_size: u32,
    /// The deliveries of this connection that have been handled, and not yet settled.
    unsettled: u32,
    is_last_redelivered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Ack,
    Requeue,
    Discard,
}

/// An ack or a nack that is to be sent. It covers all unsettled deliveries.
#[derive(Clone, Copy)]
pub struct DueSettlement {
    pub outcome: Outcome,
    pub deliveries: u32,
}

impl Settlement {
    /// Returns `None` if the workload consumes without acknowledgements.
    pub fn new(workload: &Workload) -> Option<Self> {
        let outcome = match (workload.nack, workload.requeue) {
            (false, _) => Outcome::Ack,
            (true, true) => Outcome::Requeue,
            (true, false) => Outcome::Discard,
        };
        (!workload.autoack).then_some(Self {
            outcome,
            acks_redeliveries: false,
            batch_size: workload.multi_ack_every,
            unsettled: 0,
            is_last_redelivered: false,
        })
    }

    /// Whether messages go back to the queue again and again.
    pub fn requeues_forever(&self) -> bool {
        self.outcome == Outcome::Requeue && !self.acks_redeliveries
    }

    pub fn ack_redeliveries(&mut self) {
        self.acks_redeliveries = true;
    }

    #[inline]
    pub fn add(&mut self, redelivered: bool) -> Option<DueSettlement> {
        self.is_last_redelivered = redelivered;
        self.unsettled += 1;
        if self.unsettled >= self.batch_size { self.flush() } else { None }
    }

    /// Makes all unsettled deliveries due.
    #[inline]
    pub fn flush(&mut self) -> Option<DueSettlement> {
        let outcome = if self.acks_redeliveries && self.is_last_redelivered { Outcome::Ack } else { self.outcome };
        let deliveries = std::mem::take(&mut self.unsettled);
        (deliveries > 0).then_some(DueSettlement { outcome, deliveries })
    }

    /// Forgets the deliveries of a connection that is lost.
    pub fn reset(&mut self) {
        self.unsettled = 0;
    }
}
