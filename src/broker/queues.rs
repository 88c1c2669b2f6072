//! The queues of one shard: publishing to them, passing commands to them, and their periodic work.
//!
//! Periodic work is bounded in each turn of the shard's event loop, however many queues and messages there are.

use std::ops::Range;

use foldhash::HashMap;
use slab::Slab;

use super::operator::FactsPage;
use super::pager::Pager;
use super::peeks::PendingPeeks;
use super::streams::Streams;
use super::throttle::Throttle;
use super::unacked_cap::UnackedCapNotifier;
use crate::catalog::{Catalog, PlacedQueue, QueueKind};
use crate::cluster::LocalQueues;
use crate::collections::Timers;
use crate::command::{
    Callback, Command, Outbox, PublishRun, PublishSource, Receipt, Sender, SenderRole, Settlement, ToQueue, ToSession,
};
use crate::id::{Millis, NEVER, QueueId, ShardId};
use crate::message::{Message, MessageCopier};
use crate::queue::{
    Admission, FetchedRecords, MessageSequence, PendingAppends, Queue, QueueContext, QueueEntry, RecoveredQueue,
    ShardStorage,
};
use crate::store::LogPosition;
use crate::stream::Stream;

/// A newly published message refers to its receive buffer, and so keeps that buffer allocated. A sweep copies out the
/// messages that were already queued at the previous sweep. It starts after this much time or this many published
/// bytes, which bounds both the memory that such buffers hold and the work of one sweep.
const SWEEP_MILLIS: u64 = 50;
const SWEEP_BYTES: usize = 4 << 20;
/// How many queues one turn sweeps.
const SWEPT_PER_TURN: usize = 4096;
/// How many purged messages are freed in one turn.
const FREED_PER_TURN: usize = 4096;
/// A turn fires no more queue timers after this many, or once they have caused this much [`Outbox::effort`].
const TIMERS_PER_TURN: usize = 8;
const TIMER_EFFORT_PER_TURN: usize = 1024;
/// A turn looks up policies for at most this many queues, and stops early after trying this many policy patterns.
const POLICY_LOOKUPS_PER_TURN: usize = 256;
const PATTERNS_PER_TURN: usize = 8192;

/// The combined result of one publish on all its queues on this shard.
#[derive(Default)]
struct PublishOutcome {
    is_refused: bool,
    needs_sync: bool,
    /// A stream has taken the message, and has yet to append it to the log.
    needs_flush: bool,
}

/// All queues that run on one shard, with the storage that they share.
pub struct Queues {
    /// The queues are boxed, so that growing the table copies little.
    table: Slab<Box<Queue>>,
    /// Each queue's key in `table`.
    keys: HashMap<QueueId, usize>,
    pub streams: Streams,
    pub storage: ShardStorage,
    pub throttle: Throttle,
    /// The queues' deadlines, by their keys in `table`.
    timers: Timers<usize>,
    pager: Pager,
    unacked_cap: UnackedCapNotifier,
    peeks: PendingPeeks,
    /// The key of the first queue that may not have seen the latest policies, or the latest jump of the wall clock.
    stale_from: Option<usize>,
    /// The additional queues of the next publish. See [`Command::AlsoTo`].
    also_to: Vec<QueueId>,
    /// The entries of the current publish that wait for its message to be appended to the log, each with its queue's
    /// key.
    unwritten: Vec<(usize, QueueEntry)>,
    /// The lanes (ordered series of records in the log) in which the current publish is to be stored.
    pending_appends: PendingAppends,
    /// The queues that the next sweep will visit.
    unswept: Vec<QueueId>,
    /// The queues that the current sweep has yet to visit.
    being_swept: Vec<QueueId>,
    unswept_bytes: usize,
    next_sweep: Millis,
}

