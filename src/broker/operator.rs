//! What the management API can ask of a shard. Each call runs between two turns, and does a bounded amount of work.

use std::sync::{Arc, Mutex, PoisonError};

use super::shard_broker::Broker;
use crate::auth::BackendAnswer;
use crate::catalog::{Catalog, Change, LOG_EXCHANGE, RouteTargets, StreamAddresses};
use crate::cluster::{AdmissionRefusal, ClusterStatus, GroupFacts, PeerIntroduction};
use crate::command::{Answer, Callback, ClusterCommand, Command, Proposer, PublishSource, Sender};
use crate::frontend::Connection;
use crate::frontend::ConnectionFacts;
use crate::frontend::internal::{EventSink, InternalLogin, InternalRequest};
use crate::id::{ConnectionId, QueueId, SessionId, ShardId};
use crate::message::Message;
use crate::queue::{
    MessageSequence, PurgeScope, Queue, QueueEntry, QueueFacts, QueueSample, ShardStorage, StorageStatistics,
};
use crate::refusal::Refusal;
use crate::statistics::CountedProtocol;
use crate::statistics::ShardTraffic;
use crate::stream::{ReaderOffset, Stream, StreamDetails};

/// How many queues or connections one call looks at.
const PAGE_SIZE: usize = 512;

/// One page of a list, and the position at which the next page starts, if there is one.
pub type FactsPage<T> = (Vec<T>, Option<usize>);

/// A shard's statistics and alarms.
#[derive(Clone, Copy, Debug)]
pub struct ShardFacts {
    pub statistics: StorageStatistics,
    pub traffic: ShardTraffic,
    pub traffic_by_protocol: [ShardTraffic; CountedProtocol::ALL.len()],
    pub message_bytes: usize,
    /// What connections hold of unfinished input and unsent output.
    pub connection_bytes: usize,
    pub memory_alarm: bool,
    pub disk_alarm: bool,
}

/// Collects which messages of an [`Operator::put`] were taken. It reports them when it is dropped, which is after the
/// last answer.
struct PutResults {
    taken: Vec<bool>,
    reply: Option<Callback<Vec<bool>>>,
}

impl Drop for PutResults {
    fn drop(&mut self) {
        if let Some(reply) = self.reply.take() {
            reply.call(std::mem::take(&mut self.taken));
        }
    }
}

/// Management's access to one shard's [`Broker`].
pub struct Operator<'a> {
    broker: &'a mut Broker,
}

impl<'a> Operator<'a> {
    pub(super) fn new(broker: &'a mut Broker) -> Self {
        Self { broker }
    }

    /// This shard's copy of the catalog, which has this shard's traffic counts.
    pub fn catalog(&self) -> &Catalog {
        &self.broker.resources.catalog
    }

    pub fn propose(&mut self, change: Change, answer: Callback<Answer>) {
        self.broker.resources.outbox.propose(change, Proposer::Operator(answer));
    }

    pub fn shard(&self) -> ShardFacts {
        let storage = &self.broker.queues.storage;
        let traffic_by_protocol = self.broker.resources.counters.each_ref().map(|counters| counters.read());
        ShardFacts {
            statistics: storage.statistics,
            traffic: traffic_by_protocol.into_iter().fold(ShardTraffic::default(), std::ops::Add::add),
            traffic_by_protocol,
            message_bytes: storage.memory.resident_bytes(),
            connection_bytes: self.broker.connections.held_bytes(),
            memory_alarm: storage.memory.is_exhausted() || self.broker.queues.throttle.blocks_all(),
            disk_alarm: self.broker.queues.throttle.disk_is_short() || storage.store.is_failing(),
        }
    }

    /// Changes the memory that the shard's messages and connections may take. `None` blocks every publisher instead.
    pub fn set_memory_budget(&mut self, budget_bytes: Option<usize>) {
        let Broker { queues, connections, .. } = self.broker;
        queues.throttle.set_blocks_all(budget_bytes.is_none());
        if let Some(budget_bytes) = budget_bytes {
            queues.storage.memory.set_budget(budget_bytes);
            connections.set_budget(queues.storage.memory.lendable_bytes(), queues.storage.now);
        }
    }

