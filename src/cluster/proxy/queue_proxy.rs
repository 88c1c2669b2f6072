//! Stands in for a queue that is replicated or on another node, and gives client sessions all that a queue guarantees.
//!
//! An operation that needs an answer is kept until it has one, and is sent again to whichever node hosts the queue
//! next. A classic queue cannot tell a repeated publish from a new one, so its open publishes are nacked instead.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use wire::value::Value;

use super::proxy_consumers::{ProxyConsumers, Resubscribe};
use super::session_client::{NewSession, ProxySessionClient};
use crate::catalog::arguments::SINGLE_ACTIVE_CONSUMER;
use crate::catalog::{Change, QueueKind, QueuePlacement};
use crate::cluster::context::ClusterContext;
use crate::cluster::peer::{HostReply, ProxyCommand, ToProxy};
use crate::command::{
    Answer, BarrierKind, Callback, Command, ConsumerKey, Outbox, Pressure, Proposer, QueueRequest, Sender, SenderRole,
};
use crate::command::{PublishSource, ReadOptions, Subscription, ToQueue, ToSession};
use crate::id::{Millis, NEVER, NodeId, QueueHandle, SessionId};
use crate::limits;
use crate::message::{Message, MessageCopier};
use crate::refusal::RefusalKind;
use crate::stream::StreamWrite;

/// With a new leader, the single active consumer subscribes this long before the others, so that it stays the active
/// one.
const STANDBY_MILLIS: u64 = 1000;

/// How long operations wait while a proxy has no session with a host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostWait {
    UntilTimeout,
    /// The node is stopping, or is cut off from its cluster.
    GiveUpNow,
}

/// Something that a proxy keeps until the queue has answered it.
pub enum ProxyOperation {
    Publish(Message, PublishSource),
    /// An operator's publish.
    Put(Message, Callback<bool>),
    /// An operator waits until what it has done to this node's queue is committed.
    Sync(Callback<bool>),
    Request(SessionId, QueueRequest),
    /// A barrier that comes back to the shard once it has been through the queue.
    Barrier {
        session: SessionId,
        kind: BarrierKind,
    },
}

impl ProxyOperation {
    fn bytes(&self) -> usize {
        if let Self::Publish(message, _) | Self::Put(message, _) = self { message.weight() } else { 0 }
    }

    /// A message that another queue passes on may have been confirmed long ago, so it waits for a host without a
    /// timeout. So does a named write to a stream: if it failed and a later one did not, the stream would take a second
    /// attempt for a duplicate, and confirm it without storing it.
    fn may_fail(&self) -> bool {
        let Self::Publish(message, source) = self else { return true };
        !matches!(source.sender, Sender::Queue { .. }) && !StreamWrite::of(message).is_some_and(StreamWrite::is_named)
    }

    /// Copies the message out of its receive buffer, which an operation that has to wait must not keep alive.
    fn copy_out(&mut self) {
        if let Self::Publish(message, _) = self {
            MessageCopier::default().detach(message);
        }
    }
}

/// The local stand-in for one queue that is replicated or on another node.
pub struct QueueProxy {
    queue: QueueHandle,
    is_replicated: bool,
    client: ProxySessionClient,
    operations: BTreeMap<NonZeroU64, ProxyOperation>,
    consumers: ProxyConsumers,
    bytes: usize,
    pressure: Option<Pressure>,
    /// When the waiting operations fail, unless a host has been found by then.
    gives_up_at: Millis,
    /// Whether consumers that have had no delivery subscribe to a new host [`STANDBY_MILLIS`] after the others.
    delays_standbys: bool,
    renews_standbys_at: Millis,
}

