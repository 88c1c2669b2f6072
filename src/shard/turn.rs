//! A shard's loop. Each turn reads what has arrived, runs the broker, and only then flushes: one write per socket,
//! one hand-off per ring and one write for the log. So batches grow with the load, and no timer ever
//! delays a message.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use super::clock::{Clock, WALL_CLOCK_INTERVAL};
use super::disk::DiskDriver;
use super::lull::Lull;
use super::mesh::ShardLink;
use super::remote::{AcceptedSocket, ShardHandles};
use super::server::Outlet;
use super::server::StartError;
use super::sockets::{MigratingConnection, Sockets};
use super::uring::{Event, Uring};
use crate::broker::{Broker, CommandBatch, Operator};
use crate::client::ShardPopulation;
use crate::cluster::LinkEvent;
use crate::id::ShardId;
use crate::store::FileDisk;

/// What the other threads of the process ask of a shard.
pub enum Order {
    Serve(AcceptedSocket),
    Welcome(Box<MigratingConnection>),
    Mail(LinkEvent),
    Operate(Box<dyn FnOnce(Operator<'_>) + Send>),
    /// Closes every connection. The sender is dropped once they are gone.
    CloseConnections(mpsc::Sender<()>),
    DiskIsShort(bool),
    /// The sender is dropped once the shard has nothing under way that a stop would cut short.
    Settle(mpsc::Sender<()>),
    Stop,
}

/// How a shard is joined to the rest of the process.
pub struct Wiring {
    pub id: ShardId,
    pub links: Vec<(ShardId, ShardLink<CommandBatch>)>,
    pub orders: mpsc::Receiver<Order>,
    pub remote: ShardHandles,
    pub population: ShardPopulation,
    pub clock: Clock,
    /// Only in a cluster.
    pub outlet: Option<Outlet>,
    /// The directory of its log.
    pub log: PathBuf,
    /// The cores that the process may use and that have no shard.
    pub spare_cores: Vec<usize>,
}

pub struct Shard {
    wiring: Wiring,
    broker: Broker,
    uring: Uring,
    sockets: Sockets,
    disk: DiskDriver,
    lull: Lull,
    /// An order that was found on the way to sleep.
    next_order: Option<Order>,
    closing: Option<mpsc::Sender<()>>,
    settling: Option<mpsc::Sender<()>>,
}

impl Shard {
    pub fn new(wiring: Wiring, broker: Broker) -> Result<Self, StartError> {
        let uring = Uring::new(wiring.remote.doorbell(wiring.id)).map_err(StartError::Uring)?;
        // This is only for speed, and the kernel refuses it if the process has lost one of those cores meanwhile.
        if !wiring.spare_cores.is_empty()
            && let Err(error) = uring.confine_workers(&wiring.spare_cores)
        {
            tracing::warn!(%error, "the kernel's workers for the log may run on the shard's core");
        }
        let disk = DiskDriver::open(&wiring.log, wiring.remote.descriptors().files_per_log)
            .map_err(|error| StartError::Data(wiring.log.clone(), error.into()))?;
        Ok(Self {
            wiring,
            broker,
            uring,
            disk,
            sockets: Sockets::default(),
            lull: Lull::default(),
            next_order: None,
            closing: None,
            settling: None,
        })
    }

    /// Runs until it is told to stop. It fails only if io_uring itself does, and returns how its last sync went.
    pub fn run(mut self) -> io::Result<io::Result<()>> {
        loop {
            self.wait()?;
            self.receive_batches();
            // Read after everything has arrived, so that no delay is counted from before its message was sent.
            self.read_clocks();
            while let Some(order) = self.next_order.take().or_else(|| self.wiring.orders.try_recv().ok()) {
                match order {
                    Order::Serve(arrival) => self.sockets.accept(arrival, &self.wiring.population, &mut self.broker),
                    Order::Welcome(migrating) => self.sockets.welcome(*migrating, &mut self.broker),
                    Order::Mail(mail) => self.broker.accept_mail(mail),
                    Order::Operate(step) => step(self.broker.operator()),
                    Order::CloseConnections(done) => {
                        self.broker.close_connections("broker forced connection closure with reason 'shutdown'");
                        self.closing = Some(done);
                    }
                    Order::DiskIsShort(is_short) => self.broker.set_disk_is_short(is_short),
                    Order::Settle(done) => self.settling = Some(done),
                    Order::Stop => return self.stop(),
                }
            }
            self.take_events()?;
            self.broker.run();
            self.send_batches();
            if let Some(outlet) = &self.wiring.outlet {
                // The links outlast the shards.
                std::iter::from_fn(|| self.broker.take_news()).for_each(|news| _ = outlet.send(news));
            }
            let now = self.wiring.clock.now();
            while let Some(request) = self.broker.store().poll(now) {
                self.disk.start(request, &mut self.uring)?;
            }
            self.sockets.flush(&mut self.broker, &mut self.uring)?;
            while let Some((destination, migrating)) = self.sockets.next_migrating(&mut self.broker) {
                self.wiring.remote.order(destination, Order::Welcome(migrating.into()));
            }
            self.closing.take_if(|_| !self.broker.has_connections());
            self.settling.take_if(|_| self.broker.is_settled());
            if self.lull.begins(now) {
                mimalloc::collect(true);
            }
        }
    }

    fn read_clocks(&mut self) {
        let now = self.wiring.clock.now();
        self.broker.set_time(now);
        if let Some(offset_millis) = self.wiring.clock.detect_step(now) {
            self.broker.wall_clock_was_set(offset_millis);
            if self.wiring.id == ShardId::WRITER {
                tracing::info!(offset_millis, "the wall clock has been set; TTLs and delays keep their length");
            }
        }
    }

    fn take_events(&mut self) -> io::Result<()> {
        while let Some(event) = self.uring.next_event() {
            match event {
                Event::Disk { key, result } => {
                    if let Some(time) = self.disk.sync_time(key) {
                        self.broker.note_sync(time.as_micros() as u64);
                    }
                    if let Some((request, result)) = self.disk.advance(key, result, &mut self.uring)? {
                        self.broker.store().complete(request, result);
                    }
                }
                event => self.sockets.handle(event, &mut self.broker),
            }
        }
        Ok(())
    }

    fn stop(mut self) -> io::Result<io::Result<()>> {
        while !self.disk.is_idle() {
            self.uring.enter(None)?;
            self.take_events()?;
        }
        self.broker.prepare_to_stop();
        let last_sync = FileDisk::open(&self.wiring.log).and_then(|mut disk| self.broker.store().drive(&mut disk));
        Ok(last_sync.map_err(|error| io::Error::other(format!("cannot sync {}: {error}", self.wiring.log.display()))))
    }

    fn receive_batches(&mut self) {
        for (shard, link) in &mut self.wiring.links {
            if self.broker.wants_batch(*shard) && link.receive(|batch| self.broker.accept_batch(*shard, batch)) {
                self.wiring.remote.doorbell(*shard).ring();
            }
        }
    }

    fn send_batches(&mut self) {
        for (shard, link) in &mut self.wiring.links {
            if link.send(self.broker.take_batch(*shard)) {
                self.wiring.remote.doorbell(*shard).ring();
            }
            self.broker.set_backed_up(*shard, link.is_backed_up());
        }
    }

    fn wait(&mut self) -> io::Result<()> {
        let deadline = self.broker.next_deadline().into_iter().chain(self.lull.deadline()).min();
        let mut timeout = deadline.map_or(Duration::MAX, |deadline| self.wiring.clock.until(deadline));
        if timeout.is_zero() || self.sockets.has_starved() {
            return self.uring.enter(Some(Duration::ZERO));
        }
        let doorbell = self.wiring.remote.doorbell(self.wiring.id);
        doorbell.announce_sleep();
        self.next_order = self.wiring.orders.try_recv().ok();
        let has_work = |(shard, link): &(_, ShardLink<_>)| {
            link.can_catch_up() || link.has_incoming() && self.broker.wants_batch(*shard)
        };
        if self.next_order.is_some() || self.wiring.links.iter().any(has_work) {
            timeout = Duration::ZERO;
        }
        let result = self.uring.enter(Some(timeout.min(WALL_CLOCK_INTERVAL)));
        doorbell.announce_waking();
        result
    }
}
