//! The exchanges, queues and bindings of one vhost, and the policies that bear on them.
//!
//! Every binding is in three places, which change together: its source's router, its source's `outgoing` set and its
//! destination's `incoming` set. So no removal has to search.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use slab::Slab;

use super::policy::ALTERNATE_EXCHANGE;
use super::{Binding, Definition, Destination, Effect, ExchangeDefinition, PlacedQueue, PolicySet, Resource};
use crate::id::{ConnectionId, Name, QueueHandle, QueueId};
use crate::protocol::{Refusal, ReplyCode};
use crate::routing::{ExchangeKind, Router};
use crate::statistics::SharedTraffic;

/// What permissions and paths call the exchange with the empty name.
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

/// A [`Destination`] with its name resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Hop {
    Queue(QueueHandle),
    Exchange(u32),
}

pub struct Exchange {
    pub definition: Arc<ExchangeDefinition>,
    pub delay_queue: Option<PlacedQueue>,
    /// That of the channels on the shard which has this copy.
    pub traffic: SharedTraffic,
    /// By its argument, or else by its policy.
    pub(super) alternate: Option<Box<[u8]>>,
    pub(super) router: Router<Hop>,
    pub(super) outgoing: HashSet<Arc<Binding>>,
    incoming: HashSet<Arc<Binding>>,
}

impl Exchange {
    pub fn outgoing(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.outgoing.iter()
    }

    fn find_alternate(&mut self, policies: &PolicySet) {
        let policies = policies.for_exchange(&self.definition.name);
        let by_policy = || policies.get(ALTERNATE_EXCHANGE.as_bytes())?.as_string();
        self.alternate = self.definition.alternate().or_else(by_policy).map(Box::from);
    }
}

struct Queue {
    placed: PlacedQueue,
    incoming: HashSet<Arc<Binding>>,
}

pub struct Topology {
    name: Name,
    exchanges: Slab<Exchange>,
    exchange_keys: HashMap<Name, u32>,
    queues: HashMap<Name, Queue>,
    /// Kept only for the firehose.
    queue_names: Option<HashMap<QueueId, Name>>,
    policies: PolicySet,
    /// That of the default exchange.
    pub default_traffic: SharedTraffic,
}

impl Topology {
    pub(super) fn new(name: Name) -> Self {
        let (exchanges, exchange_keys, queues, policies, default_traffic) = Default::default();
        let mut topology =
            Self { name, exchanges, exchange_keys, queues, queue_names: None, policies, default_traffic };
        for (name, kind) in PREDECLARED {
            if name != LOG_EXCHANGE || topology.name.as_str() == "/" {
                topology.add_exchange(ExchangeDefinition::predeclared(topology.name.clone(), name, kind).into());
            }
        }
        topology
    }

    /// All that has been declared, each after what it depends on.
    pub(super) fn definitions(&self) -> impl Iterator<Item = Definition> {
        let declared = self.exchanges().filter(|it| !it.definition.name.starts_with("amq."));
        let queues = self.queues().chain(self.exchanges().filter_map(|it| it.delay_queue.as_ref()));
        let bindings = self.exchanges().flat_map(Exchange::outgoing).cloned().map(Definition::Binding);
        declared
            .map(|it| Definition::Exchange(it.definition.clone()))
            .chain(queues.cloned().map(Definition::Queue))
            .chain(bindings)
    }

    /// All but the default one.
    pub fn exchanges(&self) -> impl Iterator<Item = &Exchange> {
        self.exchanges.iter().map(|(_, exchange)| exchange)
    }

    pub fn find_exchange(&self, name: &[u8]) -> Option<&Exchange> {
        Some(self.exchange_at(self.find_exchange_key(name)?))
    }

