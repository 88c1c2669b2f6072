//! A small client of the stream protocol. It sends only what it is told to, and it hands over every command that it
//! receives. Only [`BlockingClient`] does I/O.
//!
//! | To | Use |
//! |---|---|
//! | Write commands | [`ClientCommand`](crate::stream::ClientCommand), [`PublishWriter`](crate::stream::PublishWriter) |
//! | Read commands in place, without allocating | [`Decoder`] |
//! | Log in, and wait for responses over a socket | [`BlockingClient`] |
//! | Take the messages out of a delivered chunk | [`Reply::messages`] |

mod blocking_client;
mod decoder;
mod error;
mod reply;
#[cfg(test)]
mod tests;

pub use blocking_client::{BlockingClient, Login, Negotiated};
pub use decoder::Decoder;
pub use error::ClientError;
pub use reply::Reply;
