//! The work of one turn: connections parse and route, commands reach their receivers, and each gets a bounded share.

use std::sync::Arc;

use bytes::Bytes;

use super::connections::Connections;
use super::holdings::Holdings;
use super::inbox::{CommandBatch, Inbox};
use super::operator::Operator;
use super::queues::Queues;
use super::recovery::RecoveredShard;
use super::writer::Writer;
use crate::auth::Origin;
use crate::catalog::{Catalog, Change, Definition, Effect};
use crate::client::ClientKind;
use crate::client::{ClientContext, ClientSettings, NameGenerator, ShardPopulation};
use crate::cluster::{ClusterShard, LinkEvent, ShardAccess, ShardEvent};
use crate::command::{Answer, BarrierKind, CatalogCommand, ClusterCommand, Command, Outbox};
use crate::frontend::Connection;
use crate::frontend::SocketConnection;
use crate::frontend::amqp091::{Amqp091Connection, Amqp091Settings};
use crate::frontend::internal::{EventSink, InternalConnection, InternalLogin};
use crate::id::{ConnectionId, Millis, NEVER, QueueId, ShardId};
use crate::queue::{FetchedRecords, MessageMemory, QueueLane, RecoveredQueue, ShardStorage};
use crate::refusal::Refusal;
use crate::store::{Store, StoreEvent};

/// A connection stops after this much effort, so that its commands are carried out while they are still in the cache.
const EFFORT_PER_STEP: usize = 512;
/// The steps that one connection gets in a turn, and for a while after another has made a short read, and so may be in a
/// hurry.
const STEPS_PER_TURN: usize = 8;
const STEPS_PER_HURRIED_TURN: usize = 2;
const SHORT_READ_BYTES: usize = 1024;
const HURRY_MILLIS: u64 = 20;
/// The effort that all connections may spend in a turn on long jobs, such as requeueing what a closed session had. Each
/// gets at most a part of that, and a little even when it is used up, so that no short job waits for the long ones.
const JOB_EFFORT_PER_TURN: usize = 8192;
const JOB_EFFORT_PER_CONNECTION: std::ops::RangeInclusive<usize> = 16..=2048;
/// Commands cause commands: a publish a delivery, and that its settlement. This many rounds follow each step.
const ROUNDS_PER_STEP: usize = 4;
/// How often connections check their heartbeats and deadlines.
const TICK_MILLIS: u64 = 250;
const DRAINED: &str = "this node has been drained for maintenance";
const CUT_OFF: &str = "this node cannot reach a majority of its cluster";

/// What the connections of a shard all use.
pub(super) struct ShardResources {
    pub catalog: Catalog,
    pub outbox: Outbox,
    names: NameGenerator,
    settings: Arc<ClientSettings>,
    now: Millis,
}

impl ShardResources {
    #[inline]
    pub fn context(&mut self) -> ClientContext<'_> {
        let Self { catalog, outbox, names, settings, now } = self;
        ClientContext { catalog, outbox, names, settings, now: *now }
    }

    pub fn around<'a>(&'a mut self, queues: &'a mut Queues) -> ShardAccess<'a> {
        ShardAccess { catalog: &self.catalog, outbox: &mut self.outbox, queues }
    }
}

/// What a shard is told at its start.
pub struct BrokerSetup {
    pub shard: ShardId,
    pub shards: usize,
    pub settings: Arc<ClientSettings>,
    pub amqp091: Amqp091Settings,
    /// What the messages in its queues may take before they are paged out. Connections may take three quarters of it.
    pub memory_bytes: usize,
    /// Must be secret, and differ from shard to shard.
    pub seed: [u8; 32],
    pub now: Millis,
}

pub struct Broker {
    pub(super) shard: ShardId,
    pub(super) resources: ShardResources,
    amqp091: Amqp091Settings,
    pub(super) connections: Connections,
    pub(super) queues: Queues,
    /// Only on [`ShardId::WRITER`] of a single node.
    writer: Option<Writer>,
    /// Only in a cluster.
    pub(super) member: Option<Box<ClusterShard>>,
    inbox: Inbox,
    /// Emptied batches, to be filled again.
    spares: Vec<Vec<Command>>,
    next_tick: Millis,
    /// The slot that made the last short read, and until when the others give way to it.
    hurry: (u32, Millis),
    /// What every connection is told once the broker stops.
    stops_because: Option<String>,
}

