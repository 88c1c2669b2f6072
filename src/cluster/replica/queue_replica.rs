//! This node's copy of one replicated queue.
//!
//! Only the leader runs the queue, and none of its replies leaves before the entries that it may depend on are
//! committed.

use raft::prelude::{Message, MessageType};

use super::catchup::{Catchup, CatchupLimiter};
use super::leader_recovery::LeaderRecovery;
use super::leader_state::LeaderState;
use super::replica_state::ReplicaState;
use super::step_down_backoff::StepDownBackoff;
use super::unreplayed_entries::UnreplayedEntries;
use crate::catalog::{Change, ClusterChange, QueueHosts, QueueKind, QueuePlacement, QueueSettings};
use crate::cluster::context::ClusterContext;
use crate::cluster::encoding::{FormatError, decode, encode};
use crate::cluster::peer::PeerMessage;
use crate::cluster::proxy::ProxySessions;
use crate::cluster::raft::{
    EntryRetention, FIRST_ELECTED_TERM, RaftGroup, RaftLog, RaftOutput, ReconfigurationPlan, ReplicaOwners, log_output,
    parse_raft_message,
};
use crate::command::Proposer;
use crate::id::{Millis, NEVER, NodeId, QueueId, ReplicaId, ShardId};
use crate::queue::FetchedRecords;
use crate::store::{LogPosition, Store, replay};

/// While memory is ample, the oldest step is replayed before it is due only if this many steps' worth of entries wait.
const DEFERRED_STEPS: usize = 5;
/// While records are gathered for a follower, the replay waits until the entries have this size.
const DEFERRED_FOR_CATCHUP_BYTES: usize = 8 << 20;
/// An entry ends after the peer message that brings it to this size.
const ENTRY_BYTES: usize = 1 << 20;
/// With this many entries uncommitted, the queue puts off the work that can wait.
const UNCOMMITTED_ENTRIES: u64 = 64;
/// For how long a leader tries to transfer leadership to the replica that an operator prefers.
const PREFERENCE_MILLIS: u64 = 10_000;

/// How much of their shard's budget the entries of all Raft logs take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogMemory {
    Ample,
    /// More than half, so a step is replayed as soon as it is full.
    Short,
    /// More than all, so entries are replayed at once, and none is kept for a follower that lags.
    Exhausted,
}

/// How far a replica is from running its queue.
enum Leadership {
    /// The replica does not lead, or has yet to apply all its entries.
    None,
    /// The replica leads, but has met damage and waits for another replica to take over.
    BackingOff,
    Recovering(Box<LeaderRecovery>),
    Active(Box<LeaderState>),
}

/// Joins a queue's Raft group to the queue's lanes, and runs the queue while this node leads.
pub struct QueueReplica {
    queue: QueueId,
    owners: ReplicaOwners,
    group: RaftGroup,
    state: ReplicaState,
    unreplayed: UnreplayedEntries,
    leadership: Leadership,
    catchup: Catchup,
    /// The queue's hosts, as this replica last saw them in the catalog.
    hosts: QueueHosts,
    prefers_until: Millis,
    /// The replicas whose removal from the group this replica has reported to the catalog.
    reported: Vec<ReplicaId>,
    backoff: StepDownBackoff,
}

impl QueueReplica {
    /// `log` is the replica's Raft log, if one was recovered from the disk. `step_bytes` of entries are replayed
    /// at a time.
    pub fn new(
        placement: &QueuePlacement,
        me: ReplicaId,
        log: Option<RaftLog>,
        seed: u64,
        step_bytes: usize,
        context: &mut ClusterContext<'_>,
    ) -> Self {
        let queue = placement.queue.handle.id;
        let store = context.store();
        let owners = ReplicaOwners::of(queue, me);
        if log.is_none() && me.generation() > 0 && placement.hosts.founders.contains(&me) {
            tracing::error!(queue = %placement.queue.definition.resource(), "a queue has lost its only replica, and begins empty");
        }
        let log = match log {
            Some(log) => log,
            None if placement.hosts.founders.contains(&me) => {
                RaftLog::founded(owners.log, &placement.hosts.founders, encode(&ReplicaState::default()).into(), store)
            }
            None => RaftLog::empty(owners.log),
        };
        let mut replica = Self {
            queue,
            owners,
            state: ReplicaState::default(),
            group: RaftGroup::new(queue, me, log, seed),
            unreplayed: UnreplayedEntries::new(step_bytes),
            leadership: Leadership::None,
            catchup: Catchup::new(queue, owners.contents),
            hosts: placement.hosts.clone(),
            prefers_until: 0,
            reported: Vec::new(),
            backoff: StepDownBackoff::default(),
        };
        match ReplicaState::at_base(replica.group.log()) {
            Ok(state) => replica.state = state,
            Err(error) => replica.halt(error, context),
        }
        replica
    }

