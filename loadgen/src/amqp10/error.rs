//! Turns the errors of the AMQP 1.0 client into those of a run.

use wire::amqp10::Malformed;
use wire::client::amqp10::ClientError;

use crate::Error;

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::NoReply(request) => Self::NoAnswer(request),
            ClientError::Io(error) => Self::from_socket(error),
            other => Self::Amqp10(other),
        }
    }
}

impl From<Malformed> for Error {
    fn from(error: Malformed) -> Self {
        Self::Amqp10(error.into())
    }
}
