//! Writes deliveries as transfer frames.

use bytes::Bytes;
use wire::amqp10::frame::{self, TRANSFER_HEAD_BYTES, TransferHead};

use crate::frontend::SocketOutput;
use crate::frontend::output::UNCOPIED_BODY_BYTES;
use crate::message::Message;
use crate::message::amqp10::put_sections_before_body;

/// What has become of a message that was to be written as one frame.
pub enum WrittenMessage {
    Whole,
    /// Nothing was written, because the message needs several frames.
    NeedsFrames(Box<DeliveryFrames>),
    /// Nothing was written, because the message has this size, which is more than the receiver takes.
    TooLarge(usize),
}

#[inline(always)]
pub fn write_message(
    head: TransferHead,
    (message, redelivered): (&Message, bool),
    max_message_bytes: usize,
    max_frame_bytes: usize,
    output: &mut SocketOutput,
) -> WrittenMessage {
    let buffer = output.buffer();
    let start = frame::begin_transfer(buffer, head);
    let body_from = put_sections_before_body(buffer, message, redelivered);
    let body = &message.body()[body_from..];
    let frame_bytes = buffer.len() - start + body.len();
    if frame_bytes > max_frame_bytes || frame_bytes - TRANSFER_HEAD_BYTES > max_message_bytes {
        let pieces = [buffer.split_off(start + TRANSFER_HEAD_BYTES).into(), message.shared_body().slice(body_from..)];
        buffer.truncate(start);
        return match frame_bytes - TRANSFER_HEAD_BYTES {
            size if size > max_message_bytes => WrittenMessage::TooLarge(size),
            _ => WrittenMessage::NeedsFrames(Box::new(DeliveryFrames { head, pieces })),
        };
    }
    frame::set_size(buffer, start, frame_bytes);
    if body.len() < UNCOPIED_BODY_BYTES {
        buffer.extend_from_slice(body);
    } else {
        output.push_shared(message.shared_body().slice(body_from..));
    }
    WrittenMessage::Whole
}

/// The frames of a delivery that have yet to be written.
#[derive(Debug)]
pub struct DeliveryFrames {
    head: TransferHead,
    pieces: [Bytes; 2],
}

impl DeliveryFrames {
    pub fn new(head: TransferHead, encoded: Bytes) -> Self {
        Self { head, pieces: [encoded, Bytes::new()] }
    }

    /// Writes the next frame. Returns whether more are to come.
    pub fn write_next(&mut self, max_frame_bytes: usize, output: &mut SocketOutput) -> bool {
        let all_bytes: usize = self.pieces.iter().map(Bytes::len).sum();
        let mut room = all_bytes.min(max_frame_bytes - TRANSFER_HEAD_BYTES);
        let more = room < all_bytes;
        let start = frame::begin_transfer(output.buffer(), TransferHead { more, ..self.head });
        frame::set_size(output.buffer(), start, TRANSFER_HEAD_BYTES + room);
        for piece in &mut self.pieces {
            let part = piece.split_to(room.min(piece.len()));
            room -= part.len();
            if part.len() < UNCOPIED_BODY_BYTES {
                output.buffer().extend_from_slice(&part);
            } else {
                output.push_shared(part);
            }
        }
        more
    }
}
