//! The catalog's writer in a cluster: this node's replica in the Raft group that orders all changes of the catalog.
//!
//! A committed change reaches the shards only once a restart would know that it is committed. So no shard's log ever
//! has a queue that its node's catalog has not heard of.

use std::collections::VecDeque;

use super::compaction::{CatalogCompaction, LEAST_LOG_BYTES};
use super::granted_leases::GrantedLeases;
use super::node_lease::NodeLease;
use super::pending_proposals::PendingProposals;
use super::reported_levels::ReportedLevels;
use super::state_machine::CatalogStateMachine;
use crate::catalog::{Catalog, CatalogSnapshot, Change, ClusterChange, FormatLevel, Members, StreamAddresses};
use crate::cluster::encoding::{Encodable, FormatError};
use crate::cluster::peer::{
    AdmissionRefusal, CATALOG, NodeStart, PeerIntroduction, PeerMessage, PeerOutbox, PeerPositions, ShardEvent,
};
use crate::cluster::raft::{
    EntryRetention, RaftGroup, RaftLog, RaftOutput, ReconfigurationPlan, ReplicaOwners, entry_bytes,
    log_catalog_leader, log_membership, log_output, parse_raft_message,
};
use crate::cluster::status::ClusterStatus;
use crate::command::{Answer, Outbox, Proposer};
use crate::copies::CatalogCopies;
use crate::id::{Millis, NEVER, NodeId, ReplicaId};
use crate::refusal::{Refusal, RefusalKind};
use crate::store::EncodedBatch;
use crate::store::{LogPosition, Store};

/// The longest time between two reports to the leader, each of which asks for a lease.
const REPORT_MILLIS: u64 = 250;

/// A committed change that is not sent to the shards before the log is synced up to `mark`.
struct AppliedChange {
    mark: LogPosition,
    change: Change,
}

/// A version of the catalog that some shard may still lack.
struct UnappliedVersion {
    version: u64,
    /// The index up to which a shard has applied the log once it has the version before this one.
    applied_before: u64,
}

/// Proposes this node's changes of the catalog, applies the committed ones, and keeps the node's lease.
pub struct CatalogReplica {
    group: RaftGroup,
    state_machine: CatalogStateMachine,
    /// Sends committed changes to the shards, and knows how far each has applied them.
    pub copies: CatalogCopies,
    unpublished: VecDeque<AppliedChange>,
    unapplied: VecDeque<UnappliedVersion>,
    /// The index of the last entry that changed the catalog.
    last_change: u64,
    /// The index up to which all nodes with a lease are known to have applied the log.
    applied_everywhere: u64,
    compaction: CatalogCompaction,
    proposals: PendingProposals,
    /// The number of the last proposal that announced this node's return after an eviction.
    return_proposal: u64,
    /// Where clients of the stream protocol reach this node, and the number of the last proposal that said so.
    stream_addresses: StreamAddresses,
    address_proposal: u64,
    lease: NodeLease,
    /// The leases of all nodes, while this node is the leader.
    leases: Option<GrantedLeases>,
    levels: ReportedLevels,
    peers: PeerPositions,
    /// The term and the applied index in the last report to the leader.
    reported: (u64, u64),
    report_at: Millis,
    /// The members in the last [`ShardEvent::Members`].
    announced: Members,
    /// The leader and the members that log lines have last named.
    logged_leader: Option<NodeId>,
    logged_members: Members,
    /// Why the node must stop, until that has been passed on as a [`ShardEvent::Failed`].
    failure: Option<String>,
    is_stopping: bool,
}

impl CatalogReplica {
    /// Writes the log of a new cluster, whose one member is `founder`.
    pub fn found(founder: NodeId, image: CatalogSnapshot, store: &mut Store) -> RaftLog {
        RaftLog::founded(
            ReplicaOwners::of_catalog().log,
            &[ReplicaId::new(founder, 0)],
            CatalogStateMachine::founding(image),
            store,
        )
    }

