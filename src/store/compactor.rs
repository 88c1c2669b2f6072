//! Reclaims disk space: removes dead segments, compacts sparse ones, and maintains the ballast file. It runs one disk
//! operation at a time.
//!
//! No record leaves the disk before its settlement is synced, or while a fetch reads its segment. On a full disk those
//! settlements need space themselves, which removing the ballast provides.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;

use bytes::Bytes;

use super::config::StoreConfig;
use super::disk::{DiskOperation, FileName};
use super::fetches::{Fetches, StoreView};
use super::format::BLOCK_BYTES;
use super::lanes::{Lanes, SealedSegment};
use super::record::LogPosition;
use super::segment_compaction::SegmentCompaction;
use crate::id::Millis;

/// How often the compactor looks for sparse segments while the log is in use.
const SWEEP_MILLIS: Millis = 1000;

/// One thing that the compactor can do next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CompactorStep {
    /// Seals the open segment, which needs no disk operation from the compactor.
    Seal,
    CreateBallast,
    AllocateBallast,
    ReleaseBallast,
    RemoveSegment,
    RemoveDraft(u64),
    Abandon,
    Read,
    Copy,
    Replace,
}

/// The state of the ballast file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BallastState {
    Absent,
    Empty,
    Held,
    /// The file could not be allocated in full, and must be removed.
    Partial,
    /// There is no point in trying again before the next sweep or removal.
    Refused,
}

/// What the compactor asks the store to do.
pub enum CompactorAction {
    Perform(DiskOperation),
    Seal,
}

/// A segment without live records. It is removed once the log is synced up to `after`.
struct DeadSegment {
    segment: u64,
    bytes: u32,
    after: LogPosition,
}

/// Decides which segments to remove or compact, and when.
pub struct Compactor {
    config: StoreConfig,
    under_way: Option<CompactorStep>,
    ballast: BallastState,
    dead_segments: VecDeque<DeadSegment>,
    dead_bytes: u64,
    /// The live bytes of each segment that was sparse at the last sweep.
    sparse: BTreeMap<u64, u32>,
    /// The segments that the last sweep chose for compaction.
    due: Vec<u64>,
    damaged: BTreeSet<u64>,
    compaction: Option<SegmentCompaction>,
    /// The log position that must be synced before the draft replaces its segment. It covers the settlements that the
    /// compaction has relied on.
    compacted_at: LogPosition,
    /// The segment whose unfinished draft must be removed.
    abandoned: Option<u64>,
    sweep_at: Option<Millis>,
    /// The end of the log at the last sweep.
    swept_at: Option<LogPosition>,
    /// Whether nothing was logged between the last two sweeps, or since.
    is_idle: bool,
}

