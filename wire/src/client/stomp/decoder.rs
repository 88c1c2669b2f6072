//! Splits the bytes from a broker into frames, which are read in place.

use crate::client::InputBuffer;
use crate::stomp::{Frame, FrameError, FrameLimits, FrameScanner, padding};

/// A broker delivers messages that came by other protocols, whatever its own limits on frames are.
const LIMITS: FrameLimits = FrameLimits { frame_bytes: 1 << 30, head_bytes: 1 << 30, headers: usize::MAX };

/// Buffers the input of one connection, and hands it out frame by frame.
#[derive(Debug, Default)]
pub struct Decoder {
    pub input: InputBuffer,
    scanner: FrameScanner,
}

impl Decoder {
    /// Whether a whole frame waits to be decoded.
    pub fn has_frame(&self) -> Result<bool, FrameError> {
        let (mut scanner, unparsed) = (self.scanner, self.input.unparsed());
        Ok(scanner.scan(&unparsed[padding(unparsed)..], LIMITS)?.is_some())
    }

    /// Skips heart-beats, and returns the next frame, or `None` while a part of it is missing.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, FrameError> {
        let input = &mut self.input;
        input.start += padding(input.unparsed());
        let frame = self.scanner.scan(&input.bytes[input.start..input.end], LIMITS)?;
        input.start += frame.map_or(0, |frame| frame.size());
        Ok(frame)
    }
}
