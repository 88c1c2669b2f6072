//! Counts the connections and sessions of each vhost and user, over all shards, and holds them to their limits. The lock is
//! taken only when one opens or closes, and when a queue is declared.

use std::fmt;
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
    /// Each count with what all of its guards share.
    taken: HashMap<(Quota, Name), (u64, Arc<QuotaHolder>)>,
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
        if let Some(limit) = limit.filter(|limit| counts.taken.get(&key).map_or(0, |(taken, _)| *taken) >= *limit) {
            return Err(LimitReached::Own(limit));
        }
        counts.churn[quota as usize].opened += 1;
        let first = || (0, QuotaHolder { quotas: self.clone(), key: key.clone() }.into());
        let (taken, holder) = counts.taken.entry(key.clone()).or_insert_with(first);
        *taken += 1;
        Ok(QuotaGuard(holder.clone()))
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

/// A vhost or a user, and one of its quotas.
struct QuotaHolder {
    quotas: ConnectionQuotas,
    key: (Quota, Name),
}

/// Leaves out the counts, which have this holder among them.
impl fmt::Debug for QuotaHolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key.fmt(f)
    }
}

/// Counts one connection or session against its quota, until it is dropped.
#[derive(Debug)]
pub struct QuotaGuard(Arc<QuotaHolder>);

impl Drop for QuotaGuard {
    fn drop(&mut self) {
        let (mut counts, key) = (self.0.quotas.counts(), &self.0.key);
        counts.churn[key.0 as usize].closed += 1;
        match counts.taken.get_mut(key) {
            Some((taken @ 2.., _)) => *taken -= 1,
            _ => _ = counts.taken.remove(key),
        }
    }
}
