//! Makes a single node's data directory from a backup.
//!
//! Messages go straight into the logs, so no limit or deduplication window can turn one away. The directory gets its
//! `format` file last, and no broker starts on it before that.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;

use super::blocks::BackupReader;
use super::error::{BackupError, Result};
use super::record::{BackupRecord, INVALID_CHUNK};
use super::restored_sessions::RestoredSessions;
use super::summary::{self, BackupSummary};
use crate::broker;
use crate::catalog::{Catalog, Definition, Overflow, PlacedQueue, QueueKind, QueueSettings, StreamSettings};
use crate::id::{Millis, QueueId};
use crate::message::mqtt::ExactlyOnceId;
use crate::queue::{MessageCount, MessageState, QueueEntry, Restorer};
use crate::shard::DataDirectory;
use crate::store::{self, FileDisk, Store};
use crate::stream::{StreamItem, StreamRestorer};

/// A log is synced whenever this much waits to be written.
const UNWRITTEN_BYTES: usize = 8 << 20;
/// A cluster has room for no higher queue id.
const QUEUE_IDS: std::ops::Range<u64> = 1..1 << 43;

/// What a restore reports to the operator.
#[derive(Default)]
pub struct RestoreReport {
    pub summary: BackupSummary,
    /// What the queues' own rules will do to restored messages once a broker starts.
    pub warnings: Vec<String>,
}

/// Reads a backup as [`restore`] does, and writes nothing.
pub fn check(input: impl Read, now: Millis) -> Result<RestoreReport> {
    BackupLoader::new(Vec::new(), now).load(BackupReader::open(input)?)
}

/// A restore that fails leaves no data behind.
pub fn restore(input: impl Read, data_dir: &Path, shards: usize, now: Millis) -> Result<RestoreReport> {
    let reader = BackupReader::open(input)?;
    let directory = DataDirectory::begin_restore(data_dir)?;
    let logs = (0..shards).map(|index| TargetLog::create(&directory.log(index))).collect::<Result<_>>();
    let restored = logs.and_then(|logs| BackupLoader::new(logs, now).load(reader));
    if restored.is_ok() {
        directory.finish_restore()?;
    } else {
        // The first error says more, and the next restore removes whatever this one leaves.
        let _ = directory.abandon_restore();
    }
    restored
}

/// One shard's log in the new data directory.
struct TargetLog {
    store: Store,
    disk: FileDisk,
}

impl TargetLog {
    fn create(directory: &Path) -> Result<Self> {
        let mut disk = FileDisk::open(directory)?;
        Ok(Self { store: Store::open(&mut disk, store::StoreConfig::default()).map_err(io::Error::other)?, disk })
    }

    fn sync(&mut self) -> io::Result<()> {
        self.store.drive(&mut self.disk)?;
        while self.store.next_event().is_some() {}
        Ok(())
    }
}

/// The queue that is being restored, with counts of the messages that its TTL and length limit will remove.
struct CurrentQueue {
    restorer: Restorer,
    name: String,
    settings: QueueSettings,
    expired: u64,
    /// The ready messages that have not expired.
    ready: MessageCount,
}

impl CurrentQueue {
    fn add(&mut self, (state, entry): (MessageState, QueueEntry), now: u64, store: Option<&mut Store>) {
        self.count(state, &entry, now);
        if let Some(store) = store {
            self.restorer.add_message(state, entry, store);
        }
    }

    fn count(&mut self, state: MessageState, entry: &QueueEntry, now: Millis) {
        match state {
            MessageState::Ready | MessageState::Waiting if entry.deadline <= now => self.expired += 1,
            MessageState::Ready => self.ready.add(entry),
            _ => {}
        }
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let Self { name, settings, expired, ready, .. } = self;
        let fate = if settings.dead_letter.is_some() { "dead-letter" } else { "drop" };
        let is_too_long =
            settings.overflow == Overflow::DropHead && settings.is_exceeded_by(ready.count, ready.body_bytes);
        let of_expiry = (*expired > 0).then(|| format!("{name} will {fate} messages whose TTL has ended: {expired}"));
        let of_length = is_too_long.then(|| {
            format!(
                "{name} will {fate} its oldest messages, because with those that were unacked it has {} ({} bytes), \
                 which is over its length limit",
                ready.count, ready.body_bytes
            )
        });
        of_expiry.into_iter().chain(of_length)
    }
}

/// Checks each record of a backup, and writes it to the new logs.
struct BackupLoader {
    catalog: Catalog,
    definitions: Vec<Definition>,
    queue_ids: HashSet<QueueId>,
    /// Queues are assigned to these logs in turn. There are none if the backup is only being checked.
    logs: Vec<TargetLog>,
    current_log: usize,
    /// At most one of these two is present.
    current: Option<CurrentQueue>,
    current_stream: Option<StreamRestorer>,
    sessions: RestoredSessions,
    restored: RestoreReport,
    now: Millis,
}

