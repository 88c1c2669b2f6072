//! The messages that a queue has promised to forward, and that wait for room in a target.
//!
//! Each target has its own backlog, which is paged like any other. A full target therefore holds up no other target,
//! costs no memory per message, and gets its messages in order. A message that several targets have refused is in the
//! backlog of each, so it is never offered again to a target that has taken it.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64;

use crate::id::{Millis, NEVER};
use crate::queue::message_count::MessageCount;
use crate::queue::paging::{Backlog, FetchedRecords, QueueStore, ReadDemand};
use crate::queue::queue_entry::{QueueEntry, first_position};
use crate::queue::queue_lane::{LanePurpose, QueueLane};
use crate::queue::ready::{FrontPaging, RequeuedMessages};
use crate::store::LaneSummary;

/// A target is offered one batch at a time. Even the smallest batch has several messages, since the first may be too
/// large ever to fit.
const SMALL_BATCH: MessageCount = MessageCount { count: 16, body_bytes: 256 << 10 };
const LARGE_BATCH: MessageCount = MessageCount { count: 512, body_bytes: 1 << 20 };
/// The wait after a refusal doubles up to this while the target takes nothing.
pub const LONGEST_WAIT_MILLIS: u64 = 100;

/// Identifies a target queue by a hash of its name, since its id may change at a restart. The hash is stored in lane
/// numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetKey(u64);

impl TargetKey {
    /// For the messages that have no target yet.
    pub const NONE: Self = Self(0);

    pub fn of(queue: &str) -> Self {
        Self((xxh3_64(queue.as_bytes()) >> 4).max(1))
    }

    fn lane(self) -> QueueLane {
        QueueLane::new(LanePurpose::Held, self.0)
    }

    pub fn offered_lane(self) -> QueueLane {
        QueueLane::new(LanePurpose::Offered, self.0).transient()
    }
}

/// The messages that are held for one target, and the state of offering them.
#[derive(Debug)]
struct TargetBacklog {
    /// The held messages that were offered again and refused again. They go before the backlog.
    refused: RequeuedMessages,
    backlog: Backlog,
    /// The batch that is under way: how many offers are unanswered, how many were taken, and whether one was refused.
    open_offers: usize,
    taken: u64,
    has_refused: bool,
    wait_millis: u64,
    /// When the next batch is offered.
    due: Millis,
}

impl TargetBacklog {
    fn new(key: TargetKey) -> Self {
        Self {
            refused: RequeuedMessages::default(),
            backlog: Backlog::new(key.lane()),
            open_offers: 0,
            taken: 0,
            has_refused: false,
            wait_millis: 0,
            due: NEVER,
        }
    }

    fn totals(&self) -> MessageCount {
        self.refused.totals() + self.backlog.totals()
    }
}

/// The held messages of one queue, by target.
#[derive(Debug, Default)]
pub struct HeldMessages {
    targets: BTreeMap<TargetKey, Box<TargetBacklog>>,
    schedule: BTreeSet<(Millis, TargetKey)>,
    /// Without the messages that are being offered.
    totals: MessageCount,
    last_position: u64,
}

impl HeldMessages {
    pub fn recover(&mut self, lane: QueueLane, summary: LaneSummary) {
        let key = TargetKey(lane.index());
        self.change(key, |target| target.backlog.recover(summary));
        self.set_due(key, 0);
    }

    pub fn totals(&self) -> MessageCount {
        self.totals
    }

    pub fn is_unused(&self) -> bool {
        self.targets.is_empty()
    }

    /// Whether new messages for this target must be held behind earlier ones.
    pub fn has(&self, key: TargetKey) -> bool {
        self.targets.contains_key(&key)
    }

    pub fn count_for(&self, key: TargetKey) -> u64 {
        self.targets.get(&key).map_or(0, |target| target.totals().count)
    }

    /// Holds all new messages for this target from now on, until the target has taken every one.
    pub fn open(&mut self, key: TargetKey) {
        self.change(key, |_| ());
    }

    /// Adds a copy of the entry's message for each of `keys`. A persistent one is written once for all of them.
    pub fn add(&mut self, original: &QueueEntry, keys: &[TargetKey], store: &mut QueueStore<'_>) {
        let Some(message) = original.message.as_ref().filter(|_| !keys.is_empty()) else { return };
        self.last_position = first_position(store.now()).max(self.last_position + 1);
        let copy = QueueEntry {
            has_other_targets: original.has_other_targets,
            ..QueueEntry::new(message.clone(), self.last_position)
        };
        let mut copies = vec![copy; keys.len()];
        if original.is_persistent() {
            let appends =
                Vec::from_iter(copies.iter_mut().zip(keys).map(|(copy, key)| store.reserve(copy, key.lane())));
            message.with_stored_form(|payload| store.storage.store.append(&appends, payload));
        }
        for (copy, &key) in copies.into_iter().zip(keys) {
            store.admit(&copy);
            let is_first = self.change(key, |target| {
                target.backlog.push(copy, ReadDemand::Later, store);
                target.totals().count == 1 && target.open_offers == 0
            });
            if is_first {
                self.set_due(key, store.now() + 1);
            }
        }
    }

    pub fn next_due(&self) -> Millis {
        self.schedule.first().map_or(NEVER, |(due, _)| *due)
    }

