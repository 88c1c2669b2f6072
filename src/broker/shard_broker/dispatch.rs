//! Executes commands: hands each to its queue, its session or the catalog, in the order in which they were sent.

use super::turn::{EFFORT_PER_STEP, STEPS_PER_TURN};
use super::{Broker, CUT_OFF, close_if_drained};
use crate::catalog::{Change, Definition, Effect, QueueKind};
use crate::command::{
    Answer, BarrierKind, CatalogCommand, ClusterCommand, Command, DeliveryRun, PublishRun, Settlement, ToQueue,
    ToSession, leading_acks,
};
use crate::frontend::Connection;
use crate::id::{QueueId, ShardId};
use crate::queue::RecoveredQueue;

/// How many rounds of commands are executed after each step. Commands cause more commands: a publish causes a delivery,
/// and the delivery a settlement.
const ROUNDS_PER_STEP: usize = 4;

impl Broker {
    /// Executes the commands that this shard has sent to itself.
    pub(super) fn execute_own(&mut self) {
        for _ in 0..ROUNDS_PER_STEP {
            let Some(batch) = self.take_batch(self.shard) else { return };
            self.execute_all(batch.commands);
        }
    }

    #[inline(never)]
    pub(super) fn execute_all(&mut self, mut commands: Vec<Command>) {
        if self.cluster.is_some() {
            for command in commands.drain(..) {
                self.execute_as_member(command);
            }
        } else {
            let mut rest = &mut commands[..];
            while !rest.is_empty() {
                let count = self.execute_run(rest);
                rest = &mut rest[count..];
            }
            commands.clear();
        }
        let is_of_ordinary_size = commands.capacity() <= 4 * EFFORT_PER_STEP * STEPS_PER_TURN;
        if is_of_ordinary_size && self.spare_batches.len() < 4 {
            self.spare_batches.push(commands);
        }
    }

    /// In a cluster, proxies and replicas see each command first, and hand back those that are for local queues and
    /// sessions.
    #[inline(never)]
    fn execute_as_member(&mut self, command: Command) {
        let cluster_access = &mut self.resources.cluster_access(&mut self.queues);
        if let Some(command) = self.cluster.as_mut().and_then(|cluster| cluster.execute(command, cluster_access)) {
            self.execute(command);
        }
    }

    /// Executes the first command, and those that form a run with it. Returns how many that were.
    #[inline(always)]
    fn execute_run(&mut self, commands: &mut [Command]) -> usize {
        match commands[0] {
            Command::AlsoTo(_) | Command::Publish { .. } => {
                let run = PublishRun::starting(commands);
                self.queues.publish_run(run, &mut self.resources.outbox);
                run.command_count()
            }
            Command::Session(session, ToSession::Deliver { to, .. }) => {
                self.deliver(DeliveryRun::starting(commands, session, to))
            }
            Command::Queue(queue, ToQueue::Settle(_, Settlement::Ack)) => {
                let receipts = leading_acks(commands, queue);
                self.queues.ack_all(queue, receipts.clone(), &mut self.resources.outbox);
                receipts.count()
            }
            _ => {
                // The command is moved out. The placeholder that is left in the batch is never executed.
                self.execute(std::mem::replace(&mut commands[0], Command::AlsoTo(QueueId(0))));
                1
            }
        }
    }

    /// Returns the number of deliveries.
    #[inline(always)]
    fn deliver(&mut self, run: DeliveryRun<'_>) -> usize {
        if let Some(connection) = self.connections.activate(run.session.slot) {
            connection.deliver(run, &mut self.resources.context());
        }
        run.command_count()
    }

