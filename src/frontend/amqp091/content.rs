//! From the frames of a publish to a message: in place if they arrived together, and otherwise piece by piece.

use std::ops::Range;

use wire::amqp091::method::BASIC_CLASS;
use wire::amqp091::{ContentHeader, Frame, FrameKind, ReplyCode, frame};
use wire::codec::Reader;

use super::exception::Exception;
use crate::client::{ClientSettings, IfUnroutable, MemoryAllowance};
use crate::message::{Message, MessageBuilder, PropertySummary, SharedBytes};

/// Where the exchange starts in the frame of a `basic.publish`: after class, method and a reserved field.
const EXCHANGE_AT: usize = frame::HEAD_BYTES + 6;

/// The method, the header and the only body frame of a publish, side by side in a receive buffer.
pub struct WholePublish {
    /// The size of the three frames.
    pub size: usize,
    pub if_unroutable: IfUnroutable,
    summary: PropertySummary,
    /// These two count from [`EXCHANGE_AT`].
    properties: Range<usize>,
    body: Range<usize>,
}

impl WholePublish {
    /// The publish that `bytes` start with. `first` is their first frame, a `basic.publish`. Anything unusual or wrong is
    /// left to [`PartialPublish`].
    #[inline(always)]
    pub fn find(first: Frame<'_>, bytes: &[u8], frame_max: u32, max_body_bytes: u64) -> Option<Self> {
        let mut fields = Reader::new(first.payload.get(EXCHANGE_AT - frame::HEAD_BYTES..)?);
        let (_exchange, _routing_key) = (fields.short().ok()?, fields.short().ok()?);
        // The first bit is `mandatory`, and the second would be `immediate`.
        let &[bits @ (0 | 1)] = fields.rest() else { return None };
        let if_unroutable = if bits == 1 { IfUnroutable::Return } else { IfUnroutable::Drop };
        let second = frame_of(&bytes[first.size()..], FrameKind::Header, first.channel, frame_max)?;
        let header = ContentHeader::decode(second.payload).ok()?;
        // Consumers get this frame unchanged, so its field `weight`, which AMQP leaves unused, must be 0.
        if !second.payload.starts_with(&[0, BASIC_CLASS as u8, 0, 0]) || header.body_size > max_body_bytes {
            return None;
        }
        let mut size = first.size() + second.size();
        let properties_end = size - 1 - EXCHANGE_AT;
        let mut body = properties_end..properties_end;
        if header.body_size > 0 {
            let third = frame_of(&bytes[size..], FrameKind::Body, first.channel, frame_max)
                .filter(|it| it.payload.len() as u64 == header.body_size)?;
            size += third.size();
            body = size - 1 - EXCHANGE_AT - third.payload.len()..size - 1 - EXCHANGE_AT;
        }
        let summary = PropertySummary::of(header.properties).ok()?;
        let properties = properties_end - header.properties.len()..properties_end;
        Some(Self { size, if_unroutable, summary, properties, body })
    }

    /// The message, if the publish was found at `at` in `received`.
    #[inline(always)]
    pub fn message(&self, received: &SharedBytes, at: usize) -> Message {
        let bytes = received.slice(at + EXCHANGE_AT..at + EXCHANGE_AT + self.body.end);
        Message::as_received(bytes, self.properties.clone(), self.summary, self.body.start)
    }
}

#[inline(always)]
pub fn frame_of(bytes: &[u8], kind: FrameKind, channel: u16, frame_max: u32) -> Option<Frame<'_>> {
    Frame::parse(bytes, frame_max).ok()?.filter(|frame| frame.kind == kind && frame.channel == channel)
}

/// A publish whose content has not all arrived.
#[derive(Debug)]
pub struct PartialPublish {
    builder: MessageBuilder,
    pub if_unroutable: IfUnroutable,
    has_header: bool,
}

impl PartialPublish {
    pub fn new(exchange: &[u8], routing_key: &[u8], if_unroutable: IfUnroutable) -> Self {
        Self { builder: MessageBuilder::new(exchange, routing_key), if_unroutable, has_header: false }
    }

    /// Returns whether the message is complete.
    pub fn take_frame(
        &mut self,
        frame: Frame<'_>,
        settings: &ClientSettings,
        allowance: &mut MemoryAllowance,
    ) -> Result<bool, Exception> {
        let unexpected = |reason: &str| Err(Exception::new(ReplyCode::UnexpectedFrame, reason));
        match (self.has_header, frame.kind) {
            (false, FrameKind::Header) => {
                let header = ContentHeader::decode(frame.payload)?;
                if header.class_id != BASIC_CLASS {
                    return unexpected("expected content header for class 60, got one for another class instead");
                }
                settings.check_body_size(header.body_size)?;
                allowance.make_room_for(settings.body_bytes);
                self.builder.set_properties(header.properties, header.body_size as usize);
                self.has_header = true;
            }
            (true, FrameKind::Body) if frame.payload.len() > self.builder.missing_size() => {
                return Err(Exception::new(ReplyCode::FrameError, "the body is longer than its content header says"));
            }
            (true, FrameKind::Body) => {
                allowance.take(frame.payload.len())?;
                self.builder.extend_body(frame.payload);
            }
            (false, _) => {
                return unexpected("expected content header for class 60, got non content header frame instead");
            }
            (true, _) => return unexpected("expected content body, got non content body frame instead"),
        }
        Ok(self.builder.missing_size() == 0)
    }

    /// Ends the assembly, whether it is complete or not.
    pub fn release(self, allowance: &mut MemoryAllowance) -> MessageBuilder {
        allowance.give_back(self.builder.body_size());
        self.builder
    }
}
