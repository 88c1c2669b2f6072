//! The catalog's writer in a cluster: this node's member of the group that puts all changes in order.
//!
//! A committed change reaches the shards only once a restart would know of it. So no log ever has a queue that its
//! node's catalog has not heard of.

use std::collections::VecDeque;

use super::admission::{AdmissionRefusal, PeerIntroduction, PeerPositions};
use super::events;
use super::facts::ClusterStatus;
use super::format::{Encodable, FormatError};
use super::group::{self, Group, Outcome};
use super::leases::Leases;
use super::letter::{CATALOG, Letter};
use super::levels::ReportedLevels;
use super::log::{self, RaftLog, ReplicaOwners};
use super::member::{NodeStart, ShardEvent};
use super::minutes::{CatalogCompaction, LEAST_LOG_BYTES, Minutes};
use super::post::Post;
use super::proposals::Proposals;
use super::steering::Plan;
use super::tenure::Tenure;
use crate::catalog::{Catalog, CatalogSnapshot, Change, ClusterChange, Members};
use crate::command::{Answer, Outbox, Proposer};
use crate::copies::Copies;
use crate::id::{Millis, NEVER, NodeId, ReplicaId};
use crate::refusal::{Refusal, RefusalKind};
use crate::store::{LogPosition, Store};

const REPORT_MILLIS: u64 = 250;

pub struct CatalogReplica {
    group: Group,
    minutes: Minutes,
    pub copies: Copies,
    /// The changes that no shard has yet, each with what must be safe first.
    unpublished: VecDeque<(LogPosition, Change)>,
    /// The entry that led to each version of the catalog which some shard may lack.
    unapplied: VecDeque<(u64, u64)>,
    /// The last entry that had an effect, and the last that all nodes with a lease are known to have applied.
    last_change: u64,
    everywhere: u64,
    compaction: CatalogCompaction,
    proposals: Proposals,
    /// The number of the last proposal that said that this node has returned.
    return_proposal: u64,
    tenure: Tenure,
    leases: Option<Leases>,
    levels: ReportedLevels,
    peers: PeerPositions,
    /// The term and entry of the last report, and when the next is due.
    reported: (u64, u64),
    report_at: Millis,
    announced: Members,
    /// The leader and the members that the log has last named.
    logged: (Option<NodeId>, Members),
    /// Why the node must stop, until that has been passed on as news.
    failure: Option<String>,
}

impl CatalogReplica {
    /// Writes the log of a new cluster, whose one member is `founder`.
    pub fn found(founder: NodeId, image: CatalogSnapshot, store: &mut Store) -> RaftLog {
        RaftLog::founded(
            ReplicaOwners::of_catalog().log,
            &[ReplicaId::new(founder, 0)],
            Minutes::founding(image),
            store,
        )
    }

    /// `catalog` is an empty one.
    pub fn recover(
        seat: &NodeStart,
        log: RaftLog,
        peers: PeerPositions,
        catalog: Catalog,
        shards: usize,
    ) -> Result<Self, FormatError> {
        let mut minutes = Minutes::new(catalog, seat.level);
        if log.base().index > 0 {
            minutes.restore(log.base().index, &log.base().state)?;
        }
        for entry in log.since_base(log.commit()) {
            minutes.apply(entry)?;
        }
        minutes.restart_versions();
        let (mut proposals, logged) = (Proposals::new(seat.boot), (None, members(&minutes).clone()));
        let started = ClusterChange::Started { node: seat.node, boot: seat.boot, address: seat.address.clone() };
        Ok(Self {
            group: Group::new(CATALOG, ReplicaId::new(seat.node, 0), log, seat.boot << 16 | u64::from(seat.node.0)),
            last_change: minutes.index,
            minutes,
            copies: Copies::new(shards, 0),
            unpublished: VecDeque::new(),
            unapplied: VecDeque::new(),
            everywhere: 0,
            compaction: CatalogCompaction::default(),
            tenure: Tenure::new(proposals.add(Change::Cluster(started), None)),
            proposals,
            return_proposal: 0,
            leases: None,
            levels: ReportedLevels::default(),
            peers,
            reported: (0, 0),
            report_at: 0,
            announced: Members::default(),
            logged,
            failure: None,
        })
    }

