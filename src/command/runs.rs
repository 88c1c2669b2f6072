//! Runs of commands that lie in a row and have the same receivers. A run is executed with one lookup of its receivers.
//!
//! Under load nearly all commands come in runs, because one read brings many publishes or acks of one channel.

use super::{Command, Delivery, PublishSource, Receipt, Settlement, SubscriptionKey, ToQueue, ToSession};
use crate::id::{QueueId, SessionId};
use crate::message::Message;

/// Publishes from one sender to the same queues. If there are several, all their messages are transient and never expire.
#[derive(Clone, Copy, Debug)]
pub struct PublishRun<'a> {
    commands: &'a [Command],
    /// Each publish has one command for each queue.
    queue_count: usize,
}

impl<'a> PublishRun<'a> {
    /// The run that `commands` start with. They must start with a [`Command::AlsoTo`] or a [`Command::Publish`].
    #[inline(always)]
    pub fn starting(commands: &'a [Command]) -> Self {
        let queue_count = 1 + commands.iter().take_while(|command| matches!(command, Command::AlsoTo(_))).count();
        let (first, mut rest) = commands.split_at(queue_count);
        let is_plain = |message: &Message| !message.is_persistent() && !message.expires();
        let is_alike = |pair| match pair {
            (&Command::AlsoTo(one), &Command::AlsoTo(other)) => one == other,
            (
                Command::Publish { queue, message, source },
                Command::Publish { queue: to, message: next, source: from },
            ) => queue == to && source.sender == from.sender && is_plain(message) && is_plain(next),
            _ => false,
        };
        while let Some((next, after)) = rest.split_at_checked(queue_count)
            && first.iter().zip(next).all(is_alike)
        {
            rest = after;
        }
        Self { commands: &commands[..commands.len() - rest.len()], queue_count }
    }

    pub fn command_count(self) -> usize {
        self.commands.len()
    }

    pub fn is_single(self) -> bool {
        self.commands.len() == self.queue_count
    }

    #[inline(always)]
    pub fn queues(self) -> impl Iterator<Item = QueueId> + use<'a> {
        self.commands[..self.queue_count].iter().map(|command| match *command {
            Command::AlsoTo(queue) | Command::Publish { queue, .. } => queue,
            _ => unreachable!("a run has only publishes"),
        })
    }

    #[inline(always)]
    pub fn publishes(self) -> impl Iterator<Item = (&'a Message, &'a PublishSource)> {
        self.commands[self.queue_count - 1..].iter().step_by(self.queue_count).map(|command| match command {
            Command::Publish { message, source, .. } => (message, source),
            _ => unreachable!("a publish follows its other queues"),
        })
    }
}

/// Deliveries to one consumer.
#[derive(Clone, Copy, Debug)]
pub struct DeliveryRun<'a> {
    pub session: SessionId,
    pub subscription: SubscriptionKey,
    commands: &'a [Command],
}

impl<'a> DeliveryRun<'a> {
    /// The deliveries to this consumer that `commands` start with.
    #[inline(always)]
    pub fn starting(commands: &'a [Command], session: SessionId, subscription: SubscriptionKey) -> Self {
        let is_alike = |command: &&Command| matches!(command, Command::Session(other, ToSession::Deliver { to, .. }) if *other == session && *to == subscription);
        Self { session, subscription, commands: &commands[..commands.iter().take_while(is_alike).count()] }
    }

    pub fn command_count(self) -> usize {
        self.commands.len()
    }

    /// Each delivery, with whether the queue has borrowed it from the session's global prefetch.
    #[inline(always)]
    pub fn deliveries(self) -> impl Iterator<Item = (&'a Delivery, bool)> {
        self.commands.iter().map(|command| match command {
            Command::Session(_, ToSession::Deliver { delivery, was_lent, .. }) => (delivery, *was_lent),
            _ => unreachable!("a run has only deliveries"),
        })
    }
}

/// The receipts of the acks for `queue` that `commands` start with.
#[inline(always)]
pub fn leading_acks(commands: &[Command], queue: QueueId) -> impl Iterator<Item = Receipt> + Clone {
    commands.iter().map_while(move |command| match *command {
        Command::Queue(to, ToQueue::Settle(receipt, Settlement::Ack)) if to == queue => Some(receipt),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::Sender;

    fn publish(queues: &[u64], sender: Sender, properties: &[u8]) -> Vec<Command> {
        let (last, others) = queues.split_last().unwrap();
        let (message, source) =
            (Message::new(b"", b"", properties, b"").unwrap(), PublishSource { sender, number: None });
        let others = others.iter().map(|queue| Command::AlsoTo(QueueId(*queue)));
        others.chain([Command::Publish { queue: QueueId(*last), message, source }]).collect()
    }

    #[test]
    fn a_run_of_publishes_ends_at_other_queues_another_sender_or_a_persistent_message() {
        let plain = || publish(&[1, 2], Sender::Broker, &[0, 0]);
        let others = [
            publish(&[1, 3], Sender::Broker, &[0, 0]),
            publish(&[3, 2], Sender::Broker, &[0, 0]),
            publish(&[1, 2, 3], Sender::Broker, &[0, 0]),
            publish(&[1], Sender::Broker, &[0, 0]),
            publish(&[1, 2], Sender::Operator, &[0, 0]),
            publish(&[1, 2], Sender::Broker, &[0x10, 0, 2]),
        ];
        for other in others {
            let commands = Vec::from_iter([plain(), plain(), other, plain()].into_iter().flatten());
            let run = PublishRun::starting(&commands);
            assert_eq!((run.command_count(), run.publishes().count()), (4, 2));
            assert_eq!(Vec::from_iter(run.queues()), [QueueId(1), QueueId(2)]);
            assert!(PublishRun::starting(&commands[4..]).is_single());
        }
    }
}
