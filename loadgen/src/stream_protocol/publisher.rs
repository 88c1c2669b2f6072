//! What a producer writes: Publish frames, each with as many messages as are due and fit.

use wire::stream::{Entry, Frame, PublishWriter};

use super::endpoint::StreamConnection;
use super::setup::{PUBLISHER_ID, put_close};
use crate::amqp10::{MessageHead, put_data_head};
use crate::endpoint::{BATCH_BYTES, Publisher};
use crate::stamp::Stamp;
use crate::{Error, Workload};

/// What a Publish frame adds to each message: the publishing id and the length.
const ENTRY_OVERHEAD_BYTES: usize = 12;
/// What precedes the first entry: the frame's head, the publisher's id and the count.
const FRAME_OVERHEAD_BYTES: usize = Frame::HEAD_BYTES + 5;

pub struct StreamPublisher {
    /// The sections before the body.
    head: Vec<u8>,
    /// A whole message, which ends with its body. Only the stamp differs from one message to the next.
    message: Vec<u8>,
    body_bytes: usize,
    batch: Vec<u8>,
    /// The last frame of `batch`.
    frame: Option<PublishWriter>,
    frame_max: usize,
    /// The publishing id of the latest message. The first on each connection has 1.
    last_id: u64,
}

impl StreamPublisher {
    pub fn last_id(&self) -> u64 {
        self.last_id
    }

    /// Refuses a workload whose largest message does not fit into a frame, since the protocol cannot split one.
    pub fn check_size(workload: &Workload, frame_max: usize) -> Result<(), Error> {
        let body_bytes = workload.body_sizes().most() as usize;
        let mut head = MessageHead::new(workload)?.encode(None, None);
        put_data_head(&mut head, body_bytes);
        let room = frame_max.saturating_sub(FRAME_OVERHEAD_BYTES + ENTRY_OVERHEAD_BYTES + head.len());
        if body_bytes > room {
            return Err(Error::Input(format!("the broker's frames have room for a body of at most {room} bytes")));
        }
        Ok(())
    }
}

impl Publisher<StreamConnection> for StreamPublisher {
    fn new(workload: &Workload, _: &str, _: &[String]) -> Result<Self, Error> {
        let head = MessageHead::new(workload)?.encode(None, None);
        let (message, batch) = Default::default();
        let mut publisher = Self { head, message, body_bytes: 0, batch, frame: None, frame_max: 0, last_id: 0 };
        publisher.set_body_bytes(Stamp::BYTES);
        Ok(publisher)
    }

    fn on_connected(&mut self, connection: StreamConnection) {
        self.on_written();
        self.frame_max = connection.frame_max;
        self.last_id = 0;
    }

    #[inline]
    fn body_bytes(&self) -> usize {
        self.body_bytes
    }

    fn set_body_bytes(&mut self, body_bytes: usize) {
        self.message.clone_from(&self.head);
        put_data_head(&mut self.message, body_bytes);
        let body_at = self.message.len();
        self.message.resize(body_at + body_bytes, 0);
        // Random, so that nothing on the way gains from compressing it.
        fastrand::fill(&mut self.message[body_at..]);
        self.body_bytes = body_bytes;
    }

    #[inline]
    fn push(&mut self, stamp: Stamp) {
        let body_at = self.message.len() - self.body_bytes;
        self.message[body_at..][..Stamp::BYTES].copy_from_slice(&stamp.to_bytes());
        let entry_bytes = ENTRY_OVERHEAD_BYTES + self.message.len();
        self.frame.take_if(|frame| frame.size(&self.batch) + entry_bytes > self.frame_max);
        let frame = self.frame.get_or_insert_with(|| PublishWriter::new(&mut self.batch, PUBLISHER_ID));
        self.last_id += 1;
        frame.add(&mut self.batch, self.last_id, None, Entry::Message(&self.message));
    }

    fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.batch.len() >= BATCH_BYTES
    }

    fn as_bytes(&self) -> &[u8] {
        &self.batch
    }

    fn on_written(&mut self) {
        self.batch.clear();
        self.frame = None;
    }

    fn commit(&mut self, _: &mut Vec<u8>) {
        unreachable!("`check` refuses transactions");
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        put_close(out);
    }
}
