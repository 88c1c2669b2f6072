//! This node's own lease, and what becomes of the node without one.
//!
//! Without a lease the node's connections wait. If that lasts, the node is cut off: it closes its connections before
//! the other nodes delete their exclusive queues. It takes no new lease until the catalog has forgotten those queues
//! too.

use crate::command::{ClusterCommand, Command, Outbox};
use crate::id::{Millis, NEVER, ShardId};
use crate::limits::{CUT_OFF_MILLIS, LEASE_MILLIS};

/// The time until which this node may route messages by its copy of the catalog.
pub struct NodeLease {
    /// `None` before the first lease, and while the node is cut off.
    until: Option<Millis>,
    is_cut_off: bool,
    awaited_proposal: u64,
}

impl NodeLease {
    pub fn new(awaited_proposal: u64) -> Self {
        Self { until: None, is_cut_off: false, awaited_proposal }
    }

    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    /// The number of the proposal that must be decided before the node takes a lease.
    pub fn awaited_proposal(&self) -> u64 {
        self.awaited_proposal
    }

    pub fn has_lease(&self, now: Millis) -> bool {
        self.until.is_some_and(|until| now < until)
    }

    pub fn cut_off_at(&self) -> Millis {
        self.until.map_or(NEVER, |until| until + CUT_OFF_MILLIS)
    }

    /// Takes a lease from the leader. `asked_at` is when this node sent the report that the lease answers.
    pub fn renew(&mut self, asked_at: Millis, now: Millis, outbox: &mut Outbox) {
        let until = asked_at + LEASE_MILLIS;
        if asked_at <= now && now < until.min(self.cut_off_at()) && Some(until) > self.until {
            if std::mem::take(&mut self.is_cut_off) {
                tracing::warn!("back in touch with the cluster: clients are served again");
            }
            self.until = Some(until);
            tell_shards(|| ClusterCommand::Lease(until), outbox);
        }
    }

    /// Has the shards close all connections. `eviction` is the number of the proposal that evicts this node.
    pub fn cut_off(&mut self, eviction: u64, outbox: &mut Outbox) {
        tracing::error!("cut off from most of the cluster: closing all connections");
        self.until = None;
        self.is_cut_off = true;
        self.awaited_proposal = eviction;
        tell_shards(|| ClusterCommand::CutOff, outbox);
    }
}

fn tell_shards(command: impl Fn() -> ClusterCommand, outbox: &mut Outbox) {
    for shard in ShardId::all(outbox.shards()) {
        outbox.send(shard, Command::Cluster(command()));
    }
}