impl QueueProxy {
    pub fn new(placement: &QueuePlacement) -> Self {
        let queue = placement.queue.handle;
        let definition = &placement.queue.definition;
        let has_single_active_consumer =
            SINGLE_ACTIVE_CONSUMER.of(definition) == Some(Value::Bool(true)) || definition.kind() == QueueKind::Stream;
        Self {
            queue,
            is_replicated: placement.is_replicated,
            client: ProxySessionClient::new(queue.id),
            operations: BTreeMap::new(),
            consumers: ProxyConsumers::default(),
            bytes: 0,
            pressure: None,
            gives_up_at: NEVER,
            // An auto-delete queue must hear of all its consumers at once.
            delays_standbys: has_single_active_consumer && !definition.auto_delete,
            renews_standbys_at: NEVER,
        }
    }

    /// The size of the messages in the open operations.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Why the host asks publishers to wait, if it does.
    pub fn pressure(&self) -> Option<Pressure> {
        self.pressure
    }

    pub fn is_idle(&self) -> bool {
        self.operations.is_empty() && self.consumers.is_empty()
    }

    /// Whether anything that the proxy has been given may not have reached the queue yet.
    pub fn needs_barrier(&self) -> bool {
        self.client.is_attached() || !self.operations.is_empty()
    }

    pub fn start(&mut self, number: NonZeroU64, mut operation: ProxyOperation, context: &mut ClusterContext<'_>) {
        match operation {
            _ if self.client.is_attached() => {
                self.client.push(self.command_for(number, &operation), context.peer_outbox)
            }
            ProxyOperation::Request(_, QueueRequest::Cancel(_)) => {
                return self.finish(operation, Answer::Done, context.outbox);
            }
            _ => operation.copy_out(),
        }
        self.bytes += operation.bytes();
        self.operations.insert(number, operation);
    }

    fn command_for(&self, number: NonZeroU64, operation: &ProxyOperation) -> ProxyCommand {
        match operation {
            ProxyOperation::Publish(message, source) => {
                ProxyCommand::Publish(number, source.sender.role_towards(self.queue.id), message.clone())
            }
            ProxyOperation::Put(message, _) => ProxyCommand::Publish(number, SenderRole::Operator, message.clone()),
            ProxyOperation::Sync(_) => ProxyCommand::Barrier(number, true),
            ProxyOperation::Request(_, request) => ProxyCommand::Request(number, request.clone()),
            ProxyOperation::Barrier { kind, .. } => ProxyCommand::Barrier(number, *kind == BarrierKind::Commit),
        }
    }

    pub fn consume(
        &mut self,
        key: ConsumerKey,
        session: SessionId,
        subscription: Subscription,
        read: Option<Box<ReadOptions>>,
        context: &mut ClusterContext<'_>,
    ) {
        self.client.push(self.consumers.add(key, session, subscription, read), context.peer_outbox);
    }

    pub fn tell(&mut self, command: ToQueue, context: &mut ClusterContext<'_>) {
        if let Some(command) = self.consumers.translate(command, self.client.is_attached(), context.outbox) {
            self.client.push(ProxyCommand::Tell(command), context.peer_outbox);
        }
    }

    /// Takes a message from a host. Returns false if the message belongs to another session than the current one.
    pub fn receive(
        &mut self,
        proxy_session: (NodeId, u64),
        message: ToProxy,
        context: &mut ClusterContext<'_>,
    ) -> bool {
        match message {
            _ if self.client.proxy_session() != Some(proxy_session) => return false,
            ToProxy::Attached => {
                self.client.attach();
                self.gives_up_at = NEVER;
                self.renews_standbys_at = if self.delays_standbys { context.now + STANDBY_MILLIS } else { NEVER };
                self.consumers.begin_session();
                self.resubscribe(
                    if self.delays_standbys { Resubscribe::AllButStandbys } else { Resubscribe::All },
                    context,
                );
                for (number, operation) in &self.operations {
                    self.client.push(self.command_for(*number, operation), context.peer_outbox);
                }
            }
            ToProxy::Replies(batch, replies) => {
                if self.client.expects(batch) {
                    for reply in replies {
                        self.take_reply(reply, context.outbox);
                    }
                } else {
                    self.disconnect(None, context);
                }
            }
            ToProxy::Detached(hint) => self.disconnect(hint, context),
        }
        true
    }

