//! Starts and stops the shards, and spreads accepted connections over them.

use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, panic, thread};

use glommio::{ExecutorJoinHandle, LocalExecutorBuilder, Placement};
use io_uring::IoUring;

use super::clock::Clock;
use super::doorbell::Doorbell;
use super::mesh::mesh;
use super::turn::{Order, Shard, Wiring};
use crate::broker::Broker;
use crate::connection::Settings;
use crate::id::ShardId;

/// How long clients get to take their `connection.close` when the broker stops.
const GOODBYE: Duration = Duration::from_secs(2);
/// How long the acceptor rests after a failure, such as having run out of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Options {
    pub amqp: SocketAddr,
    pub shards: usize,
    pub settings: Settings,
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
    #[error("cannot start a shard: {0}")]
    Shard(String),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::Shard(error.to_string())
    }
}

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
}

/// A running broker.
pub struct Server {
    shards: Shards,
    executors: Vec<ExecutorJoinHandle<()>>,
    listener: Arc<TcpListener>,
    address: SocketAddr,
    stopping: Arc<AtomicBool>,
    acceptor: thread::JoinHandle<()>,
}

impl Server {
    /// Returns once clients can connect.
    pub fn start(options: Options) -> Result<Self, StartError> {
        // glommio would panic over this, and could not name the remedy.
        IoUring::new(2).map_err(StartError::Uring)?;
        let (shards, executors) = start_shards(&options)?;
        let listener = listen(options.amqp).map_err(|error| StartError::Listen(options.amqp, error));
        let listener = Arc::new(listener.inspect_err(|_| shards.order_all(|| Order::Stop))?);
        let (address, stopping) = (listener.local_addr()?, Arc::new(AtomicBool::new(false)));
        let acceptor = thread::Builder::new().name("acceptor".into()).spawn({
            let (listener, shards, stopping) = (listener.clone(), shards.clone(), stopping.clone());
            move || accept(&listener, &shards, &stopping)
        })?;
        Ok(Self { shards, executors, listener, address, stopping, acceptor })
    }

    pub fn amqp_address(&self) -> SocketAddr {
        self.address
    }

    /// Closes every connection with 320, and ends the shards.
    pub fn stop(self) {
        self.stopping.store(true, Ordering::SeqCst);
        // This is what makes a blocked `accept` return.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        let _ = self.acceptor.join();
        let (done, all_done) = mpsc::channel();
        self.shards.order_all(move || Order::CloseConnections(done.clone()));
        let _ = all_done.recv_timeout(GOODBYE);
        self.shards.order_all(|| Order::Stop);
        self.executors.into_iter().for_each(|executor| _ = executor.join());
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

fn start_shards(options: &Options) -> Result<(Shards, Vec<ExecutorJoinHandle<()>>), StartError> {
    let (count, clock, settings) = (options.shards, Clock::start(), Arc::new(options.settings.clone()));
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let doorbells = (0..count).map(|_| Doorbell::new()).collect::<io::Result<_>>()?;
    let (mut shards, mut executors) = (Shards { orders: Vec::new(), doorbells }, Vec::new());
    for (id, links) in ShardId::all(count).zip(mesh(count)) {
        let (sender, orders) = mpsc::channel();
        let wiring = Wiring { id, links, doorbells: shards.doorbells.clone(), orders, clock };
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(|error| StartError::Shard(error.to_string()))?;
        // Shards that outnumber the cores are left to the scheduler.
        let core = cores.get(id.index()).filter(|_| count <= cores.len());
        let settings = settings.clone();
        let executor = spawn(id, core.map_or(Placement::Unbound, |core| Placement::Fixed(core.id)), move || {
            Shard::new(wiring, Broker::new(id, count, settings, seed, clock.now())).map_err(StartError::Uring)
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
) -> Result<ExecutorJoinHandle<()>, StartError> {
    let (report, ready) = mpsc::channel();
    let builder = LocalExecutorBuilder::new(placement).name(&format!("shard-{}", id.0)).io_memory(0).ring_depth(8);
    let executor = builder.spawn(move || async move {
        let shard = match build() {
            Ok(shard) => shard,
            Err(error) => return drop(report.send(Err(error))),
        };
        let _ = report.send(Ok(()));
        // The others cannot go on without this shard's queues.
        match panic::catch_unwind(panic::AssertUnwindSafe(|| shard.run())) {
            Ok(Ok(())) => return,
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
