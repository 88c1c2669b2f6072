//! A publish that reaches so many queues that it is sent to a part of them at a time.

use std::num::NonZeroU64;

use super::publisher::Publisher;
use crate::command::Outbox;
use crate::id::QueueHandle;
use crate::message::Message;

const QUEUES_PER_STEP: usize = 2048;
/// Each step writes the message to the log anew. So a large message has longer steps, which write at most this much for
/// each queue.
const BYTES_PER_QUEUE: usize = 64;

#[derive(Debug)]
pub struct FanOut {
    message: Message,
    queues: Box<[QueueHandle]>,
    sent: usize,
    number: Option<NonZeroU64>,
}

impl FanOut {
    #[inline]
    pub fn is_needed_for(queues: &[QueueHandle]) -> bool {
        queues.len() > QUEUES_PER_STEP
    }

    #[cold]
    pub fn begin(message: Message, queues: &[QueueHandle], publisher: &mut Publisher) -> Box<Self> {
        Box::new(Self { message, queues: queues.into(), sent: 0, number: publisher.begin_in_parts(queues.len()) })
    }

    /// Returns whether all queues have been sent the message.
    pub fn send_some(&mut self, publisher: &mut Publisher, outbox: &mut Outbox) -> bool {
        let end = self.queues.len().min(self.sent + QUEUES_PER_STEP.max(self.message.weight() / BYTES_PER_QUEUE));
        publisher.send_part(&self.message, self.number, &self.queues[self.sent..end], outbox);
        self.sent = end;
        let is_done = end == self.queues.len();
        if let Some(number) = self.number.filter(|_| is_done) {
            publisher.answered(number.get(), true);
        }
        is_done
    }
}
