//! Writes a backup of a data directory that no broker is using, and changes nothing in that directory.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;

use super::blocks::Framer;
use super::error::{Error, Result};
use super::logs::Logs;
use super::plan::Plan;
use super::read_only_disk::ReadOnlyDisk;
use super::record::Record;
use super::summary::Summary;
use crate::broker::{self, RecoveryError};
use crate::catalog::{Catalog, Roster};
use crate::id::Millis;
use crate::queue::Transients;
use crate::shard::{DataDirectory, DirectoryError};
use crate::store::{Disk, FileDisk};

pub fn dump(data_dir: &Path, now: Millis, output: &mut dyn Write) -> Result<Summary> {
    let directory = match DataDirectory::open_to_read(data_dir) {
        Err(DirectoryError::Locked) => return Err(Error::InUse),
        opened => opened?,
    };
    let disk = |index| ReadOnlyDisk::new(&directory.log(index), FileDisk::open(&directory.log(index))?.list()?);
    let (log_count, member) = (directory.log_count()?, directory.member()?);
    // The transient messages in a stopped broker's logs are only those that happened to be paged out.
    let mut logs = Logs::open((0..log_count).map(disk).collect::<io::Result<_>>()?, Transients::LeftOut)?;
    let catalog_log = logs.catalog_log()?;
    let (catalog, expected_logs) = match (member, &catalog_log) {
        (Some((node, expected_logs)), Some(log)) => {
            let empty = Catalog::in_cluster(1, Roster::new(node, 1, BTreeMap::new()));
            (log.catalog(empty).map_err(|error| RecoveryError::Undecodable(error.to_string()))?, expected_logs)
        }
        _ => broker::read_journal(&mut disk(0)?)?.ok_or(Error::NeverStarted)?,
    };
    if expected_logs > log_count {
        return Err(DirectoryError::MissingLog(log_count).into());
    }
    let node = catalog.roster().map(Roster::me).unwrap_or_default();
    let mut plan = Plan::new(&catalog, &BTreeMap::from([(node, logs.inventory())]), now);
    if let Some(count @ 1..) = catalog_log.map(|log| log.unreadable) {
        plan.note_missing(format!("{count} of the changes to definitions, which are damaged on disk"));
    }

    let (mut framer, mut summary) = (Framer::default(), Summary::default());
    let mut write = |block: Vec<u8>| -> Result<()> {
        output.write_all(&framer.frame(&block))?;
        let mut records = Bytes::from(block);
        while !records.is_empty() {
            summary.take(&Record::take(&mut records)?)?;
        }
        Ok(())
    };
    plan.head_blocks().try_for_each(&mut write)?;
    logs.want(plan.queues.into_values().flatten());
    while let Some(block) = Some(logs.next_block()?).filter(|block| !block.is_empty()) {
        write(block)?;
    }
    write(Record::End.to_block())?;
    Ok(summary)
}
