//! How many connections and channels each vhost and user has, over all shards, and how many have come and gone.
//! Only opening or closing one and declaring a queue look here.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use crate::id::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quota {
    VhostConnections,
    UserConnections,
    UserChannels,
}

/// How many seats have ever been taken, and how many of those are free again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Churn {
    pub opened: u64,
    pub closed: u64,
}

impl Churn {
    pub fn open(self) -> u64 {
        self.opened - self.closed
    }
}

/// The limit that keeps one more from being opened.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reached {
    OwnLimit(u64),
    NodeLimit(u64),
}

#[derive(Debug, Default)]
struct Counts {
    taken: HashMap<(Quota, Name), u64>,
    churn: [Churn; 3],
    declares: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Census(Arc<Mutex<Counts>>);

impl Census {
    /// `limit` is that of the named vhost or user, and `node_limit` that for all of them together.
    pub(super) fn take(
        &self,
        quota: Quota,
        name: &Name,
        limit: Option<u64>,
        node_limit: Option<u64>,
    ) -> Result<Seat, Reached> {
        let (mut counts, key) = (self.counts(), (quota, name.clone()));
        if let Some(limit) = node_limit.filter(|limit| counts.churn[quota as usize].open() >= *limit) {
            return Err(Reached::NodeLimit(limit));
        }
        if let Some(limit) = limit.filter(|limit| counts.taken.get(&key).unwrap_or(&0) >= limit) {
            return Err(Reached::OwnLimit(limit));
        }
        *counts.taken.entry(key.clone()).or_default() += 1;
        counts.churn[quota as usize].opened += 1;
        Ok(Seat { census: self.clone(), key })
    }

    pub fn churn(&self, quota: Quota) -> Churn {
        self.counts().churn[quota as usize]
    }

    pub(super) fn count_declare(&self) {
        self.counts().declares += 1;
    }

    /// How often a queue has been declared, whether it existed or not. Passive declares do not count.
    pub fn declares(&self) -> u64 {
        self.counts().declares
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Counts until it is dropped.
#[derive(Debug)]
pub struct Seat {
    census: Census,
    key: (Quota, Name),
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut counts = self.census.counts();
        counts.churn[self.key.0 as usize].closed += 1;
        match counts.taken.get_mut(&self.key) {
            Some(taken @ 2..) => *taken -= 1,
            _ => _ = counts.taken.remove(&self.key),
        }
    }
}
