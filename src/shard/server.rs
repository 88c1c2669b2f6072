//! Starts and stops the shards, and spreads accepted connections over them.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, panic, thread};

use glommio::{ExecutorJoinHandle, LocalExecutorBuilder, Placement};
use io_uring::IoUring;

use super::clock::Clock;
use super::data_directory::DataDirectory;
use super::doorbell::Doorbell;
use super::mesh::mesh;
use super::monitor::Monitor;
use super::turn::{Order, Shard, Wiring};
use crate::broker::{self, Broker, Inheritance, Setup};
use crate::connection::Settings;
use crate::id::ShardId;
use crate::store::{self, FileDisk};

/// How long clients get to take their `connection.close` when the broker stops.
const GOODBYE: Duration = Duration::from_secs(2);
/// How long the shards then get to finish what those clients began. It takes that long only if the disk fails.
const SETTLING: Duration = Duration::from_secs(10);
/// How long the acceptor rests after a failure, such as having run out of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// What a busy shard needs for receiving, for writing its log and for the index of its open segment.
const SHARD_BUFFER_BYTES: usize = 48 << 20;

#[derive(Clone, Debug)]
pub struct Options {
    pub amqp: SocketAddr,
    pub shards: usize,
    pub settings: Settings,
    pub data_dir: PathBuf,
    pub memory_limit_bytes: u64,
    pub disk_free_limit_bytes: u64,
    pub store: store::Config,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {0}: {1}; stop the program that uses it, or choose another address with --amqp")]
    Listen(SocketAddr, io::Error),
    #[error(
        "cannot use io_uring: {0}; it needs Linux 6.1 or later, `sysctl kernel.io_uring_disabled=0`, enough locked \
         memory (`ulimit -l`), and in a container a seccomp profile that allows the io_uring system calls"
    )]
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

/// The way to each shard from other threads.
#[derive(Clone)]
struct Shards {
    orders: Vec<mpsc::Sender<Order>>,
    doorbells: Arc<[Doorbell]>,
}

impl Shards {
    fn order(&self, shard: usize, order: Order) {
        // A shard that has stopped needs no orders.
        let _ = self.orders[shard].send(order);
        self.doorbells[shard].ring();
    }

    fn order_all(&self, order: impl Fn() -> Order) {
        (0..self.orders.len()).for_each(|shard| self.order(shard, order()));
    }

    fn order_all_and_wait(&self, order: fn(mpsc::Sender<()>) -> Order, patience: Duration) {
        let (done, all_done) = mpsc::channel();
        self.order_all(move || order(done.clone()));
        // Nothing is ever sent. This returns when the last sender is dropped.
        let _ = all_done.recv_timeout(patience);
    }

    fn stop(&self, executors: Vec<Executor>) -> io::Result<()> {
        self.order_all(|| Order::Stop);
        let results: Vec<_> = executors.into_iter().map(|executor| executor.join().map_err(io::Error::from)?).collect();
        results.into_iter().collect()
    }
}

/// A running broker.
pub struct Server {
    shards: Shards,
    executors: Vec<Executor>,
    listener: Arc<TcpListener>,
    address: SocketAddr,
    stopping: Arc<AtomicBool>,
    acceptor: thread::JoinHandle<()>,
    _monitor: Monitor,
    _directory: DataDirectory,
}

impl Server {
    /// Returns once clients can connect.
    pub fn start(options: Options) -> Result<Self, StartError> {
        // glommio would panic over this, and could not name the remedy.
        IoUring::new(2).map_err(StartError::Uring)?;
        let (directory, inheritances) =
            recover(&options).map_err(|error| StartError::Data(options.data_dir.clone(), error))?;
        let (shards, executors) = start_shards(&options, &directory, inheritances)?;
        let monitor = Monitor::start(directory.path().into(), options.disk_free_limit_bytes, {
            let shards = shards.clone();
            move |is_short| shards.order_all(|| Order::DiskIsShort(is_short))
        })?;
        let listener = listen(options.amqp).map_err(|error| StartError::Listen(options.amqp, error));
        let listener = match listener {
            Ok(listener) => Arc::new(listener),
            Err(error) => {
                let _ = shards.stop(executors);
                return Err(error);
            }
        };
        let (address, stopping) = (listener.local_addr()?, Arc::new(AtomicBool::new(false)));
        let acceptor = thread::Builder::new().name("acceptor".into()).spawn({
            let (listener, shards, stopping) = (listener.clone(), shards.clone(), stopping.clone());
            move || accept(&listener, &shards, &stopping)
        })?;
        Ok(Self { shards, executors, listener, address, stopping, acceptor, _monitor: monitor, _directory: directory })
    }

