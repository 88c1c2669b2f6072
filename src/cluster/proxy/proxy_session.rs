//! The host's end of a session with one proxy. To the queue, the proxy's consumers and requests look like client
//! sessions.
//!
//! These virtual sessions have ids on a pseudo-shard of the outbox, where the queue's commands to them are picked up
//! and become replies. When a proxy's session is closed, its consumers are cancelled and their deliveries are requeued.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroU64;

use super::publish_deduplicator::PublishDeduplicator;
use crate::cluster::context::ClusterContext;
use crate::cluster::peer::{HostReply, PeerMessage, PeerOutbox, ProxyCommand, ToProxy};
use crate::command::{
    Answer, ConsumerKey, DeliveryTracking, PublishSource, QueueRequest, Receipt, Sender, Settlement, StreamRequest,
    ToQueue, ToSession,
};
use crate::id::{NodeId, QueueId, SessionId, ShardId};
use crate::queue::Queue;

// The slot of a virtual session's id is the key of its proxy session. Its number is one of these two, and says whether
// its serial is the number of a request or the key of a consumer.
const REQUEST: u16 = 0;
const CONSUMER: u16 = 1;
/// How many deliveries a closed session requeues at a time.
const REQUEUES_PER_STEP: usize = 4096;

/// A proxy's consumer, as the host knows it.
#[derive(Clone, Copy)]
struct HostedConsumer {
    /// The key that the queue has given the consumer, once the queue has answered.
    queue_key: Option<ConsumerKey>,
    /// The client's session on the proxy's node.
    client_session: SessionId,
}

/// Gives one proxy's commands to a queue on this shard, and holds the queue's replies until they may be sent.
pub struct ProxySession {
    /// The virtual session that publishes, from which the ids of the others are made.
    virtual_session: SessionId,
    queue: QueueId,
    node: NodeId,
    boot: u64,
    number: u64,
    batches_in: u64,
    batches_out: u64,
    /// By the key that the proxy has chosen.
    consumers: BTreeMap<ConsumerKey, HostedConsumer>,
    /// The receipts of the unsettled deliveries.
    receipts: BTreeSet<u32>,
    open_requests: usize,
    is_closed: bool,
    replies: Vec<HostReply>,
    /// Batches of replies, each with the index of the entry that must be committed before the batch is sent.
    held: VecDeque<(u64, Vec<HostReply>)>,
}

impl ProxySession {
    pub fn new(virtual_shard: ShardId, key: u32, queue: QueueId, node: NodeId, boot: u64, number: u64) -> Self {
        Self {
            virtual_session: SessionId { shard: virtual_shard, slot: key, number: REQUEST, serial: 0 },
            queue,
            node,
            boot,
            number,
            batches_in: 0,
            batches_out: 0,
            consumers: BTreeMap::new(),
            receipts: BTreeSet::new(),
            open_requests: 0,
            is_closed: false,
            replies: Vec::new(),
            held: VecDeque::new(),
        }
    }

    pub fn queue(&self) -> QueueId {
        self.queue
    }

    /// The number that the proxy has given the session.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// A closed session only requeues its deliveries, and waits for the answers to its requests.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Counts a batch of commands. Returns whether no batch is missing before it.
    pub fn expects(&mut self, batch: u64) -> bool {
        self.batches_in += 1;
        self.batches_in == batch
    }

    pub fn client_session_of(&self, virtual_session: SessionId) -> Option<SessionId> {
        Some(self.consumers.get(&ConsumerKey(virtual_session.serial as u32))?.client_session)
    }

    /// Makes the replies so far a batch that waits until the entry `index` is committed.
    pub fn hold_replies(&mut self, index: u64) {
        if !self.replies.is_empty() {
            debug_assert!(
                self.held.back().is_none_or(|(last, _)| *last <= index),
                "replies are held in the log's order"
            );
            self.held.push_back((index, std::mem::take(&mut self.replies)));
        }
    }

