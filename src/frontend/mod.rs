//! One state machine for each protocol. A front end turns its protocol into calls of the [client core](crate::client),
//! and the results back. Nothing below this module knows a protocol's frames, channels or reply codes.

pub mod amqp091;
pub mod amqp10;
mod amqp_settings;
mod connection;
mod facts;
mod frame_input;
mod heartbeat;
pub mod internal;
pub mod mqtt;
mod output;
mod socket_input;
pub mod stomp;
pub mod stream;
mod web_socket_output;

pub use amqp_settings::{AmqpSettings, CHANNEL_MAX, FRAME_MAX_BYTES, LARGEST_FRAME_BYTES};
pub use connection::{Connection, SocketConnection};
pub use facts::{ConnectionFacts, ProtocolFacts, SpokenProtocol};
pub use output::SocketOutput;
pub use web_socket_output::WebSocketPayload;
