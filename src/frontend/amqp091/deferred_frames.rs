//! The frames that one channel cannot take yet, in the order in which they came.
//!
//! While publishes are throttled, acks may overtake them. That is the one exception to a channel's order. It lets a
//! connection go on draining the very queue that it is throttled for.

use std::collections::VecDeque;

use wire::amqp091::{Frame, FrameKind, MethodId};

/// The memory that a frame takes beyond its payload.
const OVERHEAD_BYTES: usize = 32;

#[derive(Debug, Default)]
pub struct DeferredFrames {
    frames: VecDeque<(FrameKind, Box<[u8]>)>,
    bytes: usize,
    /// How many frames at the front are known to belong to publishes.
    publish_frames: usize,
}

impl DeferredFrames {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, frame: Frame<'_>) {
        self.bytes += frame.payload.len() + OVERHEAD_BYTES;
        self.frames.push_back((frame.kind, frame.payload.into()));
    }

    pub fn pop(&mut self) -> Option<(FrameKind, Box<[u8]>)> {
        self.publish_frames = self.publish_frames.saturating_sub(1);
        self.remove(0)
    }

    pub fn starts_with_publish(&self) -> bool {
        self.frames.front().is_some_and(|(kind, payload)| MethodId::of(*kind, payload) == Some(MethodId::PUBLISH))
    }

    /// Takes the first frame behind the publishes at the front, if it is an ack, a nack or a reject.
    pub fn pop_settlement_behind_publishes(&mut self) -> Option<(FrameKind, Box<[u8]>)> {
        loop {
            let (kind, payload) = self.frames.get(self.publish_frames)?;
            match MethodId::of(*kind, payload) {
                None | Some(MethodId::PUBLISH) => self.publish_frames += 1,
                Some(method) if method.settles_delivery() => return self.remove(self.publish_frames),
                Some(_) => return None,
            }
        }
    }

    fn remove(&mut self, index: usize) -> Option<(FrameKind, Box<[u8]>)> {
        let (kind, payload) = self.frames.remove(index)?;
        self.bytes -= payload.len() + OVERHEAD_BYTES;
        if self.frames.is_empty() {
            *self = Self::default();
        }
        Some((kind, payload))
    }
}
