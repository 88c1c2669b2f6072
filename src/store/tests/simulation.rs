//! Random use of a store on a faulty disk, compared with the model.
//!
//! `STORE_SEEDS=first..end` chooses the runs. Each has a dozen crashes.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use fastrand::Rng;

use super::harness::contents;
use super::model::{ModelChange, StoreModel};
use crate::id::Millis;
use crate::store::{
    Disk, DiskOperation, DiskRequest, DiskRequestId, LaneEntry, LaneId, LogPosition, MemoryDisk, Store, StoreConfig,
    StoreEvent, salvage, verify,
};

const CRASHES: usize = 12;

fn seeds() -> Range<u64> {
    let seeds = std::env::var("STORE_SEEDS").unwrap_or("0..24".to_owned());
    let (first, end) = seeds.split_once("..").expect("STORE_SEEDS is a range");
    first.parse().unwrap()..end.parse().unwrap()
}

/// One seeded run.
struct StoreSimulation {
    rng: Rng,
    config: StoreConfig,
    disk: MemoryDisk,
    store: Store,
    now: Millis,
    /// Requests that the disk has not begun, and results that the store has not heard.
    requests: Vec<DiskRequest>,
    results: Vec<(DiskRequestId, io::Result<Bytes>)>,
    fetches: Vec<(LaneId, Range<u64>)>,
    model: StoreModel,
    /// The state at the last start, and the changes since. A crash must keep the first `safe_changes` of them.
    base: StoreModel,
    changes: Vec<ModelChange>,
    safe_changes: usize,
    positions: Vec<(LogPosition, usize)>,
    /// A deliberate fault: these operations are reported as done without being done.
    skips: fn(&DiskOperation) -> bool,
}

