//! All that a shard does because its node is in a cluster, put together.
//!
//! The broker passes every command and every [`LinkEvent`] through [`ClusterShard`], which hands it to the catalog's
//! replica, a queue's replica, a proxy or a proxy's session.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::catalog::CatalogReplica;
use super::context::{ClusterContext, ShardAccess};
use super::peer::{
    AdmissionRefusal, CATALOG, LinkEvent, PeerIntroduction, PeerMessage, PeerOutbox, ShardEvent, ToHost, ToProxy,
    WriteCounter, decode_message,
};
use super::proxy::{HostWait, Proxies, ProxyOperation, ProxySessions};
use super::raft::{RaftLog, ReplicaOwners};
use super::replica::{LeaderState, Replicas, ShardReadiness};
use super::status::{ClusterStatus, GroupFacts};
use crate::catalog::{Catalog, Definition, Effect, Membership};
use crate::command::{
    Answer, Callback, CatalogCommand, ClusterCommand, Command, Outbox, PublishSource, Sender, Settlement, ToQueue,
    ToSession,
};
use crate::id::{Millis, NEVER, NodeId, QueueId, SessionId, ShardId};
use crate::limits::CUT_OFF_MILLIS;
use crate::message::Message;
use crate::queue::{FetchedRecords, RecoveredQueue};
use crate::store::{DiskActivity, Store};

/// The messages that a shard sends to itself cause more of them. This many rounds of that make a turn.
const ROUNDS_PER_TURN: usize = 3;
/// How many peer messages may wait for the catalog to hear of their queues. More are dropped, and will be sent again.
const EARLY_MESSAGES: usize = 4096;

/// What a shard of a member starts with.
pub struct RecoveredMember {
    pub introduction: PeerIntroduction,
    pub token: u64,
    pub catalog_replica: Option<CatalogReplica>,
    pub logs: BTreeMap<QueueId, RaftLog>,
}

/// A peer message about a queue that this shard's catalog has yet to hear of.
struct EarlyMessage {
    from: NodeId,
    queue: QueueId,
    encoded: Bytes,
}

/// One shard's part of the cluster: its replicas, its proxies, the sessions of other nodes' proxies, and its lease.
pub struct ClusterShard {
    shard: ShardId,
    peer_outbox: PeerOutbox,
    /// Only on [`ShardId::WRITER`].
    catalog_replica: Option<CatalogReplica>,
    replicas: Replicas,
    sessions: ProxySessions,
    proxies: Proxies,
    writes: WriteCounter,
    readiness: ShardReadiness,
    /// The other queues of the publish that comes next.
    also_to: Vec<QueueId>,
    early_messages: VecDeque<EarlyMessage>,
    lease_until: Millis,
    is_cut_off: bool,
    is_stopping: bool,
    is_probed: bool,
    probe_answer: Option<DiskActivity>,
}

impl ClusterShard {
    pub fn new(
        mut recovered_member: RecoveredMember,
        shard: ShardId,
        memory_bytes: usize,
        seed: u64,
        access: &mut ShardAccess<'_>,
    ) -> Self {
        let PeerIntroduction { node, boot, .. } = recovered_member.introduction;
        let mut member = Self {
            shard,
            peer_outbox: PeerOutbox::new(node, shard, access.outbox.shards(), memory_bytes),
            catalog_replica: recovered_member.catalog_replica,
            replicas: Replicas::new(memory_bytes, seed),
            sessions: ProxySessions::default(),
            proxies: Proxies::new(shard, boot),
            writes: WriteCounter::new(shard, boot, recovered_member.token, &access.queues.storage().store),
            readiness: ShardReadiness::new(),
            also_to: Vec::new(),
            early_messages: VecDeque::new(),
            lease_until: 0,
            is_cut_off: false,
            is_stopping: false,
            is_probed: false,
            probe_answer: None,
        };
        let context = &mut ClusterContext::new(access, &mut member.peer_outbox);
        for placement in context.membership.placements().filter(|placement| placement.queue.handle.shard == shard) {
            let queue = placement.queue.handle.id;
            member.replicas.follow(
                queue,
                Some(placement),
                recovered_member.logs.remove(&queue),
                &mut member.sessions,
                context,
            );
        }
        member
    }

