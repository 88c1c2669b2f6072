//! What a consumer writes: acks, nacks and commits, and replies by direct reply-to.

use wire::amqp091::{FRAME_MIN_BYTES, Method, Properties, frame};
use wire::client::amqp091::{CLOSE_CHANNEL, ChannelWriter};

use super::setup_connection::CHANNEL;
use crate::consumer::Envelope;
use crate::endpoint::Subscriber;
use crate::settlement::{DueSettlement, Outcome, Settlement};
use crate::{Error, Workload};

pub struct ChannelSubscriber {
    frame_max: u32,
    /// How many deliveries one commit covers, if there are transactions.
    transaction_size: Option<u32>,
    uncommitted: u32,
    last_tag: u64,
    /// The `reply_to` of the latest call.
    reply_address: Vec<u8>,
    reply_properties: Vec<u8>,
}

impl ChannelSubscriber {
    /// `properties` are those of a call.
    pub fn note_reply_address(&mut self, properties: &[u8]) -> Result<(), Error> {
        Properties::decode(properties)?.reply_to.unwrap_or_default().clone_into(&mut self.reply_address);
        Ok(())
    }

    #[inline]
    fn settle(&self, due: DueSettlement, out: &mut Vec<u8>) {
        let (delivery_tag, multiple) = (self.last_tag, due.deliveries > 1);
        if due.outcome == Outcome::Ack {
            frame::put_method(out, CHANNEL, &Method::BasicAck { delivery_tag, multiple });
        } else {
            let requeue = due.outcome == Outcome::Requeue;
            frame::put_method(out, CHANNEL, &Method::BasicNack { delivery_tag, multiple, requeue });
        }
    }

    /// Settles and commits all that is open.
    fn flush(&mut self, settlement: &mut Settlement, out: &mut Vec<u8>) {
        if let Some(due) = settlement.flush() {
            self.settle(due, out);
        }
        if std::mem::take(&mut self.uncommitted) > 0 {
            frame::put_method(out, CHANNEL, &Method::TxCommit {});
        }
    }
}

impl Subscriber<u32> for ChannelSubscriber {
    fn new(workload: &Workload) -> Self {
        Self {
            frame_max: FRAME_MIN_BYTES,
            transaction_size: Some(workload.consumer_tx_size).filter(|size| *size > 0),
            uncommitted: 0,
            last_tag: 0,
            reply_address: Vec::new(),
            reply_properties: Properties::default().to_bytes(),
        }
    }

    fn on_connected(&mut self, frame_max: u32) {
        self.frame_max = frame_max;
        self.uncommitted = 0;
    }

    fn reply(&mut self, body: &[u8], out: &mut Vec<u8>) {
        let routing_key = &self.reply_address;
        let mut writer = ChannelWriter::new(out, CHANNEL, self.frame_max);
        writer.method(&Method::BasicPublish { exchange: b"", routing_key, mandatory: false, immediate: false });
        writer.content(&self.reply_properties, body);
    }

    #[inline]
    fn finish(&mut self, envelope: Envelope, settlement: Option<&mut Settlement>, out: &mut Vec<u8>) {
        let Some(settlement) = settlement else { return };
        self.last_tag = envelope.tag;
        if let Some(due) = settlement.add(envelope.redelivered) {
            self.settle(due, out);
        }
        if let Some(size) = self.transaction_size {
            self.uncommitted += 1;
            if self.uncommitted == size {
                self.flush(settlement, out);
            }
        }
    }

    fn close(&mut self, settlement: Option<Settlement>, out: &mut Vec<u8>) {
        if let Some(mut settlement) = settlement {
            self.flush(&mut settlement, out);
        }
        frame::put_method(out, CHANNEL, &CLOSE_CHANNEL);
    }
}

#[cfg(test)]
mod tests {
    use wire::amqp091::Frame;

    use super::*;

    /// Checks what a consumer with these flags sends for five deliveries and a close.
    #[track_caller]
    fn assert_sends(flags: &str, expected: &[Method<'_>]) {
        let workload = Workload::from_flags(flags).unwrap();
        let (mut settlement, mut subscriber) = (Settlement::new(&workload).unwrap(), ChannelSubscriber::new(&workload));
        let mut out = Vec::new();
        for tag in 1..=5 {
            subscriber.finish(Envelope { tag, ..Envelope::default() }, Some(&mut settlement), &mut out);
        }
        subscriber.flush(&mut settlement, &mut out);
        let (mut rest, mut sent) = (&out[..], Vec::new());
        while let Some(frame) = Frame::parse(rest, 4096).unwrap() {
            sent.push(Method::decode(frame.payload).unwrap());
            rest = &rest[frame.size()..];
        }
        assert_eq!(sent, expected);
    }

    #[test]
    fn a_commit_covers_every_delivery_before_it() {
        let ack = |delivery_tag, multiple| Method::BasicAck { delivery_tag, multiple };
        let commit = Method::TxCommit {};
        assert_sends("-A 2 -n 3", &[ack(2, true), ack(3, false), commit, ack(5, true), commit]);
    }

    #[test]
    fn nacks_requeue_unless_told_otherwise() {
        let nack = |requeue| Method::BasicNack { delivery_tag: 5, multiple: true, requeue };
        assert_sends("-na -A 5", &[nack(true)]);
        assert_sends("-na -re false -A 5", &[nack(false)]);
    }
}
