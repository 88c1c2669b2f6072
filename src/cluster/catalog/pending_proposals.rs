//! This node's changes of the catalog, from being proposed to being answered.
//!
//! Proposals are sent in the order of their numbers, and are sent again until they are decided. A proposer is answered
//! only when every node with a lease has applied the change.

use std::collections::VecDeque;

use super::state_machine::{Proposal, ProposalId};
use crate::catalog::{Catalog, Change, ProposingNode};
use crate::cluster::encoding::encode;
use crate::cluster::peer::{CATALOG, PeerMessage, PeerOutbox};
use crate::command::{Answer, Outbox, Proposer};
use crate::id::{Millis, NEVER, NodeId};
use crate::refusal::{Refusal, RefusalKind};

/// After this long without a decision, all open proposals are sent again.
const RESEND_MILLIS: u64 = 1000;

/// A proposal that this node has not yet seen in a committed entry.
struct OpenProposal {
    number: u64,
    term: Option<u64>,
    change: Change,
    proposer: Option<Proposer>,
}

/// An answer that waits until the entry `index` has been applied on every node with a lease.
struct DecidedProposal {
    index: u64,
    proposer: Proposer,
    answer: Answer,
}

/// The proposals of this node that have yet to be decided or answered.
pub struct PendingProposals {
    last: ProposalId,
    open: VecDeque<OpenProposal>,
    /// The leader, and its term, to which the open proposals have been sent.
    sent_to: Option<(NodeId, u64)>,
    /// The number of the last proposal that has been sent there.
    last_sent: u64,
    resend_at: Millis,
    /// In the order of their indexes.
    decided: VecDeque<DecidedProposal>,
}

impl PendingProposals {
    pub fn new(boot: u64) -> Self {
        Self {
            last: ProposalId { boot, number: 0 },
            open: VecDeque::new(),
            sent_to: None,
            last_sent: 0,
            resend_at: NEVER,
            decided: VecDeque::new(),
        }
    }

    pub fn next_deadline(&self) -> Millis {
        self.resend_at
    }

    pub fn resend_now(&mut self) {
        self.resend_at = 0;
    }

    /// Returns the number of the new proposal.
    pub fn add(&mut self, change: Change, proposer: Option<Proposer>) -> u64 {
        self.last.number += 1;
        self.open.push_back(OpenProposal { number: self.last.number, term: None, change, proposer });
        self.last.number
    }

    /// Adds a proposal that takes effect only if it is appended in `term`.
    pub fn add_as_leader(&mut self, change: Change, term: u64) {
        self.last.number += 1;
        self.open.push_back(OpenProposal { number: self.last.number, term: Some(term), change, proposer: None });
    }

    pub fn is_open(&self, number: u64) -> bool {
        self.open.front().is_some_and(|first| first.number <= number)
    }

    /// Sends `leader`, which comes with its term, the open proposals that it has not had.
    pub fn send(&mut self, leader: Option<(NodeId, u64)>, now: Millis, peer_outbox: &mut PeerOutbox) {
        if std::mem::replace(&mut self.sent_to, leader) != leader || now >= self.resend_at {
            self.last_sent = 0;
            self.resend_at = NEVER;
        }
        let Some((leader, _)) = leader.filter(|_| !self.open.is_empty()) else { return };
        for open in self.open.range(self.open.partition_point(|open| open.number <= self.last_sent)..) {
            let change = Change::From(
                ProposingNode { node: peer_outbox.me(), reachable: peer_outbox.reachable() },
                open.change.clone().into(),
            );
            let proposal = Proposal {
                node: peer_outbox.me(),
                id: ProposalId { number: open.number, ..self.last },
                term: open.term,
                change,
            };
            peer_outbox.send(leader, CATALOG, PeerMessage::Propose(encode(&proposal).into()));
        }
        self.last_sent = self.last.number;
        self.resend_at = self.resend_at.min(now + RESEND_MILLIS);
    }

