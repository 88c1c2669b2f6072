//! The proxies of one shard: which client sessions have used each proxy, and which sessions are throttled.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use foldhash::{HashMap, HashSet};

use super::queue_proxy::{HostWait, ProxyOperation, QueueProxy};
use super::session_client::NewSession;
use crate::catalog::Membership;
use crate::cluster::context::ClusterContext;
use crate::cluster::peer::{PeerMessage, ToHost, ToProxy};
use crate::collections::Timers;
use crate::command::{
    BarrierKind, ConsumerKey, Outbox, Pressure, PublishSource, QueueRequest, ReadOptions, Sender, StreamRequest,
    Subscription, ToQueue, ToSession,
};
use crate::id::{Millis, NodeId, QueueId, SessionId, ShardId};
use crate::limits::{ALL_FORWARDED_BYTES, FORWARDED_BYTES};

const PROXIES_PER_TURN: usize = 1024;
/// The publishers of a queue with less than this under way are not throttled when the shard as a whole has too much.
const HARMLESS_BYTES: usize = 64 << 10;

/// A proxy in the table of [`Proxies`].
struct ProxyEntry {
    proxy: QueueProxy,
    /// The serial numbers of the open client sessions that have used the proxy.
    users: HashSet<u64>,
}

/// Makes and runs one shard's proxies, and bounds the bytes of publishes that they have under way.
pub struct Proxies {
    /// The id under which the proxies throttle sessions. It is not the shard's, since the shard may throttle them too.
    name: ShardId,
    boot: u64,
    table: BTreeMap<QueueId, Box<ProxyEntry>>,
    timers: Timers<QueueId>,
    /// The latest numbers that have been given out. They rise over all proxies, which come and go.
    last_operation: NonZeroU64,
    last_consumer: u32,
    last_session: u64,
    /// The queues that each client session has used, by the session's serial number.
    used: BTreeSet<(u64, QueueId)>,
    /// How many proxies the barrier of a session has yet to come back from.
    barriers: HashMap<SessionId, usize>,
    throttled: HashMap<SessionId, (QueueId, Pressure)>,
    /// The size of the publishes that all proxies have under way.
    bytes: usize,
}

impl Proxies {
    pub fn new(shard: ShardId, boot: u64) -> Self {
        Self {
            name: ShardId(!shard.0),
            boot,
            table: BTreeMap::new(),
            timers: Timers::default(),
            last_operation: NonZeroU64::MIN,
            last_consumer: 0,
            last_session: boot << 32,
            used: BTreeSet::new(),
            barriers: HashMap::default(),
            throttled: HashMap::default(),
            bytes: 0,
        }
    }

    /// Whether commands for `queue` go through a proxy. Makes the proxy if there is none yet.
    pub fn is_proxied(&mut self, queue: QueueId, membership: &Membership) -> bool {
        if self.table.contains_key(&queue) {
            return true;
        }
        match membership.placement(queue) {
            Some(placement) if placement.is_replicated || placement.hosts.first() != membership.me() => {
                self.table
                    .insert(queue, ProxyEntry { proxy: QueueProxy::new(placement), users: HashSet::default() }.into());
                true
            }
            _ => false,
        }
    }

    /// Calls `work` with the proxy of `queue`, keeps the count of bytes right, and has the proxy run in this turn.
    fn with<T>(&mut self, queue: QueueId, now: Millis, work: impl FnOnce(&mut QueueProxy) -> T) -> Option<T> {
        let proxy = &mut self.table.get_mut(&queue)?.proxy;
        let before = proxy.bytes();
        let result = work(proxy);
        self.bytes = self.bytes + proxy.bytes() - before;
        self.timers.schedule(queue, now);
        Some(result)
    }

    fn record_use(&mut self, queue: QueueId, session: SessionId) {
        if self.table.get_mut(&queue).is_some_and(|entry| entry.users.insert(session.serial)) {
            self.used.insert((session.serial, queue));
        }
    }

    /// Numbers an operation and gives it to the queue's proxy. Throttles the publisher if too much is under way.
    pub fn start(&mut self, queue: QueueId, operation: ProxyOperation, context: &mut ClusterContext<'_>) {
        let publisher = match operation {
            ProxyOperation::Publish(_, PublishSource { sender: Sender::Session(session), .. }) => Some(session),
            _ => None,
        };
        self.last_operation = self.last_operation.saturating_add(1);
        let number = self.last_operation;
        self.with(queue, context.now, |proxy| proxy.start(number, operation, context));
        let Some(session) = publisher else { return };
        self.record_use(queue, session);
        if let Some(pressure) = self.pressure(queue, 1).filter(|_| !self.throttled.contains_key(&session)) {
            self.throttled.insert(session, (queue, pressure));
            context.outbox.to_session(session, ToSession::Throttle(self.name, Some(pressure)));
        }
    }

    /// Why the publishers of `queue` must wait, if they must, with the limits divided by `part`.
    fn pressure(&self, queue: QueueId, part: usize) -> Option<Pressure> {
        let proxy = &self.table.get(&queue)?.proxy;
        let most = if self.bytes > ALL_FORWARDED_BYTES / part { HARMLESS_BYTES } else { FORWARDED_BYTES };
        proxy.pressure().or((proxy.bytes() > most / part).then_some(Pressure::Writing))
    }