    /// Rebuilds the catalog from the committed entries of `log`. `catalog` must be empty.
    pub fn recover(
        start: &NodeStart,
        log: RaftLog,
        peers: PeerPositions,
        catalog: Catalog,
        shards: usize,
    ) -> Result<Self, FormatError> {
        let mut state_machine = CatalogStateMachine::new(catalog, start.level);
        if log.base().index > 0 {
            state_machine.restore(log.base().index, &log.base().state)?;
        }
        for entry in log.since_base(log.commit()) {
            state_machine.apply(entry)?;
        }
        state_machine.restart_versions();
        let mut proposals = PendingProposals::new(start.boot);
        let logged_members = members(&state_machine).clone();
        let started = ClusterChange::Started { node: start.node, boot: start.boot, address: start.address.clone() };
        Ok(Self {
            group: RaftGroup::new(
                CATALOG,
                ReplicaId::new(start.node, 0),
                log,
                start.boot << 16 | u64::from(start.node.0),
            ),
            last_change: state_machine.index,
            state_machine,
            copies: CatalogCopies::new(shards, 0),
            unpublished: VecDeque::new(),
            unapplied: VecDeque::new(),
            applied_everywhere: 0,
            compaction: CatalogCompaction::default(),
            lease: NodeLease::new(proposals.add(Change::Cluster(started), None)),
            proposals,
            return_proposal: 0,
            stream_addresses: StreamAddresses::default(),
            address_proposal: 0,
            leases: None,
            levels: ReportedLevels::default(),
            peers,
            reported: (0, 0),
            report_at: 0,
            announced: Members::default(),
            logged_leader: None,
            logged_members,
            failure: None,
            is_stopping: false,
        })
    }

    pub fn catalog(&self) -> &Catalog {
        &self.state_machine.catalog
    }

    pub fn set_stream_addresses(&mut self, addresses: StreamAddresses) {
        self.stream_addresses = addresses;
    }

    pub fn begin_stopping(&mut self) {
        self.is_stopping = true;
    }

    pub fn status(&self, now: Millis, peer_outbox: &PeerOutbox) -> ClusterStatus {
        ClusterStatus {
            has_lease: self.lease.has_lease(now),
            reachable: peer_outbox.reachable(),
            catalog: self.group.facts(peer_outbox),
        }
    }

    pub fn admission_refusal(&self, peer: &PeerIntroduction) -> Option<AdmissionRefusal> {
        self.peers.admission_refusal(peer, self.state_machine.membership())
    }

    /// Whether this node has caught up with the catalog, and votes in its group.
    pub fn is_ready(&self, now: Millis) -> bool {
        self.lease.has_lease(now) && self.group.is_voter(self.group.me()) && self.unapplied.is_empty()
    }

    /// Proposes a change. `proposer` is answered once every node with a lease has applied the change.
    pub fn propose(&mut self, change: Change, proposer: Proposer, now: Millis, outbox: &mut Outbox) {
        if change.level() > self.state_machine.membership().level() {
            return proposer.answer(Answer::Refused(needs_upgrade()), outbox);
        }
        match self.state_machine.catalog.outcome_if_redundant(&change).filter(|_| self.lease.has_lease(now)) {
            Some(outcome) => self.proposals.answer_later(self.last_change, proposer, Answer::Changed(outcome)),
            // The deletion of a queue and the end of a session must reach the catalog sooner or later.
            None if self.lease.is_cut_off() && !matches!(proposer, Proposer::Queue(..) | Proposer::Broker) => {
                proposer.answer(Answer::Refused(no_majority()), outbox);
            }
            None => _ = self.proposals.add(change, Some(proposer)),
        }
    }

