//! [`Broker`], which is one shard's part of the broker, and the calls by which a shard gives it input and takes its
//! output.

mod dispatch;
mod turn;

use std::sync::Arc;

use bytes::Bytes;

use super::catalog_writer::CatalogWriter;
use super::connection_budget::ConnectionBudget;
use super::connections::Connections;
use super::inbox::{CommandBatch, Inbox};
use super::mqtt_timers::MqttTimers;
use super::operator::Operator;
use super::queues::Queues;
use super::recovery::RecoveredShard;
use crate::auth::Origin;
use crate::catalog::Catalog;
use crate::client::{ClientContext, ClientKind, ClientSettings, NameGenerator, ShardPopulation};
use crate::cluster::{ClusterShard, LinkEvent, ShardAccess, ShardEvent};
use crate::command::{Command, Outbox};
use crate::frontend::amqp091::Amqp091Connection;
use crate::frontend::internal::{EventSink, InternalConnection, InternalLogin};
use crate::frontend::mqtt::{MqttConnection, MqttSettings};
use crate::frontend::stomp::{StompConnection, StompSettings};
use crate::frontend::stream::{StreamConnection, StreamPortSettings};
use crate::frontend::{AmqpSettings, Connection, SocketConnection};
use crate::id::{ConnectionId, Millis, ShardId};
use crate::limits;
use crate::queue::{MessageMemory, ShardStorage};
use crate::refusal::Refusal;
use crate::statistics::{DiskWork, ProtocolCounters};
use crate::store::Store;

/// A read below this size is a [`ShortRead`].
const SHORT_READ_BYTES: usize = 1024;
/// How long other connections give way to a [`ShortRead`].
const SHORT_READ_MILLIS: u64 = 20;
const DRAINED: &str = "this node has been drained for maintenance";
const CUT_OFF: &str = "this node cannot reach a majority of its cluster";

/// A read of a few bytes, whose sender is probably waiting for an answer.
#[derive(Clone, Copy)]
struct ShortRead {
    slot: u32,
    /// Until this time, other connections get fewer steps in a turn.
    expires_at: Millis,
}

/// The state that all connections of a shard share.
pub(super) struct ShardResources {
    pub catalog: Catalog,
    pub outbox: Outbox,
    pub counters: ProtocolCounters,
    /// Whether a node outside a cluster has been drained. For a member, the catalog says so.
    is_drained: bool,
    names: NameGenerator,
    settings: Arc<ClientSettings>,
    now: Millis,
    wall_offset: i64,
}

impl ShardResources {
    #[inline]
    pub fn context(&mut self) -> ClientContext<'_> {
        let Self { catalog, outbox, counters, names, settings, now, wall_offset, .. } = self;
        ClientContext { catalog, outbox, counters, names, settings, now: *now, wall_offset: *wall_offset }
    }

    /// The parts of the shard that the cluster's code works on.
    pub fn cluster_access<'a>(&'a mut self, queues: &'a mut Queues) -> ShardAccess<'a> {
        ShardAccess { catalog: &self.catalog, outbox: &mut self.outbox, queues }
    }
}

/// The settings with which one shard's [`Broker`] starts.
pub struct BrokerSetup {
    pub shard: ShardId,
    pub shards: usize,
    pub settings: Arc<ClientSettings>,
    pub amqp_settings: AmqpSettings,
    /// The memory that the messages in the shard's queues may take before they are paged out. Connections may take up
    /// to three quarters of it.
    pub memory_bytes: usize,
    /// The seed for generated names and serial numbers. It must be secret, and differ from shard to shard.
    pub seed: [u8; 32],
    pub now: Millis,
}

