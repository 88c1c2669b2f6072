//! The errors that close a link, a session or a connection, and the one place where the core's refusals get conditions.

use std::fmt;

use wire::amqp10::{Error, Malformed, Symbol, condition};

use crate::refusal::{Refusal, RefusalKind};

/// A description of this length leaves the error's frame within the smallest `max-frame-size`.
const DESCRIPTION_BYTES: usize = 400;

pub type Result<T = ()> = std::result::Result<T, Amqp10Error>;

/// What an error closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorScope {
    Link,
    Session,
    Connection,
}

impl ErrorScope {
    #[cold]
    pub fn error(self, condition: &'static str, description: impl Into<Box<str>>) -> Amqp10Error {
        Amqp10Error(Box::new(ErrorDetails { scope: self, condition, description: description.into() }))
    }
}

#[derive(Clone, Debug)]
struct ErrorDetails {
    scope: ErrorScope,
    condition: &'static str,
    description: Box<str>,
}

/// It is boxed, so that a result fits in a register.
#[derive(Clone, Debug)]
pub struct Amqp10Error(Box<ErrorDetails>);

impl Amqp10Error {
    pub fn scope(&self) -> ErrorScope {
        self.0.scope
    }

    pub fn to_wire(&self) -> Error<'_> {
        let description = &self.0.description[..self.0.description.floor_char_boundary(DESCRIPTION_BYTES)];
        Error { condition: Symbol(self.0.condition), description: Some(description), info: None }
    }
}

impl fmt::Display for Amqp10Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} - {}", self.0.condition, self.to_wire().description.unwrap_or_default())
    }
}

impl From<Refusal> for Amqp10Error {
    #[cold]
    fn from(refusal: Refusal) -> Self {
        use ErrorScope::*;
        use RefusalKind::*;
        let (scope, condition) = match refusal.kind {
            NotFound => (Link, condition::NOT_FOUND),
            Locked => (Link, condition::RESOURCE_LOCKED),
            AccessRefused => (Link, condition::UNAUTHORIZED_ACCESS),
            NotPermitted => (Session, condition::UNAUTHORIZED_ACCESS),
            Inequivalent | Invalid | Conflict => (Link, condition::PRECONDITION_FAILED),
            OverLimit | OverQuota => (Link, condition::RESOURCE_LIMIT_EXCEEDED),
            NotAllowed => (Connection, condition::NOT_ALLOWED),
            Unsupported => (Link, condition::NOT_IMPLEMENTED),
            Malformed => (Link, condition::DECODE_ERROR),
            Unavailable | Internal => (Link, condition::INTERNAL_ERROR),
            Disconnected => (Connection, condition::CONNECTION_FORCED),
        };
        scope.error(condition, refusal.reason)
    }
}

/// For a frame or a performative. A malformed message is a [`Refusal`], and closes only its link.
impl From<Malformed> for Amqp10Error {
    #[cold]
    fn from(error: Malformed) -> Self {
        let is_of_frame = matches!(error, Malformed::FrameHeader | Malformed::FrameTooLarge);
        let condition = if is_of_frame { condition::FRAMING_ERROR } else { condition::DECODE_ERROR };
        ErrorScope::Connection.error(condition, error.to_string())
    }
}

/// Why a link, a session or a connection closes. This decides the last performative that the client gets for it.
#[derive(Clone, Debug)]
pub enum Ending {
    /// The client has asked for it.
    Requested,
    Error(Amqp10Error),
    /// The peer is gone, or what contains it closes too. Nothing is sent.
    Silent,
}

impl Ending {
    pub fn error(&self) -> Option<Error<'_>> {
        if let Self::Error(error) = self { Some(error.to_wire()) } else { None }
    }
}
