//! From a message to its queues: through exchange-to-exchange bindings and alternate exchanges, with `CC` and `BCC`.

use arrayvec::ArrayVec;
use foldhash::HashSet;
use wire::value::Table;

use super::Topology;
use super::topology::Hop;
use crate::id::QueueHandle;
use crate::message::Message;
use crate::refusal::{Refusal, RefusalKind};
use crate::routing::{ExchangeKind, Hashed};
use crate::statistics::SharedTraffic;

/// The queues that a message reaches: each once, and grouped by shard. It is meant to be reused.
#[derive(Debug, Default)]
pub struct RouteTargets {
    few: ArrayVec<QueueHandle, 4>,
    /// All of them, once they have outgrown `few`.
    many: Vec<QueueHandle>,
    depend_on_headers: bool,
    /// Why a delayed exchange could not delay the message.
    refusal: Option<Refusal>,
    /// About how many exchanges, further keys and header bindings it took to find them.
    effort: usize,
    /// The exchanges that bindings have led to, and those of them that have yet to route.
    seen: HashSet<u32>,
    ahead: Vec<u32>,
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
        (self.effort, self.refusal) = (0, None);
        self.few.clear();
        self.many.clear();
        self.seen.clear();
    }

    #[inline]
    fn add(&mut self, hop: Hop) {
        match hop {
            Hop::Exchange(key) => self.ahead.extend(self.seen.insert(key).then_some(key)),
            Hop::Queue(queue) if self.many.is_empty() && !self.few.is_full() => self.few.push(queue),
            Hop::Queue(queue) => self.many.extend(self.few.drain(..).chain([queue])),
        }
    }

    fn remove_doubles(&mut self) {
        self.many.sort_unstable();
        self.many.dedup();
        self.few.sort_unstable();
        let mut previous = None;
        self.few.retain(|queue| previous.replace(*queue) != Some(*queue));
    }
}

impl Topology {
    /// Routes a message that a client has published. Returns the counts of its exchange.
    pub fn route_published(&self, message: &Message, targets: &mut RouteTargets) -> Result<&SharedTraffic, Refusal> {
        let exchange = match message.address() {
            (b"", _) => None,
            (name, _) => Some(self.exchange_key(name)?),
        };
        if let Some(internal) = exchange.map(|key| &self.exchange_at(key).definition).filter(|it| it.internal) {
            let reason = format!("cannot publish to internal {}", internal.resource());
            return Err(RefusalKind::AccessRefused.because(reason));
        }
        self.route_from(exchange, message, targets);
        let traffic = exchange.map_or(&self.default_traffic, |key| &self.exchange_at(key).traffic);
        targets.refusal.take().map_or(Ok(traffic), Err)
    }

    /// Routes a message that a queue passes on, from `exchange` or else its own. That may be internal, or missing.
    pub fn route_forwarded(&self, exchange: Option<&str>, message: &Message, targets: &mut RouteTargets) {
        match exchange.map_or(message.address().0, str::as_bytes) {
            b"" => self.route_from(None, message, targets),
            name => match self.find_exchange_key(name) {
                Some(key) => self.route_from(Some(key), message, targets),
                None => targets.clear(),
            },
        }
    }

    /// `None` is the default exchange.
    fn route_from(&self, start: Option<u32>, message: &Message, targets: &mut RouteTargets) {
        targets.clear();
        targets.depend_on_headers = message.has_more_keys();
        match start {
            Some(exchange) => self.step(exchange, message, targets),
            None => self.step_default(message, targets),
        }
        while let Some(exchange) = targets.ahead.pop() {
            if Some(exchange) != start {
                self.step(exchange, message, targets);
            }
        }
        targets.remove_doubles();
    }

    fn step_default(&self, message: &Message, targets: &mut RouteTargets) {
        let mut visit = |key| {
            if let Some(queue) = self.find_queue(key) {
                targets.add(Hop::Queue(queue.handle));
            }
        };
        if message.has_more_keys() { all_keys(message).for_each(visit) } else { visit(message.address().1) }
    }

    fn step(&self, exchange_key: u32, message: &Message, targets: &mut RouteTargets) {
        let exchange = self.exchange_at(exchange_key);
        if let Some(queue) = &exchange.delay_queue {
            targets.depend_on_headers = true;
            match message.delay() {
                Ok(Some(_)) => return targets.add(Hop::Queue(queue.handle)),
                Ok(None) => {}
                Err(refusal) => targets.refusal = Some(refusal),
            }
        }
        let (kind, mut matched, mut keys) = (exchange.definition.kind, false, 0);
        let (depends_on_headers, effort) = match kind {
            ExchangeKind::Headers => (true, exchange.binding_count),
            ExchangeKind::ConsistentHash => {
                (exchange.definition.hashed() != Hashed::RoutingKey, 1 + exchange.binding_count / 64)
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
            ExchangeKind::Headers => exchange.router.route(b"", message.headers(), &mut visit),
            ExchangeKind::Fanout => exchange.router.route(b"", Table::EMPTY, &mut visit),
            ExchangeKind::ConsistentHash => exchange.definition.hashed().with_key(
                message.address().1,
                || message.properties(),
                |key| exchange.router.route_among(key, exists, &mut visit),
            ),
            _ if message.has_more_keys() => {
                exchange.router.route_all(all_keys(message).inspect(|_| keys += 1), &mut visit)
            }
            _ => exchange.router.route(message.address().1, Table::EMPTY, &mut visit),
        }
        targets.effort += effort + keys;
        if matched {
            return;
        }
        match self.alternate_of(exchange_key).as_deref() {
            Some(b"") => self.step_default(message, targets),
            alternate => {
                if let Some(key) = alternate.and_then(|name| self.find_exchange_key(name)) {
                    targets.add(Hop::Exchange(key));
                }
            }
        }
    }
}

/// The routing key and those in `CC` and `BCC`, each once.
fn all_keys(message: &Message) -> impl Iterator<Item = &[u8]> {
    let mut seen = HashSet::default();
    let keys = [message.address().1].into_iter().chain(message.keys_in("CC")).chain(message.keys_in("BCC"));
    keys.filter(move |key| seen.insert(*key))
}
