//! From a queue's deletion to its end. Its dead letters leave first, and the catalog waits a while for that.

use crate::catalog::{Change, PlacedQueue};
use crate::command::{Answer, Outbox, Proposer};
use crate::id::{ChannelId, Millis, NEVER};

/// How long the deletion of a queue waits for its dead letters to be handed over.
const ENDING_MILLIS: u64 = 1000;

#[derive(Debug)]
pub enum Life {
    InUse,
    /// It counts as gone, but has dead letters to hand over. The catalog and its last answer wait for that.
    Ending {
        until: Millis,
        last_answer: Option<Box<(ChannelId, Answer)>>,
    },
    /// They have stopped waiting. The dead letters still leave, unless there is a crash.
    Forgotten,
    Ended,
}

impl Life {
    /// The last answer waits until every shard has forgotten the queue.
    pub fn ending(last_answer: Option<(ChannelId, Answer)>, now: Millis) -> Self {
        Self::Ending { until: now + ENDING_MILLIS, last_answer: last_answer.map(Box::new) }
    }

    /// When [`Life::go_on`] next has something to do. `is_done` means that no dead letter is left.
    pub fn alarm(&self, is_done: bool) -> Millis {
        match self {
            Self::Ending { .. } | Self::Forgotten if is_done => 0,
            Self::Ending { until, .. } => *until,
            _ => NEVER,
        }
    }

    /// Has the catalog forget a queue that is no longer in use, once that is done or has had its time.
    pub fn go_on(&mut self, is_done: bool, queue: &PlacedQueue, now: Millis, outbox: &mut Outbox) {
        if now < self.alarm(is_done) {
            return;
        }
        let next = if is_done { Self::Ended } else { Self::Forgotten };
        if let Self::Ending { last_answer, .. } = std::mem::replace(self, next) {
            let proposer = Proposer::Queue(queue.handle.shard, last_answer.map(|it| *it));
            outbox.propose(Change::ForgetQueue(queue.clone()), proposer);
        }
    }

    pub fn cut_short(&mut self, outbox: &mut Outbox) {
        if let Self::Ending { last_answer: Some(last), .. } = std::mem::replace(self, Self::Ended) {
            outbox.answer(last.0, last.1);
        }
    }
}
