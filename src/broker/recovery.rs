//! Recovery for a single node: from the logs on disk to what each shard starts with. It runs before any shard does, and
//! a crash at any step must lose nothing.
//!
//! A queue starts on the shard whose log has its messages. After a change in the number of shards, the queues are
//! spread anew. A queue that has messages is then copied to its new log under a new id, and the move takes effect when
//! the journal switches to that id. The copy that the journal does not name is dropped.

use std::io;
use std::sync::{Arc, mpsc};

use foldhash::HashMap;

use super::catalog_writer::CatalogWriter;
use super::journal::{self, Journal, Layout};
use super::open_log::{OpenLog, READ_BYTES, open_logs};
use crate::catalog::{Catalog, Change, Definition, PlacedQueue};
use crate::cluster::{PeerIntroduction, RecoveredMember};
use crate::id::{QueueHandle, QueueId, ShardId};
use crate::queue::{QueueLane, RecoveredQueue};
use crate::store::{self, Disk, LaneEntry, LaneId, Record, Store};

/// Why a node cannot start on its logs. A number is the index of the log.
#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error("log-{0}: {1}")]
    Open(usize, store::OpenError),
    #[error("log-{0}: {1}")]
    Io(usize, io::Error),
    #[error(
        "log-{0} has damaged records that are needed to start; `springhare verify` lists them, and keeps the rest with --salvage"
    )]
    Damaged(usize),
    #[error("log-{0} is missing; restore it, or create an empty directory of that name to go on without its messages")]
    MissingLog(usize),
    #[error("log-0 has a definition that this version cannot read")]
    UnknownDefinition,
    #[error("log-{0} has a record of the cluster that cannot be decoded: {1}")]
    Undecodable(usize, String),
    #[error(
        "log-{0} lacks what this node has acknowledged to its cluster; put the right data back, or run \
         `springhare ctl replace_cluster_node` on another node and start this one with an empty directory"
    )]
    LostAcknowledgedData(usize),
    #[error("log-0 has no complete copy of the cluster's definitions with this node among the members")]
    IncompleteCatalog,
}

/// What one shard starts with.
pub struct RecoveredShard {
    pub(super) store: Store,
    pub(super) catalog: Catalog,
    pub(super) writer: Option<CatalogWriter>,
    pub(super) queues: Vec<(PlacedQueue, RecoveredQueue)>,
    pub(super) recovered_member: Option<RecoveredMember>,
}

impl RecoveredShard {
    /// Returns a copy of the catalog, and a receiver that gets every later change before the change is answered. Only
    /// the first shard has these.
    pub fn watch_catalog(&mut self) -> Option<(Catalog, mpsc::Receiver<Arc<Change>>)> {
        let copies = match &mut self.writer {
            Some(writer) => &mut writer.copies,
            None => &mut self.recovered_member.as_mut()?.catalog_replica.as_mut()?.copies,
        };
        Some((self.catalog.duplicate().without_routes(), copies.watch()))
    }

    /// How the node introduces itself to other members, if it is in a cluster.
    pub fn introduction(&self) -> Option<PeerIntroduction> {
        Some(self.recovered_member.as_ref()?.introduction.clone())
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }
}

