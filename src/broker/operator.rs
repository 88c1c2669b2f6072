//! What the management API can ask of a shard. Each call is a bounded step between two turns.

use std::sync::{Arc, Mutex, PoisonError};

use super::state::Broker;
use crate::catalog::{Catalog, Change, LOG_EXCHANGE, RouteTargets};
use crate::cluster::{AdmissionRefusal, ClusterStatus, GroupFacts, PeerIntroduction};
use crate::command::{Answer, Callback, Command, Proposer, PublishSource, Sender};
use crate::frontend::Connection;
use crate::frontend::ConnectionFacts;
use crate::frontend::internal::{EventSink, InternalLogin, InternalRequest};
use crate::id::{ConnectionId, QueueId};
use crate::message::Message;
use crate::queue::{PurgeScope, Queue, QueueEntry, QueueFacts, QueueSample, ShardStorage, StorageStatistics, Strand};
use crate::refusal::Refusal;

/// How many queues or connections one step looks at.
const STEP: usize = 512;

/// A part of a list, and where the next part starts.
pub type FactsPage<T> = (Vec<T>, Option<usize>);

#[derive(Clone, Copy, Debug)]
pub struct ShardFacts {
    pub statistics: StorageStatistics,
    pub message_bytes: usize,
    pub memory_alarm: bool,
    pub disk_alarm: bool,
}

/// Tells them when the last has come.
struct Verdicts {
    taken: Vec<bool>,
    tell: Option<Callback<Vec<bool>>>,
}

impl Drop for Verdicts {
    fn drop(&mut self) {
        self.tell.take().into_iter().for_each(|tell| tell.call(std::mem::take(&mut self.taken)));
    }
}

pub struct Operator<'a>(pub(super) &'a mut Broker);

