//! Gathers what is published to a stream into chunks, leaves out duplicates, and appends the chunks to the log.
//!
//! A chunk and the sequences of its publishers are written atomically, so no crash makes a stream store a message twice,
//! or take a new one for a duplicate.

use wire::codec::Writer;
use wire::stream::PublishedEntries;

use super::chunk::{Chunk, OpenChunk};
use super::stream_log::StreamLog;
use super::stream_write::StreamWrite;
use super::tracking::TrackedValues;
use crate::catalog::StreamSettings;
use crate::message::Message;
use crate::message::amqp10::put_sections_before_body;
use crate::queue::{QueueLane, RecoveredQueue, ShardStorage};
use crate::store::Store;

/// A chunk is larger than this only if it has a single entry.
const CHUNK_BYTES: u64 = 256 << 10;
/// Small segments make chunks smaller, down to this size. That bounds the number of chunks for one write.
const LEAST_CHUNK_BYTES: u64 = 1 << 10;
/// A write with filter values joins no chunk that has this many entries, because a filter can only leave out whole chunks.
const FILTERED_CHUNK_ENTRIES: u16 = 64;
const FILTER_VALUE_HEADER: &str = "x-stream-filter-value";

#[derive(Debug)]
pub struct StreamWriter {
    pub settings: StreamSettings,
    pub log: StreamLog,
    pub sequences: TrackedValues,
    pub offsets: TrackedValues,
    open: Option<OpenChunk>,
    /// The size of the last chunk, which the next will probably have too.
    expected_bytes: usize,
    /// The chunks, with their seqs, that have been appended since [`StreamWriter::flush`] last returned.
    appended: Vec<(u64, Chunk)>,
}

impl StreamWriter {
    pub fn recover(owner: u64, settings: StreamSettings, recovered: &RecoveredQueue, store: &Store) -> Self {
        let log = StreamLog::recover(owner, recovered, store);
        let [sequences, offsets] = [QueueLane::STREAM_SEQUENCES, QueueLane::STREAM_OFFSETS]
            .map(|lane| TrackedValues::recover(log.lane_id(lane), recovered.records_in(lane)));
        Self { settings, log, sequences, offsets, open: None, expected_bytes: 0, appended: Vec::new() }
    }

    /// Takes an ordinary message or a [`StreamWrite`], and returns how many messages that has added.
    pub fn write(&mut self, message: &Message, storage: &mut ShardStorage) -> u64 {
        match StreamWrite::of(message) {
            Some(StreamWrite::Entries { publisher, entries }) => self.add_entries(publisher, entries, storage),
            Some(StreamWrite::Offset { name, offset }) => {
                self.offsets.set(name, offset);
                0
            }
            None => {
                self.add_message(message, storage);
                1
            }
        }
    }

    fn most_chunk_bytes(&self) -> usize {
        self.settings.segment_bytes.clamp(LEAST_CHUNK_BYTES, CHUNK_BYTES) as usize
    }

    fn open_chunk(&mut self) -> &mut OpenChunk {
        self.open.get_or_insert_with(|| OpenChunk::new(self.settings.filter_bytes, self.expected_bytes))
    }

    /// As in RabbitMQ, a message of any protocol is stored as one of AMQP 1.0.
    fn add_message(&mut self, message: &Message, storage: &mut ShardStorage) {
        let most_bytes = self.most_chunk_bytes();
        if !self.open_chunk().has_room(message.weight(), most_bytes) {
            self.append(storage);
        }
        let filter_value = message.headers().get(FILTER_VALUE_HEADER).and_then(|value| value.as_string());
        self.open_chunk().add(1, filter_value, |out| {
            out.u32(0);
            let start = out.len();
            let body_at = put_sections_before_body(out, message, false);
            out.extend_from_slice(&message.body()[body_at..]);
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        });
    }

    fn add_entries(&mut self, publisher: &str, entries: PublishedEntries<'_>, storage: &mut ShardStorage) -> u64 {
        let (most_bytes, is_named) = (self.most_chunk_bytes(), !publisher.is_empty());
        if entries.has_filter_values && self.open.as_ref().is_some_and(|it| it.entry_count() >= FILTERED_CHUNK_ENTRIES)
        {
            self.append(storage);
        }
        let mut sequence = self.sequences.get(publisher);
        let mut added = 0;
        for published in entries.map_while(Result::ok) {
            let records = published.entry.records();
            if records == 0 || is_named && Some(published.publishing_id) <= sequence {
                continue;
            }
            if !self.open_chunk().has_room(published.encoded.len(), most_bytes) {
                self.note_sequence(publisher, sequence);
                self.append(storage);
            }
            self.open_chunk().add(records, published.filter_value, |out| out.extend_from_slice(published.encoded));
            sequence = Some(published.publishing_id);
            added += u64::from(records);
        }
        self.note_sequence(publisher, sequence);
        added
    }

    fn note_sequence(&mut self, publisher: &str, sequence: Option<u64>) {
        if let Some(sequence) = sequence.filter(|_| !publisher.is_empty() && sequence != self.sequences.get(publisher))
        {
            self.sequences.set(publisher, sequence);
        }
    }

    /// Writes all that is only in memory, and returns the chunks that are new since the last call, with their seqs.
    pub fn flush(&mut self, storage: &mut ShardStorage) -> impl Iterator<Item = (u64, Chunk)> {
        if self.open.is_some() || self.offsets.has_unwritten() {
            self.append(storage);
        }
        std::mem::take(&mut self.appended).into_iter()
    }

    fn append(&mut self, storage: &mut ShardStorage) {
        // A seek relies on times that never fall, even if the clock is set back.
        let timestamp = storage.wall_time().max(self.log.last().map_or(0, |last| last.timestamp));
        storage.store.atomically(|store| {
            if let Some(open) = self.open.take() {
                self.expected_bytes = open.data_bytes().min(CHUNK_BYTES as usize);
                let chunk = open.finish(self.log.end().offset, timestamp);
                self.appended.push((self.log.append(&chunk, &self.settings, store), chunk));
            }
            self.sequences.write(store);
            self.offsets.write(store);
        });
        self.log.request_commit(&mut storage.store);
    }
}
