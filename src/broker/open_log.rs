//! Blocking access to the shards' logs, for recovery and for the commands that work on a stopped node.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread;

use super::journal;
use super::recovery::RecoveryError;
use crate::id::QueueId;
use crate::store::{self, Disk, LaneId, Record, Store, StoreEvent};

/// How much of a lane is read at once.
pub(super) const READ_BYTES: usize = 8 << 20;

/// One shard's log, opened for blocking reads and writes before the shards run.
pub(super) struct OpenLog<'a> {
    pub index: usize,
    disk: &'a mut (dyn Disk + Send),
    pub store: Store,
}

impl OpenLog<'_> {
    pub fn sync(&mut self) -> Result<(), RecoveryError> {
        self.store.drive(self.disk).map_err(|error| RecoveryError::Io(self.index, error))
    }

    /// Calls `take` with all live records of a lane, a batch at a time.
    pub fn read(
        &mut self,
        lane_id: LaneId,
        take: impl FnMut(Vec<Record>, &Store) -> Result<(), RecoveryError>,
    ) -> Result<(), RecoveryError> {
        self.read_part(lane_id, self.store.summary(lane_id).seqs, take)
    }

    pub fn read_part(
        &mut self,
        lane_id: LaneId,
        mut seqs: Range<u64>,
        mut take: impl FnMut(Vec<Record>, &Store) -> Result<(), RecoveryError>,
    ) -> Result<(), RecoveryError> {
        while !seqs.is_empty() {
            self.store.fetch(lane_id, seqs.clone(), READ_BYTES);
            self.sync()?;
            while let Some(event) = self.store.next_event() {
                match event {
                    StoreEvent::Fetched { lost: 1.., .. } => return Err(RecoveryError::Damaged(self.index)),
                    StoreEvent::Fetched { until, records, .. } => {
                        seqs.start = until;
                        take(records, &self.store)?;
                    }
                    StoreEvent::Safe(_) | StoreEvent::Failed(_) => {}
                }
            }
        }
        Ok(())
    }

    pub fn read_all(&mut self, lane_id: LaneId) -> Result<Vec<Record>, RecoveryError> {
        let mut all = Vec::new();
        self.read(lane_id, |records, _| {
            all.extend(records);
            Ok(())
        })?;
        Ok(all)
    }

    /// The lanes of each queue that has any.
    pub fn lanes_by_queue(&self) -> BTreeMap<QueueId, Vec<LaneId>> {
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for (lane_id, _) in self.store.lanes().filter(|(lane_id, _)| lane_id.owner != journal::DEFINITIONS.owner) {
            lanes.entry(QueueId(lane_id.owner)).or_default().push(lane_id);
        }
        lanes
    }
}

/// Opens all logs at once, each on a thread of its own.
pub(super) fn open_logs<'a, D: Disk + Send>(
    disks: &'a mut [D],
    config: &store::StoreConfig,
) -> Result<Vec<OpenLog<'a>>, RecoveryError> {
    let open = |index, disk: &'a mut D| {
        let store = Store::open(disk, config.clone()).map_err(|error| RecoveryError::Open(index, error))?;
        Ok(OpenLog { index, disk, store })
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            disks.iter_mut().enumerate().map(|(index, disk)| scope.spawn(move || open(index, disk))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
