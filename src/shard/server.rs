//! Starts and stops the shards.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, panic};

use core_affinity::CoreId;
use glommio::{ExecutorJoinHandle, LocalExecutorBuilder, Placement};

use super::clock::Clock;
use super::data_directory::DataDirectory;
use super::doorbell::Doorbell;
use super::identity::{Identity, MemberDirectory};
use super::kernel;
use super::mesh::mesh;
use super::monitor::Monitor;
use super::remote::ShardHandles;
use super::turn::{Order, Shard, Wiring};
use crate::broker::{self, Broker, BrokerSetup, RecoveredShard};
use crate::catalog::{Catalog, Change, Definition};
use crate::client::{ClientSettings, ShardPopulation};
use crate::cluster::{PeerIntroduction, ShardEvent};
use crate::frontend::amqp091::Amqp091Settings;
use crate::id::ShardId;
use crate::store;

/// How long clients get to take their `connection.close` when the broker stops.
const GOODBYE: Duration = Duration::from_secs(2);
/// How long the shards then get to finish what those clients began. It takes that long only if the disk fails.
const SETTLING: Duration = Duration::from_secs(10);
/// glommio sleeps for good if this runs out before it has first polled its task. A shard has no other task to make way for.
const PREEMPTION: Duration = Duration::from_secs(24 * 3600);

/// What a busy shard needs for receiving, for writing its log and for the index of its open segment.
const SHARD_BUFFER_BYTES: usize = 48 << 20;

#[derive(Clone, Debug)]
pub struct ServerOptions {
    pub shards: usize,
    pub settings: ClientSettings,
    pub amqp091: Amqp091Settings,
    pub data_dir: PathBuf,
    pub memory_limit_bytes: u64,
    pub disk_free_limit_bytes: u64,
    pub store: store::StoreConfig,
    /// What a new data directory begins with.
    pub seed: Vec<Definition>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use io_uring: {0}; {remedy}", remedy = kernel::remedy(.0))]
    Uring(io::Error),
    #[error("cannot use the data directory {0}: {1}")]
    Data(PathBuf, Box<dyn std::error::Error + Send + Sync>),
    #[error("cannot start a shard: {0}")]
    Shard(String),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::Shard(error.to_string())
    }
}

/// It ends with whether the shard could sync its log for the last time.
type Executor = ExecutorJoinHandle<io::Result<()>>;

/// A copy of the catalog, and the changes that keep it current.
pub type CatalogFeed = (Catalog, mpsc::Receiver<Arc<Change>>);

/// Where the shards of a cluster's node leave what is for the other nodes.
pub type Outlet = tokio::sync::mpsc::UnboundedSender<ShardEvent>;

/// The running shards.
pub struct Server {
    remote: ShardHandles,
    executors: Vec<Executor>,
    _monitor: Monitor,
    directory: Arc<DataDirectory>,
}

impl Server {
    /// Returns once the shards can serve.
    pub fn start(options: &ServerOptions) -> Result<(Self, CatalogFeed), StartError> {
        kernel::check().map_err(StartError::Uring)?;
        let open = || {
            let directory = DataDirectory::open_or_create(&options.data_dir)?;
            if directory.identity()?.is_some() {
                return Err(
                    "it belongs to a member of a cluster; start with --cluster and --cluster-secret-file".into()
                );
            }
            Ok((recover(&directory, options)?, directory))
        };
        let (recovered_shards, directory) =
            open().map_err(|error| StartError::Data(options.data_dir.clone(), error))?;
        Self::run(options, directory, recovered_shards, None)
    }

    /// The shards serve nobody until they have said [`ShardEvent::Ready`]. `address` is where the others find this node.
    pub fn start_member(
        options: &ServerOptions,
        member_directory: MemberDirectory,
        identity: &mut Identity,
        address: &str,
        outlet: Outlet,
    ) -> Result<(Self, CatalogFeed, PeerIntroduction), StartError> {
        kernel::check().map_err(StartError::Uring)?;
        let recovered_shards = member_directory.recover(identity, address, options);
        let recovered_shards = recovered_shards.map_err(|error| StartError::Data(options.data_dir.clone(), error))?;
        let introduction = recovered_shards[0].introduction().expect("it has been recovered as a member");
        let (server, feed) = Self::run(options, member_directory.directory, recovered_shards, Some(outlet))?;
        Ok((server, feed, introduction))
    }

    fn run(
        options: &ServerOptions,
        directory: DataDirectory,
        mut recovered_shards: Vec<RecoveredShard>,
        outlet: Option<Outlet>,
    ) -> Result<(Self, CatalogFeed), StartError> {
        let feed = recovered_shards[0].watch_catalog().expect("the first shard has the catalog's writer");
        let (remote, executors) = start_shards(options, &directory, recovered_shards, outlet)?;
        let monitor = Monitor::start(directory.path().into(), options.disk_free_limit_bytes, {
            let remote = remote.clone();
            move |is_short| remote.order_all(|| Order::DiskIsShort(is_short))
        })?;
        Ok((Self { remote, executors, _monitor: monitor, directory: directory.into() }, feed))
    }

