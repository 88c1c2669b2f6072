//! The messages that a queue has promised to forward, and that wait for room in a target.
//!
//! Each target has a backlog of its own, which is paged like any other. So a full target holds up no other, takes no
//! memory for each message, and gets its messages in order. A message that several targets have refused is in the
//! backlog of each, and so is never offered again to one that has taken it.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64;

use super::backlog::Backlog;
use super::entry::{self, QueueEntry};
use super::lane::{Purpose, QueueLane};
use super::returned::Returned;
use super::run::{FetchedRecords, MessageCount};
use super::storage::Shelf;
use crate::id::{Millis, NEVER};
use crate::store::LaneSummary;

/// A target is offered a batch at a time. The smallest has several, since the first may be too large to ever fit.
const SMALL_BATCH: MessageCount = MessageCount { count: 16, body_bytes: 256 << 10 };
const LARGE_BATCH: MessageCount = MessageCount { count: 512, body_bytes: 1 << 20 };
/// The wait after a refusal doubles up to this while the target takes nothing.
pub const LONGEST_WAIT_MILLIS: u64 = 100;

/// Stands for a target queue by a hash of its name, since its id may change at a restart. This is stored in lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetKey(u64);

impl TargetKey {
    /// For the messages that have no target yet.
    pub const NONE: Self = Self(0);

    pub fn of(queue: &str) -> Self {
        Self((xxh3_64(queue.as_bytes()) >> 4).max(1))
    }

    fn lane(self) -> QueueLane {
        QueueLane::new(Purpose::Held, self.0)
    }

    pub fn offered_lane(self) -> QueueLane {
        QueueLane::new(Purpose::Offered, self.0).transient()
    }
}

#[derive(Debug)]
struct Target {
    /// Those that have been offered from here and refused. They go before the backlog.
    refused: Returned,
    backlog: Backlog,
    /// The batch that is under way: how many offers are unanswered, how many were taken, and whether one was refused.
    open_offers: usize,
    taken: u64,
    has_refused: bool,
    wait_millis: u64,
    /// When the next batch is offered.
    due: Millis,
}

impl Target {
    fn new(key: TargetKey) -> Self {
        let (refused, open_offers, taken, has_refused, wait_millis) = Default::default();
        Self { refused, backlog: Backlog::new(key.lane()), open_offers, taken, has_refused, wait_millis, due: NEVER }
    }

    fn tally(&self) -> MessageCount {
        self.refused.tally() + self.backlog.tally()
    }
}

#[derive(Debug, Default)]
pub struct Held {
    targets: BTreeMap<TargetKey, Box<Target>>,
    schedule: BTreeSet<(Millis, TargetKey)>,
    /// Without the messages that are being offered.
    tally: MessageCount,
    last_position: u64,
}

impl Held {
    pub fn recover(&mut self, lane: QueueLane, summary: LaneSummary) {
        let key = TargetKey(lane.index());
        self.change(key, |target| target.backlog.recover(summary));
        self.set_due(key, 0);
    }

    pub fn tally(&self) -> MessageCount {
        self.tally
    }

    pub fn is_unused(&self) -> bool {
        self.targets.is_empty()
    }

    /// Whether new messages for this target must line up here.
    pub fn has(&self, key: TargetKey) -> bool {
        self.targets.contains_key(&key)
    }

    pub fn count_for(&self, key: TargetKey) -> u64 {
        self.targets.get(&key).map_or(0, |target| target.tally().count)
    }

    /// Has new messages for this target line up here, until it has taken them all.
    pub fn open(&mut self, key: TargetKey) {
        self.change(key, |_| ());
    }

    /// Adds a copy of the entry's message for each of `keys`. A lasting one is written once for all of them.
    pub fn add(&mut self, original: &QueueEntry, keys: &[TargetKey], shelf: &mut Shelf<'_>) {
        let Some(message) = original.message.as_ref().filter(|_| !keys.is_empty()) else { return };
        self.last_position = entry::first_position(shelf.now()).max(self.last_position + 1);
        let copy = QueueEntry {
            has_other_targets: original.has_other_targets,
            ..QueueEntry::new(message.clone(), self.last_position)
        };
        let mut copies = vec![copy; keys.len()];
        if original.is_lasting() {
            let claims = Vec::from_iter(copies.iter_mut().zip(keys).map(|(copy, key)| shelf.claim(copy, key.lane())));
            message.with_stored_form(|payload| shelf.storage.store.append(&claims, payload));
        }
        for (copy, &key) in copies.into_iter().zip(keys) {
            shelf.admit(&copy);
            let is_first = self.change(key, |target| {
                target.backlog.push(copy, false, shelf);
                target.tally().count == 1 && target.open_offers == 0
            });
            if is_first {
                self.set_due(key, shelf.now() + 1);
            }
        }
    }

