//! From the decision to delete a queue to its end.
//!
//! Until the catalog has made the deletion durable, a crash brings the queue back. So until then nobody is told that the
//! queue is gone, and what is published to it is still stored. Its dead letters leave first. If they take too long, the
//! catalog keeps the queue under a hidden name until they have left.

use super::lane::QueueLane;
use super::storage::Shelf;
use crate::catalog::{Change, PlacedQueue};
use crate::command::{Answer, CatalogCommand, Command, Outbox, Proposer};
use crate::id::{Millis, NEVER, SessionId, ShardId};
use crate::store::RecordNote;

/// How long the deletion of a queue waits for its dead letters to be handed over.
const HANDING_OVER_MILLIS: u64 = 1000;

/// How far the dead letters of a queue that is being deleted have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadLetters {
    /// Some have yet to be read back and written as dead letters.
    Unwritten,
    OnTheirWay,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    InUse,
    HandingOver {
        until: Millis,
    },
    /// It waits to read back a record that it has written after its dead letters. In a replicated queue, that shows
    /// that a majority has them.
    Committing,
    /// It waits for the catalog to hide it. A cluster refuses that until all its nodes can do it, so it asks again.
    Hiding {
        until: Millis,
    },
    /// It waits for the catalog to forget it.
    Forgetting,
    /// In this stage and the later ones, its deletion is durable.
    Hidden,
    ForgettingHidden,
    /// The dead letters of a queue that is not durable still leave when the catalog has forgotten it.
    Forgotten,
    Ended,
}

#[derive(Debug)]
pub struct Life {
    stage: Stage,
    /// The answers that wait until the catalog is asked.
    answers: Vec<(SessionId, Answer)>,
}

impl Life {
    pub fn of(queue: &PlacedQueue) -> Self {
        Self { stage: if queue.definition.is_deleted() { Stage::Hidden } else { Stage::InUse }, answers: Vec::new() }
    }

    #[inline]
    pub fn is_in_use(&self) -> bool {
        matches!(self.stage, Stage::InUse)
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended)
    }

    /// Whether no crash can bring the queue back.
    pub fn is_gone_for_good(&self) -> bool {
        matches!(self.stage, Stage::Hidden | Stage::ForgettingHidden | Stage::Forgotten | Stage::Ended)
    }

    /// Whether a stop should wait for the queue's dead letters to leave.
    pub fn delays_stop(&self) -> bool {
        matches!(self.stage, Stage::HandingOver { .. } | Stage::Committing | Stage::Forgotten)
    }

    pub fn begin_deletion(&mut self, last_answer: Option<(SessionId, Answer)>, now: Millis) {
        *self = Self {
            stage: Stage::HandingOver { until: now + HANDING_OVER_MILLIS },
            answers: Vec::from_iter(last_answer),
        };
    }

    /// Tells a session that the queue is gone, once that is durable and every shard knows it.
    pub fn answer_gone(&mut self, session: SessionId, queue: &PlacedQueue, shelf: &mut Shelf<'_>, outbox: &mut Outbox) {
        match self.stage {
            Stage::InUse | Stage::HandingOver { .. } | Stage::Committing => self.answers.push((session, Answer::Gone)),
            Stage::Hiding { .. } | Stage::Forgetting => {
                self.propose(Some((session, Answer::Gone)), queue, shelf, outbox)
            }
            _ => outbox.answer(session, Answer::Gone),
        }
    }

    /// When [`Life::go_on`] next has something to do.
    pub fn alarm(&self, dead_letters: DeadLetters) -> Millis {
        match (self.stage, dead_letters) {
            (Stage::HandingOver { .. } | Stage::Committing | Stage::Hidden | Stage::Forgotten, DeadLetters::Gone) => 0,
            (Stage::HandingOver { until }, DeadLetters::OnTheirWay) | (Stage::Hiding { until }, _) => until,
            _ => NEVER,
        }
    }

    pub fn go_on(
        &mut self,
        dead_letters: DeadLetters,
        queue: &PlacedQueue,
        shelf: &mut Shelf<'_>,
        outbox: &mut Outbox,
    ) {
        if shelf.now() < self.alarm(dead_letters) {
            return;
        }
        match self.stage {
            Stage::Forgotten => self.stage = Stage::Ended,
            Stage::Hidden => self.ask_catalog(Stage::ForgettingHidden, queue, shelf, outbox),
            _ if dead_letters == DeadLetters::Gone || !queue.definition.durable => {
                self.ask_catalog(Stage::Forgetting, queue, shelf, outbox);
            }
            Stage::Hiding { .. } => self.ask_to_be_hidden(queue, shelf, outbox),
            _ => {
                self.stage = Stage::Committing;
                let seq = shelf.append_note(QueueLane::DELETION, RecordNote::new());
                shelf.storage.store.fetch(shelf.stream(QueueLane::DELETION), seq..seq + 1, 1);
            }
        }
    }

    /// The record in [`QueueLane::DELETION`] has been read back.
    pub fn committed(&mut self, queue: &PlacedQueue, shelf: &mut Shelf<'_>, outbox: &mut Outbox) {
        if self.stage == Stage::Committing {
            self.ask_to_be_hidden(queue, shelf, outbox);
        }
    }

    fn ask_to_be_hidden(&mut self, queue: &PlacedQueue, shelf: &mut Shelf<'_>, outbox: &mut Outbox) {
        self.ask_catalog(Stage::Hiding { until: shelf.now() + HANDING_OVER_MILLIS }, queue, shelf, outbox);
    }

    fn ask_catalog(&mut self, stage: Stage, queue: &PlacedQueue, shelf: &mut Shelf<'_>, outbox: &mut Outbox) {
        self.stage = stage;
        let mut answers = std::mem::take(&mut self.answers).into_iter();
        self.propose(answers.next(), queue, shelf, outbox);
        answers.for_each(|answer| self.propose(Some(answer), queue, shelf, outbox));
    }

    /// Proposing the change once more has no effect, but is answered only after the first time.
    fn propose(
        &self,
        answer: Option<(SessionId, Answer)>,
        queue: &PlacedQueue,
        shelf: &mut Shelf<'_>,
        outbox: &mut Outbox,
    ) {
        let proposer = Proposer::Queue(queue.handle.shard, answer);
        if let Stage::Hiding { .. } = self.stage {
            // A hidden queue keeps nothing but its dead letters, so those must be safe first.
            let proposal = CatalogCommand::Propose(Box::new((Change::HideQueue(queue.clone()), proposer)));
            shelf.storage.reply_after_sync(ShardId::WRITER, Command::Catalog(proposal), outbox);
        } else {
            outbox.propose(Change::ForgetQueue(queue.clone()), proposer);
        }
    }

    /// The catalog has hidden the queue.
    pub fn hidden(&mut self, outbox: &mut Outbox) {
        self.leave(Stage::Hidden, outbox);
    }

    /// The catalog has forgotten the queue, at the queue's own wish or not.
    pub fn forgotten(&mut self, dead_letters: DeadLetters, outbox: &mut Outbox) {
        let goes_on = self.stage == Stage::Forgetting && dead_letters != DeadLetters::Gone;
        self.leave(if goes_on { Stage::Forgotten } else { Stage::Ended }, outbox);
    }

    fn leave(&mut self, stage: Stage, outbox: &mut Outbox) {
        self.stage = stage;
        self.answers.drain(..).for_each(|(session, answer)| outbox.answer(session, answer));
    }
}