    /// Stops the replica, because it cannot decode an entry or a snapshot.
    fn halt(&mut self, error: FormatError, context: &mut ClusterContext<'_>) {
        let placement = context.membership.placement(self.queue);
        let queue = placement.map(|placement| placement.queue.definition.resource().to_string());
        tracing::error!(queue, %error, "cannot decode an entry: this node's replica of the queue has stopped");
        self.group.halt(context.peer_outbox);
    }

    pub fn group(&self) -> &RaftGroup {
        &self.group
    }

    /// `None` unless this replica runs the queue.
    pub fn leader_state(&mut self) -> Option<&mut LeaderState> {
        if let Leadership::Active(leader_state) = &mut self.leadership { Some(leader_state) } else { None }
    }

    pub fn next_deadline(&self) -> Millis {
        if self.group.is_halted() {
            return NEVER;
        }
        let backoff_ends = if matches!(self.leadership, Leadership::BackingOff) { self.backoff.until() } else { NEVER };
        self.group.next_deadline().min(self.unreplayed.due()).min(backoff_ends)
    }

    /// The position in the shard's log whose sync this replica waits for next.
    pub fn awaited(&self) -> Option<LogPosition> {
        self.group.awaited().into_iter().chain(self.catchup.awaited()).min().filter(|_| !self.group.is_halted())
    }

    /// Takes the queue's hosts from the catalog. A change that leaves the same replicas can only be about which should
    /// lead.
    pub fn follow_hosts(&mut self, hosts: &QueueHosts, now: Millis) {
        if (hosts.generation, hosts.replicas.len(), &hosts.leaving)
            == (self.hosts.generation, self.hosts.replicas.len(), &self.hosts.leaving)
        {
            self.prefers_until = now + PREFERENCE_MILLIS;
        }
        self.hosts = hosts.clone();
    }

    pub fn receive(&mut self, message: PeerMessage, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        let now = context.now;
        match message {
            _ if self.group.is_halted() => {}
            PeerMessage::Raft(bytes) => match parse_raft_message(&bytes) {
                Some(message) if message.msg_type == MessageType::MsgSnapshot => self.restore(message, context),
                // The leader sends the append again once this node has answered a heartbeat, which waits for the disk.
                Some(message) if message.msg_type == MessageType::MsgAppend && is_far_behind(context.store()) => {}
                Some(message) => self.group.step(message, now),
                None => {}
            },
            PeerMessage::Resign(leader, term) => self.group.on_resignation(leader, term),
            message => {
                let (store, peer_outbox) = context.store_and_peer_outbox();
                self.replay(store);
                self.catchup.receive(message, &mut self.group, now, store, peer_outbox);
            }
        }
        self.step_down_if_deposed(sessions, context);
    }

    pub fn on_link_change(&mut self, node: NodeId, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        self.group.on_link_change(node, context.peer_outbox);
        self.step_down_if_deposed(sessions, context);
    }

    /// Installs a snapshot from the leader. The snapshot says which records are live, and those have come before it.
    fn restore(&mut self, snapshot: Message, context: &mut ClusterContext<'_>) {
        self.advance(context);
        let outlines = match decode(&snapshot.context) {
            Ok(outlines) => outlines,
            Err(error) => return self.halt(error, context),
        };
        let now = context.now;
        let election_rank = self.election_rank(context);
        let membership = context.membership;
        let (store, peer_outbox) = context.store_and_peer_outbox();
        self.replay(store);
        self.group.step(snapshot, now);
        let applied = store.atomically(|store| {
            let output = self.group.advance(election_rank, now, store, peer_outbox);
            if output.is_restored {
                replay::trim(store, self.owners.contents, &outlines);
                self.state = ReplicaState::at_base(self.group.log())?;
            }
            log_output(&output, &self.group, membership);
            self.apply(&output, now)
        });
        if let Err(error) = applied {
            self.halt(error, context);
        }
    }

