//! What the log has of a queue at the start.

use super::clock::ClockNote;
use super::courier::Courier;
use super::lane::Lane;
use super::ready::Ready;
use crate::store::{Record, Summary};

#[derive(Debug, Default)]
pub struct Recovered {
    pub lanes: Vec<(Lane, Summary)>,
    /// The records of the lanes for which [`Recovered::is_read_at_start`] holds.
    pub records: Vec<(Lane, Record)>,
}

impl Recovered {
    pub fn is_read_at_start(lane: Lane) -> bool {
        matches!(lane, Lane::DELIVERED | Lane::DEADLINES | Lane::COUNTS | Lane::KEYS | Lane::CLOCK)
    }

    /// Whether it is all ready messages without deadlines or counts.
    pub(super) fn is_plain(&self) -> bool {
        self.lanes.iter().all(|(lane, _)| Ready::holds(*lane))
            && self.records.iter().all(|(lane, _)| matches!(*lane, Lane::DELIVERED | Lane::CLOCK))
    }

    /// All that a deleted queue goes on with.
    pub(super) fn only_dead_letters(&self) -> Self {
        Self {
            lanes: self.lanes.iter().filter(|(lane, _)| Courier::keeps(*lane)).cloned().collect(),
            records: Vec::new(),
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
