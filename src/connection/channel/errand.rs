//! The methods that need a word from the catalog or a queue: declaring, binding, purging, deleting, getting,
//! consuming and cancelling. Each starts an [`Errand`], and the channel waits until that is finished.

use std::sync::Arc;

use super::ack_timeout::AckTimeout;
use super::firehose;
use super::subscriber::Subscriber;
use crate::catalog::{Binding, Change, Destination, ExchangeDefinition, Outcome, QueueDefinition, Right, arguments};
use crate::command::{Answer, Proposer, Request, SubscriptionKey, ToQueue};
use crate::connection::facts::Terms;
use crate::connection::session::{Context, Session};
use crate::id::{ChannelId, Name, QueueHandle};
use crate::message::DIRECT_REPLY_TO;
use crate::protocol::{Method, Refusal, ReplyCode, Table};
use crate::statistics::Stat;

#[derive(Debug)]
pub enum Errand {
    /// A change of the catalog, and the reply to it.
    Change(Method<'static>),
    Declare(Arc<QueueDefinition>),
    /// The catalog has a queue of this name, which is asked whether it still lives.
    Redeclare(Arc<QueueDefinition>, Option<Refusal>),
    Inspect(Name),
    Purge(Name),
    Delete,
    Get {
        name: Name,
        queue: QueueHandle,
        no_ack: bool,
        ack_timeout: AckTimeout,
    },
    /// A consumer of direct replies gets a queue of its own first.
    DeclareReplyQueue(Name, Terms),
    Consume(Name, SubscriptionKey),
    Cancel(SubscriptionKey),
}

/// What is left to wait for, if anything.
type Next = Result<Option<Errand>, Refusal>;

/// What a channel remembers from one errand to the next.
#[derive(Debug, Default)]
pub struct Notes {
    /// What an empty queue name stands for.
    last_declared: Option<Name>,
    /// Whether the client wants no reply to the errand under way.
    nowait: bool,
}

/// Everything that running an errand touches.
pub struct Runner<'a, 'b> {
    pub channel: ChannelId,
    pub notes: &'a mut Notes,
    pub subscriber: &'a mut Subscriber,
    pub session: &'a mut Session,
    pub context: &'a mut Context<'b>,
}

impl Runner<'_, '_> {
    pub fn start(&mut self, method: Method<'_>) -> Next {
        self.notes.nowait = method.is_nowait();
        let vhost = self.session.vhost.clone();
        match method {
            Method::ExchangeDeclare { exchange, passive: true, .. } => {
                self.session.topology(self.context.catalog)?.exchange(&Name::tidy(exchange))?;
                self.reply(&Method::ExchangeDeclareOk {})
            }
            Method::ExchangeDeclare { exchange, kind, durable, auto_delete, internal, arguments, .. } => {
                let (name, arguments) = (Name::tidy(exchange), arguments.to_buf());
                let (kind, is_delayed) = ExchangeDefinition::parse_type(kind, arguments.as_table())?;
                let exchange =
                    ExchangeDefinition { vhost, name, kind, is_delayed, durable, auto_delete, internal, arguments };
                self.session.rights.on_exchange(Right::Configure, exchange.name.as_bytes())?;
                if let Some(alternate) = exchange.alternate() {
                    self.session.rights.on_exchange(Right::Read, exchange.name.as_bytes())?;
                    self.session.rights.on_exchange(Right::Write, alternate)?;
                }
                self.context.settings.node_limits.check_exchange(&exchange, self.context.catalog)?;
                self.propose(Change::DeclareExchange(exchange.into()), Errand::Change(Method::ExchangeDeclareOk {}))
            }
            Method::ExchangeDelete { exchange, if_unused, .. } => {
                self.session.rights.on_exchange(Right::Configure, Name::tidy(exchange).as_bytes())?;
                let change = Change::DeleteExchange { vhost, name: Name::tidy(exchange), if_unused };
                self.propose(change, Errand::Change(Method::ExchangeDeleteOk {}))
            }
            Method::ExchangeBind { destination, source, routing_key, arguments, .. }
            | Method::ExchangeUnbind { destination, source, routing_key, arguments, .. } => {
                let destination = Destination::Exchange(Name::tidy(destination));
                self.change_binding(
                    method,
                    Binding::new(vhost, Name::tidy(source), destination, routing_key.into(), arguments),
                )
            }
            Method::QueueBind { queue, exchange, routing_key, arguments, .. }
            | Method::QueueUnbind { queue, exchange, routing_key, arguments } => {
                let name = self.queue_name(queue)?;
                let key = if queue.is_empty() && routing_key.is_empty() { name.clone() } else { routing_key.into() };
                self.change_binding(
                    method,
                    Binding::new(vhost, Name::tidy(exchange), Destination::Queue(name), key, arguments),
                )
            }
            Method::QueueDeclare { queue, .. } if queue.starts_with(DIRECT_REPLY_TO) => {
                if queue != DIRECT_REPLY_TO {
                    self.session.topology(self.context.catalog)?.queue(queue)?;
                }
                self.declared(queue.into(), 0, 1)
            }
            Method::QueueDeclare { queue, passive: true, .. } => {
                let name = Name::tidy(queue);
                self.ask(self.accessible(&name)?, Request::Count, Errand::Inspect(name))
            }
            Method::QueueDeclare { queue, durable, exclusive, auto_delete, arguments, .. } => {
                self.context.settings.census.count_declare();
                let (name, owner) = (self.new_queue_name(queue)?, exclusive.then_some(self.session.id));
                let (durable, arguments) = (durable && !exclusive, arguments::as_declared(arguments));
                let queue = QueueDefinition { vhost, name, durable, auto_delete, owner, arguments };
                self.check_right_to_declare(&queue)?;
                self.context.settings.node_limits.check_queue(&queue, self.context.catalog)?;
                self.declare(queue.into())
            }
            Method::QueuePurge { queue, .. } => {
                let name = self.queue_name(queue)?;
                self.session.rights.on_queue(Right::Read, &name)?;
                self.ask(self.accessible(&name)?, Request::Purge, Errand::Purge(name))
            }
            Method::QueueDelete { queue, if_unused, if_empty, .. } => {
                let name = self.queue_name(queue)?;
                self.session.rights.on_queue(Right::Configure, &name)?;
                match self.accessible(&name) {
                    Err(refusal) if refusal.code == ReplyCode::NotFound => self.finish(Errand::Delete, Answer::Gone),
                    queue => self.ask(queue?, Request::Delete { if_unused, if_empty }, Errand::Delete),
                }
            }
            Method::BasicGet { queue, no_ack } => {
                let name = self.queue_name(queue)?;
                let (queue, ack_timeout) = self.readable(&name, Table::EMPTY)?;
                self.subscriber.reach.add(queue.shard);
                self.ask(
                    queue,
                    self.subscriber.request_for_get(no_ack),
                    Errand::Get { name, queue, no_ack, ack_timeout },
                )
            }
            Method::BasicConsume { queue, consumer_tag, no_ack, exclusive, arguments, .. } => {
                self.subscriber.check_tag_is_free(consumer_tag)?;
                self.context.settings.node_limits.check_consume(|| self.subscriber.queues().count())?;
                let tag = if consumer_tag.is_empty() {
                    self.context.names.generate("amq.ctag-")
                } else {
                    consumer_tag.into()
                };
                let (priority, ack_timeout) = (consumer_priority(arguments)?, AckTimeout::NONE);
                let (queue, arguments) = (queue.into(), arguments.to_buf());
                self.consume(Terms { tag, queue, no_ack, exclusive, priority, ack_timeout, arguments })
            }
            Method::BasicCancel { consumer_tag, .. } => match self.subscriber.find(consumer_tag) {
                None => self.reply(&Method::BasicCancelOk { consumer_tag }),
                Some(subscription) => {
                    self.subscriber.cancel(subscription, self.context.outbox);
                    Ok(Some(Errand::Cancel(subscription)))
                }
            },
            _ => Err(ReplyCode::CommandInvalid.because(format!("a client cannot send {} on a channel", method.name()))),
        }
    }

