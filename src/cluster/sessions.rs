//! The sessions that proxies have with the queues of this shard.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::absent_consumers::AbsentConsumers;
use super::context::ClusterContext;
use super::letter::{Letter, Note, ToProxy};
use super::post::Post;
use super::senders::Senders;
use super::session::ProxySession;
use crate::command::Command;
use crate::id::{Millis, NodeId, QueueId, SessionId};

#[derive(Default)]
pub struct ProxySessions {
    table: HashMap<u32, ProxySession>,
    /// The keys of those that are open.
    open: BTreeMap<(QueueId, NodeId), u32>,
    /// The keys of those that are closed, and wait for answers.
    closed: BTreeSet<(QueueId, u32)>,
    /// The closed sessions that have more deliveries to requeue than one turn may.
    requeueing: BTreeMap<(QueueId, NodeId), u32>,
    pub absent: AbsentConsumers,
    last_key: u32,
    /// The queues whose sessions have new replies.
    talkative: BTreeSet<QueueId>,
}

impl ProxySessions {
    /// It takes the place of any that the node has with the queue. The node must ask again if that one is still being
    /// requeued, so that its consumers get their messages in order.
    pub fn open(&mut self, queue: QueueId, node: NodeId, boot: u64, number: u64, context: &mut ClusterContext<'_>) {
        self.close(queue, node, context);
        if self.requeueing.contains_key(&(queue, node)) {
            return context.post.send(node, queue, Letter::ToProxy(number, ToProxy::Detached(None)));
        }
        self.last_key = self.last_key.wrapping_add(1);
        let session = ProxySession::new(context.outbox.gate(), self.last_key, (queue, node), boot, number);
        session.send(ToProxy::Attached, context.post);
        self.table.insert(self.last_key, session);
        self.open.insert((queue, node), self.last_key);
    }

    pub fn is_open(&self, queue: QueueId, node: NodeId, number: u64) -> bool {
        self.open.get(&(queue, node)).is_some_and(|key| self.table[key].number == number)
    }

    /// `senders` is there if the queue is replicated.
    pub fn take_notes(
        &mut self,
        (queue, node): (QueueId, NodeId),
        (bundle, notes): (u64, Vec<Note>),
        mut senders: Option<&mut Senders>,
        context: &mut ClusterContext<'_>,
    ) {
        let key = self.open[&(queue, node)];
        if self.table.get_mut(&key).is_some_and(|it| !it.expects(bundle)) {
            return self.close(queue, node, context);
        }
        let mut has_consumed = false;
        for note in notes {
            let is_consume = matches!(note, Note::Consume(..));
            has_consumed |= is_consume;
            self.table.entry(key).and_modify(|session| session.take_note(note, senders.as_deref_mut(), context));
            // The next note may be about the consumer, whose key is in the answer.
            if is_consume {
                self.empty_gate(context);
            }
        }
        // A proxy brings all its consumers back in one bundle.
        if has_consumed {
            self.absent.remove(queue, node, context);
        }
        self.talkative.insert(queue);
    }

    pub fn empty_gate(&mut self, context: &mut ClusterContext<'_>) {
        let gate = context.outbox.gate();
        while context.outbox.has_commands_for(gate) {
            for command in context.outbox.take(gate, Vec::new()) {
                if let Command::Session(guest, command) = command
                    && let Some(session) = self.table.get_mut(&guest.slot)
                {
                    session.take_command(guest, command, context);
                    let queue = session.queue;
                    if !session.is_closed {
                        self.talkative.insert(queue);
                    } else if session.is_finished() {
                        self.table.remove(&guest.slot);
                        self.closed.remove(&(queue, guest.slot));
                    }
                }
            }
        }
    }

    pub fn next_talkative(&mut self) -> Option<QueueId> {
        self.talkative.pop_first()
    }

    pub fn next_deadline(&self) -> Millis {
        if self.talkative.is_empty() && self.requeueing.is_empty() { self.absent.next_deadline() } else { 0 }
    }

    /// Does the work that no letter asks for.
    pub fn run(&mut self, context: &mut ClusterContext<'_>) {
        if let Some(((queue, node), key)) = self.requeueing.pop_first() {
            self.go_on_closing(queue, node, key, context);
        }
        self.absent.remove_overdue(context);
    }

    fn for_each_of(&mut self, queue: QueueId, mut visit: impl FnMut(&mut ProxySession)) {
        for (_, key) in self.open.range((queue, NodeId(0))..=(queue, NodeId(u16::MAX))) {
            self.table.entry(*key).and_modify(&mut visit);
        }
    }

    pub fn hold_replies(&mut self, queue: QueueId, index: u64) {
        self.for_each_of(queue, |session| session.hold_replies(index));
    }

    pub fn send_replies(&mut self, queue: QueueId, committed: u64, post: &mut Post) {
        self.for_each_of(queue, |session| session.send_replies(committed, post));
    }

    pub fn close(&mut self, queue: QueueId, node: NodeId, context: &mut ClusterContext<'_>) {
        self.empty_gate(context);
        let Some((key, mut session)) = self.open.remove(&(queue, node)).and_then(|key| self.table.remove_entry(&key))
        else {
            return;
        };
        session.send(ToProxy::Detached(None), context.post);
        if session.has_consumers() {
            self.absent.add(queue, node, context);
        }
        session.close(context);
        self.table.insert(key, session);
        self.closed.insert((queue, key));
        self.go_on_closing(queue, node, key, context);
    }

    fn go_on_closing(&mut self, queue: QueueId, node: NodeId, key: u32, context: &mut ClusterContext<'_>) {
        let Some(session) = self.table.get_mut(&key) else { return };
        if !session.requeue_some(context) {
            self.requeueing.insert((queue, node), key);
        } else if session.is_finished() {
            self.table.remove(&key);
            self.closed.remove(&(queue, key));
        }
    }

    pub fn close_all_of(&mut self, node: NodeId, context: &mut ClusterContext<'_>) {
        for (queue, _) in Vec::from_iter(self.open.keys().copied().filter(|(_, from)| *from == node)) {
            self.close(queue, node, context);
        }
    }

    /// The same as [`Self::dismiss`], after the last replies of a classic queue.
    pub fn wind_up(&mut self, queue: QueueId, context: &mut ClusterContext<'_>) {
        self.empty_gate(context);
        self.hold_replies(queue, 0);
        self.send_replies(queue, u64::MAX, context.post);
        self.dismiss(queue, context.post);
    }

    /// Forgets the sessions of a queue that is about to stop running here.
    pub fn dismiss(&mut self, queue: QueueId, post: &mut Post) {
        for (_, key) in self.open.extract_if((queue, NodeId(0))..=(queue, NodeId(u16::MAX)), |_, _| true) {
            self.table.remove(&key).inspect(|session| session.send(ToProxy::Detached(None), post));
        }
        for (_, key) in self.closed.extract_if((queue, 0)..=(queue, u32::MAX), |_| true) {
            self.table.remove(&key);
        }
        self.absent.forget(queue);
    }

    /// The session behind a guest that consumes.
    pub fn session_behind(&self, guest: SessionId) -> Option<SessionId> {
        self.table.get(&guest.slot)?.session_behind(guest)
    }
}
