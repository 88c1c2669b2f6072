//! How often the runs have reached each of the situations that they are there for.

use std::collections::BTreeMap;

macro_rules! situations {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Situation { $($name),* }

        const ALL: &[Situation] = &[$(Situation::$name),*];
    };
}

situations! {
    FullRing, HeldBatch, HeldBackPublisher, Move, ShortWrite, CongestedSocket, Blocked, Vanishing, Eviction,
    Confirm, Nack, Commit, Rollback, Delivery, Redelivery, Get, FullPrefetch, FullGlobalPrefetch, Purge, Delete,
    MissingQueue, CancelByBroker, AckForDoomedQueue, Rest, IdleConsumer, OwedMessage,
}

#[derive(Debug, Default)]
pub struct Sightings(BTreeMap<Situation, u64>);

impl Sightings {
    pub fn note(&mut self, situation: Situation) {
        self.note_if(true, situation);
    }

    pub fn note_if(&mut self, is_so: bool, situation: Situation) {
        if is_so {
            *self.0.entry(situation).or_default() += 1;
        }
    }

    pub fn add(&mut self, other: Self) {
        other.0.into_iter().for_each(|(situation, count)| *self.0.entry(situation).or_default() += count);
    }

    pub fn never_seen(&self) -> Vec<Situation> {
        ALL.iter().copied().filter(|situation| !self.0.contains_key(situation)).collect()
    }
}
