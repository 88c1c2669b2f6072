//! This node's changes of the catalog, from being proposed to being answered.

use std::collections::VecDeque;

use super::format::encode;
use super::letter::{CATALOG, Letter};
use super::minutes::{Proposal, Stamp};
use super::post::Post;
use crate::catalog::{Catalog, Change, ProposingNode};
use crate::command::{Answer, Outbox, Proposer};
use crate::id::{Millis, NEVER, NodeId};
use crate::refusal::{Refusal, RefusalKind};

/// After this long without a decision, all that is open is sent again.
const RESEND_MILLIS: u64 = 1000;

struct Open {
    number: u64,
    term: Option<u64>,
    change: Change,
    proposer: Option<Proposer>,
}

pub struct Proposals {
    last: Stamp,
    open: VecDeque<Open>,
    /// The leader and term that they have been sent to, and the last that has been.
    sent_to: Option<(NodeId, u64)>,
    last_sent: u64,
    pub resend_at: Millis,
    /// Each with the entry that must have been applied everywhere.
    decided: VecDeque<(u64, Proposer, Answer)>,
}

impl Proposals {
    pub fn new(boot: u64) -> Self {
        let (open, sent_to, last_sent, decided) = Default::default();
        Self { last: Stamp { boot, number: 0 }, open, sent_to, last_sent, resend_at: NEVER, decided }
    }

    /// Returns its number.
    pub fn add(&mut self, change: Change, proposer: Option<Proposer>) -> u64 {
        self.last.number += 1;
        self.open.push_back(Open { number: self.last.number, term: None, change, proposer });
        self.last.number
    }

    pub fn add_as_leader(&mut self, change: Change, term: u64) {
        self.last.number += 1;
        self.open.push_back(Open { number: self.last.number, term: Some(term), change, proposer: None });
    }

    pub fn is_open(&self, number: u64) -> bool {
        self.open.front().is_some_and(|first| first.number <= number)
    }

    pub fn send(&mut self, leader: Option<(NodeId, u64)>, now: Millis, post: &mut Post) {
        if std::mem::replace(&mut self.sent_to, leader) != leader || now >= self.resend_at {
            (self.last_sent, self.resend_at) = (0, NEVER);
        }
        let Some((leader, _)) = leader.filter(|_| !self.open.is_empty()) else { return };
        for open in self.open.range(self.open.partition_point(|open| open.number <= self.last_sent)..) {
            let change =
                Change::From(ProposingNode { node: post.me, reachable: post.reachable() }, open.change.clone().into());
            let proposal =
                Proposal { node: post.me, stamp: Stamp { number: open.number, ..self.last }, term: open.term, change };
            post.send(leader, CATALOG, Letter::Propose(encode(&proposal).into()));
        }
        (self.last_sent, self.resend_at) = (self.last.number, self.resend_at.min(now + RESEND_MILLIS));
    }

    pub fn decide(&mut self, stamp: Stamp, index: u64, answer: Answer) {
        if let Some(open) = self.open.pop_front_if(|open| stamp == Stamp { number: open.number, ..self.last }) {
            self.decided.extend(open.proposer.map(|proposer| (index, proposer, answer)));
            self.resend_at = NEVER;
        }
    }

    /// For a change that needs no entry.
    pub fn answer_later(&mut self, index: u64, proposer: Proposer, answer: Answer) {
        self.decided.insert(self.decided.partition_point(|(other, ..)| *other <= index), (index, proposer, answer));
    }

    /// The snapshot at `index` covers the proposals up to `latest`, but does not tell their outcomes. Proposing them
    /// again could undo what others have changed since, so they are answered from the catalog as it is now.
    pub fn decide_by_snapshot(&mut self, latest: Stamp, index: u64, catalog: &Catalog) {
        while let Some(open) =
            self.open.pop_front_if(|open| latest.boot == self.last.boot && open.number <= latest.number)
        {
            let Some(proposer) = open.proposer else { continue };
            let answer = match catalog.foresee(&open.change) {
                Some(outcome) => Answer::Changed(outcome),
                None => Answer::Refused(RefusalKind::Unavailable.because(
                    "the change was decided while this node lagged behind its cluster, and its outcome is not known",
                )),
            };
            self.answer_later(index, proposer, answer);
        }
    }

    pub fn answer(&mut self, everywhere: u64, outbox: &mut Outbox) {
        while let Some((_, proposer, answer)) = self.decided.pop_front_if(|(index, ..)| *index <= everywhere) {
            proposer.answer(answer, outbox);
        }
    }

    /// Lets nobody wait any longer. The changes may still be made.
    pub fn refuse_all(&mut self, refusal: &Refusal, outbox: &mut Outbox) {
        let undecided = self.open.iter_mut().filter_map(|open| open.proposer.take());
        for proposer in self.decided.drain(..).map(|(_, proposer, _)| proposer).chain(undecided) {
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
        let (mut proposals, (tell, answers)) = (Proposals::new(1), mpsc::channel());
        let vhost = Definition::Vhost(VhostDefinition { name: "shop".into(), ..Default::default() }.into());
        let proposer = Proposer::Operator(Callback::new(move |answer| _ = tell.send(answer)));
        let covered = proposals.add(Change::Put(vhost.clone()), Some(proposer));
        let later = proposals.add(Change::Remove(vhost), None);

        // Another node has deleted the vhost again, so the snapshot's catalog lacks it.
        proposals.decide_by_snapshot(Stamp { boot: 1, number: covered }, 7, &Catalog::new(1, 1));
        proposals.answer(7, &mut Outbox::new(1));
        assert!(matches!(answers.try_recv(), Ok(Answer::Refused(_))));

        let mut post = Post::new(NodeId(1), ShardId::WRITER, 1, 1 << 20);
        proposals.send(Some((NodeId(1), 2)), 0, &mut post);
        let sent = std::iter::from_fn(|| post.next_own()).map(|(_, letter)| match letter {
            Letter::Propose(bytes) => crate::cluster::format::decode::<Proposal>(&bytes).unwrap().stamp.number,
            other => panic!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(sent), [later]);
    }
}
