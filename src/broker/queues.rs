//! The queues of one shard: publishing to several at once, and the housekeeping that goes round them.

use std::ops::Range;

use foldhash::HashMap;
use slab::Slab;

use super::capping::Capping;
use super::looks::Looks;
use super::operator::FactsPage;
use super::pager::Pager;
use super::throttle::Throttle;
use crate::catalog::{Catalog, PlacedQueue};
use crate::cluster::LocalQueues;
use crate::collections::Timers;
use crate::command::{Callback, Command, Outbox, PublishSource, Sender, SenderRole, ToQueue, ToSession};
use crate::id::{Millis, NEVER, QueueId, ShardId};
use crate::message::{Copier, Message};
use crate::queue::{
    Admission, Claims, FetchedRecords, Queue, QueueContext, QueueEntry, RecoveredQueue, ShardStorage, Strand,
};

/// Messages that outlast two sweeps are copied out of their receive buffers. A sweep comes after this much time or
/// this many published bytes, which bounds both the memory that is pinned and the work of one sweep.
const SWEEP_MILLIS: u64 = 50;
const SWEEP_BYTES: usize = 2 << 20;
/// How many queues one turn sweeps.
const SWEPT_PER_TURN: usize = 4096;
/// How many purged messages are freed in one turn.
const FREED_PER_TURN: usize = 4096;
/// A turn rings no further alarm after this many, or once they have caused this much effort.
const ALARMS_PER_TURN: usize = 8;
const ALARM_EFFORT_PER_TURN: usize = 1024;
/// How many queues look up their policies in one turn, and after how many tried patterns no further one does.
const POLICY_LOOKUPS_PER_TURN: usize = 256;
const PATTERNS_PER_TURN: usize = 8192;

/// What the queues of this shard have made of one publish.
#[derive(Default)]
struct Verdict {
    is_refused: bool,
    needs_sync: bool,
}

pub struct Queues {
    /// Boxed, so that growing moves little.
    table: Slab<Box<Queue>>,
    keys: HashMap<QueueId, usize>,
    pub storage: ShardStorage,
    pub throttle: Throttle,
    /// By the queue's key in the table.
    timers: Timers<usize>,
    pager: Pager,
    capping: Capping,
    looks: Looks,
    /// The first queue that may not have seen the latest policies, or the last step of the wall clock.
    stale_from: Option<usize>,
    /// The other queues of the publish that comes next.
    also_to: Vec<QueueId>,
    /// The entries that wait for their message to be appended, with the claims on it.
    unwritten: Vec<(usize, QueueEntry)>,
    claims: Claims,
    /// The queues that the next sweep visits, and those that the present one has yet to.
    unswept: Vec<QueueId>,
    being_swept: Vec<QueueId>,
    unswept_bytes: usize,
    next_sweep: Millis,
}

impl Queues {
    pub fn new(shard: ShardId, storage: ShardStorage) -> Self {
        Self {
            table: Slab::new(),
            keys: HashMap::default(),
            storage,
            throttle: Throttle::new(shard),
            timers: Timers::default(),
            pager: Pager::default(),
            capping: Capping::default(),
            looks: Looks::default(),
            stale_from: None,
            also_to: Vec::new(),
            unwritten: Vec::new(),
            claims: Claims::default(),
            unswept: Vec::new(),
            being_swept: Vec::new(),
            unswept_bytes: 0,
            next_sweep: 0,
        }
    }

    pub fn create(&mut self, placed: PlacedQueue, recovered: RecoveredQueue, catalog: &Catalog) {
        self.open(placed.clone(), placed.handle.id, recovered, catalog);
    }

    pub fn policies_have_changed(&mut self) {
        self.stale_from = Some(0);
    }

    pub fn wall_clock_was_set(&mut self, wall_offset: i64) {
        (self.storage.wall_offset, self.stale_from) = (wall_offset, Some(0));
    }

    pub fn have_current_policies(&self) -> bool {
        self.stale_from.is_none()
    }

    pub fn follow_policies(&mut self, catalog: &Catalog, outbox: &mut Outbox) {
        let until = outbox.effort() + PATTERNS_PER_TURN;
        for _ in 0..POLICY_LOOKUPS_PER_TURN {
            let Some(key) = self.stale_from.filter(|_| outbox.effort() < until) else { return };
            self.stale_from = Some(key + 1).filter(|next| *next < self.table.capacity());
            if let Some(queue) = self.table.get_mut(key) {
                let topology = catalog.topology(&queue.placed().definition.vhost);
                outbox.charge(topology.map_or(0, |topology| topology.policies().iter().count()));
                queue.follow_policies(catalog);
                queue.follow_wall_clock(&mut self.storage);
                self.follow_up(key);
            }
        }
    }

