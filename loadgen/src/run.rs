//! A run from start to end: set up, warm up, load, drain, close.
//!
//! The calling thread keeps the time and collects the workers' statistics.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self};
use std::time::Duration;

use crate::amqp10::Amqp10;
use crate::amqp091::{self, Amqp091, SetupConnection};
use crate::client::Client;
use crate::connector::{ClientId, Connector};
use crate::consumer::Consumer;
use crate::delivery_checker::{DeliveryChecker, QueueChecker};
use crate::endpoint::Endpoint;
use crate::mqtt::{self, Mqtt};
use crate::process::UsageMeter;
use crate::producer::Producer;
use crate::schedule::Clock;
use crate::stomp::{self, Stomp, StompSetup};
use crate::stream_protocol::{self, StreamProtocol, StreamSetup};
use crate::topology::{QueueKind, Topology};
use crate::watchdog::Watchdog;
use crate::worker::{Command, Worker};
use crate::worker_pool::WorkerPool;
use crate::{Broker, Error, Interval, Process, Protocol, Report, Stats, Workload};

const TICK: Duration = Duration::from_millis(10);
const INTERVAL: Duration = Duration::from_secs(1);

/// Finds what [`run`] would refuse before it connects.
pub fn check(broker: &Broker, workload: &Workload) -> Result<(), Error> {
    plan(broker, workload).map(drop)
}

fn plan(broker: &Broker, workload: &Workload) -> Result<Topology, Error> {
    workload.check()?;
    broker.protocol.check(workload)?;
    let mut topology = Topology::plan(workload, broker.protocol)?;
    if broker.recovery.is_some() {
        if workload.rpc.is_some() {
            return Err(Error::Usage(
                "replies do not survive a connection, so --rpc cannot reconnect; with --uris, add -dcr",
            ));
        }
        topology.name_all_queues();
    }
    Ok(topology)
}

/// Runs `workload` to its end, or until `stop` is set. Calls `on_interval` once a second, and at the end for the last
/// part of a second if that had any messages.
///
/// An error means that the run could not start. Whatever goes wrong later is in the report.
pub fn run(
    broker: &Broker,
    workload: &Workload,
    stop: &AtomicBool,
    on_interval: impl FnMut(&Interval),
) -> Result<Report, Error> {
    let mut topology = plan(broker, workload)?;
    let workload = set_up(broker, workload, &mut topology)?;
    let connector = Arc::new(Connector { broker: broker.clone(), workload, topology, run_id: fastrand::u32(..) });
    let report = match broker.protocol {
        Protocol::Amqp091 => drive::<Amqp091>(&connector, stop, on_interval),
        Protocol::Amqp10 => drive::<Amqp10>(&connector, stop, on_interval),
        Protocol::Stream => drive::<StreamProtocol>(&connector, stop, on_interval),
        Protocol::Mqtt => drive::<Mqtt>(&connector, stop, on_interval),
        Protocol::Stomp => drive::<Stomp>(&connector, stop, on_interval),
    };
    let deleted = clean_up(&connector);
    let mut report = report?;
    if let Err(error) = deleted {
        report.errors.push(error);
    }
    Ok(report)
}

/// Declares what the run needs, and returns the workload with the defaults of the protocol.
fn set_up(broker: &Broker, workload: &Workload, topology: &mut Topology) -> Result<Workload, Error> {
    match broker.protocol {
        Protocol::Amqp091 | Protocol::Amqp10 => {
            SetupConnection::with(broker, workload, "set-up", |setup| amqp091::declare_all(setup, topology, workload))?;
            Ok(workload.clone())
        }
        Protocol::Stream => {
            StreamSetup::with(broker, workload, "set-up", |setup| setup.create_all(topology, workload))?;
            Ok(stream_protocol::with_defaults(workload))
        }
        Protocol::Mqtt => Ok(mqtt::with_defaults(workload)),
        Protocol::Stomp => {
            let workload = stomp::with_defaults(workload);
            StompSetup::with(broker, &workload, |setup| setup.declare_all(topology, &workload))?;
            Ok(workload)
        }
    }
}

