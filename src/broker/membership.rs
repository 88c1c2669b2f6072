//! From the logs on disk to what each shard of a cluster's node starts with.
//!
//! A queue stays on the shard whose log has it, so a member can get more shards but not fewer.

use std::collections::BTreeMap;

use super::journal::{self, Layout};
use super::recovery::{self, Log, RecoveredShard, RecoveryError};
use crate::catalog::{Catalog, Members, Membership};
use crate::cluster::format::{self, Encodable, FormatError};
use crate::cluster::history::{self, History, Position};
use crate::cluster::{
    self, CatalogReplica, NodeStart, PeerIntroduction, PeerPositions, RecoveredMember, ReplicaOwners,
};
use crate::id::{NodeId, ShardId};
use crate::store::{self, Disk, LaneId, Record};

/// `disks` has a log for each shard.
pub fn recover_member<D: Disk + Send>(
    disks: &mut [D],
    seat: &NodeStart,
    config: &store::StoreConfig,
) -> Result<Vec<RecoveredShard>, RecoveryError> {
    let (shards, mut logs) = (disks.len(), recovery::open_logs(disks, config)?);
    let write_counts = Vec::from_iter(logs.iter().map(|log| history::write_count(&log.store)));
    if let Some(replaced) = write_counts.iter().take(seat.logs).position(|count| *count == 0) {
        return Err(RecoveryError::Amnesia(replaced));
    }
    let (catalog, first) = (empty_catalog(seat.node, &logs), &mut logs[0]);
    let peers = PeerPositions::new(read_last(cluster::PEER_POSITIONS, first)?);
    let catalog_replica =
        CatalogReplica::recover(seat, catalog_log(seat, first)?, peers, catalog, shards).map_err(undecodable(0))?;
    let mut history: History = read_last(history::HISTORY, first)?;
    history.record_start(Position { boot: seat.boot, token: seat.token, write_counts }, &mut first.store);

    let introduction = PeerIntroduction { node: seat.node, boot: seat.boot, level: seat.level, history };
    let catalogs = Vec::from_iter((0..shards).map(|_| catalog_replica.catalog().duplicate()));
    let (mut catalog_replica, mut recovered_shards) = (Some(catalog_replica), Vec::new());
    for (log, catalog) in logs.into_iter().zip(catalogs) {
        let (introduction, catalog_replica) = (introduction.clone(), catalog_replica.take());
        let recovered_member =
            RecoveredMember { introduction, token: seat.token, catalog_replica, logs: BTreeMap::new() };
        recovered_shards.push(inherit(log, catalog, recovered_member)?);
    }
    Ok(recovered_shards)
}

/// It will place each queue on the shard whose log has the queue's records.
pub(super) fn empty_catalog(node: NodeId, logs: &[Log<'_>]) -> Catalog {
    let mut pinned = BTreeMap::new();
    for log in logs {
        pinned.extend(
            log.store.streams().map(|(stream, _)| (ReplicaOwners::queue(stream.owner), ShardId(log.index as u16))),
        );
    }
    Catalog::in_cluster(logs.len(), Membership::new(node, logs.len(), pinned))
}

pub(super) fn undecodable(log: usize) -> impl Fn(FormatError) -> RecoveryError {
    move |error| RecoveryError::Undecodable(log, error.to_string())
}

/// The value in the stream's last record, or the default if it has none.
fn read_last<T: Encodable + Default>(stream: LaneId, log: &mut Log<'_>) -> Result<T, RecoveryError> {
    match log.read_all(stream)?.last() {
        Some(record) => format::decode(&record.payload).map_err(undecodable(log.index)),
        None => Ok(T::default()),
    }
}

/// At a member's first start, this takes the place of a single node's journal.
fn catalog_log(seat: &NodeStart, log: &mut Log<'_>) -> Result<cluster::RaftLog, RecoveryError> {
    let owner = ReplicaOwners::of_catalog().log;
    let catalog_log = match (read_group(owner, log)?, &seat.founding) {
        (Some(recovered), _) => recovered,
        (None, Some(members)) => found(seat, members.clone(), log)?,
        (None, None) => cluster::RaftLog::empty(owner),
    };
    [journal::DEFINITIONS, journal::LAYOUT].into_iter().for_each(|stream| log.store.drop_stream(stream));
    Ok(catalog_log)
}

fn found(seat: &NodeStart, members: Members, log: &mut Log<'_>) -> Result<cluster::RaftLog, RecoveryError> {
    let layout = log.read_all(journal::LAYOUT)?.last().and_then(Layout::decode).ok_or(RecoveryError::Amnesia(0))?;
    let (mut catalog, mut definitions) = (Catalog::new(1, layout.next_queue_id), recovery::read_definitions(log)?);
    definitions.sort_by_key(|(_, definition)| definition.rank());
    definitions.iter().for_each(|(_, definition)| _ = catalog.restore(definition));
    Ok(CatalogReplica::found(seat.node, catalog.founding_image(seat.node, members, seat.level), &mut log.store))
}

/// The records of a Raft log, each with its lane.
pub(super) fn read_group_records(owner: u64, log: &mut Log<'_>) -> Result<Vec<(u64, Record)>, RecoveryError> {
    let mut records = Vec::new();
    for (stream, _) in Vec::from_iter(log.store.streams_of(owner)) {
        records.extend(log.read_all(stream)?.into_iter().map(|record| (stream.lane, record)));
    }
    Ok(records)
}

fn read_group(owner: u64, log: &mut Log<'_>) -> Result<Option<cluster::RaftLog>, RecoveryError> {
    let records = read_group_records(owner, log)?;
    let recover = |records| cluster::RaftLog::recover(owner, records).ok_or(RecoveryError::Amnesia(log.index));
    (!records.is_empty()).then_some(records).map(recover).transpose()
}

fn inherit(
    mut log: Log<'_>,
    catalog: Catalog,
    mut recovered_member: RecoveredMember,
) -> Result<RecoveredShard, RecoveryError> {
    let (mut classic, mut kept) = (Vec::new(), vec![ReplicaOwners::of_catalog().log]);
    for placement in catalog.membership().into_iter().flat_map(Membership::placements) {
        let handle = placement.queue.handle;
        match placement.hosts.on(recovered_member.introduction.node).filter(|_| handle.shard.index() == log.index) {
            Some(replica) if placement.is_replicated => {
                let owners = ReplicaOwners::of(handle.id, replica);
                recovered_member.logs.extend(read_group(owners.log, &mut log)?.map(|recovered| (handle.id, recovered)));
                kept.extend([owners.log, owners.contents]);
            }
            Some(_) => classic.push(placement.queue.clone()),
            None => {}
        }
    }
    history::raise_write_count(&mut log.store);
    let queues = recovery::recover_queues(classic.into_iter(), &kept, &mut log)?;
    Ok(RecoveredShard { store: log.store, catalog, writer: None, queues, recovered_member: Some(recovered_member) })
}
