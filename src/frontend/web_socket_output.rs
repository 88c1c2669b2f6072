//! Makes WebSocket messages of what a front end writes.
//!
//! Each header is put in front of its message within the [`SocketOutput`](super::SocketOutput). So there is no second
//! buffer, large bodies are still not copied, and unsent output signals congestion as it does on a plain socket.

use arrayvec::ArrayVec;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};

/// The longest header of a frame without a mask.
const HEADER_BYTES: usize = 10;

/// The kind of the WebSocket messages that a port sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WebSocketPayload {
    /// A message that is not UTF-8 is still sent as binary, since a browser would close the connection over it.
    Text,
    Binary,
}

/// The message that a front end is writing.
#[derive(Debug)]
pub(super) struct OpenMessage {
    pub payload: WebSocketPayload,
    /// Where the message starts, counted in all the bytes that the output has ever had.
    pub start: u64,
}

impl WebSocketPayload {
    /// The opcode for the message that consists of these pieces.
    pub(super) fn opcode_for<'a>(self, pieces: impl Iterator<Item = &'a [u8]> + Clone) -> OpCode {
        let is_text = self == Self::Text && is_utf8(pieces);
        OpCode::Data(if is_text { Data::Text } else { Data::Binary })
    }
}

fn is_utf8<'a>(pieces: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
    match pieces.clone().find_map(|piece| str::from_utf8(piece).err()) {
        None => true,
        // A character may go on in the next piece.
        Some(error) => error.error_len().is_none() && str::from_utf8(&Vec::from_iter(pieces).concat()).is_ok(),
    }
}

/// The header of a message that is sent in one frame.
pub(super) fn header(opcode: OpCode, payload_bytes: usize) -> ArrayVec<u8, HEADER_BYTES> {
    let mut bytes = ArrayVec::new();
    let header = FrameHeader { opcode, ..FrameHeader::default() };
    header.format(payload_bytes as u64, &mut bytes).expect("the array has room for any header without a mask");
    bytes
}
