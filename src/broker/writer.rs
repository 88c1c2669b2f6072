//! The catalog's writer, on one shard: it answers a proposal only when every shard has applied it and all before it.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::catalog::Change;
use crate::command::{Answer, CatalogCommand, Command, Outbox, Proposer};
use crate::id::ShardId;

#[derive(Debug)]
pub struct Writer {
    /// The version of each shard's copy, as far as the writer has heard.
    applied: Vec<u64>,
    /// The answers that wait, each with the version that it needs everywhere.
    waiting: VecDeque<(u64, Proposer, Answer)>,
}

impl Writer {
    pub fn new(shards: usize, version: u64) -> Self {
        Self { applied: vec![version; shards], waiting: VecDeque::new() }
    }

    /// The writer's own copy has taken or refused `change`, and is now at `version`.
    pub fn decided(&mut self, change: Change, version: u64, proposer: Proposer, answer: Answer, outbox: &mut Outbox) {
        if version > self.applied[ShardId::WRITER.index()] {
            let change = Arc::new(change);
            for shard in ShardId::all(self.applied.len()).filter(|shard| *shard != ShardId::WRITER) {
                outbox.send(shard, Command::Catalog(CatalogCommand::Apply(change.clone())));
            }
        }
        self.waiting.push_back((version, proposer, answer));
        self.applied(ShardId::WRITER, version, outbox);
    }

    pub fn applied(&mut self, shard: ShardId, version: u64, outbox: &mut Outbox) {
        self.applied[shard.index()] = version;
        let everywhere = self.applied.iter().copied().min().unwrap_or(version);
        while let Some((_, proposer, answer)) = self.waiting.pop_front_if(|(needed, ..)| *needed <= everywhere) {
            match proposer {
                Proposer::Channel(channel) => outbox.answer(channel, answer),
                Proposer::Queue(shard, Some(last)) => {
                    outbox.send(shard, Command::Catalog(CatalogCommand::Relay(last.into())))
                }
                Proposer::Queue(_, None) => {}
            }
        }
    }
}
