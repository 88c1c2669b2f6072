//! A run from start to end: set up, warm up, load, drain, close.
//!
//! The calling thread keeps the time and collects the tallies.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use crate::connection::Connection;
use crate::consumer::Consumer;
use crate::ledger::{Ledger, QueueAccount};
use crate::process::Meter;
use crate::producer::Producer;
use crate::schedule::Clock;
use crate::session::Session;
use crate::topology::Topology;
use crate::watchdog::Watchdog;
use crate::worker::{Command, Doorbell, Remote, Worker};
use crate::{Broker, Error, Interval, Process, Report, Tally, Workload};

const TICK: Duration = Duration::from_millis(10);
const INTERVAL: Duration = Duration::from_secs(1);

/// Runs `workload` to its end, or until `stop` is set, and calls `on_interval` once a second.
///
/// An error means that the run could not start. Whatever goes wrong later is in the report.
pub fn run(
    broker: &Broker,
    workload: &Workload,
    stop: &AtomicBool,
    on_interval: impl FnMut(&Interval),
) -> Result<Report, Error> {
    workload.check()?;
    let mut topology = Topology::plan(workload)?;
    in_session(broker, workload, "set-up", |session| topology.declare(session, workload))?;
    let report = drive(broker, workload, &topology, stop, on_interval);
    let deleted = workload.delete.then(|| in_session(broker, workload, "clean-up", |session| topology.delete(session)));
    let mut report = report?;
    report.errors.extend(deleted.and_then(Result::err));
    Ok(report)
}

pub(crate) fn in_session<T>(
    broker: &Broker,
    workload: &Workload,
    name: &str,
    work: impl FnOnce(&mut Session) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut session = Session::open(broker, workload, name)?;
    let result = work(&mut session)?;
    session.close()?;
    Ok(result)
}

fn drive(
    broker: &Broker,
    workload: &Workload,
    topology: &Topology,
    stop: &AtomicBool,
    mut on_interval: impl FnMut(&Interval),
) -> Result<Report, Error> {
    let ledger = open_ledger(workload, topology);
    let (mut workers, remotes, doorbells): (Vec<_>, Vec<_>, Vec<_>) =
        (0..workload.thread_count()?).map(|_| Worker::new()).collect::<Result<_, _>>()?;
    connect(broker, workload, topology, &ledger, &mut workers)?;

    let (clock, doorbells) = (Clock::start(), doorbells.as_slice());
    Ok(thread::scope(|scope| {
        let spawn = |(index, worker)| scope.spawn(move || Worker::run(worker, clock, doorbells, index));
        let crew = Crew { threads: workers.into_iter().enumerate().map(spawn).collect(), remotes, doorbells };
        let watchdog = Watchdog::new(&ledger, workload);
        let (report, reported_at) = (Report::default(), Duration::ZERO);
        let mut run = Run { workload, ledger: &ledger, clock, crew, watchdog, report, reported_at };
        let warm_up = run.warm_up(stop, &mut on_interval);
        run.load(broker.process, stop, &mut on_interval);
        run.report.total += &warm_up.without_times();
        run.drain(&mut on_interval);
        run.close()
    }))
}

fn open_ledger(workload: &Workload, topology: &Topology) -> Ledger {
    let producers: Vec<_> = (0..workload.producers).map(|_| Arc::default()).collect();
    let mut consumers = vec![0; topology.queues.len()];
    (0..workload.consumers).flat_map(|index| topology.queues_of(index)).for_each(|queue| consumers[queue] += 1);
    let queues = topology.queues.iter().zip(consumers).filter(|(_, consumers)| *consumers > 0);
    // Consumers fill the queues from the first, so leaving out the others shifts no index.
    let queues = queues
        .map(|(queue, consumers)| {
            QueueAccount::new(&queue.name, queue.sources, &producers, consumers, workload.autoack)
        })
        .collect();
    Ledger { run: fastrand::u32(1..), producers, queues }
}

/// Opens every connection, and deals them out to the workers.
fn connect<'a>(
    broker: &Broker,
    workload: &Workload,
    topology: &Topology,
    ledger: &'a Ledger,
    workers: &mut [Worker<'a>],
) -> Result<(), Error> {
    for index in 0..workload.consumers {
        let name = format!("consumer {index}");
        let mut session = Session::open(broker, workload, &name)?;
        let consumer = Consumer::start(&mut session, index, workload, topology, ledger)?;
        workers[0].add_consumer(Connection::new(name, session, consumer)?)?;
        workers.rotate_left(1);
    }
    for index in 0..workload.producers {
        let name = format!("producer {index}");
        let mut session = Session::open(broker, workload, &name)?;
        let producer = Producer::start(&mut session, index, workload, topology, ledger)?;
        workers[0].add_producer(Connection::new(name, session, producer)?)?;
        workers.rotate_left(1);
    }
    Ok(())
}

/// The running workers.
struct Crew<'a> {
    threads: Vec<ScopedJoinHandle<'a, (Tally, Result<(), Error>)>>,
    remotes: Vec<Remote>,
    doorbells: &'a [Doorbell],
}

