//! Counts the connections and sessions of each vhost and user, over all shards, and holds them to their limits. The lock is
//! taken only when one opens or closes, and when a queue is declared.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use crate::id::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quota {
    VhostConnections,
    UserConnections,
    UserSessions,
}

/// How many connections or sessions have ever been opened, and how many of those have closed.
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
pub(super) enum LimitReached {
    Own(u64),
    Node(u64),
}

#[derive(Debug, Default)]
struct QuotaCounts {
    taken: HashMap<(Quota, Name), u64>,
    churn: [Churn; 3],
    declares: u64,
}

#[derive(Clone, Debug, Default)]
pub struct ConnectionQuotas(Arc<Mutex<QuotaCounts>>);

impl ConnectionQuotas {
    /// `limit` is that of the named vhost or user, and `node_limit` that for all of them together.
    pub(super) fn take(
        &self,
        quota: Quota,
        name: &Name,
        limit: Option<u64>,
        node_limit: Option<u64>,
    ) -> Result<QuotaGuard, LimitReached> {
        let (mut counts, key) = (self.counts(), (quota, name.clone()));
        if let Some(limit) = node_limit.filter(|limit| counts.churn[quota as usize].open() >= *limit) {
            return Err(LimitReached::Node(limit));
        }
        if let Some(limit) = limit.filter(|limit| counts.taken.get(&key).unwrap_or(&0) >= limit) {
            return Err(LimitReached::Own(limit));
        }
        *counts.taken.entry(key.clone()).or_default() += 1;
        counts.churn[quota as usize].opened += 1;
        Ok(QuotaGuard { quotas: self.clone(), key })
    }

    pub fn churn(&self, quota: Quota) -> Churn {
        self.counts().churn[quota as usize]
    }

    pub(crate) fn count_declare(&self) {
        self.counts().declares += 1;
    }

    /// How often a queue has been declared, whether it existed or not. Passive declares do not count.
    pub fn declares(&self) -> u64 {
        self.counts().declares
    }

    fn counts(&self) -> MutexGuard<'_, QuotaCounts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Counts one connection or session against its quota, until it is dropped.
#[derive(Debug)]
pub struct QuotaGuard {
    quotas: ConnectionQuotas,
    key: (Quota, Name),
}

impl Drop for QuotaGuard {
    fn drop(&mut self) {
        let mut counts = self.quotas.counts();
        counts.churn[self.key.0 as usize].closed += 1;
        match counts.taken.get_mut(&self.key) {
            Some(taken @ 2..) => *taken -= 1,
            _ => _ = counts.taken.remove(&self.key),
        }
    }
}
