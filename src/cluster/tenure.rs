//! This node's own lease, and what becomes of the node without one.
//!
//! Without a lease its connections wait. If that lasts they are closed, before the others take their exclusive queues
//! away. The node takes no new lease until the catalog has forgotten those too.

use crate::command::{ClusterCommand, Command, Outbox};
use crate::id::{Millis, NEVER, ShardId};
use crate::limits::{CUT_OFF_MILLIS, LEASE_MILLIS};

pub struct Tenure {
    /// `None` before the first lease, and while it is cut off.
    until: Option<Millis>,
    pub is_cut_off: bool,
    /// The proposal that must be decided before it takes a lease.
    pub awaits: u64,
}

impl Tenure {
    pub fn new(awaits: u64) -> Self {
        Self { until: None, is_cut_off: false, awaits }
    }

    pub fn has_lease(&self, now: Millis) -> bool {
        self.until.is_some_and(|until| now < until)
    }

    pub fn cut_off_at(&self) -> Millis {
        self.until.map_or(NEVER, |until| until + CUT_OFF_MILLIS)
    }

    /// `asked_at` is when the report was sent that the lease answers.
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

    pub fn cut_off(&mut self, outbox: &mut Outbox) {
        tracing::error!("cut off from most of the cluster: closing all connections");
        (self.until, self.is_cut_off) = (None, true);
        tell_shards(|| ClusterCommand::CutOff, outbox);
    }
}

fn tell_shards(command: impl Fn() -> ClusterCommand, outbox: &mut Outbox) {
    ShardId::all(outbox.shards()).for_each(|shard| outbox.send(shard, Command::Cluster(command())));
}