    /// Drains or revives a node that is in no cluster.
    pub fn set_drained(&mut self, is_drained: bool) {
        self.broker.set_drained(is_drained);
    }

    pub fn queues(&self, from: usize) -> FactsPage<QueueFacts> {
        let queues = &self.broker.queues;
        queues.describe(
            from..from + PAGE_SIZE,
            |queue| Some(queue.facts(&queues.storage)),
            |stream| Some(stream.facts()),
        )
    }

    pub fn samples(&self, from: usize) -> FactsPage<QueueSample> {
        self.broker.queues.describe(from..from + 2 * PAGE_SIZE, Queue::sample, Stream::sample)
    }

    pub fn queue(&self, id: QueueId) -> Option<QueueFacts> {
        let queues = &self.broker.queues;
        let Some(queue) = queues.find(id) else { return queues.streams.find(id).map(Stream::facts) };
        let mut facts = queue.facts(&queues.storage);
        if let Some((session, _)) = &mut facts.single_active {
            *session = self.client_session(*session);
        }
        Some(facts)
    }

    pub fn stream(&self, id: QueueId) -> Option<StreamDetails> {
        let details = self.broker.queues.streams.find(id)?.details();
        Some(StreamDetails { readers: self.with_client_sessions(details.readers), ..details })
    }

    /// The part of [`Operator::stream`] that does not grow with the names which the stream tracks.
    pub fn stream_readers(&self, id: QueueId) -> Option<Vec<ReaderOffset>> {
        Some(self.with_client_sessions(self.broker.queues.streams.find(id)?.reader_offsets()))
    }

    fn with_client_sessions(&self, readers: Vec<ReaderOffset>) -> Vec<ReaderOffset> {
        readers.into_iter().map(|(session, key, offset)| (self.client_session(session), key, offset)).collect()
    }

    /// A consumer behind a proxy is known to its queue under a stand-in id.
    fn client_session(&self, session: SessionId) -> SessionId {
        let is_proxied = session.shard == self.broker.resources.outbox.proxied_shard();
        let cluster = self.broker.cluster.as_ref().filter(|_| is_proxied);
        cluster.and_then(|cluster| cluster.client_session_of(session)).unwrap_or(session)
    }

    /// Lets the other nodes of a cluster know where clients of the stream protocol reach this one.
    pub fn advertise_streams(&mut self, addresses: StreamAddresses) {
        let command = Command::Cluster(ClusterCommand::Advertise(addresses.into()));
        self.broker.resources.outbox.send(ShardId::WRITER, command);
    }

    /// The node's view of its cluster. Only the first shard of a cluster's node has one.
    pub fn cluster_status(&self) -> Option<ClusterStatus> {
        self.broker.cluster.as_ref()?.status(self.broker.queues.storage.now)
    }

    /// Why a member that connects must be refused, if it must. Only the first shard of a cluster's node can tell.
    pub fn admission_refusal(&self, peer: &PeerIntroduction) -> Option<AdmissionRefusal> {
        self.broker.cluster.as_ref()?.admission_refusal(peer)
    }

    /// The Raft groups of this shard's replicas, from the queue with the id `from` on.
    pub fn groups(&self, from: usize) -> FactsPage<GroupFacts> {
        let mut groups = self.broker.cluster.iter().flat_map(|cluster| cluster.groups(QueueId(from as u64)));
        (groups.by_ref().take(PAGE_SIZE).collect(), groups.next().map(|next| next.queue.0 as usize))
    }

    pub fn group(&self, id: QueueId) -> Option<GroupFacts> {
        self.broker.cluster.as_ref()?.groups(id).next().filter(|group| group.queue == id)
    }

