//! What a backup holds and lacks, for the operator to read.

use std::fmt;

use foldhash::HashMap;
use serde::Serialize;

use super::error::{BackupError, Result};
use super::record::BackupRecord;
use crate::catalog::{Definition, PlacedQueue, QueueDefinition, QueueKind};

/// Counts the records of a backup as they are written or read.
#[derive(Debug, Default, Serialize)]
pub struct BackupSummary {
    pub definitions: u64,
    pub messages: u64,
    pub mqtt_sessions: u64,
    pub retained_messages: u64,
    /// The queues that were left out because they would not survive a restart.
    pub left_out: Vec<String>,
    /// What the backup lacks or may lack.
    pub missing: Vec<String>,
    #[serde(skip)]
    pub has_met_damage: bool,
    /// The queues whose messages have yet to come, by id.
    #[serde(skip)]
    unread: HashMap<u64, PlacedQueue>,
    #[serde(skip)]
    current: Option<PlacedQueue>,
}

impl BackupSummary {
    /// Counts one record. Fails if the record is out of order.
    pub fn add(&mut self, record: &BackupRecord) -> Result<()> {
        match record {
            BackupRecord::Definition(fields) => match decode(fields)? {
                Definition::MqttSession(_) => self.mqtt_sessions += 1,
                Definition::Retained(_) => self.retained_messages += 1,
                definition => {
                    self.definitions += 1;
                    if let Definition::Queue(queue) = definition {
                        self.unread.insert(queue.handle.id.0, queue);
                    }
                }
            },
            BackupRecord::Queue { id, is_incomplete } => {
                self.current =
                    Some(self.unread.remove(id).ok_or(BackupError::Invalid("an unknown or repeated queue"))?);
                if *is_incomplete {
                    let queue = describe(&self.current()?.definition);
                    self.missing.push(format!("perhaps any message of {queue}, whose replica is not complete"));
                }
            }
            BackupRecord::Message(_) | BackupRecord::ReleasedMessage(..) => {
                self.expect_kind(|kind| kind != QueueKind::Stream)?;
                self.messages += 1;
            }
            BackupRecord::Key { .. } | BackupRecord::LastPublish { .. } => {
                self.expect_kind(|kind| kind != QueueKind::Stream)?
            }
            BackupRecord::Chunk(chunk) => {
                self.expect_kind(|kind| kind == QueueKind::Stream)?;
                self.messages += u64::from(chunk.header()?.records);
            }
            BackupRecord::PublisherSequence { .. } | BackupRecord::StoredOffset { .. } => {
                self.expect_kind(|kind| kind == QueueKind::Stream)?
            }
            BackupRecord::Unreadable { count } => {
                let queue = describe(&self.current()?.definition);
                self.missing.push(format!("{count} of the records of {queue}, which are damaged on disk"));
                self.has_met_damage = true;
            }
            BackupRecord::LeftOut(what) => self.left_out.push(what.clone()),
            BackupRecord::Missing(what) => self.missing.push(what.clone()),
            BackupRecord::Start { .. } | BackupRecord::Abandoned(_) | BackupRecord::End => {}
        }
        Ok(())
    }

    fn expect_kind(&self, fits: fn(QueueKind) -> bool) -> Result<()> {
        let kind = self.current()?.definition.kind();
        if fits(kind) { Ok(()) } else { Err(BackupError::Invalid("a record that does not fit the type of its queue")) }
    }

    /// The queue that the last [`BackupRecord::Queue`] named.
    pub(super) fn current(&self) -> Result<&PlacedQueue> {
        self.current.as_ref().ok_or(BackupError::Invalid("a message that belongs to no queue"))
    }
}

impl fmt::Display for BackupSummary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "definitions: {}; messages: {}", self.definitions, self.messages)?;
        if self.mqtt_sessions + self.retained_messages > 0 {
            write!(out, "; MQTT sessions: {}; retained messages: {}", self.mqtt_sessions, self.retained_messages)?;
        }
        self.left_out.iter().try_for_each(|what| write!(out, "\nleft out: {what}"))?;
        self.missing.iter().try_for_each(|what| write!(out, "\nmissing: {what}"))
    }
}

pub(super) fn decode(fields: &[u8]) -> Result<Definition> {
    Definition::decode(fields).ok_or(BackupError::Invalid("a definition that this version cannot read"))
}

/// Names are quoted with their control characters escaped, since a client may have chosen them.
pub(super) fn describe(queue: &QueueDefinition) -> String {
    if queue.is_deleted() {
        return format!("a deleted queue in vhost '{}'", queue.vhost.escape_debug());
    }
    let kind = if queue.kind() == QueueKind::Stream { "stream" } else { "queue" };
    let (kind, name) = queue.delaying_exchange().map_or((kind, &*queue.name), |name| ("delayed exchange", name));
    format!("{kind} '{}' in vhost '{}'", name.escape_debug(), queue.vhost.escape_debug())
}
