//! A channel closes in two rounds. First it pauses its consumers, requeues what is unacked, and sends back the
//! deliveries that were under way. Then it cancels its consumers, whose successors so find everything in its place.

use super::reach::Reach;
use super::subscriber::Subscriber;
use crate::command::{Outbox, Settlement};
use crate::connection::session::{Role, Session};

#[derive(Debug)]
pub struct Closing {
    open_answers: usize,
    has_cancelled: bool,
}

impl Closing {
    /// `published` is where the channel's publishes have gone.
    pub fn begin(subscriber: &mut Subscriber, published: Reach, role: Role, outbox: &mut Outbox) -> Self {
        subscriber.pause_all(outbox);
        // What an operator has failed to move goes back as it was, and comes no nearer to a delivery limit.
        let settlement =
            if role == Role::Client { Settlement::Requeue { has_failed: true } } else { Settlement::Unseen };
        subscriber.settle_all(settlement, outbox);
        let open_answers = published.with(subscriber.reach).send_barriers(subscriber.channel, false, outbox);
        Self { open_answers, has_cancelled: false }
    }

    pub fn answered(self) -> Self {
        Self { open_answers: self.open_answers - 1, ..self }
    }

    /// Returns whether both rounds are over.
    pub fn go_on(&mut self, subscriber: &mut Subscriber, session: &mut Session, outbox: &mut Outbox) -> bool {
        if self.open_answers == 0 && !self.has_cancelled {
            let consumers = subscriber.all();
            consumers.iter().for_each(|consumer| subscriber.cancel(*consumer, outbox));
            (self.open_answers, self.has_cancelled) = (consumers.len(), true);
        }
        if self.open_answers == 0 {
            subscriber.all().into_iter().for_each(|consumer| _ = subscriber.forget(consumer, session));
        }
        self.open_answers == 0
    }
}
