//! What keeps a run from starting or cuts it short.

use std::io;
use std::path::PathBuf;

use wire::DecodeError;
use wire::amqp091::{FrameKind, Method};
use wire::client::amqp091::{ClientError, ProtocolError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(&'static str),
    #[error("invalid URI: {0}")]
    Uri(#[from] url::ParseError),
    #[error("cannot connect to {address}: {source}")]
    Connect { address: String, source: io::Error },
    #[error("the broker closed the connection: {code} {text}")]
    ConnectionClosed { code: u16, text: String },
    #[error("the broker closed the channel: {code} {text}")]
    ChannelClosed { code: u16, text: String },
    #[error("the broker dropped the connection without giving a reason")]
    Dropped,
    #[error("the broker cancelled the consumer, as it does when a queue is deleted")]
    Cancelled,
    #[error("the broker did not answer {0} in time")]
    NoAnswer(&'static str),
    #[error("the broker missed two heartbeats")]
    MissedHeartbeats,
    #[error("the broker sent an unexpected {0}")]
    Unexpected(&'static str),
    #[error("the broker does not speak AMQP 0-9-1: {0}")]
    Malformed(#[from] DecodeError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot read /proc: {0}")]
    Proc(#[from] procfs::ProcError),
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("{client}: {source}")]
    Client { client: String, source: Box<Error> },
}

impl Error {
    /// The error for a method that a producer or consumer does not expect.
    pub(crate) fn from_method(method: Method<'_>) -> Self {
        match method {
            Method::BasicCancel { .. } => Self::Cancelled,
            other => ClientError::unexpected(&other).into(),
        }
    }

    pub(crate) fn from_socket(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) { Self::Dropped } else { error.into() }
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