    pub fn finish(&mut self, errand: Errand, answer: Answer) -> Next {
        if let (Errand::Consume(_, subscription), Answer::Gone | Answer::Refused(_)) = (&errand, &answer) {
            self.subscriber.forget(*subscription, self.session);
        }
        match (errand, answer) {
            (_, Answer::Refused(refusal)) => Err(refusal),
            (Errand::Change(reply), _) => self.reply(&reply),
            (Errand::Declare(queue), Answer::Changed(Outcome::QueueCreated(_))) => {
                self.declared(queue.name.clone(), 0, 0)
            }
            (Errand::Declare(queue), Answer::Changed(Outcome::QueueExists(current, difference))) => {
                self.ask(current, Request::Count, Errand::Redeclare(queue, difference))
            }
            (Errand::Redeclare(_, Some(difference)), Answer::Counted { .. }) => Err(difference),
            (Errand::Redeclare(queue, None), Answer::Counted { messages, consumers }) => {
                self.declared(queue.name.clone(), messages, consumers)
            }
            // The queue was dying, and the catalog is about to hear of that.
            (Errand::Redeclare(queue, _), Answer::Gone) => self.declare(queue),
            (Errand::Inspect(name), Answer::Counted { messages, consumers }) => {
                self.declared(name, messages, consumers)
            }
            (Errand::Purge(_), Answer::Counted { messages, .. }) => {
                self.reply(&Method::QueuePurgeOk { message_count: messages })
            }
            (Errand::Delete, Answer::Counted { messages, .. }) => {
                self.reply(&Method::QueueDeleteOk { message_count: messages })
            }
            (Errand::Delete, Answer::Gone) => self.reply(&Method::QueueDeleteOk { message_count: 0 }),
            (Errand::Get { .. }, Answer::Empty) => {
                self.subscriber.meter.count(Stat::GetEmpty, 1);
                self.reply(&Method::BasicGetEmpty {})
            }
            (Errand::Get { name, queue, no_ack, ack_timeout }, Answer::Got { delivery, messages_left }) => {
                if self.session.is_traced {
                    firehose::trace_delivery(&delivery, &name, self.subscriber, self.session, self.context);
                }
                self.subscriber.hand_over(
                    queue,
                    no_ack,
                    ack_timeout,
                    (delivery, messages_left),
                    self.session,
                    self.context,
                );
                Ok(None)
            }
            (Errand::DeclareReplyQueue(name, terms), Answer::Changed(Outcome::QueueCreated(queue))) => {
                let subscription = self.subscriber.subscribe(queue, terms, self.session, self.context.outbox);
                self.subscriber.set_reply_queue(subscription, name.clone());
                Ok(Some(Errand::Consume(name, subscription)))
            }
            (Errand::Consume(_, subscription), Answer::Consuming(key)) => {
                let tag = self.subscriber.confirm(subscription, key).clone();
                self.reply(&Method::BasicConsumeOk { consumer_tag: &tag })
            }
            (Errand::Cancel(subscription), _) => {
                let tag = self.subscriber.forget(subscription, self.session);
                self.reply(&Method::BasicCancelOk { consumer_tag: &tag })
            }
            (
                Errand::Inspect(name) | Errand::Purge(name) | Errand::Get { name, .. } | Errand::Consume(name, _),
                Answer::Gone,
            ) => Err(self.session.topology(self.context.catalog)?.no_queue(&name)),
            (errand, answer) => Err(ReplyCode::InternalError.because(format!("{answer:?} is no answer to {errand:?}"))),
        }
    }