impl BackupLoader {
    fn new(logs: Vec<TargetLog>, now: Millis) -> Self {
        Self {
            catalog: Catalog::new(1, 1),
            definitions: Vec::new(),
            queue_ids: HashSet::default(),
            logs,
            current_log: 0,
            current: None,
            current_stream: None,
            sessions: RestoredSessions::default(),
            restored: RestoreReport::default(),
            now,
        }
    }

    fn load(mut self, mut reader: BackupReader<impl Read>) -> Result<RestoreReport> {
        while let Some(record) = reader.next_record()? {
            self.restored.summary.add(&record)?;
            self.take(record)?;
            if let Some(log) = self.logs.get_mut(self.current_log)
                && log.store.unwritten_bytes() >= UNWRITTEN_BYTES
            {
                log.sync()?;
            }
        }
        self.end_queue();
        for definition in &mut self.definitions {
            if let Definition::MqttSession(session) = definition {
                self.sessions.adjust(Arc::make_mut(session), self.now);
            }
        }
        if let (shards, Some(first)) = (self.logs.len(), self.logs.first_mut()) {
            broker::write_journal(&self.definitions, shards, &mut first.store);
        }
        self.logs.iter_mut().try_for_each(TargetLog::sync)?;
        Ok(self.restored)
    }

    fn take(&mut self, record: BackupRecord) -> Result<()> {
        let store = self.logs.get_mut(self.current_log).map(|log| &mut log.store);
        match (record, &mut self.current) {
            (BackupRecord::Definition(fields), _) => self.define(summary::decode(&fields)?)?,
            (BackupRecord::Queue { .. }, _) => self.begin_queue()?,
            (BackupRecord::Message(record), Some(current)) => current.add(record.into_entry(0)?, self.now, store),
            (BackupRecord::ReleasedMessage(record, releases), Some(current)) => {
                current.add(record.into_entry(releases)?, self.now, store)
            }
            (BackupRecord::Key { digest, seen_at }, Some(current)) => {
                if let Some(store) = store {
                    current.restorer.add_deduplication_key(digest, seen_at, store);
                }
            }
            (BackupRecord::LastPublish { session, sequence, taken_at }, Some(current)) => {
                let id = ExactlyOnceId { publisher: session, sequence };
                self.sessions.note_taken(id);
                if let Some(store) = store {
                    current.restorer.add_last_publish(id, taken_at, store);
                }
            }
            (BackupRecord::Chunk(chunk), _) => self.add_to_stream(&chunk.to_item()?)?,
            (BackupRecord::PublisherSequence { publisher, publishing_id }, _) => {
                self.add_to_stream(&StreamItem::Sequence(publisher.as_str().into(), publishing_id))?
            }
            (BackupRecord::StoredOffset { name, offset }, _) => {
                self.add_to_stream(&StreamItem::Offset(name.as_str().into(), offset))?
            }
            _ => {}
        }
        Ok(())
    }

    fn add_to_stream(&mut self, item: &StreamItem) -> Result<()> {
        let store = self.logs.get_mut(self.current_log).map(|log| &mut log.store);
        let is_added = self.current_stream.as_mut().is_some_and(|restorer| restorer.add(item, store));
        if is_added { Ok(()) } else { Err(INVALID_CHUNK) }
    }

    fn define(&mut self, definition: Definition) -> Result<()> {
        if let Definition::Queue(PlacedQueue { handle, .. }) = &definition
            && !(QUEUE_IDS.contains(&handle.id.0) && self.queue_ids.insert(handle.id))
        {
            return Err(BackupError::Invalid("a queue with an impossible or repeated id"));
        }
        if !self.catalog.restore(&definition) {
            return Err(BackupError::Invalid("a definition that is repeated, or depends on one that it lacks"));
        }
        self.definitions.push(definition);
        Ok(())
    }

    fn begin_queue(&mut self) -> Result<()> {
        self.end_queue();
        let PlacedQueue { handle, definition } = self.restored.summary.current()?;
        let policies = self.catalog.topology(&definition.vhost).map(|it| it.policies().for_queue(definition));
        let policies = policies.unwrap_or_default();
        self.current_log = (self.current_log + 1) % self.logs.len().max(1);
        if definition.kind() == QueueKind::Stream {
            self.current_stream = Some(StreamRestorer::new(handle.id, StreamSettings::of(definition, &policies)));
            return Ok(());
        }
        let settings = QueueSettings::of(definition, &policies);
        self.current = Some(CurrentQueue {
            restorer: Restorer::new(handle.id, &settings, self.now),
            name: summary::describe(definition),
            settings,
            expired: 0,
            ready: MessageCount::default(),
        });
        Ok(())
    }

    fn end_queue(&mut self) {
        self.current_stream = None;
        let Some(current) = self.current.take() else { return };
        self.restored.warnings.extend(current.warnings());
        if let Some(log) = self.logs.get_mut(self.current_log) {
            current.restorer.finish(&mut log.store);
        }
    }
}
