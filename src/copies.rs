//! Distributes catalog changes to every copy of the catalog: one on each shard, and management's.

use std::sync::{Arc, mpsc};

use crate::catalog::Change;
use crate::command::{CatalogCommand, Command, Outbox};
use crate::id::ShardId;

/// The writer's view of the catalog's copies. It sends them each change, and tracks how far each shard has got.
pub struct CatalogCopies {
    /// The version of each shard's copy, as far as the writer has heard.
    versions: Vec<u64>,
    watcher: Option<mpsc::Sender<Arc<Change>>>,
}

impl CatalogCopies {
    pub fn new(shards: usize, version: u64) -> Self {
        Self { versions: vec![version; shards], watcher: None }
    }

    /// Subscribes management's copy to all further changes.
    pub fn watch(&mut self) -> mpsc::Receiver<Arc<Change>> {
        let (watcher, changes) = mpsc::channel();
        self.watcher = Some(watcher);
        changes
    }

    /// Sends a change to every copy.
    pub fn publish(&mut self, change: Change, outbox: &mut Outbox) {
        let change = Arc::new(change);
        if let Some(watcher) = &self.watcher
            && watcher.send(change.clone()).is_err()
        {
            self.watcher = None;
        }
        for shard in ShardId::all(self.versions.len()) {
            outbox.send(shard, Command::Catalog(CatalogCommand::Apply(change.clone())));
        }
    }

    /// Records that a shard's copy has reached `version`.
    pub fn note(&mut self, shard: ShardId, version: u64) {
        self.versions[shard.index()] = version;
    }

    /// The version that every shard's copy has reached.
    pub fn least_version(&self) -> u64 {
        self.versions.iter().copied().min().unwrap_or(0)
    }
}
