//! Buffers a connection's input until it is parsed. A frame is copied only if it spans more than one read.

use bytes::Bytes;

use crate::collections::reserve_towards;

/// The bytes that a connection has received and not parsed yet.
#[derive(Debug, Default)]
pub struct FrameInput {
    /// The start of a frame from an earlier read.
    pub(super) partial: Vec<u8>,
    /// The unparsed rest of the latest read.
    pub(super) unread: Bytes,
}

impl FrameInput {
    /// Whether nothing more can be done without another read.
    pub fn is_used_up(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn partial_bytes(&self) -> usize {
        self.partial.len()
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread.len()
    }

    pub fn receive(&mut self, bytes: Bytes) {
        debug_assert!(self.is_used_up(), "a connection is read only when it wants input");
        self.unread = bytes;
    }

    /// The protocol header, once all of it has arrived.
    pub fn take_header(&mut self) -> Option<Vec<u8>> {
        self.fill_to(8).then(|| std::mem::take(&mut self.partial))
    }

    /// Takes the next bytes, which start at a frame boundary. The caller parses at least one whole frame if there is
    /// one, and passes the rest to [`FrameInput::give_back`] or [`FrameInput::keep_partial`].
    /// `announced_size` reads the size of a frame from its first `head_bytes`.
    #[inline]
    pub fn take_frame_bytes<E>(
        &mut self,
        head_bytes: usize,
        announced_size: impl FnOnce(&[u8]) -> Result<Option<usize>, E>,
    ) -> Result<Option<Bytes>, E> {
        if self.partial.is_empty() {
            return Ok(Some(std::mem::take(&mut self.unread)).filter(|bytes| !bytes.is_empty()));
        }
        self.fill_to(head_bytes);
        let size = announced_size(&self.partial)?;
        Ok(size.filter(|size| self.fill_to(*size)).map(|_| std::mem::take(&mut self.partial).into()))
    }

    /// Like [`FrameInput::take_frame_bytes`], for frames that may be shorter than the longest head. `announced_size`
    /// must fail for a head that is too long.
    #[inline]
    pub fn take_frame_with_open_head<E>(
        &mut self,
        announced_size: impl Fn(&[u8]) -> Result<Option<usize>, E>,
    ) -> Result<Option<Bytes>, E> {
        while !self.partial.is_empty()
            && announced_size(&self.partial)?.is_none()
            && self.fill_to(self.partial.len() + 1)
        {}
        self.take_frame_bytes(0, announced_size)
    }

    /// Puts back bytes that are to be parsed later.
    pub fn give_back(&mut self, rest: Bytes) {
        if !rest.is_empty() {
            self.unread = rest;
        }
    }

    pub fn keep_partial(&mut self, start_of_frame: &[u8]) {
        self.partial.extend_from_slice(start_of_frame);
    }

    /// Moves unread bytes to `partial` until it has `size` bytes. Returns whether it has that many.
    fn fill_to(&mut self, size: usize) -> bool {
        self.extend_partial(size.saturating_sub(self.partial.len()).min(self.unread.len()), size);
        self.partial.len() >= size
    }

    /// Moves `count` unread bytes to `partial`, whose frame has at most `final_size` bytes.
    pub(super) fn extend_partial(&mut self, count: usize, final_size: usize) {
        reserve_towards(&mut self.partial, count, final_size);
        self.partial.extend_from_slice(&self.unread[..count]);
        let rest = std::mem::take(&mut self.unread);
        self.give_back(rest.slice(count..));
    }
}
