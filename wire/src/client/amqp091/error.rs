//! The ways in which talking to a broker can fail.

use std::io;

use crate::DecodeError;
use crate::amqp091::{FrameKind, Method};

/// The broker's bytes break the protocol. The connection cannot be used afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    #[error("a {0:?} frame is out of order")]
    UnexpectedFrame(FrameKind),
    #[error("a body is longer than its header says")]
    BodyTooLong,
}

/// Why a request did not get the reply that it asks for.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    #[error("the broker closed the connection: {code} {text}")]
    ConnectionClosed { code: u16, text: String },
    #[error("the broker closed the channel: {code} {text}")]
    ChannelClosed { code: u16, text: String },
    #[error("the broker sent an unexpected {0}")]
    UnexpectedMethod(&'static str),
    #[error("the broker did not answer {0} in time")]
    NoReply(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ClientError {
    /// The error for a method that the client did not expect. For a close, it carries the broker's reason.
    pub fn unexpected(method: &Method<'_>) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match *method {
            Method::ConnectionClose { reply_code, reply_text, .. } => {
                Self::ConnectionClosed { code: reply_code, text: text(reply_text) }
            }
            Method::ChannelClose { reply_code, reply_text, .. } => {
                Self::ChannelClosed { code: reply_code, text: text(reply_text) }
            }
            _ => Self::UnexpectedMethod(method.name()),
        }
    }
}
