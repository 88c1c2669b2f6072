//! A small MQTT client. It sends only what it is told to, so it acknowledges nothing by itself, and it hands over every
//! packet that it receives. Only [`BlockingClient`] does I/O.
//!
//! | To | Use |
//! |---|---|
//! | Write packets | [`Packet`](crate::mqtt::Packet), [`PublishHead`](crate::mqtt::PublishHead) |
//! | Read packets in place, without allocating | [`Decoder`] |
//! | Connect, subscribe, and wait for packets over a socket | [`BlockingClient`] |

mod blocking_client;
mod decoder;
mod error;
mod reply;

pub use blocking_client::BlockingClient;
pub use decoder::Decoder;
pub use error::ClientError;
pub use reply::Reply;