    fn resubscribe(&mut self, which: Resubscribe, context: &mut ClusterContext<'_>) {
        for command in self.consumers.resubscribe(which) {
            self.client.push(command, context.peer_outbox);
        }
    }

    fn take_reply(&mut self, reply: HostReply, outbox: &mut Outbox) {
        match reply {
            HostReply::Confirm(number, is_taken) => {
                if let Some(operation) = self.operations.remove(&number) {
                    self.confirm(operation, is_taken, outbox);
                }
            }
            HostReply::Answer(number, mut answer) => {
                if let Answer::Got { delivery, .. } = &mut answer {
                    self.consumers.keep(delivery);
                }
                if let Some(operation) = self.operations.remove(&number) {
                    self.finish(operation, answer, outbox);
                }
            }
            HostReply::ToConsumer(key, charged, command) => self.consumers.relay(key, charged, command, outbox),
            HostReply::Repay => self.consumers.repay(outbox),
            HostReply::Throttle(pressure) => self.pressure = pressure,
        }
    }

    /// Tells a publisher whether the queue has taken its message.
    fn confirm(&mut self, operation: ProxyOperation, taken: bool, outbox: &mut Outbox) {
        self.bytes -= operation.bytes();
        match operation {
            ProxyOperation::Put(_, tell) => tell.call(taken),
            ProxyOperation::Publish(_, PublishSource { sender: Sender::Session(session), number: Some(number) }) => {
                outbox.to_session(session, ToSession::Confirm { number, taken });
            }
            ProxyOperation::Publish(
                _,
                PublishSource { sender: Sender::Queue { handle, retries }, number: Some(number) },
            ) => {
                if retries && !taken {
                    outbox.to_queue(handle, ToQueue::Refused { number, by: self.queue.id });
                }
                outbox.to_queue(handle, ToQueue::Answered(number));
            }
            _ => {}
        }
    }

    /// Ends an operation with `answer`. A publish to a queue that is gone counts as taken, unless its sender keeps the
    /// messages that are refused.
    fn finish(&mut self, operation: ProxyOperation, answer: Answer, outbox: &mut Outbox) {
        match operation {
            ProxyOperation::Request(session, QueueRequest::Cancel(key)) => {
                self.consumers.remove(key);
                outbox.answer(session, Answer::Done);
            }
            ProxyOperation::Request(session, _) => outbox.answer(session, answer),
            ProxyOperation::Barrier { session, kind } => {
                outbox.send(self.queue.shard, Command::Barrier { session, kind })
            }
            ProxyOperation::Publish(_, source) => {
                self.confirm(operation, matches!(answer, Answer::Gone) && !source.keeps_refused(), outbox)
            }
            ProxyOperation::Put(..) => self.confirm(operation, false, outbox),
            ProxyOperation::Sync(tell) => tell.call(matches!(answer, Answer::Done)),
        }
    }

    fn finish_where(
        &mut self,
        is_meant: impl Fn(&ProxyOperation) -> bool,
        answer: impl Fn() -> Answer,
        outbox: &mut Outbox,
    ) {
        for (_, operation) in Vec::from_iter(self.operations.extract_if(.., |_, operation| is_meant(operation))) {
            self.finish(operation, answer(), outbox);
        }
    }

    /// Peer messages to or from `node` may have been lost, or `node` has connected or disconnected.
    pub fn on_link_change(&mut self, node: NodeId, context: &mut ClusterContext<'_>) {
        match self.client.proxy_session() {
            Some((host, _)) if host == node => self.disconnect(None, context),
            Some(_) => {}
            None => self.client.retry_now(context.now),
        }
    }

