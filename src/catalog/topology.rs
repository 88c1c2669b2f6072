//! The exchanges, queues and bindings of one vhost, and the policies that apply to them.
//!
//! Each binding is recorded three times: in its source's router, in its source's `outgoing` bindings, and through the
//! source's key in its destination's `sources`. So no removal has to search.

mod listed_queue;
mod removal;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use self::listed_queue::ListedQueue;
use self::removal::CleanupTask;
use super::binding_set::BindingSet;
use super::mqtt::{MqttSessions, RetainedMessages, is_long_subscription, subscribed_filter};
use super::policy::ALTERNATE_EXCHANGE;
use super::source_set::SourceSet;
use super::{
    Binding, Definition, Destination, Effect, ExchangeDefinition, PlacedQueue, PolicySet, QueueDefinition, Resource,
};
use crate::collections::{ChunkedSlab, GradualMap};
use crate::id::{ConnectionId, Name, QueueHandle, QueueId, ShardId};
use crate::refusal::{Refusal, RefusalKind};
use crate::routing::topic_filters::TopicFilters;
use crate::routing::{ExchangeKind, Router};
use crate::statistics::SharedTraffic;

/// The name that permissions and the HTTP API use for the exchange with the empty name.
pub(crate) const DEFAULT_EXCHANGE: &str = "amq.default";
pub const TRACE_EXCHANGE: &str = "amq.rabbitmq.trace";
pub const LOG_EXCHANGE: &str = "amq.rabbitmq.log";

const PREDECLARED: [(&str, ExchangeKind); 7] = [
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
    (TRACE_EXCHANGE, ExchangeKind::Topic),
    (LOG_EXCHANGE, ExchangeKind::Topic),
];

/// How many exchanges look up their alternate exchange as soon as the policies change. The others do so during the
/// cleanup.
const ALTERNATES_AT_ONCE: usize = 64;

/// A [`Destination`] with its name resolved, to a queue's handle or to an exchange's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Hop {
    /// With a [`QueueHandle`] in it, a hop would take three words instead of two.
    Queue(ShardId, QueueId),
    Exchange(u32),
}

impl From<QueueHandle> for Hop {
    fn from(queue: QueueHandle) -> Self {
        Self::Queue(queue.shard, queue.id)
    }
}

/// An exchange that exists, with the bindings that it is the source of.
pub struct Exchange {
    pub definition: Arc<ExchangeDefinition>,
    /// The hidden queue that holds a delayed exchange's messages.
    pub delay_queue: Option<PlacedQueue>,
    /// The exchange's message counts, from the sessions of the shard that has this copy of the catalog.
    pub traffic: SharedTraffic,
    /// The name of the alternate exchange, from the exchange's argument or else from its policy.
    alternate: Option<Box<[u8]>>,
    pub(super) router: Router<Hop>,
    /// The bindings of a topic exchange that are subscriptions of MQTT clients. They are not in `router`.
    pub(super) subscriptions: Option<Box<TopicFilters<Hop>>>,
    /// Deleted destinations that the cleanup has yet to remove from the router. Routing skips them.
    pub(super) deleted_hops: HashSet<Hop>,
    outgoing: GradualMap<Hop, BindingSet>,
    pub(super) binding_count: usize,
    /// The keys of the exchanges that are bound to this one. Some of them may be deleted exchanges.
    sources: SourceSet,
    /// A deleted exchange keeps its key until the `open_tasks` that refer to it have finished.
    is_deleted: bool,
    open_tasks: usize,
}

impl Exchange {
    pub fn outgoing(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.outgoing.values().flat_map(BindingSet::iter)
    }

    fn add_route(&mut self, binding: &Binding, hop: Hop) {
        let (key, arguments) = (binding.key.as_bytes(), binding.arguments.as_table());
        match self.subscribed_filter(binding) {
            Some(filter) => self.subscriptions.get_or_insert_default().bind(&filter, &binding.key, hop),
            None => self.router.bind(key, arguments, hop, binding.destination.lasting_name()),
        }
    }