    pub fn send_replies(&mut self, committed: u64, peer_outbox: &mut PeerOutbox) {
        while let Some((_, replies)) = self.held.pop_front_if(|(index, _)| *index <= committed) {
            self.send_batch(replies, peer_outbox);
        }
    }

    pub fn send_to_consumers(&mut self, peer_outbox: &mut PeerOutbox) {
        let replies = Vec::from_iter(self.replies.extract_if(.., |reply| matches!(reply, HostReply::ToConsumer(..))));
        if !replies.is_empty() {
            self.send_batch(replies, peer_outbox);
        }
    }

    fn send_batch(&mut self, replies: Vec<HostReply>, peer_outbox: &mut PeerOutbox) {
        self.batches_out += 1;
        self.send(ToProxy::Replies(self.batches_out, replies), peer_outbox);
    }

    fn virtual_session(&self, number: u16, serial: u64) -> SessionId {
        SessionId { number, serial, ..self.virtual_session }
    }

    pub fn send(&self, message: ToProxy, peer_outbox: &mut PeerOutbox) {
        peer_outbox.send(self.node, self.queue, PeerMessage::ToProxy(self.number, message));
    }

    /// Executes one command of the proxy. Only a replicated queue has a `deduplicator`.
    pub fn on_proxy_command(
        &mut self,
        command: ProxyCommand,
        deduplicator: Option<&mut PublishDeduplicator>,
        context: &mut ClusterContext<'_>,
    ) {
        match command {
            ProxyCommand::Publish(number, role, message) => {
                let sender = Sender::Proxied(self.virtual_session, role);
                let publish = |number| {
                    context.queues.publish_to(&[self.queue], message, PublishSource { sender, number }, context.outbox)
                };
                match deduplicator {
                    None => _ = publish(Some(number)),
                    Some(deduplicator) => {
                        let is_taken = deduplicator.admit(self.node, self.boot, number.get(), || publish(None));
                        self.replies.push(HostReply::Confirm(number, is_taken));
                    }
                }
            }
            ProxyCommand::Barrier(number, after_sync) => {
                let virtual_session = self.virtual_session(REQUEST, number.get());
                self.open_requests += 1;
                if after_sync && deduplicator.is_none() {
                    context.queues.storage().answer_after_sync(virtual_session, Answer::Done, context.outbox);
                } else {
                    context.outbox.answer(virtual_session, Answer::Done);
                }
            }
            ProxyCommand::Request(number, QueueRequest::Cancel(key)) => match self.consumers.remove(&key) {
                Some(HostedConsumer { queue_key: Some(key), .. }) => {
                    self.ask(self.virtual_session(REQUEST, number.get()), QueueRequest::Cancel(key), context)
                }
                _ => self.on_proxy_command(ProxyCommand::Barrier(number, false), None, context),
            },
            ProxyCommand::Request(number, request) => {
                self.ask(self.virtual_session(REQUEST, number.get()), request, context)
            }
            ProxyCommand::Consume(key, session, subscription) => {
                self.consume(key, session, QueueRequest::Consume(subscription), context)
            }
            ProxyCommand::Read(key, session, subscription, options) => {
                let request = QueueRequest::Stream(StreamRequest::Read(subscription, *options).into());
                self.consume(key, session, request, context);
            }
            ProxyCommand::Tell(command) => self.tell(command, context),
        }
    }

    fn consume(
        &mut self,
        key: ConsumerKey,
        session: SessionId,
        request: QueueRequest,
        context: &mut ClusterContext<'_>,
    ) {
        self.consumers.insert(key, HostedConsumer { queue_key: None, client_session: session });
        self.ask(self.virtual_session(CONSUMER, key.0.into()), request, context);
    }

    fn ask(&mut self, virtual_session: SessionId, request: QueueRequest, context: &mut ClusterContext<'_>) {
        self.open_requests += 1;
        context.tell(self.queue, ToQueue::Request(virtual_session, request));
    }

