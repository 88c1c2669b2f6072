//! The consumers that a queue has lost with a broken proxy session, and that may still be alive on their node.
//!
//! While a queue has absent consumers it counts as in use: it is not auto-deleted and does not expire. Consumers are
//! absent until they consume again, their node has been reachable for a while, or the cluster has evicted their node.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::cluster::context::ClusterContext;
use crate::collections::Timers;
use crate::command::ToQueue;
use crate::id::{Millis, NEVER, NodeId, QueueId};

/// How long a reachable node has to bring its consumers back.
const RETURN_MILLIS: u64 = 10_000;
const EXPIRIES_PER_TURN: usize = 256;

/// For each queue of a shard, the nodes whose consumers the queue waits for.
#[derive(Default)]
pub struct AbsentConsumers {
    awaited: BTreeSet<(QueueId, NodeId)>,
    /// When a queue stops waiting for the consumers of a node. An unreachable node has no timer.
    timers: Timers<(QueueId, NodeId)>,
}

impl AbsentConsumers {
    pub fn add(&mut self, queue: QueueId, node: NodeId, context: &mut ClusterContext<'_>) {
        self.awaited.insert((queue, node));
        self.restart_timer(queue, node, context);
        context.tell(queue, ToQueue::HasAbsentConsumers(true));
    }

    pub fn remove(&mut self, queue: QueueId, node: NodeId, context: &mut ClusterContext<'_>) {
        if !self.awaited.remove(&(queue, node)) {
            return;
        }
        self.timers.cancel((queue, node));
        if self.awaited.range(keys_of(queue)).next().is_none() {
            context.tell(queue, ToQueue::HasAbsentConsumers(false));
        }
    }

    /// Forgets the absent consumers of a queue that stops running on this node.
    pub fn forget(&mut self, queue: QueueId) {
        for key in self.awaited.extract_if(keys_of(queue), |_| true) {
            self.timers.cancel(key);
        }
    }

    /// Starts the wait anew for each node that has connected, disconnected or been evicted.
    pub fn restart_timers(&mut self, has_changed: impl Fn(NodeId) -> bool, context: &ClusterContext<'_>) {
        for (queue, node) in Vec::from_iter(self.awaited.iter().copied().filter(|(_, node)| has_changed(*node))) {
            self.restart_timer(queue, node, context);
        }
    }

    fn restart_timer(&mut self, queue: QueueId, node: NodeId, context: &ClusterContext<'_>) {
        let deadline = if !context.membership.may_have_clients(node) {
            context.now
        } else if context.peer_outbox.reaches(node) {
            context.now + RETURN_MILLIS
        } else {
            NEVER
        };
        self.timers.cancel((queue, node));
        self.timers.schedule((queue, node), deadline);
    }

    pub fn next_deadline(&self) -> Millis {
        self.timers.next_deadline()
    }

    pub fn remove_overdue(&mut self, context: &mut ClusterContext<'_>) {
        for (queue, node) in self.timers.take_due(context.now, EXPIRIES_PER_TURN) {
            self.remove(queue, node, context);
        }
    }
}

fn keys_of(queue: QueueId) -> RangeInclusive<(QueueId, NodeId)> {
    (queue, NodeId(0))..=(queue, NodeId(u16::MAX))
}