    fn change_binding(&mut self, method: Method<'_>, binding: Binding) -> Next {
        match &binding.destination {
            Destination::Queue(name) => self.session.rights.on_queue(Right::Write, name)?,
            Destination::Exchange(name) => self.session.rights.on_exchange(Right::Write, name.as_bytes())?,
        }
        let topology = self.session.topology(self.context.catalog)?;
        self.session.rights.check_bind(&binding.source, &binding.key, topology)?;
        let (binding, by) = (Arc::new(binding), Some(self.session.id));
        let (change, reply) = match method {
            Method::QueueBind { .. } => (Change::Bind { binding, by }, Method::QueueBindOk {}),
            Method::QueueUnbind { .. } => (Change::Unbind { binding, by }, Method::QueueUnbindOk {}),
            Method::ExchangeBind { .. } => (Change::Bind { binding, by }, Method::ExchangeBindOk {}),
            _ => (Change::Unbind { binding, by }, Method::ExchangeUnbindOk {}),
        };
        self.propose(change, Errand::Change(reply))
    }

    /// Dead-lettering reads from the queue and writes to the exchange in the name of whoever creates the queue.
    fn check_right_to_declare(&mut self, queue: &QueueDefinition) -> Result<(), Refusal> {
        self.session.rights.on_queue(Right::Configure, &queue.name)?;
        if let Some(exchange) = arguments::DEAD_LETTER_EXCHANGE.of(queue).and_then(|name| name.as_string())
            && self.session.topology(self.context.catalog)?.find_queue(queue.name.as_bytes()).is_none()
        {
            self.session.rights.on_queue(Right::Read, &queue.name)?;
            self.session.rights.on_exchange(Right::Write, exchange)?;
        }
        Ok(())
    }