    pub fn receive(
        &mut self,
        from: NodeId,
        message: PeerMessage,
        now: Millis,
        outbox: &mut Outbox,
        peer_outbox: &mut PeerOutbox,
    ) {
        match message {
            PeerMessage::Raft(bytes) => {
                if let Some(message) = parse_raft_message(&bytes) {
                    self.group.step(message, now);
                }
            }
            PeerMessage::Resign(leader, term) => self.group.on_resignation(leader, term),
            PeerMessage::Propose(proposal) => {
                self.group.propose(Vec::new(), EncodedBatch { bytes: proposal.into(), body: None })
            }
            PeerMessage::Synced { boot, token, shard, count } => {
                self.peers.record(from, boot, token, shard, count, now)
            }
            PeerMessage::Report { term, applied, sent_at, level } => {
                self.levels.record(from, level);
                let is_member = members(&self.state_machine).nodes.contains_key(&from);
                if let Some(leases) = self
                    .leases
                    .as_mut()
                    .filter(|leases| is_member && leases.term() == term && term == self.group.term())
                {
                    let is_current = leases.take_report(from, applied, now);
                    if is_current && self.group.is_quorum(None, |node| leases.has_heard_lately(node, now)) {
                        peer_outbox.send(from, CATALOG, PeerMessage::GrantLease(sent_at));
                    }
                    peer_outbox.send(from, CATALOG, PeerMessage::AppliedEverywhere(leases.applied_everywhere()));
                }
            }
            PeerMessage::GrantLease(asked_at) if !self.proposals.is_open(self.lease.awaited_proposal()) => {
                self.lease.renew(asked_at, now, outbox)
            }
            PeerMessage::AppliedEverywhere(index) => self.applied_everywhere = self.applied_everywhere.max(index),
            _ => {}
        }
    }

    /// Peer messages to or from `node` may have been lost, or `node` has connected or disconnected.
    pub fn on_link_change(&mut self, node: NodeId, peer_outbox: &PeerOutbox) {
        if self.group.leader() == Some(node) {
            self.proposals.resend_now();
        }
        self.levels.forget(node);
        self.group.on_link_change(node, peer_outbox);
    }

    pub fn next_deadline(&self, store: &Store) -> Millis {
        if self.group.is_halted() {
            return NEVER;
        }
        let awaited = self.group.awaited().into_iter().chain(self.unpublished.front().map(|first| first.mark));
        let has_work = self.state_machine.catalog.needs_cleanup() || self.compaction.can_continue(store);
        if has_work || awaited.min().is_some_and(|mark| store.is_safe(mark)) {
            return 0;
        }
        let deadlines =
            [self.report_at, self.proposals.next_deadline(), self.lease.cut_off_at(), self.peers.next_deadline()];
        deadlines.into_iter().fold(self.group.next_deadline(), Millis::min)
    }

    /// Does the work of one turn.
    pub fn run(&mut self, now: Millis, store: &mut Store, outbox: &mut Outbox, peer_outbox: &mut PeerOutbox) {
        if !self.group.is_halted() {
            self.advance_group(now, store, peer_outbox);
        }
        if self.group.is_halted() {
            return self.proposals.refuse_all(&no_majority(), outbox);
        }
        outbox.charge(self.state_machine.sweep());
        outbox.charge(self.compaction.run(&mut self.group, &mut self.state_machine, now, store, peer_outbox));
        let has_room = self.group.log().bytes() < 16 * LEAST_LOG_BYTES;
        self.group.release(if has_room { EntryRetention::ForFollowers } else { EntryRetention::None }, peer_outbox);
        let applied = self.publish_to_shards(store, outbox);
        self.lead(now, peer_outbox);
        self.log_changes();
        if self.is_stopping {
            self.peers.save_if_changed(members(&self.state_machine), store);
        } else {
            self.peers.save_if_due(now, members(&self.state_machine), store);
        }
        if now >= self.lease.cut_off_at() {
            let eviction = self.proposals.add(Change::Cluster(ClusterChange::Evict(peer_outbox.me())), None);
            self.lease.cut_off(eviction, outbox);
        }
        self.announce_return(now, peer_outbox.me());
        self.advertise(now, peer_outbox.me());
        self.report_to_leader(applied, now, peer_outbox);
        self.proposals.send(self.group.leader().map(|node| (node, self.group.term())), now, peer_outbox);
        // A node that stops does not wait for one that has stopped just before it.
        self.proposals.answer(if self.is_stopping { applied } else { applied.min(self.applied_everywhere) }, outbox);
        if self.lease.is_cut_off() || self.is_stopping && !self.group.is_quorum(None, |node| peer_outbox.reaches(node))
        {
            self.proposals.refuse_all(&no_majority(), outbox);
        }
    }

