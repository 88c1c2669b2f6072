//! The data directory: a format version, a lock, one log for each shard, and in a cluster the node's identity.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::identity::{Identity, Unfitness};
use crate::store::{FileDisk, FileName};

const FORMAT_PREFIX: &str = "springhare data ";
/// Every earlier version is read as it is, since later ones only add kinds of records.
const FORMAT_VERSION: u32 = 2;
/// A release that knows no clusters must not take a member's logs for its own.
const MEMBER_FORMAT_PREFIX: &str = "springhare cluster data ";
const IDENTITY: &str = "member.json";
/// This file is there from the start of a restore to its end.
const RESTORING: &str = "restoring";

#[derive(Debug, thiserror::Error)]
pub enum DirectoryError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("another springhare holds its lock; stop that one, or choose another directory with --data-dir")]
    Locked,
    #[error("it has format {0}, and this springhare reads formats up to {FORMAT_VERSION}; use a newer springhare")]
    NewerFormat(u32),
    #[error("its file `format` should say `{FORMAT_PREFIX}{FORMAT_VERSION}`")]
    UnknownFormat,
    #[error("it is not a springhare data directory: it has no file `format`")]
    NoFormat,
    #[error("log-{0} is missing; restore it, or create an empty directory of that name to go on without its contents")]
    MissingLog(usize),
    #[error("cannot read its file `{IDENTITY}`: {0}; put it back, or replace the node")]
    Identity(String),
    #[error("a restore into it has not finished; run `springhare restore` again")]
    HalfRestored,
    #[error("it holds a broker's data already; move that away, or choose another directory with --data-dir")]
    Occupied,
}

/// Holds the lock for as long as it lives.
#[derive(Debug)]
pub struct DataDirectory {
    path: PathBuf,
    has_member_format: bool,
    /// `None` only for a reader of a directory that has no file to lock.
    _lock: Option<File>,
}

impl DataDirectory {
    pub fn open_or_create(path: &Path) -> Result<Self, DirectoryError> {
        match Self::open(path) {
            Err(DirectoryError::NoFormat) => Self::create(path),
            opened => opened,
        }
    }

    /// Touches nothing unless the format is ours.
    pub fn open(path: &Path) -> Result<Self, DirectoryError> {
        let has_member_format = Self::read_format(path)?;
        Ok(Self { has_member_format, ..Self::lock(path)? })
    }

