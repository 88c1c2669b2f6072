//! Routes a message to its queues: through exchange-to-exchange bindings and alternate exchanges, and with the extra
//! routing keys in `CC` and `BCC`.

use arrayvec::ArrayVec;
use foldhash::HashSet;
use wire::value::Table;

use super::Topology;
use super::topology::{Exchange, Hop};
use crate::id::QueueHandle;
use crate::message::mqtt::{Envelope, routing_key_of};
use crate::message::{Encoding, Message};
use crate::refusal::Refusal;
use crate::routing::{ExchangeKind, HashInput};
use crate::statistics::SharedTraffic;

/// The queues that a message reaches, each once and grouped by shard. Reuse one value for many messages, so that
/// routing does not allocate.
#[derive(Debug, Default)]
pub struct RouteTargets {
    /// The queues, as long as they fit inline.
    few: ArrayVec<QueueHandle, 4>,
    /// All the queues, once they have outgrown `few`.
    many: Vec<QueueHandle>,
    depend_on_headers: bool,
    /// The key of the exchange that the last message was published to, which is tried before a lookup by name.
    last_exchange: u32,
    /// Why a delayed exchange could not delay the message.
    refusal: Option<Refusal>,
    /// Roughly how many exchanges, extra routing keys and header bindings routing has looked at.
    effort: usize,
    /// The exchanges that bindings have led to so far. Each routes only once, which breaks cycles.
    seen: HashSet<u32>,
    /// The exchanges in `seen` that have yet to route the message.
    unvisited: Vec<u32>,
}

impl RouteTargets {
    #[inline]
    pub fn queues(&self) -> &[QueueHandle] {
        if self.many.is_empty() { &self.few } else { &self.many }
    }

    /// Whether another message with the same exchange and routing key might go elsewhere.
    pub fn depend_on_headers(&self) -> bool {
        self.depend_on_headers
    }

    pub fn effort(&self) -> usize {
        self.effort
    }

    pub fn retain(&mut self, keep: impl Fn(QueueHandle) -> bool) {
        self.few.retain(|queue| keep(*queue));
        self.many.retain(|queue| keep(*queue));
    }

    pub fn clear(&mut self) {
        self.effort = 0;
        self.refusal = None;
        self.few.clear();
        self.many.clear();
        self.seen.clear();
    }

    #[inline(always)]
    fn add(&mut self, hop: Hop) {
        match hop {
            Hop::Exchange(key) => self.add_exchange(key),
            Hop::Queue(shard, id) if self.many.is_empty() && !self.few.is_full() => {
                self.few.push(QueueHandle { shard, id })
            }
            Hop::Queue(shard, id) => self.many.extend(self.few.drain(..).chain([QueueHandle { shard, id }])),
        }
    }

    #[inline(never)]
    fn add_exchange(&mut self, key: u32) {
        if self.seen.insert(key) {
            self.unvisited.push(key);
        }
    }

    fn remove_duplicates(&mut self) {
        self.many.sort_unstable();
        self.many.dedup();
        self.few.sort_unstable();
        let mut previous = None;
        self.few.retain(|queue| previous.replace(*queue) != Some(*queue));
    }
}

impl Topology {
    /// Routes a message that a client has published. Returns the counters of the exchange that it was published to.
    pub fn route_published(&self, message: &Message, targets: &mut RouteTargets) -> Result<&SharedTraffic, Refusal> {
        let exchange = match message.address() {
            (b"", _) => None,
            (name, _) => {
                if !self.is_exchange_key(targets.last_exchange, name) {
                    targets.last_exchange = self.exchange_key(name)?;
                }
                Some(targets.last_exchange)
            }
        };
        if let Some(key) = exchange {
            self.exchange_at(key).definition.check_takes_publishes()?;
        }
        self.route_from(exchange, message, targets);
        let traffic = exchange.map_or(&self.default_traffic, |key| &self.exchange_at(key).traffic);
        targets.refusal.take().map_or(Ok(traffic), Err)
    }

    /// Routes a message that the broker forwards, such as a dead letter. It starts at `exchange`, or else at the
    /// message's own exchange. That exchange may be internal, and if it does not exist the message reaches no queue.
    pub fn route_forwarded(&self, exchange: Option<&str>, message: &Message, targets: &mut RouteTargets) {
        match exchange.map_or(message.address().0, str::as_bytes) {
            b"" => self.route_from(None, message, targets),
            name => match self.find_exchange_key(name) {
                Some(key) => self.route_from(Some(key), message, targets),
                None => targets.clear(),
            },
        }
    }

