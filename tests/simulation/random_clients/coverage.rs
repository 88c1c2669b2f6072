//! Counts how often the runs reach each situation that they are meant to test.

use std::collections::BTreeMap;

macro_rules! situations {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Situation { $($name),* }

        const ALL: &[Situation] = &[$(Situation::$name),*];
    };
}

situations! {
    FullRing, HeldBatch, HeldBackPublisher, Migration, ShortWrite, CongestedSocket, Blocked, LostClient, Eviction,
    Confirm, Nack, Commit, Rollback, Delivery, Redelivery, Get, FullPrefetch, FullGlobalPrefetch, Purge, Delete,
    MissingQueue, CancelByBroker, AckForDeletedQueue, Quiescence, IdleConsumer, OwedMessage,
    // Only AMQP 1.0 clients reach the rest.
    AcceptedPublish, RejectedPublish, ReleasedPublish, AbortedTransfer, TransferOverManyFrames, LoweredCredit, Drain,
    DeliveryInNarrowWindow, AcceptedDelivery, RejectedDelivery, ReleasedDelivery, ModifiedDelivery, Detach,
    DetachByBroker, SessionEnd, Amqp10Close, Amqp10Eviction, Amqp10LostClient,
}

#[derive(Debug, Default)]
pub struct Coverage(BTreeMap<Situation, u64>);

impl Coverage {
    pub fn note(&mut self, situation: Situation) {
        self.note_if(true, situation);
    }

    pub fn note_if(&mut self, is_so: bool, situation: Situation) {
        if is_so {
            *self.0.entry(situation).or_default() += 1;
        }
    }

    pub fn add(&mut self, other: Self) {
        for (situation, count) in other.0 {
            *self.0.entry(situation).or_default() += count;
        }
    }

    pub fn never_reached(&self) -> Vec<Situation> {
        ALL.iter().copied().filter(|situation| !self.0.contains_key(situation)).collect()
    }
}