impl Compactor {
    pub fn new(config: StoreConfig, ballast_bytes: u64) -> Self {
        Self {
            ballast: if ballast_bytes >= config.ballast_bytes() { BallastState::Held } else { BallastState::Absent },
            config,
            under_way: None,
            dead_segments: VecDeque::new(),
            dead_bytes: 0,
            sparse: BTreeMap::new(),
            due: Vec::new(),
            damaged: BTreeSet::new(),
            compaction: None,
            compacted_at: LogPosition::default(),
            abandoned: None,
            sweep_at: None,
            swept_at: None,
            is_idle: false,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.under_way.is_some()
    }

    /// Whether a draft is about to replace its segment, so that no fetch may start.
    pub fn is_replacing(&self, view: StoreView) -> bool {
        let is_written = self.compaction.as_ref().is_some_and(|compaction| compaction.outcome().is_some());
        is_written
            && view.writer.synced() >= self.compacted_at
            && matches!(self.under_way, None | Some(CompactorStep::Replace))
    }

    pub fn deadline(&self, view: StoreView, fetches: &Fetches) -> Option<Millis> {
        let is_ready = view.lanes.has_dead() || self.wants_sweep(view) || self.next_step(view, fetches).is_some();
        if is_ready { Some(0) } else { self.sweep_at }
    }

    fn wants_sweep(&self, view: StoreView) -> bool {
        let has_garbage = !view.lanes.sealed().is_empty() || self.is_open_large(view);
        self.sweep_at.is_none() && has_garbage && self.swept_at != Some(view.tail.position())
    }

    /// Takes over the segments that have lost their last live record. `after` covers the settlements that caused it.
    pub fn collect_dead(&mut self, lanes: &mut Lanes, after: LogPosition) {
        for (segment, bytes) in lanes.take_dead() {
            self.dead_bytes += u64::from(bytes);
            self.dead_segments.push_back(DeadSegment { segment, bytes, after });
        }
    }

    fn is_sparse(&self, live_bytes: u32, full_bytes: u64) -> bool {
        let garbage = full_bytes.saturating_sub(live_bytes.into());
        garbage >= BLOCK_BYTES.into() && garbage * 100 > full_bytes * u64::from(self.config.garbage_percent)
    }

    fn is_open_large(&self, view: StoreView) -> bool {
        view.tail.segment_bytes() >= (self.config.segment_bytes / 32).max(4 * u64::from(BLOCK_BYTES))
    }

    /// Chooses the sparse segments that are not shrinking fast enough to become dead without compaction.
    fn sweep(&mut self, now: Millis, view: StoreView) {
        let before = std::mem::take(&mut self.sparse);
        self.due.clear();
        self.damaged.retain(|segment| view.lanes.sealed().contains_key(segment));
        for (&segment, SealedSegment { live, trailer }) in view.lanes.sealed().iter().rev() {
            if self.is_sparse(live.bytes, trailer.full_bytes.into()) && !self.damaged.contains(&segment) {
                self.sparse.insert(segment, live.bytes);
                let is_stagnant = before.get(&segment).is_some_and(|before| live.bytes >= before - before / 8);
                if is_stagnant && view.writer.is_past(segment) {
                    self.due.push(segment);
                }
            }
        }
        self.is_idle = self.swept_at.replace(view.tail.position()) == Some(view.tail.position());
        self.sweep_at = (!self.is_idle || !self.sparse.is_empty()).then_some(now.saturating_add(SWEEP_MILLIS));
        if self.ballast == BallastState::Refused {
            self.ballast = BallastState::Absent;
        }
    }

    fn next_step(&self, view: StoreView, fetches: &Fetches) -> Option<CompactorStep> {
        if self.is_busy() {
            return None;
        }
        let lanes = view.lanes;
        let writer = view.writer;
        if let Some(compaction) = &self.compaction
            && (writer.is_failing() || !lanes.sealed().contains_key(&compaction.segment()))
        {
            return Some(CompactorStep::Abandon);
        }
        if let Some(segment) = self.abandoned {
            return Some(CompactorStep::RemoveDraft(segment));
        }
        if self
            .dead_segments
            .front()
            .is_some_and(|next| writer.synced() >= next.after && !fetches.is_reading(next.segment))
        {
            return Some(CompactorStep::RemoveSegment);
        }
        if self.ballast == BallastState::Partial {
            return Some(CompactorStep::ReleaseBallast);
        }
        if writer.is_failing() {
            return self.next_step_when_full(view).filter(|_| writer.is_out_of_room());
        }
        let is_large = self.is_open_large(view);
        match (self.ballast, &self.compaction) {
            (BallastState::Absent, _) if self.dead_segments.is_empty() && (is_large || !lanes.sealed().is_empty()) => {
                Some(CompactorStep::CreateBallast)
            }
            (BallastState::Empty, _) => Some(CompactorStep::AllocateBallast),
            _ if self.is_idle && is_large && self.is_sparse(lanes.open_live().bytes, view.tail.segment_bytes()) => {
                Some(CompactorStep::Seal)
            }
            (_, Some(compaction)) if compaction.outcome().is_some() => {
                (self.is_replacing(view) && !fetches.is_reading(compaction.segment())).then_some(CompactorStep::Replace)
            }
            (_, compaction) => (compaction.is_some() || !self.due.is_empty()).then_some(CompactorStep::Copy),
        }
    }

    /// The next step on a full disk. The ballast is removed only if that will reclaim at least as much space, or all
    /// that can be reclaimed.
    fn next_step_when_full(&self, view: StoreView) -> Option<CompactorStep> {
        let is_open_dead = view.lanes.open_live().lane_entries == 0;
        let is_all_dead = is_open_dead && view.lanes.sealed().is_empty();
        if is_open_dead && self.is_open_large(view) {
            Some(CompactorStep::Seal)
        } else {
            let is_worthwhile = self.dead_bytes >= self.config.ballast_bytes() || is_all_dead;
            (self.ballast == BallastState::Held && is_worthwhile).then_some(CompactorStep::ReleaseBallast)
        }
    }

    pub fn poll(&mut self, now: Millis, view: StoreView, fetches: &Fetches) -> Option<CompactorAction> {
        self.is_idle &= self.swept_at == Some(view.tail.position());
        if self.wants_sweep(view) || self.sweep_at.is_some_and(|sweep_at| sweep_at <= now) {
            self.sweep(now, view);
        }
        loop {
            let mut step = self.next_step(view, fetches)?;
            let operation = match step {
                CompactorStep::Seal => return Some(CompactorAction::Seal),
                CompactorStep::CreateBallast => Some(DiskOperation::Create(FileName::Ballast)),
                CompactorStep::AllocateBallast => {
                    Some(DiskOperation::Allocate { file: FileName::Ballast, length: self.config.ballast_bytes() })
                }
                CompactorStep::ReleaseBallast => Some(DiskOperation::Remove(FileName::Ballast)),
                CompactorStep::RemoveSegment => {
                    let DeadSegment { segment, bytes, after } = self.dead_segments.pop_front()?;
                    assert!(
                        view.writer.synced() >= after,
                        "a segment is removed only after its settlements are synced"
                    );
                    assert!(
                        view.writer.is_past(segment),
                        "a segment is removed only after a later checkpoint is synced"
                    );
                    assert!(!view.lanes.sealed().contains_key(&segment), "a segment with live records is kept");
                    self.dead_bytes -= u64::from(bytes);
                    Some(DiskOperation::Remove(FileName::Segment(segment)))
                }
                CompactorStep::RemoveDraft(segment) => Some(DiskOperation::Remove(FileName::Draft(segment))),
                CompactorStep::Abandon => {
                    self.abandon();
                    None
                }
                CompactorStep::Read | CompactorStep::Copy => self.continue_compaction(view.lanes),
                CompactorStep::Replace => {
                    let segment = self.compaction.as_ref()?.segment();
                    assert!(
                        view.writer.synced() >= self.compacted_at,
                        "records are dropped only after their settlements are synced"
                    );
                    Some(DiskOperation::Rename { from: FileName::Draft(segment), to: FileName::Segment(segment) })
                }
            };
            if let Some(operation) = operation {
                if matches!(operation, DiskOperation::Read { .. }) {
                    step = CompactorStep::Read;
                }
                self.under_way = Some(step);
                return Some(CompactorAction::Perform(operation));
            }
        }
    }

    fn continue_compaction(&mut self, lanes: &Lanes) -> Option<DiskOperation> {
        if self.compaction.is_none() {
            let segment = self.due.pop()?;
            let SealedSegment { live, trailer } = lanes.sealed().get(&segment)?;
            let is_due = self.is_sparse(live.bytes, trailer.full_bytes.into()) && !self.damaged.contains(&segment);
            self.compaction = is_due.then(|| SegmentCompaction::new(segment, trailer.footer_offset));
        }
        self.compaction.as_mut()?.next_operation()
    }

    fn abandon(&mut self) {
        self.abandoned = self.compaction.take().map(|compaction| compaction.segment());
    }

    /// Takes the result of the compactor's disk operation, and returns whether it has freed space. `position` is the
    /// end of the log.
    pub fn complete(&mut self, result: Result<&Bytes, &io::Error>, position: LogPosition, lanes: &mut Lanes) -> bool {
        let Some(step) = self.under_way.take() else { return false };
        if let Err(error) = result
            && error.kind() != io::ErrorKind::NotFound
            && step != CompactorStep::AllocateBallast
        {
            tracing::warn!(%error, "cannot tidy the log");
        }
        match (step, result, &mut self.compaction) {
            (CompactorStep::CreateBallast, Ok(_), _) => self.ballast = BallastState::Empty,
            (CompactorStep::AllocateBallast, Ok(_), _) => self.ballast = BallastState::Held,
            (CompactorStep::CreateBallast | CompactorStep::AllocateBallast, Err(_), _) => {
                self.ballast = BallastState::Partial
            }
            (CompactorStep::ReleaseBallast, ..) => self.ballast = BallastState::Refused,
            (CompactorStep::RemoveSegment, ..) if self.ballast == BallastState::Refused => {
                self.ballast = BallastState::Absent
            }
            (CompactorStep::RemoveDraft(_), ..) => self.abandoned = None,
            (CompactorStep::Read, Ok(bytes), Some(compaction)) => {
                self.compacted_at = position;
                if let Err(problem) = compaction.take(bytes, lanes) {
                    tracing::error!(%problem, "cannot compact a damaged segment");
                    self.damaged.insert(compaction.segment());
                    self.abandon();
                }
            }
            (CompactorStep::Replace, Ok(_), Some(compaction)) => {
                let segment = compaction.segment();
                if let Some(directory) = compaction.outcome().filter(|_| lanes.sealed().contains_key(&segment)) {
                    lanes.install(segment, directory);
                }
                self.compaction = None;
            }
            (CompactorStep::Read | CompactorStep::Copy | CompactorStep::Replace, Err(_), _) => {
                self.due.clear();
                self.abandon();
            }
            _ => {}
        }
        result.is_ok() && matches!(step, CompactorStep::ReleaseBallast | CompactorStep::RemoveSegment)
    }
}
