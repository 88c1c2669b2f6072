//! The requests that a queue answers: declare, get, consume, cancel, purge and delete.

use super::queue::{Queue, QueueContext, STEPS_PER_TIMER, saturated};
use super::request_conditions::RequestConditions;
use crate::catalog::QueueKind;
use crate::command::{Answer, QueueRequest};
use crate::id::SessionId;
use crate::queue::paging::QueueStore;
use crate::refusal::RefusalKind;
use crate::statistics::Stat;

impl Queue {
    #[inline(never)]
    pub(super) fn answer(&mut self, session: SessionId, request: QueueRequest, context: &mut QueueContext<'_>) {
        let mut store = self.store(context.storage);
        self.last_used = store.now();
        if let Some(features) = &mut self.features {
            let mut steps = STEPS_PER_TIMER;
            features.run_due_work(&mut steps, &mut self.ready, &mut store);
        }
        let ready = self.view().ready_count();
        let consumers = saturated(self.consumers.len() as u64);
        let messages = ready + self.view().waiting().count;
        let is_capping = store.storage.memory.is_capping;
        let is_quorum = self.features.as_ref().is_some_and(|features| features.settings.kind == QueueKind::Quorum);
        let conditions = RequestConditions {
            is_quorum,
            has_messages: messages > 0,
            has_consumers: !self.consumers.are_all_gone(),
            is_capping,
        };
        let counted = |messages| Answer::Counted { messages: saturated(messages), consumers };
        let resource = self.placed.definition.resource();
        let refused = |code: RefusalKind, state: &str| Answer::Refused(code.because(format!("{resource} {state}")));
        if let Err((code, state)) = conditions.check_request(&request) {
            return context.outbox.answer(session, refused(code, &state));
        }
        let answer = match request {
            QueueRequest::Count => counted(ready),
            QueueRequest::Get { no_ack } => return self.pending_gets.get().push_back((session, Stat::get(no_ack))),
            QueueRequest::GetBeyondCap => return self.pending_gets.get().push_back((session, Stat::get(false))),
            QueueRequest::Consume(subscription) => match self.consumers.add(session, subscription, is_capping) {
                Some(key) => Answer::Consuming(key),
                None => refused(RefusalKind::AccessRefused, "in exclusive use"),
            },
            QueueRequest::Cancel(consumer) => {
                self.consumers.remove(consumer);
                if self.placed.definition.auto_delete && self.consumers.are_all_gone() {
                    return self.delete(Some((session, Answer::Done)), context);
                }
                Answer::Done
            }
            QueueRequest::Purge => {
                self.purge(&mut store);
                if let Some(deferred) = self.deferred_mut() {
                    deferred.purge_held(&mut store);
                }
                if self.placed.definition.durable {
                    return context.storage.answer_after_purge(session, counted(messages), context.outbox);
                }
                counted(messages)
            }
            QueueRequest::Stream(_) => refused(RefusalKind::NotFound, "is not a stream"),
            QueueRequest::Delete { .. } => return self.delete(Some((session, counted(messages))), context),
        };
        context.outbox.answer(session, answer);
    }

    pub(super) fn purge(&mut self, store: &mut QueueStore<'_>) {
        self.ready.purge(store);
        if let Some(features) = &mut self.features {
            features.purge(store);
        }
    }
}
