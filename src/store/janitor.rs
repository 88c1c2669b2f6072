//! Gives room back: removes dead segments, compacts sparse ones, and keeps the ballast. One operation at a time.
//!
//! Nothing leaves the disk before the settlements that killed it are synced and no fetch reads it. On a full disk those
//! settlements need room themselves, which is what the ballast is for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;

use bytes::Bytes;

use super::compaction::Compaction;
use super::disk::{DiskOperation, FileName};
use super::fetch::{Fetches, View};
use super::format::BLOCK_BYTES;
use super::record::LogPosition;
use super::state::StoreConfig;
use super::streams::{Lanes, Sealed};
use crate::id::Millis;

const SWEEP_MILLIS: Millis = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Chore {
    /// Seals the open segment, which needs no operation of the janitor's.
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ballast {
    Absent,
    Empty,
    Held,
    /// It could not be made whole, and what there is of it must go.
    Partial,
    /// There is no point in trying again before the next sweep or removal.
    Refused,
}

pub enum Task {
    Perform(DiskOperation),
    Seal,
}

struct Doomed {
    segment: u64,
    bytes: u32,
    after: LogPosition,
}

pub struct Janitor {
    config: StoreConfig,
    under_way: Option<Chore>,
    ballast: Ballast,
    doomed: VecDeque<Doomed>,
    doomed_bytes: u64,
    /// Live bytes at the last sweep, of the segments that were sparse then.
    sparse: BTreeMap<u64, u32>,
    due: Vec<u64>,
    damaged: BTreeSet<u64>,
    compaction: Option<Compaction>,
    /// Covers the settlements that the compaction has relied on.
    compacted_at: LogPosition,
    abandoned: Option<u64>,
    sweep_at: Option<Millis>,
    /// The end of the log at the last sweep.
    swept_at: Option<LogPosition>,
    is_idle: bool,
}

impl Janitor {
    pub fn new(config: StoreConfig, ballast_bytes: u64) -> Self {
        Self {
            ballast: if ballast_bytes >= config.ballast_bytes() { Ballast::Held } else { Ballast::Absent },
            config,
            under_way: None,
            doomed: VecDeque::new(),
            doomed_bytes: 0,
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
    pub fn is_replacing(&self, view: View) -> bool {
        let is_written = self.compaction.as_ref().is_some_and(|compaction| compaction.outcome().is_some());
        is_written && view.writer.synced() >= self.compacted_at && matches!(self.under_way, None | Some(Chore::Replace))
    }

    pub fn deadline(&self, view: View, fetches: &Fetches) -> Option<Millis> {
        let is_ready = view.streams.has_dead() || self.wants_sweep(view) || self.next_chore(view, fetches).is_some();
        if is_ready { Some(0) } else { self.sweep_at }
    }

    fn wants_sweep(&self, view: View) -> bool {
        let has_garbage = !view.streams.sealed().is_empty() || self.is_open_large(view);
        self.sweep_at.is_none() && has_garbage && self.swept_at != Some(view.tail.mark())
    }

    pub fn doom(&mut self, streams: &mut Lanes, after: LogPosition) {
        for (segment, bytes) in streams.take_dead() {
            self.doomed_bytes += u64::from(bytes);
            self.doomed.push_back(Doomed { segment, bytes, after });
        }
    }

    fn is_sparse(&self, live_bytes: u32, full_bytes: u64) -> bool {
        let garbage = full_bytes.saturating_sub(live_bytes.into());
        garbage >= BLOCK_BYTES.into() && garbage * 100 > full_bytes * u64::from(self.config.garbage_percent)
    }

    fn is_open_large(&self, view: View) -> bool {
        view.tail.segment_bytes() >= (self.config.segment_bytes / 32).max(4 * u64::from(BLOCK_BYTES))
    }

    /// Picks the sparse segments that are not about to die by themselves.
    fn sweep(&mut self, now: Millis, view: View) {
        let before = std::mem::take(&mut self.sparse);
        self.due.clear();
        self.damaged.retain(|segment| view.streams.sealed().contains_key(segment));
        for (&segment, Sealed { live, trailer }) in view.streams.sealed().iter().rev() {
            if self.is_sparse(live.bytes, trailer.full_bytes.into()) && !self.damaged.contains(&segment) {
                self.sparse.insert(segment, live.bytes);
                let is_stagnant = before.get(&segment).is_some_and(|before| live.bytes >= before - before / 8);
                if is_stagnant && view.writer.is_past(segment) {
                    self.due.push(segment);
                }
            }
        }
        self.is_idle = self.swept_at.replace(view.tail.mark()) == Some(view.tail.mark());
        self.sweep_at = (!self.is_idle || !self.sparse.is_empty()).then_some(now.saturating_add(SWEEP_MILLIS));
        if self.ballast == Ballast::Refused {
            self.ballast = Ballast::Absent;
        }
    }

    fn next_chore(&self, view: View, fetches: &Fetches) -> Option<Chore> {
        if self.is_busy() {
            return None;
        }
        let (streams, writer) = (view.streams, view.writer);
        if let Some(compaction) = &self.compaction
            && (writer.is_failing() || !streams.sealed().contains_key(&compaction.segment()))
        {
            return Some(Chore::Abandon);
        }
        if let Some(segment) = self.abandoned {
            return Some(Chore::RemoveDraft(segment));
        }
        if self.doomed.front().is_some_and(|next| writer.synced() >= next.after && !fetches.is_reading(next.segment)) {
            return Some(Chore::RemoveSegment);
        }
        if self.ballast == Ballast::Partial {
            return Some(Chore::ReleaseBallast);
        }
        if writer.is_failing() {
            return self.next_rescue(view).filter(|_| writer.is_out_of_room());
        }
        let is_large = self.is_open_large(view);
        match (self.ballast, &self.compaction) {
            (Ballast::Absent, _) if self.doomed.is_empty() && (is_large || !streams.sealed().is_empty()) => {
                Some(Chore::CreateBallast)
            }
            (Ballast::Empty, _) => Some(Chore::AllocateBallast),
            _ if self.is_idle && is_large && self.is_sparse(streams.open_live().bytes, view.tail.segment_bytes()) => {
                Some(Chore::Seal)
            }
            (_, Some(compaction)) if compaction.outcome().is_some() => {
                (self.is_replacing(view) && !fetches.is_reading(compaction.segment())).then_some(Chore::Replace)
            }
            (_, compaction) => (compaction.is_some() || !self.due.is_empty()).then_some(Chore::Copy),
        }
    }

    /// The ballast is given up only if that will win back at least as much room, or all that there is to win.
    fn next_rescue(&self, view: View) -> Option<Chore> {
        let is_open_dead = view.streams.open_live().claims == 0;
        let is_all_dead = is_open_dead && view.streams.sealed().is_empty();
        if is_open_dead && self.is_open_large(view) {
            Some(Chore::Seal)
        } else {
            let is_worthwhile = self.doomed_bytes >= self.config.ballast_bytes() || is_all_dead;
            (self.ballast == Ballast::Held && is_worthwhile).then_some(Chore::ReleaseBallast)
        }
    }

    pub fn poll(&mut self, now: Millis, view: View, fetches: &Fetches) -> Option<Task> {
        self.is_idle &= self.swept_at == Some(view.tail.mark());
        if self.wants_sweep(view) || self.sweep_at.is_some_and(|sweep_at| sweep_at <= now) {
            self.sweep(now, view);
        }
        loop {
            let mut chore = self.next_chore(view, fetches)?;
            let operation = match chore {
                Chore::Seal => return Some(Task::Seal),
                Chore::CreateBallast => Some(DiskOperation::Create(FileName::Ballast)),
                Chore::AllocateBallast => {
                    Some(DiskOperation::Allocate { file: FileName::Ballast, length: self.config.ballast_bytes() })
                }
                Chore::ReleaseBallast => Some(DiskOperation::Remove(FileName::Ballast)),
                Chore::RemoveSegment => self.doomed.pop_front().map(|Doomed { segment, bytes, .. }| {
                    self.doomed_bytes -= u64::from(bytes);
                    DiskOperation::Remove(FileName::Segment(segment))
                }),
                Chore::RemoveDraft(segment) => Some(DiskOperation::Remove(FileName::Draft(segment))),
                Chore::Abandon => {
                    self.abandon();
                    None
                }
                Chore::Read | Chore::Copy => self.continue_compaction(view.streams),
                Chore::Replace => self.compaction.as_ref().map(Compaction::segment).map(|segment| {
                    DiskOperation::Rename { from: FileName::Draft(segment), to: FileName::Segment(segment) }
                }),
            };
            if let Some(operation) = operation {
                if matches!(operation, DiskOperation::Read { .. }) {
                    chore = Chore::Read;
                }
                self.under_way = Some(chore);
                return Some(Task::Perform(operation));
            }
        }
    }

    fn continue_compaction(&mut self, streams: &Lanes) -> Option<DiskOperation> {
        if self.compaction.is_none() {
            let segment = self.due.pop()?;
            let Sealed { live, trailer } = streams.sealed().get(&segment)?;
            let is_due = self.is_sparse(live.bytes, trailer.full_bytes.into()) && !self.damaged.contains(&segment);
            self.compaction = is_due.then(|| Compaction::new(segment, trailer.footer_offset));
        }
        self.compaction.as_mut()?.next_operation()
    }

    fn abandon(&mut self) {
        self.abandoned = self.compaction.take().map(|compaction| compaction.segment());
    }

    /// Returns whether room has been made. `mark` is the end of the log.
    pub fn complete(&mut self, result: Result<&Bytes, &io::Error>, mark: LogPosition, streams: &mut Lanes) -> bool {
        let Some(chore) = self.under_way.take() else { return false };
        if let Err(error) = result
            && error.kind() != io::ErrorKind::NotFound
            && chore != Chore::AllocateBallast
        {
            tracing::warn!(%error, "cannot tidy the log");
        }
        match (chore, result, &mut self.compaction) {
            (Chore::CreateBallast, Ok(_), _) => self.ballast = Ballast::Empty,
            (Chore::AllocateBallast, Ok(_), _) => self.ballast = Ballast::Held,
            (Chore::CreateBallast | Chore::AllocateBallast, Err(_), _) => self.ballast = Ballast::Partial,
            (Chore::ReleaseBallast, ..) => self.ballast = Ballast::Refused,
            (Chore::RemoveSegment, ..) if self.ballast == Ballast::Refused => self.ballast = Ballast::Absent,
            (Chore::RemoveDraft(_), ..) => self.abandoned = None,
            (Chore::Read, Ok(bytes), Some(compaction)) => {
                self.compacted_at = mark;
                if let Err(problem) = compaction.take(bytes, streams) {
                    tracing::error!(%problem, "cannot compact a damaged segment");
                    self.damaged.insert(compaction.segment());
                    self.abandon();
                }
            }
            (Chore::Replace, Ok(_), Some(compaction)) => {
                let segment = compaction.segment();
                if let Some(directory) = compaction.outcome().filter(|_| streams.sealed().contains_key(&segment)) {
                    streams.install(segment, directory);
                }
                self.compaction = None;
            }
            (Chore::Read | Chore::Copy | Chore::Replace, Err(_), _) => {
                self.due.clear();
                self.abandon();
            }
            _ => {}
        }
        result.is_ok() && matches!(chore, Chore::ReleaseBallast | Chore::RemoveSegment)
    }
}