/// One shard's part of the broker: its connections, its queues and its copy of the catalog. It does no I/O.
pub struct Broker {
    pub(super) shard: ShardId,
    pub(super) resources: ShardResources,
    amqp_settings: AmqpSettings,
    pub(super) connections: Connections,
    pub(super) queues: Queues,
    /// Only the shard [`ShardId::WRITER`] of a single node has the catalog's writer.
    writer: Option<CatalogWriter>,
    /// This shard's part of the cluster. `None` on a single node.
    pub(super) cluster: Option<Box<ClusterShard>>,
    /// Only the shard [`ShardId::WRITER`] has them.
    mqtt_timers: Option<MqttTimers>,
    inbox: Inbox,
    /// Emptied command batches, kept for reuse.
    spare_batches: Vec<Vec<Command>>,
    next_tick: Millis,
    /// The last short read, to which other connections give way for a while.
    short_read: ShortRead,
    /// Set once the broker is stopping, to the reason that every connection is given.
    stop_reason: Option<String>,
}

impl Broker {
    pub fn new(setup: BrokerSetup, recovered_shard: RecoveredShard) -> Self {
        let BrokerSetup { shard, shards, settings, amqp_settings, memory_bytes, seed, now } = setup;
        let RecoveredShard { store, catalog, writer, queues: recovered, recovered_member } = recovered_shard;
        let mut queues = Queues::new(shard, ShardStorage::new(store, MessageMemory::new(memory_bytes), now));
        for (queue, recovered) in recovered {
            queues.create(queue, recovered, &catalog);
        }
        let budget = ConnectionBudget::new(queues.storage.memory.lendable_bytes(), settings.body_bytes as usize);
        let mut names =
            if recovered_member.is_some() { NameGenerator::for_cluster(seed) } else { NameGenerator::new(seed) };
        let recovered_member = recovered_member.map(|recovered_member| (recovered_member, names.serial()));
        let mut resources = ShardResources {
            catalog: catalog.for_shard(shard),
            outbox: Outbox::new(shards),
            counters: Default::default(),
            is_drained: false,
            names,
            settings,
            now,
            wall_offset: 0,
        };
        let cluster_access = &mut resources.cluster_access(&mut queues);
        let cluster = recovered_member.map(|(recovered_member, seed)| {
            ClusterShard::new(recovered_member, shard, memory_bytes, seed, cluster_access).into()
        });
        let credit_bytes =
            if cluster.is_some() { limits::CLUSTER_CONSUMER_CREDIT_BYTES } else { limits::CONSUMER_CREDIT_BYTES };
        Self {
            shard,
            writer,
            cluster,
            mqtt_timers: (shard == ShardId::WRITER).then(|| MqttTimers::new(&resources.catalog)),
            resources,
            amqp_settings,
            connections: Connections::new(budget, credit_bytes),
            queues,
            inbox: Inbox::new(shards),
            spare_batches: Vec::new(),
            next_tick: now,
            short_read: ShortRead { slot: 0, expires_at: now },
            stop_reason: None,
        }
    }

    pub fn set_time(&mut self, now: Millis) {
        self.resources.now = now;
        self.queues.storage.now = now;
    }

    /// Tells the queues that the wall clock has stepped. `wall_offset` is the wall clock minus the time of
    /// [`Broker::set_time`].
    pub fn wall_clock_was_set(&mut self, wall_offset: i64) {
        if let (Some(timers), Ok(millis)) =
            (&mut self.mqtt_timers, (wall_offset - self.resources.wall_offset).try_into())
        {
            let context = self.resources.context();
            timers.postpone_sessions(millis, context.wall_time(), context.catalog);
        }
        self.resources.wall_offset = wall_offset;
        self.queues.wall_clock_was_set(wall_offset);
    }

