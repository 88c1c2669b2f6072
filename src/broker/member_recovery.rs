//! Recovery for a node of a cluster: from the logs on disk to what each shard starts with.
//!
//! A queue stays on the shard whose log has it, so a member can get more shards but not fewer.

use std::collections::BTreeMap;

use super::journal::{self, Layout};
use super::open_log::{OpenLog, open_logs};
use super::recovery::{self, RecoveredShard, RecoveryError};
use crate::catalog::{Catalog, Members, Membership};
use crate::cluster::format::{self, Encodable, FormatError};
use crate::cluster::history::{self, DirectoryHistory, DirectoryPosition};
use crate::cluster::{
    self, CatalogReplica, NodeStart, PeerIntroduction, PeerPositions, RecoveredMember, ReplicaOwners,
};
use crate::id::{NodeId, ShardId};
use crate::store::{self, Disk, LaneId, Record};

/// Opens a member's logs and records this start in them. `disks` has one log for each shard.
pub fn recover_member<D: Disk + Send>(
    disks: &mut [D],
    start: &NodeStart,
    config: &store::StoreConfig,
) -> Result<Vec<RecoveredShard>, RecoveryError> {
    let shards = disks.len();
    let mut logs = open_logs(disks, config)?;
    let write_counts = Vec::from_iter(logs.iter().map(|log| history::write_count(&log.store)));
    if let Some(replaced) = write_counts.iter().take(start.logs).position(|count| *count == 0) {
        return Err(RecoveryError::LostAcknowledgedData(replaced));
    }
    let catalog = empty_catalog(start.node, &logs);
    let first = &mut logs[0];
    let peers = PeerPositions::new(read_last(cluster::PEER_POSITIONS, first)?);
    let catalog_replica =
        CatalogReplica::recover(start, catalog_log(start, first)?, peers, catalog, shards).map_err(undecodable(0))?;
    let mut history: DirectoryHistory = read_last(history::HISTORY, first)?;
    history.record_start(DirectoryPosition { boot: start.boot, token: start.token, write_counts }, &mut first.store);

    let introduction = PeerIntroduction { node: start.node, boot: start.boot, level: start.level, history };
    let catalogs = Vec::from_iter((0..shards).map(|_| catalog_replica.catalog().duplicate()));
    // Only the first shard runs the catalog's replica.
    let mut catalog_replica = Some(catalog_replica);
    let mut recovered_shards = Vec::new();
    for (log, catalog) in logs.into_iter().zip(catalogs) {
        let introduction = introduction.clone();
        let catalog_replica = catalog_replica.take();
        let recovered_member =
            RecoveredMember { introduction, token: start.token, catalog_replica, logs: BTreeMap::new() };
        recovered_shards.push(recover_shard(log, catalog, recovered_member)?);
    }
    Ok(recovered_shards)
}

/// A catalog with no definitions, which will place each queue on the shard whose log has the queue's records.
pub(super) fn empty_catalog(node: NodeId, logs: &[OpenLog<'_>]) -> Catalog {
    let mut pinned = BTreeMap::new();
    for log in logs {
        pinned.extend(
            log.store.lanes().map(|(lane_id, _)| (ReplicaOwners::queue(lane_id.owner), ShardId(log.index as u16))),
        );
    }
    Catalog::in_cluster(logs.len(), Membership::new(node, logs.len(), pinned))
}

pub(super) fn undecodable(log: usize) -> impl Fn(FormatError) -> RecoveryError {
    move |error| RecoveryError::Undecodable(log, error.to_string())
}

/// Decodes a lane's last record, or returns the default if the lane is empty.
fn read_last<T: Encodable + Default>(lane_id: LaneId, log: &mut OpenLog<'_>) -> Result<T, RecoveryError> {
    match log.read_all(lane_id)?.last() {
        Some(record) => format::decode(&record.payload).map_err(undecodable(log.index)),
        None => Ok(T::default()),
    }
}

/// Reads the catalog's Raft log. At a founder's first start, the log is made from the single node's journal, which is
/// then dropped.
fn catalog_log(start: &NodeStart, log: &mut OpenLog<'_>) -> Result<cluster::RaftLog, RecoveryError> {
    let owner = ReplicaOwners::of_catalog().log;
    let catalog_log = match (read_group(owner, log)?, &start.founding) {
        (Some(recovered), _) => recovered,
        (None, Some(members)) => found_cluster(start, members.clone(), log)?,
        (None, None) => cluster::RaftLog::empty(owner),
    };
    log.store.drop_lane(journal::DEFINITIONS);
    log.store.drop_lane(journal::LAYOUT);
    Ok(catalog_log)
}

/// Makes the first Raft log of a cluster's catalog from the journal of the single node that founds it.
fn found_cluster(
    start: &NodeStart,
    members: Members,
    log: &mut OpenLog<'_>,
) -> Result<cluster::RaftLog, RecoveryError> {
    let layout =
        log.read_all(journal::LAYOUT)?.last().and_then(Layout::decode).ok_or(RecoveryError::LostAcknowledgedData(0))?;
    let catalog = recovery::read_catalog(layout, log)?;
    Ok(CatalogReplica::found(start.node, catalog.founding_snapshot(start.node, members, start.level), &mut log.store))
}

/// The records of a Raft log, each with its lane.
pub(super) fn read_group_records(owner: u64, log: &mut OpenLog<'_>) -> Result<Vec<(u64, Record)>, RecoveryError> {
    let mut records = Vec::new();
    for (lane_id, _) in Vec::from_iter(log.store.lanes_of(owner)) {
        records.extend(log.read_all(lane_id)?.into_iter().map(|record| (lane_id.lane, record)));
    }
    Ok(records)
}

/// Reads the Raft log with this owner. `None` if it has no records.
fn read_group(owner: u64, log: &mut OpenLog<'_>) -> Result<Option<cluster::RaftLog>, RecoveryError> {
    let records = read_group_records(owner, log)?;
    if records.is_empty() {
        return Ok(None);
    }
    cluster::RaftLog::recover(owner, records).map(Some).ok_or(RecoveryError::LostAcknowledgedData(log.index))
}

/// Recovers the replicas and the classic queues of one shard from its log.
fn recover_shard(
    mut log: OpenLog<'_>,
    catalog: Catalog,
    mut recovered_member: RecoveredMember,
) -> Result<RecoveredShard, RecoveryError> {
    let mut classic = Vec::new();
    let mut replica_owners = vec![ReplicaOwners::of_catalog().log];
    for placement in catalog.membership().into_iter().flat_map(Membership::placements) {
        let handle = placement.queue.handle;
        match placement.hosts.on(recovered_member.introduction.node).filter(|_| handle.shard.index() == log.index) {
            Some(replica) if placement.is_replicated => {
                let owners = ReplicaOwners::of(handle.id, replica);
                if let Some(raft_log) = read_group(owners.log, &mut log)? {
                    recovered_member.logs.insert(handle.id, raft_log);
                }
                replica_owners.extend([owners.log, owners.contents]);
            }
            Some(_) => classic.push(placement.queue.clone()),
            None => {}
        }
    }
    history::raise_write_count(&mut log.store);
    let queues = recovery::recover_queues(classic.into_iter(), &replica_owners, &mut log)?;
    Ok(RecoveredShard { store: log.store, catalog, writer: None, queues, recovered_member: Some(recovered_member) })
}
