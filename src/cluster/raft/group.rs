//! Drives one replica of one Raft group: joins the `raft` crate's state machine to the shard's log and its peer outbox.
//!
//! No Raft message leaves before the writes that it vouches for are synced. Entries are applied once each, in order,
//! and only when committed. The term, the commit index and the applied index never go back.

mod commit_timer;
mod election;
mod flow_control;
mod lagging_followers;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use protobuf::Message as _;
use raft::prelude::{ConfChange, ConfChangeType, ConfState, Entry, EntryType, Message, MessageType};
use raft::{Config, INVALID_ID, Progress, RawNode, StateRole};

use self::commit_timer::CommitTimer;
use self::flow_control::FollowerFlow;

pub use self::lagging_followers::EntryRetention;
use super::entry::new_entry;
use super::log::RaftLog;
use crate::cluster::encoding::FormatError;
use crate::cluster::peer::{CATALOG, PeerMessage, PeerOutbox};
use crate::cluster::status::{GroupFacts, PeerFacts};
use crate::id::{Millis, NEVER, NodeId, QueueId, ReplicaId};
use crate::store::{EncodedBatch, LogPosition, Store};

const APPEND_BYTES: u64 = 1 << 20;
const APPENDS_UNDER_WAY: usize = 64;

/// A `Ready` of the `raft` crate whose writes are not yet synced, and the Raft messages that must wait for that sync.
struct UnsyncedReady {
    mark: LogPosition,
    ready: u64,
    messages: Vec<Message>,
}

/// What one call of [`RaftGroup::advance`] has led to. The group's state machine must take it in, in the order of the
/// fields.
#[derive(Default)]
pub struct RaftOutput {
    /// The log has a new base, from a snapshot.
    pub is_restored: bool,
    pub committed: Vec<Entry>,
    /// This field and the next are only for log lines.
    pub has_won_election: bool,
    pub changes_made_as_leader: Vec<(ConfChangeType, ReplicaId)>,
    /// A committed change of members could not be decoded, so the group must be halted.
    is_undecodable: bool,
}

impl RaftOutput {
    /// Fails if the caller must halt the group.
    pub fn check(&self) -> Result<(), FormatError> {
        if self.is_undecodable { Err(FormatError::Invalid("a change of members")) } else { Ok(()) }
    }
}

/// This node's replica in the Raft group of one queue, or of the catalog.
pub struct RaftGroup {
    queue: QueueId,
    node: RawNode<RaftLog>,
    applied: u64,
    /// The commit index at the last check of the invariants.
    checked_commit: u64,
    unsynced: VecDeque<UnsyncedReady>,
    /// The end of the last write of the term and the vote.
    hard_state_mark: LogPosition,
    /// Until the log is synced up to here, a restart would forget the last change of members, and could wait for the
    /// vote of a replica that has left.
    members_mark: Option<LogPosition>,
    /// The term in which the other replicas take this one for their leader.
    led_term: Option<u64>,
    /// The latest term whose leader has resigned. Appends that its resignation has overtaken must not reinstate it.
    resigned_term: u64,
    /// When this replica next sends heartbeats if it leads, or else stands for election.
    timer: Millis,
    failed_elections: u32,
    /// When the leadership transfer under way is given up, or else when the pause after a failed transfer ends.
    transfer_deadline: Millis,
    failed_transfers: u32,
    /// When a leader steps down, unless it has applied an entry by then. A majority may be reachable and unable to
    /// write.
    stalls_at: Millis,
    /// By follower: when it may next be offered a snapshot.
    offers_due: BTreeMap<u64, Millis>,
    flows: BTreeMap<u64, FollowerFlow>,
    commit_timer: CommitTimer,
    random: fastrand::Rng,
    is_halted: bool,
}

impl RaftGroup {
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
            checked_commit: applied,
            unsynced: VecDeque::new(),
            hard_state_mark: LogPosition::default(),
            members_mark: None,
            led_term: None,
            resigned_term: 0,
            timer: NEVER,
            failed_elections: 0,
            transfer_deadline: NEVER,
            failed_transfers: 0,
            stalls_at: NEVER,
            offers_due: BTreeMap::new(),
            flows: BTreeMap::new(),
            commit_timer: CommitTimer::default(),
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

