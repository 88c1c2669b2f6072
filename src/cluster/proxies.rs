//! The proxies of one shard: which sessions have used each, and which of those must wait.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use foldhash::{HashMap, HashSet};

use super::context::ClusterContext;
use super::letter::{Letter, ToHost, ToProxy};
use super::proxy::{Errand, Proxy};
use crate::catalog::Membership;
use crate::collections::Timers;
use crate::command::{
    BarrierKind, ConsumerKey, Outbox, Pressure, PublishSource, QueueRequest, Sender, ToQueue, ToSession,
};
use crate::id::{Millis, NodeId, QueueId, SessionId, ShardId};
use crate::limits::{ALL_FORWARDED_BYTES, FORWARDED_BYTES};

const PROXIES_PER_TURN: usize = 1024;
/// A queue with less than this under way is not to blame for the shard having too much.
const HARMLESS_BYTES: usize = 64 << 10;

struct Entry {
    proxy: Proxy,
    /// The serial numbers of the open sessions that have used it.
    users: HashSet<u64>,
}

pub struct Proxies {
    /// What it throttles sessions as. Its shard may do so too, for reasons of its own.
    name: ShardId,
    boot: u64,
    table: BTreeMap<QueueId, Box<Entry>>,
    timers: Timers<QueueId>,
    /// The latest numbers that have been given out. They rise over all proxies, which come and go.
    last_errand: NonZeroU64,
    last_consumer: u32,
    last_session: u64,
    /// By the serial number of the session.
    used: BTreeSet<(u64, QueueId)>,
    /// How many proxies the barrier of a session has yet to come back from.
    barriers: HashMap<SessionId, usize>,
    throttled: HashMap<SessionId, (QueueId, Pressure)>,
    bytes: usize,
}

impl Proxies {
    pub fn new(shard: ShardId, boot: u64) -> Self {
        let (table, timers, last_consumer, used, barriers, throttled, bytes) = Default::default();
        let (name, last_errand, last_session) = (ShardId(!shard.0), NonZeroU64::MIN, boot << 32);
        Self { name, boot, table, timers, last_errand, last_consumer, last_session, used, barriers, throttled, bytes }
    }

    /// Whether what is meant for the queue goes through a proxy, which this makes if need be.
    pub fn stands_in_for(&mut self, queue: QueueId, membership: &Membership) -> bool {
        if self.table.contains_key(&queue) {
            return true;
        }
        let placement = membership
            .placement(queue)
            .filter(|placement| placement.is_replicated || placement.hosts.first() != membership.me());
        placement
            .map(|placement| {
                self.table.insert(queue, Entry { proxy: Proxy::new(placement), users: HashSet::default() }.into())
            })
            .is_some()
    }

    /// The proxy is tended in this turn.
    fn with<T>(&mut self, queue: QueueId, now: Millis, work: impl FnOnce(&mut Proxy) -> T) -> Option<T> {
        let proxy = &mut self.table.get_mut(&queue)?.proxy;
        let (before, result) = (proxy.bytes, work(proxy));
        self.bytes = self.bytes + proxy.bytes - before;
        self.timers.schedule(queue, now);
        Some(result)
    }

    fn note_use(&mut self, queue: QueueId, session: SessionId) {
        if self.table.get_mut(&queue).is_some_and(|entry| entry.users.insert(session.serial)) {
            self.used.insert((session.serial, queue));
        }
    }

    pub fn start(&mut self, queue: QueueId, errand: Errand, context: &mut ClusterContext<'_>) {
        let publisher = if let Errand::Publish(_, PublishSource { sender: Sender::Session(it), .. }) = errand {
            Some(it)
        } else {
            None
        };
        self.last_errand = self.last_errand.saturating_add(1);
        let number = self.last_errand;
        self.with(queue, context.now, |proxy| proxy.start(number, errand, context));
        let Some(session) = publisher else { return };
        self.note_use(queue, session);
        if let Some(pressure) = self.pressure(queue, 1).filter(|_| !self.throttled.contains_key(&session)) {
            self.throttled.insert(session, (queue, pressure));
            context.outbox.to_session(session, ToSession::Throttle(self.name, Some(pressure)));
        }
    }

    /// With the limits divided by `part`.
    fn pressure(&self, queue: QueueId, part: usize) -> Option<Pressure> {
        let proxy = &self.table.get(&queue)?.proxy;
        let most = if self.bytes > ALL_FORWARDED_BYTES / part { HARMLESS_BYTES } else { FORWARDED_BYTES };
        proxy.pressure.or((proxy.bytes > most / part).then_some(Pressure::Writing))
    }