    fn tell(&mut self, mut command: ToQueue, context: &mut ClusterContext<'_>) {
        match &mut command {
            ToQueue::Settle(receipt, _) | ToQueue::Modify(receipt, _) if !self.receipts.remove(&receipt.0) => return,
            ToQueue::Lend { lender, .. } => *lender = self.virtual_session,
            _ => {}
        }
        if let Some(key) = command.consumer_mut() {
            match self.consumers.get(key).and_then(|consumer| consumer.queue_key) {
                Some(queue_key) => *key = queue_key,
                None => return Queue::handle_when_gone(command, context.outbox),
            }
        }
        context.tell(self.queue, command);
    }

    /// Turns the queue's command to a virtual session into a reply to the proxy.
    pub fn on_queue_command(
        &mut self,
        virtual_session: SessionId,
        command: ToSession,
        context: &mut ClusterContext<'_>,
    ) {
        self.open_requests -= usize::from(matches!(command, ToSession::Answer(_)));
        let mut charged = 0;
        if let ToSession::Deliver { delivery, .. } | ToSession::Answer(Answer::Got { delivery, .. }) = &command {
            charged = delivery.message.weight();
            match delivery.tracking {
                DeliveryTracking::Kept(receipt) if self.is_closed => {
                    context.tell(self.queue, ToQueue::Settle(receipt, Settlement::Unseen))
                }
                DeliveryTracking::Kept(receipt) => _ = self.receipts.insert(receipt.0),
                DeliveryTracking::GivenUp { .. } => {}
            }
        }
        let key = ConsumerKey(virtual_session.serial as u32);
        let reply = match (virtual_session.number, NonZeroU64::new(virtual_session.serial), command) {
            (_, _, ToSession::Confirm { number, taken }) => HostReply::Confirm(number, taken),
            (_, _, ToSession::Throttle(_, pressure)) => HostReply::Throttle(pressure),
            (_, _, ToSession::Repay) => HostReply::Repay,
            (REQUEST, Some(number), ToSession::Answer(answer)) => HostReply::Answer(number, answer),
            (REQUEST, ..) => return,
            (_, _, command) => {
                match command {
                    ToSession::Answer(Answer::Consuming(queue_key)) => {
                        if let Some(consumer) = self.consumers.get_mut(&key) {
                            consumer.queue_key = Some(queue_key);
                        }
                    }
                    ToSession::Answer(_) | ToSession::Cancelled(_) => _ = self.consumers.remove(&key),
                    _ => {}
                }
                HostReply::ToConsumer(key, charged, command)
            }
        };
        self.replies.push(reply);
    }

    pub fn has_consumers(&self) -> bool {
        !self.consumers.is_empty()
    }

    /// Pauses the session's consumers. [`ProxySession::requeue_some`] must follow.
    pub fn close(&mut self, context: &mut ClusterContext<'_>) {
        self.is_closed = true;
        for key in self.consumers.values().filter_map(|consumer| consumer.queue_key) {
            context.tell(self.queue, ToQueue::Pause(key));
        }
    }

    /// Returns whether all deliveries have been requeued. The consumers are cancelled then.
    pub fn requeue_some(&mut self, context: &mut ClusterContext<'_>) -> bool {
        for receipt in std::iter::from_fn(|| self.receipts.pop_first()).take(REQUEUES_PER_STEP) {
            context.tell(self.queue, ToQueue::Settle(Receipt(receipt), Settlement::Interrupted));
        }
        if !self.receipts.is_empty() {
            return false;
        }
        for key in std::mem::take(&mut self.consumers).into_values().filter_map(|consumer| consumer.queue_key) {
            self.ask(self.virtual_session, QueueRequest::Cancel(key), context);
        }
        true
    }

    /// Whether a closed session may be dropped.
    pub fn is_finished(&self) -> bool {
        self.open_requests == 0 && self.receipts.is_empty()
    }
}