    pub fn connections(&self, from: usize) -> FactsPage<ConnectionFacts> {
        let (mut connections, next) = self.broker.connections.facts(from, PAGE_SIZE);
        for connected_at in connections.iter_mut().map(|it| &mut it.client.connected_at) {
            *connected_at = connected_at.saturating_add_signed(self.broker.queues.storage.wall_offset);
        }
        (connections, next)
    }

    /// Opens a connection to the internal front end. It stays open until it is closed or [hung up](Operator::hang_up).
    pub fn connect(&mut self, login: InternalLogin, events: EventSink) -> Result<ConnectionId, Refusal> {
        self.broker.connect_internal(login, events)
    }

    /// Hands a request to an internal connection. The request is dropped if the connection has closed.
    pub fn submit(&mut self, id: ConnectionId, request: InternalRequest) {
        if let Some(Connection::Internal(connection)) =
            self.broker.connections.activate(id.slot).filter(|it| it.id() == id)
        {
            connection.submit(request);
        }
    }

    pub fn hang_up(&mut self, id: ConnectionId) {
        if let Some(connection) = self.broker.connections.activate(id.slot).filter(|it| it.id() == id) {
            connection.hang_up(&mut self.broker.resources.context());
        }
    }

    /// Passes on what a back end for logging in has answered. The answer is dropped if the connection has closed.
    pub fn answer_connection(&mut self, id: ConnectionId, answer: BackendAnswer) {
        let connection = self.broker.connections.activate(id.slot).filter(|it| it.id() == id);
        if let Some(mut connection) = connection.and_then(Connection::on_socket) {
            connection.take_backend_answer(answer, &mut self.broker.resources.context());
        }
    }

    /// Passes on a remote authorizer's verdict. A session does not close while it waits for one.
    pub fn answer_session(&mut self, session: SessionId, verdict: Result<(), Refusal>) {
        self.broker.resources.outbox.answer(session, verdict.map_or_else(Answer::Refused, |()| Answer::Done));
    }

    pub fn close_connection(&mut self, id: ConnectionId, reason: &str) {
        if let Some(connection) = self.broker.connections.activate(id.slot).filter(|it| it.id() == id) {
            connection.force_close(reason, &mut self.broker.resources.context());
        }
    }

    /// The groups of sequences that hold a queue's ready messages or, if `waiting`, the messages that wait for a delay or
    /// a retry.
    pub fn sequences(&self, id: QueueId, waiting: bool) -> Option<Vec<Vec<MessageSequence>>> {
        Some(self.broker.queues.find(id)?.view().sequences(waiting))
    }

    /// Reads up to `count` messages of a sequence without consuming them, and at least one if the sequence has more than
    /// `skip`. If the queue is gone, `reply` is dropped.
    pub fn peek(
        &mut self,
        id: QueueId,
        sequence: MessageSequence,
        skip: u64,
        count: usize,
        reply: Callback<Vec<QueueEntry>>,
    ) {
        self.broker.queues.peek(id, sequence, skip, count, reply);
    }

    /// Drops these waiting messages, which [`Operator::peek`] has returned, or all of them for `None`. Replies with
    /// their number once that is durable.
    pub fn cancel(&mut self, id: QueueId, which: Option<Vec<(MessageSequence, QueueEntry)>>, reply: Callback<u64>) {
        let count = self.change_queue(id, |queue, storage| queue.cancel(which, storage)).unwrap_or(0);
        self.sync_queue(id, Callback::new(move |()| reply.call(count)));
    }

    /// Purges a queue that runs on this shard, and returns how many messages are gone. To make that durable, wait until
    /// [`Operator::is_purging`] is false and then call [`Operator::sync_queue`].
    pub fn purge(&mut self, id: QueueId, scope: PurgeScope) -> Option<u64> {
        self.change_queue(id, |queue, storage| queue.purge_only(scope, storage))
    }

    /// Whether some purged messages have yet to be settled in the log.
    pub fn is_purging(&self) -> bool {
        self.broker.queues.storage.is_purging()
    }