    pub fn queues(&self) -> impl Iterator<Item = &PlacedQueue> {
        self.queues.values().map(|queue| &queue.placed)
    }

    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    pub fn bindings_to(&self, destination: &Destination) -> impl Iterator<Item = &Arc<Binding>> + use<'_> {
        let incoming = match destination {
            Destination::Queue(name) => self.queues.get(name).map(|queue| &queue.incoming),
            Destination::Exchange(name) => self.find_exchange(name.as_bytes()).map(|exchange| &exchange.incoming),
        };
        incoming.into_iter().flatten()
    }

    pub fn policies(&self) -> &PolicySet {
        &self.policies
    }

    pub(super) fn change_policies<T>(&mut self, change: impl FnOnce(&mut PolicySet) -> T) -> T {
        let result = change(&mut self.policies);
        self.exchanges.iter_mut().for_each(|(_, exchange)| exchange.find_alternate(&self.policies));
        result
    }

    pub(super) fn index_queue_names(&mut self, wanted: bool) {
        self.queue_names = wanted.then(|| self.queues().map(|it| (it.handle.id, it.definition.name.clone())).collect());
    }

    /// Known while the vhost is traced.
    pub fn queue_name(&self, id: QueueId) -> Option<&str> {
        Some(self.queue_names.as_ref()?.get(&id)?)
    }

    pub fn find_queue(&self, name: &[u8]) -> Option<&PlacedQueue> {
        self.queues.get(name).map(|queue| &queue.placed)
    }

    pub fn queue(&self, name: &str) -> Result<&PlacedQueue, Refusal> {
        self.find_queue(name.as_bytes()).ok_or_else(|| self.no_queue(name))
    }

    pub fn no_queue(&self, name: &str) -> Refusal {
        Resource { kind: "queue", name, vhost: &self.name }.not_found()
    }

    /// Any exchange but the default one, on which nothing but publishing is allowed.
    pub fn exchange(&self, name: &str) -> Result<&ExchangeDefinition, Refusal> {
        check_not_default(name)?;
        Ok(&self.exchange_at(self.exchange_key(name.as_bytes())?).definition)
    }

    pub(super) fn find_exchange_key(&self, name: &[u8]) -> Option<u32> {
        self.exchange_keys.get(name).copied()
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
            return Err(ReplyCode::AccessRefused.because(reason));
        }
        definition.check()?;
        self.add_exchange(definition.clone());
        effects.push(Effect::Added(Definition::Exchange(definition.clone())));
        Ok(())
    }

    fn add_exchange(&mut self, definition: Arc<ExchangeDefinition>) {
        let (name, router) = (definition.name.clone(), Router::new(definition.kind));
        let (delay_queue, traffic, alternate, outgoing, incoming) = Default::default();
        let mut exchange = Exchange { definition, delay_queue, traffic, alternate, router, outgoing, incoming };
        exchange.find_alternate(&self.policies);
        self.exchange_keys.insert(name, self.exchanges.insert(exchange) as u32);
    }

    pub(super) fn delete_exchange(
        &mut self,
        name: &Name,
        if_unused: bool,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        check_not_default(name)?;
        let resource = Resource { kind: "exchange", name, vhost: &self.name };
        if name.starts_with("amq.") {
            return Err(ReplyCode::AccessRefused.because(format!("deletion of system {resource} not allowed")));
        }
        let key = self.find_exchange_key(name.as_bytes());
        if if_unused && key.is_some_and(|key| !self.exchange_at(key).outgoing.is_empty()) {
            return Err(ReplyCode::PreconditionFailed.because(format!("{resource} in use")));
        }
        self.remove_exchanges(vec![name.clone()], effects);
        Ok(())
    }

    /// Removes the exchanges with their bindings, and then every auto-delete exchange that this leaves unused.
    fn remove_exchanges(&mut self, mut doomed: Vec<Name>, effects: &mut Vec<Effect>) {
        while let Some(name) = doomed.pop() {
            let Some(key) = self.find_exchange_key(name.as_bytes()) else { continue };
            let exchange = self.exchange_at(key);
            let bindings: Vec<_> = exchange.outgoing.union(&exchange.incoming).cloned().collect();
            doomed.extend(bindings.iter().filter_map(|binding| self.remove_binding(binding, effects)));
            self.exchange_keys.remove(&name);
            let Exchange { definition, delay_queue, .. } = self.exchanges.remove(key as usize);
            effects.push(Effect::Removed(Definition::Exchange(definition)));
            effects.extend(delay_queue.map(|queue| Effect::Removed(Definition::Queue(queue))));
        }
    }

    /// Fails for a hidden queue whose exchange is not there.
    pub(super) fn add_queue(&mut self, placed: PlacedQueue) -> Result<(), Refusal> {
        if let Some(exchange) = placed.definition.delaying_exchange() {
            let key = self.exchange_key(exchange.as_bytes())?;
            self.exchanges[key as usize].delay_queue = Some(placed);
        } else {
            if let Some(names) = &mut self.queue_names {
                names.insert(placed.handle.id, placed.definition.name.clone());
            }
            self.queues.insert(placed.definition.name.clone(), Queue { placed, incoming: HashSet::default() });
        }
        Ok(())
    }

    /// Leaves a successor of the same name alone.
    pub(super) fn remove_queue(&mut self, placed: &PlacedQueue, effects: &mut Vec<Effect>) {
        let name = &placed.definition.name;
        let Some(queue) = self.queues.get(name).filter(|it| it.placed.handle.id == placed.handle.id) else { return };
        // A proposer on another node has it on another shard.
        let placed = &queue.placed.clone();
        let bindings: Vec<_> = queue.incoming.iter().cloned().collect();
        let unused = bindings.iter().filter_map(|binding| self.remove_binding(binding, effects)).collect();
        self.queues.remove(name);
        if let Some(names) = &mut self.queue_names {
            names.remove(&placed.handle.id);
        }
        effects.push(Effect::Removed(Definition::Queue(placed.clone())));
        self.remove_exchanges(unused, effects);
    }

    pub(super) fn bind(
        &mut self,
        binding: &Arc<Binding>,
        by: Option<ConnectionId>,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        self.check_binder(binding, by)?;
        let source = self.exchange_key(binding.source.as_bytes())?;
        let (key, arguments) = (binding.key.as_bytes(), binding.arguments.as_table());
        let kind = self.exchange_at(source).definition.kind;
        let (hop, incoming) = self.destination(&binding.destination)?;
        kind.check_binding(key, arguments)?;
        if incoming.insert(binding.clone()) {
            let source = &mut self.exchanges[source as usize];
            source.outgoing.insert(binding.clone());
            source.router.bind(key, arguments, hop, binding.destination.lasting_name());
            effects.push(Effect::Added(Definition::Binding(binding.clone())));
        }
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

    /// The connection that owns the binding's queue.
    pub(super) fn owner_of(&self, binding: &Binding) -> Option<ConnectionId> {
        let Destination::Queue(name) = &binding.destination else { return None };
        self.queues.get(name)?.placed.definition.owner
    }

    /// Whether the binding is there, and `by` may make it.
    pub(super) fn has_binding(&self, binding: &Binding, by: Option<ConnectionId>) -> bool {
        let source = self.find_exchange(binding.source.as_bytes());
        source.is_some_and(|it| it.outgoing.contains(binding)) && self.check_binder(binding, by).is_ok()
    }

    fn check_binder(&self, binding: &Binding, by: Option<ConnectionId>) -> Result<(), Refusal> {
        check_not_default(&binding.source)?;
        match &binding.destination {
            Destination::Exchange(name) => check_not_default(name),
            Destination::Queue(name) => {
                self.queues.get(name).map_or(Ok(()), |it| it.placed.definition.check_access(by))
            }
        }
    }

    /// Returns the binding's source if that is an auto-delete exchange with no binding left.
    fn remove_binding(&mut self, binding: &Binding, effects: &mut Vec<Effect>) -> Option<Name> {
        let source = self.find_exchange_key(binding.source.as_bytes())?;
        let (hop, incoming) = self.destination(&binding.destination).ok()?;
        let binding = incoming.take(binding)?;
        let source = &mut self.exchanges[source as usize];
        source.outgoing.remove(&binding);
        source.router.unbind(binding.key.as_bytes(), binding.arguments.as_table(), hop);
        effects.push(Effect::Removed(Definition::Binding(binding)));
        (source.definition.auto_delete && source.outgoing.is_empty()).then(|| source.definition.name.clone())
    }

    fn destination(&mut self, destination: &Destination) -> Result<(Hop, &mut HashSet<Arc<Binding>>), Refusal> {
        match destination {
            Destination::Exchange(name) => {
                let key = self.exchange_key(name.as_bytes())?;
                Ok((Hop::Exchange(key), &mut self.exchanges[key as usize].incoming))
            }
            Destination::Queue(name) => match self.queues.get_mut(name) {
                Some(queue) => Ok((Hop::Queue(queue.placed.handle), &mut queue.incoming)),
                None => Err(Resource { kind: "queue", name, vhost: &self.name }.not_found()),
            },
        }
    }
}

fn check_not_default(exchange: &str) -> Result<(), Refusal> {
    if exchange.is_empty() {
        return Err(ReplyCode::AccessRefused.because("operation not permitted on the default exchange"));
    }
    Ok(())
}
