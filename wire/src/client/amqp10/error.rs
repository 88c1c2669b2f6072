//! The ways in which talking to a broker can fail.

use std::{fmt, io};

use crate::amqp10::{Error, Malformed};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the broker does not speak AMQP 1.0: {0}")]
    Malformed(#[from] Malformed),
    #[error("the broker does not speak AMQP 1.0: it answered with another protocol header")]
    ProtocolHeader,
    #[error("the broker refused the login with the SASL code {0}")]
    LoginRefused(u8),
    /// `condition` is empty if the broker gave no error.
    #[error("the broker closed the {scope}: {condition} {description}")]
    Closed { scope: Scope, condition: String, description: String },
    #[error("the broker sent an unexpected {0}")]
    Unexpected(&'static str),
    #[error("the broker did not answer {0} in time")]
    NoReply(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What a broker has closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Connection,
    Session,
    Link,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connection => "connection",
            Self::Session => "session",
            Self::Link => "link",
        })
    }
}

impl ClientError {
    pub(super) fn closed(scope: Scope, error: Option<Error<'_>>) -> Self {
        let Error { condition, description, .. } = error.unwrap_or_default();
        Self::Closed { scope, condition: condition.0.into(), description: description.unwrap_or("no reason").into() }
    }
}
