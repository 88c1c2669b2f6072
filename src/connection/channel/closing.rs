//! How a channel closes. It pauses its consumers, requeues what is unacked, and sends back the deliveries that were
//! under way. Only then does it cancel its consumers, so that their successors find every message in its place.
//!
//! A channel may have any number of consumers and deliveries, so each stage goes in steps.

use std::ops::Range;

use super::reach::Reach;
use super::settling::{Progress, Settling};
use super::subscriber::Subscriber;
use super::transaction::Transaction;
use crate::command::{BarrierKind, Outbox, Settlement};
use crate::connection::session::Session;

/// The stages, in order. The numbers are keys in the channel's table of consumers.
#[derive(Debug)]
enum Stage {
    Pausing { from: usize },
    RollingBack,
    Requeueing(Settling),
    Cancelling { answered: Range<usize> },
}

#[derive(Debug)]
pub struct Closing {
    stage: Stage,
    /// What becomes of the unacked messages.
    settlement: Settlement,
    /// Where the channel's publishes have gone.
    published: Reach,
}

impl Closing {
    pub fn new(settlement: Settlement, published: Reach) -> Self {
        Self { stage: Stage::Pausing { from: 0 }, settlement, published }
    }

    /// Deals with at most `most` consumers or deliveries.
    pub fn step(
        &mut self,
        most: usize,
        subscriber: &mut Subscriber,
        transaction: Option<&mut Transaction>,
        session: &mut Session,
        outbox: &mut Outbox,
    ) -> Progress {
        match &mut self.stage {
            Stage::Pausing { from } => {
                let keys = subscriber.consumer_keys(*from, most);
                subscriber.pause(keys.clone(), outbox);
                self.stage = if keys.len() < most { Stage::RollingBack } else { Stage::Pausing { from: keys.end } };
            }
            Stage::RollingBack => {
                if transaction.is_none_or(|it| it.roll_back(most, subscriber, session, outbox)) {
                    self.stage = Stage::Requeueing(Settling::new(subscriber.deliveries.last_tag(), self.settlement));
                }
            }
            Stage::Requeueing(settling) => {
                if let unfinished @ Progress::Unfinished { .. } = settling.step(most, subscriber, outbox) {
                    return unfinished;
                }
                self.stage = Stage::Cancelling { answered: 0..0 };
                let reach = self.published.with(subscriber.reach);
                let open_answers = reach.send_barriers(subscriber.channel, BarrierKind::Close, outbox);
                return Progress::Unfinished { open_answers };
            }
            Stage::Cancelling { answered } => {
                subscriber.forget_all(answered.clone(), session);
                if !subscriber.has_consumers() {
                    return Progress::Done;
                }
                *answered = subscriber.consumer_keys(answered.end, most);
                return Progress::Unfinished { open_answers: subscriber.cancel_all(answered.clone(), outbox) };
            }
        }
        Progress::GO_ON
    }
}
