//! A publish that reaches so many queues that it is sent to a part of them at a time.

use std::num::NonZeroU64;

use super::publisher::Publisher;
use crate::command::{Outbox, Sender, Ticket};
use crate::id::QueueHandle;
use crate::message::Message;
use crate::statistics::Stat;

const QUEUES_PER_STEP: usize = 2048;
/// Each step writes the message anew. So a large one has longer steps, which write at most this much for each queue.
const BYTES_PER_QUEUE: usize = 64;

#[derive(Debug)]
pub struct FanOut {
    message: Message,
    queues: Box<[QueueHandle]>,
    sent: usize,
    /// Its confirm expects one answer more than is under way, until the last step.
    number: Option<NonZeroU64>,
}

impl FanOut {
    #[inline]
    pub fn is_needed_for(queues: &[QueueHandle]) -> bool {
        queues.len() > QUEUES_PER_STEP
    }

    #[cold]
    pub fn begin(message: Message, queues: &[QueueHandle], publisher: &mut Publisher) -> Box<Self> {
        publisher.meter.count(Stat::Publish, 1);
        publisher.meter.count(Stat::Route, queues.len() as u64);
        let number = publisher.confirms.as_mut().map(|confirms| {
            let number = confirms.next_number();
            confirms.add(1);
            number
        });
        Box::new(Self { message, queues: queues.into(), sent: 0, number })
    }

    /// Returns whether all queues have been sent the message.
    pub fn send_some(&mut self, publisher: &mut Publisher, outbox: &mut Outbox) -> bool {
        let end = self.queues.len().min(self.sent + QUEUES_PER_STEP.max(self.message.weight() / BYTES_PER_QUEUE));
        let (ticket, mut answers) = (Ticket { sender: Sender::Channel(publisher.channel), number: self.number }, 0);
        outbox.publish(self.message.clone(), &self.queues[self.sent..end], ticket, |shard, _| {
            answers += 1;
            publisher.reach.add(shard);
        });
        self.sent = end;
        let is_done = end == self.queues.len();
        if let Some((confirms, number)) = publisher.confirms.as_mut().zip(self.number) {
            confirms.expect(number.get(), answers - u32::from(is_done));
        }
        is_done
    }
}
