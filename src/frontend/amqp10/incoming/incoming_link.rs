//! The broker's end of a link on which the client sends: it gives credit, and puts transfers together into deliveries.

use wire::amqp10::{Flow, Sections, Transfer, condition};

use super::LinkPublisher;
use super::link_credit::LinkCredit;
use crate::client::Session;
use crate::frontend::amqp10::LinkFacts;
use crate::frontend::amqp10::context::{ConnectionResources, LinkContext};
use crate::frontend::amqp10::error::{Amqp10Error, ErrorScope, Result};
use crate::frontend::amqp10::management::ManagementNode;
use crate::message::MessageBatch;
use crate::message::amqp10::IncomingMessage;

/// What takes the link's deliveries.
#[derive(Debug)]
pub enum LinkTarget {
    Publisher(LinkPublisher),
    Management(ManagementNode),
}

/// A delivery of which more frames are to come.
#[derive(Debug)]
struct PartialDelivery {
    id: u32,
    is_settled: bool,
    bytes: Vec<u8>,
}

#[derive(Debug)]
pub struct IncomingLink {
    handle: u32,
    credit: LinkCredit,
    wants_echo: bool,
    partial: Option<PartialDelivery>,
    pub target: LinkTarget,
}

impl IncomingLink {
    pub fn new(handle: u32, delivery_count: u32, target: LinkTarget) -> Self {
        Self { handle, credit: LinkCredit::new(delivery_count), wants_echo: false, partial: None, target }
    }

    pub fn describe(&self, facts: &mut LinkFacts) {
        (facts.delivery_count, facts.credit) = (self.credit.delivery_count, self.credit.left);
        if let LinkTarget::Publisher(publisher) = &self.target {
            facts.unsettled = publisher.unconfirmed_count();
        }
    }

    pub fn take_flow(&mut self, flow: &Flow<'_>) {
        if let Some(delivery_count) = flow.delivery_count {
            self.credit.follow_sender(delivery_count);
        }
        self.wants_echo |= flow.echo;
    }

    /// Adds a whole, valid message for a fixed address to `batch`, with its delivery id unless it is settled. Returns
    /// false, and changes nothing, for any other transfer.
    #[inline(always)]
    pub fn add_to_batch(
        &mut self,
        transfer: &Transfer<'_>,
        payload: &[u8],
        link_number: u16,
        batch: &mut MessageBatch<(u16, Option<u32>)>,
    ) -> bool {
        if let Transfer { delivery_id: Some(id), message_format: Some(0), more: false, aborted: false, .. } = *transfer
            && !transfer.resume
            && transfer.state.is_none()
            && transfer.rcv_settle_mode != Some(1)
            && self.partial.is_none()
            && self.credit.left > 0
            && let LinkTarget::Publisher(publisher) = &self.target
            && let Some(address) = publisher.fixed_address()
            && let Ok(sections) = Sections::split(payload)
            && let Ok(message) = IncomingMessage::new(&sections)
        {
            message.add_to(batch, address, (link_number, (!transfer.settled).then_some(id)));
            self.credit.take_one();
            self.credit.count_bytes(payload.len());
            return true;
        }
        false
    }

    pub fn take_transfer(
        &mut self,
        transfer: &Transfer<'_>,
        payload: &[u8],
        session: &mut Session,
        context: &mut LinkContext<'_, '_>,
    ) -> Result {
        let mut delivery = match self.partial.take() {
            Some(delivery) => delivery,
            None => self.begin_delivery(transfer)?,
        };
        context.connection.unfinished.give_back(delivery.bytes.len());
        check_transfer(transfer, delivery.id)?;
        if transfer.aborted {
            return Ok(());
        }
        let size = delivery.bytes.len() + payload.len();
        let too_large = |refusal: crate::refusal::Refusal| {
            ErrorScope::Session.error(condition::MESSAGE_SIZE_EXCEEDED, refusal.reason)
        };
        context.core.settings.check_body_size(size as u64).map_err(too_large)?;
        self.credit.count_bytes(payload.len());
        delivery.is_settled |= transfer.settled;
        if transfer.more || !delivery.bytes.is_empty() {
            delivery.bytes.extend_from_slice(payload);
        }
        if transfer.more {
            context.connection.unfinished.make_room_for(context.core.settings.body_bytes);
            context.connection.unfinished.take(size)?;
            self.partial = Some(delivery);
            return Ok(());
        }
        let whole = if delivery.bytes.is_empty() { payload } else { &delivery.bytes };
        let unsettled_id = (!delivery.is_settled).then_some(delivery.id);
        match &mut self.target {
            LinkTarget::Publisher(publisher) => publisher.take_delivery(whole, unsettled_id, session, context),
            LinkTarget::Management(node) => node.take_request(whole, unsettled_id, context),
        }
    }

