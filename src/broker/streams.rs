//! The streams of one shard, and which of them have something to do.
//!
//! What is published to a stream in one turn becomes one chunk, at the end of the turn. So a confirm cannot ask for its
//! sync when its publish is taken, and waits here until then.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use foldhash::HashMap;
use slab::Slab;

use crate::catalog::Catalog;
use crate::collections::Timers;
use crate::command::{Command, Outbox};
use crate::id::{Millis, NEVER, QueueId, ShardId};
use crate::message::Message;
use crate::queue::ShardStorage;
use crate::stream::{ChunkCache, Stream, StreamContext};

/// The effort that all readers together get in a turn, and the part of it after which another stream's are served.
const EFFORT_PER_TURN: usize = 4096;
const EFFORT_PER_STREAM: usize = 1024;
/// How many streams apply their retention in one turn.
const RETENTIONS_PER_TURN: usize = 8;

pub struct Streams {
    table: Slab<Box<Stream>>,
    /// Each stream's key in `table`.
    keys: HashMap<QueueId, usize>,
    cache: ChunkCache,
    /// The streams that have been published to since they were last flushed, and the confirms that wait for that.
    unflushed: BTreeSet<QueueId>,
    confirms: Vec<(ShardId, Command)>,
    unsynced: BTreeSet<QueueId>,
    /// The streams whose readers have work, in the order in which they get their turn.
    busy: VecDeque<QueueId>,
    retention_timers: Timers<QueueId>,
}

impl Streams {
    pub fn new(memory_bytes: usize) -> Self {
        Self {
            table: Slab::new(),
            keys: HashMap::default(),
            cache: ChunkCache::new(memory_bytes),
            unflushed: BTreeSet::new(),
            confirms: Vec::new(),
            unsynced: BTreeSet::new(),
            busy: VecDeque::new(),
            retention_timers: Timers::default(),
        }
    }

    pub fn has(&self, id: QueueId) -> bool {
        self.keys.contains_key(&id)
    }

    pub fn find(&self, id: QueueId) -> Option<&Stream> {
        Some(&*self.table[*self.keys.get(&id)?]).filter(|stream| stream.is_in_use())
    }

    /// Above the key of every stream.
    pub fn key_bound(&self) -> usize {
        self.table.capacity()
    }

    /// The streams in use whose keys are in this range.
    pub fn with_keys(&self, keys: Range<usize>) -> impl Iterator<Item = &Stream> {
        keys.filter_map(|key| self.table.get(key)).map(Box::as_ref).filter(|stream| stream.is_in_use())
    }

    pub fn insert(&mut self, stream: Stream, storage: &ShardStorage) {
        let id = stream.placed().handle.id;
        self.retention_timers.schedule(id, stream.retention_deadline(storage).unwrap_or(NEVER));
        self.keys.insert(id, self.table.insert(stream.into()));
    }

    pub fn remove(&mut self, id: QueueId, storage: &mut ShardStorage, outbox: &mut Outbox) {
        if let Some(key) = self.keys.remove(&id) {
            self.table.remove(key).end(&mut StreamContext { outbox, storage, cache: &mut self.cache });
            self.retention_timers.cancel(id);
            self.unsynced.remove(&id);
        }
    }

    /// Runs `action` on a stream, and then notes what the stream waits for. `None` if the stream is not on this shard.
    pub fn change<T>(
        &mut self,
        id: QueueId,
        storage: &mut ShardStorage,
        outbox: &mut Outbox,
        action: impl FnOnce(&mut Stream, &mut StreamContext<'_>) -> T,
    ) -> Option<T> {
        let stream = &mut self.table[*self.keys.get(&id)?];
        let was_busy = stream.has_work();
        let result = action(stream, &mut StreamContext { outbox, storage, cache: &mut self.cache });
        if stream.has_work() && !was_busy {
            self.busy.push_back(id);
        }
        if stream.awaits_sync() {
            self.unsynced.insert(id);
        }
        self.retention_timers.schedule(id, stream.retention_deadline(storage).unwrap_or(NEVER));
        Some(result)
    }

    /// Applies the current policies, and any jump of the wall clock, to the stream with this key.
    pub fn follow_policies(&mut self, key: usize, catalog: &Catalog, storage: &mut ShardStorage, outbox: &mut Outbox) {
        if let Some(placed) = self.table.get(key).map(|stream| stream.placed()) {
            outbox.charge(catalog.topology(&placed.definition.vhost).map_or(0, |it| it.policies().iter().count()));
            self.change(placed.handle.id, storage, outbox, |stream, _| stream.follow_policies(catalog));
        }
    }

    /// The stream must be on this shard.
    pub fn publish(&mut self, id: QueueId, message: &Message, storage: &mut ShardStorage) {
        self.table[self.keys[&id]].publish(message, storage);
        self.unflushed.insert(id);
    }

    /// Sends a confirm once all that has been published to streams so far is safe.
    pub fn confirm_after_flush(&mut self, shard: ShardId, confirm: Command) {
        self.confirms.push((shard, confirm));
    }

    /// Appends all that has been published to the log.
    pub fn flush(&mut self, storage: &mut ShardStorage, outbox: &mut Outbox) {
        while let Some(id) = self.unflushed.pop_first() {
            self.change(id, storage, outbox, Stream::flush);
        }
        for (shard, confirm) in self.confirms.drain(..) {
            storage.reply_after_sync(shard, confirm, outbox);
        }
    }

    pub fn follow_syncs(&mut self, storage: &mut ShardStorage, outbox: &mut Outbox) {
        for id in std::mem::take(&mut self.unsynced) {
            self.change(id, storage, outbox, Stream::follow_commits);
        }
    }

    /// When [`Streams::run`] next has something to do.
    #[inline]
    pub fn next_deadline(&self) -> Millis {
        if self.unflushed.is_empty() && self.busy.is_empty() { self.retention_timers.next_deadline() } else { 0 }
    }

    /// Does the work of one turn.
    pub fn run(&mut self, storage: &mut ShardStorage, outbox: &mut Outbox) {
        self.flush(storage, outbox);
        for id in self.retention_timers.take_due(storage.now, RETENTIONS_PER_TURN) {
            self.change(id, storage, outbox, |stream, context| stream.apply_retention(context.storage));
        }
        let until = outbox.effort() + EFFORT_PER_TURN;
        while outbox.effort() < until
            && let Some(id) = self.busy.pop_front()
        {
            let run = |stream: &mut Stream, context: &mut StreamContext<'_>| {
                stream.run_readers(context.outbox.effort() + EFFORT_PER_STREAM, context);
                stream.has_work()
            };
            if self.change(id, storage, outbox, run) == Some(true) {
                self.busy.push_back(id);
            }
        }
    }
}
