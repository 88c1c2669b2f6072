//! The proxies of one shard: which channels have used each, and which of those must wait.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use foldhash::{HashMap, HashSet};

use super::context::Context;
use super::letter::{Letter, ToHost, ToProxy};
use super::proxy::{Errand, Proxy};
use super::timers::Timers;
use crate::catalog::Roster;
use crate::command::{BarrierKind, ConsumerKey, Outbox, Pressure, Request, Sender, Ticket, ToChannel, ToQueue};
use crate::id::{ChannelId, Millis, NodeId, QueueId, ShardId};
use crate::limits::{ALL_FORWARDED_BYTES, FORWARDED_BYTES};

const PROXIES_PER_TURN: usize = 1024;
/// A queue with less than this under way is not to blame for the shard having too much.
const HARMLESS_BYTES: usize = 64 << 10;

struct Entry {
    proxy: Proxy,
    /// The serial numbers of the open channels that have used it.
    users: HashSet<u64>,
}

pub struct Proxies {
    /// What it throttles channels as. Its shard may do so too, for reasons of its own.
    name: ShardId,
    boot: u64,
    table: BTreeMap<QueueId, Box<Entry>>,
    timers: Timers,
    /// The latest numbers that have been given out. They rise over all proxies, which come and go.
    last_errand: NonZeroU64,
    last_consumer: u32,
    last_session: u64,
    /// By the serial number of the channel.
    used: BTreeSet<(u64, QueueId)>,
    /// How many proxies the barrier of a channel has yet to come back from.
    barriers: HashMap<ChannelId, usize>,
    throttled: HashMap<ChannelId, (QueueId, Pressure)>,
    bytes: usize,
}

impl Proxies {
    pub fn new(shard: ShardId, boot: u64) -> Self {
        let (table, timers, last_consumer, used, barriers, throttled, bytes) = Default::default();
        let (name, last_errand, last_session) = (ShardId(!shard.0), NonZeroU64::MIN, boot << 32);
        Self { name, boot, table, timers, last_errand, last_consumer, last_session, used, barriers, throttled, bytes }
    }

    /// Whether what is meant for the queue goes through a proxy, which this makes if need be.
    pub fn stands_in_for(&mut self, queue: QueueId, roster: &Roster) -> bool {
        if self.table.contains_key(&queue) {
            return true;
        }
        let site = roster.site(queue).filter(|site| site.is_replicated || site.hosts.first() != roster.me());
        site.map(|site| self.table.insert(queue, Entry { proxy: Proxy::new(site), users: HashSet::default() }.into()))
            .is_some()
    }

    /// The proxy is tended in this turn.
    fn with<T>(&mut self, queue: QueueId, now: Millis, work: impl FnOnce(&mut Proxy) -> T) -> Option<T> {
        let proxy = &mut self.table.get_mut(&queue)?.proxy;
        let (before, result) = (proxy.bytes, work(proxy));
        self.bytes = self.bytes + proxy.bytes - before;
        self.timers.ring_by(queue, now);
        Some(result)
    }

    fn note_use(&mut self, queue: QueueId, channel: ChannelId) {
        if self.table.get_mut(&queue).is_some_and(|entry| entry.users.insert(channel.serial)) {
            self.used.insert((channel.serial, queue));
        }
    }

    pub fn start(&mut self, queue: QueueId, errand: Errand, context: &mut Context<'_>) {
        let publisher =
            if let Errand::Publish(_, Ticket { sender: Sender::Channel(it), .. }) = errand { Some(it) } else { None };
        self.last_errand = self.last_errand.saturating_add(1);
        let number = self.last_errand;
        self.with(queue, context.now, |proxy| proxy.start(number, errand, context));
        let Some(channel) = publisher else { return };
        self.note_use(queue, channel);
        if let Some(pressure) = self.pressure(queue, 1).filter(|_| !self.throttled.contains_key(&channel)) {
            self.throttled.insert(channel, (queue, pressure));
            context.outbox.to_channel(channel, ToChannel::Throttle(self.name, Some(pressure)));
        }
    }

    /// With the limits divided by `part`.
    fn pressure(&self, queue: QueueId, part: usize) -> Option<Pressure> {
        let proxy = &self.table.get(&queue)?.proxy;
        let most = if self.bytes > ALL_FORWARDED_BYTES / part { HARMLESS_BYTES } else { FORWARDED_BYTES };
        proxy.pressure.or((proxy.bytes > most / part).then_some(Pressure::Writing))
    }

