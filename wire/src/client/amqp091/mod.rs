//! A small AMQP 0-9-1 client. It sends only what it is told to, and it hands over every method that it receives, in
//! order. Only [`BlockingClient`] does I/O.
//!
//! | To | Use |
//! |---|---|
//! | Log in | [`Handshake`], or [`Login`] to write the steps without waiting for the broker |
//! | Write methods and publishes | [`ChannelWriter`] |
//! | Read frames in place, without allocating | [`Decoder`] |
//! | Read whole methods with their content | [`ReplyReader`] |
//! | Do all of that over a socket | [`BlockingClient`] |

mod blocking_client;
mod channel_writer;
mod decoder;
mod error;
mod handshake;
mod reply;
#[cfg(test)]
mod tests;

pub use blocking_client::BlockingClient;
pub use channel_writer::{CLOSE_CHANNEL, CLOSE_CONNECTION, ChannelWriter};
pub use decoder::{Content, Decoder, Delivery, Event};
pub use error::{ClientError, ProtocolError};
pub use handshake::{Handshake, Login, Negotiated, Tuning, client_properties};
pub use reply::{Reply, ReplyReader};
