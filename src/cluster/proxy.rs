//! Stands in for a queue that is replicated or on another node, and keeps every promise that a queue makes a session.
//!
//! What needs an answer is kept until it has one, and is sent again to whichever node hosts the queue next. A classic
//! queue cannot tell a repeated publish from a new one, so those are nacked instead.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use wire::value::Value;

use super::context::ClusterContext;
use super::letter::{Note, Reply, ToProxy};
use super::line::Line;
use super::subscriptions::Subscriptions;
use crate::catalog::arguments::SINGLE_ACTIVE_CONSUMER;
use crate::catalog::{Change, QueuePlacement};
use crate::command::{
    Answer, BarrierKind, Callback, Command, ConsumerKey, Outbox, Pressure, Proposer, QueueRequest, Sender, SenderRole,
};
use crate::command::{PublishSource, Subscription, ToQueue, ToSession};
use crate::id::{Millis, NEVER, NodeId, QueueHandle, SessionId};
use crate::limits;
use crate::message::{Copier, Message};
use crate::refusal::RefusalKind;

/// The single active consumer gets this head start with a new leader, so that it stays the one.
const STANDBY_MILLIS: u64 = 1000;

pub enum Errand {
    Publish(Message, PublishSource),
    /// An operator's publish.
    Put(Message, Callback<bool>),
    /// An operator waits until what it has done to this node's queue is committed.
    Sync(Callback<bool>),
    Request(SessionId, QueueRequest),
    /// It comes back to the shard once it has been through the queue.
    Barrier {
        session: SessionId,
        kind: BarrierKind,
    },
}

impl Errand {
    fn bytes(&self) -> usize {
        if let Self::Publish(message, _) | Self::Put(message, _) = self { message.weight() } else { 0 }
    }

    /// A message that another queue passes on may have been confirmed long ago, so it waits for as long as it takes.
    fn may_fail(&self) -> bool {
        !matches!(self, Self::Publish(_, PublishSource { sender: Sender::Queue { .. }, .. }))
    }

    /// One that has to wait must not keep a receive buffer alive.
    fn detach(&mut self) {
        if let Self::Publish(message, _) = self {
            Copier::default().detach(message);
        }
    }
}

pub struct Proxy {
    queue: QueueHandle,
    is_replicated: bool,
    line: Line,
    errands: BTreeMap<NonZeroU64, Errand>,
    subscriptions: Subscriptions,
    /// Of the messages among the errands.
    pub bytes: usize,
    /// Why the host asks publishers to wait.
    pub pressure: Option<Pressure>,
    gives_up_at: Millis,
    delays_standbys: bool,
    renews_standbys_at: Millis,
}

