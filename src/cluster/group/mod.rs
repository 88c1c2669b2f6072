//! One member of one Raft group: the `raft` crate's state machine, joined to the shard's log and post.

mod flow;
mod laggards;
mod office;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use protobuf::Message as _;
use raft::prelude::{ConfChange, ConfChangeType, ConfState, Entry, EntryType, Message, MessageType};
use raft::{Config, INVALID_ID, Progress, RawNode, StateRole};

use self::flow::FollowerFlow;
use super::facts::{GroupFacts, PeerFacts};
use super::format::FormatError;
use super::letter::{CATALOG, Letter};
use super::log::RaftLog;
use super::post::Post;
use crate::id::{Millis, NEVER, NodeId, QueueId, ReplicaId};
use crate::store::{LogPosition, Store};

const APPEND_BYTES: u64 = 1 << 20;
const APPENDS_UNDER_WAY: usize = 64;

/// A write that is not yet safe, and the messages that vouch for it.
struct Unsynced {
    mark: LogPosition,
    ready: u64,
    messages: Vec<Message>,
}

/// What the group's state machine must take in, in this order.
#[derive(Default)]
pub struct Outcome {
    /// The log has a new base, from a snapshot.
    pub is_restored: bool,
    pub committed: Vec<Entry>,
    /// These two are only for the log.
    pub has_won_election: bool,
    pub changes_made_as_leader: Vec<(ConfChangeType, ReplicaId)>,
    /// A committed change of members could not be decoded, so the group must be halted.
    is_undecodable: bool,
}

impl Outcome {
    pub fn check(&self) -> Result<(), FormatError> {
        if self.is_undecodable { Err(FormatError::Invalid("a change of members")) } else { Ok(()) }
    }
}

pub struct Group {
    queue: QueueId,
    node: RawNode<RaftLog>,
    applied: u64,
    unsynced: VecDeque<Unsynced>,
    ballot_mark: LogPosition,
    /// Until this is safe, a restart would forget the last change of members, and could miss the vote of one who has left.
    members_mark: Option<LogPosition>,
    /// The term in which the others take it for their leader.
    led_term: Option<u64>,
    /// The latest term whose leader has resigned. Appends that its resignation has overtaken must not reinstate it.
    resigned_term: u64,
    /// When a leader next sends heartbeats, or another stands for election.
    timer: Millis,
    failed_elections: u32,
    /// When the handover under way is given up, or else when the pause after that ends.
    handover_ends: Millis,
    pub failed_handovers: u32,
    /// When a leader steps down, unless it has applied an entry by then. A majority may be within reach and unable to write.
    stalls_at: Millis,
    offers_due: BTreeMap<u64, Millis>,
    flows: BTreeMap<u64, FollowerFlow>,
    random: fastrand::Rng,
    is_halted: bool,
}

impl Group {
    pub fn new(queue: QueueId, me: ReplicaId, log: RaftLog, seed: u64) -> Self {
        let applied = log.base().index;
        let config = Config {
            applied,
            check_quorum: true,
            pre_vote: true,
            max_size_per_msg: APPEND_BYTES,
            max_inflight_msgs: APPENDS_UNDER_WAY,
            // Nobody waits for a queue's followers to apply an entry.
            skip_bcast_commit: queue != CATALOG,
            ..Config::new(me.0)
        };
        let node = RawNode::new(&config, log, &slog::Logger::root(slog::Discard, slog::o!()));
        Self {
            queue,
            node: node.expect("the settings are valid, and the log has been checked"),
            applied,
            unsynced: VecDeque::new(),
            ballot_mark: LogPosition::default(),
            members_mark: None,
            led_term: None,
            resigned_term: 0,
            timer: NEVER,
            failed_elections: 0,
            handover_ends: NEVER,
            failed_handovers: 0,
            stalls_at: NEVER,
            offers_due: BTreeMap::new(),
            flows: BTreeMap::new(),
            random: fastrand::Rng::with_seed(seed),
            is_halted: false,
        }
    }

    pub fn me(&self) -> ReplicaId {
        ReplicaId(self.node.raft.id)
    }

    pub fn queue(&self) -> QueueId {
        self.queue
    }

