//! A group's Raft log, as streams in its shard's log. `docs/storage.md` describes their records.
//!
//! The entries after the base are on disk and in memory. Earlier ones stay in memory for a while if a follower lags.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Buf, Bytes};
use protobuf::ProtobufEnum;
use raft::prelude::{ConfState, Entry, EntryType, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::format::{Encodable, FormatError, decode, encode};
use super::letter::CATALOG;
use crate::id::{QueueId, ReplicaId};
use crate::store::{LaneEntry, LaneId, Record, RecordNote, Store};

const BALLOT: u64 = 0;
const BASE: u64 = 2;
const ENTRIES: u64 = 4;
const BASE_PARTS: u64 = 6;
/// How many entries are freed at once.
const RELEASED_AT_ONCE: usize = 16_384;
/// What an entry takes in memory beside its data.
const ENTRY_BYTES: usize = 192;

/// The owners of a replica's streams. No two replicas that a node ever has of one queue share them.
#[derive(Clone, Copy, Debug)]
pub struct ReplicaOwners {
    pub log: u64,
    /// For a founder this is the queue's id, as on a single node.
    pub contents: u64,
}

impl ReplicaOwners {
    const QUEUE_BITS: u32 = 44;
    const GENERATIONS: u64 = 1 << 17;
    const LOG: u64 = 1 << 62;

    pub fn of(queue: QueueId, replica: ReplicaId) -> Self {
        let contents = (replica.generation() % Self::GENERATIONS) << Self::QUEUE_BITS | queue.0;
        Self { log: Self::LOG | contents, contents }
    }

    /// The pair to which either of its owners belongs.
    pub fn including(owner: u64) -> Self {
        Self { log: Self::LOG | owner, contents: owner & !Self::LOG }
    }

    pub fn of_catalog() -> Self {
        Self::of(CATALOG, ReplicaId(0))
    }

    pub fn queue(owner: u64) -> QueueId {
        QueueId(owner % (1 << Self::QUEUE_BITS))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Ballot {
    pub(super) term: u64,
    pub(super) vote: u64,
    pub(super) commit: u64,
}

/// What the entries up to `index` have led to.
#[derive(Default)]
pub struct Base {
    pub index: u64,
    pub(super) term: u64,
    pub(super) voters: Vec<u64>,
    pub(super) learners: Vec<u64>,
    pub state: Bytes,
}

impl Base {
    fn conf(&self) -> ConfState {
        (self.voters.clone(), self.learners.clone()).into()
    }

    /// Takes the last base, with its parts, out of the records of a log.
    pub(super) fn take_from(records: &mut Vec<(u64, Record)>) -> Result<Self, FormatError> {
        let own = Vec::from_iter(records.extract_if(.., |(lane, _)| matches!(*lane, BASE | BASE_PARTS)));
        let in_lane = |wanted| own.iter().filter(move |(lane, _)| *lane == wanted).map(|(_, record)| record);
        let Some(record) = in_lane(BASE).next_back() else { return Ok(Self::default()) };
        let (base, mut note): (Self, _) = (decode(&record.payload)?, &record.note[..]);
        let seqs = note.try_get_u64_le().unwrap_or(0)..note.try_get_u64_le().unwrap_or(0);
        let mut parts = Vec::from_iter(in_lane(BASE_PARTS).filter(|it| seqs.contains(&it.seq)).map(|it| &*it.payload));
        if parts.len() as u64 != seqs.end.saturating_sub(seqs.start) {
            return Err(FormatError::Invalid("the whole base of a Raft log"));
        }
        parts.push(&base.state);
        Ok(Self { state: parts.concat().into(), ..base })
    }
}

/// The records with the beginning of a base's state, which are written ahead of the base.
#[derive(Default)]
struct BaseParts {
    seqs: Range<u64>,
    bytes: usize,
}

pub struct RaftLog {
    owner: u64,
    ballot: Ballot,
    base: Base,
    next_base: BaseParts,
    /// The index and term of the entry before the first one here.
    floor: (u64, u64),
    /// Each with the seq of its record.
    entries: VecDeque<(Entry, u64)>,
    bytes: usize,
}

impl RaftLog {
    /// For a replica that waits for its first snapshot.
    pub fn empty(owner: u64) -> Self {
        let (ballot, base, next_base, entries) = Default::default();
        Self { owner, ballot, base, next_base, floor: (0, 0), entries, bytes: 0 }
    }

    /// It begins after a first entry that nobody has, so that all who come later need a snapshot.
    pub fn founded(owner: u64, founders: &[ReplicaId], state: Bytes, store: &mut Store) -> Self {
        let mut log = Self { floor: (1, 1), ..Self::empty(owner) };
        let voters = founders.iter().map(|founder| founder.0).collect();
        log.set_base(Base { index: 1, term: 1, voters, learners: Vec::new(), state }, store);
        log
    }

    /// Writes the log that follows this one when `survivor` goes on as the only voter. `state` must be what all
    /// entries of this one lead to, committed or not.
    pub fn continued_alone(&self, survivor: ReplicaId, state: Bytes, store: &mut Store) -> Self {
        let (index, term) = (self.last() + 1, self.ballot.term.max(self.base.term) + 1);
        let mut log = Self { floor: (index, term), ..Self::empty(self.owner) };
        store.settle(self.stream(ENTRIES), 0..u64::MAX, 0);
        log.set_base(Base { index, term, voters: vec![survivor.0], learners: Vec::new(), state }, store);
        log.set_ballot(&HardState { term, commit: index, ..HardState::default() }, store);
        log
    }

    /// From the live records of its streams, each with its lane. `None` if they do not fit together.
    pub fn recover(owner: u64, mut records: Vec<(u64, Record)>) -> Option<Self> {
        let (mut log, mut commit) = (Self::empty(owner), 0);
        log.base = Base::take_from(&mut records).ok()?;
        log.floor = (log.base.index, log.base.term);
        for (lane, record) in records {
            match lane {
                BALLOT => log.ballot = decode(&record.payload).ok()?,
                _ => {
                    let (entry, committed) = read_entry(&record).filter(|(it, _)| it.index == log.last() + 1)?;
                    log.push(entry, record.seq);
                    commit = commit.max(committed);
                }
            }
        }
        log.ballot.commit = log.ballot.commit.max(commit);
        (log.ballot.commit <= log.last()).then_some(log)
    }

    /// For a log that may have been salvaged. The entries are numbered anew, so the result is only good for applying
    /// them all. Also returns whether the log has a base, and no gap after it.
    pub fn recover_despite_gaps(owner: u64, mut records: Vec<(u64, Record)>) -> Result<(Self, bool), FormatError> {
        let (mut log, mut entries) = (Self::empty(owner), Vec::<(Entry, u64)>::new());
        log.base = Base::take_from(&mut records)?;
        for (lane, record) in records {
            match lane {
                BALLOT => log.ballot = decode(&record.payload)?,
                _ => {
                    let (entry, _) = read_entry(&record).ok_or(FormatError::Invalid("an entry of a Raft log"))?;
                    entries.truncate(entries.partition_point(|(earlier, _)| earlier.index < entry.index));
                    entries.push((entry, record.seq));
                }
            }
        }
        let (base, mut is_complete) = (log.base.index, log.base.index > 0);
        log.floor = (base, log.base.term);
        for (entry, seq) in entries.into_iter().filter(|(entry, _)| entry.index > base) {
            let index = log.last() + 1;
            is_complete &= entry.index == index;
            log.push(Entry { index, ..entry }, seq);
        }
        is_complete &= log.ballot.commit <= log.last();
        Ok((log, is_complete))
    }

    pub fn base(&self) -> &Base {
        &self.base
    }

    /// What it takes in memory.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The entries after the base and up to `index`, but for those that change the group's members.
    pub fn since_base(&self, index: u64) -> impl Iterator<Item = &Entry> + Clone {
        let entries = self.entries.range(self.place_after(self.base.index)..self.place_after(index.min(self.last())));
        entries.map(|(entry, _)| entry).filter(|entry| entry.entry_type == EntryType::EntryNormal)
    }

    /// The last entry that was known to be committed when the log was last written.
    pub fn commit(&self) -> u64 {
        self.ballot.commit.max(self.base.index)
    }

    fn last(&self) -> u64 {
        self.floor.0 + self.entries.len() as u64
    }

    fn place_after(&self, index: u64) -> usize {
        (index - self.floor.0) as usize
    }

    fn stream(&self, lane: u64) -> LaneId {
        LaneId { owner: self.owner, lane }
    }

    pub fn has_ballot_of(&self, state: &HardState) -> bool {
        (self.ballot.term, self.ballot.vote) == (state.term, state.vote)
    }

    pub fn set_ballot(&mut self, state: &HardState, store: &mut Store) {
        self.ballot = Ballot { term: state.term, vote: state.vote, commit: state.commit.min(self.last()) };
        replace(self.stream(BALLOT), &self.ballot, store);
    }

    /// Replaces those that it has from there on. Each notes `commit`, so that a restart forgets at most the latest
    /// change of the group's members.
    pub fn append(&mut self, entries: Vec<Entry>, commit: u64, store: &mut Store) {
        let stream = self.stream(ENTRIES);
        for entry in entries {
            while let Some((old, seq)) = self.entries.pop_back_if(|(old, _)| old.index >= entry.index) {
                self.bytes -= weight(&old);
                store.settle(stream, seq..seq + 1, 0);
            }
            let kind = entry.entry_type.value() as u64;
            let fields = [entry.index, entry.term, commit.min(entry.index), kind, entry.context.len() as u64];
            let (seq, note) = (store.reserve(stream), fields.into_iter().flat_map(u64::to_le_bytes).collect());
            store.append(&[LaneEntry { stream, seq, weight: 0, note }], &[&entry.context, &entry.data]);
            self.push(entry, seq);
        }
    }

    fn push(&mut self, entry: Entry, seq: u64) {
        self.bytes += weight(&entry);
        self.entries.push_back((entry, seq));
    }

    /// Makes `state` the base, which the entries up to `index` have led to.
    pub fn compact(&mut self, index: u64, conf: ConfState, state: Bytes, store: &mut Store) {
        let (entry, seq) = &self.entries[self.place_after(index) - 1];
        store.settle(self.stream(ENTRIES), 0..seq + 1, 0);
        self.set_base(Base { index, term: entry.term, voters: conf.voters, learners: conf.learners, state }, store);
    }

    /// `state` is how the state of the next compaction begins. This writes what an earlier call has not.
    pub fn write_next_base_so_far(&mut self, state: &[u8], store: &mut Store) {
        let stream = self.stream(BASE_PARTS);
        let (seq, written) = (store.reserve(stream), &self.next_base);
        store.append(&[LaneEntry { stream, seq, weight: 0, note: RecordNote::new() }], &[&state[written.bytes..]]);
        let first = if written.seqs.is_empty() { seq } else { written.seqs.start };
        self.next_base = BaseParts { seqs: first..seq + 1, bytes: state.len() };
    }

    /// Forgets the entries up to `index`, as far as the base covers them. Of very many, some are left for the next call.
    pub fn release(&mut self, index: u64) {
        let index = index.min(self.floor.0 + RELEASED_AT_ONCE as u64);
        while let Some((entry, _)) = self.entries.pop_front_if(|(it, _)| it.index <= index.min(self.base.index)) {
            (self.floor, self.bytes) = ((entry.index, entry.term), self.bytes - weight(&entry));
        }
        if self.entries.is_empty() {
            self.entries.shrink_to_fit();
        }
    }

    pub fn install(&mut self, snapshot: &Snapshot, store: &mut Store) {
        let (index, term) = (snapshot.get_metadata().index, snapshot.get_metadata().term);
        let ConfState { voters, learners, .. } = snapshot.get_metadata().get_conf_state().clone();
        (self.floor, self.entries, self.bytes) = ((index, term), VecDeque::new(), 0);
        self.next_base = BaseParts::default();
        store.settle(self.stream(ENTRIES), 0..u64::MAX, 0);
        self.set_base(Base { index, term, voters, learners, state: snapshot.data.clone() }, store);
    }

    fn set_base(&mut self, mut base: Base, store: &mut Store) {
        let (BaseParts { seqs, bytes }, stream) = (std::mem::take(&mut self.next_base), self.stream(BASE));
        let note = [seqs.start, seqs.end].into_iter().filter(|_| !seqs.is_empty()).flat_map(u64::to_le_bytes).collect();
        let (seq, state) = (store.reserve(stream), base.state.clone());
        base.state.advance(bytes);
        store.append(&[LaneEntry { stream, seq, weight: 0, note }], &[&encode(&base)]);
        store.settle(stream, 0..seq, 0);
        store.settle(self.stream(BASE_PARTS), 0..if seqs.is_empty() { u64::MAX } else { seqs.start }, 0);
        self.base = Base { state, ..base };
    }

    pub fn to_snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot { data: self.base.state.clone(), ..Snapshot::default() };
        let about = snapshot.mut_metadata();
        (about.index, about.term) = (self.base.index, self.base.term);
        about.set_conf_state(self.base.conf());
        snapshot
    }
}

impl raft::Storage for RaftLog {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let (term, vote) = (self.ballot.term.max(self.base.term), self.ballot.vote);
        Ok(RaftState::new(HardState { term, vote, commit: self.commit(), ..HardState::default() }, self.base.conf()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        most: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.floor.0 {
            return Err(StorageError::Compacted.into());
        }
        let (most, mut bytes) = (most.into().unwrap_or(u64::MAX), 0);
        let wanted = self.entries.range(self.place_after(low - 1)..self.place_after(high - 1));
        let fitting = wanted.map(|(entry, _)| entry).take_while(|entry| {
            bytes += entry.data.len() as u64;
            entry.index == low || bytes <= most
        });
        Ok(fitting.cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.floor.0) {
            None => Err(StorageError::Compacted.into()),
            Some(0) => Ok(self.floor.1),
            Some(nth) => Ok(self.entries.get(nth as usize - 1).ok_or(StorageError::Unavailable)?.0.term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.floor.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Ok(self.to_snapshot())
    }
}

pub fn weight(entry: &Entry) -> usize {
    ENTRY_BYTES + entry.data.len()
}

/// With the commit index that it has noted.
fn read_entry(record: &Record) -> Option<(Entry, u64)> {
    let mut fields = &record.note[..];
    let [index, term, commit, kind, length] = std::array::from_fn(|_| fields.try_get_u64_le().ok());
    let (context, data) = record.payload.split_at_checked(length? as usize)?;
    let [context, data] = [context, data].map(Bytes::copy_from_slice);
    let entry_type = EntryType::from_i32(kind? as i32)?;
    Some((Entry { index: index?, term: term?, entry_type, context, data, ..Entry::default() }, commit?))
}

/// The stream's last record counts.
pub fn replace(stream: LaneId, value: &impl Encodable, store: &mut Store) {
    let seq = store.reserve(stream);
    store.append(&[LaneEntry { stream, seq, weight: 0, note: RecordNote::new() }], &[&encode(value)]);
    store.settle(stream, 0..seq, 0);
}
