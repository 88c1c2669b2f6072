//! A shard's thread, with its I/O back end. With io_uring it is a glommio executor, and with epoll a plain thread.

use std::sync::mpsc;
use std::time::Duration;
use std::{io, panic, thread};

use glommio::{ExecutorJoinHandle, LocalExecutorBuilder, Placement};

use super::core_placement::confine_this_thread;
use super::disk_pool::DiskPool;
use super::epoll::Epoll;
use super::event_loop::Shard;
use super::io_backend::{IoBackend, IoChoice};
use super::kernel_check;
use super::server::StartError;
use super::shard_handles::ShardHandles;
use super::uring::Uring;
use crate::id::ShardId;

/// glommio's preemption timer. It is long because glommio sleeps forever if the timer runs out before the task is first
/// polled. A shard has no other task to yield to.
const PREEMPTION: Duration = Duration::from_secs(24 * 3600);

/// Builds a shard on its own thread.
type ShardBuilder = Box<dyn FnOnce(IoBackend) -> Result<Shard, StartError> + Send>;

/// Checks that the kernel allows the chosen back end, and returns the choice to go on with.
pub fn check_backend(choice: IoChoice) -> Result<IoChoice, StartError> {
    if choice == IoChoice::Epoll {
        return Ok(choice);
    }
    kernel_check::check().map(|()| choice).or_else(|error| fall_back(choice, error))
}

/// Chooses epoll after io_uring has failed with `error`, unless the operator has asked for io_uring.
fn fall_back(choice: IoChoice, error: io::Error) -> Result<IoChoice, StartError> {
    if choice == IoChoice::Uring {
        return Err(StartError::Uring(error));
    }
    tracing::info!("using epoll, since io_uring is not available: {error}; {}", kernel_check::remedy(&error));
    Ok(IoChoice::Epoll)
}

/// What a shard's thread needs before it has a shard.
#[derive(Clone)]
pub struct ShardThreadSetup {
    pub id: ShardId,
    pub handles: ShardHandles,
    /// The core to which the thread is pinned.
    pub core: Option<usize>,
    /// The cores for the shard's disk work, or none to leave that to the scheduler.
    pub disk_cores: Vec<usize>,
}

/// A running shard. Its result is that of the last sync of the shard's log.
pub enum ShardThread {
    Executor(ExecutorJoinHandle<io::Result<()>>),
    Plain(thread::JoinHandle<io::Result<()>>),
}

/// A thread that has its back end, and waits for a shard to run.
struct WaitingThread {
    thread: ShardThread,
    builder: mpsc::Sender<ShardBuilder>,
    reports: mpsc::Receiver<Result<(), StartError>>,
}

impl ShardThread {
    /// Starts a shard, and waits until it is ready. Locked memory can run out after some shards have got their
    /// io_uring. Then `choice` may change to epoll, for this shard and the later ones.
    pub fn start(
        choice: &mut IoChoice,
        setup: ShardThreadSetup,
        build: impl FnOnce(IoBackend) -> Result<Shard, StartError> + Send + 'static,
    ) -> Result<Self, StartError> {
        let WaitingThread { thread, builder, reports } = match WaitingThread::spawn(*choice, setup.clone()) {
            Err(StartError::Uring(error)) => {
                *choice = fall_back(*choice, error)?;
                WaitingThread::spawn(*choice, setup)?
            }
            result => result?,
        };
        // If the thread has ended, the wait for its report says why.
        let _ = builder.send(Box::new(build));
        thread.await_report(&reports)
    }

    pub fn join(self) -> io::Result<()> {
        match self {
            Self::Executor(executor) => executor.join()?,
            Self::Plain(thread) => thread.join().map_err(|_| io::Error::other("a shard has panicked"))?,
        }
    }

    /// Waits for the outcome of a step of the start. An executor that fails to start reports that only when it is joined.
    fn await_report(self, reports: &mpsc::Receiver<Result<(), StartError>>) -> Result<Self, StartError> {
        match reports.recv() {
            Ok(report) => report.map(|()| self),
            Err(_) => Err(match self.join().err() {
                Some(error) if error.kind() == io::ErrorKind::OutOfMemory => StartError::Uring(error),
                error => StartError::Shard(error.map(|error| error.to_string()).unwrap_or_default()),
            }),
        }
    }
}

impl WaitingThread {
    fn spawn(choice: IoChoice, setup: ShardThreadSetup) -> Result<Self, StartError> {
        let (report, reports) = mpsc::channel();
        let (builder, builders) = mpsc::channel();
        // glommio adds a dash and a number to the name.
        let name = format!("shard-{}", setup.id.0);
        let thread = if choice == IoChoice::Epoll {
            let disk = DiskPool::new(setup.id, &setup.disk_cores)?;
            let open = move |setup: &ShardThreadSetup| {
                Ok(IoBackend::Epoll(Epoll::new(setup.handles.doorbell(setup.id), disk)?))
            };
            let thread = thread::Builder::new().name(format!("{name}-epoll"));
            ShardThread::Plain(thread.spawn(move || run(&setup, open, &builders, &report))?)
        } else {
            // The thread pins itself, because glommio's own pinning needs /sys.
            let executor = LocalExecutorBuilder::new(Placement::Unbound).name(&name);
            let executor = executor.io_memory(0).ring_depth(8).preempt_timer(PREEMPTION);
            let executor = executor.spawn(move || async move { run(&setup, open_uring, &builders, &report) });
            ShardThread::Executor(executor.map_err(|error| StartError::Shard(error.to_string()))?)
        };
        Ok(Self { thread: thread.await_report(&reports)?, builder, reports })
    }
}

fn open_uring(setup: &ShardThreadSetup) -> Result<IoBackend, StartError> {
    let uring = Uring::new(setup.handles.doorbell(setup.id)).map_err(StartError::Uring)?;
    // Moving the kernel's workers is only for speed. The kernel refuses it if the process has lost one of those cores
    // meanwhile.
    if !setup.disk_cores.is_empty()
        && let Err(error) = uring.confine_workers(&setup.disk_cores)
    {
        tracing::warn!(%error, "the kernel's workers for the log may run on the shard's core");
    }
    Ok(IoBackend::Uring(uring))
}

/// The whole life of a shard's thread. It reports once when it has opened its back end, and once when it has built its
/// shard.
fn run(
    setup: &ShardThreadSetup,
    open: impl FnOnce(&ShardThreadSetup) -> Result<IoBackend, StartError>,
    builders: &mpsc::Receiver<ShardBuilder>,
    report: &mpsc::Sender<Result<(), StartError>>,
) -> io::Result<()> {
    confine_this_thread(setup.core.as_slice());
    let Some(backend) = send_report(report, open(setup)) else { return Ok(()) };
    let Ok(build) = builders.recv() else { return Ok(()) };
    let Some(shard) = send_report(report, build(backend)) else { return Ok(()) };
    // The other shards cannot continue without this shard's queues, so a failure ends the process.
    match panic::catch_unwind(panic::AssertUnwindSafe(|| shard.run())) {
        Ok(Ok(last_sync)) => return last_sync,
        Ok(Err(error)) => tracing::error!("shard {} has failed: {error}", setup.id.0),
        Err(_) => {}
    }
    std::process::abort();
}

/// Tells the starting thread how a step went, and keeps the step's value.
fn send_report<T>(report: &mpsc::Sender<Result<(), StartError>>, result: Result<T, StartError>) -> Option<T> {
    let (value, outcome) = match result {
        Ok(value) => (Some(value), Ok(())),
        Err(error) => (None, Err(error)),
    };
    let _ = report.send(outcome);
    value
}
