//! Carries out the operations that need an answer from the catalog or a queue: declaring, binding, purging, deleting,
//! getting, consuming and cancelling. Each is checked against the client's permissions and the node's limits first.

use std::sync::Arc;

use wire::value::Table;

use super::consumer::{ConsumerTerms, ReadableQueue};
use super::subscriber::Subscriber;
use super::{
    AckTimeout, BindingRequest, Completion, ConsumerOptions, ExchangeDeclaration, GotMessage, QueueDeclaration,
    firehose, stream_arguments,
};
use crate::catalog::{
    Binding, Change, ChangeOutcome, Destination, ExchangeDefinition, PlacedQueue, QueueDefinition, QueueKind, Right,
    arguments,
};
use crate::client::{Client, ClientContext};
use crate::command::{
    Answer, BarrierKind, ClusterCommand, Command, Proposer, QueueRequest, StreamQuery, StreamRequest, SubscriptionKey,
    ToQueue,
};
use crate::id::{Name, QueueHandle, SessionId};
use crate::message::DIRECT_REPLY_TO;
use crate::refusal::{Refusal, RefusalKind};
use crate::statistics::CountedQueueType;

/// An operation that waits for an answer, with what is needed to finish it.
#[derive(Debug)]
pub enum PendingOperation {
    /// A change of the catalog whose answer tells nothing more.
    Change,
    Declare(Arc<QueueDefinition>),
    /// The catalog has a queue of this name, which is asked whether it still lives. The refusal says how it differs.
    Redeclare(Arc<QueueDefinition>, Option<Refusal>),
    Check(Name),
    FindLeader,
    Purge(Name),
    Delete,
    Get {
        name: Name,
        queue: ReadableQueue,
        no_ack: bool,
    },
    /// A consumer of direct replies gets a queue of its own first.
    DeclareReplyQueue(Name, Box<ConsumerTerms>),
    Consume(Name, SubscriptionKey),
    Cancel(SubscriptionKey),
    Sync {
        open_answers: usize,
    },
}

pub enum OperationStep {
    Completed(Completion),
    Pending(PendingOperation),
}

type StepResult = Result<OperationStep, Refusal>;

/// Everything that an operation touches.
pub struct OperationRunner<'a, 'b> {
    pub session: SessionId,
    pub subscriber: &'a mut Subscriber,
    pub client: &'a mut Client,
    pub context: &'a mut ClientContext<'b>,
    /// The name that the broker has chosen for a queue. An operation that is tried again must keep it.
    pub generated_name: Option<Name>,
}

impl OperationRunner<'_, '_> {
    pub fn check_exchange(&mut self, name: &str) -> StepResult {
        self.client.topology(self.context.catalog)?.exchange(&Name::without_line_breaks(name))?;
        Ok(OperationStep::Completed(Completion::Done))
    }

    pub fn check_publish(&mut self, name: &str) -> StepResult {
        self.client.permissions.check_exchange(Right::Write, name.as_bytes())?;
        if !name.is_empty() {
            self.client.topology(self.context.catalog)?.exchange(name)?.check_takes_publishes()?;
        }
        Ok(OperationStep::Completed(Completion::Done))
    }

    pub fn check_access(&mut self, right: Right, name: &Destination) -> StepResult {
        match name {
            Destination::Queue(name) => self.client.permissions.check_queue(right, name)?,
            Destination::Exchange(name) => self.client.permissions.check_exchange(right, name.as_bytes())?,
        }
        Ok(OperationStep::Completed(Completion::Done))
    }

    pub fn check_key(&mut self, right: Right, exchange: &str, key: &str) -> StepResult {
        let topology = self.client.topology(self.context.catalog)?;
        self.client.permissions.check_key(right, exchange, key, topology)?;
        if right == Right::Write { self.check_publish(exchange) } else { self.check_exchange(exchange) }
    }

    pub fn sync(&mut self) -> OperationStep {
        match self.subscriber.used_shards.send_barriers(self.session, BarrierKind::Commit, self.context.outbox) {
            0 => OperationStep::Completed(Completion::Done),
            open_answers => OperationStep::Pending(PendingOperation::Sync { open_answers }),
        }
    }

