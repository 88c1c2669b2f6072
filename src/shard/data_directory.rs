//! The data directory: a format version, a lock, one log for each shard, and in a cluster the node's identity.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::identity::{Identity, UnusableReason};
use crate::store::{FileDisk, FileName};

const FORMAT_PREFIX: &str = "springhare data ";
/// The current data format. Every earlier version is read as it is, since later versions only add kinds of records.
const FORMAT_VERSION: u32 = 5;
/// A member's directory has another prefix, so that a release without clusters does not take its logs for a single
/// node's.
const MEMBER_FORMAT_PREFIX: &str = "springhare cluster data ";
const IDENTITY: &str = "member.json";
/// The file that exists from the start of a restore to its end.
const RESTORING: &str = "restoring";

/// Why a data directory cannot be used.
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

/// An open data directory. It holds the directory's lock until it is dropped.
#[derive(Debug)]
pub struct DataDirectory {
    path: PathBuf,
    has_member_format: bool,
    /// `None` only if the directory was opened to read, and has no lock file.
    _lock: Option<File>,
}

impl DataDirectory {
    pub fn open_or_create(path: &Path) -> Result<Self, DirectoryError> {
        match Self::open(path) {
            Err(DirectoryError::NoFormat) => Self::create(path),
            opened => opened,
        }
    }

    /// Opens and locks an existing directory. Nothing is touched unless this version knows its format.
    pub fn open(path: &Path) -> Result<Self, DirectoryError> {
        let has_member_format = Self::read_format(path)?;
        Ok(Self { has_member_format, ..Self::lock(path)? })
    }