    pub fn decide(&mut self, id: ProposalId, index: u64, answer: Answer) {
        if let Some(open) = self.open.pop_front_if(|open| id == ProposalId { number: open.number, ..self.last }) {
            if let Some(proposer) = open.proposer {
                self.decided.push_back(DecidedProposal { index, proposer, answer });
            }
            self.resend_at = NEVER;
        }
    }

    /// Answers, once the entry `index` is applied everywhere, a proposer whose change needs no entry of its own.
    pub fn answer_later(&mut self, index: u64, proposer: Proposer, answer: Answer) {
        let place = self.decided.partition_point(|decided| decided.index <= index);
        self.decided.insert(place, DecidedProposal { index, proposer, answer });
    }

    /// The snapshot at `index` covers the proposals up to `latest`, but does not tell their outcomes. Proposing them
    /// again could undo what others have changed since, so they are answered from the catalog as it is now.
    pub fn decide_by_snapshot(&mut self, latest: ProposalId, index: u64, catalog: &Catalog) {
        while let Some(open) =
            self.open.pop_front_if(|open| latest.boot == self.last.boot && open.number <= latest.number)
        {
            let Some(proposer) = open.proposer else { continue };
            let answer = match catalog.outcome_if_redundant(&open.change) {
                Some(outcome) => Answer::Changed(outcome),
                None => Answer::Refused(RefusalKind::Unavailable.because(
                    "the change was decided while this node lagged behind its cluster, and its outcome is not known",
                )),
            };
            self.answer_later(index, proposer, answer);
        }
    }

    /// Answers the proposers whose entries are at or below the index `applied_everywhere`.
    pub fn answer(&mut self, applied_everywhere: u64, outbox: &mut Outbox) {
        while let Some(decided) = self.decided.pop_front_if(|decided| decided.index <= applied_everywhere) {
            decided.proposer.answer(decided.answer, outbox);
        }
    }

    /// Answers every waiting proposer with `refusal`. Their changes may still be made.
    pub fn refuse_all(&mut self, refusal: &Refusal, outbox: &mut Outbox) {
        let undecided = self.open.iter_mut().filter_map(|open| open.proposer.take());
        for proposer in self.decided.drain(..).map(|decided| decided.proposer).chain(undecided) {
            proposer.answer(Answer::Refused(refusal.clone()), outbox);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::catalog::{Definition, VhostDefinition};
    use crate::command::Callback;
    use crate::id::ShardId;

    #[test]
    fn a_proposal_that_a_snapshot_covers_is_answered_and_never_sent_again() {
        let mut proposals = PendingProposals::new(1);
        let (tell, answers) = mpsc::channel();
        let vhost = Definition::Vhost(VhostDefinition { name: "shop".into(), ..Default::default() }.into());
        let proposer = Proposer::Operator(Callback::new(move |answer| _ = tell.send(answer)));
        let covered = proposals.add(Change::Put(vhost.clone()), Some(proposer));
        let later = proposals.add(Change::Remove(vhost), None);

        // Another node has deleted the vhost again, so the snapshot's catalog lacks it.
        proposals.decide_by_snapshot(ProposalId { boot: 1, number: covered }, 7, &Catalog::new(1, 1));
        proposals.answer(7, &mut Outbox::new(1));
        assert!(matches!(answers.try_recv(), Ok(Answer::Refused(_))));

        let mut peer_outbox = PeerOutbox::new(NodeId(1), ShardId::WRITER, 1, 1 << 20);
        proposals.send(Some((NodeId(1), 2)), 0, &mut peer_outbox);
        let sent = std::iter::from_fn(|| peer_outbox.next_own()).map(|(_, message)| match message {
            PeerMessage::Propose(bytes) => crate::cluster::encoding::decode::<Proposal>(&bytes).unwrap().id.number,
            other => panic!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(sent), [later]);
    }
}
