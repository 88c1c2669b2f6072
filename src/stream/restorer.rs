//! Writes the [`StreamContents`](super::StreamContents) of one stream into a new log, from which the stream recovers
//! them when the broker starts. Chunks keep their offsets and times, and form segments by the stream's present settings.

use super::contents::{ChunkChecker, StreamItem};
use super::stream_writer::StreamWriter;
use crate::catalog::StreamSettings;
use crate::id::QueueId;
use crate::queue::RecoveredQueue;
use crate::store::Store;

/// Restores one stream from a backup.
pub struct StreamRestorer {
    stream: QueueId,
    settings: StreamSettings,
    checker: ChunkChecker,
    /// It is made when the first item is written.
    writer: Option<StreamWriter>,
}

impl StreamRestorer {
    pub fn new(stream: QueueId, settings: StreamSettings) -> Self {
        Self { stream, settings, checker: ChunkChecker::default(), writer: None }
    }

    /// Returns false, and writes nothing, for a chunk that is invalid or out of order. Without a store it only checks.
    #[must_use]
    pub fn add(&mut self, item: &StreamItem, store: Option<&mut Store>) -> bool {
        if matches!(item, StreamItem::Chunk(chunk) if !self.checker.accept(chunk)) {
            return false;
        }
        let Some(store) = store else { return true };
        let empty = || StreamWriter::recover(self.stream.0, self.settings, &RecoveredQueue::default(), store);
        let writer = self.writer.get_or_insert_with(empty);
        match item {
            StreamItem::Chunk(chunk) => _ = writer.log.append(chunk, &self.settings, store),
            StreamItem::Sequence(name, id) => writer.sequences.set(name, *id),
            StreamItem::Offset(name, offset) => writer.offsets.set(name, *offset),
        }
        writer.sequences.write(store);
        writer.offsets.write(store);
        true
    }
}
