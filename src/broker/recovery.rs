//! From the logs on disk to what each shard starts with. It runs before any shard does, and may crash at any step.
//!
//! A queue starts on the shard whose log has its messages. After a change in the number of shards the queues are
//! spread anew. One that has messages is then copied under a new id, and the journal's switch to that id is the one
//! step that makes the move. Whichever copy the journal does not name is dropped.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use foldhash::HashMap;

use super::journal::{self, Journal, Layout};
use super::writer::Writer;
use crate::catalog::{Catalog, Change, Definition, PlacedQueue};
use crate::cluster::{PeerIntroduction, RecoveredMember};
use crate::id::{QueueHandle, QueueId, ShardId};
use crate::queue::{QueueLane, RecoveredQueue};
use crate::store::{self, Disk, LaneEntry, LaneId, Record, Store, StoreEvent};

/// How much of a stream is read at once.
const READ_BYTES: usize = 8 << 20;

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
    Amnesia(usize),
    #[error("log-0 has no complete copy of the cluster's definitions with this node among the members")]
    IncompleteCatalog,
}

/// What one shard starts with.
pub struct RecoveredShard {
    pub(super) store: Store,
    pub(super) catalog: Catalog,
    pub(super) writer: Option<Writer>,
    pub(super) queues: Vec<(PlacedQueue, RecoveredQueue)>,
    pub(super) recovered_member: Option<RecoveredMember>,
}

impl RecoveredShard {
    /// From the first shard's: a copy of the catalog, and every change of it from now on, before that is answered.
    pub fn watch_catalog(&mut self) -> Option<(Catalog, mpsc::Receiver<Arc<Change>>)> {
        let of_catalog_replica = self
            .recovered_member
            .as_mut()
            .and_then(|it| it.catalog_replica.as_mut())
            .map(|catalog_replica| &mut catalog_replica.copies);
        let copies = self.writer.as_mut().map(|writer| &mut writer.copies).or(of_catalog_replica)?;
        Some((self.catalog.duplicate(), copies.watch()))
    }

    /// What the node says of itself to other members, if it is in a cluster.
    pub fn introduction(&self) -> Option<PeerIntroduction> {
        Some(self.recovered_member.as_ref()?.introduction.clone())
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }
}

pub(super) struct Log<'a> {
    pub index: usize,
    disk: &'a mut (dyn Disk + Send),
    pub store: Store,
}

impl Log<'_> {
    pub fn sync(&mut self) -> Result<(), RecoveryError> {
        self.store.drive(self.disk).map_err(|error| RecoveryError::Io(self.index, error))
    }

    /// Hands over all live records of a stream, a batch at a time.
    fn read(
        &mut self,
        stream: LaneId,
        mut take: impl FnMut(Vec<Record>, &Store) -> Result<(), RecoveryError>,
    ) -> Result<(), RecoveryError> {
        let mut seqs = self.store.summary(stream).seqs;
        while !seqs.is_empty() {
            self.store.fetch(stream, seqs.clone(), READ_BYTES);
            self.sync()?;
            while let Some(event) = self.store.next_event() {
                match event {
                    StoreEvent::Fetched { lost: 1.., .. } => return Err(RecoveryError::Damaged(self.index)),
                    StoreEvent::Fetched { until, records, .. } => {
                        seqs.start = until;
                        take(records, &self.store)?;
                    }
                    StoreEvent::Safe(_) | StoreEvent::Failed(_) => {}
                }
            }
        }
        Ok(())
    }

    pub fn read_all(&mut self, stream: LaneId) -> Result<Vec<Record>, RecoveryError> {
        let mut all = Vec::new();
        self.read(stream, |records, _| {
            all.extend(records);
            Ok(())
        })?;
        Ok(all)
    }

    /// The streams of each queue that has any.
    fn streams_by_queue(&self) -> BTreeMap<QueueId, Vec<LaneId>> {
        let mut streams = BTreeMap::<_, Vec<_>>::new();
        for (stream, _) in self.store.streams().filter(|(stream, _)| stream.owner != journal::DEFINITIONS.owner) {
            streams.entry(QueueId(stream.owner)).or_default().push(stream);
        }
        streams
    }
}