    /// Sends the shards the changes whose commit is synced. Returns the index up to which all shards have applied the
    /// log.
    fn publish_to_shards(&mut self, store: &Store, outbox: &mut Outbox) -> u64 {
        while let Some(unpublished) = self.unpublished.pop_front_if(|first| store.is_safe(first.mark)) {
            self.copies.publish(unpublished.change, outbox);
        }
        while self.unapplied.pop_front_if(|first| first.version <= self.copies.least_version()).is_some() {}
        self.unapplied.front().map_or(self.group.applied(), |first| first.applied_before)
    }

    fn report_to_leader(&mut self, applied: u64, now: Millis, peer_outbox: &mut PeerOutbox) {
        let term = self.group.term();
        if self.reported == (term, applied) && now < self.report_at {
            return;
        }
        self.reported = (term, applied);
        self.report_at = now + REPORT_MILLIS;
        if let Some(leader) = self.group.leader() {
            peer_outbox.send(
                leader,
                CATALOG,
                PeerMessage::Report { term, applied, sent_at: now, level: self.state_machine.level() },
            );
        }
    }

    fn announce_return(&mut self, now: Millis, me: NodeId) {
        let is_evicted =
            !self.state_machine.membership().may_have_clients(me) && !members(&self.state_machine).has_removed(me);
        if is_evicted && self.lease.has_lease(now) && !self.proposals.is_open(self.return_proposal) {
            self.return_proposal = self.proposals.add(Change::Cluster(ClusterChange::Return(me)), None);
        }
    }

    /// Puts this node's stream addresses into the catalog, as soon as the cluster's format level allows it.
    fn advertise(&mut self, now: Millis, me: NodeId) {
        let membership = self.state_machine.membership();
        if *membership.stream_addresses(me).unwrap_or(&StreamAddresses::default()) != self.stream_addresses
            && membership.level() >= FormatLevel::WITH_STREAMS
            && !membership.members().has_removed(me)
            && self.lease.has_lease(now)
            && !self.proposals.is_open(self.address_proposal)
        {
            let change = ClusterChange::Advertise(me, self.stream_addresses.clone());
            self.address_proposal = self.proposals.add(Change::Cluster(change), None);
        }
    }

    /// Drives the Raft group, and applies the entries that it has committed.
    fn advance_group(&mut self, now: Millis, store: &mut Store, peer_outbox: &mut PeerOutbox) {
        let wanted = Vec::from_iter(members(&self.state_machine).nodes.keys().map(|node| ReplicaId::new(*node, 0)));
        let plan = ReconfigurationPlan {
            wanted: &wanted,
            generation: 0,
            members: members(&self.state_machine),
            is_disk_healthy: !store.is_failing(),
            prefers_first: false,
        };
        match plan.successor(&self.group, peer_outbox) {
            Some(successor) => self.group.transfer_leadership(successor, now),
            None => plan.reconfigure(&mut self.group, peer_outbox),
        }
        let applied_so_far = self.group.applied();
        let output = self.group.advance(plan.election_rank(self.group.me(), peer_outbox), now, store, peer_outbox);
        log_output(&output, &self.group, self.state_machine.membership());
        let changes = match self.apply(&output, peer_outbox.me()) {
            Ok(changes) => changes,
            Err(error) => {
                self.failure = Some(format!("cannot decode an entry of the cluster's catalog: {error}"));
                return self.group.halt(peer_outbox);
            }
        };
        if !changes.is_empty() {
            let mark = self.group.save_commit(store);
            let version_before = self.state_machine.catalog.version() - changes.len() as u64;
            for (version, (index, change)) in (version_before + 1..).zip(changes) {
                debug_assert!(index > self.last_change, "the catalog's changes are applied in the order of the log");
                self.unpublished.push_back(AppliedChange { mark, change });
                // A snapshot stands for many entries, and a shard has none of them until it has all.
                let is_snapshot = output.is_restored && version == version_before + 1;
                let applied_before = if is_snapshot { applied_so_far } else { index - 1 };
                self.unapplied.push_back(UnappliedVersion { version, applied_before });
                self.last_change = index;
            }
        }
    }