    /// Opens a directory without changing it, so it may be read-only. A shared lock keeps a broker from starting
    /// meanwhile.
    pub fn open_to_read(path: &Path) -> Result<Self, DirectoryError> {
        let has_member_format = Self::read_format(path)?;
        let lock = match File::open(path.join("lock")) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            file => Some(locked(file?, File::try_lock_shared)?),
        };
        Ok(Self { path: path.into(), has_member_format, _lock: lock })
    }

    /// Checks the `format` file. Returns whether the directory is a cluster member's.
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

    /// Sets up a new directory. The `format` file is written last and atomically, so a directory that has one is
    /// complete.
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
            // If the parent cannot be opened, somebody else made the directory, and its entry needs no sync.
            Some(Err(error)) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
            parent => parent.map_or(Ok(()), |parent| parent?.sync_all()),
        }
    }

    /// Prepares a directory for a restore. It must hold no broker's data, apart from what an unfinished restore has
    /// left, which is removed. No broker starts on it before [`DataDirectory::finish_restore`].
    pub fn begin_restore(path: &Path) -> Result<Self, DirectoryError> {
        FileDisk::open(path)?;
        let directory = Self::lock(path)?;
        let has = |name| path.join(name).exists();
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
        for index in self.log_indexes()? {
            fs::remove_dir_all(self.log(index))?;
        }
        match fs::remove_file(self.path.join("format")) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => File::open(&self.path)?.sync_all(),
        }
    }

    fn end_restore(&self) -> io::Result<()> {
        fs::remove_file(self.path.join(RESTORING))?;
        File::open(&self.path)?.sync_all()
    }

    /// Writes a file atomically and durably: a crash leaves the old contents or the new.
    fn replace(&self, name: &str, text: &str) -> io::Result<()> {
        let draft = self.path.join(format!("{name}.new"));
        let mut file = File::create(&draft)?;
        writeln!(file, "{text}")?;
        file.sync_all()?;
        fs::rename(draft, self.path.join(name))?;
        File::open(&self.path)?.sync_all()
    }

    /// Like `replace`, but if the disk is full it deletes the first log's ballast file to make room.
    fn replace_even_if_full(&self, name: &str, text: &str) -> io::Result<()> {
        self.replace(name, text).or_else(|error| {
            let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
            let has_room = is_full && fs::remove_file(self.log(0).join(FileName::Ballast.to_string())).is_ok();
            if has_room { self.replace(name, text) } else { Err(error) }
        })
    }

    /// Raises a single node's directory to the current format. This must happen before any record is written that an
    /// earlier springhare would misread.
    pub fn raise_format(&self) -> io::Result<()> {
        let latest = format!("{FORMAT_PREFIX}{FORMAT_VERSION}");
        if fs::read_to_string(self.path.join("format"))?.trim() == latest {
            return Ok(());
        }
        self.replace_even_if_full("format", &latest)
    }

    /// Whether the directory belongs to a member of a cluster.
    pub fn belongs_to_member(&self) -> bool {
        self.has_member_format
    }

    /// The node's identity in its cluster. `None` for a single node's directory.
    pub fn identity(&self) -> Result<Option<Identity>, DirectoryError> {
        match fs::read(self.path.join(IDENTITY)) {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.has_member_format => Ok(None),
            Err(error) => Err(DirectoryError::Identity(error.to_string())),
            Ok(json) => serde_json::from_slice(&json).map_err(|error| DirectoryError::Identity(error.to_string())),
        }
    }

    /// Stores the node's identity. From then on the directory is a member's, in the current format.
    pub fn set_identity(&self, identity: &Identity) -> io::Result<()> {
        self.replace_even_if_full(IDENTITY, &serde_json::to_string_pretty(identity)?)?;
        self.replace("format", &format!("{MEMBER_FORMAT_PREFIX}{FORMAT_VERSION}"))
    }

    /// Keeps a member from ever taking part in its cluster with this directory again. A single node's directory is left
    /// as it is.
    pub fn mark_unusable(&self, reason: UnusableReason) -> Result<(), DirectoryError> {
        match self.identity()? {
            Some(identity) => Ok(self.set_identity(&Identity { unusable: Some(reason), ..identity })?),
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

    /// Opens the directories of the first `count` logs, and creates those that do not exist.
    pub fn disks(&self, count: usize) -> io::Result<Vec<FileDisk>> {
        (0..count).map(|index| FileDisk::open(&self.log(index))).collect()
    }

    fn log_indexes(&self) -> io::Result<Vec<usize>> {
        let names = fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        let indexes = names.iter().filter_map(|name| name.to_str()?.strip_prefix("log-")?.parse::<u16>().ok());
        Ok(indexes.map(usize::from).collect())
    }

    /// How many logs there are. Fails if their numbers have a gap.
    pub fn log_count(&self) -> Result<usize, DirectoryError> {
        let count = self.log_indexes()?.into_iter().max().unwrap_or(0) + 1;
        (0..count)
            .find(|index| !self.log(*index).is_dir())
            .map_or(Ok(count), |index| Err(DirectoryError::MissingLog(index)))
    }

    /// Deletes all logs but the first `count`. Each is renamed first, so that a crash never leaves a log half deleted.
    pub fn keep_logs(&self, count: usize) -> Result<(), DirectoryError> {
        let obsolete = self.path.join("obsolete");
        for index in (count..self.log_count()?).rev() {
            fs::create_dir_all(&obsolete)?;
            fs::rename(self.log(index), obsolete.join(index.to_string()))?;
            File::open(&self.path)?.sync_all()?;
        }
        match fs::remove_dir_all(obsolete) {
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
        // With these links, writing the draft fails for lack of space as long as the ballast exists.
        let ballast = directory.log(0).join(FileName::Ballast.to_string());
        symlink("/dev/full", &ballast).unwrap();
        symlink(&ballast, scratch.path().join(format!("{IDENTITY}.new"))).unwrap();

        let identity = Identity { boot: 7, ..Identity::new(1, NodeId(1), "a".into(), true, Default::default()) };
        directory.set_identity(&identity).unwrap();
        assert_eq!(directory.identity().unwrap().unwrap().boot, 7);
    }
}
