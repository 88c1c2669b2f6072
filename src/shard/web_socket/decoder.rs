//! Takes the payloads out of a client's frames. A payload is passed on as it arrives, so the length that a frame announces
//! reserves nothing.

use std::io::Cursor;

use arrayvec::ArrayVec;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use super::WebSocketFraming;
use super::text_check::TextCheck;

const HEADER_BYTES: usize = 14;
const CONTROL_PAYLOAD_BYTES: u64 = 125;

/// Why no more frames are read, as the close frame will say it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WebSocketEnd {
    pub code: CloseCode,
    /// Empty if the client has asked for the end.
    pub fault: &'static str,
}

impl WebSocketEnd {
    pub const NORMAL: Self = Self { code: CloseCode::Normal, fault: "" };
    const NOT_UTF8: Self = Self { code: CloseCode::Invalid, fault: "a text is not UTF-8" };

    fn violation(fault: &'static str) -> Self {
        Self { code: CloseCode::Protocol, fault }
    }

    /// The answer to a client's close frame, which repeats its code.
    fn asked_for(payload: &[u8]) -> Self {
        match payload.split_first_chunk().map(|(code, reason)| (CloseCode::from(u16::from_be_bytes(*code)), reason)) {
            None if payload.is_empty() => Self::NORMAL,
            Some((_, reason)) if str::from_utf8(reason).is_err() => Self::NOT_UTF8,
            Some((code, _)) if code.is_allowed() => Self { code, fault: "" },
            _ => Self::violation("a close frame has an invalid code"),
        }
    }
}

/// The frame whose payload is arriving.
#[derive(Debug)]
struct WebSocketFrame {
    opcode: OpCode,
    is_final: bool,
    /// Rotated so that its first byte is for the next byte of the payload.
    mask: [u8; 4],
    missing_bytes: u64,
}

/// The data message whose frames are arriving.
#[derive(Debug)]
struct MessageProgress {
    announced_bytes: u64,
    /// Present for a text message.
    text: Option<TextCheck>,
}

#[derive(Debug, Default)]
pub struct WebSocketDecoder {
    /// The start of a header that goes on in the next read.
    header: ArrayVec<u8, HEADER_BYTES>,
    frame: Option<WebSocketFrame>,
    message: Option<MessageProgress>,
    control_payload: Vec<u8>,
}

impl WebSocketDecoder {
    /// Appends the payloads of data frames to `data`, and calls `on_ping` for each ping. After an error it must not be
    /// called again.
    pub fn decode(
        &mut self,
        mut input: &[u8],
        framing: WebSocketFraming,
        data: &mut Vec<u8>,
        mut on_ping: impl FnMut(Vec<u8>),
    ) -> Result<(), WebSocketEnd> {
        loop {
            let mut frame = match self.frame.take() {
                Some(frame) => frame,
                None => match self.read_header(&mut input)? {
                    Some((header, length)) => self.begin_frame(&header, length, framing)?,
                    None => return Ok(()),
                },
            };
            let piece;
            (piece, input) = input.split_at(frame.missing_bytes.min(input.len() as u64) as usize);
            self.take_payload(&mut frame, piece, data)?;
            if frame.missing_bytes > 0 {
                self.frame = Some(frame);
                return Ok(());
            }
            let control_payload = std::mem::take(&mut self.control_payload);
            match frame.opcode {
                OpCode::Control(Control::Close) => return Err(WebSocketEnd::asked_for(&control_payload)),
                OpCode::Control(Control::Ping) => on_ping(control_payload),
                OpCode::Data(_) if frame.is_final => self.end_message()?,
                _ => {}
            }
        }
    }

    fn read_header(&mut self, input: &mut &[u8]) -> Result<Option<(FrameHeader, u64)>, WebSocketEnd> {
        let earlier_bytes = self.header.len();
        self.header.extend(input.iter().copied().take(HEADER_BYTES - earlier_bytes));
        let mut cursor = Cursor::new(&self.header);
        let parsed = FrameHeader::parse(&mut cursor).map_err(|_| WebSocketEnd::violation("an opcode is unknown"))?;
        if parsed.is_some() {
            *input = &input[cursor.position() as usize - earlier_bytes..];
            self.header.clear();
        }
        Ok(parsed)
    }

    fn begin_frame(
        &mut self,
        header: &FrameHeader,
        length: u64,
        framing: WebSocketFraming,
    ) -> Result<WebSocketFrame, WebSocketEnd> {
        let mask = header.mask.ok_or(WebSocketEnd::violation("a frame has no mask"))?;
        if header.rsv1 || header.rsv2 || header.rsv3 || length > i64::MAX as u64 {
            return Err(WebSocketEnd::violation("a reserved bit is set"));
        }
        match header.opcode {
            OpCode::Data(kind) => self.extend_message(kind, length, framing)?,
            OpCode::Control(_) if header.is_final && length <= CONTROL_PAYLOAD_BYTES => {}
            OpCode::Control(_) => return Err(WebSocketEnd::violation("a control frame is fragmented or too long")),
        }
        Ok(WebSocketFrame { opcode: header.opcode, is_final: header.is_final, mask, missing_bytes: length })
    }

    fn extend_message(&mut self, kind: Data, length: u64, framing: WebSocketFraming) -> Result<(), WebSocketEnd> {
        if (kind == Data::Continue) != self.message.is_some() {
            return Err(WebSocketEnd::violation("the fragments of a message are out of order"));
        }
        if kind == Data::Text && !framing.accepts_text {
            return Err(WebSocketEnd { code: CloseCode::Unsupported, fault: "messages must be binary" });
        }
        let text = (kind == Data::Text).then(TextCheck::default);
        let message = self.message.get_or_insert(MessageProgress { announced_bytes: 0, text });
        message.announced_bytes = message.announced_bytes.saturating_add(length);
        if message.announced_bytes > framing.max_message_bytes {
            return Err(WebSocketEnd { code: CloseCode::Size, fault: "a message is above ws_opts.max_frame_size" });
        }
        Ok(())
    }

    fn take_payload(
        &mut self,
        frame: &mut WebSocketFrame,
        piece: &[u8],
        data: &mut Vec<u8>,
    ) -> Result<(), WebSocketEnd> {
        frame.missing_bytes -= piece.len() as u64;
        let (OpCode::Data(_), Some(message)) = (frame.opcode, &mut self.message) else {
            append_unmasked(piece, &mut frame.mask, &mut self.control_payload);
            return Ok(());
        };
        let start = data.len();
        append_unmasked(piece, &mut frame.mask, data);
        if message.text.as_mut().is_some_and(|text| !text.accepts(&data[start..])) {
            data.truncate(start);
            return Err(WebSocketEnd::NOT_UTF8);
        }
        Ok(())
    }

    fn end_message(&mut self) -> Result<(), WebSocketEnd> {
        match self.message.take().and_then(|message| message.text) {
            Some(text) if !text.is_complete() => Err(WebSocketEnd::NOT_UTF8),
            _ => Ok(()),
        }
    }
}

fn append_unmasked(masked: &[u8], mask: &mut [u8; 4], target: &mut Vec<u8>) {
    let start = target.len();
    target.extend_from_slice(masked);
    let (words, rest) = target[start..].as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(*mask)).to_ne_bytes();
    }
    for (byte, key) in rest.iter_mut().zip(*mask) {
        *byte ^= key;
    }
    mask.rotate_left(rest.len());
}
