//! `springhare restore`: makes a new data directory from a backup.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use crate::backup::{self, RestoreReport};
use crate::config::DEFAULT_DATA_DIR;

#[derive(clap::Args)]
pub struct Restore {
    /// What `springhare dump` or `springhare ctl backup` wrote, or "-" for the standard input
    file: PathBuf,
    /// The directory to make; it must hold no broker's data
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// The broker's number of shards; with another, its first start copies queues [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    shards: Option<u16>,
    /// Only read the backup, and say what it holds
    #[arg(long, conflicts_with_all = ["data_dir", "shards"])]
    check: bool,
}

impl Restore {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        let RestoreReport { summary, warnings } = self.read().map_err(|error| match self.check {
            true => format!("{}: {error}", self.file.display()),
            false => format!("cannot restore {} to {}: {error}", self.file.display(), self.data_dir.display()),
        })?;
        let warnings = String::from_iter(warnings.iter().map(|warning| format!("\nat the start: {warning}")));
        // The restore is complete even if the summary cannot be printed.
        let _ = writeln!(io::stdout(), "{summary}{warnings}");
        Ok(())
    }

    fn read(&self) -> Result<RestoreReport, Box<dyn Error>> {
        let input: Box<dyn Read> =
            if self.file.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(&self.file)?) };
        let input = BufReader::new(input);
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
        if self.check {
            return Ok(backup::check(input, now)?);
        }
        let shards = match self.shards {
            Some(shards) => shards.into(),
            None => std::thread::available_parallelism()?.get(),
        };
        Ok(backup::restore(input, &self.data_dir, shards, now)?)
    }
}
