//! The exchanges, queues and bindings that clients declare, and the rules for when two declarations are equivalent.

use std::fmt;
use std::sync::Arc;

use wire::value::{Table, TableBuf, Value};

use super::policy::ALTERNATE_EXCHANGE;
use super::{QueueKind, Resource, arguments};
use crate::id::{ConnectionId, Name, QueueHandle};
use crate::message::DIRECT_REPLY_TO;
use crate::refusal::{Refusal, RefusalKind};
use crate::routing::{ExchangeKind, HashInput};

const DELAYED_MESSAGE: &str = "x-delayed-message";
const DELAYED_TYPE: &str = "x-delayed-type";
/// The first character of the name of a delayed exchange's queue. Line breaks are dropped from the names that clients
/// give, so none of those can collide with it.
const DELAY_QUEUE_PREFIX: char = '\n';

/// An exchange as it was declared.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExchangeDefinition {
    pub vhost: Name,
    pub name: Name,
    /// How the exchange routes. For a delayed exchange this is its `x-delayed-type`.
    pub kind: ExchangeKind,
    /// Whether the exchange holds each message for the time in its `x-delay` header before routing it.
    pub is_delayed: bool,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
}

impl ExchangeDefinition {
    /// One of the `amq.*` exchanges that a vhost has from its start.
    pub fn predeclared(vhost: Name, name: &str, kind: ExchangeKind) -> Self {
        let internal = name.starts_with("amq.rabbitmq.");
        let arguments = TableBuf::default();
        Self {
            vhost,
            name: name.into(),
            kind,
            is_delayed: false,
            durable: true,
            auto_delete: false,
            internal,
            arguments,
        }
    }

    pub fn type_names() -> impl Iterator<Item = &'static str> {
        ExchangeKind::ALL.into_iter().map(ExchangeKind::name).chain([DELAYED_MESSAGE])
    }

    /// The name of the type that does the routing: the declared type, or a delayed exchange's `x-delayed-type`.
    pub(crate) fn routing_type<'a>(name: &'a str, arguments: Table<'a>) -> &'a str {
        arguments.get(DELAYED_TYPE).and_then(Value::as_text).filter(|_| name == DELAYED_MESSAGE).unwrap_or(name)
    }

    /// Returns the values of `kind` and `is_delayed` for a declared exchange type.
    pub fn parse_type(name: &str, arguments: Table<'_>) -> Result<(ExchangeKind, bool), Refusal> {
        let refusal = |reason| RefusalKind::Invalid.because(reason);
        if name != DELAYED_MESSAGE {
            let kind = ExchangeKind::parse(name).ok_or_else(|| refusal(format!("unknown exchange type '{name}'")))?;
            return Ok((kind, false));
        }
        let kind = ExchangeKind::parse(Self::routing_type(name, arguments));
        let expected = "the type of exchange that routes a message once it is due, such as direct or topic";
        Ok((kind.ok_or_else(|| refusal(format!("invalid arg '{DELAYED_TYPE}': expected {expected}")))?, true))
    }

    /// Clients may not publish to an internal exchange.
    #[inline]
    pub fn check_takes_publishes(&self) -> Result<(), Refusal> {
        if self.internal {
            return Err(RefusalKind::AccessRefused.because(format!("cannot publish to internal {}", self.resource())));
        }
        Ok(())
    }

    pub fn type_name(&self) -> &'static str {
        if self.is_delayed { DELAYED_MESSAGE } else { self.kind.name() }
    }

    /// The hidden queue in which a delayed exchange keeps its messages.
    pub(super) fn delay_queue(&self) -> Option<QueueDefinition> {
        self.is_delayed.then(|| {
            let name = format!("{DELAY_QUEUE_PREFIX}{}", self.name).as_str().into();
            QueueDefinition { vhost: self.vhost.clone(), name, durable: true, ..QueueDefinition::default() }
        })
    }

    pub fn resource(&self) -> Resource<'_> {
        Resource { kind: "exchange", name: &self.name, vhost: &self.vhost }
    }

    /// The name in the `alternate-exchange` argument. Policies are not considered.
    pub fn alternate(&self) -> Option<&[u8]> {
        self.arguments.as_table().get(ALTERNATE_EXCHANGE).and_then(Value::as_string)
    }

    /// The part of a message that this exchange hashes, if it is a consistent-hash exchange.
    pub fn hashed(&self) -> HashInput<'_> {
        HashInput::of(self.arguments.as_table()).unwrap_or_default()
    }

    pub(super) fn check(&self) -> Result<(), Refusal> {
        if self.kind == ExchangeKind::ConsistentHash {
            HashInput::of(self.arguments.as_table())
                .map_err(|(name, expected)| self.resource().invalid_argument(name, expected))?;
        }
        match self.arguments.as_table().get(ALTERNATE_EXCHANGE) {
            None | Some(Value::String(_)) => Ok(()),
            Some(_) => Err(self.resource().invalid_argument(ALTERNATE_EXCHANGE, "the name of an exchange")),
        }
    }

    pub fn check_equivalent(&self, current: &Self) -> Result<(), Refusal> {
        let resource = self.resource();
        resource.check_same("type", self.type_name(), current.type_name())?;
        resource.check_same(DELAYED_TYPE, self.kind.name(), current.kind.name())?;
        resource.check_same("durable", self.durable, current.durable)?;
        resource.check_same("auto_delete", self.auto_delete, current.auto_delete)?;
        resource.check_same("internal", self.internal, current.internal)?;
        resource.check_same_argument(ALTERNATE_EXCHANGE, self.arguments.as_table(), current.arguments.as_table())
    }
}