    fn election_rank(&self, context: &mut ClusterContext<'_>) -> u64 {
        plan(&self.hosts, self.backoff, self.prefers_until, context).election_rank(self.group.me(), context.peer_outbox)
    }

    fn advance(&mut self, context: &mut ClusterContext<'_>) {
        let now = context.now;
        let election_rank = self.election_rank(context);
        let (store, peer_outbox) = context.store_and_peer_outbox();
        let output = self.group.advance(election_rank, now, store, peer_outbox);
        log_output(&output, &self.group, context.membership);
        if let Err(error) = self.apply(&output, now) {
            self.halt(error, context);
        }
    }

    fn apply(&mut self, output: &RaftOutput, now: Millis) -> Result<(), FormatError> {
        output.check()?;
        self.unreplayed.add(&output.committed, &self.group, &mut self.state, now)
    }

    /// Brings the queue's lanes up to the applied entries, which the Raft log then no longer needs.
    fn replay(&mut self, store: &mut Store) {
        while !self.unreplayed.is_empty() && !self.group.is_halted() {
            self.unreplayed.replay_step(self.owners.contents, &mut self.group, &mut self.state, store);
        }
    }

    fn replay_what_is_due(&mut self, memory: LogMemory, context: &mut ClusterContext<'_>) {
        let is_gathering = self.catchup.is_gathering();
        if is_gathering && self.unreplayed.bytes() < DEFERRED_FOR_CATCHUP_BYTES {
            return self.unreplayed.postpone(context.now + 1);
        }
        // A follower that catches up needs every record that is live at the base, so no later step may be left.
        if is_gathering || memory == LogMemory::Exhausted {
            return self.replay(context.store());
        }
        // The records of a growing backlog must be written anyway. If they piled up here, they might not fit into the
        // space that the store reserves for a full disk.
        let most_steps = if memory == LogMemory::Ample && !self.unreplayed.has_backlog() { DEFERRED_STEPS } else { 1 };
        while self.unreplayed.fills(most_steps) || context.now >= self.unreplayed.due() {
            self.unreplayed.replay_step(self.owners.contents, &mut self.group, &mut self.state, context.store());
        }
    }

    /// Proposes the queue's writes in the midst of a turn, if they have grown large enough for an entry.
    pub fn propose_if_long(&mut self, store: &mut Store) {
        if let Leadership::Active(leader_state) = &mut self.leadership
            && leader_state.write_batch(store).encoded_bytes() >= ENTRY_BYTES
        {
            leader_state.propose(&mut self.group, store);
        }
    }

    /// Does all that is due.
    pub fn run(
        &mut self,
        memory: LogMemory,
        limiter: &mut CatchupLimiter,
        sessions: &mut ProxySessions,
        context: &mut ClusterContext<'_>,
    ) {
        if self.is_forced_to_go_on() {
            self.remove_other_members(sessions, context);
        }
        if let Leadership::Active(leader_state) = &mut self.leadership {
            leader_state.propose(&mut self.group, context.store());
            // A stream delivers only what is committed, so its consumers need not wait for its newer writes.
            if leader_state.is_for_stream() {
                sessions.send_to_consumers(self.queue, context.peer_outbox);
            }
            sessions.hold_replies(self.queue, self.group.last_index());
        }
        self.advance(context);
        self.step_down_if_deposed(sessions, context);
        if self.group.is_halted() {
            return limiter.forget(self.queue);
        }
        debug_assert!(
            self.group.applied() <= self.group.commit_index(),
            "no reply leaves before its entry is committed"
        );
        sessions.send_replies(self.queue, self.group.applied(), context.peer_outbox);
        if let Leadership::Active(leader_state) = &mut self.leadership {
            leader_state.follow_commits(self.group.applied(), context);
        }
        self.reconfigure(sessions, context);
        self.advance_leadership(sessions, context);
        self.replay_what_is_due(memory, context);
        self.serve_fetches(context);
        let now = context.now;
        let (store, peer_outbox) = context.store_and_peer_outbox();
        self.catchup.advance(&mut self.group, limiter, now, store, peer_outbox);
        let retention =
            if memory == LogMemory::Exhausted { EntryRetention::None } else { EntryRetention::ForFollowers };
        self.group.release(retention, peer_outbox);
    }

