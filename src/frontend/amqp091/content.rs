//! From the frames of a publish to a message: in place if they arrived together, and otherwise piece by piece.

use std::ops::Range;

use bytes::Bytes;
use wire::amqp091::method::BASIC_CLASS;
use wire::amqp091::{ContentHeader, Frame, FrameKind, MethodId, ReplyCode, frame};
use wire::codec::Reader;

use super::exception::Exception;
use crate::client::{ClientSettings, IfUnroutable, MemoryAllowance};
use crate::message::{Message, MessageBuilder};
use crate::refusal::Refusal;

/// Where the exchange starts in the frame of a `basic.publish`: after class, method and a reserved field.
const EXCHANGE_AT: usize = frame::HEAD_BYTES + 6;

/// The method, the header and the only body frame of a publish, side by side in a receive buffer.
pub struct WholePublish<'a> {
    run: &'a Bytes,
    span: Range<usize>,
    channel: u16,
    pub if_unroutable: IfUnroutable,
    /// These two count from [`EXCHANGE_AT`].
    properties: Range<usize>,
    body: Range<usize>,
}

impl<'a> WholePublish<'a> {
    /// The publish that `first` starts at `at`. Anything unusual or wrong is left to [`PartialPublish`].
    #[inline]
    pub fn find(first: Frame<'_>, run: &'a Bytes, at: usize, frame_max: u32, max_body_bytes: u64) -> Option<Self> {
        if MethodId::of(first.kind, first.payload) != Some(MethodId::PUBLISH) {
            return None;
        }
        let mut fields = Reader::new(first.payload.get(EXCHANGE_AT - frame::HEAD_BYTES..)?);
        let (_exchange, _routing_key) = (fields.short().ok()?, fields.short().ok()?);
        // The first bit is `mandatory`, and the second would be `immediate`.
        let &[bits @ (0 | 1)] = fields.rest() else { return None };
        let if_unroutable = if bits == 1 { IfUnroutable::Return } else { IfUnroutable::Drop };
        let second = frame_of(&run[at + first.size()..], FrameKind::Header, first.channel, frame_max)?;
        let header = ContentHeader::decode(second.payload)
            .ok()
            .filter(|header| header.class_id == BASIC_CLASS && header.body_size <= max_body_bytes)?;
        let mut size = first.size() + second.size();
        let properties_end = size - 1 - EXCHANGE_AT;
        let mut body = properties_end..properties_end;
        if header.body_size > 0 {
            let third = frame_of(&run[at + size..], FrameKind::Body, first.channel, frame_max)
                .filter(|it| it.payload.len() as u64 == header.body_size)?;
            size += third.size();
            body = size - 1 - EXCHANGE_AT - third.payload.len()..size - 1 - EXCHANGE_AT;
        }
        let properties = properties_end - header.properties.len()..properties_end;
        Some(Self { run, span: at..at + size, channel: first.channel, if_unroutable, properties, body })
    }

    pub fn size(&self) -> usize {
        self.span.len()
    }

    pub fn channel(&self) -> u16 {
        self.channel
    }

    #[inline(always)]
    pub fn message(&self) -> Result<Message, Refusal> {
        let start = self.span.start + EXCHANGE_AT;
        Message::as_received(self.run.slice(start..start + self.body.end), self.properties.clone(), self.body.start)
    }

    pub fn frames(&self) -> impl Iterator<Item = Frame<'a>> + use<'a> {
        let mut rest = &self.run[self.span.clone()];
        std::iter::from_fn(move || Frame::parse(rest, u32::MAX).ok()?.inspect(|frame| rest = &rest[frame.size()..]))
    }
}

#[inline(always)]
fn frame_of(bytes: &[u8], kind: FrameKind, channel: u16, frame_max: u32) -> Option<Frame<'_>> {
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