impl Operator<'_> {
    /// This shard's copy, with this shard's traffic.
    pub fn catalog(&self) -> &Catalog {
        &self.0.resources.catalog
    }

    pub fn propose(&mut self, change: Change, answer: Callback<Answer>) {
        self.0.resources.outbox.propose(change, Proposer::Operator(answer));
    }

    pub fn shard(&self) -> ShardFacts {
        let (storage, throttle) = (&self.0.queues.storage, &self.0.queues.throttle);
        ShardFacts {
            statistics: storage.statistics,
            message_bytes: storage.memory.resident_bytes(),
            memory_alarm: storage.memory.is_exhausted(),
            disk_alarm: throttle.disk_is_short || storage.store.is_failing(),
        }
    }

    pub fn queues(&self, from: usize) -> FactsPage<QueueFacts> {
        self.0.queues.describe(from..from + STEP, |queue| Some(queue.facts(&self.0.queues.storage)))
    }

    pub fn samples(&self, from: usize) -> FactsPage<QueueSample> {
        self.0.queues.describe(from..from + 2 * STEP, Queue::sample)
    }

    pub fn queue(&self, id: QueueId) -> Option<QueueFacts> {
        let mut facts = self.0.queues.find(id)?.facts(&self.0.queues.storage);
        if let Some((session, _)) =
            facts.single_active.as_mut().filter(|it| it.0.shard == self.0.resources.outbox.gate())
        {
            *session = self.0.member.as_ref().and_then(|member| member.session_behind(*session)).unwrap_or(*session);
        }
        Some(facts)
    }

    /// From the first shard of a node in a cluster.
    pub fn standing(&self) -> Option<ClusterStatus> {
        self.0.member.as_ref()?.standing(self.0.queues.storage.now)
    }

    /// From the first shard of a node in a cluster: why a member that connects must be refused, if it must.
    pub fn objection_to(&self, peer: &PeerIntroduction) -> Option<AdmissionRefusal> {
        self.0.member.as_ref()?.objection_to(peer)
    }

    /// This shard's replicas, from the queue with the id `from` on.
    pub fn groups(&self, from: usize) -> FactsPage<GroupFacts> {
        let mut groups = self.0.member.iter().flat_map(|member| member.groups(QueueId(from as u64)));
        (groups.by_ref().take(STEP).collect(), groups.next().map(|next| next.queue.0 as usize))
    }

    pub fn group(&self, id: QueueId) -> Option<GroupFacts> {
        self.0.member.as_ref()?.groups(id).next().filter(|group| group.queue == id)
    }

    pub fn connections(&self, from: usize) -> FactsPage<ConnectionFacts> {
        let (mut connections, next) = self.0.connections.facts(from, STEP);
        for connected_at in connections.iter_mut().map(|it| &mut it.client.connected_at) {
            *connected_at = connected_at.saturating_add_signed(self.0.queues.storage.wall_offset);
        }
        (connections, next)
    }

    /// Opens a connection to the internal front end. It stays open until it is closed or [hung up](Operator::hang_up).
    pub fn connect(&mut self, login: InternalLogin, events: EventSink) -> Result<ConnectionId, Refusal> {
        self.0.connect_internal(login, events)
    }

    /// A request for a connection that has closed is dropped.
    pub fn submit(&mut self, id: ConnectionId, request: InternalRequest) {
        if let Some(Connection::Internal(connection)) = self.0.connections.activate(id.slot).filter(|it| it.id() == id)
        {
            connection.submit(request);
        }
    }

    pub fn hang_up(&mut self, id: ConnectionId) {
        if let Some(connection) = self.0.connections.activate(id.slot).filter(|it| it.id() == id) {
            connection.hang_up(&mut self.0.resources.context());
        }
    }

    pub fn close_connection(&mut self, id: ConnectionId, reason: &str) {
        if let Some(connection) = self.0.connections.activate(id.slot).filter(|it| it.id() == id) {
            connection.force_close(reason, &mut self.0.resources.context());
        }
    }

    /// The groups of strands that hold a queue's ready messages, or else those that wait for their time.
    pub fn outline(&self, id: QueueId, waiting: bool) -> Option<Vec<Vec<Strand>>> {
        Some(self.0.queues.find(id)?.survey().outline(waiting))
    }

    /// Shows up to `count` messages of a strand, and at least one if it has more than `skip`. If the queue is gone,
    /// `show` is dropped.
    pub fn look(&mut self, id: QueueId, strand: Strand, skip: u64, count: usize, show: Callback<Vec<QueueEntry>>) {
        self.0.queues.look(id, strand, skip, count, show);
    }

    /// Drops waiting messages that [`Operator::look`] has shown, or all. Tells how many once that is safe.
    pub fn cancel(&mut self, id: QueueId, which: Option<Vec<(Strand, QueueEntry)>>, tell: Callback<u64>) {
        let count = self.change_queue(id, |queue, storage| queue.cancel(which, storage)).unwrap_or(0);
        self.sync_queue(id, Callback::new(move |()| tell.call(count)));
    }

    /// Returns how many messages are gone, if the queue runs here. That is safe after a [`Operator::sync_queue`] which
    /// is called when [`Operator::is_purging`] no longer holds.
    pub fn purge(&mut self, id: QueueId, scope: PurgeScope) -> Option<u64> {
        self.change_queue(id, |queue, storage| queue.purge_only(scope, storage))
    }

    /// Whether the log has yet to hear of some purged messages.
    pub fn is_purging(&self) -> bool {
        self.0.queues.storage.is_purging()
    }

    /// Calls `done` once all that the queue has done so far is safe, and drops it if that cannot be known.
    pub fn sync_queue(&mut self, id: QueueId, done: Callback<()>) {
        self.put_safely(id, None, Callback::new(move |is_safe: bool| _ = is_safe.then(|| done.call(()))));
    }

    /// Calls `done` once all that is in this shard's log so far is safe.
    pub fn sync(&mut self, done: Callback<()>) {
        self.after_sync(move || done.call(()));
    }

    /// See [`Queue::paging_steps`].
    pub fn paging_steps(&self, id: QueueId) -> usize {
        self.0.queues.find(id).map_or(0, Queue::paging_steps)
    }

    /// Returns how much memory was freed.
    pub fn page_out(&mut self, id: QueueId, wanted_bytes: usize) -> usize {
        self.change_queue(id, |queue, storage| queue.page_out(wanted_bytes, storage)).unwrap_or(0)
    }

    /// For this long, no queue of this shard passes a message on to another. Zero ends a pause.
    pub fn pause_forwarding(&mut self, millis: u64) {
        let storage = &mut self.0.queues.storage;
        storage.forwarding_paused_until = storage.now + millis;
    }

    /// The queues that have passed on messages which a target has yet to answer for, and how many.
    pub fn forwarding(&self, from: usize) -> FactsPage<(QueueId, usize)> {
        self.0.queues.forwarding(from..from + 2 * STEP)
    }

    fn change_queue<T>(&mut self, id: QueueId, change: impl FnOnce(&mut Queue, &mut ShardStorage) -> T) -> Option<T> {
        self.0.queues.change(id, &mut self.0.resources.outbox, change)
    }

    /// Adds messages to queues of this shard. Tells which were taken once those are safe.
    pub fn put(&mut self, messages: Vec<(QueueId, Message)>, tell: Callback<Vec<bool>>) {
        let verdicts = Arc::new(Mutex::new(Verdicts { taken: vec![false; messages.len()], tell: Some(tell) }));
        for (index, (queue, message)) in messages.into_iter().enumerate() {
            let verdicts = verdicts.clone();
            let note = move |is_taken| verdicts.lock().unwrap_or_else(PoisonError::into_inner).taken[index] = is_taken;
            self.put_safely(queue, Some(message), Callback::new(note));
        }
    }

    /// Tells whether the queue has taken the message, if there is one, once all that it has done so far is safe.
    fn put_safely(&mut self, queue: QueueId, message: Option<Message>, tell: Callback<bool>) {
        let around = &mut self.0.resources.around(&mut self.0.queues);
        if let Some(member) = self.0.member.as_mut().and_then(|member| member.proxying(queue, around.catalog)) {
            return member.put(queue, message, tell, around);
        }
        let is_taken = message.is_none_or(|message| self.0.queues.put(queue, message, &mut self.0.resources.outbox));
        self.after_sync(move || tell.call(is_taken));
    }

    fn after_sync(&mut self, call: impl FnOnce() + Send + 'static) {
        let call = Command::Call(Callback::new(|()| call()));
        self.0.queues.storage.reply_after_sync(self.0.shard, call, &mut self.0.resources.outbox);
    }

    /// Routes a line of the log from `amq.rabbitmq.log`.
    pub fn publish_log(&mut self, message: Message) {
        let mut targets = RouteTargets::default();
        if let Ok(topology) = self.catalog().topology("/") {
            topology.route_forwarded(Some(LOG_EXCHANGE), &message, &mut targets);
        }
        self.0.resources.outbox.publish(
            message,
            targets.queues(),
            PublishSource { sender: Sender::Log, number: None },
            |_, _| (),
        );
    }
}