    pub fn may_route(&self, now: Millis) -> bool {
        now < self.lease_until
    }

    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    /// The first shard tells the others when the node is cut off. In case it has stalled, they keep this deadline too.
    fn cut_off_at(&self) -> Millis {
        if self.lease_until == 0 || self.catalog_replica.is_some() { NEVER } else { self.lease_until + CUT_OFF_MILLIS }
    }

    /// The memory that peer messages take until they have reached other nodes.
    pub fn unsent_bytes(&self) -> usize {
        self.peer_outbox.bulk_bytes()
    }

    pub fn begin_stopping(&mut self, now: Millis) {
        self.is_stopping = true;
        if let Some(catalog_replica) = &mut self.catalog_replica {
            catalog_replica.begin_stopping();
        }
        self.proxies.wake_all(now);
    }

    /// `None` on every shard but [`ShardId::WRITER`].
    pub fn status(&self, now: Millis) -> Option<ClusterStatus> {
        Some(self.catalog_replica.as_ref()?.status(now, &self.peer_outbox))
    }

    /// Returns why `peer` may not connect, if it may not. Only [`ShardId::WRITER`] can tell.
    pub fn admission_refusal(&self, peer: &PeerIntroduction) -> Option<AdmissionRefusal> {
        self.catalog_replica.as_ref()?.admission_refusal(peer)
    }

    /// The Raft groups of this shard's replicas, in the order of their queues' ids, beginning at `from`.
    pub fn groups(&self, from: QueueId) -> impl Iterator<Item = GroupFacts> {
        self.replicas.facts(from, &self.peer_outbox)
    }

    /// The client's session on another node for which a consuming `virtual_session` stands.
    pub fn client_session_of(&self, virtual_session: SessionId) -> Option<SessionId> {
        self.sessions.client_session_of(virtual_session)
    }

    /// Executes a command that concerns the cluster. Returns the command if it is for the shard's own queues or
    /// connections.
    pub fn execute(&mut self, command: Command, access: &mut ShardAccess<'_>) -> Option<Command> {
        let context = &mut ClusterContext::new(access, &mut self.peer_outbox);
        match (command, &mut self.catalog_replica) {
            (Command::AlsoTo(queue), _) => self.also_to.push(queue),
            (Command::Publish { queue, message, source }, _) => {
                self.also_to.push(queue);
                publish(&mut self.also_to, message, source, &mut self.proxies, context);
            }
            (Command::Queue(queue, mut command), _)
                if !command.is_for_forwarder() && self.proxies.is_proxied(queue, context.membership) =>
            {
                // A node that is cut off closes its connections. That does not count as a failed delivery.
                if self.is_cut_off
                    && let ToQueue::Settle(_, settlement @ Settlement::Requeue { .. }) = &mut command
                {
                    *settlement = Settlement::Interrupted;
                }
                self.proxies.handle(queue, command, context);
            }
            (Command::Barrier { session, kind }, _) => {
                return self.proxies.pass_barrier(session, kind, context).then_some(Command::Barrier { session, kind });
            }
            (Command::Catalog(CatalogCommand::Propose(proposal)), Some(catalog_replica)) => {
                catalog_replica.propose(proposal.0, proposal.1, context.now, context.outbox);
            }
            (Command::Catalog(CatalogCommand::Applied(shard, version)), Some(catalog_replica)) => {
                catalog_replica.copies.note(shard, version)
            }
            (Command::Cluster(ClusterCommand::FromPeer(from, queue, message)), _) => {
                self.route(from, queue, message, access)
            }
            (Command::Cluster(ClusterCommand::FindLeader(queue, session)), _) => {
                context.outbox.answer(session, Answer::Leader(self.replicas.leader_of(queue)))
            }
            (Command::Cluster(ClusterCommand::Advertise(addresses)), Some(catalog_replica)) => {
                catalog_replica.set_stream_addresses(*addresses)
            }
            (Command::Cluster(ClusterCommand::Lease(until)), _) => {
                self.lease_until = until;
                self.is_cut_off = false;
                self.readiness.on_lease(context.now);
            }
            (Command::Cluster(ClusterCommand::CutOff), _) => {
                self.lease_until = 0;
                self.is_cut_off = true;
                self.proxies.wake_all(context.now);
                return Some(Command::Cluster(ClusterCommand::CutOff));
            }
            (command, _) => return Some(command),
        }
        None
    }

