//! Received bytes that are not parsed yet. Only a frame that straddles two reads is ever copied.

use bytes::{Buf, Bytes};

use crate::protocol::{DecodeError, Frame, frame};

#[derive(Debug, Default)]
pub struct Input {
    /// The start of a frame from an earlier read.
    partial: Vec<u8>,
    unread: Bytes,
}

impl Input {
    /// Whether nothing more can be done without another read.
    pub fn is_used_up(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn receive(&mut self, bytes: Bytes) {
        debug_assert!(self.is_used_up(), "a connection is read only when it wants input");
        self.unread = bytes;
    }

    /// The protocol header, once all of it has arrived.
    pub fn take_header(&mut self) -> Option<Vec<u8>> {
        self.fill_to(8).then(|| std::mem::take(&mut self.partial))
    }

    /// The next bytes that start at a frame. The caller takes at least one whole frame if there is one, and hands the
    /// rest to [`Input::give_back`] or [`Input::keep_partial`].
    pub fn take_run(&mut self, frame_max: u32) -> Result<Option<Bytes>, DecodeError> {
        if self.partial.is_empty() {
            return Ok(Some(std::mem::take(&mut self.unread)).filter(|run| !run.is_empty()));
        }
        self.fill_to(frame::HEAD_BYTES);
        let size = Frame::announced_size(&self.partial, frame_max)?;
        Ok(size.filter(|size| self.fill_to(*size)).map(|_| std::mem::take(&mut self.partial).into()))
    }

    pub fn give_back(&mut self, mut run: Bytes, used: usize) {
        if used < run.len() {
            run.advance(used);
            self.unread = run;
        }
    }

    pub fn keep_partial(&mut self, start_of_frame: &[u8]) {
        self.partial.extend_from_slice(start_of_frame);
    }

    fn fill_to(&mut self, size: usize) -> bool {
        let count = size.saturating_sub(self.partial.len()).min(self.unread.len());
        self.partial.extend_from_slice(&self.unread[..count]);
        let rest = std::mem::take(&mut self.unread);
        self.give_back(rest, count);
        self.partial.len() >= size
    }
}
