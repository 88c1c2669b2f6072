//! The frames that one channel cannot take yet, in the order in which they came.
//!
//! While publishes are throttled, acks may overtake them. That is the one exception to a channel's order, and it lets a
//! connection go on draining the very queue that it is throttled for.

use std::collections::VecDeque;

use crate::protocol::{Frame, FrameKind, MethodId};

/// What a frame takes beyond its payload.
const OVERHEAD_BYTES: usize = 32;

#[derive(Debug, Default)]
pub struct SetAside {
    frames: VecDeque<(FrameKind, Box<[u8]>)>,
    bytes: usize,
    /// How many frames at the front are known to belong to publishes.
    publish_frames: usize,
}

impl SetAside {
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

    /// The next frame that may be taken without starting a publish.
    pub fn pop_unless_publish(&mut self, acks_may_overtake: bool) -> Option<(FrameKind, Box<[u8]>)> {
        if !self.frames.front().is_some_and(|(kind, payload)| MethodId::of(*kind, payload) == Some(MethodId::PUBLISH)) {
            return self.pop();
        }
        while let Some((kind, payload)) = self.frames.get(self.publish_frames) {
            match MethodId::of(*kind, payload) {
                None | Some(MethodId::PUBLISH) => self.publish_frames += 1,
                Some(method) if acks_may_overtake && method.settles_delivery() => {
                    return self.remove(self.publish_frames);
                }
                Some(_) => break,
            }
        }
        None
    }

    fn remove(&mut self, index: usize) -> Option<(FrameKind, Box<[u8]>)> {
        let frame = self.frames.remove(index)?;
        self.bytes -= frame.1.len() + OVERHEAD_BYTES;
        if self.frames.is_empty() {
            *self = Self::default();
        }
        Some(frame)
    }
}
