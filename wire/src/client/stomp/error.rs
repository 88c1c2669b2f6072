//! The ways in which talking to a broker can fail.

use std::io;

use crate::stomp::{Command, Frame, FrameError};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the broker does not speak STOMP: {0}")]
    Malformed(#[from] FrameError),
    /// An ERROR frame. `message` is its header of that name, and `detail` is its body.
    #[error("the broker sent an error: {message}: {detail}")]
    Refused { message: String, detail: String },
    #[error("the broker sent an unexpected {0}")]
    Unexpected(String),
    #[error("the broker did not answer in time")]
    NoReply,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ClientError {
    /// The error for a frame that the client did not expect. It carries the broker's reason, if there is one.
    pub fn unexpected(frame: Frame<'_>) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if frame.command() != Some(Command::Error) {
            return Self::Unexpected(text(frame.command_name()));
        }
        Self::Refused { message: text(&frame.header("message").unwrap_or_default()), detail: text(frame.body) }
    }
}
