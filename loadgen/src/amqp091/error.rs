//! Turns the errors of the AMQP 0-9-1 client into those of a run.

use wire::amqp091::{FrameKind, Method};
use wire::client::amqp091::{ClientError, ProtocolError};

use crate::Error;

/// The error for a method that a producer or consumer does not expect.
pub fn unexpected(method: &Method<'_>) -> Error {
    match method {
        Method::BasicCancel { .. } => Error::Cancelled,
        other => ClientError::unexpected(other).into(),
    }
}

impl From<ProtocolError> for Error {
    fn from(error: ProtocolError) -> Self {
        match error {
            ProtocolError::Malformed(error) => Self::Malformed(error),
            ProtocolError::UnexpectedFrame(FrameKind::Method) => Self::Unexpected("method frame"),
            ProtocolError::UnexpectedFrame(_) => Self::Unexpected("content frame"),
            ProtocolError::BodyTooLong => Self::Unexpected("excess of body"),
        }
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Protocol(error) => error.into(),
            ClientError::ConnectionClosed { code, text } => Self::ConnectionClosed { code, text },
            ClientError::ChannelClosed { code, text } => Self::ChannelClosed { code, text },
            ClientError::UnexpectedMethod(name) => Self::Unexpected(name),
            ClientError::NoReply(request) => Self::NoAnswer(request),
            ClientError::Io(error) => Self::from_socket(error),
        }
    }
}