    /// Returns the changes that had an effect, each with the index of its entry.
    fn apply(&mut self, output: &RaftOutput, me: NodeId) -> Result<Vec<(u64, Change)>, FormatError> {
        output.check()?;
        let base = self.group.log().base();
        let mut changes = Vec::new();
        if output.is_restored {
            self.compaction.abandon();
            changes.push((base.index, self.state_machine.restore(base.index, &base.state)?));
            self.proposals.decide_by_snapshot(
                self.state_machine.latest_of(me),
                base.index,
                &self.state_machine.catalog,
            );
        }
        for entry in &output.committed {
            self.compaction.count_applied(entry_bytes(entry));
            let Some(decision) = self.state_machine.apply(entry)? else { continue };
            if let Some(change) = decision.change {
                changes.push((entry.index, change));
            }
            if decision.node == me {
                self.proposals.decide(decision.id, entry.index, decision.answer);
            }
        }
        Ok(changes)
    }

    /// Does the leader's work, if this node leads: keeps the leases, evicts lost nodes and raises the format level.
    fn lead(&mut self, now: Millis, peer_outbox: &mut PeerOutbox) {
        let members = members(&self.state_machine);
        let term = self.group.term();
        let applied = self.group.applied();
        self.leases.take_if(|leases| leases.term() != term || self.group.leader() != Some(peer_outbox.me()));
        if self.leases.is_none() && self.group.is_active_leader() {
            self.leases = Some(GrantedLeases::new(term, applied, members, now));
        }
        let Some(leases) = &mut self.leases else { return };
        if leases.update(applied, members, now) {
            for node in peer_outbox.reachable() {
                peer_outbox.send(node, CATALOG, PeerMessage::AppliedEverywhere(leases.applied_everywhere()));
            }
        }
        if self.group.is_active_leader()
            && let Some(node) = leases.next_to_evict(now)
        {
            self.proposals.add_as_leader(Change::Cluster(ClusterChange::Evict(node)), term);
        }
        if let Some(level) = self.levels.next_raise(term, self.state_machine.membership()) {
            tracing::info!(%level, "every member has a higher format level: the cluster goes up to it");
            self.proposals.add_as_leader(Change::Cluster(ClusterChange::RaiseLevel(level)), term);
        }
    }

    fn log_changes(&mut self) {
        let leader = self.group.leader();
        let members = members(&self.state_machine);
        if *members != self.logged_members {
            log_membership(&self.logged_members, members);
            self.logged_members = members.clone();
        }
        // A new node has a leader before it knows that leader's name.
        if leader != self.logged_leader && !members.nodes.is_empty() {
            log_catalog_leader(leader, self.group.term(), members);
            self.logged_leader = leader;
        }
    }

    /// Returns a failure or a change of members for the links' threads. A removal is held back for as long as the group
    /// may need the vote of the removed node, so that the link to that node stays up.
    pub fn next_event(&mut self) -> Option<ShardEvent> {
        if self.group.is_halted() {
            return self.failure.take().map(ShardEvent::Failed);
        }
        let members = members(&self.state_machine);
        let needs_former =
            || !self.group.has_saved_members() || self.group.members().any(|(id, _)| members.has_removed(id.node()));
        if *members != self.announced && !needs_former() {
            self.announced = members.clone();
            return Some(ShardEvent::Members(members.clone()));
        }
        None
    }
}

fn members(state_machine: &CatalogStateMachine) -> &Members {
    state_machine.membership().members()
}

fn needs_upgrade() -> Refusal {
    RefusalKind::Conflict
        .because("this needs a newer springhare on every member of the cluster; upgrade or forget those that lack it")
}

fn no_majority() -> Refusal {
    RefusalKind::Disconnected.because("this node cannot reach a majority of its cluster")
}