    /// The target whose turn it is. The caller goes on with [`HeldMessages::begin_batch`] or [`HeldMessages::set_due`].
    pub fn take_due(&mut self, now: Millis) -> Option<TargetKey> {
        let &(_, key) = self.schedule.first().filter(|(due, _)| *due <= now)?;
        self.set_due(key, NEVER);
        Some(key)
    }

    pub fn set_due(&mut self, key: TargetKey, due: Millis) {
        let Some(target) = self.targets.get_mut(&key) else { return };
        self.schedule.remove(&(std::mem::replace(&mut target.due, due), key));
        if due != NEVER {
            self.schedule.insert((due, key));
        }
    }

    /// The next message, if it is in memory. If not, it is fetched, and the target is due when it has come.
    pub fn pop(&mut self, key: TargetKey, store: &mut QueueStore<'_>) -> Option<QueueEntry> {
        self.change(key, |target| match target.refused.totals().count {
            0 => target.backlog.pop(store),
            _ => target.refused.pop(store),
        })
    }

    pub fn put_back(&mut self, key: TargetKey, entry: QueueEntry, store: &mut QueueStore<'_>) {
        self.change(key, |target| target.refused.insert(entry, store));
    }

    /// The messages to offer now: if `may_grow`, twice as many as the target took last time. Each is then given to
    /// [`HeldMessages::end_offer`].
    pub fn begin_batch(&mut self, key: TargetKey, may_grow: bool, store: &mut QueueStore<'_>) -> Vec<QueueEntry> {
        let wanted = self.change(key, |target| 2 * std::mem::take(&mut target.taken));
        let most = if may_grow && wanted > SMALL_BATCH.count {
            MessageCount { count: wanted.min(LARGE_BATCH.count), ..LARGE_BATCH }
        } else {
            SMALL_BATCH
        };
        let mut batch = Vec::new();
        let mut size = MessageCount::default();
        while size.is_below(most)
            && let Some(entry) = self.pop(key, store)
        {
            size.add(&entry);
            batch.push(entry);
        }
        self.change(key, |target| {
            target.open_offers = batch.len();
            target.has_refused = false;
        });
        self.close_if_empty(key);
        batch
    }

    /// Ends one offer of a batch. `refused` is the offered entry, if it has to be offered again.
    pub fn end_offer(&mut self, key: TargetKey, refused: Option<QueueEntry>, store: &mut QueueStore<'_>) {
        let wait_millis = self.change(key, |target| {
            debug_assert!(target.open_offers > 0, "each offer of a batch ends once");
            target.open_offers -= 1;
            target.taken += u64::from(refused.is_none());
            target.has_refused |= refused.is_some();
            if let Some(entry) = refused {
                target.refused.insert(entry, store);
            }
            (target.open_offers == 0).then(|| {
                target.wait_millis = match (target.has_refused, target.taken) {
                    (false, _) => 0,
                    (true, 0) => (2 * target.wait_millis).clamp(1, LONGEST_WAIT_MILLIS),
                    (true, _) => 1,
                };
                target.wait_millis
            })
        });
        if let Some(millis) = wait_millis {
            self.set_due(key, store.now() + millis);
            self.close_if_empty(key);
        }
    }

    pub fn close_if_empty(&mut self, key: TargetKey) {
        if self.targets.get(&key).is_some_and(|target| target.totals().count == 0 && target.open_offers == 0) {
            self.set_due(key, NEVER);
            self.targets.remove(&key);
        }
    }

    /// Applies `change` to a target, which is created if needed, and updates the totals.
    fn change<T>(&mut self, key: TargetKey, change: impl FnOnce(&mut TargetBacklog) -> T) -> T {
        let target = self.targets.entry(key).or_insert_with(|| Box::new(TargetBacklog::new(key)));
        let before = target.totals();
        let result = change(target);
        self.totals.replace(before, target.totals());
        result
    }

    pub fn load(&mut self, fetched: &FetchedRecords, store: &mut QueueStore<'_>) {
        let key = TargetKey(fetched.lane.index());
        if (fetched.lane.persistent() == key.lane() || fetched.lane == key.offered_lane()) && self.has(key) {
            let has_waited = self.change(key, |target| {
                if !target.refused.load(fetched, store) && fetched.lane.is_for(LanePurpose::Held) {
                    target.backlog.load(fetched, |_| (), store);
                }
                target.open_offers == 0 && target.due == NEVER
            });
            if has_waited {
                self.set_due(key, store.now());
            }
        }
    }

    pub fn page_out(&mut self, wanted_bytes: usize, store: &mut QueueStore<'_>) -> usize {
        let mut freed = 0;
        for (key, target) in &mut self.targets {
            freed += target.backlog.page_out(wanted_bytes.saturating_sub(freed), store);
            freed += target.refused.page_out(
                wanted_bytes.saturating_sub(freed),
                FrontPaging::Keep,
                key.offered_lane(),
                store,
            );
            if freed >= wanted_bytes {
                break;
            }
        }
        freed
    }

    pub fn purge(&mut self, store: &mut QueueStore<'_>) {
        self.targets.retain(|_, target| {
            target.refused.purge(store);
            target.backlog.purge(store);
            target.open_offers > 0
        });
        self.schedule.clear();
        self.totals = MessageCount::default();
    }
}