fn clean_up(connector @ Connector { broker, workload, topology, .. }: &Connector) -> Result<(), Error> {
    match broker.protocol {
        Protocol::Mqtt => mqtt::end_sessions(connector),
        _ if !workload.delete => Ok(()),
        Protocol::Amqp091 | Protocol::Amqp10 => {
            SetupConnection::with(broker, workload, "clean-up", |setup| amqp091::delete_all(setup, topology))
        }
        Protocol::Stream => StreamSetup::with(broker, workload, "clean-up", |setup| setup.delete_all(topology)),
        Protocol::Stomp => StompSetup::with(broker, workload, |setup| setup.delete_all(topology, workload)),
    }
}

fn drive<E: Endpoint>(
    connector: &Arc<Connector>,
    stop: &AtomicBool,
    mut on_interval: impl FnMut(&Interval),
) -> Result<Report, Error> {
    let Connector { broker, workload, topology, .. } = &**connector;
    let checker = new_checker(workload, topology);
    let (mut workers, command_senders, wakers): (Vec<_>, Vec<_>, Vec<_>) =
        (0..workload.thread_count()?).map(|_| Worker::<E>::new()).collect::<Result<_, _>>()?;
    connect(connector, &checker, &mut workers)?;

    let clock = Clock::start();
    let wakers = wakers.as_slice();
    Ok(thread::scope(|scope| {
        let workers = WorkerPool::spawn(scope, workers, command_senders, wakers, clock);
        let watchdog = Watchdog::new(&checker, workload);
        let report = Report::default();
        let reported_at = Duration::ZERO;
        let unreported = Stats::default();
        let mut run = Run { workload, checker: &checker, clock, workers, watchdog, report, reported_at, unreported };
        let warm_up = run.warm_up(stop, &mut on_interval);
        run.load(broker.process, stop, &mut on_interval);
        run.report.total += &warm_up.without_times();
        run.drain(&mut on_interval);
        run.close(&mut on_interval)
    }))
}

fn new_checker(workload: &Workload, topology: &Topology) -> DeliveryChecker {
    let producers: Vec<_> = (0..workload.producers).map(|_| Arc::default()).collect();
    if topology.kind != QueueKind::Queue {
        let reads = (0..workload.consumers).flat_map(|index| &topology.queues[topology.queues_of(index)]);
        let queues = reads.map(|queue| QueueChecker::new(&queue.name, queue.sources, &producers, 1, false)).collect();
        return DeliveryChecker::new(producers, queues);
    }
    let mut consumers = vec![0; topology.queues.len()];
    for queue in (0..workload.consumers).flat_map(|index| topology.queues_of(index)) {
        consumers[queue] += 1;
    }
    let queues = topology.queues.iter().zip(consumers).filter(|(_, consumers)| *consumers > 0);
    // Consumers fill the queues from the first, so leaving out the others shifts no index.
    let queues = queues
        .map(|(queue, consumers)| {
            QueueChecker::new(&queue.name, queue.sources, &producers, consumers, workload.autoack)
        })
        .collect();
    DeliveryChecker::new(producers, queues)
}

/// Opens every connection, and assigns them to the workers round-robin.
fn connect<'a>(
    connector: &Arc<Connector>,
    checker: &'a DeliveryChecker,
    workers: &mut [Worker<'a, impl Endpoint>],
) -> Result<(), Error> {
    let Connector { workload, topology, .. } = &**connector;
    for index in 0..workload.consumers {
        let consumer = Consumer::new(index, workload, topology, checker);
        workers[0].add_consumer(Client::connect(ClientId::Consumer(index), consumer, connector, checker)?)?;
        workers.rotate_left(1);
    }
    for index in 0..workload.producers {
        let producer = Producer::new(index, workload, topology, checker)?;
        workers[0].add_producer(Client::connect(ClientId::Producer(index), producer, connector, checker)?)?;
        workers.rotate_left(1);
    }
    Ok(())
}

/// A run in progress, as the controlling thread sees it. Its methods are the phases.
struct Run<'a> {
    workload: &'a Workload,
    checker: &'a DeliveryChecker,
    clock: Clock,
    workers: WorkerPool<'a>,
    watchdog: Watchdog<'a>,
    report: Report,
    /// The end of the last interval.
    reported_at: Duration,
    /// What has been collected since then.
    unreported: Stats,
}

