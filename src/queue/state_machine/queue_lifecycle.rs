//! The stages of a queue from the decision to delete it to its end.
//!
//! Until the catalog has made the deletion durable, a crash brings the queue back. Until then, nobody is told that the
//! queue is gone, and messages published to it are still stored. Its dead letters are forwarded first. If that takes
//! too long, the catalog keeps the queue under a hidden name until they have left.

use crate::catalog::{Change, PlacedQueue};
use crate::collections::LazyBox;
use crate::command::{Answer, CatalogCommand, Command, Outbox, Proposer};
use crate::id::{Millis, NEVER, SessionId, ShardId};
use crate::queue::paging::QueueStore;
use crate::queue::queue_lane::QueueLane;
use crate::store::RecordNote;

/// How long the deletion of a queue waits for its dead letters to be forwarded.
const FORWARDING_TIMEOUT_MILLIS: u64 = 1000;

/// How far the dead letters of a queue that is being deleted have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadLetterProgress {
    /// Some have yet to be read back and written as dead letters.
    Unwritten,
    InFlight,
    Gone,
}

/// A stage in the deletion of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LifecycleStage {
    InUse,
    /// The queue is forwarding its last dead letters.
    Forwarding {
        until: Millis,
    },
    /// The queue waits to read back a record that it wrote after its dead letters. In a replicated queue, that proves
    /// that a majority has them.
    Committing,
    /// The queue waits for the catalog to hide it. A cluster refuses until all its nodes support that, so the queue
    /// asks again at `until`.
    Hiding {
        until: Millis,
    },
    /// The queue waits for the catalog to forget it.
    Forgetting,
    /// In this stage and the later ones, the deletion is durable.
    Hidden,
    ForgettingHidden,
    /// The catalog has forgotten a queue that is not durable, which still forwards its dead letters.
    Forgotten,
    Ended,
}

/// Tracks whether a queue is in use and, if not, how far its deletion has come.
#[derive(Debug)]
pub struct QueueLifecycle {
    stage: LifecycleStage,
    /// The answers to send along with the next proposal to the catalog.
    answers: LazyBox<Vec<(SessionId, Answer)>>,
}

impl QueueLifecycle {
    pub fn of(queue: &PlacedQueue) -> Self {
        Self {
            stage: if queue.definition.is_deleted() { LifecycleStage::Hidden } else { LifecycleStage::InUse },
            answers: LazyBox::default(),
        }
    }

    #[inline]
    pub fn is_in_use(&self) -> bool {
        matches!(self.stage, LifecycleStage::InUse)
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        matches!(self.stage, LifecycleStage::Ended)
    }

    /// Whether no crash can bring the queue back.
    pub fn is_gone_for_good(&self) -> bool {
        matches!(
            self.stage,
            LifecycleStage::Hidden
                | LifecycleStage::ForgettingHidden
                | LifecycleStage::Forgotten
                | LifecycleStage::Ended
        )
    }

    /// Whether a stop should wait for the queue's dead letters to leave.
    pub fn delays_stop(&self) -> bool {
        matches!(self.stage, LifecycleStage::Forwarding { .. } | LifecycleStage::Committing | LifecycleStage::Forgotten)
    }

    pub fn begin_deletion(&mut self, last_answer: Option<(SessionId, Answer)>, now: Millis) {
        *self = Self {
            stage: LifecycleStage::Forwarding { until: now + FORWARDING_TIMEOUT_MILLIS },
            answers: Vec::from_iter(last_answer).into(),
        };
    }

    /// Tells a session that the queue is gone, once that is durable and every shard knows it.
    pub fn answer_gone(
        &mut self,
        session: SessionId,
        queue: &PlacedQueue,
        store: &mut QueueStore<'_>,
        outbox: &mut Outbox,
    ) {
        match self.stage {
            LifecycleStage::InUse | LifecycleStage::Forwarding { .. } | LifecycleStage::Committing => {
                self.answers.get().push((session, Answer::Gone))
            }
            LifecycleStage::Hiding { .. } | LifecycleStage::Forgetting => {
                self.propose(Some((session, Answer::Gone)), queue, store, outbox)
            }
            _ => outbox.answer(session, Answer::Gone),
        }
    }

