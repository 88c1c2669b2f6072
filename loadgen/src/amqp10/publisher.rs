//! What a producer writes: transfers, as far as the session's window and the link's credit allow.

use std::ops::RangeInclusive;

use wire::client::amqp10::Session;

use super::body::put_data_head;
use super::endpoint::{AttachedSession, UNLIMITED_CREDIT};
use super::{MessageHead, address};
use crate::endpoint::{BATCH_BYTES, Publisher};
use crate::stamp::Stamp;
use crate::{Error, Flag, Workload};

pub struct LinkPublisher {
    session: Session,
    message_head: MessageHead,
    /// The `to` of each routing key. With one key it is `None`, because the link has the address.
    addresses: Vec<Option<String>>,
    /// The sections before the body, for each of `addresses`. They are used in turn.
    heads: Vec<Vec<u8>>,
    next_head: usize,
    data_head: Vec<u8>,
    /// What follows the stamp in a body.
    padding: Vec<u8>,
    sends_settled: bool,
    is_mandatory: bool,
    /// How many messages were sent on this connection.
    deliveries: u64,
}

impl LinkPublisher {
    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    pub fn is_mandatory(&self) -> bool {
        self.is_mandatory
    }

    /// The tags, counted from 1, of the deliveries with these ids. An id wraps around, and a tag does not.
    pub fn tags(&self, first: u32, last: u32) -> Result<RangeInclusive<u64>, Error> {
        let tag = |id: u32| {
            let later_deliveries = (self.deliveries as u32).wrapping_sub(id).wrapping_sub(1);
            self.deliveries.checked_sub(later_deliveries.into()).filter(|tag| *tag > 0)
        };
        match (tag(first), tag(last)) {
            (Some(first), Some(last)) if first <= last => Ok(first..=last),
            _ => Err(Error::Unexpected("outcome of a message that was never sent")),
        }
    }
}

impl Publisher<AttachedSession> for LinkPublisher {
    fn new(workload: &Workload, exchange: &str, routing_keys: &[String]) -> Result<Self, Error> {
        let to = |key: &String| (routing_keys.len() > 1).then(|| address::of_target(exchange, key));
        let mut publisher = Self {
            session: Session::default(),
            message_head: MessageHead::new(workload)?,
            addresses: routing_keys.iter().map(to).collect(),
            heads: Vec::new(),
            next_head: 0,
            data_head: Vec::new(),
            padding: Vec::new(),
            sends_settled: workload.confirm.is_none(),
            is_mandatory: workload.flags.contains(&Flag::Mandatory),
            deliveries: 0,
        };
        publisher.set_body_bytes(Stamp::BYTES);
        Ok(publisher)
    }

    fn on_connected(&mut self, AttachedSession { session, reply_address }: AttachedSession) {
        let head = |to: &Option<String>| self.message_head.encode(to.as_deref(), reply_address.as_deref());
        self.heads = self.addresses.iter().map(head).collect();
        self.session = session;
        self.deliveries = 0;
    }

    #[inline]
    fn body_bytes(&self) -> usize {
        Stamp::BYTES + self.padding.len()
    }

    fn set_body_bytes(&mut self, body_bytes: usize) {
        self.data_head.clear();
        put_data_head(&mut self.data_head, body_bytes);
        // Random, so that nothing on the way gains from compressing it.
        self.padding.resize(body_bytes - Stamp::BYTES, 0);
        fastrand::fill(&mut self.padding);
    }

    #[inline]
    fn push(&mut self, stamp: Stamp) {
        let head = &self.heads[self.next_head];
        self.next_head = if self.next_head + 1 == self.heads.len() { 0 } else { self.next_head + 1 };
        self.session.send(&[head, &self.data_head, &stamp.to_bytes(), &self.padding], self.sends_settled);
        self.deliveries += 1;
    }

    fn is_empty(&self) -> bool {
        self.session.unwritten_bytes() == 0
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.session.unwritten_bytes() >= BATCH_BYTES || !self.session.has_room()
    }

    fn apply_flow_control(&mut self, out: &mut Vec<u8>) {
        // The batch is written ahead of `out`, and must not pass a flow that does not count it.
        if out.is_empty() {
            self.session.release();
        }
        self.session.renew_credit(UNLIMITED_CREDIT / 2, UNLIMITED_CREDIT, out);
    }

    fn lacks_credit(&self) -> bool {
        !self.session.has_room() && self.session.released().is_empty()
    }

    fn as_bytes(&self) -> &[u8] {
        self.session.released()
    }

    fn on_written(&mut self) {
        self.session.on_written();
    }

    fn commit(&mut self, _: &mut Vec<u8>) {
        unreachable!("`MessageHead::new` refuses transactions");
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        self.session.end(out);
    }
}