    pub fn amqp_address(&self) -> SocketAddr {
        self.address
    }

    /// Closes every connection with 320, syncs the logs, and ends the shards.
    pub fn stop(self) -> io::Result<()> {
        self.stopping.store(true, Ordering::SeqCst);
        // This is what makes a blocked `accept` return.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        let _ = self.acceptor.join();
        self.shards.order_all_and_wait(Order::CloseConnections, GOODBYE);
        self.shards.order_all_and_wait(Order::Settle, SETTLING);
        self.shards.stop(self.executors)
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    // The standard library's backlog of 128 is too short for a crowd that reconnects. The kernel caps this one.
    rustix::net::listen(&listener, i32::MAX)?;
    Ok(listener)
}

fn accept(listener: &TcpListener, shards: &Shards, stopping: &AtomicBool) {
    for (shard, stream) in (0..shards.orders.len()).cycle().zip(listener.incoming()) {
        match stream {
            _ if stopping.load(Ordering::SeqCst) => return,
            Ok(stream) => shards.order(shard, Order::Serve(stream)),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                thread::sleep(ACCEPT_RETRY);
            }
        }
    }
}

fn recover(options: &Options) -> Result<(DataDirectory, Vec<Inheritance>), Box<dyn std::error::Error + Send + Sync>> {
    let directory = DataDirectory::open_or_create(&options.data_dir)?;
    let existing = directory.log_count()?;
    let disks = (0..existing.max(options.shards)).map(|index| FileDisk::open(&directory.log(index)));
    let inheritances =
        broker::recover(&mut disks.collect::<io::Result<Vec<_>>>()?, existing, options.shards, &options.store)?;
    directory.keep_logs(options.shards)?;
    Ok((directory, inheritances))
}

/// What the messages in one shard's queues may take. The rest of the limit is for buffers, for the cache, for the
/// margin before publishers are blocked, and for what the allocator cannot give back at once.
fn message_budget(options: &Options) -> usize {
    let share = (options.memory_limit_bytes / options.shards as u64) as usize;
    (share.saturating_sub(SHARD_BUFFER_BYTES) / 2).max(share / 16)
}

fn start_shards(
    options: &Options,
    directory: &DataDirectory,
    inheritances: Vec<Inheritance>,
) -> Result<(Shards, Vec<Executor>), StartError> {
    let (count, clock, settings) = (options.shards, Clock::start(), Arc::new(options.settings.clone()));
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let doorbells = (0..count).map(|_| Doorbell::new()).collect::<io::Result<_>>()?;
    let (mut shards, mut executors) = (Shards { orders: Vec::new(), doorbells }, Vec::new());
    for ((id, links), inheritance) in ShardId::all(count).zip(mesh(count)).zip(inheritances) {
        let (sender, orders) = mpsc::channel();
        let wiring =
            Wiring { id, links, doorbells: shards.doorbells.clone(), orders, clock, log: directory.log(id.index()) };
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(|error| StartError::Shard(error.to_string()))?;
        // Shards that outnumber the cores are left to the scheduler.
        let core = cores.get(id.index()).filter(|_| count <= cores.len());
        let setup = Setup {
            shard: id,
            shards: count,
            settings: settings.clone(),
            memory_bytes: message_budget(options),
            seed,
            now: clock.now(),
        };
        let executor = spawn(id, core.map_or(Placement::Unbound, |core| Placement::Fixed(core.id)), move || {
            Shard::new(wiring, Broker::new(setup, inheritance)).map_err(StartError::Uring)
        });
        executors.push(executor.inspect_err(|_| shards.order_all(|| Order::Stop))?);
        shards.orders.push(sender);
    }
    Ok((shards, executors))
}

/// Runs a shard as the one task of an executor, and waits until it is ready.
fn spawn(
    id: ShardId,
    placement: Placement,
    build: impl FnOnce() -> Result<Shard, StartError> + Send + 'static,
) -> Result<Executor, StartError> {
    let (report, ready) = mpsc::channel();
    let builder = LocalExecutorBuilder::new(placement).name(&format!("shard-{}", id.0)).io_memory(0).ring_depth(8);
    let executor = builder.spawn(move || async move {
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
        Err(_) => Err(StartError::Shard(executor.join().err().map(|error| error.to_string()).unwrap_or_default())),
    }
}
