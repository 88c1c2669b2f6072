//! The logs of a running broker as they were at one moment, kept as hard links in its data directory.
//!
//! A segment is only appended to, removed, or replaced by a compacted copy, so a link and a length preserve it. The
//! broker removes or compacts a segment only after the settlements that allow this are in a later segment. The lengths
//! are therefore taken last, and the result is what a crash at that moment would have left.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use super::read_only_disk::ReadOnlyDisk;
use crate::store::FileName;

const PREFIX: &str = "backup-in-progress-";

/// Hard links to the segments of all logs, with their lengths. Dropping it removes the links, which frees the segments
/// that the broker no longer needs.
pub struct LogSnapshot {
    _links: TempDir,
    logs: Vec<(PathBuf, Vec<(FileName, u64)>)>,
}

impl LogSnapshot {
    pub fn take(data_dir: &Path, logs: usize) -> io::Result<Self> {
        let links = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(data_dir)?;
        let link_log = |index| {
            let [source, target] = [data_dir, links.path()].map(|it| it.join(format!("log-{index}")));
            fs::create_dir(&target)?;
            let lengths = link_segments(&source, &target)?;
            Ok((target, lengths))
        };
        Ok(Self { logs: (0..logs).map(link_log).collect::<io::Result<_>>()?, _links: links })
    }

    /// Removes the snapshots of a broker that was killed during a backup.
    pub fn remove_leftovers(data_dir: &Path) -> io::Result<()> {
        for entry in fs::read_dir(data_dir)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(PREFIX) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }

    pub(super) fn disks(&self) -> Vec<ReadOnlyDisk> {
        self.logs.iter().map(|(directory, lengths)| ReadOnlyDisk::new(directory, lengths.clone())).collect()
    }
}

/// Links every segment of `source` into `target`. Returns the segments' lengths, taken at a moment when none lacked its
/// link.
fn link_segments(source: &Path, target: &Path) -> io::Result<Vec<(FileName, u64)>> {
    let mut linked = BTreeSet::<FileName>::new();
    loop {
        // The newest comes first, because a segment is complete by the time that its successor has any bytes.
        let length = |file: &FileName| Ok((*file, fs::metadata(target.join(file.to_string()))?.len()));
        let lengths = linked.iter().rev().map(length).collect::<io::Result<_>>()?;
        let unlinked = Vec::from_iter(segments_in(source)?.into_iter().filter(|file| !linked.contains(file)));
        if unlinked.is_empty() {
            return Ok(lengths);
        }
        for file in unlinked {
            match fs::hard_link(source.join(file.to_string()), target.join(file.to_string())) {
                Ok(()) => _ = linked.insert(file),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
    }
}

fn segments_in(directory: &Path) -> io::Result<Vec<FileName>> {
    let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    let files = names.iter().filter_map(|name| FileName::parse(name.to_str()?));
    Ok(files.filter(|file| matches!(file, FileName::Segment(_))).collect())
}
