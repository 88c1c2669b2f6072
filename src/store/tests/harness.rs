//! A store on a disk in memory that answers at once.

use std::ops::Range;

use super::model::StoreModel;
use crate::id::Millis;
use crate::store::{
    Disk, FileName, LaneEntry, LaneId, MemoryDisk, OpenError, RecordNote, Store, StoreConfig, StoreEvent,
};

pub const ORDERS: LaneId = LaneId { owner: 1, lane: 0 };
pub const AUDIT: LaneId = LaneId { owner: 2, lane: 0 };
pub const SEGMENT_BYTES: u64 = 64 << 10;

pub fn small_segments() -> StoreConfig {
    StoreConfig { segment_bytes: SEGMENT_BYTES, ..StoreConfig::default() }
}

/// Reads everything back, and checks the summaries against it. Also returns how many records were damaged.
pub fn contents(store: &mut Store, disk: &mut dyn Disk) -> (StoreModel, u64) {
    let mut model = StoreModel::default();
    let mut all_lost = 0;
    for (lane_id, summary) in store.lanes().collect::<Vec<_>>() {
        let mut from = summary.seqs.start;
        while from < summary.seqs.end {
            store.fetch(lane_id, from..summary.seqs.end, 100_000);
            store.drive(disk).unwrap();
            while let Some(event) = store.next_event() {
                if let StoreEvent::Fetched { until, records, lost, .. } = event {
                    model.0.extend(records.into_iter().map(|record| ((lane_id, record.seq), record)));
                    from = until;
                    all_lost += lost;
                }
            }
        }
        if all_lost == 0 {
            assert_eq!(summary.count, model.records(lane_id, 0..u64::MAX).count() as u64);
            assert_eq!(summary.weight, model.weight(lane_id, 0..u64::MAX));
        }
    }
    (model, all_lost)
}

/// A store, its disk and its clock.
pub struct TestLog {
    pub store: Store,
    pub disk: MemoryDisk,
    pub now: Millis,
    pub events: Vec<StoreEvent>,
}

impl TestLog {
    pub fn new() -> Self {
        Self::with(small_segments())
    }

    pub fn with(config: StoreConfig) -> Self {
        let mut disk = MemoryDisk::new(1);
        Self { store: Store::open(&mut disk, config).unwrap(), disk, now: 1, events: Vec::new() }
    }

    /// Appends records of 1,000 bytes.
    pub fn append(&mut self, lane_id: LaneId, count: u64) -> Range<u64> {
        let first = self.store.summary(lane_id).seqs.end;
        for _ in 0..count {
            let seq = self.store.reserve(lane_id);
            self.store.append(&[LaneEntry { lane_id, seq, weight: 1, note: RecordNote::new() }], &[&[seq as u8; 1000]]);
        }
        first..first + count
    }

    pub fn settle(&mut self, lane_id: LaneId, seqs: Range<u64>) {
        self.store.settle(lane_id, seqs.clone(), seqs.end - seqs.start);
    }

    /// Polls only when the store says that it has something to do.
    pub fn run_for(&mut self, millis: Millis) {
        let end = self.now + millis;
        while let Some(deadline) = self.store.next_deadline().filter(|deadline| *deadline <= end) {
            self.now = self.now.max(deadline);
            while let Some(request) = self.store.poll(self.now) {
                self.store.complete(request.id, self.disk.perform(request.operation));
            }
            self.events.extend(std::iter::from_fn(|| self.store.next_event()));
        }
        self.now = end;
    }

    pub fn stop(&mut self) {
        self.store.drive(&mut self.disk).unwrap();
    }

    pub fn restart(&mut self) -> Result<(), OpenError> {
        self.disk.crash();
        self.store = Store::open(&mut self.disk, small_segments())?;
        Ok(())
    }

    pub fn seqs(&mut self) -> Vec<u64> {
        contents(&mut self.store, &mut self.disk).0.0.into_keys().map(|(_, seq)| seq).collect()
    }

    pub fn segment_bytes(&mut self) -> u64 {
        self.disk.list().unwrap().iter().filter(|(file, _)| *file != FileName::Ballast).map(|(_, bytes)| bytes).sum()
    }
}