    pub fn catalog(&self) -> &Catalog {
        &self.minutes.catalog
    }

    pub(super) fn standing(&self, now: Millis, post: &Post) -> ClusterStatus {
        ClusterStatus {
            has_lease: self.tenure.has_lease(now),
            reachable: post.reachable(),
            catalog: self.group.facts(post),
        }
    }

    pub(super) fn objection_to(&self, peer: &PeerIntroduction) -> Option<AdmissionRefusal> {
        self.peers.objection_to(peer, self.minutes.membership())
    }

    /// Whether this node has caught up with the catalog, and votes in its group.
    pub(super) fn is_ready(&self, now: Millis) -> bool {
        self.tenure.has_lease(now) && self.group.is_voter(self.group.me()) && self.unapplied.is_empty()
    }

    pub(super) fn propose(&mut self, change: Change, proposer: Proposer, now: Millis, outbox: &mut Outbox) {
        if change.level() > self.minutes.membership().level() {
            return proposer.answer(Answer::Refused(needs_upgrade()), outbox);
        }
        match self.minutes.catalog.foresee(&change).filter(|_| self.tenure.has_lease(now)) {
            Some(outcome) => self.proposals.answer_later(self.last_change, proposer, Answer::Changed(outcome)),
            // A queue that has ended must be forgotten sooner or later.
            None if self.tenure.is_cut_off && !matches!(proposer, Proposer::Queue(..)) => {
                proposer.answer(Answer::Refused(no_majority()), outbox);
            }
            None => _ = self.proposals.add(change, Some(proposer)),
        }
    }

    pub(super) fn receive(&mut self, from: NodeId, letter: Letter, now: Millis, outbox: &mut Outbox, post: &mut Post) {
        match letter {
            Letter::Raft(bytes) => group::parse(&bytes).into_iter().for_each(|message| self.group.step(message, now)),
            Letter::Resign(leader, term) => self.group.take_resignation(leader, term),
            Letter::Propose(proposal) => self.group.propose(Vec::new(), proposal.into()),
            Letter::Synced { boot, token, shard, count } => self.peers.note(from, (boot, token), shard, count, now),
            Letter::Report { term, applied, sent_at, level } => {
                self.levels.note(from, level);
                let is_member = members(&self.minutes).nodes.contains_key(&from);
                if let Some(leases) =
                    self.leases.as_mut().filter(|it| is_member && it.term == term && term == self.group.term())
                {
                    let is_current = leases.take_report(from, applied, now);
                    if is_current && self.group.is_quorum(None, |node| leases.has_heard_lately(node, now)) {
                        post.send(from, CATALOG, Letter::Grant(sent_at));
                    }
                    post.send(from, CATALOG, Letter::Everywhere(leases.everywhere));
                }
            }
            Letter::Grant(asked_at) if !self.proposals.is_open(self.tenure.awaits) => {
                self.tenure.renew(asked_at, now, outbox)
            }
            Letter::Everywhere(index) => self.everywhere = self.everywhere.max(index),
            _ => {}
        }
    }

    pub(super) fn doubt(&mut self, node: NodeId, post: &Post) {
        if self.group.leader() == Some(node) {
            self.proposals.resend_at = 0;
        }
        self.levels.forget(node);
        self.group.doubt(node, post);
    }

    pub(super) fn next_deadline(&self, store: &Store) -> Millis {
        if self.group.is_halted() {
            return NEVER;
        }
        let awaited = self.group.awaited().into_iter().chain(self.unpublished.front().map(|(mark, _)| *mark));
        let has_work = self.minutes.catalog.needs_sweep() || self.compaction.can_go_on(store);
        if has_work || awaited.min().is_some_and(|mark| store.is_safe(mark)) {
            return 0;
        }
        let deadlines =
            [self.report_at, self.proposals.resend_at, self.tenure.cut_off_at(), self.peers.next_deadline()];
        deadlines.into_iter().fold(self.group.next_deadline(), Millis::min)
    }