    pub fn log(&self) -> &RaftLog {
        self.node.store()
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub fn applied(&self) -> u64 {
        self.applied
    }

    pub fn last_index(&self) -> u64 {
        self.node.raft.raft_log.last_index()
    }

    pub fn leader(&self) -> Option<NodeId> {
        (self.node.raft.leader_id != INVALID_ID).then(|| ReplicaId(self.node.raft.leader_id).node())
    }

    fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    /// Whether it leads, has applied all that its predecessors committed, and is not handing over.
    pub fn is_in_charge(&self) -> bool {
        self.is_leader() && self.node.raft.apply_to_current_term() && self.node.raft.lead_transferee.is_none()
    }

    pub fn may_change_members(&self) -> bool {
        self.is_in_charge() && !self.node.raft.has_pending_conf() && self.has_saved_members()
    }

    pub fn has_saved_members(&self) -> bool {
        self.members_mark.is_none()
    }

    /// All members, learners and this one too.
    pub fn members(&self) -> impl Iterator<Item = (ReplicaId, &Progress)> {
        self.node.raft.prs().iter().map(|(id, progress)| (ReplicaId(*id), progress))
    }

    pub fn is_voter(&self, replica: ReplicaId) -> bool {
        self.node.raft.prs().conf().voters().contains(replica.0)
    }

    /// Whether `holds` for most of the voters, with `left_out` not among them.
    pub fn is_quorum(&self, left_out: Option<ReplicaId>, holds: impl Fn(NodeId) -> bool) -> bool {
        let voters = self.members().map(|(id, _)| id).filter(|id| self.is_voter(*id) && Some(*id) != left_out);
        voters.map(|id| if holds(id.node()) { 1 } else { -1 }).sum::<i32>() > 0
    }

    fn followers<'a>(&'a self, post: &'a Post) -> impl Iterator<Item = (ReplicaId, &'a Progress)> {
        self.members().filter(|(id, _)| self.is_leader() && *id != self.me() && post.reaches(id.node()))
    }

    pub fn facts(&self, post: &Post) -> GroupFacts {
        let commit_index = self.node.raft.raft_log.committed;
        let peers = self.members().map(|(id, progress)| PeerFacts {
            node: id.node(),
            is_voter: self.is_voter(id),
            is_reachable: post.reaches(id.node()),
            lag: self.is_leader().then(|| commit_index.saturating_sub(progress.matched)),
        });
        let (queue, leader, term, last_index) = (self.queue, self.leader(), self.term(), self.last_index());
        GroupFacts { queue, leader, term, last_index, commit_index, peers: peers.collect() }
    }

    /// Only a leader that is not handing over appends it.
    pub fn propose(&mut self, context: Vec<u8>, data: Vec<u8>) {
        if self.is_leader() {
            let _ = self.node.propose(context, data);
        }
    }

    pub fn change_members(&mut self, change_type: ConfChangeType, replica: ReplicaId) {
        let change = ConfChange { change_type, node_id: replica.0, ..ConfChange::default() };
        let _ = self.node.propose_conf_change(Vec::new(), change);
    }

    pub fn step(&mut self, message: Message, now: Millis) {
        let (from, kind, raft) = (message.from, message.msg_type, &self.node.raft);
        // The crate would panic at these. A commit beyond the log means that this node was restored from a backup.
        let is_untimely = kind == MessageType::MsgTimeoutNow && !self.is_synced()
            || kind == MessageType::MsgHeartbeat && message.commit > self.last_index();
        let is_outdated = self.is_early_heartbeat_response(&message)
            || matches!(kind, MessageType::MsgAppend | MessageType::MsgSnapshot) && message.term <= self.resigned_term;
        if message.to != raft.id || is_untimely || is_outdated || self.is_halted {
            return;
        }
        if kind == MessageType::MsgRequestPreVote && self.is_leader() {
            self.node.ping();
        } else if kind == MessageType::MsgRequestPreVote && from == raft.leader_id {
            self.follow_nobody();
        }
        let _ = self.node.step(message);
        if kind == MessageType::MsgRequestVote && self.node.raft.vote == from {
            self.timer = now + self.election_millis();
        }
    }

    fn is_synced(&self) -> bool {
        let log = &self.node.raft.raft_log;
        log.persisted == log.last_index() && log.applied == self.applied
    }

    /// Does what is due. `turn` is how many others should stand for election before this one.
    pub fn advance(&mut self, turn: u64, now: Millis, store: &mut Store, post: &mut Post) -> Outcome {
        if self.is_halted {
            return Outcome::default();
        }
        while let Some(write) = self.unsynced.pop_front_if(|write| store.is_safe(write.mark)) {
            self.node.on_persist_ready(write.ready);
            self.send(write.messages, post);
        }
        self.members_mark.take_if(|mark| store.is_safe(*mark));
        self.resume_appends(post);
        let mut outcome = Outcome::default();
        self.take_readies(&mut outcome, store, post);
        self.keep_time(turn, now, post);
        self.take_readies(&mut outcome, store, post);
        outcome.has_won_election = self.is_leader() && self.led_term != Some(self.term());
        self.announce_resignation(post);
        outcome
    }

    /// Takes this member out of its group until the node restarts, because it cannot apply a committed entry. To skip
    /// that entry would make this replica differ from the others.
    pub fn halt(&mut self, post: &mut Post) {
        self.follow_nobody();
        self.announce_resignation(post);
        (self.is_halted, self.members_mark) = (true, None);
        self.unsynced.clear();
    }

    pub fn is_halted(&self) -> bool {
        self.is_halted
    }

    fn announce_resignation(&mut self, post: &mut Post) {
        let leading = self.is_leader().then_some(self.term());
        if let Some(term) = std::mem::replace(&mut self.led_term, leading).filter(|term| Some(*term) != leading) {
            self.flows.clear();
            for (peer, _) in self.members().filter(|(id, _)| *id != self.me()) {
                post.send(peer.node(), self.queue, Letter::Resign(self.me(), term));
            }
        }
    }