    fn begin_delivery(&mut self, transfer: &Transfer<'_>) -> Result<PartialDelivery> {
        if self.credit.left == 0 {
            return Err(no_credit());
        }
        let no_id =
            || ErrorScope::Link.error(condition::INVALID_FIELD, "a delivery's first transfer has no delivery-id");
        self.credit.take_one();
        Ok(PartialDelivery { id: transfer.delivery_id.ok_or_else(no_id)?, is_settled: false, bytes: Vec::new() })
    }

    pub fn drop_partial(&mut self, connection: &mut ConnectionResources) {
        if let Some(delivery) = self.partial.take() {
            connection.unfinished.give_back(delivery.bytes.len());
        }
    }

    /// Drops the deliveries that have not been published or carried out yet.
    pub fn drop_waiting(&mut self, connection: &mut ConnectionResources) {
        match &mut self.target {
            LinkTarget::Publisher(publisher) => publisher.drop_waiting(connection),
            LinkTarget::Management(node) => node.drop_waiting(connection),
        }
    }

    pub fn has_waiting(&self) -> bool {
        match &self.target {
            LinkTarget::Publisher(publisher) => publisher.has_waiting(),
            LinkTarget::Management(node) => node.has_waiting(),
        }
    }

    /// Management goes on under a throttle, so that a client can delete the queue that causes it.
    fn may_take(&self, session: &Session, connection: &ConnectionResources) -> bool {
        match &self.target {
            LinkTarget::Publisher(_) => !connection.client.is_session_throttled(session.id()),
            LinkTarget::Management(_) => connection.token_renewer.is_none(),
        }
    }

    pub fn has_work(&self, session: &Session, connection: &ConnectionResources) -> bool {
        self.wants_echo || (self.has_waiting() || self.credit.is_low()) && self.may_take(session, connection)
    }

    /// Does one piece of its work. The session must be idle.
    pub fn step(&mut self, session: &mut Session, context: &mut LinkContext<'_, '_>) -> Result {
        let may_take = self.may_take(session, context.connection);
        if may_take && self.has_waiting() {
            return match &mut self.target {
                LinkTarget::Publisher(publisher) => publisher.publish_next(session, context),
                LinkTarget::Management(node) => node.start_next(session, context),
            };
        }
        if may_take && self.credit.is_low() {
            self.credit.renew();
        }
        self.wants_echo = false;
        let (delivery_count, link_credit) = (Some(self.credit.delivery_count), Some(self.credit.left));
        let flow = Flow { handle: Some(self.handle), delivery_count, link_credit, ..context.windows.flow() };
        context.send(&flow);
        Ok(())
    }
}

fn no_credit() -> Amqp10Error {
    ErrorScope::Link.error(condition::TRANSFER_LIMIT_EXCEEDED, "the link has no credit")
}

fn check_transfer(transfer: &Transfer<'_>, delivery_id: u32) -> Result {
    let unsupported = match *transfer {
        Transfer { delivery_id: Some(id), .. } if id != delivery_id => {
            let reason = format!("delivery {id} has begun before delivery {delivery_id} has ended");
            return Err(ErrorScope::Link.error(condition::INVALID_FIELD, reason));
        }
        Transfer { message_format: Some(1..), .. } => "a message format other than 0",
        Transfer { rcv_settle_mode: Some(1..), .. } => "rcv-settle-mode second",
        Transfer { resume: true, .. } => "resuming a delivery",
        Transfer { state: Some(wire::amqp10::DeliveryState::Transactional(_)), .. } => "transactions",
        _ => return Ok(()),
    };
    Err(ErrorScope::Link.error(condition::NOT_IMPLEMENTED, format!("not supported: {unsupported}")))
}
