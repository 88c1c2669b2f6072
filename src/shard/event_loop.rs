//! A shard's event loop. Each turn reads what has arrived, runs the broker, and only then flushes: one write for each
//! socket, one batch for each ring and one write for the log. So batches grow with the load, and no timer ever delays a
//! message.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use super::clock::{Clock, WALL_CLOCK_INTERVAL};
use super::disk_driver::DiskDriver;
use super::idle_detector::IdleDetector;
use super::io_backend::{IoBackend, IoEvent};
use super::server::{ShardEventSender, StartError};
use super::shard_handles::{AcceptedSocket, ShardHandles};
use super::shard_link::ShardLink;
use super::sockets::{MigratingConnection, Sockets};
use crate::broker::{Broker, CommandBatch, Operator};
use crate::client::ShardPopulation;
use crate::cluster::LinkEvent;
use crate::id::ShardId;
use crate::store::FileDisk;

/// A request from another thread of the process to a shard.
pub enum ShardRequest {
    /// Serves a new connection.
    Serve(AcceptedSocket),
    /// Takes over a connection from another shard.
    Adopt(Box<MigratingConnection>),
    /// An event from the links to the other nodes of a cluster.
    Link(LinkEvent),
    /// Runs a call of the management API.
    Operate(Box<dyn FnOnce(Operator<'_>) + Send>),
    /// Closes every connection. The shard drops the sender once they are all gone.
    CloseConnections(mpsc::Sender<()>),
    DiskIsShort(bool),
    /// The shard drops the sender once it has nothing under way that a stop would cut short.
    Settle(mpsc::Sender<()>),
    Stop,
}

/// A shard's identity, and its connections to the rest of the process.
pub struct ShardContext {
    pub id: ShardId,
    pub links: Vec<(ShardId, ShardLink<CommandBatch>)>,
    pub requests: mpsc::Receiver<ShardRequest>,
    pub handles: ShardHandles,
    pub population: ShardPopulation,
    pub clock: Clock,
    /// `None` on a single node.
    pub event_sender: Option<ShardEventSender>,
    /// The directory of the shard's log.
    pub log: PathBuf,
}

/// One shard's thread: a [`Broker`] with the I/O back end, the sockets and the disk driver that do its I/O.
pub struct Shard {
    context: ShardContext,
    broker: Broker,
    backend: IoBackend,
    sockets: Sockets,
    disk: DiskDriver,
    idle_detector: IdleDetector,
    /// A request that the last check before sleeping found.
    next_request: Option<ShardRequest>,
    /// See [`ShardRequest::CloseConnections`].
    closing: Option<mpsc::Sender<()>>,
    /// See [`ShardRequest::Settle`].
    settling: Option<mpsc::Sender<()>>,
}

impl Shard {
    pub fn new(context: ShardContext, broker: Broker, backend: IoBackend) -> Result<Self, StartError> {
        let disk = DiskDriver::open(&context.log, context.handles.descriptors().files_per_log)
            .map_err(|error| StartError::Data(context.log.clone(), error.into()))?;
        Ok(Self {
            context,
            broker,
            backend,
            disk,
            sockets: Sockets::default(),
            idle_detector: IdleDetector::default(),
            next_request: None,
            closing: None,
            settling: None,
        })
    }

    /// Runs until it is told to stop. The outer error is a failure of the back end itself, and the inner result is
    /// that of the log's last sync.
    pub fn run(mut self) -> io::Result<io::Result<()>> {
        loop {
            self.wait()?;
            self.receive_batches();
            // The clock is read after the batches have arrived, so that no delay is counted from before its message was
            // sent.
            self.read_clocks();
            while let Some(request) = self.next_request.take().or_else(|| self.context.requests.try_recv().ok()) {
                match request {
                    ShardRequest::Serve(accepted) => {
                        self.sockets.accept(accepted, &self.context.population, &mut self.broker, &mut self.backend)
                    }
                    ShardRequest::Adopt(migrating) => {
                        self.sockets.adopt(*migrating, &mut self.broker, &mut self.backend)
                    }
                    ShardRequest::Link(event) => self.broker.accept_link_event(event),
                    ShardRequest::Operate(step) => step(self.broker.operator()),
                    ShardRequest::CloseConnections(done) => {
                        self.broker.close_connections("broker forced connection closure with reason 'shutdown'");
                        self.closing = Some(done);
                    }
                    ShardRequest::DiskIsShort(is_short) => self.broker.set_disk_is_short(is_short),
                    ShardRequest::Settle(done) => self.settling = Some(done),
                    ShardRequest::Stop => return self.stop(),
                }
            }
            self.take_events()?;
            self.broker.run();
            self.send_batches();
            if let Some(event_sender) = &self.context.event_sender {
                // The links between nodes outlive the shards, so a send cannot fail while it matters.
                while let Some(event) = self.broker.take_shard_event() {
                    let _ = event_sender.send(event);
                }
            }
            let now = self.context.clock.now();
            while let Some(request) = self.broker.store().poll(now) {
                self.disk.start(request, &mut self.backend)?;
            }
            self.sockets.flush(&mut self.broker, &mut self.backend)?;
            while let Some((destination, migrating)) = self.sockets.next_migrating(&mut self.broker, &mut self.backend)
            {
                self.context.handles.send(destination, ShardRequest::Adopt(migrating.into()));
            }
            if self.closing.is_some() && !self.broker.has_connections() {
                self.closing = None;
            }
            if self.settling.is_some() && self.broker.is_settled() {
                self.settling = None;
            }
            // The allocator would keep the buffers of evicted connections for a while, when memory is already short.
            if self.idle_detector.count_turn(now) || self.broker.take_has_evicted() {
                mimalloc::collect(true);
            }
        }
    }

    fn read_clocks(&mut self) {
        let now = self.context.clock.now();
        self.broker.set_time(now);
        if let Some(offset_millis) = self.context.clock.detect_step(now) {
            self.broker.wall_clock_was_set(offset_millis);
            if self.context.id == ShardId::WRITER {
                tracing::info!(offset_millis, "the wall clock has been set; TTLs and delays keep their length");
            }
        }
    }

    fn take_events(&mut self) -> io::Result<()> {
        while let Some(event) = self.backend.next_event(|key| self.sockets.descriptor(key)) {
            match event {
                IoEvent::Disk { key, result } => {
                    let measured = self.disk.measure(key);
                    if let Some((request, result)) = self.disk.advance(key, result, &mut self.backend)? {
                        if let Some((work, time)) = measured.filter(|_| result.is_ok()) {
                            self.broker.note_disk_work(work, time.as_micros() as u64);
                        }
                        self.broker.store().complete(request, result);
                    }
                }
                event => self.sockets.handle(event, &mut self.broker),
            }
        }
        Ok(())
    }

    /// Waits for the disk requests in progress, and then writes and syncs the rest of the log with blocking calls.
    fn stop(mut self) -> io::Result<io::Result<()>> {
        while !self.disk.is_idle() {
            self.backend.wait(None)?;
            self.take_events()?;
        }
        self.broker.prepare_to_stop();
        let last_sync = FileDisk::open(&self.context.log).and_then(|mut disk| self.broker.store().drive(&mut disk));
        Ok(last_sync.map_err(|error| io::Error::other(format!("cannot sync {}: {error}", self.context.log.display()))))
    }

    fn receive_batches(&mut self) {
        for (shard, link) in &mut self.context.links {
            if self.broker.wants_batch(*shard) && link.receive(|batch| self.broker.accept_batch(*shard, batch)) {
                self.context.handles.doorbell(*shard).ring();
            }
        }
    }

    fn send_batches(&mut self) {
        for (shard, link) in &mut self.context.links {
            if link.send(self.broker.take_batch(*shard)) {
                self.context.handles.doorbell(*shard).ring();
            }
            self.broker.set_overflow(*shard, link.overflow());
        }
    }

    /// Submits the started operations, and sleeps until there is work or the next deadline has come.
    fn wait(&mut self) -> io::Result<()> {
        let deadline = self.broker.next_deadline().into_iter().chain(self.idle_detector.deadline()).min();
        let mut timeout = deadline.map_or(Duration::MAX, |deadline| self.context.clock.until(deadline));
        if timeout.is_zero() || self.sockets.has_starved() {
            return self.backend.wait(Some(Duration::ZERO));
        }
        let doorbell = self.context.handles.doorbell(self.context.id);
        doorbell.announce_sleep();
        self.next_request = self.context.requests.try_recv().ok();
        let has_work = |(shard, link): &(_, ShardLink<_>)| {
            link.can_catch_up() || link.has_incoming() && self.broker.wants_batch(*shard)
        };
        if self.next_request.is_some() || self.context.links.iter().any(has_work) {
            timeout = Duration::ZERO;
        }
        let result = self.backend.wait(Some(timeout.min(WALL_CLOCK_INTERVAL)));
        doorbell.announce_waking();
        result
    }
}
