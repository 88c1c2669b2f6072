//! Starts and stops the shards.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::clock::Clock;
use super::core_placement::CpuAllowance;
use super::data_directory::DataDirectory;
use super::disk_monitor::DiskMonitor;
use super::doorbell::Doorbell;
use super::event_loop::{Shard, ShardContext, ShardRequest};
use super::identity::{Identity, MemberDirectory};
use super::io_backend::IoChoice;
use super::kernel_check;
use super::resource_limits::ResourceLimits;
use super::shard_handles::ShardHandles;
use super::shard_link::link_shards;
use super::shard_thread::{ShardThread, ShardThreadSetup, check_backend};
use crate::broker::{self, Broker, BrokerSetup, RecoveredShard};
use crate::catalog::{Catalog, Change, Definition};
use crate::client::{ClientSettings, ShardPopulation};
use crate::cluster::{PeerIntroduction, ShardEvent};
use crate::frontend::AmqpSettings;
use crate::id::ShardId;
use crate::store;

/// How long clients get to answer their `connection.close` when the broker stops.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the shards then get to finish what those clients began. They need that long only if the disk fails.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);

/// The settings with which the shards start.
#[derive(Clone, Debug)]
pub struct ServerOptions {
    pub shards: usize,
    pub io: IoChoice,
    pub settings: ClientSettings,
    pub amqp_settings: AmqpSettings,
    pub data_dir: PathBuf,
    pub memory_limit_bytes: u64,
    pub disk_free_limit_bytes: u64,
    pub store: store::StoreConfig,
    /// The definitions that a new data directory starts with.
    pub seed: Vec<Definition>,
}

/// Why the shards could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use io_uring: {0}; {remedy}", remedy = kernel_check::remedy(.0))]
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

/// A copy of the catalog, and the changes that keep it current.
pub type CatalogFeed = (Catalog, mpsc::Receiver<Arc<Change>>);

/// The channel on which the shards of a cluster's node send their events to the thread that links the nodes.
pub type ShardEventSender = tokio::sync::mpsc::UnboundedSender<ShardEvent>;

/// The running shards of this process, and the data directory that they use.
pub struct Server {
    handles: ShardHandles,
    threads: Vec<ShardThread>,
    _monitor: DiskMonitor,
    directory: Arc<DataDirectory>,
}

impl Server {
    /// Starts the shards of a single node. Returns once they can serve.
    pub fn start(options: &ServerOptions) -> Result<(Self, CatalogFeed), StartError> {
        let io = check_backend(options.io)?;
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
        Self::run(options, io, directory, recovered_shards, None)
    }

    /// Starts the shards of a cluster's node. They serve nobody until they have sent [`ShardEvent::Ready`]. `address`
    /// is where the other nodes reach this one.
    pub fn start_member(
        options: &ServerOptions,
        member_directory: MemberDirectory,
        identity: &mut Identity,
        address: &str,
        event_sender: ShardEventSender,
    ) -> Result<(Self, CatalogFeed, PeerIntroduction), StartError> {
        let io = check_backend(options.io)?;
        let recovered_shards = member_directory.recover(identity, address, options);
        let recovered_shards = recovered_shards.map_err(|error| StartError::Data(options.data_dir.clone(), error))?;
        let introduction = recovered_shards[0].introduction().expect("it has been recovered as a member");
        let (server, feed) = Self::run(options, io, member_directory.directory, recovered_shards, Some(event_sender))?;
        Ok((server, feed, introduction))
    }

    fn run(
        options: &ServerOptions,
        io: IoChoice,
        directory: DataDirectory,
        mut recovered_shards: Vec<RecoveredShard>,
        event_sender: Option<ShardEventSender>,
    ) -> Result<(Self, CatalogFeed), StartError> {
        let feed = recovered_shards[0].watch_catalog().expect("the first shard has the catalog's writer");
        let (handles, threads) = start_shards(options, io, &directory, recovered_shards, event_sender)?;
        handles.set_memory_limit(options.memory_limit_bytes);
        let monitor = DiskMonitor::start(directory.path().into(), handles.limits().clone(), {
            let handles = handles.clone();
            move |is_short| handles.send_to_all(|| ShardRequest::DiskIsShort(is_short))
        })?;
        Ok((Self { handles, threads, _monitor: monitor, directory: directory.into() }, feed))
    }

    pub fn directory(&self) -> Arc<DataDirectory> {
        self.directory.clone()
    }

    pub fn handles(&self) -> ShardHandles {
        self.handles.clone()
    }

    /// Closes every connection with `CONNECTION_FORCED`, syncs the logs, and ends the shards. The listeners must have
    /// been closed before.
    pub fn stop(self) -> io::Result<()> {
        self.handles.send_to_all_and_wait(ShardRequest::CloseConnections, CLOSE_TIMEOUT);
        self.handles.send_to_all_and_wait(ShardRequest::Settle, SETTLE_TIMEOUT);
        self.handles.send_to_all(|| ShardRequest::Stop);
        let results: Vec<_> = self.threads.into_iter().map(ShardThread::join).collect();
        results.into_iter().collect()
    }
}

/// Recovers a single node's shards, and deletes the logs that they no longer need.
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

fn start_shards(
    options: &ServerOptions,
    mut io: IoChoice,
    directory: &DataDirectory,
    recovered_shards: Vec<RecoveredShard>,
    event_sender: Option<ShardEventSender>,
) -> Result<(ShardHandles, Vec<ShardThread>), StartError> {
    let count = options.shards;
    let clock = Clock::start();
    let settings = Arc::new(options.settings.clone());
    let placement = CpuAllowance::observe().place(count);
    let doorbells: Arc<[_]> = (0..count).map(|_| Doorbell::new()).collect::<io::Result<_>>()?;
    let (senders, receivers): (_, Vec<_>) = (0..count).map(|_| mpsc::channel()).unzip();
    let handles = ShardHandles::new(
        senders,
        doorbells,
        ResourceLimits::new(options.memory_limit_bytes, options.disk_free_limit_bytes),
    );
    let population = ShardPopulation::default();
    let mut threads = Vec::new();
    for (((id, links), recovered_shard), requests) in
        ShardId::all(count).zip(link_shards(count)).zip(recovered_shards).zip(receivers)
    {
        let context = ShardContext {
            id,
            links,
            requests,
            handles: handles.clone(),
            population: population.clone(),
            clock,
            event_sender: event_sender.clone(),
            log: directory.log(id.index()),
        };
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(|error| StartError::Shard(error.to_string()))?;
        let setup = BrokerSetup {
            amqp_settings: options.amqp_settings,
            shard: id,
            shards: count,
            settings: settings.clone(),
            memory_bytes: handles.limits().message_budget(count),
            seed,
            now: clock.now(),
        };
        let thread_setup = ShardThreadSetup {
            id,
            handles: handles.clone(),
            core: placement.shard_cores.get(id.index()).copied(),
            disk_cores: placement.disk_cores.clone(),
        };
        let build = move |backend| Shard::new(context, Broker::new(setup, recovered_shard), backend);
        let thread = ShardThread::start(&mut io, thread_setup, build);
        threads.push(thread.inspect_err(|_| handles.send_to_all(|| ShardRequest::Stop))?);
    }
    Ok((handles, threads))
}
