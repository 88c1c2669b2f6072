//! How a session closes. It pauses its consumers, requeues what is unacked, and sends back the deliveries that were
//! under way. Only then does it cancel its consumers, so that the next consumer finds every message in its place.
//!
//! A session may have any number of consumers and deliveries, so each stage goes in steps.

use std::ops::Range;

use super::bulk_settlement::BulkSettlement;
use super::job::JobProgress;
use super::shard_set::ShardSet;
use super::subscriber::Subscriber;
use super::transaction::Transaction;
use crate::client::Client;
use crate::command::{BarrierKind, Outbox, Settlement};

/// The stages, in order. The numbers are keys in the session's table of consumers.
#[derive(Debug)]
enum ClosingStage {
    Pausing { from: usize },
    RollingBack,
    Requeueing(BulkSettlement),
    Cancelling { answered: Range<usize> },
}

#[derive(Debug)]
pub struct SessionClosing {
    stage: ClosingStage,
    /// What becomes of the unacked messages.
    settlement: Settlement,
    /// The shards that the session has published to.
    published_to: ShardSet,
}

impl SessionClosing {
    pub fn new(settlement: Settlement, published_to: ShardSet) -> Self {
        Self { stage: ClosingStage::Pausing { from: 0 }, settlement, published_to }
    }

    /// Deals with at most `most` consumers or deliveries.
    pub fn step(
        &mut self,
        most: usize,
        subscriber: &mut Subscriber,
        transaction: Option<&mut Transaction>,
        client: &mut Client,
        outbox: &mut Outbox,
    ) -> JobProgress {
        match &mut self.stage {
            ClosingStage::Pausing { from } => {
                let keys = subscriber.consumer_keys(*from, most);
                subscriber.pause(keys.clone(), outbox);
                self.stage = if keys.len() < most {
                    ClosingStage::RollingBack
                } else {
                    ClosingStage::Pausing { from: keys.end }
                };
            }
            ClosingStage::RollingBack => {
                if transaction.is_none_or(|transaction| transaction.roll_back(most, subscriber, client, outbox)) {
                    let last_tag = subscriber.unsettled.last_tag();
                    self.stage = ClosingStage::Requeueing(BulkSettlement::new(last_tag, self.settlement));
                }
            }
            ClosingStage::Requeueing(settlement) => {
                if let unfinished @ JobProgress::Unfinished { .. } = settlement.step(most, subscriber, outbox) {
                    return unfinished;
                }
                self.stage = ClosingStage::Cancelling { answered: 0..0 };
                let shards = self.published_to.union(subscriber.used_shards);
                let open_answers = shards.send_barriers(subscriber.session(), BarrierKind::Close, outbox);
                return JobProgress::Unfinished { open_answers };
            }
            ClosingStage::Cancelling { answered } => {
                subscriber.forget_all(answered.clone(), client);
                if !subscriber.has_consumers() {
                    return JobProgress::Done;
                }
                *answered = subscriber.consumer_keys(answered.end, most);
                return JobProgress::Unfinished { open_answers: subscriber.cancel_all(answered.clone(), outbox) };
            }
        }
        JobProgress::GO_ON
    }
}