impl Broker {
    pub fn new(setup: BrokerSetup, recovered_shard: RecoveredShard) -> Self {
        let BrokerSetup { shard, shards, settings, amqp091, memory_bytes, seed, now } = setup;
        let RecoveredShard { store, catalog, writer, queues: recovered, recovered_member } = recovered_shard;
        let mut queues = Queues::new(shard, ShardStorage::new(store, MessageMemory::new(memory_bytes), now));
        recovered.into_iter().for_each(|(queue, recovered)| queues.create(queue, recovered, &catalog));
        let holdings = Holdings::new(queues.storage.memory.lendable_bytes(), settings.body_bytes as usize);
        let mut names =
            if recovered_member.is_some() { NameGenerator::for_cluster(seed) } else { NameGenerator::new(seed) };
        let recovered_member = recovered_member.map(|recovered_member| (recovered_member, names.serial()));
        let mut resources = ShardResources { catalog, outbox: Outbox::new(shards), names, settings, now };
        let around = &mut resources.around(&mut queues);
        let member = recovered_member.map(|(recovered_member, seed)| {
            ClusterShard::new(recovered_member, shard, memory_bytes, seed, around).into()
        });
        Self {
            shard,
            writer,
            member,
            resources,
            amqp091,
            connections: Connections::new(holdings),
            queues,
            inbox: Inbox::new(shards),
            spares: Vec::new(),
            next_tick: now,
            hurry: (0, now),
            stops_because: None,
        }
    }

    pub fn set_time(&mut self, now: Millis) {
        (self.resources.now, self.queues.storage.now) = (now, now);
    }

    /// `wall_offset` is the wall clock minus the time of [`Broker::set_time`].
    pub fn wall_clock_was_set(&mut self, wall_offset: i64) {
        self.queues.wall_clock_was_set(wall_offset);
    }

