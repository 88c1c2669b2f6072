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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tungstenite::protocol::frame::FrameSocket;

    use super::*;
    use crate::frontend::SocketOutput;

    const PIECES: &[&[u8]] = &[b"ab", b"\xc5", b"\xbe", b"", &[b'x'; 126]];

    /// Appends some of the output to `written`.
    fn write(output: &mut SocketOutput, most_bytes: usize, written: &mut Vec<u8>) {
        let start = written.len();
        written.extend(output.slices().iter().flat_map(|slice| slice.iter()).take(most_bytes));
        output.advance(written.len() - start);
    }

    proptest! {
        /// Each message is a list of pieces, shared or copied, and is followed by a write of some length.
        #[test]
        fn each_message_arrives_whole_and_is_text_only_if_it_is_utf8(
            messages in prop::collection::vec((prop::collection::vec(
                (any::<bool>(), prop::sample::select(PIECES)), 0..5,
            ), 0..200usize), 0..6),
        ) {
            let (mut output, mut written, mut expected) = (SocketOutput::default(), Vec::new(), Vec::new());
            output.use_web_socket(WebSocketPayload::Text);
            for (pieces, written_bytes) in messages {
                for &(is_shared, piece) in &pieces {
                    if is_shared { output.push_shared(piece.into()) } else { output.buffer().extend(piece) }
                }
                output.end_message();
                write(&mut output, written_bytes, &mut written);
                let payload = Vec::from_iter(pieces.iter().flat_map(|(_, piece)| piece.to_vec()));
                let kind = if str::from_utf8(&payload).is_ok() { Data::Text } else { Data::Binary };
                if !payload.is_empty() {
                    expected.push((OpCode::Data(kind), payload));
                }
            }
            write(&mut output, usize::MAX, &mut written);
            let mut socket = FrameSocket::new(&written[..]);
            let frames = std::iter::from_fn(|| socket.read(None).unwrap());
            prop_assert_eq!(Vec::from_iter(frames.map(|it| (it.header().opcode, it.payload().to_vec()))), expected);
        }
    }
}
