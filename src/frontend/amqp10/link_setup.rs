//! What the broker does between a client's `attach` and its own: it declares, binds, checks and subscribes.

use std::collections::VecDeque;

use wire::amqp10::{
    Attach, DeliveryState, Field, Role, SenderSettleMode, Source, Symbol, Target, TargetOrCoordinator, Value, ValueBuf,
    condition,
};
use wire::value::TableBuf;

use super::address::{Address, MANAGEMENT};
use super::context::LinkContext;
use super::error::{ErrorScope, Result};
use super::source_filters::read_options;
use crate::catalog::{Destination, QueueKind, Topology};
use crate::client::{BindingRequest, ConsumerOptions, Operation, QueueDeclaration};
use crate::id::{Millis, Name};
use crate::message::DIRECT_REPLY_TO;

const TEMPORARY_QUEUE: &str = "temporary-queue";
const VOLATILE_QUEUE: &str = "rabbitmq:volatile-queue";
const OUTCOMES: [&str; 4] = ["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];

/// What a link is attached to.
#[derive(Clone, Debug, Default)]
pub enum LinkNode {
    /// Each message names its own target.
    #[default]
    Anonymous,
    Management,
    Queue(Name),
    Exchange {
        name: Name,
        key: Option<Name>,
    },
    /// The queue has yet to get its name.
    NewQueue,
}

/// The steps that name the link's queue need [`LinkSetup::node`] first.
#[derive(Debug)]
enum SetupStep {
    Ready(Operation),
    Bind { exchange: Name, key: Name },
    Consume(ConsumerOptions),
}

#[derive(Debug)]
pub struct LinkSetup {
    /// The client's performative, encoded.
    attach: Box<[u8]>,
    steps: VecDeque<SetupStep>,
    pub node: LinkNode,
    /// The map of the filters that are in force, if the source is a stream.
    stream_filters: Option<ValueBuf>,
}

impl LinkSetup {
    /// `encoded` must be a valid `attach`.
    pub fn new(encoded: &[u8]) -> Self {
        Self { attach: encoded.into(), steps: VecDeque::new(), node: LinkNode::default(), stream_filters: None }
    }

    pub fn attach(&self) -> Attach<'_> {
        Attach::decode(&self.attach).expect("it has been decoded before")
    }

    pub fn reads_stream(&self) -> bool {
        self.stream_filters.is_some()
    }

    /// `now` is the time of the wall clock.
    pub fn plan(&mut self, attach: &Attach<'_>, topology: &Topology, now: Millis) -> Result {
        match (attach.role, attach.source, attach.target) {
            (_, _, Some(TargetOrCoordinator::Coordinator)) => Err(not_implemented("transactions")),
            _ if attach.rcv_settle_mode.is_some_and(|mode| mode != 0) => Err(not_implemented("rcv-settle-mode second")),
            _ if address_in(attach) == Some(MANAGEMENT) => self.plan_management(attach),
            (Role::Sender, _, Some(TargetOrCoordinator::Target(target))) => self.plan_target(&target, topology),
            (Role::Receiver, Some(source), _) => self.plan_source(attach, &source, topology, now),
            (Role::Sender, _, None) => Ok(()),
            (Role::Receiver, None, _) => Err(invalid("a receiver needs a source")),
        }
    }

    fn plan_management(&mut self, attach: &Attach<'_>) -> Result {
        if attach.properties.and_then(|properties| properties.get("paired")) != Some(Value::Bool(true)) {
            return Err(invalid("the links to /management need the property 'paired'"));
        }
        self.node = LinkNode::Management;
        Ok(())
    }

    fn plan_target(&mut self, target: &Target<'_>, topology: &Topology) -> Result {
        let exchange = if target.dynamic {
            self.plan_dynamic(target.address, target.capabilities)?;
            Name::default()
        } else {
            let Some(text) = target.address else { return Ok(()) };
            match parse(text)? {
                Address::Exchange { name, key } => self.set_exchange(name, Some(key)),
                Address::Version1Exchange { name, key } => self.set_exchange(name, key),
                queue => {
                    self.plan_queue(queue, target.durable, topology);
                    Name::default()
                }
            }
        };
        self.steps.push_back(SetupStep::Ready(Operation::CheckPublish(exchange)));
        Ok(())
    }

    fn set_exchange(&mut self, name: Name, key: Option<Name>) -> Name {
        self.node = LinkNode::Exchange { name: name.clone(), key };
        name
    }

    fn plan_source(&mut self, attach: &Attach<'_>, source: &Source<'_>, topology: &Topology, now: Millis) -> Result {
        let mut options = consumer_options(attach)?;
        if source.dynamic && source.capabilities.symbols().any(|capability| capability == VOLATILE_QUEUE) {
            if attach.snd_settle_mode != SenderSettleMode::Settled {
                return Err(invalid("a volatile queue needs snd-settle-mode settled"));
            }
            options.no_ack = true;
            self.node = LinkNode::Queue(DIRECT_REPLY_TO.into());
        } else if source.dynamic {
            self.plan_dynamic(source.address, source.capabilities)?;
        } else {
            match parse(source.address.ok_or_else(|| invalid("the source has no address"))?)? {
                Address::Version1Exchange { name: exchange, key: Some(key) } => {
                    self.plan_new_queue();
                    self.steps.push_back(SetupStep::Bind { exchange, key });
                }
                Address::Exchange { .. } | Address::Version1Exchange { .. } => {
                    return Err(invalid("an exchange cannot be a source"));
                }
                queue => self.plan_queue(queue, source.durable, topology),
            }
        }
        if let LinkNode::Queue(name) = &self.node
            && topology.find_queue(name.as_bytes()).is_some_and(|queue| queue.definition.kind() == QueueKind::Stream)
        {
            let (read, in_force) = read_options(source.filter.unwrap_or_default(), now)?;
            (options.read, self.stream_filters) = (Some(read.into()), Some(in_force));
        } else if source.distribution_mode == Some(Symbol("copy")) {
            // Such a receiver wants to browse, and must not take the messages away.
            return Err(not_implemented("the distribution mode copy, except for a stream"));
        }
        self.steps.push_back(SetupStep::Consume(options));
        Ok(())
    }

    fn plan_dynamic(&mut self, address: Option<&str>, capabilities: Value<'_>) -> Result {
        if address.is_some() {
            return Err(invalid("a dynamic terminus must have no address"));
        }
        if !capabilities.symbols().any(|capability| capability == TEMPORARY_QUEUE) {
            return Err(not_implemented("a dynamic terminus without the capability temporary-queue"));
        }
        self.plan_new_queue();
        Ok(())
    }

    fn plan_new_queue(&mut self) {
        self.node = LinkNode::NewQueue;
        let queue = QueueDeclaration { exclusive: true, ..QueueDeclaration::default() };
        self.steps.push_back(SetupStep::Ready(Operation::DeclareQueue(queue)));
    }

    fn plan_queue(&mut self, address: Address, durability: Option<u32>, topology: &Topology) {
        let name = Name::from(address.route().1.unwrap_or_default());
        if matches!(address, Address::DeclaredQueue(_)) && topology.find_queue(name.as_bytes()).is_none() {
            let durable = durability.is_some_and(|durability| durability > 0);
            let queue = QueueDeclaration { name: name.clone(), durable, ..QueueDeclaration::default() };
            self.steps.push_back(SetupStep::Ready(Operation::DeclareQueue(queue)));
        }
        self.node = LinkNode::Queue(name);
    }

    pub fn next_operation(&mut self) -> Option<Operation> {
        let queue = if let LinkNode::Queue(name) = &self.node { name.clone() } else { Name::default() };
        Some(match self.steps.pop_front()? {
            SetupStep::Ready(operation) => operation,
            SetupStep::Bind { exchange: source, key } => {
                let (destination, arguments) = (Destination::Queue(queue), TableBuf::default());
                Operation::Bind(BindingRequest { source, destination, key, arguments })
            }
            SetupStep::Consume(options) => Operation::Consume(ConsumerOptions { queue, ..options }),
        })
    }

    /// Answers an `attach` that is refused. The broker's terminus is left out, and a `detach` must follow.
    pub fn send_refusal(&self, context: &mut LinkContext<'_, '_>) -> Result {
        let answer = self.answer();
        context.try_send(&match answer.role {
            Role::Sender => Attach { source: None, ..answer },
            Role::Receiver => Attach { target: None, ..answer },
        })
    }

    /// Answers an `attach` that has succeeded. Node properties, and filters that no stream applies, are left out, which
    /// tells the client that they are not in force.
    pub fn send_answer(
        &self,
        address: Option<&str>,
        settle_mode: SenderSettleMode,
        context: &mut LinkContext<'_, '_>,
    ) -> Result {
        let (outcomes, paired) = (ValueBuf::symbols(OUTCOMES), ValueBuf::fields([("paired", Value::Bool(true))]));
        let properties = paired.as_map().filter(|_| matches!(self.node, LinkNode::Management));
        let mut answer = Attach { snd_settle_mode: settle_mode, properties, ..self.answer() };
        let expiry = |is_dynamic, asked| if is_dynamic { Some(Symbol("link-detach")) } else { asked };
        if answer.role == Role::Sender {
            let Source { durable, expiry_policy, dynamic, capabilities, .. } = answer.source.unwrap_or_default();
            answer.source = Some(Source {
                address,
                durable,
                expiry_policy: expiry(dynamic, expiry_policy),
                dynamic,
                distribution_mode: Some(Symbol(if self.reads_stream() { "copy" } else { "move" })),
                filter: self.stream_filters.as_ref().and_then(ValueBuf::as_map).filter(|map| !map.is_empty()),
                default_outcome: Some(DeliveryState::Released),
                outcomes: outcomes.as_value(),
                capabilities,
                ..Source::default()
            });
        } else {
            let Target { durable, expiry_policy, dynamic, capabilities, .. } = target_in(&answer).unwrap_or_default();
            let expiry_policy = expiry(dynamic, expiry_policy);
            let target = Target { address, durable, expiry_policy, dynamic, capabilities, ..Target::default() };
            answer.target = Some(TargetOrCoordinator::Target(target));
            answer.max_message_size = Some(context.core.settings.body_bytes);
        }
        context.try_send(&answer)
    }

    fn answer(&self) -> Attach<'_> {
        let Attach { name, handle, role, snd_settle_mode, source, target, .. } = self.attach();
        let role = if role == Role::Sender { Role::Receiver } else { Role::Sender };
        let initial_delivery_count = (role == Role::Sender).then_some(0);
        let rcv_settle_mode = Some(0);
        Attach {
            name,
            handle,
            role,
            snd_settle_mode,
            rcv_settle_mode,
            source,
            target,
            initial_delivery_count,
            ..Attach::default()
        }
    }
}