    /// When [`QueueLifecycle::advance`] next has something to do.
    pub fn next_deadline(&self, dead_letters: DeadLetterProgress) -> Millis {
        match (self.stage, dead_letters) {
            (
                LifecycleStage::Forwarding { .. }
                | LifecycleStage::Committing
                | LifecycleStage::Hidden
                | LifecycleStage::Forgotten,
                DeadLetterProgress::Gone,
            ) => 0,
            (LifecycleStage::Forwarding { until }, DeadLetterProgress::InFlight)
            | (LifecycleStage::Hiding { until }, _) => until,
            _ => NEVER,
        }
    }

    /// Moves to the next stage if that is due.
    pub fn advance(
        &mut self,
        dead_letters: DeadLetterProgress,
        queue: &PlacedQueue,
        store: &mut QueueStore<'_>,
        outbox: &mut Outbox,
    ) {
        if store.now() < self.next_deadline(dead_letters) {
            return;
        }
        match self.stage {
            LifecycleStage::Forgotten => self.stage = LifecycleStage::Ended,
            LifecycleStage::Hidden => self.ask_catalog(LifecycleStage::ForgettingHidden, queue, store, outbox),
            _ if dead_letters == DeadLetterProgress::Gone || !queue.definition.durable => {
                self.ask_catalog(LifecycleStage::Forgetting, queue, store, outbox);
            }
            LifecycleStage::Hiding { .. } => self.ask_to_be_hidden(queue, store, outbox),
            _ => {
                self.stage = LifecycleStage::Committing;
                let seq = store.append_note(QueueLane::DELETION, RecordNote::new());
                store.fetch(QueueLane::DELETION, seq..seq + 1, 1);
            }
        }
    }

    /// The record in [`QueueLane::DELETION`] has been read back.
    pub fn committed(&mut self, queue: &PlacedQueue, store: &mut QueueStore<'_>, outbox: &mut Outbox) {
        if self.stage == LifecycleStage::Committing {
            self.ask_to_be_hidden(queue, store, outbox);
        }
    }

    fn ask_to_be_hidden(&mut self, queue: &PlacedQueue, store: &mut QueueStore<'_>, outbox: &mut Outbox) {
        self.ask_catalog(
            LifecycleStage::Hiding { until: store.now() + FORWARDING_TIMEOUT_MILLIS },
            queue,
            store,
            outbox,
        );
    }

    fn ask_catalog(
        &mut self,
        stage: LifecycleStage,
        queue: &PlacedQueue,
        store: &mut QueueStore<'_>,
        outbox: &mut Outbox,
    ) {
        self.stage = stage;
        let mut answers = self.answers.take().into_iter();
        self.propose(answers.next(), queue, store, outbox);
        for answer in answers {
            self.propose(Some(answer), queue, store, outbox);
        }
    }

    /// Proposes the change of the current stage. A repeated proposal has no effect, but is answered only after the
    /// first has been applied.
    fn propose(
        &self,
        answer: Option<(SessionId, Answer)>,
        queue: &PlacedQueue,
        store: &mut QueueStore<'_>,
        outbox: &mut Outbox,
    ) {
        let proposer = Proposer::Queue(queue.handle.shard, answer);
        if let LifecycleStage::Hiding { .. } = self.stage {
            // A hidden queue keeps nothing but its dead letters, so those must be safe first.
            let proposal = CatalogCommand::Propose(Box::new((Change::HideQueue(queue.clone()), proposer)));
            store.storage.reply_after_sync(ShardId::WRITER, Command::Catalog(proposal), outbox);
        } else {
            outbox.propose(Change::ForgetQueue(queue.clone()), proposer);
        }
    }

    /// The catalog has hidden the queue.
    pub fn hidden(&mut self, outbox: &mut Outbox) {
        self.leave(LifecycleStage::Hidden, outbox);
    }

    /// The catalog has forgotten the queue, whether or not the queue asked for that.
    pub fn forgotten(&mut self, dead_letters: DeadLetterProgress, outbox: &mut Outbox) {
        let goes_on = self.stage == LifecycleStage::Forgetting && dead_letters != DeadLetterProgress::Gone;
        self.leave(if goes_on { LifecycleStage::Forgotten } else { LifecycleStage::Ended }, outbox);
    }

    fn leave(&mut self, stage: LifecycleStage, outbox: &mut Outbox) {
        self.stage = stage;
        for (session, answer) in self.answers.take() {
            outbox.answer(session, answer);
        }
    }
}