impl StoreSimulation {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut disk = MemoryDisk::new(seed);
        let config = StoreConfig {
            segment_bytes: 8 << rng.u32(10..15),
            garbage_percent: rng.u8(10..90),
            sync_interval_millis: (seed % 4 == 3).then(|| rng.u64(..500)),
        };
        disk.die_after(Some(rng.u64(..12)));
        drop(Store::open(&mut disk, config.clone()));
        disk.crash();
        Self {
            store: Store::open(&mut disk, config.clone()).unwrap(),
            rng,
            config,
            disk,
            now: 0,
            requests: Vec::new(),
            results: Vec::new(),
            fetches: Vec::new(),
            model: StoreModel::default(),
            base: StoreModel::default(),
            changes: Vec::new(),
            safe_changes: 0,
            positions: Vec::new(),
            skips: |_| false,
        }
    }

    fn run(&mut self) {
        for _ in 0..CRASHES {
            for _ in 0..self.rng.usize(..600) {
                self.step();
            }
            if self.rng.u8(..8) == 0 {
                self.stop();
            }
            self.crash();
        }
    }

    fn step(&mut self) {
        let lane_id = self.any_lane();
        match self.rng.u8(..100) {
            0..24 => {
                let lanes = [1, 1, 2, 4][self.rng.usize(..4)];
                self.append(lanes);
            }
            // A burst makes a batch that is worth regrouping, or writing past the cache.
            24 => {
                for _ in 0..self.rng.u8(..30) {
                    let lanes = if self.rng.u8(..20) == 0 { 2 } else { 1 };
                    self.append(lanes);
                }
            }
            25..40 => {
                let seqs = self.any_seqs(lane_id);
                self.store.settle(lane_id, seqs.clone(), self.model.weight(lane_id, seqs.clone()));
                self.change(ModelChange::Settle(lane_id, seqs));
            }
            40 if self.rng.bool() => {
                self.store.drop_lane(lane_id);
                self.fetches.retain(|fetch| fetch.0 != lane_id);
                self.change(ModelChange::Settle(lane_id, 0..u64::MAX));
            }
            41..48 => {
                let seqs = self.any_seqs(lane_id);
                if !self.fetches.iter().any(|fetch| (fetch.0, fetch.1.start) == (lane_id, seqs.start)) {
                    self.store.fetch(lane_id, seqs.clone(), self.rng.usize(..20_000));
                    self.fetches.push((lane_id, seqs));
                }
            }
            48..56 => self.positions.push((self.store.request_sync(), self.changes.len())),
            56..62 => self.now += [1, 30, 1100][self.rng.usize(..3)],
            62 => self.disk.fail_syncs(self.rng.u8(..3) == 0),
            63 => {
                self.disk.set_capacity((self.rng.u8(..3) == 0).then(|| self.disk.used_bytes() + self.rng.u64(..9000)))
            }
            _ => {
                for _ in 0..self.rng.u8(1..8) {
                    self.work();
                }
            }
        }
        self.turn();
        let summary = self.store.summary(lane_id);
        assert_eq!(summary.count, self.model.records(lane_id, summary.seqs.clone()).count() as u64);
        assert_eq!(summary.weight, self.model.weight(lane_id, 0..u64::MAX));
    }

    fn any_lane(&mut self) -> LaneId {
        LaneId { owner: self.rng.u64(..3), lane: self.rng.u64(..2) }
    }

    fn any_seqs(&mut self, lane_id: LaneId) -> Range<u64> {
        let seqs = self.store.summary(lane_id).seqs;
        let start = if self.rng.bool() { seqs.start } else { self.rng.u64(seqs.start.saturating_sub(2)..=seqs.end) };
        start..start + [1, 1, 1, 3, 8, 40][self.rng.usize(..6)]
    }

    fn append(&mut self, lanes: usize) {
        let mut lane_entries = Vec::new();
        for _ in 0..lanes {
            let lane_id = self.any_lane();
            let note = (0..self.rng.u8(..=48)).collect();
            lane_entries.push(LaneEntry {
                lane_id,
                seq: self.store.reserve(lane_id),
                weight: self.rng.u32(..1000),
                note,
            });
        }
        let longest = [10, 500, 500, 6000][self.rng.usize(..4)];
        let mut payload = vec![0; self.rng.usize(..longest)];
        self.rng.fill(&mut payload);
        let LaneEntry { lane_id, seq, weight, .. } = lane_entries[0];
        let is_settled_early = self.rng.u8(..10) == 0;
        if is_settled_early {
            self.store.settle(lane_id, seq..seq + 1, weight.into());
        }
        let (head, body) = payload.split_at(payload.len() / 3);
        self.store.append(&lane_entries, &[head, body]);
        self.change(ModelChange::Append(lane_entries, payload.into()));
        if is_settled_early {
            self.change(ModelChange::Settle(lane_id, seq..seq + 1));
        }
    }

    fn change(&mut self, change: ModelChange) {
        self.model.apply(&change);
        self.changes.push(change);
    }

    /// Carries out any one request, and reports any one result.
    fn work(&mut self) {
        if !self.requests.is_empty() {
            let DiskRequest { id, operation } = self.requests.swap_remove(self.rng.usize(..self.requests.len()));
            let result = match operation {
                _ if (self.skips)(&operation) => Ok(Bytes::new()),
                _ if self.rng.u8(..100) == 0 => Err(io::Error::other("a passing fault")),
                _ => self.disk.perform(operation),
            };
            self.results.push((id, result));
        }
        if !self.results.is_empty() && self.rng.u8(..4) > 0 {
            let (id, result) = self.results.swap_remove(self.rng.usize(..self.results.len()));
            self.store.complete(id, result);
        }
        self.turn();
    }

    fn turn(&mut self) {
        let is_due = self.store.next_deadline().is_some_and(|deadline| deadline <= self.now);
        while let Some(request) = self.store.poll(self.now) {
            assert!(is_due, "the deadline did not announce {:?}", request.id);
            self.requests.push(request);
        }
        while let Some(event) = self.store.next_event() {
            self.check(event);
        }
    }

    fn check(&mut self, event: StoreEvent) {
        match event {
            StoreEvent::Fetched { lane_id, from, until, records, lost } => {
                let asked = self.fetches.iter().position(|fetch| (fetch.0, fetch.1.start) == (lane_id, from));
                let (_, seqs) = self.fetches.swap_remove(asked.expect("an answer has a question"));
                assert!(from < until && until <= seqs.end && lost == 0);
                assert!(records.iter().eq(self.model.records(lane_id, from..until)));
                assert_eq!(records.is_empty(), self.model.records(lane_id, seqs).next().is_none());
            }
            StoreEvent::Safe(safe) if self.config.sync_interval_millis.is_none() => {
                let covered = self.positions.iter().rfind(|(position, _)| *position <= safe);
                self.safe_changes = covered.map_or(self.safe_changes, |(_, changes)| *changes);
            }
            StoreEvent::Safe(_) | StoreEvent::Failed(_) => {}
        }
    }

    fn heal(&mut self) {
        self.disk.fail_syncs(false);
        self.disk.set_capacity(None);
    }

    /// On a healthy disk the store finishes all its work, and falls idle.
    fn stop(&mut self) {
        self.heal();
        for _ in 0..100_000 {
            if self.requests.is_empty() && self.results.is_empty() {
                let Some(deadline) = self.store.next_deadline() else { break };
                self.now = self.now.max(deadline);
            }
            self.work();
        }
        assert_eq!((self.store.next_deadline(), self.fetches.len()), (None, 0));
        self.safe_changes = self.changes.len();
    }

    fn crash(&mut self) {
        self.heal();
        // If only the process dies, the kernel's cache lives on.
        if self.rng.u8(..4) > 0 {
            self.disk.crash();
        }
        while self.rng.u8(..3) == 0 {
            self.disk.die_after(Some(self.rng.u64(..30)));
            drop(Store::open(&mut self.disk, self.config.clone()));
            self.disk.crash();
        }
        self.store = Store::open(&mut self.disk, self.config.clone()).unwrap();
        // Reading back leaves a clean end, which the next crash should not be able to count on.
        let mut copy = self.disk.clone();
        assert_eq!(verify(&mut copy).unwrap().problems, []);
        copy.crash();
        let (found, lost) = contents(&mut Store::open(&mut copy, self.config.clone()).unwrap(), &mut copy);
        assert_eq!(lost, 0);

        let (safe, unsafe_changes) = self.changes.split_at(self.safe_changes);
        for change in safe {
            self.base.apply(change);
        }
        let mut later = unsafe_changes.iter();
        while self.base != found {
            self.base.apply(later.next().expect("a crash keeps a prefix of the changes, with all that were safe"));
        }
        self.model = found;
        self.safe_changes = 0;
        self.changes.clear();
        self.positions.clear();
        self.fetches.clear();
        self.requests.clear();
        self.results.clear();
    }
}

