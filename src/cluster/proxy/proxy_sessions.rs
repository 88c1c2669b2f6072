//! The sessions that proxies have with the queues of this shard. A node has at most one open session with a queue.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::absent_consumers::AbsentConsumers;
use super::proxy_session::ProxySession;
use super::publish_deduplicator::PublishDeduplicator;
use crate::cluster::context::ClusterContext;
use crate::cluster::peer::{PeerMessage, PeerOutbox, ProxyCommand, ToProxy};
use crate::command::Command;
use crate::id::{Millis, NodeId, QueueId, SessionId};

/// The hosts' ends of all proxy sessions on one shard.
#[derive(Default)]
pub struct ProxySessions {
    table: HashMap<u32, ProxySession>,
    /// The keys of the open sessions.
    open: BTreeMap<(QueueId, NodeId), u32>,
    /// The keys of the closed sessions that wait for answers from their queue.
    closed: BTreeSet<(QueueId, u32)>,
    /// The keys of the closed sessions that have more deliveries to requeue than one turn may.
    requeueing: BTreeMap<(QueueId, NodeId), u32>,
    absent: AbsentConsumers,
    last_key: u32,
    /// The queues whose sessions have new replies.
    with_new_replies: BTreeSet<QueueId>,
}

impl ProxySessions {
    /// Opens a session in place of any that the node has with the queue. The node must ask again if the deliveries of
    /// the old session are still being requeued, so that its consumers get their messages in order.
    pub fn open(&mut self, queue: QueueId, node: NodeId, boot: u64, number: u64, context: &mut ClusterContext<'_>) {
        self.close(queue, node, context);
        if self.requeueing.contains_key(&(queue, node)) {
            return context.peer_outbox.send(node, queue, PeerMessage::ToProxy(number, ToProxy::Detached(None)));
        }
        self.last_key = self.last_key.wrapping_add(1);
        let session = ProxySession::new(context.outbox.proxied_shard(), self.last_key, queue, node, boot, number);
        session.send(ToProxy::Attached, context.peer_outbox);
        self.table.insert(self.last_key, session);
        self.open.insert((queue, node), self.last_key);
    }

    pub fn is_open(&self, queue: QueueId, node: NodeId, number: u64) -> bool {
        self.open.get(&(queue, node)).is_some_and(|key| self.table[key].number() == number)
    }

    /// Executes a batch of commands from an open session. Only a replicated queue has a `deduplicator`.
    pub fn take_commands(
        &mut self,
        queue: QueueId,
        node: NodeId,
        batch: u64,
        commands: Vec<ProxyCommand>,
        mut deduplicator: Option<&mut PublishDeduplicator>,
        context: &mut ClusterContext<'_>,
    ) {
        let key = self.open[&(queue, node)];
        if self.table.get_mut(&key).is_some_and(|session| !session.expects(batch)) {
            return self.close(queue, node, context);
        }
        let mut has_consumed = false;
        for command in commands {
            let is_consume = matches!(command, ProxyCommand::Consume(..) | ProxyCommand::Read(..));
            has_consumed |= is_consume;
            if let Some(session) = self.table.get_mut(&key) {
                session.on_proxy_command(command, deduplicator.as_deref_mut(), context);
            }
            // The next command may be about the new consumer, whose key is in the queue's answer.
            if is_consume {
                self.collect_replies(context);
            }
        }
        // A proxy brings all its consumers back in one batch.
        if has_consumed {
            self.absent.remove(queue, node, context);
        }
        self.with_new_replies.insert(queue);
    }

    /// Turns the commands that queues have sent to virtual sessions into replies to their proxies.
    pub fn collect_replies(&mut self, context: &mut ClusterContext<'_>) {
        let virtual_shard = context.outbox.proxied_shard();
        while context.outbox.has_commands_for(virtual_shard) {
            for command in context.outbox.take(virtual_shard, Vec::new()) {
                if let Command::Session(virtual_session, command) = command
                    && let Some(session) = self.table.get_mut(&virtual_session.slot)
                {
                    session.on_queue_command(virtual_session, command, context);
                    let queue = session.queue();
                    if !session.is_closed() {
                        self.with_new_replies.insert(queue);
                    } else if session.is_finished() {
                        self.table.remove(&virtual_session.slot);
                        self.closed.remove(&(queue, virtual_session.slot));
                    }
                }
            }
        }
    }

    pub fn next_queue_with_replies(&mut self) -> Option<QueueId> {
        self.with_new_replies.pop_first()
    }

