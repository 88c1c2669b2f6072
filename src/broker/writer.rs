//! The catalog's writer, on one shard. It decides each proposal on a catalog of its own, which runs ahead.
//!
//! A change is first made safe if it must outlive a restart, then applied by every shard, and then answered, each step
//! in the order of proposing. So no message can be confirmed into a queue that a crash would make vanish.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};

use super::journal::Journal;
use crate::catalog::{Catalog, Change};
use crate::command::{Answer, CatalogCommand, Command, Outbox, Proposer};
use crate::id::ShardId;
use crate::store::{Mark, Store};

pub struct Writer {
    catalog: Catalog,
    journal: Journal,
    /// The changes that no shard has yet, each with what must be safe first.
    unpublished: VecDeque<(Option<Mark>, Change)>,
    /// The version of each shard's copy, as far as the writer has heard.
    applied: Vec<u64>,
    /// The answers that wait, each with the version that it needs everywhere.
    unanswered: VecDeque<(u64, Proposer, Answer)>,
    watcher: Option<mpsc::Sender<Arc<Change>>>,
}

impl Writer {
    pub(super) fn new(catalog: Catalog, journal: Journal, shards: usize) -> Self {
        let applied = vec![catalog.version(); shards];
        Self { catalog, journal, unpublished: VecDeque::new(), applied, unanswered: VecDeque::new(), watcher: None }
    }

    pub(super) fn watch(&mut self) -> mpsc::Receiver<Arc<Change>> {
        let (watcher, changes) = mpsc::channel();
        self.watcher = Some(watcher);
        changes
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
            let change = Arc::new(change);
            self.watcher.take_if(|watcher| watcher.send(change.clone()).is_err());
            for shard in ShardId::all(self.applied.len()) {
                outbox.send(shard, Command::Catalog(CatalogCommand::Apply(change.clone())));
            }
        }
    }

    pub fn applied(&mut self, shard: ShardId, version: u64, outbox: &mut Outbox) {
        self.applied[shard.index()] = version;
        self.answer(outbox);
    }

    fn answer(&mut self, outbox: &mut Outbox) {
        let everywhere = self.applied.iter().copied().min().unwrap_or(0);
        while let Some((_, proposer, answer)) = self.unanswered.pop_front_if(|(needed, ..)| *needed <= everywhere) {
            match proposer {
                Proposer::Channel(channel) => outbox.answer(channel, answer),
                Proposer::Queue(shard, Some(last)) => {
                    outbox.send(shard, Command::Catalog(CatalogCommand::Relay(last.into())))
                }
                Proposer::Queue(_, None) => {}
                Proposer::Operator(callback) => callback.call(answer),
            }
        }
    }
}
