//! Reads every stream of a data directory, and says which offsets it has and lacks.

use std::fmt;
use std::ops::Range;

use wire::stream::ChunkHeader;

use super::dump::StoredDirectory;
use super::error::{BackupError, Result};
use super::record::BackupRecord;
use super::summary::describe;
use crate::catalog::{Definition, QueueKind};
use crate::shard::DataDirectory;

/// How many gaps of one stream are named.
const NAMED_GAPS: usize = 20;

/// What a node has of one stream.
#[derive(Default)]
pub struct StreamReport {
    name: String,
    offsets: Option<Range<u64>>,
    gaps: Vec<Range<u64>>,
    messages: u64,
    sequences: u64,
    stored_offsets: u64,
    /// The records that are damaged, and the chunks that contradict their headers or the chunks before them.
    pub unreadable: u64,
}

impl StreamReport {
    fn add_chunk(&mut self, header: ChunkHeader) {
        let offsets = self.offsets.get_or_insert(header.first_offset..header.first_offset);
        if offsets.end < header.first_offset && self.gaps.len() < NAMED_GAPS {
            self.gaps.push(offsets.end..header.first_offset);
        }
        offsets.end = header.end_offset();
        self.messages += u64::from(header.records);
    }
}

impl fmt::Display for StreamReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: messages: {}", self.name, self.messages)?;
        if let Some(offsets) = &self.offsets {
            write!(out, ", from offset {} to {}", offsets.start, offsets.end - 1)?;
        }
        for gap in &self.gaps {
            write!(out, ", without {} to {}", gap.start, gap.end - 1)?;
        }
        write!(out, "; stored offsets: {}; publishers' sequences: {}", self.stored_offsets, self.sequences)?;
        if self.unreadable > 0 {
            write!(out, "; unreadable records: {}", self.unreadable)?;
        }
        Ok(())
    }
}

/// The reports are sorted by name. A stream of which this node has nothing has none.
pub fn report_streams(directory: &DataDirectory) -> Result<Vec<StreamReport>> {
    let StoredDirectory { mut logs, catalog, .. } = match StoredDirectory::read(directory) {
        Err(BackupError::NeverStarted | BackupError::NoCatalog) => return Ok(Vec::new()),
        stored => stored?,
    };
    let mut reports = Vec::new();
    for definition in catalog.definitions_without_mqtt() {
        let Definition::Queue(queue) = definition else { continue };
        if queue.definition.kind() != QueueKind::Stream {
            continue;
        }
        logs.want([queue.handle.id]);
        if logs.next_record()?.is_none() {
            continue;
        }
        let mut report = StreamReport { name: describe(&queue.definition), ..StreamReport::default() };
        while let Some(record) = logs.next_record()? {
            match record {
                BackupRecord::Chunk(chunk) => report.add_chunk(chunk.header()?),
                BackupRecord::PublisherSequence { .. } => report.sequences += 1,
                BackupRecord::StoredOffset { .. } => report.stored_offsets += 1,
                BackupRecord::Unreadable { count } => report.unreadable += count,
                _ => {}
            }
        }
        reports.push(report);
    }
    reports.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(reports)
}
