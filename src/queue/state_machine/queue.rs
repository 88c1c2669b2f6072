//! The state of a queue, and how it is built from its definition and from what the log has recovered.

use std::collections::VecDeque;
use std::ops::Range;

use super::queue_lifecycle::QueueLifecycle;
use crate::catalog::{Catalog, EffectivePolicies, PlacedQueue, QueueKind, QueueSettings};
use crate::collections::LazyBox;
use crate::command::Outbox;
use crate::id::{Millis, QueueId, SessionId};
use crate::queue::consumers::{DeliveredRanges, Deliveries, QueueConsumers};
use crate::queue::dead_letters::Forwarder;
use crate::queue::features::{DeferredMessages, QueueFeatures};
use crate::queue::message_count::MessageCount;
use crate::queue::paging::{QueueStore, ShardStorage};
use crate::queue::queue_entry::QueueEntry;
use crate::queue::queue_lane::QueueLane;
use crate::queue::ready::ReadyMessages;
use crate::queue::recovery::RecoveredQueue;
use crate::queue::time::QueueClock;
use crate::statistics::Stat;

/// A queue that holds more than this is not being drained, whatever its consumers do.
const BACKLOG_BYTES: u64 = 4 << 20;
/// How many messages may be expired, dropped or moved during one command, and during one timer or fetch.
pub(super) const STEPS_PER_COMMAND: u32 = 4;
pub(super) const STEPS_PER_TIMER: u32 = 256;
/// How many consumers of a queue that is being deleted are cancelled at once.
pub(super) const CANCELLED_AT_ONCE: usize = 1024;

/// Where a queue's effects go.
pub struct QueueContext<'a> {
    pub outbox: &'a mut Outbox,
    pub storage: &'a mut ShardStorage,
}

/// A queue as a state machine. It does no I/O: commands go in, and its effects go to a [`QueueContext`].
#[derive(Debug)]
pub struct Queue {
    pub(super) placed: PlacedQueue,
    /// The owner of the queue's lanes: its id, or that of a write batch if the queue is replicated.
    pub(super) owner: QueueId,
    pub(super) policies: EffectivePolicies,
    pub(super) ready: ReadyMessages,
    pub(super) deliveries: Deliveries,
    pub(super) consumers: QueueConsumers,
    pub(super) features: Option<Box<QueueFeatures>>,
    /// The sessions whose `basic.get` waits for the disk.
    pub(super) pending_gets: LazyBox<VecDeque<(SessionId, Stat)>>,
    pub(super) delivered_before_start: LazyBox<DeliveredRanges>,
    /// The positions that the next sweep copies out of their receive buffers.
    pub(super) pending_detach: Range<u64>,
    /// Whether the last sweep found nothing to do, and nothing has been published since.
    pub(super) is_swept: bool,
    pub(super) last_used: Millis,
    pub(super) clock: QueueClock,
    pub(super) lifecycle: QueueLifecycle,
}

impl Queue {
    pub fn new(
        placed: PlacedQueue,
        policies: EffectivePolicies,
        recovered: RecoveredQueue,
        storage: &mut ShardStorage,
    ) -> Self {
        Self::on_lanes(placed.handle.id, placed, policies, recovered, storage)
    }

    /// Opens a queue whose lanes belong to `owner`.
    pub(crate) fn on_lanes(
        owner: QueueId,
        placed: PlacedQueue,
        policies: EffectivePolicies,
        recovered: RecoveredQueue,
        storage: &mut ShardStorage,
    ) -> Self {
        let note = recovered.clock_note();
        let mut clock = QueueClock::open(note.unwrap_or_default(), storage);
        let mut store = QueueStore { storage, owner, skew: clock.skew() };
        let is_deleted = placed.definition.is_deleted();
        if is_deleted {
            drop_all_but_dead_letters(&mut store);
        } else if note.is_none() && !recovered.is_plain() {
            // Deadlines that come from a backup or from the first release have no note yet.
            clock.write_note(&mut store);
        }
        let mut recovered = if is_deleted { recovered.only_dead_letters() } else { recovered };
        let settings = QueueSettings::of(&placed.definition, &policies);
        let consumers = QueueConsumers::new(&settings);
        let mut ready = ReadyMessages::new(settings.kind == QueueKind::Quorum, store.now());
        for (lane, summary) in recovered.lanes.iter().filter(|(lane, _)| ReadyMessages::holds(*lane)) {
            ready.recover(*lane, summary.clone());
        }
        let is_plain = settings.is_plain() && recovered.is_plain() && !is_deleted;
        let mut features = (!is_plain).then(|| QueueFeatures::new(placed.clone(), settings));
        if let Some(features) = &mut features {
            features.recover(&mut recovered, &mut store);
        }
        Self {
            lifecycle: QueueLifecycle::of(&placed),
            placed,
            owner,
            policies,
            pending_detach: ready.next_position()..ready.next_position(),
            ready,
            deliveries: Deliveries::default(),
            consumers,
            features,
            pending_gets: LazyBox::default(),
            delivered_before_start: match recovered.lanes.is_empty() {
                true => LazyBox::default(),
                false => DeliveredRanges::recover(&recovered).into(),
            },
            is_swept: true,
            last_used: store.now(),
            clock,
        }
    }