    pub fn commit_index(&self) -> u64 {
        self.node.raft.raft_log.committed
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

    /// Whether this replica leads, has applied all that earlier leaders committed, and is not transferring leadership.
    pub fn is_active_leader(&self) -> bool {
        self.is_leader() && self.node.raft.apply_to_current_term() && self.node.raft.lead_transferee.is_none()
    }

    pub fn may_change_members(&self) -> bool {
        self.is_active_leader() && !self.node.raft.has_pending_conf() && self.has_saved_members()
    }

    pub fn has_saved_members(&self) -> bool {
        self.members_mark.is_none()
    }

    /// All replicas of the group, including learners and this replica.
    pub fn members(&self) -> impl Iterator<Item = (ReplicaId, &Progress)> {
        self.node.raft.prs().iter().map(|(id, progress)| (ReplicaId(*id), progress))
    }

    pub fn is_voter(&self, replica: ReplicaId) -> bool {
        self.node.raft.prs().conf().voters().contains(replica.0)
    }

    /// Whether `holds` is true for the nodes of a majority of the voters, not counting `left_out` as a voter.
    pub fn is_quorum(&self, left_out: Option<ReplicaId>, holds: impl Fn(NodeId) -> bool) -> bool {
        let voters = self.members().map(|(id, _)| id).filter(|id| self.is_voter(*id) && Some(*id) != left_out);
        voters.map(|id| if holds(id.node()) { 1 } else { -1 }).sum::<i32>() > 0
    }

    /// The reachable followers, or none if this replica does not lead.
    fn followers<'a>(&'a self, peer_outbox: &'a PeerOutbox) -> impl Iterator<Item = (ReplicaId, &'a Progress)> {
        self.members().filter(|(id, _)| self.is_leader() && *id != self.me() && peer_outbox.reaches(id.node()))
    }

    pub fn facts(&self, peer_outbox: &PeerOutbox) -> GroupFacts {
        let commit_index = self.commit_index();
        let peers = self.members().map(|(id, progress)| PeerFacts {
            node: id.node(),
            is_voter: self.is_voter(id),
            is_reachable: peer_outbox.reaches(id.node()),
            lag: self.is_leader().then(|| commit_index.saturating_sub(progress.matched)),
        });
        GroupFacts {
            queue: self.queue,
            leader: self.leader(),
            term: self.term(),
            last_index: self.last_index(),
            last_written_index: self.node.raft.raft_log.persisted,
            commit_index,
            applied_index: self.applied,
            snapshot_index: self.log().base().index,
            commit_latency: self.commit_timer.latency(),
            log_bytes: self.log().bytes(),
            peers: peers.collect(),
        }
    }

    /// Appends an entry. The proposal is dropped unless this replica leads and is not transferring leadership.
    pub fn propose(&mut self, context: Vec<u8>, data: EncodedBatch) {
        if self.is_leader() {
            let entries = vec![new_entry(context, data)].into();
            let proposal = Message { msg_type: MessageType::MsgPropose, from: self.me().0, entries, ..Message::new() };
            let _ = self.node.raft.step(proposal);
        }
    }

    pub fn change_members(&mut self, change_type: ConfChangeType, replica: ReplicaId) {
        let change = ConfChange { change_type, node_id: replica.0, ..ConfChange::default() };
        let _ = self.node.propose_conf_change(Vec::new(), change);
    }

