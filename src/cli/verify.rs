//! `springhare verify`: checks a data directory that no broker is using, and can remove damaged records from it.

use std::error::Error;
use std::path::PathBuf;

use crate::backup;
use crate::config::DEFAULT_DATA_DIR;
use crate::shard::{DataDirectory, UnusableReason};
use crate::store::{self, FileDisk};

#[derive(clap::Args)]
pub struct Verify {
    /// The directory to check
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// Rewrite damaged files with all that is intact in them; what is damaged is then gone for good
    #[arg(long)]
    salvage: bool,
}

impl Verify {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        self.check().map_err(|error| format!("{}: {error}", self.data_dir.display()).into())
    }

    fn check(&self) -> Result<(), Box<dyn Error>> {
        let open = if self.salvage { DataDirectory::open } else { DataDirectory::open_to_read };
        let directory = open(&self.data_dir)?;
        let mut records = 0;
        let mut problems = 0;
        for log in (0..directory.log_count()?).map(|index| directory.log(index)) {
            let mut disk = FileDisk::open(&log)?;
            // The mark comes first, so that no crash leaves a salvaged member that could vote.
            if self.salvage && directory.belongs_to_member() && !store::verify(&mut disk)?.problems.is_empty() {
                directory.mark_unusable(UnusableReason::Salvaged)?;
            }
            let report = if self.salvage { store::salvage(&mut disk)? } else { store::verify(&mut disk)? };
            for problem in &report.problems {
                println!("{}/{problem}", log.display());
            }
            records += report.records;
            problems += report.problems.len();
        }
        let streams = backup::report_streams(&directory).unwrap_or_else(|error| {
            println!("no stream has been checked: {error}");
            Vec::new()
        });
        for stream in &streams {
            println!("{stream}");
        }
        println!("intact records: {records}; problems{}: {problems}", if self.salvage { " removed" } else { "" });
        if problems > 0 && !self.salvage {
            let remedy = match directory.belongs_to_member() {
                true => {
                    "replace the node with `springhare ctl replace_cluster_node`; --salvage keeps what is intact for \
                         `springhare dump` or `springhare recover`, but the node cannot rejoin with it"
                }
                false => "make a copy, and then keep what is intact with --salvage",
            };
            return Err(format!("it is damaged; {remedy}").into());
        }
        if streams.iter().any(|stream| stream.unreadable > 0) {
            return Err(
                "a stream has invalid records; `springhare dump` and `springhare restore` leave them out".into()
            );
        }
        Ok(())
    }
}