    pub fn declare_exchange(&mut self, request: ExchangeDeclaration) -> StepResult {
        let ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments } = request;
        let (kind, is_delayed) = ExchangeDefinition::parse_type(&kind, arguments.as_table())?;
        let (vhost, name) = (self.client.vhost().clone(), Name::without_line_breaks(&name));
        let exchange = ExchangeDefinition { vhost, name, kind, is_delayed, durable, auto_delete, internal, arguments };
        let permissions = &mut self.client.permissions;
        permissions.check_exchange(Right::Configure, exchange.name.as_bytes())?;
        if let Some(alternate) = exchange.alternate() {
            permissions.check_exchange(Right::Read, exchange.name.as_bytes())?;
            permissions.check_exchange(Right::Write, alternate)?;
        }
        self.context.settings.node_limits.check_exchange(&exchange, self.context.catalog)?;
        self.propose(Change::DeclareExchange(exchange.into()), PendingOperation::Change)
    }

    pub fn delete_exchange(&mut self, name: &str, if_unused: bool) -> StepResult {
        let (vhost, name) = (self.client.vhost().clone(), Name::without_line_breaks(name));
        self.client.permissions.check_exchange(Right::Configure, name.as_bytes())?;
        self.propose(Change::DeleteExchange { vhost, name, if_unused }, PendingOperation::Change)
    }

    pub fn bind(&mut self, request: BindingRequest) -> StepResult {
        let binding = self.permitted_binding(request)?;
        self.propose(Change::Bind { binding, by: Some(self.client.id()) }, PendingOperation::Change)
    }

    pub fn unbind(&mut self, request: BindingRequest) -> StepResult {
        let binding = self.permitted_binding(request)?;
        self.propose(Change::Unbind { binding, by: Some(self.client.id()) }, PendingOperation::Change)
    }

    fn permitted_binding(&mut self, request: BindingRequest) -> Result<Arc<Binding>, Refusal> {
        let destination = match &request.destination {
            Destination::Queue(name) => Destination::Queue(Name::without_line_breaks(name)),
            Destination::Exchange(name) => Destination::Exchange(Name::without_line_breaks(name)),
        };
        match &destination {
            Destination::Queue(name) => self.client.permissions.check_queue(Right::Write, name)?,
            Destination::Exchange(name) => self.client.permissions.check_exchange(Right::Write, name.as_bytes())?,
        }
        let source = Name::without_line_breaks(&request.source);
        let topology = self.client.topology(self.context.catalog)?;
        self.client.permissions.check_bind(&source, &request.key, topology)?;
        let vhost = self.client.vhost().clone();
        Ok(Binding::new(vhost, source, destination, request.key, request.arguments.as_table()).into())
    }

    pub fn check_queue(&mut self, name: &str) -> StepResult {
        if name.starts_with(DIRECT_REPLY_TO) {
            return self.check_reply_queue(name);
        }
        let name = Name::without_line_breaks(name);
        self.ask(self.accessible(&name)?, QueueRequest::Count, PendingOperation::Check(name))
    }

    /// A server declares a reply address to learn whether its client is still there.
    fn check_reply_queue(&self, name: &str) -> StepResult {
        if name != DIRECT_REPLY_TO {
            self.client.topology(self.context.catalog)?.queue(name)?;
        }
        Ok(OperationStep::Completed(Completion::Queue { name: name.into(), messages: 0, consumers: 1, is_new: false }))
    }

    pub fn declare_queue(&mut self, request: QueueDeclaration) -> StepResult {
        if request.name.starts_with(DIRECT_REPLY_TO) {
            return self.check_reply_queue(&request.name);
        }
        let queue = QueueDefinition {
            vhost: self.client.vhost().clone(),
            name: self.new_queue_name(&request.name)?,
            durable: request.durable && !request.exclusive,
            auto_delete: request.auto_delete,
            owner: request.exclusive.then_some(self.client.id()),
            arguments: arguments::as_declared(request.arguments.as_table()),
        };
        self.check_right_to_declare(&queue)?;
        self.context.settings.quotas.count_declare();
        self.context.settings.node_limits.check_queue(&queue, self.context.catalog)?;
        self.propose_queue(queue.into())
    }

    fn new_queue_name(&mut self, given: &str) -> Result<Name, Refusal> {
        let name = Name::without_line_breaks(given);
        if name.starts_with("amq.") {
            let reason = format!("queue name '{name}' contains reserved prefix 'amq.*'");
            return Err(RefusalKind::AccessRefused.because(reason));
        }
        if name.is_empty() {
            return Ok(self.generated_name.get_or_insert_with(|| self.context.names.generate("amq.gen-")).clone());
        }
        Ok(name)
    }

    /// Dead-lettering reads from the queue and writes to the exchange in the name of the user who creates the queue.
    fn check_right_to_declare(&mut self, queue: &QueueDefinition) -> Result<(), Refusal> {
        self.client.permissions.check_queue(Right::Configure, &queue.name)?;
        if let Some(exchange) = arguments::DEAD_LETTER_EXCHANGE.of(queue).and_then(|name| name.as_string())
            && self.client.topology(self.context.catalog)?.find_queue(queue.name.as_bytes()).is_none()
        {
            self.client.permissions.check_queue(Right::Read, &queue.name)?;
            self.client.permissions.check_exchange(Right::Write, exchange)?;
        }
        Ok(())
    }

    fn propose_queue(&mut self, queue: Arc<QueueDefinition>) -> StepResult {
        self.propose(Change::DeclareQueue(queue.clone()), PendingOperation::Declare(queue))
    }

    pub fn purge_queue(&mut self, name: &str) -> StepResult {
        let name = Name::without_line_breaks(name);
        self.client.permissions.check_queue(Right::Read, &name)?;
        self.ask(self.accessible(&name)?, QueueRequest::Purge, PendingOperation::Purge(name))
    }

    /// As in RabbitMQ, deleting a queue that does not exist succeeds.
    pub fn delete_queue(&mut self, name: &str, if_unused: bool, if_empty: bool) -> StepResult {
        let name = Name::without_line_breaks(name);
        self.client.permissions.check_queue(Right::Configure, &name)?;
        match self.accessible(&name) {
            Err(refusal) if refusal.kind == RefusalKind::NotFound => {
                self.finish(PendingOperation::Delete, Answer::Gone)
            }
            queue => self.ask(queue?, QueueRequest::Delete { if_unused, if_empty }, PendingOperation::Delete),
        }
    }

    pub fn get(&mut self, queue: &str, no_ack: bool) -> StepResult {
        let name = Name::without_line_breaks(queue);
        let queue = self.readable(&name, Table::EMPTY)?;
        let request = self.subscriber.begin_get(queue.handle, no_ack);
        self.ask(queue.handle, request, PendingOperation::Get { name, queue, no_ack })
    }

    pub fn consume(&mut self, mut options: ConsumerOptions) -> StepResult {
        self.subscriber.check_tag_is_free(&options.tag)?;
        self.context.settings.node_limits.check_consume(|| self.subscriber.queues().count())?;
        if options.tag.is_empty() {
            options.tag = self.context.names.generate("amq.ctag-");
        }
        let priority = consumer_priority(options.arguments.as_table())?;
        if options.queue.as_str() == DIRECT_REPLY_TO {
            let queue_type = CountedQueueType::Classic;
            return self.consume_replies(ConsumerTerms {
                options,
                priority,
                queue_type,
                ack_timeout: AckTimeout::NONE,
            });
        }
        let name = options.queue.clone().into_without_line_breaks();
        let ReadableQueue { handle: queue, queue_type, ack_timeout } =
            self.readable(&name, options.arguments.as_table())?;
        options.queue = name.clone();
        if queue_type == CountedQueueType::Stream || options.read.is_some() {
            self.prepare_to_read(&mut options, priority)?;
        }
        let terms = ConsumerTerms { options, priority, queue_type, ack_timeout };
        let subscription = self.subscriber.subscribe(queue, terms, self.client, self.context.outbox);
        Ok(OperationStep::Pending(PendingOperation::Consume(name, subscription)))
    }

    /// Checks a consumer of a stream, and fills in its [`ConsumerOptions::read`].
    fn prepare_to_read(&mut self, options: &mut ConsumerOptions, priority: i64) -> Result<(), Refusal> {
        let stream = &self.stream(&options.queue)?.definition;
        let resource = stream.resource();
        if priority != 0 {
            return Err(resource.invalid_argument("x-priority", "no such argument for a consumer of a stream"));
        }
        if options.credit.is_none() {
            self.subscriber.check_prefetch_for_stream(options.no_ack, resource)?;
        }
        if options.read.is_none() {
            let arguments = options.arguments.as_table();
            options.read = Some(stream_arguments::read_options(arguments, stream, self.context.wall_time())?.into());
        }
        Ok(())
    }

    pub fn open_stream(&mut self, name: &str, right: Right) -> StepResult {
        self.client.permissions.check_queue(right, name)?;
        Ok(OperationStep::Completed(Completion::Stream(self.stream(name)?.handle)))
    }

    pub fn query_stream(&mut self, name: Name, query: StreamQuery) -> StepResult {
        self.client.permissions.check_queue(Right::Read, &name)?;
        let request = QueueRequest::Stream(StreamRequest::Query(query).into());
        self.ask(self.stream(&name)?.handle, request, PendingOperation::Check(name))
    }

    pub fn find_leader(&mut self, queue: QueueHandle) -> StepResult {
        if self.context.catalog.membership().is_none() {
            return Ok(OperationStep::Completed(Completion::Leader(None)));
        }
        self.context.outbox.send(queue.shard, Command::Cluster(ClusterCommand::FindLeader(queue.id, self.session)));
        Ok(OperationStep::Pending(PendingOperation::FindLeader))
    }

    fn stream(&self, name: &str) -> Result<&PlacedQueue, Refusal> {
        let queue = self.client.topology(self.context.catalog)?.queue(name)?;
        if queue.definition.kind() != QueueKind::Stream {
            return Err(RefusalKind::NotFound.because(format!("{} is not a stream", queue.definition.resource())));
        }
        Ok(queue)
    }

    fn consume_replies(&mut self, terms: ConsumerTerms) -> StepResult {
        if !terms.options.no_ack {
            return Err(RefusalKind::Invalid.because("reply consumer cannot acknowledge"));
        }
        if self.subscriber.reply_queue().is_some() {
            return Err(RefusalKind::Conflict.because("reply consumer already set"));
        }
        let name = self.context.names.generate(&format!("{DIRECT_REPLY_TO}."));
        let (vhost, owner) = (self.client.vhost().clone(), Some(self.client.id()));
        let queue = QueueDefinition { vhost, name: name.clone(), auto_delete: true, owner, ..Default::default() };
        self.propose(Change::DeclareQueue(queue.into()), PendingOperation::DeclareReplyQueue(name, terms.into()))
    }

    pub fn cancel(&mut self, tag: Name) -> StepResult {
        let Some(subscription) = self.subscriber.find(&tag) else {
            return Ok(OperationStep::Completed(Completion::Cancelled { tag }));
        };
        self.subscriber.cancel(subscription, self.context.outbox);
        Ok(OperationStep::Pending(PendingOperation::Cancel(subscription)))
    }

    /// Goes on with an operation whose answer has come.
    pub fn finish(&mut self, pending: PendingOperation, answer: Answer) -> StepResult {
        use PendingOperation::*;
        if let (Consume(_, subscription), Answer::Gone | Answer::Refused(_)) = (&pending, &answer) {
            self.subscriber.forget(*subscription, self.client);
        }
        let completion = match (pending, answer) {
            (_, Answer::Refused(refusal)) | (Redeclare(_, Some(refusal)), Answer::Counted { .. }) => {
                return Err(refusal);
            }
            (Change | Sync { open_answers: 1 }, _) => Completion::Done,
            (Sync { open_answers }, _) => return Ok(OperationStep::Pending(Sync { open_answers: open_answers - 1 })),
            (Declare(queue), Answer::Changed(ChangeOutcome::QueueCreated(_))) => {
                Completion::Queue { name: queue.name.clone(), messages: 0, consumers: 0, is_new: true }
            }
            (Declare(queue), Answer::Changed(ChangeOutcome::QueueExists(existing, mut difference))) => {
                if self.context.settings.relaxes_redeclaration
                    && let Some(relaxed) = queue.check_relaxed_equivalence(self.context.catalog)
                {
                    difference = relaxed.err();
                }
                return self.ask(existing, QueueRequest::Count, Redeclare(queue, difference));
            }
            (Redeclare(queue, None), Answer::Counted { messages, consumers }) => {
                Completion::Queue { name: queue.name.clone(), messages, consumers, is_new: false }
            }
            // The existing queue was being deleted, so this declare makes a new one.
            (Redeclare(queue, _), Answer::Gone) => return self.propose_queue(queue),
            (Check(name), Answer::Counted { messages, consumers }) => {
                Completion::Queue { name, messages, consumers, is_new: false }
            }
            (Check(_), Answer::Tracked(value)) => Completion::Tracked(value),
            (Check(_), Answer::StreamBounds(bounds)) => Completion::StreamBounds(bounds),
            (FindLeader, Answer::Leader(node)) => Completion::Leader(node),
            (Purge(_), Answer::Counted { messages, .. }) => Completion::Purged { messages },
            (Delete, Answer::Counted { messages, .. }) => Completion::Deleted { messages },
            (Delete, Answer::Gone) => Completion::Deleted { messages: 0 },
            (Get { queue, .. }, Answer::Empty) => {
                self.subscriber.count_empty_get(queue.queue_type);
                Completion::Empty
            }
            (Get { name, queue, no_ack }, Answer::Got { delivery, messages_left }) => {
                if self.client.is_traced() {
                    firehose::trace_delivery(&delivery, &name, self.subscriber, self.client, self.context);
                }
                let delivery_tag = self.subscriber.finish_get(queue, &delivery, no_ack, self.client, self.context);
                let (mut message, redelivered) = (delivery.message, delivery.redelivered);
                self.context.settings.interceptors.intercept_delivery(&mut message, self.context.wall_time());
                Completion::Got(GotMessage { message, delivery_tag, redelivered, messages_left })
            }
            (DeclareReplyQueue(name, terms), Answer::Changed(ChangeOutcome::QueueCreated(queue))) => {
                let subscription = self.subscriber.subscribe(queue, *terms, self.client, self.context.outbox);
                self.subscriber.set_reply_queue(subscription, name.clone());
                return Ok(OperationStep::Pending(Consume(name, subscription)));
            }
            (Consume(_, subscription), Answer::Consuming(key)) => {
                Completion::Consuming { tag: self.subscriber.confirm(subscription, key) }
            }
            (Cancel(subscription), _) => {
                Completion::Cancelled { tag: self.subscriber.forget(subscription, self.client) }
            }
            (Check(name) | Purge(name) | Get { name, .. } | Consume(name, _), Answer::Gone) => {
                return Err(self.client.topology(self.context.catalog)?.no_queue(&name));
            }
            (pending, answer) => {
                return Err(RefusalKind::Internal.because(format!("{answer:?} is no answer to {pending:?}")));
            }
        };
        Ok(OperationStep::Completed(completion))
    }

    /// Finds a queue that is not exclusive to another connection.
    fn accessible(&self, name: &str) -> Result<QueueHandle, Refusal> {
        let queue = self.client.topology(self.context.catalog)?.queue(name)?;
        queue.definition.check_access(Some(self.client.id()))?;
        Ok(queue.handle)
    }

    /// Finds a queue to consume or get from.
    fn readable(&mut self, name: &str, arguments: Table<'_>) -> Result<ReadableQueue, Refusal> {
        self.client.permissions.check_queue(Right::Read, name)?;
        let topology = self.client.topology(self.context.catalog)?;
        let queue = topology.queue(name)?;
        queue.definition.check_access(Some(self.client.id()))?;
        let ack_timeout = AckTimeout::find(arguments, &queue.definition, topology, self.context.settings)?;
        Ok(ReadableQueue { handle: queue.handle, queue_type: queue.definition.kind().counted_as(), ack_timeout })
    }

    fn propose(&mut self, change: Change, pending: PendingOperation) -> StepResult {
        self.context.outbox.propose(change, Proposer::Session(self.session));
        Ok(OperationStep::Pending(pending))
    }

    fn ask(&mut self, queue: QueueHandle, request: QueueRequest, pending: PendingOperation) -> StepResult {
        self.context.outbox.to_queue(queue, ToQueue::Request(self.session, request));
        Ok(OperationStep::Pending(pending))
    }
}

fn consumer_priority(arguments: Table<'_>) -> Result<i64, Refusal> {
    let Some(value) = arguments.get("x-priority") else { return Ok(0) };
    let invalid = || RefusalKind::Invalid.because("invalid arg 'x-priority' for a consumer: expected an integer");
    value.as_integer().ok_or_else(invalid)
}
