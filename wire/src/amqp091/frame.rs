//! Parses and writes frames. A frame has a type, a channel, a payload with its size, and an end marker.

use super::method::{BASIC_CLASS, Method};
use crate::codec::{DecodeError, Reader, Writer};

/// The size of a frame's head, which holds the type, the channel and the payload's size.
pub const HEAD_BYTES: usize = 7;
/// What a frame adds to its payload.
pub const OVERHEAD_BYTES: usize = HEAD_BYTES + 1;
pub const END: u8 = 0xCE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

/// One frame. Its payload borrows from the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The size of the frame that `input` starts with, once its head has arrived.
    #[inline(always)]
    pub fn announced_size(input: &[u8], frame_max: u32) -> Result<Option<usize>, DecodeError> {
        let Some(&[_, _, _, a, b, c, d]) = input.first_chunk::<HEAD_BYTES>() else { return Ok(None) };
        let payload = u32::from_be_bytes([a, b, c, d]);
        // Like RabbitMQ, this forgives clients that leave the overhead out of their count.
        if payload > frame_max {
            return Err(DecodeError::FrameTooLarge {
                size: u64::from(payload) + OVERHEAD_BYTES as u64,
                max: frame_max,
            });
        }
        Ok(Some(payload as usize + OVERHEAD_BYTES))
    }

    /// The frame that `input` starts with, or `None` while a part of it is missing.
    #[inline(always)]
    pub fn parse(input: &'a [u8], frame_max: u32) -> Result<Option<Self>, DecodeError> {
        let Some(size) = Self::announced_size(input, frame_max)? else { return Ok(None) };
        let Some([kind, high, low, _, _, _, _, payload @ .., end]) = input.get(..size) else { return Ok(None) };
        if *end != END {
            return Err(DecodeError::BadFrameEnd(*end));
        }
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(DecodeError::UnknownFrameType(*other)),
        };
        Ok(Some(Self { kind, channel: u16::from_be_bytes([*high, *low]), payload }))
    }

    /// The frame's size on the wire.
    #[inline]
    pub fn size(&self) -> usize {
        self.payload.len() + OVERHEAD_BYTES
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        put_head(out, self.kind, self.channel, self.payload.len());
        out.extend_from_slice(self.payload);
        out.push(END);
    }
}

/// The payload of a header frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class_id: u16,
    pub body_size: u64,
    /// The encoded properties, which [`super::Properties::decode`] reads.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    /// The size of the fields before the properties: the class, the unused weight and the body's size.
    pub const FIXED_BYTES: usize = 12;

    #[inline(always)]
    pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        let class_id = reader.u16()?;
        let _weight = reader.u16()?;
        let body_size = reader.u64()?;
        Ok(Self { class_id, body_size, properties: reader.rest() })
    }
}

#[inline(always)]
pub fn put_head(out: &mut Vec<u8>, kind: FrameKind, channel: u16, payload_size: usize) {
    let [high, low] = channel.to_be_bytes();
    let [a, b, c, d] = (payload_size as u32).to_be_bytes();
    out.extend_from_slice(&[kind as u8, high, low, a, b, c, d]);
}

#[inline(always)]
pub fn put_method(out: &mut Vec<u8>, channel: u16, method: &Method<'_>) {
    put_head(out, FrameKind::Method, channel, 0);
    let start = out.len();
    method.encode(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
    out.push(END);
}

/// Writes a header frame. `properties` are already encoded.
#[inline]
pub fn put_header(out: &mut Vec<u8>, channel: u16, body_size: usize, properties: &[u8]) {
    put_head(out, FrameKind::Header, channel, ContentHeader::FIXED_BYTES + properties.len());
    out.u32(u32::from(BASIC_CLASS) << 16);
    out.u64(body_size as u64);
    out.extend_from_slice(properties);
    out.push(END);
}

/// The fields of a `basic.deliver` that do not come from the message.
#[derive(Clone, Copy, Debug)]
pub struct DeliveryHead<'a> {
    pub channel: u16,
    /// At most 255 bytes.
    pub consumer_tag: &'a [u8],
    pub delivery_tag: u64,
    pub redelivered: bool,
}

/// Writes the three frames of a delivery by copying those of a publish. `published` runs from the publish's exchange to
/// the last byte of its only body frame's payload.
#[inline(always)]
pub fn put_delivery(out: &mut Vec<u8>, head: DeliveryHead<'_>, published: &[u8], body_size: usize) {
    let key_at = 1 + usize::from(published[0]);
    let (address, rest) = published.split_at(key_at + 1 + usize::from(published[key_at]));
    // The publish's flags are left out. The end marker of its method frame stays.
    let content = &rest[1..];
    let [high, low] = head.channel.to_be_bytes();
    let [a, b, c, d] = ((14 + head.consumer_tag.len() + address.len()) as u32).to_be_bytes();
    let tag_length = head.consumer_tag.len() as u8;
    out.extend_from_slice(&[FrameKind::Method as u8, high, low, a, b, c, d, 0, 60, 0, 60, tag_length]);
    out.extend_from_slice(head.consumer_tag);
    out.u64(head.delivery_tag);
    out.push(head.redelivered.into());
    out.extend_from_slice(address);
    let content_at = out.len();
    out.extend_from_slice(content);
    let frames = &mut out[content_at + 1..];
    for frame_at in [0, frames.len() - body_size - HEAD_BYTES] {
        frames[frame_at + 1..frame_at + 3].copy_from_slice(&[high, low]);
    }
    out.push(END);
}

/// Writes as many body frames as `frame_max` makes necessary, and none for an empty body.
#[inline]
pub fn put_body(out: &mut Vec<u8>, channel: u16, body: &[u8], frame_max: u32) {
    for payload in body.chunks(frame_max as usize - OVERHEAD_BYTES) {
        Frame { kind: FrameKind::Body, channel, payload }.encode(out);
    }
}

pub fn put_heartbeat(out: &mut Vec<u8>) {
    Frame { kind: FrameKind::Heartbeat, channel: 0, payload: &[] }.encode(out);
}