    pub fn directory(&self) -> Arc<DataDirectory> {
        self.directory.clone()
    }

    pub fn remote(&self) -> ShardHandles {
        self.remote.clone()
    }

    /// Closes every connection with 320, syncs the logs, and ends the shards. Nothing may arrive any more.
    pub fn stop(self) -> io::Result<()> {
        self.remote.order_all_and_wait(Order::CloseConnections, GOODBYE);
        self.remote.order_all_and_wait(Order::Settle, SETTLING);
        self.remote.order_all(|| Order::Stop);
        let results: Vec<_> = self.executors.into_iter().map(|it| it.join().map_err(io::Error::from)?).collect();
        results.into_iter().collect()
    }
}

/// As a single node.
pub(super) fn recover(
    directory: &DataDirectory,
    options: &ServerOptions,
) -> Result<Vec<RecoveredShard>, Box<dyn std::error::Error + Send + Sync>> {
    let existing = directory.log_count()?;
    let disks = &mut directory.disks(existing.max(options.shards))?;
    let recovered_shards = broker::recover(disks, existing, options.shards, &options.store, &options.seed)?;
    directory.keep_logs(options.shards)?;
    directory.raise_format()?;
    Ok(recovered_shards)
}

/// What the messages in one shard's queues may take. The rest of the limit is for buffers, for the cache, for the
/// margin before publishers are blocked, and for what the allocator cannot give back at once.
fn message_budget(options: &ServerOptions) -> usize {
    let share = (options.memory_limit_bytes / options.shards as u64) as usize;
    (share.saturating_sub(SHARD_BUFFER_BYTES) / 2).max(share / 16)
}

fn start_shards(
    options: &ServerOptions,
    directory: &DataDirectory,
    recovered_shards: Vec<RecoveredShard>,
    outlet: Option<Outlet>,
) -> Result<(ShardHandles, Vec<Executor>), StartError> {
    let (count, clock, settings) = (options.shards, Clock::start(), Arc::new(options.settings.clone()));
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let doorbells: Arc<[_]> = (0..count).map(|_| Doorbell::new()).collect::<io::Result<_>>()?;
    let (senders, receivers): (_, Vec<_>) = (0..count).map(|_| mpsc::channel()).unzip();
    let (remote, population, mut executors) =
        (ShardHandles::new(senders, doorbells), ShardPopulation::default(), Vec::new());
    for (((id, links), recovered_shard), orders) in
        ShardId::all(count).zip(mesh(count)).zip(recovered_shards).zip(receivers)
    {
        let wiring = Wiring {
            id,
            links,
            orders,
            remote: remote.clone(),
            population: population.clone(),
            clock,
            outlet: outlet.clone(),
            log: directory.log(id.index()),
            spare_cores: cores.iter().skip(count).map(|core| core.id).collect(),
        };
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(|error| StartError::Shard(error.to_string()))?;
        // Shards that outnumber the cores are left to the scheduler.
        let core = cores.get(id.index()).filter(|_| count <= cores.len());
        let setup = BrokerSetup {
            amqp091: options.amqp091,
            shard: id,
            shards: count,
            settings: settings.clone(),
            memory_bytes: message_budget(options),
            seed,
            now: clock.now(),
        };
        let executor = spawn(id, core.copied(), move || Shard::new(wiring, Broker::new(setup, recovered_shard)));
        executors.push(executor.inspect_err(|_| remote.order_all(|| Order::Stop))?);
    }
    Ok((remote, executors))
}

/// Runs a shard as the one task of an executor, and waits until it is ready.
fn spawn(
    id: ShardId,
    core: Option<CoreId>,
    build: impl FnOnce() -> Result<Shard, StartError> + Send + 'static,
) -> Result<Executor, StartError> {
    let (report, ready) = mpsc::channel();
    let builder = LocalExecutorBuilder::new(Placement::Unbound).name(&format!("shard-{}", id.0));
    let executor = builder.io_memory(0).ring_depth(8).preempt_timer(PREEMPTION).spawn(move || async move {
        // glommio's own pinning needs /sys.
        if core.is_some_and(|core| !core_affinity::set_for_current(core)) {
            tracing::warn!(shard = id.0, "cannot pin a shard to its core");
        }
        let shard = match build() {
            Ok(shard) => shard,
            Err(error) => {
                let _ = report.send(Err(error));
                return Ok(());
            }
        };
        let _ = report.send(Ok(()));
        // The others cannot go on without this shard's queues.
        match panic::catch_unwind(panic::AssertUnwindSafe(|| shard.run())) {
            Ok(Ok(last_sync)) => return last_sync,
            Ok(Err(error)) => tracing::error!("shard {} has failed: {error}", id.0),
            Err(_) => {}
        }
        std::process::abort();
    });
    let executor = executor.map_err(|error| StartError::Shard(error.to_string()))?;
    match ready.recv() {
        Ok(result) => result.map(|()| executor),
        Err(_) => Err(match executor.join().err().map(io::Error::from) {
            Some(error) if error.kind() == io::ErrorKind::OutOfMemory => StartError::Uring(error),
            error => StartError::Shard(error.map(|error| error.to_string()).unwrap_or_default()),
        }),
    }
}
