//! Finds the chunk with an offset or a time, by a binary search within one segment. Each step reads one chunk.

use std::ops::Range;

use wire::stream::ChunkHeader;

use super::stream_log::{ChunkBoundary, StreamLog};
use crate::command::ReadFrom;
use crate::store::Store;

/// A search for the first chunk that a consumer wants. No chunk before `low` is wanted, and all from `high` on are.
#[derive(Debug)]
pub struct Seek {
    from: ReadFrom,
    low: u64,
    high: ChunkBoundary,
}

impl Seek {
    pub fn new(from: ReadFrom, log: &StreamLog) -> Self {
        let Range { start, end } = log.segment_for(from);
        Self { from, low: start.seq, high: end }
    }

    /// The seq of the chunk to look at next, or else the result.
    pub fn next_probe(&mut self, log: &StreamLog, store: &Store) -> Result<u64, ChunkBoundary> {
        // A change of leader leaves a gap in the seqs.
        while self.low < self.high.seq {
            let middle = self.low.midpoint(self.high.seq);
            match log.first_committed_in(middle..self.high.seq, store) {
                Some(seq) => return Ok(seq),
                None => self.high.seq = middle,
            }
        }
        Err(self.high)
    }

    pub fn narrow(&mut self, seq: u64, header: &ChunkHeader) {
        let is_wanted = match self.from {
            ReadFrom::Offset(offset) => header.end_offset() > offset,
            ReadFrom::Time(time) => header.timestamp >= time,
            _ => true,
        };
        if is_wanted {
            self.high = ChunkBoundary { seq, offset: header.first_offset };
        } else {
            self.low = seq + 1;
        }
    }

    /// The chunk at `seq` cannot be read, so the result may lie on either side of it. The search goes on below, and its
    /// result may then be too early.
    pub fn pass_over(&mut self, seq: u64) {
        self.high = ChunkBoundary { seq, offset: 0 };
    }
}