/// `disks` has the `existing` logs, and empty ones up to `shards`. Those beyond `shards` may be deleted afterwards.
/// A new data directory begins with the definitions in `seed`.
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
        seed.iter().for_each(|definition| _ = Journal::write(definition, &mut logs[0].store));
        logs[0].sync()?;
    }
    let mut definitions = read_definitions(&mut logs[0])?;
    let owners = logs.iter().flat_map(|log| log.store.streams()).map(|(stream, _)| stream.owner);
    let queue_ids = queues_in(&mut definitions).map(|(_, queue)| queue.handle.id.0);
    let mut next_queue_id = layout.next_queue_id.max(owners.chain(queue_ids).max().unwrap_or(0).saturating_add(1));
    // No broker ever gets this far, and counting on from here could overflow.
    if next_queue_id >= 1 << 63 {
        return Err(RecoveryError::UnknownDefinition);
    }
    place_queues(&mut definitions, &mut logs, shards, layout.logs != shards, &mut next_queue_id)?;

    let (mut journal, mut catalog) = (Journal::default(), Catalog::new(shards, next_queue_id));
    definitions.sort_by_key(|(_, definition)| definition.rank());
    definitions.retain(|(seq, definition)| {
        let is_whole = catalog.restore(definition);
        if is_whole {
            journal.adopt(definition.clone(), *seq);
        } else {
            Journal::erase(*seq, &mut logs[0].store);
        }
        is_whole
    });
    journal.set_layout(Layout { logs: shards, next_queue_id }, &mut logs[0].store);
    let mut writer = Some(Writer::new(catalog, journal, shards));

    let mut recovered_shards = Vec::new();
    for (shard, mut log) in ShardId::all(shards).zip(logs) {
        let queues = queues_in(&mut definitions).map(|(_, queue)| queue.clone()).filter(|it| it.handle.shard == shard);
        let queues = recover_queues(queues, &[], &mut log)?;
        let mut catalog = Catalog::new(shards, next_queue_id);
        definitions.iter().for_each(|(_, definition)| _ = catalog.restore(definition));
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

pub(super) fn open_logs<'a, D: Disk + Send>(
    disks: &'a mut [D],
    config: &store::StoreConfig,
) -> Result<Vec<Log<'a>>, RecoveryError> {
    let open = |index, disk: &'a mut D| {
        let store = Store::open(disk, config.clone()).map_err(|error| RecoveryError::Open(index, error))?;
        Ok(Log { index, disk, store })
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            disks.iter_mut().enumerate().map(|(index, disk)| scope.spawn(move || open(index, disk))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// A crash in the middle of a move or a replacement can leave an entry in the journal twice. The later record counts.
pub(super) fn read_definitions(log: &mut Log<'_>) -> Result<Vec<(u64, Definition)>, RecoveryError> {
    let (mut definitions, mut names) = (Vec::new(), foldhash::HashSet::default());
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

fn queues_in(definitions: &mut [(u64, Definition)]) -> impl Iterator<Item = (&mut u64, &mut PlacedQueue)> {
    definitions
        .iter_mut()
        .filter_map(|(seq, it)| if let Definition::Queue(queue) = it { Some((seq, queue)) } else { None })
}

fn place_queues(
    definitions: &mut [(u64, Definition)],
    logs: &mut [Log<'_>],
    shards: usize,
    spread_anew: bool,
    next_id: &mut u64,
) -> Result<(), RecoveryError> {
    let mut homes = HashMap::default();
    for log in logs.iter() {
        homes.extend(log.streams_by_queue().into_iter().map(|(queue, streams)| (queue, (log.index, streams))));
    }
    let fair_share = if spread_anew { homes.len().div_ceil(shards) } else { usize::MAX };
    let (mut counts, mut homeless, mut moves) = (vec![0; shards], Vec::new(), Vec::new());
    for (seq, queue) in queues_in(definitions) {
        match homes.get(&queue.handle.id) {
            Some(&(home, _)) if counts.get(home).is_some_and(|count| *count < fair_share) => {
                counts[home] += 1;
                queue.handle.shard = ShardId(home as u16);
            }
            home => homeless.push((seq, queue, home)),
        }
    }
    homeless.sort_by_key(|(.., home)| home.is_none());
    for (seq, queue, home) in homeless {
        let shard = ShardId::all(shards).min_by_key(|shard| counts[shard.index()]).unwrap_or(ShardId::WRITER);
        counts[shard.index()] += 1;
        queue.handle.shard = shard;
        if let Some((home, streams)) = home.filter(|(home, _)| *home != shard.index()) {
            queue.handle = QueueHandle { shard, id: QueueId(*next_id) };
            *next_id += 1;
            let [from, to] = logs.get_disjoint_mut([*home, shard.index()]).expect("the logs differ");
            streams.iter().try_for_each(|stream| copy(*stream, from, to, queue.handle.id))?;
            moves.push((seq, queue));
        }
    }
    logs.iter_mut().try_for_each(Log::sync)?;
    for (seq, queue) in moves {
        let new = Journal::write(&Definition::Queue(queue.clone()), &mut logs[0].store);
        Journal::erase(std::mem::replace(seq, new), &mut logs[0].store);
    }
    logs[0].sync()
}

/// Records keep their numbers, because a queue's notes refer to them.
fn copy(stream: LaneId, from: &mut Log<'_>, to: &mut Log<'_>, owner: QueueId) -> Result<(), RecoveryError> {
    if QueueLane(stream.lane).is_transient() {
        return Ok(());
    }
    let copy = LaneId { owner: owner.0, ..stream };
    from.read(stream, |records, _| {
        for Record { seq, weight, note, payload } in records {
            to.store.reserve_at(copy, seq);
            to.store.append(&[LaneEntry { stream: copy, seq, weight, note }], &[&payload]);
        }
        if to.store.unwritten_bytes() < READ_BYTES { Ok(()) } else { to.sync() }
    })
}

/// Also drops from the log what belongs neither to a queue nor to `other_owners`, and what was not meant to survive.
pub(super) fn recover_queues(
    queues: impl Iterator<Item = PlacedQueue>,
    other_owners: &[u64],
    log: &mut Log<'_>,
) -> Result<Vec<(PlacedQueue, RecoveredQueue)>, RecoveryError> {
    let (mut streams, mut recovered_queues, mut stale) = (log.streams_by_queue(), Vec::new(), Vec::new());
    other_owners.iter().for_each(|owner| _ = streams.remove(&QueueId(*owner)));
    for queue in queues {
        let mut recovered = RecoveredQueue::default();
        for stream in streams.remove(&queue.handle.id).unwrap_or_default() {
            let lane = QueueLane(stream.lane);
            if RecoveredQueue::is_read_at_start(lane) {
                log.read(stream, |records, store| {
                    records.iter().for_each(|record| recovered.add(stream, record, store));
                    Ok(())
                })?;
            } else if !lane.is_transient() {
                recovered.lanes.push((lane, log.store.summary(stream)));
            }
            // The note of a clean stop holds only until the next delivery.
            stale.extend((lane.is_transient() || lane == QueueLane::DELIVERED).then_some(stream));
        }
        recovered_queues.push((queue, recovered));
    }
    stale.into_iter().chain(streams.into_values().flatten()).for_each(|stream| log.store.drop_stream(stream));
    log.sync().map(|()| recovered_queues)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{MemoryDisk, RecordNote};

    #[test]
    fn a_log_with_a_queue_id_that_has_no_successor_is_refused() {
        let (mut disks, config) = ([MemoryDisk::new(1)], store::StoreConfig::default());
        let (mut store, stream) =
            (Store::open(&mut disks[0], config.clone()).unwrap(), LaneId { owner: u64::MAX, lane: 0 });
        let seq = store.reserve(stream);
        store.append(&[LaneEntry { stream, seq, weight: 0, note: RecordNote::new() }], &[]);
        store.drive(&mut disks[0]).unwrap();
        assert!(matches!(recover(&mut disks, 1, 1, &config, &[]), Err(RecoveryError::UnknownDefinition)));
    }
}
