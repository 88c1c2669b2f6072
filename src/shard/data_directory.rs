//! The data directory: a format version, a lock, and one log for each shard.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::store::FileDisk;

const FORMAT_PREFIX: &str = "springhare data ";
const FORMAT_VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum DirectoryError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("another springhare holds its lock; stop that one, or choose another directory with --data-dir")]
    Locked,
    #[error("it has format {0}, and this springhare reads only format {FORMAT_VERSION}; use a newer springhare")]
    NewerFormat(u32),
    #[error("its file `format` should say `{FORMAT_PREFIX}{FORMAT_VERSION}`")]
    UnknownFormat,
    #[error("it is not a springhare data directory: it has no file `format`")]
    NoFormat,
    #[error("log-{0} is missing; restore it, or create an empty directory of that name to go on without its contents")]
    MissingLog(usize),
}

/// Holds the lock for as long as it lives.
#[derive(Debug)]
pub struct DataDirectory {
    path: PathBuf,
    _lock: File,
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
        let format = match fs::read(path.join("format")) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(DirectoryError::NoFormat),
            format => format?,
        };
        match String::from_utf8_lossy(&format).trim().strip_prefix(FORMAT_PREFIX).and_then(|it| it.parse().ok()) {
            Some(FORMAT_VERSION) => Self::lock(path),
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
        let mut file = File::create(path.join("format.new"))?;
        writeln!(file, "{FORMAT_PREFIX}{FORMAT_VERSION}")?;
        file.sync_all()?;
        fs::rename(path.join("format.new"), path.join("format"))?;
        for ancestor in path.canonicalize()?.ancestors().take(2) {
            File::open(ancestor)?.sync_all()?;
        }
        Ok(directory)
    }

    fn lock(path: &Path) -> Result<Self, DirectoryError> {
        let lock = File::options().create(true).append(true).open(path.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(DirectoryError::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn log(&self, index: usize) -> PathBuf {
        self.path.join(format!("log-{index}"))
    }

    /// How many logs there are. Their numbers must have no gap.
    pub fn log_count(&self) -> Result<usize, DirectoryError> {
        let mut count = 1;
        for entry in fs::read_dir(&self.path)? {
            let index = entry?.file_name().to_str().and_then(|name| name.strip_prefix("log-")?.parse::<u16>().ok());
            count = count.max(index.map_or(0, |index| usize::from(index) + 1));
        }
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
