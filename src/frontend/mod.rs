//! One state machine for each protocol. A front end turns its protocol into calls of the [client core](crate::client),
//! and the results back. Nothing below this module knows a protocol's frames, channels or reply codes.

pub mod amqp091;
mod connection;
pub mod internal;
mod output;

pub use connection::{Connection, ConnectionFacts, ProtocolFacts, SocketConnection};
pub use output::SocketOutput;