    pub fn handle(&mut self, queue: QueueId, command: ToQueue, context: &mut ClusterContext<'_>) {
        match command {
            ToQueue::Request(session, QueueRequest::Consume(subscription)) => {
                self.last_consumer = self.last_consumer.wrapping_add(1);
                let key = ConsumerKey(self.last_consumer);
                self.note_use(queue, session);
                self.with(queue, context.now, |proxy| proxy.consume(key, session, subscription, context));
            }
            ToQueue::Request(session, request) => {
                if let QueueRequest::Get { .. } | QueueRequest::GetBeyondCap = request {
                    self.note_use(queue, session);
                }
                self.start(queue, Errand::Request(session, request), context);
            }
            command => _ = self.with(queue, context.now, |proxy| proxy.tell(command, context)),
        }
    }

    /// Sends a session's barrier through the proxies that it has used. Returns whether it is back from them all.
    pub fn pass_barrier(&mut self, session: SessionId, kind: BarrierKind, context: &mut ClusterContext<'_>) -> bool {
        let open = match self.barriers.remove(&session) {
            None if kind == BarrierKind::FanOut => 0,
            Some(open) => open - 1,
            None => {
                let used = self.used.range((session.serial, QueueId(0))..=(session.serial, QueueId(u64::MAX)));
                let mut queues = Vec::from_iter(used.map(|(_, queue)| *queue));
                for queue in queues.iter().filter(|_| kind == BarrierKind::Close) {
                    self.used.remove(&(session.serial, *queue));
                    self.table.get_mut(queue).map(|entry| entry.users.remove(&session.serial));
                }
                queues.retain(|queue| self.table[queue].proxy.needs_barrier());
                queues.iter().for_each(|queue| self.start(*queue, Errand::Barrier { session, kind }, context));
                queues.len()
            }
        };
        self.barriers.extend((open > 0).then_some((session, open)));
        open == 0
    }

    pub fn receive(
        &mut self,
        queue: QueueId,
        from: NodeId,
        proxy_session: u64,
        word: ToProxy,
        context: &mut ClusterContext<'_>,
    ) {
        let is_last = matches!(word, ToProxy::Detached(_));
        if self.with(queue, context.now, |proxy| proxy.receive((from, proxy_session), word, context)) != Some(true)
            && !is_last
        {
            context.post.send(from, queue, Letter::ToHost(proxy_session, ToHost::Detach));
        }
    }

    pub fn doubt(&mut self, node: NodeId, context: &mut ClusterContext<'_>) {
        for queue in Vec::from_iter(self.table.keys().copied()) {
            self.with(queue, context.now, |proxy| proxy.doubt(node, context));
        }
    }

    /// The queue has other hosts, or has been deleted.
    pub fn follow(&mut self, queue: QueueId, context: &mut ClusterContext<'_>) {
        self.with(queue, context.now, |proxy| proxy.doubt(NodeId::default(), context));
    }

    pub fn next_deadline(&self) -> Millis {
        self.timers.next_deadline()
    }

    pub fn wake_all(&mut self, now: Millis) {
        self.table.keys().for_each(|queue| self.timers.schedule(*queue, now));
    }

    pub fn run(
        &mut self,
        leader_of: impl Fn(QueueId) -> Option<NodeId>,
        is_hasty: bool,
        context: &mut ClusterContext<'_>,
    ) {
        for queue in self.timers.take_due(context.now, PROXIES_PER_TURN) {
            let Some(Entry { proxy, users }) = self.table.get_mut(&queue).map(|entry| &mut **entry) else { continue };
            self.last_session += 1;
            let before = proxy.bytes;
            let due = proxy.tend(leader_of(queue), (self.boot, self.last_session), is_hasty, context);
            self.bytes -= before - proxy.bytes;
            self.timers.schedule(queue, due);
            if proxy.is_idle() && context.membership.placement(queue).is_none() {
                proxy.hang_up(None, context);
                users.iter().for_each(|serial| _ = self.used.remove(&(*serial, queue)));
                self.table.remove(&queue);
            }
        }
        self.review_throttles(context.outbox);
    }

    /// What is under way must have shrunk by half.
    fn review_throttles(&mut self, outbox: &mut Outbox) {
        for (session, (queue, before)) in std::mem::take(&mut self.throttled) {
            let pressure = self.pressure(queue, 2);
            if pressure != Some(before) {
                outbox.to_session(session, ToSession::Throttle(self.name, pressure));
            }
            self.throttled.extend(pressure.map(|pressure| (session, (queue, pressure))));
        }
    }
}
