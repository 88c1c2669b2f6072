//! What keeps a run from starting or cuts it short.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use wire::DecodeError;
use wire::amqp10::condition;
use wire::client::amqp10::{ClientError, Scope};
use wire::client::mqtt::ClientError as MqttError;
use wire::client::stomp::ClientError as StompError;
use wire::client::stream::ClientError as StreamError;
use wire::mqtt::ReasonCode;
use wire::stream::ResponseCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(&'static str),
    /// A file or a flag whose content cannot be used.
    #[error("{}", redact_credentials(.0))]
    Input(String),
    #[error("invalid URI: {0}")]
    Uri(#[from] url::ParseError),
    #[error("cannot connect to {address}: {source}")]
    Connect { address: String, source: io::Error },
    #[error("lost its connection ({lost}), and could not reconnect: {source}")]
    Reconnect { lost: String, source: Box<Error> },
    #[error("cannot serve the metrics on {address}: {source}")]
    Listen { address: SocketAddr, source: io::Error },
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
    Amqp10(ClientError),
    #[error(transparent)]
    StreamProtocol(StreamError),
    #[error(transparent)]
    Mqtt(MqttError),
    #[error(transparent)]
    Stomp(StompError),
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
    /// Whether the cause is a flag, or a file that a flag names, and not the broker or the machine.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Client { source, .. } => source.is_usage(),
            _ => matches!(self, Self::Usage(_) | Self::Input(_) | Self::Uri(_)),
        }
    }

    /// Whether the error may come from a node that is down or going down, so that another node is worth a try.
    pub(crate) fn is_outage(&self) -> bool {
        const CONNECTION_FORCED: u16 = 320;
        const INTERNAL_ERROR: u16 = 541;
        const STOMP_OUTAGES: [&str; 3] = ["connection_forced", "internal_error", "Server cancelled subscription"];
        match self {
            // An invalid certificate is invalid data.
            Self::Connect { source, .. } => source.kind() != io::ErrorKind::InvalidData,
            Self::ConnectionClosed { code, .. } => matches!(*code, CONNECTION_FORCED | INTERNAL_ERROR),
            Self::Amqp10(ClientError::Closed { scope, condition, .. }) => match (scope, condition.as_str()) {
                (Scope::Connection, "" | condition::CONNECTION_FORCED) | (_, condition::INTERNAL_ERROR) => true,
                // The link's queue is deleted or down.
                (Scope::Link, condition::RESOURCE_DELETED | condition::NOT_FOUND | condition::ILLEGAL_STATE) => true,
                _ => false,
            },
            // A broker that shuts down closes with the code `Ok`.
            Self::StreamProtocol(StreamError::Closed { code, .. } | StreamError::Refused { code, .. }) => {
                matches!(code, ResponseCode::Ok | ResponseCode::InternalError | ResponseCode::StreamNotAvailable)
            }
            Self::StreamProtocol(StreamError::StreamGone(_)) => true,
            Self::Mqtt(MqttError::Refused { code, .. }) => {
                use ReasonCode::{AdministrativeAction, ServerBusy, ServerShuttingDown, ServerUnavailable};
                matches!(code, AdministrativeAction | ServerBusy | ServerShuttingDown | ServerUnavailable)
            }
            Self::Stomp(StompError::Refused { message, .. }) => STOMP_OUTAGES.contains(&message.as_str()),
            Self::Dropped | Self::Cancelled | Self::NoAnswer(_) | Self::MissedHeartbeats | Self::Io(_) => true,
            _ => false,
        }
    }

    pub(crate) fn from_socket(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) { Self::Dropped } else { error.into() }
    }
}

/// Hides the user and the password of any URI in a message that quotes the command line.
pub fn redact_credentials(message: &str) -> String {
    let redact = |line: &str| {
        let Some((scheme, rest)) = line.split_once("://") else { return line.to_owned() };
        // clap cuts some values at a comma, so a quoted URI may end within its password.
        let end = rest.rfind('@').or_else(|| rest.find("' ")).unwrap_or(rest.trim_end().len());
        format!("{scheme}://***{}", &rest[end..])
    };
    message.split_inclusive('\n').map(redact).collect()
}
