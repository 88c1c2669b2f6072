//! From the logs on disk to what each shard of a cluster's node starts with.
//!
//! A queue stays on the shard whose log has it, so a member can get more shards but not fewer.

use std::collections::BTreeMap;

use super::journal::{self, Layout};
use super::recovery::{self, Inheritance, Log, RecoveryError};
use crate::catalog::{Catalog, Members, Roster};
use crate::cluster::{self, Council, Heritage, Owners, Seat};
use crate::id::{QueueId, ShardId};
use crate::store::{self, Claim, Disk, Note, StreamId};

/// Its one record tells a member's log from an empty directory in its place.
const SEAL: StreamId = StreamId { owner: journal::DEFINITIONS.owner, lane: 4 };

/// `disks` has a log for each shard.
pub fn recover_member<D: Disk + Send>(
    disks: &mut [D],
    seat: &Seat,
    config: &store::Config,
) -> Result<Vec<Inheritance>, RecoveryError> {
    let (shards, mut logs) = (disks.len(), recovery::open_logs(disks, config)?);
    if let Some(unsealed) = logs.iter().take(seat.logs).find(|log| log.store.summary(SEAL).count == 0) {
        return Err(RecoveryError::Amnesia(unsealed.index));
    }
    let mut pinned = BTreeMap::new();
    for log in &logs {
        pinned.extend(log.store.streams().map(|(stream, _)| (Owners::queue(stream.owner), ShardId(log.index as u16))));
    }
    let catalog = Catalog::in_cluster(shards, Roster::new(seat.node, shards, pinned));
    let council = Council::recover(seat, catalog_log(seat, &mut logs[0])?, catalog, shards);
    let mut council = Some(council.map_err(|error| RecoveryError::Undecodable(error.to_string()))?);
    let catalogs = Vec::from_iter(council.iter().flat_map(|it| (0..shards).map(|_| it.catalog().duplicate())));
    logs.into_iter().zip(catalogs).map(|(log, catalog)| inherit(seat, log, catalog, council.take())).collect()
}

/// At a member's first start, this takes the place of a single node's journal.
fn catalog_log(seat: &Seat, log: &mut Log<'_>) -> Result<cluster::Log, RecoveryError> {
    let owner = Owners::of_catalog().log;
    let catalog_log = match (read_group(owner, log)?, &seat.founding) {
        (Some(recovered), _) => recovered,
        (None, Some(members)) => found(seat, members.clone(), log)?,
        (None, None) => cluster::Log::empty(owner),
    };
    [journal::DEFINITIONS, journal::LAYOUT].into_iter().for_each(|stream| log.store.drop_stream(stream));
    Ok(catalog_log)
}

fn found(seat: &Seat, members: Members, log: &mut Log<'_>) -> Result<cluster::Log, RecoveryError> {
    let layout = log.read_all(journal::LAYOUT)?.last().and_then(Layout::decode).ok_or(RecoveryError::Amnesia(0))?;
    let (mut catalog, mut definitions) = (Catalog::new(1, layout.next_queue_id), recovery::read_definitions(log)?);
    definitions.sort_by_key(|(_, definition)| definition.rank());
    definitions.iter().for_each(|(_, definition)| _ = catalog.restore(definition));
    Ok(Council::found(seat.node, catalog.founding_image(seat.node, members), &mut log.store))
}

fn read_group(owner: u64, log: &mut Log<'_>) -> Result<Option<cluster::Log>, RecoveryError> {
    let mut records = Vec::new();
    for (stream, _) in Vec::from_iter(log.store.streams_of(owner)) {
        records.extend(log.read_all(stream)?.into_iter().map(|record| (stream.lane, record)));
    }
    let recover = |records| cluster::Log::recover(owner, records).ok_or(RecoveryError::Amnesia(log.index));
    (!records.is_empty()).then_some(records).map(recover).transpose()
}

fn inherit(
    seat: &Seat,
    mut log: Log<'_>,
    catalog: Catalog,
    council: Option<Council>,
) -> Result<Inheritance, RecoveryError> {
    let (mut classic, mut logs, mut kept) = (Vec::new(), BTreeMap::<QueueId, _>::new(), vec![Owners::of_catalog().log]);
    for site in catalog.roster().into_iter().flat_map(Roster::sites) {
        let handle = site.queue.handle;
        match site.hosts.on(seat.node).filter(|_| handle.shard.index() == log.index) {
            Some(replica) if site.is_replicated => {
                let owners = Owners::of(handle.id, replica);
                logs.extend(read_group(owners.log, &mut log)?.map(|recovered| (handle.id, recovered)));
                kept.extend([owners.log, owners.contents]);
            }
            Some(_) => classic.push(site.queue.clone()),
            None => {}
        }
    }
    if log.store.summary(SEAL).count == 0 {
        let seal = Claim { stream: SEAL, seq: log.store.reserve(SEAL), weight: 0, note: Note::new() };
        log.store.append(&[seal], &[]);
    }
    let queues = recovery::recover_queues(classic.into_iter(), &kept, &mut log)?;
    let heritage = Some(Heritage { node: seat.node, boot: seat.boot, council, logs });
    Ok(Inheritance { store: log.store, catalog, writer: None, queues, heritage })
}