impl Queues {
    pub fn new(shard: ShardId, storage: ShardStorage) -> Self {
        Self {
            table: Slab::new(),
            keys: HashMap::default(),
            streams: Streams::new(storage.memory.lendable_bytes()),
            storage,
            throttle: Throttle::new(shard),
            timers: Timers::default(),
            pager: Pager::default(),
            unacked_cap: UnackedCapNotifier::default(),
            peeks: PendingPeeks::default(),
            stale_from: None,
            also_to: Vec::new(),
            unwritten: Vec::new(),
            pending_appends: PendingAppends::default(),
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
        self.storage.wall_offset = wall_offset;
        self.stale_from = Some(0);
    }

    pub fn have_current_policies(&self) -> bool {
        self.stale_from.is_none()
    }

    /// Applies the current policies, and any jump of the wall clock, to the next few queues.
    pub fn follow_policies(&mut self, catalog: &Catalog, outbox: &mut Outbox) {
        let until = outbox.effort() + PATTERNS_PER_TURN;
        for _ in 0..POLICY_LOOKUPS_PER_TURN {
            let Some(key) = self.stale_from.filter(|_| outbox.effort() < until) else { return };
            self.stale_from = Some(key + 1).filter(|next| *next < self.key_bound());
            self.streams.follow_policies(key, catalog, &mut self.storage, outbox);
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

    /// Above the key of every queue and stream.
    fn key_bound(&self) -> usize {
        self.table.capacity().max(self.streams.key_bound())
    }

    /// Describes the queues and streams in use whose keys are in this range.
    pub fn describe<T>(
        &self,
        keys: Range<usize>,
        of_queue: impl Fn(&Queue) -> Option<T>,
        of_stream: impl Fn(&Stream) -> Option<T>,
    ) -> FactsPage<T> {
        let queues = keys.clone().filter_map(|key| self.table.get(key)).filter(|queue| queue.is_in_use());
        let streams = self.streams.with_keys(keys.clone()).filter_map(of_stream);
        let all = queues.filter_map(|queue| of_queue(queue)).chain(streams);
        (all.collect(), (keys.end < self.key_bound()).then_some(keys.end))
    }

    /// Passes `reply` copies of up to `count` entries of a sequence, after the first `skip`. The messages stay queued.
    pub fn peek(
        &mut self,
        id: QueueId,
        sequence: MessageSequence,
        skip: u64,
        count: usize,
        reply: Callback<Vec<QueueEntry>>,
    ) {
        if let Some(&key) = self.keys.get(&id) {
            self.peeks.start(&self.table[key], sequence, skip, count, reply, &mut self.storage);
        }
    }

    /// Runs an operator's change on a queue. `None` unless the queue is on this shard and in use.
    pub fn change<T>(
        &mut self,
        id: QueueId,
        outbox: &mut Outbox,
        change: impl FnOnce(&mut Queue, &mut ShardStorage) -> T,
    ) -> Option<T> {
        let key = self.keys.get(&id).copied().filter(|key| self.table[*key].is_in_use())?;
        let mut result = None;
        self.with_queue(key, outbox, |queue, context| result = Some(change(queue, context.storage)));
        result
    }

    /// The queues in this range of keys that have forwarded messages which are not confirmed yet, and how many. Deleted
    /// queues are included.
    pub fn unanswered_forwards(&self, keys: Range<usize>) -> FactsPage<(QueueId, usize)> {
        let counts =
            keys.clone().filter_map(|key| self.table.get(key)).map(|queue| (queue.id(), queue.unanswered_forwards()));
        (counts.filter(|(_, count)| *count > 0).collect(), (keys.end < self.table.capacity()).then_some(keys.end))
    }

    /// Returns whether the queue has accepted the message. A memory or disk alarm can make it refuse.
    pub fn publish_for_operator(&mut self, id: QueueId, message: Message, outbox: &mut Outbox) -> bool {
        let has_backlog = self.find(id).map(Queue::has_backlog).or_else(|| self.streams.find(id).map(|_| true));
        has_backlog.is_some_and(|has_backlog| !self.throttle.is_alarmed(has_backlog, &self.storage))
            && self.publish(id, &message, &PublishSource { sender: Sender::Operator, number: None }, outbox)
    }

    /// Ends a queue that the catalog has removed, if it is on this shard.
    pub fn on_queue_removed(&mut self, id: QueueId, outbox: &mut Outbox) {
        if let Some(&key) = self.keys.get(&id) {
            self.with_queue(key, outbox, Queue::on_removed);
        }
        self.streams.remove(id, &mut self.storage, outbox);
    }

    /// Tells a queue that the catalog has hidden it, if it is on this shard.
    pub fn hide(&mut self, id: QueueId, outbox: &mut Outbox) {
        if let Some(&key) = self.keys.get(&id) {
            self.with_queue(key, outbox, Queue::hide);
        }
    }

    /// Runs `action` on a queue, and then drops the queue or sets its timer if it needs that.
    #[inline]
    fn with_queue(&mut self, key: usize, outbox: &mut Outbox, action: impl FnOnce(&mut Queue, &mut QueueContext<'_>)) {
        action(&mut self.table[key], &mut QueueContext { outbox, storage: &mut self.storage });
        self.follow_up(key);
    }

    #[inline(always)]
    fn follow_up(&mut self, key: usize) {
        if self.table[key].needs_follow_up() {
            self.drop_or_schedule(key);
        }
    }

    fn drop_or_schedule(&mut self, key: usize) {
        let queue = &self.table[key];
        if queue.has_ended() {
            let id = self.table.remove(key).id();
            self.keys.remove(&id);
            self.peeks.forget(id);
            self.timers.cancel(key);
        } else if let Some(deadline) = queue.next_deadline() {
            // An overdue queue is scheduled for now, so that it runs after the queues that have been overdue for
            // longer.
            self.timers.schedule(key, deadline.max(self.storage.now));
        }
    }

    #[inline]
    pub fn also_to(&mut self, queue: QueueId) {
        self.also_to.push(queue);
    }

    /// Publishes to `queue` and to the queues named by [`Queues::also_to`], with one append to the log. Returns `false`
    /// if any of them refused the message.
    pub fn publish(&mut self, queue: QueueId, message: &Message, source: &PublishSource, outbox: &mut Outbox) -> bool {
        let mut others = std::mem::take(&mut self.also_to);
        let is_taken = self.publish_to_all(others.drain(..).chain([queue]), message, source, outbox);
        self.also_to = others;
        is_taken
    }

    /// If no queue has features, each queue takes the whole run before the next does. Its deliveries then form a run too.
    #[inline(always)]
    pub fn publish_run(&mut self, run: PublishRun<'_>, outbox: &mut Outbox) {
        if !run.is_single() && run.queues().all(|id| self.find(id).is_some_and(Queue::has_no_features)) {
            return self.publish_plain_run(run, outbox);
        }
        for (message, source) in run.publishes() {
            self.publish_to_all(run.queues(), message, source, outbox);
        }
    }

    #[inline(never)]
    fn publish_plain_run(&mut self, run: PublishRun<'_>, outbox: &mut Outbox) {
        let Some((_, first)) = run.publishes().next() else { return };
        for id in run.queues() {
            let key = self.keys[&id];
            self.list_for_sweep(id, key);
            let messages = run.publishes().map(|(message, _)| message);
            self.table[key].enqueue_plain(messages, &mut QueueContext { outbox, storage: &mut self.storage });
            self.throttle_publisher(key, false, &first.sender, outbox);
        }
        for (message, source) in run.publishes() {
            self.unswept_bytes += message.weight();
            self.confirm(source, &PublishOutcome::default(), outbox);
        }
    }

    #[inline(always)]
    fn publish_to_all(
        &mut self,
        queues: impl Iterator<Item = QueueId>,
        message: &Message,
        source: &PublishSource,
        outbox: &mut Outbox,
    ) -> bool {
        debug_assert!(self.unwritten.is_empty(), "the previous publish has enqueued all its entries");
        self.unswept_bytes += message.weight();
        let mut outcome = PublishOutcome::default();
        for queue in queues {
            self.offer(queue, message, source, &mut outcome, outbox);
        }
        if !self.unwritten.is_empty() {
            self.append_and_enqueue(source, outbox);
            outcome.needs_sync = true;
        }
        self.confirm(source, &outcome, outbox);
        !outcome.is_refused
    }

    #[inline(always)]
    fn list_for_sweep(&mut self, id: QueueId, key: usize) {
        if self.table[key].is_swept() {
            self.unswept.push(id);
        }
    }

    /// Writes the current publish to the log, and enqueues the entries that have waited for that.
    #[inline(never)]
    fn append_and_enqueue(&mut self, source: &PublishSource, outbox: &mut Outbox) {
        let message = self.unwritten[0].1.message.as_ref().expect("an admitted message is in memory");
        self.pending_appends.append(message, &mut self.storage.store);
        while let Some((key, entry)) = self.unwritten.pop() {
            self.enqueue(key, entry, source, outbox);
        }
    }

    #[inline(always)]
    fn offer(
        &mut self,
        id: QueueId,
        message: &Message,
        source: &PublishSource,
        outcome: &mut PublishOutcome,
        outbox: &mut Outbox,
    ) {
        let key = self.keys.get(&id).copied().filter(|key| self.table[*key].is_in_use());
        if let Some(key) = key {
            self.list_for_sweep(id, key);
            let queue = &mut self.table[key];
            if queue.is_plain(message) {
                queue.enqueue_plain([message], &mut QueueContext { outbox, storage: &mut self.storage });
                return self.throttle_publisher(key, false, &source.sender, outbox);
            }
        }
        self.admit(id, key, message, source, outcome, outbox);
    }

    /// Offers a message that is not plain to one queue. Without a `key` the queue is a stream, or is gone. One that is gone
    /// counts as having taken the message, unless the sender keeps refused messages.
    #[inline(never)]
    fn admit(
        &mut self,
        id: QueueId,
        key: Option<usize>,
        message: &Message,
        source: &PublishSource,
        outcome: &mut PublishOutcome,
        outbox: &mut Outbox,
    ) {
        if let Some(key) = key {
            match self.table[key].admit(message.clone(), source, &mut self.pending_appends, &mut self.storage) {
                Admission::Taken(entry) if entry.location.is_some() => return self.unwritten.push((key, entry)),
                Admission::Taken(entry) => return self.enqueue(key, entry, source, outbox),
                // A message that an operator moves may be the last copy, so a duplicate is refused and stays at its
                // source.
                Admission::Duplicate if source.sender.role_towards(id) == SenderRole::Operator => {
                    outcome.is_refused = true
                }
                Admission::Duplicate => {
                    // The confirm must wait until the original is safe.
                    outcome.needs_sync = true;
                    return;
                }
                Admission::Refused => outcome.is_refused = true,
                Admission::Diverted { is_stored } => {
                    outcome.is_refused = true;
                    outcome.needs_sync |= is_stored;
                    self.throttle_publisher(key, is_stored, &source.sender, outbox);
                }
            }
            self.follow_up(key);
        } else if self.streams.has(id) && (self.streams.find(id).is_some() || !source.keeps_refused()) {
            outcome.needs_flush = true;
            return self.publish_to_stream(id, message, &source.sender, outbox);
        } else if !source.keeps_refused() {
            outcome.needs_sync |= self.store_while_deleted(id, message.clone(), source.sender, outbox);
        }
        if let Some((sender, number)) = source.retrying_queue() {
            outbox.to_queue(sender, ToQueue::Refused { number, by: id });
        }
        outcome.is_refused |= matches!(source.sender, Sender::Proxied(..)) && source.keeps_refused();
    }

    fn publish_to_stream(&mut self, id: QueueId, message: &Message, sender: &Sender, outbox: &mut Outbox) {
        self.streams.publish(id, message, &mut self.storage);
        if let Sender::Session(by) | Sender::Proxied(by, _) = sender {
            self.throttle.published(*by, id, true, || true, &self.storage, outbox);
        }
    }

    /// Stores a message for a queue whose deletion is not durable yet. Returns whether the message was written.
    #[cold]
    fn store_while_deleted(&mut self, id: QueueId, message: Message, sender: Sender, outbox: &mut Outbox) -> bool {
        let Some(&key) = self.keys.get(&id) else { return false };
        let is_stored = self.table[key].store_while_deleted(message, &mut self.storage);
        self.throttle_publisher(key, is_stored, &sender, outbox);
        is_stored
    }

    #[inline(always)]
    fn enqueue(&mut self, key: usize, entry: QueueEntry, source: &PublishSource, outbox: &mut Outbox) {
        let is_stored = entry.location.is_some();
        self.table[key].enqueue(entry, &mut QueueContext { outbox, storage: &mut self.storage });
        self.throttle_publisher(key, is_stored, &source.sender, outbox);
        self.follow_up(key);
    }

    /// Throttles the publisher if its message has added to a shortage of memory or disk.
    #[inline(always)]
    fn throttle_publisher(&mut self, key: usize, is_stored: bool, sender: &Sender, outbox: &mut Outbox) {
        if let Sender::Session(by) | Sender::Proxied(by, _) = sender {
            let queue = &self.table[key];
            self.throttle.published(*by, queue.id(), is_stored, || queue.has_backlog(), &self.storage, outbox);
        }
    }

    /// Confirms a publish to its sender, after the next sync if the message was stored.
    #[inline(always)]
    fn confirm(&mut self, source: &PublishSource, outcome: &PublishOutcome, outbox: &mut Outbox) {
        let Some(number) = source.number else { return };
        let (shard, reply) = match source.sender {
            Sender::Session(session) | Sender::Proxied(session, _) => {
                (session.shard, Command::Session(session, ToSession::Confirm { number, taken: !outcome.is_refused }))
            }
            Sender::Queue { handle, .. } => (handle.shard, Command::Queue(handle.id, ToQueue::Answered(number))),
            Sender::Operator | Sender::Broker => return,
        };
        if outcome.needs_flush {
            self.streams.confirm_after_flush(shard, reply);
        } else if outcome.needs_sync {
            self.storage.reply_after_sync(shard, reply, outbox);
        } else {
            outbox.send(shard, reply);
        }
    }

    /// Passes a queue the acks that have come for it in a row.
    #[inline(never)]
    pub fn ack_all(&mut self, id: QueueId, receipts: impl Iterator<Item = Receipt>, outbox: &mut Outbox) {
        if let Some(&key) = self.keys.get(&id) {
            self.with_queue(key, outbox, |queue, context| queue.ack_all(receipts, context));
        } else {
            self.streams.change(id, &mut self.storage, outbox, |stream, context| {
                receipts.for_each(|receipt| stream.handle(ToQueue::Settle(receipt, Settlement::Ack), context));
            });
        }
    }

    #[inline(never)]
    pub fn handle(&mut self, id: QueueId, command: ToQueue, outbox: &mut Outbox) {
        match self.keys.get(&id) {
            Some(&key) => self.with_queue(key, outbox, |queue, context| queue.handle(command, context)),
            None if self.streams.has(id) => {
                self.streams.change(id, &mut self.storage, outbox, |stream, context| stream.handle(command, context));
            }
            None => Queue::handle_when_gone(command, outbox),
        }
    }

    /// Hands a queue the records that were read from the log for it.
    pub fn load(&mut self, id: QueueId, fetched: &FetchedRecords, outbox: &mut Outbox) {
        if let Some(&key) = self.keys.get(&id) {
            self.peeks.finish(&self.table[key], fetched);
            self.with_queue(key, outbox, |queue, context| queue.load(fetched, context));
        } else {
            self.streams.change(id, &mut self.storage, outbox, |stream, context| stream.load(fetched, context));
        }
    }

    /// Passes a finished sync on to those who wait for it.
    pub fn synced(&mut self, safe: LogPosition, outbox: &mut Outbox) {
        self.storage.synced(safe, outbox);
        self.streams.follow_syncs(&mut self.storage, outbox);
    }

    /// Sends `reply` once all that the queues and streams have taken so far is safe.
    pub fn reply_after_sync(&mut self, shard: ShardId, reply: Command, outbox: &mut Outbox) {
        self.flush_streams(outbox);
        self.storage.reply_after_sync(shard, reply, outbox);
    }

    /// Whether the broker can stop without interrupting a purge, a queue's deletion or the forwarding of a message.
    pub fn are_ready_to_stop(&self) -> bool {
        !self.storage.is_purging() && !self.table.iter().any(|(_, queue)| queue.delays_stop())
    }

    /// Writes to the log which messages have been delivered. Called when the broker stops.
    pub fn record_deliveries(&mut self) {
        self.table.iter_mut().for_each(|(_, queue)| queue.record_deliveries(&mut self.storage));
    }

    /// When [`Queues::run_periodic_work`] next has something to do.
    pub fn next_deadline(&self, may_route: bool) -> Option<Millis> {
        let deadlines = [
            Some(self.timers.next_deadline()).filter(|deadline| may_route && *deadline != NEVER),
            self.stale_from.map(|_| 0),
            Some(self.streams.next_deadline()).filter(|deadline| *deadline != NEVER),
            self.unacked_cap.has_work(&self.storage.memory).then_some(0),
            self.storage.has_discarded().then_some(0),
            self.should_page_out().then_some(self.pager.next_run()),
            (!self.unswept.is_empty()).then_some(self.next_sweep),
            (!self.being_swept.is_empty()).then_some(0),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Fires due timers, pages out, sweeps and reviews the throttled publishers. `may_route` says whether the
    /// catalog is current enough for routing. Timers wait until it is, because a timer can make a queue forward
    /// messages.
    pub fn run_periodic_work(&mut self, catalog: &Catalog, may_route: bool, outbox: &mut Outbox) {
        let now = self.storage.now;
        let until = outbox.effort() + TIMER_EFFORT_PER_TURN;
        for _ in 0..TIMERS_PER_TURN {
            if !may_route || outbox.effort() >= until {
                break;
            }
            let Some(key) = self.timers.pop_due(now) else { break };
            self.with_queue(key, outbox, |queue, context| queue.on_timer(catalog, context));
        }
        for key in self.unacked_cap.next_to_notify(&mut self.storage.memory, self.table.capacity()) {
            if self.table.contains(key) {
                self.with_queue(key, outbox, Queue::follow_capping);
            }
        }
        self.storage.free_discarded(FREED_PER_TURN, outbox);
        if self.should_page_out() && now >= self.pager.next_run() {
            self.pager.run(&mut self.table, &mut self.storage);
        }
        if now >= self.next_sweep || self.unswept_bytes >= SWEEP_BYTES || !self.being_swept.is_empty() {
            self.sweep(now);
        }
        let has_backlog =
            |id| self.keys.get(&id).map_or_else(|| self.streams.has(id), |key| self.table[*key].has_backlog());
        self.throttle.review(has_backlog, &self.storage, outbox);
    }

    fn should_page_out(&self) -> bool {
        self.storage.memory.is_short() && self.throttle.lets_page_out(&self.storage)
    }

    fn sweep(&mut self, now: Millis) {
        if self.being_swept.is_empty() {
            self.next_sweep = now + SWEEP_MILLIS;
            self.unswept_bytes = 0;
            std::mem::swap(&mut self.unswept, &mut self.being_swept);
        }
        let mut copier = MessageCopier::default();
        let visited = self.being_swept.drain(self.being_swept.len().saturating_sub(SWEPT_PER_TURN)..);
        for id in visited {
            if self.keys.get(&id).is_some_and(|key| self.table[*key].sweep(&mut copier)) {
                self.unswept.push(id);
            }
        }
    }
}

impl LocalQueues for Queues {
    fn storage(&mut self) -> &mut ShardStorage {
        &mut self.storage
    }

    fn open(&mut self, placed: PlacedQueue, owner: QueueId, recovered: RecoveredQueue, catalog: &Catalog) {
        let id = placed.handle.id;
        let definition = &placed.definition;
        if self.keys.contains_key(&id) || self.streams.has(id) {
            return;
        }
        let policies =
            catalog.topology(&definition.vhost).map(|it| it.policies().for_queue(definition)).unwrap_or_default();
        if definition.kind() == QueueKind::Stream {
            let stream = Stream::open(owner, placed, policies, &recovered, &self.storage);
            return self.streams.insert(stream, &self.storage);
        }
        let key = self.table.insert(Queue::on_lanes(owner, placed, policies, recovered, &mut self.storage).into());
        self.keys.insert(id, key);
        self.follow_up(key);
    }

    fn flush_streams(&mut self, outbox: &mut Outbox) {
        self.streams.flush(&mut self.storage, outbox);
    }

    fn follow_commits(&mut self, stream: QueueId, outbox: &mut Outbox) {
        self.streams.change(stream, &mut self.storage, outbox, Stream::follow_commits);
    }

    fn stop_running(&mut self, queue: QueueId, outbox: &mut Outbox) {
        self.on_queue_removed(queue, outbox);
    }

    fn publish_to(&mut self, queues: &[QueueId], message: Message, source: PublishSource, outbox: &mut Outbox) -> bool {
        queues.is_empty() || self.publish_to_all(queues.iter().copied(), &message, &source, outbox)
    }

    fn tell(&mut self, queue: QueueId, command: ToQueue, outbox: &mut Outbox) {
        self.handle(queue, command, outbox);
    }

    fn load_into(&mut self, queue: QueueId, fetched: &FetchedRecords, outbox: &mut Outbox) {
        self.load(queue, fetched, outbox);
    }
}
