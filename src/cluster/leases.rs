//! Which nodes may route, as the catalog's leader keeps track of it.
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

#[derive(Clone, Copy, Default)]
struct Holder {
    until: Millis,
    applied: u64,
    heard_at: Millis,
    is_evicted: bool,
}

pub struct Leases {
    pub term: u64,
    holders: BTreeMap<NodeId, Holder>,
    pub everywhere: u64,
    /// What a node must have applied to get a lease, and what it must from `raise_at` on.
    bars: [u64; 2],
    raise_at: Millis,
}

impl Leases {
    /// The former leader may have granted leases until it missed its quorum.
    pub fn new(term: u64, applied: u64, members: &Members, now: Millis) -> Self {
        let holder = Holder { until: now + SILENCE_MILLIS + LEASE_MILLIS, ..Holder::default() };
        let holders = members.nodes.keys().map(|node| (*node, holder)).collect();
        Self { term, holders, everywhere: 0, bars: [applied; 2], raise_at: now }
    }

    pub fn has_heard_lately(&self, node: NodeId, now: Millis) -> bool {
        self.holders.get(&node).is_some_and(|holder| now < holder.heard_at + SILENCE_MILLIS)
    }

    /// Returns whether the node has earned a lease.
    pub fn take_report(&mut self, node: NodeId, applied: u64, now: Millis) -> bool {
        let holder = self.holders.entry(node).or_default();
        let is_current = applied >= self.bars[0].max(self.everywhere);
        if is_current {
            (holder.until, holder.is_evicted) = (holder.until.max(now + LEASE_MILLIS), false);
        } else if applied > holder.applied {
            holder.until = holder.until.max(now + CATCHUP_MILLIS);
        }
        (holder.applied, holder.heard_at) = (applied, now);
        is_current
    }

    /// Returns whether more has been applied everywhere.
    pub fn review(&mut self, applied: u64, members: &Members, now: Millis) -> bool {
        if now >= self.raise_at {
            (self.bars, self.raise_at) = ([self.bars[1], applied], now + LAG_MILLIS);
        }
        self.holders.retain(|node, _| members.nodes.contains_key(node));
        let least = self.holders.values().filter(|it| now < it.until).map(|it| it.applied).fold(applied, u64::min);
        let has_risen = least > self.everywhere;
        self.everywhere = self.everywhere.max(least);
        has_risen
    }

    /// A node that has had no lease for so long that it has closed its connections, if it still runs.
    pub fn next_to_evict(&mut self, now: Millis) -> Option<NodeId> {
        let (node, holder) =
            self.holders.iter_mut().find(|(_, it)| !it.is_evicted && now > it.until + CUT_OFF_MILLIS)?;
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
        ["a", "b"].into_iter().for_each(|name| _ = members.add(name.into(), String::new(), 0));
        members
    }

    #[test]
    fn a_change_waits_for_a_silent_node_until_its_lease_has_run_out() {
        let members = two_nodes();
        let mut leases = Leases::new(2, 5, &members, 0);
        assert!(NODES.into_iter().all(|node| leases.take_report(node, 5, 2000)));
        leases.take_report(NODES[0], 6, 2100);
        leases.review(6, &members, 1999 + LEASE_MILLIS);
        assert_eq!(leases.everywhere, 5);
        leases.review(6, &members, 2000 + LEASE_MILLIS);
        assert_eq!(leases.everywhere, 6);
        assert!(!leases.take_report(NODES[1], 5, 2001 + LEASE_MILLIS));
    }

    #[test]
    fn a_node_that_reports_but_applies_nothing_loses_its_lease() {
        let members = two_nodes();
        let mut leases = Leases::new(2, 5, &members, 0);
        for now in (0..10_000).step_by(250) {
            leases.take_report(NODES[0], 6, now);
            leases.take_report(NODES[1], 5, now);
            leases.review(6, &members, now);
        }
        assert_eq!(leases.everywhere, 6);
    }
}