    pub fn operator(&mut self) -> Operator<'_> {
        Operator::new(self)
    }

    /// Records how long a read, a write or a sync of the log took.
    pub fn note_disk_work(&mut self, work: DiskWork, micros: u64) {
        self.queues.storage.statistics.record_disk_work(work, micros);
    }

    /// Adds a new connection, and returns its slot. It becomes one of AMQP 1.0 if its first bytes ask for that.
    pub fn accept(&mut self, origin: Origin) -> u32 {
        let id = self.next_connection_id();
        self.add_connection(Connection::Amqp091(Amqp091Connection::new(
            id,
            origin,
            self.amqp_settings,
            self.resources.now,
        )));
        id.slot
    }

    /// Adds a new connection of the stream protocol, and returns its slot.
    pub fn accept_stream(&mut self, origin: Origin, settings: Arc<StreamPortSettings>) -> u32 {
        let id = self.next_connection_id();
        self.add_connection(Connection::Stream(StreamConnection::new(id, origin, settings, self.resources.now).into()));
        id.slot
    }

    /// Adds a new connection of MQTT, and returns its slot.
    pub fn accept_mqtt(&mut self, origin: Origin, settings: Arc<MqttSettings>) -> u32 {
        let id = self.next_connection_id();
        self.add_connection(Connection::Mqtt(MqttConnection::new(id, origin, settings, self.resources.now)));
        id.slot
    }

    /// Adds a new STOMP connection, and returns its slot.
    pub fn accept_stomp(&mut self, origin: Origin, settings: Arc<StompSettings>) -> u32 {
        let id = self.next_connection_id();
        self.add_connection(Connection::Stomp(StompConnection::new(id, origin, settings, self.resources.now).into()));
        id.slot
    }

    pub(super) fn connect_internal(
        &mut self,
        login: InternalLogin,
        events: EventSink,
    ) -> Result<ConnectionId, Refusal> {
        let id = self.next_connection_id();
        let connection = InternalConnection::open(id, login, events, &mut self.resources.context())?;
        self.add_connection(Connection::Internal(connection.into()));
        Ok(id)
    }

    /// Lets the connection ask for another shard through [`SocketConnection::destination`]. The caller must then move
    /// it there.
    pub fn allow_migration(&mut self, slot: u32, population: ShardPopulation) {
        if let Some(mut connection) = self.connections.activate(slot).and_then(Connection::on_socket) {
            connection.allow_migration(population);
        }
    }

    /// A connection that has a socket. The next [`Broker::flush`] visits it.
    pub fn on_socket(&mut self, slot: u32) -> Option<SocketConnection<'_>> {
        self.connections.activate(slot).and_then(Connection::on_socket)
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
        if let Some(reason) = &self.stop_reason {
            connection.shut_down(reason, &mut self.resources.context());
        }
        self.add_connection(connection);
        id.slot
    }

    fn add_connection(&mut self, mut connection: Connection) {
        if self.cluster.as_ref().is_some_and(|cluster| cluster.is_cut_off()) {
            connection.cut_off(CUT_OFF, &mut self.resources.context());
        }
        close_if_drained(&mut connection, &mut self.resources);
        self.connections.insert(connection);
    }

    /// Drains or revives a node that is in no cluster.
    pub(super) fn set_drained(&mut self, is_drained: bool) {
        self.resources.is_drained = is_drained;
        self.connections.for_each(|connection| close_if_drained(connection, &mut self.resources));
    }

    fn next_connection_id(&mut self) -> ConnectionId {
        ConnectionId { shard: self.shard, slot: self.connections.next_slot(), serial: self.resources.names.serial() }
    }

    /// Hands a connection the bytes that were read from its socket.
    pub fn receive(&mut self, slot: u32, bytes: Bytes) {
        if let Some(mut connection) = self.connections.activate(slot).and_then(Connection::on_socket) {
            if bytes.len() < SHORT_READ_BYTES {
                self.short_read = ShortRead { slot, expires_at: self.resources.now + SHORT_READ_MILLIS };
            }
            connection.receive(bytes, self.resources.now);
        }
    }

    /// Tells a connection that its peer is gone.
    pub fn hang_up(&mut self, slot: u32) {
        if let Some(connection) = self.connections.activate(slot) {
            connection.hang_up(&mut self.resources.context());
        }
    }

    /// Makes the next [`Broker::flush`] visit this connection.
    pub fn revisit(&mut self, slot: u32) {
        self.connections.activate(slot);
    }

    /// Starts to stop the broker, by closing every connection.
    pub fn close_connections(&mut self, reason: &str) {
        self.queues.storage.is_stopping = true;
        self.stop_reason = Some(reason.into());
        if let Some(cluster) = &mut self.cluster {
            cluster.begin_stopping(self.resources.now);
        }
        self.connections.for_each(|connection| connection.shut_down(reason, &mut self.resources.context()));
    }

    /// Whether a stop would cut nothing short: every connection has requeued its deliveries and sent its close, though
    /// its peer may not have answered, and no queue is in the middle of purging, being deleted or forwarding.
    pub fn is_settled(&self) -> bool {
        self.connections.all(Connection::is_settled) && self.queues.are_ready_to_stop()
    }

    /// Whether a connection has been closed for lack of memory since the last call.
    pub fn take_has_evicted(&mut self) -> bool {
        std::mem::take(&mut self.connections.has_evicted)
    }

    pub fn has_connections(&self) -> bool {
        !self.connections.is_empty()
    }

    /// Whether the next batch from that shard should be taken off its ring. While an earlier batch waits for the
    /// catalog, the ring is left to fill.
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
            commands: outbox.take(to, self.spare_batches.pop().unwrap_or_default()),
        })
    }

    /// Takes an event from the links to the other nodes of a cluster.
    pub fn accept_link_event(&mut self, event: LinkEvent) {
        if let Some(cluster) = &mut self.cluster {
            cluster.receive(event, &mut self.resources.cluster_access(&mut self.queues));
        }
    }

    /// The next event for the links to the other nodes of a cluster. The caller must take them all after each run.
    pub fn take_shard_event(&mut self) -> Option<ShardEvent> {
        self.cluster.as_mut()?.next_event(self.resources.now)
    }

    /// Records how many batches wait for room in the ring to a shard. A connection that publishes to that shard meanwhile
    /// is not read until its own batch has entered the ring.
    pub fn set_overflow(&mut self, shard: ShardId, batches: usize) {
        self.resources.outbox.set_overflow(shard, batches);
    }

    pub fn set_disk_is_short(&mut self, is_short: bool) {
        self.queues.throttle.set_disk_is_short(is_short);
    }

    /// The shard's store, whose disk requests the caller must carry out.
    pub fn store(&mut self) -> &mut Store {
        &mut self.queues.storage.store
    }

    pub fn memory(&self) -> &MessageMemory {
        &self.queues.storage.memory
    }

    /// Logs which messages have been delivered, which only a clean stop can know. Nothing may be delivered afterwards.
    pub fn prepare_to_stop(&mut self) {
        self.queues.streams.flush(&mut self.queues.storage, &mut self.resources.outbox);
        self.queues.record_deliveries();
    }

    /// The work that this shard has done since its start, measured in commands.
    pub fn effort(&self) -> usize {
        self.resources.outbox.effort()
    }

    /// The bytes of the dead letters and due messages that this shard has copied since its start.
    pub fn copied_bytes(&self) -> u64 {
        self.queues.storage.copied_bytes()
    }

    /// Calls `service` for each connection whose socket may need writing, reading or closing.
    pub fn flush(&mut self, service: impl FnMut(u32, &mut SocketConnection<'_>)) {
        self.connections.flush(self.resources.now, service);
        let for_other_nodes = self.cluster.as_ref().map_or(0, |cluster| cluster.unsent_bytes());
        self.queues.storage.memory.lend(self.connections.held_bytes() + for_other_nodes);
    }
}

fn close_if_drained(connection: &mut Connection, resources: &mut ShardResources) {
    let membership = resources.catalog.membership();
    let is_drained = membership.map_or(resources.is_drained, |it| it.members().is_drained(it.me()));
    if is_drained && connection.client().kind() == ClientKind::Network {
        connection.shut_down(DRAINED, &mut resources.context());
    }
}
