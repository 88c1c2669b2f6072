//! The catalog's writer, on one shard. It decides each proposal on a catalog of its own, which runs ahead.
//!
//! A change is first made safe if it must outlive a restart, then applied by every shard, and then answered, each step
//! in the order of proposing. So no message can be confirmed into a queue that a crash would make vanish.

use std::collections::VecDeque;

use super::journal::Journal;
use crate::catalog::{Catalog, Change};
use crate::command::{Answer, Outbox, Proposer};
use crate::copies::Copies;
use crate::id::ShardId;
use crate::store::{LogPosition, Store};

pub struct Writer {
    catalog: Catalog,
    journal: Journal,
    /// The changes that no shard has yet, each with what must be safe first.
    unpublished: VecDeque<(Option<LogPosition>, Change)>,
    pub(super) copies: Copies,
    /// The answers that wait, each with the version that it needs everywhere.
    unanswered: VecDeque<(u64, Proposer, Answer)>,
    /// The proposals that would reuse a name whose old bindings are still in the journal. A crash would give those
    /// bindings to the new queue or exchange.
    postponed: Vec<(Change, Proposer)>,
}

impl Writer {
    pub(super) fn new(catalog: Catalog, journal: Journal, shards: usize) -> Self {
        let copies = Copies::new(shards, catalog.version());
        Self {
            catalog,
            journal,
            unpublished: VecDeque::new(),
            copies,
            unanswered: VecDeque::new(),
            postponed: Vec::new(),
        }
    }

    pub fn propose(&mut self, change: Change, proposer: Proposer, store: &mut Store, outbox: &mut Outbox) {
        if self.catalog.reuses_name_being_removed(&change) {
            return self.postponed.push((change, proposer));
        }
        let answer = match self.catalog.begin(&change) {
            Err(refusal) => Answer::Refused(refusal),
            Ok((outcome, effects)) => {
                if !effects.is_empty() {
                    let logged = self.journal.record(effects, &self.catalog, store);
                    self.unpublished.push_back((logged.then(|| store.mark()), change));
                }
                Answer::Changed(outcome)
            }
        };
        self.unanswered.push_back((self.catalog.version(), proposer, answer));
        self.publish(store, outbox);
        self.answer(outbox);
    }

    pub fn needs_sweep(&self) -> bool {
        self.catalog.needs_sweep() || !self.postponed.is_empty()
    }

    /// Erases some of what deleted queues, exchanges and vhosts have left in the journal.
    pub fn sweep(&mut self, store: &mut Store, outbox: &mut Outbox) {
        let effects = self.catalog.sweep();
        outbox.charge(effects.len());
        self.journal.record(effects, &self.catalog, store);
        for (change, proposer) in std::mem::take(&mut self.postponed) {
            self.propose(change, proposer, store, outbox);
        }
    }

    /// Hands every shard the changes that are safe by now.
    pub fn publish(&mut self, store: &Store, outbox: &mut Outbox) {
        while let Some((_, change)) = self.unpublished.pop_front_if(|(mark, _)| mark.is_none_or(|it| store.is_safe(it)))
        {
            self.copies.publish(change, outbox);
        }
    }

    pub fn applied(&mut self, shard: ShardId, version: u64, outbox: &mut Outbox) {
        self.copies.note(shard, version);
        self.answer(outbox);
    }

    fn answer(&mut self, outbox: &mut Outbox) {
        let everywhere = self.copies.least_version();
        while let Some((_, proposer, answer)) = self.unanswered.pop_front_if(|(needed, ..)| *needed <= everywhere) {
            proposer.answer(answer, outbox);
        }
    }
}
