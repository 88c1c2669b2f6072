//! All that a shard does because it is in a cluster, put together.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::admission::{AdmissionRefusal, PeerIntroduction};
use super::catalog_replica::CatalogReplica;
use super::context::{ClusterContext, ShardAccess};
use super::facts::{ClusterStatus, GroupFacts};
use super::format::decode;
use super::history::WriteCounter;
use super::letter::{CATALOG, Letter, ToHost, ToProxy};
use super::log::{RaftLog, ReplicaOwners};
use super::packet::Packet;
use super::post::Post;
use super::proxies::Proxies;
use super::proxy::Errand;
use super::readiness::Readiness;
use super::replicas::Replicas;
use super::sessions::ProxySessions;
use crate::catalog::{Catalog, Definition, Effect, FormatLevel, Members, Membership};
use crate::command::{
    Callback, CatalogCommand, ClusterCommand, Command, Outbox, PublishSource, Sender, Settlement, ToQueue, ToSession,
};
use crate::id::{Millis, NEVER, NodeId, QueueId, SessionId, ShardId};
use crate::limits::CUT_OFF_MILLIS;
use crate::message::Message;
use crate::queue::{FetchedRecords, RecoveredQueue};
use crate::store::{DiskActivity, Store};

/// Letters to itself cause more letters. This many rounds of that make a turn.
const ROUNDS_PER_TURN: usize = 3;
/// The letters that wait for the catalog to hear of their queues. More are dropped, and will be sent again.
const EARLY_LETTERS: usize = 4096;

/// A node's place in its cluster.
#[derive(Clone, Debug)]
pub struct NodeStart {
    pub node: NodeId,
    /// How often it has started, this time included.
    pub boot: u64,
    /// A random number that tells this start from any other.
    pub token: u64,
    /// The highest format level that it can decode.
    pub level: FormatLevel,
    /// Where the others find it.
    pub address: String,
    /// How many logs it had at its last start.
    pub logs: usize,
    /// Itself alone, if it founds the cluster with what it had as a single node.
    pub founding: Option<Members>,
}

/// From the links to a shard.
#[derive(Debug)]
pub enum LinkEvent {
    Letters(NodeId, Vec<(QueueId, Bytes)>),
    /// For every shard: what [`super::Link::take_news`] has said.
    Contact(NodeId, bool),
    /// This shard's bulk packets to the node, up to this number, have left the link.
    Acknowledged(NodeId, u64),
    /// From the [`super::StallDetector`], which expects [`ShardEvent::Running`].
    Probe,
}

/// From a shard to the links.
#[derive(Debug)]
pub enum ShardEvent {
    Packet(Packet),
    /// The answer to [`LinkEvent::Probe`].
    Running(ShardId, DiskActivity),
    Members(Members),
    /// This shard has caught up. The node may serve clients once every shard has said so.
    Ready,
    /// The node cannot follow the catalog any more, and must stop.
    Failed(String),
}

/// What a shard of a member starts with.
pub struct RecoveredMember {
    pub introduction: PeerIntroduction,
    pub token: u64,
    pub catalog_replica: Option<CatalogReplica>,
    pub logs: BTreeMap<QueueId, RaftLog>,
}

