//! Splits the bytes from a broker into commands, which are read in place.

use crate::DecodeError;
use crate::client::InputBuffer;
use crate::stream::{Frame, ServerCommand};

/// The largest frame that is accepted. A broker delivers whole chunks, whatever size of frame was agreed.
const MAX_FRAME_BYTES: u32 = 1 << 30;

/// Buffers the input of one connection, and hands it out frame by frame.
#[derive(Debug, Default)]
pub struct Decoder {
    pub input: InputBuffer,
}

impl Decoder {
    /// Whether a whole frame waits to be decoded.
    #[inline]
    pub fn has_frame(&self) -> Result<bool, DecodeError> {
        Ok(Frame::parse(self.input.unparsed(), MAX_FRAME_BYTES)?.is_some())
    }

    #[inline]
    pub(super) fn next_frame(&mut self) -> Result<Option<Frame<'_>>, DecodeError> {
        let input = &mut self.input;
        let frame = Frame::parse(&input.bytes[input.start..input.end], MAX_FRAME_BYTES)?;
        input.start += frame.map_or(0, |frame| frame.size());
        Ok(frame)
    }

    /// Decodes the next frame, or returns `None` while a part of it is missing.
    #[inline]
    pub fn next_command(&mut self) -> Result<Option<ServerCommand<'_>>, DecodeError> {
        self.next_frame()?.map(ServerCommand::decode).transpose()
    }
}
