//! A producer's batch in a protocol where a message is a short head and its body in one piece, as in MQTT and STOMP.

use crate::endpoint::{BATCH_BYTES, Publisher};
use crate::stamp::Stamp;
use crate::{Error, Workload};

/// What such a protocol writes for a producer. It outlives a connection.
pub trait MessageWriter: Sized + Send {
    type Negotiated;

    fn new(workload: &Workload, destination: &str) -> Result<Self, Error>;
    fn on_connected(&mut self, negotiated: Self::Negotiated);
    fn put_message(&mut self, body: &[u8], out: &mut Vec<u8>);
    /// Whether the broker takes another message before it has answered one.
    fn has_room(&self) -> bool {
        true
    }
    fn commit(&mut self, _out: &mut Vec<u8>) {
        unreachable!("the check of the flags refuses transactions");
    }
    fn close(&mut self, out: &mut Vec<u8>);
}

pub struct CopyingPublisher<W> {
    pub writer: W,
    /// Only the stamp differs from one body to the next.
    body: Vec<u8>,
    batch: Vec<u8>,
}

impl<W: MessageWriter> Publisher<W::Negotiated> for CopyingPublisher<W> {
    fn new(workload: &Workload, _: &str, destinations: &[String]) -> Result<Self, Error> {
        Ok(Self { writer: W::new(workload, &destinations[0])?, body: vec![0; Stamp::BYTES], batch: Vec::new() })
    }

    fn on_connected(&mut self, negotiated: W::Negotiated) {
        self.batch.clear();
        self.writer.on_connected(negotiated);
    }

    #[inline]
    fn body_bytes(&self) -> usize {
        self.body.len()
    }

    fn set_body_bytes(&mut self, body_bytes: usize) {
        self.body.resize(body_bytes, 0);
        // Random, so that nothing on the way gains from compressing it.
        fastrand::fill(&mut self.body);
    }

    #[inline]
    fn push(&mut self, stamp: Stamp) {
        self.body[..Stamp::BYTES].copy_from_slice(&stamp.to_bytes());
        self.writer.put_message(&self.body, &mut self.batch);
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.batch.len() >= BATCH_BYTES || !self.writer.has_room()
    }

    fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    fn on_written(&mut self) {
        self.batch.clear();
    }

    fn as_bytes(&self) -> &[u8] {
        &self.batch
    }

    fn commit(&mut self, out: &mut Vec<u8>) {
        self.writer.commit(out);
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        self.writer.close(out);
    }
}
