//! One proxy, as the node that hosts its queue serves it. To the queue, its consumers and requests look like sessions.
//!
//! Those guests have ids on the outbox's gate, where their commands are picked up and become replies. When a session
//! is closed, its consumers are cancelled and what they had is requeued.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroU64;

use super::context::ClusterContext;
use super::letter::{Letter, Note, Reply, ToProxy};
use super::post::Post;
use super::senders::Senders;
use crate::command::{
    Answer, ConsumerKey, DeliveryTracking, PublishSource, QueueRequest, Receipt, Sender, Settlement, ToQueue, ToSession,
};
use crate::id::{NodeId, QueueId, SessionId, ShardId};
use crate::queue::Queue;

/// A guest's slot is its session's key. Its number says what its serial is: a request's number or a consumer's key.
const REQUEST: u16 = 0;
const CONSUMER: u16 = 1;
/// How many deliveries a closed session requeues at a time.
const REQUEUES_PER_STEP: usize = 4096;

pub struct ProxySession {
    /// The guest that publishes, from which the others are made.
    guest: SessionId,
    pub queue: QueueId,
    node: NodeId,
    boot: u64,
    pub number: u64,
    bundles_in: u64,
    bundles_out: u64,
    /// By the proxy's key: the queue's key once that has answered, and the session behind it.
    consumers: BTreeMap<ConsumerKey, (Option<ConsumerKey>, SessionId)>,
    receipts: BTreeSet<u32>,
    open_requests: usize,
    /// It only requeues its deliveries, and waits for the answers to its requests.
    pub is_closed: bool,
    replies: Vec<Reply>,
    /// Each with the entry that must be committed first.
    held: VecDeque<(u64, Vec<Reply>)>,
}

impl ProxySession {
    pub fn new(gate: ShardId, key: u32, (queue, node): (QueueId, NodeId), boot: u64, number: u64) -> Self {
        Self {
            guest: SessionId { shard: gate, slot: key, number: REQUEST, serial: 0 },
            queue,
            node,
            boot,
            number,
            bundles_in: 0,
            bundles_out: 0,
            consumers: BTreeMap::new(),
            receipts: BTreeSet::new(),
            open_requests: 0,
            is_closed: false,
            replies: Vec::new(),
            held: VecDeque::new(),
        }
    }

    /// Whether no bundle of notes is missing before this one.
    pub fn expects(&mut self, bundle: u64) -> bool {
        self.bundles_in += 1;
        self.bundles_in == bundle
    }

    pub fn session_behind(&self, guest: SessionId) -> Option<SessionId> {
        Some(self.consumers.get(&ConsumerKey(guest.serial as u32))?.1)
    }

    /// The replies so far wait for the entry `index`.
    pub fn hold_replies(&mut self, index: u64) {
        if !self.replies.is_empty() {
            self.held.push_back((index, std::mem::take(&mut self.replies)));
        }
    }

    pub fn send_replies(&mut self, committed: u64, post: &mut Post) {
        while let Some((_, replies)) = self.held.pop_front_if(|(index, _)| *index <= committed) {
            self.bundles_out += 1;
            self.send(ToProxy::Replies(self.bundles_out, replies), post);
        }
    }

    fn guest(&self, number: u16, serial: u64) -> SessionId {
        SessionId { number, serial, ..self.guest }
    }

    pub fn send(&self, word: ToProxy, post: &mut Post) {
        post.send(self.node, self.queue, Letter::ToProxy(self.number, word));
    }

    pub fn take_note(&mut self, note: Note, senders: Option<&mut Senders>, context: &mut ClusterContext<'_>) {
        match note {
            Note::Publish(number, role, message) => {
                let sender = Sender::Guest(self.guest, role);
                let publish = |number| {
                    context.queues.publish_to(&[self.queue], message, PublishSource { sender, number }, context.outbox)
                };
                match senders {
                    None => _ = publish(Some(number)),
                    Some(senders) => {
                        let is_taken = senders.admit(self.node, self.boot, number.get(), || publish(None));
                        self.replies.push(Reply::Verdict(number, is_taken));
                    }
                }
            }
            Note::Barrier(number, after_sync) => {
                let guest = self.guest(REQUEST, number.get());
                self.open_requests += 1;
                if after_sync && senders.is_none() {
                    context.queues.storage().answer_after_sync(guest, Answer::Done, context.outbox);
                } else {
                    context.outbox.answer(guest, Answer::Done);
                }
            }
            Note::Request(number, QueueRequest::Cancel(key)) => match self.consumers.remove(&key) {
                Some((Some(key), _)) => self.ask(self.guest(REQUEST, number.get()), QueueRequest::Cancel(key), context),
                _ => self.take_note(Note::Barrier(number, false), None, context),
            },
            Note::Request(number, request) => self.ask(self.guest(REQUEST, number.get()), request, context),
            Note::Consume(key, session, subscription) => {
                self.consumers.insert(key, (None, session));
                self.ask(self.guest(CONSUMER, key.0.into()), QueueRequest::Consume(subscription), context);
            }
            Note::Tell(command) => self.tell(command, context),
        }
    }

    fn ask(&mut self, guest: SessionId, request: QueueRequest, context: &mut ClusterContext<'_>) {
        self.open_requests += 1;
        context.tell(self.queue, ToQueue::Request(guest, request));
    }

    fn tell(&mut self, mut command: ToQueue, context: &mut ClusterContext<'_>) {
        match &mut command {
            ToQueue::Settle(receipt, _) if !self.receipts.remove(&receipt.0) => return,
            ToQueue::Lend { lender, .. } => *lender = self.guest,
            _ => {}
        }
        if let Some(key) = command.consumer_mut() {
            match self.consumers.get(key) {
                Some((Some(own), _)) => *key = *own,
                _ => return Queue::handle_when_gone(command, context.outbox),
            }
        }
        context.tell(self.queue, command);
    }

    pub fn take_command(&mut self, guest: SessionId, command: ToSession, context: &mut ClusterContext<'_>) {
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
        let key = ConsumerKey(guest.serial as u32);
        let reply = match (guest.number, NonZeroU64::new(guest.serial), command) {
            (_, _, ToSession::Confirm { number, taken }) => Reply::Verdict(number, taken),
            (_, _, ToSession::Throttle(_, pressure)) => Reply::Throttle(pressure),
            (_, _, ToSession::Repay) => Reply::Repay,
            (REQUEST, Some(number), ToSession::Answer(answer)) => Reply::Answer(number, answer),
            (REQUEST, ..) => return,
            (_, _, command) => {
                match command {
                    ToSession::Answer(Answer::Consuming(own)) => {
                        _ = self.consumers.entry(key).and_modify(|it| it.0 = Some(own))
                    }
                    ToSession::Answer(_) | ToSession::Cancelled(_) => _ = self.consumers.remove(&key),
                    _ => {}
                }
                Reply::ToConsumer(key, charged, command)
            }
        };
        self.replies.push(reply);
    }

    pub fn has_consumers(&self) -> bool {
        !self.consumers.is_empty()
    }

    /// [`ProxySession::requeue_some`] must follow.
    pub fn close(&mut self, context: &mut ClusterContext<'_>) {
        self.is_closed = true;
        for key in self.consumers.values().filter_map(|(key, _)| *key) {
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
        for key in std::mem::take(&mut self.consumers).into_values().filter_map(|(key, _)| key) {
            self.ask(self.guest, QueueRequest::Cancel(key), context);
        }
        true
    }

    /// Whether a closed session may be dropped.
    pub fn is_finished(&self) -> bool {
        self.open_requests == 0 && self.receipts.is_empty()
    }
}