    fn declare(&mut self, queue: Arc<QueueDefinition>) -> Next {
        self.propose(Change::DeclareQueue(queue.clone()), Errand::Declare(queue))
    }

    fn declared(&mut self, queue: Name, message_count: u32, consumer_count: u32) -> Next {
        self.notes.last_declared = Some(queue.clone());
        self.reply(&Method::QueueDeclareOk { queue: &queue, message_count, consumer_count })
    }

    fn consume(&mut self, terms: Terms) -> Next {
        if terms.queue.as_str() != DIRECT_REPLY_TO {
            let name = self.queue_name(&terms.queue)?;
            let (queue, ack_timeout) = self.readable(&name, terms.arguments.as_table())?;
            let terms = Terms { queue: name.clone(), ack_timeout, ..terms };
            let subscription = self.subscriber.subscribe(queue, terms, self.session, self.context.outbox);
            return Ok(Some(Errand::Consume(name, subscription)));
        }
        if !terms.no_ack {
            return Err(ReplyCode::PreconditionFailed.because("reply consumer cannot acknowledge"));
        }
        if self.subscriber.reply_queue().is_some() {
            return Err(ReplyCode::PreconditionFailed.because("reply consumer already set"));
        }
        let name = self.context.names.generate(&format!("{DIRECT_REPLY_TO}."));
        let (vhost, owner) = (self.session.vhost.clone(), Some(self.session.id));
        let queue = QueueDefinition { vhost, name: name.clone(), auto_delete: true, owner, ..Default::default() };
        self.propose(Change::DeclareQueue(queue.into()), Errand::DeclareReplyQueue(name, terms))
    }

    fn queue_name(&self, given: &str) -> Result<Name, Refusal> {
        if !given.is_empty() {
            return Ok(Name::tidy(given));
        }
        self.notes.last_declared.clone().ok_or_else(|| ReplyCode::NotFound.because("no previously declared queue"))
    }

    fn new_queue_name(&mut self, given: &str) -> Result<Name, Refusal> {
        let name = Name::tidy(given);
        if name.starts_with("amq.") {
            return Err(
                ReplyCode::AccessRefused.because(format!("queue name '{name}' contains reserved prefix 'amq.*'"))
            );
        }
        Ok(if name.is_empty() { self.context.names.generate("amq.gen-") } else { name })
    }

    fn accessible(&self, queue: &str) -> Result<QueueHandle, Refusal> {
        let queue = self.session.topology(self.context.catalog)?.queue(queue)?;
        queue.definition.check_access(Some(self.session.id)).map(|()| queue.handle)
    }

    /// A queue to consume or get from, and the time that its deliveries then have to be settled.
    fn readable(&mut self, queue: &str, arguments: Table<'_>) -> Result<(QueueHandle, AckTimeout), Refusal> {
        self.session.rights.on_queue(Right::Read, queue)?;
        let topology = self.session.topology(self.context.catalog)?;
        let queue = topology.queue(queue)?;
        queue.definition.check_access(Some(self.session.id))?;
        Ok((queue.handle, AckTimeout::find(arguments, &queue.definition, topology, self.context.settings)?))
    }

    fn propose(&mut self, change: Change, errand: Errand) -> Next {
        self.context.outbox.propose(change, Proposer::Channel(self.channel));
        Ok(Some(errand))
    }

    fn ask(&mut self, queue: QueueHandle, request: Request, errand: Errand) -> Next {
        self.context.outbox.to_queue(queue, ToQueue::Request(self.channel, request));
        Ok(Some(errand))
    }

    fn reply(&mut self, reply: &Method<'_>) -> Next {
        if !self.notes.nowait {
            self.session.output.method(self.channel.number, reply);
        }
        Ok(None)
    }
}

fn consumer_priority(arguments: Table<'_>) -> Result<i64, Refusal> {
    let invalid =
        || ReplyCode::PreconditionFailed.because("invalid arg 'x-priority' for a consumer: expected an integer");
    arguments.get("x-priority").map_or(Ok(0), |value| value.as_integer().ok_or_else(invalid))
}
