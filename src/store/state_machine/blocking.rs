//! Blocking calls, for a log that no shard is running: at a start, at a stop, and in offline tools.

use std::io;
use std::ops::Range;

use super::store::Store;
use crate::store::disk::{Disk, DiskRequest};
use crate::store::record::{LaneId, Record, StoreEvent};

impl Store {
    /// Reads the first live records of `seqs`, and removes their seqs from the range. It returns about `max_bytes` of
    /// records, at least one if any is intact, and the number of damaged records that it has skipped.
    pub fn read_next(
        &mut self,
        lane_id: LaneId,
        seqs: &mut Range<u64>,
        max_bytes: usize,
        disk: &mut dyn Disk,
    ) -> io::Result<(Vec<Record>, u64)> {
        let mut intact = Vec::new();
        let mut damaged = 0;
        while intact.is_empty() && !seqs.is_empty() {
            self.fetch(lane_id, seqs.clone(), max_bytes);
            self.drive(disk)?;
            while let Some(event) = self.next_event() {
                if let StoreEvent::Fetched { until, records, lost, .. } = event {
                    seqs.start = until;
                    intact = records;
                    damaged += lost;
                }
            }
        }
        Ok((intact, damaged))
    }

    /// Calls `take` with every intact record of a lane. Returns how many records are damaged.
    pub fn read_each(&mut self, lane_id: LaneId, disk: &mut dyn Disk, mut take: impl FnMut(Record)) -> io::Result<u64> {
        let mut seqs = self.summary(lane_id).seqs;
        let mut damaged = 0;
        while !seqs.is_empty() {
            let (records, passed) = self.read_next(lane_id, &mut seqs, usize::MAX, disk)?;
            for record in records {
                take(record);
            }
            damaged += passed;
        }
        Ok(damaged)
    }

    /// Blocks until all is synced and every fetch is answered. No request from [`Self::poll`] may be outstanding.
    pub fn drive(&mut self, disk: &mut dyn Disk) -> io::Result<()> {
        if self.writer.is_busy() || self.fetches.is_busy() || self.compactor.is_busy() {
            return Err(io::Error::other("the store still awaits the result of a request"));
        }
        self.request_sync();
        self.fetches.retry();
        while let Some(DiskRequest { id, operation }) = self.poll_fetches(true).or_else(|| self.flush()) {
            let result = disk.perform(operation);
            self.take_result(id, result.as_ref());
            result?;
        }
        Ok(())
    }

    /// Syncs everything, and then an empty batch that records this. Damage to the last records can then not be mistaken
    /// for a torn tail.
    fn flush(&mut self) -> Option<DiskRequest> {
        self.writer.expedite();
        self.poll_writer().or_else(|| {
            if self.tail.ends_with_sync_marker() {
                return None;
            }
            self.tail.close(&mut self.lanes, &mut self.writer);
            self.poll_writer()
        })
    }
}
