//! AMQP 0-9-1, with RabbitMQ's extensions. Each channel is one [`Session`](crate::client::Session) of the core.

mod body_frames;
mod channel;
mod channels;
mod connection;
mod content;
mod deferred_frames;
mod exception;
mod frame_output;
mod handshake;
mod methods;
mod phase;
mod shared_state;

pub use connection::Amqp091Connection;
pub(super) use exception::Exception;