    fn remove_route(&mut self, binding: &Binding, hop: Hop) {
        match self.subscribed_filter(binding).zip(self.subscriptions.as_mut()) {
            Some((filter, subscriptions)) => subscriptions.unbind(&filter, &binding.key, hop),
            None => self.router.unbind(binding.key.as_bytes(), binding.arguments.as_table(), hop),
        }
    }

    fn subscribed_filter<'a>(&self, binding: &'a Binding) -> Option<Cow<'a, str>> {
        subscribed_filter(binding).filter(|_| self.definition.kind == ExchangeKind::Topic)
    }

    fn is_unused_auto_delete(&self) -> bool {
        self.definition.auto_delete && self.binding_count == 0
    }
}

fn find_alternate(exchange: &ExchangeDefinition, policies: &PolicySet) -> Option<Box<[u8]>> {
    let policies = policies.for_exchange(&exchange.name);
    let by_policy = || policies.get(ALTERNATE_EXCHANGE.as_bytes())?.as_string();
    exchange.alternate().or_else(by_policy).map(Box::from)
}

/// The exchanges, queues, bindings and policies of one vhost. Messages are routed through it.
#[derive(Default)]
pub struct Topology {
    name: Name,
    exchanges: ChunkedSlab<Exchange>,
    exchange_keys: GradualMap<Name, u32>,
    /// The queues that clients can find by name, each with the keys of the exchanges that are bound to it. Some of those
    /// may be deleted exchanges.
    queues: GradualMap<ListedQueue, SourceSet>,
    /// Every queue that a message can be routed to.
    queues_by_id: GradualMap<QueueId, Arc<QueueDefinition>>,
    /// The deleted queues that still have dead letters to forward, under their hidden names.
    deleted_queues: BTreeMap<QueueId, PlacedQueue>,
    policies: PolicySet,
    /// The exchanges from this key on may not have looked up their alternate exchange in the latest policies.
    stale_alternates_from: Option<usize>,
    /// The cleanup that deletions have left, as a stack.
    tasks: Vec<CleanupTask>,
    /// The names of deleted queues and exchanges whose bindings are still being removed.
    being_removed: HashSet<Destination>,
    /// The message counts of the default exchange.
    pub default_traffic: SharedTraffic,
    pub mqtt_sessions: MqttSessions,
    pub retained: RetainedMessages,
    /// Whether bindings are left out of the routers. See [`Catalog::without_routes`](super::Catalog::without_routes).
    pub(super) lacks_routes: bool,
}

impl Topology {
    pub(super) fn new(name: Name) -> Self {
        let mut topology = Self { name, ..Self::default() };
        for (name, kind) in PREDECLARED {
            if name != LOG_EXCHANGE || topology.name.as_str() == "/" {
                topology.add_exchange(ExchangeDefinition::predeclared(topology.name.clone(), name, kind).into());
            }
        }
        topology
    }

    pub(super) fn drop_routes(&mut self) {
        self.lacks_routes = true;
        for exchange in self.exchanges.values_mut() {
            (exchange.router, exchange.subscriptions) = (Router::new(exchange.definition.kind), None);
        }
    }

    /// The declared exchanges, the queues and the bindings, each after what it depends on.
    pub(super) fn definitions(&self) -> impl Iterator<Item = Definition> {
        self.exchanges_and_queues().chain(self.bindings().cloned().map(Definition::Binding))
    }

