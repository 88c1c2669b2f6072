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
use crate::store::{Mark, Store};

pub struct Writer {
    catalog: Catalog,
    journal: Journal,
    /// The changes that no shard has yet, each with what must be safe first.
    unpublished: VecDeque<(Option<Mark>, Change)>,
    pub(super) copies: Copies,
    /// The answers that wait, each with the version that it needs everywhere.
    unanswered: VecDeque<(u64, Proposer, Answer)>,
}

impl Writer {
    pub(super) fn new(catalog: Catalog, journal: Journal, shards: usize) -> Self {
        let copies = Copies::new(shards, catalog.version());
        Self { catalog, journal, unpublished: VecDeque::new(), copies, unanswered: VecDeque::new() }
    }

    pub fn propose(&mut self, change: Change, proposer: Proposer, store: &mut Store, outbox: &mut Outbox) {
        let answer = match self.catalog.apply(&change) {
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
