//! The ways in which talking to a broker can fail.

use std::io;

use crate::DecodeError;
use crate::stream::{ResponseCode, ServerCommand};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the broker does not speak the stream protocol: {0}")]
    Malformed(#[from] DecodeError),
    #[error("the broker refused {request}: {code}")]
    Refused { request: &'static str, code: ResponseCode },
    #[error("the broker closed the connection: {reason} ({code})")]
    Closed { code: ResponseCode, reason: String },
    /// The broker has removed the connection's publishers and subscriptions on this stream.
    #[error("the stream {0} is deleted or not available")]
    StreamGone(String),
    #[error("the broker sent an unexpected {0}")]
    Unexpected(&'static str),
    #[error("the broker did not answer {0} in time")]
    NoReply(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ClientError {
    /// The error for a command that the client did not expect. It carries the broker's reason, if there is one.
    pub fn unexpected(command: &ServerCommand<'_>) -> Self {
        match *command {
            ServerCommand::Close { code, reason, .. } => Self::Closed { code, reason: reason.into() },
            ServerCommand::MetadataUpdate { stream, .. } => Self::StreamGone(stream.into()),
            ServerCommand::CreditResponse { code, .. } => Self::Refused { request: "Credit", code },
            ServerCommand::Response { code, .. } if code != ResponseCode::Ok => {
                Self::Refused { request: command.name(), code }
            }
            _ => Self::Unexpected(command.name()),
        }
    }
}