    pub fn find(&self, id: QueueId) -> Option<&Queue> {
        Some(&*self.table[*self.keys.get(&id)?]).filter(|queue| queue.is_in_use())
    }

    pub fn describe<T>(&self, keys: Range<usize>, describe: impl Fn(&Queue) -> Option<T>) -> FactsPage<T> {
        let queues = keys.clone().filter_map(|key| self.table.get(key)).filter(|queue| queue.is_in_use());
        (queues.filter_map(|queue| describe(queue)).collect(), (keys.end < self.table.capacity()).then_some(keys.end))
    }

    pub fn look(&mut self, id: QueueId, strand: Strand, skip: u64, count: usize, show: Callback<Vec<QueueEntry>>) {
        if let Some(&key) = self.keys.get(&id) {
            self.looks.start(&self.table[key], (strand, skip, count), show, &mut self.storage);
        }
    }

    /// An operator's change to a queue. `None` unless the queue is here and in use.
    pub fn change<T>(
        &mut self,
        id: QueueId,
        outbox: &mut Outbox,
        change: impl FnOnce(&mut Queue, &mut ShardStorage) -> T,
    ) -> Option<T> {
        let (key, mut result) = (self.keys.get(&id).copied().filter(|key| self.table[*key].is_in_use())?, None);
        self.act(key, outbox, |queue, context| result = Some(change(queue, context.storage)));
        result
    }

    /// Those that have messages on their way to other queues, and how many. Deleted queues are among them.
    pub fn forwarding(&self, keys: Range<usize>) -> FactsPage<(QueueId, usize)> {
        let counts = keys.clone().filter_map(|key| self.table.get(key)).map(|it| (it.id(), it.unanswered_forwards()));
        (counts.filter(|(_, count)| *count > 0).collect(), (keys.end < self.table.capacity()).then_some(keys.end))
    }

    /// An operator's publish. Returns whether the queue has taken it.
    pub fn put(&mut self, id: QueueId, message: Message, outbox: &mut Outbox) -> bool {
        let has_room = |queue: &Queue| !self.throttle.is_alarmed(queue.has_backlog(), &self.storage);
        self.find(id).is_some_and(has_room)
            && self.publish(id, message, PublishSource { sender: Sender::Operator, number: None }, outbox)
    }

    /// For a queue that the catalog has forgotten, if it is here.
    pub fn abolish(&mut self, id: QueueId, outbox: &mut Outbox) {
        if let Some(&key) = self.keys.get(&id) {
            self.act(key, outbox, Queue::abolish);
        }
    }

    /// For a queue that the catalog has hidden, if it is here.
    pub fn hide(&mut self, id: QueueId, outbox: &mut Outbox) {
        if let Some(&key) = self.keys.get(&id) {
            self.act(key, outbox, Queue::hide);
        }
    }

