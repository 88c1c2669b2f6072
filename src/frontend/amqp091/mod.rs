//! AMQP 0-9-1, with RabbitMQ's extensions. Each channel is one [`Session`](crate::client::Session) of the core.

mod channel;
mod channels;
mod connection;
mod content;
mod deferred_frames;
mod exception;
mod frame_input;
mod frame_output;
mod handshake;
mod heartbeat;
mod methods;
mod phase;
mod settings;
mod shared_state;

pub use connection::Amqp091Connection;
pub use settings::{Amqp091Settings, CHANNEL_MAX, FRAME_MAX_BYTES, LARGEST_FRAME_BYTES};