fn target_in<'a>(attach: &Attach<'a>) -> Option<Target<'a>> {
    if let Some(TargetOrCoordinator::Target(target)) = attach.target { Some(target) } else { None }
}

/// The address of the broker's end of the link that a client's `attach` asks for.
pub fn address_in<'a>(attach: &Attach<'a>) -> Option<&'a str> {
    if attach.role == Role::Sender { target_in(attach)?.address } else { attach.source?.address }
}

/// The receiver's `max-message-size`, of which 0 means no limit.
pub fn size_limit_in(attach: &Attach<'_>) -> Option<u64> {
    attach.max_message_size.filter(|bytes| *bytes > 0)
}

/// Whether the queue may forget a message when it sends it out. It must keep one that may be too large to pass on.
pub fn needs_no_acks(attach: &Attach<'_>) -> bool {
    attach.snd_settle_mode == SenderSettleMode::Settled && size_limit_in(attach).is_none()
}

/// As in RabbitMQ, a consumer's tag is its link's handle.
fn consumer_options(attach: &Attach<'_>) -> Result<ConsumerOptions> {
    let mut arguments = TableBuf::default();
    if let Some(priority) = attach.properties.and_then(|properties| properties.get("rabbitmq:priority")) {
        let priority = priority.as_integer().ok_or_else(|| invalid("rabbitmq:priority must be an integer"))?;
        arguments.push("x-priority", wire::value::Value::I64(priority));
    }
    let (tag, no_ack) = (attach.handle.to_string().as_str().into(), needs_no_acks(attach));
    Ok(ConsumerOptions { tag, no_ack, credit: Some(0), arguments, ..ConsumerOptions::default() })
}

fn parse(text: &str) -> Result<Address> {
    Address::parse(text).ok_or_else(|| invalid(&format!("'{text}' is no valid address")))
}

fn invalid(reason: &str) -> super::error::Amqp10Error {
    ErrorScope::Link.error(condition::INVALID_FIELD, reason)
}

fn not_implemented(what: &str) -> super::error::Amqp10Error {
    ErrorScope::Link.error(condition::NOT_IMPLEMENTED, format!("not supported: {what}"))
}
