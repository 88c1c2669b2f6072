//! Calls and replies by direct reply-to. A reply is as large as its call, and carries the same stamp.

use wire::amqp091::DIRECT_REPLY_TO;
use wire::amqp091::{ContentHeader, Frame, FrameKind, Method, Properties, frame};
use wire::value::Table;

use crate::session::{CHANNEL, Session};
use crate::stamp::Stamp;
use crate::{Error, Workload};

pub fn await_replies(session: &mut Session) -> Result<(), Error> {
    let consume = Method::BasicConsume {
        queue: DIRECT_REPLY_TO,
        consumer_tag: "replies",
        no_local: false,
        no_ack: true,
        exclusive: false,
        nowait: false,
        arguments: Table::EMPTY,
    };
    session.call(&consume).map(drop)
}

/// A consumer's side of a call.
pub struct Responder {
    /// Of the call that is coming in.
    address: Vec<u8>,
    properties: Vec<u8>,
    body: Vec<u8>,
    frame_max: u32,
}

impl Responder {
    pub fn new(workload: &Workload, frame_max: u32) -> Self {
        let (properties, body) = (Properties::default().to_bytes(), vec![0; workload.body_bytes()]);
        Self { address: Vec::new(), properties, body, frame_max }
    }

    pub fn note_address(&mut self, frame: Frame<'_>) -> Result<(), Error> {
        if frame.kind == FrameKind::Header {
            let properties = Properties::decode(ContentHeader::decode(frame.payload)?.properties)?;
            properties.reply_to.unwrap_or_default().clone_into(&mut self.address);
        }
        Ok(())
    }

    pub fn reply(&mut self, stamp: Stamp, out: &mut Vec<u8>) {
        let publish =
            Method::BasicPublish { exchange: b"", routing_key: &self.address, mandatory: false, immediate: false };
        self.body[..Stamp::BYTES].copy_from_slice(&stamp.to_bytes());
        frame::put_method(out, CHANNEL, &publish);
        frame::put_header(out, CHANNEL, self.body.len(), &self.properties);
        frame::put_body(out, CHANNEL, &self.body, self.frame_max);
    }
}