impl Crew<'_> {
    /// A worker that has failed hears nothing. Its error is collected when it is joined.
    fn tell(&self, command: impl Fn() -> Command) {
        self.remotes.iter().for_each(|remote| _ = remote.send(command()));
        self.doorbells.iter().for_each(|doorbell| _ = doorbell.ring());
    }

    fn collect(&self) -> Tally {
        let (reply, replies) = mpsc::channel();
        self.tell(move || Command::Report(reply.clone()));
        let mut sum = Tally::default();
        for tally in replies {
            let busy_ns = sum.busy_ns.max(tally.busy_ns);
            sum += &tally;
            sum.busy_ns = busy_ns;
        }
        sum
    }

    /// Until they are told to close, workers end only by failing.
    fn has_failed(&self) -> bool {
        self.threads.iter().any(ScopedJoinHandle::is_finished)
    }

    fn has_ended(&self) -> bool {
        self.threads.iter().all(ScopedJoinHandle::is_finished)
    }

    fn dismiss(mut self, report: &mut Report) {
        self.remotes.clear();
        self.doorbells.iter().for_each(|doorbell| _ = doorbell.ring());
        for thread in self.threads {
            let (tally, result) = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            report.total += &tally;
            report.errors.extend(result.err());
        }
    }
}

struct Run<'a> {
    workload: &'a Workload,
    ledger: &'a Ledger,
    clock: Clock,
    crew: Crew<'a>,
    watchdog: Watchdog<'a>,
    report: Report,
    reported_at: Duration,
}

impl Run<'_> {
    fn now(&self) -> Duration {
        Duration::from_nanos(self.clock.now_ns())
    }

    fn is_cut_short(&self, stop: &AtomicBool) -> bool {
        self.crew.has_failed() || !self.watchdog.stalls().is_empty() || stop.load(Relaxed)
    }

    fn warm_up(&mut self, stop: &AtomicBool, on_interval: &mut impl FnMut(&Interval)) -> Tally {
        if !self.workload.warm_up.is_zero() {
            while self.now() < self.workload.warm_up && !self.is_cut_short(stop) {
                self.tick(on_interval);
            }
            self.report.total += &self.crew.collect();
            self.reported_at = self.now();
        }
        std::mem::take(&mut self.report.total)
    }

    fn load(&mut self, process: Option<Process>, stop: &AtomicBool, on_interval: &mut impl FnMut(&Interval)) {
        let (began, mut meter) = (self.reported_at, process.and_then(Meter::start));
        let Workload { producers, consumers, producer_messages, consumer_messages, time, .. } = *self.workload;
        loop {
            let settled = self.tick(on_interval);
            meter.iter_mut().for_each(Meter::watch_memory);
            let counted_out = if producer_messages.is_some() && producers > 0 {
                settled
            } else {
                consumer_messages.is_some()
                    && consumers > 0
                    && !self.ledger.queues.iter().any(QueueAccount::has_consumers)
            };
            if counted_out || self.is_cut_short(stop) || time.is_some_and(|time| self.now() >= began + time) {
                break;
            }
        }
        self.reported_at = self.now();
        self.report.duration = self.reported_at - began;
        self.report.usage = meter.and_then(Meter::stop);
        // Collected first, or the rush of the drain would count towards the rates.
        self.report.total += &self.crew.collect();
        self.crew.tell(|| Command::Drain);
        self.report.load = self.report.total.clone();
    }

    fn drain(&mut self, on_interval: &mut impl FnMut(&Interval)) {
        while !self.crew.has_failed() {
            if self.tick(on_interval) {
                self.report.lost = Some(self.ledger.queues.iter().map(QueueAccount::lost).sum());
                return;
            }
        }
    }

    fn close(mut self) -> Report {
        self.report.stalls = self.watchdog.stalls().to_vec();
        let healthy = self.report.stalls.is_empty() && !self.crew.has_failed();
        let patience = if healthy { self.workload.stall_timeout } else { self.workload.stall_timeout.min(INTERVAL) };
        let deadline = self.now() + patience;
        self.crew.tell(|| Command::Close);
        while !self.crew.has_ended() && self.now() < deadline {
            thread::sleep(TICK);
        }
        if healthy && !self.crew.has_ended() {
            self.report.errors.push(Error::NoAnswer("a close"));
        }
        self.crew.dismiss(&mut self.report);
        self.report
    }

    /// Waits a moment, reports if a second is over, and returns whether all is sent and nothing more is to come.
    fn tick(&mut self, on_interval: &mut impl FnMut(&Interval)) -> bool {
        let due = INTERVAL * ((self.reported_at + INTERVAL / 2).as_secs() as u32 + 1);
        thread::sleep(TICK.min(due.saturating_sub(self.now())));
        let now = self.now();
        if now >= due {
            let blocked = self.ledger.producers.iter().find_map(|producer| producer.blocked().clone());
            let interval = Interval { end: now, duration: now - self.reported_at, tally: self.crew.collect(), blocked };
            on_interval(&interval);
            self.report.total += &interval.tally;
            self.reported_at = now;
        }
        self.watchdog.observe(now)
    }
}
