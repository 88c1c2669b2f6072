//! The frames that a producer sends with one write. With one routing key, its messages differ only in their stamps. So
//! the buffer keeps the frames of the last batch, and a publish overwrites 16 bytes, whatever its size.

use wire::amqp091::{ContentHeader, FRAME_MIN_BYTES, Method, frame};
use wire::client::amqp091::{CLOSE_CHANNEL, ChannelWriter};

use super::encode_properties;
use super::setup_connection::CHANNEL;
use crate::endpoint::{BATCH_BYTES, Publisher};
use crate::stamp::Stamp;
use crate::{Error, Flag, Workload};

pub struct Batch {
    /// The method frame for each routing key. They are used in turn.
    publishes: Vec<Vec<u8>>,
    next_publish: usize,
    properties: Vec<u8>,
    frame_max: u32,
    body_bytes: usize,
    /// The header frame and the body frames of a message.
    content: Vec<u8>,
    /// Whole messages. The first `length` bytes are the batch, and the rest is left from earlier ones.
    buffer: Vec<u8>,
    length: usize,
}

impl Publisher<u32> for Batch {
    fn new(workload: &Workload, exchange: &str, routing_keys: &[String]) -> Result<Self, Error> {
        let publish = |routing_key: &String| {
            let method = Method::BasicPublish {
                exchange: exchange.as_bytes(),
                routing_key: routing_key.as_bytes(),
                mandatory: workload.flags.contains(&Flag::Mandatory),
                immediate: false,
            };
            let mut bytes = Vec::new();
            frame::put_method(&mut bytes, CHANNEL, &method);
            bytes
        };
        let mut batch = Self {
            publishes: routing_keys.iter().map(publish).collect(),
            next_publish: 0,
            properties: encode_properties(workload)?,
            frame_max: FRAME_MIN_BYTES,
            body_bytes: 0,
            content: Vec::new(),
            buffer: Vec::new(),
            length: 0,
        };
        batch.set_body_bytes(Stamp::BYTES);
        Ok(batch)
    }

    fn as_bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    fn is_empty(&self) -> bool {
        self.length == 0
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.length >= BATCH_BYTES
    }

    fn on_written(&mut self) {
        self.length = 0;
        if self.publishes.len() > 1 {
            self.buffer.clear();
        }
    }

    #[inline]
    fn body_bytes(&self) -> usize {
        self.body_bytes
    }

    fn on_connected(&mut self, frame_max: u32) {
        self.on_written();
        self.frame_max = frame_max;
        self.set_body_bytes(self.body_bytes);
    }

    fn set_body_bytes(&mut self, body_bytes: usize) {
        debug_assert!(self.is_empty() && body_bytes >= Stamp::BYTES);
        // Random, so that nothing on the way gains from compressing it.
        let mut body = vec![0; body_bytes];
        fastrand::fill(&mut body);
        self.body_bytes = body_bytes;
        self.buffer.clear();
        self.content.clear();
        ChannelWriter::new(&mut self.content, CHANNEL, self.frame_max).content(&self.properties, &body);
    }

    #[inline]
    fn push(&mut self, stamp: Stamp) {
        let publish = &self.publishes[self.next_publish];
        self.next_publish = if self.next_publish + 1 == self.publishes.len() { 0 } else { self.next_publish + 1 };
        if self.length == self.buffer.len() {
            self.buffer.extend_from_slice(publish);
            self.buffer.extend_from_slice(&self.content);
        }
        let header_frame_bytes = frame::OVERHEAD_BYTES + ContentHeader::FIXED_BYTES + self.properties.len();
        let body_at = self.length + publish.len() + header_frame_bytes + frame::HEAD_BYTES;
        self.buffer[body_at..body_at + Stamp::BYTES].copy_from_slice(&stamp.to_bytes());
        self.length += publish.len() + self.content.len();
    }

    fn commit(&mut self, out: &mut Vec<u8>) {
        frame::put_method(out, CHANNEL, &Method::TxCommit {});
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        frame::put_method(out, CHANNEL, &CLOSE_CHANNEL);
    }
}