    /// Whether an operator has forced this replica to go on alone, and its group still lists the replicas that it
    /// outlives.
    fn is_forced_to_go_on(&self) -> bool {
        let me = self.group.me();
        let forced_at = self.hosts.forced_at;
        let has_former_members = || self.group.members().any(|(id, _)| id != me && id.generation() < forced_at);
        forced_at > 0
            && self.hosts.founders == [me]
            && !self.group.is_halted()
            && (self.group.log().base().index == 0 || has_former_members())
    }

    fn remove_other_members(&mut self, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        sessions.detach_all(self.queue, context.peer_outbox);
        self.step_down(context);
        let me = self.group.me();
        match ReplicaState::remove_other_members(self.group.log(), me, self.owners, context.store()) {
            Ok((log, state)) => {
                self.group = RaftGroup::new(self.queue, me, log, me.0);
                self.state = state;
                self.unreplayed.clear();
            }
            Err(error) => self.halt(error, context),
        }
    }

    fn serve_fetches(&mut self, context: &mut ClusterContext<'_>) {
        let is_behind = self.group.last_index() - self.group.applied() > UNCOMMITTED_ENTRIES;
        if let Leadership::Active(leader_state) = &mut self.leadership {
            leader_state.write_batch(context.store()).is_behind = is_behind;
            leader_state.fetch(&self.unreplayed, self.group.log(), context);
        }
    }

    /// As the leader, brings the group's members and its leadership in line with the catalog.
    fn reconfigure(&mut self, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        if !self.group.may_change_members() {
            return;
        }
        let is_gone =
            |id: &ReplicaId| !self.reported.contains(id) && self.group.members().all(|(member, _)| member != *id);
        if let Some(gone) = self.hosts.leaving.iter().copied().find(is_gone) {
            self.reported.push(gone);
            let change = Change::Cluster(ClusterChange::Left(self.queue, gone));
            context.outbox.propose(change, Proposer::Queue(ShardId::WRITER, None));
        }
        let plan = plan(&self.hosts, self.backoff, self.prefers_until, context);
        match plan.successor(&self.group, context.peer_outbox) {
            None => plan.reconfigure(&mut self.group, context.peer_outbox),
            Some(successor) => {
                self.group.transfer_leadership(successor, context.now);
                self.prefers_until = 0;
                self.step_down_if_deposed(sessions, context);
            }
        }
    }

    /// Takes the next step from having won an election towards running the queue.
    fn advance_leadership(&mut self, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        let is_current = self.group.is_active_leader() && self.group.applied() == self.group.last_index();
        let is_free = matches!(self.leadership, Leadership::None | Leadership::BackingOff);
        if is_free && !is_current {
            self.leadership = Leadership::None;
        } else if is_free && self.backoff.must_wait(context.now) {
            self.leadership = Leadership::BackingOff;
        } else if is_free {
            self.replay(context.store());
            self.leadership = Leadership::Recovering(
                LeaderRecovery::begin(self.group.term(), self.owners.contents, context.store()).into(),
            );
        }
        self.leadership =
            match (std::mem::replace(&mut self.leadership, Leadership::None), context.membership.placement(self.queue))
            {
                (Leadership::Recovering(recovery), Some(placement)) if recovery.is_complete() => {
                    debug_assert!(self.group.is_active_leader() && self.group.term() == recovery.term());
                    debug_assert!(
                        self.group.log().since_base(u64::MAX).next().is_none(),
                        "a leader state begins only when all writes of the one before it have been replayed"
                    );
                    let deduplicator = self.state.deduplicator.clone();
                    let first_seq = self.state.first_seq_of_next_leader();
                    let leader_state =
                        recovery.become_leader(placement.queue.clone(), deduplicator, first_seq, context);
                    if self.group.term() > FIRST_ELECTED_TERM {
                        await_former_consumers(placement, sessions, context);
                    }
                    Leadership::Active(leader_state.into())
                }
                (leadership, _) => leadership,
            };
    }

    fn step_down_if_deposed(&mut self, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        let term = match &self.leadership {
            Leadership::None | Leadership::BackingOff => return,
            Leadership::Recovering(recovery) => recovery.term(),
            Leadership::Active(leader_state) => leader_state.term(),
        };
        if !self.group.is_active_leader() || self.group.term() != term {
            sessions.detach_all(self.queue, context.peer_outbox);
            self.step_down(context);
        }
    }

