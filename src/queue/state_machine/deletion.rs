//! What a queue does with its messages and consumers while it is deleted. `QueueLifecycle` tracks the stages.

use super::queue::{CANCELLED_AT_ONCE, Queue, QueueContext, drop_all_but_dead_letters};
use super::queue_lifecycle::DeadLetterProgress;
use crate::command::{Answer, Outbox, ToSession};
use crate::id::SessionId;
use crate::queue::features::DeferredMessages;
use crate::queue::message_count::MessageCount;

impl Queue {
    /// Begins the deletion. The messages go at once, because a full disk needs their room before it can record the
    /// deletion.
    pub(super) fn delete(&mut self, last_answer: Option<(SessionId, Answer)>, context: &mut QueueContext<'_>) {
        self.lifecycle.begin_deletion(last_answer, self.clock.now(context.storage));
        self.cancel_consumers(CANCELLED_AT_ONCE, context.outbox);
        self.drop_messages(context);
        if self.dead_letters() == DeadLetterProgress::Gone {
            self.drop_contents(context);
        }
        self.advance_deletion(context);
    }

    fn dead_letters(&self) -> DeadLetterProgress {
        self.deferred().map_or(DeadLetterProgress::Gone, DeferredMessages::dead_letters)
    }

    pub(super) fn cancel_consumers(&mut self, most: usize, outbox: &mut Outbox) {
        self.consumers
            .cancel(most, |consumer| outbox.to_session(consumer.session, ToSession::Cancelled(consumer.subscription)));
    }

    /// Drops all messages but the dead letters, and answers the pending gets.
    fn drop_messages(&mut self, context: &mut QueueContext<'_>) {
        let mut store = self.store(context.storage);
        for (session, _) in self.pending_gets.take() {
            self.lifecycle.answer_gone(session, &self.placed, &mut store, context.outbox);
        }
        self.purge(&mut store);
        self.deliveries.unacked.discard(&mut store);
    }

    /// The catalog is asked only when every consumer has been cancelled, so that no answer overtakes a cancel.
    pub(super) fn advance_deletion(&mut self, context: &mut QueueContext<'_>) {
        if self.consumers.len() > 0 {
            return;
        }
        let mut store = self.store(context.storage);
        self.lifecycle.advance(self.dead_letters(), &self.placed, &mut store, context.outbox);
        if self.has_ended() {
            self.drop_contents(context);
        }
    }

    /// The catalog has hidden the queue, which has only its dead letters left to forward.
    pub fn hide(&mut self, context: &mut QueueContext<'_>) {
        self.cancel_consumers(usize::MAX, context.outbox);
        self.drop_messages(context);
        self.lifecycle.hidden(context.outbox);
        self.placed = self.placed.hidden();
        drop_all_but_dead_letters(&mut self.store(context.storage));
        self.advance_deletion(context);
    }

    /// The catalog has forgotten the queue, or another node takes it over.
    pub fn on_removed(&mut self, context: &mut QueueContext<'_>) {
        self.cancel_consumers(usize::MAX, context.outbox);
        self.drop_messages(context);
        self.lifecycle.forgotten(self.dead_letters(), context.outbox);
        if self.has_ended() {
            self.drop_contents(context);
        }
    }

    fn drop_contents(&mut self, context: &mut QueueContext<'_>) {
        let mut store = self.store(context.storage);
        debug_assert_eq!(self.ready.totals(), MessageCount::default(), "ready messages are freed before the lanes");
        debug_assert_eq!(self.deliveries.unacked.totals(), MessageCount::default(), "so are unacked messages");
        if let Some(mut features) = self.features.take() {
            features.deferred.discard(&mut store);
        }
        store.storage.store.drop_owner(store.owner.0);
    }
}
