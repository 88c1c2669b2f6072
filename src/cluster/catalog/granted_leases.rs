//! The leases that the catalog's leader has granted. A node may route messages only while it holds a lease.
//!
//! A change is answered once every node with a lease has applied it. So a client that has seen `bind-ok` can rely on
//! the binding on any node, and a node that is down holds changes up only until its lease has run out.

use std::collections::BTreeMap;

use crate::catalog::Members;
use crate::id::{Millis, NodeId};
use crate::limits::{CUT_OFF_MILLIS, LEASE_MILLIS, SILENCE_MILLIS};

/// A node keeps its lease only if it has applied what the leader had at least this long ago.
const LAG_MILLIS: u64 = 1000;
/// How long changes wait for a node that is catching up, after each sign of progress.
const CATCHUP_MILLIS: u64 = 500;

/// What the leader knows of one node's lease.
#[derive(Clone, Copy, Default)]
struct LeaseHolder {
    until: Millis,
    applied: u64,
    heard_at: Millis,
    is_evicted: bool,
}

/// The leases of all members, as the leader of one term keeps them.
pub struct GrantedLeases {
    term: u64,
    holders: BTreeMap<NodeId, LeaseHolder>,
    applied_everywhere: u64,
    /// The index that a node must have applied to get a lease.
    required_index: u64,
    /// The index that is required from `raise_at` on.
    next_required_index: u64,
    raise_at: Millis,
}

impl GrantedLeases {
    /// Assumes that every member has a lease, since the former leader may have granted leases until it missed its
    /// quorum.
    pub fn new(term: u64, applied: u64, members: &Members, now: Millis) -> Self {
        let holder = LeaseHolder { until: now + SILENCE_MILLIS + LEASE_MILLIS, ..LeaseHolder::default() };
        let holders = members.nodes.keys().map(|node| (*node, holder)).collect();
        Self {
            term,
            holders,
            applied_everywhere: 0,
            required_index: applied,
            next_required_index: applied,
            raise_at: now,
        }
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    /// The index up to which every node with a lease has applied the log.
    pub fn applied_everywhere(&self) -> u64 {
        self.applied_everywhere
    }

    pub fn has_heard_lately(&self, node: NodeId, now: Millis) -> bool {
        self.holders.get(&node).is_some_and(|holder| now < holder.heard_at + SILENCE_MILLIS)
    }

    /// Records how far `node` has applied the log. Returns whether that is far enough for a lease.
    pub fn take_report(&mut self, node: NodeId, applied: u64, now: Millis) -> bool {
        let holder = self.holders.entry(node).or_default();
        let is_current = applied >= self.required_index.max(self.applied_everywhere);
        if is_current {
            holder.until = holder.until.max(now + LEASE_MILLIS);
            holder.is_evicted = false;
        } else if applied > holder.applied {
            holder.until = holder.until.max(now + CATCHUP_MILLIS);
        }
        holder.applied = applied;
        holder.heard_at = now;
        is_current
    }

    /// Takes the leader's own applied index and the time into account. Returns whether [`Self::applied_everywhere`] has
    /// risen.
    pub fn update(&mut self, applied: u64, members: &Members, now: Millis) -> bool {
        if now >= self.raise_at {
            self.required_index = self.next_required_index;
            self.next_required_index = applied;
            self.raise_at = now + LAG_MILLIS;
        }
        self.holders.retain(|node, _| members.nodes.contains_key(node));
        let with_lease = self.holders.values().filter(|holder| now < holder.until);
        let least = with_lease.map(|holder| holder.applied).fold(applied, u64::min);
        let has_risen = least > self.applied_everywhere;
        self.applied_everywhere = self.applied_everywhere.max(least);
        has_risen
    }

    /// Returns, once, a node that has had no lease for so long that it has closed its connections, if it still runs.
    pub fn next_to_evict(&mut self, now: Millis) -> Option<NodeId> {
        let (node, holder) =
            self.holders.iter_mut().find(|(_, holder)| !holder.is_evicted && now > holder.until + CUT_OFF_MILLIS)?;
        holder.is_evicted = true;
        Some(*node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODES: [NodeId; 2] = [NodeId(1), NodeId(2)];

    fn two_nodes() -> Members {
        let mut members = Members::default();
        for name in ["a", "b"] {
            members.add(name.into(), String::new(), 0);
        }
        members
    }

    #[test]
    fn a_change_waits_for_a_silent_node_until_its_lease_has_run_out() {
        let members = two_nodes();
        let mut leases = GrantedLeases::new(2, 5, &members, 0);
        assert!(NODES.into_iter().all(|node| leases.take_report(node, 5, 2000)));
        leases.take_report(NODES[0], 6, 2100);
        leases.update(6, &members, 1999 + LEASE_MILLIS);
        assert_eq!(leases.applied_everywhere, 5);
        leases.update(6, &members, 2000 + LEASE_MILLIS);
        assert_eq!(leases.applied_everywhere, 6);
        assert!(!leases.take_report(NODES[1], 5, 2001 + LEASE_MILLIS));
    }

    #[test]
    fn a_node_that_reports_but_applies_nothing_loses_its_lease() {
        let members = two_nodes();
        let mut leases = GrantedLeases::new(2, 5, &members, 0);
        for now in (0..10_000).step_by(250) {
            leases.take_report(NODES[0], 6, now);
            leases.take_report(NODES[1], 5, now);
            leases.update(6, &members, now);
        }
        assert_eq!(leases.applied_everywhere, 6);
    }
}