    fn take_readies(&mut self, outcome: &mut Outcome, store: &mut Store, post: &mut Post) {
        loop {
            if self.applied <= self.node.raft.raft_log.persisted {
                self.node.advance_apply_to(self.applied);
            }
            if !self.node.has_ready() {
                return;
            }
            let (mut ready, state) = (self.node.ready(), self.node.raft.hard_state());
            store.atomically(|store| {
                let log = self.node.mut_store();
                if !ready.snapshot().is_empty() {
                    log.install(ready.snapshot(), store);
                    (self.applied, outcome.is_restored) = (log.base().index, true);
                }
                log.append(ready.take_entries(), state.commit, store);
                if ready.must_sync() && !log.has_ballot_of(&state) {
                    log.set_ballot(&state, store);
                    self.ballot_mark = store.mark();
                }
            });
            // A leader's messages need not wait for its own entries, but nobody speaks in a term that it could forget.
            let mut messages = ready.take_messages();
            if store.is_safe(self.ballot_mark) {
                self.send(std::mem::take(&mut messages), post);
            }
            messages.extend(ready.take_persisted_messages());
            let (number, must_sync, committed) = (ready.number(), ready.must_sync(), ready.take_committed_entries());
            self.node.advance_append_async(ready);
            if must_sync {
                self.unsynced.push_back(Unsynced { mark: store.mark(), ready: number, messages });
            } else if let Some(last) = self.unsynced.back_mut() {
                // On a disk that has failed these would pile up.
                last.messages.retain(|message| message.msg_type != MessageType::MsgHeartbeatResponse);
                last.ready = number;
                last.messages.extend(messages);
            } else {
                self.node.on_persist_ready(number);
                self.send(messages, post);
            }
            committed.into_iter().for_each(|entry| self.apply(entry, outcome, store));
        }
    }

    fn apply(&mut self, entry: Entry, outcome: &mut Outcome, store: &mut Store) {
        (self.applied, self.stalls_at) = (entry.index, NEVER);
        if entry.entry_type == EntryType::EntryNormal {
            return outcome.committed.push(entry);
        }
        let Ok(change) = ConfChange::parse_from_bytes(&entry.data) else {
            outcome.is_undecodable = true;
            return;
        };
        // Every member refuses the same changes, so a refusal leaves them in agreement.
        if let Err(error) = self.node.apply_conf_change(&change) {
            tracing::error!(queue = self.queue.0, %error, "cannot change the members of a group");
        } else if self.is_leader() {
            outcome.changes_made_as_leader.push((change.change_type, ReplicaId(change.node_id)));
        }
        self.members_mark = Some(self.save_commit(store));
        if !self.node.raft.promotable() && self.node.raft.state != StateRole::Follower {
            self.follow_nobody();
        }
    }

    /// The crate's own snapshots are dropped (see [`Group::next_laggard`]), and so is what would undo a resignation.
    fn send(&mut self, messages: Vec<Message>, post: &mut Post) {
        for message in messages {
            let to = ReplicaId(message.to).node();
            match message.msg_type {
                _ if !post.reaches(to) => {}
                MessageType::MsgSnapshot => {}
                MessageType::MsgAppend | MessageType::MsgHeartbeat | MessageType::MsgTimeoutNow
                    if !self.is_leader() => {}
                MessageType::MsgAppend => self.send_append(&message, post),
                MessageType::MsgHeartbeat => self.send_heartbeat(message, post),
                _ => post.send(to, self.queue, to_letter(&message)),
            }
        }
    }

    /// The write that it must next hear of.
    pub fn awaited(&self) -> Option<LogPosition> {
        self.unsynced.front().map(|write| write.mark).into_iter().chain(self.members_mark).min()
    }

    /// Returns the mark from which on a restart knows of every entry that has been applied.
    pub fn save_commit(&mut self, store: &mut Store) -> LogPosition {
        let state = self.node.raft.hard_state();
        self.node.mut_store().set_ballot(&state, store);
        store.mark()
    }

    /// Makes `state`, which all applied entries have led to, the log's base.
    pub fn compact(&mut self, state: Bytes, store: &mut Store) {
        self.compact_to(self.applied, self.configuration(), state, store);
    }

    /// The same for an earlier entry, at which the group had these `members`.
    pub fn compact_to(&mut self, index: u64, members: ConfState, state: Bytes, store: &mut Store) {
        store.atomically(|store| self.node.mut_store().compact(index, members, state, store));
    }

    /// The members as of the last applied entry.
    pub fn configuration(&self) -> ConfState {
        self.node.raft.prs().conf().to_conf_state()
    }

    /// `state` is how the state of the next compaction begins.
    pub fn write_next_base_so_far(&mut self, state: &[u8], store: &mut Store) {
        self.node.mut_store().write_next_base_so_far(state, store);
    }
}

fn to_letter(message: &Message) -> Letter {
    Letter::Raft(message.write_to_bytes().expect("it has no required fields").into())
}

pub fn parse(bytes: &Bytes) -> Option<Message> {
    Message::parse_from_carllerche_bytes(bytes).inspect_err(|error| tracing::error!(%error, "cannot decode")).ok()
}
