//! A read-only view of a queue, from which its figures are computed and its messages are browsed.

use super::head_message::HeadMessage;
use super::peek::{MessageSequence, PEEK_BYTES, PeekResult};
use super::queue_facts::{QueueFacts, QueueSample};
use crate::catalog::{EffectivePolicies, Overflow, PlacedQueue};
use crate::id::{Millis, QueueId};
use crate::queue::consumers::{DeliveredRanges, Deliveries, QueueConsumers};
use crate::queue::features::{DeferredMessages, QueueFeatures};
use crate::queue::message_count::MessageCount;
use crate::queue::paging::{FetchedRecords, PagedLane, QueueStore, ShardStorage};
use crate::queue::queue_entry::{QueueEntry, RecordAge, time_of_position};
use crate::queue::queue_lane::QueueLane;
use crate::queue::ready::ReadyMessages;
use crate::queue::state_machine::Queue;
use crate::queue::time::QueueClock;
use crate::statistics::Traffic;

/// A queue in which nothing has happened for this long counts as idle.
const IDLE_MILLIS: Millis = 5000;

/// Borrows the parts of a queue that operators can see.
pub struct QueueView<'a> {
    pub(in crate::queue) placed: &'a PlacedQueue,
    pub(in crate::queue) owner: QueueId,
    pub(in crate::queue) policies: &'a EffectivePolicies,
    pub(in crate::queue) ready: &'a ReadyMessages,
    pub(in crate::queue) deliveries: &'a Deliveries,
    pub(in crate::queue) consumers: &'a QueueConsumers,
    pub(in crate::queue) features: Option<&'a QueueFeatures>,
    pub(in crate::queue) delivered: Option<&'a DeliveredRanges>,
    pub(in crate::queue) clock: QueueClock,
}

