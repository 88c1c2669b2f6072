//! What an operator is shown of a queue: its figures, and its messages where they lie.

use std::ops::Range;

use super::clock::QueueClock;
use super::consumers::Consumers;
use super::delivered::Delivered;
use super::deliveries::Deliveries;
use super::entry::QueueEntry;
use super::features::Features;
use super::lane::QueueLane;
use super::ready::Ready;
use super::run::{FetchedRecords, MessageCount, Run};
use super::siding::Siding;
use super::state::Queue;
use super::storage::{ShardStorage, Shelf};
use crate::catalog::{EffectivePolicies, Overflow, PlacedQueue};
use crate::command::SubscriptionKey;
use crate::id::{Name, QueueId, SessionId};
use crate::statistics::Traffic;

/// The most that one look copies, beyond its first message.
const LOOK_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct QueueFacts {
    pub placed: PlacedQueue,
    pub policies: EffectivePolicies,
    pub ready: MessageCount,
    pub unacked: MessageCount,
    /// Delayed, or waiting for a retry.
    pub waiting: MessageCount,
    /// Dead letters on their way or held.
    pub outgoing: MessageCount,
    /// Those of the ready and unacked that survive a restart.
    pub persistent: MessageCount,
    /// The queue itself and its ready messages in memory.
    pub memory_bytes: usize,
    pub consumers: usize,
    pub single_active: Option<(SessionId, SubscriptionKey)>,
    pub traffic: Traffic,
    /// What to add to the times of its messages to get those of the wall clock.
    pub clock_offset: i64,
}

/// The figures of a queue that have a rate.
#[derive(Debug)]
pub struct QueueSample {
    pub id: QueueId,
    pub ready: u64,
    pub unacked: u64,
    pub traffic: Traffic,
    /// The vhost to whose backlog it adds, if any.
    pub vhost: Option<Name>,
}

/// Messages that lie in order of position. Merging the strands of a group by position gives their order in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strand {
    pub priority: u8,
    /// `None` for those that have come back from consumers.
    pub lane: Option<QueueLane>,
    pub count: u64,
}

/// Some messages of a strand.
#[derive(Debug)]
pub enum Sight {
    Here(Vec<QueueEntry>),
    InLog(QueueLane, Range<u64>),
}

impl Sight {
    /// Ends before the first that is not in memory.
    pub(super) fn of<'a>(entries: impl Iterator<Item = &'a QueueEntry>, count: usize) -> Self {
        let mut bytes = 0;
        let fits = |entry: &&QueueEntry| {
            let has_room = bytes < LOOK_BYTES;
            bytes += entry.weight();
            has_room && entry.message.is_some()
        };
        Self::Here(entries.take(count).take_while(fits).cloned().collect())
    }
}

/// A queue, to be looked at and not changed.
pub struct QueueView<'a> {
    pub(super) placed: &'a PlacedQueue,
    pub(super) owner: QueueId,
    pub(super) policies: &'a EffectivePolicies,
    pub(super) ready: &'a Ready,
    pub(super) deliveries: &'a Deliveries,
    pub(super) consumers: &'a Consumers,
    pub(super) features: Option<&'a Features>,
    pub(super) delivered: &'a Delivered,
    pub(super) clock: QueueClock,
}