pub struct ClusterShard {
    shard: ShardId,
    post: Post,
    /// Only on [`ShardId::WRITER`].
    catalog_replica: Option<CatalogReplica>,
    replicas: Replicas,
    sessions: ProxySessions,
    proxies: Proxies,
    writes: WriteCounter,
    readiness: Readiness,
    /// The other queues of the publish that comes next.
    also_to: Vec<QueueId>,
    early_letters: VecDeque<(NodeId, QueueId, Bytes)>,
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
        around: &mut ShardAccess<'_>,
    ) -> Self {
        let PeerIntroduction { node, boot, .. } = recovered_member.introduction;
        let mut member = Self {
            shard,
            post: Post::new(node, shard, around.outbox.shards(), memory_bytes),
            catalog_replica: recovered_member.catalog_replica,
            replicas: Replicas::new(memory_bytes, seed),
            sessions: ProxySessions::default(),
            proxies: Proxies::new(shard, boot),
            writes: WriteCounter::new(shard, boot, recovered_member.token, &around.queues.storage().store),
            readiness: Readiness::new(),
            also_to: Vec::new(),
            early_letters: VecDeque::new(),
            lease_until: 0,
            is_cut_off: false,
            is_stopping: false,
            is_probed: false,
            probe_answer: None,
        };
        let context = &mut ClusterContext::new(around, &mut member.post);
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

    /// The first shard tells the others when the node is cut off. If it has stalled, each must notice that by itself.
    fn cut_off_at(&self) -> Millis {
        if self.lease_until == 0 || self.catalog_replica.is_some() { NEVER } else { self.lease_until + CUT_OFF_MILLIS }
    }

    /// The memory that letters to other nodes take.
    pub fn unsent_bytes(&self) -> usize {
        self.post.bulk_bytes()
    }

    pub fn begin_stopping(&mut self, now: Millis) {
        self.is_stopping = true;
        self.proxies.wake_all(now);
    }

    pub fn standing(&self, now: Millis) -> Option<ClusterStatus> {
        Some(self.catalog_replica.as_ref()?.standing(now, &self.post))
    }

    /// Only [`ShardId::WRITER`] can have an objection.
    pub fn objection_to(&self, peer: &PeerIntroduction) -> Option<AdmissionRefusal> {
        self.catalog_replica.as_ref()?.objection_to(peer)
    }

    pub fn groups(&self, from: QueueId) -> impl Iterator<Item = GroupFacts> {
        self.replicas.facts(from, &self.post)
    }

    pub fn session_behind(&self, guest: SessionId) -> Option<SessionId> {
        self.sessions.session_behind(guest)
    }

    /// Returns the command if it is one for the shard's own queues or connections after all.
    pub fn execute(&mut self, command: Command, around: &mut ShardAccess<'_>) -> Option<Command> {
        let context = &mut ClusterContext::new(around, &mut self.post);
        match (command, &mut self.catalog_replica) {
            (Command::AlsoTo(queue), _) => self.also_to.push(queue),
            (Command::Publish { queue, message, source }, _) => {
                self.also_to.push(queue);
                publish(&mut self.also_to, message, source, &mut self.proxies, context);
            }
            (Command::Queue(queue, mut command), _)
                if !command.is_for_courier() && self.proxies.stands_in_for(queue, context.membership) =>
            {
                // A node that is cut off closes its connections, which is not their consumers' failure.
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
            (Command::Cluster(ClusterCommand::Letter(from, queue, letter)), _) => {
                self.open(from, queue, letter, around)
            }
            (Command::Cluster(ClusterCommand::Lease(until)), _) => {
                (self.lease_until, self.is_cut_off) = (until, false);
                self.readiness.note_lease(context.now);
            }
            (Command::Cluster(ClusterCommand::CutOff), _) => {
                (self.lease_until, self.is_cut_off) = (0, true);
                self.proxies.wake_all(context.now);
                return Some(Command::Cluster(ClusterCommand::CutOff));
            }
            (command, _) => return Some(command),
        }
        None
    }

    /// Itself, if the queue is reached through a proxy.
    pub fn proxying(&mut self, queue: QueueId, catalog: &Catalog) -> Option<&mut Self> {
        self.proxies.stands_in_for(queue, catalog.membership()?).then_some(self)
    }

    /// An operator's publish, or with no message only the wait until all before it is safe.
    pub fn put(
        &mut self,
        queue: QueueId,
        message: Option<Message>,
        tell: Callback<bool>,
        around: &mut ShardAccess<'_>,
    ) {
        let errand = match message {
            Some(message) => Errand::Put(message, tell),
            None => Errand::Sync(tell),
        };
        self.proxies.start(queue, errand, &mut ClusterContext::new(around, &mut self.post));
    }

    pub fn receive(&mut self, mail: LinkEvent, around: &mut ShardAccess<'_>) {
        match mail {
            LinkEvent::Letters(from, letters) => {
                letters.into_iter().for_each(|(queue, letter)| self.open(from, queue, letter, around))
            }
            LinkEvent::Acknowledged(node, number) => {
                let now = around.queues.storage().now;
                for queue in self.post.acknowledge(node, number) {
                    self.replicas.wake(queue, now);
                }
            }
            LinkEvent::Probe => self.is_probed = true,
            LinkEvent::Contact(node, is_up) => {
                self.post.set_reachable(node, is_up);
                self.writes.announce_again();
                self.catalog_replica.iter_mut().for_each(|catalog_replica| catalog_replica.doubt(node, &self.post));
                let context = &mut ClusterContext::new(around, &mut self.post);
                self.sessions.close_all_of(node, context);
                self.sessions.absent.review(|other| other == node, context);
                self.replicas.doubt(node, &mut self.sessions, context);
                self.proxies.doubt(node, context);
            }
        }
    }

    fn open(&mut self, from: NodeId, queue: QueueId, letter: Bytes, around: &mut ShardAccess<'_>) {
        let shard =
            around.catalog.membership().filter(|_| queue != CATALOG).map_or(self.shard, |it| it.shard_of(queue));
        if !around.catalog.has_heard_of(queue) {
            if self.early_letters.len() < EARLY_LETTERS {
                self.early_letters.push_back((from, queue, Bytes::copy_from_slice(&letter)));
            }
        } else if shard != self.shard {
            around.outbox.send(shard, Command::Cluster(ClusterCommand::Letter(from, queue, letter)));
        } else {
            match decode(&letter) {
                Ok(letter) => self.read(from, queue, letter, around),
                Err(error) => {
                    let name = around.catalog.membership().map(|membership| membership.members().name(from));
                    tracing::error!(node = name, %error, "cannot decode what a node has sent");
                    // This counts as a loss on the link, after which everything open is sent again.
                    self.receive(LinkEvent::Contact(from, self.post.reaches(from)), around);
                }
            }
        }
    }

    fn read(&mut self, from: NodeId, queue: QueueId, letter: Letter, around: &mut ShardAccess<'_>) {
        let context = &mut ClusterContext::new(around, &mut self.post);
        match (letter, &mut self.catalog_replica) {
            (letter, Some(catalog_replica)) if queue == CATALOG => {
                catalog_replica.receive(from, letter, context.now, context.outbox, context.post)
            }
            (Letter::ToProxy(proxy_session, word), _) => {
                self.proxies.receive(queue, from, proxy_session, word, context)
            }
            (Letter::ToHost(proxy_session, word), _) => self.host(from, queue, proxy_session, word, around),
            (letter, _) => {
                if let Some(replica) = self.replicas.wake(queue, context.now) {
                    replica.receive(letter, &mut self.sessions, context);
                }
            }
        }
    }

    fn host(&mut self, from: NodeId, queue: QueueId, proxy_session: u64, word: ToHost, around: &mut ShardAccess<'_>) {
        let context = &mut ClusterContext::new(around, &mut self.post);
        let (is_open, leader) = (self.sessions.is_open(queue, from, proxy_session), self.replicas.leader_of(queue));
        let mut replica = self.replicas.wake(queue, context.now);
        let reign = replica.as_mut().and_then(|replica| replica.reign());
        // Before its first lease, a node may still have the queues that should have gone with its last boot.
        let is_home = is_classic_here(queue, context.membership) && (self.lease_until > 0 || self.is_cut_off);
        match word {
            ToHost::Attach { boot } if reign.is_some() || is_home => {
                self.sessions.open(queue, from, boot, proxy_session, context)
            }
            ToHost::Notes(bundle, notes) if is_open => {
                self.sessions.take_notes(
                    (queue, from),
                    (bundle, notes),
                    reign.map(|reign| &mut reign.senders),
                    context,
                );
                replica.into_iter().for_each(|replica| replica.propose_if_long(context.store()));
            }
            ToHost::Detach if is_open => self.sessions.close(queue, from, context),
            ToHost::Detach => {}
            _ => context.post.send(from, queue, Letter::ToProxy(proxy_session, ToProxy::Detached(leader))),
        }
    }

    pub fn follow(&mut self, effect: &Effect, around: &mut ShardAccess<'_>) {
        let context = &mut ClusterContext::new(around, &mut self.post);
        let queue = match effect {
            Effect::Added(Definition::Queue(queue)) | Effect::Removed(Definition::Queue(queue)) => queue.handle.id,
            Effect::Regrouped(Some(queue)) => *queue,
            Effect::Regrouped(None) => {
                self.sessions.absent.review(|node| !context.membership.may_have_clients(node), context);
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
        // An exclusive queue was on its owner's shard, where no letter will find its sessions any more.
        if context.membership.shard_of(queue) != self.shard {
            self.sessions.wind_up(queue, context);
        }
        self.replicas.follow(queue, placement, None, &mut self.sessions, context);
        self.proxies.follow(queue, context);
    }

    /// After a change of the catalog.
    pub fn open_early_letters(&mut self, around: &mut ShardAccess<'_>) {
        std::mem::take(&mut self.early_letters)
            .into_iter()
            .for_each(|(from, queue, letter)| self.open(from, queue, letter, around));
    }

    /// Returns false unless the fetch was a replica's.
    pub fn load(&mut self, owner: u64, fetched: &FetchedRecords, around: &mut ShardAccess<'_>) -> bool {
        let context = &mut ClusterContext::new(around, &mut self.post);
        self.replicas
            .wake(ReplicaOwners::queue(owner), context.now)
            .map(|replica| replica.load(owner, fetched, &mut self.sessions, context))
            .is_some()
    }

    pub fn next_deadline(&self, store: &Store, outbox: &Outbox) -> Millis {
        if self.post.has_own() || outbox.has_commands_for(outbox.gate()) {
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

    pub fn run(&mut self, around: &mut ShardAccess<'_>) {
        if around.queues.storage().now >= self.cut_off_at() {
            around.outbox.send(self.shard, Command::Cluster(ClusterCommand::CutOff));
        }
        self.sessions.run(&mut ClusterContext::new(around, &mut self.post));
        for _ in 0..ROUNDS_PER_TURN {
            let context = &mut ClusterContext::new(around, &mut self.post);
            self.proxies.run(|queue| self.replicas.leader_of(queue), self.is_cut_off || self.is_stopping, context);
            while let Some((queue, letter)) = self.post.next_own() {
                self.read(self.post.me, queue, letter, around);
            }
            let context = &mut ClusterContext::new(around, &mut self.post);
            self.sessions.empty_gate(context);
            while let Some(queue) = self.sessions.next_talkative() {
                if self.replicas.wake(queue, context.now).is_none() {
                    self.sessions.hold_replies(queue, 0);
                    self.sessions.send_replies(queue, u64::MAX, context.post);
                }
            }
            self.replicas.run(&mut self.sessions, context);
            if let Some(catalog_replica) = &mut self.catalog_replica {
                catalog_replica.run(
                    self.is_stopping,
                    context.now,
                    &mut context.queues.storage().store,
                    context.outbox,
                    context.post,
                );
            }
            if !self.post.has_own() {
                break;
            }
        }
        let storage = around.queues.storage();
        self.writes.run(storage.now, &mut storage.store, &mut self.post);
        // Only now has the store heard of all that the disk completed during the turn before, which may have been long.
        if std::mem::take(&mut self.is_probed) {
            self.probe_answer = Some(storage.store.disk_activity());
        }
    }

    pub fn next_news(&mut self, now: Millis) -> Option<ShardEvent> {
        if let Some(disk) = self.probe_answer.take() {
            return Some(ShardEvent::Running(self.shard, disk));
        }
        let has_catalog = self.catalog_replica.as_ref().is_none_or(|catalog_replica| catalog_replica.is_ready(now));
        if self.readiness.check(now, || has_catalog.then(|| self.replicas.new_replicas())) {
            return Some(ShardEvent::Ready);
        }
        let of_catalog_replica = self.catalog_replica.as_mut().and_then(CatalogReplica::next_news);
        of_catalog_replica.or_else(|| self.post.next_packet().map(ShardEvent::Packet))
    }
}

fn is_classic_here(queue: QueueId, membership: &Membership) -> bool {
    membership
        .placement(queue)
        .is_some_and(|placement| !placement.is_replicated && placement.hosts.first() == membership.me())
}

/// Takes `queues`. The sender expects one answer from this shard, and is told if the proxies will make that more.
fn publish(
    queues: &mut Vec<QueueId>,
    message: Message,
    source: PublishSource,
    proxies: &mut Proxies,
    context: &mut ClusterContext<'_>,
) {
    let own = Vec::from_iter(queues.extract_if(.., |queue| !proxies.stands_in_for(*queue, context.membership)));
    match (source.sender, source.number, (queues.len() - usize::from(own.is_empty())) as u32) {
        (_, None, _) | (_, _, 0) | (Sender::Operator | Sender::Log | Sender::Guest(..), ..) => {}
        (Sender::Session(session), Some(number), more) => {
            context.outbox.to_session(session, ToSession::MoreConfirms(number, more))
        }
        (Sender::Queue { handle, .. }, Some(number), more) => {
            context.outbox.to_queue(handle, ToQueue::MoreAnswers(number, more))
        }
    }
    queues.drain(..).for_each(|queue| proxies.start(queue, Errand::Publish(message.clone(), source), context));
    context.queues.publish_to(&own, message, source, context.outbox);
}
