//! The work of a session whose amount the client decides. It is done in steps, so that it stalls no shard.

use super::bulk_settlement::BulkSettlement;
use super::closing::SessionClosing;
use super::fan_out::FanOut;
use super::publisher::Publisher;
use super::subscriber::Subscriber;
use super::transaction::Transaction;
use crate::client::Client;
use crate::command::{BarrierKind, Outbox, Settlement};

#[derive(Debug)]
pub enum SessionJob {
    Settle(BulkSettlement),
    /// Moves the settlements of many deliveries into the open transaction.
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
    Close(SessionClosing),
}

/// What one step of a job has led to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobProgress {
    Done,
    /// The next step follows when this many answers have come.
    Unfinished {
        open_answers: usize,
    },
}

impl JobProgress {
    pub const GO_ON: Self = Self::Unfinished { open_answers: 0 };
}

impl SessionJob {
    /// Deals with at most `most` deliveries, publishes or consumers, and charges the outbox for them.
    pub fn step(
        &mut self,
        most: usize,
        publisher: &mut Publisher,
        subscriber: &mut Subscriber,
        transaction: Option<&mut Transaction>,
        client: &mut Client,
        outbox: &mut Outbox,
    ) -> JobProgress {
        let is_done = match (self, transaction) {
            (Self::Settle(settlement), _) => return settlement.step(most, subscriber, outbox),
            (Self::Close(closing), transaction) => return closing.step(most, subscriber, transaction, client, outbox),
            (Self::Publish(fan_out), _) => {
                if fan_out.send_some(publisher, outbox) {
                    return JobProgress::Done;
                }
                let open_answers =
                    publisher.used_shards.send_barriers(publisher.session(), BarrierKind::FanOut, outbox);
                return JobProgress::Unfinished { open_answers };
            }
            (Self::SettleInTransaction { last_tag, settlement }, Some(transaction)) => {
                transaction.settle_through(*last_tag, most, *settlement, subscriber, outbox)
            }
            (Self::RollBack, Some(transaction)) => transaction.roll_back(most, subscriber, client, outbox),
            (Self::SettleInTransaction { .. } | Self::RollBack, None) => unreachable!("the session is transactional"),
            (Self::SwitchPrefetch { from }, _) => {
                let keys = subscriber.consumer_keys(*from, most);
                *from = keys.end;
                subscriber.announce_global_prefetch(keys.clone(), outbox);
                keys.len() < most
            }
        };
        if is_done { JobProgress::Done } else { JobProgress::GO_ON }
    }
}