/// Recovers a single node that is to run with `shards` shards. `disks` has the `existing` logs, followed by empty ones
/// up to `shards`. The logs beyond `shards` may be deleted afterwards. A new data directory starts with the definitions
/// in `seed`.
pub fn recover<D: Disk + Send>(
    disks: &mut [D],
    existing: usize,
    shards: usize,
    config: &store::StoreConfig,
    seed: &[Definition],
) -> Result<Vec<RecoveredShard>, RecoveryError> {
    let mut logs = open_logs(disks, config)?;
    let layout = logs[0].read_all(journal::LAYOUT)?.last().and_then(Layout::decode).unwrap_or_default();
    if layout.logs > existing {
        return Err(RecoveryError::MissingLog(existing));
    }
    if layout.logs == 0 {
        for definition in seed {
            Journal::write(definition, &mut logs[0].store);
        }
        logs[0].sync()?;
    }
    let mut definitions = read_definitions(&mut logs[0])?;
    let owners = logs.iter().flat_map(|log| log.store.lanes()).map(|(lane_id, _)| lane_id.owner);
    let queue_ids = queues_in(&mut definitions).map(|(_, queue)| queue.handle.id.0);
    let mut next_queue_id = layout.next_queue_id.max(owners.chain(queue_ids).max().unwrap_or(0).saturating_add(1));
    // No broker ever uses this many ids, so the data is damaged. Counting on from here could overflow.
    if next_queue_id >= 1 << 63 {
        return Err(RecoveryError::UnknownDefinition);
    }
    place_queues(&mut definitions, &mut logs, shards, layout.logs != shards, &mut next_queue_id)?;

    let mut journal = Journal::default();
    let mut catalog = Catalog::new(shards, next_queue_id);
    definitions.sort_by_key(|(_, definition)| definition.rank());
    definitions.retain(|(seq, definition)| {
        let is_restored = catalog.restore(definition);
        if is_restored {
            journal.adopt(definition.clone(), *seq);
        } else {
            Journal::erase(*seq, &mut logs[0].store);
        }
        is_restored
    });
    journal.set_layout(Layout { logs: shards, next_queue_id }, &mut logs[0].store);
    let mut writer = Some(CatalogWriter::new(catalog, journal, shards));

    let mut recovered_shards = Vec::new();
    for (shard, mut log) in ShardId::all(shards).zip(logs) {
        let queues =
            queues_in(&mut definitions).map(|(_, queue)| queue.clone()).filter(|queue| queue.handle.shard == shard);
        let queues = recover_queues(queues, &[], &mut log)?;
        let mut catalog = Catalog::new(shards, next_queue_id);
        for (_, definition) in &definitions {
            let is_restored = catalog.restore(definition);
            debug_assert!(is_restored, "every copy of the catalog takes what the writer's took");
        }
        recovered_shards.push(RecoveredShard {
            store: log.store,
            catalog,
            writer: writer.take(),
            queues,
            recovered_member: None,
        });
    }
    Ok(recovered_shards)
}

/// Reads the journal's definitions, each with its record number. A crash in the middle of a move or a replacement can
/// leave an entry in the journal twice. The later record counts, and the earlier one is erased.
fn read_definitions(log: &mut OpenLog<'_>) -> Result<Vec<(u64, Definition)>, RecoveryError> {
    let mut definitions = Vec::new();
    let mut names = foldhash::HashSet::default();
    for record in log.read_all(journal::DEFINITIONS)?.into_iter().rev() {
        let definition = Definition::decode(&record.payload).ok_or(RecoveryError::UnknownDefinition)?;
        if definition.identity().is_none_or(|identity| names.insert(identity)) {
            definitions.push((record.seq, definition));
        } else {
            Journal::erase(record.seq, &mut log.store);
        }
    }
    definitions.reverse();
    Ok(definitions)
}

/// Builds a catalog from a single node's journal, for a reader that runs no shards. Orphans are left out.
pub(super) fn read_catalog(layout: Layout, log: &mut OpenLog<'_>) -> Result<Catalog, RecoveryError> {
    let mut definitions = read_definitions(log)?;
    definitions.sort_by_key(|(_, definition)| definition.rank());
    let mut catalog = Catalog::new(1, layout.next_queue_id);
    for (_, definition) in &definitions {
        catalog.restore(definition);
    }
    Ok(catalog)
}

fn queues_in(definitions: &mut [(u64, Definition)]) -> impl Iterator<Item = (&mut u64, &mut PlacedQueue)> {
    definitions.iter_mut().filter_map(|(seq, definition)| match definition {
        Definition::Queue(queue) => Some((seq, queue)),
        _ => None,
    })
}