impl Run<'_> {
    fn now(&self) -> Duration {
        Duration::from_nanos(self.clock.now_ns())
    }

    /// Adds the workers' statistics to the report and to the current interval.
    fn collect(&mut self) {
        let stats = self.workers.collect();
        self.report.total += &stats;
        self.unreported += &stats;
    }

    /// Ends the current interval, and begins the next.
    fn take_interval(&mut self, end: Duration) -> Interval {
        let began = std::mem::replace(&mut self.reported_at, end);
        Interval {
            end,
            duration: end - began,
            is_partial: false,
            stats: std::mem::take(&mut self.unreported),
            blocked: self.checker.producers.iter().find_map(|producer| producer.blocked().clone()),
            disconnected_clients: self.checker.disconnected_clients(),
        }
    }

    fn is_cut_short(&self, stop: &AtomicBool) -> bool {
        self.workers.has_failed() || !self.watchdog.stalls().is_empty() || stop.load(Relaxed)
    }

    fn warm_up(&mut self, stop: &AtomicBool, on_interval: &mut impl FnMut(&Interval)) -> Stats {
        if !self.workload.warm_up.is_zero() {
            while self.now() < self.workload.warm_up && !self.is_cut_short(stop) {
                self.tick(on_interval);
            }
            self.collect();
        }
        std::mem::take(&mut self.report.total)
    }

    fn load(&mut self, process: Option<Process>, stop: &AtomicBool, on_interval: &mut impl FnMut(&Interval)) {
        let began = if self.workload.warm_up.is_zero() { Duration::ZERO } else { self.now() };
        let mut meter = process.and_then(UsageMeter::start);
        let Workload { producers, consumers, producer_messages, consumer_messages, time, .. } = *self.workload;
        loop {
            let settled = self.tick(on_interval);
            if let Some(meter) = &mut meter {
                meter.sample_memory();
            }
            let is_count_reached = if producer_messages.is_some() && producers > 0 {
                settled
            } else {
                consumer_messages.is_some()
                    && consumers > 0
                    && !self.checker.queues.iter().any(QueueChecker::has_consumers)
            };
            if is_count_reached || self.is_cut_short(stop) || time.is_some_and(|time| self.now() >= began + time) {
                break;
            }
        }
        self.report.duration = self.now() - began;
        self.report.usage = meter.and_then(UsageMeter::stop);
        // The statistics are collected before the drain starts, so that the drain does not count towards the rates.
        self.collect();
        self.workers.broadcast(|| Command::Drain);
        self.report.load = self.report.total.clone();
    }

    fn drain(&mut self, on_interval: &mut impl FnMut(&Interval)) {
        while !self.workers.has_failed() {
            if self.tick(on_interval) {
                self.report.lost = Some(self.checker.queues.iter().map(QueueChecker::lost).sum());
                return;
            }
        }
    }

    fn close(mut self, on_interval: &mut impl FnMut(&Interval)) -> Report {
        let mut last = Interval { is_partial: true, ..self.take_interval(self.now()) };
        self.report.stalls = self.watchdog.stalls().to_vec();
        let healthy = self.report.stalls.is_empty() && !self.workers.has_failed();
        let timeout = if healthy { self.workload.stall_timeout } else { self.workload.stall_timeout.min(INTERVAL) };
        let deadline = self.now() + timeout;
        self.workers.broadcast(|| Command::Close);
        while !self.workers.has_ended() && self.now() < deadline {
            thread::sleep(TICK);
        }
        if healthy && !self.workers.has_ended() {
            self.report.errors.push(Error::NoAnswer("a close"));
        }
        let stats = self.workers.join(&mut self.report.errors);
        self.report.total += &stats;
        last.stats += &stats;
        if last.stats.has_messages() {
            on_interval(&last);
        }
        self.report.in_doubt = self.checker.queues.iter().map(QueueChecker::in_doubt).sum();
        self.report
    }

    /// Waits a moment, reports if a second is over, and returns whether all is sent and nothing more is to come.
    fn tick(&mut self, on_interval: &mut impl FnMut(&Interval)) -> bool {
        let due = INTERVAL * ((self.reported_at + INTERVAL / 2).as_secs() as u32 + 1);
        thread::sleep(TICK.min(due.saturating_sub(self.now())));
        let now = self.now();
        if now >= due {
            self.collect();
            on_interval(&self.take_interval(now));
        }
        self.watchdog.observe(now)
    }
}
