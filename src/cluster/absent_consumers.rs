//! The consumers that a queue has lost with a broken session, and that may still be alive on their node.
//!
//! While a queue has any, it counts as in use: it is not auto-deleted and does not expire. They are absent until they
//! consume again, their node has been within reach for a while, or the cluster has evicted that node.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::context::ClusterContext;
use crate::command::ToQueue;
use crate::id::{Millis, NEVER, NodeId, QueueId};

/// How long a node that is within reach has to bring its consumers back.
const RETURN_MILLIS: u64 = 10_000;
const ENDS_PER_TURN: usize = 256;

#[derive(Default)]
pub struct AbsentConsumers {
    /// When a queue stops waiting for the consumers of a node.
    deadlines: BTreeMap<(QueueId, NodeId), Millis>,
    by_time: BTreeSet<(Millis, QueueId, NodeId)>,
}

impl AbsentConsumers {
    pub fn add(&mut self, queue: QueueId, node: NodeId, context: &mut ClusterContext<'_>) {
        self.set_deadline(queue, node, context);
        context.tell(queue, ToQueue::HasAbsentConsumers(true));
    }

    pub fn remove(&mut self, queue: QueueId, node: NodeId, context: &mut ClusterContext<'_>) {
        let Some(deadline) = self.deadlines.remove(&(queue, node)) else { return };
        self.by_time.remove(&(deadline, queue, node));
        if self.deadlines.range(keys_of(queue)).next().is_none() {
            context.tell(queue, ToQueue::HasAbsentConsumers(false));
        }
    }

    /// The queue stops running on this node.
    pub fn forget(&mut self, queue: QueueId) {
        for ((_, node), deadline) in self.deadlines.extract_if(keys_of(queue), |_, _| true) {
            self.by_time.remove(&(deadline, queue, node));
        }
    }

    /// Starts the wait anew for each node that has come or gone.
    pub fn review(&mut self, has_changed: impl Fn(NodeId) -> bool, context: &ClusterContext<'_>) {
        for (queue, node) in Vec::from_iter(self.deadlines.keys().copied().filter(|(_, node)| has_changed(*node))) {
            self.set_deadline(queue, node, context);
        }
    }

    fn set_deadline(&mut self, queue: QueueId, node: NodeId, context: &ClusterContext<'_>) {
        let deadline = if !context.membership.may_have_clients(node) {
            context.now
        } else if context.post.reaches(node) {
            context.now + RETURN_MILLIS
        } else {
            NEVER
        };
        if let Some(former) = self.deadlines.insert((queue, node), deadline) {
            self.by_time.remove(&(former, queue, node));
        }
        self.by_time.insert((deadline, queue, node));
    }

    pub fn next_deadline(&self) -> Millis {
        self.by_time.first().map_or(NEVER, |(deadline, ..)| *deadline)
    }

    pub fn remove_overdue(&mut self, context: &mut ClusterContext<'_>) {
        let overdue = self.by_time.iter().take_while(|(deadline, ..)| *deadline <= context.now);
        for (_, queue, node) in Vec::from_iter(overdue.take(ENDS_PER_TURN).copied()) {
            self.remove(queue, node, context);
        }
    }
}

fn keys_of(queue: QueueId) -> RangeInclusive<(QueueId, NodeId)> {
    (queue, NodeId(0))..=(queue, NodeId(u16::MAX))
}
