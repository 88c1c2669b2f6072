//! The unsettled deliveries of one link, and the settlements that wait for its session.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use wire::amqp10::{DeliveryState, ValueBuf, condition};

use crate::client::{DeliveryTags, Session};
use crate::collections::ChunkedMap;
use crate::command::{Modification, Settlement};
use crate::frontend::amqp10::context::LinkContext;
use crate::frontend::amqp10::error::{ErrorScope, Result};
use crate::limits;

/// What a receiver has decided about some deliveries.
#[derive(Clone, Debug)]
pub enum ReceiverOutcome {
    Accepted,
    NotAccepted(Box<Modification>),
}

impl ReceiverOutcome {
    /// `None` if the deliveries stay unsettled. Those that are settled without an outcome are released.
    #[inline]
    pub fn of(state: &Option<DeliveryState<'_>>, is_settled: bool) -> Result<Option<Self>> {
        let modification = match *state {
            Some(DeliveryState::Accepted) => return Ok(Some(Self::Accepted)),
            None | Some(DeliveryState::Received { .. }) if !is_settled => return Ok(None),
            None | Some(DeliveryState::Received { .. } | DeliveryState::Released) => Modification::default(),
            Some(DeliveryState::Rejected(_)) => {
                Modification { has_failed: true, is_undeliverable: true, ..Modification::default() }
            }
            Some(DeliveryState::Modified(modified)) => {
                let annotations = modified.message_annotations.filter(|map| !map.is_empty());
                Modification {
                    has_failed: modified.delivery_failed,
                    is_undeliverable: modified.undeliverable_here,
                    annotations: annotations.map_or(Bytes::new(), |map| ValueBuf::of(&map).into_bytes().into()),
                }
            }
            Some(DeliveryState::Transactional(_)) => {
                return Err(ErrorScope::Session.error(condition::NOT_IMPLEMENTED, "not supported: transactions"));
            }
        };
        if modification.annotations.len() > limits::PROPERTY_BYTES {
            let reason = format!("the annotations exceed {} bytes", limits::PROPERTY_BYTES);
            return Err(ErrorScope::Session.error(condition::RESOURCE_LIMIT_EXCEEDED, reason));
        }
        Ok(Some(Self::NotAccepted(modification.into())))
    }
}

#[derive(Debug)]
enum WaitingSettlement {
    /// The client's outcome for those of these delivery ids that are unsettled on this link.
    ByClient(Range<u64>, ReceiverOutcome),
    /// For a delivery tag of the core that has no delivery id.
    ByBroker(u64, Settlement),
}

impl WaitingSettlement {
    fn memory_bytes(&self) -> usize {
        match self {
            Self::ByClient(_, ReceiverOutcome::NotAccepted(it)) => size_of::<Self>() + it.annotations.len(),
            Self::ByClient(..) => size_of::<Self>(),
            // The link's credit bounds these.
            Self::ByBroker(..) => 0,
        }
    }
}

#[derive(Debug, Default)]
pub struct LinkSettlements {
    /// The core's delivery tags, by delivery id.
    unsettled: ChunkedMap<u64>,
    waiting: VecDeque<WaitingSettlement>,
}

impl LinkSettlements {
    pub fn unsettled_count(&self) -> usize {
        self.unsettled.len()
    }

    #[inline]
    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    #[inline(always)]
    pub fn add(&mut self, id: u64, tag: u64) {
        self.unsettled.push(id, tag);
    }

    /// The first unsettled delivery among `ids`.
    #[inline(always)]
    pub fn first_in(&mut self, ids: &Range<u64>) -> Option<u64> {
        let first = match self.unsettled.first()?.0 {
            first if first >= ids.start => first,
            _ => self.unsettled.iter_mut_from(ids.start).next()?.0,
        };
        (first < ids.end).then_some(first)
    }

    pub fn settle_later(&mut self, tag: u64, settlement: Settlement) {
        self.waiting.push_back(WaitingSettlement::ByBroker(tag, settlement));
    }

    /// Settles one delivery at once if the session can. A range is settled in steps.
    #[inline(always)]
    pub fn take_outcome(
        &mut self,
        ids: Range<u64>,
        outcome: &ReceiverOutcome,
        session: &mut Session,
        context: &mut LinkContext<'_, '_>,
    ) -> Result {
        if ids.end - ids.start == 1 && !self.has_waiting() && !session.is_busy() {
            return self.settle(ids.start, outcome, session, context);
        }
        let waiting = WaitingSettlement::ByClient(ids, outcome.clone());
        context.connection.deferred_bytes += waiting.memory_bytes();
        self.waiting.push_back(waiting);
        Ok(())
    }

    /// Settles one of the deliveries that wait for that. The session must be idle.
    pub fn settle_next(&mut self, session: &mut Session, context: &mut LinkContext<'_, '_>) -> Result {
        match self.waiting.pop_front() {
            Some(WaitingSettlement::ByBroker(tag, settlement)) => {
                let client = &mut context.connection.client;
                session.settle_at_once(DeliveryTags::One(tag), settlement, client, context.core.outbox)?;
            }
            Some(WaitingSettlement::ByClient(ids, outcome)) => match self.first_in(&ids) {
                Some(id) => {
                    let result = self.settle(id, &outcome, session, context);
                    self.waiting.push_front(WaitingSettlement::ByClient(id + 1..ids.end, outcome));
                    return result;
                }
                None => context.connection.deferred_bytes -= WaitingSettlement::ByClient(ids, outcome).memory_bytes(),
            },
            None => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn settle(
        &mut self,
        id: u64,
        outcome: &ReceiverOutcome,
        session: &mut Session,
        context: &mut LinkContext<'_, '_>,
    ) -> Result {
        let Some(tag) = self.unsettled.remove(id) else { return Ok(()) };
        let (client, outbox) = (&mut context.connection.client, &mut *context.core.outbox);
        match outcome {
            ReceiverOutcome::Accepted => {
                session.settle_at_once(DeliveryTags::One(tag), Settlement::Ack, client, outbox)?
            }
            ReceiverOutcome::NotAccepted(modification) => session.modify(tag, (**modification).clone(), outbox)?,
        }
        Ok(())
    }
}