    pub(super) fn run(
        &mut self,
        is_stopping: bool,
        now: Millis,
        store: &mut Store,
        outbox: &mut Outbox,
        post: &mut Post,
    ) {
        if !self.group.is_halted() {
            self.deliberate(now, store, post);
        }
        if self.group.is_halted() {
            return self.proposals.refuse_all(&no_majority(), outbox);
        }
        outbox.charge(self.minutes.sweep());
        outbox.charge(self.compaction.run(&mut self.group, &mut self.minutes, now, store, post));
        self.group.release(self.group.log().bytes() < 16 * LEAST_LOG_BYTES, post);
        while let Some((_, change)) = self.unpublished.pop_front_if(|(mark, _)| store.is_safe(*mark)) {
            self.copies.publish(change, outbox);
        }
        while self.unapplied.pop_front_if(|(version, _)| *version <= self.copies.least_version()).is_some() {}
        let applied = self.unapplied.front().map_or(self.group.applied(), |(_, index)| index - 1);
        self.lead(now, post);
        self.log_changes();
        self.peers.save_if_due(is_stopping, now, members(&self.minutes), store);
        if now >= self.tenure.cut_off_at() {
            self.tenure.cut_off(outbox);
            self.tenure.awaits = self.proposals.add(Change::Cluster(ClusterChange::Evict(post.me)), None);
        }
        self.announce_return(now, post.me);
        let leader = self.group.leader();
        if std::mem::replace(&mut self.reported, (self.group.term(), applied)) != self.reported || now >= self.report_at
        {
            self.report_at = now + REPORT_MILLIS;
            leader.inspect(|it| {
                post.send(
                    *it,
                    CATALOG,
                    Letter::Report { term: self.group.term(), applied, sent_at: now, level: self.minutes.level() },
                )
            });
        }
        self.proposals.send(leader.map(|node| (node, self.group.term())), now, post);
        // A node that stops does not wait for one that has stopped just before it.
        self.proposals.answer(if is_stopping { applied } else { applied.min(self.everywhere) }, outbox);
        if self.tenure.is_cut_off || is_stopping && !self.group.is_quorum(None, |node| post.reaches(node)) {
            self.proposals.refuse_all(&no_majority(), outbox);
        }
    }

    fn announce_return(&mut self, now: Millis, me: NodeId) {
        let is_evicted = !self.minutes.membership().may_have_clients(me) && !members(&self.minutes).has_removed(me);
        if is_evicted && self.tenure.has_lease(now) && !self.proposals.is_open(self.return_proposal) {
            self.return_proposal = self.proposals.add(Change::Cluster(ClusterChange::Return(me)), None);
        }
    }

    /// Moves the group on, and applies what it has committed.
    fn deliberate(&mut self, now: Millis, store: &mut Store, post: &mut Post) {
        let wanted = Vec::from_iter(members(&self.minutes).nodes.keys().map(|node| ReplicaId::new(*node, 0)));
        let plan = Plan {
            wanted: &wanted,
            generation: 0,
            members: members(&self.minutes),
            is_sound: !store.is_failing(),
            insists_on_first: false,
        };
        match plan.successor(&self.group, post) {
            Some(successor) => self.group.hand_over(successor, now),
            None => plan.steer(&mut self.group, post),
        }
        let outcome = self.group.advance(plan.turn(self.group.me(), post), now, store, post);
        events::log_outcome(&outcome, &self.group, self.minutes.membership());
        let changes = match self.apply(&outcome, post.me) {
            Ok(changes) => changes,
            Err(error) => {
                self.failure = Some(format!("cannot decode an entry of the cluster's catalog: {error}"));
                return self.group.halt(post);
            }
        };
        if !changes.is_empty() {
            let (mark, before) = (self.group.save_commit(store), self.minutes.catalog.version() - changes.len() as u64);
            for (version, (index, change)) in (before + 1..).zip(changes) {
                self.unpublished.push_back((mark, change));
                self.unapplied.push_back((version, index));
                self.last_change = index;
            }
        }
    }

