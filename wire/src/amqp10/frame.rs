//! Frames: a size, an offset, a type, a channel, and then the body.

use super::{Encode, Malformed};

pub const HEAD_BYTES: usize = 8;
/// The smallest `max-frame-size` that a peer may ask for.
pub const MIN_MAX_BYTES: u32 = 512;
/// The size of what [`begin_transfer`] writes.
pub const TRANSFER_HEAD_BYTES: usize = 33;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Amqp = 0,
    Sasl = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    /// It is empty in a frame that only shows that the peer is alive.
    pub body: &'a [u8],
    /// The size of the whole frame.
    pub size: usize,
}

impl<'a> Frame<'a> {
    /// The size of the frame that `bytes` begin with. `None` until its header is complete.
    #[inline(always)]
    pub fn announced_size(bytes: &[u8], max_size: u32) -> Result<Option<usize>, Malformed> {
        let Some(&[a, b, c, d, offset, kind, _, _]) = bytes.first_chunk() else { return Ok(None) };
        match u32::from_be_bytes([a, b, c, d]) {
            size if offset < 2 || 4 * u32::from(offset) > size || kind > 1 => Err(Malformed::FrameHeader),
            size if size > max_size => Err(Malformed::FrameTooLarge),
            size => Ok(Some(size as usize)),
        }
    }

    /// The frame that `bytes` begin with. `None` until it is complete.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8], max_size: u32) -> Result<Option<Self>, Malformed> {
        Ok(Self::announced_size(bytes, max_size)?.and_then(|size| bytes.get(..size)).map(|frame| Self {
            kind: if frame[5] == 0 { FrameKind::Amqp } else { FrameKind::Sasl },
            channel: u16::from_be_bytes([frame[6], frame[7]]),
            body: &frame[4 * usize::from(frame[4])..],
            size: frame.len(),
        }))
    }

    /// The number of the body's descriptor, if that has its usual, shortest form.
    #[inline(always)]
    pub fn usual_descriptor(&self) -> Option<u8> {
        if let [0x00, 0x53, number, ..] = *self.body { Some(number) } else { None }
    }
}

/// Writes a frame whose body `write` appends.
#[inline]
pub fn put_with(out: &mut Vec<u8>, kind: FrameKind, channel: u16, write: impl FnOnce(&mut Vec<u8>)) {
    let (start, [high, low]) = (out.len(), channel.to_be_bytes());
    out.extend_from_slice(&[0, 0, 0, 0, 2, kind as u8, high, low]);
    write(out);
    let size = out.len() - start;
    set_size(out, start, size);
}

/// Writes a frame with a performative and no payload.
#[inline]
pub fn put(out: &mut Vec<u8>, channel: u16, performative: &impl Encode) {
    put_with(out, FrameKind::Amqp, channel, |out| performative.encode(out));
}

pub fn put_sasl(out: &mut Vec<u8>, body: &impl Encode) {
    put_with(out, FrameKind::Sasl, 0, |out| body.encode(out));
}

pub fn put_empty(out: &mut Vec<u8>) {
    put_with(out, FrameKind::Amqp, 0, |_| {});
}

/// The fields of a transfer whose delivery tag is its delivery id.
#[derive(Clone, Copy, Debug)]
pub struct TransferHead {
    pub channel: u16,
    pub handle: u32,
    pub delivery_id: u32,
    pub settled: bool,
    pub more: bool,
}

/// Writes a transfer's frame up to its payload, in one piece. Returns where the frame starts, for [`set_size`].
#[inline(always)]
pub fn begin_transfer(out: &mut Vec<u8>, head: TransferHead) -> usize {
    let start = out.len();
    // The list has the handle, the id, the tag, the message format 0, `settled` and `more`.
    out.extend_from_slice(b"\0\0\0\0\x02\0cc\0\x53\x14\xc0\x14\x06\x70hhhh\x70iiii\xa0\x04tttt\x43sm");
    let frame = &mut out[start..start + TRANSFER_HEAD_BYTES];
    frame[6..8].copy_from_slice(&head.channel.to_be_bytes());
    frame[15..19].copy_from_slice(&head.handle.to_be_bytes());
    frame[20..24].copy_from_slice(&head.delivery_id.to_be_bytes());
    frame[26..30].copy_from_slice(&head.delivery_id.to_be_bytes());
    frame[31] = 0x42 - u8::from(head.settled);
    frame[32] = 0x42 - u8::from(head.more);
    start
}

/// Fills in the size of the frame that starts at `start`.
#[inline(always)]
pub fn set_size(out: &mut [u8], start: usize, size: usize) {
    out[start..start + 4].copy_from_slice(&(size as u32).to_be_bytes());
}
