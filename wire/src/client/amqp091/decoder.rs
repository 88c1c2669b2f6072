//! Splits the bytes from a broker into frames, and checks that each message's frames come in order.
//!
//! The load generator's speed depends on this module. Frames are read in place, and once the buffer has its size nothing
//! is allocated.

use super::ProtocolError;
use crate::amqp091::method::BASIC_CLASS;
use crate::amqp091::{ContentHeader, Frame, FrameKind, MethodId};
use crate::client::InputBuffer;
use crate::codec::Reader;

const DELIVER: MethodId = MethodId(BASIC_CLASS, 60);

/// One frame from the broker. It borrows from the [`Decoder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Heartbeat {
        channel: u16,
    },
    /// The caller passes the payload to `Method::decode`. A decoded method is large, and moving it costs the load
    /// generator a fifth of its rate for small messages.
    Method {
        channel: u16,
        payload: &'a [u8],
    },
    Content(Content<'a>),
}

/// A part of the message that the latest `basic.deliver`, `basic.get-ok` or `basic.return` announced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    Header { body_size: u64, properties: &'a [u8] },
    Body { offset: u64, bytes: &'a [u8], is_last: bool },
}

impl Content<'_> {
    /// Whether this part completes the message.
    #[inline]
    pub fn is_last(&self) -> bool {
        match *self {
            Self::Header { body_size, .. } => body_size == 0,
            Self::Body { is_last, .. } => is_last,
        }
    }
}

/// A `basic.deliver` with its whole message. It borrows from the [`Decoder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery<'a> {
    pub channel: u16,
    pub consumer_tag: &'a [u8],
    pub delivery_tag: u64,
    pub redelivered: bool,
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

/// The frame that must come next. Heartbeats and the methods of channel 0 may come at any time.
#[derive(Clone, Copy, Debug)]
enum Expected {
    Method,
    Header { channel: u16 },
    Body { channel: u16, received: u64, size: u64 },
}

/// Buffers the input of one connection, and hands it out frame by frame.
///
/// It follows one message at a time, so it refuses a broker that interleaves the content of several channels.
#[derive(Debug)]
pub struct Decoder {
    pub input: InputBuffer,
    frame_max: u32,
    expected: Expected,
}

impl Decoder {
    /// As in [`Frame::parse`], only a frame's payload counts against `frame_max`.
    pub fn new(frame_max: u32) -> Self {
        Self { input: InputBuffer::default(), frame_max, expected: Expected::Method }
    }

    pub fn set_frame_max(&mut self, frame_max: u32) {
        self.frame_max = frame_max;
    }

    /// Whether a whole frame waits to be decoded.
    #[inline]
    pub fn has_frame(&self) -> Result<bool, ProtocolError> {
        Ok(Frame::parse(self.input.unparsed(), self.frame_max)?.is_some())
    }

    /// Whether a message has begun and is not complete.
    #[inline]
    pub fn awaits_content(&self) -> bool {
        !matches!(self.expected, Expected::Method)
    }

    /// Decodes a delivery in one step, if it comes next, has arrived whole, and has one body frame. In any other case,
    /// also for malformed input, it consumes nothing and leaves the frames to [`Self::next_event`].
    #[inline(always)]
    pub fn next_delivery(&mut self) -> Option<Delivery<'_>> {
        if self.awaits_content() {
            return None;
        }
        let mut rest = &self.input.bytes[self.input.start..self.input.end];
        let method = take_frame(&mut rest, FrameKind::Method, self.frame_max)?;
        if MethodId::of(method.kind, method.payload) != Some(DELIVER) {
            return None;
        }
        let header = take_frame(&mut rest, FrameKind::Header, self.frame_max)?;
        let body = take_frame(&mut rest, FrameKind::Body, self.frame_max)?;
        let ContentHeader { body_size, properties, .. } = ContentHeader::decode(header.payload).ok()?;
        let channel = method.channel;
        if header.channel != channel || body.channel != channel {
            return None;
        }
        if body_size == 0 || body_size != body.payload.len() as u64 {
            return None;
        }
        let mut fields = Reader::new(method.payload);
        let _method_id = fields.u32().ok()?;
        let consumer_tag = fields.short().ok()?;
        let delivery_tag = fields.u64().ok()?;
        let redelivered = fields.u8().ok()? & 1 == 1;
        let _exchange = fields.short().ok()?;
        let _routing_key = fields.short().ok()?;
        if !fields.rest().is_empty() {
            return None;
        }
        self.input.start = self.input.end - rest.len();
        Some(Delivery { channel, consumer_tag, delivery_tag, redelivered, properties, body: body.payload })
    }

    /// Decodes the next frame, or returns `None` while a part of it is missing.
    #[inline(always)]
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>, ProtocolError> {
        let Some(frame) = Frame::parse(&self.input.bytes[self.input.start..self.input.end], self.frame_max)? else {
            return Ok(None);
        };
        self.input.start += frame.size();
        let Frame { kind, channel, payload } = frame;
        let event = match (kind, self.expected) {
            (FrameKind::Method, Expected::Method) => {
                if MethodId::of(kind, payload).is_some_and(MethodId::has_content) {
                    self.expected = Expected::Header { channel };
                }
                Event::Method { channel, payload }
            }
            (FrameKind::Header, Expected::Header { channel: expected }) if channel == expected => {
                let ContentHeader { body_size, properties, .. } = ContentHeader::decode(payload)?;
                self.expected = Expected::rest_of_body(channel, 0, body_size);
                Event::Content(Content::Header { body_size, properties })
            }
            (FrameKind::Body, Expected::Body { channel: expected, received: offset, size }) if channel == expected => {
                let received = offset + payload.len() as u64;
                if received > size {
                    return Err(ProtocolError::BodyTooLong);
                }
                self.expected = Expected::rest_of_body(channel, received, size);
                Event::Content(Content::Body { offset, bytes: payload, is_last: received == size })
            }
            (FrameKind::Heartbeat, _) => Event::Heartbeat { channel },
            (FrameKind::Method, _)
                if channel == 0 && !MethodId::of(kind, payload).is_some_and(MethodId::has_content) =>
            {
                Event::Method { channel, payload }
            }
            _ => return Err(ProtocolError::UnexpectedFrame(kind)),
        };
        Ok(Some(event))
    }
}

/// Splits off the first frame of `input`, if that is whole, valid and of this kind.
#[inline(always)]
fn take_frame<'a>(input: &mut &'a [u8], kind: FrameKind, frame_max: u32) -> Option<Frame<'a>> {
    if *input.first()? != kind as u8 {
        return None;
    }
    let frame = Frame::parse(input, frame_max).ok()??;
    *input = &input[frame.size()..];
    Some(frame)
}

impl Expected {
    #[inline]
    fn rest_of_body(channel: u16, received: u64, size: u64) -> Self {
        if received < size { Self::Body { channel, received, size } } else { Self::Method }
    }
}
