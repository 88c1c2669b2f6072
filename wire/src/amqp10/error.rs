//! Why bytes are not valid AMQP 1.0.

use super::{EMPTY_ELEMENTS, VALUE_DEPTH};
use crate::DecodeError;

/// It takes one byte, so that the decoder's results fit in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a value runs past the end of what holds it")]
    Truncated,
    #[error("a list, map or array does not have the size and count that it announces")]
    WrongCount,
    #[error("a value has an unknown format code")]
    UnknownFormatCode,
    #[error("a string or symbol is not valid UTF-8")]
    NotUtf8,
    #[error("values are nested more than {} deep", VALUE_DEPTH)]
    TooDeep,
    #[error("an array has more than {} elements that take no bytes", EMPTY_ELEMENTS)]
    TooManyEmptyElements,
    #[error("a field is missing, or has the wrong type")]
    WrongField,
    #[error("a descriptor is unknown, or does not belong here")]
    WrongDescriptor,
    #[error("the sections of a message are repeated or out of order")]
    SectionOrder,
    #[error("a frame has an invalid size, offset or type")]
    FrameHeader,
    #[error("a frame is larger than max-frame-size")]
    FrameTooLarge,
}

impl From<DecodeError> for Malformed {
    /// The AMQP 1.0 codec uses only those methods of [`Reader`](crate::codec::Reader) that fail for a lack of bytes.
    #[inline]
    fn from(_: DecodeError) -> Self {
        Self::Truncated
    }
}