    /// Calls `done` once all that the queue has done so far is durable. Drops `done` if that cannot be known.
    pub fn sync_queue(&mut self, id: QueueId, done: Callback<()>) {
        self.put_durably(
            id,
            None,
            Callback::new(move |is_safe: bool| {
                if is_safe {
                    done.call(());
                }
            }),
        );
    }

    /// Calls `done` once all that is in this shard's log so far is durable.
    pub fn sync(&mut self, done: Callback<()>) {
        self.after_sync(move || done.call(()));
    }

    /// See [`Queue::paging_steps`].
    pub fn paging_steps(&self, id: QueueId) -> usize {
        self.broker.queues.find(id).map_or(0, Queue::paging_steps)
    }

    /// Pages out about `wanted_bytes` of a queue's messages. Returns how much memory was freed.
    pub fn page_out(&mut self, id: QueueId, wanted_bytes: usize) -> usize {
        self.change_queue(id, |queue, storage| queue.page_out(wanted_bytes, storage)).unwrap_or(0)
    }

    /// Keeps all queues of this shard from forwarding messages for this long. Zero ends a pause.
    pub fn pause_forwarding(&mut self, millis: u64) {
        let storage = &mut self.broker.queues.storage;
        storage.forwarding_paused_until = storage.now + millis;
    }

    /// The queues that have forwarded messages which their targets have yet to confirm, and how many.
    pub fn forwarding(&self, from: usize) -> FactsPage<(QueueId, usize)> {
        self.broker.queues.unanswered_forwards(from..from + 2 * PAGE_SIZE)
    }

    fn change_queue<T>(&mut self, id: QueueId, change: impl FnOnce(&mut Queue, &mut ShardStorage) -> T) -> Option<T> {
        self.broker.queues.change(id, &mut self.broker.resources.outbox, change)
    }

    /// Adds messages to queues of this shard. Replies with which of them were taken, once those are durable.
    pub fn put(&mut self, messages: Vec<(QueueId, Message)>, reply: Callback<Vec<bool>>) {
        let results = Arc::new(Mutex::new(PutResults { taken: vec![false; messages.len()], reply: Some(reply) }));
        for (index, (queue, message)) in messages.into_iter().enumerate() {
            let results = results.clone();
            let note = move |is_taken| results.lock().unwrap_or_else(PoisonError::into_inner).taken[index] = is_taken;
            self.put_durably(queue, Some(message), Callback::new(note));
        }
    }

    /// Publishes `message`, if there is one. Replies with whether the queue took it, once all that the queue has done
    /// so far is durable.
    fn put_durably(&mut self, queue: QueueId, message: Option<Message>, reply: Callback<bool>) {
        let cluster_access = &mut self.broker.resources.cluster_access(&mut self.broker.queues);
        if let Some(cluster) =
            self.broker.cluster.as_mut().and_then(|cluster| cluster.if_proxied(queue, cluster_access.catalog))
        {
            return cluster.put(queue, message, reply, cluster_access);
        }
        let is_taken = message.is_none_or(|message| {
            self.broker.queues.publish_for_operator(queue, message, &mut self.broker.resources.outbox)
        });
        self.after_sync(move || reply.call(is_taken));
    }

    fn after_sync(&mut self, call: impl FnOnce() + Send + 'static) {
        let call = Command::Call(Callback::new(|()| call()));
        self.broker.queues.reply_after_sync(self.broker.shard, call, &mut self.broker.resources.outbox);
    }

    /// Publishes a line of the broker's own log to `amq.rabbitmq.log`.
    pub fn publish_log(&mut self, message: Message) {
        let mut targets = RouteTargets::default();
        if let Ok(topology) = self.catalog().topology("/") {
            topology.route_forwarded(Some(LOG_EXCHANGE), &message, &mut targets);
        }
        self.broker.resources.outbox.publish(
            &message,
            targets.queues(),
            PublishSource { sender: Sender::Broker, number: None },
            |_, _| (),
        );
    }
}
