//! What a consumer writes: dispositions, link credit, and RPC replies. With `--qos`, a link's credit and its unsettled
//! deliveries together never exceed that number.

use wire::amqp10::{DeliveryState, Encode, MessageProperties, Rejected, Sections};
use wire::client::amqp10::Session;

use super::body::put_data_head;
use super::endpoint::{AttachedSession, UNLIMITED_CREDIT};
use crate::consumer::Envelope;
use crate::endpoint::Subscriber;
use crate::settlement::{Outcome, Settlement};
use crate::{Error, Workload};

pub struct LinkSubscriber {
    session: Session,
    prefetch: Option<u32>,
    /// Credit is renewed when a link has room for fewer deliveries than this.
    least_credit: u32,
    /// The deliveries that have been handled, and not yet settled.
    unsettled: Vec<Envelope>,
    /// The `reply-to` of the latest call.
    reply_address: String,
    reply_head: Vec<u8>,
}

impl LinkSubscriber {
    #[inline]
    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    pub fn note_reply_address(&mut self, call: &Sections<'_>) -> Result<(), Error> {
        call.properties()?.reply_to.unwrap_or_default().clone_into(&mut self.reply_address);
        Ok(())
    }

    /// Sends one disposition for each range of consecutive ids.
    #[inline]
    fn settle(&mut self, outcome: Outcome, out: &mut Vec<u8>) {
        let state = match outcome {
            Outcome::Ack => DeliveryState::Accepted,
            Outcome::Requeue => DeliveryState::Released,
            Outcome::Discard => DeliveryState::Rejected(Rejected::default()),
        };
        for range in self.unsettled.chunk_by(|a, b| a.tag + 1 == b.tag) {
            self.session.settle(range[0].tag as u32, range[range.len() - 1].tag as u32, state, out);
        }
        if self.prefetch.is_some() {
            for envelope in &self.unsettled {
                self.session.free_credit(envelope.subscription);
            }
        }
        self.unsettled.clear();
    }

    fn write_replies(&mut self, out: &mut Vec<u8>) {
        self.session.release();
        out.extend_from_slice(self.session.released());
        self.session.on_written();
    }
}

impl Subscriber<AttachedSession> for LinkSubscriber {
    fn new(workload: &Workload) -> Self {
        let prefetch = Some(u32::from(workload.prefetch)).filter(|count| *count > 0);
        Self {
            session: Session::default(),
            prefetch,
            // A link must always have room for the deliveries that complete the next disposition.
            least_credit: prefetch.map_or(UNLIMITED_CREDIT / 2, |count| (count / 2 + 1).max(workload.multi_ack_every)),
            unsettled: Vec::new(),
            reply_address: String::new(),
            reply_head: Vec::new(),
        }
    }

    fn on_connected(&mut self, attached: AttachedSession) {
        self.session = attached.session;
        self.unsettled.clear();
    }

    fn reply(&mut self, body: &[u8], out: &mut Vec<u8>) {
        self.reply_head.clear();
        MessageProperties { to: Some(&self.reply_address), ..MessageProperties::default() }
            .encode(&mut self.reply_head);
        put_data_head(&mut self.reply_head, body.len());
        self.session.send(&[&self.reply_head, body], true);
        self.write_replies(out);
    }

    #[inline]
    fn finish(&mut self, envelope: Envelope, settlement: Option<&mut Settlement>, out: &mut Vec<u8>) {
        if settlement.is_none() || self.prefetch.is_none() {
            self.session.free_credit(envelope.subscription);
        }
        let Some(settlement) = settlement else { return };
        self.unsettled.push(envelope);
        if let Some(due) = settlement.add(envelope.redelivered) {
            self.settle(due.outcome, out);
        }
    }

    fn apply_flow_control(&mut self, out: &mut Vec<u8>) {
        self.write_replies(out);
        self.session.renew_credit(self.least_credit, self.prefetch.unwrap_or(UNLIMITED_CREDIT), out);
    }

    fn close(&mut self, settlement: Option<Settlement>, out: &mut Vec<u8>) {
        if let Some(due) = settlement.and_then(|mut settlement| settlement.flush()) {
            self.settle(due.outcome, out);
        }
        self.session.end(out);
    }
}

#[cfg(test)]
mod tests {
    use wire::amqp10::{Frame, Performative};

    use super::*;

    #[test]
    fn a_disposition_covers_only_consecutive_ids() {
        let mut subscriber = LinkSubscriber::new(&Workload::from_flags("").unwrap());
        subscriber.unsettled = [0, 1, 2, 4, 3].map(|tag| Envelope { tag, ..Envelope::default() }).into();
        let mut out = Vec::new();
        subscriber.settle(Outcome::Requeue, &mut out);
        let (mut rest, mut ranges) = (&out[..], Vec::new());
        while let Some(frame) = Frame::parse(rest, 512).unwrap() {
            let Performative::Disposition(sent) = Performative::decode(frame.body).unwrap().0 else { panic!() };
            assert_eq!((sent.settled, sent.state), (true, Some(DeliveryState::Released)));
            ranges.push((sent.first, sent.last));
            rest = &rest[frame.size..];
        }
        assert_eq!(ranges, [(0, Some(2)), (4, None), (3, None)]);
    }
}
