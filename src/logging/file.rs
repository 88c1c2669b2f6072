//! A log file that can be opened again after it was rotated.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone)]
pub struct LogFile {
    path: PathBuf,
    file: Arc<Mutex<File>>,
}

impl LogFile {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let directory = path.parent().map_or(Ok(()), fs::create_dir_all);
        let file = directory.and_then(|()| File::options().create(true).append(true).open(&path));
        let file = file.map_err(|error| io::Error::other(format!("cannot open {}: {error}", path.display())))?;
        Ok(Self { path, file: Arc::new(file.into()) })
    }

    pub fn reopen(&self) -> io::Result<()> {
        let fresh = Self::open(self.path.clone())?;
        std::mem::swap(&mut *self.lock(), &mut *fresh.lock());
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, File> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.lock().write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
