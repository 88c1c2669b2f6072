//! Reading a log that no shard is using, with blocking calls.

use std::io;
use std::ops::Range;

use super::disk::Disk;
use super::record::{LaneId, Record, StoreEvent};
use super::state::Store;

impl Store {
    /// Takes the first live records off `seqs`: about `max_bytes` of them, and at least one if any is intact. Also
    /// returns how many damaged records it has passed.
    pub fn read_next(
        &mut self,
        stream: LaneId,
        seqs: &mut Range<u64>,
        max_bytes: usize,
        disk: &mut dyn Disk,
    ) -> io::Result<(Vec<Record>, u64)> {
        let (mut intact, mut damaged) = (Vec::new(), 0);
        while intact.is_empty() && !seqs.is_empty() {
            self.fetch(stream, seqs.clone(), max_bytes);
            self.drive(disk)?;
            while let Some(event) = self.next_event() {
                if let StoreEvent::Fetched { until, records, lost, .. } = event {
                    (seqs.start, intact, damaged) = (until, records, damaged + lost);
                }
            }
        }
        Ok((intact, damaged))
    }

    /// Hands over every intact record of a stream. Returns how many are damaged.
    pub fn read_each(&mut self, stream: LaneId, disk: &mut dyn Disk, mut take: impl FnMut(Record)) -> io::Result<u64> {
        let (mut seqs, mut damaged) = (self.summary(stream).seqs, 0);
        while !seqs.is_empty() {
            let (records, passed) = self.read_next(stream, &mut seqs, usize::MAX, disk)?;
            records.into_iter().for_each(&mut take);
            damaged += passed;
        }
        Ok(damaged)
    }
}
