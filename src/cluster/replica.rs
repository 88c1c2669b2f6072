//! This node's copy of one replicated queue.
//!
//! Committed entries are replayed into the real streams late and many at once. A message that has been acked by then
//! is left out, so one that passes through is written once, as an entry.

use bytes::Bytes;
use raft::prelude::{Message, MessageType};

use super::catchup::{Catchup, Traffic};
use super::context::ClusterContext;
use super::events;
use super::format::{FormatError, decode, encode};
use super::group::{self, Group, Outcome};
use super::letter::Letter;
use super::log::{self, RaftLog, ReplicaOwners};
use super::reign::{Accession, Reign};
use super::replica_state::ReplicaState;
use super::retreat::Retreat;
use super::sessions::ProxySessions;
use super::steering::Plan;
use crate::catalog::{Change, ClusterChange, QueueHosts, QueuePlacement, QueueSettings};
use crate::command::Proposer;
use crate::id::{Millis, NEVER, NodeId, QueueId, ReplicaId, ShardId};
use crate::queue::FetchedRecords;
use crate::store::{LogPosition, Store, replay};

/// Committed entries are replayed after this long, or when there are this many.
const REPLAY_MILLIS: u64 = 1000;
const REPLAY_BYTES: usize = 4 << 20;
/// An entry ends after the letter that brings it to this size.
const ENTRY_BYTES: usize = 1 << 20;
/// With this many entries uncommitted, the queue puts off the work that can wait.
const UNCOMMITTED_ENTRIES: u64 = 64;
/// For how long a leader tries to hand over to the replica that an operator prefers.
const PREFERENCE_MILLIS: u64 = 10_000;
/// A group is founded in term 1.
const FIRST_ELECTED_TERM: u64 = 2;

enum Throne {
    Vacant,
    /// By a leader on its retreat.
    Shunned,
    Acceding(Box<Accession>),
    Held(Box<Reign>),
}

pub struct Replica {
    queue: QueueId,
    owners: ReplicaOwners,
    pub group: Group,
    state: ReplicaState,
    unreplayed_bytes: usize,
    replay_at: Millis,
    throne: Throne,
    catchup: Catchup,
    /// As it last saw them.
    hosts: QueueHosts,
    prefers_until: Millis,
    /// The replicas that it has told the catalog are gone.
    reported: Vec<ReplicaId>,
    retreat: Retreat,
}

impl Replica {
    /// `log` is what the disk has of it.
    pub fn new(
        placement: &QueuePlacement,
        me: ReplicaId,
        log: Option<RaftLog>,
        seed: u64,
        context: &mut ClusterContext<'_>,
    ) -> Self {
        let (queue, store) = (placement.queue.handle.id, context.store());
        let owners = ReplicaOwners::of(queue, me);
        if log.is_none() && me.generation() > 0 && placement.hosts.founders.contains(&me) {
            tracing::error!(queue = %placement.queue.definition.resource(), "a queue has lost its only replica, and begins empty");
        }
        let log = log.unwrap_or_else(|| match placement.hosts.founders.contains(&me) {
            true => {
                RaftLog::founded(owners.log, &placement.hosts.founders, encode(&ReplicaState::default()).into(), store)
            }
            false => RaftLog::empty(owners.log),
        });
        let mut replica = Self {
            queue,
            owners,
            state: ReplicaState::default(),
            group: Group::new(queue, me, log, seed),
            unreplayed_bytes: 0,
            replay_at: NEVER,
            throne: Throne::Vacant,
            catchup: Catchup::new(queue, owners.contents),
            hosts: placement.hosts.clone(),
            prefers_until: 0,
            reported: Vec::new(),
            retreat: Retreat::default(),
        };
        let loaded = ReplicaState::at_base(replica.group.log()).map(|state| replica.state = state);
        replica.halt_on_error(loaded, context);
        replica
    }

    fn halt_on_error(&mut self, outcome: Result<(), FormatError>, context: &mut ClusterContext<'_>) {
        if let Err(error) = outcome {
            let queue = context
                .membership
                .placement(self.queue)
                .map(|placement| placement.queue.definition.resource().to_string());
            tracing::error!(queue, %error, "cannot decode an entry: this node's replica of the queue has stopped");
            self.group.halt(context.post);
        }
    }