    #[inline(never)]
    fn execute(&mut self, command: Command) {
        let outbox = &mut self.resources.outbox;
        match command {
            Command::AlsoTo(queue) => self.queues.also_to(queue),
            Command::Publish { queue, ref message, ref source } => {
                _ = self.queues.publish(queue, message, source, outbox)
            }
            Command::Session(session, ToSession::Deliver { to, .. }) => {
                self.deliver(DeliveryRun::starting(std::slice::from_ref(&command), session, to));
            }
            Command::Queue(queue, command) => self.queues.handle(queue, command, outbox),
            Command::Session(session, command) => {
                if let Some(connection) = self.connections.activate(session.slot) {
                    connection.handle(session, command, &mut self.resources.context());
                }
            }
            Command::Barrier { session, kind: BarrierKind::Commit } => {
                self.queues.reply_after_sync(
                    session.shard,
                    Command::Session(session, ToSession::Answer(Answer::Done)),
                    outbox,
                );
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
            (CatalogCommand::Relay(relayed), _) => {
                let (session, answer) = *relayed;
                outbox.answer(session, answer);
            }
            (CatalogCommand::Propose(proposal), Some(writer)) => {
                let (change, proposer) = *proposal;
                writer.propose(change, proposer, &mut self.queues.storage.store, outbox);
            }
            (CatalogCommand::Applied(shard, version), Some(writer)) => writer.applied(shard, version, outbox),
            (command, None) => unreachable!("{command:?} is for the writer"),
        }
    }

    /// Applies a change from the writer to this shard's copy of the catalog.
    fn apply(&mut self, change: &Change) {
        let (_, effects) =
            self.resources.catalog.begin(change).expect("every copy takes what the writer's catalog took");
        let mut concerns_connections = false;
        for effect in effects {
            if let Effect::Added(definition) | Effect::Removed(definition) = &effect {
                concerns_connections |= definition.concerns_connections();
            }
            if let Effect::Removed(Definition::Queue(queue)) = &effect {
                concerns_connections |= queue.definition.kind() == QueueKind::Stream;
            }
            concerns_connections |= effect == Effect::PlacementChanged(None);
            self.follow(effect);
        }
        if let Some(cluster) = &mut self.cluster {
            cluster.retry_early_messages(&mut self.resources.cluster_access(&mut self.queues));
        }
        if concerns_connections {
            self.connections.for_each(|connection| {
                connection.review_access(&mut self.resources.context());
                close_if_drained(connection, &mut self.resources);
            });
        }
        self.report_version();
    }

    /// Brings this shard's queues, timers and connections in line with one effect of a catalog change.
    pub(super) fn follow(&mut self, effect: Effect) {
        self.resources.outbox.charge(1);
        if let Some(cluster) = &mut self.cluster {
            cluster.follow(&effect, &mut self.resources.cluster_access(&mut self.queues));
        }
        if let Some(timers) = &mut self.mqtt_timers {
            timers.follow(&effect, &self.resources.catalog, &mut self.resources.outbox);
        }
        match effect {
            // Another connection may have taken the session over.
            Effect::Removed(Definition::MqttSession(session)) => {
                if let Some(id) = session.connection().filter(|id| id.shard == self.shard)
                    && let Some(Connection::Mqtt(connection)) = self.connections.activate(id.slot)
                {
                    connection.review_session(&self.resources.context());
                }
            }
            Effect::Added(Definition::Queue(queue)) if queue.handle.shard == self.shard && self.cluster.is_none() => {
                self.queues.create(queue, RecoveredQueue::default(), &self.resources.catalog);
            }
            Effect::Removed(Definition::Queue(queue)) => {
                self.queues.on_queue_removed(queue.handle.id, &mut self.resources.outbox)
            }
            Effect::Hidden(queue) => self.queues.hide(queue.handle.id, &mut self.resources.outbox),
            Effect::Added(Definition::Policy(_)) | Effect::Removed(Definition::Policy(_)) => {
                self.queues.policies_have_changed();
            }
            _ => {}
        }
    }

    /// Tells the writer which catalog version this shard has applied. A change of policies counts as applied only once
    /// every queue has seen it.
    pub(super) fn report_version(&mut self) {
        if !self.queues.have_current_policies() {
            return;
        }
        let applied = CatalogCommand::Applied(self.shard, self.resources.catalog.version());
        self.resources.outbox.send(ShardId::WRITER, Command::Catalog(applied));
    }
}
