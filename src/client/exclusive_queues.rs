//! The exclusive queues of a connection that closes. They are deleted a few at a time.

use crate::command::{Outbox, QueueRequest, ToQueue};
use crate::id::{QueueHandle, SessionId};

/// What the shards have to do for one deletion, measured in commands.
const EFFORT_PER_QUEUE: usize = 16;

#[derive(Debug)]
pub struct ExclusiveQueues {
    left: Vec<QueueHandle>,
    open_answers: usize,
}

impl ExclusiveQueues {
    pub fn new(queues: impl Iterator<Item = QueueHandle>) -> Self {
        Self { left: queues.collect(), open_answers: 0 }
    }

    pub fn awaits_answers(&self) -> bool {
        self.open_answers > 0
    }

    pub fn answered(&mut self) {
        self.open_answers -= 1;
    }

    /// Once the earlier deletions are answered, asks for more until the outbox's effort has reached `until`. Returns
    /// whether all queues are gone.
    pub fn delete_some(&mut self, asker: SessionId, until: usize, outbox: &mut Outbox) -> bool {
        if self.awaits_answers() {
            return false;
        }
        while outbox.effort() < until
            && let Some(queue) = self.left.pop()
        {
            outbox.to_queue(queue, ToQueue::Request(asker, QueueRequest::Delete { if_unused: false, if_empty: false }));
            outbox.charge(EFFORT_PER_QUEUE);
            self.open_answers += 1;
        }
        self.left.is_empty() && !self.awaits_answers()
    }
}
