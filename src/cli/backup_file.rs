//! Where a backup is written: a new file that only its owner can read, or the standard output.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub enum BackupFile {
    /// The file gets its name only once it is complete and synced, and is removed if it is dropped before that.
    Named {
        draft: NamedTempFile,
        path: PathBuf,
    },
    Stdout(io::Stdout),
}

impl BackupFile {
    /// The path `-` means the standard output. An existing file is never replaced, since it may be the better backup.
    pub fn create(path: &Path) -> io::Result<Self> {
        if path == "-" {
            return match io::stdout() {
                out if out.is_terminal() => Err(io::Error::other("the standard output is a terminal")),
                out => Ok(Self::Stdout(out)),
            };
        }
        if path.symlink_metadata().is_ok() {
            return Err(io::Error::new(ErrorKind::AlreadyExists, "the file exists, and a backup replaces none"));
        }
        let path = std::path::absolute(path)?;
        let draft =
            tempfile::Builder::new().prefix("springhare-").suffix(".partial").tempfile_in(directory_of(&path))?;
        Ok(Self::Named { draft, path })
    }

    pub fn is_stdout(&self) -> bool {
        matches!(self, Self::Stdout(_))
    }

    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::Named { draft, path } => {
                draft.as_file().sync_all()?;
                draft.persist_noclobber(&path)?;
                File::open(directory_of(&path))?.sync_all()
            }
            Self::Stdout(mut out) => out.flush(),
        }
    }
}

fn directory_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

impl Write for BackupFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Named { draft, .. } => draft.write(bytes),
            Self::Stdout(out) => out.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Named { draft, .. } => draft.flush(),
            Self::Stdout(out) => out.flush(),
        }
    }
}
