//! The catalog's writer on a single node. It puts all changes in order, and decides each on a copy of the catalog that
//! runs ahead of the shards' copies.
//!
//! A change is first synced, if it must survive a restart, then applied by every shard, and then answered. Each of
//! these happens in the order of the proposals. So no message can be confirmed into a queue that a crash would remove.

use std::collections::VecDeque;

use super::journal::Journal;
use crate::catalog::{Catalog, Change};
use crate::command::{Answer, Outbox, Proposer};
use crate::copies::CatalogCopies;
use crate::id::ShardId;
use crate::store::{LogPosition, Store};

/// A change that the writer has accepted, and that no shard has yet.
struct UnpublishedChange {
    change: Change,
    /// The log position that must be durable first, if the change was logged.
    position: Option<LogPosition>,
}

/// The answer to a proposal, which is held back until every shard has the catalog version that it is based on.
struct PendingAnswer {
    version: u64,
    proposer: Proposer,
    answer: Answer,
}

/// Decides, logs, distributes and answers the changes to a single node's catalog.
pub struct CatalogWriter {
    catalog: Catalog,
    journal: Journal,
    /// The accepted changes that have not been sent to the shards yet.
    unpublished: VecDeque<UnpublishedChange>,
    pub(super) copies: CatalogCopies,
    /// The answers that wait for every shard to apply a change.
    unanswered: VecDeque<PendingAnswer>,
    /// The proposals that would reuse a name whose old bindings are still in the journal. After a crash, the new queue
    /// or exchange would get those bindings.
    postponed: Vec<(Change, Proposer)>,
}

impl CatalogWriter {
    pub(super) fn new(catalog: Catalog, journal: Journal, shards: usize) -> Self {
        let copies = CatalogCopies::new(shards, catalog.version());
        Self {
            catalog: catalog.without_routes(),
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
                    self.unpublished
                        .push_back(UnpublishedChange { change, position: logged.then(|| store.request_sync()) });
                }
                Answer::Changed(outcome)
            }
        };
        self.unanswered.push_back(PendingAnswer { version: self.catalog.version(), proposer, answer });
        self.publish(store, outbox);
        self.answer(outbox);
    }

    pub fn needs_cleanup(&self) -> bool {
        self.catalog.needs_cleanup() || !self.postponed.is_empty()
    }

    /// Erases some of what deleted queues, exchanges and vhosts have left in the journal, and retries the postponed
    /// proposals.
    pub fn clean_up(&mut self, store: &mut Store, outbox: &mut Outbox) {
        let effects = self.catalog.clean_up();
        outbox.charge(effects.len());
        self.journal.record(effects, &self.catalog, store);
        for (change, proposer) in std::mem::take(&mut self.postponed) {
            self.propose(change, proposer, store, outbox);
        }
    }

    /// Sends every shard the changes that are durable by now.
    pub fn publish(&mut self, store: &Store, outbox: &mut Outbox) {
        let is_durable = |next: &mut UnpublishedChange| next.position.is_none_or(|position| store.is_safe(position));
        while let Some(next) = self.unpublished.pop_front_if(is_durable) {
            self.copies.publish(next.change, outbox);
        }
    }

    /// Records that a shard's copy has reached `version`, and sends the answers that waited for it.
    pub fn applied(&mut self, shard: ShardId, version: u64, outbox: &mut Outbox) {
        debug_assert!(version <= self.catalog.version(), "no copy is ahead of the writer's");
        self.copies.note(shard, version);
        self.answer(outbox);
    }

    fn answer(&mut self, outbox: &mut Outbox) {
        let everywhere = self.copies.least_version();
        while let Some(pending) = self.unanswered.pop_front_if(|pending| pending.version <= everywhere) {
            pending.proposer.answer(pending.answer, outbox);
        }
    }
}