    /// Returns this shard's part of the cluster if `queue` is reached through a proxy.
    pub fn if_proxied(&mut self, queue: QueueId, catalog: &Catalog) -> Option<&mut Self> {
        self.proxies.is_proxied(queue, catalog.membership()?).then_some(self)
    }

    /// Publishes an operator's message. With no message, only waits until all earlier publishes are committed.
    pub fn put(
        &mut self,
        queue: QueueId,
        message: Option<Message>,
        tell: Callback<bool>,
        access: &mut ShardAccess<'_>,
    ) {
        let operation = match message {
            Some(message) => ProxyOperation::Put(message, tell),
            None => ProxyOperation::Sync(tell),
        };
        self.proxies.start(queue, operation, &mut ClusterContext::new(access, &mut self.peer_outbox));
    }

    pub fn receive(&mut self, event: LinkEvent, access: &mut ShardAccess<'_>) {
        match event {
            LinkEvent::Messages(from, messages) => {
                for (queue, encoded) in messages {
                    self.route(from, queue, encoded, access);
                }
            }
            LinkEvent::Acknowledged(node, number) => {
                let now = access.queues.storage().now;
                for queue in self.peer_outbox.acknowledge(node, number) {
                    self.replicas.wake(queue, now);
                }
            }
            LinkEvent::Probe => self.is_probed = true,
            LinkEvent::StatusChanged(node, is_up) => {
                self.peer_outbox.on_link_change(node, is_up);
                self.writes.announce_again();
                if let Some(catalog_replica) = &mut self.catalog_replica {
                    catalog_replica.on_link_change(node, &self.peer_outbox);
                }
                let context = &mut ClusterContext::new(access, &mut self.peer_outbox);
                self.sessions.on_link_change(node, context);
                self.replicas.on_link_change(node, &mut self.sessions, context);
                self.proxies.on_link_change(node, context);
            }
        }
    }

    /// Decodes a peer message, unless it must wait for the catalog or belongs to another shard.
    fn route(&mut self, from: NodeId, queue: QueueId, message: Bytes, access: &mut ShardAccess<'_>) {
        let shard = match access.catalog.membership() {
            Some(membership) if queue != CATALOG => membership.shard_of(queue),
            _ => self.shard,
        };
        if !access.catalog.has_ever_had(queue) {
            if self.early_messages.len() < EARLY_MESSAGES {
                self.early_messages.push_back(EarlyMessage { from, queue, encoded: Bytes::copy_from_slice(&message) });
            }
        } else if shard != self.shard {
            access.outbox.send(shard, Command::Cluster(ClusterCommand::FromPeer(from, queue, message)));
        } else {
            match decode_message(&message) {
                Ok(message) => self.dispatch(from, queue, message, access),
                Err(error) => {
                    let name = access.catalog.membership().map(|membership| membership.members().name(from));
                    tracing::error!(node = name, %error, "cannot decode what a node has sent");
                    // This counts as a loss on the link, after which everything open is sent again.
                    self.receive(LinkEvent::StatusChanged(from, self.peer_outbox.reaches(from)), access);
                }
            }
        }
    }

    fn dispatch(&mut self, from: NodeId, queue: QueueId, message: PeerMessage, access: &mut ShardAccess<'_>) {
        let context = &mut ClusterContext::new(access, &mut self.peer_outbox);
        match (message, &mut self.catalog_replica) {
            (message, Some(catalog_replica)) if queue == CATALOG => {
                catalog_replica.receive(from, message, context.now, context.outbox, context.peer_outbox)
            }
            (PeerMessage::ToProxy(proxy_session, message), _) => {
                self.proxies.receive(queue, from, proxy_session, message, context)
            }
            (PeerMessage::ToHost(proxy_session, message), _) => {
                self.serve_proxy(from, queue, proxy_session, message, access)
            }
            (message, _) => {
                if let Some(replica) = self.replicas.wake(queue, context.now) {
                    replica.receive(message, &mut self.sessions, context);
                }
            }
        }
    }

