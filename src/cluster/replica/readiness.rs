//! When one shard of a starting node may serve clients: once its new replicas have caught up and vote.

use crate::id::{Millis, NEVER};
use crate::limits::LEADERLESS_MILLIS;

const CHECK_MILLIS: u64 = 50;

/// The state of the replicas of one shard that do not vote yet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NewReplicas {
    None,
    /// None of them has heard from a leader. Their queues may have lost their majority for good.
    WithoutLeader,
    CatchingUp,
}

/// Decides when a shard has caught up after its node's start.
pub struct ShardReadiness {
    /// `NEVER` before the node's first lease, and once the shard is ready.
    check_at: Millis,
    /// Until then the shard waits for a replica that has no leader.
    waits_for_leaders_until: Millis,
    has_had_lease: bool,
    has_logged_wait: bool,
}

impl ShardReadiness {
    pub fn new() -> Self {
        Self { check_at: NEVER, waits_for_leaders_until: NEVER, has_had_lease: false, has_logged_wait: false }
    }

    pub fn on_lease(&mut self, now: Millis) {
        if !self.has_had_lease {
            self.has_had_lease = true;
            self.check_at = now;
            self.waits_for_leaders_until = now + LEADERLESS_MILLIS;
        }
    }

    pub fn next_deadline(&self) -> Millis {
        self.check_at
    }

    /// Returns true once: when the shard has become ready. `new_replicas` gives `None` while the catalog is not ready.
    pub fn check(&mut self, now: Millis, new_replicas: impl FnOnce() -> Option<NewReplicas>) -> bool {
        if now < self.check_at {
            return false;
        }
        let is_ready = match new_replicas() {
            Some(NewReplicas::None) => true,
            Some(NewReplicas::WithoutLeader) => now >= self.waits_for_leaders_until,
            Some(NewReplicas::CatchingUp) | None => {
                self.waits_for_leaders_until = now + LEADERLESS_MILLIS;
                false
            }
        };
        if !is_ready && !std::mem::replace(&mut self.has_logged_wait, true) {
            tracing::info!("waiting for this node's replicas to catch up");
        }
        self.check_at = if is_ready { NEVER } else { now + CHECK_MILLIS };
        is_ready
    }
}