    /// Takes a Raft message from another replica.
    pub fn step(&mut self, message: Message, now: Millis) {
        let from = message.from;
        let kind = message.msg_type;
        let raft = &self.node.raft;
        // The `raft` crate would panic at these messages. A commit index beyond the log means that this node was
        // restored from a backup.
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
            self.become_leaderless();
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

    /// Does all that is due. `election_rank` is how many other replicas should stand for election before this one.
    pub fn advance(
        &mut self,
        election_rank: u64,
        now: Millis,
        store: &mut Store,
        peer_outbox: &mut PeerOutbox,
    ) -> RaftOutput {
        if self.is_halted {
            return RaftOutput::default();
        }
        while let Some(write) = self.unsynced.pop_front_if(|write| store.is_safe(write.mark)) {
            self.node.on_persist_ready(write.ready);
            self.send(write.messages, peer_outbox);
        }
        self.members_mark.take_if(|mark| store.is_safe(*mark));
        self.resume_appends(peer_outbox);
        let mut output = RaftOutput::default();
        self.take_readies(&mut output, store, peer_outbox);
        self.on_timer(election_rank, now, peer_outbox);
        self.take_readies(&mut output, store, peer_outbox);
        output.has_won_election = self.is_leader() && self.led_term != Some(self.term());
        self.announce_resignation(peer_outbox);
        if self.is_leader() {
            self.commit_timer.follow(self.last_index(), self.commit_index(), now);
        } else {
            self.commit_timer = CommitTimer::default();
        }
        self.check_invariants();
        output
    }

    fn check_invariants(&mut self) {
        let commit = self.commit_index();
        debug_assert!(commit >= self.checked_commit, "the commit index never goes back");
        debug_assert!(self.log().base().index <= self.applied, "the base covers only applied entries");
        debug_assert!(self.applied <= commit, "only committed entries are applied");
        debug_assert!(commit <= self.last_index(), "the log has every committed entry");
        self.checked_commit = commit;
    }

    /// Takes this replica out of its group until the node restarts, because it cannot apply a committed entry. To skip
    /// that entry would make this replica differ from the others.
    pub fn halt(&mut self, peer_outbox: &mut PeerOutbox) {
        self.become_leaderless();
        self.announce_resignation(peer_outbox);
        self.is_halted = true;
        self.members_mark = None;
        self.unsynced.clear();
    }

    pub fn is_halted(&self) -> bool {
        self.is_halted
    }

    /// Tells the other replicas if this one has stopped leading, since they have no election timeout to find that out.
    fn announce_resignation(&mut self, peer_outbox: &mut PeerOutbox) {
        let leading = self.is_leader().then_some(self.term());
        if let Some(term) = std::mem::replace(&mut self.led_term, leading).filter(|term| Some(*term) != leading) {
            self.flows.clear();
            for (peer, _) in self.members().filter(|(id, _)| *id != self.me()) {
                peer_outbox.send(peer.node(), self.queue, PeerMessage::Resign(self.me(), term));
            }
        }
    }

    fn take_readies(&mut self, output: &mut RaftOutput, store: &mut Store, peer_outbox: &mut PeerOutbox) {
        loop {
            if self.applied <= self.node.raft.raft_log.persisted {
                self.node.advance_apply_to(self.applied);
            }
            if !self.node.has_ready() {
                return;
            }
            let mut ready = self.node.ready();
            let state = self.node.raft.hard_state();
            store.atomically(|store| {
                let log = self.node.mut_store();
                if !ready.snapshot().is_empty() {
                    log.install(ready.snapshot(), store);
                    assert!(log.base().index >= self.applied, "a snapshot never takes the applied index back");
                    self.applied = log.base().index;
                    output.is_restored = true;
                }
                log.append(ready.take_entries(), state.commit, store);
                if ready.must_sync() && !log.has_term_and_vote_of(&state) {
                    log.set_hard_state(&state, store);
                    self.hard_state_mark = store.request_sync();
                }
            });
            // A leader's messages need not wait for the sync of its own entries, but no replica may send in a term that
            // it could forget in a crash.
            let mut messages = ready.take_messages();
            if store.is_safe(self.hard_state_mark) {
                self.send(std::mem::take(&mut messages), peer_outbox);
            }
            messages.extend(ready.take_persisted_messages());
            let number = ready.number();
            let must_sync = ready.must_sync();
            let committed = ready.take_committed_entries();
            self.node.advance_append_async(ready);
            if must_sync {
                self.unsynced.push_back(UnsyncedReady { mark: store.request_sync(), ready: number, messages });
            } else if let Some(last) = self.unsynced.back_mut() {
                // On a disk that has failed, the answers to heartbeats would pile up.
                last.messages.retain(|message| message.msg_type != MessageType::MsgHeartbeatResponse);
                last.ready = number;
                last.messages.extend(messages);
            } else {
                self.node.on_persist_ready(number);
                self.send(messages, peer_outbox);
            }
            for entry in committed {
                self.apply(entry, output, store);
            }
        }
    }

    fn apply(&mut self, entry: Entry, output: &mut RaftOutput, store: &mut Store) {
        assert_eq!(entry.index, self.applied + 1, "entries are applied once each, and in order");
        self.applied = entry.index;
        self.stalls_at = NEVER;
        if entry.entry_type == EntryType::EntryNormal {
            return output.committed.push(entry);
        }
        let Ok(change) = ConfChange::parse_from_bytes(&entry.data) else {
            output.is_undecodable = true;
            return;
        };
        // Every member refuses the same changes, so a refusal leaves them in agreement.
        if let Err(error) = self.node.apply_conf_change(&change) {
            tracing::error!(queue = self.queue.0, %error, "cannot change the members of a group");
        } else if self.is_leader() {
            output.changes_made_as_leader.push((change.change_type, ReplicaId(change.node_id)));
        }
        self.members_mark = Some(self.save_commit(store));
        if !self.node.raft.promotable() && self.node.raft.state != StateRole::Follower {
            self.become_leaderless();
        }
    }

    /// Sends Raft messages. The `raft` crate's own snapshots are dropped (see [`RaftGroup::next_lagging_follower`]),
    /// and so are the messages of a former leader that would undo its resignation.
    fn send(&mut self, messages: Vec<Message>, peer_outbox: &mut PeerOutbox) {
        for message in messages {
            let to = ReplicaId(message.to).node();
            match message.msg_type {
                _ if !peer_outbox.reaches(to) => {}
                MessageType::MsgSnapshot => {}
                MessageType::MsgAppend | MessageType::MsgHeartbeat | MessageType::MsgTimeoutNow
                    if !self.is_leader() => {}
                MessageType::MsgAppend => self.send_append(message, peer_outbox),
                MessageType::MsgHeartbeat => self.send_heartbeat(message, peer_outbox),
                _ => peer_outbox.send(to, self.queue, to_peer_message(&message)),
            }
        }
    }

    /// The position in the shard's log whose sync this replica waits for next.
    pub fn awaited(&self) -> Option<LogPosition> {
        self.unsynced.front().map(|write| write.mark).into_iter().chain(self.members_mark).min()
    }

    /// Writes the commit index. Once the returned position is synced, a restart knows every applied entry to be
    /// committed.
    pub fn save_commit(&mut self, store: &mut Store) -> LogPosition {
        let state = self.node.raft.hard_state();
        self.node.mut_store().set_hard_state(&state, store);
        store.request_sync()
    }

    /// Makes `state` the log's base as of the applied entry `index`, at which the group had these `members`.
    pub fn compact_to(&mut self, index: u64, members: ConfState, state: Bytes, store: &mut Store) {
        assert!(index <= self.applied, "the base covers only applied entries");
        store.atomically(|store| self.node.mut_store().compact(index, members, state, store));
    }

    /// The members as of the last applied entry.
    pub fn configuration(&self) -> ConfState {
        self.node.raft.prs().conf().to_conf_state()
    }

    /// Writes ahead the beginning of the state that the next compaction will have.
    pub fn write_next_base_so_far(&mut self, state: &[u8], store: &mut Store) {
        self.node.mut_store().write_next_base_so_far(state, store);
    }
}

fn to_peer_message(message: &Message) -> PeerMessage {
    PeerMessage::Raft(message.write_to_bytes().expect("it has no required fields").into())
}