    fn serve_proxy(
        &mut self,
        from: NodeId,
        queue: QueueId,
        proxy_session: u64,
        message: ToHost,
        access: &mut ShardAccess<'_>,
    ) {
        let context = &mut ClusterContext::new(access, &mut self.peer_outbox);
        let is_open = self.sessions.is_open(queue, from, proxy_session);
        let leader = self.replicas.leader_of(queue);
        let mut replica = self.replicas.wake(queue, context.now);
        let leader_state = replica.as_mut().and_then(|replica| replica.leader_state());
        // Before its first lease, a node may still have the queues that should have gone with its last boot.
        let is_home = is_classic_here(queue, context.membership) && (self.lease_until > 0 || self.is_cut_off);
        match message {
            ToHost::Attach { boot } if leader_state.is_some() || is_home => {
                self.sessions.open(queue, from, boot, proxy_session, context)
            }
            ToHost::Commands(batch, commands) if is_open => {
                if let Some(leader_state) = &leader_state {
                    leader_state.share_large_body(&commands, context.store());
                }
                let deduplicator = leader_state.map(LeaderState::deduplicator);
                self.sessions.take_commands(queue, from, batch, commands, deduplicator, context);
                // An entry must not say that a publish has been taken unless it also has the publish's chunk.
                context.queues.flush_streams(context.outbox);
                if let Some(replica) = replica {
                    replica.propose_if_long(context.store());
                }
            }
            ToHost::Detach if is_open => self.sessions.close(queue, from, context),
            ToHost::Detach => {}
            _ => context.peer_outbox.send(from, queue, PeerMessage::ToProxy(proxy_session, ToProxy::Detached(leader))),
        }
    }

    /// Brings the shard's queues, replicas and proxies in line with a change of the catalog.
    pub fn follow(&mut self, effect: &Effect, access: &mut ShardAccess<'_>) {
        let context = &mut ClusterContext::new(access, &mut self.peer_outbox);
        let queue = match effect {
            Effect::Added(Definition::Queue(queue)) | Effect::Removed(Definition::Queue(queue)) => queue.handle.id,
            Effect::PlacementChanged(Some(queue)) => *queue,
            Effect::PlacementChanged(None) => {
                self.sessions.on_membership_change(context);
                self.proxies.wake_all(context.now);
                return self.replicas.wake_all(context.now);
            }
            _ => return,
        };
        let placement =
            context.membership.placement(queue).filter(|placement| placement.queue.handle.shard == self.shard);
        if let Some(placement) = placement.filter(|_| is_classic_here(queue, context.membership)) {
            context.queues.open(placement.queue.clone(), queue, RecoveredQueue::default(), context.catalog);
        }
        // An exclusive queue was on its owner's shard, where no peer message will find its sessions any more.
        if context.membership.shard_of(queue) != self.shard {
            self.sessions.flush_and_detach(queue, context);
        }
        self.replicas.follow(queue, placement, None, &mut self.sessions, context);
        self.proxies.follow(queue, context);
    }

    /// Tries again, after a change of the catalog, the peer messages about queues that were unknown.
    pub fn retry_early_messages(&mut self, access: &mut ShardAccess<'_>) {
        for early in std::mem::take(&mut self.early_messages) {
            self.route(early.from, early.queue, early.encoded, access);
        }
    }

    /// Gives fetched records to the replica whose lanes they are from. Returns false if they are no replica's.
    pub fn load(&mut self, owner: u64, fetched: &FetchedRecords, access: &mut ShardAccess<'_>) -> bool {
        let context = &mut ClusterContext::new(access, &mut self.peer_outbox);
        let Some(replica) = self.replicas.wake(ReplicaOwners::queue(owner), context.now) else { return false };
        replica.load(owner, fetched, &mut self.sessions, context);
        true
    }

    pub fn next_deadline(&self, store: &Store, outbox: &Outbox) -> Millis {
        if self.peer_outbox.has_own() || outbox.has_commands_for(outbox.proxied_shard()) {
            return 0;
        }
        let catalog_replica = self.catalog_replica.iter().map(|catalog_replica| catalog_replica.next_deadline(store));
        let others = [
            self.proxies.next_deadline(),
            self.sessions.next_deadline(),
            self.writes.next_deadline(),
            self.readiness.next_deadline(),
            self.cut_off_at(),
        ];
        catalog_replica.chain(others).fold(self.replicas.next_deadline(store), Millis::min)
    }

