//! What an ERROR frame says, and whether the connection ends with it.

use std::borrow::Cow;
use std::fmt;

use wire::stomp::FrameError;

use crate::frontend::amqp091::Exception;
use crate::limits;
use crate::refusal::Refusal;

/// The error is boxed to keep results small.
pub type Result<T = ()> = std::result::Result<T, Box<StompError>>;

#[derive(Debug)]
pub struct StompError {
    /// The header `message`. It has RabbitMQ's words, since clients match on them.
    pub message: Cow<'static, str>,
    /// The frame's body.
    pub detail: String,
    pub closes_connection: bool,
}

impl StompError {
    /// The error for a frame that makes no sense. As in RabbitMQ, the connection stays open.
    #[cold]
    pub fn bad_request(message: &'static str, detail: impl Into<String>) -> Box<Self> {
        Box::new(Self { message: message.into(), detail: detail.into(), closes_connection: false })
    }

    #[cold]
    pub fn fatal(message: impl Into<Cow<'static, str>>, detail: impl Into<String>) -> Box<Self> {
        Box::new(Self { message: message.into(), detail: detail.into(), closes_connection: true })
    }

    #[cold]
    pub fn invalid_header(name: &str, expected: &str) -> Box<Self> {
        Self::bad_request("Invalid header", format!("the header '{name}' must be {expected}"))
    }
}

impl fmt::Display for StompError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.message, self.detail)
    }
}

/// RabbitMQ reports a refusal by the reply code and the reply text that a client of AMQP 0-9-1 would get.
impl From<Refusal> for Box<StompError> {
    #[cold]
    fn from(refusal: Refusal) -> Self {
        let exception = Exception::from(refusal);
        StompError::fatal(exception.code().name().to_ascii_lowercase(), exception.to_string())
    }
}

impl From<FrameError> for Box<StompError> {
    #[cold]
    fn from(error: FrameError) -> Self {
        StompError::fatal("Invalid frame", error.to_string())
    }
}

/// A client's text, cut to a length that suits an error or a line of the log.
pub fn excerpt(text: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&text[..text.len().min(limits::NAME_BYTES)])
}