    /// Routes from the exchange with the key `start`, or from the default exchange if that is `None`.
    fn route_from(&self, start: Option<u32>, message: &Message, targets: &mut RouteTargets) {
        debug_assert!(!self.lacks_routes, "only a shard's copy of the catalog routes");
        targets.clear();
        targets.depend_on_headers = message.is_routed_by_headers();
        match start {
            Some(exchange) => self.visit_exchange(exchange, message, targets),
            None => self.visit_default_exchange(message, targets),
        }
        while let Some(exchange) = targets.unvisited.pop() {
            if Some(exchange) != start {
                self.visit_exchange(exchange, message, targets);
            }
        }
        if targets.queues().len() > 1 {
            targets.remove_duplicates();
        }
    }

    fn visit_default_exchange(&self, message: &Message, targets: &mut RouteTargets) {
        let mut visit = |key| {
            if let Some(queue) = self.find_queue(key) {
                targets.add(Hop::from(queue.handle));
            }
        };
        if message.has_more_keys() { all_keys(message).for_each(visit) } else { visit(message.address().1) }
    }

    /// Adds the destinations of one exchange to `targets`, or its alternate exchange if no binding matches.
    fn visit_exchange(&self, exchange_key: u32, message: &Message, targets: &mut RouteTargets) {
        let exchange = self.exchange_at(exchange_key);
        if let Some(queue) = &exchange.delay_queue {
            targets.depend_on_headers = true;
            match message.delay() {
                Ok(Some(_)) => return targets.add(Hop::from(queue.handle)),
                Ok(None) => {}
                Err(refusal) => targets.refusal = Some(refusal),
            }
        }
        let kind = exchange.definition.kind;
        let mut matched = false;
        let mut lookups = 0;
        let queues_before = targets.queues().len();
        let (depends_on_headers, effort) = match kind {
            ExchangeKind::Headers => (true, 1),
            ExchangeKind::ConsistentHash => {
                (exchange.definition.hashed() != HashInput::RoutingKey, 1 + exchange.binding_count / 64)
            }
            _ => (false, 1),
        };
        targets.depend_on_headers |= depends_on_headers;
        let exists = |hop| exchange.deleted_hops.is_empty() || !exchange.deleted_hops.contains(&hop);
        let mut visit = |hop| {
            if exists(hop) {
                matched = true;
                targets.add(hop);
            }
        };
        match kind {
            ExchangeKind::Headers => lookups = exchange.router.route_by_headers(message.headers(), &mut visit),
            ExchangeKind::Fanout => exchange.router.route(b"", Table::EMPTY, &mut visit),
            ExchangeKind::ConsistentHash => exchange.definition.hashed().with_key(
                message.address().1,
                || message.properties(),
                |key| exchange.router.route_among(key, exists, &mut visit),
            ),
            _ if message.is_routed_by_headers() || exchange.subscriptions.is_some() => {
                lookups = route_by_keys_or_topic(exchange, message, &mut visit)
            }
            _ => exchange.router.route(message.address().1, Table::EMPTY, &mut visit),
        }
        targets.effort += effort + lookups;
        if kind == ExchangeKind::Headers {
            // Many sets of arguments may lead to the same queues.
            targets.effort += targets.queues().len() - queues_before;
        }
        if matched {
            return;
        }
        match self.alternate_of(exchange_key).as_deref() {
            Some(b"") => self.visit_default_exchange(message, targets),
            alternate => {
                if let Some(key) = alternate.and_then(|name| self.find_exchange_key(name)) {
                    targets.add(Hop::Exchange(key));
                }
            }
        }
    }
}

/// Routes through a direct or topic exchange in any but the plainest case. Returns the number of extra lookups.
#[inline(never)]
fn route_by_keys_or_topic(exchange: &Exchange, message: &Message, visit: &mut impl FnMut(Hop)) -> usize {
    let (router, subscriptions, key) = (&exchange.router, exchange.subscriptions.as_deref(), message.address().1);
    if message.has_more_keys() {
        router.route_all(all_keys(message), visit);
        if let Some(subscriptions) = subscriptions {
            subscriptions.route_keys(|| all_keys(message), visit);
        }
        return all_keys(message).count();
    }
    let topic = Envelope::own_topic_of(message);
    // The message has only the start of a long topic's routing key.
    router.route(topic.map(routing_key_of).as_ref().map_or(key, String::as_bytes), Table::EMPTY, visit);
    match (subscriptions, topic) {
        (None, _) => {}
        (Some(subscriptions), Some(topic)) => subscriptions.route_topic(topic, visit),
        (Some(subscriptions), None) if message.encoding() == Encoding::Mqtt => {
            subscriptions.route_topic_as_key(key, visit)
        }
        (Some(subscriptions), None) => subscriptions.route_key(key, visit),
    }
    0
}

/// The routing key and those in `CC` and `BCC`, each once.
fn all_keys(message: &Message) -> impl Iterator<Item = &[u8]> {
    let mut seen = HashSet::default();
    let keys = [message.address().1].into_iter().chain(message.keys_in("CC")).chain(message.keys_in("BCC"));
    keys.filter(move |key| seen.insert(*key))
}