    /// Does the work of one turn.
    pub fn run(&mut self, access: &mut ShardAccess<'_>) {
        if access.queues.storage().now >= self.cut_off_at() {
            access.outbox.send(self.shard, Command::Cluster(ClusterCommand::CutOff));
        }
        self.sessions.run(&mut ClusterContext::new(access, &mut self.peer_outbox));
        for _ in 0..ROUNDS_PER_TURN {
            let context = &mut ClusterContext::new(access, &mut self.peer_outbox);
            let wait = if self.is_cut_off || self.is_stopping { HostWait::GiveUpNow } else { HostWait::UntilTimeout };
            self.proxies.run(|queue| self.replicas.leader_of(queue), wait, context);
            while let Some((queue, message)) = self.peer_outbox.next_own() {
                self.dispatch(self.peer_outbox.me(), queue, message, access);
            }
            let context = &mut ClusterContext::new(access, &mut self.peer_outbox);
            self.sessions.collect_replies(context);
            while let Some(queue) = self.sessions.next_queue_with_replies() {
                // The replies of a classic queue wait for no commit.
                if self.replicas.wake(queue, context.now).is_none() {
                    self.sessions.hold_replies(queue, 0);
                    self.sessions.send_replies(queue, u64::MAX, context.peer_outbox);
                }
            }
            self.replicas.run(&mut self.sessions, context);
            if let Some(catalog_replica) = &mut self.catalog_replica {
                catalog_replica.run(
                    context.now,
                    &mut context.queues.storage().store,
                    context.outbox,
                    context.peer_outbox,
                );
            }
            if !self.peer_outbox.has_own() {
                break;
            }
        }
        let storage = access.queues.storage();
        self.writes.run(storage.now, &mut storage.store, &mut self.peer_outbox);
        // Only now has the store heard of all that the disk completed during the turn before, which may have been long.
        if std::mem::take(&mut self.is_probed) {
            self.probe_answer = Some(storage.store.disk_activity());
        }
    }

    /// Returns the next event for the links' threads.
    pub fn next_event(&mut self, now: Millis) -> Option<ShardEvent> {
        if let Some(disk) = self.probe_answer.take() {
            return Some(ShardEvent::Running(self.shard, disk));
        }
        let has_catalog = self.catalog_replica.as_ref().is_none_or(|catalog_replica| catalog_replica.is_ready(now));
        if self.readiness.check(now, || has_catalog.then(|| self.replicas.new_replicas())) {
            return Some(ShardEvent::Ready);
        }
        let of_catalog_replica = self.catalog_replica.as_mut().and_then(CatalogReplica::next_event);
        of_catalog_replica.or_else(|| self.peer_outbox.next_packet().map(ShardEvent::Packet))
    }
}

fn is_classic_here(queue: QueueId, membership: &Membership) -> bool {
    membership
        .placement(queue)
        .is_some_and(|placement| !placement.is_replicated && placement.hosts.first() == membership.me())
}

/// Publishes to `queues`, and empties that list. The sender expects one answer from this shard, and is told how many
/// more will come because each proxy answers by itself.
fn publish(
    queues: &mut Vec<QueueId>,
    message: Message,
    source: PublishSource,
    proxies: &mut Proxies,
    context: &mut ClusterContext<'_>,
) {
    let own = Vec::from_iter(queues.extract_if(.., |queue| !proxies.is_proxied(*queue, context.membership)));
    match (source.sender, source.number, (queues.len() - usize::from(own.is_empty())) as u32) {
        (_, None, _) | (_, _, 0) | (Sender::Operator | Sender::Broker | Sender::Proxied(..), ..) => {}
        (Sender::Session(session), Some(number), more) => {
            context.outbox.to_session(session, ToSession::MoreConfirms(number, more))
        }
        (Sender::Queue { handle, .. }, Some(number), more) => {
            context.outbox.to_queue(handle, ToQueue::MoreAnswers(number, more))
        }
    }
    for queue in queues.drain(..) {
        proxies.start(queue, ProxyOperation::Publish(message.clone(), source), context);
    }
    context.queues.publish_to(&own, message, source, context.outbox);
}