    pub fn next_due(&self) -> Millis {
        self.schedule.first().map_or(NEVER, |(due, _)| *due)
    }

    /// The target whose turn it is. The caller goes on with [`Held::begin_batch`] or [`Held::set_due`].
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
    pub fn pop(&mut self, key: TargetKey, shelf: &mut Shelf<'_>) -> Option<QueueEntry> {
        self.change(key, |target| match target.refused.tally().count {
            0 => target.backlog.pop(shelf),
            _ => target.refused.pop(shelf),
        })
    }

    pub fn put_back(&mut self, key: TargetKey, entry: QueueEntry, shelf: &mut Shelf<'_>) {
        self.change(key, |target| target.refused.insert(entry, shelf));
    }

    /// The messages to offer now: if `may_grow`, twice as many as the target took last time. Each is then given to
    /// [`Held::end_offer`].
    pub fn begin_batch(&mut self, key: TargetKey, may_grow: bool, shelf: &mut Shelf<'_>) -> Vec<QueueEntry> {
        let wanted = self.change(key, |target| 2 * std::mem::take(&mut target.taken));
        let most = match may_grow && wanted > SMALL_BATCH.count {
            true => MessageCount { count: wanted.min(LARGE_BATCH.count), ..LARGE_BATCH },
            false => SMALL_BATCH,
        };
        let (mut batch, mut size) = (Vec::new(), MessageCount::default());
        while size.is_below(most)
            && let Some(entry) = self.pop(key, shelf)
        {
            size.add(&entry);
            batch.push(entry);
        }
        self.change(key, |target| (target.open_offers, target.has_refused) = (batch.len(), false));
        self.close_if_empty(key);
        batch
    }

    /// `refused` is the offered entry, if it has to be offered again.
    pub fn end_offer(&mut self, key: TargetKey, refused: Option<QueueEntry>, shelf: &mut Shelf<'_>) {
        let wait_millis = self.change(key, |target| {
            target.open_offers -= 1;
            target.taken += u64::from(refused.is_none());
            target.has_refused |= refused.is_some();
            if let Some(entry) = refused {
                target.refused.insert(entry, shelf);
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
            self.set_due(key, shelf.now() + millis);
            self.close_if_empty(key);
        }
    }

    pub fn close_if_empty(&mut self, key: TargetKey) {
        if self.targets.get(&key).is_some_and(|target| target.tally().count == 0 && target.open_offers == 0) {
            self.set_due(key, NEVER);
            self.targets.remove(&key);
        }
    }

    /// Keeps the tally right.
    fn change<T>(&mut self, key: TargetKey, change: impl FnOnce(&mut Target) -> T) -> T {
        let target = self.targets.entry(key).or_insert_with(|| Box::new(Target::new(key)));
        let before = target.tally();
        let result = change(target);
        self.tally.replace(before, target.tally());
        result
    }

    pub fn load(&mut self, fetched: &FetchedRecords, shelf: &mut Shelf<'_>) {
        let key = TargetKey(fetched.lane.index());
        if (fetched.lane.lasting() == key.lane() || fetched.lane == key.offered_lane()) && self.has(key) {
            let has_waited = self.change(key, |target| {
                if !target.refused.load(fetched, shelf) && fetched.lane.is_for(Purpose::Held) {
                    target.backlog.load(fetched, |_| (), shelf);
                }
                target.open_offers == 0 && target.due == NEVER
            });
            if has_waited {
                self.set_due(key, shelf.now());
            }
        }
    }

    pub fn page_out(&mut self, wanted_bytes: usize, shelf: &mut Shelf<'_>) -> usize {
        let mut freed = 0;
        for (key, target) in &mut self.targets {
            freed += target.backlog.page_out(wanted_bytes.saturating_sub(freed), shelf);
            freed += target.refused.page_out(wanted_bytes.saturating_sub(freed), true, key.offered_lane(), shelf);
            if freed >= wanted_bytes {
                break;
            }
        }
        freed
    }

    pub fn purge(&mut self, shelf: &mut Shelf<'_>) {
        self.targets.retain(|_, target| {
            target.refused.purge(shelf);
            target.backlog.purge(shelf);
            target.open_offers > 0
        });
        (self.schedule, self.tally) = Default::default();
    }
}