    /// Looks up the queue's policies again, and applies any change.
    pub fn follow_policies(&mut self, catalog: &Catalog) {
        let definition = &self.placed.definition;
        let Ok(policies) =
            catalog.topology(&definition.vhost).map(|topology| topology.policies().for_queue(definition))
        else {
            return;
        };
        if policies != self.policies && self.lifecycle.is_in_use() {
            let features =
                self.features.get_or_insert_with(|| QueueFeatures::new(self.placed.clone(), Default::default()));
            features.reconfigure(QueueSettings::of(definition, &policies));
            self.policies = policies;
        }
    }

    #[inline]
    pub fn id(&self) -> QueueId {
        self.placed.handle.id
    }

    pub(crate) fn placed(&self) -> &PlacedQueue {
        &self.placed
    }

    pub(crate) fn owner(&self) -> QueueId {
        self.owner
    }

    /// A publish to a queue that is not in use goes to [`Queue::store_while_deleted`].
    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.lifecycle.is_in_use()
    }

    /// A queue that has ended must be dropped, and given no further command.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.lifecycle.has_ended()
    }

    /// Whether the queue may have ended, or may need a timer.
    #[inline]
    pub fn needs_follow_up(&self) -> bool {
        self.features.is_some() || !self.is_in_use()
    }

    /// Whether a stop now could duplicate a message, undo a rejection or cut off a deletion.
    pub fn delays_stop(&self) -> bool {
        self.lifecycle.delays_stop() || self.deferred().is_some_and(DeferredMessages::delays_stop)
    }

    /// How many forwarded messages still await an answer from a target.
    pub fn unanswered_forwards(&self) -> usize {
        self.deferred().map_or(0, |deferred| deferred.forwarder().unanswered_count())
    }

    /// Whether publishing to the queue adds to the memory or the disk space in use.
    pub fn has_backlog(&self) -> bool {
        let parked = self.ready.totals() + self.deferred_totals();
        let held = parked + self.deliveries.unacked.totals();
        parked.count > 0 && self.consumers.len() == 0
            || held.body_bytes + held.count * size_of::<QueueEntry>() as u64 > BACKLOG_BYTES
    }

    #[inline]
    pub(super) fn deferred(&self) -> Option<&DeferredMessages> {
        self.features.as_ref().map(|features| &features.deferred)
    }

    pub(super) fn deferred_mut(&mut self) -> Option<&mut DeferredMessages> {
        self.features.as_mut().map(|features| &mut features.deferred)
    }

    pub(super) fn deferred_totals(&self) -> MessageCount {
        self.deferred().map(DeferredMessages::totals).unwrap_or_default()
    }

    #[inline]
    pub(super) fn store<'a>(&self, storage: &'a mut ShardStorage) -> QueueStore<'a> {
        QueueStore { storage, owner: self.owner, skew: self.clock.skew() }
    }
}

/// Drops every lane but those of the forwarder.
pub fn drop_all_but_dead_letters(store: &mut QueueStore<'_>) {
    let log = &mut store.storage.store;
    for (lane_id, _) in Vec::from_iter(log.lanes_of(store.owner.0)) {
        if !Forwarder::keeps(QueueLane(lane_id.lane)) {
            log.drop_lane(lane_id);
        }
    }
}

/// Converts a count for an answer, which has only 32 bits for it.
pub fn saturated(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
