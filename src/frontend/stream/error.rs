//! Why a connection ends, and the one place where the core's refusals get response codes.

use wire::codec::DecodeError;
use wire::stream::ResponseCode;

use crate::refusal::{Refusal, RefusalKind};

pub type Result<T = ()> = std::result::Result<T, StreamEnding>;

/// Why a connection closes. This decides the last frame that its client gets.
#[derive(Clone, Debug)]
pub enum StreamEnding {
    /// The client has sent Close with this correlation id.
    Requested(u32),
    /// The client has broken a rule of the protocol, and is sent Close.
    Violation(ResponseCode, Box<str>),
    /// The socket closes without a frame, as in RabbitMQ. Client libraries reconnect after that, but not after Close.
    Silent(Box<str>),
}

impl StreamEnding {
    #[cold]
    pub fn silent(reason: impl Into<Box<str>>) -> Self {
        Self::Silent(reason.into())
    }
}

impl From<DecodeError> for StreamEnding {
    #[cold]
    fn from(error: DecodeError) -> Self {
        let is_too_large = matches!(error, DecodeError::FrameTooLarge { .. });
        let code = if is_too_large { ResponseCode::FrameTooLarge } else { ResponseCode::UnknownFrame };
        Self::Violation(code, error.to_string().into())
    }
}

/// For a refusal that concerns the whole connection.
impl From<Refusal> for StreamEnding {
    #[cold]
    fn from(refusal: Refusal) -> Self {
        Self::Silent(refusal.reason)
    }
}

/// The code with which a refused request is answered.
pub fn code_of(refusal: &Refusal) -> ResponseCode {
    use RefusalKind::*;
    match refusal.kind {
        NotFound => ResponseCode::StreamDoesNotExist,
        NotPermitted | AccessRefused | NotAllowed => ResponseCode::AccessRefused,
        Locked | Inequivalent | Invalid | Conflict | OverLimit | OverQuota | Unsupported | Malformed => {
            ResponseCode::PreconditionFailed
        }
        Unavailable | Disconnected => ResponseCode::StreamNotAvailable,
        Internal => ResponseCode::InternalError,
    }
}
