//! The message whose frames are coming in. Of its body, only the stamp is kept.

use wire::amqp091::{ContentHeader, Frame, FrameKind};

use crate::Error;
use crate::stamp::Stamp;

#[derive(Default)]
pub struct Incoming {
    pub expected: Option<FrameKind>,
    pub subscription: usize,
    pub tag: u64,
    pub redelivered: bool,
    pub size: u64,
    pub received: u64,
    pub stamp: [u8; Stamp::BYTES],
}

impl Incoming {
    /// Returns whether the message is whole.
    #[inline]
    pub fn push(&mut self, frame: Frame<'_>) -> Result<bool, Error> {
        if self.expected != Some(frame.kind) {
            return Err(Error::Unexpected("content frame"));
        }
        if frame.kind == FrameKind::Header {
            (self.size, self.received) = (ContentHeader::decode(frame.payload)?.body_size, 0);
        } else {
            match frame.payload.first_chunk() {
                Some(stamp) if self.received == 0 => self.stamp = *stamp,
                _ => self
                    .stamp
                    .iter_mut()
                    .skip(self.received as usize)
                    .zip(frame.payload)
                    .for_each(|(to, from)| *to = *from),
            }
            self.received += frame.payload.len() as u64;
        }
        if self.received > self.size {
            return Err(Error::Unexpected("excess of body"));
        }
        self.expected = (self.received < self.size).then_some(FrameKind::Body);
        Ok(self.expected.is_none())
    }
}