    pub fn operator(&mut self) -> Operator<'_> {
        Operator(self)
    }

    pub fn note_sync(&mut self, micros: u64) {
        self.queues.storage.statistics.sync_micros.record(micros);
    }

    /// Takes a new connection of AMQP 0-9-1, and returns its slot.
    pub fn accept(&mut self, origin: Origin) -> u32 {
        let id = self.next_connection_id();
        self.take_in(Connection::Amqp091(Amqp091Connection::new(id, origin, self.amqp091, self.resources.now)));
        id.slot
    }

    pub(super) fn connect_internal(
        &mut self,
        login: InternalLogin,
        events: EventSink,
    ) -> Result<ConnectionId, Refusal> {
        let id = self.next_connection_id();
        let connection = InternalConnection::open(id, login, events, &mut self.resources.context())?;
        self.take_in(Connection::Internal(connection.into()));
        Ok(id)
    }

    /// From now on the connection may name a [`SocketConnection::destination`], and must then be taken there.
    pub fn allow_migration(&mut self, slot: u32, population: ShardPopulation) {
        if let Some(mut connection) = self.connections.activate(slot).and_then(Connection::on_socket) {
            connection.allow_migration(population);
        }
    }

    /// Takes out a connection that migrates to another shard.
    pub fn remove_migrating(&mut self, slot: u32) -> Connection {
        self.connections.remove(slot, self.resources.now)
    }

    /// Takes in a connection that has migrated from another shard, and returns its new slot.
    pub fn insert_migrated(&mut self, mut connection: Connection) -> u32 {
        let id = self.next_connection_id();
        connection
            .on_socket()
            .expect("only a connection with a socket migrates")
            .arrive(id, &mut self.resources.context());
        if let Some(reason) = &self.stops_because {
            connection.force_close(reason, &mut self.resources.context());
        }
        self.take_in(connection);
        id.slot
    }

    fn take_in(&mut self, mut connection: Connection) {
        if self.member.as_ref().is_some_and(|member| member.is_cut_off()) {
            connection.cut_off(CUT_OFF, &mut self.resources.context());
        }
        turn_away_if_drained(&mut connection, &mut self.resources);
        self.connections.insert(connection);
    }

    fn next_connection_id(&mut self) -> ConnectionId {
        ConnectionId { shard: self.shard, slot: self.connections.next_slot(), serial: self.resources.names.serial() }
    }

    pub fn receive(&mut self, slot: u32, bytes: Bytes) {
        if let Some(mut connection) = self.connections.activate(slot).and_then(Connection::on_socket) {
            if bytes.len() < SHORT_READ_BYTES {
                self.hurry = (slot, self.resources.now + HURRY_MILLIS);
            }
            connection.receive(bytes, self.resources.now);
        }
    }

    pub fn hang_up(&mut self, slot: u32) {
        if let Some(connection) = self.connections.activate(slot) {
            connection.hang_up(&mut self.resources.context());
        }
    }

    /// Has the next [`Broker::flush`] include this connection.
    pub fn revisit(&mut self, slot: u32) {
        self.connections.activate(slot);
    }

    pub fn close_connections(&mut self, reason: &str) {
        (self.queues.storage.is_stopping, self.stops_because) = (true, Some(reason.into()));
        self.member.iter_mut().for_each(|member| member.begin_stopping(self.resources.now));
        self.connections.for_each(|connection| connection.force_close(reason, &mut self.resources.context()));
    }

    /// Whether every connection has requeued what it held and said its last word, though its peer may not have answered.
    pub fn is_settled(&self) -> bool {
        self.connections.all(Connection::is_settled) && self.queues.are_settled()
    }

    pub fn has_connections(&self) -> bool {
        !self.connections.is_empty()
    }

    /// Whether the next batch from that shard should be taken off its ring. While one is held, the ring may fill.
    pub fn wants_batch(&self, from: ShardId) -> bool {
        self.inbox.is_empty(from)
    }

    pub fn accept_batch(&mut self, from: ShardId, batch: CommandBatch) {
        self.inbox.push(from, batch);
    }

    pub fn take_batch(&mut self, to: ShardId) -> Option<CommandBatch> {
        let ShardResources { outbox, catalog, .. } = &mut self.resources;
        outbox.has_commands_for(to).then(|| CommandBatch {
            catalog_version: catalog.version(),
            commands: outbox.take(to, self.spares.pop().unwrap_or_default()),
        })
    }

    /// From the other nodes of a cluster.
    pub fn accept_mail(&mut self, mail: LinkEvent) {
        if let Some(member) = &mut self.member {
            member.receive(mail, &mut self.resources.around(&mut self.queues));
        }
    }

    /// For the other nodes of a cluster. It must be taken after each run.
    pub fn take_news(&mut self) -> Option<ShardEvent> {
        self.member.as_mut()?.next_news(self.resources.now)
    }

    fn may_route(&self) -> bool {
        self.member.as_ref().is_none_or(|member| member.may_route(self.resources.now))
    }

    /// Connections wait while the node has no lease, unless all that is left to them is to close.
    fn may_serve(&self) -> bool {
        self.may_route() || self.stops_because.is_some() || self.member.as_ref().is_some_and(|it| it.is_cut_off())
    }

    /// While the ring to a shard is full, those who publish to that shard are not read.
    pub fn set_backed_up(&mut self, shard: ShardId, backed_up: bool) {
        self.resources.outbox.set_backed_up(shard, backed_up);
    }

    pub fn set_disk_is_short(&mut self, is_short: bool) {
        self.queues.throttle.disk_is_short = is_short;
    }

    /// For carrying out its requests.
    pub fn store(&mut self) -> &mut Store {
        &mut self.queues.storage.store
    }

    pub fn memory(&self) -> &MessageMemory {
        &self.queues.storage.memory
    }

    /// Logs what only a clean stop can know. Nothing may be delivered afterwards.
    pub fn prepare_to_stop(&mut self) {
        self.queues.note_deliveries();
    }

    /// When there is next something to run, even with no further input.
    pub fn next_deadline(&self) -> Option<Millis> {
        let ShardResources { outbox, catalog, now, .. } = &self.resources;
        if outbox.has_commands_for(self.shard)
            || catalog.needs_sweep()
            || self.writer.as_ref().is_some_and(Writer::needs_sweep)
            || self.may_serve() && self.connections.can_advance(outbox)
            || ShardId::all(outbox.shards()).any(|from| self.inbox.is_due(from, catalog.version()))
        {
            return Some(*now);
        }
        let tick = self.has_connections().then_some(self.next_tick);
        let store = &self.queues.storage.store;
        let of_cluster = self.member.as_ref().map(|it| it.next_deadline(store, outbox)).filter(|it| *it != NEVER);
        [
            self.queues.next_deadline(self.may_route()),
            store.next_deadline(),
            self.connections.next_deadline(),
            tick,
            of_cluster,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn run(&mut self) {
        if self.resources.now >= self.next_tick {
            self.next_tick = self.resources.now + TICK_MILLIS;
            self.connections.for_each(|connection| connection.tick(&mut self.resources.context()));
        }
        for from in ShardId::all(self.resources.outbox.shards()) {
            while let Some(batch) = self.inbox.pop_due(from, self.resources.catalog.version()) {
                self.execute_all(batch.commands);
            }
        }
        self.take_store_events();
        self.execute_own();
        self.advance_connections();
        self.sweep_catalog();
        self.connections.make_room(&mut self.resources.context());
        if !self.queues.have_current_policies() {
            self.queues.follow_policies(&self.resources.catalog, &mut self.resources.outbox);
            self.report_version();
        }
        let may_route = self.may_route();
        self.queues.storage.renew_copying();
        self.queues.tidy(&self.resources.catalog, may_route, &mut self.resources.outbox);
        if let Some(member) = &mut self.member {
            member.run(&mut self.resources.around(&mut self.queues));
        }
    }

    fn advance_connections(&mut self) {
        let (hurried, until) = self.hurry;
        let (mut index, mut job_effort) = (0, JOB_EFFORT_PER_TURN);
        while index < self.connections.active_count() && self.may_serve() {
            let gives_way = self.resources.now < until && self.connections.nth_active(index).id().slot != hurried;
            let granted = job_effort.clamp(*JOB_EFFORT_PER_CONNECTION.start(), *JOB_EFFORT_PER_CONNECTION.end());
            let mut job_share = granted;
            for _ in 0..if gives_way { STEPS_PER_HURRIED_TURN } else { STEPS_PER_TURN } {
                self.connections.nth_active(index).advance(
                    EFFORT_PER_STEP,
                    &mut job_share,
                    &mut self.resources.context(),
                );
                self.execute_own();
                if !self.connections.nth_active(index).can_advance() {
                    break;
                }
            }
            job_effort = job_effort.saturating_sub(granted - job_share);
            index += 1;
        }
    }

    /// Goes on with what large deletions have left to do.
    fn sweep_catalog(&mut self) {
        if let Some(writer) = self.writer.as_mut().filter(|writer| writer.needs_sweep()) {
            writer.sweep(&mut self.queues.storage.store, &mut self.resources.outbox);
        }
        if self.resources.catalog.needs_sweep() {
            self.resources.catalog.sweep().into_iter().for_each(|effect| self.follow(effect));
        }
    }

    /// The work that this shard has done since its start, measured in commands.
    pub fn effort(&self) -> usize {
        self.resources.outbox.effort()
    }

    /// The bytes of the dead letters and due messages that this shard has copied since its start.
    pub fn copied_bytes(&self) -> u64 {
        self.queues.storage.copied_bytes()
    }

    fn take_store_events(&mut self) {
        while let Some(event) = self.queues.storage.store.next_event() {
            match event {
                StoreEvent::Safe(mark) => self.queues.storage.synced(mark, &mut self.resources.outbox),
                StoreEvent::Failed(mark) => self.queues.storage.sync_failed(mark, &mut self.resources.outbox),
                StoreEvent::Fetched { stream, from, until, records, lost } => {
                    let fetched = FetchedRecords { lane: QueueLane(stream.lane), seqs: from..until, records, lost };
                    let around = &mut self.resources.around(&mut self.queues);
                    if !self.member.as_mut().is_some_and(|member| member.load(stream.owner, &fetched, around)) {
                        self.queues.load(QueueId(stream.owner), &fetched, &mut self.resources.outbox);
                    }
                }
            }
        }
        if let Some(writer) = &mut self.writer {
            writer.publish(&self.queues.storage.store, &mut self.resources.outbox);
        }
    }

    /// Calls `tend` for each connection whose socket may need writing, reading or closing.
    pub fn flush(&mut self, tend: impl FnMut(u32, &mut SocketConnection<'_>)) {
        self.connections.flush(self.resources.now, tend);
        let for_other_nodes = self.member.as_ref().map_or(0, |member| member.unsent_bytes());
        self.queues.storage.memory.lend(self.connections.held_bytes() + for_other_nodes);
    }

    fn execute_own(&mut self) {
        for _ in 0..ROUNDS_PER_STEP {
            let Some(batch) = self.take_batch(self.shard) else { return };
            self.execute_all(batch.commands);
        }
    }

    #[inline(never)]
    fn execute_all(&mut self, mut commands: Vec<Command>) {
        if self.member.is_some() {
            commands.drain(..).for_each(|command| self.execute_as_member(command));
        }
        for command in commands.drain(..) {
            self.execute(command);
        }
        let is_of_ordinary_size = commands.capacity() <= 4 * EFFORT_PER_STEP * STEPS_PER_TURN;
        if is_of_ordinary_size && self.spares.len() < 4 {
            self.spares.push(commands);
        }
    }

    #[inline(never)]
    fn execute_as_member(&mut self, command: Command) {
        let around = &mut self.resources.around(&mut self.queues);
        if let Some(command) = self.member.as_mut().and_then(|member| member.execute(command, around)) {
            self.execute(command);
        }
    }

    #[inline(always)]
    fn execute(&mut self, command: Command) {
        let outbox = &mut self.resources.outbox;
        match command {
            Command::AlsoTo(queue) => self.queues.also_to(queue),
            Command::Publish { queue, message, source } => _ = self.queues.publish(queue, message, source, outbox),
            Command::Queue(queue, command) => self.queues.handle(queue, command, outbox),
            Command::Session(session, command) => {
                if let Some(connection) = self.connections.activate(session.slot) {
                    connection.handle(session, command, &mut self.resources.context());
                }
            }
            Command::Barrier { session, kind: BarrierKind::Commit } => {
                self.queues.storage.answer_after_sync(session, Answer::Done, outbox);
            }
            Command::Barrier { session, .. } => outbox.answer(session, Answer::Done),
            Command::Catalog(command) => self.execute_catalog(command),
            Command::Call(callback) => callback.call(()),
            Command::Cluster(command) => self.execute_cluster(command),
        }
    }

    #[cold]
    fn execute_cluster(&mut self, command: ClusterCommand) {
        if let ClusterCommand::CutOff = command {
            self.connections.for_each(|connection| connection.cut_off(CUT_OFF, &mut self.resources.context()));
        }
    }

    #[inline(never)]
    fn execute_catalog(&mut self, command: CatalogCommand) {
        let outbox = &mut self.resources.outbox;
        match (command, &mut self.writer) {
            (CatalogCommand::Apply(change), _) => self.apply(&change),
            (CatalogCommand::Relay(last), _) => outbox.answer(last.0, last.1),
            (CatalogCommand::Propose(proposal), Some(writer)) => {
                writer.propose(proposal.0, proposal.1, &mut self.queues.storage.store, outbox);
            }
            (CatalogCommand::Applied(shard, version), Some(writer)) => writer.applied(shard, version, outbox),
            (command, None) => unreachable!("{command:?} is for the writer"),
        }
    }

    fn apply(&mut self, change: &Change) {
        let (_, effects) =
            self.resources.catalog.begin(change).expect("every copy takes what the writer's catalog took");
        let mut concerns_connections = false;
        for effect in effects {
            if let Effect::Added(definition) | Effect::Removed(definition) = &effect {
                concerns_connections |= definition.concerns_connections();
            }
            concerns_connections |= effect == Effect::Regrouped(None);
            self.follow(effect);
        }
        if let Some(member) = &mut self.member {
            member.open_early_letters(&mut self.resources.around(&mut self.queues));
        }
        if concerns_connections {
            self.connections.for_each(|connection| {
                connection.review_access(&mut self.resources.context());
                turn_away_if_drained(connection, &mut self.resources);
            });
        }
        self.report_version();
    }

    /// Has the queues of this shard follow the catalog.
    fn follow(&mut self, effect: Effect) {
        self.resources.outbox.charge(1);
        if let Some(member) = &mut self.member {
            member.follow(&effect, &mut self.resources.around(&mut self.queues));
        }
        match effect {
            Effect::Added(Definition::Queue(queue)) if queue.handle.shard == self.shard && self.member.is_none() => {
                self.queues.create(queue, RecoveredQueue::default(), &self.resources.catalog);
            }
            Effect::Removed(Definition::Queue(queue)) => {
                self.queues.abolish(queue.handle.id, &mut self.resources.outbox)
            }
            Effect::Hidden(queue) => self.queues.hide(queue.handle.id, &mut self.resources.outbox),
            Effect::Added(Definition::Policy(_)) | Effect::Removed(Definition::Policy(_)) => {
                self.queues.policies_have_changed();
            }
            _ => {}
        }
    }

    /// A change of policies counts as applied once it has reached every queue.
    fn report_version(&mut self) {
        if !self.queues.have_current_policies() {
            return;
        }
        let applied = CatalogCommand::Applied(self.shard, self.resources.catalog.version());
        self.resources.outbox.send(ShardId::WRITER, Command::Catalog(applied));
    }
}

fn turn_away_if_drained(connection: &mut Connection, resources: &mut ShardResources) {
    if resources.catalog.membership().is_some_and(|membership| membership.members().is_drained(membership.me()))
        && connection.client().kind() == ClientKind::Network
    {
        connection.force_close(DRAINED, &mut resources.context());
    }
}