    /// Changes nothing, so the directory may be read-only. Its lock keeps a broker from starting meanwhile.
    pub fn open_to_read(path: &Path) -> Result<Self, DirectoryError> {
        let has_member_format = Self::read_format(path)?;
        let lock = match File::open(path.join("lock")) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            file => Some(locked(file?, File::try_lock_shared)?),
        };
        Ok(Self { path: path.into(), has_member_format, _lock: lock })
    }

    /// Returns whether the format is a member's.
    fn read_format(path: &Path) -> Result<bool, DirectoryError> {
        if path.join(RESTORING).exists() {
            return Err(DirectoryError::HalfRestored);
        }
        let format = match fs::read(path.join("format")) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(DirectoryError::NoFormat),
            format => format?,
        };
        let format = String::from_utf8_lossy(&format);
        let [single, member] = [FORMAT_PREFIX, MEMBER_FORMAT_PREFIX].map(|prefix| format.trim().strip_prefix(prefix));
        match single.or(member).and_then(|it| it.parse().ok()) {
            Some(1..=FORMAT_VERSION) => Ok(member.is_some()),
            Some(version) if version > FORMAT_VERSION => Err(DirectoryError::NewerFormat(version)),
            _ => Err(DirectoryError::UnknownFormat),
        }
    }

    /// The format file comes last and at once, so a directory that has one is complete.
    fn create(path: &Path) -> Result<Self, DirectoryError> {
        // Unlike `create_dir_all`, this syncs every level that it makes.
        FileDisk::open(path)?;
        let directory = Self::lock(path)?;
        FileDisk::open(&directory.log(0))?;
        if fs::read_dir(directory.log(0))?.next().is_some() {
            return Err(DirectoryError::NoFormat);
        }
        directory.write_format()?;
        Ok(directory)
    }

    fn write_format(&self) -> io::Result<()> {
        self.replace("format", &format!("{FORMAT_PREFIX}{FORMAT_VERSION}"))?;
        match self.path.canonicalize()?.parent().map(File::open) {
            // Then the directory was made by somebody else.
            Some(Err(error)) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
            parent => parent.map_or(Ok(()), |parent| parent?.sync_all()),
        }
    }

    /// Takes a directory that has no broker's data, or only what an unfinished restore has left, which is removed. No
    /// broker starts on it before [`DataDirectory::finish_restore`].
    pub fn begin_restore(path: &Path) -> Result<Self, DirectoryError> {
        FileDisk::open(path)?;
        let (directory, has) = (Self::lock(path)?, |name| path.join(name).exists());
        if !has(RESTORING) && (has("format") || has(IDENTITY) || !directory.log_indexes()?.is_empty()) {
            return Err(DirectoryError::Occupied);
        }
        directory.replace(RESTORING, "`springhare restore` has not finished")?;
        directory.remove_restored()?;
        Ok(directory)
    }

    pub fn finish_restore(self) -> io::Result<()> {
        self.write_format()?;
        self.end_restore()
    }

    pub fn abandon_restore(self) -> io::Result<()> {
        self.remove_restored()?;
        self.end_restore()
    }

    fn remove_restored(&self) -> io::Result<()> {
        self.log_indexes()?.into_iter().try_for_each(|index| fs::remove_dir_all(self.log(index)))?;
        match fs::remove_file(self.path.join("format")) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => File::open(&self.path)?.sync_all(),
        }
    }

    fn end_restore(&self) -> io::Result<()> {
        fs::remove_file(self.path.join(RESTORING))?;
        File::open(&self.path)?.sync_all()
    }

    /// A crash leaves the old file or the new one.
    fn replace(&self, name: &str, text: &str) -> io::Result<()> {
        let draft = self.path.join(format!("{name}.new"));
        let mut file = File::create(&draft)?;
        writeln!(file, "{text}")?;
        file.sync_all()?;
        fs::rename(draft, self.path.join(name))?;
        File::open(&self.path)?.sync_all()
    }

    /// On a full disk the first log's ballast makes room.
    fn replace_even_if_full(&self, name: &str, text: &str) -> io::Result<()> {
        self.replace(name, text).or_else(|error| {
            let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
            let has_room = is_full && fs::remove_file(self.log(0).join(FileName::Ballast.to_string())).is_ok();
            if has_room { self.replace(name, text) } else { Err(error) }
        })
    }

    /// A single node must do this before it writes a record that an earlier springhare would misread.
    pub fn raise_format(&self) -> io::Result<()> {
        let latest = format!("{FORMAT_PREFIX}{FORMAT_VERSION}");
        if fs::read_to_string(self.path.join("format"))?.trim() == latest {
            return Ok(());
        }
        self.replace_even_if_full("format", &latest)
    }

    pub fn is_members(&self) -> bool {
        self.has_member_format
    }

    /// `None` unless it is a member's.
    pub fn identity(&self) -> Result<Option<Identity>, DirectoryError> {
        match fs::read(self.path.join(IDENTITY)) {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.has_member_format => Ok(None),
            Err(error) => Err(DirectoryError::Identity(error.to_string())),
            Ok(json) => serde_json::from_slice(&json).map_err(|error| DirectoryError::Identity(error.to_string())),
        }
    }

    /// From now on it is a member's, of the latest format.
    pub fn set_identity(&self, identity: &Identity) -> io::Result<()> {
        self.replace_even_if_full(IDENTITY, &serde_json::to_string_pretty(identity)?)?;
        self.replace("format", &format!("{MEMBER_FORMAT_PREFIX}{FORMAT_VERSION}"))
    }

    /// Keeps a member from taking part in its cluster with this directory again. A single node's is left as it is.
    pub fn mark_unfit(&self, unfitness: Unfitness) -> Result<(), DirectoryError> {
        match self.identity()? {
            Some(identity) => Ok(self.set_identity(&Identity { unfit: Some(unfitness), ..identity })?),
            None => Ok(()),
        }
    }

    fn lock(path: &Path) -> Result<Self, DirectoryError> {
        let lock = File::options().create(true).append(true).open(path.join("lock"))?;
        Ok(Self { path: path.into(), has_member_format: false, _lock: Some(locked(lock, File::try_lock)?) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn log(&self, index: usize) -> PathBuf {
        self.path.join(format!("log-{index}"))
    }

    /// Makes those that are not there.
    pub fn disks(&self, count: usize) -> io::Result<Vec<FileDisk>> {
        (0..count).map(|index| FileDisk::open(&self.log(index))).collect()
    }

    fn log_indexes(&self) -> io::Result<Vec<usize>> {
        let names = fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        let indexes = names.iter().filter_map(|name| name.to_str()?.strip_prefix("log-")?.parse::<u16>().ok());
        Ok(indexes.map(usize::from).collect())
    }

    /// How many logs there are. Their numbers must have no gap.
    pub fn log_count(&self) -> Result<usize, DirectoryError> {
        let count = self.log_indexes()?.into_iter().max().unwrap_or(0) + 1;
        (0..count)
            .find(|index| !self.log(*index).is_dir())
            .map_or(Ok(count), |index| Err(DirectoryError::MissingLog(index)))
    }

    /// Deletes the logs of shards that no longer exist. Each is renamed first, so that none is ever seen half deleted.
    pub fn keep_logs(&self, count: usize) -> Result<(), DirectoryError> {
        let doomed = self.path.join("obsolete");
        for index in (count..self.log_count()?).rev() {
            fs::create_dir_all(&doomed)?;
            fs::rename(self.log(index), doomed.join(index.to_string()))?;
            File::open(&self.path)?.sync_all()?;
        }
        match fs::remove_dir_all(doomed) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn locked(file: File, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<File, DirectoryError> {
    match try_lock(&file) {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(DirectoryError::Locked),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::id::NodeId;

    #[test]
    fn a_member_whose_disk_is_full_gives_up_its_ballast_to_count_its_start() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = DataDirectory::open_or_create(scratch.path()).unwrap();
        // So the draft finds no room for as long as the ballast is there.
        let ballast = directory.log(0).join(FileName::Ballast.to_string());
        symlink("/dev/full", &ballast).unwrap();
        symlink(&ballast, scratch.path().join(format!("{IDENTITY}.new"))).unwrap();

        let identity = Identity { boot: 7, ..Identity::new(1, NodeId(1), "a".into(), true, Default::default()) };
        directory.set_identity(&identity).unwrap();
        assert_eq!(directory.identity().unwrap().unwrap().boot, 7);
    }
}
