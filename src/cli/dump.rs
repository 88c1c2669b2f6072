//! `springhare dump`: writes a backup of a data directory that no broker is using.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use super::backup_file::BackupFile;
use crate::backup;
use crate::config::DEFAULT_DATA_DIR;

#[derive(clap::Args)]
pub struct Dump {
    /// The new file to write, or "-" for the standard output
    file: PathBuf,
    /// The directory of a single node or of a member of a cluster; it is only read
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
}

impl Dump {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        let from = self.data_dir.display();
        let to = self.file.display();
        self.dump()
            .map_err(|error| format!("cannot dump {from} to {to}: {error}"))?
            .then_some(())
            .ok_or_else(|| format!("{from} is damaged; {to} has all that is intact, and can be restored").into())
    }

    /// Returns whether every record could be read.
    fn dump(&self) -> Result<bool, Box<dyn Error>> {
        let mut file = BackupFile::create(&self.file)?;
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
        let summary = backup::dump(&self.data_dir, now, &mut file)?;
        let mut report: Box<dyn Write> = if file.is_stdout() { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
        file.finish()?;
        // The backup is complete even if the summary cannot be printed.
        let _ = writeln!(report, "{summary}");
        Ok(!summary.has_met_damage)
    }
}