/// A queue as it was declared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct QueueDefinition {
    pub vhost: Name,
    pub name: Name,
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<ConnectionId>,
    pub arguments: TableBuf,
}

impl QueueDefinition {
    pub fn resource(&self) -> Resource<'_> {
        Resource { kind: "queue", name: &self.name, vhost: &self.vhost }
    }

    /// How messages for an operator name this queue. The hidden queue of a delayed exchange is named as that exchange.
    pub fn description(&self) -> String {
        match self.delaying_exchange() {
            Some(name) => Resource { kind: "delayed exchange", name, vhost: &self.vhost }.to_string(),
            None => self.resource().to_string(),
        }
    }

    pub fn kind(&self) -> QueueKind {
        match arguments::QUEUE_TYPE.of(self).and_then(Value::as_text) {
            Some("quorum") => QueueKind::Quorum,
            Some("stream") => QueueKind::Stream,
            _ if self.delaying_exchange().is_some() => QueueKind::Delay,
            _ => QueueKind::Classic,
        }
    }

    /// This definition with the vhost's default queue type filled in. `None` if it needs no change: it names a type,
    /// the default is classic, or it could not be replicated.
    pub(super) fn with_default_type(&self, kind: QueueKind) -> Option<Self> {
        let takes_default = kind != QueueKind::Classic && arguments::QUEUE_TYPE.of(self).is_none();
        (takes_default && self.check_fit_for_replication().is_ok()).then(|| {
            let arguments = self.arguments.clone().with(arguments::QUEUE_TYPE.name, Value::text(kind.name()));
            Self { arguments, ..self.clone() }
        })
    }

    /// Whether a cluster keeps this queue on several nodes.
    pub fn is_replicated(&self) -> bool {
        self.kind() != QueueKind::Classic
    }

    /// Whether clients declare this queue and operators see it. Queues for direct replies and for delayed exchanges are
    /// not listed.
    pub fn is_listed(&self) -> bool {
        !self.is_for_replies() && self.delaying_exchange().is_none()
    }

    /// The name of the delayed exchange whose messages this queue keeps, if it is such a hidden queue.
    pub fn delaying_exchange(&self) -> Option<&str> {
        self.name.strip_prefix(DELAY_QUEUE_PREFIX)
    }

    pub(super) fn check_fit_for_replication(&self) -> Result<(), Refusal> {
        let properties = [
            (self.owner.is_some(), "exclusive-owner"),
            (self.auto_delete, "auto-delete"),
            (!self.durable, "non-durable"),
            (self.name.starts_with("amq.gen-"), "server-named"),
        ];
        let Some((_, property)) = properties.into_iter().find(|(has, _)| *has) else { return Ok(()) };
        Err(RefusalKind::Invalid.because(format!("invalid property '{property}' for {}", self.resource())))
    }

    /// Whether the queue carries the direct replies of one session.
    pub fn is_for_replies(&self) -> bool {
        self.name.starts_with(DIRECT_REPLY_TO)
    }

    /// Refuses access to an exclusive queue by any connection but its owner.
    pub fn check_access(&self, connection: Option<ConnectionId>) -> Result<(), Refusal> {
        if self.owner.is_none() || self.owner == connection { Ok(()) } else { Err(self.locked()) }
    }

    fn locked(&self) -> Refusal {
        RefusalKind::Locked.because(format!(
            "cannot obtain exclusive access to locked {}: another connection owns it, or it was declared with another \
             exclusive flag",
            self.resource()
        ))
    }

    pub(super) fn check_equivalent(&self, current: &Self) -> Result<(), Refusal> {
        if self.owner != current.owner {
            return Err(self.locked());
        }
        self.resource().check_same("durable", self.durable, current.durable)?;
        self.resource().check_same("auto_delete", self.auto_delete, current.auto_delete)?;
        arguments::check_equivalent(self, current)
    }
}

/// A queue that exists: its definition, with the id and the shard that the catalog has given it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PlacedQueue {
    pub handle: QueueHandle,
    pub definition: Arc<QueueDefinition>,
}

/// The queue or exchange that a binding leads to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Destination {
    Queue(Name),
    Exchange(Name),
}

impl Destination {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Queue(_) => "queue",
            Self::Exchange(_) => "exchange",
        }
    }

    pub fn name(&self) -> &Name {
        let (Self::Queue(name) | Self::Exchange(name)) = self;
        name
    }

    /// A name that is the same after a restart. Consistent hashing depends on this text, so it must never change.
    pub(super) fn lasting_name(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| write!(f, "{} {}", self.kind(), self.name()))
    }
}

/// A binding. All of its fields together are its identity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    pub vhost: Name,
    pub source: Name,
    pub destination: Destination,
    pub key: Name,
    /// Sorted by name, because their order is no part of the binding's identity.
    pub arguments: TableBuf,
}

impl Binding {
    pub fn new(vhost: Name, source: Name, destination: Destination, key: Name, arguments: Table<'_>) -> Self {
        let mut fields: Vec<_> = arguments.iter().collect();
        fields.sort_by_key(|(name, _)| *name);
        Self { vhost, source, destination, key, arguments: fields.into_iter().collect() }
    }
}
