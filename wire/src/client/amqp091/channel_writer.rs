//! Encodes what a client sends. Nothing here checks the order of the frames, so a test can also send wrong ones.

use crate::amqp091::{Method, Properties, frame};

/// A `channel.close` that reports no error.
pub const CLOSE_CHANNEL: Method<'_> =
    Method::ChannelClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 };
/// A `connection.close` that reports no error.
pub const CLOSE_CONNECTION: Method<'_> =
    Method::ConnectionClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 };

/// Appends the frames of one channel to an output buffer.
pub struct ChannelWriter<'a> {
    out: &'a mut Vec<u8>,
    channel: u16,
    frame_max: u32,
}

impl<'a> ChannelWriter<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, channel: u16, frame_max: u32) -> Self {
        debug_assert!(frame_max as usize > frame::OVERHEAD_BYTES, "a body frame needs room for a payload");
        Self { out, channel, frame_max }
    }

    #[inline(always)]
    pub fn method(&mut self, method: &Method<'_>) {
        frame::put_method(self.out, self.channel, method);
    }

    /// Writes the header frame and the body frames that follow a `basic.publish`. The properties are already encoded.
    #[inline]
    pub fn content(&mut self, properties: &[u8], body: &[u8]) {
        frame::put_header(self.out, self.channel, body.len(), properties);
        frame::put_body(self.out, self.channel, body, self.frame_max);
    }

    /// Writes a whole publish that is not mandatory.
    pub fn publish(&mut self, exchange: &str, routing_key: &str, properties: &Properties<'_>, body: &[u8]) {
        self.method(&Method::BasicPublish {
            exchange: exchange.as_bytes(),
            routing_key: routing_key.as_bytes(),
            mandatory: false,
            immediate: false,
        });
        self.content(&properties.to_bytes(), body);
    }
}
