//! The errors that close a channel or a connection, and the one place where the core's refusals get reply codes.

use std::fmt;

use wire::DecodeError;
use wire::amqp091::{Method, MethodId, ReplyCode};

use super::frame_output::FrameOutput;
use crate::refusal::{Refusal, RefusalKind};

/// A channel exception or a connection exception, as the specification calls them. It displays as the reply text.
#[derive(Clone, Debug)]
pub struct Exception {
    code: ReplyCode,
    reason: Box<str>,
    /// The method that has caused it, or zeros.
    method: MethodId,
}

impl Exception {
    #[cold]
    pub fn new(code: ReplyCode, reason: impl Into<Box<str>>) -> Self {
        Self { code, reason: reason.into(), method: MethodId::default() }
    }

    pub fn code(&self) -> ReplyCode {
        self.code
    }

    pub fn caused_by(self, method: MethodId) -> Self {
        Self { method, ..self }
    }

    /// Whether it ends the connection, and not just its channel.
    pub fn closes_connection(&self) -> bool {
        self.code.closes_connection()
    }

    /// The reply text, cut to fit a short string.
    fn reply_text(&self) -> String {
        let mut text = self.to_string();
        if text.len() > 255 {
            text.truncate(text.floor_char_boundary(252));
            text.push_str("...");
        }
        text
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} - {}", self.code.name(), self.reason)
    }
}

impl From<Refusal> for Exception {
    #[cold]
    fn from(refusal: Refusal) -> Self {
        use RefusalKind::*;
        let code = match refusal.kind {
            NotFound => ReplyCode::NotFound,
            Locked => ReplyCode::ResourceLocked,
            AccessRefused | NotPermitted => ReplyCode::AccessRefused,
            Inequivalent | Invalid | Conflict | OverLimit => ReplyCode::PreconditionFailed,
            OverQuota | NotAllowed => ReplyCode::NotAllowed,
            Unsupported => ReplyCode::NotImplemented,
            Malformed => ReplyCode::FrameError,
            Unavailable | Internal => ReplyCode::InternalError,
            Disconnected => ReplyCode::ConnectionForced,
        };
        Self::new(code, refusal.reason)
    }
}

impl From<DecodeError> for Exception {
    #[cold]
    fn from(error: DecodeError) -> Self {
        Self::new(ReplyCode::FrameError, error.to_string())
    }
}

/// Why a channel or a connection closes. This decides the last method that the client gets.
#[derive(Clone, Debug)]
pub enum CloseReason {
    /// The client has sent `close`.
    Requested,
    Exception(Exception),
    /// The peer is gone, or the channel closes with its connection. Nothing is sent.
    Silent,
}

impl CloseReason {
    /// On channel 0, this sends the methods of the class `connection`.
    pub fn send(&self, channel: u16, output: &mut FrameOutput) {
        match self {
            Self::Silent => {}
            Self::Requested if channel == 0 => output.method(0, &Method::ConnectionCloseOk {}),
            Self::Requested => output.method(channel, &Method::ChannelCloseOk {}),
            Self::Exception(exception) => {
                let (text, MethodId(class_id, method_id)) = (exception.reply_text(), exception.method);
                let (reply_code, reply_text) = (exception.code as u16, text.as_bytes());
                let close = match channel {
                    0 => Method::ConnectionClose { reply_code, reply_text, class_id, method_id },
                    _ => Method::ChannelClose { reply_code, reply_text, class_id, method_id },
                };
                output.method(channel, &close);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_reply_text_is_cut_between_characters() {
        let text = Exception::new(ReplyCode::NotFound, "€".repeat(100)).reply_text();
        assert!(text.len() <= 255 && text.starts_with("NOT_FOUND - €") && text.ends_with("€..."), "{text}");
    }
}
