//! RPC by direct reply-to. A reply is as large as its call, and carries the same stamp.

use wire::amqp091::{DIRECT_REPLY_TO, Method, Properties};
use wire::client::amqp091::{ChannelWriter, Content};
use wire::value::Table;

use crate::setup_connection::{CHANNEL, SetupConnection};
use crate::stamp::Stamp;
use crate::{Error, Workload};

pub fn consume_replies(setup: &mut SetupConnection) -> Result<(), Error> {
    let consume = Method::BasicConsume {
        queue: DIRECT_REPLY_TO,
        consumer_tag: "replies",
        no_local: false,
        no_ack: true,
        exclusive: false,
        nowait: false,
        arguments: Table::EMPTY,
    };
    setup.call(&consume).map(drop)
}

/// Sends a consumer's reply to each call.
pub struct Responder {
    /// The `reply_to` of the call that is arriving.
    address: Vec<u8>,
    properties: Vec<u8>,
    body: Vec<u8>,
    frame_max: u32,
}

impl Responder {
    pub fn new(workload: &Workload, frame_max: u32) -> Self {
        let properties = Properties::default().to_bytes();
        let body = vec![0; workload.body_bytes()];
        Self { address: Vec::new(), properties, body, frame_max }
    }

    pub fn note_address(&mut self, content: Content<'_>) -> Result<(), Error> {
        if let Content::Header { properties, .. } = content {
            let properties = Properties::decode(properties)?;
            properties.reply_to.unwrap_or_default().clone_into(&mut self.address);
        }
        Ok(())
    }

    pub fn reply(&mut self, stamp: Stamp, out: &mut Vec<u8>) {
        let publish =
            Method::BasicPublish { exchange: b"", routing_key: &self.address, mandatory: false, immediate: false };
        self.body[..Stamp::BYTES].copy_from_slice(&stamp.to_bytes());
        let mut writer = ChannelWriter::new(out, CHANNEL, self.frame_max);
        writer.method(&publish);
        writer.content(&self.properties, &self.body);
    }
}
