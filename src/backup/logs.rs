//! Reads queues out of one node's logs, a block of records at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use tracing::subscriber::NoSubscriber;

use super::blocks::BLOCK_BYTES;
use super::error::Result;
use super::read_only_disk::ReadOnlyDisk;
use super::record::BackupRecord;
use super::snapshot::LogSnapshot;
use crate::broker::RecoveryError;
use crate::cluster::{ReplicaOwners, StoredLog};
use crate::id::QueueId;
use crate::queue::{ContentsItem, QueueContents, Transients};
use crate::store::{self, Store};
use crate::stream::StreamContents;

/// What one node can add to a backup. Nodes send this to each other as JSON.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// The term and index of the last entry of each complete replica on the node, by queue id.
    pub replicas: BTreeMap<u64, (u64, u64)>,
    /// The node could not write all of its transient messages to its logs.
    pub lacks_transient_messages: bool,
}

/// One shard's log, opened read-only.
struct SourceLog {
    store: Store,
    disk: ReadOnlyDisk,
}

impl SourceLog {
    fn raft_log(&mut self, owners: ReplicaOwners) -> Result<StoredLog> {
        Ok(StoredLog::read(owners, &mut self.store, &mut self.disk)?)
    }
}

/// The reader of one queue, of whichever type.
enum SourceContents {
    Queue(QueueContents),
    Stream(StreamContents),
}

impl SourceContents {
    fn next_record(&mut self, SourceLog { store, disk }: &mut SourceLog) -> Result<Option<BackupRecord>> {
        Ok(match self {
            Self::Queue(contents) => contents.next(store, disk)?.map(|item| match item {
                ContentsItem::Message(state, entry, message) => BackupRecord::of_message(state, &entry, &message),
                ContentsItem::Key { digest, seen_at } => BackupRecord::Key { digest, seen_at },
                ContentsItem::LastPublish { id, taken_at } => {
                    BackupRecord::LastPublish { session: id.publisher, sequence: id.sequence, taken_at }
                }
                ContentsItem::Unreadable { count } => BackupRecord::Unreadable { count },
            }),
            Self::Stream(contents) => contents.next(store, disk)?.map(BackupRecord::of_stream_item).or_else(|| {
                let count = std::mem::take(&mut contents.unreadable);
                (count > 0).then_some(BackupRecord::Unreadable { count })
            }),
        })
    }
}

/// Where this node has the messages of one queue.
struct QueueSource {
    /// The term and index of the last entry of the queue's Raft log.
    last_entry: (u64, u64),
    /// Whether this is a replica that has yet to catch up, or whose Raft log has a gap.
    is_incomplete: bool,
    log: usize,
    owners: ReplicaOwners,
}

/// All logs of one node, from which the wanted queues are read one after another.
pub struct StoredLogs {
    logs: Vec<SourceLog>,
    sources: BTreeMap<QueueId, QueueSource>,
    transients: Transients,
    wanted: VecDeque<QueueId>,
    /// The queue that is being read, and the index of its log.
    current: Option<(usize, SourceContents)>,
    _snapshot: Option<LogSnapshot>,
}

impl StoredLogs {
    pub fn of_snapshot(snapshot: LogSnapshot) -> Result<Self> {
        let logs = Self::open(snapshot.disks(), Transients::Included)?;
        Ok(Self { _snapshot: Some(snapshot), ..logs })
    }

    pub(super) fn open(disks: Vec<ReadOnlyDisk>, transients: Transients) -> Result<Self> {
        let mut logs = Vec::new();
        let mut sources = BTreeMap::<_, QueueSource>::new();
        for (index, mut disk) in disks.into_iter().enumerate() {
            // The store would log that it cuts off a torn tail, which here happens only in memory.
            let open = || Store::open(&mut disk, store::StoreConfig::default());
            let store = tracing::subscriber::with_default(NoSubscriber::new(), open);
            let mut log = SourceLog { store: store.map_err(|error| RecoveryError::Open(index, error))?, disk };
            let owners = log.store.lanes().map(|(lane_id, _)| ReplicaOwners::including(lane_id.owner).contents);
            for owners in BTreeSet::from_iter(owners).into_iter().map(ReplicaOwners::including) {
                if owners.log == ReplicaOwners::of_catalog().log {
                    continue;
                }
                let queue = ReplicaOwners::queue(owners.log);
                let raft_log = log.raft_log(owners)?;
                // A classic queue has no Raft log, and nor has the queue of a single node that is founding a cluster.
                let is_incomplete = !raft_log.is_complete && (raft_log.exists || owners.contents != queue.0);
                let source = QueueSource { last_entry: raft_log.last_entry(), is_incomplete, log: index, owners };
                // A crash can leave a former replica of a queue beside the present one.
                if sources.get(&queue).is_none_or(|other| other.last_entry < source.last_entry) {
                    sources.insert(queue, source);
                }
            }
            logs.push(log);
        }
        Ok(Self { logs, sources, transients, wanted: VecDeque::new(), current: None, _snapshot: None })
    }

    pub(super) fn catalog_log(&mut self) -> Result<StoredLog> {
        self.logs[0].raft_log(ReplicaOwners::of_catalog())
    }

    pub fn inventory(&self) -> Inventory {
        let replicas = self.sources.iter().filter(|(_, source)| !source.is_incomplete && source.last_entry.1 > 0);
        let replicas = replicas.map(|(queue, source)| (queue.0, source.last_entry)).collect();
        Inventory { replicas, lacks_transient_messages: false }
    }

    /// Adds to the queues that [`StoredLogs::next_block`] goes through.
    pub fn want(&mut self, queues: impl IntoIterator<Item = QueueId>) {
        self.wanted.extend(queues);
    }

    /// Reads the next block of records. It is empty once all wanted queues have been read.
    pub fn next_block(&mut self) -> Result<Vec<u8>> {
        let mut block = Vec::new();
        while block.len() < BLOCK_BYTES
            && let Some(record) = self.next_record()?
        {
            record.append_to(&mut block);
        }
        Ok(block)
    }

    pub(super) fn next_record(&mut self) -> Result<Option<BackupRecord>> {
        if let Some((index, contents)) = &mut self.current {
            match contents.next_record(&mut self.logs[*index])? {
                Some(record) => return Ok(Some(record)),
                None => self.current = None,
            }
        }
        while let Some(queue) = self.wanted.pop_front() {
            let Some(QueueSource { log, owners, is_incomplete, .. }) = self.sources.get(&queue) else { continue };
            let mut raft_log = self.logs[*log].raft_log(*owners)?;
            let SourceLog { store, disk } = &mut self.logs[*log];
            raft_log.replay(store);
            let contents = if let Some(mut contents) = StreamContents::open(owners.contents, store) {
                contents.unreadable += raft_log.unreadable;
                SourceContents::Stream(contents)
            } else {
                let mut contents = QueueContents::open(owners.contents, self.transients, store, disk)?;
                contents.count_unreadable(raft_log.unreadable);
                SourceContents::Queue(contents)
            };
            self.current = Some((*log, contents));
            return Ok(Some(BackupRecord::Queue { id: queue.0, is_incomplete: *is_incomplete }));
        }
        Ok(None)
    }
}
