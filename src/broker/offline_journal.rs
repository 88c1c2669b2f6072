//! Reads and writes the journal of a data directory on which no broker runs, for making and restoring backups.

use super::journal::{self, Journal, Layout};
use super::open_log::open_logs;
use super::recovery::{self, RecoveryError};
use crate::catalog::{Catalog, Definition};
use crate::store::{self, Disk, Store};

/// Returns the catalog in a single node's first log, and the number of the node's logs. `None` if no single node has
/// started on this log.
pub fn read_journal(disk: &mut (impl Disk + Send)) -> Result<Option<(Catalog, usize)>, RecoveryError> {
    let log = &mut open_logs(std::slice::from_mut(disk), &store::StoreConfig::default())?[0];
    let Some(layout) = log.read_all(journal::LAYOUT)?.last().and_then(Layout::decode) else { return Ok(None) };
    let catalog = recovery::read_catalog(layout, log)?;
    Ok(Some((catalog, layout.logs)))
}

/// Writes into a new first log the journal of a single node that has these definitions and this many logs.
pub fn write_journal(definitions: &[Definition], logs: usize, store: &mut Store) {
    let mut next_queue_id = 1;
    for definition in definitions {
        Journal::write(definition, store);
        if let Definition::Queue(queue) = definition {
            next_queue_id = next_queue_id.max(queue.handle.id.0 + 1);
        }
    }
    Journal::default().set_layout(Layout { logs, next_queue_id }, store);
}