    pub fn reign(&mut self) -> Option<&mut Reign> {
        if let Throne::Held(reign) = &mut self.throne { Some(reign) } else { None }
    }

    pub fn next_deadline(&self) -> Millis {
        if self.group.is_halted() {
            return NEVER;
        }
        let retreat_ends = if matches!(self.throne, Throne::Shunned) { self.retreat.until } else { NEVER };
        self.group.next_deadline().min(self.replay_at).min(retreat_ends)
    }

    pub fn awaited(&self) -> Option<LogPosition> {
        self.group.awaited().into_iter().chain(self.catchup.awaited()).min().filter(|_| !self.group.is_halted())
    }

    /// A change that leaves the same replicas can only be about which of them should lead.
    pub fn follow_hosts(&mut self, hosts: &QueueHosts, now: Millis) {
        if (hosts.generation, hosts.replicas.len(), &hosts.leaving)
            == (self.hosts.generation, self.hosts.replicas.len(), &self.hosts.leaving)
        {
            self.prefers_until = now + PREFERENCE_MILLIS;
        }
        self.hosts = hosts.clone();
    }

    pub fn receive(&mut self, letter: Letter, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        let now = context.now;
        match letter {
            _ if self.group.is_halted() => {}
            Letter::Raft(bytes) => match group::parse(&bytes) {
                Some(message) if message.msg_type == MessageType::MsgSnapshot => self.restore(message, context),
                // The leader sends it again once this node has answered a heartbeat, which waits for the disk.
                Some(message) if message.msg_type == MessageType::MsgAppend && is_far_behind(context.store()) => {}
                Some(message) => self.group.step(message, now),
                None => {}
            },
            Letter::Resign(leader, term) => self.group.take_resignation(leader, term),
            letter => {
                let (store, post) = context.store_and_post();
                self.replay(store);
                self.catchup.receive(letter, &mut self.group, now, store, post);
            }
        }
        self.abdicate_if_deposed(sessions, context);
    }

    pub fn doubt(&mut self, node: NodeId, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        self.group.doubt(node, context.post);
        self.abdicate_if_deposed(sessions, context);
    }

    /// The snapshot says what is live, and the records have come before it.
    fn restore(&mut self, snapshot: Message, context: &mut ClusterContext<'_>) {
        self.advance(context);
        let outlines = match decode(&snapshot.context) {
            Ok(outlines) => outlines,
            Err(error) => return self.halt_on_error(Err(error), context),
        };
        let (now, turn, membership) = (context.now, self.turn(context), context.membership);
        let (store, post) = context.store_and_post();
        self.replay(store);
        self.group.step(snapshot, now);
        let applied = store.atomically(|store| {
            let outcome = self.group.advance(turn, now, store, post);
            if outcome.is_restored {
                replay::trim(store, self.owners.contents, &outlines);
                self.state = ReplicaState::at_base(self.group.log())?;
            }
            events::log_outcome(&outcome, &self.group, membership);
            self.apply(&outcome, now)
        });
        self.halt_on_error(applied, context);
    }

    fn turn(&self, context: &mut ClusterContext<'_>) -> u64 {
        plan(&self.hosts, self.retreat, self.prefers_until, context).turn(self.group.me(), context.post)
    }

    fn advance(&mut self, context: &mut ClusterContext<'_>) {
        let (now, turn) = (context.now, self.turn(context));
        let (store, post) = context.store_and_post();
        let outcome = self.group.advance(turn, now, store, post);
        events::log_outcome(&outcome, &self.group, context.membership);
        let applied = self.apply(&outcome, now);
        self.halt_on_error(applied, context);
    }

    fn apply(&mut self, outcome: &Outcome, now: Millis) -> Result<(), FormatError> {
        outcome.check()?;
        self.state.apply(outcome.committed.iter())?;
        self.unreplayed_bytes += outcome.committed.iter().map(log::weight).sum::<usize>();
        if self.group.applied() > self.group.log().base().index {
            self.replay_at = self.replay_at.min(now + REPLAY_MILLIS);
        }
        Ok(())
    }

