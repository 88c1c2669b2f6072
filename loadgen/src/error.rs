//! What keeps a run from starting or cuts it short.

use std::io;
use std::path::PathBuf;

use wire::DecodeError;
use wire::amqp091::Method;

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
    /// The error for a method that its receiver has no use for.
    pub(crate) fn from_method(method: Method<'_>) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match method {
            Method::ConnectionClose { reply_code: code, reply_text, .. } => {
                Self::ConnectionClosed { code, text: text(reply_text) }
            }
            Method::ChannelClose { reply_code: code, reply_text, .. } => {
                Self::ChannelClosed { code, text: text(reply_text) }
            }
            Method::BasicCancel { .. } => Self::Cancelled,
            other => Self::Unexpected(other.name()),
        }
    }

    pub(crate) fn from_socket(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) { Self::Dropped } else { error.into() }
    }
}
