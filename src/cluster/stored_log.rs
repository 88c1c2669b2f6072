//! A Raft log as a backup reads it: with no group running, and past any gap that damage has left.

use std::io;

use raft::prelude::{Entry, EntryType};

use super::format::{FormatError, decode};
use super::log::{self, Ballot, Base, Owners};
use super::minutes::Minutes;
use crate::catalog::Catalog;
use crate::store::{Disk, Store, StreamId, replay};

pub struct StoredLog {
    owners: Owners,
    base: Base,
    /// Those after the base.
    entries: Vec<Entry>,
    commit: u64,
    /// How many entries are damaged or missing.
    pub unreadable: u64,
}

impl StoredLog {
    pub fn read(owners: Owners, store: &mut Store, disk: &mut dyn Disk) -> io::Result<Self> {
        let stream = |lane| StreamId { owner: owners.log, lane };
        let (mut base, mut entries, mut commit) = (Base::default(), Vec::<Entry>::new(), 0);
        store.read_each(stream(log::BASE), disk, |record| base = decode(&record.payload).unwrap_or_default())?;
        store.read_each(stream(log::BALLOT), disk, |record| {
            commit = decode::<Ballot>(&record.payload).map_or(commit, |ballot| ballot.commit);
        })?;
        let damaged = store.read_each(stream(log::ENTRIES), disk, |record| {
            if let Some((entry, committed)) = log::read_entry(&record).filter(|(it, _)| it.index > base.index) {
                // Salvaging can bring back entries that a later leader had replaced.
                entries.truncate(entries.partition_point(|earlier| earlier.index < entry.index));
                entries.push(entry);
                commit = commit.max(committed);
            }
        })?;
        let gaps = entries.last().map_or(0, |last| last.index - base.index - entries.len() as u64);
        Ok(Self { owners, base, entries, commit, unreadable: gaps.max(damaged) })
    }

    /// The term and the index of its last entry, by which Raft compares logs. `None` before its first snapshot.
    pub fn last_entry(&self) -> Option<(u64, u64)> {
        let last = self.entries.last().map_or((self.base.term, self.base.index), |entry| (entry.term, entry.index));
        (last.1 > 0).then_some(last)
    }

    fn changes(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.iter().filter(|entry| entry.entry_type == EntryType::EntryNormal)
    }

    /// Brings a queue's contents up to the last entry. An entry that this replica does not know to be committed may
    /// have been confirmed all the same, since a follower hears of that only later.
    pub fn replay(&mut self, store: &mut Store) {
        let texts = self.changes().map(|entry| &*entry.data);
        let malformed = texts.clone().filter(|text| !replay::is_readable(text)).count();
        replay::replay(store, self.owners.contents, texts.filter(|text| replay::is_readable(text)));
        self.unreadable += malformed as u64;
    }

    /// For the catalog's log. `catalog` is an empty one. A node acts only on changes that it knows to be committed, so
    /// no later entry can have a queue with messages here, and none has deleted one.
    pub fn catalog(&self, catalog: Catalog) -> Result<Catalog, FormatError> {
        let mut minutes = Minutes::new(catalog);
        minutes.restore(self.base.index, &self.base.state)?;
        for entry in self.changes().take_while(|entry| entry.index <= self.commit) {
            minutes.apply(entry)?;
        }
        Ok(minutes.catalog)
    }
}