impl QueueView<'_> {
    /// The number of ready messages, without those that exceed the length limit and are about to be dropped.
    pub(in crate::queue) fn ready_count(&self) -> u64 {
        let settings =
            self.features.map(|features| &features.settings).filter(|settings| settings.overflow == Overflow::DropHead);
        self.ready.totals().count.min(settings.and_then(|settings| settings.max_length).unwrap_or(u64::MAX))
    }

    /// The messages that are delayed or wait for a retry.
    pub(in crate::queue) fn waiting(&self) -> MessageCount {
        self.deferred().map(|deferred| deferred.waiting.totals()).unwrap_or_default()
    }

    pub(in crate::queue) fn sample(&self) -> Option<QueueSample> {
        let ready = self.ready_count();
        let unacked = self.deliveries.unacked.totals().count;
        let id = self.placed.handle.id;
        let queue = &self.placed.definition;
        let traffic = Traffic::from(self.deliveries.traffic);
        let vhost = (ready + unacked > 0 && queue.is_listed()).then(|| queue.vhost.clone());
        (ready > 0 || traffic != Traffic::default()).then_some(QueueSample { id, ready, unacked, traffic, vhost })
    }

    pub(in crate::queue) fn facts(&self, storage: &ShardStorage) -> QueueFacts {
        let levels = || self.ready.levels_by_priority();
        let lanes = || levels().flat_map(|(_, level)| level.paged_lanes());
        let requeued_on_disk = levels().map(|(_, level)| level.requeued().paged_out());
        let ready_on_disk = sum(lanes().map(PagedLane::stored).chain(requeued_on_disk));
        let with_priority = levels().filter(|(priority, _)| *priority > 0).flat_map(|(_, level)| level.paged_lanes());
        let unacked = &self.deliveries.unacked;
        QueueFacts {
            placed: self.placed.clone(),
            policies: self.policies.clone(),
            ready: MessageCount { count: self.ready_count(), ..self.ready.totals() },
            unacked: unacked.totals(),
            waiting: self.waiting(),
            outgoing: self.deferred().map(DeferredMessages::outgoing).unwrap_or_default(),
            persistent: persistent_totals(self.owner, storage),
            ready_in_memory: without(self.ready.totals(), ready_on_disk),
            unacked_in_memory: without(unacked.totals(), unacked.paged_out()),
            paged_out: sum(lanes().filter(|paged| paged.lane().is_transient()).map(PagedLane::stored)),
            requeued: levels().map(|(_, level)| level.requeued().totals().count).sum(),
            fresh_with_priority: with_priority.map(PagedLane::count).sum(),
            head: HeadMessage::of(self.ready),
            memory_bytes: size_of::<Queue>() + self.paged_lanes().map(PagedLane::resident_bytes).sum::<usize>(),
            consumers: self.consumers.len(),
            consumer_capacity: if self.consumers.len() == 0 { 0.0 } else { self.consumers.capacity().at(storage.now) },
            idle_since: self.idle_since(storage),
            single_active: self.consumers.single_active().map(|consumer| (consumer.session, consumer.subscription)),
            traffic: self.deliveries.traffic.into(),
            clock_offset: self.clock.display_offset(storage),
            stream: None,
        }
    }

    fn idle_since(&self, storage: &ShardStorage) -> Option<Millis> {
        let active_at = time_of_position(self.ready.next_position()).max(self.deliveries.active_at);
        let is_idle = self.clock.now(storage) >= active_at + IDLE_MILLIS;
        is_idle.then(|| active_at.saturating_add_signed(self.clock.display_offset(storage)))
    }

    fn deferred(&self) -> Option<&DeferredMessages> {
        self.features.map(|features| &features.deferred)
    }

    fn waiting_lanes(&self) -> impl Iterator<Item = &PagedLane> {
        self.deferred().into_iter().flat_map(|deferred| deferred.waiting.paged_lanes())
    }

    fn paged_lanes(&self) -> impl Iterator<Item = &PagedLane> {
        self.ready.levels_by_priority().flat_map(|(_, level)| level.paged_lanes()).chain(self.waiting_lanes())
    }

    /// The groups of sequences that hold the ready messages, in order of delivery. With `waiting`, those that hold the
    /// delayed messages and retries.
    pub fn sequences(&self, waiting: bool) -> Vec<Vec<MessageSequence>> {
        let sequence =
            |priority, paged: &PagedLane| MessageSequence { priority, lane: Some(paged.lane()), count: paged.count() };
        if waiting {
            return vec![self.waiting_lanes().map(|paged| sequence(0, paged)).collect()];
        }
        let groups = self.ready.levels_by_priority().flat_map(|(priority, level)| {
            let requeued = MessageSequence { priority, lane: None, count: level.requeued().totals().count };
            [vec![requeued], level.paged_lanes().map(|paged| sequence(priority, paged)).collect()]
        });
        groups.collect()
    }

    /// Peeks at up to `count` messages after the first `skip`. If they must be fetched, this starts the fetch, whose
    /// result goes to [`QueueView::read`].
    pub fn peek(
        &self,
        owner: QueueId,
        sequence: MessageSequence,
        skip: u64,
        count: usize,
        storage: &mut ShardStorage,
    ) -> PeekResult {
        let mut store = QueueStore { storage, owner, skew: self.clock.skew() };
        let result = match sequence.lane {
            None => self.ready.level(sequence.priority).map(|level| level.requeued().peek(skip, count)),
            Some(lane) => {
                self.paged_lanes().find(|paged| paged.lane() == lane).map(|paged| paged.peek(skip, count, &store))
            }
        };
        if let Some(PeekResult::InLog(lane, seqs)) = &result {
            store.fetch(*lane, seqs.clone(), PEEK_BYTES);
        }
        result.unwrap_or(PeekResult::Here(Vec::new()))
    }

    /// Decodes the records that were fetched for a peek.
    pub fn read(&self, sequence: MessageSequence, fetched: &FetchedRecords) -> Vec<QueueEntry> {
        let paged = self.paged_lanes().find(|paged| paged.lane() == fetched.lane);
        let entries = fetched.records.iter().filter_map(|record| match paged {
            Some(paged) => paged.decode(record),
            None => QueueEntry::from_record(fetched.lane, record, RecordAge::SinceStart),
        });
        let was_seen = |entry: &QueueEntry| {
            sequence.lane.is_none()
                || self.delivered.zip(entry.location).is_some_and(|(delivered, at)| delivered.contains(at))
        };
        let as_it_stands = |mut entry: QueueEntry| {
            entry.redelivered |= was_seen(&entry);
            if let Some(features) = self.features {
                features.deferred.counts.restore(&mut entry);
            }
            entry
        };
        entries.map(as_it_stands).collect()
    }
}

fn sum(counts: impl Iterator<Item = MessageCount>) -> MessageCount {
    counts.fold(MessageCount::default(), |sum, count| sum + count)
}

fn without(mut whole: MessageCount, part: MessageCount) -> MessageCount {
    whole.subtract(part);
    whole
}

fn persistent_totals(queue: QueueId, storage: &ShardStorage) -> MessageCount {
    let is_persistent_ready = |lane: QueueLane| ReadyMessages::holds(lane) && !lane.is_transient();
    let summaries = storage.store.lanes_of(queue.0).filter(|(lane_id, _)| is_persistent_ready(QueueLane(lane_id.lane)));
    summaries.fold(MessageCount::default(), |sum, (_, summary)| {
        sum + MessageCount { count: summary.count, body_bytes: summary.weight }
    })
}