    pub(super) fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.exchanges().flat_map(Exchange::outgoing)
    }

    pub(super) fn exchanges_and_queues(&self) -> impl Iterator<Item = Definition> {
        let declared = self.exchanges().filter(|it| !it.definition.name.starts_with("amq."));
        declared
            .map(|it| Definition::Exchange(it.definition.clone()))
            .chain(self.all_queues().cloned().map(Definition::Queue))
    }

    pub(super) fn mqtt_definitions(&self) -> impl Iterator<Item = Definition> {
        let sessions = self.mqtt_sessions.iter().cloned().map(Definition::MqttSession);
        sessions.chain(self.retained.iter().cloned().map(Definition::Retained))
    }

    /// All exchanges but the default one.
    pub fn exchanges(&self) -> impl Iterator<Item = &Exchange> {
        self.exchanges.iter().map(|(_, exchange)| exchange).filter(|exchange| !exchange.is_deleted)
    }

    pub fn find_exchange(&self, name: &[u8]) -> Option<&Exchange> {
        Some(self.exchange_at(self.find_exchange_key(name)?))
    }

    pub fn queues(&self) -> impl Iterator<Item = &PlacedQueue> {
        self.queues.keys().map(|queue| &queue.0)
    }

    /// All queues, including the hidden ones of delayed exchanges and the deleted ones that still forward dead letters.
    pub(super) fn all_queues(&self) -> impl Iterator<Item = &PlacedQueue> {
        self.queues()
            .chain(self.exchanges().filter_map(|it| it.delay_queue.as_ref()))
            .chain(self.deleted_queues.values())
    }

    pub(super) fn name(&self) -> &Name {
        &self.name
    }

    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    pub fn bindings_to(&self, destination: &Destination) -> impl Iterator<Item = &Arc<Binding>> + use<'_> {
        let found = match destination {
            Destination::Queue(name) => {
                self.queues.get_key_value(name.as_bytes()).map(|(queue, sources)| (Hop::from(queue.0.handle), sources))
            }
            Destination::Exchange(name) => {
                self.find_exchange_key(name.as_bytes()).map(|key| (Hop::Exchange(key), &self.exchange_at(key).sources))
            }
        };
        found.into_iter().flat_map(move |(hop, sources)| {
            sources.iter().filter_map(move |key| self.exchange_at(key).outgoing.get(&hop)).flat_map(BindingSet::iter)
        })
    }

    pub fn policies(&self) -> &PolicySet {
        &self.policies
    }

    pub(super) fn change_policies<T>(&mut self, change: impl FnOnce(&mut PolicySet) -> T) -> T {
        let result = change(&mut self.policies);
        self.stale_alternates_from = Some(0);
        for _ in 0..ALTERNATES_AT_ONCE {
            self.refresh_next_alternate();
        }
        result
    }

    fn refresh_next_alternate(&mut self) {
        let Some(key) = self.stale_alternates_from else { return };
        if let Some(exchange) = self.exchanges.get_mut(key) {
            exchange.alternate = find_alternate(&exchange.definition, &self.policies);
        }
        self.stale_alternates_from = Some(key + 1).filter(|next| *next < self.exchanges.key_bound());
    }

    /// The name of an exchange's alternate exchange. If the cached name may be stale, it is looked up afresh.
    pub(super) fn alternate_of(&self, key: u32) -> Option<Cow<'_, [u8]>> {
        let exchange = self.exchange_at(key);
        if self.stale_alternates_from.is_some_and(|from| from <= key as usize) {
            return find_alternate(&exchange.definition, &self.policies).map(|name| Cow::Owned(name.into()));
        }
        exchange.alternate.as_deref().map(Cow::Borrowed)
    }

    /// Finds any queue that a message can be routed to.
    pub fn queue_by_id(&self, id: QueueId) -> Option<&QueueDefinition> {
        self.queues_by_id.get(&id).map(Arc::as_ref)
    }

    /// `None` if there is no such queue, or if it is the hidden queue of a delayed exchange.
    pub fn queue_name(&self, id: QueueId) -> Option<&str> {
        Some(&self.queue_by_id(id).filter(|queue| queue.delaying_exchange().is_none())?.name)
    }

    pub fn find_queue(&self, name: &[u8]) -> Option<&PlacedQueue> {
        self.queues.get_key_value(name).map(|(queue, _)| &queue.0)
    }

    pub fn queue(&self, name: &str) -> Result<&PlacedQueue, Refusal> {
        self.find_queue(name.as_bytes()).ok_or_else(|| self.no_queue(name))
    }

    pub fn no_queue(&self, name: &str) -> Refusal {
        Resource { kind: "queue", name, vhost: &self.name }.not_found()
    }

    /// Finds an exchange by name. The default exchange is refused, because only publishing to it is allowed.
    pub fn exchange(&self, name: &str) -> Result<&ExchangeDefinition, Refusal> {
        check_not_default(name)?;
        Ok(&self.exchange_at(self.exchange_key(name.as_bytes())?).definition)
    }

    pub(super) fn find_exchange_key(&self, name: &[u8]) -> Option<u32> {
        self.exchange_keys.get(name).copied()
    }

    #[inline]
    pub(super) fn is_exchange_key(&self, key: u32, name: &[u8]) -> bool {
        self.exchanges.get(key as usize).is_some_and(|it| !it.is_deleted && it.definition.name.as_bytes() == name)
    }

    pub(super) fn exchange_key(&self, name: &[u8]) -> Result<u32, Refusal> {
        self.find_exchange_key(name).ok_or_else(|| {
            Resource { kind: "exchange", name: &String::from_utf8_lossy(name), vhost: &self.name }.not_found()
        })
    }

    pub(super) fn exchange_at(&self, key: u32) -> &Exchange {
        &self.exchanges[key as usize]
    }

    pub(super) fn declare_exchange(
        &mut self,
        definition: &Arc<ExchangeDefinition>,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        check_not_default(&definition.name)?;
        if let Some(key) = self.find_exchange_key(definition.name.as_bytes()) {
            return definition.check_equivalent(&self.exchange_at(key).definition);
        }
        if definition.name.starts_with("amq.") {
            let reason = format!("exchange name '{}' contains reserved prefix 'amq.*'", definition.name);
            return Err(RefusalKind::AccessRefused.because(reason));
        }
        definition.check()?;
        self.add_exchange(definition.clone());
        effects.push(Effect::Added(Definition::Exchange(definition.clone())));
        Ok(())
    }

    fn add_exchange(&mut self, definition: Arc<ExchangeDefinition>) {
        let name = definition.name.clone();
        let exchange = Exchange {
            delay_queue: None,
            traffic: SharedTraffic::default(),
            alternate: find_alternate(&definition, &self.policies),
            router: Router::new(definition.kind),
            subscriptions: None,
            deleted_hops: HashSet::default(),
            outgoing: GradualMap::default(),
            binding_count: 0,
            sources: SourceSet::None,
            is_deleted: false,
            open_tasks: 0,
            definition,
        };
        self.exchange_keys.insert(name, self.exchanges.insert(exchange) as u32);
    }

    /// Fails for the hidden queue of a delayed exchange that does not exist.
    pub(super) fn add_queue(&mut self, placed: PlacedQueue) -> Result<(), Refusal> {
        let id = placed.handle.id;
        let definition = placed.definition.clone();
        if definition.is_deleted() {
            self.deleted_queues.insert(id, placed);
            return Ok(());
        }
        if let Some(exchange) = definition.delaying_exchange() {
            let key = self.exchange_key(exchange.as_bytes())?;
            self.exchanges[key as usize].delay_queue = Some(placed);
        } else {
            self.queues.insert(ListedQueue(placed), SourceSet::None);
        }
        self.queues_by_id.insert(id, definition);
        Ok(())
    }

    pub(super) fn bind(
        &mut self,
        binding: &Arc<Binding>,
        by: Option<ConnectionId>,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        self.check_binder(binding, by)?;
        let source = self.exchange_key(binding.source.as_bytes())?;
        let key = binding.key.as_bytes();
        let arguments = binding.arguments.as_table();
        let kind = self.exchange_at(source).definition.kind;
        let (hop, sources) = self.destination(&binding.destination)?;
        if kind != ExchangeKind::Topic || !is_long_subscription(binding) {
            kind.check_binding(key, arguments)?;
        }
        sources.insert(source);
        let source = &mut self.exchanges[source as usize];
        match source.outgoing.get_mut(&hop) {
            Some(bindings) if bindings.get(binding).is_some() => return Ok(()),
            Some(bindings) => bindings.add(binding.clone()),
            None => _ = source.outgoing.insert(hop, BindingSet::One(binding.clone())),
        }
        source.binding_count += 1;
        if !self.lacks_routes {
            source.add_route(binding, hop);
        }
        effects.push(Effect::Added(Definition::Binding(binding.clone())));
        Ok(())
    }

    pub(super) fn unbind(
        &mut self,
        binding: &Binding,
        by: Option<ConnectionId>,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        self.check_binder(binding, by)?;
        let unused = self.remove_binding(binding, effects);
        self.remove_exchanges(unused.into_iter().collect(), effects);
        Ok(())
    }

    /// The connection that owns the binding's destination, if that is an exclusive queue.
    pub(super) fn owner_of(&self, binding: &Binding) -> Option<ConnectionId> {
        let Destination::Queue(name) = &binding.destination else { return None };
        self.find_queue(name.as_bytes())?.definition.owner
    }

    /// Whether the binding exists, and the connection `by` would be allowed to make it.
    pub fn has_binding(&self, binding: &Binding, by: Option<ConnectionId>) -> bool {
        self.find_binding(binding).is_some() && self.check_binder(binding, by).is_ok()
    }

    /// Returns the key of the binding's source, its resolved destination, and the stored binding.
    fn find_binding(&self, like: &Binding) -> Option<(u32, Hop, &Arc<Binding>)> {
        let source = self.find_exchange_key(like.source.as_bytes())?;
        let hop = match &like.destination {
            Destination::Exchange(name) => Hop::Exchange(self.find_exchange_key(name.as_bytes())?),
            Destination::Queue(name) => Hop::from(self.find_queue(name.as_bytes())?.handle),
        };
        Some((source, hop, self.exchange_at(source).outgoing.get(&hop)?.get(like)?))
    }

    /// Refuses a binding of the default exchange, or of an exclusive queue that `by` does not own.
    fn check_binder(&self, binding: &Binding, by: Option<ConnectionId>) -> Result<(), Refusal> {
        check_not_default(&binding.source)?;
        match &binding.destination {
            Destination::Exchange(name) => check_not_default(name),
            Destination::Queue(name) => {
                self.find_queue(name.as_bytes()).map_or(Ok(()), |it| it.definition.check_access(by))
            }
        }
    }

    /// Returns the name of the binding's source if that is an auto-delete exchange with no binding left.
    fn remove_binding(&mut self, binding: &Binding, effects: &mut Vec<Effect>) -> Option<Name> {
        let (key, hop, binding) = self.find_binding(binding).map(|(key, hop, found)| (key, hop, found.clone()))?;
        if self.exchanges[key as usize].outgoing.get_mut(&hop)?.remove_unless_last(&binding) {
            self.exchanges[key as usize].outgoing.remove(&hop);
            self.destination(&binding.destination).ok()?.1.remove(key);
        }
        let source = &mut self.exchanges[key as usize];
        source.binding_count -= 1;
        if !self.lacks_routes {
            source.remove_route(&binding, hop);
        }
        effects.push(Effect::Removed(Definition::Binding(binding)));
        source.is_unused_auto_delete().then(|| source.definition.name.clone())
    }

    /// Resolves a destination, and returns it with its set of sources.
    fn destination(&mut self, destination: &Destination) -> Result<(Hop, &mut SourceSet), Refusal> {
        match destination {
            Destination::Exchange(name) => {
                let key = self.exchange_key(name.as_bytes())?;
                Ok((Hop::Exchange(key), &mut self.exchanges[key as usize].sources))
            }
            Destination::Queue(name) => match self.queues.get_key_value_mut(name.as_bytes()) {
                Some((queue, sources)) => Ok((Hop::from(queue.0.handle), sources)),
                None => Err(Resource { kind: "queue", name, vhost: &self.name }.not_found()),
            },
        }
    }
}

fn check_not_default(exchange: &str) -> Result<(), Refusal> {
    if exchange.is_empty() {
        return Err(RefusalKind::AccessRefused.because("operation not permitted on the default exchange"));
    }
    Ok(())
}
