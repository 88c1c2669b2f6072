//! Puts many small messages together in one allocation, for a protocol whose messages cannot stay in the receive buffer.

use std::ops::Range;

use super::contents::BORROWED;
use super::{Message, PropertySummary, SharedBytes};

/// Where a message lies in the batch. `properties` counts from the message's start, and the body follows them.
#[derive(Debug)]
struct BatchedMessage {
    bytes: Range<usize>,
    properties: Range<usize>,
    summary: PropertySummary,
}

/// Messages, each with a note `T`. They count as [borrowed](Message::is_borrowed), so that one which has to wait is
/// copied out and does not keep the others' memory.
#[derive(Debug)]
pub struct MessageBatch<T> {
    bytes: Vec<u8>,
    messages: Vec<(BatchedMessage, T)>,
}

impl<T> Default for MessageBatch<T> {
    fn default() -> Self {
        Self { bytes: Vec::new(), messages: Vec::new() }
    }
}

impl<T> MessageBatch<T> {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// `summary` must be that of `properties`.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        address: &[u8],
        properties: &[u8],
        summary: PropertySummary,
        body: [&[u8]; 3],
        note: T,
    ) {
        let start = self.bytes.len();
        for piece in [address, properties, body[0], body[1], body[2]] {
            if !piece.is_empty() {
                self.bytes.extend_from_slice(piece);
            }
        }
        let properties = address.len()..address.len() + properties.len();
        self.messages.push((BatchedMessage { bytes: start..self.bytes.len(), properties, summary }, note));
    }

    /// Like [`MessageBatch::push`], with an address that is converted while it is written.
    #[inline(always)]
    pub(super) fn push_with_address(
        &mut self,
        put_address: impl FnOnce(&mut Vec<u8>),
        properties: &[u8],
        summary: PropertySummary,
        body: &[u8],
        note: T,
    ) {
        let start = self.bytes.len();
        put_address(&mut self.bytes);
        let properties_at = self.bytes.len() - start;
        self.bytes.extend_from_slice(properties);
        self.bytes.extend_from_slice(body);
        let properties = properties_at..properties_at + properties.len();
        self.messages.push((BatchedMessage { bytes: start..self.bytes.len(), properties, summary }, note));
    }

    /// Takes out the messages, and leaves the batch empty.
    pub fn drain(&mut self) -> BatchedMessages<'_, T> {
        let bytes = SharedBytes::received(std::mem::take(&mut self.bytes).into());
        BatchedMessages { bytes, messages: self.messages.drain(..) }
    }
}

/// The messages of a batch, in their order.
pub struct BatchedMessages<'a, T> {
    bytes: SharedBytes,
    messages: std::vec::Drain<'a, (BatchedMessage, T)>,
}

impl<T> BatchedMessages<'_, T> {
    #[inline(always)]
    pub fn next_note(&self) -> Option<&T> {
        self.messages.as_slice().first().map(|(_, note)| note)
    }

    /// The next message, if its note is wanted.
    #[inline(always)]
    pub fn next_if(&mut self, is_wanted: impl FnOnce(&T) -> bool) -> Option<(Message, T)> {
        self.next_note().filter(|note| is_wanted(note))?;
        let (BatchedMessage { bytes, properties, summary }, note) = self.messages.next()?;
        let body_at = properties.end;
        let mut message = Message::from_parts(self.bytes.slice(bytes), properties, summary, body_at);
        message.flags |= BORROWED;
        Some((message, note))
    }
}