    /// Returns the changes that had an effect, each with the index of its entry.
    fn apply(&mut self, outcome: &Outcome, me: NodeId) -> Result<Vec<(u64, Change)>, FormatError> {
        outcome.check()?;
        let (base, mut changes) = (self.group.log().base(), Vec::new());
        if outcome.is_restored {
            self.compaction.abandon();
            changes.push((base.index, self.minutes.restore(base.index, &base.state)?));
            self.proposals.decide_by_snapshot(self.minutes.latest_of(me), base.index, &self.minutes.catalog);
        }
        for entry in &outcome.committed {
            self.compaction.log_bytes += log::weight(entry);
            let Some(decision) = self.minutes.apply(entry)? else { continue };
            changes.extend(decision.change.map(|change| (entry.index, change)));
            if decision.node == me {
                self.proposals.decide(decision.stamp, entry.index, decision.answer);
            }
        }
        Ok(changes)
    }

    /// Keeps the leases, if this node leads.
    fn lead(&mut self, now: Millis, post: &mut Post) {
        let (members, term, applied) = (members(&self.minutes), self.group.term(), self.group.applied());
        self.leases.take_if(|leases| leases.term != term || self.group.leader() != Some(post.me));
        if self.leases.is_none() && self.group.is_in_charge() {
            self.leases = Some(Leases::new(term, applied, members, now));
        }
        let Some(leases) = &mut self.leases else { return };
        if leases.review(applied, members, now) {
            post.reachable()
                .into_iter()
                .for_each(|node| post.send(node, CATALOG, Letter::Everywhere(leases.everywhere)));
        }
        if let Some(node) = self.group.is_in_charge().then(|| leases.next_to_evict(now)).flatten() {
            self.proposals.add_as_leader(Change::Cluster(ClusterChange::Evict(node)), term);
        }
        if let Some(level) = self.levels.next_raise(term, self.minutes.membership()) {
            tracing::info!(%level, "every member has a higher format level: the cluster goes up to it");
            self.proposals.add_as_leader(Change::Cluster(ClusterChange::RaiseLevel(level)), term);
        }
    }

    fn log_changes(&mut self) {
        let (leader, members) = (self.group.leader(), members(&self.minutes));
        if *members != self.logged.1 {
            events::log_membership(&self.logged.1, members);
            self.logged.1 = members.clone();
        }
        // A new node has a leader before it knows that leader's name.
        if leader != self.logged.0 && !members.nodes.is_empty() {
            events::log_catalog_leader(leader, self.group.term(), members);
            self.logged.0 = leader;
        }
    }

    /// A node that has been removed stays in contact for as long as the group may need its vote.
    pub(super) fn next_news(&mut self) -> Option<ShardEvent> {
        if self.group.is_halted() {
            return self.failure.take().map(ShardEvent::Failed);
        }
        let members = members(&self.minutes);
        let needs_former =
            || !self.group.has_saved_members() || self.group.members().any(|(id, _)| members.has_removed(id.node()));
        if *members != self.announced && !needs_former() {
            self.announced = members.clone();
            return Some(ShardEvent::Members(members.clone()));
        }
        None
    }
}

fn members(minutes: &Minutes) -> &Members {
    minutes.membership().members()
}

fn needs_upgrade() -> Refusal {
    RefusalKind::Conflict
        .because("this needs a newer springhare on every member of the cluster; upgrade or forget those that lack it")
}

fn no_majority() -> Refusal {
    RefusalKind::Disconnected.because("this node cannot reach a majority of its cluster")
}