    /// Brings the real streams up to the applied entries, which the log then no longer needs.
    fn replay(&mut self, store: &mut Store) {
        (self.unreplayed_bytes, self.replay_at) = (0, NEVER);
        if self.group.applied() == self.group.log().base().index || self.group.is_halted() {
            return;
        }
        store.atomically(|store| {
            let texts = self.group.log().since_base(self.group.applied()).map(|entry| &*entry.data);
            self.state.fresh_seq = replay::replay(store, self.owners.contents, texts).max(self.state.fresh_seq);
            self.group.compact(Bytes::from(encode(&self.state)), store);
        });
    }

    /// Ends an entry that has grown large in the midst of a turn.
    pub fn propose_if_long(&mut self, store: &mut Store) {
        if let Throne::Held(reign) = &mut self.throne
            && reign.script(store).text_bytes() >= ENTRY_BYTES
        {
            reign.propose(&mut self.group, store);
        }
    }

    /// Does all that is due. No reply leaves before the entries that it may depend on are committed.
    pub fn tend(
        &mut self,
        is_short_of_memory: bool,
        traffic: &mut Traffic,
        sessions: &mut ProxySessions,
        context: &mut ClusterContext<'_>,
    ) {
        if self.is_forced_to_go_on() {
            self.go_on_alone(sessions, context);
        }
        if let Throne::Held(reign) = &mut self.throne {
            reign.propose(&mut self.group, context.store());
            sessions.hold_replies(self.queue, self.group.last_index());
        }
        self.advance(context);
        self.abdicate_if_deposed(sessions, context);
        if self.group.is_halted() {
            return traffic.forget(self.queue);
        }
        sessions.send_replies(self.queue, self.group.applied(), context.post);
        self.steer(sessions, context);
        self.accede(sessions, context);
        if self.catchup.is_gathering() && self.unreplayed_bytes < 2 * REPLAY_BYTES {
            self.replay_at = self.replay_at.max(context.now + 1);
        } else if is_short_of_memory || self.unreplayed_bytes >= REPLAY_BYTES || context.now >= self.replay_at {
            self.replay(context.store());
        }
        self.serve_fetches(context);
        let (now, (store, post)) = (context.now, context.store_and_post());
        self.catchup.advance(&mut self.group, traffic, now, store, post);
        self.group.release(!is_short_of_memory, post);
    }

    /// Whether an operator has chosen this replica to outlive the others, and its group still has some of those.
    fn is_forced_to_go_on(&self) -> bool {
        let (me, forced_at) = (self.group.me(), self.hosts.forced_at);
        let has_former_members = || self.group.members().any(|(id, _)| id != me && id.generation() < forced_at);
        forced_at > 0
            && self.hosts.founders == [me]
            && !self.group.is_halted()
            && (self.group.log().base().index == 0 || has_former_members())
    }

    fn go_on_alone(&mut self, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        sessions.dismiss(self.queue, context.post);
        self.abdicate(context);
        let me = self.group.me();
        let continued =
            ReplicaState::go_on_alone(self.group.log(), me, self.owners, context.store()).map(|(log, state)| {
                (self.group, self.state) = (Group::new(self.queue, me, log, me.0), state);
                (self.unreplayed_bytes, self.replay_at) = (0, NEVER);
            });
        self.halt_on_error(continued, context);
    }

    fn serve_fetches(&mut self, context: &mut ClusterContext<'_>) {
        let is_behind = self.group.last_index() - self.group.applied() > UNCOMMITTED_ENTRIES;
        let Some(reign) = self.reign() else { return };
        reign.script(context.store()).is_behind = is_behind;
        if reign.fetch(context) {
            self.replay(context.store());
            self.reign().map(|reign| reign.fetch(context));
        }
    }

    fn steer(&mut self, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        if !self.group.may_change_members() {
            return;
        }
        let is_gone = |id: &ReplicaId| !self.reported.contains(id) && self.group.members().all(|(it, _)| it != *id);
        if let Some(gone) = self.hosts.leaving.iter().copied().find(is_gone) {
            self.reported.push(gone);
            let change = Change::Cluster(ClusterChange::Left(self.queue, gone));
            context.outbox.propose(change, Proposer::Queue(ShardId::WRITER, None));
        }
        let plan = plan(&self.hosts, self.retreat, self.prefers_until, context);
        match plan.successor(&self.group, context.post) {
            None => plan.steer(&mut self.group, context.post),
            Some(successor) => {
                self.group.hand_over(successor, context.now);
                self.prefers_until = 0;
                self.abdicate_if_deposed(sessions, context);
            }
        }
    }

