//! Collects a message that arrives in pieces.

use std::ops::Range;

use wire::codec::Writer;

use super::Message;
use crate::collections::reserve_towards;
use crate::refusal::Refusal;

/// Assembles a message from its address, its properties and the pieces of its body, in that order.
#[derive(Debug)]
pub struct MessageBuilder {
    bytes: Vec<u8>,
    properties: Range<usize>,
    final_size: usize,
}

impl MessageBuilder {
    pub fn new(exchange: &[u8], routing_key: &[u8]) -> Self {
        Self::with_room(exchange, routing_key, 0)
    }

    /// Allocates only once, if the properties and the body have `content_bytes` together.
    pub(crate) fn with_room(exchange: &[u8], routing_key: &[u8], content_bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(2 + exchange.len() + routing_key.len() + size_of::<u32>() + content_bytes);
        bytes.short(exchange);
        bytes.short(routing_key);
        Self { properties: bytes.len()..bytes.len(), bytes, final_size: 0 }
    }

    pub fn set_properties(&mut self, properties: &[u8], body_size: usize) {
        // This length gives the bytes the layout that the log uses, so `Message::as_stored` needs no copy.
        let length = (properties.len() as u32).to_be_bytes();
        let start = self.bytes.len() + length.len();
        self.properties = start..start + properties.len();
        self.final_size = self.properties.end + body_size;
        self.append(&length);
        self.append(properties);
    }

    pub fn extend_body(&mut self, piece: &[u8]) {
        self.append(piece);
    }

    fn append(&mut self, piece: &[u8]) {
        reserve_towards(&mut self.bytes, piece.len(), self.final_size);
        self.bytes.extend_from_slice(piece);
    }

    pub fn body_size(&self) -> usize {
        self.bytes.len() - self.properties.end
    }

    /// How many bytes of the announced body have yet to arrive.
    pub fn missing_size(&self) -> usize {
        self.final_size - self.bytes.len()
    }

    pub fn finish(self) -> Result<Message, Refusal> {
        self.finish_with(0)
    }

    pub(super) fn finish_with(self, flags: u16) -> Result<Message, Refusal> {
        let body_at = self.properties.end;
        Message::checked(self.bytes.into(), self.properties, body_at, flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_announced_body_size_reserves_no_memory() {
        let mut builder = MessageBuilder::new(b"", b"key");
        builder.set_properties(&[0, 0], 16 << 20);
        builder.extend_body(&[0; 100]);
        assert!(builder.bytes.capacity() < 1000);
    }
}
