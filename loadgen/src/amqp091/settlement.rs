//! How a consumer settles its deliveries: by ack or nack, singly or several at once, and perhaps in transactions.

use wire::amqp091::{Method, frame};

use super::setup_connection::CHANNEL;
use crate::Workload;

pub struct Settlement {
    nacks: bool,
    requeues: bool,
    /// Whether a redelivery is acked in spite of `nacks`.
    acks_redeliveries: bool,
    /// How many deliveries one ack or nack covers.
    batch_size: u32,
    /// How many deliveries one commit covers, if there are transactions.
    transaction_size: Option<u32>,
    open: OpenDeliveries,
}

/// The deliveries of one connection that have been handled, and not yet settled or committed.
#[derive(Default)]
struct OpenDeliveries {
    unsettled: u32,
    uncommitted: u32,
    last_tag: u64,
    is_last_redelivered: bool,
}

impl Settlement {
    /// Returns `None` if the workload consumes without acknowledgements.
    pub fn new(workload: &Workload) -> Option<Self> {
        (!workload.autoack).then(|| Self {
            nacks: workload.nack,
            requeues: workload.requeue,
            acks_redeliveries: false,
            batch_size: workload.multi_ack_every,
            transaction_size: Some(workload.consumer_tx_size).filter(|size| *size > 0),
            open: OpenDeliveries::default(),
        })
    }

    /// Whether messages go back to the queue again and again.
    pub fn requeues_forever(&self) -> bool {
        self.nacks && self.requeues && !self.acks_redeliveries
    }

    pub fn ack_redeliveries(&mut self) {
        self.acks_redeliveries = true;
    }

    #[inline]
    pub fn add(&mut self, tag: u64, redelivered: bool, out: &mut Vec<u8>) {
        self.open.last_tag = tag;
        self.open.is_last_redelivered = redelivered;
        self.open.unsettled += 1;
        if self.open.unsettled >= self.batch_size {
            self.settle(out);
        }
        if let Some(size) = self.transaction_size {
            self.open.uncommitted += 1;
            if self.open.uncommitted == size {
                self.flush(out);
            }
        }
    }

    /// Settles and commits all that is open.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        if self.open.unsettled > 0 {
            self.settle(out);
        }
        if std::mem::take(&mut self.open.uncommitted) > 0 {
            frame::put_method(out, CHANNEL, &Method::TxCommit {});
        }
    }

    /// Forgets the deliveries of a connection that is lost.
    pub fn reset(&mut self) {
        self.open = OpenDeliveries::default();
    }

    #[inline]
    fn settle(&mut self, out: &mut Vec<u8>) {
        let delivery_tag = self.open.last_tag;
        let multiple = std::mem::take(&mut self.open.unsettled) > 1;
        if self.nacks && !(self.acks_redeliveries && self.open.is_last_redelivered) {
            frame::put_method(out, CHANNEL, &Method::BasicNack { delivery_tag, multiple, requeue: self.requeues });
        } else {
            frame::put_method(out, CHANNEL, &Method::BasicAck { delivery_tag, multiple });
        }
    }
}

#[cfg(test)]
mod tests {
    use wire::amqp091::Frame;

    use super::*;

    /// Checks what a consumer with these flags sends for five deliveries and a close.
    #[track_caller]
    fn assert_sends(flags: &str, expected: &[Method<'_>]) {
        let mut settlement = Settlement::new(&Workload::from_flags(flags).unwrap()).unwrap();
        let mut out = Vec::new();
        for tag in 1..=5 {
            settlement.add(tag, false, &mut out);
        }
        settlement.flush(&mut out);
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
