//! Writes a backup of a data directory that no broker is using, and changes nothing in that directory.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::blocks::BlockWriter;
use super::error::{BackupError, Result};
use super::logs::StoredLogs;
use super::plan::BackupPlan;
use super::read_only_disk::ReadOnlyDisk;
use super::record::BackupRecord;
use super::summary::BackupSummary;
use crate::broker::{self, RecoveryError};
use crate::catalog::{Catalog, Membership};
use crate::id::Millis;
use crate::queue::Transients;
use crate::shard::{DataDirectory, DirectoryError, UnusableReason};
use crate::store::{self, Disk, FileDisk, OpenError};

pub fn dump(data_dir: &Path, now: Millis, output: &mut dyn Write) -> Result<BackupSummary> {
    let directory = match DataDirectory::open_to_read(data_dir) {
        Err(DirectoryError::Locked) => return Err(BackupError::InUse),
        opened => opened?,
    };
    let StoredDirectory { mut logs, catalog, missing, has_met_damage } = StoredDirectory::read(&directory)?;
    let node = catalog.membership().map(Membership::me).unwrap_or_default();
    let mut plan = BackupPlan::new(&catalog, &BTreeMap::from([(node, logs.inventory())]), now);
    for what in missing {
        plan.note_missing(what);
    }

    let mut block_writer = BlockWriter::default();
    let mut summary = BackupSummary::default();
    let mut write = |block: Vec<u8>| -> Result<()> {
        output.write_all(&block_writer.frame(&block))?;
        let mut records = Bytes::from(block);
        while !records.is_empty() {
            summary.add(&BackupRecord::take(&mut records)?)?;
        }
        Ok(())
    };
    plan.head_blocks().try_for_each(&mut write)?;
    logs.want(plan.queues.into_values().flatten());
    while let Some(block) = Some(logs.next_block()?).filter(|block| !block.is_empty()) {
        write(block)?;
    }
    write(BackupRecord::End.to_block())?;
    summary.has_met_damage |= has_met_damage;
    Ok(summary)
}

/// The definitions and logs of a data directory, opened for reading.
pub(super) struct StoredDirectory {
    pub logs: StoredLogs,
    pub catalog: Catalog,
    /// What the directory as a whole lacks or may lack.
    missing: Vec<String>,
    has_met_damage: bool,
}

impl StoredDirectory {
    /// Opens the logs. If they are so damaged that no broker would start on them, they are salvaged first, in memory
    /// only.
    pub fn read(directory: &DataDirectory) -> Result<Self> {
        let open = |log: PathBuf| Ok(ReadOnlyDisk::new(&log, FileDisk::open(&log)?.list()?));
        let mut disks =
            (0..directory.log_count()?).map(|index| open(directory.log(index))).collect::<Result<Vec<_>>>()?;
        match Self::read_disks(directory, disks.clone()) {
            Err(BackupError::Recovery(RecoveryError::Open(_, OpenError::Refused(_)) | RecoveryError::Damaged(_))) => {}
            result => return result,
        }
        let mut missing = Vec::new();
        for (index, disk) in disks.iter_mut().enumerate() {
            let problems = store::salvage(disk)?.problems;
            missing.extend(problems.iter().map(|problem| format!("what was at log-{index}/{problem}")));
        }
        let mut stored = Self::read_disks(directory, disks)?;
        stored.missing.extend(missing);
        Ok(Self { has_met_damage: true, ..stored })
    }

    fn read_disks(directory: &DataDirectory, disks: Vec<ReadOnlyDisk>) -> Result<Self> {
        let mut first_disk = disks[0].clone();
        let log_count = disks.len();
        let identity = directory.identity()?;
        // The transient messages in a stopped broker's logs are only those that happened to be paged out.
        let mut logs = StoredLogs::open(disks, Transients::LeftOut)?;
        let catalog_log = logs.catalog_log()?;
        let mut missing = Vec::new();
        let has_met_damage = catalog_log.unreadable > 0;
        let (catalog, expected_logs) = match &identity {
            Some(identity) if catalog_log.has_base() => {
                if !catalog_log.is_complete || has_met_damage {
                    missing.push("some changes to definitions, and the messages of queues that they declared".into());
                }
                let catalog =
                    catalog_log.into_catalog(Catalog::in_cluster(1, Membership::new(identity.node, 1, [].into())));
                (catalog.map_err(|error| RecoveryError::Undecodable(0, error.to_string()))?, identity.logs)
            }
            Some(identity) if catalog_log.exists || identity.logs > 0 => return Err(BackupError::NoCatalog),
            // A single node that is founding a cluster keeps its journal until its first start as a member.
            _ => broker::read_journal(&mut first_disk)?.ok_or(BackupError::NeverStarted)?,
        };
        if expected_logs > log_count {
            return Err(DirectoryError::MissingLog(log_count).into());
        }
        match identity.and_then(|identity| identity.unusable) {
            Some(UnusableReason::OlderCopy) => missing.push("all that came after this older copy was made".into()),
            Some(UnusableReason::Salvaged) => missing.push("what was damaged when the directory was salvaged".into()),
            Some(UnusableReason::HalfRecovered) | None => {}
        }
        Ok(Self { logs, catalog, missing, has_met_damage })
    }
}