    /// Ends the session, and with it the operations that cannot be sent again. `hint` may name the next host.
    pub fn disconnect(&mut self, hint: Option<NodeId>, context: &mut ClusterContext<'_>) {
        if self.client.is_attached() {
            let is_classic = !self.is_replicated;
            let is_over = |operation: &ProxyOperation| match operation {
                ProxyOperation::Request(_, request) => matches!(request, QueueRequest::Cancel(_)),
                ProxyOperation::Sync(_) => true,
                _ => is_classic && operation.may_fail(),
            };
            self.consumers.record_break(context.outbox);
            let is_gone = context.membership.placement(self.queue.id).is_none();
            self.finish_where(is_over, || if is_gone { Answer::Gone } else { Answer::Empty }, context.outbox);
            for operation in self.operations.values_mut() {
                operation.copy_out();
            }
            self.pressure = None;
        }
        self.client.disconnect(hint, context.now, context.peer_outbox);
    }

    /// Sends the batched commands, or looks for a host. Returns when the proxy must run next.
    pub fn run(
        &mut self,
        leader: Option<NodeId>,
        new_session: NewSession,
        wait: HostWait,
        context: &mut ClusterContext<'_>,
    ) -> Millis {
        if context.now >= self.renews_standbys_at {
            self.renews_standbys_at = NEVER;
            self.resubscribe(Resubscribe::All, context);
        }
        self.client.flush(context.peer_outbox);
        if self.client.is_attached() || self.is_idle() {
            self.gives_up_at = NEVER;
            return self.renews_standbys_at;
        }
        let now = context.now;
        let Some(placement) = context.membership.placement(self.queue.id) else {
            self.consumers.end_all(|| Answer::Gone, context.outbox);
            self.finish_where(|_| true, || Answer::Gone, context.outbox);
            return NEVER;
        };
        if wait == HostWait::GiveUpNow
            || now >= self.gives_up_at
            || !placement.is_replicated && !context.peer_outbox.reaches(placement.hosts.first())
        {
            self.give_up(placement, wait, context);
        }
        self.gives_up_at = self.gives_up_at.min(now + limits::LEADERLESS_MILLIS);
        if now >= self.client.retry_at() && !self.is_idle() {
            self.client.find_host(&placement.hosts, leader, new_session, now, context.peer_outbox);
        }
        self.gives_up_at.min(self.client.retry_at())
    }

    /// Fails the operations that wait for a host. The consumers of a replicated queue wait on. So do those of an
    /// auto-delete queue whose node may be alive, since cancelling them would delete the queue. A queue that is down
    /// can still be deleted, through the catalog.
    fn give_up(&mut self, placement: &QueuePlacement, wait: HostWait, context: &mut ClusterContext<'_>) {
        let queue = placement.queue.definition.resource();
        let home = context.membership.members().name(placement.hosts.first());
        let refusal = if placement.is_replicated {
            RefusalKind::Unavailable.because(format!("{queue} has no leader that this node can reach"))
        } else {
            RefusalKind::NotFound.because(format!("home node '{home}' of {queue} is down or inaccessible"))
        };
        let deletes = |operation: &ProxyOperation| {
            matches!(operation, ProxyOperation::Request(_, QueueRequest::Delete { if_unused: false, if_empty: false }))
        };
        for (_, operation) in
            self.operations.extract_if(.., |_, operation| deletes(operation) && wait == HostWait::UntilTimeout)
        {
            if let ProxyOperation::Request(session, _) = operation {
                let proposer = Proposer::Queue(self.queue.shard, Some((session, Answer::Gone)));
                context.outbox.propose(Change::ForgetQueue(placement.queue.clone()), proposer);
            }
        }
        let consumers_wait = placement.is_replicated
            || placement.queue.definition.auto_delete && context.membership.may_have_clients(placement.hosts.first());
        if consumers_wait {
            self.consumers.end_unconfirmed(|| Answer::Refused(refusal.clone()), context.outbox);
        } else {
            self.consumers.end_all(|| Answer::Refused(refusal.clone()), context.outbox);
        }
        self.finish_where(ProxyOperation::may_fail, || Answer::Refused(refusal.clone()), context.outbox);
        self.gives_up_at = NEVER;
    }
}
