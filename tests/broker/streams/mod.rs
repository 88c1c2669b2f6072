//! Streams, over the stream protocol and AMQP 0-9-1.

mod bad_input;
mod cluster;
mod damage;
mod limits;
mod listeners;
mod logins;
mod metadata;
mod restarts;
mod retention;
mod routing;
mod single_active;
pub mod stream_client;
mod super_streams;
mod tls;
