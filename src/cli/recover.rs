//! `springhare recover`: lets one member go on alone, after the majority of its cluster has been lost for good.

use std::error::Error;
use std::path::PathBuf;

use crate::broker::{RecoveryLosses, Survivor};
use crate::catalog::PlacedQueue;
use crate::config::DEFAULT_DATA_DIR;
use crate::shard::{DataDirectory, UnusableReason};
use crate::store;

#[derive(clap::Args)]
pub struct Recover {
    /// The directory of the member that is to go on
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// Make the change; without this, only say what may be missing
    #[arg(long)]
    yes: bool,
}

impl Recover {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        self.recover().map_err(|error| format!("{}: {error}", self.data_dir.display()).into())
    }

    fn recover(&self) -> Result<(), Box<dyn Error>> {
        let directory = DataDirectory::open(&self.data_dir)?;
        let mut identity = directory.identity()?.ok_or("it does not belong to a member of a cluster")?;
        let count = directory.log_count()?;
        if count < identity.logs {
            return Err(
                format!("log-{count} is missing; put it back, or create an empty directory of that name").into()
            );
        }
        let mut disks = directory.disks(count)?;
        let survivor = Survivor::open(&mut disks, identity.node, &store::StoreConfig::default())?;
        println!("{:?} would go on as the only member of its cluster.", identity.name);
        if let Some(unfitness) = identity.unusable {
            println!("Its data directory {}, so any queue may lack messages.", unfitness.cause());
        }
        report(&survivor.losses);
        if !self.yes {
            return Err(
                "nothing has been changed; if the other members are lost for good, run this again with --yes".into()
            );
        }
        identity.unusable = Some(UnusableReason::HalfRecovered);
        directory.set_identity(&identity)?;
        survivor.remove_other_members()?;
        identity.unusable = None;
        directory.set_identity(&identity)?;
        println!("\nDone. Start this node as before, and then the others with empty data directories.");
        Ok(())
    }
}

fn report(losses: &RecoveryLosses) {
    if !losses.removed_members.is_empty() {
        println!("\nThese members would be removed, and must never start with their old data again:");
        for name in &losses.removed_members {
            println!("  {name:?}");
        }
    }
    println!("\nThe last changes of definitions may be missing, if this node had not got them yet.");
    list("These have all their messages here:", &losses.whole);
    list("These may lack the last confirmed messages, and may deliver acked ones again:", &losses.maybe_behind);
    list("These had not caught up here or are damaged, and may lack any message:", &losses.incomplete);
    list("These have no copy here. They keep their bindings, and begin empty:", &losses.emptied);
}

fn list(heading: &str, queues: &[PlacedQueue]) {
    if !queues.is_empty() {
        println!("\n{heading}");
    }
    for queue in queues {
        println!("  {:?}", queue.definition.description());
    }
}
