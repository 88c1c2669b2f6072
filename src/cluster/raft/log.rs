//! A group's Raft log, kept as lanes in its shard's log. `docs/storage.md` describes their records.
//!
//! The log begins with a base, which is the snapshot of the entries before it. The entries after the base are on disk
//! and in memory, without gaps. Earlier ones stay in memory for a while if a follower lags. No committed entry is
//! replaced.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Buf, Bytes};
use protobuf::ProtobufEnum;
use raft::eraftpb;
use raft::prelude::{ConfState, Entry, EntryType, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::entry::{EntryContents, entry_bytes};
use crate::cluster::encoding::{FormatError, decode, encode, replace_record};
use crate::id::ReplicaId;
use crate::store::{LaneEntry, LaneId, Record, RecordNote, Store};

// The lanes of a Raft log.
const HARD_STATE: u64 = 0;
const BASE: u64 = 2;
const ENTRIES: u64 = 4;
const BASE_PARTS: u64 = 6;
/// How many entries are freed at once.
const RELEASED_AT_ONCE: usize = 16_384;

/// Raft's hard state, as the log stores it. The `raft` crate's own type for it is [`eraftpb::HardState`].
#[derive(Clone, Copy, Default)]
pub struct HardState {
    pub term: u64,
    pub vote: u64,
    pub commit: u64,
}

/// The snapshot with which a log begins: the members and the state that the entries up to `index` have led to.
#[derive(Default)]
pub struct LogBase {
    pub index: u64,
    pub term: u64,
    pub voters: Vec<u64>,
    pub learners: Vec<u64>,
    pub state: Bytes,
}

impl LogBase {
    fn conf(&self) -> ConfState {
        (self.voters.clone(), self.learners.clone()).into()
    }

    /// Takes the last base, with its parts, out of the records of a log.
    fn take_from(records: &mut Vec<(u64, Record)>) -> Result<Self, FormatError> {
        let own = Vec::from_iter(records.extract_if(.., |(lane, _)| matches!(*lane, BASE | BASE_PARTS)));
        let in_lane = |wanted| own.iter().filter(move |(lane, _)| *lane == wanted).map(|(_, record)| record);
        let Some(record) = in_lane(BASE).next_back() else { return Ok(Self::default()) };
        let base: Self = decode(&record.payload)?;
        let mut note = &record.note[..];
        let seqs = note.try_get_u64_le().unwrap_or(0)..note.try_get_u64_le().unwrap_or(0);
        let own_parts = in_lane(BASE_PARTS).filter(|part| seqs.contains(&part.seq));
        let mut parts = Vec::from_iter(own_parts.map(|part| &*part.payload));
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

/// The index and the term of an entry.
#[derive(Clone, Copy, Default)]
struct RaftEntryId {
    index: u64,
    term: u64,
}

/// The `raft` crate's storage for one replica.
pub struct RaftLog {
    owner: u64,
    hard_state: HardState,
    base: LogBase,
    next_base: BaseParts,
    /// The entry before the first one in `entries`.
    floor: RaftEntryId,
    /// The entries in memory, each with the seq of its record.
    entries: VecDeque<(Entry, u64)>,
    bytes: usize,
}

impl RaftLog {
    /// The log of a replica that waits for its first snapshot.
    pub fn empty(owner: u64) -> Self {
        Self {
            owner,
            hard_state: HardState::default(),
            base: LogBase::default(),
            next_base: BaseParts::default(),
            floor: RaftEntryId::default(),
            entries: VecDeque::new(),
            bytes: 0,
        }
    }

    /// Writes the log of a new group. The log begins after a first entry that nobody has, so that every replica that
    /// joins later needs a snapshot.
    pub fn founded(owner: u64, founders: &[ReplicaId], state: Bytes, store: &mut Store) -> Self {
        let mut log = Self { floor: RaftEntryId { index: 1, term: 1 }, ..Self::empty(owner) };
        let voters = founders.iter().map(|founder| founder.0).collect();
        log.set_base(LogBase { index: 1, term: 1, voters, learners: Vec::new(), state }, store);
        log
    }

    /// Writes the log that follows this one when `survivor` goes on as the only voter. `state` must be what all
    /// entries of this one lead to, committed or not.
    pub fn continued_alone(&self, survivor: ReplicaId, state: Bytes, store: &mut Store) -> Self {
        let index = self.last() + 1;
        let term = self.hard_state.term.max(self.base.term) + 1;
        let mut log = Self { floor: RaftEntryId { index, term }, ..Self::empty(self.owner) };
        store.settle(self.lane_id(ENTRIES), 0..u64::MAX, 0);
        log.set_base(LogBase { index, term, voters: vec![survivor.0], learners: Vec::new(), state }, store);
        log.set_hard_state(&eraftpb::HardState { term, commit: index, ..eraftpb::HardState::default() }, store);
        log
    }

    /// Rebuilds a log from its live records, each with its lane. Returns `None` if the records do not fit together.
    pub fn recover(owner: u64, mut records: Vec<(u64, Record)>) -> Option<Self> {
        let mut log = Self::empty(owner);
        let mut commit = 0;
        log.base = LogBase::take_from(&mut records).ok()?;
        log.floor = RaftEntryId { index: log.base.index, term: log.base.term };
        for (lane, record) in records {
            match lane {
                HARD_STATE => log.hard_state = decode(&record.payload).ok()?,
                _ => {
                    let (entry, committed) = read_entry(&record).filter(|(entry, _)| entry.index == log.last() + 1)?;
                    log.push(entry, record.seq);
                    commit = commit.max(committed);
                }
            }
        }
        log.hard_state.commit = log.hard_state.commit.max(commit);
        (log.hard_state.commit <= log.last()).then_some(log)
    }

    /// Rebuilds a log that may have been salvaged. The entries are numbered anew, so the result is only good for
    /// applying them all. Also returns whether the log has a base, and no gap after it.
    pub fn recover_despite_gaps(owner: u64, mut records: Vec<(u64, Record)>) -> Result<(Self, bool), FormatError> {
        let mut log = Self::empty(owner);
        let mut entries = Vec::<(Entry, u64)>::new();
        log.base = LogBase::take_from(&mut records)?;
        for (lane, record) in records {
            match lane {
                HARD_STATE => log.hard_state = decode(&record.payload)?,
                _ => {
                    let (entry, _) = read_entry(&record).ok_or(FormatError::Invalid("an entry of a Raft log"))?;
                    entries.truncate(entries.partition_point(|(earlier, _)| earlier.index < entry.index));
                    entries.push((entry, record.seq));
                }
            }
        }
        let base = log.base.index;
        let mut is_complete = log.base.index > 0;
        log.floor = RaftEntryId { index: base, term: log.base.term };
        for (entry, seq) in entries.into_iter().filter(|(entry, _)| entry.index > base) {
            let index = log.last() + 1;
            is_complete &= entry.index == index;
            log.push(Entry { index, ..entry }, seq);
        }
        is_complete &= log.hard_state.commit <= log.last();
        Ok((log, is_complete))
    }

    pub fn base(&self) -> &LogBase {
        &self.base
    }

    /// The memory that the entries take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The entries after the base and up to `index`, except those that change the group's members.
    pub fn since_base(&self, index: u64) -> impl Iterator<Item = &Entry> + Clone {
        let entries = self.entries.range(self.offset_after(self.base.index)..self.offset_after(index.min(self.last())));
        entries.map(|(entry, _)| entry).filter(|entry| entry.entry_type == EntryType::EntryNormal)
    }

    /// An entry after the base.
    pub fn entry(&self, index: u64) -> &Entry {
        &self.entries[self.offset_after(index - 1)].0
    }

    /// The last entry that was known to be committed when the log was last written.
    pub fn commit(&self) -> u64 {
        self.hard_state.commit.max(self.base.index)
    }

    fn last(&self) -> u64 {
        self.floor.index + self.entries.len() as u64
    }

    fn offset_after(&self, index: u64) -> usize {
        (index - self.floor.index) as usize
    }

    fn lane_id(&self, lane: u64) -> LaneId {
        LaneId { owner: self.owner, lane }
    }

    /// Whether the term and the vote of `state` have been written.
    pub fn has_term_and_vote_of(&self, state: &eraftpb::HardState) -> bool {
        (self.hard_state.term, self.hard_state.vote) == (state.term, state.vote)
    }

    pub fn set_hard_state(&mut self, state: &eraftpb::HardState, store: &mut Store) {
        assert!(state.term >= self.hard_state.term, "the term never goes back");
        let has_voted = state.term == self.hard_state.term && self.hard_state.vote != raft::INVALID_ID;
        assert!(!has_voted || state.vote == self.hard_state.vote, "a replica votes once in a term");
        self.hard_state = HardState { term: state.term, vote: state.vote, commit: state.commit.min(self.last()) };
        replace_record(self.lane_id(HARD_STATE), &self.hard_state, store);
    }

    /// Appends `entries`, in place of any that the log has from their first index on. Each record also holds `commit`,
    /// so that a restart forgets at most the latest change of the group's members.
    pub fn append(&mut self, entries: Vec<Entry>, commit: u64, store: &mut Store) {
        let lane_id = self.lane_id(ENTRIES);
        for entry in entries {
            while let Some((old, seq)) = self.entries.pop_back_if(|(old, _)| old.index >= entry.index) {
                assert!(old.index > self.commit(), "a committed entry is never replaced");
                self.bytes -= entry_bytes(&old);
                store.settle(lane_id, seq..seq + 1, 0);
            }
            let kind = entry.entry_type.value() as u64;
            let EntryContents { context, data } = EntryContents::of(&entry);
            let fields = [entry.index, entry.term, commit.min(entry.index), kind, context.len() as u64];
            let seq = store.reserve(lane_id);
            let note = fields.into_iter().flat_map(u64::to_le_bytes).collect();
            store.append(&[LaneEntry { lane_id, seq, weight: 0, note }], &[context, data[0], data[1], data[2]]);
            self.push(entry, seq);
        }
    }

    fn push(&mut self, entry: Entry, seq: u64) {
        debug_assert_eq!(entry.index, self.last() + 1, "the log has no gaps");
        self.bytes += entry_bytes(&entry);
        self.entries.push_back((entry, seq));
    }

    /// Makes `state`, which the entries up to `index` have led to, the base.
    pub fn compact(&mut self, index: u64, conf: ConfState, state: Bytes, store: &mut Store) {
        assert!(self.base.index < index && index <= self.last(), "the base moves forward, to an entry of the log");
        let (entry, seq) = &self.entries[self.offset_after(index) - 1];
        store.settle(self.lane_id(ENTRIES), 0..seq + 1, 0);
        self.set_base(LogBase { index, term: entry.term, voters: conf.voters, learners: conf.learners, state }, store);
    }

    /// Writes ahead the beginning of the next base's state, as far as an earlier call has not written it.
    pub fn write_next_base_so_far(&mut self, state: &[u8], store: &mut Store) {
        let lane_id = self.lane_id(BASE_PARTS);
        let seq = store.reserve(lane_id);
        let written = &self.next_base;
        store.append(&[LaneEntry { lane_id, seq, weight: 0, note: RecordNote::new() }], &[&state[written.bytes..]]);
        let first = if written.seqs.is_empty() { seq } else { written.seqs.start };
        self.next_base = BaseParts { seqs: first..seq + 1, bytes: state.len() };
    }

    /// Forgets the entries up to `index`, as far as the base covers them. Of very many, some are left for the next
    /// call.
    pub fn release(&mut self, index: u64) {
        let index = index.min(self.floor.index + RELEASED_AT_ONCE as u64);
        while let Some((entry, _)) = self.entries.pop_front_if(|(first, _)| first.index <= index.min(self.base.index)) {
            self.floor = RaftEntryId { index: entry.index, term: entry.term };
            self.bytes -= entry_bytes(&entry);
        }
        if self.entries.is_empty() {
            self.entries.shrink_to_fit();
        }
    }

    /// Replaces the whole log with a snapshot from the leader.
    pub fn install(&mut self, snapshot: &Snapshot, store: &mut Store) {
        let index = snapshot.get_metadata().index;
        let term = snapshot.get_metadata().term;
        let ConfState { voters, learners, .. } = snapshot.get_metadata().get_conf_state().clone();
        self.floor = RaftEntryId { index, term };
        self.entries = VecDeque::new();
        self.bytes = 0;
        self.next_base = BaseParts::default();
        store.settle(self.lane_id(ENTRIES), 0..u64::MAX, 0);
        // The copy lets go of the packet that has brought the snapshot.
        self.set_base(LogBase { index, term, voters, learners, state: Bytes::copy_from_slice(&snapshot.data) }, store);
    }

    fn set_base(&mut self, mut base: LogBase, store: &mut Store) {
        let BaseParts { seqs, bytes } = std::mem::take(&mut self.next_base);
        let lane_id = self.lane_id(BASE);
        let note = [seqs.start, seqs.end].into_iter().filter(|_| !seqs.is_empty()).flat_map(u64::to_le_bytes).collect();
        let seq = store.reserve(lane_id);
        let state = base.state.clone();
        base.state.advance(bytes);
        store.append(&[LaneEntry { lane_id, seq, weight: 0, note }], &[&encode(&base)]);
        store.settle(lane_id, 0..seq, 0);
        store.settle(self.lane_id(BASE_PARTS), 0..if seqs.is_empty() { u64::MAX } else { seqs.start }, 0);
        self.base = LogBase { state, ..base };
    }

    pub fn to_snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot { data: self.base.state.clone(), ..Snapshot::default() };
        let about = snapshot.mut_metadata();
        about.index = self.base.index;
        about.term = self.base.term;
        about.set_conf_state(self.base.conf());
        snapshot
    }
}

impl raft::Storage for RaftLog {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let term = self.hard_state.term.max(self.base.term);
        let vote = self.hard_state.vote;
        Ok(RaftState::new(
            eraftpb::HardState { term, vote, commit: self.commit(), ..eraftpb::HardState::default() },
            self.base.conf(),
        ))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        most: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.floor.index {
            return Err(StorageError::Compacted.into());
        }
        let most = most.into().unwrap_or(u64::MAX);
        let mut bytes = 0;
        let wanted = self.entries.range(self.offset_after(low - 1)..self.offset_after(high - 1));
        let fitting = wanted.map(|(entry, _)| entry).take_while(|entry| {
            bytes += (entry.context.len() + entry.data.len()) as u64;
            entry.index == low || bytes <= most
        });
        Ok(fitting.cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.floor.index) {
            None => Err(StorageError::Compacted.into()),
            Some(0) => Ok(self.floor.term),
            Some(nth) => Ok(self.entries.get(nth as usize - 1).ok_or(StorageError::Unavailable)?.0.term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.floor.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Ok(self.to_snapshot())
    }
}

/// Returns the entry in a record, and the commit index at the time when the record was written.
fn read_entry(record: &Record) -> Option<(Entry, u64)> {
    let mut fields = &record.note[..];
    let [index, term, commit, kind, length] = std::array::from_fn(|_| fields.try_get_u64_le().ok());
    let (context, data) = record.payload.split_at_checked(length? as usize)?;
    let [context, data] = [context, data].map(Bytes::copy_from_slice);
    let entry_type = EntryType::from_i32(kind? as i32)?;
    Some((Entry { index: index?, term: term?, entry_type, context, data, ..Entry::default() }, commit?))
}

#[cfg(test)]
mod tests {
    use raft::Storage;

    use super::*;
    use crate::cluster::raft::entry::new_entry;
    use crate::store::EncodedBatch;

    #[test]
    fn the_size_of_an_append_counts_the_bytes_beside_a_shared_body() {
        let mut log = RaftLog::empty(1);
        for index in 1..=10 {
            let batch = EncodedBatch { bytes: vec![0; 1000], body: Some((0, vec![0; 1000].into())) };
            log.push(Entry { index, ..new_entry(Vec::new(), batch) }, index);
        }
        assert_eq!(log.entries(1, 11, 5000, GetEntriesContext::empty(false)).unwrap().len(), 2);
    }
}
