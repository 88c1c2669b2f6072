//! Settles the deliveries that an ACK or NACK covers.
//!
//! All subscriptions of a connection share one session and its delivery tags, but a cumulative ACK covers only one of them.
//! So the unsettled tags of each subscription in the mode `client` are listed here.

use crate::client::{Client, DeliveryTags, Session};
use crate::collections::{ChunkedMap, GradualMap};
use crate::command::{Outbox, Settlement};
use crate::id::Name;
use crate::refusal::Refusal;

#[derive(Debug)]
pub struct StompAcknowledgement {
    /// The consumer whose earlier deliveries are covered too.
    pub cumulative_for: Option<Name>,
    pub delivery_tag: u64,
    pub settlement: Settlement,
}

/// A list outlives its subscription, since a transaction may still hold an ACK for it. No list is empty.
#[derive(Debug, Default)]
pub struct CumulativeDeliveries(GradualMap<Name, ChunkedMap<()>>);

impl CumulativeDeliveries {
    #[inline]
    pub fn add(&mut self, consumer_tag: &Name, delivery_tag: u64) {
        match self.0.get_mut(consumer_tag) {
            Some(tags) => tags,
            None => self.0.entry(consumer_tag.clone()).or_default(),
        }
        .push(delivery_tag, ());
    }

    /// Stops when the outbox's effort has reached `until`, and returns whether all is settled.
    pub fn settle(
        &mut self,
        acknowledgement: &StompAcknowledgement,
        until: usize,
        session: &mut Session,
        client: &mut Client,
        outbox: &mut Outbox,
    ) -> Result<bool, Refusal> {
        let StompAcknowledgement { cumulative_for, delivery_tag, settlement } = acknowledgement;
        let list = cumulative_for.as_ref().and_then(|consumer| Some((consumer, self.0.get_mut(consumer)?)));
        let Some((consumer, tags)) = list.filter(|(_, tags)| tags.get(*delivery_tag).is_some()) else {
            self.unlist(*delivery_tag, outbox);
            return session.settle(DeliveryTags::One(*delivery_tag), *settlement, client, outbox).map(|()| true);
        };
        while let Some((tag, ())) = tags.pop_first() {
            session.settle(DeliveryTags::One(tag), *settlement, client, outbox)?;
            if tag == *delivery_tag {
                break;
            }
            if outbox.effort() >= until {
                return Ok(false);
            }
        }
        if tags.is_empty() {
            self.0.remove(consumer);
        }
        Ok(true)
    }

    /// A client can name a listed delivery by another subscription, or by one that it has started again in another mode.
    fn unlist(&mut self, delivery_tag: u64, outbox: &mut Outbox) {
        if !self.0.is_empty() {
            outbox.charge(self.0.capacity() / 8);
            self.0.retain(|_, tags| tags.remove(delivery_tag).is_none() || !tags.is_empty());
        }
    }
}
