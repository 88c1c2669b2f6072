//! The work of a channel whose amount the client decides. It is done in steps, and the channel's later frames wait.

use super::closing::Closing;
use super::fan_out::FanOut;
use super::publisher::Publisher;
use super::settling::{Progress, Settling};
use super::subscriber::Subscriber;
use super::transaction::Transaction;
use crate::command::{BarrierKind, Outbox, Settlement};
use crate::connection::fault::Farewell;
use crate::connection::session::Session;

#[derive(Debug)]
pub enum Job {
    Settle(Settling),
    /// An ack or nack with `multiple`, which the open transaction is to hold.
    SettleInTransaction {
        last_tag: u64,
        settlement: Settlement,
    },
    RollBack,
    Publish(Box<FanOut>),
    /// The global prefetch has come or gone. The consumers from this key on have yet to be switched.
    SwitchPrefetch {
        from: usize,
    },
    Close(Closing, Farewell),
}

impl Job {
    /// Deals with at most `most` deliveries, publishes or consumers, and charges the outbox for them.
    pub fn step(
        &mut self,
        most: usize,
        publisher: &mut Publisher,
        subscriber: &mut Subscriber,
        transaction: Option<&mut Transaction>,
        session: &mut Session,
        outbox: &mut Outbox,
    ) -> Progress {
        match self {
            Self::Settle(settling) => settling.step(most, subscriber, outbox),
            Self::SettleInTransaction { last_tag, settlement } => Progress::done_if(
                transaction.is_none_or(|it| it.settle_through(*last_tag, most, *settlement, subscriber, outbox)),
            ),
            Self::RollBack => {
                Progress::done_if(transaction.is_none_or(|it| it.roll_back(most, subscriber, session, outbox)))
            }
            Self::Publish(fan_out) => {
                if fan_out.send_some(publisher, outbox) {
                    return Progress::Done;
                }
                let open_answers = publisher.reach.send_barriers(publisher.channel, BarrierKind::FanOut, outbox);
                Progress::Unfinished { open_answers }
            }
            Self::SwitchPrefetch { from } => {
                let keys = subscriber.consumer_keys(*from, most);
                *from = keys.end;
                subscriber.announce_global_prefetch(keys.clone(), outbox);
                Progress::done_if(keys.len() < most)
            }
            Self::Close(closing, _) => closing.step(most, subscriber, transaction, session, outbox),
        }
    }
}
