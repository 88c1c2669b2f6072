//! What a consumer writes: ACK and NACK frames.

use wire::stomp::{Command, put_frame};

use super::endpoint::put_disconnect;
use crate::Workload;
use crate::consumer::Envelope;
use crate::endpoint::Subscriber;
use crate::settlement::{Outcome, Settlement};

#[derive(Default)]
pub struct StompSubscriber {
    /// The `ack` header of the latest delivery.
    latest_id: Vec<u8>,
    /// The `ack` header of the latest delivery with which the consumer has finished.
    finished_id: Vec<u8>,
}

impl StompSubscriber {
    #[inline]
    pub fn note_ack_id(&mut self, id: &[u8]) {
        id.clone_into(&mut self.latest_id);
    }

    fn settle(&self, outcome: Outcome, out: &mut Vec<u8>) {
        let id = ("id", &self.finished_id[..]);
        match outcome {
            Outcome::Ack => put_frame(out, Command::Ack, &[id], b""),
            Outcome::Requeue => put_frame(out, Command::Nack, &[id, ("requeue", b"true")], b""),
            Outcome::Discard => put_frame(out, Command::Nack, &[id, ("requeue", b"false")], b""),
        }
    }
}

impl Subscriber<()> for StompSubscriber {
    fn new(_: &Workload) -> Self {
        Self::default()
    }

    fn on_connected(&mut self, (): ()) {
        *self = Self::default();
    }

    #[inline]
    fn finish(&mut self, envelope: Envelope, settlement: Option<&mut Settlement>, out: &mut Vec<u8>) {
        std::mem::swap(&mut self.finished_id, &mut self.latest_id);
        if let Some(due) = settlement.and_then(|settlement| settlement.add(envelope.redelivered)) {
            self.settle(due.outcome, out);
        }
    }

    fn close(&mut self, settlement: Option<Settlement>, out: &mut Vec<u8>) {
        if let Some(due) = settlement.and_then(|mut settlement| settlement.flush()) {
            self.settle(due.outcome, out);
        }
        put_disconnect(out);
    }
}
