//! Puts frames together into whole methods with their content. This copies them, which [`Decoder`] alone does not.

use super::{Content, Decoder, Event, ProtocolError};
use crate::amqp091::{FrameKind, Method, Properties};
use crate::value::Table;

/// A method from the broker, with its message if it carries one. The method and the properties are known to be valid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub channel: u16,
    /// Empty if the method carries no message.
    pub body: Vec<u8>,
    method: Vec<u8>,
    properties: Vec<u8>,
}

impl Reply {
    pub fn method(&self) -> Method<'_> {
        Method::decode(&self.method).expect("the method was checked when it was received")
    }

    /// The message's properties as they were on the wire. They are empty if the method carries no message.
    pub fn encoded_properties(&self) -> &[u8] {
        &self.properties
    }

    /// The message's properties. None is set if the method carries no message.
    pub fn properties(&self) -> Properties<'_> {
        if self.properties.is_empty() {
            return Properties::default();
        }
        Properties::decode(&self.properties).expect("the properties were checked when they were received")
    }

    pub fn headers(&self) -> Table<'_> {
        self.properties().headers.unwrap_or_default()
    }
}

/// Turns the input of one connection into [`Reply`]s, in the order of their arrival. It skips heartbeats.
///
/// It refuses any method between the frames of a message, since that method would have no clear place in the order.
#[derive(Debug)]
pub struct ReplyReader {
    decoder: Decoder,
    /// The reply whose content is still arriving.
    partial: Option<Reply>,
}

impl ReplyReader {
    pub fn new(frame_max: u32) -> Self {
        Self { decoder: Decoder::new(frame_max), partial: None }
    }

    /// Adds bytes that the caller has received.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.decoder.input.feed(bytes);
    }

    pub fn decoder_mut(&mut self) -> &mut Decoder {
        &mut self.decoder
    }

    /// The decoder, with all input that follows the last reply. Call this only between replies.
    pub fn into_decoder(self) -> Decoder {
        debug_assert!(self.partial.is_none(), "the start of a message would be lost");
        self.decoder
    }

    /// The next reply, or `None` while a part of it is missing. No frame after that reply is decoded.
    pub fn next_reply(&mut self) -> Result<Option<Reply>, ProtocolError> {
        while let Some(event) = self.decoder.next_event()? {
            match (event, &mut self.partial) {
                (Event::Heartbeat { .. }, _) => continue,
                (Event::Method { channel, payload }, None) => {
                    Method::decode(payload)?;
                    self.partial =
                        Some(Reply { channel, body: Vec::new(), method: payload.to_vec(), properties: Vec::new() });
                }
                (Event::Method { .. }, Some(_)) => return Err(ProtocolError::UnexpectedFrame(FrameKind::Method)),
                (Event::Content(Content::Header { properties, .. }), Some(reply)) => {
                    Properties::decode(properties)?;
                    reply.properties = properties.to_vec();
                }
                (Event::Content(Content::Body { bytes, .. }), Some(reply)) => reply.body.extend_from_slice(bytes),
                // The content belongs to a method that was refused above.
                (Event::Content(_), None) => return Err(ProtocolError::UnexpectedFrame(FrameKind::Header)),
            }
            if !self.decoder.awaits_content() {
                return Ok(self.partial.take());
            }
        }
        Ok(None)
    }
}
