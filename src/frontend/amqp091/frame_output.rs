//! Writes methods and messages as frames into a connection's output.

use wire::amqp091::frame::DeliveryHead;
use wire::amqp091::{FRAME_MIN_BYTES, FrameKind, Method, frame};

use crate::frontend::FRAME_MAX_BYTES;
use crate::frontend::SocketOutput;
use crate::frontend::output::UNCOPIED_BODY_BYTES;
use crate::message::{Encoding, Message};

/// A body of this size fits into one frame, whatever `frame_max` the client has chosen.
const SURELY_ONE_FRAME_BYTES: usize = FRAME_MIN_BYTES as usize - frame::OVERHEAD_BYTES;

#[derive(Debug)]
pub struct FrameOutput {
    pub socket: SocketOutput,
    frame_max: u32,
}

impl Default for FrameOutput {
    fn default() -> Self {
        Self { socket: SocketOutput::default(), frame_max: FRAME_MAX_BYTES }
    }
}

impl FrameOutput {
    /// The largest frame, in both directions.
    #[inline]
    pub fn frame_max(&self) -> u32 {
        self.frame_max
    }

    pub fn set_frame_max(&mut self, frame_max: u32) {
        self.frame_max = frame_max;
    }

    pub fn protocol_header(&mut self) {
        self.socket.buffer().extend_from_slice(wire::amqp091::PROTOCOL_HEADER);
    }

    pub fn heartbeat(&mut self) {
        frame::put_heartbeat(self.socket.buffer());
    }

    pub fn method(&mut self, channel: u16, method: &Method<'_>) {
        frame::put_method(self.socket.buffer(), channel, method);
    }

    #[inline(always)]
    pub fn delivery(&mut self, head: DeliveryHead<'_>, message: &Message) {
        match (message.bytes_as_received(), message.body().len()) {
            (Some(frames), size @ ..=SURELY_ONE_FRAME_BYTES) => {
                frame::put_delivery(self.socket.buffer(), head, frames, size)
            }
            _ => {
                let DeliveryHead { channel, consumer_tag, delivery_tag, redelivered } = head;
                let (exchange, routing_key) = message.address();
                let method = Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key };
                self.message(channel, &method, message);
            }
        }
    }

    /// A method that carries a message.
    pub fn message(&mut self, channel: u16, method: &Method<'_>, message: &Message) {
        self.method(channel, method);
        let converted = (message.encoding() != Encoding::Amqp091).then(|| message.payload());
        let (body, changed) = (converted.as_deref().unwrap_or(message.body()), message.properties_for_consumer());
        let properties = changed.as_deref().unwrap_or(message.property_bytes());
        frame::put_header(self.socket.buffer(), channel, body.len(), properties);
        if body.len() < UNCOPIED_BODY_BYTES {
            return frame::put_body(self.socket.buffer(), channel, body, self.frame_max);
        }
        let mut body = converted.unwrap_or_else(|| message.shared_body());
        while !body.is_empty() {
            let piece = body.split_to(body.len().min(self.frame_max as usize - frame::OVERHEAD_BYTES));
            frame::put_head(self.socket.buffer(), FrameKind::Body, channel, piece.len());
            self.socket.push_shared(piece);
            self.socket.buffer().push(frame::END);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_writes_of_any_size_send_the_same_bytes() {
        for write_size in [1, 7, 4088, 5000, usize::MAX] {
            let (mut output, mut expected, mut written) = (FrameOutput::default(), Vec::new(), Vec::<u8>::new());
            output.set_frame_max(4096);
            for size in [0, 10, 4096, 9000, 3] {
                let body: Vec<u8> = (0..size).map(|number| number as u8).collect();
                output.message(1, &Method::BasicGetEmpty {}, &Message::new(b"", b"", &[0, 0], &body).unwrap());
                frame::put_method(&mut expected, 1, &Method::BasicGetEmpty {});
                frame::put_header(&mut expected, 1, size, &[0, 0]);
                frame::put_body(&mut expected, 1, &body, 4096);
            }
            while !output.socket.is_empty() {
                let before = written.len();
                written.extend(output.socket.slices().iter().flat_map(|slice| slice.iter()).take(write_size));
                output.socket.advance(written.len() - before);
            }
            assert_eq!(written, expected);
        }
    }
}
