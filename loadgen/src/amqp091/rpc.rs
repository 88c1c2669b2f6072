//! RPC by direct reply-to. A reply is as large as its call, and carries the same stamp.

use wire::amqp091::{FRAME_MIN_BYTES, Method, Properties};
use wire::client::amqp091::ChannelWriter;

use super::setup_connection::CHANNEL;
use crate::Error;
use crate::stamp::Stamp;

/// Sends a consumer's reply to each call.
pub struct Responder {
    /// The `reply_to` of the latest call.
    address: Vec<u8>,
    properties: Vec<u8>,
    body: Vec<u8>,
    frame_max: u32,
}

impl Responder {
    pub fn new() -> Self {
        let properties = Properties::default().to_bytes();
        Self { address: Vec::new(), properties, body: Vec::new(), frame_max: FRAME_MIN_BYTES }
    }

    pub fn set_frame_max(&mut self, frame_max: u32) {
        self.frame_max = frame_max;
    }

    /// `properties` are those of a call.
    pub fn note_address(&mut self, properties: &[u8]) -> Result<(), Error> {
        Properties::decode(properties)?.reply_to.unwrap_or_default().clone_into(&mut self.address);
        Ok(())
    }

    /// Prepares the reply to a call.
    pub fn note_call(&mut self, stamp: Stamp, body_bytes: usize) {
        self.body.resize(body_bytes, 0);
        self.body[..Stamp::BYTES].copy_from_slice(&stamp.to_bytes());
    }

    /// Sends the reply to the latest call.
    pub fn reply(&self, out: &mut Vec<u8>) {
        let publish =
            Method::BasicPublish { exchange: b"", routing_key: &self.address, mandatory: false, immediate: false };
        let mut writer = ChannelWriter::new(out, CHANNEL, self.frame_max);
        writer.method(&publish);
        writer.content(&self.properties, &self.body);
    }
}
