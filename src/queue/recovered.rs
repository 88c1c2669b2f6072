//! What the log has of a queue at the start.

use super::clock::ClockNote;
use super::counts::Counts;
use super::courier::Courier;
use super::entry::Place;
use super::keys::Keys;
use super::lane::Lane;
use super::ready::Ready;
use crate::store::{Record, Store, StreamId, Summary};

#[derive(Debug, Default)]
pub struct Recovered {
    pub lanes: Vec<(Lane, Summary)>,
    /// There may be millions of these two, so they are built while their records are read.
    pub(super) counts: Counts,
    pub(super) keys: Keys,
    /// The seqs of the counts that a later one has replaced, or whose messages are gone.
    pub(super) stale_counts: Vec<u64>,
    /// The records of the other lanes for which [`Recovered::is_read_at_start`] holds.
    pub(super) records: Vec<(Lane, Record)>,
}

impl Recovered {
    pub fn is_read_at_start(lane: Lane) -> bool {
        matches!(lane, Lane::DELIVERED | Lane::DEADLINES | Lane::COUNTS | Lane::KEYS | Lane::CLOCK)
    }

    /// Takes the next record of a stream that is read at the start.
    pub fn add(&mut self, stream: StreamId, record: &Record, store: &Store) {
        match Lane(stream.lane) {
            Lane::COUNTS => {
                let is_live = |place: Place| store.is_live(StreamId { lane: place.lane.0, ..stream }, place.seq);
                self.stale_counts.extend(self.counts.recover(record, is_live));
            }
            Lane::KEYS => self.keys.recover(record),
            lane => self.records.push((lane, record.clone())),
        }
    }

    /// Whether it is all ready messages without deadlines or counts.
    pub(super) fn is_plain(&self) -> bool {
        self.lanes.iter().all(|(lane, _)| Ready::holds(*lane))
            && self.counts.is_empty()
            && self.stale_counts.is_empty()
            && self.keys.is_empty()
            && self.records.iter().all(|(lane, _)| matches!(*lane, Lane::DELIVERED | Lane::CLOCK))
    }

    /// All that a deleted queue goes on with.
    pub(super) fn only_dead_letters(&self) -> Self {
        Self {
            lanes: self.lanes.iter().filter(|(lane, _)| Courier::keeps(*lane)).cloned().collect(),
            ..Self::default()
        }
    }

    /// A crash may have left the note that the last one replaces.
    pub(super) fn clock_note(&self) -> Option<ClockNote> {
        self.records_in(Lane::CLOCK).filter_map(ClockNote::decode).last()
    }

    pub(super) fn records_in(&self, lane: Lane) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |(found_in, _)| *found_in == lane).map(|(_, record)| record)
    }
}