    pub fn handle(&mut self, queue: QueueId, command: ToQueue, context: &mut Context<'_>) {
        match command {
            ToQueue::Request(channel, Request::Consume(subscription)) => {
                self.last_consumer = self.last_consumer.wrapping_add(1);
                let key = ConsumerKey(self.last_consumer);
                self.note_use(queue, channel);
                self.with(queue, context.now, |proxy| proxy.consume(key, channel, subscription, context));
            }
            ToQueue::Request(channel, request) => {
                if let Request::Get { .. } | Request::GetBeyondCap = request {
                    self.note_use(queue, channel);
                }
                self.start(queue, Errand::Request(channel, request), context);
            }
            command => _ = self.with(queue, context.now, |proxy| proxy.tell(command, context)),
        }
    }

    /// Sends a channel's barrier through the proxies that it has used. Returns whether it is back from them all.
    pub fn pass_barrier(&mut self, channel: ChannelId, kind: BarrierKind, context: &mut Context<'_>) -> bool {
        let open = match self.barriers.remove(&channel) {
            None if kind == BarrierKind::FanOut => 0,
            Some(open) => open - 1,
            None => {
                let used = self.used.range((channel.serial, QueueId(0))..=(channel.serial, QueueId(u64::MAX)));
                let mut queues = Vec::from_iter(used.map(|(_, queue)| *queue));
                for queue in queues.iter().filter(|_| kind == BarrierKind::Close) {
                    self.used.remove(&(channel.serial, *queue));
                    self.table.get_mut(queue).map(|entry| entry.users.remove(&channel.serial));
                }
                queues.retain(|queue| self.table[queue].proxy.needs_barrier());
                queues.iter().for_each(|queue| self.start(*queue, Errand::Barrier { channel, kind }, context));
                queues.len()
            }
        };
        self.barriers.extend((open > 0).then_some((channel, open)));
        open == 0
    }

    pub fn receive(&mut self, queue: QueueId, from: NodeId, session: u64, word: ToProxy, context: &mut Context<'_>) {
        let is_last = matches!(word, ToProxy::Detached(_));
        if self.with(queue, context.now, |proxy| proxy.receive((from, session), word, context)) != Some(true)
            && !is_last
        {
            context.post.send(from, queue, Letter::ToHost(session, ToHost::Detach));
        }
    }

    pub fn doubt(&mut self, node: NodeId, context: &mut Context<'_>) {
        for queue in Vec::from_iter(self.table.keys().copied()) {
            self.with(queue, context.now, |proxy| proxy.doubt(node, context));
        }
    }

    /// The queue has other hosts, or has been deleted.
    pub fn follow(&mut self, queue: QueueId, context: &mut Context<'_>) {
        self.with(queue, context.now, |proxy| proxy.doubt(NodeId::default(), context));
    }

    pub fn next_deadline(&self) -> Millis {
        self.timers.next()
    }

    pub fn wake_all(&mut self, now: Millis) {
        self.table.keys().for_each(|queue| self.timers.ring_by(*queue, now));
    }

    pub fn run(&mut self, leader_of: impl Fn(QueueId) -> Option<NodeId>, is_hasty: bool, context: &mut Context<'_>) {
        for queue in self.timers.take_due(context.now, PROXIES_PER_TURN) {
            let Some(Entry { proxy, users }) = self.table.get_mut(&queue).map(|entry| &mut **entry) else { continue };
            self.last_session += 1;
            let before = proxy.bytes;
            let due = proxy.tend(leader_of(queue), (self.boot, self.last_session), is_hasty, context);
            self.bytes -= before - proxy.bytes;
            self.timers.ring_by(queue, due);
            if proxy.is_idle() && context.roster.site(queue).is_none() {
                proxy.hang_up(None, context);
                users.iter().for_each(|serial| _ = self.used.remove(&(*serial, queue)));
                self.table.remove(&queue);
            }
        }
        self.review_throttles(context.outbox);
    }

    /// What is under way must have shrunk by half.
    fn review_throttles(&mut self, outbox: &mut Outbox) {
        for (channel, (queue, before)) in std::mem::take(&mut self.throttled) {
            let pressure = self.pressure(queue, 2);
            if pressure != Some(before) {
                outbox.to_channel(channel, ToChannel::Throttle(self.name, pressure));
            }
            self.throttled.extend(pressure.map(|pressure| (channel, (queue, pressure))));
        }
    }
}