    pub fn handle(&mut self, queue: QueueId, command: ToQueue, context: &mut ClusterContext<'_>) {
        match command {
            ToQueue::Request(session, QueueRequest::Consume(subscription)) => {
                self.consume(queue, session, subscription, None, context)
            }
            ToQueue::Request(session, QueueRequest::Stream(request)) => match *request {
                StreamRequest::Read(subscription, options) => {
                    self.consume(queue, session, subscription, Some(options.into()), context)
                }
                StreamRequest::Query(_) => {
                    self.start(queue, ProxyOperation::Request(session, QueueRequest::Stream(request)), context)
                }
            },
            ToQueue::Request(session, request) => {
                if let QueueRequest::Get { .. } | QueueRequest::GetBeyondCap = request {
                    self.record_use(queue, session);
                }
                self.start(queue, ProxyOperation::Request(session, request), context);
            }
            command => _ = self.with(queue, context.now, |proxy| proxy.tell(command, context)),
        }
    }

    fn consume(
        &mut self,
        queue: QueueId,
        session: SessionId,
        subscription: Subscription,
        read: Option<Box<ReadOptions>>,
        context: &mut ClusterContext<'_>,
    ) {
        self.last_consumer = self.last_consumer.wrapping_add(1);
        let key = ConsumerKey(self.last_consumer);
        self.record_use(queue, session);
        self.with(queue, context.now, |proxy| proxy.consume(key, session, subscription, read, context));
    }

    /// Sends a session's barrier through the proxies that it has used. Returns whether it is back from them all.
    pub fn pass_barrier(&mut self, session: SessionId, kind: BarrierKind, context: &mut ClusterContext<'_>) -> bool {
        let open = match self.barriers.remove(&session) {
            None if kind == BarrierKind::FanOut => 0,
            Some(open) => open - 1,
            None => {
                let used = self.used.range((session.serial, QueueId(0))..=(session.serial, QueueId(u64::MAX)));
                let mut queues = Vec::from_iter(used.map(|(_, queue)| *queue));
                if kind == BarrierKind::Close {
                    for queue in &queues {
                        self.used.remove(&(session.serial, *queue));
                        if let Some(entry) = self.table.get_mut(queue) {
                            entry.users.remove(&session.serial);
                        }
                    }
                }
                queues.retain(|queue| self.table[queue].proxy.needs_barrier());
                for queue in &queues {
                    self.start(*queue, ProxyOperation::Barrier { session, kind }, context);
                }
                queues.len()
            }
        };
        if open > 0 {
            self.barriers.insert(session, open);
        }
        open == 0
    }

    /// Takes a message from the host of `queue`. A host that speaks in a session which no proxy has is told to end it.
    pub fn receive(
        &mut self,
        queue: QueueId,
        from: NodeId,
        proxy_session: u64,
        message: ToProxy,
        context: &mut ClusterContext<'_>,
    ) {
        let is_last = matches!(message, ToProxy::Detached(_));
        if self.with(queue, context.now, |proxy| proxy.receive((from, proxy_session), message, context)) != Some(true)
            && !is_last
        {
            context.peer_outbox.send(from, queue, PeerMessage::ToHost(proxy_session, ToHost::Detach));
        }
    }

    pub fn on_link_change(&mut self, node: NodeId, context: &mut ClusterContext<'_>) {
        for queue in Vec::from_iter(self.table.keys().copied()) {
            self.with(queue, context.now, |proxy| proxy.on_link_change(node, context));
        }
    }

    /// Has the queue's proxy look for a host at once if it has none, since the queue has other hosts or has been
    /// deleted.
    pub fn follow(&mut self, queue: QueueId, context: &mut ClusterContext<'_>) {
        self.with(queue, context.now, |proxy| proxy.on_link_change(NodeId::default(), context));
    }

    pub fn next_deadline(&self) -> Millis {
        self.timers.next_deadline()
    }

    pub fn wake_all(&mut self, now: Millis) {
        for queue in self.table.keys() {
            self.timers.schedule(*queue, now);
        }
    }

    pub fn run(
        &mut self,
        leader_of: impl Fn(QueueId) -> Option<NodeId>,
        wait: HostWait,
        context: &mut ClusterContext<'_>,
    ) {
        for queue in self.timers.take_due(context.now, PROXIES_PER_TURN) {
            let Some(ProxyEntry { proxy, users }) = self.table.get_mut(&queue).map(|entry| &mut **entry) else {
                continue;
            };
            self.last_session += 1;
            let before = proxy.bytes();
            let new_session = NewSession { boot: self.boot, number: self.last_session };
            let due = proxy.run(leader_of(queue), new_session, wait, context);
            self.bytes -= before - proxy.bytes();
            self.timers.schedule(queue, due);
            if proxy.is_idle() && context.membership.placement(queue).is_none() {
                proxy.disconnect(None, context);
                for serial in users.iter() {
                    self.used.remove(&(*serial, queue));
                }
                self.table.remove(&queue);
            }
        }
        self.update_throttles(context.outbox);
    }

    /// Lets a throttled session publish again once what is under way has shrunk to half the limit.
    fn update_throttles(&mut self, outbox: &mut Outbox) {
        for (session, (queue, before)) in std::mem::take(&mut self.throttled) {
            let pressure = self.pressure(queue, 2);
            if pressure != Some(before) {
                outbox.to_session(session, ToSession::Throttle(self.name, pressure));
            }
            if let Some(pressure) = pressure {
                self.throttled.insert(session, (queue, pressure));
            }
        }
    }
}
