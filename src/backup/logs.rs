//! Reads queues out of one node's logs, a block of records at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use tracing::subscriber::NoSubscriber;

use super::blocks::BLOCK_BYTES;
use super::error::Result;
use super::read_only_disk::ReadOnlyDisk;
use super::record::{MessageRecord, Record};
use super::snapshot::Snapshot;
use crate::broker::RecoveryError;
use crate::cluster::{Owners, StoredLog};
use crate::id::QueueId;
use crate::queue::{Contents, Item, Transients};
use crate::store::{self, Store};

/// What one node can add to a backup. Nodes send this to each other as JSON.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// By the id of each replicated queue, the term and the index of the last entry in this node's Raft log.
    pub replicas: BTreeMap<u64, (u64, u64)>,
    /// The node could not write all of its transient messages to its logs.
    pub lacks_transient_messages: bool,
}

struct Log {
    store: Store,
    disk: ReadOnlyDisk,
}

impl Log {
    fn raft_log(&mut self, owners: Owners) -> Result<StoredLog> {
        Ok(StoredLog::read(owners, &mut self.store, &mut self.disk)?)
    }
}

struct Replica {
    last_entry: (u64, u64),
    log: usize,
    owners: Owners,
}

pub struct Logs {
    logs: Vec<Log>,
    replicas: BTreeMap<QueueId, Replica>,
    transients: Transients,
    wanted: VecDeque<QueueId>,
    /// The queue that is being read, and the index of its log.
    current: Option<(usize, Contents)>,
    _snapshot: Option<Snapshot>,
}

impl Logs {
    pub fn of_snapshot(snapshot: Snapshot) -> Result<Self> {
        let logs = Self::open(snapshot.disks()?, Transients::Included)?;
        Ok(Self { _snapshot: Some(snapshot), ..logs })
    }

    pub(super) fn open(disks: Vec<ReadOnlyDisk>, transients: Transients) -> Result<Self> {
        let (mut logs, mut replicas) = (Vec::new(), BTreeMap::<_, Replica>::new());
        for (index, mut disk) in disks.into_iter().enumerate() {
            // The store would log that it cuts off a torn tail, which here happens only in memory.
            let open = || Store::open(&mut disk, store::Config::default());
            let store = tracing::subscriber::with_default(NoSubscriber::new(), open);
            let mut log = Log { store: store.map_err(|error| RecoveryError::Open(index, error))?, disk };
            let all_owners = BTreeSet::from_iter(log.store.streams().map(|(stream, _)| stream.owner));
            for owners in all_owners.into_iter().filter_map(Owners::with_log) {
                // A crash can leave a former replica of a queue beside the present one.
                if let (queue, Some(last_entry)) = (Owners::queue(owners.log), log.raft_log(owners)?.last_entry())
                    && replicas.get(&queue).is_none_or(|other| other.last_entry < last_entry)
                {
                    replicas.insert(queue, Replica { last_entry, log: index, owners });
                }
            }
            logs.push(log);
        }
        Ok(Self { logs, replicas, transients, wanted: VecDeque::new(), current: None, _snapshot: None })
    }

    /// `None` outside a cluster, and for a node that has yet to hear from its cluster.
    pub(super) fn catalog_log(&mut self) -> Result<Option<StoredLog>> {
        Ok(Some(self.logs[0].raft_log(Owners::of_catalog())?).filter(|log| log.last_entry().is_some()))
    }

    pub fn inventory(&self) -> Inventory {
        let replicas = self.replicas.iter().map(|(queue, replica)| (queue.0, replica.last_entry));
        Inventory { replicas: replicas.collect(), lacks_transient_messages: false }
    }

    /// Adds to the queues that [`Logs::next_block`] goes through.
    pub fn want(&mut self, queues: impl IntoIterator<Item = QueueId>) {
        self.wanted.extend(queues);
    }

    /// The block is empty once all wanted queues have been read.
    pub fn next_block(&mut self) -> Result<Vec<u8>> {
        let mut block = Vec::new();
        while block.len() < BLOCK_BYTES
            && let Some(record) = self.next_record()?
        {
            record.append_to(&mut block);
        }
        Ok(block)
    }

    fn next_record(&mut self) -> Result<Option<Record>> {
        if let Some((index, contents)) = &mut self.current {
            let Log { store, disk } = &mut self.logs[*index];
            match contents.next(store, disk)? {
                Some(Item::Message(state, entry, message)) => {
                    return Ok(Some(Record::Message(MessageRecord::of(state, &entry, &message))));
                }
                Some(Item::Key { digest, seen_at }) => return Ok(Some(Record::Key { digest, seen_at })),
                Some(Item::Unreadable { count }) => return Ok(Some(Record::Unreadable { count })),
                None => self.current = None,
            }
        }
        while let Some(queue) = self.wanted.pop_front() {
            self.current = self.open_queue(queue)?;
            if self.current.is_some() {
                return Ok(Some(Record::Queue { id: queue.0 }));
            }
        }
        Ok(None)
    }

    /// `None` if no log has anything of the queue.
    fn open_queue(&mut self, queue: QueueId) -> Result<Option<(usize, Contents)>> {
        let (index, owner, unreadable) = match self.replicas.get(&queue) {
            Some(Replica { log, owners, .. }) => {
                let mut raft_log = self.logs[*log].raft_log(*owners)?;
                raft_log.replay(&mut self.logs[*log].store);
                (*log, owners.contents, raft_log.unreadable)
            }
            None => match self.logs.iter().position(|log| log.store.streams_of(queue.0).next().is_some()) {
                Some(index) => (index, queue.0, 0),
                None => return Ok(None),
            },
        };
        let Log { store, disk } = &mut self.logs[index];
        let mut contents = Contents::open(owner, self.transients, store, disk)?;
        contents.count_unreadable(unreadable);
        Ok(Some((index, contents)))
    }
}