fn for_each_seed(run: impl Fn(StoreSimulation) + std::panic::RefUnwindSafe) {
    for seed in seeds() {
        let outcome = std::panic::catch_unwind(|| run(StoreSimulation::new(seed)));
        assert!(outcome.is_ok(), "STORE_SEEDS={seed}..{} fails", seed + 1);
    }
}

#[test]
fn a_crash_at_any_step_keeps_all_that_was_safe() {
    for_each_seed(|mut simulation| simulation.run());
}

#[test]
fn the_simulation_notices_a_direct_write_or_any_kind_of_sync_being_left_out() {
    use crate::store::FileName::{Draft, Segment};
    let faults: [fn(&DiskOperation) -> bool; 4] = [
        |operation| matches!(operation, DiskOperation::WriteDirect { .. }),
        |operation| matches!(operation, DiskOperation::Sync(Segment(_))),
        |operation| matches!(operation, DiskOperation::Sync(Draft(_))),
        |operation| matches!(operation, DiskOperation::SyncDirectory),
    ];
    for skips in faults {
        let fails =
            |seed| std::panic::catch_unwind(|| StoreSimulation { skips, ..StoreSimulation::new(seed) }.run()).is_err();
        assert!((0..50).any(fails));
    }
}

#[test]
fn a_flipped_bit_is_reported_or_harmless_and_salvage_keeps_all_other_records() {
    for_each_seed(|mut simulation| {
        for _ in 0..800 {
            simulation.step();
        }
        simulation.stop();
        let StoreSimulation { mut rng, mut disk, mut store, config, model, .. } = simulation;
        store.drive(&mut disk).unwrap();
        let files = disk.list().unwrap();
        for _ in 0..10 {
            let mut disk = disk.clone();
            let Some(&(file, length @ 1..)) = rng.choice(&files) else { continue };
            // Most of a block is padding, so aim near its start.
            let offset = rng.u64(..length) / 4096 * 4096 + rng.choice([40, 400, 4096]).map_or(0, |end| rng.u64(..end));
            disk.flip_bit(file, offset, rng.u8(..8)).unwrap();
            let problems = verify(&mut disk).unwrap().problems;
            assert!(problems.iter().all(|problem| problem.file == file), "{problems:?}");
            if problems.is_empty() {
                assert_eq!(
                    contents(&mut Store::open(&mut disk, config.clone()).unwrap(), &mut disk),
                    (model.clone(), 0)
                );
                continue;
            }
            disk.die_after(Some(rng.u64(..200)));
            drop(salvage(&mut disk));
            disk.crash();
            salvage(&mut disk).unwrap();
            disk.crash();
            assert_eq!(verify(&mut disk).unwrap().problems, []);
            let (found, lost) = contents(&mut Store::open(&mut disk, config.clone()).unwrap(), &mut disk);
            let mut missing: Vec<_> = model.0.iter().filter(|(key, record)| found.0.get(key) != Some(record)).collect();
            missing.sort_by_key(|(_, record)| record.payload.clone());
            missing.dedup_by_key(|(_, record)| record.payload.clone());
            assert!(lost == 0 && missing.len() <= 1, "{problems:?} cost {} records", missing.len());
        }
    });
}