    pub fn next_deadline(&self) -> Millis {
        if self.with_new_replies.is_empty() && self.requeueing.is_empty() { self.absent.next_deadline() } else { 0 }
    }

    /// Goes on requeueing for a closed session, and stops waiting for absent consumers that are overdue.
    pub fn run(&mut self, context: &mut ClusterContext<'_>) {
        if let Some(((queue, node), key)) = self.requeueing.pop_first() {
            self.continue_closing(queue, node, key, context);
        }
        self.absent.remove_overdue(context);
    }

    fn for_each_of(&mut self, queue: QueueId, mut visit: impl FnMut(&mut ProxySession)) {
        for (_, key) in self.open.range((queue, NodeId(0))..=(queue, NodeId(u16::MAX))) {
            if let Some(session) = self.table.get_mut(key) {
                visit(session);
            }
        }
    }

    pub fn hold_replies(&mut self, queue: QueueId, index: u64) {
        self.for_each_of(queue, |session| session.hold_replies(index));
    }

    /// Sends the new replies that are for consumers, ahead of the other replies and without waiting for any commit.
    pub fn send_to_consumers(&mut self, queue: QueueId, peer_outbox: &mut PeerOutbox) {
        self.for_each_of(queue, |session| session.send_to_consumers(peer_outbox));
    }

    pub fn send_replies(&mut self, queue: QueueId, committed: u64, peer_outbox: &mut PeerOutbox) {
        self.for_each_of(queue, |session| session.send_replies(committed, peer_outbox));
    }

    pub fn close(&mut self, queue: QueueId, node: NodeId, context: &mut ClusterContext<'_>) {
        self.collect_replies(context);
        let Some((key, mut session)) = self.open.remove(&(queue, node)).and_then(|key| self.table.remove_entry(&key))
        else {
            return;
        };
        session.send(ToProxy::Detached(None), context.peer_outbox);
        if session.has_consumers() {
            self.absent.add(queue, node, context);
        }
        session.close(context);
        self.table.insert(key, session);
        self.closed.insert((queue, key));
        self.continue_closing(queue, node, key, context);
    }

    fn continue_closing(&mut self, queue: QueueId, node: NodeId, key: u32, context: &mut ClusterContext<'_>) {
        let Some(session) = self.table.get_mut(&key) else { return };
        if !session.requeue_some(context) {
            self.requeueing.insert((queue, node), key);
        } else if session.is_finished() {
            self.table.remove(&key);
            self.closed.remove(&(queue, key));
        }
    }

    /// Closes all sessions of `node`, since their messages may have been lost.
    pub fn on_link_change(&mut self, node: NodeId, context: &mut ClusterContext<'_>) {
        for (queue, _) in Vec::from_iter(self.open.keys().copied().filter(|(_, from)| *from == node)) {
            self.close(queue, node, context);
        }
        self.absent.restart_timers(|other| other == node, context);
    }

    /// Stops waiting for the consumers of the nodes that the cluster has evicted or removed.
    pub fn on_membership_change(&mut self, context: &ClusterContext<'_>) {
        self.absent.restart_timers(|node| !context.membership.may_have_clients(node), context);
    }

    /// Has `queue` count as in use while `node` may still bring consumers back.
    pub fn await_consumers(&mut self, queue: QueueId, node: NodeId, context: &mut ClusterContext<'_>) {
        self.absent.add(queue, node, context);
    }

    /// Sends the last replies of a classic queue, and then does as [`Self::detach_all`].
    pub fn flush_and_detach(&mut self, queue: QueueId, context: &mut ClusterContext<'_>) {
        self.collect_replies(context);
        self.hold_replies(queue, 0);
        self.send_replies(queue, u64::MAX, context.peer_outbox);
        self.detach_all(queue, context.peer_outbox);
    }

    /// Forgets the sessions of a queue that is about to stop running here.
    pub fn detach_all(&mut self, queue: QueueId, peer_outbox: &mut PeerOutbox) {
        for (_, key) in self.open.extract_if((queue, NodeId(0))..=(queue, NodeId(u16::MAX)), |_, _| true) {
            if let Some(session) = self.table.remove(&key) {
                session.send(ToProxy::Detached(None), peer_outbox);
            }
        }
        for (_, key) in self.closed.extract_if((queue, 0)..=(queue, u32::MAX), |_| true) {
            self.table.remove(&key);
        }
        self.absent.forget(queue);
    }

    /// The client's session on the proxy's node for which a consuming `virtual_session` stands.
    pub fn client_session_of(&self, virtual_session: SessionId) -> Option<SessionId> {
        self.table.get(&virtual_session.slot)?.client_session_of(virtual_session)
    }
}