    fn step_down(&mut self, context: &mut ClusterContext<'_>) {
        if let Leadership::Active(leader_state) = std::mem::replace(&mut self.leadership, Leadership::None) {
            leader_state.end(context);
        }
    }

    /// Gives records that were fetched from the lanes of `owner` to whichever part of the replica has asked for them.
    pub fn load(
        &mut self,
        owner: u64,
        fetched: &FetchedRecords,
        sessions: &mut ProxySessions,
        context: &mut ClusterContext<'_>,
    ) {
        if owner != self.owners.contents {
            return;
        }
        let can_take_over =
            |id: ReplicaId| id != self.group.me() && self.group.is_voter(id) && context.peer_outbox.reaches(id.node());
        let lacks_last_chunk = matches!(&self.leadership, Leadership::Recovering(it) if it.lacks_last_chunk(fetched));
        if lacks_last_chunk {
            let stream = context
                .membership
                .placement(self.queue)
                .map(|it| tracing::field::display(it.queue.definition.resource()));
            tracing::error!(stream, "this node cannot lead a stream, because its last chunk is damaged");
            self.backoff = StepDownBackoff::default();
        }
        // Damaged records are kept from the queue and the followers if another voter can take over. Otherwise every
        // replica would lose them.
        let has_better_copy = fetched.lost > 0 && self.group.members().any(|(id, _)| can_take_over(id));
        if (lacks_last_chunk || has_better_copy) && self.backoff.begin(context.now) {
            if self.hosts.replicas.iter().all(|id| *id == self.group.me() || can_take_over(*id)) {
                self.ask_to_be_rebuilt(context);
            }
            self.catchup.abandon();
            sessions.detach_all(self.queue, context.peer_outbox);
            return self.step_down(context);
        }
        match &mut self.leadership {
            Leadership::None | Leadership::BackingOff => {}
            Leadership::Recovering(recovery) => recovery.load(fetched, context.store()),
            Leadership::Active(leader_state) => leader_state.load(fetched, context),
        }
        let (store, peer_outbox) = context.store_and_peer_outbox();
        self.catchup.load(fetched, &mut self.group, store, peer_outbox);
    }

    /// A queue gets rid of a damaged record when its message is acked, but a stream would keep it. So a stream's replica is
    /// copied anew from the others.
    fn ask_to_be_rebuilt(&self, context: &mut ClusterContext<'_>) {
        let me = self.group.me();
        if let Some(stream) = context.membership.placement(self.queue).map(|placement| &placement.queue.definition)
            && stream.kind() == QueueKind::Stream
            && self.hosts.can_rebuild(me)
        {
            tracing::warn!(stream = %stream.resource(), "this node's replica of a stream is damaged, and will be copied anew");
            let change = Change::Cluster(ClusterChange::RebuildReplica(self.queue, me));
            context.outbox.propose(change, Proposer::Queue(ShardId::WRITER, None));
        }
    }

    /// Drops all that the replica has stored, because the queue has been deleted or this replica has left its group.
    pub fn destroy(mut self, context: &mut ClusterContext<'_>) {
        self.step_down(context);
        for owner in [self.owners.log, self.owners.contents] {
            context.store().drop_owner(owner);
        }
    }
}

/// A new leader cannot know where the last one had consumers, so a queue that would expire waits for every node.
fn await_former_consumers(placement: &QueuePlacement, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
    let definition = &placement.queue.definition;
    let membership = context.membership;
    let Ok(topology) = context.catalog.topology(&definition.vhost) else { return };
    if QueueSettings::of(definition, &topology.policies().for_queue(definition)).expires.is_some() {
        for node in membership.members().nodes.keys() {
            sessions.await_consumers(placement.queue.handle.id, *node, context);
        }
    }
}

/// Whether so much waits to be written that a follower must take no more, since no publisher is throttled for its sake.
fn is_far_behind(store: &Store) -> bool {
    store.unwritten_bytes() > 8 * store.unwritten_limit_bytes()
}

fn plan<'a, 'b: 'a>(
    hosts: &'a QueueHosts,
    backoff: StepDownBackoff,
    prefers_until: Millis,
    context: &mut ClusterContext<'b>,
) -> ReconfigurationPlan<'a> {
    ReconfigurationPlan {
        wanted: &hosts.replicas,
        generation: hosts.generation,
        members: context.membership.members(),
        is_disk_healthy: context.now >= backoff.until() && !context.store().is_failing(),
        prefers_first: context.now < prefers_until,
    }
}