impl Proxy {
    pub fn new(placement: &QueuePlacement) -> Self {
        let (queue, is_replicated) = (placement.queue.handle, placement.is_replicated);
        let (errands, subscriptions, bytes, pressure) = Default::default();
        let has_single_active_consumer =
            SINGLE_ACTIVE_CONSUMER.of(&placement.queue.definition) == Some(Value::Bool(true));
        Self {
            queue,
            is_replicated,
            line: Line::new(queue.id),
            errands,
            subscriptions,
            bytes,
            pressure,
            gives_up_at: NEVER,
            // An auto-delete queue must hear of all its consumers at once.
            delays_standbys: has_single_active_consumer && !placement.queue.definition.auto_delete,
            renews_standbys_at: NEVER,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.errands.is_empty() && self.subscriptions.are_empty()
    }

    /// Whether anything that has been sent to it may not have reached the queue yet.
    pub fn needs_barrier(&self) -> bool {
        self.line.is_attached() || !self.errands.is_empty()
    }

    pub fn start(&mut self, number: NonZeroU64, mut errand: Errand, context: &mut ClusterContext<'_>) {
        match errand {
            _ if self.line.is_attached() => self.line.note(self.note_for(number, &errand), context.post),
            Errand::Request(_, QueueRequest::Cancel(_)) => return self.finish(errand, Answer::Done, context.outbox),
            _ => errand.detach(),
        }
        self.bytes += errand.bytes();
        self.errands.insert(number, errand);
    }

    fn note_for(&self, number: NonZeroU64, errand: &Errand) -> Note {
        match errand {
            Errand::Publish(message, source) => {
                Note::Publish(number, source.sender.role_towards(self.queue.id), message.clone())
            }
            Errand::Put(message, _) => Note::Publish(number, SenderRole::Operator, message.clone()),
            Errand::Sync(_) => Note::Barrier(number, true),
            Errand::Request(_, request) => Note::Request(number, *request),
            Errand::Barrier { kind, .. } => Note::Barrier(number, *kind == BarrierKind::Commit),
        }
    }

    pub fn consume(
        &mut self,
        key: ConsumerKey,
        session: SessionId,
        subscription: Subscription,
        context: &mut ClusterContext<'_>,
    ) {
        self.line.note(self.subscriptions.add(key, session, subscription), context.post);
    }

    pub fn tell(&mut self, command: ToQueue, context: &mut ClusterContext<'_>) {
        if let Some(command) = self.subscriptions.translate(command, self.line.is_attached(), context.outbox) {
            self.line.note(Note::Tell(command), context.post);
        }
    }

    /// Returns false for a letter of another session.
    pub fn receive(&mut self, proxy_session: (NodeId, u64), word: ToProxy, context: &mut ClusterContext<'_>) -> bool {
        match word {
            _ if self.line.proxy_session() != Some(proxy_session) => return false,
            ToProxy::Attached => {
                self.line.attach();
                self.gives_up_at = NEVER;
                self.renews_standbys_at = if self.delays_standbys { context.now + STANDBY_MILLIS } else { NEVER };
                self.subscriptions.begin_session();
                self.renew(!self.delays_standbys, context);
                for (number, errand) in &self.errands {
                    self.line.note(self.note_for(*number, errand), context.post);
                }
            }
            ToProxy::Replies(bundle, replies) => match self.line.expects(bundle) {
                true => replies.into_iter().for_each(|reply| self.take_reply(reply, context.outbox)),
                false => self.hang_up(None, context),
            },
            ToProxy::Detached(hint) => self.hang_up(hint, context),
        }
        true
    }

    fn renew(&mut self, with_all: bool, context: &mut ClusterContext<'_>) {
        self.subscriptions.renew(with_all).into_iter().for_each(|note| self.line.note(note, context.post));
    }

    fn take_reply(&mut self, reply: Reply, outbox: &mut Outbox) {
        match reply {
            Reply::Verdict(number, is_taken) => {
                if let Some(errand) = self.errands.remove(&number) {
                    self.judge(errand, is_taken, outbox);
                }
            }
            Reply::Answer(number, mut answer) => {
                if let Answer::Got { delivery, .. } = &mut answer {
                    self.subscriptions.keep(delivery);
                }
                if let Some(errand) = self.errands.remove(&number) {
                    self.finish(errand, answer, outbox);
                }
            }
            Reply::ToConsumer(key, charged, command) => self.subscriptions.relay(key, charged, command, outbox),
            Reply::Repay => self.subscriptions.repay(outbox),
            Reply::Throttle(pressure) => self.pressure = pressure,
        }
    }

    fn judge(&mut self, errand: Errand, taken: bool, outbox: &mut Outbox) {
        self.bytes -= errand.bytes();
        match errand {
            Errand::Put(_, tell) => tell.call(taken),
            Errand::Publish(_, PublishSource { sender: Sender::Session(session), number: Some(number) }) => {
                outbox.to_session(session, ToSession::Confirm { number, taken });
            }
            Errand::Publish(_, PublishSource { sender: Sender::Queue { handle, insists }, number: Some(number) }) => {
                if insists && !taken {
                    outbox.to_queue(handle, ToQueue::Refused { number, by: self.queue.id });
                }
                outbox.to_queue(handle, ToQueue::Answered(number));
            }
            _ => {}
        }
    }

    /// A publish counts as taken by a queue that is gone, unless its sender would keep it.
    fn finish(&mut self, errand: Errand, answer: Answer, outbox: &mut Outbox) {
        match errand {
            Errand::Request(session, QueueRequest::Cancel(key)) => {
                self.subscriptions.remove(key);
                outbox.answer(session, Answer::Done);
            }
            Errand::Request(session, _) => outbox.answer(session, answer),
            Errand::Barrier { session, kind } => outbox.send(self.queue.shard, Command::Barrier { session, kind }),
            Errand::Publish(_, source) => {
                self.judge(errand, matches!(answer, Answer::Gone) && !source.keeps_refused(), outbox)
            }
            Errand::Put(..) => self.judge(errand, false, outbox),
            Errand::Sync(tell) => tell.call(matches!(answer, Answer::Done)),
        }
    }

    fn finish_where(&mut self, is_meant: impl Fn(&Errand) -> bool, answer: impl Fn() -> Answer, outbox: &mut Outbox) {
        for (_, errand) in Vec::from_iter(self.errands.extract_if(.., |_, errand| is_meant(errand))) {
            self.finish(errand, answer(), outbox);
        }
    }

    /// Letters to or from `node` may have been lost, or it may have come within reach.
    pub fn doubt(&mut self, node: NodeId, context: &mut ClusterContext<'_>) {
        match self.line.proxy_session() {
            Some((host, _)) if host == node => self.hang_up(None, context),
            Some(_) => {}
            None => self.line.retry_at = context.now,
        }
    }

    pub fn hang_up(&mut self, hint: Option<NodeId>, context: &mut ClusterContext<'_>) {
        if self.line.is_attached() {
            let is_classic = !self.is_replicated;
            let is_over = |errand: &Errand| match errand {
                Errand::Request(_, request) => matches!(request, QueueRequest::Cancel(_)),
                Errand::Sync(_) => true,
                _ => is_classic && errand.may_fail(),
            };
            self.subscriptions.note_break(context.outbox);
            let is_gone = context.membership.placement(self.queue.id).is_none();
            self.finish_where(is_over, || if is_gone { Answer::Gone } else { Answer::Empty }, context.outbox);
            self.errands.values_mut().for_each(Errand::detach);
            self.pressure = None;
        }
        self.line.hang_up(hint, context.now, context.post);
    }

    /// Sends its notes, or looks for a host. With `is_hasty` nothing waits for one. Returns when it is next due.
    pub fn tend(
        &mut self,
        leader: Option<NodeId>,
        proxy_session: (u64, u64),
        is_hasty: bool,
        context: &mut ClusterContext<'_>,
    ) -> Millis {
        if context.now >= self.renews_standbys_at {
            self.renews_standbys_at = NEVER;
            self.renew(true, context);
        }
        self.line.flush(context.post);
        if self.line.is_attached() || self.is_idle() {
            self.gives_up_at = NEVER;
            return self.renews_standbys_at;
        }
        let (now, Some(placement)) = (context.now, context.membership.placement(self.queue.id)) else {
            self.subscriptions.end_all(true, || Answer::Gone, context.outbox);
            self.finish_where(|_| true, || Answer::Gone, context.outbox);
            return NEVER;
        };
        if is_hasty
            || now >= self.gives_up_at
            || !placement.is_replicated && !context.post.reaches(placement.hosts.first())
        {
            self.give_up(placement, is_hasty, context);
        }
        self.gives_up_at = self.gives_up_at.min(now + limits::LEADERLESS_MILLIS);
        if now >= self.line.retry_at && !self.is_idle() {
            self.line.seek(&placement.hosts, leader, proxy_session, now, context.post);
        }
        self.gives_up_at.min(self.line.retry_at)
    }

    /// The consumers of a replicated queue wait on. So do those of an auto-delete queue whose node may be alive, since
    /// cancelling them would delete it. A queue that is down can still be deleted, through the catalog.
    fn give_up(&mut self, placement: &QueuePlacement, is_hasty: bool, context: &mut ClusterContext<'_>) {
        let (queue, home) =
            (placement.queue.definition.resource(), context.membership.members().name(placement.hosts.first()));
        let refusal = match placement.is_replicated {
            true => RefusalKind::Unavailable.because(format!("{queue} has no leader that this node can reach")),
            false => RefusalKind::NotFound.because(format!("home node '{home}' of {queue} is down or inaccessible")),
        };
        let deletes = |errand: &Errand| {
            matches!(errand, Errand::Request(_, QueueRequest::Delete { if_unused: false, if_empty: false }))
        };
        for (_, errand) in self.errands.extract_if(.., |_, errand| deletes(errand) && !is_hasty) {
            if let Errand::Request(session, _) = errand {
                let proposer = Proposer::Queue(self.queue.shard, Some((session, Answer::Gone)));
                context.outbox.propose(Change::ForgetQueue(placement.queue.clone()), proposer);
            }
        }
        let consumers_wait = placement.is_replicated
            || placement.queue.definition.auto_delete && context.membership.may_have_clients(placement.hosts.first());
        self.subscriptions.end_all(!consumers_wait, || Answer::Refused(refusal.clone()), context.outbox);
        self.finish_where(Errand::may_fail, || Answer::Refused(refusal.clone()), context.outbox);
        self.gives_up_at = NEVER;
    }
}