/// Gives each queue its shard, and moves the queues whose messages are in another log. No shard gets more than its
/// share of the queues with messages if `spread_anew` is set.
fn place_queues(
    definitions: &mut [(u64, Definition)],
    logs: &mut [OpenLog<'_>],
    shards: usize,
    spread_anew: bool,
    next_id: &mut u64,
) -> Result<(), RecoveryError> {
    let mut stored_in = HashMap::default();
    for log in logs.iter() {
        stored_in.extend(log.lanes_by_queue().into_iter().map(|(queue, lanes)| (queue, (log.index, lanes))));
    }
    let fair_share = if spread_anew { stored_in.len().div_ceil(shards) } else { usize::MAX };
    let mut counts = vec![0; shards];
    let mut unplaced = Vec::new();
    let mut moves = Vec::new();
    for (seq, queue) in queues_in(definitions) {
        match stored_in.get(&queue.handle.id) {
            Some(&(home, _)) if counts.get(home).is_some_and(|count| *count < fair_share) => {
                counts[home] += 1;
                queue.handle.shard = ShardId(home as u16);
            }
            home => unplaced.push((seq, queue, home)),
        }
    }
    unplaced.sort_by_key(|(.., home)| home.is_none());
    for (seq, queue, home) in unplaced {
        let shard = ShardId::all(shards).min_by_key(|shard| counts[shard.index()]).unwrap_or(ShardId::WRITER);
        counts[shard.index()] += 1;
        queue.handle.shard = shard;
        if let Some((home, lanes)) = home.filter(|(home, _)| *home != shard.index()) {
            queue.handle = QueueHandle { shard, id: QueueId(*next_id) };
            *next_id += 1;
            let [from, to] = logs.get_disjoint_mut([*home, shard.index()]).expect("the logs differ");
            for lane_id in lanes {
                copy(*lane_id, from, to, queue.handle.id)?;
            }
            moves.push((seq, queue));
        }
    }
    logs.iter_mut().try_for_each(OpenLog::sync)?;
    for (seq, queue) in moves {
        let new = Journal::write(&Definition::Queue(queue.clone()), &mut logs[0].store);
        Journal::erase(std::mem::replace(seq, new), &mut logs[0].store);
    }
    logs[0].sync()
}

/// Copies a lane to another log under a new owner. Records keep their numbers, because a queue's notes refer to them.
fn copy(lane_id: LaneId, from: &mut OpenLog<'_>, to: &mut OpenLog<'_>, owner: QueueId) -> Result<(), RecoveryError> {
    if QueueLane(lane_id.lane).is_transient() {
        return Ok(());
    }
    let copy = LaneId { owner: owner.0, ..lane_id };
    from.read(lane_id, |records, _| {
        for Record { seq, weight, note, payload } in records {
            to.store.reserve_at(copy, seq);
            to.store.append(&[LaneEntry { lane_id: copy, seq, weight, note }], &[&payload]);
        }
        if to.store.unwritten_bytes() < READ_BYTES { Ok(()) } else { to.sync() }
    })
}

/// Reads what these queues need to start. It also drops from the log the lanes that were not meant to survive a
/// restart, and those that belong neither to these queues nor to `other_owners`.
pub(super) fn recover_queues(
    queues: impl Iterator<Item = PlacedQueue>,
    other_owners: &[u64],
    log: &mut OpenLog<'_>,
) -> Result<Vec<(PlacedQueue, RecoveredQueue)>, RecoveryError> {
    let mut lanes = log.lanes_by_queue();
    let mut recovered_queues = Vec::new();
    let mut stale = Vec::new();
    for owner in other_owners {
        lanes.remove(&QueueId(*owner));
    }
    for queue in queues {
        let mut recovered = RecoveredQueue::default();
        for lane_id in lanes.remove(&queue.handle.id).unwrap_or_default() {
            let lane = QueueLane(lane_id.lane);
            if RecoveredQueue::is_read_at_start(lane) {
                let seqs = RecoveredQueue::part_to_read(lane_id, log.store.summary(lane_id).seqs, &log.store);
                log.read_part(lane_id, seqs, |records, store| {
                    for record in &records {
                        recovered.add(lane_id, record, store);
                    }
                    Ok(())
                })?;
            } else if !lane.is_transient() {
                recovered.lanes.push((lane, log.store.summary(lane_id)));
            }
            // The record of deliveries from a clean stop is valid only until the next delivery.
            if lane.is_transient() || lane == QueueLane::DELIVERED {
                stale.push(lane_id);
            }
        }
        recovered_queues.push((queue, recovered));
    }
    for lane_id in stale.into_iter().chain(lanes.into_values().flatten()) {
        log.store.drop_lane(lane_id);
    }
    log.sync()?;
    Ok(recovered_queues)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{MemoryDisk, RecordNote};

    #[test]
    fn a_log_with_a_queue_id_that_has_no_successor_is_refused() {
        let (mut disks, config) = ([MemoryDisk::new(1)], store::StoreConfig::default());
        let (mut store, lane_id) =
            (Store::open(&mut disks[0], config.clone()).unwrap(), LaneId { owner: u64::MAX, lane: 0 });
        let seq = store.reserve(lane_id);
        store.append(&[LaneEntry { lane_id, seq, weight: 0, note: RecordNote::new() }], &[]);
        store.drive(&mut disks[0]).unwrap();
        assert!(matches!(recover(&mut disks, 1, 1, &config, &[]), Err(RecoveryError::UnknownDefinition)));
    }
}