    fn accede(&mut self, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        let is_current = self.group.is_in_charge() && self.group.applied() == self.group.last_index();
        let is_free = matches!(self.throne, Throne::Vacant | Throne::Shunned);
        if is_free && !is_current {
            self.throne = Throne::Vacant;
        } else if is_free && self.retreat.holds_back(context.now) {
            self.throne = Throne::Shunned;
        } else if is_free {
            self.replay(context.store());
            self.throne =
                Throne::Acceding(Accession::begin(self.group.term(), self.owners.contents, context.store()).into());
        }
        self.throne =
            match (std::mem::replace(&mut self.throne, Throne::Vacant), context.membership.placement(self.queue)) {
                (Throne::Acceding(accession), Some(placement)) if accession.is_complete() => {
                    let (senders, first_seq) = (self.state.senders.clone(), self.state.first_seq_of_next_leader());
                    let reign = accession.crown(placement.queue.clone(), senders, first_seq, context);
                    if self.group.term() > FIRST_ELECTED_TERM {
                        await_former_consumers(placement, sessions, context);
                    }
                    Throne::Held(reign.into())
                }
                (throne, _) => throne,
            };
    }

    fn abdicate_if_deposed(&mut self, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        let term = match &self.throne {
            Throne::Vacant | Throne::Shunned => return,
            Throne::Acceding(accession) => accession.term,
            Throne::Held(reign) => reign.term,
        };
        if !self.group.is_in_charge() || self.group.term() != term {
            sessions.dismiss(self.queue, context.post);
            self.abdicate(context);
        }
    }

    fn abdicate(&mut self, context: &mut ClusterContext<'_>) {
        if let Throne::Held(reign) = std::mem::replace(&mut self.throne, Throne::Vacant) {
            reign.end(context);
        }
    }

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
        let is_refuge =
            |id: ReplicaId| id != self.group.me() && self.group.is_voter(id) && context.post.reaches(id.node());
        // Neither the queue nor a follower should hear of a gap, or it would become everybody's.
        if fetched.lost > 0 && self.group.members().any(|(id, _)| is_refuge(id)) && self.retreat.begin(context.now) {
            self.catchup.abandon();
            sessions.dismiss(self.queue, context.post);
            return self.abdicate(context);
        }
        match &mut self.throne {
            Throne::Vacant | Throne::Shunned => {}
            Throne::Acceding(accession) => accession.load(fetched, context.store()),
            Throne::Held(reign) => reign.load(fetched, context),
        }
        let (store, post) = context.store_and_post();
        self.catchup.load(fetched, &mut self.group, store, post);
    }

    /// The queue has been deleted, or this replica has left its group.
    pub fn destroy(mut self, context: &mut ClusterContext<'_>) {
        self.abdicate(context);
        [self.owners.log, self.owners.contents].into_iter().for_each(|owner| context.store().drop_owner(owner));
    }
}

/// A new leader cannot know where the last one had consumers, so a queue that would expire waits for every node.
fn await_former_consumers(placement: &QueuePlacement, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
    let (definition, membership) = (&placement.queue.definition, context.membership);
    let Ok(topology) = context.catalog.topology(&definition.vhost) else { return };
    if QueueSettings::of(definition, &topology.policies().for_queue(definition)).expires.is_some() {
        for node in membership.members().nodes.keys() {
            sessions.absent.add(placement.queue.handle.id, *node, context);
        }
    }
}

/// Whether so much waits to be written that a follower must take no more, since no publisher is throttled for its sake.
fn is_far_behind(store: &Store) -> bool {
    store.unwritten_bytes() > 8 * store.unwritten_limit_bytes()
}

fn plan<'a, 'b: 'a>(
    hosts: &'a QueueHosts,
    retreat: Retreat,
    prefers_until: Millis,
    context: &mut ClusterContext<'b>,
) -> Plan<'a> {
    Plan {
        wanted: &hosts.replicas,
        generation: hosts.generation,
        members: context.membership.members(),
        is_sound: context.now >= retreat.until && !context.store().is_failing(),
        insists_on_first: context.now < prefers_until,
    }
}