    #[inline]
    fn act(&mut self, key: usize, outbox: &mut Outbox, action: impl FnOnce(&mut Queue, &mut QueueContext<'_>)) {
        action(&mut self.table[key], &mut QueueContext { outbox, storage: &mut self.storage });
        self.follow_up(key);
    }

    #[inline(always)]
    fn follow_up(&mut self, key: usize) {
        if self.table[key].needs_follow_up() {
            self.drop_or_set_alarm(key);
        }
    }

    fn drop_or_set_alarm(&mut self, key: usize) {
        let queue = &self.table[key];
        if queue.has_ended() {
            let id = self.table.remove(key).id();
            self.keys.remove(&id);
            self.looks.forget(id);
            self.timers.cancel(key);
        } else if let Some(alarm) = queue.alarm() {
            // A queue that is overdue lines up behind those that have been overdue for longer.
            self.timers.schedule(key, alarm.max(self.storage.now));
        }
    }

    #[inline]
    pub fn also_to(&mut self, queue: QueueId) {
        self.also_to.push(queue);
    }

    /// Returns whether no queue has refused it.
    #[inline(always)]
    pub fn publish(&mut self, queue: QueueId, message: Message, source: PublishSource, outbox: &mut Outbox) -> bool {
        self.unswept_bytes += message.weight();
        let mut verdict = Verdict::default();
        while let Some(other) = self.also_to.pop() {
            self.offer(other, message.clone(), &source, &mut verdict, outbox);
        }
        self.offer(queue, message, &source, &mut verdict, outbox);
        if let Some(message) = self.unwritten.first().and_then(|(_, entry)| entry.message.as_ref()) {
            self.claims.append(message, &mut self.storage.store);
            verdict.needs_sync = true;
            while let Some((key, entry)) = self.unwritten.pop() {
                self.enqueue(key, entry, &source, outbox);
            }
        }
        self.confirm(source, &verdict, outbox);
        !verdict.is_refused
    }

    /// A queue that is gone counts as having taken the message, unless its sender insists.
    #[inline(always)]
    fn offer(
        &mut self,
        id: QueueId,
        message: Message,
        source: &PublishSource,
        verdict: &mut Verdict,
        outbox: &mut Outbox,
    ) {
        if let Some(key) = self.keys.get(&id).copied().filter(|key| self.table[*key].is_in_use()) {
            let queue = &mut self.table[key];
            if queue.is_swept() {
                self.unswept.push(id);
            }
            match queue.admit(message, source, &mut self.claims, &mut self.storage) {
                Admission::Taken(entry) if entry.place.is_some() => return self.unwritten.push((key, entry)),
                Admission::Taken(entry) => return self.enqueue(key, entry, source, outbox),
                // What an operator moves may be the only copy that is left, so it stays where it is.
                Admission::Duplicate if source.sender.role_towards(id) == SenderRole::Operator => {
                    verdict.is_refused = true
                }
                Admission::Duplicate => return verdict.needs_sync = true,
                Admission::Refused => verdict.is_refused = true,
                Admission::Diverted { is_stored } => {
                    (verdict.is_refused, verdict.needs_sync) = (true, verdict.needs_sync || is_stored);
                    self.press(key, is_stored, source.sender, outbox);
                }
            }
            self.follow_up(key);
        } else if !source.keeps_refused() {
            verdict.needs_sync |= self.store_while_deleted(id, message, source.sender, outbox);
        }
        if let Some((sender, number)) = source.insisting_queue() {
            outbox.to_queue(sender, ToQueue::Refused { number, by: id });
        }
        verdict.is_refused |= matches!(source.sender, Sender::Guest(..)) && source.keeps_refused();
    }

    /// Returns whether the message has been written.
    #[cold]
    fn store_while_deleted(&mut self, id: QueueId, message: Message, sender: Sender, outbox: &mut Outbox) -> bool {
        let Some(&key) = self.keys.get(&id) else { return false };
        let is_stored = self.table[key].store_while_deleted(message, &mut self.storage);
        self.press(key, is_stored, sender, outbox);
        is_stored
    }

    #[inline(always)]
    fn enqueue(&mut self, key: usize, entry: QueueEntry, source: &PublishSource, outbox: &mut Outbox) {
        let is_stored = entry.place.is_some();
        self.table[key].enqueue(entry, &mut QueueContext { outbox, storage: &mut self.storage });
        self.press(key, is_stored, source.sender, outbox);
        self.follow_up(key);
    }

    /// Throttles a publisher who has just added to what is short.
    #[inline(always)]
    fn press(&mut self, key: usize, is_stored: bool, sender: Sender, outbox: &mut Outbox) {
        if let (Sender::Session(by) | Sender::Guest(by, _), queue) = (sender, &self.table[key]) {
            self.throttle.published(by, queue.id(), is_stored, || queue.has_backlog(), &self.storage, outbox);
        }
    }

    #[inline(always)]
    fn confirm(&mut self, source: PublishSource, verdict: &Verdict, outbox: &mut Outbox) {
        let Some(number) = source.number else { return };
        let (shard, reply) = match source.sender {
            Sender::Session(session) | Sender::Guest(session, _) => {
                (session.shard, Command::Session(session, ToSession::Confirm { number, taken: !verdict.is_refused }))
            }
            Sender::Queue { handle, .. } => (handle.shard, Command::Queue(handle.id, ToQueue::Answered(number))),
            Sender::Operator | Sender::Log => return,
        };
        if verdict.needs_sync { self.storage.reply_after_sync(shard, reply, outbox) } else { outbox.send(shard, reply) }
    }

    #[inline]
    pub fn handle(&mut self, id: QueueId, command: ToQueue, outbox: &mut Outbox) {
        match self.keys.get(&id) {
            Some(&key) => self.act(key, outbox, |queue, context| queue.handle(command, context)),
            None => Queue::handle_when_gone(command, outbox),
        }
    }

    pub fn load(&mut self, id: QueueId, fetched: &FetchedRecords, outbox: &mut Outbox) {
        if let Some(&key) = self.keys.get(&id) {
            self.looks.finish(&self.table[key], fetched);
            self.act(key, outbox, |queue, context| queue.load(fetched, context));
        }
    }

    /// Whether a stop now would cut nothing short.
    pub fn are_settled(&self) -> bool {
        !self.storage.is_purging() && !self.table.iter().any(|(_, queue)| queue.is_in_midst())
    }

    pub fn note_deliveries(&mut self) {
        self.table.iter_mut().for_each(|(_, queue)| queue.note_deliveries(&mut self.storage));
    }

    /// When [`Queues::tidy`] next has work.
    pub fn next_deadline(&self, may_route: bool) -> Option<Millis> {
        let deadlines = [
            Some(self.timers.next_deadline()).filter(|deadline| may_route && *deadline != NEVER),
            self.stale_from.map(|_| 0),
            self.capping.has_work(&self.storage.memory).then_some(0),
            self.storage.has_discarded().then_some(0),
            self.should_page_out().then_some(self.pager.rests_until),
            (!self.unswept.is_empty()).then_some(self.next_sweep),
            (!self.being_swept.is_empty()).then_some(0),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Alarms wait unless `may_route`, since a queue may pass messages on when its alarm rings.
    pub fn tidy(&mut self, catalog: &Catalog, may_route: bool, outbox: &mut Outbox) {
        let now = self.storage.now;
        let until = outbox.effort() + ALARM_EFFORT_PER_TURN;
        for _ in 0..ALARMS_PER_TURN {
            let Some(key) = (may_route && outbox.effort() < until).then(|| self.timers.pop_due(now)).flatten() else {
                break;
            };
            self.act(key, outbox, |queue, context| queue.ring(catalog, context));
        }
        for key in self.capping.next_to_tell(&mut self.storage.memory, self.table.capacity()) {
            if self.table.contains(key) {
                self.act(key, outbox, Queue::follow_capping);
            }
        }
        self.storage.free_discarded(FREED_PER_TURN, outbox);
        if self.should_page_out() && now >= self.pager.rests_until {
            self.pager.run(&mut self.table, &mut self.storage);
        }
        if now >= self.next_sweep || self.unswept_bytes >= SWEEP_BYTES || !self.being_swept.is_empty() {
            self.sweep(now);
        }
        let has_backlog = |id| self.keys.get(&id).is_some_and(|key| self.table[*key].has_backlog());
        self.throttle.review(has_backlog, &self.storage, outbox);
    }

    fn should_page_out(&self) -> bool {
        self.storage.memory.is_short() && self.throttle.lets_page_out(&self.storage)
    }

    fn sweep(&mut self, now: Millis) {
        if self.being_swept.is_empty() {
            (self.next_sweep, self.unswept_bytes) = (now + SWEEP_MILLIS, 0);
            std::mem::swap(&mut self.unswept, &mut self.being_swept);
        }
        let mut copier = Copier::default();
        let visited = self.being_swept.drain(self.being_swept.len().saturating_sub(SWEPT_PER_TURN)..);
        self.unswept
            .extend(visited.filter(|id| self.keys.get(id).is_some_and(|key| self.table[*key].sweep(&mut copier))));
    }
}

impl LocalQueues for Queues {
    fn storage(&mut self) -> &mut ShardStorage {
        &mut self.storage
    }

    fn open(&mut self, placed: PlacedQueue, owner: QueueId, recovered: RecoveredQueue, catalog: &Catalog) {
        let (id, definition) = (placed.handle.id, &placed.definition);
        if !self.keys.contains_key(&id) {
            let policies = catalog.topology(&definition.vhost).map(|it| it.policies().for_queue(definition));
            let queue = Queue::on_streams(owner, placed, policies.unwrap_or_default(), recovered, &mut self.storage);
            let key = self.table.insert(queue.into());
            self.keys.insert(id, key);
            self.follow_up(key);
        }
    }

    fn abdicate(&mut self, queue: QueueId, outbox: &mut Outbox) {
        self.abolish(queue, outbox);
    }

    fn publish_to(&mut self, queues: &[QueueId], message: Message, source: PublishSource, outbox: &mut Outbox) -> bool {
        queues.split_last().is_none_or(|(last, others)| {
            self.also_to.extend(others);
            self.publish(*last, message, source, outbox)
        })
    }

    fn tell(&mut self, queue: QueueId, command: ToQueue, outbox: &mut Outbox) {
        self.handle(queue, command, outbox);
    }

    fn load_into(&mut self, queue: QueueId, fetched: &FetchedRecords, outbox: &mut Outbox) {
        self.load(queue, fetched, outbox);
    }
}