impl QueueView<'_> {
    /// What is beyond a limit and about to be dropped does not count.
    pub(super) fn ready_count(&self) -> u64 {
        let settings = self.features.map(|it| &it.settings).filter(|it| it.overflow == Overflow::DropHead);
        self.ready.tally().count.min(settings.and_then(|settings| settings.max_length).unwrap_or(u64::MAX))
    }

    /// The messages that are delayed or wait for a retry.
    pub(super) fn waiting(&self) -> MessageCount {
        self.siding().map(|siding| siding.waiting.tally()).unwrap_or_default()
    }

    pub(super) fn sample(&self) -> Option<QueueSample> {
        let (ready, unacked) = (self.ready_count(), self.deliveries.unacked.tally().count);
        let (id, queue, traffic) = (self.placed.handle.id, &self.placed.definition, self.deliveries.traffic);
        let vhost = (ready + unacked > 0 && queue.is_listed()).then(|| queue.vhost.clone());
        (ready > 0 || traffic != Traffic::default()).then_some(QueueSample { id, ready, unacked, traffic, vhost })
    }

    pub(super) fn facts(&self, storage: &ShardStorage) -> QueueFacts {
        QueueFacts {
            placed: self.placed.clone(),
            policies: self.policies.clone(),
            ready: MessageCount { count: self.ready_count(), ..self.ready.tally() },
            unacked: self.deliveries.unacked.tally(),
            waiting: self.waiting(),
            outgoing: self.siding().map(Siding::outgoing).unwrap_or_default(),
            persistent: persistent(self.owner, storage),
            memory_bytes: size_of::<Queue>() + self.runs().map(Run::resident_bytes).sum::<usize>(),
            consumers: self.consumers.len(),
            single_active: self.consumers.single_active().map(|consumer| (consumer.session, consumer.subscription)),
            traffic: self.deliveries.traffic,
            clock_offset: self.clock.display_offset(storage),
        }
    }

    fn siding(&self) -> Option<&Siding> {
        self.features.map(|features| &features.siding)
    }

    fn waiting_runs(&self) -> impl Iterator<Item = &Run> {
        self.siding().into_iter().flat_map(|siding| siding.waiting.runs())
    }

    fn runs(&self) -> impl Iterator<Item = &Run> {
        self.ready.levels_by_priority().flat_map(|(_, level)| level.runs()).chain(self.waiting_runs())
    }

    /// The groups of strands that hold the ready messages, in order, or else those that wait for their time.
    pub fn outline(&self, waiting: bool) -> Vec<Vec<Strand>> {
        let strand = |priority, run: &Run| Strand { priority, lane: Some(run.lane()), count: run.count() };
        if waiting {
            return vec![self.waiting_runs().map(|run| strand(0, run)).collect()];
        }
        let groups = self.ready.levels_by_priority().flat_map(|(priority, level)| {
            let returned = Strand { priority, lane: None, count: level.returned().tally().count };
            [vec![returned], level.runs().map(|run| strand(priority, run)).collect()]
        });
        groups.collect()
    }

    /// Starts the fetch, if one is needed. Its answer is for [`QueueView::read`].
    pub fn look(&self, queue: QueueId, strand: Strand, skip: u64, count: usize, storage: &mut ShardStorage) -> Sight {
        let shelf = Shelf { storage, queue, skew: self.clock.skew() };
        let sight = match strand.lane {
            None => self.ready.level(strand.priority).map(|level| level.returned().look(skip, count)),
            Some(lane) => self.runs().find(|run| run.lane() == lane).map(|run| run.look(skip, count, &shelf)),
        };
        if let Some(Sight::InLog(lane, seqs)) = &sight {
            shelf.storage.store.fetch(shelf.stream(*lane), seqs.clone(), LOOK_BYTES);
        }
        sight.unwrap_or(Sight::Here(Vec::new()))
    }

    pub fn read(&self, strand: Strand, fetched: &FetchedRecords) -> Vec<QueueEntry> {
        let run = self.runs().find(|run| run.lane() == fetched.lane);
        let entries = fetched.records.iter().filter_map(|record| match run {
            Some(run) => run.decode(record),
            None => QueueEntry::from_record(fetched.lane, record, false),
        });
        let was_seen =
            |entry: &QueueEntry| strand.lane.is_none() || entry.place.is_some_and(|it| self.delivered.contains(it));
        let as_it_stands = |mut entry: QueueEntry| {
            entry.redelivered |= was_seen(&entry);
            if let Some(features) = self.features {
                features.siding.counts.restore(&mut entry);
            }
            entry
        };
        entries.map(as_it_stands).collect()
    }
}

fn persistent(queue: QueueId, storage: &ShardStorage) -> MessageCount {
    let lasts = |lane: QueueLane| Ready::holds(lane) && !lane.is_transient();
    let summaries = storage.store.streams_of(queue.0).filter(|(stream, _)| lasts(QueueLane(stream.lane)));
    summaries
        .fold(MessageCount::default(), |sum, (_, it)| sum + MessageCount { count: it.count, body_bytes: it.weight })
}
