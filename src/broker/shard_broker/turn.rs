//! The work of one turn: connections parse and route, commands reach their receivers, and background jobs advance.
//!
//! Each of these gets a bounded share of the turn, so that no client can stall the others.

use super::{Broker, ShardResources};
use crate::broker::catalog_writer::CatalogWriter;
use crate::id::{Millis, NEVER, QueueId, ShardId};
use crate::message::CountingBatch;
use crate::queue::{FetchedRecords, QueueLane};
use crate::store::StoreEvent;

/// The effort of one step of a connection. After each step its commands are executed, while they are still in the
/// cache.
pub(super) const EFFORT_PER_STEP: usize = 512;

/// The most steps that one connection gets in a turn.
pub(super) const STEPS_PER_TURN: usize = 8;

/// The lower limit that applies for `SHORT_READ_MILLIS` after another connection has made a short read. The sender of a
/// short read is probably waiting for an answer.
const STEPS_AFTER_SHORT_READ: usize = 2;

/// The effort that all connections together may spend in a turn on long jobs, such as requeueing the deliveries of a
/// closed session.
const JOB_EFFORT_PER_TURN: usize = 8192;

/// Each connection's share of that effort. It gets the minimum even when the total is used up, so that no short job
/// waits for the long ones.
const JOB_EFFORT_PER_CONNECTION: std::ops::RangeInclusive<usize> = 16..=2048;

/// How often connections check their heartbeats and deadlines.
const TICK_MILLIS: u64 = 250;

impl Broker {
    /// Does the work of one turn, in which every connection and every background job gets a bounded share.
    pub fn run(&mut self) {
        let _counting = CountingBatch::begin();
        if self.resources.now >= self.next_tick {
            self.next_tick = self.resources.now + TICK_MILLIS;
            self.connections.for_each(|connection| connection.tick(&mut self.resources.context()));
        }
        self.connections.run_timers(&mut self.resources.context());
        for from in ShardId::all(self.resources.outbox.shards()) {
            while let Some(batch) = self.inbox.pop_due(from, self.resources.catalog.version()) {
                self.execute_all(batch.commands);
            }
        }
        self.take_store_events();
        self.execute_own();
        self.advance_connections();
        if self.queues.streams.next_deadline() <= self.resources.now {
            self.queues.streams.run(&mut self.queues.storage, &mut self.resources.outbox);
            self.execute_own();
        }
        self.clean_up_catalog();
        self.connections.make_room(&mut self.resources.context());
        if !self.queues.have_current_policies() {
            self.queues.follow_policies(&self.resources.catalog, &mut self.resources.outbox);
            self.report_version();
        }
        let may_route = self.may_route();
        self.queues.storage.renew_copying();
        self.queues.run_periodic_work(&self.resources.catalog, may_route, &mut self.resources.outbox);
        if self.next_mqtt_deadline().is_some_and(|deadline| deadline <= self.resources.now)
            && let Some(timers) = &mut self.mqtt_timers
        {
            let context = self.resources.context();
            timers.propose_what_is_due(context.wall_time(), context.catalog, context.outbox);
        }
        if let Some(cluster) = &mut self.cluster {
            cluster.run(&mut self.resources.cluster_access(&mut self.queues));
        }
    }

    /// When [`Broker::run`] next has work, even if no further input arrives.
    pub fn next_deadline(&self) -> Option<Millis> {
        let ShardResources { outbox, catalog, now, .. } = &self.resources;
        if outbox.has_commands_for(self.shard)
            || catalog.needs_cleanup()
            || self.writer.as_ref().is_some_and(CatalogWriter::needs_cleanup)
            || self.may_serve() && self.connections.can_advance(outbox)
            || ShardId::all(outbox.shards()).any(|from| self.inbox.is_due(from, catalog.version()))
        {
            return Some(*now);
        }
        let tick = self.has_connections().then_some(self.next_tick);
        let store = &self.queues.storage.store;
        let of_cluster = self.cluster.as_ref().map(|it| it.next_deadline(store, outbox)).filter(|it| *it != NEVER);
        [
            self.queues.next_deadline(self.may_route()),
            store.next_deadline(),
            self.connections.next_deadline(),
            self.next_mqtt_deadline(),
            tick,
            of_cluster,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn next_mqtt_deadline(&self) -> Option<Millis> {
        let wall_time = self.mqtt_timers.as_ref()?.next_deadline().filter(|_| self.may_route())?;
        self.stop_reason.is_none().then(|| wall_time.saturating_add_signed(-self.resources.wall_offset))
    }

    /// Whether the catalog is current enough for routing. A cluster's node needs a lease for that.
    fn may_route(&self) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| cluster.may_route(self.resources.now))
    }

    /// Whether connections may advance. They wait while the node has no lease, unless all that they have left to do is
    /// to close.
    fn may_serve(&self) -> bool {
        self.may_route() || self.stop_reason.is_some() || self.cluster.as_ref().is_some_and(|it| it.is_cut_off())
    }

    fn advance_connections(&mut self) {
        let short_read = self.short_read;
        let mut index = 0;
        let mut job_effort = JOB_EFFORT_PER_TURN;
        while index < self.connections.active_count() && self.may_serve() {
            let gives_way = self.resources.now < short_read.expires_at
                && self.connections.nth_active(index).id().slot != short_read.slot;
            let granted = job_effort.clamp(*JOB_EFFORT_PER_CONNECTION.start(), *JOB_EFFORT_PER_CONNECTION.end());
            let mut job_share = granted;
            for _ in 0..if gives_way { STEPS_AFTER_SHORT_READ } else { STEPS_PER_TURN } {
                self.connections.nth_active(index).advance(
                    EFFORT_PER_STEP,
                    &mut job_share,
                    &mut self.resources.context(),
                );
                self.execute_own();
                if !self.connections.nth_active(index).can_advance() {
                    break;
                }
            }
            job_effort = job_effort.saturating_sub(granted - job_share);
            index += 1;
        }
    }

    /// Continues the cleanup after large deletions.
    fn clean_up_catalog(&mut self) {
        if let Some(writer) = self.writer.as_mut().filter(|writer| writer.needs_cleanup()) {
            writer.clean_up(&mut self.queues.storage.store, &mut self.resources.outbox);
        }
        if self.resources.catalog.needs_cleanup() {
            for effect in self.resources.catalog.clean_up() {
                self.follow(effect);
            }
        }
    }

    /// Passes finished syncs and reads on to those who wait for them.
    fn take_store_events(&mut self) {
        while let Some(event) = self.queues.storage.store.next_event() {
            match event {
                StoreEvent::Safe(mark) => self.queues.synced(mark, &mut self.resources.outbox),
                StoreEvent::Failed(mark) => self.queues.storage.sync_failed(mark, &mut self.resources.outbox),
                StoreEvent::Fetched { lane_id, from, until, records, lost } => {
                    let fetched = FetchedRecords { lane: QueueLane(lane_id.lane), seqs: from..until, records, lost };
                    let cluster_access = &mut self.resources.cluster_access(&mut self.queues);
                    if !self
                        .cluster
                        .as_mut()
                        .is_some_and(|cluster| cluster.load(lane_id.owner, &fetched, cluster_access))
                    {
                        self.queues.load(QueueId(lane_id.owner), &fetched, &mut self.resources.outbox);
                    }
                }
            }
        }
        if let Some(writer) = &mut self.writer {
            writer.publish(&self.queues.storage.store, &mut self.resources.outbox);
        }
    }
}
