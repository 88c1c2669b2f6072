//! The copies of the catalog that a writer keeps current: one on each shard, and management's.

use std::sync::{Arc, mpsc};

use crate::catalog::Change;
use crate::command::{CatalogCommand, Command, Outbox};
use crate::id::ShardId;

pub struct Copies {
    /// The version of each shard's copy, as far as the writer has heard.
    versions: Vec<u64>,
    watcher: Option<mpsc::Sender<Arc<Change>>>,
}

impl Copies {
    pub fn new(shards: usize, version: u64) -> Self {
        Self { versions: vec![version; shards], watcher: None }
    }

    pub fn watch(&mut self) -> mpsc::Receiver<Arc<Change>> {
        let (watcher, changes) = mpsc::channel();
        self.watcher = Some(watcher);
        changes
    }

    pub fn publish(&mut self, change: Change, outbox: &mut Outbox) {
        let change = Arc::new(change);
        self.watcher.take_if(|watcher| watcher.send(change.clone()).is_err());
        for shard in ShardId::all(self.versions.len()) {
            outbox.send(shard, Command::Catalog(CatalogCommand::Apply(change.clone())));
        }
    }

    pub fn note(&mut self, shard: ShardId, version: u64) {
        self.versions[shard.index()] = version;
    }

    pub fn least_version(&self) -> u64 {
        self.versions.iter().copied().min().unwrap_or(0)
    }
}
